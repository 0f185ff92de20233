"""`gpu_clock` through Slurm. The GPUs are stand-ins, and a task's prolog plays the GPU plugin."""

import pytest
from support import cluster
from support.controls import Controls
from support.project import Project

pytestmark = pytest.mark.slurm
# Like Slurm 24.11, it needs a memory clock. Like a GPU under a power cap, it stays below 1500 MHz.
PROLOG = """mhz=$(expr "$SLURMD_TRES_FREQ" : 'gpu:\\([0-9]*\\),memory=high$')
[ -n "$mhz" ] && [ "$mhz" -le 1500 ] || exit 0"""
CONFIG = """
plots: {timelines: 0}
targets: {t: {nodes: gpu1, gpus: 2}}
experiments:
  e: {workload: command, run: sleep 0.3, repeats: 1, gpu_clock: [1200MHz, 1410MHz, 1605MHz]}
"""


def test_slurm_holds_each_clock_for_its_run_and_is_not_trusted(tmp_path):
    controls = Controls(tmp_path / "controls")
    controls.write("forbidden")
    lock = f"for n in 0 1 2; do echo $mhz > {controls.folder}/GPU-$n.mhz; done"
    for name, line in (("prolog", PROLOG), ("epilog", "mhz=1980")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n{lock}\n")
        (tmp_path / name).chmod(0o755)
    settings = f"TaskProlog={tmp_path}/prolog\nTaskEpilog={tmp_path}/epilog\n"
    with cluster.started(tmp_path / "slurm", settings) as slurm:
        folder = tmp_path / "project"
        project = Project.made(folder, CONFIG, prefix=slurm.prefix(folder), env=controls.env)
        project.snakemake("--profile", "slurm", ok=False)
    runs = project.table("runs").set_index("gpu_clock")
    assert list(runs.status) == ["ok", "ok", "failed"], list(runs.reason)
    assert list(runs.sampled_gpu_clock[:2]) == [1200e6, 1410e6]
    assert set(runs.set_by) == {"Slurm"}
    assert "--gpu-freq" in runs.reason[1605e6]
    assert 1605e6 not in set(project.table("measurements").gpu_clock)
    assert controls.mhz == [1980] * 3
