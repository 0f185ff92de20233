"""NVML's power limit and clock, kept in files of the folder $GPU_CONTROLS.

These functions replace the binding's own, so no call that changes a setting reaches a driver.
GPU-N.watts and GPU-N.mhz hold what is set. With a file `forbidden`, a user may set nothing.
GPU-N.enforced and GPU-N.ceiling override what the sensors then read. GPU-N.application holds the
application clock, if the GPU has one.
"""

import os
from pathlib import Path

import pynvml as nvml


def file(gpu, suffix):
    uuid = gpu if isinstance(gpu, str) else nvml.nvmlDeviceGetUUID(gpu)
    return Path(os.environ["GPU_CONTROLS"], f"{uuid}.{suffix}")


def get(gpu, suffix, default):
    try:
        return float(file(gpu, suffix).read_text())
    except (FileNotFoundError, ValueError):
        return default


def put(gpu, suffix, value):
    if file(gpu, suffix).with_name("forbidden").exists():
        raise nvml.NVMLError(nvml.NVML_ERROR_NO_PERMISSION)
    file(gpu, suffix).write_text(f"{value:g}")


def milliwatts(gpu):
    return round(get(gpu, "watts", 700) * 1e3)


def clock(gpu, _):
    return min(get(gpu, name, 1980) for name in ("mhz", "ceiling", "application"))


def reasons(gpu):
    """A lock and an application clock give the same one."""
    return 0x2 if min(get(gpu, "mhz", 1980), get(gpu, "application", 1980)) < 1980 else 0x4


def application_clock(gpu, _):
    if not (mhz := get(gpu, "application", 0)):
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
    return mhz


CALLS = {
    "GetHandleByUUID": lambda uuid: uuid,
    "GetComputeRunningProcesses": lambda gpu: [],
    "GetMPSComputeRunningProcesses": lambda gpu: [],
    "GetPowerManagementLimitConstraints": lambda gpu: [200_000, 700_000],
    "GetPowerManagementDefaultLimit": lambda gpu: 700_000,
    "GetPowerManagementLimit": milliwatts,
    "GetEnforcedPowerLimit": lambda gpu: get(gpu, "enforced", 0) * 1e3 or milliwatts(gpu),
    "SetPowerManagementLimit": lambda gpu, limit: put(gpu, "watts", limit / 1e3),
    "GetSupportedMemoryClocks": lambda gpu: [2619, 1593],
    "GetSupportedGraphicsClocks": lambda gpu, memory: list(range(345, 1981, 15)),
    "GetClockInfo": clock,
    "GetCurrentClocksEventReasons": reasons,
    "GetApplicationsClock": application_clock,
    "SetGpuLockedClocks": lambda gpu, low, high: put(gpu, "mhz", high),
    "ResetGpuLockedClocks": lambda gpu: put(gpu, "mhz", 1980),
}


def install(replace=setattr):
    for name, call in CALLS.items():
        replace(nvml, f"nvmlDevice{name}", call)
