"""The stand-in for NVIDIA's libraries: the driver, CuPy's compiler and cuBLASLt.

It moves real bytes in host memory and runs the kernels of transfers, STREAM and the memory test,
compiled for the CPU; other kernels and products only take time. Work is done as it is submitted,
and each stream has a made-up clock, so tests know every rate exactly.
It refuses what the driver would: the wrong context, or memory that a GPU cannot reach.
"""

import ctypes
import inspect
import mmap
import subprocess
import threading
import time
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock
from uuid import UUID

import numpy as np

import heatsoak

RATES = {"up": 50e9, "down": 40e9, "peer": 200e9, "staged": 20e9, "local": 1000e9}
HOP_S = 1e-6
KERNEL_S = 1e-4
"""What any other kernel or product takes."""
HOST = "host"
INVALID_VALUE, OUT_OF_MEMORY, INVALID_HANDLE, ILLEGAL_ADDRESS = 1, 2, 400, 700
KERNELS = [
    *(f"{name}<{words}>" for name in ("copy", "exchange", "fill", "check") for words in (1, 4)),
    *("link_ring", "chase"),
]
STEADY = ["fill_random<double>", "sweep<double, 3>", "compare<double, 3>"]
STEADY += ["write_pattern", "check_and_rewrite"]
SOURCES = {
    path.name: path
    for path in Path(heatsoak.__file__).parent.rglob("*.cu")
    if "__global__" in path.read_text()
}

_SHIM = r"""
#include <cmath>
#include <utility>
#define __global__
#define __device__
static struct { unsigned x; } blockIdx, blockDim, gridDim, threadIdx;
template <class T> T atomicAdd(T* at, T amount) { return std::exchange(*at, *at + amount); }
template <class T> T __ldcg(const T* at) { return *at; }
template <class T> T __shfl_down_sync(unsigned, T, int);
#include "prelude.cu"
#include "memtest.cu"
#include "random.cu"
#include "stream.cu"
#include "transfer.cu"
template <class... A, std::size_t... N>
void unpack(void (*kernel)(A...), void** values, std::index_sequence<N...>) {
  kernel(*static_cast<A*>(values[N])...);
}
template <class... A> void run(void (*kernel)(A...), int blocks, int threads, void** values) {
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
      unpack(kernel, values, std::index_sequence_for<A...>());
}
#define EXPORT(number, ...) \
  extern "C" void kernel_##number(int blocks, int threads, void** values) { \
    run(__VA_ARGS__, blocks, threads, values); }
""" + "\n".join(f"EXPORT({number}, {name})" for number, name in enumerate(KERNELS + STEADY))


def compile_kernels(folder):
    for header in ("cuda_bf16.h", "cuda_fp16.h", "cuda_fp8.h"):
        (folder / header).touch()
    includes = [f"-I{each}" for each in {folder, *(path.parent for path in SOURCES.values())}]
    command = ["g++", "-O1", "-shared", "-fPIC", "-std=c++17", *includes, "-xc++", "-"]
    library = folder / "kernels.so"
    subprocess.run([*command, "-o", library], input=_SHIM, text=True, check=True)
    return ctypes.CDLL(str(library))


class Refusal(Exception):
    pass


def require(condition, status):
    if not condition:
        raise Refusal(status)


def read(address, length=1):
    return list((ctypes.c_uint64 * length).from_address(address))


