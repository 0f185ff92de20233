# yaml-language-server: $schema=../config.schema.json
# Find the most efficient power limit. The report plots time against energy, and names the best.
# This changes the power limit of the GPUs, and restores it after each run.
# Copy this file to config/config.yaml, set the limits, and run `snakemake`.

campaign: power-cap

# Without root, name the command that your site allows:
# site_commands:
#   power_limit: {set: "sudo -n nvidia-smi --id={uuid} --power-limit={watts}"}

defaults:
  device: gpu
  # These limits suit an H100 SXM. `nvidia-smi -q -d POWER` shows the range of your GPU.
  power_limit: [300W, 400W, 500W, 600W, 700W]
  warmup: 5s # the clock and the temperature must settle at each limit
  duration: 10s

experiments:
  dgemm: {workload: gemm, size: 12288} # limited by arithmetic
  triad: {workload: stream} # limited by memory bandwidth
