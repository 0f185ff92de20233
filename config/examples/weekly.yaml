# yaml-language-server: $schema=../config.schema.json
# A short check of every node, to be made each week as a new campaign.
# weekly/check.sh runs it and then `heatsoak history`; weekly/scrontab.txt schedules that.
# Keep the experiments as they are from week to week, since only the same work is compared.

campaign: weekly # check.sh adds the date

targets:
  # Named nodes, so that a node that is missing is noticed.
  fleet: {partition: gpu, gpus: 4, nodes: "nid[001-128]"}

defaults: {duration: 10s, warmup: 5s, repeats: 3}

experiments:
  dgemm: {workload: gemm, device: gpu, size: 8192}
  triad: {workload: stream, device: [cpu, gpu]}
  upload: {workload: transfer, src: pinned, dst: gpu, size: 256MiB, duration: 1s}
