from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.known import counter, gauge, record_of, trace_of

from heatsoak.sampling.sensors.quantities import channel
from heatsoak.store.outcomes import Batches, Outcome, Phase
from heatsoak.tables.energy import RunEnergy, energy, figures

FINE, COARSE = np.arange(-1, 12, 0.02), np.arange(-1, 12, 0.1)
NOTHING = np.array([]), np.array([])


def burst(t, start, end):
    """Joules so far at 100 W, and at 500 W from `start` to `end`."""
    return 100 * t + 400 * (np.clip(t, start, end) - start)


def rows(*series, span=(1, 11), idle=()):
    return {row.domain: row for row in energy(record_of(trace_of(*series, idle=idle), span))}


def by_metric(trace, outcome, **more):
    outcome.window = Phase("measure", 1, 11)
    return {each.metric: each for each in figures(record_of(trace, **more), outcome)}


@given(st.floats(0, 1), st.floats(0.31, 5))
def test_a_burst_is_exact_wherever_its_edges_fall(start, length):
    span = start, start + length
    watts = (burst(FINE, *span) - burst(FINE - 0.02, *span)) / 0.02
    found = rows(gauge("g", watts, FINE), counter("c", burst(COARSE, *span), COARSE), span=span)
    for row, most in ((found["g"], 400 * 0.02), (found["c"], 400 * 0.11)):
        assert row.energy == pytest.approx(500 * length)
        assert row.uncertainty <= most
        assert row.peak_power == pytest.approx(500)
        assert row.power == pytest.approx(row.energy / length)


@given(st.floats(0.9, 1.1), st.floats(0.9, 1.1))
def test_phases_that_meet_lose_nothing_and_state_their_error(edge, rise):
    series = counter("c", burst(COARSE, rise, 99), COARSE)
    first, second, both = (rows(series, span=span)["c"] for span in ((0, edge), (edge, 2), (0, 2)))
    assert first.energy + second.energy == pytest.approx(both.energy)
    true = burst(edge, rise, 99)
    assert abs(first.energy - true) <= first.uncertainty + 1e-6


@given(st.floats(0.31, 2), st.floats(0, 0.099))
@example(0.499, 0)
def test_the_uncertainty_covers_an_update_that_a_counter_lacks(length, age):
    t = np.array([0, length])
    series = counter("c", 100 * 0.1 * ((t + age) // 0.1), t, period_s=30, update_s=0.1)
    row = rows(series, span=(0, length))["c"]
    assert abs(row.energy - 100 * length) <= row.uncertainty < 20


def test_a_short_phase_gets_no_figure_and_spoils_the_total():
    found = rows(gauge("g", 100, FINE), counter("c", 50 * COARSE, COARSE), span=(1, 1.1))
    assert found["g"].energy == pytest.approx(10)
    for row in (found["c"], found["total"]):
        assert (row.energy, row.power, row.peak_power) == (None, None, None)
        assert "too short" in row.reason


def test_the_one_second_mean_is_never_integrated():
    mean = channel("g", "power_average", "NVML"), FINE, np.full(len(FINE), 300)
    assert rows(mean)["total"].energy is None


@pytest.mark.parametrize(
    ("domains", "joules"),
    [
        ({"cpu": 100, "inner": 80, "dram": 20, "platform": 150, "gpu": 300}, 4200),
        ({"cpu": 100, "gpu": 300, "module": 450}, 4500),
        ({"cpu": 100, "gpu": 300, "module": 450, "node": 700}, 7000),
        ({"platform": 150, "inner": 80}, 1500),
    ],
)
def test_a_total_counts_nothing_twice(domains, joules):
    found = rows(*(counter(part, watts * COARSE, COARSE, part) for part, watts in domains.items()))
    assert found["total"].energy == pytest.approx(joules)
    assert sum(row.energy for row in found.values() if row.in_total) == pytest.approx(joules)


def test_two_sensors_of_the_cpu_count_once():
    sockets = [counter(f"socket:{n}", 100 * COARSE, COARSE, sensor="rapl") for n in (0, 1)]
    trace = trace_of(*sockets, counter("node:cpu", 210 * COARSE, COARSE, sensor="cray"))
    assert by_metric(trace, Outcome("cpu", "cpu"))["energy"].value == pytest.approx(2000)


def test_an_unreadable_domain_is_null_and_named_in_the_total():
    denied = channel("socket:0", "energy", "RAPL", part="cpu", reason="forbidden: x"), *NOTHING
    found = rows(denied, gauge("g", 100, FINE))
    assert (found["socket:0"].energy, found["socket:0"].reason) == (None, "forbidden: x")
    assert found["total"].scope == "g (not measured: socket:0)"
    power = by_metric(trace_of(denied, gauge("g", 100, FINE)), Outcome("cpu", "cpu"))["power"]
    assert power.value is None
    assert "forbidden" in power.note


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        (counter("d", 100 * (COARSE % 5), COARSE), "started again"),
        (counter("d", 0 * COARSE + 7, COARSE), "stood still"),
        (counter("d", 100 * COARSE[:60], COARSE[:60]), "do not cover"),
        (gauge("d", np.where(FINE > 6, np.nan, 100), FINE), "missed"),
        (gauge("d", 100, FINE[abs(FINE - 5) > 0.5]), "missed"),
    ],
)
def test_broken_readings_give_no_figure(series, reason):
    assert rows(series)["d"].energy is None
    assert reason in rows(series)["d"].reason


