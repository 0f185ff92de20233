"""Speed-up, efficiency and energy against nodes."""

from datetime import timedelta

import numpy as np
import pytest
from support import synthetic

from heatsoak import api
from heatsoak.report import scaling
from heatsoak.store.outcomes import Figure, Outcome, Phase
from heatsoak.tables import group_energy
from heatsoak.tables.gather import gather

WINDOW = Phase("measure", 1, 3)


def node(host, watts, late_s=0.0, parts=("cpu",)):
    """It draws `watts` for the two seconds of the group's window, and nothing around it."""
    t = np.arange(0, 6, 0.01)
    power = np.where((t + late_s >= 1) & (t + late_s < 3), watts, 0)
    readings = {api.channel(x, "power", x, part=x, update_s=0.01): power for x in parts}
    record = synthetic.simple(host=host, trace=synthetic.trace(t, readings))
    record.started, record.outcomes = synthetic.START + timedelta(seconds=late_s), []
    return record


def total(*nodes):
    record = synthetic.simple(host="n[1-2]", nodes=list(nodes), started=synthetic.START)
    return group_energy.of(record).total(WINDOW)


def test_energy_is_summed_over_the_same_time_on_each_node():
    assert total(node("n1", 100), node("n2", 200, -0.7)).energy == pytest.approx(600, rel=0.01)


def test_a_node_with_a_sensor_fewer_leaves_the_sum_unknown():
    found = total(node("n1", 100, parts=("cpu", "gpu")), node("n2", 100))
    assert found.energy is None
    assert found.reason.endswith("cpu + gpu on n1; cpu on n2")


def efficiencies(folder, better, *runs):
    """Each run is its parameters, its value or None if it failed, and its foreign load if any."""
    records = []
    for number, (params, value, *load) in enumerate(runs, start=1):
        outcome = Outcome("", figures=[Figure("speed", value, "1", better)])
        outcome.status, outcome.foreign_load = "ok" if value else "failed", sum(load)
        point = "-".join(map(str, params.values()))
        names = {"point": point, "repeat": number, "workload": "command"}
        records.append(synthetic.simple(params=params, outcomes=[outcome], **names))
    (experiment,) = gather(synthetic.campaign_of(folder, records)).experiments()
    rows = scaling.describe(experiment).files.get("scaling")
    return [] if rows is None else list(zip(rows.series, rows.efficiency, strict=True))


def test_each_series_is_held_against_its_own_fewest_nodes(tmp_path):
    times = {("a", 16): 1, ("a", 2): 4, ("b", 4): 10, ("b", 8): 5, ("c", 1): 1}
    runs = [({"mesh": mesh, "node_count": n}, x) for (mesh, n), x in times.items()]
    found = efficiencies(tmp_path, "lower", *runs)
    assert found == [("mesh a", 1), ("mesh a", 0.5), ("mesh b", 1), ("mesh b", 1)]


@pytest.mark.parametrize(("better", "found"), [("higher", [("", 1), ("", 0.75)]), ("lower", [])])
def test_only_a_rate_is_compared_across_sizes(tmp_path, better, found):
    runs = [({"size": 10, "node_count": 1}, 2), ({"size": 20, "node_count": 2}, 3)]
    assert efficiencies(tmp_path, better, *runs) == found


def test_settings_that_failed_at_different_counts_are_not_one_series(tmp_path):
    rates = {("a", 1): 1, ("a", 2): None, ("b", 1): None, ("b", 2): 20}
    runs = [({"mesh": mesh, "node_count": n}, x) for (mesh, n), x in rates.items()]
    assert efficiencies(tmp_path, "higher", *runs) == []


def test_a_baseline_leaves_out_repeats_under_foreign_load(tmp_path):
    one, two = {"node_count": 1}, {"node_count": 2}
    runs = [(one, 30, 50), (one, 30, 50), (one, 10), (two, 5)]
    assert efficiencies(tmp_path, "lower", *runs) == [("", 1), ("", 1)]
