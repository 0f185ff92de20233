"""NCCL's functions as calls. On AMD's GPUs they are RCCL's, which has the same C interface."""

import ctypes
import os
from contextlib import ExitStack, suppress
from functools import cache
from importlib.resources import files
from typing import Any

from heatsoak.devices import vendors
from heatsoak.devices.context import Context
from heatsoak.devices.hip import rocm
from heatsoak.devices.native import Argument, Call, symbol, words
from heatsoak.errors import Unavailable

FLOAT32, SUM = 7, 0  # from nccl.h
_FILE = "libnccl.so.2"


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_uint8 * 128),)


@cache
def _library() -> Any:
    """The site's NCCL comes before the wheel's, since it may be built for the site's network."""
    if vendors.current() is vendors.AMD:
        return rocm.library("rccl")
    with suppress(OSError):
        return ctypes.CDLL(_FILE)
    try:
        return ctypes.CDLL(str(files("nvidia.nccl") / "lib" / _FILE))
    except (ImportError, OSError) as error:
        raise Unavailable(
            "NCCL cannot be loaded; load its module, or install heatsoak's cuda12 or cuda13 extra "
            f"({error})"
        ) from error


def set_environment() -> None:
    """Before the process uses a GPU. RCCL is slow without this, and on some firmware it refuses."""
    if vendors.current() is vendors.AMD:
        os.environ.setdefault("HSA_NO_SCRATCH_RECLAIM", "1")


def call(name: str, *arguments: Argument, gpu: Context | None = None) -> Call:
    context = gpu.make_current if gpu else None
    return Call(name, symbol(_library(), name), arguments, _explain, context)


def _explain(status: int) -> str:
    text = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_size_t)
    kind = text(symbol(_library(), "ncclGetErrorString"))(status)
    cause = text(symbol(_library(), "ncclGetLastError"))(0)
    return b": ".join(filter(None, [kind, cause])).decode(errors="replace")


def library_name() -> str:
    """Such as 'NCCL 2.28.9'."""
    call("ncclGetVersion", version := words(0))()
    name = "RCCL" if vendors.current() is vendors.AMD else "NCCL"
    return f"{name} {version[0] // 10000}.{version[0] // 100 % 100}.{version[0] % 100}"


def unique_id() -> bytes:
    """One rank makes it, and then listens for the others at the address in it."""
    found = _UniqueId()
    call("ncclGetUniqueId", ctypes.addressof(found))()
    return bytes(found)


def communicator(gpu: Context, unique: bytes, rank: int, ranks: int, stack: ExitStack) -> int:
    """Returns once every rank has called it."""
    # It takes the id by value, so it cannot be made as other calls are.
    start, handle = call("ncclCommInitRank", gpu=gpu), words(0)
    integer = ctypes.c_int
    signature = ctypes.CFUNCTYPE(integer, ctypes.c_void_p, integer, _UniqueId, integer)
    gpu.make_current()
    start.check(signature(start.function)(handle, ranks, _UniqueId.from_buffer_copy(unique), rank))
    stack.callback(call("ncclCommDestroy", handle[0], gpu=gpu))
    return int(handle[0])
