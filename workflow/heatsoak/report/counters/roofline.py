"""Counted flops and bytes: beside those that the workload declares, and under a roofline."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from heatsoak.report import style
from heatsoak.report.section import Plot, Section
from heatsoak.store.declaration import Ceiling
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import Experiment, Tables

_FLOPS = r"[DS]P( \(FP\+SVE512\))?|MFLOP/s|FP rate"  # the SVE512 form is the A64FX's
_TRAFFIC = r"(Memory|(L1<->)?L2|(L2<->)?L3) bandwidth( \(channels .*\))?"
_ONE_WAY = r"Memory (read|write) bandwidth"
_MOST_KEYS = 16


def rates(values: pd.DataFrame) -> pd.DataFrame:
    """Counted FLOP/s and B/s, with the seconds that they were counted for."""
    keys = ["run", "group", "region"]
    values = values[values["t"].isna() & (values["kind"] == "metric")]
    flops = (values["unit"] == "MFLOP/s") & values["name"].str.fullmatch(_FLOPS)
    traffic = values["name"].str.fullmatch(_TRAFFIC)
    # Some groups, as Zen 4's in 5.4, count one direction alone.
    has_total = traffic.groupby([values[key] for key in keys]).transform("any")
    traffic |= values["name"].str.fullmatch(_ONE_WAY) & ~has_total
    traffic &= values["unit"].str.fullmatch(r"MBytes?/s")
    found = values.assign(quantity=np.where(flops, "flops", "bytes"))[flops | traffic]
    seconds = values[values["name"] == "Runtime (RDTSC)"].groupby(keys)["value"].first()
    return found.assign(value=1e6 * found["value"]).join(seconds.rename("seconds"), on=keys)


def beside_declared(
    experiment: Experiment, runs: pd.DataFrame, rates: pd.DataFrame
) -> Iterator[display.Row]:
    if not experiment.declaration.stepped:  # only a stepped load states its work
        return
    for run, rows in rates.groupby("run", sort=False):
        made = next(display.rows(runs.loc[[run]]))
        series = experiment.tables.record(made["record"]).outcomes[0].series
        for row in display.rows(rows):
            rate = "flops" if row["quantity"] == "flops" else "bandwidth"
            if declared := sum(series.get(f"declared {rate} {row['group']}", [])):
                counted = row["value"] * row["seconds"]
                yield {
                    **{key: made[key] for key in ("point", "host", "setting", "repeat")},
                    **{key: row[key] for key in ("group", "quantity")},
                    "counted_as": row["name"].replace("bandwidth", "traffic"),
                    "declared": declared,
                    "counted": counted,
                    "ratio": counted / declared,
                }


def add_roofline(section: Section, experiment: Experiment, rates: pd.DataFrame) -> None:
    keys = ["host", "setting", "region"]
    medians = rates.groupby([*keys, "quantity", "name"])["value"].median().reset_index()
    # AMD's DP and SP groups count the same event, so the two are never added.
    flops = medians[medians["quantity"] == "flops"].groupby(keys)["value"].max()
    traffic = medians[medians["name"].str.startswith("Memory")].set_index(keys)
    whole = traffic["name"] == "Memory bandwidth"
    # Zen 3 and Zen 4 can need two groups: for half of the channels each, or for each direction.
    halves = traffic.loc[~whole, "value"].groupby(keys).sum(min_count=2)
    bandwidth = traffic.loc[whole, "value"].combine_first(halves)
    points = pd.DataFrame({"flops": flops, "bandwidth": bandwidth})
    points = points[(points > 0).all(axis=1)].reset_index()
    if points.empty:
        return
    points["intensity"] = points["flops"] / points["bandwidth"]
    section.files["roofline"] = points
    for number, (host, own) in enumerate(list(points.groupby("host"))[:4], start=1):
        peaks = _best(experiment.tables, str(host), "arithmetic").drop_duplicates("dtype")
        memory = _best(experiment.tables, str(host), "memory")
        memory = memory[memory[Outcome.stores.name] == "non-temporal"]
        if len(peaks) and len(memory):
            best = next(display.rows(memory))
            section.plots.append(_roofline(f"roofline-{number}", own, peaks, best))
        else:
            section.sentences.append(
                f"For a roofline of {host}, add a gemm and a stream beyond the caches on its CPU."
            )


def _best(tables: Tables, host: str, ceiling: Ceiling) -> pd.DataFrame:
    """The CPU's results that come close to this ceiling, the highest first."""
    declared = {
        (workload, name)
        for workload, each in tables.declarations.items()
        for name, metric in each.metrics.items()
        if each.stepped and metric.ceiling == ceiling
    }
    rows = tables.summary.query("host == @host and kind == 'cpu' and main and median > 0")
    rows = rows.loc[[key in declared for key in display.tuples(rows, ["workload", "metric"])]]
    details = tables.runs.reindex(columns=["dtype", Outcome.stores.name, "member"])
    rows = rows[["workload", "median", "run"]].join(details, on="run")
    return rows[rows["member"].isna()].sort_values("median", ascending=False)


def _roofline(name: str, points: pd.DataFrame, peaks: pd.DataFrame, best: display.Row) -> Plot:
    drawing, panel = style.figure(height=4.2)
    memory = best["median"]
    ridges = peaks["median"] / memory
    low, high = min(*points["intensity"], *ridges) / 4, max(*points["intensity"], *ridges) * 4
    keys: list[tuple[str, dict[str, str]]] = []
    roofs = display.tuples(peaks.fillna({"dtype": ""}), ["dtype", "workload", "median"])
    for (dtype, workload, peak), dashes in zip(roofs, ("-", "--"), strict=False):
        roof = {"color": style.CPU, "linestyle": dashes}
        panel.plot([low, peak / memory, high], [low * memory, peak, peak], **roof)
        keys.append((f"{dtype} {workload}, {display.quantity(peak, 'FLOP/s')}", roof))
    regions = points["region"].replace("measure", "")
    labels = (points["setting"] + " " + regions).str.strip().replace("", "this run")
    for label, colour in style.palette(labels).items():
        look = {"color": colour, "marker": "o", "linestyle": ""}
        panel.plot(points["intensity"][labels == label], points["flops"][labels == label], **look)
        keys.append((label, look))
    style.label(panel.xaxis, "counted intensity", "FLOP/B", log=True)
    style.label(panel.yaxis, "counted rate", "FLOP/s", log=True)
    style.legend(drawing, keys[:_MOST_KEYS])
    caption = (
        f"Roofline of {points['host'].iloc[0]}. The ceilings are this campaign's best "
        f"{display.listing(peaks['workload'])} and its best {best['workload']} beyond the caches, "
        f"{display.quantity(memory, 'B/s')}. Memory traffic is the whole socket's."
    )
    return Plot(name, drawing, caption)
