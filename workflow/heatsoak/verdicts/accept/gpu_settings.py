"""Compares a GPU's clock, power limit, PCIe link and ECC mode with its own defaults.

A site may have chosen any of these, so most findings ask for a fix and drain nothing.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display, gpu_models, peaks
from heatsoak.tables.display import quantity
from heatsoak.tables.frames import DEVICE, Tables, detail, fact
from heatsoak.verdicts.accept.findings import Criterion, Device, Verdict

# Shares of the highest clocks. A V100's default application clock is 86% of its highest.
_FULL_CLOCK, _FULL_MEMORY_CLOCK = 0.85, 0.98
# A GPU that its power limit holds back draws at least this share of it.
_AT_POWER_LIMIT = 0.7


def set_by_config(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Whether a run's experiment asked for a power limit or a clock."""
    return runs.reindex(columns=["power_limit", "gpu_clock"]).notna().any(axis=1)


def slow_clocks(sensed: pd.DataFrame) -> "pd.Series[bool]":
    slow_memory = sensed["memory_clock"] < _FULL_MEMORY_CLOCK * sensed["memory_clock_max"]
    return slow_memory | (sensed["clock"] < _FULL_CLOCK * sensed["clock_max"])


def criteria(tables: Tables) -> Iterator[tuple[Device, Criterion]]:
    if not tables.declarations:  # a CSV file does not give the defaults
        return
    runs, figures = tables.runs, tables.results
    tested = (runs["kind"] == "gpu") & (runs["status"] == "ok") & runs["tests_hardware"]
    sensed = tables.telemetry[tested & ~set_by_config(runs)]
    shares = figures[figures["metric"] == peaks.SHARE_OF_EXPECTED].dropna(subset="value")
    # Only the runs that are known to keep a GPU or its link busy show its clock and its link.
    busy = sensed[sensed.index.isin(shares["run"])]
    links = runs[DEVICE].join(detail(runs, Outcome.link)).join(detail(runs, Outcome.link_max))
    links = links.loc[busy.index]
    for rows, value, default, judge in (
        (busy[links["link"].isna()], "clock", "clock_max", _clock),
        (sensed, "power_limit", "power_default_limit", _power_limit),
    ):
        known = rows[rows[value].notna() & (rows[default] > 0)].sort_values(value)
        # A GPU may be held back in one type of work, and stuck in another.
        for row in display.rows(known.drop_duplicates([*DEVICE, "case"])):
            yield Device(row["host"], row["device_id"]), judge(row)
    for row in display.rows(links.dropna().drop_duplicates()):
        yield Device(row["host"], row["device_id"]), _link(row)
    yield from _ecc_modes(fact(tables.devices, Facts.ecc), sensed)


def _clock(row: Any) -> Criterion:
    clock, highest = row["clock"], row["clock_max"]
    unproven = row["vendor"] in gpu_models.UNPROVEN_VENDORS
    model = gpu_models.find(row["model"])
    lowest = (model.least_clock if model else gpu_models.LEAST_CLOCK if unproven else 0) * highest
    capped = row["power_cap"] > 0.5
    limit = lowest if capped else _FULL_CLOCK * highest
    found = Criterion("clock", Verdict.PASS, clock, limit, "Hz", row["label"])
    ran = f"ran at {quantity(clock, 'Hz')} of its {quantity(highest, 'Hz')} in {row['label']}"

    def to_fix(verdict: Verdict, why: str) -> Criterion:
        return found._replace(verdict=verdict, reason=f"{ran}, {why}", software=True)

    if clock >= _FULL_CLOCK * highest:
        return found
    if capped and row["share_of_power_limit"] < _AT_POWER_LIMIT:
        drawn = f"{row['share_of_power_limit']:.0%} of its power limit"
        return to_fix(
            Verdict.INCONCLUSIVE, f"and its power cap was active although it drew only {drawn}"
        )
    if clock >= limit:
        return found
    if capped and row["power_limit"] < row["power_default_limit"]:
        return to_fix(Verdict.SUSPECT, "because its power limit is lowered")
    if row["clocks_set"] > 0.5:
        verdict = Verdict.SUSPECT if clock >= lowest else Verdict.INCONCLUSIVE
        return to_fix(verdict, "because its clocks are set lower")
    if unproven and clock < lowest:
        return to_fix(Verdict.INCONCLUSIVE, "but the normal clock of this model is not known")
    if unproven and pd.isna(row["power_cap"]):  # as on an MI250
        return to_fix(
            Verdict.NOT_JUDGED, "and it does not report whether its power limit is the cause"
        )
    if clock >= lowest:
        return to_fix(
            Verdict.INCONCLUSIVE, "and its power limit is not the cause. Its clock may be locked"
        )
    return found._replace(verdict=Verdict.FAIL, reason=f"{ran}, so its clock is stuck low")


def _power_limit(row: Any) -> Criterion:
    limit, default = row["power_limit"], row["power_default_limit"]
    found = Criterion("power_limit", Verdict.PASS, limit, default, "W")
    if limit >= default:
        return found
    reason = (
        f"its power limit is {quantity(limit, 'W')}, but its default is {quantity(default, 'W')}"
    )
    return found._replace(verdict=Verdict.SUSPECT, reason=reason, software=True)


def _link(row: Any) -> Criterion:
    """A transfer's share is of its link as it was, so a link that trained down would pass."""
    if row["link"] == row["link_max"]:
        return Criterion("link", Verdict.PASS, reason=row["link"])
    reason = f"its link ran as {row['link']}, but it supports {row['link_max']}. Check its slot"
    return Criterion("link", Verdict.INCONCLUSIVE, reason=reason, software=True)


def _ecc_modes(facts: pd.DataFrame, sensed: pd.DataFrame) -> Iterator[tuple[Device, Criterion]]:
    """Only for the models that are known to come with ECC on."""
    modes = sensed.drop_duplicates(DEVICE)[[*DEVICE, "model"]].merge(facts)
    for host, device_id, model, mode in display.tuples(modes.dropna(), [*DEVICE, "model", "value"]):
        found = Criterion("ecc_mode", Verdict.PASS)
        if mode.lower() == "false":
            reason = "ECC is off, so errors in its memory go unnoticed"
            found = found._replace(verdict=Verdict.SUSPECT, reason=reason, software=True)
        if gpu_models.find(model):
            yield Device(host, device_id), found
