"""A burn at a share of full load: it works for that share of every few milliseconds."""

import time
from dataclasses import replace

from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.workloads.base import Load

NOTE = "mean over work and rest"
_PERIOD_S = 0.01
"""Shorter than a power sensor's averaging, so that the load looks steady to it."""
_LONGEST_PERIOD_S = 0.16
_MOST_MISS = 0.05
"""How far the share of work may be from the level, as a fraction of the level."""


class AtLevel(Load):
    """Its steps include their rests, so each rate is work over the time on the wall."""

    def __init__(self, load: Load, level: float) -> None:
        self._load, self._level, self.work = load, level, load.work
        self.team = getattr(load, "team", None)  # a profiler counts on its threads
        self._period_s, self._steps = _PERIOD_S, 1
        self._rest_s = 0.0
        """The rest that is due. It is below 0 after one that lasted too long."""
        self._worked_s: dict[float, float] = {}
        """By the seconds of each batch, those that the device worked."""

    def run(self, steps: int) -> float:
        start = counted = time.monotonic()
        total_s = 0.0
        while steps:
            count = min(steps, self._steps)
            worked_s = self._load.run(count)
            steps, total_s = steps - count, total_s + worked_s
            due_s = self._rest_s + worked_s / self._level
            rest_s = due_s - (time.monotonic() - counted)
            time.sleep(max(0.0, rest_s))
            before, counted = counted, time.monotonic()
            self._rest_s = max(due_s - (counted - before), -_LONGEST_PERIOD_S)
            # Starting many threads may take longer than a rest. Longer periods make up for that.
            period_s = self._period_s * (0.9 if rest_s > 0 else 1.5)
            self._period_s = min(max(period_s, _PERIOD_S), _LONGEST_PERIOD_S)
            self._steps = max(1, round(self._level * self._period_s * count / worked_s))
        self._worked_s[counted - start] = total_s
        return counted - start

    def verify(self) -> None:
        self._load.verify()

    def describe(self, outcome: Outcome) -> None:
        self._load.describe(outcome)
        outcome.details.pop("interludes", None)  # here they count as work
        outcome.limited_by = "level"
        if not outcome.figures:
            return
        batches_s = outcome.batches[-1].elapsed_s
        share = sum(self._worked_s[each] for each in batches_s) / sum(batches_s)
        if abs(share / self._level - 1) > _MOST_MISS:
            outcome.withdraw(
                f"it worked for {share:.0%} of the time, and its level is {self._level:.0%}"
            )
            return
        # A device that rests stays cool, so its rate says nothing of how sound it is.
        outcome.figures = [replace(x, better=None, note=x.note or NOTE) for x in outcome.figures]
        outcome.figures.append(Figure("share_at_work", share, "1"))
