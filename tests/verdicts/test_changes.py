"""Finding changes in series, by seeded simulation. benchmarks/history.py runs it at full size."""

import numpy as np
import pytest
from support.weeks import WEEKS, Year

from heatsoak.verdicts.history import changes

YEARS = [Year(), Year(memory=0.8), Year(shared=0.01), Year(per_host=4)]


@pytest.mark.parametrize("year", YEARS, ids=str)
def test_a_step_is_dated_and_a_decline_is_found_and_nothing_else(year):
    random = np.random.default_rng(0)
    assert np.mean([year.steps_found(random, week, 10) for week in (12, 26, 45)]) >= 0.95
    assert all(year.declines_found(random, 0.1, 10))
    steady = year.results(random)
    assert not any(year.alarm(steady, weeks) for weeks in (2, 3, 5, 13, WEEKS))


def course(levels, drift=0.003, higher=True):
    noise = drift * np.random.default_rng(0).standard_normal(len(levels))
    like = changes.Like(np.log([levels]) + noise, np.zeros(1, int), higher)
    return changes.find([like], 0.02)[0][0]


@pytest.mark.parametrize("drift", [0, 0.003])
@pytest.mark.parametrize(
    ("levels", "verdict", "since", "ratio"),
    [
        (20 * [1], "same", None, 1),
        (10 * [1] + 10 * [0.99], "same", None, 0.99),
        (10 * [1] + [0.5] + 9 * [1], "same", None, 1),
        (18 * [1] + [0.5, 1], "same", None, 1),
        (10 * [1] + 2 * [1.2] + 8 * [1], "same", None, 1),
        (19 * [1] + [0.9], "worse", 19, 0.9),
        (5 * [1] + [0.5] + 9 * [1] + 5 * [0.95], "worse", 15, 0.95),
        (7 * [1] + 7 * [0.9] + 6 * [0.8], "worse", 7, 0.8),
        (7 * [1] + 7 * [0.7] + 6 * [0.9], "worse", 7, 0.9),
        (7 * [1] + 7 * [1.2] + 6 * [1.08], "worse", 14, 0.9),
        (7 * [1] + 5 * [0.8] + 8 * [1], "same", 7, 1),
        (10 * [1] + 10 * [1.1], "better", 10, 1.1),
        (5 * [1] + 3 * [np.nan] + 12 * [0.9], "worse", 8, 0.9),
        ([1, 0.93], "inconclusive", None, 0.93),
        ([1, 0.96], "inconclusive", None, 0.96),
        (4 * [1] + 6 * [0.8] + 10 * [1], "same", 4, 1),
        ([1, 1, 0.8], "worse", 2, 0.8),
        ([1, 0.5, 0.707], "inconclusive", None, 0.707),
    ],
)
def test_courses(levels, verdict, since, ratio, drift):
    found = course(levels, drift)
    assert (found.verdict, found.since, found.gradual) == (verdict, since, False)
    assert found.after / found.before == pytest.approx(ratio, abs=0.008)


def test_a_time_that_grows_slowly_is_worse():
    found = course([*20 * [1], *np.linspace(1, 1.1, 30)], higher=False)
    assert (found.verdict, found.gradual) == ("worse", True)
    assert (found.since, found.after) == (pytest.approx(21, abs=3), pytest.approx(1.1, abs=0.01))


@pytest.mark.parametrize("share", [0.3, 0.5, 0.6, 1])
@pytest.mark.parametrize("weeks", [3, 20])
def test_a_loss_in_much_of_the_fleet_names_only_the_devices_that_have_it(share, weeks):
    year = Year(devices=200)
    results, count = year.results(np.random.default_rng(0)), int(200 * share)
    results[0, :count, 20:] += np.log(0.92)
    found = list(year.courses(results, 20 + weeks)[0])
    assert {(x.verdict, x.since) for x in found[:count]} == {("worse", 20)}
    assert np.mean([x.after / x.before for x in found[:count]]) == pytest.approx(0.92, abs=0.003)
    assert {x.verdict for x in found[count:]} <= {"same", "inconclusive"}


def test_a_noisy_device_among_quiet_ones_is_held_against_its_own_drift():
    year, random = Year(devices=64), np.random.default_rng(0)
    results = year.results(random)
    results[0, :4] += 0.05 * random.standard_normal((4, WEEKS))
    [found] = year.courses(results)
    assert not year.alarm(results)
    assert [x.drift for x in found] == pytest.approx(4 * [0.055] + 60 * [0.0105], rel=0.25)


@pytest.mark.parametrize("levels", [[1, 0.85], 4 * [1] + 3 * [0.9]])
def test_a_large_loss_on_a_lone_node_needs_no_long_past(levels):
    quiet = changes.Like(np.zeros((4, len(levels))), np.zeros(4, int))
    slow = quiet._replace(results=np.log([levels, *3 * [np.ones(len(levels))]]))
    assert changes.find([slow, *9 * [quiet]], 0.02)[0][0].verdict == "worse"


@pytest.mark.parametrize(
    ("counts", "verdict", "since"),
    [
        ([0, 9, 0, 0, 0, 0, 5, 5], "worse", 6),
        ([0, 9, 0, 0, 0, 0, 0, 0], "same", None),
        ([0, 2, 1, 0, 3, 0, 0, 1], "inconclusive", None),
    ],
)
def test_errors_that_come_back_are_worse(counts, verdict, since):
    found = changes.of_counts(np.array(counts, float), 0.02)
    assert (found.verdict, found.since) == (verdict, since)


@pytest.mark.parametrize(
    ("levels", "slow", "hosts", "since"),
    [
        ([1, 0.5], 5, 5, 1),
        ([1, 1, 0.8], 7, 7, 2),
        ([1, 0.8, 0.8], 2, 2, 1),
        ([1, 1, 0.5], 8, 16, 2),
        ([1, 0.99, 0.9, 0.7], 1, 5, 2),
    ],
)
def test_a_large_loss_is_not_learned_as_drift(levels, slow, hosts, since):
    results = 0.002 * np.random.default_rng(0).standard_normal((hosts, len(levels)))
    results[:slow] += np.log(levels)
    found = list(changes.find([changes.Like(results, np.arange(hosts))], 0.02)[0])
    assert [x.verdict == "worse" for x in found] == [n < slow for n in range(hosts)]
    assert found[0].since == since
    assert found[0].after / found[0].before == pytest.approx(levels[-1], abs=0.01)
