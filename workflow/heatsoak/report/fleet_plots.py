"""Plots that stay legible for thousands of devices: where they lie, and which stand out."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.ticker import PercentFormatter

from heatsoak.report import style
from heatsoak.report.section import Plot
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Experiment, detail
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.accept.verdicts import Verdicts

MOST_POINTS = 24
_NODES_IN_A_BAND = 64
_MARKERS = {
    Verdict.PASS: ".",
    Verdict.SUSPECT: "D",
    Verdict.NOT_JUDGED: "s",
    Verdict.INCONCLUSIVE: "o",
    Verdict.FAIL: "X",
}


def draw(experiment: Experiment, verdicts: Verdicts) -> Iterator[Plot]:
    checks = verdicts.checks
    checks = checks[checks["case"].isin(experiment.runs["case"].unique()) & checks["worse"].notna()]
    if len(checks) and checks["host"].nunique() > 1:
        yield _distributions(experiment, checks)
        yield _heatmap(experiment, checks, verdicts)


def _distributions(experiment: Experiment, checks: pd.DataFrame) -> Plot:
    worst = checks.groupby("group")["worse"].max()
    checks = checks[checks["group"].isin(worst.nlargest(MOST_POINTS).index)]
    row = checks.groupby("group").ngroup()
    groups = checks.groupby(row).first()
    height = row + np.random.default_rng(0).uniform(-0.2, 0.2, len(row))
    drawing, ax = style.figure(height=1.5 + 0.42 * len(groups))
    for verdict, marker in _MARKERS.items():
        if (own := checks["verdict"] == verdict).any():
            passed = verdict is Verdict.PASS
            x, y = checks["deviation"][own], height[own] if passed else row[own] + 0.1
            look: Any = {"color": style.VERDICTS.get(verdict, style.GREY), "mew": 0}
            size = 8 if verdict is Verdict.FAIL else 5
            ax.plot(x, y, marker, markersize=size, label=verdict.words, rasterized=passed, **look)
    limit = groups["limit"].where(groups["better"] == "lower", -groups["limit"])
    ax.plot(limit, groups.index, "|", color=style.GUIDE, markersize=18, label="limit")
    ax.axvline(0, color=style.GUIDE, linewidth=0.8)
    ax.margins(x=0.08)
    room = np.ptp(ax.get_xlim()) / 5
    flagged = checks[checks["verdict"] != Verdict.PASS].assign(row=row)
    for place, rows in flagged.sort_values("worse", ascending=False).groupby("row"):
        named: list[float] = []
        for name, x in display.tuples(rows, ["device_name", "deviation"]):
            if all(abs(x - other) > room for other in named):
                named.append(x)
                ax.text(x, float(str(place)) - 0.12, style.text(name, 24), ha="center", size=8)
    labels = []
    for group in display.rows(groups):
        parts = [
            display.inner(group["label"], group["experiment"]),
            *(group[key] for key in ("metric", "model") if groups[key].nunique() > 1),
        ]
        name = style.text(", ".join(filter(None, parts)) or group["metric"], 44)
        labels.append(f"{name}\n{style.text(display.quantity(group['reference'], group['unit']))}")
    ax.set_yticks(range(len(groups)), labels, size=8)
    ax.set_ylim(len(groups) - 0.5, -0.6)
    ax.grid(False, axis="y")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("deviation from the reference")
    drawing.legend(loc="outside lower center", ncols=6)
    caption = (
        "Each device's median against its peers' reference. The reference is shown under each "
        "point's name."
    )
    if len(worst) > len(groups):
        caption += f" Of {len(worst)} points, the {len(groups)} with the worst outliers are drawn."
    return Plot("fleet", drawing, caption)


def _heatmap(experiment: Experiment, checks: pd.DataFrame, verdicts: Verdicts) -> Plot:
    runs = experiment.runs[[*DEVICE, "kind"]].assign(slot=detail(experiment.runs, Outcome.slot))
    named = runs[runs["device_id"] != ""]
    devices = named.groupby(DEVICE, sort=False, as_index=False)[["kind", "slot"]].first()
    gpus = devices[devices["kind"] == "gpu"]
    # Imported logs name no slots, and two GPUs may each have been the first that a job saw.
    slot = pd.to_numeric(gpus["slot"], errors="coerce").astype(float)
    if slot.isna().any() or gpus.duplicated(["host", "slot"]).any():
        slot = gpus.groupby("host").cumcount().astype(float)
    names_of_slots = slot.map("slot {:.0f}".format).astype(object)
    devices["slot"] = names_of_slots.reindex(devices.index).fillna(devices["device_id"])
    # A wrong result, an ECC error or throttling fails a device at any speed.
    crossed = set(display.tuples(checks[checks["verdict"] == Verdict.FAIL], DEVICE))
    for each in verdicts.by_device:
        if any(fault.verdict is Verdict.FAIL for fault in each.faults):
            crossed.add(each.device)
    devices["fails"] = [key in crossed for key in display.tuples(devices, DEVICE)]
    devices = devices.join(checks.groupby(DEVICE)["worse"].max(), on=DEVICE)
    devices = devices[devices["fails"] | devices["worse"].notna()]
    hosts = sorted(set(runs["host"]) - {""} | set(devices["host"]), key=display.natural)
    slots = sorted(set(devices["slot"]), key=display.natural)[:16]
    worse, fails = (
        devices.pivot(index="slot", columns="host", values=name)
        .reindex(index=slots, columns=hosts)
        .to_numpy(float)
        for name in ("worse", "fails")
    )
    width = min(len(hosts), max(_NODES_IN_A_BAND, math.ceil(len(hosts) / 16)))
    bands = math.ceil(len(hosts) / width)
    cell = 0.3 if width <= 24 else 0.14
    drawing, grid = style.figure(
        bands, height=0.9 + bands * (0.7 + cell * len(slots)), squeeze=False
    )
    colours = colormaps["RdBu_r"].with_extremes(bad=style.GREY)
    for band, ax in enumerate(grid[:, 0]):
        span = slice(band * width, (band + 1) * width)
        values, names = worse[:, span], hosts[span]
        edges = np.arange(len(names) + 1) - 0.5, np.arange(len(slots) + 1) - 0.5
        mesh = ax.pcolormesh(
            *edges, values, cmap=colours, vmin=-0.1, vmax=0.1, edgecolors="#dddddd", linewidth=0.3
        )
        mesh.set_rasterized(len(hosts) > 128)
        down, along = np.nonzero(fails[:, span] == 1)
        ax.plot(along, down, "X", color="white", markeredgecolor="black", mew=0.9, markersize=7)
        # Among many nodes, name each eighth and those that stand out.
        odd = (~(values < 0.02) | (fails[:, span] == 1)).any(axis=0)
        ticks = [at for at in range(len(names)) if len(hosts) <= 128 or at % 8 == 0 or odd[at]]
        rotation = 90 if width * max(map(len, hosts)) > 100 else 0
        ax.set_xticks(ticks, [style.text(names[at], 16) for at in ticks], rotation=rotation, size=7)
        ax.set_yticks(range(len(slots)), slots, size=7)
        ax.set(xlim=(-0.5, width - 0.5), ylim=(len(slots) - 0.5, -0.5))
        ax.tick_params(length=2)
        ax.grid(False)
        ax.spines[:].set_visible(False)
    bar = drawing.colorbar(
        mesh, ax=grid, location="top", aspect=50, shrink=0.6, extend="both", pad=0.01
    )
    bar.ax.set_xticks(
        [-0.1, -0.05, 0, 0.05, 0.1], ["10% better", "5%", "reference", "5%", "10% worse"]
    )
    caption = (
        "Node by slot: each device at its worst point. A cross marks a failure, and grey "
        "means no result."
    )
    return Plot("nodes", drawing, caption)
