"""Jobs that Slurm ends early or never starts, and a Snakemake that leaves its jobs."""

import os
import signal

import pytest
from support.cluster import NODES, wait_for
from support.probe import config

pytestmark = pytest.mark.slurm
SLURM = ("--profile", "slurm")
PREEMPTING = """PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=9
"""


@pytest.mark.parametrize("site", [PREEMPTING], indirect=True, ids=["preempting"])
def test_jobs_that_end_in_mid_run(site):
    project = site.project(config(3, "targets: {fleet: {nodes: all}}"))
    for node in NODES:
        project.hold(2, node)
    with project.running(*SLURM) as snakemake:
        for node in NODES:
            project.await_held(2, node)
        before = project.records()
        site.run("scontrol", "update", f"JobId={site.job_for('cpu1', 'RUNNING')}", "EndTime=now+2")
        site.run("scancel", site.job_for("cpu2", "RUNNING"))
        site.slurm.power_off("gpu1")
        site.set_node("gpu1", "down")  # as Slurm does by itself after five minutes
        site.run("srun", "--partition=urgent", "--nodelist=gpu2", "--exclusive", "true")
        snakemake.finish(ok=False)
    project.assert_nothing_lost_or_left(before)
    fates = {
        "cpu1": "hit its time limit",
        "cpu2": "was cancelled",
        "gpu1": "was lost when its node failed",
        "gpu2": "was preempted",
    }
    assert {run: why.partition(" (")[0] for run, why in project.troubles().items()} == {
        (node, n): f"its job {fate}" for node, fate in fates.items() for n in (2, 3)
    }

    before = project.records()
    project.release()
    site.slurm.boot("gpu1")
    wait_for(lambda: site.run("sinfo", "-h", "-pmain", "-o%t").split() == ["idle"], "the nodes")
    project.snakemake(*SLURM)
    project.assert_nothing_lost_or_left(before)
    project.assert_each_measured_once(12)
    attempts = project.troubles("attempts").keys()
    assert ("gpu1", 2) in attempts, "a retry must not hide a dead node"
    # Slurm may show another job as ended before that job has noted why.
    assert attempts <= {(node, 2) for node in NODES}


CLOSED = "PartitionName=closed Nodes=ALL MinNodes=2"


@pytest.mark.parametrize("site", [CLOSED], indirect=True, ids=["a partition for wide jobs"])
def test_jobs_that_never_measure(site):
    targets = """targets:
      late: {nodes: cpu1, max_wait: 1s}
      drained: {nodes: cpu2}
      upgraded: {nodes: gpu1, gpus: 2, gpu_type: fake}
      narrow: {nodes: gpu2, partition: closed}
      short: {nodes: gpu2, gpus: 4}
      greedy: {memory: 1TB}
    """
    project = site.project(config(1, targets))
    package = project.own_package()
    site.occupy("cpu[1-2]")
    busy = site.occupy("gpu1")
    with project.running(*SLURM) as snakemake:
        site.job_for("cpu2", "PENDING")
        site.set_node("cpu2", "drain")
        site.job_for("gpu1", "PENDING")
        with (package / "measure/stepping.py").open("a") as source:
            source.write("# A newer heatsoak.\n")
        site.run("scancel", busy)
        snakemake.finish(ok=False)
    assert not project.records()
    assert project.troubles(), "which also finds the reasons in the report"
    why = project.table("runs").set_index("target").reason
    assert "was still queued after max_wait" in why["late"]
    assert "dropped from the queue: node cpu2 is allocated+drain (a bad fan)" in why["drained"]
    assert "heatsoak was upgraded or edited after planning" in why["upgraded"]
    assert "Slurm would never start it (PartitionNodeLimit)" in why["narrow"]
    assert why["short"] == "node gpu2 has 2 of the 4 GPUs that its target asks for"
    assert "was refused: Memory specification can not be satisfied" in why["greedy"]
    assert "gres:gpu:fake:2" in [job.get("TresPerNode") for job in site.jobs()]
    # Nothing has changed but the node, and the same runs are asked for again.
    assert "rule measure" in project.snakemake(*SLURM, "--dry-run")


def test_ctrl_c_cancels_jobs_and_those_of_a_killed_snakemake_count(site):
    project = site.project(config(3, "targets: {t: {nodes: 'cpu[1-2]'}}"))
    busy = site.occupy("cpu2")
    project.hold(2, "cpu1")
    with project.running(*SLURM) as snakemake:
        project.await_held(2, "cpu1")
        before = project.records()
        os.killpg(snakemake.pid, signal.SIGINT)
        assert "Traceback" not in snakemake.finish(ok=False)
    assert [job["JobState"] for job in site.jobs()] == ["CANCELLED"] * 2
    project.assert_nothing_lost_or_left(before)
    assert len(troubles := project.troubles()) == 5
    assert all("was cancelled" in why for why in troubles.values())

    project.release()
    project.hold(3, "cpu1")
    with project.running(*SLURM) as snakemake:
        project.await_held(3, "cpu1")
        snakemake.kill()
    project.snakemake(*SLURM, "--unlock")
    made = project.records()
    assert "it is meant for Slurm" in project.snakemake(ok=False)
    assert project.records() == made, "a job that still runs must not be filed as killed"
    with project.running(*SLURM) as snakemake:
        wait_for(
            lambda: "Waiting for 2 job(s) from an earlier snakemake" in snakemake.said(),
            "a message",
        )
        project.release()
        site.run("scancel", busy)
        snakemake.finish(ok=True)
    assert len(site.jobs()) == 4, "nothing was left to submit"
    project.assert_nothing_lost_or_left(before)
    project.assert_each_measured_once(6)
