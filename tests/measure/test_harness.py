import time
from dataclasses import dataclass, field
from itertools import cycle
from threading import Timer

import pytest

from heatsoak.errors import Unavailable, WrongResult
from heatsoak.measure import harness
from heatsoak.store.declaration import Declaration, Metric
from heatsoak.workloads.base import Lane, Load, Pace, Workload


@dataclass
class Sleeper(Load):
    """Reports the given times per step, whatever its sleeps really took."""

    times: object = field(default_factory=lambda: cycle([1e-3]))
    error: Exception | None = None
    work = {"flops": 1000.0}  # noqa: RUF012
    last_step: float = 0.0

    def run(self, steps):
        time.sleep(elapsed_s := steps * next(self.times))
        self.last_step = time.monotonic()
        return elapsed_s

    def verify(self):
        if self.error:
            raise self.error


class IgnoresSteps(Sleeper):
    def run(self, steps):
        return super().run(1)


class ReturnsItsVerdict(Sleeper):
    def verify(self):
        return False


class UndoesWork(Sleeper):
    work = {"flops": -1.0}  # noqa: RUF012


def measure(*loads, pace=Pace(0.02, 0.08), **control):  # noqa: B008
    def lane(load):
        return load if isinstance(load, Lane) else Lane("cpu", "cpu", "", lambda _: load)

    class Given(Workload):
        declares = Declaration({"flops": Metric("FLOP/s"), "tokens": Metric("token/s")})

        def rounds(self, topology):
            return [[lane(load) for load in loads]]

        def pace(self):
            return pace

    return harness.run(Given(), harness.RunOptions(time.monotonic(), **control))


def test_the_rate_is_work_over_the_loads_own_time_without_the_warm_up():
    load = Sleeper(cycle([1e-3, 3e-3]))
    measured = measure(load)
    (outcome,) = measured.outcomes
    warmup, batches = outcome.batches
    step_s = sum(batches.elapsed_s) / sum(batches.steps)
    assert [(x.metric, x.value) for x in outcome.figures] == [
        ("flops", 1000 / step_s),
        ("time", step_s),
    ]
    assert warmup.end[-1] <= outcome.window.start <= outcome.window.end - 0.08
    assert [phase.name for phase in measured.phases] == ["setup", "warmup", "measure", "verify"]
    assert outcome.details["stop"] == "duration"


def test_any_declared_rate_has_its_unit_and_an_undeclared_one_fails():
    declared, undeclared = Sleeper(), Sleeper()
    declared.work, undeclared.work = {"tokens": 5.0}, {"frames": 5.0}
    good, bad = measure(declared, undeclared).outcomes
    assert (good.figures[0].value, good.figures[0].unit) == (pytest.approx(5000), "token/s")
    assert (bad.status, "'frames'" in bad.reason) == ("failed", True)


def test_short_steps_are_batched():
    (outcome,) = measure(Sleeper(cycle([1e-7]))).outcomes
    assert min(outcome.batches[-1].steps) > 10_000


@pytest.mark.parametrize(("times", "stop"), [([1e-3], "converged"), ([1e-4, 1e-2], "duration")])
def test_a_steady_load_may_stop_early(times, stop):
    (outcome,) = measure(Sleeper(cycle(times)), pace=Pace(0, 0.5, 0, precision=0.01)).outcomes
    assert outcome.details["stop"] == stop


@pytest.mark.parametrize(
    ("load", "optional", "status", "reason"),
    [
        (Sleeper(error=WrongResult(3, 9)), True, "failed", "wrong result: 3 of 9"),
        (Sleeper(error=Unavailable("no such thing")), True, "skipped", "no such thing"),
        (Sleeper(error=Unavailable("no such thing")), False, "failed", "no such thing"),
        (Sleeper(error=KeyError("x")), True, "failed", "KeyError: 'x'"),
        (Sleeper(cycle([0.0])), True, "failed", "the timer gave 0.0 s"),
        (IgnoresSteps(), True, "failed", "the timer gave 0.001 s"),
        (ReturnsItsVerdict(), True, "failed", "`verify` must return nothing"),
        (UndoesWork(), True, "failed", "its load counts -1.0"),
    ],
)
def test_a_lane_that_fails_has_no_figures_and_holds_no_other_up(load, optional, status, reason):
    bad, good = measure(load, Sleeper(), optional=optional).outcomes
    assert (bad.status, bad.figures, good.status) == (status, [], "ok")
    assert bad.reason.startswith(reason)


def test_a_figure_that_lacked_another_lanes_load_says_so():
    def refuse(stack):
        raise Unavailable("no memory")

    _, alone = measure(Lane("gpu", "GPU-1", "", refuse), Sleeper()).outcomes
    assert "measured without the load of GPU-1" in alone.warnings


