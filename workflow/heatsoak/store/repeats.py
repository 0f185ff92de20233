"""`repeats: auto`: when a point has been repeated often enough."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple, Protocol

from heatsoak.store.outcomes import Outcome
from heatsoak.store.records import Record

_IN_A_ROW = 3
"""An interval may be narrow by chance. To stop at the first narrow one would leave intervals that
cover the true median in 90% of cases. After three in a row, they cover it in 95%."""


MAX_REPEATS = "max_repeats"


class Repeat(Protocol):
    @property
    def status(self) -> str: ...
    @property
    def started(self) -> float:
        """0 if it is not known."""

    @property
    def precision(self) -> float | None: ...


class Series(NamedTuple):
    """The repeats of a point that count."""

    length: int
    ending: str
    """Why no more are needed. Empty if more are."""
    needed: int
    """How many it is known to need so far: these, and the next one if it is sure to go on."""


@dataclass(frozen=True)
class StopRule:
    least: int
    most: int
    precision: float

    @property
    def goal(self) -> str:
        return f"within {100 * self.precision:g}%"

    def reason(self, repeat: int, ok: bool, precision: float | None) -> str:
        """Why the repeats stop early, after this one. Empty if they do not."""
        if repeat < self.least:
            return ""
        if not ok:
            return "the run did not succeed"
        reached = precision is not None and precision <= self.precision
        return self.goal if reached else ""

    def series(self, made: Iterable[Repeat | None]) -> Series:
        """From the newest record of each repeat up to the most. It reads no more than it needs.

        A repeat's precision rests on those before it, so it holds only if they are older. Repeats
        that follow the ending count too, since nodes that run together wait for each other.
        """
        newest, ending, length, last = 0.0, "", 0, None
        for run in made:
            in_order = run is not None and (run.started >= newest or not run.started)
            if length >= self.least and not in_order:
                return Series(length, ending, length + 1 if last and not ending else length)
            length, last = length + 1, run
            if run:
                newest, precision = max(newest, run.started), run.precision if in_order else None
                ending = ending or self.reason(length, run.status == "ok", precision)
        return Series(length, ending or (MAX_REPEATS if last else ""), length)


def main_figures(record: Record) -> dict[object, float]:
    """Under keys that are the same for repeats of one result."""
    return {
        (record.host, outcome.device_id, *sorted(outcome.columns.items())): value
        for outcome in record.outcomes
        if outcome.status == "ok" and (value := _main_figure(outcome)) is not None
    }


def _main_figure(outcome: Outcome) -> float | None:
    """For a host that sent to others, the median over them."""
    if values := [value for x in outcome.pairs if (value := x.bandwidth or x.latency)]:
        return median(values)
    return outcome.figures[0].value if outcome.figures else None


def worst_precision(repeats: Sequence[Mapping[object, float]]) -> float:
    """Given the `main_figures` of a point's repeats: that of the last one's least precise."""
    series = ([each[key] for each in repeats if key in each] for key in repeats[-1])
    # A repeat that lacks its figure must not end a series that has some.
    return max(map(precision, series), default=math.inf if any(repeats) else 0.0)


def precision(values: Sequence[float]) -> float:
    """How far the interval reaches from the median, as a share of the median. It is the worst
    after each of the last few values."""
    import numpy as np

    from heatsoak.store.intervals import median_interval

    if len(values) <= _IN_A_ROW:
        return math.inf
    worst = 0.0
    for count in range(len(values) - _IN_A_ROW + 1, len(values) + 1):
        (low,), (high,), _ = median_interval(np.array([values[:count]], float))
        middle = median(values[:count])
        if reach := float(max(high - middle, middle - low)):
            worst = max(worst, reach / abs(middle) if middle else math.inf)
    return worst
