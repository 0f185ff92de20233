# yaml-language-server: $schema=../config.schema.json
# Measure how much the CPU and the GPUs slow each other down when they share one power limit, as on
# Grace Hopper. Each load runs alone, and then together with the other.
# Copy this file to config/config.yaml, and run `snakemake`. Under Slurm, add `--profile slurm`.

campaign: shared-power

slurm: {gpus: 1} # a node must have at least this many; only used under Slurm

# Power management takes seconds to settle.
defaults: {duration: 20s, warmup: 5s, repeats: 3, cooldown: 10s}

experiments:
  compute-beside-memory:
    together:
      - {workload: gemm, device: gpu, size: 8192, dtype: [fp64, fp16]}
      - {workload: stream, device: cpu, size: auto, threads: [4, all]}

  all-out:
    together:
      - {workload: burn, device: gpu}
      - {workload: burn, device: cpu}
