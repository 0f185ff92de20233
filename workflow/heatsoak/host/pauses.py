"""Noticing by the clock that this process stood still.

Slurm suspends a job by freezing its cgroup, and most of the job's processes get no signal.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock, Thread

SUSPENDED = "it was suspended during the run"
_TICK_S, _SHORTEST_PAUSE_S = 0.2, 1.0
_HARMLESS_SHARE = 0.001
"""A run of many hours is not thrown away for a stall of seconds."""


class Pauses:
    """Its times are those of `time.monotonic()`."""

    def __init__(self) -> None:
        self._ticked, self._lock = time.monotonic(), Lock()
        self._lengths_s: dict[float, float] = {}
        """By the time at which each pause ended."""

    def tick(self) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self._ticked > _SHORTEST_PAUSE_S:
                self._lengths_s[now] = now - self._ticked
            self._ticked = now

    def lost_s(self, since: float) -> float:
        self.tick()
        with self._lock:
            return sum(length_s for end, length_s in self._lengths_s.items() if end > since)

    def spoil(self, since: float) -> bool:
        """Whether they spoil a measurement from then until now."""
        return self.lost_s(since) > _HARMLESS_SHARE * (time.monotonic() - since)


@contextmanager
def watched() -> Iterator[Pauses]:
    """A thread of its own ticks, so a call that blocks does not look like a pause."""
    pauses, done = Pauses(), Event()

    def keep_ticking() -> None:
        while not done.wait(_TICK_S):
            pauses.tick()

    Thread(target=keep_ticking, daemon=True).start()
    try:
        yield pauses
    finally:
        done.set()
