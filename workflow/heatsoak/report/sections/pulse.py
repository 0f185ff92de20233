"""A pulse train's schedule over the power that was measured."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from heatsoak.report import style
from heatsoak.report.section import Plot, Section, Table
from heatsoak.report.timeline import schedule, thin
from heatsoak.store.facts import sensed_device
from heatsoak.store.outcomes import Outcome
from heatsoak.store.pulses import Edges
from heatsoak.store.records import Record
from heatsoak.tables import display
from heatsoak.tables.frames import Experiment
from heatsoak.tables.samples import Series, series

Array = NDArray[np.float64]
AS_MEMBER = True
_MOST_PLOTS = 6
_SHOWN_EDGES = 60
_LAG, _FEWEST = 2, 4
"""In readings: how long a sensor trails an edge, and the shortest phase that it resolves."""
_UNITS = {"up": "s", "down": "s", "edge_error": "s", "worst_edge_error": "s", "drift": "s"}
_UNITS |= {"up_power": "W", "down_power": "W", "share_of_limit": "share", "sensor_period": "s"}


class Train(NamedTuple):
    """One device's pulses, on the record's clock."""

    record: Record
    outcome: Outcome
    stored: Edges
    edges: Array
    levels: Array
    power: Series | None

    @property
    def settings(self) -> dict[str, Any]:
        given = self.record.params | self.outcome.columns
        return {key: given[key] for key in ("up", "down", "level", "dropouts")}

    @property
    def sensor_s(self) -> float:
        """The span that one reading may cover."""
        if self.power is None:
            return np.nan
        return max(self.power.channel.period_s, self.power.channel.update_s)

    def mean_power(self, up: bool) -> float:
        """The mean of the readings that lie wholly within a phase. NaN if phases are too short."""
        if self.power is None or self.settings["up" if up else "down"] < _FEWEST * self.sensor_s:
            return np.nan
        _, t, watts = self.power
        first, last = (np.searchsorted(self.edges, x) - 1 for x in (t - _LAG * self.sensor_s, t))
        end = self.outcome.window.end if self.outcome.window else 0
        level = 1 if up else self.levels[self.levels < 1].max(initial=0)  # leaves out dropouts
        whole = (first == last) & (first >= 0) & (t <= end) & (self.levels[last] == level)
        if not self.stored.all_kept:
            whole &= t <= self.edges[-1]
        return float(pd.Series(watts[whole]).mean())


def describe(experiment: Experiment) -> Section | None:
    if "edges" not in experiment.runs:
        return None
    runs = experiment.runs[(experiment.runs["status"] == "ok") & experiment.runs["edges"].notna()]
    names = dict(zip(display.tuples(runs, ["host", "device_id"]), runs["device_name"], strict=True))
    section, found = Section(replaces_plot=True), []
    colours = style.device_colours(experiment.tables.runs)
    drawn: set[tuple[object, ...]] = set()
    records = map(experiment.tables.record, runs["record"].unique())
    for train in (each for record in records for each in trains(record)):
        name = names[train.record.host, train.outcome.device_id]
        found.append({"device_name": name, **_row(train)})
        wave = *train.settings.values(), train.outcome.kind
        if wave not in drawn and len(drawn) < _MOST_PLOTS:
            drawn.add(wave)
            draw = _overlay if train.power else _lateness
            figure, shown = draw(train, colours[name])
            up, down = (display.quantity(train.settings[key], "s") for key in ("up", "down"))
            caption = f"On {name}, {up} up and {down} down at the level {train.settings['level']}."
            section.plots.append(Plot(f"pulses-{len(drawn)}", figure, f"{caption} {shown}"))
    if not found:
        return None
    rows = pd.DataFrame(found).sort_values("edge_error", ascending=False, kind="stable")
    section.sentences = list(_sentences(rows))
    section.files["pulses"] = rows
    caption = (
        "Each pulse train: the 99th percentile of its edges' delay, and the power of its phases"
    )
    section.tables.append(Table(caption, rows.drop(columns=["point", "host", "device_id"]), _UNITS))
    return section


def trains(record: Record) -> Iterator[Train]:
    readings = series(record)
    for outcome in record.outcomes:
        if outcome.status == "ok" and (stored := Edges.of(outcome)):
            facts = record.facts_of(device := sensed_device(record.facts, outcome.device_id))
            own = None if facts.shares_power else facts.power_domain
            power = readings.get((own or device, "power"))
            yield Train(record, outcome, stored, *schedule(record, stored), power)


def _limit(train: Train) -> float:
    return float(train.record.facts_of(train.outcome.device_id).power_limit or np.nan)


def _row(train: Train) -> dict[str, object]:
    record, outcome, up_w = train.record, train.outcome, train.mean_power(up=True)
    return {
        "point": record.point,
        "host": record.host,
        "device_id": outcome.device_id,
        "repeat": record.repeat,
        **train.settings,
        "edges": train.stored.count,
        **{each.metric: each.value for each in outcome.figures if each.metric in _UNITS},
        "up_power": up_w,
        "share_of_limit": up_w / _limit(train),
        "down_power": train.mean_power(up=False),
        "sensor_period": train.sensor_s,
    }


def _sentences(rows: pd.DataFrame) -> Iterator[str]:
    yield (
        f"In every train, 99% of the edges came within "
        f"{display.quantity(rows['edge_error'].max(), 's')} of the schedule. Rates are those "
        "within the up phases."
    )
    if (share := rows["share_of_limit"].max()) > 1:
        yield (
            f"Up phases drew as much as {display.percent(share)} of the power limit. A GPU keeps "
            "to its limit only on average, so a pulse can exceed it."
        )
    fast = rows[rows[["up", "down"]].min(axis=1) < _FEWEST * rows["sensor_period"]]
    for up, down, sensor_s in dict.fromkeys(display.tuples(fast, ["up", "down", "sensor_period"])):
        up, down, step = (display.quantity(each, "s") for each in (up, down, sensor_s))
        yield (
            f"The wave of {up} up and {down} down is too fast for the sensor, which gives one "
            f"reading in {step}: the power shown is a blend, and the real swing is larger."
        )
    if len(blind := rows[rows["sensor_period"].isna()]):
        yield (f"There is no separate power reading for {display.listing(blind['device_name'])}.")


def _overlay(train: Train, colour: str) -> tuple[Figure, str]:
    window, power = train.outcome.window, train.power
    assert window
    assert power
    start = train.edges[0]
    end = min([window.end, *train.edges[_SHOWN_EDGES : _SHOWN_EDGES + 1]])
    shown, margin = train.edges < end, (end - start) / 40
    drawing, ax = style.figure(height=2.8)
    _, t, watts = power
    near = (t >= start - margin - train.sensor_s) & (t <= end + margin + train.sensor_s)
    # A reading stands for the time since the one before it.
    ax.plot(*thin(t[near] - start, watts[near]), color=colour, drawstyle="steps-pre")
    keys: dict[str, dict[str, object]] = {
        "schedule": {"color": "#d9d9d9", "linewidth": 8},
        "measured power": {"color": colour},
    }
    if np.isnan(top := _limit(train)):
        top = np.nanmax(watts)
    else:
        ax.axhline(top, color=style.GREY, linestyle="--", linewidth=1)
        keys["power limit"] = {"color": style.GREY, "linestyle": "--"}
    steps = np.append(train.edges[shown], end) - start
    ax.stairs(train.levels[shown] * top, steps, fill=True, color="#d9d9d9")
    ax.stairs(train.levels[shown] * top, steps, color="#bbbbbb")  # a phase may be under a pixel
    ax.set(xlim=(-margin, end - start + margin), ylim=(0, None))
    style.label(ax.xaxis, "since the first edge", "s")
    style.label(ax.yaxis, "power", "W")
    style.legend(drawing, keys.items())
    return drawing, "The first pulses. Grey is the share of the full load that was scheduled."


def _lateness(train: Train, colour: str) -> tuple[Figure, str]:
    """Without a power sensor, the edges' times are all that was measured of the wave."""
    due, came = np.array(train.stored.scheduled_s), np.array(train.stored.achieved_s)
    drawing, ax = style.figure(height=2.4)
    ax.plot(*thin(due - due[0], abs(came - due)), ".", color=colour)
    style.label(ax.xaxis, "since the first edge", "s")
    style.label(ax.yaxis, "edge error", "s", log=bool((came != due).all()))
    return drawing, "How far each edge came from its schedule."
