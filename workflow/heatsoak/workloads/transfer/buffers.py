"""Memory of every kind. Buffers stay allocated from one run of a sweep to the next."""

import ctypes
import mmap
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import RLock

from heatsoak.devices import context
from heatsoak.devices.interface import Grain, Pointer
from heatsoak.host import memory, numa
from heatsoak.host.cpus import Topology
from heatsoak.workloads.transfer.endpoints import Endpoint

_idle: list["Buffer"] = []
_lock = RLock()


@dataclass(eq=False)
class Buffer:
    end: Endpoint
    size: int
    address: int
    mapped: int
    """Its address for kernels."""
    owner: ExitStack
    grain: Grain | None = None
    sweep: Hashable = None

    def pointer(self, offset: int = 0) -> Pointer:
        end, address = self.end, self.address + offset
        if end.managed:
            return Pointer(address, "managed", end.number)
        return Pointer(address, "gpu" if end.on_gpu else "host", end.number)


@dataclass(frozen=True)
class BufferPool:
    """One run's access to the buffers."""

    topology: Topology
    sweep: Hashable
    """The same for runs that differ only in size."""
    growth: float = 1.0
    """How much larger the sweep's largest size is than this run's."""

    @contextmanager
    def lease(
        self, end: Endpoint, size: int, gpu: int, grows: bool = True, grain: Grain | None = None
    ) -> Iterator[Buffer]:
        """A buffer of at least `size`. All but pageable memory is allocated in `gpu`'s context."""
        with _lock:
            fitting = [x for x in _idle if (x.end, x.grain) == (end, grain) and x.size >= size]
            if fitting:
                _idle.remove(buffer := min(fitting, key=lambda each: each.size))
            else:
                buffer = self._allocate(end, size, gpu, self.growth if grows else 1, grain)
        buffer.sweep = self.sweep
        try:
            yield buffer
        finally:
            with _lock:
                _idle.append(buffer)
                if end.managed:  # the driver remembers its page faults, which affects later runs
                    release([buffer])

    def _allocate(
        self, end: Endpoint, size: int, gpu: int, growth: float, grain: Grain | None
    ) -> Buffer:
        def free_bytes() -> int:
            if end.on_gpu:
                return context.of(end.number).free_bytes()
            return numa.available_bytes(self.topology, end.number)

        outgrown = [x for x in _idle if x.end == end and x.size > mmap.PAGESIZE]
        release([x for x in _idle if x.sweep != self.sweep or x in outgrown])
        if size > free_bytes():
            release()
        memory.require(size, free := free_bytes(), "GPU" if end.on_gpu else "host")
        if size < size * growth <= free / 4 and not end.managed:
            size = round(size * growth)
        size += -size % mmap.PAGESIZE
        with ExitStack() as owner, ExitStack() as binding:
            if not end.on_gpu:
                binding.enter_context(numa.bound(end.number))
            address = mapped = _allocate(end, size, end.number if end.on_gpu else gpu, owner, grain)
            if end.kind in ("registered", "pinned", "write-combined"):
                mapped = context.of(gpu).mapped(address)
            return Buffer(end, size, address, mapped, owner.pop_all(), grain)


def release(buffers: list[Buffer] | None = None) -> None:
    """Free these idle buffers, or all."""
    with _lock:
        for buffer in list(_idle) if buffers is None else buffers:
            _idle.remove(buffer)
            buffer.owner.close()


def _allocate(end: Endpoint, size: int, gpu: int, owner: ExitStack, grain: Grain | None) -> int:
    if end.kind not in ("pageable", "registered"):
        return context.of(gpu).allocate(size, owner, "managed" if end.managed else end.kind, grain)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(owner.enter_context(pages)))
    if end.kind == "registered":
        context.of(gpu).register(address, size, owner)
    return address
