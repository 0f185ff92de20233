"""A user's program: its scaling, and its energy by phase and domain and for each unit of work."""

from heatsoak.report import scaling
from heatsoak.report.section import Section, Table
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import Experiment, detail

_HARNESS = ("setup", "verify")
_UNITS = {"time": "s", "energy": "J", "uncertainty": "J", "energy_above_idle": "J", "power": "W"}


def describe(experiment: Experiment) -> Section:
    section = scaling.describe(experiment)
    _add_phases(section, experiment)
    if Outcome.work_metric.name in experiment.runs:
        _add_work(section, experiment)
    return section


def _add_phases(section: Section, experiment: Experiment) -> None:
    rows = experiment.energy
    # A profiled run is slower, so its energy is not the program's.
    rows = rows[rows["run"].isin(experiment.measurements.query("main")["run"])]
    rows = rows[~rows["phase"].isin(_HARNESS)]
    rows = rows[
        rows["energy"].notna() | ((rows["domain"] == "total") & (rows["phase"] != "measure"))
    ]
    if rows.empty:
        return
    rows = rows.assign(time=rows["end"] - rows["start"]).astype(dict.fromkeys(_UNITS, float))
    keys = ["host", "label", "phase", "domain"]
    # A phase may come several times in a run. If one lacks a value, so does their sum.
    spans = rows.groupby([*keys, "run"], sort=False)[list(_UNITS)]
    runs = spans.sum().where(spans.count().eq(spans.size(), axis=0))
    runs["power"] = runs["energy"] / runs["time"]
    sources = rows.groupby(keys, sort=False)[["source", "scope", "reason"]].first()
    table = runs.groupby(keys, sort=False).median().join(sources).reset_index()
    whole = table.query("phase == 'measure' and domain == 'total'").dropna(subset="energy")
    for row in display.rows(whole.nsmallest(1, "energy")):
        least = f", the least of {len(whole)}" if len(whole) > 1 else ""
        section.findings.append(
            f"{row['label']} took {display.quantity(row['energy'], 'J')} on {row['host']}{least}, "
            f"at a mean of {display.quantity(row['power'], 'W')}. That covers {row['scope']}."
        )
    table["phase"] = table["phase"].replace("measure", "whole program")
    figures = table.drop(columns=["source", "scope"]).rename(columns={"label": "point"})
    section.tables.append(Table("Energy by phase and domain (medians)", figures, _UNITS))
    meters = table.dropna(subset="energy").groupby(["domain", "scope", "source"], as_index=False)
    hosts = meters.agg(hosts=("host", display.host_list))
    section.tables.append(Table("What each domain covers, and how it was read", hosts))


def _add_work(section: Section, experiment: Experiment) -> None:
    figures = experiment.measurements
    named = detail(experiment.runs, Outcome.work_metric).reindex(figures["run"]).to_numpy()
    work = figures[(figures["metric"].to_numpy() == named) & (figures["value"] > 0)]
    rows = work.set_index("run")[["point", "host", "label", "repeat", "metric", "value"]]
    for name in ("energy", "energy_above_idle"):
        rows[f"{name}_per_unit"] = experiment.sensed(name) / rows["value"]
    section.files["energy_per_work"] = rows = rows.rename(columns={"value": "work"})
    shown = ["energy_per_unit", "energy_above_idle_per_unit"]
    table = rows.groupby(["host", "label", "metric"], sort=False)[shown].median().reset_index()
    if table["energy_per_unit"].notna().any():
        best = next(display.rows(table.nsmallest(1, "energy_per_unit")))
        section.sentences.append(
            f"The least energy for one unit of {best['metric']} is "
            f"{display.quantity(best['energy_per_unit'], 'J')}, "
            f"in {best['label']} on {best['host']}."
        )
        table = table.rename(columns={"label": "point", "metric": "work"})
        caption = "Energy for each unit of work (medians)"
        section.tables.append(Table(caption, table, dict.fromkeys(shown, "J")))
