"""A few thousand readings of each channel that stand for a run with too many to hold."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heatsoak.store import readings
from heatsoak.store.outcomes import Phase
from heatsoak.store.readings import Readings
from heatsoak.store.traces import Channel, Trace

_BUCKETS = 2000


def overview(
    blank: Trace, chunks: Iterable[Readings], end: float, phases: Iterable[Phase] = ()
) -> Trace:
    """Each phase keeps its energy and peak power. `end` is a `time.monotonic()`."""
    channels, kept = blank.channels, []
    thinner = _Thinner(channels, blank.origin, end)
    times = [blank.origin + t for phase in phases for t in (phase.start, phase.end)]
    edges = np.unique([blank.origin, end, *times])
    # Hardware threads are too many to plot, and are left to the samples table.
    shown = np.array([not each.of_thread for each in channels] + [False])
    ticks: Counter[tuple[int, bool]] = Counter()
    for chunk in chunks:
        number = chunk["channel"]
        wanted = chunk[shown.take(number, mode="clip")]
        span = edges.searchsorted(wanted["t"])
        kept += [thinner.thin(wanted[span == each]) for each in np.unique(span)]
        kept.append(chunk[number == len(channels)])
        ticks.update(readings.ticks(blank, chunk, end))
    trace = readings.trace(blank, readings.since(np.concatenate(kept), blank.origin, channels), end)
    trace.channels = [replace(each, thinned_s=thinner.width_s) for each in channels]
    return readings.with_ticks(trace, ticks, end)


class _Thinner:
    """Keeps a reading of each channel in each bucket of time, and peaks, failures and events.

    An energy domain's power reading becomes the mean since the one kept before it, so energy
    stays exact. Other channels stay evenly spaced, so that their plain mean is still fair.
    """

    def __init__(self, channels: list[Channel], start: float, end: float) -> None:
        self.width_s, self._start, self._end = max(end - start, 1) / _BUCKETS, start, end
        self._domain = np.array([bool(each.part) for each in channels])
        self._counter = np.array([each.kind == "counter" for each in channels])
        self._event = np.array([each.quantity == "xid" for each in channels])
        self._peak_s = np.array([each.peak_s for each in channels])
        self._gap_s = np.array([each.gap_s for each in channels])
        self._last_t, self._last_value = np.full((2, len(channels)), np.nan)
        self._highest = np.full(len(channels), -np.inf)

    def thin(self, chunk: Readings) -> Readings:
        """Chunks must come in time order, and none may span the start or end of a phase."""
        chunk = chunk[np.argsort(chunk["channel"], kind="stable")]
        number, t, value = chunk["channel"].astype(np.intp), chunk["t"], chunk["value"]
        domain, counter = self._domain[number], self._counter[number]
        power = domain & ~counter
        first = np.diff(number, prepend=-1) != 0
        last = np.roll(first, -1)

        def earlier(values: NDArray[Any], remembered: NDArray[Any]) -> NDArray[Any]:
            found = np.where(first, remembered[number], np.roll(values, 1))
            remembered[number[last]] = values[last]
            return found

        t_before = earlier(t, self._last_t)
        step_s = np.nan_to_num(t - t_before)
        value[power & (step_s > self._gap_s[number])] = np.nan
        value_before = earlier(value, self._last_value)
        grown = np.nan_to_num(value - value_before)
        fails_or_recovers = np.isnan(value) != np.isnan(value_before)
        opens_bucket = t // self.width_s != t_before // self.width_s

        steady = step_s >= self._peak_s[number]
        score = np.where(counter, steady * grown / np.maximum(step_s, 1e-9), value)
        # Where a counter's steps are too short to show power, its peak spans several of them.
        begins = np.arange(len(t))
        for each in np.unique(number[domain & counter]):
            (own,) = (number == each).nonzero()
            watts, back = readings.counter_power(t[own], value[own], self._peak_s[each])
            score[own[back >= 0]] = watts[back >= 0]
            begins[own[back >= 0]] = own[back[back >= 0]]
        score = np.nan_to_num(score, nan=-np.inf)
        best = np.maximum.reduceat(score, np.flatnonzero(first))
        tops = np.flatnonzero(score == best[np.cumsum(first) - 1])
        peak = np.zeros(len(t), bool)
        peak[tops[np.unique(number[tops], return_index=True)[1]]] = True
        record_high = peak & (score > self._highest[number])
        self._highest[number[record_high]] = score[record_high]

        # These readings are not averaged, so the reading before each is kept too. The steps on
        # both sides of a phase's edge are among them, since energy is split there.
        whole = first | np.roll(first, 1) | last | peak | fails_or_recovers | counter & (grown < 0)
        whole[begins[peak]] = True
        keep = np.where(
            domain,
            whole | np.roll(whole, -1) | opens_bucket,
            opens_bucket
            | record_high
            | fails_or_recovers
            | self._event[number]
            | counter & (grown != 0)
            | (t < self._start)
            | (t > self._end),
        )
        ends = np.flatnonzero(keep | last)
        groups, weight_s = np.concatenate([[0], ends[:-1] + 1]), np.maximum(step_s, 1e-12)
        mean = np.add.reduceat(value * weight_s, groups) / np.add.reduceat(weight_s, groups)
        value[ends] = np.where(power[ends], mean, value[ends])
        kept: Readings = chunk[keep]
        return kept
