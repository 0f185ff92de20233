"""Verdicts on results between hosts, and on groups of hosts."""

from itertools import permutations

import numpy as np
import pytest
from numpy import s_
from support.fabric import DEAD, RATE, UNTRIED, WRONG, Fabric, even, fat_tree, sampled
from support.synthetic import campaign_of, simple

from heatsoak.config.acceptance import Accept, Floor
from heatsoak.store.declaration import Declaration
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.tables import display, pairs
from heatsoak.tables.gather import gather
from heatsoak.verdicts import inputs
from heatsoak.verdicts.accept import verdict_text
from heatsoak.verdicts.accept.findings import Action
from heatsoak.verdicts.accept.judge import judge
from heatsoak.verdicts.compare.comparison import compare


def planted(values, *faults):
    """Each fault is a place in the matrix, with a factor or a status."""
    values = values.copy()
    for place, change in faults:
        values[place] = change if change < 0 else values[place] * change
    return values


def both_ways(place, change):
    return (s_[place, :], change), (s_[:, place], change)


def judged(folder, values, *floors, **options):
    tables = gather(Fabric(values, **options).write(folder))
    return judge(tables, Accept(floors=[Floor.from_text(each) for each in floors]))


def lists(verdicts):
    return {action.value: hosts for action in Action if (hosts := sorted(verdicts.hosts(action)))}


def said(verdicts):
    return " ".join(x.text for action in Action for x in verdict_text.findings(verdicts, action))


@pytest.mark.parametrize("count", [3, 8])
@pytest.mark.parametrize(
    ("faults", "expected", "words"),
    [
        ([], {}, ""),
        ([(s_[1, :], 0.5)], {"drain": ["n2"]}, "n2 fails: as a sender, it is slow"),
        ([(s_[:, 1], 0.5)], {"drain": ["n2"]}, "n2 fails: as a receiver, it is slow"),
        (both_ways(1, DEAD), {"drain": ["n2"]}, "as a sender and as a receiver, each of its pairs"),
        ([(s_[1, 2], 0.5)], {"inspect": ["n2", "n3"]}, "The path from n2 to n3 fails: bandwidth"),
        ([(s_[1, 2], DEAD)], {"inspect": ["n2", "n3"]}, "n2 to n3 fails: a dead path"),
        ([(s_[1, 2], WRONG)], {"inspect": ["n2", "n3"]}, "n2 to n3 fails: a wrong payload"),
        ([(s_[0, 1:3], WRONG)], {"drain": ["n1"]}, "n1 fails: as a sender, it had 2 wrong"),
        ([(s_[1, 2], UNTRIED)], {"retest": ["n2", "n3"]}, "n2 to n3 is not measured"),
    ],
)
def test_each_fault_is_named_and_only_its_node_drained(tmp_path, count, faults, expected, words):
    verdicts = judged(tmp_path, planted(even(count), *faults))
    assert (lists(verdicts), verdicts.accepted) == (expected, not faults)
    assert words in said(verdicts)


def test_one_lucky_pair_among_noisy_ones_drains_nobody(tmp_path):
    shares = [[1, 89, 92, 108], [90, 1, 96, 114], [91, 93, 1, 101], [104, 94, 91, 1]]
    verdicts = judged(tmp_path, np.array(shares) / 120 * RATE)
    assert "drain" not in lists(verdicts)
    assert "n3" in lists(verdicts)["retest"]
    assert "too noisy" in said(verdicts)


def test_a_path_has_a_row_with_its_peer(tmp_path):
    rows = judged(tmp_path, planted(even(4, noise=0), (s_[1, 2], 0.25))).rows
    (row,) = rows[rows["verdict"] != "pass"].itertuples()
    assert (row.host, row.peer, row.action, row.value) == ("n2", "n3", "inspect", 0.24 * RATE)


def test_an_uplink_is_one_finding_and_drains_nobody(tmp_path):
    values = planted(even(12), (s_[:3, 3:], 0.5), (s_[3:, :3], 0.5))
    verdicts = judged(tmp_path, values)
    assert lists(verdicts) == {"inspect": ["n1", "n2", "n3"]}
    assert said(verdicts).count("Likely cause: an uplink") == 1


