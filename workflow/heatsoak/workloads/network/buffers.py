"""A message's memory, on the host or on a GPU."""

from contextlib import ExitStack

import numpy as np

from heatsoak.devices.cpu.team import Array
from heatsoak.devices.stream import Stream

_PAGE = 4096


class HostBuffer:
    """It starts at a page, as OSU's does."""

    def __init__(self, size: int) -> None:
        room = np.zeros(size + _PAGE, np.uint8)
        self._bytes = room[-room.ctypes.data % _PAGE :][:size]
        self.address: int = self._bytes.ctypes.data

    def read(self) -> Array:
        return self._bytes

    def write(self, values: Array) -> None:
        self._bytes[:] = values


class GpuBuffer:
    def __init__(self, size: int, ordinal: int, stack: ExitStack) -> None:
        self._size, self._stream = size, Stream(ordinal, stack)
        self._stream.gpu.require(size)
        self.address = self._stream.allocate(size)

    def read(self) -> Array:
        return self._stream.read(self.address, self._size, "uint8")

    def write(self, values: Array) -> None:
        """This leaves the GPU's context current, which MPI needs."""
        self._stream.write(self.address, values)
