"""The HIP side, as far as AMD's own compiler, library and bindings can tell. They need no GPU.

ROCm is looked for in ROCM_PATH, and in the environment's folder `rocm`, which `make hiprtc` fills.
"""

import ctypes
import inspect
import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from fakes.cuda import SOURCES
from fakes.hip import MI250X, MI300X, Hip
from support.kernels import requests

from heatsoak.devices import interface
from heatsoak.devices.hip import blas, compiler, driver, rocm
from heatsoak.devices.interface import Pointer
from heatsoak.devices.native import address
from heatsoak.errors import HeatsoakError

machine_code = compiler.machine_code  # the stand-in's fixture replaces it
FUNCTIONS = Hip(None).functions


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    folder = Path(os.environ.get("ROCM_PATH", f"{sys.prefix}/rocm"))
    if not (folder.exists() and find_spec("rocm") and find_spec("rocm.bindings.hipblaslt")):
        pytest.skip("needs ROCm and AMD's bindings; run `make hiprtc`")
    monkeypatch.setenv("ROCM_PATH", str(folder))


def metadata(image, key):
    """Each kernel's value. In the image's MessagePack, a number under 128 is one byte."""
    return [found[0] for found in re.findall(re.escape(key.encode()) + b"(.)", image, re.DOTALL)]


@pytest.mark.parametrize("model", [MI250X, MI300X], ids=lambda model: model["target"])
def test_every_kernel_compiles_without_a_warning(hip, model):
    hip.target = model["target"]
    asked = {code: tuple(names) for (code, _), names in requests(hip).items()}
    built = [machine_code(code, names, hip.target, 25_000) for code, names in asked.items()]
    assert len(built) == len(SOURCES)
    for names, (image, symbols, log) in zip(asked.values(), built, strict=True):
        assert log == ""
        assert all(symbol + b".kd" in image for symbol in symbols)
        assert set(metadata(image, ".private_segment_fixed_size")) == {0}, names  # no spills
        assert set(metadata(image, ".wavefront_size")) == {64}
        if names[0].startswith("take_rounds"):  # or it could not be given all shared memory
            assert metadata(image, ".group_segment_fixed_size") == [0]


def test_a_kernel_that_does_not_compile_gives_the_compilers_words():
    with pytest.raises(HeatsoakError, match="undeclared identifier 'absent'"):
        machine_code("__global__ void f() { absent(); }", ("f",), "gfx942", 25_000)


def test_the_real_library_has_every_function_and_starts():
    """In a process of its own, since conda-forge's build needs its own libstdc++."""
    names = {*driver.NAMES.values(), *(x for x in FUNCTIONS if not x.startswith("hipblas"))}
    code = f"""if True:
        from heatsoak.devices.hip import driver
        calls = [driver.call(name) for name in {names}]
        print(len(driver.start()), calls[0].explain(2))
    """
    gpus, said = subprocess.check_output([sys.executable, "-c", code], text=True).split(" ", 1)
    assert said == "out of memory (HIP error 2)\n"
    assert gpus == "0" or Path("/dev/kfd").exists()


def test_the_stand_in_has_the_signatures_of_the_bindings():
    """Its fixture in turn holds each of heatsoak's calls against the stand-in's signature."""
    folder = Path(import_module("rocm.bindings.hip").__file__).parent
    text = "".join((folder / f"cy{x}.pxd").read_text() for x in ("hip", "hipblas", "hipblaslt"))
    declared = dict(re.findall(r"^cdef \w+ (hip\w+)\((.*?)\) ", text, re.MULTILINE))
    structs = {"float", "double", *re.findall(r"(?:struct|union) (\w+):", text)}
    for name, function in FUNCTIONS.items():
        parameters = [each for each in declared[name.removesuffix("R0600")].split(",") if each]
        assert len(inspect.signature(function).parameters) == len(parameters), name
        # Each must travel as one integer.
        assert not [x for x in parameters if "*" not in x and x.split()[-2] in structs], name


