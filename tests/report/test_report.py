import html
import re
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.colors import to_hex
from support.commands import heatsoak
from support.synthetic import HEALTHY, Fleet, campaign_of, simple

from heatsoak.config.acceptance import Accept, Layout
from heatsoak.report import experiments, fleet_plots, headlines, style, sweep_plots
from heatsoak.report.build import build
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import Manifest
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept.judge import judge

KEYS = "experiment point workload host device device_id size"
COLUMNS = {
    "runs": f"{KEYS} repeat status reason started ended",
    "attempts": f"{KEYS} repeat status reason started ended attempt",
    "measurements": f"{KEYS} repeat metric value unit",
    "summary": f"{KEYS} metric unit n median ci_low ci_high",
    "samples": "point repeat host device_id t phase quantity value unit",
    "counters": "point repeat group region name scope value unit",
    "devices": "host device_id key value",
}


def text(campaign):
    return html.unescape(campaign.report.read_text())


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    Fleet(nodes=5).write(folder / "before")
    settings = {"baseline": "before", "plots": {"timelines": 1}}
    faults = {("nid002", 1): {"speed": 0.018, "power_limit": 100}}
    campaign = Fleet(nodes=5, down=("nid005",), faults=faults, settings=settings, seed=1).write(
        folder / "after"
    )
    return campaign, build(campaign)


def test_a_fleets_report_tells_findings_first(fleet):
    campaign, summary = fleet
    page = text(campaign)
    assert re.findall(r"<h2>([\w ]*\w)", page) == [
        *("Findings", "Main results", "Evidence", "Comparison", "gemm"),
        *("Devices", "Coverage", "Hosts", "Methods"),
    ]
    top = page[page.index("<main>") : page.index("<h2>Main results")]
    for words in (
        "Not accepted: 1 of 20 GPUs fails",
        "4 GPUs lack results. 15 GPUs pass.",
        "A lower power limit",
        "its node is drained",
        "different power limits",
        "Worse than the baseline in 1 of 1 result",
    ):
        assert words in top
        assert words in summary
    assert "2026-03-01</span> <span>5 nodes</span> <span>16 \u00d7 NVIDIA H100" in top
    assert "Drain: nid002\nRetest: nid005\nNot accepted" in summary
    assert len(summary.splitlines()) <= 25
    assert sorted(path.stem for path in (campaign.folder / "plots").iterdir()) == [
        "comparison-forest",
        "gemm-fleet",
        "gemm-flops",
        "gemm-flops-energy",
        "gemm-nodes",
        "gemm-timeline-gemm-0-8192-nid002-r1",
    ]
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_a_campaign_with_nothing_measured_has_every_table(tmp_path):
    campaign = Fleet(nodes=2, down=("nid001", "nid002"), settings={"baseline": "gone"}).write(
        tmp_path / "c"
    )
    assert "Runs: 2 not measured." in build(campaign)
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(
            pd.read_parquet(campaign.folder / f"tables/{name}.parquet")
        )
        assert name == "samples" or set(columns.split()) <= set(
            pd.read_csv(campaign.folder / f"tables/{name}.csv")
        )
    assert "No comparison with gone" in text(campaign)


def test_an_empty_plan_has_a_report(tmp_path):
    Campaign(tmp_path).write_manifest(Manifest([]))
    assert build(Campaign(tmp_path)).endswith(
        "No verdict.\nNothing was measured, so nothing is accepted."
    )