def test_pairs_that_are_sound_alone_are_accepted(tmp_path):
    values = planted(even(8), (s_[:4, 4:], 0.5), (s_[4:, :4], 0.5))
    verdicts = judged(tmp_path, values, alone=even(8))
    assert verdicts.accepted
    assert "sound alone" in verdict_text.notes(verdicts)[0]


def test_a_node_that_is_down_counts_against_no_partner(tmp_path):
    verdicts = judged(tmp_path, planted(even(4), (s_[:, 1], DEAD)), down=(1,))
    assert lists(verdicts) == {"retest": ["n2"]}


def test_a_network_that_is_dead_throughout_drains_nobody(tmp_path):
    verdicts = judged(tmp_path, planted(even(4), (s_[:], DEAD)))
    assert "drain" not in lists(verdicts)
    assert "pass" not in set(verdicts.rows["verdict"])


def test_two_nodes_need_a_floor_or_a_port_and_neither_is_drained(tmp_path):
    assert not judged(tmp_path / "alone", even(2)).accepted
    assert judged(tmp_path / "floor", even(2), "bandwidth>=20GB/s").accepted
    assert judged(tmp_path / "port", even(2), ports={}).accepted
    slow = judged(tmp_path / "slow", planted(even(2), (s_[0, 1], 0.5)), ports={})
    assert lists(slow) == {"inspect": ["n1", "n2"], "retest": ["n1", "n2"]}


def test_a_floor_holds_for_every_pair(tmp_path):
    verdicts = judged(tmp_path, even(4), "bandwidth>=30GB/s")
    assert "12 pairs: bandwidth" in said(verdicts)
    assert "is below the floor of 30 GB/s" in said(verdicts)
    assert set(lists(verdicts)) == {"inspect", "retest"}


def test_a_bound_on_the_fast_side_holds_too(tmp_path):
    assert judged(tmp_path / "within", even(4), "bandwidth<=25GB/s").accepted
    verdicts = judged(tmp_path / "rate", planted(even(8), (s_[1, 2], 1.1)), "bandwidth<=25GB/s")
    assert lists(verdicts) == {"inspect": ["n2", "n3"]}
    assert "is above the limit of 25 GB/s" in said(verdicts)
    assert not judged(tmp_path / "time", fat_tree(4), "latency>=2us", metric="latency").accepted


def test_two_slow_nodes_of_four_are_drained_only_if_no_route_explains_it(tmp_path):
    far = judged(tmp_path / "far", planted(even(4), (s_[2:, :], 0.5), (s_[:2, 2:], 0.5)))
    assert (far.accepted, lists(far)) == (False, {"retest": ["n3", "n4"]})
    senders = judged(tmp_path / "senders", planted(even(4), (s_[2:, :], 0.5)))
    assert lists(senders) == {"drain": ["n3", "n4"]}


def test_two_rails_are_held_against_the_sum_of_their_rates(tmp_path):
    ports = {place: {"second": 0.5} for place in range(4)}
    assert lists(judged(tmp_path / "both", even(4, level=1.9 * RATE), ports=ports)) == {}
    assert "of the ports' 400 Gb/s" in said(judged(tmp_path / "half", even(4), ports=ports))


def test_a_port_that_carried_nothing_is_named(tmp_path):
    verdicts = judged(tmp_path, even(4), ports={1: {"second": 0}, 2: {"second": 0}})
    assert "mlx5_1/1 on n[2-3]" in verdict_text.notes(verdicts)[0]


@pytest.mark.parametrize("readings", [{"flaps": 2}, {"rate": RATE / 2}, {"errors": 3}])
def test_a_bad_port_is_suspect_even_at_a_sound_latency(tmp_path, readings):
    verdicts = judged(tmp_path, fat_tree(4), metric="latency", ports={1: readings})
    assert lists(verdicts) == ({} if "errors" in readings else {"retest": ["n2"]})


