"""An experiment's own plots: each metric against its axes, and speed against energy."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import TICKUP

from heatsoak.config.acceptance import Layout
from heatsoak.report import sizes, style
from heatsoak.report.section import Plot
from heatsoak.tables import display, peaks
from heatsoak.tables.energy import per_joule
from heatsoak.tables.frames import DEVICE, REPEATS, Experiment

MOST_METRICS = 4
MOST_PANELS = 12
_MOST_KEYS = 24
_PEAK_LINE: Any = {"linestyle": "--", "linewidth": 0.8}
_MARKS = list(zip("os^DvPX<>*", cycle(["-", "--", ":", "-."])))


@dataclass(frozen=True)
class _Roles:
    """The columns that set each feature of a plot."""

    x: str
    colour: list[str]
    marker: list[str]
    facets: list[str]
    pooled: bool
    """Whether a mark stands for several devices, as in a fleet."""


def column(experiment: Experiment, name: str) -> str | None:
    """The column that a name in `plots:` means."""
    known = ["host", "model", "size", *experiment.tables.axes]
    found = [each for each in (f"param_{name}", name) if each in known]
    if name == "device":
        return "device_name"
    return found[0] if found and experiment.runs[found[0]].notna().any() else None


def against_axes(experiment: Experiment, layout: Layout) -> Iterator[Plot]:
    figures = experiment.measurements
    figures = figures[figures["value"].notna() & (figures["main"] | figures["judged"])]
    groups = sizes.as_typed(experiment, figures).groupby(["metric", "unit"], sort=False)
    for (metric, unit), rows in list(groups)[:MOST_METRICS]:
        shares = rows["run"].map(experiment.values(peaks.SHARE_OF_PEAK)).where(rows["main"])
        rows["peak"] = rows["value"] / shares.where(shares > 0)
        roles = _roles(experiment, rows, layout)
        by_device = roles.x in ("device_name", "model") and roles.colour == [roles.x]
        bars = by_device and not roles.marker and not roles.facets
        draw = _bars if bars and rows[roles.x].nunique() <= _MOST_KEYS else _curves
        if bars and roles.pooled and rows[roles.x].nunique() == 1:
            draw = _histogram
        yield draw(experiment, rows, roles, str(metric), display.unit_of(str(metric), str(unit)))


def _roles(experiment: Experiment, rows: pd.DataFrame, layout: Layout) -> _Roles:
    x, colour, *facets = (
        name and column(experiment, name) for name in (layout.x, layout.colour, *layout.facets)
    )
    panels = list(dict.fromkeys(filter(None, facets)))
    chosen = list(dict.fromkeys(filter(None, [x, colour, *panels])))
    pooled = rows["device_name"].nunique() > len(style.DEVICES) and "device_name" not in chosen
    who = "model" if pooled else "device_name"
    # An axis gets no role if it follows from the others, as `size: auto` does from the device.
    free: list[str] = []
    count = rows.groupby(chosen, dropna=False).ngroups if chosen else 1
    for axis in [who, *experiment.axes]:
        if axis in chosen:
            continue
        if (more := rows.groupby([*chosen, *free, axis], dropna=False).ngroups) > count:
            free.append(axis)
            count = more
    if not x:
        axes = [axis for axis in free if axis != who]
        numeric = [axis for axis in axes if _positions(rows[axis]) is not None]
        x = max(numeric or axes or [who], key=lambda axis: (axis == "size", rows[axis].nunique()))
    free = [axis for axis in free if axis != x]
    colour = colour or (free.pop(0) if free else who)
    # Markers tell a few values apart, and panels take the rest unless the config gave them.
    few = len(free) > 1 and rows[free[0]].nunique() <= 3
    marker = free if panels else free[:1] if few else []
    return _Roles(x, [colour], marker, panels or free[len(marker) :], pooled)


def _positions(values: "pd.Series[Any]") -> "pd.Series[float] | None":
    numbers = pd.to_numeric(values.astype(object), errors="coerce").astype(float)
    return None if numbers.isna().any() or pd.api.types.is_bool_dtype(values) else numbers


def _levels(
    rows: pd.DataFrame, axes: list[str], units: Mapping[str, str] = {}
) -> tuple[Any, list[str]]:
    """A number for each row's combination of `axes`, and each combination's name."""
    if not axes:
        return np.zeros(len(rows), int), [""]
    code = rows.groupby(axes, sort=_positions(rows[axes[0]]) is not None, dropna=False).ngroup()
    first = rows[axes].groupby(code).first()
    return code.to_numpy(), [display.setting(row, units) or "none" for row in display.rows(first)]


def _colours(experiment: Experiment, axes: list[str], names: list[str]) -> list[Any]:
    if axes == ["device_name"]:
        colours = style.device_colours(experiment.tables.runs)
        return [colours.get(name, style.CPU) for name in names]
    if len(names) > len(style.PALETTE):
        return [tuple(each) for each in colormaps["viridis"](np.linspace(0, 0.9, len(names)))]
    return list(style.PALETTE[: len(names)])


def _shown(rows: pd.DataFrame, metric: str, unit: str) -> str:
    """The start of a caption."""
    name = "Speed" if unit == "FLOP/s" else display.capital(display.words(metric))
    return name if _is_single(rows) else f"Median {name[0].lower()}{name[1:]}"


def _is_single(rows: pd.DataFrame) -> bool:
    """Whether each mark is one run."""
    repeats = rows["n"].max() if "ci_low" in rows else rows["repeat"].nunique()
    return bool(repeats == 1) and rows["device_name"].nunique() <= len(style.DEVICES)


def _not_too_narrow(values: "pd.Series[float]") -> tuple[float, float]:
    """A range for an axis, on which noise does not look like a spread."""
    middle, margin = values.median(), 0.05 * abs(values.median())
    return min(values.min(), middle - margin), max(values.max(), middle + margin)


def _histogram(
    experiment: Experiment, rows: pd.DataFrame, roles: _Roles, metric: str, unit: str
) -> Plot:
    """For a fleet on one point."""
    values = rows.groupby(DEVICE)["value"].median()
    median, peak = values.median(), rows["peak"].max()
    drawing, ax = style.figure(height=2.4)
    ax.hist(values, 60, range=_not_too_narrow(values), color=style.VERDICTS["pass"])
    ax.plot(values, np.zeros(len(values)), ls="", marker=TICKUP, color=style.CPU, markersize=6)
    keys = []
    for name, x, look in (("median", median, {}), ("peak", peak, _PEAK_LINE)):
        if pd.notna(x):
            ax.axvline(x, color="black", **{"linewidth": 0.8} | look)
            keys.append((f"{name}: {display.quantity(x, unit)}", {"color": "black"} | look))
    ax.locator_params(axis="y", integer=True)
    ax.set_ylabel("devices")
    style.label(ax.xaxis, metric, unit)
    style.legend(drawing, keys)
    return Plot(metric, drawing, f"The results of {_over(rows, roles)}. Each tick is a device.")


def _over(rows: pd.DataFrame, roles: _Roles) -> str:
    devices = display.plural(rows["device_name"].nunique(), "device")
    hosts = display.plural(rows["host"].nunique(), "host")
    return f"{devices} on {hosts}" if roles.pooled else "the repeats"


def _bars(
    experiment: Experiment, rows: pd.DataFrame, roles: _Roles, metric: str, unit: str
) -> Plot:
    """For an experiment of one point, which has no curve."""
    place, names = _levels(rows, [roles.x])
    values = rows["value"].groupby(place).agg(["median", "min", "max"])
    drawing, ax = style.figure(height=0.75 + 0.32 * len(names))
    ax.barh(values.index, values["median"], 0.6, color=_colours(experiment, [roles.x], names))
    ax.plot(rows["value"], place, "o", color="white", markeredgecolor="black", markersize=3.5)
    beside: Any = {"xytext": (8, 0), "textcoords": "offset points", "va": "center"}
    highest = rows["peak"].groupby(place).max().dropna()
    for at, (median, high) in enumerate(display.tuples(values, ["median", "max"])):
        text = style.text(display.quantity(median, unit))
        if high < highest.get(at, 0) < 1.2 * high:  # beside the bar, it would cross the peak's line
            ax.annotate(text, (0, at), color="white", fontweight="bold", **beside)
        else:
            ax.annotate(text, (max(high, 0), at), **beside)
    ax.vlines(highest, highest.index - 0.4, highest.index + 0.4, "black", **_PEAK_LINE)
    ax.set_yticks(values.index, [style.text(name, 36) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.margins(x=0.18)
    ax.grid(False, axis="y")
    style.label(ax.xaxis, metric, unit)
    how = " of one run." if _is_single(rows) else f" over {_over(rows, roles)}. Each dot is a run."
    return Plot(metric, drawing, _shown(rows, metric, unit) + how + _on_peak(rows))


def _on_peak(rows: pd.DataFrame) -> str:
    known = rows["peak"].notna().any()
    return " Thin dashes mark the device's peak at its highest clocks." if known else ""


def _curves(
    experiment: Experiment, rows: pd.DataFrame, roles: _Roles, metric: str, unit: str
) -> Plot:
    units = sizes.units(experiment)
    declared = experiment.declaration.axes.get(roles.x)
    as_declared = declared and declared.unit == units.get(roles.x, "")
    x_label = style.axis_name(roles.x, declared.meaning if declared and as_declared else "")
    marks = pd.DataFrame({"value": rows["value"], "peak": rows["peak"]})
    names = {}
    for role, axes in (("colour", roles.colour), ("marker", roles.marker), ("panel", roles.facets)):
        marks[role], names[role] = _levels(rows, axes, units)
    numbers, ticks = _positions(rows[roles.x]), None
    if numbers is None:
        marks["x"], ticks = _levels(rows, [roles.x])
        # Series stand side by side, so that none hides another.
        place = marks.groupby(["colour", "marker"]).ngroup().groupby(marks["x"]).rank("dense")
        count = place.groupby(marks["x"]).transform("max")
        marks["x"] += 0.6 * ((place - 0.5) / count - 0.5)
    else:
        marks["x"] = numbers
    spread = marks.groupby(["panel", "colour", "marker", "x"])["value"].agg(
        ["median", "min", "max"]
    )
    colours = _colours(experiment, roles.colour, names["colour"])
    panels = names["panel"][:MOST_PANELS]
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = math.ceil(len(panels) / across)
    height = 3.3 if down == 1 else 0.8 + 2.1 * down
    drawing, grid = style.figure(down, across, height, sharex=True, sharey=True, squeeze=False)
    for panel, (ax, title) in enumerate(zip(grid.flat, panels, strict=False)):
        _draw(ax, spread.xs(panel).reset_index(), colours, joined=ticks is None)
        _draw_peaks(ax, marks[marks["panel"] == panel], colours, joined=ticks is None)
        ax.set_title(style.text(title, 100 // across))
    low, high = spread["min"].min(), spread["max"].max()
    wide, high = bool(0 < 30 * low < high), np.fmax(high, marks["peak"].max())
    if not wide and low >= 0 and high > 0:
        grid[0, 0].set_ylim(0, 1.08 * high)
    for panel, ax in enumerate(grid.flat):
        ax.set_visible(panel < len(panels))
        style.label(ax.yaxis, metric, unit, log=wide)
        _x_axis(ax, roles.x, np.unique(marks["x"]), ticks, units.get(roles.x, ""), across)
        ax.label_outer()
        if panel + across >= len(panels):
            ax.tick_params(labelbottom=True)
            ax.set_xlabel(style.text(x_label), visible=True)
    _legend(drawing, names["colour"], colours, names["marker"], joined=True)
    caption = f"{_shown(rows, metric, unit)} by {display.words(roles.x)}"
    caption += "." if _is_single(rows) else f", over {_over(rows, roles)}. Bars span all values."
    caption += _on_peak(rows)
    if len(names["panel"]) > len(panels):
        caption += f" The first {len(panels)} of {len(names['panel'])} panels are drawn."
    return Plot(metric, drawing, caption)


def _draw(ax: Axes, marks: pd.DataFrame, colours: list[Any], joined: bool) -> None:
    size = 7 if not joined else 5 if marks["x"].nunique() < 40 else 2
    for (marker, colour), rows in marks.groupby(["marker", "colour"]):
        shape, dashes = _MARKS[int(str(marker)) % len(_MARKS)]
        look: Any = {"marker": shape, "ms": size, "mew": 0, "linestyle": dashes if joined else ""}
        ax.plot(rows["x"], rows["median"], color=colours[int(str(colour))], **look)
    ax.vlines(marks["x"], marks["min"], marks["max"], [colours[each] for each in marks["colour"]])


def _draw_peaks(ax: Axes, marks: pd.DataFrame, colours: list[Any], joined: bool) -> None:
    """A line across the panel for a series with one peak, and otherwise a dash at each mark."""
    for (_, colour), rows in marks.dropna(subset="peak").groupby(["marker", "colour"]):
        paint, highest = colours[int(str(colour))], rows.groupby("x")["peak"].max()
        if joined and np.allclose(highest, highest.max()):
            ax.axhline(highest.max(), color=paint, **_PEAK_LINE)
        else:
            ax.plot(highest.index, highest, "_", color=paint, markersize=14)


def _x_axis(
    ax: Axes, name: str, values: Any, ticks: list[str] | None, unit: str, across: int
) -> None:
    if ticks is None:
        even = len(values) > 2 and np.diff(values).max() < 2 * np.diff(values).min()
        log = 0 < 8 * values[0] <= values[-1] and not even
        if len(values) > 2 and values[0] == 0 and 64 * values[1] <= values[-1] and not even:
            ax.set_xscale("symlog", linthresh=values[1])  # as for OSU's sizes
            ax.set_xlim(-values[1] / 2, 2 * values[-1])
            ax.set_xticks(values[:: math.ceil(len(values) * across / 8)])
            ax.xaxis.minorticks_off()
        style.label(ax.xaxis, display.title(name), unit, log=bool(log))
        at = np.log(values) if log else values
        if len(values) == 1 or np.diff(at).min() > np.ptp(at) * across / 14:
            ax.set_xticks(values, [style.text(display.level(x, unit)) for x in values])
        return
    step = math.ceil(len(ticks) * across / 45)
    texts = [style.text(tick.removeprefix(f"{display.title(name)} "), 28) for tick in ticks[::step]]
    crowded = len(texts) * max(map(len, texts)) * across > 90
    slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(0, len(ticks), step), texts, **slant)
    ax.set_xlim(-0.5, len(ticks) - 0.5)
    ax.grid(False, axis="x")


def _legend(
    drawing: Figure, names: list[str], colours: list[Any], marked: list[str], joined: bool
) -> None:
    keys = [(name, {"color": c, "marker": "o"}) for name, c in zip(names, colours, strict=True)]
    keys = keys[:: math.ceil(len(keys) / _MOST_KEYS)]
    for name, (shape, dashes) in zip(marked[:_MOST_KEYS], cycle(_MARKS)):
        look = {"color": "#888888", "marker": shape, "linestyle": dashes if joined else ""}
        keys.append((name, look))
    style.legend(drawing, [(name, look) for name, look in keys if name])


def against_energy(experiment: Experiment) -> Iterator[Plot]:
    """A mark for each device and point: its speed, and the energy that its work took."""
    summary = experiment.summary
    known = summary[summary["median"] > 0].sort_values("size", kind="stable")
    # Power over rate would be wrong, since a rate may hold for only a part of the run. The energy
    # of a load that lasts a set time has no direction, and is not a cost.
    costs = known[known["better"].isin(["lower", "higher"])].set_index(REPEATS)
    groups = known[known["main"]].groupby(["metric", "unit"], sort=False)
    for _, rows in list(groups)[:MOST_METRICS]:
        metric, unit = rows["metric"].iloc[0], rows["unit"].iloc[0]
        if len(work := costs.loc[costs["metric"] == per_joule(metric), "median"]):
            cost, per = 1 / work, unit.removesuffix("/s")
            item = {"B": "byte", "1": f"unit of {metric}"}.get(per, per)
            name, cost_unit = f"energy per {item}", f"J/{per}".removesuffix("/1")
        else:
            cost = costs.loc[costs["metric"] == "energy", "median"]
            name, cost_unit = "energy of a run", "J"
        if len(rows := rows.join(cost.rename("cost"), on=REPEATS, how="inner")) < 2:
            continue
        drawing, ax = _scatter(experiment, rows)
        x, y = rows["cost"], rows["median"]
        ax.update_datalim(list(zip(_not_too_narrow(x), _not_too_narrow(y), strict=True)))
        ax.autoscale_view()
        style.label(ax.xaxis, name, cost_unit, log=x.max() > 30 * x.min())
        style.label(ax.yaxis, metric, unit, log=y.max() > 30 * y.min())
        caption = f"{_shown(rows, metric, unit)} against {name}. Further left means less energy."
        yield Plot(f"{metric}-energy", drawing, caption)


def _scatter(experiment: Experiment, rows: pd.DataFrame) -> tuple[Figure, Axes]:
    """Medians against costs. Colour shows the device, and the marker shows the point."""
    who = "model" if rows["device_name"].nunique() > len(style.DEVICES) else "device_name"
    (colour, names), (shape, labels) = _levels(rows, [who]), _levels(rows, ["label"])
    labels = [display.inner(label, experiment.name) for label in labels]
    if len(labels) > len(_MARKS):  # a sweep's sizes are too many to mark
        others = [axis for axis in experiment.axes if axis not in ("size", "device")]
        shape, labels = _levels(rows, others, experiment.units)
    if not 1 < len(labels) <= len(_MARKS):
        shape, labels = _levels(rows, [])
    colours = _colours(experiment, [who], names)
    size, alpha = (40, 0.85) if len(rows) < 100 else (10, 0.5)
    look: Any = {"alpha": alpha, "linewidth": 0, "rasterized": len(rows) > 2000}
    drawing, ax = style.figure()
    for number, (marker, _) in enumerate(_MARKS[: len(labels)]):
        own, paint = rows[shape == number], [colours[each] for each in colour[shape == number]]
        ax.scatter(own["cost"], own["median"], size, paint, marker=marker, **look)
    _legend(drawing, names, colours, labels, joined=False)
    return drawing, ax
