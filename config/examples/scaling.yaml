# yaml-language-server: $schema=../config.schema.json
# A scaling study of your own MPI program: speed-up, efficiency and energy against nodes.
campaign: scaling
targets:
  cpu: {partition: cpu}  # any nodes of the partition; add `modules:` for your MPI library

experiments:
  solver:
    workload: command
    node_count: 1..8    # 1, 2, 4 and 8 nodes, each in a job of its own
    ranks_per_node: 2   # heatsoak starts the ranks; without this key, `run` may call srun itself
    # Put your program here, as in `run: ./solver --mesh {mesh}`. This one stands in for it.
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
    blocks: 512
    # A program whose MPI does not suit the launcher runs as many copies of one rank.
    reject: ' on 1 ranks'
    timeout: 10min
    metrics:
      # The program's own time leaves out the start of its ranks.
      solve: {pattern: 'ranks in (\S+) s', unit: s, better: lower}
