"""How a program's speed and energy change with its nodes, or else with its ranks on one node."""

from typing import Any

import pandas as pd

from heatsoak.report import style
from heatsoak.report.section import UNIT_OF_ROW, Plot, Section, Table
from heatsoak.tables import display
from heatsoak.tables.frames import Experiment
from heatsoak.units import SECONDS

_COUNTS = {"node_count": "node", "ranks_per_node": "rank"}
_IDEAL: Any = {"color": style.GREY, "linestyle": "--", "linewidth": 1}


def describe(experiment: Experiment) -> Section:
    """Empty unless the same work ran on several numbers of nodes or ranks."""
    axis = next((name for name in _COUNTS if name in experiment.axes), "")
    if not axis or (rows := table(experiment, axis)).empty:
        return Section()
    word, largest = _COUNTS[axis], rows[rows[axis] == rows[axis].max()]
    best = next(display.rows(largest.nlargest(1, "speedup")))
    is_speed = best["unit"] in SECONDS or best["unit"].endswith("/s")
    finding = display.aside(
        f"{experiment.name}: on {best[axis]} {word}s it is {best['speedup']:.3g} times as fast as "
        f"on {best['baseline']}, an efficiency of {best['efficiency']:.0%}",
        ", ".join(filter(None, [best["series"], "" if is_speed else f"by {best['metric']}"])),
    )
    if len(loaded := rows.loc[rows["foreign_load"], axis].astype(int).astype(str)):
        finding += (
            f". All repeats ran under foreign load at a {word} count of {display.listing(loaded)}"
        )
    shown = rows.drop(columns=["baseline", "foreign_load"]).rename(columns={"n": "repeats"})
    units = {"value": UNIT_OF_ROW, "efficiency": display.SHARE, "energy": "J"}
    return Section(
        findings=[f"{finding}."],
        plots=[_plot(rows, axis)],
        tables=[Table("Scaling (medians)", shown, units)],
        files={"scaling": rows},
        replaces_plot=True,
    )


def table(experiment: Experiment, axis: str) -> pd.DataFrame:
    """A row for each series and count. A series' smallest count is its baseline."""
    figures = experiment.measurements
    rows = figures[figures["main"] & figures["tests_hardware"] & figures[axis].notna()]
    # A program that prints a table has many results, and its own time means little.
    rows = rows[~rows.duplicated(["point", "repeat"], keep=False)]
    rows = rows[(rows["value"] > 0) & rows["better"].isin(["higher", "lower"])]
    if rows.empty:
        return rows
    # Repeats under foreign load count only where there are no others.
    disturbed = rows["run"].map(experiment.tables.disturbed).astype(bool)
    always = disturbed.groupby(rows["point"]).transform("all")
    rows = rows.assign(foreign_load=always)[always | ~disturbed]
    rows = rows.assign(energy=rows["run"].map(experiment.sensed("energy")))
    rows["series"] = _series(experiment, rows, axis)
    keys = ["series", "metric", "unit", "better"]
    groups = rows.groupby([*keys, axis])
    found = groups[["value", "energy"]].median()
    found = found.assign(n=groups.size(), foreign_load=groups["foreign_load"].any()).reset_index()
    first = found.groupby(keys)[["value", axis]].transform("first")
    ratio = found["value"] / first["value"]
    found["baseline"] = first[axis]
    found["speedup"] = ratio.where(found["better"] == "higher", 1 / ratio)
    found["ideal"] = (found[axis] / first[axis]).astype(float)
    found["efficiency"] = found["speedup"] / found["ideal"]
    found = found[found.duplicated(keys, keep=False)]
    results = ["value", "speedup", "ideal", "efficiency", "energy", "foreign_load"]
    return found[["series", axis, "baseline", "metric", "unit", "n", *results]]


def _series(experiment: Experiment, rows: pd.DataFrame, axis: str) -> list[str]:
    """For each row, the other settings that tell it apart."""
    rows = rows.assign(target=rows["run"].map(experiment.runs["target"]))
    others = ["target", *sorted(experiment.axes, key=lambda name: name == "size")]
    # A rate stays comparable if a setting follows from the count, as HPL's grid does. A time
    # does not, since that setting may change the work.
    is_rate, chosen = (rows["better"] == "higher").all(), [axis]
    for name in others:
        if name != axis and rows[name].nunique(dropna=False) > 1:
            # Failed runs count, or two settings that each fail at one count would seem one series.
            tried = experiment.runs.groupby(chosen, dropna=False)[name].nunique()
            measured = rows.groupby(chosen, dropna=False)[name].nunique(dropna=False)
            if max(tried.max(), measured.max()) > 1 or not is_rate:
                chosen.append(name)
    settings = ({key: row[key] for key in chosen[1:]} for row in display.rows(rows[chosen]))
    return [display.setting(each, experiment.units) for each in settings]


def _plot(rows: pd.DataFrame, axis: str) -> Plot:
    panels = {"speedup": ("speed-up", ""), "efficiency": ("efficiency", "%")}
    if rows["energy"].notna().any():
        panels["energy"] = ("energy of a run", "J")
    rows = rows.assign(efficiency=100 * rows["efficiency"], **{axis: rows[axis].astype(int)})
    counts, colours = sorted(rows[axis].unique()), style.palette(rows["series"])
    wide = counts[-1] >= 8 * counts[0]
    drawing, axes = style.figure(1, len(panels), height=3.2, sharex=True)
    for ax, (column, (name, unit)) in zip(axes, panels.items(), strict=True):
        for (series, _), own in rows.groupby(["series", "metric"], sort=False):
            ax.plot(own[axis], own[column], "o-", color=colours[series])
            if column == "speedup":
                ax.plot(own[axis], own["ideal"], **_IDEAL, zorder=1)
        if column == "efficiency":
            ax.axhline(100, **_IDEAL, zorder=1)
        if not (log := wide and column == "speedup"):
            ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
        style.label(ax.yaxis, name, unit, log=log)
        style.label(ax.xaxis, f"{_COUNTS[axis]}s", log=wide)
        ax.set_xticks(counts[:: 1 + len(counts) // 9])
    keys = [(name or "measured", {"color": x, "marker": "o"}) for name, x in colours.items()]
    style.legend(drawing, [*keys, ("ideal", _IDEAL)])
    metrics = display.listing(rows["metric"].unique())
    caption = (
        f"Speed-up is by the median {metrics}, against the fewest {_COUNTS[axis]}s of each series. "
        "Efficiency is the speed-up over the ideal one."
    )
    if "energy" in panels and axis == "node_count":
        caption += " Energy is summed over the nodes."
    return Plot("scaling", drawing, caption)
