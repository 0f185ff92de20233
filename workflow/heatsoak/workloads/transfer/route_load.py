"""What the loads of `transfer` and `calls` share: NUMA binding, clocks and copy operations."""

from contextlib import ExitStack
from itertools import permutations

from heatsoak.devices import context, vendors
from heatsoak.devices.native import make
from heatsoak.errors import HeatsoakError, Unavailable
from heatsoak.host import clocks, memory, numa
from heatsoak.store.outcomes import Outcome, Scalar
from heatsoak.workloads.base import Load
from heatsoak.workloads.transfer import buffers
from heatsoak.workloads.transfer.copy_ops import CopyOp
from heatsoak.workloads.transfer.endpoints import Endpoint, Layout
from heatsoak.workloads.transfer.routes import Route
from heatsoak.workloads.transfer.settings import MIGRATING, RouteWorkload, TransferSettings

_MOST_MISPLACED = 0.02


class RouteLoad(Load):
    """A load on a route. It holds its resources in `stack`."""

    def __init__(self, workload: RouteWorkload, route: Route, stack: ExitStack) -> None:
        self._route, self._stack = route, stack
        self._warnings: list[str] = []
        self.ops: list[CopyOp] = []
        self._details: dict[str, Scalar] = {
            "numa_bound": stack.enter_context(numa.bound(route.node))
        }
        self._any_node = False
        if workload.cpu_clocks == "fixed":
            stack.enter_context(clocks.fixed(route.topology, route.cpus))

    def _set_up(self, transfer: TransferSettings) -> buffers.BufferPool:
        route = self._route
        sweep = transfer.model_dump_json(exclude={"size", "reserve"})
        growth = (transfer.reserve or 0) / Layout.of(transfer.size).span
        pool = buffers.BufferPool(route.topology, sweep, growth)
        # With `near`, the driver may choose the host node of managed pages.
        hosts = [end for end in transfer.ends if not end.on_gpu]
        self._any_node = transfer.numa == "near" and len(hosts) == 1 and hosts[0].place is None
        for src, dst in route.legs:
            # Only managed memory reaches another GPU without peer access.
            if src.on_gpu and dst.on_gpu and not (src.managed and dst.managed):
                self._set_peer_access({src.number, dst.number}, transfer.peer_access)
        _require_managed_fits(transfer, route)
        threads = len(route.cpus) // transfer.cpu_legs if transfer.cpu_legs else 1
        if not threads:
            raise Unavailable("duplex needs a CPU for each direction")
        self.ops = [CopyOp(transfer, *leg, threads, pool, self._stack) for leg in route.legs]
        return pool

    def _set_peer_access(self, ordinals: set[int], on: bool) -> None:
        for gpu, peer in permutations(ordinals, 2):
            if context.of(gpu).set_peer_access(context.of(peer), on, self._stack) != on:
                raise Unavailable(f"gpu:{gpu} has no peer access to gpu:{peer} on this host")

    def verify(self) -> None:
        for op in self.ops:
            # Managed pages migrate to whoever touched them last. `reset` moves them back.
            if op.migrates:
                self._check_pages("dst_pages", op.buffers[0].address, op.span, op.dst)
            make(op.reset())
            if op.target:
                self._check_pages("dst_pages", op.target.address, op.span, op.dst)
            if op.source:
                self._check_pages("src_pages", op.source.address, op.span, op.src)
            op.verify()

    def _check_pages(self, key: str, address: int, size: int, end: Endpoint) -> None:
        if end.on_gpu:
            return
        found = numa.pages(address, size)
        shares = {node: count / found.total() for node, count in found.most_common()}
        said = ", ".join(f"{share:.0%} on node {node}" for node, share in shares.items())
        self._details.setdefault(key, said or "unknown: the kernel does not tell")
        if found and shares.get(end.number, 0) < 1 - _MOST_MISPLACED:
            problem = f"the pages meant for NUMA node {end.number} are {said}"
            on_gpu = found.keys() & numa.of_gpu_memory(self._route.topology)
            if on_gpu or not (self._any_node and end.managed):
                raise HeatsoakError(problem)
            self._warnings.append(problem)

    def describe(self, outcome: Outcome) -> None:
        topology = self._route.topology
        outcome.details |= self._details
        outcome.details["cpu_governor"] = clocks.governor(topology, self._route.cpus)
        outcome.details["cpu_turbo"] = clocks.turbo(topology)
        if any(end.kind != "pageable" for leg in self._route.legs for end in leg):
            outcome.details |= vendors.current().driver.settings()
        outcome.warnings += self._warnings


def _require_managed_fits(transfer: TransferSettings, route: Route) -> None:
    """Refuse more than fits: the driver would accept it, and evict pages or exhaust the host."""
    count = sum(bool(x and x.managed) for leg in route.legs for x in transfer.buffers(*leg))
    if not count:
        return
    buffers.release()
    needed = count * transfer.layout.span
    for gpu in {end.number for leg in route.legs for end in leg if end.on_gpu} or {0}:
        context.of(gpu).insist_on("managed memory")
        if transfer.method in MIGRATING or any(end.kind == "managed-gpu" for end in transfer.ends):
            context.of(gpu).insist_on("migration")
        context.of(gpu).require(needed)
    memory.require(needed, numa.available_bytes(route.topology, route.node))
