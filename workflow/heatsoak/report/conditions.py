"""Time against energy over an experiment's conditions, and the best setting for each aim."""

from collections.abc import Iterator

import pandas as pd

from heatsoak.report import style
from heatsoak.report.section import Plot, Section, Table
from heatsoak.tables import display
from heatsoak.tables.energy import per_joule
from heatsoak.tables.frames import DEVICE, Experiment

_NEAR_FASTEST = 0.05
_AIMS = {
    "energy": "least energy",
    "energy_times_time": "least energy times time",
    "near_fastest": f"least energy within {_NEAR_FASTEST:.0%} of the fastest",
}
_MOST_SHOWN, _MOST_LABELS = 6, 16


def describe(experiment: Experiment) -> Section | None:
    declared = experiment.declaration.axes
    conditions = [
        x for x in experiment.axes if (y := declared.get(display.title(x))) and y.condition
    ]
    if not conditions or (runs := _costs(experiment)).empty:
        return None
    # Settings are compared only on one model that does the same work otherwise.
    others = [x for x in experiment.axes if x not in conditions and x != "device"]
    axes = experiment.runs.loc[runs.index].sort_values(conditions, kind="stable")
    runs = runs.loc[axes.index].assign(
        setting=_in_words(experiment, axes, conditions),
        work=_in_words(experiment, axes, ["model", *others]),
    )
    studies = {str(work): _by_setting(rows) for work, rows in runs.groupby("work", sort=False)}
    if not (studies := {work: rows for work, rows in studies.items() if len(rows) > 1}):
        return None
    shown = dict(list(studies.items())[:_MOST_SHOWN])
    said = [_conclusion(display.aside(experiment.name, work), x) for work, x in shown.items()]
    table = pd.concat(studies, names=["work"]).reset_index().drop(columns=["low", "high"])
    each = "a step" if experiment.declaration.stepped else "a run"
    units = {"time": "s", "energy": "J", "extra_time": "share", "extra_energy": "share"}
    caption = f"Median time and energy of {each}, and how they differ from the fastest setting's"
    return Section(
        said,
        [line for line, rows in zip(said, shown.values(), strict=True) if _best(rows)],
        list(_plots(shown, each, conditions)),
        [Table(caption, table.dropna(axis=1, how="all"), units)],
        {"conditions": table},
    )


def _costs(experiment: Experiment) -> pd.DataFrame:
    """The runs that have a result, with the `time` and `energy` of the same work in each.

    A load that lasts a set time does less work when it is slower, so its costs are those of a step.
    """
    results = experiment.measurements
    results = results[results["tests_hardware"]].drop_duplicates(["run", "metric"])
    if results.empty:
        return results
    values = results.pivot(index="run", columns="metric", values="value")
    values = values.reindex(columns=[*{*values.columns, "time", "wall_time", "energy"}])
    seconds = values["wall_time"].fillna(values["time"])
    of_a_program = results.loc[
        (results["metric"] == "energy") & (results["better"] == "lower"), "run"
    ]
    joules = values["energy"].where(values.index.isin(of_a_program))
    for rate in (name for name in values.columns if per_joule(name) in values):
        joules = joules.fillna(values["time"] * values[rate] / values[per_joule(rate)])
    return (
        experiment.runs.loc[values.index, DEVICE]
        .assign(time=seconds, energy=joules)
        .dropna(subset="time")
    )


def _in_words(experiment: Experiment, runs: pd.DataFrame, axes: list[str]) -> list[str]:
    return [display.setting(row, experiment.units) for row in display.rows(runs[axes])]


