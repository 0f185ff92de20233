"""The stated error rates, by simulation."""

import numpy as np
import pytest

from heatsoak.verdicts.compare import significance
from heatsoak.verdicts.compare.significance import BeforeAfter, LogResults, judge


def side(values):
    """From results by host, device and repeat."""
    hosts, gpus, repeats = np.shape(values)
    logs = np.log(values).reshape(-1, repeats)
    count = np.full(len(logs), float(repeats))
    return LogResults(logs.mean(1), logs.var(1) * repeats, count, np.arange(hosts).repeat(gpus))


def trial(random, hosts, *, gpus=1, repeats=3, noise=(0.01,), own=0.02, shared=0.0, speed=1.0):
    """A pair for each entry of `noise`. `speed` multiplies the second day of the first.

    Each day moves each host by `own` and all hosts by `shared`, on all of their points alike.
    """
    shape = (2, len(noise), hosts, gpus, repeats)
    logs = random.normal(0, 0.03, (hosts, gpus, 1)) + random.normal(0, 0.003, shape)
    logs += np.reshape(noise, (-1, 1, 1, 1)) * random.standard_normal((*shape[:3], 1, repeats))
    logs += random.normal(0, own, (2, 1, hosts, 1, 1)) + random.normal(0, shared, (2, 1, 1, 1, 1))
    before, after = np.exp(logs)
    after[0] *= np.reshape(speed, (-1, 1, 1))
    return [BeforeAfter(side(a), side(b), True, True) for a, b in zip(before, after, strict=True)]


def trials(count, hosts, min_effect=0.02, drift=significance.DRIFT, **design):
    random = np.random.default_rng(hosts)
    return [judge(trial(random, hosts, **design), min_effect, drift) for _ in range(count)]


def false_verdicts(results):
    return np.mean([any(c.verdict in ("better", "worse") for c in each) for each in results])


def found(results):
    return np.mean([each[0].verdict == "worse" for each in results])


DESIGNS = {
    "three repeats": {},
    "one repeat": {"repeats": 1},
    "four GPUs and five points": {"gpus": 4, "noise": [0.01] * 5},
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("hosts", [1, 2, 3, 4, 8, 64])
def test_drift_alone_seldom_gives_a_verdict(hosts, design):
    assert false_verdicts(trials(500, hosts, **DESIGNS[design])) <= 0.05


@pytest.mark.parametrize("hosts", [2, 3, 8, 64])
def test_one_slow_host_is_found_among_other_hosts(hosts):
    random = np.random.default_rng(hosts)

    def unpaired(speed):
        old, new = (trial(random, hosts, own=0.01, speed=each)[0] for each in (1, speed))
        return judge([old._replace(after=new.after, paired=False)], 0.02)

    assert false_verdicts([unpaired(1) for _ in range(200)]) <= 0.05
    assert found([unpaired([0.7] + [1] * (hosts - 1)) for _ in range(200)]) >= 0.95


@pytest.mark.parametrize("hosts", [1, 3, 4, 16])
def test_the_interval_includes_drift(hosts):
    covered = np.mean([each.low <= 1 <= each.high for (each,) in trials(500, hosts)])
    assert covered == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("hosts", "slow"), [(1, 1), (2, 1), (3, 2), (4, 3), (8, 4), (64, 1), (64, 32), (64, 64)]
)
def test_a_loss_of_20_percent_on_any_hosts_is_found_and_named(hosts, slow, design):
    speed, gpus = np.where(np.arange(hosts) < slow, 0.8, 1), DESIGNS[design].get("gpus", 1)
    results = trials(100, hosts, speed=speed, **DESIGNS[design])
    assert found(results) >= 0.95
    assert np.mean([set(each[0].worse) == set(range(slow * gpus)) for each in results]) >= 0.95


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("own", [0.0, 0.02])
def test_a_loss_of_5_percent_on_all_of_eight_hosts_is_found(own, design):
    assert found(trials(300, 8, speed=0.95, own=own, **DESIGNS[design])) >= 0.95


@pytest.mark.parametrize("hosts", [1, 8, 64])
def test_drift_that_all_hosts_share_takes_a_minimum_effect_of_6_percent(hosts):
    shared = {"own": 0.0, "shared": 0.02}
    assert false_verdicts(trials(300, hosts, min_effect=0.06, **shared)) <= 0.05
    assert found(trials(100, hosts, min_effect=0.06, speed=0.8, **shared)) >= 0.95


