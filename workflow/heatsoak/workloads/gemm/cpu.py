"""Matrix products on CPU cores.

Each pinned thread computes its own block of C with single-threaded BLAS. BLAS's own pool cannot
be pinned, places no pages, and in NumPy's and SciPy's builds stops at 64 threads. For small
blocks, a trial decides between BLAS and `cpu_kernel`.
"""

import math
import secrets
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  # numba calls this BLAS; load it before limiting it
from threadpoolctl import threadpool_info, threadpool_limits

from heatsoak.devices.cpu.jit import compiled
from heatsoak.devices.cpu.team import (
    Array,
    TimedKernel,
    fill_random,
    meet,
    now_ns,
    pinned,
    quickest,
    split,
    untouched,
)
from heatsoak.errors import WrongResult
from heatsoak.host import memory
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.gemm import cpu_kernel
from heatsoak.workloads.gemm.precisions import PRECISIONS, tolerance

_CORE_FLOPS = 5e10
_CALLS_PER_S = 1e4
"""The lock of BLAS serves this many calls easily."""
_TRIAL_FLOPS, _MOST_TRIAL_STEPS = 1e8, 200


@compiled
def _multiply_in_blas(gate: Array, steps: int, a: Array, b: Array, c: Array) -> tuple[int, int]:
    meet(gate, 1)
    start = now_ns()
    for _ in range(steps if c.size else 0):
        np.dot(a, b, c)
    return start, now_ns()


def panels(order: int, threads: int) -> list[tuple[int, list[int]]]:
    """C as near-square blocks of equal area: each column panel's width and its bounds of rows."""
    grain = 8 if order >= 64 * math.sqrt(threads) else 1
    teams = split(threads, math.isqrt(threads))
    columns = split(order, threads, grain)
    return [
        (columns[last] - columns[first], split(order, last - first, grain))
        for first, last in pairwise(teams)
    ]


class CpuGemm(Load):
    def __init__(self, order: int, dtype: str, cpus: tuple[int, ...], stack: ExitStack) -> None:
        memory.require(3 * order**2 * PRECISIONS[dtype].input_bytes, memory.available_bytes())
        # Never undone, since that would also lift the limit of a lane that is still running.
        threadpool_limits(1, "blas")
        team = stack.enter_context(pinned(cpus))
        self.work = {"flops": 2.0 * order**3}
        self._order, self._dtype, self.team = order, dtype, team
        a = untouched((order, order), dtype)
        self.blocks: list[tuple[Array, Array, Array]] = []
        own_rows = []
        for width, bounds in panels(order, team.size):
            b = cpu_kernel.matrix(order, width, dtype)
            for top, bottom in pairwise(bounds):
                c = cpu_kernel.matrix(bottom - top, width, dtype)
                self.blocks.append((a[top:bottom], b, c))
                own_rows.append(b[top:bottom])
        a_rows = split(order, team.size)

        def fill(rank: int) -> None:
            for part in (a[a_rows[rank] : a_rows[rank + 1]], own_rows[rank]):
                fill_random(part.reshape(-1), secrets.randbits(63), 0)

        team.each(fill)
        self.kernel = self._try_kernels()
        team.each(lambda rank: self.blocks[rank][2].fill(np.nan))

    def _try_kernels(self) -> TimedKernel:
        """The quicker one, where the blocks are small."""
        block_flops = self.work["flops"] / self.team.size
        if self.team.size * _CORE_FLOPS / block_flops < _CALLS_PER_S:
            return _multiply_in_blas
        steps = min(math.ceil(_TRIAL_FLOPS / block_flops), _MOST_TRIAL_STEPS)
        return quickest([_multiply_in_blas, cpu_kernel.multiply], partial(self._time, steps))

    def run(self, steps: int) -> float:
        return self._time(steps, self.kernel)

    def _time(self, steps: int, kernel: TimedKernel) -> float:
        return self.team.time(kernel, [(steps, *block) for block in self.blocks])

    def verify(self) -> None:
        def wrong_rows(rank: int) -> int:
            # Freivalds' check, C x = A (B x), in fp64 by einsum's own loops rather than BLAS.
            a, b, c = self.blocks[rank]
            x = np.random.default_rng().choice([-1.0, 1.0], b.shape[1])
            error = np.einsum("ij,j", c, x) - np.einsum("ij,j", a, np.einsum("ij,j", b, x))
            return int(np.sum(~(abs(error) <= tolerance(self._order, self._dtype) * x.size**0.5)))

        if wrong := sum(self.team.each(wrong_rows)):
            raise WrongResult(wrong, sum(len(c) for _, _, c in self.blocks), "row checksums")

    def describe(self, outcome: Outcome) -> None:
        if self.kernel is cpu_kernel.multiply:
            outcome.details["library"] = "heatsoak's kernel for small matrices"
            return
        # NumPy's wheel brings a second copy, which is not the one in use.
        loaded = [each for each in threadpool_info() if each["user_api"] == "blas"]
        for blas in sorted(loaded, key=lambda each: "numpy.libs" not in each["filepath"]):
            words = (blas.get(key) for key in ("internal_api", "version", "architecture"))
            outcome.details["library"] = " ".join(filter(None, words))
