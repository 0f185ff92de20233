"""Collective operations among the CPU cores or the GPUs of one node or many."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator

from heatsoak.devices import gpus
from heatsoak.errors import Unavailable, suggest
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.workloads.base import Lane, Load, NodeCount, Pace, Span, Workload, group_lane
from heatsoak.workloads.collective.operations import Op
from heatsoak.workloads.fields import AnyCase, Bytes, Count, Duration, Seconds

_SLOWEST_LINK = 5e6
"""In B/s, for the timeout. It allows for the few operations that every run takes."""
_EXPECTED_PER_NODE_S, _MOST_PER_NODE_S = 0.1, 1.0
"""One node greets and calls every rank, of which each node may have hundreds."""


def _op(value: object) -> str:
    """Also as MPI and NCCL spell it."""
    names = {name.replace("_", ""): name for name in get_args(Op)} | {"bcast": "broadcast"}
    if (word := "".join(filter(str.isalpha, str(value).lower()))) not in names:
        raise ValueError(f"unknown op '{value}'; {suggest(value, get_args(Op))}")
    return str(names[word])


class Collective(Workload):
    """Measures [one collective operation](../docs/collectives.md) on fp32 values. CPUs use MPI, and
    GPUs use NCCL or RCCL. The metrics are `bus_bandwidth` and `bandwidth`, as in nccl-tests."""

    name = "collective"
    declares = Declaration(
        metrics={"bus_bandwidth": Metric("B/s"), "bandwidth": Metric("B/s", restates=True)},
        axes={"size": Axis("B", "larger buffer")},
        methods="A collective's bandwidth is its size over its time. Its bus bandwidth is that "
        "times 2(n-1)/n for an all-reduce among n ranks, 1 for a broadcast, and otherwise (n-1)/n.",
    )

    op: Annotated[Op, BeforeValidator(_op)] = "all_reduce"
    """Reductions are sums. A broadcast starts from rank 0."""
    device: Annotated[Literal["cpu", "gpu", "all"], AnyCase] = "cpu"
    """The memory that holds the buffers. `all` means the CPU, and the GPUs if the host has any."""
    size: Bytes = 2**26
    """The size of a rank's larger buffer, in bytes. For an all-gather, that is the output."""
    node_count: NodeCount | None = None
    """The number of nodes. By default, all `nodes:` of the target, or one node if it lists none."""
    ranks_per_node: Count | None = None
    """The number of ranks on each node. By default, one per core or GPU."""
    duration: Duration = 2.0
    """How long to measure."""
    warmup: Seconds = 0.5
    """How long to run before the measurement starts."""

    _nodes: int = 1

    def node_span(self) -> Span:
        return Span(self.node_count)

    def across(self, nodes: int) -> Self:
        copy = self.model_copy()
        copy._nodes = nodes
        return copy

    def cpu_request(self) -> tuple[str, None]:
        return "all", None  # on GPUs too, where each rank has threads that poll

    def pace(self) -> Pace:
        # The barrier before each of MPI's operations is not timed.
        return Pace(self.warmup, self.duration, by_wall=self.device == "cpu")

    def expected_s(self) -> float:
        return super().expected_s() + _EXPECTED_PER_NODE_S * (self._nodes - 1)

    def timeout_s(self) -> float:
        ranks_s = _MOST_PER_NODE_S * (self._nodes - 1)
        return super().timeout_s() + ranks_s + min(self.size / _SLOWEST_LINK, 3600)

    def release(self) -> None:
        from heatsoak.workloads.collective import load

        load.release()

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        from heatsoak.host import group
        from heatsoak.workloads.collective.load import MANY_RANKS

        found = gpus.visible() if self.device == "gpu" else ()
        per_node = self.ranks_per_node or len(found) or len(topology.cores)
        if (ranks := per_node * len(group.nodes())) < 2:
            alone = "rank" if self.ranks_per_node else "GPU" if found else "core"
            raise Unavailable(f"one {alone} is too few; a collective needs two ranks or more")
        cpus = tuple(topology.select("all"))
        set_up = partial(self._load, per_node, cpus, min(per_node, len(found)))
        maker = found[0] if found else topology
        lane = group_lane(maker.model, set_up, cpus)
        if found:
            used = Counter(found[rank % len(found)].uuid for rank in range(per_node))
            lane = replace(lane, ranks_on_gpus=used)
        if ranks > MANY_RANKS:  # they rest between batches, so the load is no steady one
            lane = replace(lane, pace=replace(self.pace(), by_wall=True))
        columns = {"ranks_per_node": per_node}
        return [[replace(lane, columns=columns, details={"ranks": ranks}, vendor=maker.vendor)]]

    def _load(self, ranks: int, cpus: tuple[int, ...], gpu_count: int, stack: ExitStack) -> Load:
        from heatsoak.workloads.collective.load import CollectiveLoad, Layout

        return CollectiveLoad(self.op, self.size, Layout(ranks, cpus, gpu_count), stack)
