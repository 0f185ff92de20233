"""What each rank sends, and what it must receive.

Element i of rank r is entry i + r of one random table, which repeats. So an element from the wrong
rank or place shows, and a sum over all ranks needs no loop over them. The entries are whole numbers
whose sums fp32 holds exactly, in whatever order a library adds them.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from heatsoak.workloads.collective.operations import Shape

Values = NDArray[np.float32]
Piece = tuple[int, Values]
"""Values, and the element of the buffer at which they begin."""

_PERIOD = 65521
"""A prime, so that no block of a power of two lines up with it."""
_PIECE = 16 * _PERIOD
_EXACT = 2**24


def sent(shape: Shape, rank: int) -> Iterator[Piece]:
    return _pieces(_table(shape.ranks), rank, 0, shape.sent)


def expected(shape: Shape, rank: int) -> Iterator[Piece]:
    table, count = _table(shape.ranks), shape.count
    # Where this rank's share begins in the others' buffers.
    first = rank * count if shape.op in ("reduce_scatter", "all_to_all") else 0
    if shape.op in ("all_reduce", "reduce_scatter"):
        running = np.cumsum(np.resize(table, _PERIOD + shape.ranks), dtype=np.float64)
        running = np.insert(running, 0, 0)
        sums = running[shape.ranks :][:_PERIOD] - running[:_PERIOD]
        yield from _pieces(sums.astype(np.float32), first, 0, count)
    else:
        for sender in range(shape.received // count):
            yield from _pieces(table, first + sender, sender * count, count)


def _table(ranks: int) -> Values:
    """It has no 0, which a sum could lose unnoticed."""
    random = np.random.default_rng(0)
    values = random.integers(1, _EXACT // ranks, _PERIOD) * random.choice([-1, 1], _PERIOD)
    return np.asarray(values, np.float32)


def _pieces(table: Values, entry: int, start: int, count: int) -> Iterator[Piece]:
    piece = table[np.arange(entry, entry + min(count, _PIECE)) % _PERIOD]
    for done in range(0, count, _PIECE):
        yield start + done, piece[: count - done]