@pytest.mark.parametrize(
    ("readings", "cause"),
    [
        ({"errors": 12}, "12 port errors on mlx5_0/1"),
        ({"rate": RATE / 2}, "a link at a lower rate (mlx5_0/1 at 100 Gb/s instead of 200 Gb/s)"),
        ({"tcp": True}, "a fallback to TCP (over eth0"),
        ({}, "none found at the ports"),
    ],
)
def test_the_port_gives_the_likely_cause(tmp_path, readings, cause):
    verdicts = judged(tmp_path, planted(even(4), *both_ways(1, 0.5)), ports={1: readings})
    assert f"Likely cause: {cause}" in said(verdicts)


@pytest.mark.parametrize("tcp", [False, True])
def test_a_network_that_is_slow_throughout_is_held_against_its_ports(tmp_path, tcp):
    values = even(4, level=120e6 if tcp else RATE / 2)
    verdicts = judged(tmp_path, values, ports={place: {"tcp": tcp} for place in range(4)})
    assert (verdicts.accepted, list(lists(verdicts))) == (False, ["fix"])
    assert "of the ports' 200 Gb/s" in said(verdicts)
    assert ("fallback to TCP" in said(verdicts)) == tcp


@pytest.mark.parametrize(("count", "leaf"), [(3, 2), (4, 3), (8, 6), (26, 6)])
def test_latency_may_differ_by_hops(tmp_path, count, leaf):
    values = fat_tree(count, leaf, pod=24)
    assert lists(judged(tmp_path / "sound", values, metric="latency")) == {}
    slow = judged(tmp_path / "slow", planted(values, *both_ways(count - 1, 3)), metric="latency")
    assert lists(slow) == {"drain": [f"n{count}"]}


def test_a_round_trip_fails_only_if_both_ends_find_it_slow(tmp_path):
    once = planted(fat_tree(5), (s_[1, 2], 4))
    assert lists(judged(tmp_path / "once", once, metric="latency")) == {"retest": ["n2", "n3"]}
    both = judged(tmp_path / "both", planted(once, (s_[2, 1], 4)), metric="latency")
    assert lists(both) == {"inspect": ["n2", "n3"]}


def test_foreign_load_fails_no_slow_node_or_path(tmp_path):
    values = planted(even(5), (s_[0, :], 0.5), (s_[2, 3], 0.5))
    verdicts = judged(tmp_path, values, details={"foreign_load": 1})
    assert (verdicts.accepted, lists(verdicts)) == (False, {"retest": ["n1", "n3", "n4"]})


def test_random_rounds_find_a_node_but_do_not_drain_a_switch(tmp_path):
    assert judged(tmp_path / "even", sampled(even(32), 3)).accepted
    slow = sampled(planted(even(32), (s_[5, :], 0.5)), 3)
    assert lists(judged(tmp_path / "node", slow)) == {"drain": ["n6"]}
    uplink = sampled(planted(even(32), (s_[:8, 8:], 0.5), (s_[8:, :8], 0.5)), 3)
    verdicts = judged(tmp_path / "uplink", uplink)
    assert not verdicts.accepted
    assert "drain" not in lists(verdicts)


def test_one_bad_repeat_is_not_hidden_by_the_median(tmp_path):
    Fabric(even(4), repeat=2).write(tmp_path)
    Fabric(planted(even(4), (s_[0, :], 0.5), (s_[1, 2], DEAD)), repeat=3).write(tmp_path)
    assert lists(judged(tmp_path, even(4))) == {"inspect": ["n2", "n3"], "retest": ["n1"]}


def test_a_new_attempt_hides_no_failure(tmp_path):
    faults = (s_[1, 2], WRONG), (s_[:, 0], 0.5), (s_[3, 4], DEAD)
    Fabric(planted(even(5), *faults)).write(tmp_path)
    verdicts = judged(tmp_path, even(5), attempt=2)
    assert lists(verdicts) == {"inspect": ["n2", "n3"]}
    node, path = verdict_text.notes(verdicts)
    assert node.startswith("n1 failed, then passed. In attempt 1, as a receiver")
    assert path.startswith("In attempt 1, the path from n4 to n5 failed: a dead path")


