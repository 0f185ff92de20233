import os
import subprocess
import sys
from ctypes import Structure, c_double, c_int32, c_ubyte, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import pytest
from fakes.probes import read
from support.known import compiled

from heatsoak.errors import Unavailable
from heatsoak.sampling.sensors import amd, intel

MI100, MI250, MI300X = "0x738c", "0x7408", "0x74a1"


class Amdsmi:
    """A GPU for each handle. The second, if it is an MI250's, is a die with no power of its own."""

    class AmdSmiLibraryException(Exception):
        def get_error_code(self):
            return self.args[0]

    AmdSmiClkType = SimpleNamespace(GFX=2100, MEM=1300, SOC=1000)
    AmdSmiMemoryType = SimpleNamespace(VRAM=1, VIS_VRAM=2)
    AmdSmiTemperatureMetric = SimpleNamespace(CURRENT=0, MIN=-50, MAX=40)
    AmdSmiTemperatureType = SimpleNamespace(
        EDGE=None, HOTSPOT=60, VRAM=50, **{f"HBM_{n}": 51 + n for n in range(4)}
    )

    def __init__(self, chip, changed):
        self.chip, self.changed, self.capped = chip, changed, 0

    def amdsmi_init(self):
        pass

    def amdsmi_get_processor_handles(self):
        return self.changed.get("handles", [0, 1])

    def amdsmi_get_lib_version(self):
        return self.changed.get("version", {"major": 26, "minor": 0})

    def amdsmi_get_temp_metric(self, handle, kind, metric):
        if kind is None:
            raise self.AmdSmiLibraryException(2)
        return kind + metric

    def __getattr__(self, name):
        def call(handle, kind=None):
            powered = not (handle % 2 and self.chip == MI250)
            answers = {
                "gpu_device_uuid": f"amd-{handle}",
                "gpu_asic_info": {"device_id": self.chip},
                "gpu_device_bdf": f"0000:0{handle}:00.0",
                "gpu_ecc_enabled": 0x3,
                "gpu_total_ecc_count": {"correctable_count": 0},
                "power_info": {
                    "current_socket_power": 550 * powered,
                    "average_socket_power": "N/A",
                },
                "energy_count": {"energy_accumulator": 10**8 * powered, "counter_resolution": 15.3},
                "power_cap_info": {"power_cap": 750_000_000},
                "clock_info": {"clk": kind, "max_clk": 0xFFFFFFFF},
                "gpu_perf_level": "AMDSMI_DEV_PERF_LEVEL_HIGH",
                "gpu_fan_speed": 51,
                "gpu_fan_speed_max": 255,
                "gpu_metrics_info": {"ppt_residency_acc": self.capped, "hbm_thm_residency_acc": 9},
                "pcie_info": {
                    "pcie_metric": {"pcie_speed": 16000},
                    "pcie_static": {"max_pcie_speed": 32},
                },
            } | self.changed
            if name.removeprefix("amdsmi_get_") not in answers:
                raise self.AmdSmiLibraryException(10)
            return answers[name.removeprefix("amdsmi_get_")]

        return call


def amd_gpus(monkeypatch, chip, root=Path("/nonexistent"), **changed):
    monkeypatch.setitem(sys.modules, "amdsmi", Amdsmi(chip, changed))
    for name in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    return list(amd.find(root))


def test_amd_units(monkeypatch):
    gpu, _ = amd_gpus(monkeypatch, MI300X)
    read([gpu])
    sys.modules["amdsmi"].capped += 1
    values = {quantity: value for (_, quantity), value in read([gpu]).items()}
    expected = {"power": 550, "energy": 1530, "power_limit": 750, "clock": 2.1e9, "fan_speed": 20}
    expected |= {"temperature": 60, "hbm_3_temperature": 54, "performance_state": 2}
    expected |= {"ecc_corrected": 0}
    expected |= {"throttle_reasons": 0x4, "pcie_generation": 4, "pcie_transfer_rate": 16e9}
    assert {key: values[key] for key in expected} == pytest.approx(expected)
    assert values["power_average"].startswith("unsupported")
    assert values["utilization"].startswith("forbidden")
    facts = gpu.facts["amd-0"]
    assert (facts["pcie_max_generation"], facts["clock_max"], facts["temperature_max"]) == (
        5,
        None,
        100,
    )


