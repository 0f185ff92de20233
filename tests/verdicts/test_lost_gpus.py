"""A host that shows fewer GPUs than it did in an earlier run of the campaign."""

from dataclasses import replace
from datetime import timedelta

import pytest
from support.synthetic import START, simple

from heatsoak.config.acceptance import Accept, Floor
from heatsoak.devices.reach import Reach
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import ExpectedPoint, Manifest
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.work import Work
from heatsoak.tables.gather import gather
from heatsoak.verdicts import checklist
from heatsoak.verdicts.accept.findings import Action
from heatsoak.verdicts.accept.judge import judge

FIGURES = [Figure("bandwidth", 1e12, "B/s", "higher")]


def run(day, shown, measured=None, **reach):
    """Each letter is a GPU. The CPU is always measured."""
    outcomes = [Outcome("gpu", f"GPU-{x}", "H100", figures=FIGURES) for x in measured or shown]
    outcomes.append(Outcome("cpu", "cpu", "EPYC", figures=FIGURES))
    counts = dict.fromkeys(["gpus_attached", "gpus_permitted"], len(shown))
    facts = {f"GPU-{x}": {"kind": "gpu"} for x in shown}
    facts["node"] = Reach(**counts | reach).as_facts()
    made = {"started": START + timedelta(day), "job": f"job{day}", "work": Work("stream", {})}
    return simple(point=f"day{day}", outcomes=outcomes, facts=facts, **made)


def judged(folder, records, planned):
    campaign = Campaign(folder)
    points = [ExpectedPoint(x.point, x.point, "stream", {}, 1, host=x.host) for x in planned]
    campaign.write_manifest(Manifest(points))
    for record in records:
        campaign.add(record)
    tables = gather(campaign)
    return tables, judge(tables, Accept(floors=[Floor.from_text("bandwidth>=1GB/s")]))


def gone(verdicts):
    found = (x.device.id for x in verdicts.by_device if x.verdict != "pass")
    return "".join(sorted(each.removeprefix("GPU-") for each in found))


THREE = {"gpus_attached": 3, "gpus_permitted": 3}
FOUR = {"gpus_attached": 4, "gpus_permitted": 4}
MASK = {"gpu_masks": "CUDA_VISIBLE_DEVICES"}
LATER = {
    "lost": (run(2, "abd"), "c"),
    "all lost": (run(2, ""), "abcd"),
    "off the bus, with its device file left": (run(2, "abd", **FOUR), "c"),
    "lost while others are masked": (
        run(2, "a", gpus_attached=3, gpus_permitted=3, **MASK),
        "node",
    ),
    "lost while others are denied": (run(2, "a", gpus_attached=3), "node"),
    "lost, under a mask that hides none": (run(2, "abd", **MASK), "c"),
    "replaced": (run(2, "abed"), ""),
    "masked": (run(2, "a", **FOUR, **MASK), ""),
    "left out by the config": (run(2, "abcd", "b"), ""),
    "denied by a cgroup": (run(2, "ab", gpus_attached=4), ""),
    "no management library": (run(2, "", "a", **FOUR), ""),
}


@pytest.mark.parametrize("case", LATER)
@pytest.mark.parametrize("still_planned", [False, True])
def test_only_a_gpu_that_left_the_host_is_a_finding(tmp_path, case, still_planned):
    later, expected = LATER[case]
    records = [run(1, "abcd"), later]
    _, verdicts = judged(tmp_path, records, records if still_planned else [later])
    assert (gone(verdicts), verdicts.accepted) == (expected, not expected)
    assert not verdicts.hosts(Action.DRAIN)


@pytest.mark.parametrize("first_release", [False, True])
def test_the_host_is_not_called_sound(tmp_path, first_release):
    first, later = run(1, "abcd"), run(2, "abd")
    if first_release:
        first = replace(first, work=None, job="", facts={f"GPU-{x}": {} for x in "abcd"})
    found = checklist.of_host("one", *judged(tmp_path, [first, later], [later]))
    (item,) = found.unsettled
    assert (found.answer, item.device_id) == ("unknown", "GPU-c")
    assert "had 4 GPUs in day1.r1.a1.zip, and now shows 3" in item.reason


def test_a_loss_among_hidden_gpus_is_the_nodes(tmp_path):
    later, _ = LATER["lost while others are masked"]
    found = checklist.of_host("one", *judged(tmp_path, [run(1, "abcd"), later], [later]))
    assert found.answer == "unknown"
    assert [x.device_id for x in found.unsettled if "a GPU is gone" in x.reason] == ["node"]


@pytest.mark.parametrize("days", [("abcd", "abd"), ("abd", "abcd")])
def test_only_the_plans_newest_run_and_those_before_it_count(tmp_path, days):
    records = [run(day, shown) for day, shown in enumerate(days)]
    assert judged(tmp_path, records, records[:1])[1].accepted


def test_a_gpu_that_was_replaced_earlier_is_not_named_with_a_lost_one(tmp_path):
    records = [run(1, "abcd"), run(2, "abed"), run(3, "aed")]
    assert gone(judged(tmp_path, records, records[2:])[1]) == "b"