def test_measurements_have_one_row_for_each_pair_with_its_retest(tmp_path):
    values = planted(even(3, noise=0, level=8.0), (s_[0, 1], 0.5), (s_[2, 0], DEAD))
    tables = gather(Fabric(values, alone=np.full((3, 3), 7.0)).write(tmp_path))
    rows = pairs.measurements(tables).query("metric == 'bandwidth'")
    found = rows.set_index([rows["run"].map(tables.runs["host"]), "peer"])["value"].fillna(-1)
    assert found.to_dict() == {
        **dict.fromkeys([("n1", "n3"), ("n2", "n1"), ("n2", "n3"), ("n3", "n2")], 8),
        ("n1", "n2"): 7,
        ("n3", "n1"): -1,
    }


@pytest.mark.parametrize(
    "fault", [None, (s_[1, :], 0.5), (s_[:, 1], 0.5), (s_[1, 2], 0.5), (s_[1, 2], DEAD)]
)
def test_compare_finds_a_sender_a_receiver_or_a_path_that_got_worse(tmp_path, fault):
    before, after = even(8), planted(even(8, seed=1), *filter(None, [fault]))
    sides = [gather(Fabric(x).write(tmp_path / str(n))) for n, x in enumerate([before, after])]
    assert compare(*sides, min_effect=0.02).clean == (fault is None)


@pytest.mark.parametrize("change", [1, 5, DEAD, UNTRIED])
def test_compare_finds_a_latency_that_got_worse_or_went_missing(tmp_path, change):
    before = fat_tree(8)
    after = planted(fat_tree(8, seed=1), (s_[1, 2:] if change == UNTRIED else s_[1, 2], change))
    sides = [Fabric(x, "latency").write(tmp_path / str(n)) for n, x in enumerate([before, after])]
    assert compare(*map(gather, sides), min_effect=0.05).clean == (change == 1)


def test_a_csv_file_with_peers_is_judged_in_the_same_way(tmp_path):
    values = planted(even(5, noise=0), (s_[:, 1], 0.5), (s_[3, 4], 0.5)) / 1e6
    rows = [
        f"n{one + 1},nic,n{other + 1},bandwidth,{value},MB/s"
        for (one, other), value in np.ndenumerate(values)
        if one != other
    ]
    (path := tmp_path / "pairs.csv").write_text(
        "\n".join(["host,device_id,peer,metric,value,unit", *rows])
    )
    verdicts = judge(inputs.load(path), Accept())
    assert lists(verdicts) == {"drain": ["n2"], "inspect": ["n4", "n5"]}
    assert "the reference of 24 GB/s" in said(verdicts)


@pytest.mark.parametrize("row", ["", "n1,nic,n2,latency,0,us"])
def test_a_pair_whose_row_is_lost_or_has_no_time_is_not_measured(tmp_path, row):
    rows = [f"n{one},nic,n{other},latency,1,us" for one, other in permutations(range(1, 5), 2)]
    (path := tmp_path / "pairs.csv").write_text(
        "\n".join(["host,device_id,peer,metric,value,unit", row, *rows[1:]])
    )
    verdicts = judge(inputs.load(path), Accept())
    assert (verdicts.accepted, lists(verdicts)) == (False, {"retest": ["n1", "n2"]})


def test_no_retest_is_proposed_while_jobs_are_measuring(tmp_path):
    tables = gather(Fabric(even(4), down=(1,)).write(tmp_path))
    assert set(judge(tables, Accept()).rows["action"]) == {"", "retest"}
    tables.awaited = 1
    verdicts = judge(tables, Accept())
    assert (set(verdicts.rows["action"]), lists(verdicts)) == ({""}, {})


def test_a_group_needs_a_floor_and_is_never_drained(tmp_path):
    outcome = Outcome("cpu", kind="group", figures=[Figure("bandwidth", 1e9, "B/s", "higher")])
    record = simple(outcomes=[outcome], host="n[1-4]", declaration=Declaration())
    tables = gather(campaign_of(tmp_path, [record]))
    by_floor = {
        floor: lists(judge(tables, Accept(floors=[Floor.from_text(floor)] if floor else [])))
        for floor in ("", "bandwidth>=2G", "bandwidth>=0.5G")
    }
    assert list(by_floor.values()) == [{"fix": ["n[1-4]"]}, {"inspect": ["n[1-4]"]}, {}]


def test_a_group_and_its_nodes_are_listed_once():
    assert display.host_list(["n1", "n2", "n[1-3]", "n[", "n[2-4],m1"]) == "m1,n[1-4],n["
