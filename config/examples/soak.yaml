# yaml-language-server: $schema=../config.schema.json
# Run all nodes of a rack at full power for one hour, and check every result.
# Copy this file to config/config.yaml, set your nodes, and run:
#   snakemake --profile slurm
#   heatsoak accept results/soak

campaign: soak

sampling: {interval: 1s}

targets:
  rack: {partition: gpu, gpus: 4, nodes: "nid[001-016]"}

experiments:
  soak:
    together:
      - {workload: burn, device: gpu, memory: 90%}
      - {workload: burn, device: cpu, memory: 50%}
    solo: false # do not run each load alone first
    duration: 1h
    repeats: 1
    sync: true # all nodes start together, in one job; this needs heatsoak's mpi extra
    max_temperature: 90 # in °C; if a device gets hotter, the load stops and the run fails
