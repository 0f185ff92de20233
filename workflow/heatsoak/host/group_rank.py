"""One rank of a group. It makes the calls that the group's load sends it."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from heatsoak.errors import HeatsoakError
from heatsoak.host import hub, own_rank
from heatsoak.host.cpus import Topology

CpuChoice = Sequence[int] | Callable[[Topology], Sequence[int]]
"""CPUs, or a function with which each rank chooses them on its own node. Empty for all."""


class Place(NamedTuple):
    """Where a rank runs."""

    rank: int
    size: int
    node: str
    local_rank: int
    local_size: int
    cpus: tuple[int, ...] = ()


class Setup(NamedTuple):
    """The first message to a rank. The answer is its place, with its CPUs."""

    make: Callable[[Place, ExitStack], object]
    place: Place
    cpus: CpuChoice
    mpi: bool


class Answer(NamedTuple):
    value: Any
    cpu_s: float
    """Since the last answer."""
    failure: tuple[type[HeatsoakError], str, dict[str, Any]] | None = None
    """An error's class, message and attributes, since not every one can be pickled."""

    def error(self) -> HeatsoakError:
        assert self.failure
        kind, message, attributes = self.failure
        error = kind.__new__(kind, message)
        vars(error).update(attributes)
        return error


def call(method: Callable[..., object], args: Any, kwargs: Any, own: object) -> object:
    return method(own, *args, **kwargs)


def finish(own: object) -> None:
    """The last call: the rank frees what it holds, and ends MPI."""


def _pin(setup: Setup) -> Place:
    """Before MPI starts, so that its buffers lie in the memory next to these cores."""
    place, cpus = setup.place, setup.cpus(Topology()) if callable(setup.cpus) else setup.cpus
    if not (allowed := frozenset(cpus or os.sched_getaffinity(0))) <= {*Topology().online}:
        raise HeatsoakError("this node lacks some of the first node's CPUs")
    cores = Topology(allowed=allowed).cores
    if place.local_size > len(cores):
        cores = [(cpu,) for core in cores for cpu in core]
    first = place.local_rank * len(cores) // place.local_size
    share = cores[first:][: max(1, len(cores) // place.local_size)]
    os.sched_setaffinity(0, [cpu for core in share for cpu in core])
    return place._replace(cpus=tuple(sorted(os.sched_getaffinity(0))))


def _set_up(setup: Setup, stack: ExitStack) -> tuple[object, Place]:
    place = _pin(setup)
    if setup.mpi:
        # A higher thread level adds half to the latency of shared memory.
        mpi = own_rank.start_mpi(place.size, "single")
        if mpi.COMM_WORLD.rank != place.rank:
            raise HeatsoakError(f"MPI numbers this rank {mpi.COMM_WORLD.rank}")
        stack.callback(mpi.Finalize)
    return setup.make(place, stack), place


def main() -> None:
    link = hub.connect(int(sys.argv[1]) if sys.argv[1:] else own_rank.rank())
    stack, own, counted_s = ExitStack(), None, 0.0
    with suppress(EOFError, ConnectionError):
        while link.poll(None):
            message, value, failure = link.recv(), None, None
            try:
                if isinstance(message, Setup):
                    own, value = _set_up(message, stack)
                elif message is finish:
                    stack.close()
                else:
                    value = message(own)
            except HeatsoakError as error:
                failure = type(error), str(error), vars(error)
            except Exception as error:
                traceback.print_exc()
                failure = HeatsoakError, f"{type(error).__name__}: {error}", {}
            before_s, counted_s = counted_s, time.process_time()
            link.send(Answer(value, counted_s - before_s, failure))
            if message is finish:
                return
    os._exit(1)  # freeing what it holds may wait for the other ranks
