"""The two ends of a transfer, and the layout of the bytes in their buffers."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from heatsoak.errors import suggest

KINDS = ("pageable", "registered", "pinned", "write-combined", "managed", "gpu", "managed-gpu")
_ALIASES = {"host": "pageable", "wc": "write-combined", "device": "gpu"}
WORD_BYTES = 4


class Endpoint(NamedTuple):
    kind: str
    place: int | None = None
    """A GPU's ordinal or a NUMA node. None until the compute node has chosen."""

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, colon, place = (part.strip() for part in text.replace("_", "-").partition(":"))
        kind = _ALIASES.get(kind, kind)
        if kind not in KINDS:
            raise ValueError(f"unknown memory '{text}'; {suggest(kind, KINDS)}")
        if colon and not re.fullmatch("[0-9]{1,3}", place):
            raise ValueError(f"'{text}' names no GPU or NUMA node; write {kind} or {kind}:0")
        return cls(kind, int(place) if colon else None)

    def __str__(self) -> str:
        return self.kind if self.place is None else f"{self.kind}:{self.place}"

    @property
    def on_gpu(self) -> bool:
        return self.kind.endswith("gpu")

    @property
    def managed(self) -> bool:
        return self.kind.startswith("managed")

    @property
    def has_grain(self) -> bool:
        return self.managed or self.kind == "pinned"

    @property
    def number(self) -> int:
        assert self.place is not None
        return self.place

    def at(self, place: int) -> "Endpoint":
        return Endpoint(self.kind, place)


@dataclass(frozen=True)
class Layout:
    """`size` bytes in chunks that start `stride` apart, with `rows` chunks to a plane."""

    size: int
    chunk: int
    stride: int
    rows: int
    plane_rows: int

    @classmethod
    def of(
        cls,
        size: int,
        chunk: int | None = None,
        stride: int | None = None,
        rows: int | None = None,
        plane_rows: int | None = None,
    ) -> Self:
        chunk = chunk or size
        rows = rows or size // chunk
        return cls(size, chunk, stride or chunk, rows, plane_rows or rows)

    @property
    def planes(self) -> int:
        return self.size // (self.chunk * self.rows)

    @property
    def plane(self) -> int:
        return self.plane_rows * self.stride

    @property
    def span(self) -> int:
        """The bytes that a buffer must have, in whole words."""
        return -(-self.planes * self.plane // WORD_BYTES) * WORD_BYTES

    def in_units(self, unit_bytes: int) -> tuple[int, int, int, int, int]:
        """As kernels take it: count, chunk, stride, rows and plane, with the fewest levels."""
        count = -(-self.size // unit_bytes)
        if self.planes * self.plane == self.size:
            return count, count, count, 0, 0
        rows = self.rows if self.plane_rows > self.rows and self.planes > 1 else 0
        chunk, stride, plane = (x // unit_bytes for x in (self.chunk, self.stride, self.plane))
        return count, chunk, stride, rows, plane
