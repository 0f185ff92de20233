"""Pulses on a GPU: a kernel that works its tensor cores and memory, and watches its own clock."""

import ctypes
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

from heatsoak.devices.gpus import Gpu
from heatsoak.devices.native import Call, make
from heatsoak.devices.stream import Stream
from heatsoak.errors import Unavailable
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.pulse.wave import (
    END,
    ENTERED,
    MOST_ROWS,
    QUEUED,
    SLICE_NS,
    WRONG,
    Ints,
    PulseLoad,
    Wave,
)

_SOURCE = Path(__file__).with_name("pulse.cu")
_BLOCK = 512
_REPEATS = 8
_TILE_BYTES_PER_THREAD, _PRODUCT_FLOPS_PER_THREAD = 64, 128.0
_SLEW_NS = SLICE_NS // 5000  # 200 ppm, more than two quartz clocks differ by


class GpuPulses(PulseLoad):
    def __init__(self, wave: Wave, device: Gpu, stack: ExitStack) -> None:
        super().__init__(wave)
        self.stream = stream = Stream(device.ordinal, stack)
        gpu = stream.gpu
        if "fp16" not in gpu.tensor_types:
            raise Unavailable("pulse needs tensor cores, which came with compute capability 7.0")
        self.round_flops = _REPEATS * 8 * _PRODUCT_FLOPS_PER_THREAD * gpu.warp
        tile_bytes = _TILE_BYTES_PER_THREAD * gpu.warp
        tiles = 16 * gpu.cache_bytes // tile_bytes // 8 * 8
        gpu.require(tiles * (tile_bytes + 4))
        self.data, sums = stream.allocate(tiles * tile_bytes), stream.allocate(tiles * 4)
        stream.fill_random(self.data, tiles * tile_bytes // 2, "fp16")
        # Other multiprocessors later get each tile, and must compute the same checksum.
        stream.launch(_SOURCE, "checksum", tiles // 8, 8 * gpu.warp, self.data, sums, _REPEATS)()

        clock = gpu.allocate(8, stack, "pinned")
        self._clock = ctypes.c_int64.from_address(clock)
        self._copies = Stream(gpu.ordinal, stack)  # beside the kernel that is playing
        halt, self._raise_halt = self._flag(stack)
        self._values = (self.data, sums, tiles, _REPEATS, gpu.mapped(clock), halt)
        table_bytes = MOST_ROWS * (WRONG + 1) * 8
        self._slots = cycle(
            [(stream.allocate(table_bytes), gpu.event(stack, sleeps=True)) for _ in range(QUEUED)]
        )
        self._first_offset_ns = self._offset_ns = max(self._probe() for _ in range(20))
        stack.callback(self.close)

    def _flag(self, stack: ExitStack) -> tuple[int, Callable[[], object]]:
        """A word that a running kernel can watch, and what sets it."""
        gpu = self.stream.gpu
        if gpu.properties.sees_copies_while_running:
            on_gpu = self.stream.allocate(4, 0)
            return on_gpu, partial(self._copies.write, on_gpu, np.ones(1, np.int32))
        ctypes.memset(pinned := gpu.allocate(4, stack, "pinned"), 0, 4)
        return gpu.mapped(pinned), partial(ctypes.memset, pinned, 1, 1)

    def _kernel(self, blocks: int, threads: int, table: int, rows: int) -> Call:
        return self.stream.launch(_SOURCE, "play", blocks, threads, table, rows, *self._values)

    def _probe(self) -> int:
        make([self._kernel(1, self.stream.gpu.warp, 0, 0), self.stream.synchronize()])
        return self._offset()

    def _offset(self) -> int:
        """The GPU's clock minus the host's. It is too low by the age of the GPU's last reading."""
        return self._clock.value - time.monotonic_ns()

    def _steer(self) -> None:
        """Follow the host's clock. Otherwise GPUs would drift out of phase with each other."""
        shown = self._clock.value
        error_ns = max(self._offset() for _ in range(200)) - self._offset_ns
        if self._clock.value != shown:
            self._offset_ns += max(-_SLEW_NS, min(_SLEW_NS, error_ns // 2))

    def play(self, table: Ints) -> Callable[[], Ints]:
        (on_gpu, done), offset_ns, gpu = next(self._slots), self._offset_ns, self.stream.gpu
        table[:, END] += offset_ns
        self._copies.write(on_gpu, table)
        make([self._kernel(gpu.sm_count, _BLOCK, on_gpu, len(table)), self.stream.record(done)])

        def played() -> Ints:
            self._steer()
            gpu.wait_for(done)()
            filled: Ints = self._copies.read(on_gpu, table.size, "i8").reshape(table.shape)
            filled[:, [END, ENTERED]] -= offset_ns
            return filled

        return played

    def halt(self) -> None:
        self._raise_halt()
        self.stream.synchronize()()

    def describe(self, outcome: Outcome) -> None:
        super().describe(outcome)
        outcome.details["clock_correction_s"] = (self._offset_ns - self._first_offset_ns) / 1e9
