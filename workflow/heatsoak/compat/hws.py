"""A trace in the YAML layout of hws (SC-SGS/hardware_sampling), for scripts that read it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import yaml

from heatsoak import __version__
from heatsoak.sampling.sensors.quantities import CATEGORIES, THROTTLE_REASONS, category
from heatsoak.store.facts import CACHES, DECLARED, Fact, Facts
from heatsoak.store.outcomes import Phase
from heatsoak.store.records import Record
from heatsoak.store.traces import module_of
from heatsoak.tables.samples import Series, series

# For each of our units: hws's unit, and the conversion factor.
_UNITS = {
    "%": ("percentage", 1.0),
    "Hz": ("MHz", 1e-6),
    "degC": ("°C", 1.0),
    "T/s": ("MT/s", 1e-6),
    "bits": ("Bit", 1.0),
    "": ("int", 1.0),
}
_SECTIONS = {"gfx": "integrated_gpu", "idle_state": "idle_states"}
# hws's names, where they differ from ours.
_SAMPLED = {
    "utilization": "compute_utilization",
    "performance_state": "performance_level",
    "clock": "clock_frequency",
    "memory_clock": "memory_clock_frequency",
    "sm_clock": "sm_clock_frequency",
    "soc_clock": "socket_clock_frequency",
    "tsc_clock": "time_stamp_counter",
    "clock_limit": "frequency_limit_tdp",
    "memory_clock_limit": "memory_frequency_limit_tdp",
    "auto_boost": "auto_boosted_clock",
    "overdrive": "overdrive_level",
    "memory_overdrive": "memory_overdrive_level",
    "throttle_reasons": "throttle_reason",
    "memory_throttle_reasons": "memory_throttle_reason",
    "power": "power_usage",
    "energy": "power_total_energy_consumed",
    "package_power_throttled": "package_rapl_throttling",
    "dram_power_throttled": "dram_rapl_throttling",
    "swap_used": "swap_memory_used",
    "swap_free": "swap_memory_free",
    "pcie_generation": "pcie_link_generation",
    "pcie_width": "num_pcie_lanes",
    "pcie_transfer_rate": "pcie_link_transfer_rate",
    "fan_speed": "fan_speed_percentage",
    "thermal_throttled": "core_throttle_percentage",
    "graphics_clock": "graphics_frequency",
    "graphics_actual_clock": "average_graphics_frequency",
    "graphics_asleep": "graphics_render_state",
    "graphics_busy": "gpu_state_c0",
    "graphics_and_cpu_busy": "cpu_works_for_gpu",
    "all_cores_busy": "all_cpus_state_c0",
    "any_core_busy": "any_cpu_state_c0",
    "cpu_low_power_idle": "lower_power_idle_state",
    "system_low_power_idle": "system_lower_power_idle_state",
    "package_low_power_idle": "package_lower_power_idle_state",
}
_OF_CPU = {"effective_clock": "clock_frequency", "clock": "average_non_idle_clock_frequency"}
_IDLE = {
    "idle_entries_POLL": "polling_state",
    "idle_share_POLL": "polling_percentage",
    "idle_entries_C": "idle_state_{}",
    "idle_share_C": "idle_state_{}_percentage",
    "core_idle_share_C": "cpu_idle_state_{}_percentage",
    "package_idle_share_C": "package_idle_state_{}_percentage",
}
# By section, the facts that hws has. Each has its name there, or "" if that is ours.
_FACTS: dict[str, dict[Fact[Any], str]] = {
    "general": {
        Facts.architecture: "",
        Facts.byte_order: "",
        Facts.vendor: "vendor_id",
        Facts.vendor_id: "",  # AMD's and Intel's own, which hws prefers
        Facts.model: "name",
        Facts.flags: "",
        Facts.persistence_mode: "",
        **{x: f"num_{x.name}" for x in (Facts.cores, Facts.threads, Facts.sockets)},
        Facts.threads_per_eu: "num_threads_per_eu",
        **dict.fromkeys([Facts.threads_per_core, Facts.cores_per_socket, Facts.numa_nodes], ""),
        Facts.eu_simd_width: "",
    },
    "clock": {
        Facts.turbo: "auto_boosted_clock_enabled",
        Facts.clocks_mhz: "available_clock_frequencies",
        Facts.memory_clocks_mhz: "available_memory_clock_frequencies",
        Facts.clock_min: "clock_frequency_min",
        Facts.clock_max: "clock_frequency_max",
        Facts.memory_clock_min: "memory_clock_frequency_min",
        Facts.memory_clock_max: "memory_clock_frequency_max",
        Facts.sm_clock_max: "sm_clock_frequency_max",
        Facts.soc_clock_min: "socket_clock_frequency_min",
        Facts.soc_clock_max: "socket_clock_frequency_max",
    },
    "power": {
        Facts.power_management_limit: "",
        Facts.power_limit: "power_enforced_limit",
        Facts.power_management: "power_management_mode",
    },
    "memory": {
        **{CACHES[level]: f"cache_size_{level}" for level in ("L1d", "L1i", "L2", "L3")},
        **dict.fromkeys([Facts.memory_total, Facts.visible_memory_total], ""),
        Facts.swap_total: "swap_memory_total",
        Facts.memory_bus_width: "",
        Facts.memory_channels: "memory_num_channels",
        Facts.memory_location: "",
        Facts.pcie_max_generation: "pcie_link_generation_max",
        Facts.pcie_min_width: "num_pcie_lanes_min",
        Facts.pcie_max_width: "num_pcie_lanes_max",
        Facts.pcie_min_transfer_rate: "pcie_link_transfer_rate_min",
        Facts.pcie_max_transfer_rate: "pcie_link_transfer_rate_max",
    },
    "temperature": {
        Facts.fans: "num_fans",
        **dict.fromkeys([Facts.fan_speed_min, Facts.fan_speed_max], ""),
        **{each: "" for each in DECLARED.values() if each.unit == "degC"},
    },
}
# Domains that hws lists as metrics of a device: by the start of their id, section and name.
_DOMAINS = {
    "cores:": ("power", "core_power"),
    "dram:": ("power", "dram_power"),
    "uncore:": ("integrated_gpu", "graphics_power"),
}


def as_yaml(record: Record, events: Sequence[Phase], categories: Sequence[str]) -> str:
    found = series(record)
    sampled = {device_id for device_id, _ in found}
    devices = [
        each for each in record.facts if each in sampled and Facts.model.name in record.facts[each]
    ]
    unwanted = CATEGORIES.keys() - categories  # facts are read whatever the categories
    documents = (_document(record, events, found, device_id) for device_id in devices)
    return "".join(
        yaml.safe_dump(
            head, explicit_start=True, sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        + "".join(_lines({key: body[key] for key in body if key not in unwanted}))
        for head, body in documents
    )


def _lines(body: dict[str, Any], indent: str = "") -> Iterator[str]:
    """JSON's lists are YAML too, and PyYAML would take seconds for each minute of a large node."""
    for key, value in body.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:\n"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{key}: {json.dumps(value, ensure_ascii=False)}\n"