@pytest.mark.parametrize(
    ("level", "highest"), [("AUTO", (1e9, 1e9)), ("DETERMINISM", (2.1e9, 1.3e9))]
)
def test_a_lowered_limit_is_not_an_amd_gpus_highest_clock(monkeypatch, level, highest):
    state = {"gpu_perf_level": f"AMDSMI_DEV_PERF_LEVEL_{level}", "clock_info": {"max_clk": 1000}}
    facts = amd_gpus(monkeypatch, MI300X, **state)[0].facts["amd-0"]
    assert (facts["clock_max"], facts["memory_clock_max"]) == highest


@pytest.mark.parametrize(
    ("statuses", "pending", "failed"),
    [([], False, False), ([0, 1], True, False), ([2], False, True)],
)
def test_amd_memory_faults(monkeypatch, statuses, pending, failed):
    gpu, _ = amd_gpus(
        monkeypatch,
        MI300X,
        gpu_bad_page_info=[{"status": status} for status in statuses],
        gpu_total_ecc_count={"uncorrectable_count": 3},
    )
    expected = {"remap_pending": pending, "remap_failed": failed}
    assert {key: read([gpu])["amd-0", key] for key in expected} == expected
    expected |= {"ecc_uncorrected_at_start": 3, "kind": "gpu", "vendor": "AMD"}
    assert {key: gpu.facts["amd-0"][key] for key in expected} == expected


def test_an_mi250_is_one_domain_and_neither_die_claims_it(monkeypatch):
    gpus = amd_gpus(monkeypatch, MI250)
    assert domains(gpus) == {"card:amd-0": "gpu"}


@pytest.mark.parametrize(
    ("handles", "read_from", "lacking"),
    [([1], [], [1]), ([1, 2], [2], [1]), ([0, 3], [0], [3]), ([0, 1, 2, 3], [0, 2], [])],
)
def test_a_second_die_without_its_first_is_an_unreadable_domain(
    monkeypatch, tree, handles, read_from, lacking
):
    root = tree({f"sys/bus/pci/drivers/amdgpu/0000:0{n}:00.0/device": MI250 for n in range(4)})
    gpus = amd_gpus(monkeypatch, MI250, root, handles=handles)
    watts = {name: read(gpus)[name, "power"] for name in domains(gpus)}
    assert {
        name: value if value == 550 else "second die" in value for name, value in watts.items()
    } == {
        **{f"card:amd-{n}": 550 for n in read_from},
        **{f"card:amd-{n}": True for n in lacking},
    }


def test_choosing_a_second_die_samples_its_cards_power(monkeypatch):
    chosen = [gpu for gpu in amd_gpus(monkeypatch, MI250) if "amd-1" in gpu.names]
    assert domains(chosen) == {"card:amd-0": "gpu"}


def test_amdsmi_before_rocm_6_2_is_refused(monkeypatch, tree):
    root = tree({"sys/bus/pci/drivers/amdgpu/0000:c1:00.0/device": MI300X})
    for year, major in ((23, 4), (24, 5)):
        old = amd_gpus(monkeypatch, MI300X, root, version={"year": year, "major": major})
        (reason,) = read(old).values()
        assert f"{year}.{major} is too old; load ROCm 6.2" in reason
    oldest = amd_gpus(monkeypatch, MI300X, root, version={"year": 24, "major": 6, "minor": 2})
    assert read(oldest)["amd-0", "power"] == 550


def domains(gpus):
    channels = [each for gpu in gpus for probe in gpu.probes for each in probe.channels]
    return {each.device_id: each.part for each in channels if each.part}


