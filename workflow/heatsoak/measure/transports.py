"""How the ranks of a job pass messages between the hub, which is rank 0, and each other rank."""

import selectors
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from heatsoak.host.hub import Link

Fail = Callable[[str, int | None, str], None]
"""Takes the transport's name, the other rank if it is known, and the error."""
_NAP_S, _IDLE_S = 0.002, 0.1


class Transport(Protocol):
    """One thread at a time may send or receive."""

    rank: int
    size: int

    def send(self, rank: int, tag: int, message: Any, fail: Fail) -> None: ...

    def receive(self, fail: Fail) -> Iterator[tuple[int, int, Any]]:
        """The sender, the tag and the content of each message that has come."""

    def pause(self) -> None:
        """Sleep until it is worth looking for messages again."""


class ByMpi:
    """No call blocks, since a collective would wait for a dead rank for ever."""

    def __init__(self, world: Any) -> None:
        self._world, self.rank, self.size = world, world.rank, world.size
        self._sends: list[tuple[int, Any]] = []
        self._tested_at = 0.0

    def send(self, rank: int, tag: int, message: Any, fail: Fail) -> None:
        with self._guard(rank, fail):
            self._sends.append((rank, self._world.isend(message, rank, tag)))

    def receive(self, fail: Fail) -> Iterator[tuple[int, int, Any]]:
        from mpi4py.MPI import Status

        with self._guard(None, fail):
            while message := self._world.improbe(status=(status := Status())):
                yield status.source, status.tag, message.recv()
        if time.monotonic() > self._tested_at + _IDLE_S:
            self._tested_at, sends, self._sends = time.monotonic(), self._sends, []
            for rank, request in sends:
                with self._guard(rank, fail):
                    if not request.Test():
                        self._sends.append((rank, request))

    def pause(self) -> None:
        time.sleep(_NAP_S)

    @staticmethod
    @contextmanager
    def _guard(rank: int | None, fail: Fail) -> Iterator[None]:
        from mpi4py import MPI

        try:
            yield
        except MPI.Exception as error:
            fail("MPI", rank, str(error))


class ByTcp:
    """For jobs whose loads use MPI, and may find its links dead."""

    def __init__(self, rank: int, size: int, links: Mapping[int, Link]) -> None:
        self.rank, self.size, self._links = rank, size, links
        self._selector = selectors.DefaultSelector()
        for other, link in links.items():
            self._selector.register(link, selectors.EVENT_READ, other)

    def send(self, rank: int, tag: int, message: Any, fail: Fail) -> None:
        try:
            self._links[rank].send((tag, message))
        except OSError as error:
            fail("the connection", rank, str(error))

    def receive(self, fail: Fail) -> Iterator[tuple[int, int, Any]]:
        while ready := self._selector.select(0):
            for key, _ in ready:
                try:
                    yield key.data, *self._links[key.data].recv()
                except (EOFError, OSError) as error:
                    self._selector.unregister(key.fileobj)
                    fail("the connection", key.data, str(error) or "it was closed")

    def pause(self) -> None:
        self._selector.select(_IDLE_S)
