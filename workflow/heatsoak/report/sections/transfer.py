"""Transfers: each curve's latency, plateau and half-peak size, and where to place the work."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator
from numpy.typing import NDArray

from heatsoak.report import headlines, style
from heatsoak.report.section import Headline, Plot, Section, Table
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, REPEATS, Experiment, varying

_PLACES = ["numa", "numa_distance", "dst_numa", "src_gpu", "dst_gpu"]
_DETAILS = [x.name for x in (Outcome.link, Outcome.link_max, Outcome.cpu_list, Outcome.slot)]
_UNITS = {"latency": "s", "link_share": "share"}
_UNITS |= dict.fromkeys(["plateau", "peak", "bandwidth", "worst"], "B/s")
_UNITS |= dict.fromkeys(["half_peak_size", "size"], "B")
_SAME = 0.05
"""A curve has levelled off if its last two rates are this close."""
_SMALL_BYTES = 4096
_TIE = 0.02
_MOST_HEATMAPS = 6
_PEAK_LINE: Any = {"color": "black", "linestyle": ":", "linewidth": 0.9}


def describe(experiment: Experiment) -> Section | None:
    if (points := _points(experiment)).empty:
        return None
    route = ["setting", *DEVICE, "device_name", *_PLACES]
    groups = [rows for _, rows in points.groupby(route, sort=False, dropna=False)]
    largest = points.loc[[rows.index[-1] for rows in groups]]
    section = Section(findings=list(_slow_links(largest)))
    if sweeps := [rows for rows in groups if len(rows) > 1]:
        curves = pd.DataFrame(
            rows.iloc[-1][[*route, "link", "link_share"]].to_dict()
            | characterise(
                rows["size"].to_numpy(float), rows["bandwidth"].to_numpy(), rows["time"].iloc[0]
            )
            for rows in sweeps
        )
        section.files["transfer_curves"], section.replaces_plot = curves, True
        section.plots.append(_plot_curves(sweeps))
        section.tables.append(_table("Each curve", curves.sort_values("peak")))
        section.notes.append(_CURVES)
    if points["link_share"].notna().any():
        best = next(display.rows(points.nlargest(1, "link_share")))
        section.sentences.append(
            f"At best, {best['setting']} reaches {display.percent(best['link_share'])} of the raw "
            f"rate of its link, {best['link']}. Packet headers take some of the rest."
        )
    if points["is_local"].any():
        section.sentences.append(
            "A copy within one memory reads and writes each byte, but counts it once. So it can "
            "reach only half of that memory's bandwidth."
        )
    section.headlines = list(_headlines(experiment, largest))
    # Compare places at one size only. A place whose run failed there is left out.
    largest = largest[largest["size"] == largest.groupby("setting")["size"].transform("max")]
    if len(bindings := _bindings(largest)):
        section.files["bindings"] = bindings
        section.tables.append(_table("For each GPU, the best of the NUMA nodes measured", bindings))
    section.plots += islice(_heatmaps(largest), _MOST_HEATMAPS)
    return section


_CURVES = (
    "A curve's latency is the time at the smallest size, the plateau the rate at the largest, "
    "and the link's share is at that size too. A value that the sizes do not reach is left out."
)


def characterise(sizes: NDArray[Any], rates: NDArray[Any], first_s: float) -> dict[str, float]:
    """A curve's key numbers, given ascending sizes. One that they do not reach is NaN."""
    peak, level = rates.max(), abs(rates[-1] / rates[-2] - 1) <= _SAME
    above, half_size = int(np.argmax(rates >= peak / 2)), np.nan
    if above and (level or rates[-1] < peak):
        around = slice(above - 1, above + 1)
        half_size = np.exp(np.interp(peak / 2, rates[around], np.log(sizes[around])))
    return {
        "latency": first_s if sizes[0] <= _SMALL_BYTES else np.nan,
        "plateau": rates[-1] if level else np.nan,
        "peak": peak,
        "half_peak_size": np.round(half_size),
    }


def _points(experiment: Experiment) -> pd.DataFrame:
    """A row for each size on each route, with `setting` naming all but its size and place."""
    summary, keys = experiment.summary, REPEATS
    points = summary[(summary["metric"] == "bandwidth") & (summary["median"] > 0)]
    if points.empty:
        return points
    runs = experiment.runs[experiment.runs["status"] == "ok"].drop_duplicates(keys, keep="last")
    details = runs.set_index(keys).reindex(columns=_DETAILS)
    points = points.rename(columns={"median": "bandwidth"}).join(details, on=keys)
    for metric in ("time", "link_share"):
        medians = summary[summary["metric"] == metric].set_index(keys)["median"]
        points = points.join(medians.rename(metric), on=keys)
    points = points.reindex(columns=points.columns.union([*_PLACES, "src", "dst"], sort=False))
    points[_PLACES] = points[_PLACES].astype(object).apply(pd.to_numeric, errors="coerce")
    src, dst = (points[end].fillna("?").astype(str).str.partition(":")[0] for end in ("src", "dst"))
    points["setting"] = points["direction"] = src + " to " + dst
    points["is_local"] = (points["kind"] == "cpu") | (dst == "same")
    # Leave out an axis that follows from the others, as the timer does from the memory.
    others = [x for x in experiment.tables.axes if x not in ("size", "src", "dst", *_PLACES)]
    for axis in varying(points, others):
        if (points.groupby("setting")[axis].nunique(dropna=False) > 1).any():
            said = (display.setting({axis: value}, experiment.units) for value in points[axis])
            points["setting"] += [f", {text}" if text else "" for text in said]
    return points.sort_values("size", kind="stable")