@pytest.mark.parametrize(
    ("chip", "changed", "quantity"),
    [
        (MI300X, {"clock_info": {"clk": 0xFFFF}}, "clock"),
        (MI300X, {"power_cap_info": {"power_cap": 0}}, "power_limit"),
        (MI300X, {"gpu_ecc_enabled": 0}, "ecc_corrected"),
        (MI300X, {"energy_count": {"power": 2**64 - 1, "counter_resolution": 15.3}}, "energy"),
        (MI100, {}, "energy"),
        (MI250, {"pcie_info": {"pcie_metric": {"pcie_speed": 15300}}}, "pcie_transfer_rate"),
    ],
)
def test_what_amdsmi_gives_for_no_reading_is_none(monkeypatch, chip, changed, quantity):
    assert read(amd_gpus(monkeypatch, chip, **changed))["amd-0", quantity].startswith("unsupported")


@pytest.mark.parametrize(
    ("vendor", "binding", "driver"), [(amd, "amdsmi", "amdgpu"), (intel, "pyzes", "i915")]
)
def test_a_total_can_name_a_gpu_whose_binding_is_missing(
    monkeypatch, tree, vendor, binding, driver
):
    monkeypatch.setitem(sys.modules, binding, None)
    drivers = "sys/bus/pci/drivers"
    with pytest.raises(Unavailable, match="extra"):
        list(vendor.find(tree({f"{drivers}/i915/0000:00:02.0/vendor": 0})))
    gpus = list(vendor.find(tree({f"{drivers}/{driver}/0000:c1:00.0/vendor": 0})))
    assert domains(gpus) == {"gpu@0000:c1:00.0": "gpu"}
    assert "extra" in read(gpus)["gpu@0000:c1:00.0", "power"]


def test_amd_partitions_count_once_and_cards_without_a_serial_apart(monkeypatch):
    parts = amd_gpus(monkeypatch, MI300X, gpu_device_bdf="0000:01:00.0")
    assert list(domains(parts)) == ["card:amd-0"]
    assert list(domains(amd_gpus(monkeypatch, MI300X, gpu_device_uuid="x"))) == ["x", "x-1"]


def test_a_total_can_name_an_amd_gpu_that_does_not_answer(monkeypatch):
    assert list(domains(amd_gpus(monkeypatch, MI300X, gpu_device_uuid="N/A"))) == [
        "amdsmi:0",
        "amdsmi:1",
    ]


def struct(**fields):
    return type("Struct", (Structure,), {"_fields_": list(fields.items())})


