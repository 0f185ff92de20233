"""Joules over a span from one channel, with what the sensor's timing leaves uncertain."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heatsoak.store.readings import counter_power
from heatsoak.store.traces import Channel
from heatsoak.units import show_seconds

Array = NDArray[np.float64]
FEWEST_STEPS = 3  # with fewer, the uncertain edges would be most of the result
MOST_LOST = 0.02  # the share of a span that a power sensor may have missed


class NoEnergy(Exception):
    """Why a span's energy is not known."""


class Joules(NamedTuple):
    value: float
    uncertainty: float
    peak_w: float | None
    """None if the readings may have missed it."""
    bridged_s: float = 0.0
    """The part of the span for which a slower gauge filled holes."""


class Meter(ABC):
    """A channel's readings. Step N lies between the readings N and N + 1.

    What is known of each step is worked out once, since a run can have thousands of phases.
    """

    _joules: Array
    _watts: Array
    """NaN for a step that does not show the power."""

    def __init__(self, channel: Channel, t: Array, values: Array) -> None:
        self.channel, self.t, self.values = channel, t, values
        self.step_s = max(channel.period_s, channel.update_s)
        self.peak_s = self.step_s
        """The time over which its peak is a mean."""
        self.was_read = bool(len(t))  # even if every read failed
        self.read_at = t[np.isfinite(values)]
        self._seconds = t[1:] - t[:-1]

    def joules(self, start: float, end: float) -> Joules:
        t, channel = self.t, self.channel
        if not len(self.read_at):
            raise NoEnergy(channel.reason or f"{channel.source} gave no reading")
        step_s = self._resolution_s(start, end)
        if end - start < FEWEST_STEPS * step_s * (1 - 1e-9):
            raise NoEnergy(
                f"the phase is too short for {channel.source}, which gives "
                f"a new value every {show_seconds(step_s)}"
            )
        first, last = int(t.searchsorted(start, "right")) - 1, int(t.searchsorted(end)) - 1
        if first < 0 or last >= len(t) - 1:
            cause = f" ({channel.reason})" if channel.reason else ""
            raise NoEnergy(f"the readings of {channel.source} do not cover it{cause}")
        inside_s = {n: min(end, t.item(n + 1)) - max(start, t.item(n)) for n in (first, last)}
        value = float(self._joules[first + 1 : last].sum())
        for edge, own_s in inside_s.items():
            share = own_s / self._seconds.item(edge)
            if first < last and 0 < edge < len(t) - 2:
                near = self._watts[edge - 1 : edge + 2].tolist()
                share = _edge_share(share, *(near if edge == first else reversed(near)))
            value += share * self._joules.item(edge)
        return self._checked(value, end - start, first, last, inside_s)

    def _resolution_s(self, start: float, end: float) -> float:
        return self.step_s

    @abstractmethod
    def _checked(
        self, value: float, span_s: float, first: int, last: int, inside_s: dict[int, float]
    ) -> Joules:
        """Add the uncertainty and the peak to `value`, or raise NoEnergy.

        The span covers the steps `first` to `last`, and `inside_s` has its seconds in those two.
        """


class Gauge(Meter):
    """Power. Each sample stands for the time since the one before.

    `bridge` is a slower gauge of the same power, whose readings fill the holes of this one.
    """

    def __init__(
        self, channel: Channel, t: Array, values: Array, bridge: "Gauge | None" = None
    ) -> None:
        borrowed = np.zeros(len(t), bool)
        if bridge:
            t, values, borrowed = _bridged(channel, t, values, bridge)
        super().__init__(channel, t, values)
        seconds, watts = self._seconds, values[1:]
        self._slower = bridge or self
        self._bridged_s = np.where(borrowed[1:], seconds, 0.0)
        gaps_s = np.where(borrowed[1:], self._slower.channel.gap_s, channel.gap_s)
        self._lost = np.isnan(watts) | (seconds > gaps_s)
        self._watts = np.where(self._lost, np.nan, watts)
        self._joules = np.where(self._lost, 0.0, watts * seconds)
        self._has_holes = self._lost.any()
        # A change between two samples came at an unknown moment between them.
        changes = (self._watts - values[:-1]) * np.maximum(seconds, channel.update_s) / 2
        self._changes = np.where(np.isfinite(changes), changes, 0.0)

    def highest_w(self, start: float, end: float) -> float:
        """The highest power within a span, even if the span has holes."""
        within = slice(self.t.searchsorted(start), max(0, self.t.searchsorted(end, "right") - 1))
        return float(np.fmax.reduce(self._watts[within], initial=0.0))

    def _resolution_s(self, start: float, end: float) -> float:
        within = slice(self.t.searchsorted(start), self.t.searchsorted(end))
        mostly_bridged = self._bridged_s[within].sum() > (end - start) / 2
        return self._slower.step_s if mostly_bridged else self.step_s

    def _checked(
        self, value: float, span_s: float, first: int, last: int, inside_s: dict[int, float]
    ) -> Joules:
        lost_s, inner = 0.0, slice(first + 1, last)
        if self._has_holes:
            lost_s = float(self._seconds[inner] @ self._lost[inner])
            lost_s += sum(own_s for edge, own_s in inside_s.items() if self._lost[edge])
        if lost_s > MOST_LOST * span_s:
            cause = self.channel.reason or "sampling was paused or delayed"
            raise NoEnergy(f"{self.channel.source} missed {show_seconds(lost_s)} of it ({cause})")
        peak_w = float(np.fmax.reduce(self._watts[first : last + 1]))
        changes = self._changes[max(0, first - 1) : last + 2]
        uncertainty = math.sqrt(changes @ changes) + lost_s * peak_w
        bridged_s = float(self._bridged_s[inner].sum())
        bridged_s += sum(own_s for edge, own_s in inside_s.items() if self._bridged_s[edge])
        return Joules(value * span_s / (span_s - lost_s), uncertainty, peak_w, bridged_s)


