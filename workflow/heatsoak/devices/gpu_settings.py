"""A GPU's power limit in watts and its clock in MHz, as settings for `host.changes`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pynvml as nvml

from heatsoak.devices.cuda.nvml import start
from heatsoak.devices.hip.smi import library as amdsmi
from heatsoak.errors import Unavailable
from heatsoak.host.changes import Forbidden, Unmet

_NVML_REFUSALS = (
    nvml.NVML_ERROR_NO_PERMISSION,
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_AMD_NOT_SUPPORTED, _AMD_NO_PERMISSION = 2, 10


@dataclass(frozen=True)
class GpuSetting(ABC):
    uuid: str
    pci_address: str

    @abstractmethod
    def read(self) -> float | None: ...

    @abstractmethod
    def write(self, value: Any) -> None: ...

    def check(self, value: float) -> None:  # noqa: B027
        """Raise Unmet if the GPU does not take this value, whoever sets it."""


def power_limit(vendor: str, uuid: str, pci_address: str) -> GpuSetting:
    return (_AmdPowerLimit if vendor == "AMD" else _NvidiaPowerLimit)(uuid, pci_address)


def clock(vendor: str, uuid: str, pci_address: str) -> GpuSetting:
    """It reads as None, since only the clock under load shows whether it is locked."""
    return (_AmdClock if vendor == "AMD" else _NvidiaClock)(uuid, pci_address)


def _check_range(uuid: str, value: float, low: float, high: float, unit: str) -> None:
    if not low <= value <= high:
        raise Unmet(f"{uuid} takes {low:g} to {high:g} {unit}")


@contextmanager
def _nvml(uuid: str) -> Iterator[Any]:
    try:
        yield start().nvmlDeviceGetHandleByUUID(uuid)
    except nvml.NVMLError as error:
        refused = error.value in _NVML_REFUSALS
        raise (Forbidden if refused else Unmet)(f"NVML says '{error}' for {uuid}") from error


class _NvidiaPowerLimit(GpuSetting):
    def __str__(self) -> str:
        return f"the power limit of {self.uuid}"

    def check(self, value: float) -> None:
        with _nvml(self.uuid) as gpu:
            low, high = nvml.nvmlDeviceGetPowerManagementLimitConstraints(gpu)
        _check_range(self.uuid, value, low / 1e3, high / 1e3, "W")

    def read(self) -> float:
        with _nvml(self.uuid) as gpu:
            return float(nvml.nvmlDeviceGetPowerManagementLimit(gpu) / 1e3)

    def write(self, value: float) -> None:
        with _nvml(self.uuid) as gpu:
            nvml.nvmlDeviceSetPowerManagementLimit(gpu, round(value * 1e3))


class _NvidiaClock(GpuSetting):
    def __str__(self) -> str:
        return f"the clock of {self.uuid}"

    def check(self, value: float) -> None:
        """The driver would take another clock in its place."""
        with _nvml(self.uuid) as gpu:
            memory = max(nvml.nvmlDeviceGetSupportedMemoryClocks(gpu))
            clocks = nvml.nvmlDeviceGetSupportedGraphicsClocks(gpu, memory)
        _check_range(self.uuid, value, min(clocks), max(clocks), "MHz")
        if value not in clocks:
            below, above = max(x for x in clocks if x < value), min(x for x in clocks if x > value)
            raise Unmet(f"the nearest clocks that {self.uuid} has are {below} and {above} MHz")

    def read(self) -> None:
        with _nvml(self.uuid):
            return

    def write(self, value: float | None) -> None:
        with _nvml(self.uuid) as gpu:
            if value is None:
                nvml.nvmlDeviceResetGpuLockedClocks(gpu)
            else:
                nvml.nvmlDeviceSetGpuLockedClocks(gpu, round(value), round(value))


@contextmanager
def _amdsmi(pci_address: str) -> Iterator[tuple[Any, Any]]:
    try:
        smi = amdsmi()
    except Unavailable as error:
        raise Unmet(str(error)) from error
    try:
        yield smi, smi.amdsmi_get_processor_handle_from_bdf(pci_address)
    except smi.AmdSmiLibraryException as error:
        refused = error.get_error_code() in (_AMD_NOT_SUPPORTED, _AMD_NO_PERMISSION)
        said = f"amdsmi says '{' '.join(str(error).split())}' for {pci_address}"
        raise (Forbidden if refused else Unmet)(said) from error


class _AmdPowerLimit(GpuSetting):
    def __str__(self) -> str:
        return f"the power limit of {self.uuid}"

    def _watts(self, key: str) -> float:
        with _amdsmi(self.pci_address) as (smi, gpu):
            return float(smi.amdsmi_get_power_cap_info(gpu)[key] / 1e6)

    def check(self, value: float) -> None:
        low, high = self._watts("min_power_cap"), self._watts("max_power_cap")
        _check_range(self.uuid, value, low, high, "W")

    def read(self) -> float:
        return self._watts("power_cap")

    def write(self, value: float) -> None:
        with _amdsmi(self.pci_address) as (smi, gpu):
            smi.amdsmi_set_power_cap(gpu, 0, round(value * 1e6))


class _AmdClock(GpuSetting):
    def __str__(self) -> str:
        return f"the clock of {self.uuid}"

    def read(self) -> None:
        with _amdsmi(self.pci_address):
            return

    def write(self, value: float | None) -> None:
        """Only the upper limit moves, since an Instinct's driver refuses two equal limits."""
        with _amdsmi(self.pci_address) as (smi, gpu):
            if value is None:
                smi.amdsmi_set_gpu_perf_level(gpu, smi.AmdSmiDevPerfLevel.AUTO)
            else:
                lowest = smi.amdsmi_get_clock_info(gpu, smi.AmdSmiClkType.GFX)["min_clk"]
                smi.amdsmi_set_gpu_clk_range(gpu, lowest, round(value), smi.AmdSmiClkType.GFX)
