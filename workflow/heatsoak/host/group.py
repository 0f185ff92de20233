"""A group of ranks on a run's nodes, on which a load calls methods.

The load decides the steps and when to stop, so the ranks always agree. A rank has one thread,
and sleeps between calls. No call goes through MPI, so a dead link hides no rank.
"""

import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from selectors import EVENT_READ, DefaultSelector
from subprocess import STDOUT, Popen, TimeoutExpired
from tempfile import TemporaryFile
from typing import IO, Any, Concatenate, Generic, ParamSpec, TypeVar

from heatsoak.errors import HeatsoakError, RankLost, Unavailable
from heatsoak.host import group_rank, hub, launch, logs
from heatsoak.host.fingerprint import hostname
from heatsoak.host.group_rank import Answer, CpuChoice, Place, Setup
from heatsoak.host.own_rank import JOIN_S
from heatsoak.host.processes import contained, describe_exit

__all__ = ["Group", "Place", "nodes", "spent_s", "started"]

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
_MAIN = f"import {group_rank.__name__} as rank; rank.main()"
_RANK = (sys.executable, "-P", "-X", "faulthandler", "-c", _MAIN)
_POLL_S, _END_S = 0.1, 10
_spent_s = 0.0


def nodes() -> tuple[str, ...]:
    return launch.current().nodes


def spent_s() -> float:
    """The CPU time of the ranks on this node so far, which is no foreign load."""
    return _spent_s


