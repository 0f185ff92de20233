"""One run over time: rate, power, clock, temperature and throttling, under its phases."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from heatsoak.report import style
from heatsoak.store.facts import sensed_device
from heatsoak.store.outcomes import Outcome, Phase
from heatsoak.store.pulses import Edges
from heatsoak.store.records import Record
from heatsoak.tables import display
from heatsoak.tables.energy import rate_unit
from heatsoak.tables.samples import Series, series
from heatsoak.tables.telemetry import ACTIVITIES, THROTTLES

Array = NDArray[np.float64]
_BUCKETS = 1000  # about one to a pixel
_NAMED_PHASES = 24
# For loads that share a device. Solid is taken by the device, and dashed by its power limit.
_DASHES = (":", "-.", (0, (9, 2)))
_QUANTITIES = ("power", "clock", "temperature", "utilization")
_FOR_ALL_DEVICES = ("power limit", *(each.replace("_", " ") for each in ACTIVITIES))


class _Curve(NamedTuple):
    device_id: str
    t: Array
    value: Array
    dashes: Any = "-"
    note: str = ""


def draw(
    record: Record, colours: Mapping[str, str] | None = None, focus: Collection[str] = ()
) -> Figure:
    """A panel for each quantity that has data.

    `colours`, by device_id, are a campaign's. The devices in `focus` are drawn over the others.
    """
    readings = _relevant(record)
    panels = _panels(record, readings)
    masks = [found for (_, quantity), found in readings.items() if quantity == "throttle_reasons"]
    throttles = _throttles(masks)
    names = _names(record, [curve.device_id for curves in panels.values() for curve in curves])
    paint = style.colours_in_turn(names, names.keys() & {"cpu"}) | dict(colours or {})
    heights = [0.85] * len(panels)
    if throttles:
        heights.append(0.1 + 0.18 * len(throttles))
    heights = heights or [1.0]
    with style.theme():
        layout: Any = {"height_ratios": heights, "sharex": True, "squeeze": False}
        drawing, grid = style.figure(len(heights), height=sum(heights) + 1.2, **layout)
        axes: list[Axes] = list(grid[:, 0])
        for ax in axes:
            ax.margins(x=0.005)
        for ax, ((name, unit), curves) in zip(axes, panels.items(), strict=False):
            for curve in curves:
                look: Any = {"color": paint[curve.device_id], "linestyle": curve.dashes}
                if name == "activity":  # each reading is the mean since the one before
                    look["drawstyle"] = "steps-pre"
                marker = "." if len(curve.t) == 1 else ""
                look |= (
                    {"linewidth": 2, "zorder": 3} if curve.device_id in focus else {"linewidth": 1}
                )
                ax.plot(*thin(curve.t, curve.value), marker=marker, **look)
            low, high = ax.dataLim.intervaly
            ax.set_ylim((low - 5, high + 5) if unit == "degC" else (0, 1.1 * high or 1))
            ax.locator_params(axis="y", nbins=3)
            style.label(ax.yaxis, name, unit)
        if throttles:
            _draw_throttles(axes[-1], throttles, paint)
        _draw_phases(axes, record.phases, _start(record))
        axes[-1].set_xlabel("seconds since the start")
        keys = {name: {"color": paint[device]} for device, name in names.items()}
        for curve in (curve for curves in panels.values() for curve in curves if curve.note):
            colour = style.GREY if curve.note in _FOR_ALL_DEVICES else paint[curve.device_id]
            keys[curve.note] = {"color": colour, "linestyle": curve.dashes}
        lines = style.legend(drawing, keys.items())
        # Margins in inches. Working them out would draw everything twice.
        drawing.set_layout_engine(None)
        tall, below = drawing.get_figheight(), 0.62 + 0.2 * lines
        drawing.subplots_adjust(0.14, below / tall, 0.985, 1 - 0.5 / tall, hspace=0.55)
        for ax in axes:
            ax.yaxis.label.set(rotation=0, ha="left", va="bottom", fontweight="bold")
            ax.yaxis.set_label_coords(-0.16, 1.06)
    return drawing


def has_data(record: Record) -> bool:
    return bool(_panels(record, _relevant(record)))


def thin(t: Array, value: Array) -> tuple[Array, Array]:
    """The lowest and the highest reading of each short stretch, so that no peak is lost."""
    if len(t) <= 2 * _BUCKETS:
        return t, value
    width = math.ceil(len(t) / _BUCKETS)
    padded = np.pad(value, (0, -len(t) % width), constant_values=np.nan).reshape(-1, width)
    unread, first = np.isnan(padded), np.arange(0, len(t), width)
    low = first + np.where(unread, np.inf, padded).argmin(1)
    high = first + np.where(unread, -np.inf, padded).argmax(1)
    kept = np.unique(np.concatenate([low, high, [0, len(t) - 1]]))
    return t[kept], value[kept]


def _relevant(record: Record) -> dict[tuple[str, str], Series]:
    """Leave out the devices that a built-in load did not use. A user's program may use any.

    A group has the readings of its first node, which keeps the group's time.
    """
    loaded = {sensed_device(record.facts, x.device_id) for x in record.outcomes if x.batches} - {""}
    gpus = {device for device in record.facts if record.facts_of(device).kind == "gpu"}
    return {
        (device, quantity): found
        for (device, quantity), found in series(next(iter(record.nodes), record)).items()
        if not loaded or device in loaded or (quantity == "power" and device not in gpus)
    }


def _panels(
    record: Record, readings: Mapping[tuple[str, str], Series]
) -> dict[tuple[str, str], list[_Curve]]:
    panels: dict[tuple[str, str], list[_Curve]] = defaultdict(list)
    for outcome in record.outcomes:
        for panel, t, value in _work(record, outcome):
            panels[panel].append(_told_apart(_Curve(outcome.device_id, t, value), outcome, record))
    for quantity in _QUANTITIES:
        for device in dict.fromkeys(device for device, _ in readings):
            found = readings.get((device, quantity))
            if quantity == "power":
                found = found or readings.get((device, "power_average"))
                found = found or _from_energy(readings.get((device, "energy")))
            if found:
                unit = "W" if quantity == "power" else found.channel.unit
                panels[quantity, unit].append(_Curve(device, found.t, found.value))
    for (device, quantity), found in readings.items():
        if quantity in ACTIVITIES:
            dashes, note = _DASHES[ACTIVITIES.index(quantity)], quantity.replace("_", " ")
            panels["activity", "%"].append(_Curve(device, found.t, found.value, dashes, note))
    for curve in list(panels.get(("power", "W"), [])):
        stated = record.facts_of(curve.device_id).power_limit
        if (limit := readings.get((curve.device_id, "power_limit"))) and len(limit.t) > 1:
            panels["power", "W"].append(_Curve(curve.device_id, *limit[1:], "--", "power limit"))
        elif isinstance(stated, int | float) and stated > 0:
            ends, flat = curve.t[[0, -1]], np.full(2, float(stated))
            panels["power", "W"].append(_Curve(curve.device_id, ends, flat, "--", "power limit"))
    return panels


def _work(record: Record, outcome: Outcome) -> Iterator[tuple[tuple[str, str], Array, Array]]:
    """What a load did over time, each curve with its panel's name and unit."""
    if (stored := Edges.of(outcome)) and outcome.window:
        # A batch blends up and down phases, so its rate would show neither.
        edges, levels = schedule(record, stored)
        end = max(edges[-1], outcome.window.end) if stored.all_kept else edges[-1]
        t = np.append(edges, end).repeat(2)[1:-1]
        yield ("scheduled", "%"), t, 100 * levels.repeat(2)
        return
    # A program's whole run is one step, so it has no rate to show.
    stepped = {"steps": 1.0} if outcome.device_id else {}
    for metric, work in (outcome.work or stepped).items():
        for batches in outcome.batches:
            elapsed_s = np.array(batches.elapsed_s)
            if (timed := elapsed_s > 0).any():
                rate = work * np.array(batches.steps)[timed] / elapsed_s[timed]
                # A batch's rate holds from its start to its end.
                ends = np.array(batches.end)[timed]
                spans = np.column_stack([ends - elapsed_s[timed], ends]).ravel()
                yield (metric, rate_unit(record, metric)), spans, rate.repeat(2)


