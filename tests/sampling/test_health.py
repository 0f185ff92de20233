import time

from support.known import of

from heatsoak.host.inventory import inventory
from heatsoak.sampling.recorder import Recorder
from heatsoak.sampling.sensors import cpu, pcie_errors


def test_activity_and_nvlinks(nvml):
    nvml({"uuid": "GPU-a", "gpm": True, "nvlinks": [2, None, 3]}, {"uuid": "GPU-b"})
    with Recorder(0.1, devices=["gpu"]) as recorder:
        start = time.monotonic()
        time.sleep(0.3)
        trace, facts = recorder.cut(start, time.monotonic()), recorder.facts["GPU-a"]
    expected = {"sm_activity": 99, "tensor_activity": 90, "dram_activity": 20}
    for quantity, value in (expected | {"nvlink_recoveries": 5}).items():
        assert set(of(trace, "GPU-a", quantity)[1]["value"]) == {value}
        assert of(trace, "GPU-b", quantity)[0].reason.startswith("unsupported")
    keys = ["compute_capability", "sm_count", "nvlinks", "nvlinks_up"]
    assert [facts[key] for key in keys] == ["9.0", 132, 3, 2]


def test_pcie_errors(tree):
    folder = "sys/bus/pci/devices/0000:1a:00.0"
    root = tree(
        {
            f"{folder}/aer_dev_correctable": "RxErr 4\nBadTLP 3\nTOTAL_ERR_COR 7",
            f"{folder}/aer_dev_nonfatal": "Undefined 0\nUnsupReq 2\nTOTAL_ERR_NONFATAL 2",
            f"{folder}/aer_dev_fatal": "Undefined 0\nTOTAL_ERR_FATAL 0",
        }
    )
    assert pcie_errors.probe(root, "GPU-a", "0000:1a:00.0").read() == [7, 2, 0]


def test_host_memory_errors(tree):
    counts = {"mc0/ce_count": 3, "mc1/ce_count": 4, "mc0/ue_count": 0, "mc1/ue_count": 1}
    files = {f"sys/devices/system/edac/mc/{name}": count for name, count in counts.items()}
    root = tree(
        files
        | {
            "proc/cpuinfo": "",
            "proc/stat": "cpu0 0",
            "proc/meminfo": "MemTotal: 1 kB\nSwapTotal: 0 kB",
        }
    )
    (probe,) = (x for x in next(cpu.find(root)).probes if x.channels[0].source == "EDAC")
    assert probe.read() == [7, 1]


def test_inventory(tree):
    files = {"sys/class/dmi/id/bios_version": "2.4", "sys/class/net/lo/mtu": 65536}
    for number in range(3):
        files[f"sys/devices/system/edac/mc/mc0/dimm{number}/size"] = 32768
        files[f"sys/class/net/ib{number}/device/vendor"] = "0x15b3"
        files[f"sys/class/net/ib{number}/device/device"] = "0x1021"
    files["sys/class/net/ib2/device/physfn"] = ""
    files["sys/class/infiniband/mlx5_0/fw_ver"] = "28.39.1002"
    root = tree(files)
    for number in range(2):
        (root / f"sys/class/net/ib{number}/device/driver").symlink_to(root / "mlx5_core")
    assert {key: value for key, value in inventory(root).stored.items() if value} == {
        "bios": "2.4",
        "dimms": "3 x 32768 MiB",
        "nics": "2 x mlx5_core 15b3:1021",
        "rdma_firmware": "1 x 28.39.1002",
    }
