"""What jobs ask for on clusters that the test one is not, from scontrol's text alone."""

import shlex
from pathlib import Path

import pytest

from heatsoak.errors import HeatsoakError
from heatsoak.pipeline import retest
from heatsoak.plan import planner
from heatsoak.plan.slurm import cluster

NODE = (
    "NodeName={name} CPUEfctv=64 CPUTot=72 AvailableFeatures=gh200,ib Gres={gres} "
    "OS=Linux 5.14 #1 SMP {memory} State={state} Partitions=p {more}"
)
PARTITION = "PartitionName=p Default=YES MaxTime={time} State={state} {memory}"
GEMM = "{workload: gemm, size: [1, 2, 3], duration: 10min, warmup: 0, repeats: 2}"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(target="", node=(), partition=(), settings="MaxMemPerNode           = UNLIMITED"):
        usual = {"gres": "gpu:4", "state": "IDLE", "memory": "RealMemory=500000 MemSpecLimit=20000"}
        node = {"name": "n1", "more": "", **usual, **dict(node)}
        partition = {"time": "UNLIMITED", "state": "UP", "memory": "", **dict(partition)}
        texts = {"nodes": NODE.format(**node), "partitions": PARTITION.format(**partition)}
        texts["reservations"] = "No reservations in the system"
        texts["config"] = f"MaxJobId                = 67043328\n{settings}\n"
        monkeypatch.setattr(cluster, "run_slurm", lambda *command: texts[command[-1]])
        text = f"targets: {{t: {{nodes: n1, {target}}}}}\nexperiments: {{g: {GEMM}}}"
        Path("c.yaml").write_text(text)
        return planner.read(Path("c.yaml"), {}, retest.listed, slurm=True).plan()

    return plan


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("(null)", 0),
        ("gpu", 1),
        ("gpu:4(S:0-1,3)", 4),
        ("gpu:2080:3", 3),
        ("gpu:a100:2(S:0),gpu:1g.5gb:5(S:1),shard:32", 7),
        ("gpu-mem:40,gpumem:80,gpu:h100:no_consume:2", 2),
    ],
)
def test_gpus_are_counted(plan, gres, count):
    obstacle = plan("gpus: 8", {"gres": gres}).manifest.points[0].obstacle
    assert obstacle == f"node n1 has {count} of the 8 GPUs that its target asks for"


def test_a_type_of_gpu_is_counted_asked_for_and_part_of_the_id(plan):
    mixed = {"gres": "gpu:a100-80gb:2(S:0),gpu:t4:4(S:1)"}
    typed, untyped = plan("gpus: 2, gpu_type: a100-80gb", mixed), plan("gpus: 2", mixed)
    (job,) = typed.jobs.values()
    assert "--gpus-per-node='a100-80gb:2'" in job.resources["slurm_extra"]
    assert "gres" not in job.resources
    assert typed.manifest.points[0].point != untyped.manifest.points[0].point
    short = plan("gpus: 3, gpu_type: a100-80gb", mixed).manifest.points[0]
    assert "has 2 of the 3 a100-80gb GPUs" in short.obstacle


@pytest.mark.parametrize(("target", "told"), [("", True), ("gpus: 0", False), ("gpus: 4", False)])
def test_gpus_that_no_job_would_see_are_pointed_out(plan, caplog, target, told):
    plan(target)
    assert ("Set `gpus: 4` under `t`" in caplog.text) == told


@pytest.mark.parametrize(
    "state",
    [
        "ALLOCATED",
        "MIXED+RESERVED+PLANNED",
        "IDLE+CLOUD+POWERED_DOWN",
        "IDLE+DYNAMIC_NORM",
        "ALLOCATED+CLOUD+NOT_RESPONDING+POWERING_UP",
    ],
)
def test_a_node_that_will_be_free_is_waited_for(plan, state):
    assert len(plan(node={"state": state}).jobs) == 1


