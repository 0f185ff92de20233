"""What is asked of Slurm, and what a job then gets."""

import os
import re
from datetime import datetime

import pytest
from support.cluster import wait_for
from support.probe import config

pytestmark = pytest.mark.slurm
SLURM = ("--profile", "slurm")
STRICT = "TaskPlugin=task/affinity\nTaskPluginParam=cores\nMaxMemPerNode=3000\nMaxArraySize=0"

FLEET = """
defaults: {repeats: 1, timeout: 50s}
slurm: {account: physics, qos: normal, modules: "module load cuda/13 ucx"}
targets:
  delivery: {partition: gpu, gpus: 2, nodes: all, reservation: new, max_wait: 1h}
  old: {nodes: "cpu[1-2],cpu9", memory: 1G}
  any: {constraint: epyc}
experiments:
  probe: {workload: command, run: 'sh probe.sh {n}', n: [1, 2], cooldown: 200ms}
  second: {workload: command, run: 'sh probe.sh {n}', n: 3, target: delivery}
"""
TELL = 'echo "$LOADEDMODULES|$CUDA_VISIBLE_DEVICES|$(srun -n1 hostname)" >"saw-$SLURMD_NODENAME"'


def test_every_node_gets_one_allocation_as_configured(site):
    project = site.project("broken: [", name="a $5 project")
    (project.folder / "my fleet.yaml").write_text(FLEET)
    (project.folder / "do-1").write_text(TELL)
    project.env["BASH_FUNC_module%%"] = '() { shift; export LOADEDMODULES="$*"; }'
    project.env["SQUEUE_PARTITION"] = "none"
    reservation = ["Reservation=new", "Nodes=gpu[1-2]", "Users=root", "Duration=120"]
    site.run("scontrol", "create", *reservation, "StartTime=now")
    site.set_node("cpu2", "drain")
    arguments = [*SLURM, "--configfile", "my fleet.yaml", "--config", "repeats=2"]

    plan = project.heatsoak("plan", *arguments)
    assert "Runs to make: 20. Jobs: 4." in plan
    assert "node-hours" in plan
    assert not site.jobs()

    busy = site.occupy("cpu1")
    with project.running(*arguments) as snakemake:
        wait_for(lambda: len(site.jobs()) == 4, "every job to be submitted")
        (project.folder / "my fleet.yaml").write_text("half saved: [")
        site.run("scancel", busy)
        snakemake.finish(ok=False)

    jobs = {job["ReqNodeList"]: job for job in site.jobs()}
    keys = ["Partition", "Features", "TresPerNode", "MinMemoryNode", "TimeLimit", "Reservation"]
    assert {node: [job.get(key) for key in keys] for node, job in jobs.items()} == {
        "gpu1": ["gpu", "(null)", "gres:gpu:2", "7000M", "00:07:00", "new"],
        "gpu2": ["gpu", "(null)", "gres:gpu:2", "7000M", "00:07:00", "new"],
        "cpu1": ["main", "(null)", None, "1G", "00:05:00", None],
        "(null)": ["main", "epyc", None, "6000M", "00:05:00", None],
    }
    for job in jobs.values():
        keys = ["OverSubscribe", "NumNodes", "NumCPUs", "Requeue", "Account", "JobState"]
        assert [job[key] for key in keys] == ["NO", "1", "4", "0", "physics", "COMPLETED"]
    submitted, due = (datetime.fromisoformat(jobs["gpu1"][x]) for x in ("SubmitTime", "Deadline"))
    assert (due - submitted).total_seconds() == pytest.approx(3600 + 7 * 60, abs=30)
    assert (project.folder / "saw-gpu2").read_text() == "cuda/13 ucx|0,1|gpu2-eth.site\n"

    assert set(project.troubles().items()) == {
        *((("cpu2", n), "node cpu2 is idle+drain (a bad fan)") for n in (1, 2)),
        *((("cpu9", n), "Slurm has no node cpu9") for n in (1, 2)),
    }
    runs = project.table("runs").query("status == 'ok'")
    assert runs.groupby(["target", "host"]).size().to_dict() == {
        ("any", "cpu1"): 4,
        ("delivery", "gpu1"): 6,
        ("delivery", "gpu2"): 6,
        ("old", "cpu1"): 4,
    }
    made = runs.query("host == 'gpu1'").sort_values("order")
    assert list(zip(made.repeat, made.n, strict=True)) == [
        (r, n) for r in (1, 2) for n in (1, 2, 3)
    ]
    rest = datetime.fromisoformat(made.started.iloc[1]) - datetime.fromisoformat(made.ended.iloc[0])
    assert rest.total_seconds() >= 0.2


@pytest.mark.parametrize(
    "site", [STRICT], indirect=True, ids=["bound tasks, capped memory, no arrays"]
)
def test_local_results_do_not_count_and_a_job_gets_every_cpu(site):
    project = site.project(config(1, "slurm: {constraint: small, modules: gcc, qos: fast}"))
    (project.folder / "do-1").write_text('echo "$(nproc) $LOADEDMODULES" >saw; env >env')
    (project.folder / "init").mkdir()
    (project.folder / "init/bash").write_text('module() { export LOADEDMODULES="$2"; }')
    project.env["MODULESHOME"] = str(project.folder)
    project.snakemake("--until", "measure")
    # Without accounting, Slurm keeps no QOS to show.
    assert "--qos=fast" in project.snakemake(*SLURM, "--verbose")
    assert list(project.table("runs").host) == ["cpu2"]
    assert (project.folder / "saw").read_text() == f"{min(2, len(os.sched_getaffinity(0)))} gcc\n"
    assert [job["MinMemoryNode"] for job in site.jobs()] == ["3000M"]
    needed_by_mpirun_and_srun = {"NODELIST=cpu2", "TASKS_PER_NODE=2", "CONF=/etc/slurm/slurm.conf"}
    environment = (project.folder / "env").read_text().splitlines()
    assert needed_by_mpirun_and_srun <= {line.removeprefix("SLURM_") for line in environment}
    assert len(project.records()) == 2
    assert "Nothing to be done" in project.snakemake(*SLURM)
    assert "--profile slurm" in project.snakemake("-F", "--executor", "heatsoak", "-j1", ok=False)


def test_a_profile_of_the_first_release_still_works(site):
    project = site.project(config(1))
    profile = project.folder / "profiles/slurm/profile.yaml"
    own_keys = "slurm-status-command: squeue\nslurm-no-requeue: true\n"
    own_keys += "slurm-pass-command-as-script: true\n"
    profile.write_text(f"executor: slurm\njobs: 512\nresources: {{slurm: 1}}\n{own_keys}")
    project.snakemake(*SLURM)
    project.assert_each_measured_once(1)


def test_the_shipped_config_runs(site):
    project = site.project()
    said = project.snakemake(*SLURM, "--config", "repeats=1", "duration=20ms", "warmup=0")
    assert "Report: results/first-look/report.html" in said
    assert not re.search("(?i)error|invalid|unable", said)
    assert "Set `gpus: 2` under `slurm`" in said
    runs = project.table("runs", "first-look")
    assert set(runs.query("device == 'cpu'").status) == {"ok"}
    assert {job["MinMemoryNode"] for job in site.jobs()} == {"4000M"}


def test_a_folder_that_the_nodes_cannot_see_is_named(site):
    project = site.project(config(1), within=site.slurm.login_only)
    assert f"its node cannot see or write to {project.folder}" in project.snakemake(
        *SLURM, ok=False
    )
    assert "a file system that the nodes share" in project.troubles()["", 1]
