"""Profiles: metrics across sizes and threads, counted against declared work, and a roofline."""

import pandas as pd

from heatsoak.report.counters import panels, roofline, thread_totals
from heatsoak.report.section import Section, Table
from heatsoak.tables import display
from heatsoak.tables.frames import Experiment

_ENOUGH_COUNTED = 0.9


def describe(experiment: Experiment) -> Section:
    axes = [axis for axis in experiment.axes if axis not in ("counters", "device")]
    values = thread_totals.combined(experiment.counters)
    runs = experiment.runs.loc[values["run"].unique()]
    settings = [display.setting({x: row[x] for x in axes}) for row in display.rows(runs)]
    runs = runs.assign(setting=settings)
    values = values.join(runs[["host", "setting", *axes]].add_prefix("of_"), on="run")
    values = values.rename(columns={"of_host": "host", "of_setting": "setting"})

    section = Section([_summary(experiment.counters)])
    keys = ["host", "setting", *thread_totals.SERIES, "profiler"]
    medians = values.groupby(keys, sort=False).agg(value=("value", "median"), note=("note", "max"))
    caption = "Counters: events, work and energy summed over threads, the rest averaged (medians)"
    section.tables.append(Table(caption, _without_blanks(medians.reset_index())))
    section.plots += panels.plots(values, axes)

    rates = roofline.rates(values)
    if len(counted := pd.DataFrame(roofline.beside_declared(experiment, runs, rates))):
        _add_counted(section, counted)
    # A rank's flops are its own, but its memory traffic is its socket's, or 0.
    of_a_rank = rates["run"].map(runs.reindex(columns=["rank"])["rank"]).notna()
    roofline.add_roofline(section, experiment, rates[~of_a_rank])
    return section


def _add_counted(section: Section, counted: pd.DataFrame) -> None:
    section.files["counted_work"] = counted
    keys = ["host", "setting", "group", "quantity", "counted_as"]
    table = counted.groupby(keys, sort=False)[["declared", "counted", "ratio"]].median()
    caption = "What the workload says it did, beside what was counted (medians)"
    section.tables.append(Table(caption, _without_blanks(table.reset_index())))
    # Fewer bytes than declared may be a cache at work, but fewer flops are a counting error.
    shares = table.query("quantity == 'flops'").groupby(["host", "setting"])["ratio"].max()
    if shares.min() < _ENOUGH_COUNTED:
        section.sentences.append(
            f"As little as {display.percent(shares.min())} of the declared flops were counted, so "
            "those counted rates are too low. The group may be for another precision, or another "
            "user of the counters, such as the NMI watchdog, may have taken turns with it."
        )


def _without_blanks(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]


def _summary(counters: pd.DataFrame) -> str:
    tools = display.listing(counters["profiler"].drop_duplicates().replace({"perf": "perf stat"}))
    names = counters["group"].drop_duplicates().replace({"available": "its usual events"})
    groups = display.listing(filter(None, names), 12) or "an unnamed group"
    lost = counters["value"].isna().sum()
    text = f"Counted by {tools}, in separate runs that give no speed: {groups}."
    if lost:
        text += f" {lost:,} of {len(counters):,} values are missing, each with its reason."
    return text
