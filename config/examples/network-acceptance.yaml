# yaml-language-server: $schema=../config.schema.json
# Accept a network: every node sends to every other, and each link is judged against the rest.
#   snakemake --profile slurm --configfile THIS_FILE
#   heatsoak accept results/network-acceptance    # names each bad sender, receiver and path
# It needs heatsoak's mpi extra, and an MPI on the nodes. The report has the matrix.

campaign: network-acceptance

targets:
  # All nodes are taken in one allocation. Add `modules:` if MPI needs one.
  delivery: {nodes: "nid[001-128]"}

experiments:
  # Latency at 8 B and bandwidth at 4 MiB. For thousands of nodes, add `partners: 8`.
  pairs: {workload: network, size: [8B, 4MiB], repeats: 3}

accept:
  floors: # put your contract's figures here; they catch a network that is slow throughout
    - {metric: bandwidth, experiment: pairs, min: 22 GB/s}
    - {metric: latency, experiment: pairs, max: 3 us}