def test_the_numbers_are_those_of_the_bindings():
    ours = {
        "hipDeviceAttributeMultiprocessorCount": driver.SM_COUNT,
        "hipDeviceAttributeMaxThreadsPerMultiProcessor": driver.THREADS_PER_SM,
        "hipDeviceAttributeMaxSharedMemoryPerBlock": driver.SHARED_BYTES_PER_BLOCK,
        "hipDeviceAttributeIntegrated": driver.INTEGRATED,
        "hipDeviceAttributeWallClockRate": driver.WALL_CLOCK_KHZ,
        "hipMemcpyDefault": driver.COPY_ANY_DIRECTION,
        "hipCpuDeviceId": ctypes.c_int32(driver.ON_HOST).value,
        "hipHostMallocNumaUser": driver.FOLLOW_NUMA_POLICY,
        "hipHostMallocCoherent": driver.PINNED_GRAINS["fine"],
        "hipHostMallocNonCoherent": ctypes.c_int32(driver.PINNED_GRAINS["coarse"]).value,
        "hipMemAdviseSetCoarseGrain": driver.MANAGED_GRAINS["coarse"],
        "hipMemAdviseUnsetCoarseGrain": driver.MANAGED_GRAINS["fine"],
        "hipHostMallocPortable hipHostMallocMapped": interface.PORTABLE_AND_MAPPED,
        "hipHostRegisterPortable hipHostRegisterMapped": interface.PORTABLE_AND_MAPPED,
        "hipMemAttachGlobal": interface.ATTACH_GLOBAL,
        "hipMemAdviseSetPreferredLocation": interface.SET_PREFERRED_LOCATION,
        "hipStreamCaptureModeThreadLocal": interface.CAPTURE_THREAD_LOCAL,
        "hipStreamNonBlocking": interface.STREAM_NON_BLOCKING,
        "hipEventBlockingSync": interface.EVENT_BLOCKING_SYNC,
        "hipEventDisableTiming": interface.EVENT_DISABLE_TIMING,
        "hipErrorNoDevice": interface.NO_DEVICE,
        "hipErrorPeerAccessAlreadyEnabled": interface.ALREADY_ENABLED,
        "hipErrorPeerAccessNotEnabled": interface.NOT_ENABLED,
        "HIP_R_32F": blas.DATA_TYPES["fp32"] | blas.DATA_TYPES["tf32"],
        "HIP_R_16F": blas.DATA_TYPES["fp16"],
        "HIP_R_16BF": blas.DATA_TYPES["bf16"],
        "HIP_R_8F_E4M3_FNUZ": blas.DATA_TYPES["fp8"],
        "HIPBLAS_COMPUTE_32F": blas.COMPUTE_FP32,
        "HIPBLAS_COMPUTE_32F_FAST_TF32": blas.COMPUTE_TF32,
        "HIPBLAS_OP_N": blas.AS_STORED,
        "HIPBLAS_OP_T": blas.TRANSPOSED,
        "HIPBLAS_ATOMICS_NOT_ALLOWED": blas.ATOMICS_NOT_ALLOWED,
        "HIPBLAS_STATUS_NOT_SUPPORTED": blas.NOT_SUPPORTED,
        "HIPBLASLT_MATMUL_DESC_TRANSA": blas.TRANSPOSE_A,
        "HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": blas.MOST_WORKSPACE_BYTES,
    }
    theirs = {}
    for module in ("hip", "hipblas", "hipblaslt"):
        for name, value in vars(rocm.bindings(module)).items():
            theirs |= {name: value, **getattr(value, "__members__", {})}
    assert {names: sum(theirs[x] for x in names.split()) for names in ours} == ours


def test_the_structs_are_those_of_the_bindings():
    hip, lt = rocm.bindings("hip"), rocm.bindings("hipblaslt")
    assert lt.hipblasLtMatmulHeuristicResult_t().c_sizeof() == blas.HEURISTIC_BYTES
    assert hip.hipDeviceProp_t().c_sizeof() == driver.PROPERTIES_BYTES
    properties = ctypes.create_string_buffer(bytes(driver.TARGET_OFFSET) + b"gfx", 2048)
    assert hip.hipDeviceProp_t.fromObj(address(properties)).gcnArchName == "gfx"

    ends = Pointer(0x2000, "gpu", 0), Pointer(0x1000, "host", 0)
    _, (description,) = driver.copy_3d(*ends, (512, 10), (12, 8, 5), peer=False)
    copy = hip.hipMemcpy3DParms.fromObj(address(description))
    assert copy.c_sizeof() == ctypes.sizeof(description)
    for end, at in ((copy.srcPtr, 0x1000), (copy.dstPtr, 0x2000)):
        assert (int(end.ptr), end.pitch, end.xsize, end.ysize) == (at, 512, 512, 10)
    assert (copy.extent.width, copy.extent.height, copy.extent.depth) == (12, 8, 5)
    assert copy.kind == hip.hipMemcpyKind.hipMemcpyDefault
