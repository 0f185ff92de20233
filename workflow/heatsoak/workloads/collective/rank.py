"""One rank of a collective, in a process of its own."""

from abc import ABC, abstractmethod
from contextlib import ExitStack

import numpy as np

from heatsoak.errors import WrongResult
from heatsoak.host.group import Place
from heatsoak.workloads.collective import values
from heatsoak.workloads.collective.operations import Shape
from heatsoak.workloads.collective.values import Values


class Rank(ABC):
    """It serves one run after another. Every rank gets the same calls in the same order."""

    def __init__(self, place: Place, stack: ExitStack) -> None:
        self.place = place
        self._buffers = stack.enter_context(ExitStack())

    def open(self, shape: Shape) -> str:
        """Allocate for a run. Returns the library's name and version."""
        self.shape = shape
        return self._allocate(self._buffers)

    def close(self) -> None:
        self._buffers.close()

    def reset(self) -> None:
        """Fill the input, and put NaN in the output, so that an element left unwritten shows."""
        self._clear()
        for start, piece in values.sent(self.shape, self.place.rank):
            self._write(start, piece)

    def run(self, steps: int) -> float:
        """The seconds that this rank took."""
        return self._time(steps)

    def verify(self) -> None:
        wrong = sum(
            int(np.count_nonzero(self._read(start, len(piece)) != piece))
            for start, piece in values.expected(self.shape, self.place.rank)
        )
        if wrong:
            raise WrongResult(wrong, self.shape.received, "received values")

    @abstractmethod
    def _allocate(self, stack: ExitStack) -> str: ...

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _write(self, start: int, piece: Values) -> None:
        """To the input."""

    @abstractmethod
    def _read(self, start: int, count: int) -> Values:
        """From the output."""

    @abstractmethod
    def _time(self, steps: int) -> float: ...
