# yaml-language-server: $schema=../../config.schema.json
# Compare the builds of one program with different compiler options.
# Snakefile.smk in this folder has the rules that build it, and the command to run.

campaign: compiler-options
defaults: {repeats: 3}

experiments:
  app:
    workload: command
    run: build/app-{opt}
    opt: [O0, O2]
    expect: 'pi = 3\.14159'
