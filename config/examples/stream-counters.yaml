# yaml-language-server: $schema=../config.schema.json
# Profile STREAM with every group of hardware counters that you may read.
# Run `heatsoak doctor` first. It lists those groups, and says what to ask an administrator for.
# Copy this file to config/config.yaml, and run `snakemake`. Under Slurm, add `--profile slurm`.

campaign: stream-counters
defaults: {duration: 2s, warmup: 500ms, repeats: 3}

experiments:
  triad:
    workload: stream
    device: cpu
    kernel: triad
    size: [24KiB, 6MiB, auto]
    threads: [1, all]
    counters: available # or a list, such as [MEM, FLOPS_DP]
    optional: true # if no group works, skip the profiles
    # profiler: perf # use perf where likwid does not work

  # The roofline plot takes its two limits from this, and from the triad at `size: auto`.
  dgemm: {workload: gemm, device: cpu, size: 4000}

  # To profile the original STREAM program, build it and add this experiment:
  # mccalpin:
  #   workload: command
  #   run: ./stream
  #   env: {OMP_NUM_THREADS: "{threads}"}
  #   threads: [1, 8]
  #   metrics: stream
  #   counters: available
