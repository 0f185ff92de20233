"""A GPU's power limit and clock, through amdsmi."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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
            return float(smi.amdsmi_get_power_cap_info(gpu)[key] / 1e6)

    def check(self, value: float) -> None:
        low, high = self._watts("min_power_cap"), self._watts("max_power_cap")
        self._require_within(value, low, high, "W")

    def read(self) -> float:
        return self._watts("power_cap")

    def write(self, value: float) -> None:
        with _amdsmi(self.pci_address) as (smi, gpu):
            smi.amdsmi_set_power_cap(gpu, 0, round(value * 1e6))


class Clock(GpuSetting):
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
