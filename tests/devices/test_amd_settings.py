import sys
from types import SimpleNamespace

import pytest

from heatsoak.devices import gpu_settings
from heatsoak.host.changes import Changes, Forbidden, Unmet

GPU = ("AMD", "a-uuid", "0000:c1:00.0")


class Refusal(Exception):
    def get_error_code(self):
        return 10  # AMDSMI_STATUS_NO_PERM


class Amdsmi:
    """It counts microwatts and MHz, as the library does."""

    AmdSmiLibraryException = Refusal
    AmdSmiClkType, AmdSmiDevPerfLevel = SimpleNamespace(GFX=0), SimpleNamespace(AUTO=0)
    cap, clocks, permitted = 750_000_000, None, True

    def amdsmi_init(self):
        pass

    def amdsmi_get_lib_version(self):
        return {"major": 26, "minor": 0}

    def amdsmi_get_processor_handle_from_bdf(self, address):
        return {GPU[2]: "handle"}[address]

    def amdsmi_get_power_cap_info(self, handle):
        return {"power_cap": self.cap, "min_power_cap": 0, "max_power_cap": 750_000_000}

    def amdsmi_set_power_cap(self, handle, sensor, cap):
        if not self.permitted:
            raise Refusal
        self.cap = cap

    def amdsmi_get_clock_info(self, handle, kind):
        return {"min_clk": 500}

    def amdsmi_set_gpu_clk_range(self, handle, low, high, kind):
        self.clocks = low, high

    def amdsmi_set_gpu_perf_level(self, handle, level):
        self.clocks = None


@pytest.fixture
def smi(monkeypatch, tmp_path):
    monkeypatch.setenv("HEATSOAK_LOCK_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "amdsmi", found := Amdsmi())
    return found


def test_a_limit_and_a_clock_are_set_and_restored(smi):
    with Changes() as changes:
        changes.make(gpu_settings.power_limit(*GPU), 500.0)
        changes.make(gpu_settings.clock(*GPU), 1500.0)
        assert (smi.cap, smi.clocks) == (500_000_000, (500, 1500))
    assert (smi.cap, smi.clocks) == (750_000_000, None)


def test_a_refusal_leaves_room_for_a_sites_command_and_a_wrong_value_does_not(smi):
    smi.permitted = False
    with pytest.raises(Forbidden):
        gpu_settings.power_limit(*GPU).write(500.0)
    with pytest.raises(Unmet, match="takes 0 to 750 W"):
        gpu_settings.power_limit(*GPU).check(800.0)
