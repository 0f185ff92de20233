"""A pulse train's schedule, and the load that feeds it to a device in slices.

Times are whole nanoseconds since the first rising edge, so rounding causes no drift. Only a few
slices are ever queued, so a device goes idle by itself if this process stops.
"""

import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heatsoak.errors import HeatsoakError, WrongResult
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.pulses import Edges
from heatsoak.workloads.base import Load

Ints = NDArray[np.int64]

FULL = 16
LEVELS = {"idle": 0, "low": 1, "medium": 4}
# A slice is a table with a row for each stretch of one level. The device gets END and LEVEL, and
# fills in when its last thread ENTERED the stretch, the ROUNDS of work done, and the WRONG ones.
END, LEVEL, ENTERED, ROUNDS, WRONG = range(5)
QUEUED = 3
MOST_ROWS = 128
SLICE_NS = 100_000_000
LEAD_NS = 50_000_000
"""From the common start to the first edge, for queueing the first slices."""

_MS = 1_000_000
_WINDOW_MS = 6000
_CLEARANCE_NS = 5 * _MS
_KEPT_EDGES = 200_000
_DRIFT_EDGES = 100
_BINS_PER_E = 100


@dataclass(frozen=True)
class Wave:
    up_ns: int
    down_ns: int
    down_level: int = 0
    seed: int | None = None
    """The seed of the dropouts, or None if there are none."""

    def dropouts(self, start: int, end: int) -> list[tuple[int, int]]:
        """The start and end of each dropout in the 6 s windows that this span touches."""
        found = []
        windows = range(max(0, start // _MS // _WINDOW_MS), end // _MS // _WINDOW_MS + 1)
        for window in windows if self.seed is not None else ():
            draw = random.Random(f"{self.seed} {window}").random  # the same in every Python
            if draw() < 0.5:
                length = 1000 + int(3001 * draw())
                # Half a second from either end, so that two never merge.
                first = window * _WINDOW_MS + 500 + int((_WINDOW_MS - 1000 - length) * draw())
                found.append((first * _MS, (first + length) * _MS))
        return found

    def level(self, times: Ints) -> Ints:
        levels = np.where(times % (self.up_ns + self.down_ns) < self.up_ns, FULL, self.down_level)
        levels[times < 0] = 0
        for first, last in self.dropouts(int(times.min()), int(times.max())) if times.size else ():
            levels[(first <= times) & (times < last)] = 0
        return levels

    def edges(self, start: int, end: int) -> Ints:
        """When the level changes, after `start` and up to `end`."""
        period = self.up_ns + self.down_ns
        rises = np.arange(start // period, end // period + 1) * period
        drops = np.array(self.dropouts(start, end), np.int64).ravel()
        times = np.unique(np.concatenate([rises, rises + self.up_ns, drops]))
        times = times[(start < times) & (times <= end)]
        changes: Ints = times[self.level(times) != self.level(times - 1)]
        return changes

    def cut(self, near: int) -> int:
        """A time just before `near`, clear of edges, for one slice to hand over to the next."""
        first = near - 2 * _CLEARANCE_NS
        return (int(self.edges(first, near - 1).max(initial=first)) + near) // 2

    def table(self, start: int, end: int) -> Ints:
        edges = self.edges(start, end)
        rows = np.zeros((len(edges) + 1, WRONG + 1), np.int64)
        rows[:, END], rows[:, LEVEL] = [*edges, end], self.level(np.array([start, *edges]))
        return rows


class _SliceWork(NamedTuple):
    """The rounds of work in one slice, those in up phases, and the length of these phases."""

    rounds: int
    up_rounds: int
    up_ns: int


class PulseLoad(Load, ABC):
    """One step is one slice."""

    round_flops: float

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._queue: deque[tuple[int, Callable[[], Ints]]] = deque()
        self._origin, self._queued_to, self._slices = 0, -LEAD_NS, 0
        self._played: list[_SliceWork] = []
        self._wrong = self._latest_ns = 0
        self._kept: list[Ints] = []
        self._last_errors: deque[int] = deque(maxlen=_DRIFT_EDGES)
        # Edges are counted by the logarithm of their error, so a long train needs no more memory.
        self._histogram = np.zeros(40 * _BINS_PER_E, np.int64)

    @abstractmethod
    def play(self, table: Ints) -> Callable[[], Ints]:
        """Queue a slice, timed in `monotonic_ns()`. Returns a function that waits for its table."""

    @abstractmethod
    def halt(self) -> None:
        """Cut short the slices that are queued."""

    def begin(self, at: float) -> None:
        self._origin = round(at * 1e9) + LEAD_NS

    def run(self, steps: int) -> float:
        return sum(self._step() for _ in range(steps))

    def _step(self) -> float:
        while len(self._queue) < QUEUED:
            self._slices += 1
            start, self._queued_to = self._queued_to, self._wave.cut(self._slices * SLICE_NS)
            table = self._wave.table(start, self._queued_to)
            table[:, END] += self._origin
            self._queue.append((start, self.play(table)))
        start, played = self._queue.popleft()
        table = played()
        table[:, [END, ENTERED]] -= self._origin
        self._account(start, table)
        return float(table[-1, END] - start) / 1e9

    def _account(self, start: int, table: Ints) -> None:
        up = table[:, LEVEL] == FULL
        rounds, lengths = table[:, ROUNDS], np.diff(table[:, END], prepend=start)
        self._played.append(
            _SliceWork(int(rounds.sum()), int(rounds[up].sum()), int(lengths[up].sum()))
        )
        self._wrong += int(table[:, WRONG].sum())
        edges = np.stack([table[:-1, END], table[1:, ENTERED], table[1:, LEVEL]], axis=1)
        if len(edges) and self._histogram.sum() < _KEPT_EDGES:
            self._kept.append(edges)
        errors = abs(edges[:, 1] - edges[:, 0])
        self._last_errors.extend(errors.tolist())
        self._latest_ns = int(errors.max(initial=self._latest_ns))
        np.add.at(self._histogram, np.ceil(_BINS_PER_E * np.log1p(errors)).astype(int), 1)

    def close(self) -> None:
        self.halt()
        self._queue.clear()  # its entries refer back to this load, and would keep its memory

    def verify(self) -> None:
        self.close()
        if self._wrong:
            raise WrongResult(self._wrong, sum(x.rounds for x in self._played), "checksums")
        if not any(each.up_rounds for each in self._played):
            raise HeatsoakError("the device did no work in any up phase")

    def describe(self, outcome: Outcome) -> None:
        # Slices differ in their work, so the record counts rounds of it instead.
        outcome.work, played = {"flops": self.round_flops}, iter(self._played)
        scored: list[_SliceWork] = []
        for batches in outcome.batches:  # the measured ones come last
            scored = [next(played) for _ in batches.steps]
            batches.steps = [each.rounds for each in scored]
        if not outcome.figures:
            return
        due, came, level = np.concatenate(self._kept).T
        count = int(self._histogram.sum())
        Edges(
            count,
            first_monotonic_s=self._origin / 1e9,
            scheduled_s=(due / 1e9).tolist(),
            achieved_s=(came / 1e9).tolist(),
            levels=(level / FULL).tolist(),
        ).store(outcome)
        p99_bin = np.searchsorted(self._histogram.cumsum(), 0.99 * count)
        p99_ns = min(float(np.expm1(p99_bin / _BINS_PER_E)), self._latest_ns)
        drift_s = None
        # As many rising edges as falling ones, since the two differ in their delay.
        if few := min(_DRIFT_EDGES, count // 4 * 2):
            late, early = list(self._last_errors)[-few:], (came - due)[:few]
            drift_s = float(np.median(late) - np.median(early)) / 1e9
        up_s = sum(each.up_ns for each in scored) / 1e9
        rate = sum(each.up_rounds for each in scored) * self.round_flops / up_s if up_s else None
        outcome.figures = [
            Figure("flops", rate, "FLOP/s", "higher", "" if up_s else "no up phase was measured"),
            Figure("edge_error", p99_ns / 1e9, "s"),
            Figure("worst_edge_error", self._latest_ns / 1e9, "s"),
            Figure("drift", drift_s, "s", note="" if few else "needs four edges"),
        ]
        if p99_ns > min(self._wave.up_ns, self._wave.down_ns) / 4:
            outcome.warnings.append("over 1% of the edges were late by a quarter of a phase")
