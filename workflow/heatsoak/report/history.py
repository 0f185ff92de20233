"""A history as a page: the findings, a plot of each point's trends, and tables."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from heatsoak.report import findings, style
from heatsoak.report.page import Page
from heatsoak.report.page.pieces import Decision, anchor
from heatsoak.report.section import UNIT_OF_ROW, Plot, Section, Table
from heatsoak.tables import display
from heatsoak.verdicts.compare.significance import Array
from heatsoak.verdicts.history import changes, drift, text
from heatsoak.verdicts.history.series import Series
from heatsoak.verdicts.history.trends import History, Trend, Verdict

MOST_PLOTS = 24
_MOST_FINDINGS = 40
_MOST_NAMED = 8
_CHANGED = (Verdict.WORSE, Verdict.BETTER, Verdict.INCONCLUSIVE)
_METHODS = (
    "A series is one device's median of one metric of the same work in each campaign, without "
    "runs under foreign load. It is fitted with steps, slopes and single outliers. A change "
    "counts if it exceeds the minimum effect and the series' drift cannot explain it. The drift "
    f"is learned from the series and from devices of the same model. With {drift.FLEET} hosts or "
    "more, the drift that they share is removed first, and tested as a series of its own. A "
    "device is worse if it is now below its first level, or below one that it held for "
    f"{changes.LASTING} campaigns."
)


def write(found: History, folder: Path) -> Path:
    names = [each.name for each in found.campaigns]
    sentences = [(verdict.value, line) for verdict, line in text.sentences(found)]
    sentences += [("note", line) for line in found.events]
    if (more := len(sentences) - _MOST_FINDINGS) > 0:
        sentences[_MOST_FINDINGS:] = [("note", f"The tables below have {more:,} more.")]
    page = Page(f"History to {names[-1]}", folder, decisions=[_decision(found)])
    for kind, own in groupby(sentences, key=itemgetter(0)):
        page.groups += findings.group(kind, "", [line for _, line in own], f"#{anchor('Tables')}")
    points = defaultdict(list)
    for each in found.trends:
        if each.series and (each.series.values > 0).sum() > 1:
            points[each.series.work, each.metric].append((each, each.series))
    with style.theme():
        plots = [_plot(own, names) for own in list(points.values())[:MOST_PLOTS]]
        cut = f"The first {len(plots)} of {len(points):,} are drawn, the worst first."
        if plots:
            page.add("Trends", [Section([cut] if len(points) > len(plots) else [], plots=plots)])
    page.add("Tables", [Section(tables=list(_tables(found)))])
    page.add("Methods", [Section([_METHODS])])
    page.write(path := folder / "history.html")
    return path


def _decision(found: History) -> Decision:
    """It is red exactly when `heatsoak history` exits 1."""
    if worse := {text.who_is(x) for x in found.trends if x.verdict is Verdict.WORSE}:
        headline = f"Worse than before: {display.plural(len(worse), 'device')}"
    elif not found.clean:
        headline = "The last campaign lacks results"
    else:
        headline = "No device was found to be worse than before"
    return Decision("note" if found.clean else "worse", headline, [found.headline()])


def _tables(found: History) -> Iterator[Table]:
    rows = found.rows
    shown = rows.assign(
        change=rows["ratio"] - 1,
        device=[text.who_is(each) for each in found.trends],
    )
    columns = ["device", "point", "metric", "verdict", "since", "change", "before", "after"]
    units = dict.fromkeys(["change", "drift"], display.SHARE)
    units |= dict.fromkeys(["before", "after"], UNIT_OF_ROW)
    yield Table("Each series", shown[[*columns, "unit", "drift", "settings", "reason"]], units)
    yield Table("GPUs that moved or were replaced", pd.DataFrame({"event": found.events}))
    campaigns = [
        (x.name, f"{x.started:%F %R} UTC" if x.started else "", x.results["host"].nunique())
        for x in found.campaigns
    ]
    yield Table("Campaigns", pd.DataFrame(campaigns, columns=["campaign", "started", "hosts"]))


def _plot(own: list[tuple[Trend, Series]], names: list[str]) -> Plot:
    """One metric of one point, with each device against its own first level."""
    drawing, ax = style.figure()
    first, places = own[0][0], np.arange(len(names))
    relative = np.array([series.values / _first_level(series) - 1 for _, series in own])
    changed = [at for at, (trend, _) in enumerate(own) if trend.verdict in _CHANGED or trend.reason]
    named = changed[:_MOST_NAMED] if len(own) > _MOST_NAMED else list(range(len(own)))
    keys = []
    for at, colour in zip(named, style.DEVICES, strict=False):
        trend, series = own[at]
        _draw(ax, series, relative[at], colour)
        since = f" since {trend.since}" if trend.since else ""
        name = f"{text.who_is(trend)}: {trend.verdict.replace('_', ' ')}{since}"
        keys.append((name, {"color": colour, "marker": "o"}))
    if len(others := np.delete(relative, named, axis=0)):
        lines = [np.column_stack([places, each])[np.isfinite(each)] for each in others]
        ax.add_collection(LineCollection(lines, colors="#c8c8c8", linewidths=0.5, zorder=1))
        ax.plot(places, pd.DataFrame(relative).median(), color="black", zorder=2)
        keys.append((display.plural(len(others), "other device"), {"color": "#c8c8c8"}))
        keys.append(("median of all", {"color": "black"}))
    ax.autoscale_view()
    ax.set_ylim(min(ax.get_ylim()[0], -0.03), max(ax.get_ylim()[1], 0.03))
    ax.set_xlim(-0.5, len(names) - 0.5)
    labels = dict(enumerate(style.text(name, 24) for name in names))
    ax.xaxis.set_major_locator(
        MaxNLocator(100 // (4 + max(map(len, labels.values()))), integer=True)
    )
    ax.xaxis.set_major_formatter(FuncFormatter(lambda place, _: labels.get(place, "")))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="campaign", ylabel="change from the device's first level")
    ax.set_title(style.text(f"{text.what_is(first)} ({own[0][1].newest.better} is better)", 100))
    style.legend(drawing, keys)
    caption = f"{len(changed):,} of {display.plural(len(own), 'device')} stand out."
    return Plot(
        text.what_is(first), drawing, f"{caption} Dots are results, and lines their fitted levels."
    )


def _first_level(series: Series) -> float:
    level = np.exp(series.course.level[series.measured[0]]) if series.course else np.nan
    return float(level if level > 0 else series.values[series.values > 0][0])


def _draw(ax: Axes, series: Series, relative: Array, colour: str) -> None:
    ax.plot(relative, "o", color=colour, markersize=3, zorder=3)
    if series.course:
        level = np.exp(series.course.level[series.measured]) / _first_level(series) - 1
        ax.plot(series.measured, level, color=colour, zorder=3)
