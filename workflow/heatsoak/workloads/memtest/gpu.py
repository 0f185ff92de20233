"""The test of a GPU's memory."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from heatsoak.devices import vendors
from heatsoak.devices.gpus import Gpu
from heatsoak.devices.native import Call
from heatsoak.devices.stream import BLOCK, Stream
from heatsoak.devices.timer import Timer
from heatsoak.errors import HeatsoakError
from heatsoak.host.ecc import EccErrors
from heatsoak.units import show_bytes
from heatsoak.workloads.memtest.faults import LOG
from heatsoak.workloads.memtest.load import MemoryTest
from heatsoak.workloads.memtest.patterns import PATTERN, Patterns

_SOURCE = Path(__file__).with_name("memtest.cu")
_BLOCK_BYTES = 64 * BLOCK  # a thread takes four pairs of words
_MOST_QUEUED = 512
_LEAST_CACHES = 4
"""No store goes round the caches, so only size takes the words out to memory."""


class GpuMemtest(MemoryTest):
    def __init__(
        self, bytes_of: Callable[[int], int], retention_s: float, gpu: Gpu, stack: ExitStack
    ) -> None:
        """`bytes_of` gives the bytes to test from those that are free."""
        stream = self.stream = Stream(gpu.ordinal, stack)
        self._uuid, self._timer = gpu.uuid, Timer([stream])
        self._table = stream.allocate((_MOST_QUEUED + 1) * PATTERN.itemsize)
        self._log = stream.allocate(LOG.itemsize, 0)
        self._launches: list[Call] = []
        free, total = stream.gpu.free_bytes(), stream.gpu.total_bytes()
        self._blocks = bytes_of(free) // _BLOCK_BYTES
        size, least = self._blocks * _BLOCK_BYTES, _LEAST_CACHES * stream.gpu.cache_bytes
        if size < least:
            raise HeatsoakError(
                f"{show_bytes(size)} would test this GPU's cache, not its memory; the test needs "
                f"at least {show_bytes(least)}, and {show_bytes(free)} is free"
            )
        stream.gpu.require(size)
        super().__init__(stream.gpu.allocate(size, stack), size, total, retention_s)

    def _launch(self, kernel: str, *values: int) -> Call:
        return self.stream.launch(_SOURCE, kernel, self._blocks, BLOCK, self.address, *values)

    def _fill(self, pattern: Patterns) -> None:
        self.stream.write(self._table, pattern)
        self._launch("write_pattern", self._table)()
        self.stream.synchronize()()

    def _sweep(self, sequence: Patterns) -> float:
        starts = range(0, len(sequence) - 1, _MOST_QUEUED)
        return sum(self._queue(sequence[start : start + _MOST_QUEUED + 1]) for start in starts)

    def _queue(self, sequence: Patterns) -> float:
        passes = len(sequence) - 1
        for number in range(len(self._launches), passes):
            held = self._table + number * PATTERN.itemsize
            self._launches.append(self._launch("check_and_rewrite", held, self._log))
        self.stream.write(self._table, sequence)
        return self._timer.seconds(self._launches[:passes])

    def _logs(self) -> NDArray[Any]:
        return self.stream.read(self._log, LOG.itemsize, "u1").view(LOG)

    def _read(self, address: int) -> int:
        return int(self.stream.read(address)[0])

    def _place(self, address: int) -> str:
        return self._uuid

    def _ecc_errors(self) -> EccErrors | None:
        return vendors.monitor().ecc_errors(self._uuid)
