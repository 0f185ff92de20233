"""Each job's state and the time left, as `heatsoak status` and `heatsoak plan` give them."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heatsoak.cli import status
from heatsoak.pipeline.progress import State, Tracker, headline, one_line
from heatsoak.pipeline.progress_bar import bar_line
from heatsoak.plan import planner
from heatsoak.plan.estimates import Estimates
from heatsoak.plan.slurm.queue import SlurmJob
from heatsoak.store import heartbeat, records
from heatsoak.store.job_state import JobState, Stage
from heatsoak.store.outcomes import Figure, Outcome

PROGRAM = "experiments: {app: {workload: command, run: 'true', repeats: 3}}\n"
TWO_JOBS = PROGRAM.replace("}}", "}, other: {workload: command, run: 'false', repeats: 1}}")
START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(planner, "_cluster_if_it_answers", lambda: None)
    monkeypatch.setattr(status, "_ask_slurm", lambda campaign: {})
    Path("config").mkdir()


def planned(config, *, force=False):
    path = Path("config/config.yaml")
    path.write_text(config)
    request = planner.read(path, {}, set, slurm=False, preview=True)
    plan = request.plan(force=request.config.experiments if force else ())
    plan.freeze()
    plan.commit()
    return plan


def on_nodes(count):
    return planned(PROGRAM + f"targets: {{all: {{nodes: 'n[1-{count}]'}}}}")


def make(plan, task, elapsed_s, status="ok", reason=""):
    figures = [Figure("time", elapsed_s, "s", "lower")]
    outcome = Outcome("", status=status, reason=reason, figures=figures)
    record = task.record(task.point.node or "here", [outcome])
    record.work, record.started = task.point.work, START
    plan.campaign.add(replace(record, ended=START + timedelta(seconds=elapsed_s)))


def measuring(plan, name, since_s=0):
    plan.campaign.set_state(name, JobState(Stage.MEASURING, "here"))
    then = time.time() - since_s
    os.utime(plan.campaign.job_path(name, ".state"), (then, then))


def progress_of(plan, queue=None, *, alive=True):
    return Tracker(plan.campaign).update(plan.jobs if alive else (), queue or {}, reading_s=60)


def estimates_of(plan):
    tasks = [task for job in plan.jobs.values() for task in job.tasks]
    estimates = Estimates(plan.campaign, plan.manifest, tasks, plan.stored)
    return [(estimates.run_s(task), estimates.is_guess(task)) for task in tasks]


def test_a_program_is_a_guess_until_it_has_run():
    plan = planned(PROGRAM)
    [(name, job)] = plan.jobs.items()
    measuring(plan, name)
    assert headline(progress_of(plan)) == ["0/3 runs", "about 3 min left (a guess)", "app"]
    make(plan, job.tasks[0], 1800)
    assert headline(progress_of(plan)) == ["1/3 runs", "about 1 h 00 min left", "app"]


def test_the_time_of_a_run_under_way_is_counted_down():
    plan = planned("experiments: {e: {workload: gemm, duration: 1h, warmup: 0s, repeats: 1}}")
    measuring(plan, next(iter(plan.jobs)), since_s=900)
    progress = progress_of(plan)
    assert (progress.left_s, progress.share) == pytest.approx((2700, 0.25), rel=0.02)


def test_a_program_that_outlasts_its_guess_is_not_about_to_end():
    plan = planned(PROGRAM)
    measuring(plan, next(iter(plan.jobs)), since_s=600)
    assert progress_of(plan).left_s > 2 * 600


def test_the_same_work_on_another_node_gives_the_time():
    plan = on_nodes(2)
    for task in next(iter(plan.jobs.values())).tasks:
        make(plan, task, 500)
    assert estimates_of(on_nodes(2)) == [(500, False)] * 3


def test_an_attempt_before_a_failed_one_gives_the_time():
    config = PROGRAM.replace("3", "1")
    for elapsed_s, outcome in ((500, "ok"), (1, "failed")):
        plan = planned(config, force=True)
        make(plan, next(iter(plan.jobs.values())).tasks[0], elapsed_s, outcome)
    assert estimates_of(planned(config)) == [(500, False)]


def test_an_untried_point_goes_by_the_rest_of_its_sweep():
    config = "experiments: {e: {workload: command, run: 'echo {n}', n: [1, 2], repeats: 1}}"
    plan = planned(config)
    [(name, job)] = plan.jobs.items()
    measuring(plan, name)
    make(plan, job.tasks[0], 900)
    progress = progress_of(plan)
    assert progress.left_s == pytest.approx(900, rel=0.05)
    assert progress.jobs[0].is_guess
    assert estimates_of(planned(config)) == [(900, True)]


def test_runs_that_are_asked_for_again_are_not_made_yet():
    plan = planned(PROGRAM)
    for task in next(iter(plan.jobs.values())).tasks:
        make(plan, task, 10)
    tracker = Tracker(planned(PROGRAM, force=True).campaign)
    assert (tracker.update((), {}, reading_s=60).made, tracker.results) == (0, {})


def test_the_jobs_of_a_dead_snakemake_are_not_running():
    plan = planned(TWO_JOBS + "targets: {any: {}}")
    measuring(plan, next(iter(plan.jobs)))
    progress = progress_of(plan, alive=False)
    assert [(x.state, x.reason) for x in progress.jobs] == [
        (State.UNFINISHED, "was killed on here"),
        (State.UNFINISHED, "never started"),
    ]
    assert headline(progress) == ["0/4 runs", "4 not measured"]


def test_a_heartbeat_ends_with_its_process_or_with_age():
    campaign = planned(PROGRAM).campaign
    path = campaign.job_path("snakemake", ".alive")
    heartbeat.write(campaign, ["job"])
    assert heartbeat.read(campaign).jobs == ["job"]
    os.utime(path, (0, 0))
    assert heartbeat.read(campaign) is None
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        pass
    path.write_text(path.read_text().replace(f":{os.getpid()}", f":{gone.pid}"))
    assert heartbeat.read(campaign) is None


def test_slurm_jobs_run_side_by_side_and_outlive_snakemake():
    plan = on_nodes(4)
    names = list(plan.jobs)
    make(plan, plan.jobs[names[0]].tasks[0], 100)
    for name in names[:2]:
        measuring(plan, name)
    queue = {name: SlurmJob("1", "RUNNING") for name in names[:2]}
    queue[names[2]] = SlurmJob("3", "PENDING", "Priority")
    progress = progress_of(plan, queue, alive=False)
    assert progress.left_s == pytest.approx(200 + 300, rel=0.05)
    assert headline(progress)[2:] == ["3 not measured", "2 running", "1 queued (Priority)"]


def test_following_a_campaign_reads_each_record_once(monkeypatch):
    plan = planned(PROGRAM)
    [(name, job)] = plan.jobs.items()
    measuring(plan, name)
    tracker, opened, read = Tracker(plan.campaign), [], records.read
    monkeypatch.setattr(records, "read", lambda path: opened.append(path.name) or read(path))
    for count, task in enumerate(job.tasks, start=1):
        make(plan, task, 1)
        for _ in range(2):
            assert tracker.update([name], {}, reading_s=60).made == count
    assert len(opened) == 3


def test_a_record_that_changed_since_it_was_indexed_is_read_again():
    plan = planned(PROGRAM)
    task = next(iter(plan.jobs.values())).tasks[0]
    make(plan, task, 1)
    plan.campaign.newest()
    plan.campaign.record_path(task.key, task.attempt).write_bytes(b"cut off")
    assert progress_of(plan).statuses == {"not_measured": 1}


def files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_status_is_short_for_many_jobs_and_changes_nothing(capsys):
    plan = on_nodes(100)
    heartbeat.write(plan.campaign, list(plan.jobs))
    for number, (name, job) in enumerate(list(plan.jobs.items())[:30]):
        measuring(plan, name)
        make(plan, job.tasks[0], 10 + number, "ok" if number else "failed", "it\x1b[2J broke")
    before = files()
    status.command()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert files() == before
    assert len(lines) < 12
    assert "30/300 runs" in lines[0]
    assert any(x.startswith("30 jobs: n[1-30] 30/90") and "1 run(s) failed" in x for x in lines)
    assert lines[-1] == "app 30 time 11 s to 39 s; 1 failed: it [2J broke"


def test_status_says_when_it_has_not_read_every_record(capsys, monkeypatch):
    plan = planned(PROGRAM)
    make(plan, next(iter(plan.jobs.values())).tasks[0], 1, "failed")
    monkeypatch.setattr(status, "_READING_S", 0)
    status.command()
    assert "1 new records were not read, and may have failed" in capsys.readouterr().out


def test_status_runs_no_plugin(capsys):
    planned(PROGRAM)
    Path("mine.py").write_text("open('ran', 'w').close()")
    Path("config/config.yaml").write_text("plugins: [mine.py]\nexperiments: {e: {workload: mine}}")
    status.command()
    assert "0/3 runs" in capsys.readouterr().out
    assert not Path("ran").exists()


@given(st.floats(0, 1), st.lists(st.text(), min_size=1, max_size=6), st.integers(1, 300))
def test_the_bar_never_wraps(share, parts, columns):
    line = bar_line(share, [one_line(part) for part in parts], columns)
    assert len(line) < columns
    assert line.isprintable()


def test_a_job_of_the_first_release_that_ended_is_done():
    plan = planned(PROGRAM)
    ((name, job),) = plan.jobs.items()
    for task in job.tasks:
        make(plan, task, 1, "not_measured")
    plan.campaign.job_path(name, ".state").write_text("ended, but the record is gone")
    assert [each.state for each in progress_of(plan, alive=False).jobs] == [State.DONE]


def test_a_result_so_far_does_not_mix_the_members_of_together():
    plan = planned(PROGRAM)
    outcomes = [
        Outcome("", columns={"member": member}, figures=[Figure("time", value, "s", "lower")])
        for member, value in [("app", 2.0), ("app", 3.0), ("stream", 1e-5)]
    ]
    task = next(iter(plan.jobs.values())).tasks[0]
    plan.campaign.add(task.record("here", outcomes))
    assert plan.campaign.newest()[task.key].figure == ("time", "s", 2.0, 3.0)
