"""Small matrix products without BLAS, for when many threads make them at once.

Each call of OpenBLAS takes a buffer under a lock that the whole process shares. Only some CPUs
have kernels that need no buffer. Threads that make short calls then mostly wait for each other.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from heatsoak.devices.cpu.jit import compiled
from heatsoak.devices.cpu.team import Array, meet, now_ns, untouched
from heatsoak.devices.cpu.vectors import INDEPENDENT_SUMS, LINE_BYTES, add_product, spread

_LINE_BITS = 8 * LINE_BYTES
_TILE_ROWS = INDEPENDENT_SUMS


def matrix(rows: int, columns: int, dtype: str) -> Array:
    """With room after its end for the part of a cache line that `multiply` may run over."""
    values = untouched((rows * columns + _LINE_BITS // 32,), dtype)
    return values[: rows * columns].reshape(rows, columns)


@intrinsic  # type: ignore[untyped-decorator]
def _tile(typing_context: Any, a: Any, b: Any, c: Any, top: Any, left: Any) -> Any:
    """A few rows of C, one cache line wide. Rows beyond the last one repeat the last one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(context.get_value_type(a.dtype), _LINE_BITS // a.dtype.bitwidth)
        of_a, of_b, of_c = (context.make_array(a)(context, builder, x) for x in arguments[:3])
        height, depth = cgutils.unpack_tuple(builder, of_a.shape)
        _, width = cgutils.unpack_tuple(builder, of_b.shape)
        last = builder.sub(height, height.type(1))
        rows = [builder.add(arguments[3], height.type(n)) for n in range(_TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", x, last), x, last) for x in rows]

        def line_at(array: Any, row: Any) -> Any:
            at = builder.add(builder.mul(row, width), arguments[4])
            return builder.bitcast(builder.gep(array.data, [at]), line.as_pointer())

        starts = [builder.gep(of_a.data, [builder.mul(row, depth)]) for row in rows]
        sums = [cgutils.alloca_once_value(builder, line(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            from_b = builder.load(line_at(of_b, loop.index), align=4)
            for start, total in zip(starts, sums, strict=True):
                from_a = builder.load(builder.gep(start, [loop.index]))
                add_product(builder, total, spread(builder, from_a, line), from_b)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), line_at(of_c, row), align=4)

    return types.void(a, b, c, types.intp, types.intp), generate


@compiled
def multiply(gate: Array, steps: int, a: Array, b: Array, c: Array) -> tuple[int, int]:
    """`b` and `c` are from `matrix`."""
    height, width = c.shape
    per_line = _LINE_BITS // np.finfo(c.dtype).bits
    meet(gate, 1)
    start = now_ns()
    for _ in range(steps):
        # From right to left, since a row's last line may run over into the start of the next row.
        for left in range((width - 1) // per_line * per_line, -1, -per_line):
            for top in range(0, height, _TILE_ROWS):
                _tile(a, b, c, top, left)
    return start, now_ns()
