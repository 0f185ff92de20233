"""STREAM's kernels on a GPU."""

import ctypes
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from heatsoak.devices.gpus import Gpu
from heatsoak.devices.interface import C_TYPES
from heatsoak.devices.stream import BLOCK, Stream
from heatsoak.devices.timer import Replay
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.stream.kernels import ITEM_BYTES, KERNELS, SCALAR, TOLERANCE, check_result

_SOURCE = Path(__file__).with_name("stream.cu")
_PACK_BYTES, _THREADS_PER_SUM = 16, 32


class GpuStream(Load):
    def __init__(
        self, kernel: str, dtype: str, size: int | str, gpu: Gpu, stack: ExitStack
    ) -> None:
        stream = Stream(gpu.ordinal, stack)
        elements = (
            size if isinstance(size, int) else 16 * stream.gpu.cache_bytes // ITEM_BYTES[dtype]
        )
        self._kernel, self._dtype, self._elements, self.stream = kernel, dtype, elements, stream
        code, inputs, outputs, _ = KERNELS[kernel]
        self._template = f"<{C_TYPES[dtype]}, {code}>"
        self.work = {"bandwidth": float(elements * ITEM_BYTES[dtype] * (inputs + outputs))}
        packs = -(-elements * ITEM_BYTES[dtype] // _PACK_BYTES)
        stream.gpu.require(packs * _PACK_BYTES * (inputs + outputs))

        arrays = [stream.allocate(packs * _PACK_BYTES, 0) for _ in range(inputs)]
        self._seeds = [stream.fill_random(array, elements, dtype) for array in arrays]
        self._blocks, name = -(-packs // BLOCK), f"sweep{self._template}"
        if not outputs:
            self._blocks = min(self._blocks, stream.gpu.resident_threads // BLOCK)
            name = f"dot<{C_TYPES[dtype]}>"
        self._sums = self._blocks * BLOCK // _THREADS_PER_SUM
        self.out = stream.allocate(packs * _PACK_BYTES if outputs else 8 * self._sums)
        values = (self.out, arrays[0], arrays[-1], packs, self._number(SCALAR))
        self._replay = Replay(stream, stream.launch(_SOURCE, name, self._blocks, BLOCK, *values))

    def _number(self, value: float) -> "ctypes.Array[Any]":
        return ((ctypes.c_double if self._dtype == "fp64" else ctypes.c_float) * 1)(value)

    def run(self, steps: int) -> float:
        return self._replay.run(steps)

    def verify(self) -> None:
        stream, seeds, total = self.stream, self._seeds, self.stream.allocate(8, 0)
        scalar, tolerance = self._number(SCALAR), self._number(TOLERANCE[self._dtype])
        values = (self.out, self._elements, seeds[0], seeds[-1], scalar, tolerance, total)
        blocks = min(self._blocks, stream.gpu.resident_threads // BLOCK)
        stream.launch(_SOURCE, f"compare{self._template}", blocks, BLOCK, *values)()
        dot = stream.read(self.out, self._sums, "f8").sum() if self._kernel == "dot" else 0
        compared = stream.read(total, 1, "f8")[0]
        check_result(self._kernel, self._dtype, self._elements, float(compared), float(dot))

    def describe(self, outcome: Outcome) -> None:
        outcome.columns["size"] = self._elements
