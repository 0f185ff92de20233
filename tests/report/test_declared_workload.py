"""A workload that the report knows only from its records' declaration."""

from dataclasses import replace

import pytest
from support.synthetic import HEALTHY, Fleet, campaign_of, simple

from heatsoak.config.acceptance import Layout
from heatsoak.report import sections, sweep_plots, timeline
from heatsoak.report.build import build
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.tables.gather import gather

SORT = Declaration(
    {"keys": Metric("1/s", note="already shuffled")},
    {"size": Axis("B", "of all keys")},
    "Keys are sorted in place.",
)


def sort_records():
    """Each sorts a million keys a second for every KiB of its size, for 2 s."""
    fleet = Fleet(nodes=1, gpus=1, sizes=(1024, 2048))
    for point in fleet.points():
        record, rate = fleet.record(point), 1e6 * point.params["size"] / 1024
        (outcome,) = record.outcomes
        outcome.figures = [Figure("keys", rate, "1/s", "higher")]
        outcome.work = {"keys": 2 * rate / sum(outcome.batches[0].steps)}
        yield replace(record, experiment="sort", workload="sort", declaration=SORT)


def test_any_rate_gets_its_tables_and_plots(tmp_path):
    (experiment,) = gather(campaign_of(tmp_path, sort_records())).experiments()
    assert list(experiment.runs["label"]) == ["sort (size 1 KiB)", "sort (size 2 KiB)"]
    summary = experiment.summary.set_index("metric")
    assert list(summary["overall"]["keys"]) == [1e6, 2e6]
    watts = HEALTHY["power"][0]
    per_joule = summary.loc["keys_per_joule"]
    assert list(per_joule["median"]) == pytest.approx([1e6 / watts, 2e6 / watts], rel=0.02)
    assert set(per_joule["unit"]) == {"1/J"}

    (curve,) = sweep_plots.against_axes(experiment, Layout())
    (cost,) = sweep_plots.against_energy(experiment)
    labels = [(x.figure.axes[0].get_xlabel(), x.figure.axes[0].get_ylabel()) for x in (curve, cost)]
    assert labels == [
        ("size (of all keys)", "keys (1/s)"),
        ("energy per unit of keys", "keys (1/s)"),
    ]
    joules = cost.figure.axes[0].collections[0].get_offsets()[0, 0]
    assert joules == pytest.approx(watts / 1e6, rel=0.02)
    assert timeline.draw(next(sort_records())).axes[0].get_ylabel() == "keys (1/s)"


@pytest.mark.parametrize(("missed", "said"), [(1, False), (35, True)])
def test_the_page_has_its_note_its_methods_and_many_missed_ticks(tmp_path, missed, said):
    record = next(sort_records())
    record.trace.ticks, record.trace.missed_ticks = 35, missed
    summary = build(campaign := campaign_of(tmp_path, [record]))
    assert "1,000,000 1/s  NVIDIA H100  keys, fp64 (already shuffled)" in summary
    page = campaign.report.read_text()
    assert "The results of sort were checked against a reference. Keys are sorted in place." in page
    assert ("It missed" in page, "It missed 50.0% of its readings." in page) == (said, said)


def test_a_run_that_never_started_has_the_device_id_of_one_that_did(tmp_path):
    outcomes = [Outcome(device, status="failed") for device in ("cpu", "", "gpu")]
    tables = gather(campaign_of(tmp_path, [simple(outcomes=outcomes)]))
    for table in (tables.runs, tables.telemetry):
        assert list(table["device_id"]) == ["cpu", "node", ""]
        assert list(table["kind"]) == ["cpu", "node", "gpu"]


@pytest.mark.parametrize(
    ("workload", "member", "files"),
    [("burn", None, ["burns"]), ("together", "burn cpu", ["burns"]), ("sort", None, [])],
)
def test_sections_are_chosen_by_the_workload_and_its_members(tmp_path, workload, member, files):
    figures = [Figure("flops", 1e9, "FLOP/s", "higher"), Figure("sustained", 1.0, "1")]
    outcome = Outcome("cpu", "cpu", figures=figures, columns={"member": member, "dtype": "fp64"})
    outcome.details["member_workload"] = member and member.split()[0]
    campaign = campaign_of(tmp_path, [simple(workload=workload, outcomes=[outcome])])
    (experiment,) = gather(campaign).experiments()
    assert [name for each in sections.find(experiment) for name in each.files] == files