class Pyzes:
    """A card with two tiles. Handles 1 and 2 are the tiles' parts, and 3 is the card's own."""

    speed = struct(gen=c_int32, width=c_int32)
    core = struct(
        uuid=struct(id=c_ubyte * 16),
        **dict.fromkeys(("vendorId", "flags", "numThreadsPerEU", "physicalEUSimdWidth"), c_int32),
    )
    numbers = dict.fromkeys(
        ("stype", "type", "onSubdevice", "throttleReasons", "level", "limit"), c_int32
    )
    numbers |= {"pNext": c_void_p, "domain": c_int32, "subdeviceId": c_int32}
    numbers |= dict.fromkeys(("min", "max", "actual", "tdp", "maxTemperature"), c_double)
    numbers |= dict.fromkeys(("energy", "timestamp", "activeTime", "size", "free"), c_uint64)
    numbers |= dict.fromkeys(("physicalSize", "busWidth", "numChannels", "location"), c_int32)
    Struct = struct(core=core, speed=speed, **numbers)
    Struct.modelName = Struct.driverVersion = b"Max 1550"
    seconds = flags = 0
    powers = ((0, 2), (1, 2), (None, 1))  # each domain's tile, and 1 for a card or 2 for a package

    def __getattr__(self, name):
        if name.endswith("_handle_t"):
            return type(name, (c_void_p,), {})
        if name.startswith("zes_"):
            return self.Struct
        return 1 if name.startswith("ZES_") else lambda *given: self.call(name[3:], *given) or 0

    def call(self, name, *given):
        if name == "Init":
            return None
        if name in ("DevicePciGetProperties", "FrequencyGetAvailableClocks"):
            return 0x78000003
        if name == "PowerGetLimitsExt":
            given[1]._obj.value = 2
            for limit, both in zip(given[2] or [], [(3, 900_000), (1, 600_000)], strict=False):
                limit.level, limit.limit = both
            return None
        if "Enum" in name or name in ("DriverGet", "DeviceGet"):
            given[-2]._obj.value = (
                len(self.powers) if "Power" in name else 2 if "Enum" in name else 1
            )
            for place in range(len(given[-1] or [])):
                assert given[-1]._type_ is not c_void_p  # the binding takes only its own handles
                given[-1][place] = place + 1
            return None
        return self.fill(name, given[0].value, given[1]._obj)

    def fill(self, name, handle, out):
        now_us = self.seconds * 10**6
        fields = {
            "TemperatureGetProperties": {"type": 1},
            "TemperatureGetState": {"value": 50.0 + handle},
            "PowerGetEnergyCounter": {"energy": 100 * handle * now_us, "timestamp": now_us},
            "FrequencyGetState": {"actual": 1600, "tdp": -1, "throttleReasons": 0x9},
            "EngineGetActivity": {"activeTime": now_us // handle, "timestamp": now_us},
            "MemoryGetState": {"size": 64, "free": 60},
            "DevicePciGetState": {"speed": (5, 16)},
        }.get(name, {})
        if name.endswith("Properties") and not name.startswith("Device"):
            fields["onSubdevice"] = handle < 3
        if name == "DeviceGetProperties":
            out.core.flags = self.flags
        if name == "PowerGetProperties":
            tile, domain = self.powers[handle - 1]
            fields = {"onSubdevice": tile is not None, "subdeviceId": tile or 0}
            if out.pNext:
                self.Struct.from_address(out.pNext).domain = domain
        for key, value in fields.items():
            setattr(out, key, value)


def test_intel_units_and_tiles(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyzes", binding := Pyzes())
    (gpu,) = intel.find(None)
    read([gpu])
    binding.seconds = 2
    values = {quantity: value for (_, quantity), value in read([gpu]).items()}
    expected = {"energy": 600, "power": 300, "power_limit": 600, "clock": 1.6e9, "utilization": 75}
    expected |= {"throttle_reasons": 0x44, "memory_used": 8, "temperature": 52, "pcie_width": 16}
    assert {key: values[key] for key in expected} == pytest.approx(expected)
    for quantity in ("clock_limit", "memory_clock", "memory_temperature"):
        assert values[quantity].startswith("unsupported")
    (facts,) = gpu.facts.values()
    assert (facts["model"], facts["pci_address"], facts["power_limit"]) == ("Max 1550", None, 600)


@pytest.mark.parametrize(
    ("powers", "watts"),
    [
        ([(None, 2), (None, 1), (None, 4)], 200),
        ([(0, 4), (1, 4), (0, 2), (1, 2)], 300 + 400),
        ([(None, 0), (None, 0)], 100),
    ],
)
def test_intel_takes_the_widest_power_domain_in_any_order(monkeypatch, powers, watts):
    monkeypatch.setitem(sys.modules, "pyzes", binding := Pyzes())
    binding.powers, binding.seconds = powers, 1
    assert {q: value for (_, q), value in read(intel.find(None)).items()}["energy"] == watts


def test_level_zero_is_found_outside_debians_folder(tmp_path):
    compiled("int zesInit(int flags) { return 7; }", tmp_path / "libze_loader.so.1")
    (tmp_path / "pyzes.py").write_text(
        "from ctypes import *\n"
        "zesInit = CDLL('/usr/lib/x86_64-linux-gnu/libze_loader.so.1').zesInit\n"
    )
    script = (
        "from heatsoak.sampling.sensors import survey; print([kind.reason for kind in survey()])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "zesInit gives 0x7" in done.stdout


def test_integrated_graphics_is_not_added_to_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyzes", binding := Pyzes())
    binding.flags = 1
    assert list(domains(intel.find(None)).values()) == ["inner"]
