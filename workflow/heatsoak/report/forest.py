"""A comparison as a forest plot and tables."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from heatsoak.report import findings, inventory, style
from heatsoak.report.page import Page
from heatsoak.report.page.pieces import Decision, FindingGroup, anchor
from heatsoak.report.section import UNIT_OF_ROW, Plot, Section, Table
from heatsoak.tables import display
from heatsoak.verdicts.compare import comparison

MOST_ROWS = 60
_MARKS = {
    "worse": ("X", style.VERDICTS["fail"]),
    "inconclusive": ("D", style.VERDICTS["suspect"]),
    "better": ("^", "#2166ac"),
    "same": ("o", style.GREY),
}


def write(found: comparison.Comparison, title: str, folder: Path) -> Path:
    """A page of its own for a comparison."""
    page = Page(title, folder, decisions=[conclusion(found)], groups=list(groups(found)))
    with style.theme():
        page.add("Comparison", [section(found)])
    page.add("Methods", [Section([comparison.METHODS])])
    page.write(path := folder / "comparison.html")
    return path


def conclusion(found: comparison.Comparison) -> Decision:
    """It is red exactly when `heatsoak compare` would exit 1."""
    counts = Counter[str](point.verdict for point in found.matched)
    tally = [f"{counts[verdict]:,} {verdict}" for verdict in _MARKS if counts[verdict]]
    if gone := sum(each.finding for each in found.unmatched):
        tally.append(f"{gone:,} missing")
    if counts["worse"]:
        whole = display.plural(len(found.matched), "result")
        headline = f"Worse than the baseline in {counts['worse']:,} of {whole}"
    elif not found.matched:
        headline = "Nothing could be compared with the baseline"
    elif gone:
        headline = "Some of the baseline's results are missing"
    else:
        headline = "No result was found to be worse than the baseline"
    remarks = [f"Results: {display.listing(tally)}."] if len(tally) > 1 else []
    return Decision("note" if found.clean else "worse", headline, remarks)


def groups(found: comparison.Comparison) -> Iterator[FindingGroup]:
    """Changed settings come first, since they may be the cause of all the rest."""
    link, said = f"#{anchor('Comparison')}", found.findings()
    changes = [
        display.one_line(f"{display.words(fact)} ({device}): from {was} to {now} on {hosts}.", 300)
        for device, fact, was, now, hosts in _settings(found).itertuples(index=False)
    ]
    yield from findings.group("changed", "Settings that differ from the baseline", changes, link)
    titles = {kind: f"{kind.capitalize()} than the baseline" for kind in ("worse", "better")}
    titles["not_measured"] = "Could not be compared with the baseline"
    for kind in dict.fromkeys(kind for kind, _ in said):
        texts = [text for own, text in said if own == kind]
        yield from findings.group(kind, titles.get(kind, "On the comparison"), texts, link)


def _settings(found: comparison.Comparison) -> pd.DataFrame:
    """With units, unless rounding would hide the difference."""
    rows = []
    for device, fact, *values, hosts in found.settings.itertuples(index=False):
        was, now = (inventory.fact(fact, value) for value in values)
        rows.append((device, fact, *((was, now) if was != now else values), hosts))
    return pd.DataFrame(rows, columns=found.settings.columns)


def section(found: comparison.Comparison) -> Section:
    points = found.points
    shown = points.assign(
        point=points["label"],
        change=points["ratio"] - 1,
        low=points["ci_low"] - 1,
        high=points["ci_high"] - 1,
        worst_change=points["worst_ratio"] - 1,
    )
    columns = ["point", "metric", "verdict", "before", "after", "change", "low", "high", "devices"]
    shares = dict.fromkeys(["change", "low", "high", "worst_change"], display.SHARE)
    units = shares | dict.fromkeys(["before", "after"], UNIT_OF_ROW)
    devices = [
        (device.name, point.label, point.metric, device.ratio - 1)
        for point in found.matched
        for device in point.worse_devices
    ]
    changes = shown[[*columns, "unit", "worst_device", "worst_change"]].dropna(axis=1, how="all")
    worse = pd.DataFrame(devices, columns=["device", "point", "metric", "change"])
    unmatched = pd.DataFrame(found.unmatched, columns=["point", "metric", "reason", "finding"])
    tables = [
        Table("Each point's change and its 95% interval", changes, units),
        Table("Devices that got worse", worse, shares),
        Table("Unmatched results", unmatched),
        Table("Host settings that differ", _settings(found)),
    ]
    same = [] if len(found.settings) else ["No recorded host setting differs."]
    return Section(
        [found.headline(), *same], plots=[_plot(found)] if len(points) else [], tables=tables
    )


def _plot(found: comparison.Comparison) -> Plot:
    points = found.matched[:MOST_ROWS]
    drawing, ax = style.figure(height=1.3 + 0.22 * len(points))
    ax.axvspan(-found.min_effect, found.min_effect, color="#eeeeee", zorder=0)
    ax.axvline(0, color=style.GUIDE, linewidth=0.8)
    for verdict, (marker, colour) in _MARKS.items():
        if rows := [row for row, point in enumerate(points) if point.verdict == verdict]:
            ratios = [(points[row].ratio, points[row].ci_low, points[row].ci_high) for row in rows]
            change, low, high = np.transpose(ratios) - 1
            ax.hlines(rows, low, high, colour)
            ax.plot(change, rows, marker, color=colour, label=verdict, markersize=6)
    devices = [(x.ratio - 1, row) for row, point in enumerate(points) for x in point.worse_devices]
    if devices:
        ax.plot(*np.transpose(devices), "|", color=_MARKS["worse"][1], label="a worse device")
    # One very wide interval must not squeeze the rest.
    changes = [point.ratio - 1 for point in points] + [change for change, _ in devices]
    reach = max(0.1, 3 * max(map(abs, changes)))
    ax.set_xlim(max(ax.get_xlim()[0], -reach), min(ax.get_xlim()[1], reach))
    ax.set_yticks(range(len(points)), [style.text(comparison.name(point)) for point in points])
    ax.set_ylim(len(points) - 0.5, -0.5)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("change from the first campaign to the second")
    drawing.legend(loc="outside lower center", ncols=5)
    caption = "Each mean change with its 95% interval. The grey band is the minimum effect."
    if len(found.matched) > len(points):
        caption += f" The first {len(points)} of {len(found.matched)} are drawn, the worst first."
    return Plot("forest", drawing, caption)
