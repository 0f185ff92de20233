"""A collective by MPI, timed as OSU times it: each operation alone, after a barrier."""

import ctypes
import mmap
from contextlib import ExitStack

import numpy as np

from heatsoak.devices import mpi
from heatsoak.devices.native import Call
from heatsoak.devices.script import Script
from heatsoak.errors import Unavailable
from heatsoak.host import memory
from heatsoak.workloads.collective.operations import ITEM_BYTES
from heatsoak.workloads.collective.rank import Rank
from heatsoak.workloads.collective.values import Values


class MpiRank(Rank):
    def _allocate(self, stack: ExitStack) -> str:
        from mpi4py import MPI

        shape = self.shape
        if shape.size > mpi.MOST_ELEMENTS * ITEM_BYTES:
            raise Unavailable("MPI counts elements in 32 bits, so the size must be under 8 GiB")
        # MPI may keep a copy of the larger buffer.
        needed = (shape.sent + shape.received) * ITEM_BYTES + shape.size
        memory.require(needed * self.place.local_size, memory.available_bytes())
        self._input = _pages(shape.sent)
        is_root = shape.op == "broadcast" and not self.place.rank
        self._output = self._input if is_root else _pages(shape.received)
        stack.callback(delattr, self, "_input")
        stack.callback(delattr, self, "_output")
        self._script = Script([mpi.call("MPI_Barrier", MPI.COMM_WORLD)], [self._operation()])
        return mpi.library_name()

    def _operation(self) -> Call:
        from mpi4py.MPI import COMM_WORLD, FLOAT, SUM

        source, target, count = self._input.ctypes.data, self._output.ctypes.data, self.shape.count
        counts = (ctypes.c_int * self.shape.ranks)(*[count] * self.shape.ranks)
        name, arguments = {
            "all_reduce": ("MPI_Allreduce", (source, target, count, FLOAT, SUM)),
            "all_gather": ("MPI_Allgather", (source, count, FLOAT, target, count, FLOAT)),
            "reduce_scatter": ("MPI_Reduce_scatter", (source, target, counts, FLOAT, SUM)),
            "all_to_all": ("MPI_Alltoall", (source, count, FLOAT, target, count, FLOAT)),
            "broadcast": ("MPI_Bcast", (target, count, FLOAT, 0)),
        }[self.shape.op]
        return mpi.call(name, *arguments, COMM_WORLD)

    def _clear(self) -> None:
        self._output.fill(np.nan)

    def _write(self, start: int, piece: Values) -> None:
        self._input[start : start + len(piece)] = piece

    def _read(self, start: int, count: int) -> Values:
        return self._output[start : start + count]

    def _time(self, steps: int) -> float:
        return self._script.play(steps)[0]


def _pages(count: int) -> Values:
    """Aligned to a page. They take no memory until every rank has checked that there is enough."""
    return np.frombuffer(mmap.mmap(-1, count * ITEM_BYTES, mmap.MAP_PRIVATE), np.float32)
