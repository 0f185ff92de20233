"""Passes over host memory, a cache line at a time. Memory is known by its address."""

import platform
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from heatsoak.devices.cpu.jit import compiled
from heatsoak.devices.cpu.team import Array, TimedKernel, meet, now_ns
from heatsoak.devices.cpu.vectors import spread
from heatsoak.workloads.memtest.faults import MOST_LOGGED
from heatsoak.workloads.memtest.patterns import LINE_BYTES, PERIOD, WORD_BYTES

_LINE_WORDS = LINE_BYTES // WORD_BYTES
_WORD = ir.IntType(64)
_LINE = ir.VectorType(_WORD, _LINE_WORDS)
# The instructions that take a line out of every cache, and wait for that.
_EVICT = {
    "x86_64": "clflush ($0); mfence",
    "aarch64": "dc civac, $0\ndsb sy",
    "ppc64le": "dcbf 0, $0\nsync",
}.get(platform.machine(), "")


def _line_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _LINE.as_pointer())


def _line_of(builder: Any, pattern: Any, address: Any) -> Any:
    """`patterns.word` for a whole line. `pattern` is the address of one."""

    def field(number: int) -> Any:
        at = builder.add(pattern, _WORD((PERIOD + number) * WORD_BYTES))
        return builder.load(builder.inttoptr(at, _WORD.as_pointer()))

    keyed = builder.mul(address, field(0))
    noise = builder.xor(keyed, builder.mul(builder.lshr(keyed, _WORD(32)), field(1)))
    noises = spread(builder, noise, _LINE)
    plain = builder.add(pattern, builder.urem(address, _WORD(PERIOD * WORD_BYTES)))
    return builder.xor(builder.load(_line_at(builder, plain), align=WORD_BYTES), noises)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _write(typing_context: Any, bypass: Any, pattern: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = _line_of(builder, *arguments[1:])
        store = builder.store(line, _line_at(builder, arguments[2]), align=LINE_BYTES)
        if bypass.literal_value:
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(bypass, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _differs(typing_context: Any, pattern: Any, address: Any, kept: Any) -> Any:
    """If the line does, what was expected and what was found are left at `kept`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        expected = _line_of(builder, *arguments[:2])
        found = builder.load(_line_at(builder, arguments[1]), align=LINE_BYTES)
        unequal = builder.bitcast(builder.icmp_unsigned("!=", expected, found), ir.IntType(8))
        differs = builder.icmp_unsigned("!=", unequal, unequal.type(0))
        with builder.if_then(differs, likely=False):
            for number, line in enumerate((expected, found)):
                at = builder.gep(_line_at(builder, arguments[2]), [_WORD(number)])
                builder.store(line, at, align=WORD_BYTES)
        return differs

    return types.boolean(types.intp, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _read_again(typing_context: Any, address: Any) -> Any:
    """One word, from memory and not from the cache that the first read left it in."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_WORD])
        builder.asm(kind, _EVICT, "r,~{memory}", arguments, side_effect=True)
        return builder.load(builder.inttoptr(arguments[0], _WORD.as_pointer()))

    return types.uint64(types.intp), generate


@compiled
def _note(line: int, kept: Array, pattern: int, log: Any) -> None:
    for index in range(_LINE_WORDS):
        if kept[0, index] != kept[1, index]:
            if log["count"] < MOST_LOGGED:
                entry, address = log["entries"][log["count"]], line + index * WORD_BYTES
                entry["address"], entry["pattern"] = address, pattern
                entry["expected"], entry["found"] = kept[0, index], kept[1, index]
                entry["second_read"] = _read_again(address)
            log["count"] += 1


@compiled
def fill(start: int, end: int, pattern: Array) -> None:
    for line in range(start, end, LINE_BYTES):
        _write(True, np.intp(pattern.ctypes.data), line)


@cache
def sweep(bypass: bool) -> TimedKernel:
    """With `bypass`, stores are non-temporal."""

    @compiled
    def passes(gate: Array, start: int, end: int, sequence: Array, log: Array) -> tuple[int, int]:
        kept = np.empty((2, _LINE_WORDS), np.uint64)
        meet(gate, 1)
        began = now_ns()
        for number in range(len(sequence) - 1):
            held = np.intp(sequence.ctypes.data) + number * sequence.itemsize
            line, stride = start, LINE_BYTES
            if sequence[number + 1]["downwards"]:
                line, stride = end - LINE_BYTES, -LINE_BYTES
            for _ in range((end - start) // LINE_BYTES):
                if _differs(held, line, np.intp(kept.ctypes.data)):
                    _note(line, kept, sequence[number]["number"], log[0])
                _write(bypass, held + sequence.itemsize, line)
                line += stride
            # In step, or a thread left to finish alone would find its share in the cache.
            meet(gate, number + 2)
        return began, now_ns()

    return passes