def _by_setting(runs: pd.DataFrame) -> pd.DataFrame:
    """Medians over the devices that have every setting, since devices differ among themselves."""
    runs = runs[runs.groupby(DEVICE)["setting"].transform("nunique") == runs["setting"].nunique()]
    devices = runs.groupby(["setting", *DEVICE], sort=False).agg(
        time=("time", "median"),
        energy=("energy", "median"),
        low=("energy", "min"),
        high=("energy", "max"),
    )
    settings = devices.groupby("setting", sort=False)
    rows = settings.median().assign(devices=settings.size())
    if rows.empty:
        return rows
    fastest = rows.iloc[rows["time"].argmin()]
    rows["extra_time"] = rows["time"] / fastest["time"] - 1
    rows["extra_energy"] = rows["energy"] / fastest["energy"] - 1
    best = _best(rows)
    rows["best_for"] = [" ".join(aim for aim in best if best[aim] == x) for x in rows.index]
    return rows


def _best(rows: pd.DataFrame) -> dict[str, str]:
    """The setting for each aim. None is named unless the energy of every one is known."""
    if (energy := rows["energy"]).isna().any():
        return {}
    costs = energy, energy * rows["time"], energy[rows["extra_time"] <= _NEAR_FASTEST + 1e-9]
    return {aim: str(cost.idxmin()) for aim, cost in zip(_AIMS, costs, strict=True)}


def _conclusion(subject: str, rows: pd.DataFrame) -> str:
    parts = [f"{subject}: {rows['time'].idxmin()} is the fastest of {len(rows)} settings."]
    if not (best := _best(rows)):
        return f"{parts[0]} The energy is not known for each, so no best setting is named."
    for aim, setting in best.items():
        costs = [
            f"{name} {display.percent(share, signed=True)}"
            for name in ("energy", "time")
            if (share := rows[f"extra_{name}"][setting])
        ]
        parts.append(f"{_AIMS[aim].capitalize()}: {display.aside(setting, ', '.join(costs))}.")
    least = best["energy"]
    if len(close := rows.index[rows["low"] <= rows["high"][least]].drop(least)):
        parts.append(
            f"The repeats show no clear difference in energy between {least} and "
            f"{display.listing(close)}."
        )
    return " ".join(parts)


def _plots(studies: dict[str, pd.DataFrame], each: str, axes: list[str]) -> Iterator[Plot]:
    marks = dict(zip(_AIMS, ("s", "D", "o"), strict=True))
    looks = {
        aim: {
            "marker": marks[aim],
            "color": colour,
            "markersize": size,
            "fillstyle": "none",
            "linestyle": "",
        }
        for aim, colour, size in zip(_AIMS, style.PALETTE, (10, 13, 21), strict=False)
    }
    for number, (work, rows) in enumerate(studies.items(), start=1):
        if not (best := _best(rows)):
            continue
        drawing, ax = style.figure(height=4)
        spread = [rows["energy"] - rows["low"], rows["high"] - rows["energy"]]
        ax.errorbar(rows["energy"], rows["time"], xerr=spread, fmt="o", color=style.CPU)
        ax.axhline(rows["time"].min() * (1 + _NEAR_FASTEST), color=style.GREY, linestyle=":")
        for setting in rows.index if len(rows) <= _MOST_LABELS else set(best.values()):
            at = rows["energy"][setting], rows["time"][setting]
            name = setting.removeprefix(f"{axes[0]} ") if len(axes) == 1 else setting
            ax.annotate(style.text(name), at, (12, 6), textcoords="offset points", fontsize=8)
        for aim, setting in best.items():
            ax.plot(rows["energy"][setting], rows["time"][setting], **looks[aim])
        ax.margins(0.15, 0.12)
        ax.set_title(
            style.text(f"{work or 'Medians'}, by {display.listing(map(display.title, axes))}", 100)
        )
        style.label(ax.xaxis, f"energy of {each}", "J")
        style.label(ax.yaxis, f"time of {each}", "s")
        style.legend(
            drawing, [(_AIMS[aim], look | {"markersize": 7}) for aim, look in looks.items()]
        )
        caption = (
            f"Time against the energy of {each}, for each setting. Bars span the repeats. The "
            f"dotted line is {_NEAR_FASTEST:.0%} above the shortest time."
        )
        yield Plot("settings" + (f"-{number}" if number > 1 else ""), drawing, caption)
