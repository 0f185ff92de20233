"""CUDA's driver interface as calls. Unlike the runtime's, it is the same in CUDA 12 and 13."""

import ctypes
from contextlib import AbstractContextManager
from functools import cache, partial
from threading import Lock
from typing import Any
from uuid import UUID

from heatsoak.devices import native
from heatsoak.devices.interface import (
    ATTACH_GLOBAL,
    NO_DEVICE,
    PORTABLE_AND_MAPPED,
    Allocator,
    Feature,
    Grain,
    Identity,
    Pointer,
    Properties,
    Request,
)
from heatsoak.devices.native import Argument, Call, symbol, words
from heatsoak.errors import Unavailable
from heatsoak.store.outcomes import Scalar

# From cuda.h.
SM_COUNT, L2_BYTES, THREADS_PER_SM, CONCURRENT_MANAGED_ACCESS = 16, 38, 39, 89
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
SHARED_BYTES_PER_BLOCK, KERNEL_SHARED_BYTES = 97, 8
WRITE_COMBINED = 4
AT_DEVICE, AT_HOST, AT_NUMA_NODE = 1, 2, 3

# cuCtxSynchronize fails while any thread captures on that GPU, and ends that capture.
CAPTURE_LOCK: AbstractContextManager[object] = Lock()
MEMORY_TYPES = {"host": 1, "gpu": 2, "managed": 4}

# The first compute capability whose tensor cores have each.
_TENSOR_TYPES = {
    "fp16": (7, 0),
    "int8": (7, 5),
    "bf16": (8, 0),
    "tf32": (8, 0),
    "fp64": (8, 0),
    "fp8": (8, 9),
}
_ALLOCATORS = {
    "gpu": Allocator("cuMemAlloc_v2", (), "cuMemFree_v2"),
    "managed": Allocator("cuMemAllocManaged", (ATTACH_GLOBAL,), "cuMemFree_v2"),
    "plain-pinned": Allocator("cuMemHostAlloc", (0,), "cuMemFreeHost"),
    "pinned": Allocator("cuMemHostAlloc", (PORTABLE_AND_MAPPED,), "cuMemFreeHost"),
    "write-combined": Allocator(
        "cuMemHostAlloc", (PORTABLE_AND_MAPPED | WRITE_COMBINED,), "cuMemFreeHost"
    ),
}


@cache
def _library() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unavailable(f"the NVIDIA driver's library cannot be loaded: {error}") from error


def call(
    name: str, *arguments: Argument, context: Call | None = None, indirect: bool = False
) -> Call:
    try:
        function = symbol(_library(), name)
    except AttributeError as error:
        raise Unavailable(f"the NVIDIA driver is too old to have {name}") from error
    return Call(name, function, arguments, _explain, context, indirect)


get = partial(native.get, call)


def start() -> list[Identity]:
    if call("cuInit", 0)(NO_DEVICE):
        return []
    return [_identify(get("cuDeviceGet", ordinal)) for ordinal in range(get("cuDeviceGetCount"))]


def context_of(ordinal: int) -> int:
    """The primary context, which libraries use too."""
    return get("cuDevicePrimaryCtxRetain", get("cuDeviceGet", ordinal))


def properties(ordinal: int) -> Properties:
    device = get("cuDeviceGet", ordinal)

    def attribute(which: int) -> int:
        return get("cuDeviceGetAttribute", which, device)

    capability = attribute(CAPABILITY_MAJOR), attribute(CAPABILITY_MINOR)
    lacks: dict[Feature, str] = {"grain": "has no choice of grain, which is for AMD's GPUs"}
    if not attribute(CONCURRENT_MANAGED_ACCESS):
        lacks["managed memory"] = "cannot page managed memory on demand"
    return Properties(
        sm_count=attribute(SM_COUNT),
        threads_per_sm=attribute(THREADS_PER_SM),
        warp=32,
        cache_bytes=attribute(L2_BYTES),
        shared_bytes=attribute(SHARED_BYTES_PER_BLOCK),
        tensor_types=frozenset(x for x, first in _TENSOR_TYPES.items() if capability >= first),
        emulated_types=frozenset({"fp8"} if capability[0] in (9, 10, 11) else ()),
        lacks=lacks,
    )


def allocator(kind: str, grain: Grain | None) -> Allocator:
    return _ALLOCATORS[kind]


def location(on_gpu: bool, number: int, numa_nodes: int) -> int:
    """A CUmemLocation, whose two 32-bit fields travel as one word."""
    on_host = AT_NUMA_NODE if numa_nodes > 1 else AT_HOST
    return (AT_DEVICE if on_gpu else on_host) | number << 32


def copy_2d(target: Pointer, source: Pointer, pitch: int, width: int, rows: int) -> Request:
    src, dst = ((0, 0, *_fields(end), pitch) for end in (source, target))
    return "cuMemcpy2DAsync_v2", (words(*src, *dst, width, rows),)


def copy_3d(
    target: Pointer,
    source: Pointer,
    pitch: tuple[int, int],
    extent: tuple[int, int, int],
    peer: bool,
) -> Request:
    src, dst = (
        (0, 0, 0, 0, *_fields(end), context_of(end.place) if peer else 0, *pitch)
        for end in (source, target)
    )
    return "cuMemcpy3DPeerAsync" if peer else "cuMemcpy3DAsync_v2", (words(*src, *dst, *extent),)


def settings() -> dict[str, Scalar]:
    return {}


def _fields(end: Pointer) -> tuple[int, int, int, int]:
    """The memory type, host pointer, device pointer and array of a 2D or 3D copy."""
    on_host, on_gpu = (end.address, 0) if end.memory == "host" else (0, end.address)
    return MEMORY_TYPES[end.memory], on_host, on_gpu, 0


def _identify(device: int) -> Identity:
    # Only the second version of this call gives a MIG slice its own UUID, and not its parent's.
    call("cuDeviceGetUuid_v2", uuid := words(0, 0), device)()
    model = native.get_text(call, "cuDeviceGetName", device)
    prefix = "MIG" if " MIG " in model else "GPU"
    address = native.get_text(call, "cuDeviceGetPCIBusId", device).lower()
    return Identity(f"{prefix}-{UUID(bytes=bytes(uuid))}", model, address)


def _explain(status: int) -> str:
    call("cuGetErrorString", status, text := words(0))(1)
    return f"{ctypes.string_at(text[0]).decode() if text[0] else 'unknown'} (CUDA error {status})"
