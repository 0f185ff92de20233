"""What the report says of any experiment: its best result, its plots, timelines and table."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from heatsoak.config.acceptance import Layout, Plots
from heatsoak.report import (
    conditions,
    counters,
    coverage,
    fleet_plots,
    sections,
    style,
    sweep_plots,
    timeline,
)
from heatsoak.report.section import KeptPlot, Section, Table
from heatsoak.store.campaign import Campaign, run_key
from heatsoak.tables import cache, display
from heatsoak.tables.frames import DEVICE, REPEATS, Experiment, Tables
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.accept.verdicts import Verdicts

TIMELINES = 20
_MOST_COLUMNS = 6
_DETAIL = ("peak_power", "energy_above_idle")


def highlights(experiment: Experiment) -> list[str]:
    """For each model of device and each load, its main metric at its best point."""
    summary = experiment.summary
    main = summary[summary["main"] & summary["median"].notna()]
    lines = []
    # Members that ran together are different loads, so each gets its own line.
    keys = ["model", "metric", "unit", *main.columns.intersection(["member"])]
    for (model, metric, unit, *_), rows in main.groupby(keys, sort=False, dropna=False):
        points = rows.groupby("case")["median"].median()
        best = str(points.idxmin() if rows["better"].iloc[0] == "lower" else points.idxmax())
        # A small size runs from a cache, so the result at the largest size is given too.
        largest = rows[rows["size"] == rows["size"].max()].groupby("case")["median"].median()
        rows = rows[rows["case"] == best]
        count = len(rows.drop_duplicates(DEVICE))
        declared = experiment.declaration.metrics.get(str(metric))
        result = f"{metric} {display.quantity(points[best], str(unit))}"
        line = display.aside(
            f"{result} on {model}" if model else result,
            f"best of {len(points)} points" if len(points) > 1 else "",
            display.inner(rows["label"].iloc[0], experiment.name),
            declared.note if declared else "",
            f"median of {count} devices" if count > 1 else "",
        )
        if len(largest) and best not in largest and rows["better"].iloc[0] == "higher":
            line += f", and {display.quantity(largest.max(), str(unit))} at the largest size"
        lines.append(f"{experiment.name}: {line}.")
    return lines


def describe(experiment: Experiment, verdicts: Verdicts, plots: Plots) -> list[Section]:
    """The default content, and then the workload's own sections and its counters."""
    extra = list(sections.find(experiment))
    extra += filter(None, [conditions.describe(experiment)])
    if len(experiment.counters):
        extra.append(counters.describe(experiment))
    own = plots.experiments.get(experiment.name, Layout()).model_dump(exclude_defaults=True)
    layout = plots.model_copy(update=own)
    why = [sentence for _, sentence in coverage.reasons(experiment.runs)[:3]]
    section = Section([coverage.tally(experiment.runs), *why, *_gaps(experiment)])
    section.sentences += _skew(experiment.runs)
    names = [name for name in (layout.x, layout.colour, *layout.facets) if name]
    usable = [name for name in names if sweep_plots.column(experiment, name)]
    if unknown := [name for name in names if name not in usable]:
        section.sentences.append(
            f"The config's plots name {display.listing(unknown)}: no axis here."
        )
    if usable or not any(each.replaces_plot for each in extra):
        section.plots += sweep_plots.against_axes(experiment, layout)
    section.plots += [
        *fleet_plots.draw(experiment, verdicts),
        *sweep_plots.against_energy(experiment),
    ]
    return [section, *extra, Section(tables=[_table(experiment, verdicts)])]


def _skew(runs: pd.DataFrame) -> list[str]:
    """How closely the ranks of a synchronised experiment began together."""
    if "skew_s" not in runs or (runs := runs.dropna(subset="skew_s")).empty:
        return []
    skew = display.quantity(runs["skew_s"].max(), "s")
    return [f"{display.span(runs['ranks'])} ranks began each run within {skew} of each other."]


def _gaps(experiment: Experiment) -> list[str]:
    """Why results are missing, said once for each reason."""
    figures = experiment.measurements
    missing = figures["value"].isna() & figures["tests_hardware"]
    blank = figures.loc[missing, ["note", "metric", "kind", "run"]]
    sentences = []
    for note, rows in list(blank.groupby("note", sort=False))[:4]:
        metrics = display.listing(each.replace("_", " ") for each in rows["metric"].unique())
        kinds = display.listing(kind.upper() for kind in rows["kind"].unique() if kind != "node")
        where = f" for the {kinds}" if kinds else ""
        runs = display.plural(rows["run"].nunique(), "run")
        sentences.append(f"Not known{where} in {runs}: {metrics}. Reason: {note}.")
    return sentences