def test_the_counter_bridges_a_hole_in_the_gauge():
    holed = gauge("g", 100, FINE[abs(FINE - 5) > 1])
    row = rows(holed, counter("g", burst(COARSE, 4.5, 5.5), COARSE, "gpu"))["g"]
    assert (row.energy, row.source) == (pytest.approx(1400), "counter")


def test_a_slow_counter_gives_no_peak_where_the_gauge_has_a_hole():
    t, ends = FINE[abs(FINE - 5) > 1], np.array([1.0, 11.0])
    holed = gauge("g", 100, t)
    row = rows(holed, counter("g", burst(ends, 4.5, 5.5), ends, "gpu", update_s=0.1))["g"]
    assert (row.power, row.peak_power) == (pytest.approx(140), None)
    assert "no peak power" in row.note


@given(st.sampled_from([0.001, 0.002, 0.01, 0.1]), st.floats(0, 10), st.floats(0, 2))
def test_a_counters_peak_is_right_or_null_after_a_hold_up(period_s, held_at, held_s):
    t = np.arange(0, 12, period_s)
    t = t[(t <= held_at) | (t >= held_at + held_s)]
    updated = np.floor(t / 0.000976) * 0.000976  # as RAPL is
    series = counter("c", burst(updated, 5, 5.3), t, period_s=period_s, update_s=0.001)
    row = rows(series)["c"]
    assert row.peak_power in (None, pytest.approx(500, rel=0.05))
    assert row.peak_power or held_s > 0.09


def test_a_counter_that_updates_late_shows_no_false_peak():
    t = np.arange(0, 12, 0.001)
    updated = np.where((t > 5) & (t < 5.015), 5, t)
    row = rows(counter("c", 200 * updated, t, update_s=0.001))["c"]
    assert row.peak_power == pytest.approx(200, rel=0.05)


def test_a_counter_that_updates_slowly_takes_its_peak_from_the_gauge():
    watts = np.where(abs(COARSE - 5.15) < 0.1, 500, 100)
    counted = counter("n", burst(COARSE, 5, 5.2), COARSE, "node", update_s=0.1)
    row = rows(counted, gauge("n", watts, COARSE, "node", update_s=0.1))["n"]
    assert (row.source, row.peak_power) == ("counter", 500)


def sparse(start, end, offset=0.0):
    """NVML's buffer with a sample a second outside a burst, and its instant power."""
    t = FINE
    seldom = np.arange(len(t)) % 50 == 0
    t = t[seldom | (t > start) & (t < end + 0.02)]
    watts = (burst(t, start, end) - burst(t - 0.02, start, end)) / 0.02
    ticks = COARSE + offset
    instant = replace(gauge("g", 0, ticks, update_s=0.1)[0], quantity="power_instant")
    now = np.where((ticks - 0.05 > start) & (ticks - 0.05 < end), 500, 100)
    return gauge("g", watts, t, period_s=0.02), (instant, ticks, now)


@given(st.floats(1, 5), st.floats(0.1, 5), st.floats(0, 0.1))
def test_instant_power_fills_the_holes_of_an_idle_gpus_buffer(start, length, offset):
    series, idle = sparse(start, start + length, offset), sparse(99, 99)
    row = rows(*series, idle=idle)["g"]
    assert (row.idle_power, row.peak_power) == pytest.approx((100, 500))
    assert row.energy_above_idle == pytest.approx(400 * length, abs=400 * 0.045)
    assert "instant power fills" in row.note
    alone = rows(*series, span=(start, start + length))["g"]
    assert alone.energy == pytest.approx(500 * length, abs=alone.uncertainty)


def test_instant_power_fills_no_hole_that_it_shares_and_no_short_phase():
    buffer, (instant, t, watts) = sparse(5, 6)
    assert "too short" in rows(buffer, (instant, t, watts), span=(2.3, 2.5))["g"].reason
    held_up = abs(t - 2.5) > 0.4
    assert "missed" in rows(buffer, (instant, t[held_up], watts[held_up]))["g"].reason


