# yaml-language-server: $schema=../config.schema.json
# Run the tests of `heatsoak check` on many nodes. Each device is also compared with the others.
# Copy this file to config/config.yaml, set your nodes, and run:
#   snakemake --profile slurm
#   heatsoak accept results/node-check    # exits 0 only if every node is sound
# For nodes without GPUs, delete `gpus:` and the experiments whose names begin with gpu.

campaign: node-check

targets:
  fleet: {partition: gpu, gpus: 4, nodes: "nid[001-128]"}

defaults: {repeats: 1}

# `heatsoak check` reads these experiments from the installed copy of this file.
# Shorter runs cannot be judged. A gemm is judged by its work per clock cycle. So the clock must
# first settle, and the sampler must then read it about ten times.
experiments:
  gpu-memory: {workload: memtest, device: gpu, memory: 90%, duration: 2s, warmup: 0}
  gpu-units: {workload: sdc, device: gpu, duration: 500ms, warmup: 0}
  gpu-triad: {workload: stream, device: gpu, size: auto, duration: 700ms, warmup: 100ms}
  gpu-fp64: {workload: gemm, device: gpu, size: 12288, dtype: fp64, duration: 1s, warmup: 200ms}
  gpu-fp16: {workload: gemm, device: gpu, size: 12288, dtype: fp16, duration: 1500ms, warmup: 500ms}
  gpu-burn: {workload: burn, device: gpu, dtype: fp16, duration: 1500ms, warmup: 0}
  gpu-upload: {workload: transfer, src: pinned, dst: gpu, size: 128MiB}
  gpu-download: {workload: transfer, src: gpu, dst: pinned, size: 128MiB}
  # A test of all the host's memory would take minutes.
  host-memory: {workload: memtest, device: cpu, memory: 2%, duration: 2s, warmup: 0}
  host-triad: {workload: stream, device: cpu, size: auto, duration: 300ms, warmup: 0}
  cpu-units: {workload: sdc, device: cpu, duration: 1s, warmup: 0}
  cpu-burn: {workload: burn, device: cpu, duration: 500ms, warmup: 0}
