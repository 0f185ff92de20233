"""An experiment's part of the report: its plots, its table and its timelines."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pandas as pd

from heatsoak.config.acceptance import Layout, Plots
from heatsoak.report import (
    conditions,
    counters,
    coverage,
    findings,
    fleet_plots,
    sections,
    sizes,
    style,
    sweep_plots,
    timeline,
)
from heatsoak.report.section import UNIT_OF_ROW, KeptPlot, Section, Table
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import run_key
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import cache, display
from heatsoak.tables.frames import DEVICE, REPEATS, Experiment, Tables, detail
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.accept.verdicts import Verdicts

TIMELINES = 20
_MOST_COLUMNS = 6
_MOST_SETTINGS = 90  # letters beside a heading
_OVER_LIMIT = 1.02
_INTERVAL = {"ci_low": "95% from", "ci_high": "95% to"}
_DETAIL = ("peak_power", "energy_above_idle")


class Timeline(NamedTuple):
    experiment: str
    host: str
    is_evidence: bool
    """Whether it shows a device that stands out. Otherwise it is an example."""
    plot: KeptPlot


def subtitle(experiment: Experiment) -> str:
    """Its workload, and the settings that all its runs share, if they are few."""
    settings = _fixed_settings(experiment)
    shown = settings if len(settings) <= _MOST_SETTINGS else ""
    workload = "" if experiment.workload == experiment.name else experiment.workload
    return ": ".join(filter(None, [workload, shown]))


def _fixed_settings(experiment: Experiment) -> str:
    ok = experiment.runs[experiment.runs["status"] == "ok"]
    fixed = [x for x in ("size", *experiment.tables.axes) if x not in experiment.axes]
    first = next(display.rows(sizes.as_typed(experiment, ok[:1])[fixed]), {})
    return display.one_line(display.setting(first, sizes.units(experiment)), 1000)


def describe(experiment: Experiment, verdicts: Verdicts, plots: Plots) -> list[Section]:
    """The plot that answers its question comes first, and what was not measured comes last."""
    extra = list(sections.find(experiment))
    if len(experiment.counters):
        extra.append(counters.describe(experiment))
    own = plots.experiments.get(experiment.name, Layout()).model_dump(exclude_defaults=True)
    layout = plots.model_copy(update=own)
    why = [sentence for _, sentence in coverage.reasons(experiment.runs)[:3]]
    opening, section = (
        Section(),
        Section([*_skew(experiment.runs), *_over_limit(experiment)], notes=why + _gaps(experiment)),
    )
    if len(settings := _fixed_settings(experiment)) > _MOST_SETTINGS:
        section.notes.insert(0, f"Settings: {settings}.")
    names = [name for name in (layout.x, layout.colour, *layout.facets) if name]
    usable = [name for name in names if sweep_plots.column(experiment, name)]
    if unknown := [name for name in names if name not in usable]:
        section.sentences.append(
            f"The config's plots name {display.listing(unknown)}, but this experiment has no "
            "such axis."
        )
    if usable or not any(each.replaces_plot for each in extra):
        opening.plots += sweep_plots.against_axes(experiment, layout)
    section.plots += [
        *fleet_plots.draw(experiment, verdicts),
        *sweep_plots.against_energy(experiment),
    ]
    section.tables.append(_table(experiment, verdicts))
    return [*filter(None, [conditions.describe(experiment)]), opening, *extra, section]


def _skew(runs: pd.DataFrame) -> list[str]:
    """How closely the ranks of a synchronised experiment began together."""
    if (skews_s := detail(runs, Outcome.skew_s).dropna()).empty:
        return []
    ranks = display.span(detail(runs, Outcome.ranks)[skews_s.index])
    skew = display.quantity(skews_s.max(), "s")
    return [f"{ranks} ranks began each run within {skew} of each other."]


def _over_limit(experiment: Experiment) -> list[str]:
    share = (experiment.values("power") / experiment.telemetry["power_limit"]).max()
    if not share > _OVER_LIMIT:
        return []
    return [
        f"The power reached {display.percent(share)} of its limit. A GPU keeps to its limit only "
        "on average, so a short run can exceed it. Measure for longer to get the sustained power."
    ]


def _gaps(experiment: Experiment) -> list[str]:
    """Why results are missing, said once for each reason."""
    figures = experiment.measurements
    missing = figures["value"].isna() & figures["tests_hardware"]
    blank = figures.loc[missing, ["note", "metric", "kind", "run"]]
    sentences = []
    for note, rows in list(blank.groupby("note", sort=False))[:4]:
        metrics = display.listing(each.replace("_", " ") for each in rows["metric"].unique())
        kinds = display.listing(
            kind.upper() for kind in rows["kind"].unique() if kind in ("cpu", "gpu")
        )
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
    table = sizes.as_typed(experiment, main)[["device_name", *axes]]
    units = {"size": "exact", **sizes.units(experiment), "deviation": display.SHARE}
    units |= dict.fromkeys(_INTERVAL.values(), UNIT_OF_ROW)
    columns = [*REPEATS, "metric", "unit", "median"]
    shown = summary.loc[summary["main"] | ~summary["metric"].isin(_DETAIL), columns]
    for (metric, unit), rows in list(shown.groupby(["metric", "unit"], sort=False))[:_MOST_COLUMNS]:
        name = (
            f"{metric} ({unit or 'result'})" if metric in (*table, *units, "unit") else str(metric)
        )
        table[name] = main[REPEATS].join(rows.set_index(REPEATS)["median"], on=REPEATS)["median"]
        units[name] = display.unit_of(str(metric), str(unit))
    caption = "Results of a single run"
    if (main["n"] > 1).any():
        caption = "Medians of the repeats, with the 95% interval of the main result"
        place = len(axes) + 1 + min(main["metric"].nunique(), _MOST_COLUMNS)
        spread = main[[*_INTERVAL, "n", "unit"]].rename(columns=_INTERVAL | {"n": "repeats"})
        table = pd.concat([table.iloc[:, :place], spread, table.iloc[:, place:]], axis=1)
    else:
        units = {name: unit for name, unit in units.items() if unit != UNIT_OF_ROW}
    keys = [*DEVICE, "case", "metric"]
    judged = verdicts.checks[verdicts.checks["worse"].notna()].set_index(keys)
    found = main[keys].join(judged[["deviation", "worse", "verdict"]], on=keys)
    found["verdict"] = found["verdict"].replace({each: each.words for each in Verdict})
    order = found.sort_values("worse", ascending=False, kind="stable").index
    names, results = table.iloc[:, : len(axes) + 1], table.iloc[:, len(axes) + 1 :]
    rows = pd.concat([names, found[["verdict", "deviation"]], results], axis=1).loc[order]
    return Table(caption, rows.dropna(axis=1, how="all"), units)


def timelines(tables: Tables, verdicts: Verdicts, most: int | None) -> Iterator[Timeline]:
    """Failures, then outliers, then a run of each experiment and device."""
    runs = tables.runs[tables.runs["record"] != ""]
    flagged = verdicts.checks[verdicts.checks["verdict"].isin(findings.FLAGGED)]
    outliers = flagged.drop_duplicates(DEVICE)  # as in the evidence, each device's worst result
    failing = outliers["verdict"] == Verdict.FAIL
    faulty = verdicts.devices[verdicts.devices["verdict"] == Verdict.FAIL].set_index(DEVICE).index
    sensed = tables.telemetry[tables.telemetry.set_index(DEVICE).index.isin(faulty)]
    throttled = sensed[sensed["throttled"] > 0].sort_values("throttled", ascending=False)
    # In a sweep, the largest size shows a device at its busiest.
    usual = runs[(runs["status"] == "ok") & runs["tests_hardware"]].sort_values(
        ["size", "repeat"], ascending=[False, True], kind="stable"
    )
    failed = runs[runs["status"] == "failed"]
    choices = [
        ("a failed run", failed.drop_duplicates(["experiment", *DEVICE])),
        ("an outlier", tables.runs.loc[outliers.loc[failing, "run"]]),
        ("a throttled run", tables.runs.loc[throttled.drop_duplicates(DEVICE)["run"]]),
        ("a failed device", usual[usual.set_index(DEVICE).index.isin(faulty)]),
        ("an outlier", tables.runs.loc[outliers.loc[~failing, "run"]]),
        ("an example", usual.drop_duplicates(["experiment", "device"]).sort_index()),
    ]
    shown_devices, standing_out = set(), {*faulty, *display.tuples(outliers, DEVICE)}
    if most is not None:
        choices += [("a failed run", failed), ("an example", usual.head(10 * most))]
    left, seen = TIMELINES if most is None else most, set()
    by_name, campaign = style.device_colours(runs), Campaign(tables.folder)
    devices = runs[runs["device_id"] != ""].drop_duplicates(DEVICE)
    for why, rows in choices:
        for run in display.rows(rows):
            if not left:
                return
            # Each device that stands out gets one before any gets a second.
            device, is_evidence = (run["host"], run["device_id"]), why != "an example"
            is_second = is_evidence and why != "a failed run" and device in shown_devices
            shown_devices.add(device)
            if is_second or run["record"] in seen:
                continue
            seen.add(run["record"])
            if not timeline.has_data(record := tables.record(run["record"])):
                continue
            left -= 1
            own = devices[devices["host"] == record.host]
            colours = dict(zip(own["device_id"], own["device_name"].map(by_name), strict=True))
            whose = f" ({run['device_name']})" if is_evidence and run["device_id"] else ""
            caption = f"Timeline of {why + whose + ': ' if is_evidence else ''}{display.run(run)}."
            caption += f" The sensors are those of {record.nodes[0].host}." if record.nodes else ""
            name = f"timeline-{run['point']}-r{run['repeat']}"
            file = campaign.file(run_key(run["point"], run["repeat"]), run["attempt"])
            focus = [x for x in colours if (record.host, x) in standing_out]
            kept = cache.path(campaign, [file, colours, focus], ".png")
            draw = partial(timeline.draw, record, colours, focus)
            plot = KeptPlot(name, draw, caption, kept)
            yield Timeline(run["experiment"], run["host"], is_evidence, plot)
