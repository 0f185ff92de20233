# yaml-language-server: $schema=../config.schema.json
# Find the best NUMA node for each GPU. This also measures transfers between each pair of GPUs.
# Copy this file to config/config.yaml, and run `snakemake`. Under Slurm, add `--profile slurm`.
# The report has the curves, the heatmaps and a numactl command for each GPU.

campaign: placement

slurm: {gpus: 4} # the number of GPUs per node; only used under Slurm

defaults: {repeats: 3, optional: true} # skip the tests that this host cannot run

experiments:
  upload:
    workload: transfer
    src: [pinned, pageable]
    dst: gpu
    size: 256B..1GiB

  upload-by-node: {workload: transfer, src: pinned, dst: gpu, numa: all, size: 256MiB}
  download-by-node: {workload: transfer, src: gpu, dst: pinned, numa: all, size: 256MiB}
  latency-by-node: {workload: transfer, src: pinned, method: chase, numa: all, size: 2MiB}

  between-gpus:
    workload: transfer
    src: gpu
    dst: gpu
    peer_access: [true, false]
    size: 256MiB

  all-gpus-at-once: {workload: transfer, src: pinned, dst: gpu, shape: one-to-all, size: 256MiB}

  between-nodes: # between NUMA nodes; this needs no GPU
    workload: transfer
    src: pageable
    dst: pageable
    numa: all
    prepare: flush
    size: 256MiB
