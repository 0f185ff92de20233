"""A GPU's power limit and clock, through amdsmi."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from heatsoak.devices.hip.smi import UNSET
from heatsoak.devices.hip.smi import library as amdsmi
from heatsoak.devices.interface import GpuSetting
from heatsoak.errors import Unavailable
from heatsoak.host.changes import Forbidden, Unmet

_NOT_SUPPORTED, _NO_PERMISSION = 2, 10


@contextmanager
def _amdsmi(pci_address: str) -> Iterator[tuple[Any, Any]]:
    try:
        smi = amdsmi()
    except Unavailable as error:
        raise Unmet(str(error)) from error
    try:
        yield smi, smi.amdsmi_get_processor_handle_from_bdf(pci_address)
    except smi.AmdSmiLibraryException as error:
        refused = error.get_error_code() in (_NOT_SUPPORTED, _NO_PERMISSION)
        said = f"amdsmi says '{' '.join(str(error).split())}' for {pci_address}"
        raise (Forbidden if refused else Unmet)(said) from error


class PowerLimit(GpuSetting):
    def __str__(self) -> str:
        return f"the power limit of {self.uuid}"

    def _watts(self, key: str) -> float:
        with _amdsmi(self.pci_address) as (smi, gpu):
            limits = smi.amdsmi_get_power_cap_info(gpu)
        if not limits["power_cap"]:  # the call succeeds if any one of its limits could be read
            raise Unmet(f"amdsmi gives no power limit for {self.uuid}")
        return float(limits[key] / 1e6)

    def check(self, value: float) -> None:
        low, high = self._watts("min_power_cap"), self._watts("max_power_cap")
        self._require_within(value, low, high, "W")
        if value % 1:  # the driver would round it down
            raise Unmet(f"{self.uuid} takes only whole watts")

    def read(self) -> float:
        return self._watts("power_cap")

    def write(self, value: float) -> None:
        with _amdsmi(self.pci_address) as (smi, gpu):
            smi.amdsmi_set_power_cap(gpu, 0, round(value * 1e6))


class Clock(GpuSetting):
    def __str__(self) -> str:
        return f"the clock of {self.uuid}"

    def _range(self) -> tuple[int, int]:
        """The limits that are set now. They are the GPU's own unless its clock is locked."""
        with _amdsmi(self.pci_address) as (smi, gpu):
            found = smi.amdsmi_get_clock_info(gpu, smi.AmdSmiClkType.GFX)
        low, high = found["min_clk"], found["max_clk"]
        if low in UNSET or high in UNSET:
            raise Forbidden(f"amdsmi gives no range of clocks for {self.uuid}")
        return low, high

    def check(self, value: float) -> None:
        """Only the upper limit moves, since an Instinct's driver refuses two equal limits."""
        if not self.is_locked():
            low, high = self._range()
            self._require_within(value, low + 1, high, "MHz")

    def is_locked(self) -> bool:
        with _amdsmi(self.pci_address) as (smi, gpu):
            return bool(smi.amdsmi_get_gpu_perf_level(gpu) != "AMDSMI_DEV_PERF_LEVEL_AUTO")

    def read(self) -> None:
        with _amdsmi(self.pci_address):
            return

    def write(self, value: float | None) -> None:
        if value is None:
            self._set_level("AUTO")  # this also resets the limits
            return
        low, _ = self._range()
        self._set_level("MANUAL")
        try:
            self._set_range(low, round(value))
        except Forbidden as error:  # the level has changed, so it must still be restored
            raise Unmet(str(error)) from error

    def _set_level(self, name: str) -> None:
        with _amdsmi(self.pci_address) as (smi, gpu):
            smi.amdsmi_set_gpu_perf_level(gpu, smi.AmdSmiDevPerfLevel[name])

    def _set_range(self, low: int, high: int) -> None:
        with _amdsmi(self.pci_address) as (smi, gpu):
            if hasattr(smi, "amdsmi_set_gpu_clk_range"):  # ROCm 6.2 has only this, and 10 lacks it
                smi.amdsmi_set_gpu_clk_range(gpu, low, high, smi.AmdSmiClkType.GFX)
            else:
                smi.amdsmi_set_gpu_clk_limit(gpu, "sclk", "min", low)
                smi.amdsmi_set_gpu_clk_limit(gpu, "sclk", "max", high)
