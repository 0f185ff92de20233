"""The stand-in for amdsmi. It shows the GPUs of a `fakes.hip.Hip`, and its handles are numbers."""

import time
from types import SimpleNamespace


def pci_address(number):
    return f"0000:c{number}:00.0"


class Amdsmi:
    """It knows only who each GPU is, and what `smi_answers` adds: values, or functions."""

    class AmdSmiLibraryException(Exception):
        def get_error_code(self):
            return 2  # AMDSMI_STATUS_NOT_SUPPORTED

    AmdSmiClkType = SimpleNamespace(GFX="gfx", MEM="mem", SOC="soc")
    AmdSmiMemoryType = SimpleNamespace(VRAM=0, VIS_VRAM=1)
    AmdSmiTemperatureMetric = SimpleNamespace(CURRENT=0, MAX=1, MIN=2)
    AmdSmiTemperatureType = SimpleNamespace(
        EDGE=0, HOTSPOT=1, VRAM=2, **{f"HBM_{n}": 3 + n for n in range(4)}
    )

    def __init__(self, hip):
        self._hip = hip

    def amdsmi_init(self):
        pass

    def amdsmi_get_lib_version(self):
        return self._hip.smi_answers.get("get_lib_version", {"major": 26, "minor": 0})

    def amdsmi_get_processor_handles(self):
        return list(range(self._hip.gpus))[::-1]  # not HIP's order

    def __getattr__(self, name):
        if not name.startswith("amdsmi_"):
            raise AttributeError(name)

        def ask(handle, *arguments):
            answers = {
                "get_gpu_device_uuid": f"amd-{handle}",
                "get_gpu_device_bdf": pci_address(handle),
                "get_gpu_asic_info": {"device_id": self._hip.chip},
            } | self._hip.smi_answers
            if (answer := answers.get(name.removeprefix("amdsmi_"))) is None:
                raise self.AmdSmiLibraryException("not supported")
            return answer(handle, *arguments) if callable(answer) else answer

        return ask


# By PCI device id: name, CUs, highest clock and memory clock in MHz, and power limit in watts.
MODELS = {
    "0x7408": ("AMD Instinct MI250X", 110, 1700, 1600, 560),
    "0x74a0": ("AMD Instinct MI300A", 228, 2100, 1300, 550),
    "0x74a1": ("AMD Instinct MI300X", 304, 2100, 1300, 750),
}
WATTS = 500


def busy_answers(chip):
    """For `smi_answers`: a sound GPU under load. Each power sensor reads `WATTS`."""
    name, units, clock, memory_clock, limit_w = MODELS[chip]
    clocks, two_dies = {"gfx": clock, "mem": memory_clock, "soc": 1000}, "MI250" in name

    def watts(handle):
        return 0 if two_dies and handle % 2 else WATTS

    answers = {
        "get_gpu_asic_info": {"device_id": chip, "market_name": name, "num_compute_units": units},
        "get_gpu_driver_info": {"driver_version": "6.10.5"},
        "get_gpu_activity": {"gfx_activity": 100, "umc_activity": 50},
        "get_clock_info": lambda _, kind: {"clk": clocks[kind], "max_clk": clocks[kind]},
        "get_temp_metric": 60,
        "get_power_info": lambda handle: {
            "current_socket_power": "N/A" if two_dies else WATTS,
            "average_socket_power": watts(handle) if two_dies else "N/A",
        },
        "get_energy_count": lambda handle: {
            "energy_accumulator": round(watts(handle) * time.monotonic() / 15.3e-6),
            "counter_resolution": 15.3,
        },
        "get_power_cap_info": lambda handle: dict.fromkeys(
            ("power_cap", "default_power_cap"), limit_w * 10**6 if watts(handle) else 0
        ),
        "get_gpu_ecc_enabled": 0x3,
        "get_gpu_total_ecc_count": {"correctable_count": 0, "uncorrectable_count": 0},
        "get_gpu_bad_page_info": [],
        "get_gpu_process_list": [],
        "topo_get_link_type": {"type": 2, "hops": 1},
        "get_minmax_bandwidth_between_processors": {
            "min_bandwidth": 50000,
            "max_bandwidth": 200000,
        },
        "get_pcie_info": {
            "pcie_metric": {"pcie_width": 16, "pcie_speed": 32000},
            "pcie_static": {"max_pcie_width": 16, "max_pcie_speed": 32},
        },
    }
    if not two_dies:
        answers["get_gpu_compute_partition"] = "SPX"
        answers["get_gpu_metrics_info"] = {"ppt_residency_acc": 0, "socket_thm_residency_acc": 0}
    return answers


def kernel_files(count, version=90402):
    """For the fixture `tree`: a CPU and these GPUs, as the kernel shows them."""
    files = {"dev/kfd": "", "sys/class/kfd/kfd/topology/nodes/0/properties": "simd_count 0"}
    for n in range(count):
        node = {"gfx_target_version": version, "drm_render_minor": 128 + n, "unique_id": 0xA0 + n}
        node |= {"domain": 0, "location_id": (0xC0 + n) << 8}
        text = "\n".join(f"{key} {value}" for key, value in node.items())
        files[f"sys/class/kfd/kfd/topology/nodes/{n + 1}/properties"] = text
        files[f"dev/dri/renderD{128 + n}"] = ""
    return files
