"""The names and units of what sensors read, the same for every vendor."""

from typing import Any

from heatsoak.store.traces import Channel

NETWORK = "network"
"""The category of the sensor `ports`. A job reads it only if its runs span nodes."""
# By category, the unit of each quantity. A name that ends in _ is followed by an idle state.
CATEGORIES: dict[str, dict[str, str]] = {
    "general": {
        "utilization": "%",
        "memory_utilization": "%",
        "sm_activity": "%",
        "tensor_activity": "%",
        "dram_activity": "%",
        "performance_state": "",
        "instructions_per_cycle": "",
        "interrupts": "",
        "system_management_interrupts": "1/s",
    },
    "clock": {
        "clock": "Hz",
        "effective_clock": "Hz",
        "memory_clock": "Hz",
        "sm_clock": "Hz",
        "soc_clock": "Hz",
        "tsc_clock": "Hz",
        "clock_limit": "Hz",
        "memory_clock_limit": "Hz",
        "auto_boost": "",
        "overdrive": "%",
        "memory_overdrive": "%",
        "throttle_reasons": "",
        "memory_throttle_reasons": "",
    },
    "power": {
        "power": "W",
        "power_instant": "W",
        "power_average": "W",
        "power_limit": "W",
        "power_profile": "",
        "energy": "J",
        "package_power_throttled": "%",
        "dram_power_throttled": "%",
    },
    "memory": {
        "memory_used": "B",
        "memory_free": "B",
        "swap_used": "B",
        "swap_free": "B",
        "pcie_generation": "",
        "pcie_width": "",
        "pcie_transfer_rate": "T/s",
        "pcie_tx": "B/s",
        "pcie_rx": "B/s",
        "nvlink_tx": "B/s",
        "nvlink_rx": "B/s",
    },
    "temperature": {
        "temperature": "degC",
        "core_temperature": "degC",
        "control_temperature": "degC",
        "memory_temperature": "degC",
        "hotspot_temperature": "degC",
        "global_temperature": "degC",
        **{f"hbm_{stack}_temperature": "degC" for stack in range(4)},
        "fan_speed": "%",
        "thermal_throttled": "%",
        "thermal_throttle_events": "",
    },
    "gfx": {
        "graphics_clock": "Hz",
        "graphics_actual_clock": "Hz",
        "graphics_asleep": "%",
        "graphics_busy": "%",
        "graphics_and_cpu_busy": "%",
    },
    "idle_state": {
        "idle_share_": "%",
        "idle_entries_": "1/s",
        "core_idle_share_": "%",
        "package_idle_share_": "%",
        "cpu_low_power_idle": "%",
        "package_low_power_idle": "%",
        "system_low_power_idle": "%",
        "all_cores_busy": "%",
        "any_core_busy": "%",
    },
    NETWORK: {
        "port_rate": "B/s",
        "rdma_sent": "B",
        "ip_sent": "B",
        "port_errors": "",
        "port_flaps": "",
    },
    "errors": {
        "ecc_corrected": "",
        "ecc_uncorrected": "",
        "remapped_rows": "",
        "remap_pending": "",
        "remap_failed": "",
        "retired_pages": "",
        "pcie_replays": "",
        "pcie_corrected": "",
        "pcie_nonfatal": "",
        "pcie_fatal": "",
        "nvlink_replays": "",
        "nvlink_crc_errors": "",
        "nvlink_recoveries": "",
        "xid": "",
    },
}
WITHIN_NODE = frozenset(CATEGORIES) - {NETWORK}
_NOT_COUNTS = {"remap_pending", "remap_failed", "xid"}  # two flags and a code
_COUNTERS = {"energy", "interrupts", "thermal_throttle_events", *CATEGORIES["errors"]} - _NOT_COUNTS
_COUNTERS |= CATEGORIES[NETWORK].keys() - {"port_rate"}
_KNOWN = {
    name: (category, unit) for category, units in CATEGORIES.items() for name, unit in units.items()
}

# NVML's bits, which `throttle_reasons` uses for every vendor.
THROTTLE_REASONS = {
    "idle": 0x1,
    "application_clocks": 0x2,
    "software_power_cap": 0x4,
    "hardware_slowdown": 0x8,
    "sync_boost": 0x10,
    "software_thermal": 0x20,
    "hardware_thermal": 0x40,
    "power_brake": 0x80,
    "display": 0x100,
}


def _entry(quantity: str) -> tuple[str, str] | None:
    families = (_KNOWN[name] for name in _KNOWN if name.endswith("_") and quantity.startswith(name))
    return _KNOWN.get(quantity) or next(families, None)


def category(quantity: str) -> str:
    """A quantity that only its own sensor knows is 'general'."""
    return (_entry(quantity) or ("general", ""))[0]


def wrong_unit(channel: Channel) -> str:
    """Why its readings cannot be used, if a plug-in gives a known quantity in another unit."""
    unit = (_entry(channel.quantity) or ("", channel.unit))[1]
    if unit == channel.unit:
        return ""
    return f"failed: {channel.quantity} must be in '{unit}', not in '{channel.unit}'"


def channel(device_id: str, quantity: str, source: str, **more: Any) -> Channel:
    """A channel with the unit and kind that its quantity always has."""
    if quantity in _COUNTERS:
        more["kind"] = "counter"
    if not (entry := _entry(quantity)):
        raise ValueError(f"{quantity} has no unit in CATEGORIES; add it, or use Channel itself")
    return Channel(device_id, quantity, entry[1], source=source, **more)
