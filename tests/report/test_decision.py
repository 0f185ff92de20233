"""The first screen and the findings, without a browser."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import lone_gpu
from support.commands import heatsoak
from support.fabric import DEAD, Fabric, even
from support.synthetic import Fleet, campaign_of, node, simple

from heatsoak.config.acceptance import Accept, Layout
from heatsoak.report import (
    coverage,
    decision,
    experiments,
    findings,
    forest,
    sections,
    style,
    sweep_plots,
)
from heatsoak.report.build import build
from heatsoak.store.manifest import ExpectedPoint, Manifest
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept.judge import judge
from heatsoak.verdicts.compare.comparison import compare

FAULTS = [{"speed": 0.5}, {"speed": 0.96}, {"speed": 2}, {"throttle_reasons": 0x80}]
FLOORS = [[], [{"metric": "flops", "min": "1 TFLOP/s"}], [{"metric": "typo", "min": 1}]]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    nodes=st.integers(1, 4),
    gpus=st.integers(1, 2),
    fault=st.sampled_from([{}, *FAULTS]),
    down=st.sampled_from([(), (), ("nid001",)]),
    floors=st.sampled_from(FLOORS),
)
def test_the_decision_agrees_with_accept(tmp_path_factory, nodes, gpus, fault, down, floors):
    rules = {"floors": floors}
    fleet = Fleet(nodes, gpus, faults={(node(nodes), 0): fault}, down=down)
    fleet.settings = {"accept": rules}
    tables = gather(campaign := fleet.write(tmp_path_factory.mktemp("c")))
    found = decision.decide(tables, judge(tables, Accept.model_validate(rules)))
    accepted = heatsoak("accept", campaign.folder).status == 0
    assert (found.headline.startswith("Accepted"), found.kind == "pass") == (accepted, accepted)


@pytest.mark.parametrize(
    ("fleet", "floors", "headline"),
    [
        (Fleet(), 0, "Accepted: all 16 GPUs pass"),
        (
            Fleet(faults={("nid002", 1): FAULTS[1]}),
            0,
            "Accepted: 15 of 16 GPUs pass, and 1 GPU is suspect",
        ),
        (Fleet(faults={("nid002", 1): FAULTS[2]}), 0, "Not accepted: 1 of 16 GPUs is inconclusive"),
        (Fleet(down=("nid002",)), 0, "Not accepted: 4 of 16 GPUs lack results"),
        (Fleet(), 2, "Not accepted: a floor in the config could not be applied"),
        (Fleet(2, 1), 0, "Measured, but not judged"),
        (Fleet(1, 1), 0, "Measured, but not judged"),
        (Fleet(1, 1), 1, "Accepted: the GPU passes"),
    ],
)
def test_the_decision_in_words(tmp_path, fleet, floors, headline):
    tables, rules = gather(fleet.write(tmp_path)), Accept.model_validate({"floors": FLOORS[floors]})
    assert decision.decide(tables, judge(tables, rules)).headline == headline


def test_a_device_is_named_once_under_its_cause(tmp_path):
    hot = {"speed": 0.8, "temperature": 88, "clock": 1.4e9, "throttle_reasons": 0x44}
    faults = {(node(n), 0): hot | {"speed": 0.7 + n / 50} for n in (1, 2)}
    faults |= {(node(n), 1): {"throttle_reasons": 0x80} for n in range(1, 7)}
    tables = gather(Fleet(nodes=8, sizes=(4096, 8192), faults=faults).write(tmp_path))
    groups = findings.of_devices(tables, judge(tables, Accept()), {})
    assert [(each.title, [item.who for item in each.items]) for each in groups] == [
        ("Hot and down-clocked: 2 GPUs", ["nid001 gpu 0", "nid002 gpu 0"]),
        ("Power brake", ["6 GPUs on nid[001-006]"]),
    ]


def test_a_failure_by_a_floor_is_not_put_down_to_the_peers(tmp_path):
    tables = gather(Fleet(faults={("nid002", 1): {"speed": 0.96}}, noise=0).write(tmp_path))
    rules = Accept.model_validate({"floors": {"metric": "flops", "min": "51 TFLOP/s"}})
    (group,) = findings.of_devices(tables, judge(tables, rules), {})
    assert (group.kind, group.items[0].text[-32:]) == ("fail", "is below the floor of 51 TFLOP/s")


def test_warnings_that_end_alike_stay_whole(tmp_path):
    outcomes = [replace(simple().outcomes[0], warnings=[f"{x}; add -c"]) for x in ("one", "two")]
    records = [simple(point=point, outcomes=[x]) for point, x in zip("ab", outcomes, strict=True)]
    assert coverage.doubts(gather(campaign_of(tmp_path, records))) == [
        "1 run with a warning (triad on one): one; add -c.",
        "1 run with a warning (triad on one): two; add -c.",
    ]


def test_a_warning_is_said_once_with_all_its_runs(tmp_path):
    warnings = (["1 CPU busy"], ["2 CPU busy", "not checked; add -c"])
    outcomes = [replace(simple().outcomes[0], warnings=own) for own in warnings]
    records = [simple(point=f"p{at}", outcomes=[each]) for at, each in enumerate(outcomes)]
    assert coverage.doubts(gather(campaign_of(tmp_path, records))) == [
        "2 runs with a warning (triad on one), such as: 1 CPU busy.",
        "1 run with a warning (triad on one): not checked; add -c.",
    ]


def test_a_dead_path_puts_both_its_ends_on_the_map(tmp_path):
    (values := even(4))[1, 2] = DEAD
    summary = build(campaign := Fabric(values).write(tmp_path))
    assert "Inspect: n[2-3]\nNot accepted: 1 path between nodes fails." in summary
    assert campaign.report.read_text().count('<i class="to_inspect"></i></a>') == 2


def test_a_local_copy_and_power_over_the_limit_are_explained(tmp_path):
    fleet = Fleet(nodes=1, gpus=1, faults={("nid001", 0): {"power": 802}}, seed=1)
    records = [fleet.record(next(fleet.points())), lone_gpu.copy(1.4e12, "same", "gpu")]
    build(campaign := campaign_of(tmp_path, records))
    for words in (
        "The power reached 114.0% of its limit",
        "but counts it once",
        '<td class="number">83.5%',
    ):
        assert words in campaign.report.read_text()


def test_a_changed_driver_comes_before_all_that_it_slowed(tmp_path):
    sizes = tuple(range(4096, 4108))
    before = gather(Fleet(sizes=sizes, driver="570.86").write(tmp_path / "before"))
    after = gather(Fleet(sizes=sizes, speed=0.8).write(tmp_path / "after"))
    changed, worse = forest.groups(compare(before, after, 0.02))
    assert changed.items[0].text == "driver (gpu): from 570.86 to 580.65 on nid[001-004]."
    assert len(worse.items) == 12


def test_a_triad_says_cache_or_memory_and_gives_its_size_as_typed(tmp_path):
    records, points = [], []
    for size, stores, rate in ((2048, "cached", 1.2e12), (2**30 // 24, "non-temporal", 9e10)):
        figures = [Figure("bandwidth", rate, "B/s", "higher")]
        outcome = Outcome("cpu", "cpu", figures=figures, details={"stores": stores})
        params = {"size": size, "kernel": "triad"}
        records.append(simple(point=stores, params=params, outcomes=[outcome]))
        points.append(ExpectedPoint("triad", stores, "stream", params, 1, element_bytes=24))
    (campaign := campaign_of(tmp_path, records)).write_manifest(Manifest(points))
    (experiment,) = gather(campaign).experiments()
    (section,) = sections.find(experiment)
    assert [(each.result, each.what) for each in section.headlines] == [
        ("90 GB/s", "memory bandwidth, triad, size 1 GiB"),
        ("1.2 TB/s", "cache bandwidth, triad, size 48 KiB"),
    ]
    (plot,) = sweep_plots.against_axes(experiment, Layout())
    assert [x.get_text() for x in plot.figure.axes[0].get_xticklabels()] == ["48 KiB", "1 GiB"]
    assert plot.caption == "Bandwidth by size."
    assert experiments.subtitle(experiment) == "stream: triad"


def test_an_amd_gpus_cache_is_known_by_its_chip(tmp_path):
    record = lone_gpu.triad(size=10**6, model="AMD Radeon Graphics", chip="0x74a1")
    (rate,) = (figures := record.outcomes[0].figures)
    figures.append(Figure("time", 24e6 / rate.value, "s", "lower"))
    (experiment,) = gather(campaign_of(tmp_path, [record])).experiments()
    (section,) = sections.find(experiment)
    assert [each.what.partition(",")[0] for each in section.headlines] == ["cache bandwidth"]


def test_an_axis_is_not_named_twice():
    assert style.axis_name("memory", "memory under test") == "memory under test"
    assert style.axis_name("size", "order of the matrices") == "size (order of the matrices)"
