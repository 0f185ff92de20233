"""A device's clocks, temperatures, throttling and errors over a run's measured span."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heatsoak.store.facts import Fact, Facts, sensed_device
from heatsoak.store.outcomes import Outcome
from heatsoak.store.records import Record
from heatsoak.store.traces import module_of
from heatsoak.tables.samples import Series

# NVML's clock event reasons, which every sensor reports as `throttle_reasons`.
THROTTLES = {
    "power_cap": 0x4,
    "hardware_slowdown": 0x8,
    "thermal_slowdown": 0x20 | 0x40,
    "power_brake": 0x80,
}
_CLOCKS_SET = 0x2  # someone has set the application clocks
# A healthy GPU reaches its software power cap in a burn, so that is not a fault.
FAULTY = ("hardware_slowdown", "thermal_slowdown", "power_brake")
_FAULTY_BITS = sum(THROTTLES[cause] for cause in FAULTY)
ERROR_COUNTERS = ["ecc_corrected", "ecc_uncorrected", "remapped_rows", "retired_pages"]
ERROR_COUNTERS += ["pcie_nonfatal", "pcie_fatal", "nvlink_recoveries"]
# Faults that a GPU may have had since before the job. Each column, with its channel.
STANDING = {
    Facts.remap_failed.name: "remap_failed",
    Facts.remap_pending.name: "remap_pending",
    Facts.ecc_uncorrected_at_start.name: "ecc_uncorrected",
}
_GAUGES = ("clock", "memory_clock", "temperature", "power_limit", "pcie_width", "pcie_generation")
ACTIVITIES = ("sm_activity", "tensor_activity", "dram_activity")
_STATED: list[Fact[Any]] = [Facts.power_limit, Facts.power_default_limit, Facts.pcie_max_width]
_STATED += [Facts.clock_max, Facts.memory_clock_max]
_FEWEST_CLOCK_READINGS = 5
COLUMNS = (
    *_GAUGES,
    *ACTIVITIES,
    "clock_error",
    Facts.clock_max.name,
    Facts.memory_clock_max.name,
    "clocks_set",
    Facts.power_default_limit.name,
    "share_of_power_limit",
    "start_temperature",
    "peak_temperature",
    Facts.pcie_max_width.name,
    "pcie_replays",
    "throttled",
    "throttled_readings",
    *THROTTLES,
    Outcome.foreign_load.name,
    *STANDING,
)
Readings = Mapping[tuple[str, str], Series]


def summarise(record: Record, outcome: Outcome, readings: Readings) -> dict[str, float]:
    """Means of the gauges that were read, and the share of readings throttled by each cause."""
    device = sensed_device(record.facts, outcome.device_id or ("" if outcome.on_gpu else "cpu"))
    window = outcome.window
    span = (window.start, window.end) if window else (-math.inf, math.inf)

    def read(quantity: str, start: float = span[0]) -> NDArray[np.float64]:
        if (found := readings.get((device, quantity))) is None:
            return np.empty(0)
        values: NDArray[np.float64] = found.value[
            found.t.searchsorted(start) : found.t.searchsorted(span[1], "right")
        ]
        return values[~np.isnan(values)]

    facts = record.facts_of(device)
    stated = {x.name: facts[x] for x in _STATED} | {Outcome.foreign_load.name: outcome.foreign_load}
    row = {key: float(value) for key, value in stated.items() if isinstance(value, int | float)}
    for quantity in ACTIVITIES:
        # A reading is the mean since the one before, so the first includes time before the span.
        if (values := read(quantity)[1:]).size:
            row[quantity] = float(values.sum() / values.size)
    for quantity in _GAUGES:
        if (values := read(quantity)).size:
            # Take the highest of these: a link narrows when idle, and a mean would blur a limit.
            exact = quantity.startswith(("pcie", "power"))
            row[quantity] = float(values.max() if exact else values.sum() / values.size)
    if (clocks := read("clock")).size >= _FEWEST_CLOCK_READINGS and row["clock"]:
        # The standard error of the mean, as a fraction. What the clock did between two readings is
        # as uncertain as they are far apart.
        steps = clocks[1:] - clocks[:-1]
        row["clock_error"] = math.sqrt(steps @ steps / 2) / steps.size / row["clock"]
    # Where a module is measured, its own limit may hold a GPU below the GPU's.
    in_module = (module_of(device), "power") in readings
    if row.get("power_limit") and not in_module and (watts := read("power")).size:
        row["share_of_power_limit"] = float(watts.sum() / watts.size) / row["power_limit"]
    if "temperature" in row:
        row["start_temperature"] = float(read("temperature", -math.inf)[0])
        row["peak_temperature"] = float(read("temperature").max())
    if (replays := read("pcie_replays", -math.inf)).size:
        row["pcie_replays"] = rise(replays)
    for name, quantity in STANDING.items():
        if (found := readings.get((device, quantity))) is not None:
            # Take a counter's first reading, since `errors` has its rise. A flag counts any time.
            values = found.value[~np.isnan(found.value)]
            row[name] = float(values[: 1 if quantity in ERROR_COUNTERS else None].max(initial=0))
    if (masks := read("throttle_reasons").astype(np.int64)).size:
        for cause, bits in (
            *THROTTLES.items(),
            ("throttled", _FAULTY_BITS),
            ("clocks_set", _CLOCKS_SET),
        ):
            row[cause] = int(np.count_nonzero(masks & bits)) / masks.size
        row["throttled_readings"] = round(row["throttled"] * masks.size)
    return row


def errors(readings: Readings) -> Iterator[tuple[str, str, float, float]]:
    """Device, name, first reading and rise of each error counter, and of each kind of Xid."""
    for (device, quantity), found in readings.items():
        if quantity in ERROR_COUNTERS:
            values: NDArray[np.float64] = found.value[~np.isnan(found.value)]
            yield device, quantity, float(values[0]), rise(values)
        elif quantity == "xid":
            for xid, count in zip(
                *np.unique(found.value[found.value > 0], return_counts=True), strict=True
            ):
                yield device, xid_name(int(xid)), 0.0, float(count)


def xid_name(xid: int) -> str:
    """As the `errors` table names it."""
    return f"Xid {xid}"


def rise(values: NDArray[np.float64]) -> float:
    """The sum of its increases. A counter that falls was reset, and its errors still count."""
    return float(np.maximum(values[1:] - values[:-1], 0).sum())
