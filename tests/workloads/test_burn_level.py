import statistics
import threading
import time

import pytest
from support import running

from heatsoak.devices import gpus
from heatsoak.store.outcomes import Batches, Figure, Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.burn import level
from heatsoak.workloads.burn.model import Burn


class Clocked(Load):
    """A load, and the clock that it advances. Starting it takes time, and sleeps last too long."""

    def __init__(self, step_s, start_s):
        self.step_s, self.start_s, self.now, self.spans = step_s, start_s, 0.0, []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds and seconds + 1e-4

    def run(self, steps):
        self.now += self.start_s + steps * self.step_s
        self.spans.append(steps * self.step_s)
        return steps * self.step_s

    def verify(self):
        pass


def burn(monkeypatch, share, step_s, start_s):
    monkeypatch.setattr(level, "time", load := Clocked(step_s, start_s))
    paced, steps = level.AtLevel(load, share), max(1, round(0.1 * share / step_s))
    elapsed_s = [paced.run(steps) for _ in range(100)]
    outcome = Outcome("cpu", batches=[Batches("measure", [], [steps] * 100, elapsed_s)])
    outcome.figures = [Figure("flops", 1.0, "FLOP/s", "higher")]
    paced.describe(outcome)
    return load, outcome


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
@pytest.mark.parametrize(
    ("step_s", "start_s"), [(1e-4, 0), (0.0016, 3e-5), (0.03, 0), (1e-4, 0.003)]
)
def test_it_works_for_its_share_of_the_time(monkeypatch, share, step_s, start_s):
    load, outcome = burn(monkeypatch, share, step_s, start_s)
    assert sum(load.spans) / load.now == pytest.approx(share, rel=0.01)
    assert running.figure(outcome, "share_at_work") == pytest.approx(share, rel=0.01)
    if start_s < 1e-3:
        assert max(load.spans) <= max(step_s, 0.011)


def test_a_level_that_it_cannot_keep_gives_no_result(monkeypatch):
    _, outcome = burn(monkeypatch, 0.95, 1e-4, 0.05)
    assert (outcome.status, outcome.figures) == ("not_measured", [])


def test_a_cpu_at_a_level_gives_means_that_are_not_judged(monkeypatch):
    monkeypatch.setattr(level, "_MOST_MISS", 1)  # another test may hold it up
    (outcome,) = running.run("burn", level="20%", threads=1, warmup=0.2, duration=1)
    steps = sum(outcome.batches[-1].steps)
    on_the_wall = outcome.work["flops"] * steps / (outcome.window.end - outcome.window.start)
    assert running.figure(outcome, "flops") == pytest.approx(on_the_wall, rel=0.1)
    assert {figure.better for figure in outcome.figures} == {None}
    assert Burn(level="20%").declaration().metrics["flops"].ceiling is None


def test_full_load_is_the_same_work_as_before():
    assert "level" not in Burn(level="100%").identity()


@pytest.mark.parametrize("typed", ["0", "50", "101%", "50W"])
def test_a_level_is_a_share(typed):
    with pytest.raises(ValueError, match="is not a level"):
        Burn(level=typed)


@pytest.mark.gpu
def test_a_gpus_power_follows_its_level():
    from heatsoak.devices.cuda import nvml

    def watts(share):
        readings, done = [], threading.Event()

        def sample():
            while not done.wait(0.02):
                readings.append((time.monotonic(), nvml.power(gpus.visible()[0].uuid)[0]))

        (sampler := threading.Thread(target=sample)).start()
        try:
            origin = time.monotonic()
            keys = {"device": "gpu:0", "dtype": "fp64", "warmup": 0.5, "duration": 1.5}
            (outcome,) = running.ok("burn", level=share, **keys)
        finally:
            done.set()
            sampler.join()
        window = outcome.window
        drawn = statistics.fmean(w for t, w in readings if window.start < t - origin < window.end)
        return drawn, running.figure(outcome, "flops")

    (low, low_rate), (half, half_rate), (full, full_rate) = map(watts, (0.25, 0.5, 1))
    print(f"watts: {low, half, full}; FLOP/s: {low_rate, half_rate, full_rate}")
    # On a line, it is a third of the way. But the power limit cuts off the full load alone, so an
    # H100 gives 0.44 and an H200 0.73.
    assert 0.2 < (half - low) / (full - low) < 0.9
    assert 0.45 < half_rate / full_rate < 0.65
