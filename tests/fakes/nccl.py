"""A stand-in for NCCL on the stand-in GPUs, and ranks that are threads of this process."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Barrier, local
from types import SimpleNamespace

import numpy as np

from heatsoak.host.group import Place

OPERATION_S = 1e-3


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_uint8 * 128),)


class Nccl:
    """A communicator is its rank's number plus 1."""

    def __init__(self, cuda):
        self._cuda, self._thread, self.sent = cuda, local(), {}
        self._barrier = Barrier(cuda.gpus, timeout=10)
        self.fault = lambda rank, values: values
        """What a rank gets in place of the right values."""
        names = [name for name in dir(self) if name.startswith("nccl")]
        self.library = SimpleNamespace(**{x: cuda._export(getattr(self, x)) for x in names})
        integer = ctypes.c_int
        start = ctypes.CFUNCTYPE(
            integer, ctypes.POINTER(ctypes.c_uint64), integer, UniqueId, integer
        )
        self.library.ncclCommInitRank = start(self._start)

    def _start(self, out, ranks, unique, rank):
        out[0] = rank + 1
        return (ranks, rank, bytes(unique)) != (self._cuda.gpus, self._cuda.gpu, bytes(range(128)))

    def _values(self, address, count):
        assert self._cuda._block(address, 4 * count).place == self._cuda.gpu
        return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))

    def _exchange(self, comm, stream, sent, output, combine):
        assert self._cuda.gpu == comm - 1
        self.sent[comm - 1] = np.array(sent)
        self._barrier.wait()
        values = self.fault(comm - 1, combine([self.sent[x] for x in sorted(self.sent)]).ravel())
        self._barrier.wait()
        self._values(output, len(values))[:] = values
        self._cuda._queue(stream, lambda: OPERATION_S)

    def ncclGetVersion(self, out):
        ctypes.c_int.from_address(out).value = 22809

    def ncclGetUniqueId(self, out):
        ctypes.memmove(out, bytes(range(128)), 128)

    def ncclCommDestroy(self, comm):
        assert self._cuda.gpu == comm - 1

    def ncclAllReduce(self, source, target, count, dtype, op, comm, stream):
        assert (dtype, op) == (7, 0)
        self._exchange(comm, stream, self._values(source, count), target, sum)

    def ncclAllGather(self, source, target, count, dtype, comm, stream):
        self._exchange(comm, stream, self._values(source, count), target, np.array)

    def ncclReduceScatter(self, source, target, count, dtype, op, comm, stream):
        shares = self._values(source, count * self._cuda.gpus).reshape(-1, count)
        self._exchange(comm, stream, shares, target, lambda sent: sum(sent)[comm - 1])

    def ncclBroadcast(self, source, target, count, dtype, root, comm, stream):
        self._exchange(comm, stream, self._values(source, count), target, lambda sent: sent[root])

    def ncclGroupStart(self):
        self._thread.sends, self._thread.receives = {}, {}

    def ncclSend(self, source, count, dtype, peer, comm, stream):
        self._thread.sends[peer] = self._values(source, count)

    def ncclRecv(self, target, count, dtype, peer, comm, stream):
        self._thread.receives[peer] = target - 4 * count * peer, comm, stream

    def ncclGroupEnd(self):
        ((target, comm, stream),) = set(self._thread.receives.values())
        shares = [self._thread.sends[peer] for peer in range(self._cuda.gpus)]
        self._exchange(comm, stream, shares, target, lambda sent: np.array(sent)[:, comm - 1])


@contextmanager
def threads_as_ranks(make, per_node, **options):
    """In place of `group.started`."""
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(per_node)]
        ranks = [make(Place(n, per_node, "n1", n, per_node), stack) for n in range(per_node)]

        def on_all(method, *args):
            calls = [x.submit(method, rank, *args) for x, rank in zip(threads, ranks, strict=True)]
            for call in calls:
                call.exception()
            return [call.result() for call in calls]

        yield SimpleNamespace(all=on_all)
