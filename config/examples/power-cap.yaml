# yaml-language-server: $schema=../config.schema.json
# Which power limit is the most efficient? The report draws time against energy, and names the
# best limit for energy, for energy times time, and within 5% of the fastest.
# This changes the GPUs' power limits, and restores them after each run. See docs/conditions.md.
# Take the limits from `nvidia-smi -q -d POWER`; these suit an H100 SXM.

campaign: power-cap

# Without root, name the command that your site allows:
# site_commands:
#   power_limit: {set: "sudo -n nvidia-smi --id={uuid} --power-limit={watts}"}

defaults:
  device: gpu
  power_limit: [300W, 400W, 500W, 600W, 700W]
  warmup: 5s # for the clock and the temperature to settle under each limit
  duration: 10s

experiments:
  dgemm: {workload: gemm, size: 12288} # bound by arithmetic
  triad: {workload: stream} # bound by memory
