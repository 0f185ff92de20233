"""Pinned threads that start together and time themselves inside compiled code."""

import math
import mmap
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from heatsoak.devices.cpu.jit import compiled

T = TypeVar("T")
Array = NDArray[Any]
TimedKernel = Callable[..., tuple[int, int]]
NUMPY_TYPES = {"fp64": np.float64, "fp32": np.float32}

_TRIALS = 3
_HUGE_FROM_BYTES = 4 * 2**20  # as NumPy does
_MONOTONIC = time.CLOCK_MONOTONIC
_clock_gettime = types.ExternalFunction(
    "clock_gettime", types.intc(types.intc, types.CPointer(types.int64))
)
_sched_yield = types.ExternalFunction("sched_yield", types.intc())


class Team:
    """One thread on each of `cpus`."""

    def __init__(self, threads: Sequence[ThreadPoolExecutor]) -> None:
        self._threads = threads
        self.size = len(threads)

    def start(self, task: Callable[[int], T]) -> list[Future[T]]:
        """Queue `task(rank)` on every thread."""
        return [thread.submit(task, rank) for rank, thread in enumerate(self._threads)]

    def each(self, task: Callable[[int], T]) -> list[T]:
        """Call `task(rank)` on every thread at once."""
        return [future.result() for future in self.start(task)]

    def time(self, kernel: TimedKernel, arguments: Sequence[Any]) -> float:
        """Seconds from the first start to the last end of `kernel(gate, *arguments[rank])`.

        The kernel calls `meet(gate, 1)`, and returns `now_ns()` from before and after its work.
        """
        gate = np.array([0, self.size])
        starts, ends = zip(*self.each(lambda rank: kernel(gate, *arguments[rank])), strict=True)
        return float(max(ends) - min(starts)) / 1e9


@contextmanager
def pinned(cpus: Sequence[int]) -> Iterator[Team]:
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in cpus]
        team = Team(threads)
        team.each(lambda rank: os.sched_setaffinity(0, {cpus[rank]}))
        yield team


def quickest(choices: Sequence[T], seconds: Callable[[T], float]) -> T:
    """The choice with the shortest of a few trials, made in turn. Other load can only slow one."""
    return min(_TRIALS * list(choices), key=seconds)


def untouched(shape: tuple[int, ...], dtype: str) -> Array:
    """A page-aligned array whose pages will belong to the thread that first writes them."""
    count, item = math.prod(shape), np.dtype(NUMPY_TYPES[dtype])
    # malloc would hand out pages that an earlier run placed, perhaps on another NUMA node.
    pages = mmap.mmap(-1, max(1, count * item.itemsize), mmap.MAP_PRIVATE)
    if len(pages) >= _HUGE_FROM_BYTES:
        with suppress(OSError):  # the kernel may lack them
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, item, count).reshape(shape)


def split(total: int, parts: int, grain: int = 1) -> list[int]:
    """The parts + 1 bounds of near-equal shares of `total`, cut at multiples of `grain`."""
    grains = -(-total // grain)
    return [min(total, grains * part // parts * grain) for part in range(parts + 1)]


@compiled
def fill_random(values: Array, seed: int, first: int) -> None:
    """Values `first` onwards of a sequence that is uniform in (-1, 1), by the SplitMix64 hash."""
    for index in range(values.size):
        z = np.uint64(seed) + np.uint64(first + index) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        values[index] = np.int64(z ^ (z >> np.uint64(31))) * 2.0**-63


@intrinsic  # type: ignore[untyped-decorator]
def _atomic_add(typing_context: Any, array: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, arguments[1], "seq_cst")

    return types.int64(array, types.int64), generate


@compiled
def meet(gate: Array, meeting: int) -> None:
    """Wait until the whole team has come to its `meeting`th call, counted from 1."""
    _atomic_add(gate, 1)
    while _atomic_add(gate, 0) < gate[1] * meeting:
        _sched_yield()


@intrinsic  # type: ignore[untyped-decorator]
def _two_words(typing_context: Any) -> Any:
    """On the caller's stack, since allocating an array takes as long as reading the clock."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(types.int64), 2)

    return types.CPointer(types.int64)(), generate


@compiled
def now_ns() -> int:
    timespec = _two_words()
    _clock_gettime(_MONOTONIC, timespec)
    return timespec[0] * 10**9 + timespec[1]  # type: ignore[no-any-return]
