"""Compares the parts of one device, such as its cores, SMs or NUMA nodes, with each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.store.facts import Facts
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables, fact
from heatsoak.verdicts.accept import fleet_rule, unproven
from heatsoak.verdicts.accept.findings import Criterion, Device, Verdict

_RUN = [*DEVICE, "point"]
_PEERS = [*_RUN, "group", "metric"]
# Another guest on a core's second thread can take this much of it, and nothing here shows that.
_SHARED_CORE_LOSS = 0.6


def criteria(tables: Tables, rules: Accept) -> Iterator[tuple[Device, Criterion]]:
    """One for each device and point whose parts have peers. Its value is the slowest one's share
    of the reference."""
    if tables.parts.empty:
        return
    runs = tables.runs[[*_RUN, "label", "tests_hardware"]].assign(disturbed=tables.disturbed)
    rows = tables.parts.astype(dict.fromkeys(["name", "metric", "group"], str))
    rows = rows.join(runs[runs["tests_hardware"]], on="run", how="inner")
    # Repeats under foreign load count only where a part has no others.
    own = rows.groupby([*_PEERS, "name"], sort=False)
    rows = rows[~rows["disturbed"] | own["disturbed"].transform("all")]
    parts = rows.groupby([*_PEERS, "name"], sort=False, as_index=False).agg(
        value=("value", "median"), disturbed=("disturbed", "any"), label=("label", "first")
    )
    parts = parts[parts.groupby(_PEERS)["value"].transform("size") > 1]
    in_unit = parts["value"] / _references(parts, rules)
    parts["overall"] = in_unit.groupby([parts[key] for key in [*_RUN, "name"]]).transform("median")
    # The SMs of a sound H100 differ by 6% in one unit, so one alone counts only if far off.
    far_off = in_unit < 1 - rules.gross_deviation
    parts["share"] = in_unit.where(far_off, parts["overall"])
    parts["where"] = (parts["metric"] + " of ").where(far_off, "") + parts["label"]
    flags = fact(tables.devices, Facts.flags)
    virtual = set(display.tuples(flags[flags["value"].str.contains("hypervisor")], DEVICE))
    judged = {
        run: _judge(found, run[:2] in virtual, rules)
        for run, found in parts.sort_values("share").groupby(_RUN, sort=False)
    }
    doubtful = _never_even(tables, judged)
    for run, found in judged.items():
        if found.verdict is Verdict.FAIL and run in doubtful:
            reason = f"{found.reason}; {unproven.DOUBT}"
            found = found._replace(verdict=Verdict.INCONCLUSIVE, reason=reason, software=True)
        yield Device(str(run[0]), str(run[1])), found


def _never_even(tables: Tables, judged: dict[Any, Criterion]) -> set[Any]:
    """The runs of unproven code whose work showed parts of even speed on no GPU of their model."""
    runs = tables.runs[unproven.of(tables.runs)]
    rows = display.tuples(runs, [*_RUN, "model", "case"])
    work = {row[:3]: row[3:] for row in rows if row[:3] in judged}
    even = {each for run, each in work.items() if judged[run].verdict is Verdict.PASS}
    return {run for run, each in work.items() if each not in even}


def _references(parts: pd.DataFrame, rules: Accept) -> "pd.Series[float]":
    """By the fleet rule. Two parts have no majority, so there it is the faster one."""

    def by_rule(values: "pd.Series[float]") -> float:
        (limits,) = fleet_rule.limits([fleet_rule.PeerValues(np.array(values, float))], rules)
        return limits.reference if len(values) > 2 else float(values.max())

    peers = parts.groupby(_PEERS, sort=False)["value"]
    # Most groups agree closely, and the rule would only give their median, more slowly.
    apart = peers.transform("min") < (1 - rules.fail_deviation) * peers.transform("max")
    ruled = parts[apart].groupby(_PEERS, sort=False)["value"].transform(by_rule)
    return ruled.reindex(parts.index).fillna(peers.transform("median"))


def _judge(parts: pd.DataFrame, virtual: bool, rules: Accept) -> Criterion:
    """`parts` has the slowest first."""
    worst = next(display.rows(parts))
    limit = 1 - (_SHARED_CORE_LOSS if virtual else rules.fail_deviation)
    found = Criterion("parts", Verdict.PASS, worst["share"], limit, "1", worst["label"])
    if worst["share"] >= 1 - rules.fail_deviation:
        return found._replace(reason="the speed of the slowest part, relative to the others")
    if worst["share"] >= limit:
        reason = "its parts differ in speed, but in a virtual machine other guests may be the cause"
        return found._replace(verdict=Verdict.NOT_JUDGED, reason=reason)
    reason = (
        f"{worst['name']} is {1 - worst['share']:.1%} slower than its peers on this device, "
        f"in {worst['where']}"
    )
    if others := list(parts.loc[parts["share"] < limit, "name"].unique()[1:]):
        reason += f". Also slow: {display.listing(others, 8)}"
    verdict = Verdict.SUSPECT
    if parts["overall"].min() < 1 - rules.gross_deviation and not virtual:
        verdict = Verdict.INCONCLUSIVE if worst["disturbed"] else Verdict.FAIL
    if worst["disturbed"]:
        reason += ", but it ran under foreign load"
    return found._replace(verdict=verdict, reason=reason, points=(worst["point"],))
