"""The GPU loads on every generation of GPU, as far as NVIDIA's compiler and headers can tell.

The loads are set up on the stand-in, which notes what they ask to have compiled.
NVRTC needs no GPU. Its wheels are looked for on Python's path and in the environment's
folder `nvrtc`, where both versions can lie without CuPy finding the wrong one.
"""

import ctypes
import inspect
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path
from types import SimpleNamespace

import pytest
from fakes import cuda as fake_cuda
from support.kernels import opened, requests

from heatsoak.devices import context, interface
from heatsoak.devices.cuda import driver
from heatsoak.errors import Unavailable
from heatsoak.workloads.burn.model import Burn
from heatsoak.workloads.gemm.model import Gemm
from heatsoak.workloads.gemm.precisions import PRECISIONS
from heatsoak.workloads.stream.model import Stream

WHEELS = {
    12: ("nvidia-cuda-nvrtc-cu12", "nvidia-cuda-runtime-cu12"),
    13: ("nvidia-cuda-nvrtc", "nvidia-cuda-runtime"),
}
CAPABILITIES = {12: (70, 80, 89, 90, 100), 13: (75, 80, 90, 100)}
CUPY_ADDS = ("-ftz=true", "--device-as-default-execution-space")


def obstacle(dtype):
    from heatsoak.devices import blas

    return blas.obstacle(context.of(0), dtype)


@pytest.fixture(scope="module", params=WHEELS, ids="cuda{}".format)
def toolkit(request):
    def find(wheel, name):
        for each in distributions(name=wheel, path=[f"{sys.prefix}/nvrtc", *sys.path]):
            return next(Path(x.locate()) for x in each.files if x.name == name)
        return pytest.skip(f"needs the wheel {wheel}; run `make nvrtc`")

    compiler, runtime = WHEELS[version := request.param]
    library, header = find(compiler, f"libnvrtc.so.{version}"), find(runtime, "cuda.h")
    return SimpleNamespace(version=version, nvrtc=ctypes.CDLL(library), include=header.parent)


def complaints(toolkit, capability, code, options=(), names=()):
    """What NVRTC says while it makes machine code, as CuPy has it do. Nothing, if all is well."""
    nvrtc, program, size = toolkit.nvrtc, ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), None, 0, None, None)
    for name in names:
        assert not nvrtc.nvrtcAddNameExpression(program, name.encode())
    words = [*options, *CUPY_ADDS, f"-I{toolkit.include}", f"-arch=sm_{capability}"]
    array = (ctypes.c_char_p * len(words))(*map(str.encode, words))
    status = nvrtc.nvrtcCompileProgram(program, len(words), array)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    said = [line for line in log.value.decode().splitlines() if "Architectures prior" not in line]
    return said + [f"status {status}"] * bool(status)


def test_the_loads_ask_for_every_kernel_of_every_source(cuda):
    cuda.capability = 100
    asked = {code: names for (code, _), names in requests(cuda).items()}
    assert len(asked) == len(fake_cuda.SOURCES)
    for code in asked:
        defined = re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", code)
        assert len(defined) == code.count("__global__")
        assert {name.partition("<")[0] for name in asked[code]} == set(defined)


@pytest.mark.parametrize(
    ("toolkit", "capability"),
    [(version, each) for version in WHEELS for each in CAPABILITIES[version]],
    indirect=["toolkit"],
)
def test_every_kernel_compiles_without_a_warning(toolkit, cuda, capability):
    cuda.capability = capability
    with ThreadPoolExecutor(4) as threads:
        said = threads.map(
            lambda each: complaints(toolkit, capability, *each[0], each[1]),
            requests(cuda).items(),
        )
    assert "\n".join(line for lines in said for line in lines) == ""


@pytest.mark.parametrize(
    ("capability", "lacks"),
    [(70, "tf32 bf16 fp8"), (75, "tf32 bf16 fp8"), (80, "fp8"), (89, ""), (100, ""), (120, "")],
)
def test_a_type_that_the_gpu_lacks_is_refused(cuda, capability, lacks):
    cuda.capability = capability
    assert [x for x in PRECISIONS if obstacle(x)] == lacks.split()
    for dtype in lacks.split():
        with (
            pytest.raises(Unavailable, match=f"no {dtype} "),
            opened(Burn(dtype=dtype, device="gpu")),
        ):
            pass


