"""One GPU's copies to its peers, each on a stream of its own so that every link works at once."""

from collections.abc import Sequence
from contextlib import ExitStack

from heatsoak.devices import context, vendors
from heatsoak.devices.timer import Timer
from heatsoak.host.cpus import Topology
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.transfer import buffers
from heatsoak.workloads.transfer.copy_ops import CopyOp
from heatsoak.workloads.transfer.endpoints import Endpoint
from heatsoak.workloads.transfer.model import Transfer


class PeerCopies(Load):
    def __init__(self, size: int, gpu: int, peers: Sequence[int], stack: ExitStack) -> None:
        self.work = {"bandwidth": float(size * len(peers))}
        own = context.of(gpu)
        self._staged = [x for x in peers if not own.set_peer_access(context.of(x), True, stack)]
        stack.callback(buffers.release)
        copy = Transfer(src="gpu", dst="gpu", method="peer-copy", size=size)
        pool = buffers.BufferPool(Topology(), sweep=None)
        self.ops = [
            CopyOp(copy, Endpoint("gpu", gpu), Endpoint("gpu", x), 1, pool, stack) for x in peers
        ]
        for op in self.ops:
            op.clear_results()
        self._timer = Timer([op.stream for op in self.ops])

    def run(self, steps: int) -> float:
        return self._timer.seconds([call for op in self.ops for call in op.calls], steps)

    def verify(self) -> None:
        for op in self.ops:
            op.verify()

    def describe(self, outcome: Outcome) -> None:
        outcome.details |= {"peers": len(self.ops), "peers_through_host": len(self._staged)}
        outcome.details |= vendors.current().driver.settings()
        if self._staged:
            others = ", ".join(map(str, self._staged))
            outcome.warnings.append(f"no peer access to GPU {others}: copies went through the host")
