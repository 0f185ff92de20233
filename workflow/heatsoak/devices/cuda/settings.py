"""A GPU's power limit and clock, through NVML."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml as nvml

from heatsoak.devices.cuda.nvml import start
from heatsoak.devices.interface import GpuSetting
from heatsoak.host.changes import Forbidden, Unmet

_REFUSALS = (
    nvml.NVML_ERROR_NO_PERMISSION,
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_CLOCK_SETTING = 0x2  # among the reasons that hold a clock down
_LOOKS, _BETWEEN_LOOKS_S = 5, 0.1


@contextmanager
def _nvml(uuid: str) -> Iterator[Any]:
    try:
        yield start().nvmlDeviceGetHandleByUUID(uuid)
    except nvml.NVMLError as error:
        refused = error.value in _REFUSALS
        raise (Forbidden if refused else Unmet)(f"NVML says '{error}' for {uuid}") from error


class PowerLimit(GpuSetting):
    def __str__(self) -> str:
        return f"the power limit of {self.uuid}"

    def check(self, value: float) -> None:
        with _nvml(self.uuid) as gpu:
            low, high = nvml.nvmlDeviceGetPowerManagementLimitConstraints(gpu)
        self._require_within(value, low / 1e3, high / 1e3, "W")

    def read(self) -> float:
        with _nvml(self.uuid) as gpu:
            return float(nvml.nvmlDeviceGetPowerManagementLimit(gpu) / 1e3)

    def write(self, value: float) -> None:
        with _nvml(self.uuid) as gpu:
            nvml.nvmlDeviceSetPowerManagementLimit(gpu, round(value * 1e3))


class Clock(GpuSetting):
    def __str__(self) -> str:
        return f"the clock of {self.uuid}"

    def check(self, value: float) -> None:
        """The driver would take another clock in its place."""
        with _nvml(self.uuid) as gpu:
            memory = nvml.nvmlDeviceGetSupportedMemoryClocks(gpu)
            clocks = memory and nvml.nvmlDeviceGetSupportedGraphicsClocks(gpu, max(memory))
        if not clocks:
            return
        self._require_within(value, min(clocks), max(clocks), "MHz")
        if value not in clocks:
            below, above = max(x for x in clocks if x < value), min(x for x in clocks if x > value)
            raise Unmet(f"the nearest clocks that {self.uuid} has are {below} and {above} MHz")

    def is_locked(self) -> bool:
        """NVML has no call that reads a lock. It shows only while it holds the clock down."""
        with _nvml(self.uuid) as gpu:
            for _ in range(_LOOKS):  # a clock that is just changing is not locked
                if not _held_by_lock(gpu):
                    return False
                time.sleep(_BETWEEN_LOOKS_S)
        return True

    def read(self) -> None:
        with _nvml(self.uuid):
            return

    def write(self, value: float | None) -> None:
        with _nvml(self.uuid) as gpu:
            if value is None:
                nvml.nvmlDeviceResetGpuLockedClocks(gpu)
            else:
                nvml.nvmlDeviceSetGpuLockedClocks(gpu, round(value), round(value))


def _held_by_lock(gpu: Any) -> bool:
    """Application clocks give the same reason, but they are a separate setting."""
    if nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu) != _CLOCK_SETTING:
        return False
    application_mhz = None
    with suppress(nvml.NVMLError):  # CUDA 13 deprecates them
        application_mhz = nvml.nvmlDeviceGetApplicationsClock(gpu, nvml.NVML_CLOCK_GRAPHICS)
    return bool(nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_GRAPHICS) != application_mhz)
