# yaml-language-server: $schema=../config.schema.json
# Measure the energy of your own program: in total, for each phase, and per unit of work.
# Copy this file to config/config.yaml, and run `snakemake`. Under Slurm, add `--profile slurm`.

campaign: program-energy
defaults: {repeats: 6} # with six or more, the 95% interval assumes no distribution
sampling: {interval: 20ms}

experiments:
  hashing:
    workload: command
    # Put your program here, as in `run: ./app --rounds {rounds}`. This is a small test program.
    run: |
      python3 -c "
      import hashlib, os, sys
      print('heatsoak: phase prepare', flush=True)
      data = os.urandom(2**26)
      print('heatsoak: phase hash', flush=True)
      for _ in range(int(sys.argv[1])):
          hashlib.sha256(data)
      print('blocks:', sys.argv[1])
      " {rounds}
    rounds: [20, 40] # the values for {rounds}
    # inputs: [mesh.dat] # if this file changes, the program is measured again
    timeout: 10min
    metrics:
      # The amount of work, read from the program's output.
      blocks: {pattern: 'blocks: (\d+)', work: true}
