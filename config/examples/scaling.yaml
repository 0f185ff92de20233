# yaml-language-server: $schema=../config.schema.json
# Measure the speed-up, efficiency and energy of your own MPI program on more and more nodes.
# Copy this file to config/config.yaml, set your partition, and run `snakemake --profile slurm`.

campaign: scaling
targets:
  cpu: {partition: cpu} # any nodes of the partition; add `modules:` for your MPI library

experiments:
  solver:
    workload: command
    node_count: 1..8 # 1, 2, 4 and 8 nodes
    ranks_per_node: 2 # heatsoak starts the ranks; without this key, `run` may call srun itself
    # Put your program here, as in `run: ./solver --mesh {mesh}`. This is a small test program.
    run: |
      python3 -c "
      import hashlib, sys
      from mpi4py import MPI
      world, blocks = MPI.COMM_WORLD, int(sys.argv[1])
      mine = range(world.rank, blocks, world.size)
      world.Barrier()
      start = MPI.Wtime()
      for _ in mine:
          hashlib.sha256(bytes(2**22))
      done = world.allreduce(len(mine))
      if world.rank == 0:
          print(done, 'blocks on', world.size, 'ranks in', MPI.Wtime() - start, 's')
      " {blocks}
    blocks: 512 # the value for {blocks}
    # If the program's MPI does not match the launcher, each rank runs alone. This fails such a run.
    reject: ' on 1 ranks'
    timeout: 10min
    metrics:
      # The time that the program prints. It does not include the start of the ranks.
      solve: {pattern: 'ranks in (\S+) s', unit: s, better: lower}
