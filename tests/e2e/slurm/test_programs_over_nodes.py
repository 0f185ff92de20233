"""Programs that span nodes, under the real Slurm and MPI."""

import sys
from html import unescape

import pytest
from support.cluster import wait_for
from support.wired_cluster import MPI_ENV

pytestmark = pytest.mark.slurm
SLURM = ("--profile", "slurm")
WATTS = {"cpu1": 100, "cpu2": 200, "gpu1": 400}
METER = f"""
import os
from heatsoak import api

@api.sensor
def meter(root):
    if not (watts := {WATTS}.get(os.environ["SLURMD_NODENAME"])):
        raise api.Unavailable("this node has no meter")
    power = api.channel("node", "power", "meter", part="node", update_s=0.1)
    yield api.Sensor([api.single(power, lambda: float(watts))])
"""
SOLVER = """
import os, time
from mpi4py import MPI
nodes = MPI.COMM_WORLD.allgather(os.environ["SLURMD_NODENAME"])
time.sleep(1)
if not MPI.COMM_WORLD.rank:
    print(*nodes, file=open("launches", "a"))
    print("seconds:", 1 + 8 / len(set(nodes)))
"""
SCALING = f"""
plugins: [meter.py]
defaults: {{repeats: 1}}
targets:
  listed: {{nodes: "cpu[1-2],gpu[1-2]", gpus: 0}}
  any: {{partition: gpu, gpus: 2}}
  by-mpirun: {{partition: gpu, gpus: 2, launcher: mpirun}}
experiments:
  solver:
    workload: command
    target: listed
    run: {sys.executable} solver.py
    node_count: [1, 2, 4]
    ranks_per_node: 2
    metrics: {{solve: {{pattern: 'seconds: (\\S+)', unit: s, better: lower}}}}
  own-srun:
    workload: command
    target: any
    run: srun -N {{nodes}} sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES >> own'
    node_count: 2
  mpirun:
    workload: command
    target: by-mpirun
    run: {sys.executable} solver.py
    node_count: 2
    ranks_per_node: 2
"""


def test_a_program_is_launched_once_and_its_energy_is_summed(wired_site):
    project = wired_site.project(SCALING)
    project.env |= MPI_ENV
    (project.folder / "meter.py").write_text(METER)
    (project.folder / "solver.py").write_text(SOLVER)
    said = project.snakemake(*SLURM)

    assert sorted((project.folder / "launches").read_text().splitlines()) == [
        "cpu1 cpu1",
        "cpu1 cpu1 cpu2 cpu2",
        "cpu1 cpu1 cpu2 cpu2 gpu1 gpu1 gpu2 gpu2",
        "gpu1 gpu1 gpu2 gpu2",
    ], said
    assert sorted((project.folder / "own").read_text().splitlines()) == ["gpu1 0,1", "gpu2 0,1"]
    runs = project.table("runs").query("experiment == 'solver'")
    assert list(zip(runs.node_count, runs.host, runs.kind, strict=True)) == [
        (1, "cpu1", "node"),
        (2, "cpu[1-2]", "group"),
        (4, "cpu[1-2],gpu[1-2]", "group"),
    ]
    samples = project.table("samples")
    assert set(samples[samples.point == runs.point.iloc[2]].host) == {*WATTS, "gpu2"}

    figures = project.table("measurements").query("experiment == 'solver'")
    figures = figures.set_index(["metric", "node_count"])
    assert list(figures.value["power"][:2]) == pytest.approx([100, 300])
    assert figures.value["energy", 2] == pytest.approx(300 * figures.value["time", 2], rel=0.2)
    assert figures.value.isna()["energy", 4]
    assert figures.note["energy", 4].startswith("gpu2: no power sensor")
    scaling = project.table("scaling")
    assert list(scaling.speedup) == pytest.approx([1, 9 / 5, 3])
    assert list(scaling.efficiency) == pytest.approx([1, 0.9, 0.75])
    page = unescape((project.results() / "report.html").read_text())
    assert "on 4 nodes it is 3 times as fast as on 1, an efficiency of 75%" in page


FAULTS = """
plots: {timelines: 0}
defaults: {repeats: 1, node_count: 2, ranks_per_node: 1}
targets: {pair: {nodes: "cpu[1-2]"}}
experiments:
  hang: {workload: command, run: sh hang.sh, timeout: 4s}
  after: {workload: command, run: "sh -c '! pgrep -f hang[.]sh'"}
  one-fails: {workload: command, run: "sh -c 'test $SLURMD_NODENAME = cpu1 && sleep 500'"}
  last: {workload: command, run: sh last.sh}
"""


def test_a_failure_leaves_no_rank_behind_and_condemns_no_node(wired_site):
    project = wired_site.project(FAULTS)
    project.env |= MPI_ENV
    (project.folder / "hang.sh").write_text("sleep 500; true")
    (project.folder / "last.sh").write_text("touch began-$SLURMD_NODENAME; sleep 500")
    with project.running(*SLURM) as snakemake:
        wait_for((project.folder / "began-cpu2").exists, "the last run")
        (follower,) = (
            x
            for x in project.processes()
            if (x.info["cmdline"] or [])[3:4] == ["heatsoak.measure.span"]
        )
        follower.kill()
        said = snakemake.finish(ok=False)
    runs = project.table("runs").set_index("experiment")
    assert list(runs.status) == ["failed", "ok", "failed", "not_measured"], said
    assert "timed out" in runs.reason["hang"]
    assert "on cpu2" in runs.reason["last"]
    verdict = project.heatsoak("accept", project.results(), ok=False)
    assert "scontrol" not in verdict, verdict