def test_a_fast_lane_keeps_going_until_a_slow_one_is_measured():
    fast, slow = Sleeper(), Sleeper(cycle([0.3]))
    measure(fast, slow, pace=Pace(0, 0.02))
    assert fast.last_step > slow.last_step - 0.2


def test_no_lane_is_scored_while_another_warms_up():
    fast, slow = measure(Sleeper(), Sleeper(cycle([0.3])), pace=Pace(0.01, 0.02)).outcomes
    assert fast.window.start >= slow.batches[0].end[-1]


def test_what_outlasts_a_program_is_not_scored():
    program = Sleeper(cycle([0.2]))
    once = Lane("", "", "", lambda _: program, pace=Pace(0, 0, 0))
    stepped, single = measure(Sleeper(), once, pace=Pace(0, 1, 0.01)).outcomes
    assert single.batches[-1].steps == [1]
    assert stepped.window.end < single.window.end + 0.2


def test_an_interrupted_run_gives_what_it_has_and_says_so():
    control = harness.RunOptions(0)
    Timer(0.5, control.stop.set).start()
    (outcome,) = measure(Sleeper(), pace=Pace(0, 600, 0.01), stop=control.stop).outcomes
    assert (outcome.status, outcome.details["stop"]) == ("ok", "interrupted")
    assert outcome.warnings[0].startswith("interrupted after")
    (outcome,) = measure(Sleeper(), stop=control.stop).outcomes
    assert outcome.status == "not_measured"


@pytest.mark.parametrize(("cpus", "marked"), [(0.03, False), (0.3, True)])
def test_foreign_load_is_recorded_exactly_when_it_is_warned_of(monkeypatch, cpus, marked):
    monkeypatch.setattr(harness.foreign_load.CpuWatch, "foreign_cpus", lambda _: cpus)
    (outcome,) = measure(Sleeper()).outcomes
    assert (outcome.details["foreign_load"] > 0, bool(outcome.warnings)) == (marked, marked)


@dataclass
class Idler(Sleeper):
    """Rests outside its timer, for a set time in each batch or for a multiple of its work."""

    rest_s: float = 0.0
    rest_share: float = 0.0

    def run(self, steps):
        start = time.monotonic()
        time.sleep(steps * 1e-3)
        elapsed_s = time.monotonic() - start
        time.sleep(self.rest_s + self.rest_share * elapsed_s)
        return elapsed_s


@pytest.mark.idle_check
def test_a_load_that_leaves_its_device_idle_gives_no_figure():
    idle, sound = measure(Idler(rest_share=4), Idler(), pace=Pace(0, 0.6)).outcomes
    assert (idle.status, idle.figures, idle.at_fault) == ("not_measured", [], False)
    assert idle.details["busy"] == pytest.approx(0.2, abs=0.05)
    assert f"busy for only {idle.details['busy']:.0%}" in idle.reason
    assert (sound.status, sound.details["busy"] > 0.9) == ("ok", True)


def test_batches_grow_until_a_slow_start_does_not_matter():
    (outcome,) = measure(Idler(rest_s=0.02), pace=Pace(0.3, 2)).outcomes
    assert max(outcome.batches[-1].elapsed_s) > 0.5, "a usual batch takes 0.1 s"
    assert outcome.details["busy"] > 0.88, "usual batches would give 0.83"


@pytest.mark.idle_check
def test_a_load_with_untimed_preparation_may_rest():
    (outcome,) = measure(Idler(rest_share=4), pace=Pace(0, 0.3, by_wall=True)).outcomes
    assert (outcome.status, "busy" in outcome.details) == ("ok", False)


def test_a_timer_that_runs_ahead_of_the_wall_fails_the_run():
    load = Sleeper()
    load.run = lambda steps: 5.0
    (outcome,) = measure(load).outcomes
    assert (outcome.status, "by the wall clock" in outcome.reason) == ("failed", True)


@pytest.mark.parametrize(
    ("device", "lost_cpus", "held_back"),
    [("cpu", 0.2, True), ("", 0.2, True), ("cpu", 0.01, False), ("gpu", 0.2, False)],
)
def test_a_load_or_program_that_a_cpu_quota_holds_back_gives_no_figure(
    monkeypatch, device, lost_cpus, held_back
):
    monkeypatch.setattr(harness.cgroups, "throttled_s", lambda: lost_cpus * time.monotonic())
    monkeypatch.setattr(harness.vendors.monitor(), "other_processes", lambda _: 0)
    (outcome,) = measure(Lane(device, device, "", lambda _: Sleeper())).outcomes
    assert outcome.status == ("not_measured" if held_back else "ok")
    assert ("CPU quota" in outcome.reason, not outcome.figures) == (held_back, held_back)
