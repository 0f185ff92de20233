"""The operations, with nccl-tests' definitions of size and of bus bandwidth."""

from dataclasses import dataclass
from typing import Literal

Op = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"]
ITEM_BYTES = 4
"""The elements are fp32."""
_SHARE_BYTES = 16
"""A rank's share of a buffer is a multiple of this."""


def bus_factor(op: str, ranks: int) -> float:
    """Bus bandwidth over bandwidth: the bytes on each rank's link for each byte of the size."""
    if op in ("broadcast", "reduce", "sendrecv"):
        return 1.0
    return (2 if op == "all_reduce" else 1) * (ranks - 1) / ranks


@dataclass(frozen=True)
class Shape:
    """One rank's buffers for an operation, in elements."""

    op: Op
    ranks: int
    count: int
    """The count that MPI and NCCL take: the whole buffer, or one rank's share of it."""

    @classmethod
    def of(cls, op: Op, size: int, ranks: int) -> "Shape":
        """`size` is the bytes of the larger buffer. It is rounded down, but never to nothing."""
        if op in ("all_reduce", "broadcast"):
            return cls(op, ranks, max(1, size // ITEM_BYTES))
        return cls(op, ranks, max(1, size // ranks // _SHARE_BYTES) * _SHARE_BYTES // ITEM_BYTES)

    @property
    def sent(self) -> int:
        return self.count * (self.ranks if self.op in ("reduce_scatter", "all_to_all") else 1)

    @property
    def received(self) -> int:
        return self.count * (self.ranks if self.op in ("all_gather", "all_to_all") else 1)

    @property
    def size(self) -> int:
        return max(self.sent, self.received) * ITEM_BYTES

    @property
    def work(self) -> dict[str, float]:
        bus_bytes = self.size * bus_factor(self.op, self.ranks)
        return {"bus_bandwidth": bus_bytes, "bandwidth": float(self.size)}
