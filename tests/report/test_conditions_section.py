"""A study of power limits with known answers, from its records to the report and the verdicts."""

from dataclasses import replace

import pytest
from support import synthetic

from heatsoak.config.acceptance import Accept
from heatsoak.plan.conditions import RunConditions
from heatsoak.report import conditions
from heatsoak.store import format1, work
from heatsoak.store.manifest import ExpectedPoint
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept.judge import judge

# Energy is least at 300 W, and energy times time at 400 W. 500 W is the last within 5%.
SPEEDS = {200: 0.40, 300: 0.72, 400: 0.90, 500: 0.96, 700: 1.0}


def capped(watts, host="nid001", repeat=1, speed=1.0):
    fault = {"power": watts, "power_limit": watts}
    fleet = synthetic.Fleet(
        gpus=1, speed=SPEEDS[watts] * speed, faults={(host, 0): fault}, seed=repeat
    )
    params = {"device": "gpu", "size": 1024, "dtype": "fp64", "power_limit": watts}
    record = fleet.record(
        ExpectedPoint("dgemm", f"p{watts}-{host}", "gemm", params, 3, host=host), repeat
    )
    format1.upgrade(record.outcomes, record.facts)
    record.facts[record.outcomes[0].device_id] |= {"power_limit": 700, "power_default_limit": 700}
    record.outcomes[0].limited_by = "power_limit"
    declaration = RunConditions({"power_limit": watts}).added_to(record.declaration)
    return replace(record, declaration=declaration, work=work.Work("gemm", params))


def tables(folder, records):
    synthetic.campaign_of(folder, records)
    return gather(synthetic.Campaign(folder))


def section(folder, records):
    return conditions.describe(next(tables(folder, records).experiments()))


def test_the_best_setting_is_named_for_each_aim(tmp_path):
    found = section(tmp_path, [capped(w, repeat=r) for w in SPEEDS for r in (1, 2, 3)])
    rows = found.files["conditions"].set_index("setting")
    assert list(rows["best_for"]) == ["", "energy", "energy_times_time", "near_fastest", ""]
    step_s = 2 * 1024**3 / (55e12 * 1024 / 1424 * 0.9)
    assert rows["time"]["power_limit 400 W"] == pytest.approx(step_s, rel=0.01)
    assert rows["energy"]["power_limit 400 W"] == pytest.approx(400 * step_s, rel=0.03)
    assert "Least energy: power_limit 300 W (energy -40." in found.findings[0]
    assert len(found.plots) == 1


def test_a_device_that_lacks_a_setting_is_left_out(tmp_path):
    records = [capped(w) for w in SPEEDS] + [capped(200, "nid002", speed=3)]
    rows = section(tmp_path, records).files["conditions"]
    assert (rows["best_for"][0], set(rows["devices"])) == ("", {1})


def test_without_energy_no_best_setting_is_named(tmp_path):
    records = [capped(300), replace(capped(700), trace=synthetic.Trace())]
    found = section(tmp_path, records)
    assert "no best setting" in found.sentences[0]
    assert (found.findings, found.plots) == ([], [])


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ({}, "pass"),
        ({"where": {"power_limit": "700W"}}, "pass"),
        ({"where": {"power_limit": "300W"}}, "fail"),
    ],
)
def test_a_floor_holds_for_a_capped_run_only_if_it_says_so(tmp_path, more, verdict):
    records = [capped(w, synthetic.node(n)) for w in (300, 700) for n in range(1, 5)]
    rules = Accept.model_validate({"floors": [{"metric": "flops", "min": "35 TFLOP/s", **more}]})
    assert set(judge(tables(tmp_path, records), rules).devices["verdict"]) == {verdict}


def test_a_setting_that_fails_again_on_one_node_condemns_nothing(tmp_path):
    records = [capped(400, synthetic.node(n)) for n in range(1, 6)]
    outcome = records[0].outcomes[0]
    outcome.status, outcome.reason, outcome.figures = "failed", "it was not set", []
    outcome.unmet_condition = True
    records.append(replace(records[0], attempt=2))
    devices = judge(tables(tmp_path, records), Accept()).devices.set_index("host")
    assert list(devices.loc["nid001", ["verdict", "action"]]) == ["not_measured", "fix"]
