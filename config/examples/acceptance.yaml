# yaml-language-server: $schema=../config.schema.json
# Accept a delivery. Each device is compared with the others, and with your contract.
# Copy this file to config/config.yaml, set your nodes, and run:
#   heatsoak plan --profile slurm         # shows the jobs and the node-hours
#   snakemake --profile slurm
#   heatsoak accept results/acceptance    # exits 0 only if the delivery is accepted
# Send results/acceptance/report.html to the vendor.
# To measure repaired nodes again, add `--config redo=HOSTLIST` to snakemake.
# A GPU that had errors still fails this campaign after it is replaced. So use a new campaign name
# for the final run.

campaign: acceptance

targets:
  delivery: {partition: gpu, gpus: 4, nodes: "nid[001-128]"}

# This is long enough for the GPUs to reach their steady temperature.
defaults: {duration: 60s, warmup: 20s, repeats: 3}

# These are the tests of `heatsoak check`. Here they run longer, and use more memory.
experiments:
  memory: {workload: memtest, device: [cpu, gpu], memory: 90%, warmup: 0, repeats: 1}
  units: {workload: sdc, device: [cpu, gpu], warmup: 0, repeats: 1}
  dgemm: {workload: gemm, device: gpu, size: 12288, dtype: fp64}
  hgemm: {workload: gemm, device: gpu, size: 12288, dtype: fp16}
  triad: {workload: stream, device: [cpu, gpu], size: auto}
  upload: {workload: transfer, src: pinned, dst: gpu, size: 256MiB, duration: 1s}
  download: {workload: transfer, src: gpu, dst: pinned, size: 256MiB, duration: 1s}
  cpu-burn: {workload: burn, device: cpu, repeats: 1}
  # The dtype is fixed, because GPUs that chose different types could not be compared.
  soak: {workload: burn, device: gpu, dtype: fp16, memory: 90%, duration: 10min, repeats: 1}

accept:
  # Put your contract's limits here. They also find a fault that all nodes share.
  floors:
    - {metric: flops, experiment: dgemm, min: 45 TFLOP/s}
    - {metric: bandwidth, experiment: triad, where: {device: gpu}, min: 2.8 TB/s}
    - {metric: bandwidth, experiment: upload, min: 45 GB/s}
  max_throttled: 5% # of the time
  max_temperature: 85 # in °C