class Group(Generic[T]):
    """Each rank holds a T."""

    def __init__(self, links: Sequence[hub.Link], hosts: Sequence[str]) -> None:
        self._links = links
        on_node = defaultdict(list)
        for rank, node in enumerate(hosts):
            on_node[node].append(rank)
        self.places = [
            Place(rank, len(hosts), node, on_node[node].index(rank), len(on_node[node]))
            for rank, node in enumerate(hosts)
        ]
        self.lost: set[int] = set()
        """The ranks that are dead, or still owe an answer."""
        self.sound = True
        """Whether every call so far succeeded."""

    def all(
        self, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        """Call a method on every rank at once. The first error is raised without waiting."""
        call = partial(group_rank.call, method, args, kwargs)
        return self.each([call] * len(self.places))

    def each(self, messages: Sequence[object], timeout_s: float | None = None) -> list[Any]:
        """As `all`, with a message for each rank."""
        found = {}
        for rank, value in self._answers(dict(enumerate(messages)), timeout_s):
            if isinstance(value, HeatsoakError):
                raise value
            found[rank] = value
        return [found[rank] for rank in sorted(found)]

    def ask(
        self, calls: Mapping[int, Callable[[T], R]], timeout_s: float
    ) -> dict[int, R | HeatsoakError]:
        """Its own call for each of some ranks. An error or a timeout is that rank's value."""
        return dict(sorted(self._answers(calls, timeout_s)))

    def _answers(
        self, calls: Mapping[int, object], timeout_s: float | None
    ) -> Iterator[tuple[int, Any]]:
        for rank in self.lost & calls.keys():
            if self._links[rank].poll():
                self._receive(rank)  # too late for its own call
        stuck = self.lost & calls.keys()
        awaited = {self._links[rank]: rank for rank in calls if rank not in stuck}
        self.lost |= calls.keys()
        for link, rank in awaited.items():
            with suppress(OSError):  # the next read reports that it is dead
                link.send(calls[rank])
        for rank in stuck:
            yield rank, self._failed(rank, RankLost("it is dead, or stuck in an earlier call"))
        start = time.monotonic()
        with DefaultSelector() as selector:
            for link in awaited:
                selector.register(link, EVENT_READ, link)
            while awaited:
                left_s = None if timeout_s is None else start + timeout_s - time.monotonic()
                if not (ready := selector.select(left_s)):
                    break
                for key, _ in ready:
                    selector.unregister(key.data)
                    rank = awaited.pop(key.data)
                    yield rank, self._receive(rank)
        for rank in awaited.values():
            yield rank, self._failed(rank, RankLost(f"no answer within {timeout_s:g} s"))

    def _receive(self, rank: int) -> Any:
        global _spent_s
        try:
            answer: Answer = self._links[rank].recv()
        except (EOFError, OSError):
            return self._failed(rank, RankLost("it died"))
        self.lost.discard(rank)
        if self.places[rank].node == hostname():
            _spent_s += answer.cpu_s
        return self._failed(rank, answer.error()) if answer.failure else answer.value

    def _failed(self, rank: int, error: HeatsoakError) -> HeatsoakError:
        self.sound = False
        error.args = (f"rank {rank} on {self.places[rank].node}: {error}",)
        return error


@contextmanager
def started(
    make: Callable[[Place, ExitStack], T],
    per_node: int = 1,
    *,
    mpi: bool = True,
    cpus: CpuChoice = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[Group[T]]:
    """Start `per_node` ranks on each node, each on an equal share of its cores, or of `cpus`.

    Each rank calls `make`, after MPI's start if `mpi`. Leaving the block ends all ranks.
    """
    if mpi and not find_spec("mpi4py"):
        raise Unavailable("its ranks need mpi4py; install heatsoak's mpi extra", "module:mpi4py")
    launcher = launch.current()
    count = per_node * len(launcher.nodes)
    with ExitStack() as stack:
        own = stack.enter_context(hub.listening(count, other_nodes=len(launcher.nodes) > 1))
        variables = {**os.environ, **(env or {}), hub.VARIABLE: own.address}
        output = stack.enter_context(TemporaryFile(buffering=0))
        stack.callback(lambda: log.warning("%s", x) if (x := _printed(output)) else None)
        if mpi or len(launcher.nodes) > 1:
            words, variables = launcher.command(per_node, variables, mpi=mpi)
            commands = [[*words, *_RANK]]
        else:
            commands = [[*_RANK, str(rank)] for rank in range(count)]
        options = {"env": variables, "stdout": output, "stderr": STDOUT}
        processes = [stack.enter_context(contained(each, **options)) for each in commands]
        stack.callback(_terminate, processes)
        joined = join(own, count, processes, output, stack)
        group = Group[T]([link for link, _ in joined], [node for _, node in joined])
        if sorted(node for _, node in joined) != sorted(launcher.nodes * per_node):
            raise HeatsoakError(f"the launcher did not put {per_node} rank(s) on each node")
        try:
            group.places = group.each([Setup(make, x, cpus, mpi) for x in group.places])
        except RankLost as error:
            raise RankLost(f"{error}: {launch.summary(_printed(output))}".strip(": ")) from error
        yield group
        if group.sound and not group.lost:  # or MPI's end would wait for a dead link
            group.ask(dict.fromkeys(range(count), group_rank.finish), _END_S)
            _wait(processes)


def join(
    own: hub.Hub,
    count: int,
    processes: Sequence[Popen[bytes]],
    output: IO[bytes],
    stack: ExitStack,
) -> list[tuple[hub.Link, str]]:
    """Each rank's link and node, in the order of the ranks."""
    joined: list[tuple[int, str, hub.Link]] = []
    deadline = time.monotonic() + JOIN_S
    while len(joined) < count:
        if link := own.accept(_POLL_S):
            deadline = time.monotonic() + JOIN_S
            stack.enter_context(link)
            with suppress(EOFError, OSError):
                rank, node = link.recv()
                joined.append((rank, node, link))
        elif (ended := next((x for x in processes if x.poll() is not None), None)) or (
            time.monotonic() > deadline
        ):
            how = f"the launcher {describe_exit(ended.returncode)}" if ended else "time ran out"
            cause = f"{len(joined)} of {count} ranks started, and {how}"
            raise HeatsoakError(f"{cause}: {launch.summary(_printed(output))}".strip(": "))
    return [(link, node) for _, node, link in sorted(joined, key=lambda each: each[:2])]


def _printed(output: IO[bytes]) -> str:
    return logs.read_ends(output, 2**16).strip()


def _terminate(processes: Sequence[Popen[bytes]]) -> None:
    """A launcher passes SIGTERM on to its ranks, which it cannot do with SIGKILL."""
    for process in processes:
        process.terminate()
    _wait(processes)


def _wait(processes: Sequence[Popen[bytes]]) -> None:
    with suppress(TimeoutExpired):
        for process in processes:
            process.wait(_END_S)
