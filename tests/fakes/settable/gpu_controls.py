"""NVML's power limit and clock, kept in files of the folder $GPU_CONTROLS.

These functions replace the binding's own, so no call that changes a setting reaches a driver.
GPU-N.watts and GPU-N.mhz hold what is set. With a file `forbidden`, a user may set nothing.
GPU-N.enforced and GPU-N.ceiling override what the sensors then read.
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


CALLS = {
    "GetHandleByUUID": lambda uuid: uuid,
    "GetComputeRunningProcesses": lambda gpu: [],
    "GetPowerManagementLimitConstraints": lambda gpu: [200_000, 700_000],
    "GetPowerManagementDefaultLimit": lambda gpu: 700_000,
    "GetPowerManagementLimit": milliwatts,
    "GetEnforcedPowerLimit": lambda gpu: get(gpu, "enforced", 0) * 1e3 or milliwatts(gpu),
    "SetPowerManagementLimit": lambda gpu, limit: put(gpu, "watts", limit / 1e3),
    "GetSupportedMemoryClocks": lambda gpu: [2619, 1593],
    "GetSupportedGraphicsClocks": lambda gpu, memory: list(range(345, 1981, 15)),
    "GetClockInfo": lambda gpu, kind: min(get(gpu, "mhz", 1980), get(gpu, "ceiling", 1980)),
    "SetGpuLockedClocks": lambda gpu, low, high: put(gpu, "mhz", high),
    "ResetGpuLockedClocks": lambda gpu: put(gpu, "mhz", 1980),
}


def install(replace=setattr):
    for name, call in CALLS.items():
        replace(nvml, f"nvmlDevice{name}", call)
