"""False alarms and detection of the rule for results between hosts, by simulation."""

import numpy as np
import pandas as pd
import pytest
from support.fabric import UNPLANNED, even, fat_tree, sampled

from heatsoak.config.acceptance import Accept
from heatsoak.verdicts.accept import fleet_rule, pair_rule


def outcome(speeds, by_hops=False):
    """The failed senders and receivers, and the pairs left that are over 13% too slow."""
    count = len(speeds)
    sender, receiver = np.nonzero((speeds != UNPLANNED) & ~np.eye(count, dtype=bool))
    speed = speeds[sender, receiver]
    pairs = pd.DataFrame({"sender": sender, "receiver": receiver, "speed": speed, "first": speed})
    rules = Accept(z_score=fleet_rule.z_limit(count, Accept()))
    found = pair_rule.diagnose(pairs.assign(alone=True), count, by_hops, np.nan, rules)
    rest = pair_rule.unexplained(pairs, found.hosts)
    slow = rest[rest["speed"] < min(found.path.fail, 0.87 * found.path.reference)]
    failed = [own.index[own["verdict"] == "fail"].tolist() for own in found.hosts.values()]
    return *failed, set(zip(slow["sender"], slow["receiver"], strict=True))


def with_faults(speeds, loss):
    speeds[1, :] *= 1 - loss
    speeds[:, 2] *= 1 - loss
    return speeds


@pytest.mark.parametrize("count", [3, 4, 16])
def test_a_small_sound_network_seldom_has_a_failure(count):
    alarms = sum(any(outcome(even(count, 0.02, seed))) for seed in range(30))
    assert alarms <= 1


@pytest.mark.parametrize(("noise", "unlucky"), [(0.05, [113, 147, 163]), (0.1, [40, 176, 193])])
def test_four_noisy_nodes_are_not_drained(noise, unlucky):
    assert not any(any(outcome(even(4, noise, seed))[:2]) for seed in [*range(30), *unlucky])


def test_all_pairs_of_1024_nodes():
    speeds = with_faults(even(1024, 0.02), 0.1)
    speeds[500, 900] *= 0.8
    assert outcome(speeds) == ([1], [2], {(500, 900)})


@pytest.mark.parametrize("seed", range(3))
def test_random_rounds_of_1024_nodes(seed):
    assert not any(outcome(sampled(1 / fat_tree(1024, seed=seed), 8, seed), by_hops=True))
    speeds = sampled(with_faults(even(1024, 0.02, seed), 0.2), 8, seed)
    assert outcome(speeds) == ([1], [2], set())


@pytest.mark.parametrize("leaf", [2, 16])
def test_no_node_fails_for_its_uplink(leaf):
    speeds = even(256, 0.03)
    speeds[:leaf, leaf:] *= 0.6
    speeds[leaf:, :leaf] *= 0.6
    senders, receivers, slow = outcome(speeds)
    assert (senders, receivers, len(slow)) == ([], [], 2 * leaf * (256 - leaf))


def test_a_few_fast_pairs_fail_nobody_but_a_fast_quarter_does():
    speeds = even(8)
    speeds[0, 1] = speeds[1, 0] = 5 * speeds[0, 1]  # as when two nodes share a host
    assert not any(outcome(speeds)[:2])
    speeds = even(16)
    speeds[4:] *= 0.5
    assert outcome(speeds) == (list(range(4, 16)), [], set())
