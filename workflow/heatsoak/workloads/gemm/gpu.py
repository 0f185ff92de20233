"""Matrix products on a GPU."""

import ctypes
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from heatsoak.devices import blas
from heatsoak.devices.gpus import Gpu
from heatsoak.devices.interface import C_TYPES, WORKSPACE_BYTES, Matrix
from heatsoak.devices.stream import Stream
from heatsoak.devices.timer import Replay
from heatsoak.errors import Unavailable, WrongResult
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.gemm.precisions import PRECISIONS, tolerance

_SOURCE = Path(__file__).with_name("gemm.cu")
_RESULT_TYPES = {"tf32": "fp32", "fp8": "bf16"}
_TRIAL_S, _LONGEST_TUNED_S = 0.002, 0.008


class Matrices:
    """Random A and B, to multiply into any number of results.

    The fast kernels need an order that fills whole 16-byte words, so odd ones are padded with
    zeros. Rows begin every 128 bytes, unless they are shorter.
    """

    def __init__(self, order: int, dtype: str, stream: Stream) -> None:
        if reason := blas.obstacle(stream.gpu, dtype):
            raise Unavailable(reason)
        self.order, self.dtype, self.stream = order, dtype, stream
        self._result_type = _RESULT_TYPES.get(dtype, dtype)
        input_bytes, output_bytes, *_ = PRECISIONS[dtype]
        padded, line = order + -order % (16 // input_bytes), 128 // input_bytes
        self._pitch = padded if padded < line else order + -order % line
        count = padded * self._pitch
        self.result_bytes = count * output_bytes
        stream.gpu.require(2 * count * input_bytes + self.result_bytes + WORKSPACE_BYTES)
        self.a, self.b = (stream.allocate(count * input_bytes, 0) for _ in range(2))
        for matrix in (self.a, self.b):
            stream.fill_random(matrix, order * self._pitch, dtype, order, self._pitch)
        self.matmul = blas.Matmul(stream, Matrix(dtype, padded, self._pitch), self._result_type)

    def multiply(self, result: int, algorithm: int = 0) -> None:
        """Queue one product."""
        self.matmul.queue(self.a, self.b, result, algorithm)

    def verify(self, result: int) -> None:
        """Compare every element with a product by a plain kernel."""
        types = (self.dtype, self._result_type, "fp64" if self.dtype == "fp64" else "fp32")
        name = f"count_wrong<{', '.join(C_TYPES[each] for each in types)}>"
        stream, tiles = self.stream, -(-self.order // 64)
        limit, count = (
            (ctypes.c_double * 1)(tolerance(self.order, self.dtype)),
            stream.allocate(8, 0),
        )
        a_strides = (self._pitch, 1) if self.matmul.a_by_rows else (1, self._pitch)
        values = (self.a, *a_strides, self.b, result, self.order, self._pitch, limit, count)
        stream.launch(_SOURCE, name, tiles**2, 256, *values)()
        if wrong := int(stream.read(count)[0]):
            raise WrongResult(wrong, self.order**2, "elements")


class GpuGemm(Load):
    def __init__(self, order: int, dtype: str, gpu: Gpu, stack: ExitStack) -> None:
        stream = Stream(gpu.ordinal, stack)
        self.work = {"flops": 2.0 * order**3}
        self.matrices = Matrices(order, dtype, stream)
        self.result = stream.allocate(self.matrices.result_bytes)
        self._algorithm, self._replay = self._fastest()
        stream.fill(self.result, self.matrices.result_bytes)()

    def _fastest(self) -> tuple[int, Replay]:
        """The library's first choice is often not the fastest for a small product, so time them.

        A later one must win clearly, or noise would give GPUs of one model different kernels.
        """
        replays, times_s = [], []
        for algorithm in range(self.matrices.matmul.choices):
            multiply = partial(self.matrices.multiply, self.result, algorithm)
            multiply()  # loads the kernel
            replays.append(replay := Replay(self.matrices.stream, multiply))
            if (once_s := replay.run(1)) > _LONGEST_TUNED_S and not algorithm:
                return 0, replay
            steps = max(1, min(64, round(_TRIAL_S / once_s)))
            times_s.append(min(replay.run(steps) for _ in range(3)) / steps)
        chosen = next(n for n, time_s in enumerate(times_s) if time_s < 1.02 * min(times_s))
        return chosen, replays[chosen]

    def run(self, steps: int) -> float:
        return self._replay.run(steps)

    def verify(self) -> None:
        self.matrices.verify(self.result)

    def describe(self, outcome: Outcome) -> None:
        outcome.details |= {"library": self.matrices.matmul.library, "algorithm": self._algorithm}
