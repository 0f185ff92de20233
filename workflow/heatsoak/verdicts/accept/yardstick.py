"""Compares a GPU's results with what a sound one of its model gives. It needs no peers."""

import math
from typing import NamedTuple

import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.store.declaration import Ceiling
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import peaks
from heatsoak.tables.frames import Tables, detail
from heatsoak.verdicts.accept import gpu_settings, unproven
from heatsoak.verdicts.accept.findings import Verdict

# A host's memory or its IOMMU can make a sound link slow, but not slower than this.
_SLOWEST_SOUND_LINK = 0.4
# Where the code has never run on a model, a sound GPU may give as little as this of the expected.
_SLOWEST_UNPROVEN = 0.75


class Yardstick(NamedTuple):
    """What a sound device would have given in place of one result."""

    expected: float = math.nan
    """In the result's unit. NaN if the result cannot be judged this way."""
    note: str = ""
    """Why it cannot, or else a caveat."""
    ceiling: Ceiling | None = None
    error: float = 0.0
    """The standard error of `expected`, as a fraction. It comes from sampling the clock."""
    slow_clocks: bool = False
    """The GPU's clocks were too low for its memory to show what it can do."""
    unproven: bool = False
    """The load has never run on such a GPU, so a shortfall may be the software's."""

    def limit(self, rules: Accept) -> float:
        if self.unproven:
            return self.expected * min(_SLOWEST_UNPROVEN, 1 - rules.peak_deviation)
        return self.expected * (1 - rules.peak_deviation)


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str = ""
    software: bool = False
    """See `Finding.software`."""


def for_results(tables: Tables, repeats: pd.DataFrame, results: pd.DataFrame) -> list[Yardstick]:
    """One for each row of `results`. Each row of `repeats` names its `result` and its `run`."""
    shares = tables.measured(tables.results["metric"] == peaks.SHARE_OF_EXPECTED)
    found = dict.fromkeys(results.index, Yardstick())
    if shares.empty or not tables.declarations:  # a CSV file does not say what the clocks were
        return list(found.values())
    shares, runs = shares.set_index("run"), repeats["run"]
    usable = repeats["main"] & repeats["judged"] & runs.map(tables.runs["tests_hardware"])
    sensed = tables.telemetry
    rows = repeats[["result", "workload", "metric"]].assign(
        share=runs.map(shares["value"]),
        note=runs.map(shares["note"]),
        on_link=runs.map(detail(tables.runs, Outcome.link).notna()),
        error=runs.map(sensed["clock_error"]),
        slow_clocks=runs.map(gpu_settings.slow_clocks(sensed)),
        unproven=runs.map(unproven.of(tables.runs)),
        on_purpose=runs.map(gpu_settings.set_by_config(tables.runs)),
    )
    rows = rows[usable & runs.isin(shares.index)].sort_values("share")  # those with one first
    how = {"share": "median", "error": "median"}
    how |= dict.fromkeys(["on_link", "slow_clocks", "on_purpose", "unproven"], "any")
    each = rows.groupby("result").agg(how | dict.fromkeys(["workload", "metric", "note"], "first"))
    for result, row in each.join(results["value"]).to_dict("index").items():
        # A campaign keeps one declaration for a workload, but only some routes cross a link.
        declared = tables.declarations[row["workload"]].metrics[row["metric"]]
        ceiling = "link" if row["on_link"] else declared.ceiling
        expected = row["value"] / row["share"] if row["share"] else math.nan
        if ceiling == "arithmetic":
            found[result] = Yardstick(expected, row["note"], ceiling, row["error"])
        elif row["on_purpose"]:
            found[result] = Yardstick(note="the experiment sets the GPU's clock or power limit")
        elif ceiling == "memory":
            found[result] = Yardstick(expected, row["note"], ceiling, 0.0, row["slow_clocks"])
        else:
            found[result] = Yardstick(expected, row["note"], "link")
        if row["unproven"] and ceiling != "link":
            found[result] = found[result]._replace(unproven=True)
    return list(found.values())


def judge(value: float, own: Yardstick, shown: str, rules: Accept) -> Judgement:
    """`shown` is the expected value in words. The reason lacks its subject."""
    share, limit = value / own.expected, own.limit(rules)
    if math.isnan(share):
        return Judgement(Verdict.NOT_JUDGED, own.note)
    if value >= own.expected * (1 - rules.peak_deviation):
        return Judgement(Verdict.PASS)
    if own.unproven and value >= limit:
        return Judgement(Verdict.NOT_JUDGED, own.note)
    if own.unproven:
        reason = f"is {1 - share:.1%} below the {shown} that its peak suggests, but {own.note}"
        return Judgement(Verdict.INCONCLUSIVE, reason, software=True)
    source = "a sound link" if own.ceiling == "link" else "a sound GPU of its model"
    clock = " at the same clock" if own.ceiling == "arithmetic" else ""
    reason = (
        f"is {1 - share:.1%} below the {shown} that {source} gives{clock} "
        f"(the limit is {rules.peak_deviation:.1%})"
    )
    if own.ceiling == "link":
        verdict = Verdict.SUSPECT if share > _SLOWEST_SOUND_LINK else Verdict.INCONCLUSIVE
        advice = "Check the host's memory and IOMMU; a virtual machine often slows a link"
        return Judgement(verdict, f"{reason}. {advice}", software=True)
    if own.slow_clocks:
        return Judgement(Verdict.INCONCLUSIVE, f"{reason}, but its clocks were low", software=True)
    if value * (1 + 2 * own.error) >= limit:
        doubt = "but its mean clock is too uncertain. Measure for longer"
        return Judgement(Verdict.INCONCLUSIVE, f"{reason}, {doubt}")
    return Judgement(Verdict.FAIL, reason)