def _table(experiment: Experiment, verdicts: Verdicts) -> Table:
    """A row for each device and point, with a column for each metric's median."""
    summary = experiment.summary
    summary = summary[summary["median"].notna() & summary["tests_hardware"]]
    summary = summary.sort_values("main", ascending=False, kind="stable")
    main = summary.drop_duplicates(REPEATS).sort_index()
    # The name of a device makes the axis `device` redundant, unless that chooses one GPU.
    axes = [x for x in experiment.axes if x != "device" or (main["device"].str.contains(":")).any()]
    table = main[["device_name", *axes, "n"]].copy()
    units = {"size": "exact", **experiment.units, "deviation": "share"}
    columns = [*REPEATS, "metric", "unit", "median"]
    shown = summary.loc[summary["main"] | ~summary["metric"].isin(_DETAIL), columns]
    for (metric, unit), rows in list(shown.groupby(["metric", "unit"], sort=False))[:_MOST_COLUMNS]:
        name = f"{metric} ({unit})" if metric in table or metric in units else str(metric)
        table[name] = main[REPEATS].join(rows.set_index(REPEATS)["median"], on=REPEATS)["median"]
        units[name] = str(unit)
    intervals = [
        f"{display.quantity(low, unit)} to {display.quantity(high, unit)}" if count > 1 else ""
        for low, high, unit, count in display.tuples(main, ["ci_low", "ci_high", "unit", "n"])
    ]
    after_main = len(axes) + 2 + min(main["metric"].nunique(), _MOST_COLUMNS)
    table.insert(after_main, "95% interval", intervals)
    keys = [*DEVICE, "case", "metric"]
    judged = verdicts.checks[verdicts.checks["worse"].notna()].set_index(keys)
    found = main[keys].join(judged[["deviation", "worse", "verdict"]], on=keys)
    found["verdict"] = found["verdict"].replace({each: each.words for each in Verdict})
    order = found.sort_values("worse", ascending=False, kind="stable").index
    rows = pd.concat([table, found[["deviation", "verdict"]]], axis=1).loc[order]
    caption = "Medians of n repeats, with the interval of the main figure"
    return Table(caption, rows.dropna(axis=1, how="all"), units)


def timelines(
    tables: Tables, verdicts: Verdicts, most: int | None
) -> Iterator[tuple[str, KeptPlot]]:
    """Experiments and plots: failures, then outliers, then a run of each experiment and device."""
    runs = tables.runs[tables.runs["record"] != ""]
    flagged = verdicts.checks[verdicts.checks["verdict"].isin(["fail", "inconclusive", "suspect"])]
    outliers = flagged.sort_values("worse", ascending=False).drop_duplicates(DEVICE)
    faulty = verdicts.devices[verdicts.devices["verdict"] == "fail"].set_index(DEVICE).index
    sensed = tables.telemetry[tables.telemetry.set_index(DEVICE).index.isin(faulty)]
    throttled = sensed[sensed["throttled"] > 0].sort_values("throttled", ascending=False)
    # In a sweep, the largest size shows a device at its busiest.
    usual = runs[(runs["status"] == "ok") & runs["tests_hardware"]].sort_values(
        ["size", "repeat"], ascending=[False, True], kind="stable"
    )
    failed = runs[runs["status"] == "failed"]
    choices = [
        ("a failed run", failed.drop_duplicates(["experiment", *DEVICE])),
        ("an outlier", tables.runs.loc[outliers["run"]]),
        ("a throttled run", tables.runs.loc[throttled.drop_duplicates(DEVICE)["run"]]),
        ("an example", usual.drop_duplicates(["experiment", "device"]).sort_index()),
    ]
    if most is not None:
        choices += [("a failed run", failed), ("an example", usual.head(10 * most))]
    left, seen = TIMELINES if most is None else most, set()
    by_name, campaign = style.device_colours(runs), Campaign(tables.folder)
    devices = runs[runs["device_id"] != ""].drop_duplicates(DEVICE)
    for why, rows in choices:
        for run in display.rows(rows):
            if not left:
                return
            if run["record"] in seen:
                continue
            seen.add(run["record"])
            if not timeline.has_data(record := tables.record(run["record"])):
                continue
            left -= 1
            own = devices[devices["host"] == record.host]
            colours = dict(zip(own["device_id"], own["device_name"].map(by_name), strict=True))
            whose = f" ({run['device_name']})" if why != "an example" and run["device_id"] else ""
            caption = f"Timeline of {why}{whose}: {display.run(run)}."
            name = f"timeline-{run['point']}-r{run['repeat']}"
            file = campaign.file(run_key(run["point"], run["repeat"]), run["attempt"])
            kept = cache.path(campaign, [file, colours], ".png")
            draw = partial(timeline.draw, record, colours)
            yield run["experiment"], KeptPlot(name, draw, caption, kept)
