"""The hottest matrix products of a GPU, each compared bit for bit with a verified one."""

import statistics
import time
from contextlib import ExitStack
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

from heatsoak.devices import blas, context, vendors
from heatsoak.devices.gpus import Gpu
from heatsoak.devices.native import Call, make
from heatsoak.devices.stream import BLOCK, Stream
from heatsoak.devices.timer import Timer
from heatsoak.errors import WrongResult
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.burn.interludes import Interlude, Interludes
from heatsoak.workloads.burn.results import hottest, sustained
from heatsoak.workloads.gemm.gpu import Matrices
from heatsoak.workloads.sdc.gpu import GpuVoting

# In order of preference. Slow types get smaller matrices, so that no product takes a second.
ORDERS = {"fp16": 8192, "bf16": 8192, "fp8": 8192, "tf32": 8192, "fp32": 4096, "fp64": 4096}
_SETTLE_S, _TRIAL_S = 0.25, 0.5
_SOURCE = Path(__file__).with_name("burn.cu")


class Products:
    """Results go round a ring of slots. Each is checked just before it is written again, so the
    check also covers the time that it lay in memory."""

    def __init__(self, dtype: str, share: float, stream: Stream) -> None:
        self.matrices, self.stream = Matrices(ORDERS[dtype], dtype, stream), stream
        size = self.size = self.matrices.result_bytes
        count = max(2, int(share * stream.gpu.free_bytes()) // size - 1)
        stream.gpu.require((count + 1) * size)
        self._reference, self._wrong = stream.allocate(size), stream.allocate(8, 0)
        self.slots = [stream.gpu.allocate(size, stream.stack) for _ in range(count)]
        self._wrong_reference: WrongResult | None = None
        self._make_reference()
        self._checks = [self._check(slot) for slot in self.slots]
        self._ring = cycle([stream.graph(partial(self._queue_step, n)) for n in range(count)])
        self._timer, self._checked = Timer([stream]), 0

    def _make_reference(self) -> None:
        self.matrices.multiply(self._reference)
        make(self.stream.copy(slot, self._reference, self.size) for slot in self.slots)
        try:
            self.matrices.verify(self._reference)
        except WrongResult as error:
            self._wrong_reference = error  # a burn runs on, and fails at its end

    def _check(self, slot: int) -> Call:
        values, blocks = (slot, self._reference, self._wrong), self.size // 16 // BLOCK
        return self.stream.launch(_SOURCE, "check_and_poison", blocks, BLOCK, *values)

    def _check_all(self) -> None:
        make(self._checks)
        self._checked += len(self.slots)

    def _queue_step(self, number: int) -> None:
        self._checks[number]()
        self.matrices.multiply(self.slots[number])

    def run(self, steps: int) -> float:
        self._checked += steps
        return self._timer.seconds(list(islice(self._ring, steps)))

    def renew(self) -> None:
        """Go on with new inputs."""
        self._check_all()
        matrices = self.matrices
        for matrix in (matrices.a, matrices.b):
            self.stream.fill_random(matrix, matrices.order**2, matrices.dtype)
        self._make_reference()

    def verify(self) -> None:
        self._check_all()
        if self._wrong_reference:
            raise self._wrong_reference
        if wrong := int(self.stream.read(self._wrong)[0]):
            raise WrongResult(wrong, self._checked * self.size // 4, "words")


class GpuBurn(Load):
    def __init__(self, dtype: str, share: float, gpu: Gpu, stack: ExitStack) -> None:
        self._trials = None
        if dtype == "auto":
            dtype, self._trials = _hottest_type(gpu)
        self.work = {"flops": 2.0 * ORDERS[dtype] ** 3}
        stream = Stream(gpu.ordinal, stack)
        self.voting = GpuVoting(stream)
        self.products = Products(dtype, share, stream)
        self.interludes = Interludes(
            Interlude(self.products.renew, share=0.01),
            Interlude(partial(self.voting.run, 1), share=0.004),
        )

    def run(self, steps: int) -> float:
        return self.interludes.after(self.products.run(steps))

    def verify(self) -> None:
        self.voting.run(1)  # while the GPU is hottest
        self.voting.verify()  # first, since it can name the SM
        self.products.verify()

    def describe(self, outcome: Outcome) -> None:
        outcome.columns["dtype"] = self.products.matrices.dtype
        outcome.memory_bytes = (len(self.products.slots) + 1) * self.products.size
        self.interludes.leave_out(outcome)
        if self._trials:
            outcome.details["trials"] = ", ".join(f"{x} {w:.0f} W" for x, w in self._trials.items())
        elif self._trials is not None:
            outcome.warnings.append("its power cannot be read, so no other type was tried")
        if outcome.figures:
            outcome.figures.append(sustained(outcome))


@cache
def _hottest_type(gpu: Gpu) -> tuple[str, dict[str, float]]:
    """The type to burn with, and the watts that each type drew. Cached, so that all repeats and
    all phases of `together` use the same type."""
    types = [dtype for dtype in ORDERS if not blas.obstacle(context.of(gpu.ordinal), dtype)]
    if not (power := vendors.monitor().power(gpu.uuid)):
        return types[0], {}
    trials = {dtype: _watts_of(dtype, gpu) for dtype in types}
    return hottest(trials, limit_w=power[1]), trials


def _watts_of(dtype: str, gpu: Gpu) -> float:
    with ExitStack() as stack:
        load = Products(dtype, 0, Stream(gpu.ordinal, stack))
        steps = max(1, round(0.02 / min(load.run(1), load.run(1))))
        readings: list[float] = []
        start = time.monotonic()
        while not readings or time.monotonic() < start + _TRIAL_S:
            load.run(steps)
            if time.monotonic() > start + _SETTLE_S:
                readings.append(power[0] if (power := vendors.monitor().power(gpu.uuid)) else 0)
        load.verify()
    return statistics.fmean(readings)
