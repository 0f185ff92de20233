"""Kernels from their source. CuPy runs NVRTC, and keeps the machine code on disk."""

from pathlib import Path
from typing import Any

from heatsoak.devices.cuda import driver
from heatsoak.devices.native import Call
from heatsoak.errors import Unavailable

INTRINSICS = Path(__file__).with_name("intrinsics.cu")


def load(code: str, name: str, ordinal: int) -> Any:
    try:
        import cupy
    except ImportError as error:
        raise Unavailable(
            f"CuPy cannot be loaded; install heatsoak's cuda12 or cuda13 extra ({error})",
            needs="module:cupy" if isinstance(error, ModuleNotFoundError) else "",
        ) from error
    try:
        module = cupy.RawModule(code=code, options=("--std=c++17",), name_expressions=[name])
        return module.get_function(name).kernel
    except cupy.cuda.compiler.CompileException as error:
        if "invalid value for --gpu-architecture" not in str(error):
            raise
        raise Unavailable(
            "this version of CUDA cannot compile for this GPU; one older than Turing, such as a "
            "V100, needs heatsoak's cuda12 extra"
        ) from error


def allow_shared_memory(kernel: int, size: int) -> list[Call]:
    """The usual limit is 48 KiB."""
    return [driver.call("cuFuncSetAttribute", kernel, driver.KERNEL_SHARED_BYTES, size)]