def firm(results):
    """Without the changes that are said to be possible drift."""
    return [[change for change in each if not change.may_be_drift] for each in results]


@pytest.mark.parametrize(("own", "shared"), [(0.0, 0.02), (0.014, 0.014)])
@pytest.mark.parametrize("hosts", [8, 64])
def test_a_verdict_that_shared_drift_could_cause_says_so(hosts, own, shared):
    assert false_verdicts(firm(trials(300, hosts, own=own, shared=shared))) <= 0.05
    assert found(firm(trials(50, hosts, own=own, shared=shared, speed=0.8))) == 1


def test_no_drift_is_suggested_for_one_slow_host_or_where_the_drift_is_known():
    random = np.random.default_rng(0)
    (all_slow,) = trial(random, 8, own=0, speed=0.95)
    (one_slow,) = trial(random, 8, own=0, speed=[0.8] + [0.97] * 7)
    known = all_slow._replace(shared_drift=0.005)
    cases = [(all_slow, 0.02), (all_slow, 0), (known, 0.02), (one_slow, 0.02)]
    changes = [judge([pair], 0.02, drift)[0] for pair, drift in cases]
    assert {each.verdict for each in changes} == {"worse"}
    assert [each.may_be_drift for each in changes] == [True, False, False, False]


NOISES = {
    "spread": np.geomspace(0.002, 0.05, 100),
    "a few noisy": np.where(np.arange(100) < 4, 0.03, 0.01),
}


@pytest.mark.parametrize("drift", [0.0, 0.02])
@pytest.mark.parametrize("name", NOISES)
def test_noisy_points_among_many_raise_few_false_alarms(name, drift):
    results = trials(60, 1, drift=drift, own=drift, noise=NOISES[name])
    assert false_verdicts(results) <= 0.05


def test_without_drift_a_loss_of_5_percent_is_found_on_one_host():
    assert found(trials(100, 1, drift=0, own=0, speed=0.95, noise=[0.01] * 20)) > 0.9


def test_quiet_hosts_are_the_same_and_show_a_small_loss():
    quiet = {"own": 0.0, "noise": [0.003]}
    assert {each[0].verdict for each in trials(50, 4, **quiet)} == {"same"}
    assert found(trials(50, 8, speed=0.97, **quiet)) == 1


def test_the_interval_between_different_hosts_covers():
    random = np.random.default_rng(3)
    values = np.exp(random.normal(0, 0.03, (400, 5, 1, 1)) + random.normal(0, 0.01, (400, 5, 1, 2)))
    changes = judge(
        [BeforeAfter(side(each[:3]), side(each[3:]), False, True) for each in values], 0.02
    )
    assert np.mean([each.low < 1 < each.high for each in changes]) == pytest.approx(0.95, abs=0.03)


def one(before, after, drift=significance.DRIFT):
    """From repeats by host."""
    sides = (side(np.array(each, float)[:, None]) for each in (before, after))
    return judge([BeforeAfter(*sides, True, True)], 0.02, drift)[0]


def test_without_drift_one_point_gets_students_interval():
    change = one([np.exp([-0.01, 0, 0.01])], [np.exp([-0.01, 0, 0.01])], drift=0)
    assert np.log(change.high) == pytest.approx(2.7764 * 0.01 * np.sqrt(2 / 3), rel=1e-4)


def test_one_run_on_each_side_is_tested_against_drift_alone():
    change = one([[100]], [[50]])
    assert change.verdict == "worse"
    assert np.log(change.high / 0.5) == pytest.approx(1.96 * 0.02 * np.sqrt(2), rel=1e-3)
    assert one([[100]], [[50]], drift=0).verdict == "inconclusive"


def test_one_wild_repeat_neither_condemns_its_device_nor_hides_another():
    steady = [[50, 50.1, 49.9]] * 8
    change = one(steady, [[50, 50.1, 5], [40, 40.1, 39.9], *steady[2:]])
    assert (list(change.worse), list(change.suspect)) == ([1], [0])


@pytest.mark.parametrize("gained", [1, 3, 7])
def test_devices_that_gained_do_not_hide_one_that_lost(gained):
    after = [[40]] + [[50]] * (7 - gained) + [[100]] * gained
    assert list(one([[50]] * 8, after).worse) == [0]


def test_one_new_device_is_held_against_the_median_of_the_old_ones():
    old, new = side([[[100]], [[103]]]), side([[[50]]])
    (change,) = judge([BeforeAfter(old, new, False, True)], 0.02)
    assert (change.verdict, list(change.worse)) == ("worse", [0])
