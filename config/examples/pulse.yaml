# yaml-language-server: $schema=../config.schema.json
# Switch the first GPU between full load and rest, to test a power supply.
# Copy this file to config/config.yaml, and run `snakemake`. Under Slurm, add `--profile slurm`.
#
# With `device: gpu`, all GPUs of a node switch at the same time. With `sync: true`, all nodes do.
# This can trip a site's circuit breakers, so ask its operators first.

campaign: pulse

slurm: {gpus: 1} # only used under Slurm

defaults: {device: "gpu:0", warmup: 0s, repeats: 1}

experiments:
  swing: # slow enough for the GPU's own sensor to follow
    workload: pulse
    up: [100ms, 1s]
    down: 1s
    level: [idle, medium]
    duration: 10s

  ripple: # too fast for that sensor; use an oscilloscope or the power supply's own sensors
    workload: pulse
    up: 1ms
    down: 1ms
    duration: 5s

  dropouts: # with random pauses, like a training job that stalls
    workload: pulse
    up: 900ms
    down: 100ms
    cores: 2
    dropouts: true
    seed: 1
    duration: 30s
