"""Latency and bandwidth between the nodes of a target."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Self

from heatsoak.devices import gpus
from heatsoak.errors import Unavailable
from heatsoak.host import group
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.workloads.base import Lane, Load, Pace, Span, Workload, group_lane
from heatsoak.workloads.network import schedule
from heatsoak.workloads.network.settings import LONG_WINDOW_S, WINDOW, Settings

_USUAL_RATE = 1e9
"""In B/s, for the estimates of a plan."""
_START_S, _RESTARTS, _MOST_GPUS = 15, 24, 8


class Network(Settings, Workload):
    """Each node of a target [sends to every other node](../docs/network.md) through MPI. The metric
    is `latency` or `bandwidth`, for each sender (`host`) and receiver (`peer`)."""

    name = "network"
    declares = Declaration(
        metrics={"bandwidth": Metric("B/s"), "latency": Metric("s", "lower")},
        axes={"size": Axis("B", "size of a message"), "link_timeout": Axis("s")},
        methods="Nodes met in rounds of pairs, in each direction, and slow pairs were retested "
        "alone. Latency is half a round trip. Bandwidth is from windows of up to "
        f"{WINDOW} messages, each window acknowledged.",
    )

    _nodes: int = 2

    def node_span(self) -> Span:
        return Span(by_node=True)

    def across(self, nodes: int) -> Self:
        copy = self.model_copy()
        copy._nodes = nodes
        return copy

    def pace(self) -> Pace:
        return Pace(0, 0, 0)

    def _turns(self) -> int:
        return 2 * schedule.round_count(self._nodes, self.round_count)

    def expected_s(self) -> float:
        return _START_S + self._turns() * (self.pair_s(_USUAL_RATE) + LONG_WINDOW_S)

    def timeout_s(self) -> float:
        return 120 + self._longest_s() * (_MOST_GPUS if self.device == "gpu" else 1)

    def _longest_s(self) -> float:
        """Of a tournament with a slow link in every round, all retests, and several dead nodes."""
        turns = self._turns() + schedule.RETESTS_PER_NODE * self._nodes
        slow_s = 2 * self.pair_s(_USUAL_RATE / 10) + 5 * LONG_WINDOW_S
        restarts = min(_RESTARTS, self._turns())
        dead_s = restarts * (self.link_timeout + _START_S) + 2 * self.pair_timeout_s()
        return turns * slow_s + dead_s

    def cpu_request(self) -> tuple[str, int]:
        return self.cpus, 1

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        if len(group.nodes()) < 2:
            raise Unavailable(
                "network needs two nodes or more; give it a target with `nodes:`, and use "
                "`--profile slurm`"
            )
        # The lane has no CPU of its own. It hears every rank, and would hold up its node's.
        if self.device == "cpu":
            return [[group_lane(topology.model, partial(self._set_up, None))]]
        lanes = {
            gpu.ordinal: group_lane(gpu.model, partial(self._set_up, gpu.ordinal))
            for gpu in gpus.select(self.device)
        }
        return [[replace(lane, columns={"rail": rail})] for rail, lane in lanes.items()]

    def _set_up(self, gpu: int | None, stack: ExitStack) -> Load:
        from heatsoak.workloads.network.placement import rank_cpu
        from heatsoak.workloads.network.rank import Rank
        from heatsoak.workloads.network.tournament import Tournament

        cpus = partial(rank_cpu, self.cpus, gpu)
        start = partial(group.started, partial(Rank, self, gpu), cpus=cpus)
        # It stops by itself, since a run that times out loses all its pairs.
        return Tournament(self, start, stack, 0.9 * self.across(len(group.nodes()))._longest_s())