class Counter(Meter):
    """Energy. A failed read loses nothing, since the next makes up for it."""

    def __init__(self, channel: Channel, t: Array, values: Array) -> None:
        read = np.isfinite(values)
        super().__init__(channel, t[read], values[read])
        self.was_read = bool(len(t))
        self._joules = self.values[1:] - self.values[:-1]
        # Over a short step, a rate shows the counter's updates and not the power.
        whole = self._seconds >= max(channel.period_s / 2, 5 * channel.update_s)
        self._watts = np.where(whole, self._joules / np.maximum(self._seconds, 1e-9), np.nan)
        self.peak_s = max(self.step_s, channel.peak_s)
        self._peaks_w, self._begins = counter_power(self.t, self.values, channel.peak_s)

    def _resolution_s(self, start: float, end: float) -> float:
        """A counter that was read at both edges needs no readings between them."""
        for edge in (start, end):
            after = int(self.t.searchsorted(edge))
            near = self.t[max(0, after - 1) : after + 1].tolist()
            if all(abs(t - edge) >= self.channel.update_s for t in near):
                return self.step_s
        return self.channel.update_s

    def _checked(
        self, value: float, span_s: float, first: int, last: int, inside_s: dict[int, float]
    ) -> Joules:
        channel = self.channel
        if self._joules[first : last + 1].min() < 0:
            raise NoEnergy(f"{channel.source} started again, so a step of it is unknown")
        if value <= 0:
            raise NoEnergy(f"{channel.source} stood still")
        mean_w, uncertainty = value / span_s, channel.resolution
        most_mean_w = value / (span_s - channel.update_s)  # if `value` lacks an update
        for edge in (first, last):
            step_s = self._seconds.item(edge)
            outside_s = step_s - inside_s[edge]
            if step_s > channel.gap_s and outside_s > self.step_s:
                raise NoEnergy(f"{channel.source} was not read near its start or its end")
            near = self._watts[max(0, edge - 1) : edge + 2].tolist()
            seen = [mean_w, *(watts for watts in near if not math.isnan(watts))]
            uncertainty += (max(seen) - min(seen)) * min(outside_s, inside_s[edge])
            uncertainty += max(*seen, most_mean_w) * channel.update_s / 2
        # The readings that lie within the span.
        low = first if inside_s[first] > 0.999 * self._seconds[first] else first + 1
        high = last + 1 if inside_s[last] > 0.999 * self._seconds[last] else last
        return Joules(value, uncertainty, self._peak_w(low, high, span_s))

    def _peak_w(self, low: int, high: int, span_s: float) -> float | None:
        """Between two readings. A hole gives only its mean, which may hide any peak."""
        ends = slice(low + 1, high + 1)
        inside, holes = self._begins[ends] >= low, self._seconds[low:high] > self.channel.gap_s
        if not inside.any() or self._seconds[low:high] @ holes > MOST_LOST * span_s:
            return None
        watts = np.where(inside, self._peaks_w[ends], 0.0)
        peak_w = float(watts.max(where=~holes, initial=0.0))
        return peak_w if watts.max() <= 1.05 * peak_w else None


def _bridged(
    channel: Channel, t: Array, values: Array, bridge: Gauge
) -> tuple[Array, Array, NDArray[np.bool_]]:
    """Fill holes and both ends with the bridge's readings. The mask marks the added ones."""
    age_s = bridge.channel.update_s
    starts, ends = np.append(-np.inf, t), np.append(t, np.inf)
    is_hole = ends - starts > 3 * channel.period_s
    ends -= channel.period_s  # the sample after a hole stands for its own period only
    # A reading soon after a hole's start may still show the power before it.
    step = t.searchsorted(bridge.t)
    used = is_hole[step] & (bridge.t >= starts[step] + age_s) & (bridge.t < ends[step])
    # The last reading before a hole's end holds until then. In a short hole it may show the load
    # before it, and the next sample the load after it. A hole means idling, so take the lower.
    latest = bridge.t.searchsorted(ends) - 1
    held = is_hole & np.isfinite(ends) & (np.append(bridge.t, -np.inf)[latest] > starts - age_s)
    last_w = np.minimum(bridge.values[latest[held]], values[held[:-1]])
    times = np.concatenate([t, bridge.t[used], ends[held]])
    watts = np.concatenate([values, bridge.values[used], last_w])
    order = times.argsort(kind="stable")
    return times[order], watts[order], order >= len(t)


def _edge_share(inside: float, outer_w: float, own_w: float, inner_w: float) -> float:
    """The share of a step's energy that belongs to a span with the share `inside` of its time.

    The load changes at a phase's edge, so the split follows the power of the steps on either side.
    The shares of two phases that meet add up to 1.
    """
    if not (outer_w > 0 and own_w > 0 and inner_w > 0):
        return inside
    outside, low_w, high_w = 1 - inside, min(outer_w, own_w, inner_w), max(outer_w, own_w, inner_w)
    guess_w = own_w * inner_w * inside / (inner_w * inside + outer_w * outside)
    # Neither part may come out at a power that none of the three steps shows.
    least_w = max(low_w * inside, own_w - high_w * outside)
    most_w = min(high_w * inside, own_w - low_w * outside)
    return min(max(guess_w, least_w), most_w) / own_w
