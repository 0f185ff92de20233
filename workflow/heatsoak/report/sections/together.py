"""How much each member of `together` is slowed by the others."""

import re
import textwrap

import pandas as pd

from heatsoak.report import style
from heatsoak.report.section import UNIT_OF_ROW, Plot, Section, Table
from heatsoak.store.declaration import SOLO
from heatsoak.tables import display
from heatsoak.tables.frames import Experiment

_MOST_ROWS = 40


def describe(experiment: Experiment) -> Section | None:
    figures = experiment.measurements
    main = figures[figures["main"]].set_index("run")
    slowdowns = experiment.values("slowdown").dropna()
    runs = main.loc[slowdowns.index].assign(slowdown=slowdowns).rename(columns={"value": "shared"})
    if runs.empty:
        return None
    alone = figures[figures["metric"] == SOLO + figures["run"].map(main["metric"])]
    runs["alone"] = alone.set_index("run")["value"]
    runs["together"] += runs["point"].map(_timings(main))
    keys = ["point", "host", "device_id", "together", "member", "device_name", "metric", "unit"]
    rows = runs.groupby(keys, sort=False)[["alone", "shared", "slowdown"]].median()
    rows = rows.reset_index().sort_values("slowdown", ascending=False, kind="stable")
    shown = rows[["together", "member", "device_name", "alone", "shared", "unit", "slowdown"]]
    caption = "Each member alone and beside the others: medians of the repeats"
    worst = next(display.rows(rows))
    largest = f"slowdown is {worst['slowdown']:.2f}, of {worst['member']} on {worst['device_name']}"
    return Section(
        sentences=[
            f"The largest {largest} in {worst['together']}. A slowdown is the rate alone over the "
            "rate while all members ran, so 1 means no loss."
        ],
        findings=[f"{experiment.name}: the largest {largest}."],
        plots=[_heatmap(runs)],
        tables=[Table(caption, shown, dict.fromkeys(["alone", "shared"], UNIT_OF_ROW))],
        files={"slowdowns": rows},
        replaces_plot=True,
    )


def _timings(runs: pd.DataFrame) -> dict[str, str]:
    """By point, its members' durations and warm-ups, where they tell combinations apart."""
    found = dict.fromkeys(runs["point"], "")
    for key in (key for key in ("duration", "warmup") if key in runs):
        shown = {
            str(point): "/".join(display.quantity(x, "s") for x in values.dropna().unique())
            for point, values in runs.groupby("point")[key]
        }
        if len(set(shown.values())) > 1:
            found = {point: f"{text}, {key} {shown[point]}" for point, text in found.items()}
    return found


def _heatmap(runs: pd.DataFrame) -> Plot:
    grid = runs.pivot_table("slowdown", "together", "member", "median", sort=False)
    count = len(grid)
    grid = grid[grid.max(axis=1).rank(method="first", ascending=False) <= _MOST_ROWS]
    labels = [
        [line for member in re.split(r" (?=\+ )", name) for line in _lines(member)]
        for name in grid.index
    ]
    drawing, ax = style.figure(height=1.1 + (0.15 + 0.15 * max(map(len, labels))) * len(grid))
    style.heatmap(ax, grid, "slowdown", 2, cmap="OrRd", vmin=1, vmax=max(1.25, *grid.max()))
    ax.set_yticks(range(len(grid)), map("\n".join, labels), size=8)
    caption = "Each member's slowdown in each combination: the median of devices and repeats."
    if count > len(grid):
        caption += f" These are the worst {len(grid)} of {count}."
    return Plot("slowdown", drawing, caption)


def _lines(member: str) -> list[str]:
    return [style.text(line) for line in textwrap.wrap(member, 48, max_lines=3)]
