"""The rule of `repeats: auto`, by simulation."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heatsoak.store import repeats
from heatsoak.store.intervals import median_interval

RULE = repeats.StopRule(least=4, most=30, precision=0.01)


def simulate(noise, points, seed=0):
    """For each point and each count of repeats: the interval's reach, and whether it covers."""
    values = np.random.default_rng(seed).lognormal(0, noise, (points, RULE.most))
    reach, covers = np.full(values.shape, np.inf), np.zeros(values.shape, bool)
    for last in range(1, RULE.most):
        low, high, _ = median_interval(values[:, : last + 1])
        middle = np.median(values[:, : last + 1], axis=1)
        reach[:, last] = np.maximum(high - middle, middle - low) / middle
        covers[:, last] = (low <= 1) & (high >= 1)
    return values, reach, covers


def counts(reach):
    """How many repeats each point takes. `test_the_simulation_follows_the_rule` checks it."""
    narrow = reach <= RULE.precision
    stops = narrow & np.roll(narrow, 1, axis=1) & np.roll(narrow, 2, axis=1)
    stops[:, : RULE.least - 1], stops[:, -1] = False, True
    return stops.argmax(axis=1) + 1


def test_the_simulation_follows_the_rule():
    values, reach, _ = simulate(0.007, 40)
    for row, count in zip(values, counts(reach), strict=True):
        reasons = [RULE.reason(n, True, repeats.precision(row[:n])) for n in range(1, count + 1)]
        assert not any(reasons[:-1])
        assert reasons[-1] == "within 1%" or count == RULE.most


@pytest.mark.parametrize("noise", [0.001, 0.003, 0.005, 0.01, 0.015, 0.03])
def test_intervals_still_cover_the_median(noise):
    _, reach, covers = simulate(noise, 10_000)
    assert covers[np.arange(len(covers)), counts(reach) - 1].mean() > 0.94


def test_a_mixed_campaign_takes_half_the_runs_of_fixed_repeats():
    """Campaigns of 20 points. Fixed repeats get the fewest that give the same worst precision."""
    noises = [0.0005] * 8 + [0.002] * 6 + [0.005] * 4 + [0.01] * 2
    reach = np.stack([simulate(x, 300, seed)[1] for seed, x in enumerate(noises)], axis=1)
    auto = counts(reach.reshape(-1, RULE.most)).reshape(reach.shape[:2])
    worst = np.take_along_axis(reach, auto[..., None] - 1, axis=2).max(axis=(1, 2)).mean()
    fixed = np.argmax(reach.max(axis=1).mean(axis=0) <= worst) + 1
    assert auto.mean() <= fixed / 2, (auto.mean(), fixed, worst)


@given(st.lists(st.floats(1e-3, 1e3), min_size=4, max_size=12), st.sampled_from([1e-9, 1e12]))
def test_precision_does_not_depend_on_the_unit(values, scale):
    scaled = repeats.precision([value * scale for value in values])
    assert scaled == pytest.approx(repeats.precision(values), rel=1e-6, abs=1e-9)


def test_the_least_precise_device_decides():
    runs = [{"quiet": 100.0, "noisy": value} for value in (90.0, 110.0, 95.0, 105.0)]
    assert repeats.worst_precision(runs) > 0.1
    assert repeats.worst_precision([{"quiet": 100.0}] * 4) < 1e-12
    assert repeats.worst_precision([{"quiet": 100.0}] * 3) == math.inf
    assert repeats.worst_precision([*runs, {}]) == math.inf


def runs(*repeats):
    """Each is (started, precision), None if it has no record, or (started, None) if it failed."""
    made = [
        x and SimpleNamespace(started=x[0], precision=x[1], status="ok" if x[1] else "failed")
        for x in repeats
    ]
    return made + [None] * (8 - len(made))


WIDE, NARROW = 0.5, 0.001
FIRST = [(1, WIDE), (2, WIDE), (3, WIDE)]


@pytest.mark.parametrize(
    ("made", "series"),
    [
        (runs(), (4, "", 4)),
        (runs(*FIRST, (4, WIDE)), (4, "", 5)),
        (runs(*FIRST, (4, NARROW)), (4, "within 1%", 4)),
        (runs(*FIRST, (4, WIDE), (5, None)), (5, "the run did not succeed", 5)),
        (runs(*((n, WIDE) for n in range(1, 9))), (8, "max_repeats", 8)),
        # The second repeat was made again, so the fourth's precision is of other values.
        (runs((1, WIDE), (9, WIDE), (3, WIDE), (4, NARROW)), (4, "", 5)),
        # What is left from before a redo does not count.
        (runs(*FIRST, (4, WIDE), (0.5, NARROW)), (4, "", 5)),
        # It went on for other nodes' sake, and failed then.
        (runs(*FIRST, (4, NARROW), (5, NARROW), (6, None)), (6, "within 1%", 6)),
    ],
)
def test_which_repeats_count(made, series):
    assert repeats.StopRule(least=4, most=8, precision=0.01).series(made) == series