@pytest.mark.parametrize(
    ("counted", "unread", "part", "named"),
    [
        ("cpu", "socket:1", "cpu", True),
        ("gpu", "card:b", "gpu", True),
        ("module", "module:b", "module", True),
        ("module", "b", "gpu", True),
        ("module", "a", "gpu", False),
        ("node", "b", "gpu", False),
    ],
)
def test_a_total_names_what_it_lacks(counted, unread, part, named):
    denied = channel(unread, "power", "x", sensor="gauges", part=part, reason="failed"), *NOTHING
    total = rows(gauge(f"{counted}:a", 100, FINE, counted), denied)["total"]
    assert total.scope == f"{counted}:a" + (f" (not measured: {unread})" if named else "")


@pytest.mark.parametrize(("counted_w", "word"), [(100.3, "agrees"), (140, "DISAGREES")])
def test_the_gauge_is_checked_against_the_counter(counted_w, word):
    slow = counter("g", counted_w * COARSE[::40], COARSE[::40], "gpu", update_s=0.1)
    row = rows(gauge("g", 100, FINE), slow)["g"]
    assert row.energy == pytest.approx(1000)
    assert word in row.note
    record = record_of(trace_of(gauge("g", 100, FINE), slow), (1, 11))
    assert RunEnergy(record).contradicted(record.phases[0]) == ([] if word == "agrees" else [row])
    assert row.uncertainty == pytest.approx(10 * (counted_w - 100), abs=10)


@pytest.mark.parametrize(
    ("load", "above"), [([0, 10], pytest.approx(4000)), ([90, 90], None), ([0, 100], None)]
)
def test_only_an_idle_device_gives_a_baseline(load, above):
    used = channel("g", "utilization", "NVML"), COARSE[:10], np.repeat(load, [6, 4])
    row = rows(gauge("g", 500, FINE), used, idle=[gauge("g", 100, FINE[:50]), used])["g"]
    assert (row.energy, row.energy_above_idle) == (pytest.approx(5000), above)
    assert ("busy" in row.reason) == (above is None)


def test_a_stale_counter_after_a_hotter_run_is_no_disagreement():
    t = np.array([0.0, 0.8])
    stale = counter("g", burst(t - [0.09, 0], -1, -0.01), t, "gpu", update_s=0.1)
    watts = np.where(FINE < -0.01, 500, 100)
    assert "DISAGREES" not in rows(gauge("g", watts, FINE), stale, span=(0, 0.8))["g"].note


def test_the_energy_of_untimed_steps_is_not_charged_to_the_work():
    batches = [Batches("measure", [11], [30], [1.0])]
    copies = Outcome("gpu", "g", work={"bandwidth": 1e9}, batches=batches)
    found = by_metric(trace_of(gauge("g", 300, FINE)), copies)
    assert found["energy"].value == pytest.approx(3000)
    assert found["bytes_per_joule"].value is None
    assert "untimed" in found["bytes_per_joule"].note


def test_work_per_joule_counts_the_steps_of_the_window():
    batches = [Batches("warmup", steps=[99]), Batches("measure", [4, 11], [10, 20], [3, 7])]
    burn = Outcome("gpu", "g", work={"flops": 1e12}, batches=batches)
    trace = trace_of(gauge("g", 300, FINE), gauge("other", 100, FINE))
    found = by_metric(trace, burn)
    assert (found["flops_per_joule"].value, found["flops_per_joule"].better) == (
        pytest.approx(1e10),
        "higher",
    )
    assert (found["energy"].value, found["energy"].better) == (pytest.approx(3000), None)
    program = by_metric(trace, Outcome(""))["energy"]
    assert (program.value, program.better) == (pytest.approx(4000), "lower")

    sliced = by_metric(trace, replace(burn, device_id="MIG-1"), facts={"MIG-1": {"parent": "g"}})
    assert sliced["power"].value == pytest.approx(300)
    assert "MIG" in sliced["power"].note
    assert sliced["flops_per_joule"].value is None


@pytest.mark.parametrize(("nodes", "known"), [([0], True), ([0, 1], False)])
def test_one_numa_nodes_work_is_not_divided_by_the_energy_of_all_cpus(nodes, known):
    window, batches = Phase("measure", 1, 11), [Batches("measure", [11], [10], [10])]
    common = {"work": {"bandwidth": 1e9}, "batches": batches, "window": window}
    outcomes = [Outcome("cpu", "cpu", columns={"numa": node}, **common) for node in nodes]
    record = replace(record_of(trace_of(counter("cpu", 200 * FINE, FINE))), outcomes=outcomes)
    (found,) = (x for x in figures(record, outcomes[0]) if x.metric == "bytes_per_joule")
    assert (found.value is not None) == known