def test_a_folder_that_is_no_campaign_is_left_alone(tmp_path):
    result = heatsoak("report", tmp_path / "typo")
    assert (result.status, "is not a campaign" in result.err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_other_formats_on_request_and_only_stale_plots_go(tmp_path):
    campaign_of(tmp_path, [simple()])
    assert heatsoak("report", tmp_path, "--format", "svg", "--format", "PDF").out.endswith(
        "report.html\n"
    )
    assert (tmp_path / "plots/triad-bandwidth.pdf").read_bytes().startswith(b"%PDF")
    (tmp_path / "plots/triad-bandwidth.svg").rename(tmp_path / "plots/mine.svg")
    build(Campaign(tmp_path))
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {
        "mine.svg",
        "triad-bandwidth.png",
    }


def test_skips_failures_warnings_and_damage_are_all_shown(tmp_path):
    crash = Outcome("cpu", status="failed", reason="segfault")
    records = [
        simple(point="a", outcomes=[Outcome("gpu", status="skipped", reason="no GPU")]),
        simple(point="b", outcomes=[crash], log="last words"),
        simple(point="c", outcomes=[replace(crash, reason="flaked")]),
        simple(point="c", outcomes=[replace(simple().outcomes[0], warnings=["busy CPUs"])]),
        simple(point="d"),
    ]
    campaign = campaign_of(tmp_path, records)
    campaign.record_path("d.r1", 1).write_bytes(b"PK")
    summary = build(campaign)
    for reason in ("no GPU", "segfault", "flaked", "busy CPUs", "d.r1.a1.zip is cut off"):
        assert reason in summary
        assert text(campaign).count(reason) >= 2
    assert "last words" in text(campaign)


@pytest.mark.parametrize(
    ("layout", "x", "panels", "legend"),
    [
        ({}, "size (order of the matrices)", ["fp64", "fp32"], ["gpu 0", "gpu 1"]),
        (
            {"x": "dtype", "color": "size", "facets": "device"},
            "dtype",
            ["gpu 0", "gpu 1"],
            ["size 512", "size 1024"],
        ),
    ],
)
def test_plots_chooses_x_colour_and_facets(tmp_path, layout, x, panels, legend):
    fleet = Fleet(nodes=1, gpus=2, sizes=(512, 1024), experiments=2)
    records = [replace(fleet.record(point), experiment="gemm") for point in fleet.points()]
    (experiment,) = gather(campaign_of(tmp_path, records)).experiments()
    (plot,) = sweep_plots.against_axes(experiment, Layout.model_validate(layout))
    assert [(ax.get_xlabel(), ax.get_title()) for ax in plot.figure.axes] == [
        (x, each) for each in panels
    ]
    assert [each.get_text() for each in plot.figure.legends[0].texts] == legend


def test_a_device_keeps_its_colour_and_hosts_are_not_joined(tmp_path):
    tables = gather(Fleet(nodes=2, gpus=1, sizes=(512, 1024)).write(tmp_path))
    (plot,) = sweep_plots.against_axes(next(tables.experiments()), Layout())
    curve_colours = [to_hex(line.get_color()) for line in plot.figure.axes[0].lines]
    drawn = experiments.timelines(tables, judge(tables, Accept()), 2)
    assert [
        to_hex(each.plot.figure.axes[0].lines[0].get_color()) for each in drawn
    ] == curve_colours
    assert curve_colours == list(style.DEVICES[:2])


def test_one_point_is_a_bar_for_each_device_with_its_figure(tmp_path):
    fleet = Fleet(nodes=1, gpus=2, noise=0, faults={("nid001", 1): {"speed": 0.5}})
    (plot,) = sweep_plots.against_axes(next(gather(fleet.write(tmp_path)).experiments()), Layout())
    (ax,) = plot.figure.axes
    assert [each.get_text() for each in ax.texts] == ["52.4 TFLOP/s", "26.2 TFLOP/s"]
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == list(style.DEVICES[:2])


def test_the_heatmap_crosses_devices_that_fail_at_full_speed(tmp_path):
    fleet = Fleet(faults={("nid002", 1): {"throttle_reasons": 0x80}})
    record = fleet.record(list(fleet.points())[3])
    record.outcomes[2].status, record.outcomes[2].at_fault = "failed", True
    fleet.write(tmp_path).add(record)
    tables = gather(Campaign(tmp_path))
    _, nodes = fleet_plots.draw(next(tables.experiments()), judge(tables, Accept()))
    assert nodes.figure.axes[0].lines[0].get_xydata().tolist() == [[1, 1], [3, 2]]


def test_the_members_of_a_combination_are_no_points_of_a_sweep(tmp_path):
    outcomes = [
        Outcome("cpu", "cpu", columns=own, figures=[Figure("bandwidth", rate, "B/s", "higher")])
        for own, rate in (({"member": "a", "size": 1}, 4e9), ({"member": "b", "size": 9}, 1e9))
    ]
    (experiment,) = gather(campaign_of(tmp_path, [simple(outcomes=outcomes)])).experiments()
    assert [(each.result, each.what) for each in headlines.default(experiment)] == [
        ("4 GB/s", "bandwidth, size 1, a"),
        ("1 GB/s", "bandwidth, size 9, b"),
    ]


def pulse_trains():
    """Two trains at 1 TFLOP/s when up, which do 1 and 4 GFLOP in their 2 s."""
    fleet = Fleet(nodes=1, gpus=1)
    for up, work in ((0.001, 1e9), (0.004, 4e9)):
        record = fleet.record(next(fleet.points()))
        (outcome,) = record.outcomes
        outcome.work = {"flops": work / sum(outcome.batches[0].steps)}
        outcome.figures = [Figure("flops", 1e12, "FLOP/s", "higher")]
        yield replace(record, workload="pulse", point=f"p{work:.0f}", params={"up": up})


def test_the_energy_of_work_is_not_power_over_a_rate_that_held_for_part_of_the_run(tmp_path):
    (experiment,) = gather(campaign_of(tmp_path, pulse_trains())).experiments()
    (plot,) = sweep_plots.against_energy(experiment)
    joules = 2 * HEALTHY["power"][0]
    marks = [x for each in plot.figure.axes[0].collections for x, _ in each.get_offsets()]
    assert sorted(marks) == pytest.approx([joules / 4e9, joules / 1e9], rel=0.02)
    assert sorted(experiment.runs["label"]) == ["gemm (up 1 ms)", "gemm (up 4 ms)"]


def test_a_load_of_a_set_time_that_counts_no_work_has_no_cost(tmp_path):
    records = list(pulse_trains())
    for record in records:
        record.outcomes[0].work = {}
    (experiment,) = gather(campaign_of(tmp_path, records)).experiments()
    assert not list(sweep_plots.against_energy(experiment))


def test_a_ratio_has_no_unit_and_a_reason_is_given_once(tmp_path):
    records = list(pulse_trains())
    for record, span_s in zip(records, (0.01, 0.02), strict=True):
        (outcome,) = record.outcomes
        outcome.window = replace(outcome.window, end=outcome.window.start + span_s)
        outcome.figures.append(Figure("slowdown", 1.13, "1"))
    campaign = campaign_of(tmp_path, [replace(each, workload="gemm") for each in records])
    build(campaign)
    assert ">1.13<" in text(campaign)
    gaps = re.findall(r"(Not known[^:]*): (?!share)", text(campaign))
    assert gaps == ["Not known for the GPU in 2 runs"]


def test_a_lone_device_that_overheats_has_its_verdict_in_the_report(tmp_path):
    hot = Outcome("cpu", "cpu", status="failed", reason="reached 99 °C", at_fault=True)
    build(campaign := campaign_of(tmp_path, [simple(outcomes=[hot])]))
    assert "Not accepted: the CPU fails" in text(campaign)
    assert "Take this machine out of service" in text(campaign)


def test_the_methods_give_the_time_measured_and_say_what_was_warmed_up(tmp_path):
    fleet = Fleet(nodes=1, gpus=1, duration_s=0.5)
    record = fleet.record(next(fleet.points()))
    records = [
        replace(record, params={"duration": 9, "warmup": 0.1}),
        replace(record, experiment="c", point="c", workload="calls", params={"duration": 9}),
        simple(workload="command", params={"warmup": "long"}),
    ]
    build(campaign := campaign_of(tmp_path, records))
    assert "measured for 500 ms;" in text(campaign)
    assert "A warm-up of 100 ms came first for gemm." in text(campaign)


def test_plots_are_the_same_when_several_processes_draw_them(tmp_path, monkeypatch):
    def plots(name):
        build(campaign := Fleet(nodes=2).write(tmp_path / name))
        return {path.name: path.read_bytes() for path in campaign.folder.glob("plots/*")}

    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    alone = plots("alone")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    assert len(alone) > 1
    assert plots("forked") == alone
