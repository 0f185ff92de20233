"""One leg of a route: its buffers, the calls of one step, and the check of what arrived."""

import mmap
import secrets
from contextlib import ExitStack
from pathlib import Path

from heatsoak.devices import context
from heatsoak.devices.native import Argument, Call, address, make, words
from heatsoak.devices.stream import Stream
from heatsoak.errors import HeatsoakError, WrongResult
from heatsoak.workloads.transfer import cpu
from heatsoak.workloads.transfer.buffers import Buffer, BufferPool
from heatsoak.workloads.transfer.endpoints import WORD_BYTES, Endpoint, Layout
from heatsoak.workloads.transfer.settings import MIGRATING, TransferSettings

KERNELS = Path(__file__).with_name("transfer.cu")
_BLOCK = 512
_VECTOR_BYTES = 16
_TALLY_BYTES = 24


class CopyOp:
    """The source holds a pattern and the destination its inverse, so every bit has to arrive.

    `calls` make one step: in order on `stream` or, if `by_cpu`, one on each thread.
    """

    def __init__(
        self,
        transfer: TransferSettings,
        src: Endpoint,
        dst: Endpoint,
        threads: int,
        pool: BufferPool,
        stack: ExitStack,
    ) -> None:
        self._transfer, self._threads, self._pool, self._stack = transfer, threads, pool, stack
        self.src, self.dst, self._layout = src, dst, transfer.layout
        self.by_cpu, self.span = transfer.by_cpu(src, dst), self._layout.span
        self._touched = self._layout
        if transfer.method == "demand":
            pages = -(-transfer.size // mmap.PAGESIZE)
            self._touched = Layout.of(pages * WORD_BYTES, WORD_BYTES, mmap.PAGESIZE)
        self.migrates = transfer.method in MIGRATING
        self._seed = secrets.randbits(32)
        self._poison = self._seed ^ 0xFFFFFFFF
        self._streams: dict[int, Stream] = {}
        self._tally: _CheckCounters | None = None
        on_gpu = [end.number for end in (transfer.actor(src, dst), src, dst) if end.on_gpu]
        self._gpu = on_gpu[0] if on_gpu else 0

        self.source, self.target = (
            end and self._lease(end, self._layout.span) for end in transfer.buffers(src, dst)
        )
        self.buffers = [each for each in (self.source, self.target) if each]
        if self.source:
            self._run_and_wait(
                self._walk(self.source, self._layout, self._seed, self._filler(self.source))
            )
        self.calls = self._step()
        for buffer in self.buffers:
            if buffer.end.managed and transfer.prefer != "none":
                place = self._location(src if transfer.prefer == "src" else dst)
                self.stream.gpu.prefer(buffer.address, buffer.size, place)
        self._run_and_wait([])

    @property
    def stream(self) -> Stream:
        return self._stream(self._gpu)

    def merge_opposite(self, back: "CopyOp") -> None:
        """Copy both directions in one kernel. `back` then has nothing left to do."""
        unit = _unit_bytes(self._layout)
        shape = self._layout.in_units(unit)
        source, target, back_source, back_target = (x.mapped for x in self.buffers + back.buffers)
        values: list[Argument] = [target, words(*shape), source, back_target, back_source]
        # It has the GPU to itself, and does best with a thread for each element.
        name, blocks = f"exchange<{unit // WORD_BYTES}>", -(-shape[0] // _BLOCK)
        self.calls, back.calls = [self.stream.launch(KERNELS, name, blocks, _BLOCK, *values)], []

    def clear_results(self) -> None:
        """Undo what trial steps did, so that only the steps to come can pass `verify`."""
        if self._tally:
            self._tally.clear()
        elif self._transfer.method != "prefetch":
            buffer = self.buffers[-1]
            self._run_and_wait(
                self._walk(buffer, self._touched, self._poison, self._filler(buffer))
            )

    def rewrite(self, cache_bytes: int) -> list[Call]:
        """The CPU writes the host's buffers as they were at first.

        Of a large one it writes only the last part, since no more would stay in its caches.
        """
        parts = max(1, self._layout.size // cache_bytes) if cache_bytes else 1
        seeds = ((self.source, self._seed), (self.target, self._poison))
        hosts = [(buffer, seed) for buffer, seed in seeds if buffer and not buffer.end.on_gpu]
        return [cpu.walk(buffer.address, self._layout, seed, parts)[-1] for buffer, seed in hosts]

    def reset(self) -> list[Call]:
        """Bring managed pages back to where a step expects them."""
        calls = [self._prefetch(each, each.end) for each in self.buffers if each.end.managed]
        return [*calls, self.stream.synchronize()] if calls else []

    def verify(self) -> None:
        count = self._layout.in_units(WORD_BYTES)[0]
        if self._tally:
            return self._tally.check(count)
        source, arrived = self.source, self.buffers[-1]
        size = self._layout.size
        if source and self.target and (rest := -size % WORD_BYTES):  # checks go by whole words
            self._run_and_wait(
                [self._copy_bytes(arrived.address + size, source.address + size, rest)]
            )
        filler = self._filler(arrived)
        tally = self._new_tally(filler, threads=1)
        self._run_and_wait(self._walk(arrived, self._layout, self._seed, filler, tally))
        return tally.check(count)

    def _step(self) -> list[Call]:
        method, buffer = self._transfer.method, self.buffers[0]
        actor = None if self.by_cpu else self.stream
        if self.source and self.target:
            return self._copy(self.source, self.target)
        if method == "prefetch":
            return [self._prefetch(buffer, self.dst)]
        if self.source and method != "demand":
            self._tally = self._new_tally(actor, self._threads)
        if method == "chase":
            return [self._chase(buffer)]
        return self._walk(buffer, self._touched, self._seed, actor, self._tally, self._threads)

    def _copy(self, source: Buffer, target: Buffer) -> list[Call]:
        method, layout = self._transfer.method, self._layout
        if self.by_cpu:
            return cpu.copy(target.address, source.address, layout.size, self._threads)
        if method == "kernel":
            return [self._copy_kernel(self.stream, target, layout, source, layout)]
        if method == "pack":
            return self._pack(source, target)
        strided = self._transfer.chunk is not None
        if method == "copy-3d" or (method == "peer-copy" and strided):
            return [self._copy_3d(source, target)]
        if method == "peer-copy":
            return [self._copy_peer(source, target)]
        if strided:
            return [self._copy_plane(source, target, plane) for plane in range(layout.planes)]
        return [self._copy_bytes(target.address, source.address, layout.size)]

    def _copy_bytes(self, dst: int, src: int, size: int) -> Call:
        if self.by_cpu:
            return cpu.copy(dst, src, size, threads=1)[0]
        return self.stream.copy(dst, src, size)

    def _copy_peer(self, source: Buffer, target: Buffer) -> Call:
        return self.stream.copy_peer(target.pointer(), source.pointer(), self._layout.size)

    def _copy_plane(self, source: Buffer, target: Buffer, plane: int) -> Call:
        layout = self._layout
        src, dst = (each.pointer(plane * layout.plane) for each in (source, target))
        return self.stream.copy_2d(dst, src, layout.stride, layout.chunk, layout.rows)

    def _copy_3d(self, source: Buffer, target: Buffer) -> Call:
        layout, peer = self._layout, self._transfer.method == "peer-copy"
        pitch = layout.stride, layout.plane_rows
        extent = layout.chunk, layout.rows, layout.planes
        return self.stream.copy_3d(target.pointer(), source.pointer(), pitch, extent, peer)

    def _pack(self, source: Buffer, target: Buffer) -> list[Call]:
        layout, packed = self._layout, Layout.of(self._layout.size)
        outbox, inbox = (self._lease(each.end, packed.span) for each in (source, target))
        here, there = self.stream, self._stream(target.end.number)
        sent, unpacked = here.gpu.event(self._stack), there.gpu.event(self._stack)
        return [
            self._copy_kernel(here, outbox, packed, source, layout),
            self._copy_peer(outbox, inbox),
            *([here.record(sent), there.wait(sent)] if here != there else []),
            self._copy_kernel(there, target, layout, inbox, packed),
            *([there.record(unpacked), here.wait(unpacked)] if here != there else []),
        ]

    def _copy_kernel(
        self, stream: Stream, target: Buffer, out: Layout, source: Buffer, into: Layout
    ) -> Call:
        unit = min(_unit_bytes(out), _unit_bytes(into))
        ends = (
            target.mapped,
            words(*out.in_units(unit)),
            source.mapped,
            words(*into.in_units(unit)),
        )
        return self._launch(stream, f"copy<{unit // WORD_BYTES}>", out.size // unit, *ends)

    def _prefetch(self, buffer: Buffer, to: Endpoint) -> Call:
        return self.stream.prefetch(buffer.address, self._layout.span, self._location(to))

    def _location(self, end: Endpoint) -> int:
        return context.location(end.on_gpu, end.number, len(self._pool.topology.numa_nodes))

    def _chase(self, ring: Buffer) -> Call:
        assert self._tally and self._transfer.stride  # noqa: PT018
        stride, tally = self._transfer.stride, self._tally.address
        links, filler = self._layout.size // stride, self._filler(ring) or self.stream
        self._run_and_wait([self._launch(filler, "link_ring", links, ring.mapped, links, stride)])
        if self.by_cpu:
            return cpu.chase(ring.address, links, tally)
        blocks = self.stream.gpu.sm_count
        return self.stream.launch(
            KERNELS, "chase", blocks, 1, ring.mapped, links, tally, tally + 16
        )

    def _walk(
        self,
        buffer: Buffer,
        layout: Layout,
        seed: int,
        stream: Stream | None,
        tally: "_CheckCounters | None" = None,
        threads: int = 1,
    ) -> list[Call]:
        """Write the pattern or, with a tally, read and check it. Without a stream, by the CPU."""
        if not stream:
            return cpu.walk(buffer.address, layout, seed, threads, tally.address if tally else 0)
        unit = _unit_bytes(layout)
        shape = layout.in_units(unit)
        name, more = ("check", [tally.address]) if tally else ("fill", [])
        values: list[Argument] = [buffer.mapped, words(*shape), seed, *more]
        return [self._launch(stream, f"{name}<{unit // WORD_BYTES}>", shape[0], *values)]

    def _launch(self, stream: Stream, name: str, elements: int, *values: Argument) -> Call:
        # One block on each multiprocessor fills any link, and leaves room for another leg's kernel.
        # Scattered words need more loads in flight.
        transfer = self._transfer
        scattered = transfer.chunk and transfer.shape == "pair" and not transfer.duplex
        most = stream.gpu.sm_count * (2 if scattered else 1)
        return stream.launch(KERNELS, name, min(most, -(-elements // _BLOCK)), _BLOCK, *values)

    def _filler(self, buffer: Buffer) -> Stream | None:
        """The stream that fills and checks a buffer, or None for the CPU, which is slower."""
        if buffer.end.kind == "pageable":
            return None
        return self._stream(buffer.end.number) if buffer.end.on_gpu else self.stream

    def _stream(self, gpu: int) -> Stream:
        if gpu not in self._streams:
            self._streams[gpu] = Stream(gpu, self._stack)
        return self._streams[gpu]

    def _lease(self, end: Endpoint, size: int) -> Buffer:
        grain = self._transfer.grain if end.has_grain else None
        return self._stack.enter_context(self._pool.lease(end, size, self._gpu, grain=grain))

    def _new_tally(self, stream: Stream | None, threads: int) -> "_CheckCounters":
        if not stream:
            return _CheckCounters(threads)
        lease = self._pool.lease(
            Endpoint("gpu", stream.gpu.ordinal), _TALLY_BYTES, self._gpu, grows=False
        )
        return _CheckCounters(1, stream, self._stack.enter_context(lease).address)

    def _run_and_wait(self, calls: list[Call]) -> None:
        make([*calls, *(stream.synchronize() for stream in self._streams.values())])


class _CheckCounters:
    """For each reader, the wrong words that it saw and the passes that it finished."""

    def __init__(self, readers: int, stream: Stream | None = None, on_gpu: int = 0) -> None:
        self._counts, self._stream = words(*[0, 0] * readers), stream
        self.address = on_gpu or address(self._counts)
        self.clear()

    def clear(self) -> None:
        self._counts[:] = [0] * len(self._counts)
        if stream := self._stream:
            make([stream.fill(self.address, _TALLY_BYTES, 0), stream.synchronize()])

    def check(self, words_per_pass: int) -> None:
        if self._stream:
            self._counts[:] = self._stream.read(self.address, 2).tolist()
        wrong, passes = sum(self._counts[0::2]), min(self._counts[1::2])
        if not passes:
            raise HeatsoakError("nothing was read")
        if wrong:
            raise WrongResult(wrong, passes * words_per_pass, "4-byte words")


def _unit_bytes(layout: Layout) -> int:
    wide = not (layout.chunk % _VECTOR_BYTES or layout.stride % _VECTOR_BYTES)
    return _VECTOR_BYTES if wide else WORD_BYTES