def schedule(record: Record, edges: Edges) -> tuple[Array, Array]:
    """A pulse train's edges on the record's clock, and the share of the full load after each."""
    first_s = edges.first_monotonic_s - record.trace.origin
    return first_s + np.array(edges.scheduled_s), np.array(edges.levels)


def _told_apart(curve: _Curve, outcome: Outcome, record: Record) -> _Curve:
    """Loads that share a device share its colour, and differ in their dashes."""
    sharing = [each for each in record.outcomes if each.device_id == outcome.device_id]
    if len(sharing) < 2:
        return curve
    place = next(index for index, each in enumerate(sharing) if each is outcome)
    note = outcome.member or display.setting(outcome.columns)
    return curve._replace(dashes=_DASHES[place % len(_DASHES)], note=note)


def _from_energy(found: Series | None) -> Series | None:
    """Power between the updates of an energy counter, which is all that RAPL has."""
    if found is None:
        return None
    read = ~np.isnan(found.value)
    t, joules = found.t[read], found.value[read]
    updates = np.flatnonzero(np.diff(joules, prepend=-np.inf))
    watts = np.diff(joules[updates]) / np.diff(t[updates])
    rising = watts > 0
    return Series(found.channel, t[updates][1:][rising], watts[rising]) if rising.any() else None


