"""An experiment's main results, each beside its device's peak."""

from collections.abc import Iterator

import pandas as pd

from heatsoak.report.section import Headline
from heatsoak.store.declaration import KINDS_OF_WORK
from heatsoak.tables import display, peaks
from heatsoak.tables.frames import DEVICE, Experiment


def main_rows(experiment: Experiment) -> pd.DataFrame:
    """The rows of `summary` that have a main result."""
    summary = experiment.summary
    return summary[summary["main"] & summary["median"].notna()]


def default(experiment: Experiment) -> Iterator[Headline]:
    """The best point of each model of device, each precision, and each load that ran together."""
    rows = main_rows(experiment)
    keys = ["model", "metric", "unit", *rows.columns.intersection(["member", "dtype"])]
    for _, own in rows.groupby(keys, sort=False, dropna=False):
        yield best(experiment, own)


def best(experiment: Experiment, rows: pd.DataFrame, name: str = "") -> Headline:
    """Of these rows of `summary`, the best point. `name` replaces the metric's."""
    points = rows.groupby("case")["median"].median()
    case = str(points.idxmin() if rows["better"].iloc[0] == "lower" else points.idxmax())
    rows = rows[rows["case"] == case]
    first, value = next(display.rows(rows[:1])), points[case]
    metric, unit = first["metric"], display.unit_of(first["metric"], first["unit"])
    fixed = {x: first[x] for x in KINDS_OF_WORK if x in first and x not in experiment.axes}
    declared = experiment.declaration.metrics.get(metric)
    what = [
        name or ("" if unit == "FLOP/s" else display.words(metric)),
        display.setting(fixed),
        display.inner(first["label"], experiment.name),
    ]
    summary = experiment.summary
    shares = summary[(summary["case"] == case) & (summary["metric"] == peaks.SHARE_OF_PEAK)]
    count = len(rows.drop_duplicates(DEVICE))
    device = first["model"] or ("" if count > 1 else first["device_name"])
    return Headline(
        experiment.name,
        display.aside(
            ", ".join(filter(None, what)),
            declared.note if declared else "",
            f"best of {len(points)} points" if len(points) > 1 else "",
        ).strip(),
        ", ".join(filter(None, [device, f"median of {count:,}" if count > 1 else ""])),
        value,
        unit,
        shares.loc[shares["model"] == first["model"], "median"].median(),
    )