def _headlines(experiment: Experiment, largest: pd.DataFrame) -> Iterator[Headline]:
    """For each direction, its best route at the largest size."""
    rows = largest.rename(columns={"bandwidth": "median"})
    for _, own in rows.groupby(["direction", "model"], sort=False):
        best = own[own["case"] == own.groupby("case")["median"].median().idxmax()]
        what = f"{best['setting'].iloc[0]}, {display.quantity(best['size'].iloc[0], 'B')}"
        yield replace(headlines.best(experiment, best), what=what)


def _slow_links(largest: pd.DataFrame) -> Iterator[str]:
    slow = largest[largest["link_max"].notna() & (largest["link"] != largest["link_max"])]
    for (link, best), rows in slow.groupby(["link", "link_max"]):
        devices = display.listing(rows["device_name"])
        yield f"During transfers, {devices} ran at {link}, where {best} is possible."


def _table(caption: str, rows: pd.DataFrame) -> Table:
    shown = rows.drop(columns=DEVICE).dropna(axis=1, how="all")
    return Table(caption, shown, _UNITS | dict.fromkeys(_PLACES, "exact"))


def _plot_curves(sweeps: list[pd.DataFrame]) -> Plot:
    names = [rows["setting"].iloc[0] for rows in sweeps]
    colours = style.palette(names)
    rounds = ["-"] * len(style.PALETTE) + ["--"] * len(style.PALETTE)
    dashes: dict[str, Any] = dict(zip(colours, cycle(rounds)))
    last = pd.concat(rows[-1:] for rows in sweeps)
    peaks = (last["bandwidth"] / last["link_share"]).groupby(last["link"]).median().dropna()
    drawing, grid = style.figure(1, 2)
    for ax, (metric, unit) in zip(grid, (("bandwidth", "B/s"), ("time", "s")), strict=True):
        lines = [rows[["size", metric]].to_numpy(float) for rows in sweeps]
        look: Any = {"colors": [*map(colours.get, names)], "linestyles": [*map(dashes.get, names)]}
        ax.add_collection(LineCollection(lines, linewidths=1.4 if len(lines) < 20 else 0.5, **look))
        if len(lines) < 20:
            for line, name in zip(lines, names, strict=True):
                ax.plot(*line.T, ".", color=colours[name])
        for peak in peaks if metric == "bandwidth" else ():
            ax.axhline(peak, **_PEAK_LINE)
        ax.set(xscale="log", yscale="log")
        ax.update_datalim(np.concatenate(lines))
        ax.autoscale_view()
        low, high = ax.get_ylim()
        ax.set_ylim(min(low, high / 4), max(high, 1.2 * low))  # or a plateau's noise looks steep
        style.label(ax.xaxis, "size", "B", log=True)
        ax.xaxis.set_major_locator(LogLocator(2, numticks=6))
        style.label(ax.yaxis, metric, unit, log=True)
    keys = [(name, {"color": colours[name], "linestyle": dashes[name]}) for name in colours]
    ceilings = [(f"{link}: {display.quantity(x, 'B/s')}", _PEAK_LINE) for link, x in peaks.items()]
    style.legend(drawing, [*keys[: len(rounds)], *ceilings])
    caption = "Bandwidth and time by size. Each host, device and NUMA node has its own line."
    return Plot("bandwidth", drawing, caption)


def _by_node(largest: pd.DataFrame) -> pd.DataFrame:
    """The rows between one GPU and a chosen NUMA node."""
    one_gpu = (largest["kind"] == "gpu") & largest["dst_gpu"].isna()
    return largest[one_gpu & largest["numa"].notna()]


def _bindings(largest: pd.DataFrame) -> pd.DataFrame:
    rows, keys = _by_node(largest), ["setting", *DEVICE]
    rates = rows.groupby(keys)["bandwidth"]
    # Between nodes that differ by less than runs do, the firmware's distance decides.
    tied = rows["bandwidth"] >= (1 - _TIE) * rates.transform("max")
    rows = rows.assign(worst=rates.transform("min"))[tied]
    best = rows.sort_values(["numa_distance", "bandwidth"], ascending=[True, False])
    best = best.drop_duplicates(keys).sort_values(["setting", "device_name"])
    best["binding"] = [
        f"numactl --membind={node:.0f} --physcpubind={cpus}"
        for node, cpus in display.tuples(best, ["numa", Outcome.cpu_list.name])
    ]
    return best[[*keys, "device_name", "size", "numa", "bandwidth", "worst", "binding"]]


def _heatmaps(largest: pd.DataFrame) -> Iterator[Plot]:
    by_node = _by_node(largest)
    by_node = by_node.assign(gpu=by_node["slot"].astype(float))
    kinds = {
        "numa-by-gpu": (by_node, "numa", "gpu"),
        "gpu-by-gpu": (largest, "src_gpu", "dst_gpu"),
        "numa-by-numa": (largest, "numa", "dst_numa"),
    }
    for kind, (table, down, across) in kinds.items():
        groups = table.dropna(subset=[down, across]).groupby("setting", sort=False)
        for number, (setting, rows) in enumerate(groups):
            grid = rows.pivot_table("bandwidth", down, across, "median") / 1e9
            if grid.size == 1:
                continue
            drawing, ax = style.figure(height=1.3 + 0.4 * len(grid))
            style.heatmap(ax, grid, "GB/s", 1, cmap="Blues", vmin=0)
            ax.set(xlabel=across.replace("_", " "), ylabel=down.replace("_", " "))
            ax.set_title(style.text(setting, 100))
            size, hosts = display.quantity(rows["size"].max(), "B"), rows["host"].nunique()
            over = f", the median of {hosts} hosts" if hosts > 1 else ""
            name = f"{kind}-{number + 1}" if number else kind
            yield Plot(name, drawing, f"Bandwidth in GB/s of {setting} at {size}{over}.")
