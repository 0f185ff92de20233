# yaml-language-server: $schema=../config.schema.json
# Accept a network. Each node sends to every other node, and each path is compared with the others.
# You need heatsoak's mpi extra, and an MPI library on the nodes.
# Copy this file to config/config.yaml, set your nodes, and run:
#   snakemake --profile slurm
#   heatsoak accept results/network-acceptance    # names each bad sender, receiver and path

campaign: network-acceptance

targets:
  # One job takes all these nodes. Add `modules:` if your MPI needs a module.
  delivery: {nodes: "nid[001-128]"}

experiments:
  # 8B gives the latency, and 4MiB the bandwidth. For thousands of nodes, add `partners: 8`.
  pairs: {workload: network, size: [8B, 4MiB], repeats: 3}

accept:
  # Put your contract's limits here. They also find a network in which every path is slow.
  floors:
    - {metric: bandwidth, experiment: pairs, min: 22 GB/s}
    - {metric: latency, experiment: pairs, max: 3 us}