@pytest.mark.parametrize(
    ("target", "node", "partition", "obstacle"),
    [
        ("", {"state": "DOWN*", "more": "Reason=No answer [a@b]"}, {}, "is down* (No answer)"),
        ("", {"state": "IDLE+NOT_RESPONDING"}, {}, "is idle+not_responding"),
        ("", {"state": "DOWN+CLOUD+NOT_RESPONDING+POWERED_DOWN"}, {}, "+powered_down"),
        ("", {}, {"memory": "MaxCPUsPerNode=60"}, "set `partition` to one without this limit"),
        ("reservation: gone", {}, {}, "Slurm has no reservation gone for this user"),
        ("", {}, {"state": "DOWN"}, "partition p is down"),
        ("constraint: 'ib&h100|x'", {}, {}, "does not meet the constraint ib&h100|x"),
    ],
)
def test_no_job_waits_for_what_will_not_come(plan, target, node, partition, obstacle):
    planned = plan(target, node, partition)
    assert not planned.jobs
    assert planned.manifest.points[0].obstacle.endswith(obstacle)


@pytest.mark.parametrize(
    ("partition", "settings", "asked"),
    [
        ("MaxMemPerNode=UNLIMITED", "MaxMemPerNode           = UNLIMITED", 480000),
        ("MaxMemPerNode=400000", "MaxMemPerCPU            = 1000", 400000),
        ("MaxMemPerCPU=2000", "MaxMemPerNode           = 1000", 128000),
        ("MaxMemPerNode=UNLIMITED", "MaxMemPerCPU            = 1000", 64000),
    ],
)
def test_memory_is_all_that_slurm_would_grant(plan, partition, settings, asked):
    (job,) = plan(partition={"memory": partition}, settings=settings).jobs.values()
    assert job.resources["mem_mb"] == asked


def test_no_memory_is_asked_for_where_slurm_does_not_count_it(plan):
    (job,) = plan(node={"memory": "RealMemory=1"}).jobs.values()
    assert "mem_mb" not in job.resources


def test_waiting_for_the_other_parts_of_a_job_does_not_count_as_max_wait(plan):
    parts = [x.resources for x in plan("max_wait: 10min, time_limit: 35min").jobs.values()]
    in_all_s = 60 * (10 + sum(part["runtime"] for part in parts))
    assert [f"--deadline='now+{in_all_s}'" in part["slurm_extra"] for part in parts] == [True] * 3


def test_a_job_is_split_only_to_fit_a_time_limit(plan):
    (job,) = plan(partition={"time": "1-00:00:00"}).jobs.values()
    assert job.resources["runtime"] * 60 >= sum(task.point.timeout_s for task in job.tasks)
    parts = list(plan(partition={"time": "00:35:00"}).jobs.values())
    assert [task for part in parts for task in part.tasks] == job.tasks
    assert [(len(part.tasks), part.resources["runtime"] <= 35) for part in parts] == [(2, True)] * 3


def test_a_run_that_no_job_could_finish_is_refused(plan):
    with pytest.raises(HeatsoakError, match="a run of g takes 10 min, but a job may take only 5"):
        plan("time_limit: 5min")


def test_further_flags_reach_sbatch_and_those_that_may_change_a_result_make_new_points(plan):
    def point(flags):
        return plan(f"gpus: 4, sbatch: {flags}").manifest.points[0].point

    assert point([]) == point(["--nice=5", "--mail-type=END"]) != point(["--cpu-freq=low"])
    (job,) = plan("""gpus: 4, sbatch: ["--comment=it's $5", --gres=nvme:9]""").jobs.values()
    flags = shlex.split(job.resources["slurm_extra"])
    assert flags[-3:] == ["--gpus-per-node=4", "--comment=it's $5", "--gres=nvme:9"]
    assert "gres" not in job.resources


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("-p gpu", "is not a long flag"),
        ("--nice 5", "is not a long flag"),
        ("--part=gpu", "set `partition:` instead"),
        ("--gres=nvme:1,gpu:2", "set `gpus:` instead"),
        ("--exclusive=user", "remove it"),
        ("--oversubscribe", "remove it"),
        ("--wait", "remove it"),
    ],
)
def test_a_flag_that_would_undo_the_request_is_refused(plan, flag, message):
    with pytest.raises(HeatsoakError, match=message):
        plan(f"sbatch: ['{flag}']")
