"""Kernels from their source, by hiprtc. It is part of ROCm, and needs no compiler or headers."""

import ctypes
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from heatsoak.devices.hip import driver, rocm
from heatsoak.devices.native import Call
from heatsoak.errors import HeatsoakError, Unavailable

INTRINSICS = Path(__file__).with_name("intrinsics.cu")
_compiling = Lock()  # all GPUs ask for the same kernel at once, and one of them compiles it


class Kernel(NamedTuple):
    ptr: int
    image: ctypes.Array[ctypes.c_char]
    """HIP does not copy it."""


class MachineCode(NamedTuple):
    image: bytes
    symbols: tuple[bytes, ...]
    """For each name that was asked for."""
    log: str


def load(code: str, name: str, ordinal: int) -> Kernel:
    if not (clock_khz := driver.attribute(driver.WALL_CLOCK_KHZ, ordinal)):
        raise Unavailable(f"HIP does not know the rate of gpu:{ordinal}'s clock")
    with _compiling:
        compiled = machine_code(code, (name,), driver.target(ordinal), clock_khz)
    image, symbol = map(ctypes.create_string_buffer, (compiled.image, *compiled.symbols))
    module = driver.get("hipModuleLoadData", image)
    return Kernel(driver.get("hipModuleGetFunction", module, symbol), image)


def allow_shared_memory(kernel: int, size: int) -> list[Call]:
    """Any kernel may have all of it. hipFuncSetAttribute refuses those of hiprtc."""
    return []


@cache
def machine_code(code: str, names: tuple[str, ...], target: str, clock_khz: int) -> MachineCode:
    rocm.library("hiprtc")  # for a clear error if it is not there
    hiprtc = rocm.bindings("hiprtc")
    (program,) = _checked(hiprtc.hiprtcCreateProgram(code.encode(), b"kernel.cu", 0, [], []))
    try:
        for name in names:
            _checked(hiprtc.hiprtcAddNameExpression(program, name.encode()))
        options = ["-std=c++17", f"--offload-arch={target}", f"-DWALL_CLOCK_KHZ={clock_khz}"]
        result = hiprtc.hiprtcCompileProgram(program, len(options), [x.encode() for x in options])
        log = _fetch(hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog, program)
        _checked(result, said := log.rstrip(b"\0").decode())
        lowered = (_checked(hiprtc.hiprtcGetLoweredName(program, x.encode()))[0] for x in names)
        symbols = tuple(str(each).encode() for each in lowered)
        return MachineCode(
            _fetch(hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode, program), symbols, said
        )
    finally:
        hiprtc.hiprtcDestroyProgram(program.createRef())


def _checked(result: Any, log: str = "") -> list[Any]:
    """The bindings return a status, and then any values."""
    status, *values = result
    if status:
        raise HeatsoakError(f"hiprtc cannot compile a kernel: {status.name}\n{log}".strip())
    return list(values)


def _fetch(size_of: Any, get: Any, program: Any) -> bytes:
    (size,) = _checked(size_of(program))
    found = bytearray(size)
    if size:
        _checked(get(program, found))
    return bytes(found)
