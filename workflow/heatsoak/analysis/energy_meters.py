"""Joules over a span from one channel, with what the sensor's timing leaves uncertain."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heatsoak.traces import Channel
from heatsoak.units import show_seconds

Series = NDArray[np.float64]
FEWEST_STEPS = 3  # with fewer, the two edges are most of the figure
MOST_LOST = 0.02  # the share of a span that a power sensor may have missed


class NoFigure(Exception):
    """Why a span gets no energy figure."""


class Joules(NamedTuple):
    value: float
    uncertainty: float
    peak_w: float


class Meter(ABC):
    """A channel's readings. Step N lies between the readings N and N + 1.

    What is known of each step is worked out once, since a run can have thousands of phases.
    """

    _joules: Series
    _watts: Series
    """NaN for a step that does not show the power."""

    def __init__(self, channel: Channel, t: Series, values: Series) -> None:
        self.channel, self.t, self.values = channel, t, values
        self.step_s = max(channel.period_s, channel.update_s)
        self.was_read = bool(len(t))  # even if in vain
        self.read_at = t[np.isfinite(values)]
        self._seconds = t[1:] - t[:-1]

    def joules(self, start: float, end: float) -> Joules:
        t, channel = self.t, self.channel
        if not len(self.read_at):
            raise NoFigure(channel.reason or f"{channel.source} gave no reading")
        step_s = self._resolution_s(start, end)
        if end - start < FEWEST_STEPS * step_s * (1 - 1e-9):
            raise NoFigure(
                f"the phase is too short for {channel.source}, which gives "
                f"a new value every {show_seconds(step_s)}"
            )
        first, last = int(t.searchsorted(start, "right")) - 1, int(t.searchsorted(end)) - 1
        if first < 0 or last >= len(t) - 1:
            cause = f" ({channel.reason})" if channel.reason else ""
            raise NoFigure(f"the readings of {channel.source} do not cover it{cause}")
        inside_s = {n: min(end, t.item(n + 1)) - max(start, t.item(n)) for n in (first, last)}
        value = float(self._joules[first + 1 : last].sum())
        for edge, own_s in inside_s.items():
            share = own_s / self._seconds.item(edge)
            if first < last and 0 < edge < len(t) - 2:
                near = self._watts[edge - 1 : edge + 2].tolist()
                share = _share(share, *(near if edge == first else reversed(near)))
            value += share * self._joules.item(edge)
        return self._judged(value, end - start, first, last, inside_s)

    def _resolution_s(self, start: float, end: float) -> float:
        return self.step_s

    @abstractmethod
    def _judged(
        self, value: float, span_s: float, first: int, last: int, inside_s: dict[int, float]
    ) -> Joules:
        """`value` is of the steps `first` to `last`, and `inside_s` has the span's part of both."""


class Gauge(Meter):
    """Power. Each sample stands for the time since the one before."""

    def __init__(self, channel: Channel, t: Series, values: Series) -> None:
        super().__init__(channel, t, values)
        seconds, watts = self._seconds, values[1:]
        self._lost = np.isnan(watts) | (seconds > channel.gap_s)
        self._watts = np.where(self._lost, np.nan, watts)
        self._joules = np.where(self._lost, 0.0, watts * seconds)
        self._has_holes = self._lost.any()
        # A change between two samples came at an unknown moment between them.
        changes = (self._watts - values[:-1]) * np.maximum(seconds, channel.update_s) / 2
        self._changes = np.where(np.isfinite(changes), changes, 0.0)

    def highest_w(self, start: float, end: float) -> float:
        """Of the steps that lie within a span, whatever holes it has."""
        within = slice(self.t.searchsorted(start), max(0, self.t.searchsorted(end, "right") - 1))
        return float(np.fmax.reduce(self._watts[within], initial=0.0))

    def _judged(
        self, value: float, span_s: float, first: int, last: int, inside_s: dict[int, float]
    ) -> Joules:
        lost_s, inner = 0.0, slice(first + 1, last)
        if self._has_holes:
            lost_s = float(self._seconds[inner] @ self._lost[inner])
            lost_s += sum(own_s for edge, own_s in inside_s.items() if self._lost[edge])
        if lost_s > MOST_LOST * span_s:
            cause = self.channel.reason or "sampling was paused or held up"
            raise NoFigure(f"{self.channel.source} missed {show_seconds(lost_s)} of it ({cause})")
        peak_w = float(np.fmax.reduce(self._watts[first : last + 1]))
        changes = self._changes[max(0, first - 1) : last + 2]
        uncertainty = math.sqrt(changes @ changes) + lost_s * peak_w
        return Joules(value * span_s / (span_s - lost_s), uncertainty, peak_w)


