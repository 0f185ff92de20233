"""Why a device is slow, from its telemetry on the same runs beside that of its peers."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from heatsoak.tables import display, telemetry
from heatsoak.tables.display import quantity
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.accept.checks import Check
from heatsoak.verdicts.accept.findings import Cause
from heatsoak.verdicts.results import with_ids

HOTTER = 5.0  # degrees; healthy GPUs of one node differ by a few
SLOWER = 0.98  # clocks move in steps of about 1%


class _Readings(NamedTuple):
    """Medians of the `telemetry` table's columns. NaN where nothing was read."""

    clock: float
    memory_clock: float
    temperature: float
    power_limit: float
    power_cap: float
    hardware_slowdown: float
    thermal_slowdown: float
    power_brake: float
    pcie_width: float
    pcie_max_width: float
    pcie_generation: float
    pcie_replays: float
    foreign_load: float
    threads: float


def run_telemetry(tables: Tables) -> pd.DataFrame:
    """The telemetry of each ok run, once, with its thread count."""
    runs = tables.runs
    threads = pd.to_numeric(runs.get("threads", pd.Series(index=runs.index)), errors="coerce")
    rows = with_ids(tables.telemetry.assign(threads=threads.astype(float)))
    return rows[runs["status"] == "ok"].drop_duplicates([*DEVICE, "case", "point", "repeat"])


def find(tables: Tables, checks: list[Check], wanted: list[int], throttled: float) -> list[Cause]:
    """The likely causes for the checks with the indices `wanted`."""
    if not wanted:
        return []
    keys, columns = [*DEVICE, "case"], list(_Readings._fields)
    medians = run_telemetry(tables).groupby(keys)[columns].median()
    own = pd.DataFrame([(*each.result.device, each.result.case) for each in checks], columns=keys)
    own = own.join(medians, on=keys)[columns]
    group = np.array([each.result.group for each in checks])
    # Leave out the slow devices. If most are slow, the fault would otherwise look normal.
    sound = own[[not each.slow for each in checks]].reindex(own.index)
    usual = sound.groupby(group).transform("median").loc[wanted]
    # With no peers, compare a link's width with its own maximum.
    alone = [math.isnan(checks[at].worse) for at in wanted]
    widest = np.fmax(usual["pcie_width"], own.loc[wanted, "pcie_max_width"])
    usual["pcie_width"] = usual["pcie_width"].mask(np.array(alone), widest)
    pairs = zip(
        display.tuples(own.loc[wanted], columns), display.tuples(usual, columns), strict=True
    )
    return [_explain(_Readings(*device), _Readings(*peers), throttled) for device, peers in pairs]


def _explain(own: _Readings, usual: _Readings, max_throttled: float) -> Cause:
    if found := list(_signs(own, usual, max_throttled)):
        return Cause(found[0].topic, "; ".join(each.text for each in found))
    if np.isnan(
        [own.clock, own.memory_clock, own.temperature, own.power_limit, own.pcie_width]
    ).all():
        return Cause(text="unknown, because there is no telemetry")
    return Cause(text="none found in the telemetry")


def _signs(own: _Readings, usual: _Readings, max_throttled: float) -> Iterator[Cause]:
    """The likely causes, the most direct first."""
    limit = _versus(own.power_limit, usual.power_limit, "W")
    temperature = _versus(own.temperature, usual.temperature, "degC")
    clock = _versus(own.clock, usual.clock, "Hz")
    capped, hot = own.power_limit < usual.power_limit, own.temperature >= usual.temperature + HOTTER
    if capped:
        yield _sign("a lower power limit", limit)
    if own.clock < SLOWER * usual.clock:
        if hot:
            yield _sign("hot and down-clocked", f"{temperature}, {clock}")
        elif own.power_cap > 0.5 and not capped:
            yield _sign("down-clocked at its usual power limit", clock)
        else:
            yield _sign("down-clocked", clock)
    elif hot and math.isnan(own.clock):
        yield _sign("hot", f"{temperature}; its clock was not read")
    for cause in telemetry.FAULTY:
        if (share := getattr(own, cause)) > max_throttled:
            name = cause.replace("_", " ")
            yield Cause(name, f"{name} for {share:.0%} of the time")
    if own.memory_clock < SLOWER * usual.memory_clock:
        yield _sign("a lower memory clock", _versus(own.memory_clock, usual.memory_clock, "Hz"))
    if own.foreign_load > 0:
        yield _sign("foreign load", "other processes used it during the run")
    if own.threads < usual.threads:
        yield _sign("fewer threads", f"{own.threads:.0f} instead of {usual.threads:.0f}")
    if own.pcie_width < usual.pcie_width:
        widths = f"x{own.pcie_width:.0f} instead of x{usual.pcie_width:.0f}"
        yield _sign("a narrower PCIe link", widths)
    if own.pcie_generation < usual.pcie_generation:
        links = f"gen {own.pcie_generation:.0f} instead of gen {usual.pcie_generation:.0f}"
        yield _sign("a slower PCIe link", links)
    if own.pcie_replays > 10 * usual.pcie_replays + 10:
        yield _sign("a noisy PCIe link", f"{own.pcie_replays:,.0f} replays in a run")


def _sign(topic: str, readings: str) -> Cause:
    return Cause(topic, display.aside(topic, readings))


def _versus(own: float, usual: float, unit: str) -> str:
    return f"{quantity(own, unit)} instead of {quantity(usual, unit)}"
