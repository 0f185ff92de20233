import os
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
from support.cluster import wait_for
from support.running import stand_still

from heatsoak.measure import blame
from heatsoak.measure.conditions import Settings
from heatsoak.measure.messages import LaneResult
from heatsoak.measure.runner import open_runner
from heatsoak.measure.supervisor import Supervisor
from heatsoak.plan.planner import local_tasks
from heatsoak.store.outcomes import Outcome


@pytest.fixture(scope="module")
def runner():
    with open_runner(0.1, idle_baseline=False) as running:
        yield running


def measure(runner, **entry):
    (task,) = local_tasks({"e": {"workload": "stream", "size": 999, "warmup": 0, **entry}})
    return runner.measure(task)


def test_a_record_has_its_rate_over_time_samples_and_fingerprint(runner):
    record = measure(runner, duration="300ms")
    (outcome,) = record.outcomes
    assert outcome.status == "ok"
    assert len(outcome.batches[-1].steps) > 1
    assert record.trace.samples
    assert record.facts["node"]["kernel"] == os.uname().release
    assert (
        0
        < outcome.window.start
        < outcome.window.end
        < (record.ended - record.started).total_seconds()
    )


def suspend(runner):
    """Any of the worker's threads may then take the SIGCONT."""
    worker = psutil.Process(runner._worker.process.pid)
    worker.suspend()
    wait_for(lambda: worker.status() == psutil.STATUS_STOPPED, "the worker to stop")
    time.sleep(0.1)  # for all its threads
    worker.resume()


@pytest.mark.parametrize("attempt", range(3))
def test_a_run_that_was_suspended_once_is_no_result(runner, monkeypatch, attempt):
    def pause(progress):
        if progress.phase == "measure":
            runner.on_progress = None
            suspend(runner)

    monkeypatch.setattr(runner, "on_progress", pause)
    (outcome,) = measure(runner, duration="20s").outcomes
    assert (outcome.status, outcome.reason) == ("not_measured", "it was suspended during the run")
    assert outcome.window.end - outcome.window.start < 10


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"workload": "stream", "size": 999, "duration": "1s"}, ""),
        ({"workload": "command", "run": "sleep 1"}, ""),
        ({"workload": "command", "run": "timeout 1 sleep 9"}, "; timeout exited with status 124"),
    ],
)
def test_a_run_that_was_frozen_without_a_signal_is_no_result(runner, monkeypatch, entry, reason):
    hear = Supervisor._hear

    def freeze(supervisor, part, message):
        if isinstance(message, LaneResult):
            stand_still(1.1)
        hear(supervisor, part, message)

    monkeypatch.setattr(Supervisor, "_hear", freeze)
    (outcome,) = runner.measure(*local_tasks({"e": entry})).outcomes
    assert (outcome.status, outcome.figures) == ("not_measured", [])
    assert outcome.reason == f"it was suspended during the run{reason}"


def test_a_pause_before_the_steps_and_a_slow_terminal_cost_no_result(runner, monkeypatch):
    def block(_):
        runner.on_progress = None
        time.sleep(1.2)

    monkeypatch.setattr(Settings, "apply", lambda *_: stand_still(1.1))
    monkeypatch.setattr(runner, "agree_start", lambda: time.sleep(0.3) or time.monotonic())
    monkeypatch.setattr(runner, "on_progress", block)
    assert measure(runner, duration="300ms").outcomes[0].status == "ok"


def test_a_pause_excuses_no_fault_of_a_device():
    outcomes = [Outcome("cpu", status="failed") for _ in range(2)]
    outcomes[0].wrong_values, outcomes[1].at_fault = 3, True
    blame.excuse_suspended(outcomes)
    assert [outcome.status for outcome in outcomes] == ["failed", "failed"]


def test_a_suspension_between_runs_costs_no_result(runner):
    measure(runner, duration="100ms")
    suspend(runner)
    time.sleep(0.5)
    assert measure(runner, duration="100ms").outcomes[0].status == "ok"


def sense(runner, monkeypatch, **readings):
    sensors = SimpleNamespace(
        latest=lambda quantity: readings.get(quantity, {}), facts={}, cut=runner.recorder.cut
    )
    monkeypatch.setattr(runner, "recorder", sensors)


@pytest.mark.parametrize(
    ("readings", "status", "reason"),
    [
        ({"temperature": {"cpu": 80, "GPU-0": 99}, "control_temperature": {"cpu": 99}}, "ok", ""),
        ({"temperature": {"cpu": 91}}, "failed", "reached 91 °C"),
        ({"control_temperature": {"cpu": 80}}, "ok", ""),
        ({"control_temperature": {"cpu": 92}}, "failed", "reached 92 °C"),
        ({"temperature": {"GPU-0": 40}}, "failed", "cannot be read"),
    ],
)
def test_max_temperature_fails_a_hot_device_and_one_it_cannot_see(
    runner, monkeypatch, readings, status, reason
):
    sense(runner, monkeypatch, **readings)
    (outcome,) = measure(runner, duration="300ms", max_temperature=90).outcomes
    assert (outcome.status, outcome.at_fault) == (status, "reached" in reason)
    assert reason in outcome.reason


@pytest.mark.parametrize(
    ("readings", "reason"),
    [
        ({"temperature": {"cpu": 80, "GPU-0": 80}}, ""),
        ({"temperature": {"cpu": 80, "GPU-0": 95}}, "GPU-0 reached 95 °C; max_temperature is 90"),
        ({"control_temperature": {"cpu": 95}}, "cpu reached 95 °C; max_temperature is 90"),
        ({}, "max_temperature is set, but no device's temperature can be read"),
    ],
)
def test_max_temperature_guards_every_device_under_a_program(runner, monkeypatch, readings, reason):
    sense(runner, monkeypatch, **readings)
    (task,) = local_tasks({"e": {"workload": "command", "run": "sleep 0.5", "max_temperature": 90}})
    (outcome,) = runner.measure(task).outcomes
    assert (outcome.status, outcome.reason) == ("failed" if reason else "ok", reason)


@pytest.mark.parametrize(("threads", "status"), [("all", "failed"), (1, "ok")])
def test_a_run_for_all_cpus_fails_on_a_part_of_its_allocation(runner, monkeypatch, threads, status):
    monkeypatch.setattr(runner, "missing_cpus", 3)
    (outcome,) = measure(runner, duration="100ms", threads=threads).outcomes
    assert (outcome.status, outcome.at_fault) == (status, False)
    assert ("CPU binding" in outcome.reason) == (status == "failed")


def test_the_word_gpu_in_a_programs_error_says_nothing_of_the_nodes_gpus(runner):
    (task,) = local_tasks({"e": {"workload": "command", "run": "sh -c 'echo no GPU; exit 1'"}})
    (outcome,) = runner.measure(replace(task, point=replace(task.point, gpus=64))).outcomes
    assert (outcome.status, outcome.at_fault, "no GPU" in outcome.reason) == ("failed", False, True)
