"""What differs on AMD's GPUs, on the stand-in. Tests that are marked `both_vendors` do the rest."""

import ctypes
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from fakes.cuda import KERNEL_S, RATES, SOURCES
from fakes.hip import MI250X, MI300A, MI300X, matrix
from fakes.smi import pci_address
from support.kernels import opened
from support.running import figure, ok, run

from heatsoak.devices import blas, context, gpus, inventory, vendors
from heatsoak.devices.hip import files, rocm, smi
from heatsoak.devices.hip.architectures import ARCHITECTURES
from heatsoak.devices.interface import LinkState
from heatsoak.devices.stream import Stream
from heatsoak.errors import NoGpu, Unavailable
from heatsoak.host import numa
from heatsoak.host.ecc import EccErrors
from heatsoak.sampling.sensors import amd
from heatsoak.workloads.gemm.gpu import Matrices
from heatsoak.workloads.gemm.precisions import PRECISIONS
from heatsoak.workloads.pulse.model import Pulse
from heatsoak.workloads.transfer.model import Transfer

REAL_ARCHITECTURES = dict(ARCHITECTURES)  # the stand-in's have small caches
ONE = {"dst": "gpu:0", "size": "64KiB"}
MANAGED = {"src": "managed", "dst": "managed-gpu:0", "size": "64KiB"}
PCIE = {
    "pcie_metric": {"pcie_width": 8, "pcie_speed": 16000},
    "pcie_static": {"max_pcie_width": 16, "max_pcie_speed": 32},
}


def node(version, number):
    values = {"gfx_target_version": version, "drm_render_minor": 128 + number}
    values |= {"domain": 0, "location_id": (0xC0 + number) << 8, "unique_id": 0xA0 + number}
    return "\n".join(f"{key} {value}" for key, value in values.items())


@pytest.fixture
def host(tree):
    """A CPU, two MI300X, the graphics of a laptop, and another job's GPU."""
    nodes = {0: "simd_count 0", 2: node(90402, 0), 10: node(90402, 1), 3: node(110003, 2), 11: ""}
    listed = {f"sys/class/kfd/kfd/topology/nodes/{n}/properties": x for n, x in nodes.items()}
    return tree({**listed, "dev/kfd": "", "dev/dri/renderD128": ""})


def test_gpus_are_found_without_a_library(host):
    assert gpus.attached(host) == ["GPU-00000000000000a0", "GPU-00000000000000a1", "kfd11"]
    assert (vendors.current(host).name, inventory.permitted(host)) == ("AMD", 1)
    (host / "dev/kfd").unlink()  # as in a container
    assert gpus.attached(host) == []


def test_make_chooses_the_extra_by_the_same_files(host, tmp_path):
    makefile = (Path(__file__).parents[2] / "Makefile").read_text()
    (tmp_path / "Makefile").write_text(makefile.replace("/sys/", f"{host}/sys/"))
    command = ["make", "-sC", tmp_path, "--eval", "show: ; @echo $(ROCM_EXTRA)", "show"]
    assert subprocess.check_output(command, text=True) == "rocm\n"
    assert all(str(each.kernel_version) in makefile for each in ARCHITECTURES.values())


def test_an_instinct_without_a_driver_is_named_and_a_display_chip_is_not(tree):
    chips = {"0000:01:00.0": "0x74a1", "0000:02:00.0": "0x515e"}
    folder = "sys/bus/pci/devices"
    root = tree({f"{folder}/{address}/device": chip for address, chip in chips.items()})
    tree({f"{folder}/{address}/vendor": "0x1002" for address in chips})
    assert inventory.without_driver(root) == ["0000:01:00.0"]


@pytest.mark.parametrize(
    ("environment", "numbers"),
    [
        ({}, [0, 1, 2]),
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, [2, 0]),
        ({"HIP_VISIBLE_DEVICES": "1"}, [1]),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, [2]),
        (
            {"ROCR_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1,2", "SLURM_JOB_ID": "7"},
            [1, 2],
        ),
    ],
)
def test_the_loaded_gpu_is_the_sampled_one_under_any_mask(hip, monkeypatch, environment, numbers):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    found = [(gpu.uuid, gpu.pci_address, gpu.vendor) for gpu in gpus.visible()]
    assert found == [(f"amd-{number}", pci_address(number), "AMD") for number in numbers]
    assert dict(os.environ) == before


