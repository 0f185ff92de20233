"""An AMD GPU's settings, on a stand-in that behaves as the source of amdsmi and amdgpu does."""

import sys
from types import SimpleNamespace

import pytest
from fakes.hip import MI250X, MI300X
from fakes.smi import busy_answers

from heatsoak.config.models import Config
from heatsoak.devices import gpu_settings
from heatsoak.host.changes import Changes, Forbidden, Unmet
from heatsoak.measure.conditions import Settings
from heatsoak.measure.messages import LanePlan, LaneResult
from heatsoak.plan import points
from heatsoak.sampling.sensors import amd
from heatsoak.store.outcomes import Outcome

GPU = ("AMD", "a-uuid", "0000:c1:00.0")
INVALID, NOT_SUPPORTED, NO_PERMISSION = 1, 2, 10
UNTOUCHED = ("AUTO", [500, 2100])


class Refusal(Exception):
    def get_error_code(self):
        return self.args[0]


def require(condition, code):
    if not condition:
        raise Refusal(code)


class Amdsmi:
    """It counts microwatts and MHz. A value that the driver refuses is 'not supported'."""

    AmdSmiLibraryException = Refusal
    AmdSmiClkType = SimpleNamespace(GFX=0)

    def __init__(self):
        self.AmdSmiDevPerfLevel = {name: name for name in ("AUTO", "MANUAL")}
        self.cap, self.level, self.clocks, self.permitted = 750_000_000, "AUTO", [500, 2100], True

    def amdsmi_init(self):
        pass

    def amdsmi_get_lib_version(self):
        return {"major": 26, "minor": 0}

    def amdsmi_get_processor_handle_from_bdf(self, address):
        return {GPU[2]: "handle"}[address]

    def amdsmi_get_power_cap_info(self, handle):
        return {"power_cap": self.cap, "min_power_cap": 0, "max_power_cap": 750_000_000}

    def amdsmi_set_power_cap(self, handle, sensor, cap):
        require(self.permitted, NO_PERMISSION)
        self.cap = cap - cap % 10**6

    def amdsmi_get_clock_info(self, handle, kind):
        return dict(zip(("min_clk", "max_clk"), self.clocks, strict=True))

    def amdsmi_get_gpu_perf_level(self, handle):
        return f"AMDSMI_DEV_PERF_LEVEL_{self.level}"

    def amdsmi_set_gpu_perf_level(self, handle, level):
        require(self.permitted, NO_PERMISSION)
        self.level = level
        if level == "AUTO":
            self.clocks = [500, 2100]

    def _limit(self, handle, low, high):
        self.amdsmi_set_gpu_perf_level(handle, "MANUAL")
        require(500 <= low < high <= 2100, NOT_SUPPORTED)
        self.clocks = [low, high]


class Rocm6(Amdsmi):
    def amdsmi_set_gpu_clk_range(self, handle, low, high, kind):
        require(low < high, INVALID)
        self._limit(handle, low, high)


class Rocm10(Amdsmi):
    def amdsmi_set_gpu_clk_limit(self, handle, kind, end, mhz):
        assert kind == "sclk"
        low, high = self.clocks
        self._limit(handle, *{"min": (mhz, high), "max": (low, mhz)}[end])


@pytest.fixture(params=[Rocm6, Rocm10])
def smi(request, monkeypatch, tmp_path):
    monkeypatch.setenv("HEATSOAK_LOCK_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "amdsmi", found := request.param())
    return found


def test_a_limit_and_a_clock_are_set_and_restored(smi):
    with Changes() as changes:
        changes.make(gpu_settings.power_limit(*GPU), 500.0)
        changes.make(gpu_settings.clock(*GPU), 1500.0)
        assert (smi.cap, smi.clocks) == (500_000_000, [500, 1500])
    assert (smi.cap, (smi.level, smi.clocks)) == (750_000_000, UNTOUCHED)


def test_a_refusal_leaves_room_for_a_sites_command(smi):
    smi.permitted = False
    for setting in (gpu_settings.power_limit(*GPU), gpu_settings.clock(*GPU)):
        with pytest.raises(Forbidden):
            setting.write(600.0)


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        (gpu_settings.power_limit, 800, "takes 0 to 750 W"),
        (gpu_settings.power_limit, 400.5, "whole watts"),
        (gpu_settings.clock, 500, "takes 501 to 2100 MHz"),
        (gpu_settings.clock, 2200, "takes 501 to 2100 MHz"),
    ],
)
def test_a_value_that_the_driver_refuses_or_rounds_is_not_tried(smi, setting, value, reason):
    with pytest.raises(Unmet, match=reason):
        setting(*GPU).check(value)


def test_a_refused_clock_does_not_leave_the_gpu_on_manual(smi):
    with Changes() as changes, pytest.raises(Unmet):
        changes.make(gpu_settings.clock(*GPU), 2200.0)
    assert (smi.level, smi.clocks) == UNTOUCHED


def test_a_limit_that_cannot_be_read_is_not_changed(smi):
    smi.cap = 0
    with Changes() as changes, pytest.raises(Unmet, match="no power limit"):
        changes.make(gpu_settings.power_limit(*GPU), 500.0)
    assert smi.cap == 0


@pytest.mark.parametrize("level", ["AUTO", "MANUAL", "DETERMINISM"])
def test_any_level_but_auto_is_a_sites_lock(smi, level):
    smi.level = level
    assert gpu_settings.clock(*GPU).is_locked() == (level != "AUTO")


def limited(hip, tmp_path, model, gpus, loaded, **answers):
    """The GPUs whose power limit is written, with the facts that the real sensor gives."""
    vars(hip).update(model, gpus=gpus)
    hip.smi_answers = busy_answers(hip.chip) | answers
    caps = hip.smi_answers["get_power_cap_info"]
    hip.smi_answers["get_processor_handle_from_bdf"] = lambda address: int(address[6])
    hip.smi_answers["get_power_cap_info"] = lambda gpu: (
        caps(gpu) | {"min_power_cap": 0, "max_power_cap": 560 * 10**6}
    )
    facts = {name: x for sensor in amd.find(tmp_path) for name, x in sensor.facts.items()}
    entry = {"workload": "gemm", "device": "gpu", "power_limit": "400W"}
    (point,) = points.expand(Config(experiments={"e": entry}), slurm=False)
    made = []
    changes = SimpleNamespace(make=lambda setting, _: made.append(setting.uuid))
    lanes = [LaneResult(n, Outcome(f"gpu:{n}", device_id=f"amd-{n}")) for n in loaded]
    Settings(point.point, facts, changes).apply(LanePlan([lanes]))
    return made


def test_an_mi250x_gets_its_power_limit_through_its_first_die(hip, tmp_path):
    assert limited(hip, tmp_path, MI250X, 4, [0, 1, 3]) == ["amd-0", "amd-2"]


def test_no_limit_is_set_that_another_job_would_share(hip, tmp_path):
    with pytest.raises(Unmet, match="a die that this job does not have"):
        limited(hip, tmp_path, MI250X, 1, [0])
    with pytest.raises(Unmet, match="is a partition"):
        limited(hip, tmp_path, MI300X, 1, [0], get_gpu_compute_partition="CPX")