def write(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


@dataclass
class Block:
    kind: str
    place: object
    size: int
    pages: object = None


@dataclass
class Timeline:
    """A stream or an event."""

    gpu: int
    time_s: float = 0.0
    captured: list | None = None


@dataclass
class Cuda:
    PREFIX = "cu"

    kernels: ctypes.CDLL
    gpus: int = 3
    capability: int = 90
    models: dict = field(default_factory=dict)
    peers: bool = True
    unreachable: set = field(default_factory=set)
    most_peers: int = 8
    memory_bytes: int = 2**28
    drop_bytes: int = 0
    """A fault: copies stop this much short."""
    broken_route: tuple = ()
    """A fault: copies from one place to another have a wrong bit."""
    sm_id_step: int = 2
    held_sms: int = 0
    """Other work keeps this many SMs to itself."""
    blocks_when_gated: bool = False
    compile_error: str = ""
    compiled: list = field(default_factory=list)
    """The source, options and name of each kernel that was asked for."""
    opened: set = field(default_factory=set)
    blocks: dict = field(default_factory=dict)
    handles: dict = field(default_factory=dict)
    enabled: set = field(default_factory=set)
    log: list = field(default_factory=list)
    errors: list = field(default_factory=list)

    def __post_init__(self):
        self._thread, self._ids = threading.local(), count(100)
        self._one_kernel = threading.Lock()  # kernels on the CPU share their thread's indices
        self._text = ctypes.create_string_buffer(b"refused by the stand-in")
        self.functions = {x: getattr(self, x) for x in dir(self) if x.startswith(self.PREFIX)}
        self.library = SimpleNamespace(**{k: self._export(v) for k, v in self.functions.items()})

    def _export(self, method):
        def call(*arguments):
            self.log.append(method.__name__)
            try:
                method(*arguments)
            except Refusal as refusal:
                return refusal.args[0]
            except Exception as error:
                self.errors.append(error)
                return 999
            return 0

        arity = len(inspect.signature(method).parameters)
        return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * arity)(call)

    def modules(self):
        """For `sys.modules`."""

        def compile_(code, options, name_expressions):
            if self.compile_error:
                raise SyntaxError(self.compile_error)
            (name,) = name_expressions
            self.compiled.append((code, options, name))
            kernel = SimpleNamespace(ptr=self._keep((name, self.gpu)))
            return SimpleNamespace(get_function=lambda _: SimpleNamespace(kernel=kernel))

        cupy, nvmath = MagicMock(RawModule=compile_), MagicMock()
        cupy.cuda.compiler.CompileException = SyntaxError
        lt, cublas = nvmath.bindings.cublasLt, nvmath.bindings.cublas
        lt.matmul_heuristic_result_dtype = np.int64
        lt.ReductionScheme.COMPUTE_TYPE = cublas.Operation.T = cublas.Operation.N = 1
        lt.matmul_algo_get_heuristic = lambda *x: write(x[-1], 1, ctypes.c_int)
        lt.matmul = lambda *x: self._queue(x[-1], lambda: KERNEL_S)
        bindings = {"nvmath.bindings": nvmath.bindings, "nvmath.bindings.cublas": cublas}
        return {"cupy": cupy, "nvmath": nvmath, **bindings}

    @property
    def gpu(self):
        return getattr(self._thread, "gpu", None)

    @property
    def _host_s(self):
        return getattr(self._thread, "time_s", 0.0)

    def _wait_until(self, time_s):
        """The made-up clock must not run ahead of the wall's, or the harness would refuse it."""
        if time_s > self._host_s:
            time.sleep(time_s - self._host_s)
            self._thread.time_s = time_s

    def _keep(self, thing):
        self.handles[handle := next(self._ids)] = thing
        return handle

    def _own(self, handle):
        require(self.handles[handle].gpu == self.gpu, INVALID_HANDLE)
        return self.handles[handle]

    def _block(self, address, size=1):
        for base, block in list(self.blocks.items()):
            if base <= address < base + block.size:
                require(address + size <= base + block.size, INVALID_VALUE)
                return block
        return Block("pageable", HOST, size)

    def _queue(self, handle, work):
        stream = self._own(handle)
        if stream.captured is not None:
            return stream.captured.append(work)
        stream.time_s = max(stream.time_s, self._host_s) + work()
        return None

    def _rate(self, src, dst):
        if src == dst:
            return RATES["local"]
        if HOST in (src, dst):
            return RATES["up" if src == HOST else "down"]
        return RATES["peer" if (src, dst) in self.enabled else "staged"]

    def _reach(self, address, size):
        """The seconds for a kernel to touch memory, after any migration."""
        block = self._block(address)
        require(block.kind != "pageable", ILLEGAL_ADDRESS)
        if block.kind == "managed":
            return self._migrate(block, self.gpu)
        if block.place not in (HOST, self.gpu):
            require((self.gpu, block.place) in self.enabled, ILLEGAL_ADDRESS)
        return size / self._rate(block.place, self.gpu)

    def _migrate(self, block, place):
        before, block.place = block.place, place
        return block.size / self._rate(before, place)

    def _allocate(self, out, size, kind, place):
        require(self.gpu is not None, INVALID_HANDLE)
        require(kind != "gpu" or size <= self._free_bytes(), OUT_OF_MEMORY)
        pages = mmap.mmap(-1, size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        self.blocks[address] = Block(kind, place, size, pages)
        write(out, address)

    def _free(self, address, *kinds):
        require(address in self.blocks and self.blocks[address].kind in kinds, INVALID_VALUE)
        del self.blocks[address]

    def _free_bytes(self):
        return self.memory_bytes - sum(
            x.size for x in [*self.blocks.values()] if x.place == self.gpu
        )

    def _copy(self, stream, dst, src, extent, dst_pitch=(0, 0), src_pitch=(0, 0)):
        width, height, depth = extent

        def work():
            for z in range(depth):
                for y in range(height):
                    to, of = (
                        base + (z * rows + y) * pitch
                        for base, (pitch, rows) in ((dst, dst_pitch), (src, src_pitch))
                    )
                    places = self._block(of, width).place, self._block(to, width).place
                    ctypes.memmove(to, of, width - self.drop_bytes * (width > 16))
                    if places == self.broken_route:
                        ctypes.c_uint8.from_address(to).value ^= 1
            return width * height * depth / self._rate(*places)

        self._queue(stream, work)

    def _pointer(self, kind, host, device, array):
        address = host if kind == 1 else device
        expected = {"gpu": 2, "managed": 4}.get(self._block(address).kind, 1)
        require(address and kind == expected and not array, INVALID_VALUE)
        return address

    def _run(self, name, blocks, threads, values):
        with self._one_kernel:
            kernel = self.kernels[f"kernel_{(KERNELS + STEADY).index(name)}"]
            kernel(blocks, threads, ctypes.c_void_p(values))

    def _vote(self, units, blocks, address, rounds, takes):
        """Each ballot of `sdc` has a signature, a time and an SM, whose ids have gaps."""
        words = (ctypes.c_uint64 * (blocks * rounds * takes * units * 3)).from_address(address)
        ballots = np.ctypeslib.as_array(words).reshape(blocks, -1, 3)
        for block in range(blocks - self.held_sms):
            ballots[block] = 1, 1000, self.sm_id_step * block
        return rounds * 10 * KERNEL_S

    def cuInit(self, flags):
        require(self.gpus, 100)

    def cuGetErrorString(self, status, out):
        write(out, ctypes.addressof(self._text))

    def cuDeviceGetCount(self, out):
        write(out, self.gpus, ctypes.c_int)

    def cuDeviceGet(self, out, ordinal):
        require(ordinal < self.gpus, INVALID_VALUE)
        write(out, ordinal, ctypes.c_int)

    def cuDeviceGetAttribute(self, out, which, device):
        major, minor = divmod(self.capability, 10)
        values = {16: 2, 38: 2**14, 39: 512, 75: major, 76: minor, 89: 1, 97: 2**16}
        write(out, values[which], ctypes.c_int)

    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, text := self.models.get(device, "Stand-in").encode(), len(text))

    def cuDeviceGetPCIBusId(self, out, length, device):
        ctypes.memmove(out, text := f"0000:C{device}:00.0".encode(), len(text))

    def cuDeviceGetUuid_v2(self, out, device):
        ctypes.memmove(out, UUID(int=device).bytes, 16)

    def cuDevicePrimaryCtxRetain(self, out, device):
        self.opened.add(device)
        write(out, device + 1)

    def cuCtxSetCurrent(self, context):
        self._thread.gpu = context - 1

    def cuCtxSynchronize(self):
        require(self.gpu is not None, INVALID_HANDLE)

    def cuDeviceCanAccessPeer(self, out, device, peer):
        reaches = self.peers and device != peer and (device, peer) not in self.unreachable
        write(out, reaches, ctypes.c_int)

    def cuCtxEnablePeerAccess(self, context, flags):
        require((self.gpu, context - 1) not in self.enabled, 704)
        require(sum(gpu == self.gpu for gpu, _ in [*self.enabled]) < self.most_peers, 711)
        self.enabled.add((self.gpu, context - 1))

    def cuCtxDisablePeerAccess(self, context):
        require((self.gpu, context - 1) in self.enabled, 705)
        self.enabled.remove((self.gpu, context - 1))

    def cuMemGetInfo_v2(self, free, total):
        write(free, self._free_bytes())
        write(total, self.memory_bytes)

    def cuMemAlloc_v2(self, out, size):
        self._allocate(out, size, "gpu", self.gpu)

    def cuMemAllocManaged(self, out, size, flags):
        self._allocate(out, size, "managed", HOST)

    def cuMemHostAlloc(self, out, size, flags):
        self._allocate(out, size, "write-combined" if flags & 4 else "pinned", HOST)

    def cuMemHostRegister_v2(self, address, size, flags):
        self.blocks[address] = Block("registered", HOST, size)

    def cuMemHostGetDevicePointer_v2(self, out, address, flags):
        require(self._block(address).kind != "pageable", INVALID_VALUE)
        write(out, address)

    def cuMemFree_v2(self, address):
        self._free(address, "gpu", "managed")

    def cuMemFreeHost(self, address):
        self._free(address, "pinned", "write-combined")

    def cuMemHostUnregister(self, address):
        self._free(address, "registered")

    def cuMemAdvise_v2(self, address, size, advice, location):
        require(self._block(address, size).kind == "managed", INVALID_VALUE)

    def cuMemPrefetchAsync_v2(self, address, size, location, flags, stream):
        block, (ordinal, kind) = self._block(address, size), divmod(location, 2**32)
        require(block.kind == "managed" and kind in (1, 2, 3), INVALID_VALUE)
        require(kind != 1 or ordinal < self.gpus, INVALID_VALUE)
        self._queue(stream, lambda: self._migrate(block, ordinal if kind == 1 else HOST))

    def cuMemsetD8Async(self, address, value, size, stream):
        self._queue(stream, lambda: 0 * ctypes.memset(address, value, size))

    def cuMemcpyAsync(self, dst, src, size, stream):
        self._copy(stream, dst, src, (size, 1, 1))

    def cuMemcpyPeerAsync(self, dst, dst_context, src, src_context, size, stream):
        places = self._block(dst).place, self._block(src).place
        require(places == (dst_context - 1, src_context - 1), INVALID_VALUE)
        self._copy(stream, dst, src, (size, 1, 1))

    def cuMemcpy2DAsync_v2(self, description, stream):
        box = read(description, 16)
        src, dst = self._pointer(*box[2:6]), self._pointer(*box[9:13])
        self._copy(stream, dst, src, (*box[14:], 1), (box[13], 0), (box[6], 0))

    def cuMemcpy3DAsync_v2(self, description, stream):
        require(read(description, 25)[8] == read(description, 25)[19] == 0, INVALID_VALUE)
        self._copy_3d(description, stream)

    def cuMemcpy3DPeerAsync(self, description, stream):
        box = read(description, 25)
        places = self._block(box[6]).place, self._block(box[17]).place
        require(places == (box[8] - 1, box[19] - 1), INVALID_VALUE)
        self._copy_3d(description, stream)

    def _copy_3d(self, description, stream):
        box = read(description, 25)
        src, dst = self._pointer(*box[4:8]), self._pointer(*box[15:19])
        self._copy(stream, dst, src, box[22:], box[20:22], box[9:11])

    def cuFuncSetAttribute(self, function, attribute, value):
        require(function in self.handles and attribute == 8 and value <= 2**16, INVALID_VALUE)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, values, extra):
        name, gpu = self.handles[function]
        require(gpu == self.gpu and gx and bx, INVALID_HANDLE)

        def argument(number):
            return read(read(values, number + 1)[number])[0]

        def work():
            if name == "wait_until_open":
                write(argument(0) + 4, self.blocks_when_gated, ctypes.c_uint)
            if name.startswith(("wait", "empty")):
                return 0.0
            if name.startswith("take_rounds"):
                return self._vote(int(name[12:-1]), gx, *map(argument, (0, 3, 4)))
            if name not in KERNELS:
                if name in STEADY:
                    self._run(name, gx, bx, values)
                return KERNEL_S
            size = argument(1) * (16 if "<4>" in name else 4)
            pointers = {"copy": (0, 2), "exchange": (0, 2, 3, 4)}.get(name.split("<")[0], (0,))
            buffers = map(argument, pointers)
            seconds = max(self._reach(address, size) for address in buffers)
            self._run(name, gx, bx, values)
            return argument(1) * HOP_S if name == "chase" else seconds

        self._queue(stream, work)

    def cuStreamCreate(self, out, flags):
        write(out, self._keep(Timeline(self.gpu)))

    def cuStreamDestroy_v2(self, stream):
        del self.handles[stream]

    def cuStreamSynchronize(self, stream):
        self._wait_until(self.handles[stream].time_s)

    def cuEventSynchronize(self, event):
        self._wait_until(self.handles[event].time_s)

    def cuStreamWaitEvent(self, stream, event, flags):
        waiting = self._own(stream)
        waiting.time_s = max(waiting.time_s, self.handles[event].time_s)

    def cuEventCreate(self, out, flags):
        write(out, self._keep(Timeline(self.gpu)))

    def cuEventDestroy_v2(self, event):
        del self.handles[event]

    def cuEventRecord(self, event, stream):
        self._own(event).time_s = max(self._own(stream).time_s, self._host_s)

    def cuEventElapsedTime(self, out, start, stop):
        write(out, 1e3 * (self._own(stop).time_s - self._own(start).time_s), ctypes.c_float)

    def cuStreamBeginCapture_v2(self, stream, mode):
        self._own(stream).captured = []

    def cuStreamEndCapture(self, stream, out):
        write(out, self._keep(self._own(stream).captured))
        self._own(stream).captured = None

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        write(out, self._keep(self.handles[graph]))

    def cuGraphUpload(self, graph, stream):
        self._own(stream)

    def cuGraphLaunch(self, graph, stream):
        self._queue(stream, lambda: sum(work() for work in self.handles[graph]))

    def cuGraphExecDestroy(self, graph):
        del self.handles[graph]

    def cuGraphDestroy(self, graph):
        del self.handles[graph]
