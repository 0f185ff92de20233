"""HIP's functions, under the names of their counterparts in CUDA's driver interface."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from threading import Lock

from heatsoak.devices import native
from heatsoak.devices.hip import masks, rocm, smi
from heatsoak.devices.hip.architectures import ARCHITECTURES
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
from heatsoak.devices.native import Argument, Call, words
from heatsoak.errors import Unavailable
from heatsoak.host import numa
from heatsoak.store.outcomes import Scalar

# From hip_runtime_api.h.
SM_COUNT, THREADS_PER_SM, SHARED_BYTES_PER_BLOCK, INTEGRATED, WALL_CLOCK_KHZ = 63, 57, 74, 16, 10017
PROPERTIES_BYTES, TARGET_OFFSET = 1472, 1160
COPY_ANY_DIRECTION = 4
ON_HOST = 2**32 - 1  # -1, as a 32-bit number
FOLLOW_NUMA_POLICY = 0x20000000  # without it, pinned pages lie on the node nearest to the GPU
PINNED_GRAINS = {"fine": 0x40000000, "coarse": 0x80000000}
MANAGED_GRAINS = {"coarse": 100, "fine": 101}

# A GPU's ordinal stands in for its context. HIP has namesakes of CUDA's functions for contexts,
# but some are refused, and those for peer access succeed and do nothing.
NAMES = {
    "cuCtxSetCurrent": "hipSetDevice",
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuCtxEnablePeerAccess": "hipDeviceEnablePeerAccess",
    "cuCtxDisablePeerAccess": "hipDeviceDisablePeerAccess",
    "cuDeviceGet": "hipDeviceGet",
    "cuDeviceCanAccessPeer": "hipDeviceCanAccessPeer",
    "cuMemGetInfo_v2": "hipMemGetInfo",
    "cuMemHostRegister_v2": "hipHostRegister",
    "cuMemHostUnregister": "hipHostUnregister",
    "cuMemHostGetDevicePointer_v2": "hipHostGetDevicePointer",
    "cuMemAdvise_v2": "hipMemAdvise",
    "cuMemPrefetchAsync_v2": "hipMemPrefetchAsync",
    "cuMemsetD8Async": "hipMemsetD8Async",
    "cuMemcpyAsync": "hipMemcpyAsync",
    "cuMemcpyPeerAsync": "hipMemcpyPeerAsync",
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuEventDestroy_v2": "hipEventDestroy",
    "cuEventRecord": "hipEventRecord",
    "cuEventSynchronize": "hipEventSynchronize",
    "cuEventElapsedTime": "hipEventElapsedTime",
    "cuStreamCreate": "hipStreamCreateWithFlags",
    "cuStreamDestroy_v2": "hipStreamDestroy",
    "cuStreamSynchronize": "hipStreamSynchronize",
    "cuStreamWaitEvent": "hipStreamWaitEvent",
    "cuStreamBeginCapture_v2": "hipStreamBeginCapture",
    "cuStreamEndCapture": "hipStreamEndCapture",
    "cuGraphInstantiateWithFlags": "hipGraphInstantiateWithFlags",
    "cuGraphUpload": "hipGraphUpload",
    "cuGraphLaunch": "hipGraphLaunch",
    "cuGraphExecDestroy": "hipGraphExecDestroy",
    "cuGraphDestroy": "hipGraphDestroy",
}
# HIP's default is four. Streams that share a queue take turns, and with eight GPUs, `link` has
# 14 streams on each.
_QUEUES = {"GPU_MAX_HW_QUEUES": "16"}
_SETTINGS = ("HSA_XNACK", "HSA_ENABLE_SDMA", "HSA_ENABLE_PEER_SDMA", *_QUEUES)
# A blocking call such as hipMemset fails while any thread captures on any GPU, and ends that
# capture. hipblasLtCreate makes one, and exits the process if it fails.
CAPTURE_LOCK: AbstractContextManager[object] = Lock()


def call(
    name: str, *arguments: Argument, context: Call | None = None, indirect: bool = False
) -> Call:
    """`name` is CUDA's, or HIP's own."""
    if name == "cuMemcpyAsync":
        arguments = (*arguments[:-1], COPY_ANY_DIRECTION, arguments[-1])
    elif name == "cuMemPrefetchAsync_v2":  # HIP's has no flags before the stream
        arguments = (*arguments[:-2], arguments[-1])
    name = name if name.startswith("hip") else NAMES[name]
    return Call(name, rocm.function("amdhip64", name), arguments, _explain, context, indirect)


get = partial(native.get, call)


def start() -> list[Identity]:
    with _starting_environment():
        call("hipGetDeviceCount", count := words(0))(NO_DEVICE)
    found = [_identify(ordinal) for ordinal in range(count[0])]
    if len({each.uuid for each in found}) < len(found):
        raise Unavailable(
            "HIP gives several GPUs one PCI address, so they cannot be told apart; "
            "partitions of a GPU need a newer ROCm"
        )
    return found


def context_of(ordinal: int) -> int:
    return ordinal


def target(ordinal: int) -> str:
    """What to compile for, such as 'gfx90a:sramecc+:xnack-'."""
    found = ctypes.create_string_buffer(PROPERTIES_BYTES)
    call("hipGetDevicePropertiesR0600", found, ordinal)()
    return ctypes.string_at(ctypes.addressof(found) + TARGET_OFFSET).decode()


def attribute(which: int, ordinal: int) -> int:
    return get("hipDeviceGetAttribute", which, ordinal)


def properties(ordinal: int) -> Properties:
    name, *features = target(ordinal).split(":")
    if name not in ARCHITECTURES:
        raise Unavailable(f"gpu:{ordinal} is a {name}; loads run on {' and '.join(ARCHITECTURES)}")
    lacks: dict[Feature, str] = {
        "write-combining": "has no write-combined memory: HIP would give plain pinned memory",
        "staging": "cannot be made to copy through the host: HIP goes directly without peer access",
        "peer copies in graphs": "cannot have peer-copy in a graph: HIP makes it at once; use copy",
    }
    if "xnack+" not in features:
        lacks["managed memory"] = "cannot page managed memory on demand; set HSA_XNACK=1"
    if integrated := bool(attribute(INTEGRATED, ordinal)):
        lacks["migration"] = "has the host's memory, so managed pages never move to it"
    return Properties(
        sm_count=attribute(SM_COUNT, ordinal),
        threads_per_sm=attribute(THREADS_PER_SM, ordinal),
        warp=64,
        cache_bytes=ARCHITECTURES[name].cache_bytes,
        shared_bytes=attribute(SHARED_BYTES_PER_BLOCK, ordinal),
        tensor_types=ARCHITECTURES[name].tensor_types,
        lacks=lacks,
        uses_host_memory=integrated,
        sees_copies_while_running=False,
        most_threads=2**32 - 1,
        dies=ARCHITECTURES[name].dies,
    )


def allocator(kind: str, grain: Grain | None) -> Allocator:
    if kind == "gpu":
        return Allocator("hipMalloc", (), "hipFree")
    if kind == "managed":
        advice = MANAGED_GRAINS[grain] if grain else None
        return Allocator("hipMallocManaged", (ATTACH_GLOBAL,), "hipFree", advice)
    flags = {"plain-pinned": 0, "pinned": PORTABLE_AND_MAPPED}[kind]
    if numa.policy_is_readable():  # or HIP would answer that it is out of memory
        flags |= FOLLOW_NUMA_POLICY
    return Allocator("hipHostMalloc", (flags | PINNED_GRAINS[grain or "fine"],), "hipHostFree")


def location(on_gpu: bool, number: int, numa_nodes: int) -> int:
    """HIP cannot name a NUMA node."""
    return number if on_gpu else ON_HOST


def copy_2d(target: Pointer, source: Pointer, pitch: int, width: int, rows: int) -> Request:
    ends = (target.address, pitch, source.address, pitch)
    return "hipMemcpy2DAsync", (*ends, width, rows, COPY_ANY_DIRECTION)


def copy_3d(
    target: Pointer,
    source: Pointer,
    pitch: tuple[int, int],
    extent: tuple[int, int, int],
    peer: bool,
) -> Request:
    """It serves peers too. hipDrvMemcpy3DAsync, which is nearer to CUDA's, cannot be captured."""
    row_bytes, rows = pitch
    # An array, a position, and a pointer with its pitch, width and height.
    src, dst = ((0, 0, 0, 0, end.address, row_bytes, row_bytes, rows) for end in (source, target))
    return "hipMemcpy3DAsync", (words(*src, *dst, *extent, COPY_ANY_DIRECTION),)


def settings() -> dict[str, Scalar]:
    environment = _QUEUES | dict(os.environ)
    return {name: environment.get(name, "unset") for name in _SETTINGS}


@contextmanager
def _starting_environment() -> Iterator[None]:
    """HIP reads it at its first call. Programs that this process starts get the user's own."""
    environment = os.environ
    added = {name: value for name, value in _QUEUES.items() if name not in environment}
    repeated = {name: environment.pop(name) for name in masks.repeated(environment)}
    environment.update(added)
    try:
        yield
    finally:
        environment.update(repeated)
        for name in added:
            del environment[name]


def _identify(ordinal: int) -> Identity:
    address = native.get_text(call, "hipDeviceGetPCIBusId", ordinal).lower()
    # The name is empty if the host's list of AMD's models lacks this one.
    model = native.get_text(call, "hipDeviceGetName", ordinal) or target(ordinal).split(":")[0]
    return Identity(smi.uuid_at(address), model, address)


def _explain(status: int) -> str:
    call("hipDrvGetErrorString", status, text := words(0))(1)
    return f"{ctypes.string_at(text[0]).decode() if text[0] else 'unknown'} (HIP error {status})"
