import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic import Fleet, campaign_of, simple, trace

from heatsoak.report import timeline
from heatsoak.store.manifest import Manifest
from heatsoak.store.outcomes import Batches, Count, Figure, Outcome, Phase
from heatsoak.store.traces import Channel
from heatsoak.tables import display, export, host_settings
from heatsoak.tables.gather import gather
from heatsoak.tables.samples import samples


def saved(table, folder):
    export.save(table, folder, "table")
    return pd.read_parquet(folder / "table.parquet")


def test_only_the_newest_ok_attempt_gives_figures(tmp_path):
    failed = replace(simple(9.0).outcomes[0], status="failed", reason="wrong")
    failed.counts = [Count("MEM", "", "reads", "Sum", 7.0)]
    records = [simple(outcomes=[failed]), simple(2.0), simple(outcomes=[failed], repeat=2)]
    tables = gather(campaign_of(tmp_path, records))
    assert list(tables.measurements["value"].dropna()) == [2.0]
    assert list(tables.counters["value"].isna()) == [True]
    assert list(display.tuples(tables.runs, ["attempt", "status"])) == [(2, "ok"), (1, "failed")]
    assert list(display.tuples(tables.attempts, ["attempt", "reason"])) == [(1, "wrong")]


def test_a_summary_has_the_median_and_total_work_over_total_time(tmp_path):
    records = [
        simple(rate, repeat=repeat) for repeat, rate in enumerate([10.0, 40.0, 20.0, np.nan])
    ]
    for record, seconds in zip(records, [6, 1, 3, 5], strict=True):
        record.outcomes[0].window = Phase("measure", 0, seconds)
    (row,) = display.rows(gather(campaign_of(tmp_path, records)).summary.query("main"))
    assert (row["n"], row["median"], row["overall"]) == (3, 20, 16)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx((3.5747, 111.897), rel=1e-4)


def test_outcomes_of_one_device_are_not_repeats(tmp_path):
    outcomes = [replace(simple(1.0 + n).outcomes[0], columns={"numa": n}) for n in range(2)]
    tables = gather(campaign_of(tmp_path, [simple(outcomes=outcomes, params={"numa": "all"})]))
    summary = tables.summary.query("main")
    assert list(display.tuples(summary, ["numa", "n", "median"])) == [(0, 1, 1), (1, 1, 2)]


def test_axes_of_any_name_and_type_get_a_column(tmp_path):
    resolved = simple(params={"size": "auto", "threads": "all", "n": "5", "host": "x", "mode": 1})
    resolved.outcomes[0].columns = {"size": 4096, "threads": 2}
    resolved.outcomes[0].details = {"status": "warm", "mode": True}
    resolved.outcomes[0].counts = [Count("MEM", "", "reads", "Sum", None, note="denied")]
    never = simple(
        point="q",
        params=resolved.params | {"mode": "fast"},
        outcomes=[Outcome("cpu", status="failed")],
    )
    worded = simple(point="r", params={"size": "large", "n": "007"})
    tables = gather(campaign_of(tmp_path, [resolved, never, worded]))
    runs = saved(tables.runs, tmp_path).astype(object).replace({pd.NA: None, np.nan: None})
    assert runs[
        ["size", "param_size", "threads", "n", "mode", "host", "param_host", "detail_status"]
    ].to_numpy().tolist() == [
        [4096, None, 2, "5", "1", "one", "x", "warm"],
        [None, None, None, "5", "fast", "one", "x", None],
        [None, "large", None, "007", None, "one", None, None],
    ]
    assert list(
        display.tuples(saved(tables.summary.query("main"), tmp_path), ["n", "param_n"])
    ) == [
        (1, "5"),
        (1, "007"),
    ]
    assert saved(tables.counters, tmp_path)["value"].isna().all()


def test_a_shared_run_is_listed_twice_and_its_samples_once(tmp_path):
    fleet = Fleet(nodes=1, gpus=1)
    campaign, (point,) = fleet.write(tmp_path), fleet.points()
    campaign.write_manifest(Manifest([point, replace(point, experiment="again")]))
    tables = gather(campaign, tmp_path / "samples.parquet")
    assert list(tables.runs["experiment"]) == ["gemm", "again"]
    assert tables.runs["started"][0] == "2026-03-01T12:00:00.000000+00:00"
    stored, own = (
        pd.read_parquet(tmp_path / "samples.parquet"),
        samples(next(campaign.newest_records())),
    )
    assert stored.to_csv() == own.to_csv()
    assert tables.measurements.set_index("metric")["value"]["power"].iloc[0] == pytest.approx(
        687, abs=2
    )