@pytest.mark.parametrize("library", ["works", "gives one UUID to all", "is missing"])
def test_the_ids_are_the_sensors(hip, monkeypatch, tree, library):
    root = tree({f"sys/bus/pci/drivers/amdgpu/{pci_address(n)}/device": "" for n in range(3)})
    if library == "is missing":
        monkeypatch.setitem(sys.modules, "amdsmi", None)
    elif library != "works":
        hip.smi_answers["get_gpu_device_uuid"] = "serial"
    sampled = {}
    for sensor in amd.find(root):
        sampled |= {facts["pci_address"]: uuid for uuid, facts in sensor.facts.items()}
    unread = {pci_address(n): f"gpu@{pci_address(n)}" for n in range(3)}
    assert {gpu.pci_address: gpu.uuid for gpu in gpus.visible()} == (sampled or unread)


def test_no_gpu_names_each_mask(hip, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2")
    with pytest.raises(NoGpu, match=r"HIP sees no GPU .ROCR_\w+ is '2', HIP_\w+ is '2'"):
        gpus.visible()


def test_a_pair_is_singled_out_by_the_runtimes_own_numbers(hip, host, monkeypatch):
    """It counts the laptop's graphics too, and not another job's GPU."""
    for minor in (129, 130):
        (host / f"dev/dri/renderD{minor}").touch()
    monkeypatch.setattr(os, "environ", {"HIP_VISIBLE_DEVICES": "0,1"})
    files.restrict(["amd-1", "amd-0"], host)
    assert os.environ == {"ROCR_VISIBLE_DEVICES": "2,0"}


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rocm.bindings.util.paths", None)
    with pytest.raises(Unavailable, match="install heatsoak's rocm extra"):
        rocm.library("absent")


@pytest.mark.parametrize(("model", "lacks"), [(MI250X, ["tf32", "fp8"]), (MI300X, [])])
def test_types_go_by_the_architecture(hip, model, lacks):
    vars(hip).update(model)
    assert [x for x in PRECISIONS if blas.obstacle(context.of(0), x)] == lacks
    for dtype in PRECISIONS.keys() - lacks:
        (outcome,) = ok("gemm", device="gpu:0", size=200, dtype=dtype, warmup=0)
        assert figure(outcome, "flops") == pytest.approx(2 * 200**3 / KERNEL_S, rel=1e-4)
    (outcome,) = ok("sdc", device="gpu:0", warmup=0)
    assert outcome.details["units"].count("tensor") == 6 - len(lacks)
    assert {part.name for part in outcome.parts} == {"CU 0", "CU 2"}


def test_another_architecture_or_arithmetic_is_refused(hip, monkeypatch):
    monkeypatch.setenv("HIPBLASLT_OVERRIDE_COMPUTE_TYPE_XF32", "0")
    assert "replace tf32" in blas.obstacle(context.of(0), "tf32")
    hip.target = "gfx1100"
    with pytest.raises(Unavailable, match="is a gfx1100; loads run on gfx90a and gfx942"):
        context.of(1)


@pytest.mark.parametrize(("dtype", "kind"), [("fp64", "f8"), ("fp32", "f4"), ("fp16", "f2")])
def test_a_product_has_the_layout_that_its_check_expects(hip, dtype, kind):
    with ExitStack() as stack:
        own = Matrices(24, dtype, Stream(0, stack))
        result = own.stream.allocate(own.result_bytes)
        a, b, c = (matrix(x, kind, 24, own._pitch) for x in (own.a, own.b, result))
        a[:], b[:] = np.random.default_rng(0).integers(-3, 4, (2, 24, 24))
        own.multiply(result, own.matmul.choices - 1)
        assert (c == (a.T if own.matmul.a_by_rows else a) @ b).all()


def test_a_pulse_counts_whole_wavefronts_and_can_be_halted(hip):
    with opened(Pulse(device="gpu")) as load:
        assert load.round_flops == 8 * 8 * 2 * 16**3
        halt = ctypes.c_int.from_address(load._values[-1])
        assert halt.value == 0
        load.halt()
        assert halt.value == 1


def test_auto_and_flush_outgrow_the_infinity_cache(hip, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "gfx942", REAL_ARCHITECTURES["gfx942"])
    (stream,) = run("stream", device="gpu:0", kernel="copy")
    assert "needs 9 GiB of GPU memory" in stream.reason
    assert "needs 576 MiB of GPU memory" in run(**ONE, prepare="flush")[0].reason


def test_an_mi300a_takes_only_what_its_numa_node_has_free(hip, monkeypatch):
    vars(hip).update(MI300A)
    homes = {pci_address(0): 0, pci_address(1): 1, pci_address(2): 1}
    monkeypatch.setattr(numa, "of_device", lambda _, address: homes[address])
    monkeypatch.setattr(numa, "available_bytes", lambda _, node: 2**21)
    assert [context.of(n).free_bytes() for n in range(3)] == [2**21, 2**20, 2**20]
    (outcome,) = ok("memtest", device="gpu:0", memory="50%", warmup=0, retention=0)
    assert outcome.details["memory_bytes"] == 2**20


@pytest.mark.parametrize(
    ("model", "workload", "keys", "reason"),
    [
        (MI250X, "transfer", MANAGED | {"method": "demand"}, "set HSA_XNACK=1"),
        (MI300A, "transfer", MANAGED | {"method": "prefetch"}, "pages never move"),
        (MI300X, "transfer", ONE | {"src": "write-combined"}, "no write-combined"),
        (MI300X, "transfer", ONE | {"src": "gpu:1", "peer_access": False}, "through the host"),
        (MI300X, "calls", ONE | {"src": "gpu:1", "call": "peer-copy", "graph": "launch"}, "graph"),
    ],
)
def test_what_hip_would_do_in_another_way_gives_no_figure(hip, model, workload, keys, reason):
    vars(hip).update(model)
    (outcome,) = run(workload, **keys)
    assert reason in outcome.reason
    assert (outcome.figures, outcome.at_fault, outcome.wrong_values) == ([], False, 0)


def test_too_large_a_launch_is_no_fault_of_the_gpu(hip):
    with ExitStack() as stack, pytest.raises(Unavailable, match="threads of one launch"):
        Stream(0, stack).launch(SOURCES["transfer.cu"], "empty<>", 2**24, 256)


def test_each_grain_has_buffers_of_its_own_and_the_gate_stays_fine(hip):
    for grain in ("fine", "coarse"):
        ok(**ONE | {"size": 4096}, method="zero-copy", grain=grain)
        ok(**MANAGED, method="zero-copy", grain=grain)
    flags = [flags for _, flags in hip.allocations]
    assert flags == [0x60000003, 0x60000003, 0xA0000003, 0x60000003]
    assert hip.advice == [101, 100]


def test_grain_is_refused_on_nvidia_and_dropped_where_it_means_nothing(cuda):
    assert "no choice of grain" in run(**ONE, grain="coarse")[0].reason
    assert Transfer(src="gpu", dst="gpu", grain="Coarse") == Transfer(src="gpu", dst="gpu")


@pytest.mark.parametrize(("queues", "links"), [(None, 2), ("1", 1)])
def test_each_link_has_a_queue_and_the_settings_are_stored(hip, monkeypatch, queues, links):
    monkeypatch.setenv("HSA_ENABLE_SDMA", "0")
    if queues:
        monkeypatch.setenv("GPU_MAX_HW_QUEUES", queues)
    (outcome,) = ok(**ONE, src="gpu", shape="all-to-one", initiator="dst")
    assert figure(outcome) == pytest.approx(links * RATES["peer"], rel=1e-4)
    stored = [outcome.details[name] for name in ("HSA_ENABLE_SDMA", "GPU_MAX_HW_QUEUES")]
    assert stored == ["0", queues or "16"]


@pytest.mark.parametrize(
    ("model", "rate"), [(MI300X, 16e9 * 128 / 130), (MI250X, None), (MI300A, None)]
)
def test_only_a_true_pcie_link_has_a_rate(hip, model, rate):
    vars(hip).update(model)
    hip.smi_answers = {"get_pcie_info": PCIE, "topo_get_link_type": {"type": 2}}
    assert smi.link([pci_address(0)], True).rate == pytest.approx(rate)
    assert smi.link([pci_address(0), pci_address(1)], True) == LinkState("xGMI", None)


def test_what_amdsmi_does_not_tell_is_missing_and_not_zero(hip):
    def told():
        return smi.power("amd-0"), smi.ecc_errors("amd-0"), smi.other_processes("amd-0")

    assert told() == (None, None, None)
    hip.smi_answers = {
        "get_power_info": {"current_socket_power": "N/A", "average_socket_power": 550},
        "get_power_cap_info": {"power_cap": 750_000_000},
        "get_gpu_ecc_enabled": 3,
        "get_gpu_total_ecc_count": {"correctable_count": 2, "uncorrectable_count": 0},
        "get_gpu_process_list": [{"memory_usage": {"vram_mem": size}} for size in (9, 0, 9)],
    }
    assert told() == ((550, 750), EccErrors(2, 0), 1)
    hip.chip, hip.smi_answers["get_gpu_ecc_enabled"] = MI250X["chip"], 0
    assert told() == (None, None, 1)
