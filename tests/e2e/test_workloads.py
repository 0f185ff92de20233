"""A run that goes wrong takes only itself down, and a damaged record only its own run."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from support.probe import Probe, config

from heatsoak.measure.runner import open_runner
from heatsoak.plan.planner import local_tasks

FAULTS = {
    # One child leaves the process group, as `timeout` and `mpirun` do.
    1: ("setsid sleep 1000 & sleep 1000", "timed out after"),
    2: ("kill -SEGV $$", "sh was killed by SIGSEGV"),
    3: ("kill -SEGV $PPID; sleep 1000", "the worker was killed by SIGSEGV"),
    4: ("ulimit -v 200000; exec dd if=/dev/zero of=/dev/null bs=1G count=1", "memory exhausted"),
    5: ("kill -KILL $PPID; sleep 1000", "as when memory runs out"),
}


def test_hangs_crashes_and_damaged_records_cost_only_their_runs(tmp_path):
    project = Probe.made(tmp_path, config(7).replace("repeats: 1", "repeats: 1, timeout: 8s"))
    for n, (script, _) in FAULTS.items():
        (tmp_path / f"do-{n}").write_text(script)
    project.snakemake(ok=False)
    project.assert_nothing_lost_or_left({})
    troubles = project.local_troubles()
    assert list(troubles) == list(FAULTS)
    for n, (_, reason) in FAULTS.items():
        assert reason in troubles[n]
        (tmp_path / f"do-{n}").unlink()

    point = project.table("runs").set_index("n").point[6]
    cut = project.results() / "records" / f"{point}.r1.a1.zip"
    cut.write_bytes(cut.read_bytes()[:-30])
    before = project.records()
    assert f"{cut.name} is cut off or corrupt" in project.snakemake()
    project.assert_nothing_lost_or_left(before)
    project.assert_each_measured_once(7)
    assert project.local_troubles("attempts") == troubles | {
        6: f"record {cut.name} is cut off or corrupt"
    }


@pytest.mark.parametrize(
    "entry",
    [
        {"workload": "gemm", "device": "gpu"},
        {"workload": "transfer", "src": "pinned", "dst": "gpu", "size": "1KiB"},
        {"together": [{"workload": "gemm", "device": "gpu"}, {"workload": "stream"}]},
    ],
    ids=["gemm", "transfer", "together"],
)
def test_optional_does_not_excuse_a_named_node_that_lacks_its_gpus(entry, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (task,) = local_tasks({"e": entry | {"optional": True}})
    with open_runner(0.1, idle_baseline=False) as runner:
        record = runner.measure(replace(task, point=replace(task.point, node="n1", gpus=2)))
    assert [(each.status, each.reason) for each in record.outcomes] == 2 * [
        ("failed", "the node shows 0 of the 2 GPUs that its target asks for")
    ]


def test_a_gpu_that_disappears_fails_alone(tmp_path):
    text = """
    defaults: {repeats: 1, duration: 20ms, warmup: 0}
    experiments: {s: {workload: stream, device: gpu, size: [1, 2], optional: true}}
    """
    path = [str(Path(__file__).parents[1] / "fakes/vanishing"), os.environ.get("PYTHONPATH")]
    project = Probe.made(tmp_path, text, env={"PYTHONPATH": os.pathsep.join(filter(None, path))})
    (tmp_path / "lost").touch()
    said = project.snakemake(ok=False)
    project.assert_nothing_lost_or_left({})
    runs = project.table("runs")
    assert list(zip(runs.device_id, runs.status, strict=True)) == 2 * [
        ("GPU-0", "ok"),
        ("GPU-1", "failed"),
    ]
    assert "cudaErrorUnknown" in said
    assert "cudaErrorUnknown" in (project.results() / "report.html").read_text()
    assert set(project.table("measurements").device_id) == {"GPU-0"}

    before = project.records()
    (tmp_path / "lost").unlink()
    project.snakemake()
    project.assert_nothing_lost_or_left(before)
    assert list(project.table("attempts").query("status == 'failed'").device_id) == ["GPU-1"] * 2