class Counter(Meter):
    """Energy. A failed read loses nothing, since the next makes up for it."""

    def __init__(self, channel: Channel, t: Series, values: Series) -> None:
        read = np.isfinite(values)
        super().__init__(channel, t[read], values[read])
        self.was_read = bool(len(t))
        self._joules = self.values[1:] - self.values[:-1]
        # Over a short step, a rate shows the counter's updates and not the power.
        whole = self._seconds >= max(channel.period_s / 2, 5 * channel.update_s)
        self._watts = np.where(whole, self._joules / np.maximum(self._seconds, 1e-9), np.nan)

    def _resolution_s(self, start: float, end: float) -> float:
        """A counter that was read at both edges needs no readings between them."""
        for edge in (start, end):
            after = int(self.t.searchsorted(edge))
            near = self.t[max(0, after - 1) : after + 1].tolist()
            if all(abs(t - edge) >= self.channel.update_s for t in near):
                return self.step_s
        return self.channel.update_s

    def _judged(
        self, value: float, span_s: float, first: int, last: int, inside_s: dict[int, float]
    ) -> Joules:
        channel = self.channel
        if self._joules[first : last + 1].min() < 0:
            raise NoFigure(f"{channel.source} started again, so a step of it is unknown")
        if value <= 0:
            raise NoFigure(f"{channel.source} stood still")
        mean_w, uncertainty = value / span_s, channel.resolution
        peak_w = float(np.fmax.reduce(self._watts[first + 1 : last], initial=mean_w))
        for edge in (first, last):
            step_s = self._seconds.item(edge)
            outside_s = step_s - inside_s[edge]
            if step_s > channel.gap_s and outside_s > self.step_s:
                raise NoFigure(f"{channel.source} was not read near its start or its end")
            near = self._watts[max(0, edge - 1) : edge + 2].tolist()
            seen = [mean_w, *(watts for watts in near if not math.isnan(watts))]
            uncertainty += (max(seen) - min(seen)) * min(outside_s, inside_s[edge])
            uncertainty += max(seen) * channel.update_s / 2
            if inside_s[edge] > 0.999 * step_s and self._watts[edge] > peak_w:
                peak_w = self._watts.item(edge)
        return Joules(value, uncertainty, peak_w)


def _share(inside: float, outer_w: float, own_w: float, inner_w: float) -> float:
    """How much of a step's energy belongs to a span that has the part `inside` of its time.

    A phase's edge is where the load changes. So a step across it is not split by time alone, but
    as the steps on either side say, and two phases that meet share it without loss.
    """
    if not (outer_w > 0 and own_w > 0 and inner_w > 0):
        return inside
    outside, low_w, high_w = 1 - inside, min(outer_w, own_w, inner_w), max(outer_w, own_w, inner_w)
    guess_w = own_w * inner_w * inside / (inner_w * inside + outer_w * outside)
    # Neither part may come out at a power that none of the three steps shows.
    least_w = max(low_w * inside, own_w - high_w * outside)
    most_w = min(high_w * inside, own_w - low_w * outside)
    return min(max(guess_w, least_w), most_w) / own_w
