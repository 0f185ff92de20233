"""The load that steps a collective's ranks. They stay up from one size of a sweep to the next."""

import math
import os
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from threading import Lock
from typing import Any

from heatsoak.errors import HeatsoakError
from heatsoak.host import group
from heatsoak.host.group import Group
from heatsoak.store.outcomes import Outcome
from heatsoak.units import show_bytes
from heatsoak.workloads.base import Load
from heatsoak.workloads.collective.cpu import MpiRank
from heatsoak.workloads.collective.gpu import NcclRank
from heatsoak.workloads.collective.operations import Op, Shape
from heatsoak.workloads.collective.rank import Rank

_idle: dict[Hashable, tuple[Group[Any], ExitStack]] = {}
_lock = Lock()
MANY_RANKS = 256
"""With more, telling each rank to begin takes a good part of a batch, or longer than one."""
_LEAST_TIMED_S, _OSU_ITERATIONS = 0.1, 1000
_CONNECT_S, _CONNECT_PER_RANK_S = 30, 0.05


@dataclass(frozen=True)
class Layout:
    """The ranks on each node."""

    ranks: int
    cpus: tuple[int, ...]
    gpus: int
    """0 for a collective on CPUs."""

    def start(self, stack: ExitStack) -> Group[Any]:
        if not self.gpus:
            return stack.enter_context(group.started(MpiRank, self.ranks, cpus=self.cpus))
        make = partial(NcclRank, self.gpus, cpus=self.cpus)
        ranks = stack.enter_context(group.started(make, self.ranks, mpi=False, cpus=self.cpus))
        ranks.all(NcclRank.join, ranks.all(NcclRank.unique_id)[0])
        return ranks


def release() -> None:
    """End the ranks that no run uses."""
    with _lock:
        while _idle:
            _idle.popitem()[1][1].close()


@contextmanager
def _leased(layout: Layout) -> Iterator[Group[Any]]:
    """Ranks that met an error are ended, since some may still wait for the others."""
    key = layout, frozenset(os.environ.items())  # the libraries read their settings only once
    with _lock:
        ranks, kept = _idle.pop(key, (None, ExitStack()))
    with kept:
        if not ranks:
            release()
            ranks = layout.start(kept)
        yield ranks
        ranks.all(Rank.close)
        with _lock:
            if key not in _idle:
                _idle[key] = ranks, kept.pop_all()


class CollectiveLoad(Load):
    def __init__(self, op: Op, size: int, layout: Layout, stack: ExitStack) -> None:
        self._asked, self._layout = size, layout
        self._shape = Shape.of(op, size, layout.ranks * len(group.nodes()))
        self.work = self._shape.work
        self._ranks: Group[Rank] = stack.enter_context(_leased(layout))
        self._least_steps = 1
        if len(group.nodes()) > 1:
            self._connect()
        self._library = self._ranks.all(Rank.open, self._shape)[0]
        self._once_afresh()  # the first operation also makes the connections

    def _connect(self) -> None:
        """The operation at its smallest, which takes no time unless a link is dead."""
        count = self._shape.ranks
        self._ranks.all(Rank.open, Shape.of(self._shape.op, 0, count))
        try:
            once = partial(Rank.run, steps=1)
            self._ranks.each([once] * count, _CONNECT_S + _CONNECT_PER_RANK_S * count)
        except HeatsoakError as error:
            advice = "a link between its nodes may be dead, which the workload `network` finds"
            raise HeatsoakError(f"{advice}; the first to report was {error}") from error
        self._ranks.all(Rank.close)

    def _once_afresh(self) -> None:
        self._ranks.all(Rank.reset)
        self._ranks.all(Rank.run, 1)

    def run(self, steps: int) -> float:
        taken = max(steps, self._least_steps)
        times_s = self._ranks.all(Rank.run, taken)
        # A broadcast's first ranks may return while the data is still on its way.
        step_s = (max(times_s) if self._shape.op == "broadcast" else fmean(times_s)) / taken
        if self._shape.ranks > MANY_RANKS:
            # Batches would shrink to one operation, on ranks that have just woken up.
            self._least_steps = min(_OSU_ITERATIONS, math.ceil(_LEAST_TIMED_S / step_s))
        return steps * step_s

    def verify(self) -> None:
        self._ranks.all(Rank.verify)
        self._once_afresh()  # a write that got lost would hide behind an earlier step's
        self._ranks.all(Rank.verify)

    def describe(self, outcome: Outcome) -> None:
        shape, layout = self._shape, self._layout
        outcome.details |= {"library": self._library, "buffer_bytes": shape.size}
        if abs(shape.size - self._asked) > 0.01 * self._asked:
            outcome.warnings.append(
                f"measured with {show_bytes(shape.size)}, which {shape.ranks} ranks can share out"
            )
        on_gpu = 0 < layout.gpus < layout.ranks
        if on_gpu or layout.ranks > len(layout.cpus):
            shared = outcome.columns["shared"] = "GPU" if on_gpu else "CPU"
            problem = f"ranks took turns on a {shared}, so this is no link's rate"
            outcome.no_pass = problem
            outcome.warnings.append(problem)