def _names(record: Record, devices: list[str]) -> dict[str, str]:
    slots = {each.device_id: each.slot for each in record.outcomes}
    names = {device: display.short_id(device) or "load" for device in devices}
    return names | {x: f"gpu {slots[x]}" for x in devices if slots.get(x) is not None}


def _throttles(masks: list[Series]) -> dict[str, list[tuple[str, Array, Array]]]:
    """For each cause that was ever active: when it was, on each device."""
    found = defaultdict(list)
    for cause, bits in THROTTLES.items():
        for mask in masks:
            active = (np.nan_to_num(mask.value).astype(np.int64) & bits) > 0
            if active.any():
                found[cause].append((mask.channel.device_id, *thin(mask.t, active.astype(float))))
    return found


def _draw_throttles(
    ax: Axes, throttles: Mapping[str, list[tuple[str, Array, Array]]], paint: Mapping[str, str]
) -> None:
    for row, devices in enumerate(throttles.values()):
        height = 0.8 / len(devices)
        for place, (device, t, active) in enumerate(devices):
            top = row - 0.4 + place * height
            colour = paint.get(device, style.CPU)
            ax.fill_between(t, top, top + active * height, step="mid", color=colour, linewidth=0)
    ax.set_yticks(range(len(throttles)), [cause.replace("_", " ") for cause in throttles])
    ax.set_ylim(len(throttles) - 0.5, -0.5)
    ax.grid(False)


def _start(record: Record) -> float:
    """Where the plot begins. A load's set-up may compile for longer than all the rest takes."""
    first, *rest = sorted(record.phases, key=lambda each: each.start) or [Phase("", 0, 0)]
    if first.name == "setup" and rest and any(outcome.work for outcome in record.outcomes):
        return max(0, first.end - (max(each.end for each in rest) - first.end) / 4)
    # Slow sensors bring a reading from well before the run, only to bracket it.
    return min(0, first.start)


def _draw_phases(axes: list[Axes], phases: list[Phase], start: float) -> None:
    spans = sorted((each for each in phases if each.end > each.start), key=lambda each: each.start)
    events = [each for each in phases if each.end == each.start]
    shaded = [(each.start, each.end - each.start) for each in spans[1::2] or spans]
    for ax in axes:
        ax.grid(False, axis="x")
        limits, upright = ax.get_ylim(), ax.get_xaxis_transform()
        ax.broken_barh(shaded, (0, 1), transform=upright, color="#0000000d", linewidth=0, zorder=0)
        ax.vlines([each.start for each in events], 0, 1, style.GUIDE, ":", transform=upright)
        ax.set_ylim(limits)
    if phases:
        axes[0].update_datalim([(t, 0) for x in phases for t in (x.start, x.end)], updatey=False)
        axes[0].autoscale_view(scaley=False)
        axes[0].set_xlim(left=max(axes[0].get_xlim()[0], start))
    # Name events, then the longest phases, each on the first of two lines that has room for it.
    (low, high), top = axes[0].get_xlim(), axes[0].get_xaxis_transform()
    taken: list[list[tuple[float, float]]] = [[], []]
    for phase in [*events, *sorted(spans, key=lambda each: each.start - each.end)][:_NAMED_PHASES]:
        name = style.text(phase.name, 24)
        half = (high - low) * (len(name) + 1) / 250
        middle = min((max(phase.start, low) + phase.end) / 2, high - half / 2)
        left, right = middle - half, middle + half
        for line, others in enumerate(taken):
            if all(right < other[0] or left > other[1] for other in others):
                others.append((left, right))
                axes[0].text(middle, 1.28 + 0.2 * line, name, ha="center", size=8, transform=top)
                break
