# yaml-language-server: $schema=../config.schema.json
# A short weekly test of every node. Each week is a new campaign.
# weekly/check.sh measures it, and then runs `heatsoak history`. weekly/scrontab.txt schedules that.
# Do not change the experiments later, because only the same work is compared.

campaign: weekly # check.sh adds the date

targets:
  # Name the nodes, so that heatsoak notices a missing one.
  fleet: {partition: gpu, gpus: 4, nodes: "nid[001-128]"}

defaults: {duration: 10s, warmup: 5s, repeats: 3}

experiments:
  dgemm: {workload: gemm, device: gpu, size: 8192}
  triad: {workload: stream, device: [cpu, gpu]}
  upload: {workload: transfer, src: pinned, dst: gpu, size: 256MiB, duration: 1s}
