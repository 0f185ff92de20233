"""Work that keeps a core's vector units, its first-level cache and memory busy at once.

A round streams one tile from memory, and multiplies each of its cache lines into running sums 48
times. That is 12 flop to the byte, about what a server socket can do of both together.
"""

import secrets
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from heatsoak.devices.cpu.jit import compiled
from heatsoak.devices.cpu.team import Array, Team, fill_random, untouched
from heatsoak.devices.cpu.vectors import INDEPENDENT_SUMS, add_product, prefetch
from heatsoak.errors import WrongResult
from heatsoak.host import memory, numa
from heatsoak.host.cpus import Topology
from heatsoak.workloads.sdc.cpu import cores_of

_LANES, _LINES, _WEIGHTS = 8, 64, 48
TILE_BYTES = _LINES * _LANES * 8
ROUND_FLOPS = 2.0 * _LINES * _LANES * _WEIGHTS
_AHEAD_LINES = 32


class BurnBuffers(NamedTuple):
    """One thread's data."""

    tiles: Array
    weights: Array
    sums: Array
    """The checksum that each tile must give, bit for bit."""
    cursor: Array


@intrinsic  # type: ignore[untyped-decorator]
def _round(typing_context: Any, tile: Any, weights: Any) -> Any:
    """Written in vectors of a cache line, since LLVM's own choice is narrower on some CPUs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.DoubleType(), _LANES)
        values, factors = (
            builder.bitcast(context.make_array(kind)(context, builder, x).data, line.as_pointer())
            for kind, x in zip(signature.args, arguments, strict=True)
        )
        word, index = ir.IntType(32), ir.IntType(64)
        zero = ir.Constant(line, None)
        chains = [cgutils.alloca_once_value(builder, zero) for _ in range(INDEPENDENT_SUMS)]
        with cgutils.for_range(builder, index(_LINES)) as loop:
            ahead = builder.gep(values, [builder.add(loop.index, index(_AHEAD_LINES))])
            prefetch(builder, ahead, cache_level=1)
            # Without this the weights are copied to the stack, across cache lines.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
            value = builder.load(builder.gep(values, [loop.index]), align=64)
            for number in range(_WEIGHTS):
                factor = builder.load(builder.gep(factors, [index(number)]), align=64)
                add_product(builder, chains[number % INDEPENDENT_SUMS], value, factor)
        total = reduce(builder.fadd, map(builder.load, chains))
        return reduce(
            builder.fadd, (builder.extract_element(total, word(n)) for n in range(_LANES))
        )

    return types.float64(tile, weights), generate


@njit(nogil=True, fastmath=False)  # type: ignore[untyped-decorator]
def _checksum(tile: Array, weights: Array) -> float:
    """Without `compiled`'s freedom to reorder, so that it gives the same bits wherever it runs."""
    return _round(tile, weights)  # type: ignore[no-any-return]


@compiled
def burn(buffers: BurnBuffers, rounds: int) -> int:
    """Take the next `rounds` tiles, and count those that come out wrong."""
    wrong, at = 0, buffers.cursor[0]
    for _ in range(rounds):
        wrong += _checksum(buffers.tiles[at], buffers.weights) != buffers.sums[at]
        at = at + 1 if at + 1 < len(buffers.sums) else 0
    buffers.cursor[0] = at
    return wrong


@compiled
def _store_sums(buffers: BurnBuffers) -> int:
    """Store each tile's checksum, and count those that differ from a plain loop's sum."""
    factors, wrong = buffers.weights.reshape(-1, _LANES).sum(axis=0), 0
    for at, tile in enumerate(buffers.tiles):
        buffers.sums[at], expected = _checksum(tile, buffers.weights), 0.0
        for place in range(tile.size):
            expected += tile[place] * factors[place % _LANES]
        wrong += not abs(buffers.sums[at] - expected) < 1e-9
    return wrong


def renew(buffers: BurnBuffers, count: int) -> int:
    """Check up to `count` of the next tiles and give them new values. Count the wrong results."""
    span = slice(buffers.cursor[0], buffers.cursor[0] + count)
    part = buffers._replace(tiles=buffers.tiles[span], sums=buffers.sums[span])
    wrong = burn(buffers, len(part.sums))
    fill_random(part.tiles.reshape(-1), secrets.randbits(63), 0)
    return wrong + _store_sums(part)


def prepare(
    team: Team, cpus: tuple[int, ...], topology: Topology, share: float = 0
) -> list[BurnBuffers]:
    """Each thread's buffers. In all they fill `share` of free memory, or 4 times the cache."""
    free_bytes = numa.own_bytes(topology, cpus)
    least_bytes = 4 * max(topology.cache_bytes(cpus).values(), default=2**26)
    count = int(max(least_bytes, share * free_bytes) / team.size) // TILE_BYTES + 1
    memory.require(team.size * count * (TILE_BYTES + 8), memory.available_bytes())

    def fill(rank: int) -> BurnBuffers:
        tiles, weights = (
            untouched((count, _LINES * _LANES), "fp64"),
            untouched((_WEIGHTS * _LANES,), "fp64"),
        )
        for values in (tiles.reshape(-1), weights):
            fill_random(values, secrets.randbits(63), 0)
        # A cursor that shared its cache line with another thread's would slow both.
        buffers = BurnBuffers(tiles, weights, np.empty(count), np.zeros(16, np.int64))
        if wrong := _store_sums(buffers):
            raise WrongResult(wrong, count, "checksums", f"core {cores_of(cpus, topology)[rank]}")
        return buffers

    return team.each(fill)
