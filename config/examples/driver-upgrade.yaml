# yaml-language-server: $schema=../config.schema.json
# Check a driver upgrade. The same GPUs run the same tests before and after it.
# Copy this file to config/config.yaml, set your nodes, and run:
#   snakemake --profile slurm --config campaign=before
# Upgrade the nodes. Then run:
#   snakemake --profile slurm --config campaign=after
#   heatsoak compare results/before results/after    # exits 1 if a GPU is worse or missing
# The second report also has the comparison, and lists each host setting that changed.

campaign: after
baseline: before # the report compares with this campaign

targets:
  # Name the nodes, so that each GPU is compared with itself. Use four nodes or more. With fewer,
  # a small change cannot be told from the usual variation between days.
  canaries: {partition: gpu, gpus: 4, nodes: "nid[001-004]"}

defaults: {duration: 10s, warmup: 2s, repeats: 3}

experiments:
  gemm: {workload: gemm, device: gpu, size: [1024, 8192], dtype: [fp64, tf32, bf16]}
  triad: {workload: stream, device: gpu, size: [12MiB, auto]}
  upload: {workload: transfer, src: [pinned, pageable], dst: gpu, size: [4KiB, 256MiB], duration: 1s}

accept:
  min_effect: 2% # smaller changes are ignored