def test_a_sample_is_in_the_innermost_phase_and_a_failed_read_is_null():
    phases = [Phase("outer", 1, 5), Phase("inner", 2, 3), Phase("event", 4, 4)]
    readings = {Channel("cpu", "clock", "Hz"): [0, 1, 2, np.nan, 4, 5]}
    table = samples(simple(phases=phases, trace=trace(np.arange(6), readings)))
    assert list(table["phase"].astype(object).fillna("")) == [
        "",
        "outer",
        "inner",
        "outer",
        "outer",
        "",
    ]
    assert list(table["value"].isna()) == [False, False, False, True, False, False]
    assert list(samples(simple()).columns) == list(table.columns)


def test_a_users_metric_named_like_a_sampled_one_keeps_its_name(tmp_path):
    fleet = Fleet(nodes=1, gpus=1)
    record = fleet.record(next(fleet.points()))
    record.outcomes[0].figures = [Figure("power", 5.0, "hp", "higher")]
    figures = gather(campaign_of(tmp_path, [record])).measurements.set_index("metric")
    assert (figures["unit"]["power"], figures["unit"]["sampled_power"]) == ("hp", "W")


def test_mixed_drivers_kernels_and_limits_are_said(tmp_path):
    fleet = Fleet(nodes=3, faults={("nid003", 0): {"power_limit": 600}})
    records = list(map(fleet.record, fleet.points()))
    assert host_settings.mixed(gather(campaign_of(tmp_path, records[:2])).devices) == []
    fleet.driver = "590.1"
    records.append(fleet.record(next(fleet.points()), repeat=2))
    records[-1].facts["node"] = {"kernel": "6.9"}
    assert host_settings.mixed(gather(campaign_of(tmp_path, records[2:])).devices) == [
        "The records span different kernels: 6.8.0 on nid[001-003] and 6.9 on nid001.",
        "The records span different drivers: 580.65 on nid[001-003] and 590.1 on nid001.",
        "The records span different power limits of the NVIDIA H100: "
        "700 W on nid[001-003] and 600 W on nid003.",
    ]


@given(st.text('=+-@\t\r\n",1a ', min_size=1, max_size=6))
def test_no_cell_is_a_formula(tmp_path_factory, text):
    table = pd.DataFrame({text: [text], "other": [-1.5]})
    _, path = export.save(table, tmp_path_factory.getbasetemp(), "cells")
    with path.open(newline="") as file:
        header, row = csv.reader(file)
    assert row[1] == "-1.5"
    for cell in (header[0], row[0]):
        assert cell.removeprefix("'") == text.replace("\r", "\n")
        assert not cell.lstrip().startswith(tuple("=+-@")) or cell[1:].isdigit()


@given(st.integers(1, 50_000), st.integers(0, 2**32))
def test_thinning_keeps_the_extremes_in_order(length, seed):
    values = np.random.default_rng(seed).standard_normal(length)
    values[1::7] = np.nan
    t, kept = timeline.thin(np.arange(length, dtype=float), values)
    assert len(t) <= 2002
    assert (np.diff(t) > 0).all()
    assert (np.nanmin(kept), np.nanmax(kept)) == (np.nanmin(values), np.nanmax(values))


def test_a_timeline_has_only_the_panels_with_data():
    readings = {
        Channel("cpu", "energy", "J", "counter"): [0, 50, 50, 200],
        Channel("cpu", "clock", "Hz"): [np.nan] * 4,
        Channel("cpu:3", "utilization", "%"): [100] * 4,
    }
    record = simple(trace=trace(np.arange(4), readings), phases=[Phase(r"$\x$", 1, 1)])
    (ax,) = timeline.draw(record).axes
    assert (ax.get_ylabel(), list(ax.lines[0].get_ydata())) == ("power", [50, 75])
    assert [text.get_text() for text in ax.texts] == [r"\$\x\$"]


def test_a_programs_timeline_shows_every_gpu_and_no_rate():
    fleet = Fleet(nodes=1, gpus=2)
    record = fleet.record(next(fleet.points()))
    record.outcomes = [Outcome("", batches=[Batches("measure", [3.0], [1], [2.0])])]
    power = timeline.draw(record).axes[0]
    assert (power.get_ylabel(), len(power.lines)) == ("power", 4)  # with both limits


def test_host_lists_fold_and_leave_odd_names_alone():
    assert display.host_list(["n2", "n1", "", "n4", "@all", "a[1-"]) == "n[1-2,4],@all,a[1-"
    assert display.host_list(["n[1-2]", "n2", "n3"]) == "n[1-3]", "a group's host is a list"


def test_a_table_of_many_pieces_is_saved_whole_and_safe(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", 2)
    texts = [None, None, "=1+1", "b", "@x"]
    table = pd.DataFrame({"text": pd.Series(texts, dtype=object), "coded": pd.Categorical(texts)})
    parquet, csv = export.save(table.assign(n=range(5)), tmp_path, "some")
    for column in table:
        assert list(pd.read_parquet(parquet)[column].dropna()) == ["=1+1", "b", "@x"]
        assert list(pd.read_csv(csv)[column].dropna()) == ["'=1+1", "b", "'@x"]
    assert list(pd.read_csv(csv)["n"]) == list(range(5))