def _document(
    record: Record, events: Sequence[Phase], found: dict[tuple[str, str], Series], device_id: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header, which names the device and the run, and the body with the metrics."""
    assert record.started
    own = {quantity: each for (device, quantity), each in found.items() if device == device_id}
    interval_s = record.trace.interval_s
    # hws has one time axis, so a slower channel repeats its last reading.
    ticking = min(own.values(), key=lambda s: (abs(s.channel.period_s - interval_s), -len(s.t)))
    times = ticking.t[ticking.t >= 0]
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for section, name, unit, fact in _facts(record.facts_of(device_id)):
        sections[section][name] = _metric(unit, fact)
    for section, name, unit, values in _sampled(record, found, device_id, times):
        sections[section][name] = _metric(unit, values)
    if "throttle_reasons" in own:
        masks = sections["clock"]["throttle_reason"]["values"]
        sections["clock"]["throttle_reason"]["unit"] = "bitmask"
        sections["clock"]["throttle_reason_string"] = _metric("string", list(map(_causes, masks)))
    head = {
        "device_identification": _identify(record, device_id),
        "version": f"heatsoak {__version__}",
        "host": record.host,
        "device_id": device_id,
        "start_time": record.started.strftime("%Y-%m-%d %H:%M:%S"),
        "events": {
            "time_points": _metric("s", [round(each.start, 3) for each in events]),
            "names": [each.name for each in events],
        },
        "sampling_interval": _metric("ms", _plain(interval_s * 1e3)),
    }
    return head, {"time_points": _metric("s", times.round(3).tolist()), **sections}


def _identify(record: Record, device_id: str) -> str:
    if device_id == "cpu":
        return "cpu_device"
    sensors = {each.device_id: each.sensor for each in record.trace.channels}
    vendor, address = sensors[device_id], record.facts_of(device_id).pci_address
    if vendor == "nvidia" and address:
        _, bus, device = address.partition(".")[0].split(":")
        return f"gpu_nvidia_device_{int(device, 16)}_{int(bus, 16)}"
    alike = [each for each in record.facts if sensors.get(each) == vendor]
    return f"gpu_{vendor}_device_{alike.index(device_id)}"


def _facts(facts: Facts) -> Iterator[tuple[str, str, str, Any]]:
    for section, entries in _FACTS.items():
        for fact, renamed in entries.items():
            name, value = renamed or fact.name, facts[fact]
            if value is None:
                continue
            if fact is Facts.flags:
                yield section, name, "string", str(value).split()
            elif fact in (Facts.clocks_mhz, Facts.memory_clocks_mhz):
                yield section, name, "MHz", [_plain(float(each)) for each in str(value).split()]
            elif isinstance(value, str | bool):
                yield section, name, "string" if isinstance(value, str) else "bool", value
            else:
                yield section, name, fact.unit, value


def _sampled(
    record: Record, found: dict[tuple[str, str], Series], device_id: str, times: Any
) -> Iterator[tuple[str, str, str, Any]]:
    def of(start: str, quantity: str) -> list[Series]:
        return [s for (device, q), s in found.items() if device.startswith(start) and q == quantity]

    for (device, quantity), each in found.items():
        if device == device_id and quantity not in ("energy", "xid"):
            section, unit, values = category(quantity), each.channel.unit, _held(each, times)
            # hws gives the counts of one interval.
            if quantity == "interrupts":
                values = np.diff(np.interp(times, each.t, each.value), prepend=np.nan).round()
            elif unit == "1/s":
                unit, values = "", (values * np.diff(times, prepend=0)).round()
            section = "general" if quantity.endswith("POLL") else _SECTIONS.get(section, section)
            yield section, _name(quantity, device_id), unit, values
    if device_id == "cpu":
        meters = of("socket:", "energy")
        domains = {place: of(start, "power") for start, place in _DOMAINS.items()}
    else:
        # NVML's counter is read seldom, and its power samples are the finer record.
        meter = found.get((device_id, "power")) or found.get((device_id, "energy"))
        meters = [meter] if meter else []
        wider = record.facts_of(device_id).power_domain or module_of(device_id)
        system = found.get((wider, "power")) if wider != device_id else None
        domains = {("power", "system_power_usage"): [system] if system else []}
    if meters:
        yield "power", _SAMPLED["energy"], "J", sum(_joules(each, times) for each in meters)
    for (section, name), parts in domains.items():
        if parts:
            yield section, name, "W", sum(_held(each, times) for each in parts)


def _name(quantity: str, device_id: str) -> str:
    for start, pattern in _IDLE.items():
        if quantity.startswith(start):
            return pattern.format(quantity.removeprefix(start))
    return (_SAMPLED | _OF_CPU if device_id == "cpu" else _SAMPLED).get(quantity, quantity)


def _held(found: Series, times: Any) -> Any:
    """The newest reading at each tick. The channels of one tick are read a moment apart."""
    newest = np.searchsorted(found.t, times + min(found.channel.period_s / 2, 0.005), "right")
    return np.concatenate([[np.nan], found.value])[newest]


def _joules(found: Series, times: Any) -> Any:
    """The energy since the start. It is NaN after a gap in the power or a counter's restart."""
    if found.channel.kind == "counter":
        t, value = (each[np.isfinite(found.value)] for each in (found.t, found.value))
        grown = np.diff(value)
        grown[grown < 0] = np.nan
    else:
        t, steps_s = found.t, np.diff(found.t)
        grown = np.where(steps_s > found.channel.gap_s, np.nan, found.value[1:] * steps_s)
    total = np.concatenate([[0], np.cumsum(np.where(t[1:] < 0, 0, grown))])
    return np.interp(times, t, total) - np.interp(0, t, total)


@cache
def _causes(mask: int | None) -> str | None:
    if mask is None:
        return None
    return "|".join(cause for cause, bit in THROTTLE_REASONS.items() if mask & bit) or "None"


def _metric(unit: str, values: Any) -> dict[str, Any]:
    unit, factor = _UNITS.get(unit, (unit, 1.0))
    if isinstance(values, np.ndarray):
        distinct, places = np.unique(values * factor, return_inverse=True)  # most are repeats
        values = np.array(list(map(_plain, distinct.tolist())), object)[places].tolist()
    elif isinstance(values, int | float) and not isinstance(values, bool):
        values = _plain(values * factor)
    return {"unit": unit, "values": values}


def _plain(value: float) -> float | int | None:
    value = round(value, 4)  # a smaller one would get an exponent, which PyYAML reads as text
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else value
