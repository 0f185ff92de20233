"""STREAM's kernels on CPU cores, a cache line at a time."""

import math
import secrets
from contextlib import ExitStack
from functools import cache, partial
from threading import Semaphore
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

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
from heatsoak.devices.cpu.vectors import LINE_BYTES, prefetch
from heatsoak.host import memory
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.stream.kernels import (
    ITEM_BYTES,
    KERNELS,
    SCALAR,
    TOLERANCE,
    bytes_per_element,
    check_result,
)

COPY, SCALE, ADD, TRIAD, DOT = (kernel.code for kernel in KERNELS.values())
_PAGE_LINES = 4096 // LINE_BYTES
_CHECKED_AT_ONCE = 2**15  # small, since each thread's malloc arena keeps this much
_SUMMED_AT_ONCE = 8192


class Loop(NamedTuple):
    """How a thread walks through arrays that exceed the caches."""

    parts: int = 1
    """It walks this many parts of its share at once."""
    prefetch_bytes: int = 0


_LOOPS = (Loop(1), Loop(2), Loop(2, 4096), Loop(4))
"""Four parts give some Xeons 12% more than one, and some EPYCs 11% less. So a trial decides."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, x: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(x)(context, builder, arguments[0]).data
        prefetch(builder, builder.gep(data, [arguments[1]]), cache_level=2)

    return types.void(x, types.intp), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _line(typing_context: Any, code: Any, bypass: Any, out: Any, x: Any, y: Any, at: Any) -> Any:
    """One aligned cache line of a kernel. numba itself never emits non-temporal stores."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(context.get_value_type(x.dtype), LINE_BYTES * 8 // x.dtype.bitwidth)

        def address(position: int) -> Any:
            data = context.make_array(x)(context, builder, arguments[position]).data
            return builder.bitcast(builder.gep(data, [arguments[5]]), line.as_pointer())

        value = builder.load(address(3), align=LINE_BYTES)
        scalar = ir.Constant(line, [SCALAR] * line.count)
        if code.literal_value == SCALE:
            value = builder.fmul(scalar, value)
        if code.literal_value in (ADD, TRIAD):
            other = builder.load(address(4), align=LINE_BYTES)
            if code.literal_value == TRIAD:
                other = builder.fmul(scalar, other, flags=["contract"])
            value = builder.fadd(value, other, flags=["contract"])
        store = builder.store(value, address(2), align=LINE_BYTES)
        if bypass.literal_value:
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(code, bypass, out, x, y, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _forget_memory(typing_context: Any) -> Any:
    """Keeps the compiler from merging passes that each give the same values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    return types.void(), generate


@cache
def _kernel(code: int, out_of_cache: bool) -> TimedKernel:
    @compiled
    def sweep(
        gate: Array, steps: int, parts: int, prefetch_bytes: int, out: Array, x: Array, y: Array
    ) -> tuple[int, int]:
        per_line = LINE_BYTES * 8 // np.finfo(x.dtype).bits
        padded = (x.size + per_line - 1) // per_line * per_line
        lines = padded // per_line
        # The parts start at different offsets in their pages, since a load waits for a store at
        # the same offset in another page.
        part = max(0, lines // (parts * _PAGE_LINES) * _PAGE_LINES - _PAGE_LINES // parts)
        part = part if out_of_cache and parts > 1 else 0
        ahead = prefetch_bytes * per_line // LINE_BYTES
        meet(gate, 1)
        start = now_ns()
        for step in range(steps):
            if code == DOT:
                total = 0.0
                for first in range(0, padded, _SUMMED_AT_ONCE):  # a long fp32 sum loses its digits
                    subtotal = x.dtype.type(0)
                    for at in range(first, min(first + _SUMMED_AT_ONCE, padded)):
                        subtotal += x[np.uint64(at)] * y[np.uint64(at)]
                    total += subtotal
                out[0] = total
            else:
                for line in range(part):
                    for first in range(0, parts * part, part):
                        at = (first + line) * per_line
                        if ahead:
                            _prefetch(x, at + ahead)
                            _prefetch(y, at + ahead)
                        _line(code, out_of_cache, out, x, y, at)
                for line in range(parts * part, lines):
                    _line(code, out_of_cache, out, x, y, line * per_line)
            _forget_memory()
            if out_of_cache:
                # Keep the threads in step. One that finished alone would run from the cache.
                meet(gate, step + 2)
        return start, now_ns()

    return sweep


class CpuStream(Load):
    def __init__(
        self,
        kernel: str,
        dtype: str,
        elements: int,
        out_of_cache: bool,
        cpus: tuple[int, ...],
        stack: ExitStack,
    ) -> None:
        footprint = elements * bytes_per_element(kernel, dtype)
        memory.require(footprint, memory.available_bytes())
        self.work = {"bandwidth": float(footprint)}
        self.team = team = stack.enter_context(pinned(cpus))
        self._name, self._kernel, self._dtype, self._elements = (
            kernel,
            KERNELS[kernel],
            dtype,
            elements,
        )
        self._out_of_cache = out_of_cache
        self._per_line = LINE_BYTES // ITEM_BYTES[dtype]
        self._bounds = split(elements, team.size, self._per_line)
        self._seeds = [secrets.randbits(63) for _ in range(self._kernel.inputs)]
        self.shares = team.each(self._prepare)
        # Each run has its own trial. A disturbed one would otherwise slow every repeat alike.
        self._loop = self._try_loops() if out_of_cache and self._kernel.outputs else Loop()
        team.each(lambda rank: self.shares[rank][0].fill(np.nan))

    def _try_loops(self) -> Loop:
        self._time(1, Loop())  # it places the output's pages
        return quickest(_LOOPS, partial(self._time, 1))

    def _prepare(self, rank: int) -> tuple[Array, Array, Array]:
        first, last = self._bounds[rank : rank + 2]
        out = self._array(last - first) if self._kernel.outputs else untouched((1,), "fp64")
        return out, *self._inputs(first, [self._array(last - first) for _ in self._seeds])

    def _array(self, count: int) -> Array:
        # The kernel runs on to the end of the last cache line, which holds zeros.
        return untouched((count + self._per_line,), self._dtype)[:count]

    def _inputs(self, first: int, arrays: list[Array]) -> tuple[Array, Array]:
        for array, seed in zip(arrays, self._seeds, strict=True):
            fill_random(array, seed, first)
        return arrays[0], arrays[-1]

    def run(self, steps: int) -> float:
        return self._time(steps, self._loop)

    def _time(self, steps: int, loop: Loop) -> float:
        sweep = _kernel(self._kernel.code, self._out_of_cache)
        return self.team.time(sweep, [(steps, *loop, *share) for share in self.shares])

    def verify(self) -> None:
        few_threads = Semaphore(8)  # bounds the memory that the reference takes

        def compare(rank: int) -> float:
            first, last = self._bounds[rank : rank + 2]
            out, total = self.shares[rank][0], 0.0
            with few_threads:
                scratch = [self._array(_CHECKED_AT_ONCE) for _ in self._seeds]
                for at in range(first, last, _CHECKED_AT_ONCE):
                    # The inputs are made afresh, so a bit that flipped in them shows too.
                    x, y = self._inputs(at, [each[: last - at] for each in scratch])
                    expected = self._kernel.reference(x, y)
                    if self._kernel.outputs:  # NaN is never close
                        error = abs(out[at - first :][: x.size] - expected)
                        total += x.size - (error <= TOLERANCE[self._dtype]).sum()
                    else:
                        total += expected.sum()
            return total

        dot = sum(float(out[:1].sum()) for out, _, _ in self.shares)
        compared = math.fsum(self.team.each(compare))
        check_result(self._name, self._dtype, self._elements, compared, dot)

    def describe(self, outcome: Outcome) -> None:
        outcome.columns["size"] = self._elements
        if self._kernel.outputs:
            outcome.stores = "non-temporal" if self._out_of_cache else "cached"
            outcome.details["streams_per_array"], outcome.details["prefetch_bytes"] = self._loop