@pytest.mark.parametrize(
    ("dtype", "name", "value"),
    [
        ("tf32", "NVIDIA_TF32_OVERRIDE", 0),
        ("fp32", "CUBLAS_EMULATE_SINGLE_PRECISION", 1),
        ("fp64", "CUBLAS_EMULATE_DOUBLE_PRECISION", 1),
    ],
)
def test_a_type_that_the_environment_replaces_is_refused(cuda, monkeypatch, dtype, name, value):
    cuda.capability = 100
    monkeypatch.setenv(name, str(value))
    with (
        pytest.raises(Unavailable, match=f"{name}={value} "),
        opened(Gemm(device="gpu", dtype=dtype)),
    ):
        pass
    monkeypatch.setenv(name, str(1 - value))
    assert not obstacle(dtype)


@pytest.mark.parametrize("toolkit", [13], indirect=True)
def test_a_v100_under_cuda_13_is_told_to_use_cuda_12(toolkit, cuda):
    cuda.compile_error = complaints(toolkit, 70, "")[0]
    with pytest.raises(Unavailable, match="cuda12 extra"), opened(Stream(device="gpu", size=9)):
        pass


def test_the_stand_in_for_the_driver_has_the_functions_of_cuda_h(toolkit):
    header = (toolkit.include / "cuda.h").read_text()
    declared = dict(reversed(re.findall(r"CUresult CUDAAPI (\w+)\((.*?)\);", header, re.DOTALL)))
    renamed = re.findall(r"#define (cu\w+) +(?:__CUDA_API_PT..\()?(cu\w+)", header)
    declared = {symbol: declared[name] for name, symbol in renamed if name in declared} | declared
    for name, function in fake_cuda.Cuda(None).functions.items():
        count = len([x for x in declared[name].split(",") if x != "void"])
        assert len(inspect.signature(function).parameters) == count, name


def test_the_drivers_numbers_and_structs_are_those_of_cuda_h(toolkit):
    facts = {
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": driver.SM_COUNT,
        "CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE": driver.L2_BYTES,
        "CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS": driver.CONCURRENT_MANAGED_ACCESS,
        "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR": driver.THREADS_PER_SM,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": driver.CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": driver.CAPABILITY_MINOR,
        "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": driver.SHARED_BYTES_PER_BLOCK,
        "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": driver.KERNEL_SHARED_BYTES,
        "CU_EVENT_BLOCKING_SYNC": interface.EVENT_BLOCKING_SYNC,
        "CUDA_ERROR_NO_DEVICE": interface.NO_DEVICE,
        "CUDA_ERROR_TOO_MANY_PEERS": interface.TOO_MANY_PEERS,
        "CU_MEM_ATTACH_GLOBAL": interface.ATTACH_GLOBAL,
        "CU_MEM_ADVISE_SET_PREFERRED_LOCATION": interface.SET_PREFERRED_LOCATION,
        "CU_MEMORYTYPE_UNIFIED": driver.MEMORY_TYPES["managed"],
        "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED": interface.ALREADY_ENABLED,
        "CUDA_ERROR_PEER_ACCESS_NOT_ENABLED": interface.NOT_ENABLED,
        "word(CU_MEM_LOCATION_TYPE_DEVICE, 5)": context.location(True, 5, 1),
        "word(CU_MEM_LOCATION_TYPE_HOST, 0)": context.location(False, 0, 1),
        "word(CU_MEM_LOCATION_TYPE_HOST_NUMA, 3)": context.location(False, 3, 4),
        "sizeof(CUmemLocation)": 8,
        # Where the stand-in reads them, in 64-bit words.
        "offsetof(CUDA_MEMCPY3D_PEER, srcContext) / 8": 8,
        "offsetof(CUDA_MEMCPY3D_PEER, dstContext) / 8": 19,
        "offsetof(CUDA_MEMCPY3D_PEER, WidthInBytes) / 8": 22,
    }
    if not shutil.which("g++"):
        pytest.skip("needs g++ to read cuda.h")
    lines = [
        "#include <cstddef>",
        "#include <cuda.h>",
        "#define word(type, number) (type | long(number) << 8 * offsetof(CUmemLocation, id))",
        *(f"static_assert({theirs} == {ours});" for theirs, ours in facts.items()),
    ]
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{toolkit.include}", "-xc++", "-"]
    found = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert (found.returncode, found.stderr) == (0, "")


def test_calls_match_the_toolkits_header(toolkit, cuda):
    """The stand-in takes the arguments that the product passes, so this checks both."""
    header = toolkit.include / "cuda.h"
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    declared = dict(re.findall(r"CUresult CUDAAPI (\w+)\(([^)]*)\);", text)[::-1])
    for name, function in vars(cuda.library).items():
        arguments = declared.get(name) or declared[re.sub("(_v2|WithFlags)$", "", name)]
        assert len(function.argtypes) == len(re.findall(r",|(?<!^void)$", arguments)), name
