"""What `accept` and `compare` agree on: which results count, and which device each belongs to."""

import re

import pandas as pd

from heatsoak import units
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts import metric_names


def with_ids(table: pd.DataFrame) -> pd.DataFrame:
    """Fill an empty device_id with `cpu` or `node`. That of an unknown GPU stays empty."""
    if not (unnamed := table["device_id"] == "").any():
        return table
    kind = table["kind"].replace("gpu", "")
    return table.assign(device_id=table["device_id"].mask(unnamed, kind))


def judged(measurements: pd.DataFrame) -> "pd.Series[bool]":
    """The rows that get a verdict. A program's wall time gets none beside a metric of its own."""
    if "main" not in measurements:
        return measurements["judged"]
    # The wall time comes last, and is called wall_time where the program has a `time` of its own.
    times = measurements[
        measurements["judged"] & measurements["metric"].isin(["time", "wall_time"])
    ]
    last = times.drop_duplicates(["experiment", "point", *DEVICE, "case", "repeat"], keep="last")
    return measurements["judged"] & ~measurements.index.isin(last.index[~last["main"]])


def never_zero(metric: str, unit: str, better: str) -> bool:
    """A rate or a time of zero is a run that did nothing, but no errors are good news."""
    return better == "higher" or unit in units.SECONDS or metric_names.is_spent(metric, unit)


def resolutions(tables: Tables, rows: pd.DataFrame) -> "pd.Series[float]":
    """For rows of `measurements`. See `Metric.resolution`."""
    found = pd.Series(0.0, rows.index)
    for workload, declared in tables.declarations.items():
        for name, metric in declared.metrics.items():
            if metric.resolution:
                named = (rows["workload"] == workload) & (rows["metric"] == name)
                # All commands share one declaration, but another may use the name for another unit.
                found[named & (rows["unit"] == metric.unit)] = metric.resolution
    return found


def starts(tables: Tables) -> "pd.Series[pd.Timestamp]":
    """When each run started, where that is known."""
    stated = tables.runs.reindex(columns=["started"])["started"]
    return pd.to_datetime(stated, format="ISO8601", utc=True, errors="coerce").dt.as_unit("ns")


def date(times: "pd.Series[pd.Timestamp]") -> pd.Timestamp | None:
    """That of a campaign: the middle run's, so that one wrong clock or retest does not move it."""
    known = times.dropna().sort_values()
    return known.iloc[len(known) // 2] if len(known) else None


def is_uuid(ids: "pd.Series[str]") -> "pd.Series[bool]":
    """Whether an id may name the hardware itself, on whatever host, and not a place in a host."""
    uuids = [each for each in ids.unique() if re.fullmatch(r"(?i)[\w-]*[0-9a-f]{8}[\w-]*", each)]
    return ids.isin(uuids)


def directions_taken(measurements: pd.DataFrame) -> list[str]:
    """Sentences on which way each metric was judged, so that people can check it."""
    metrics, counted = measurements["metric"], judged(measurements)
    by_way = metrics[counted].groupby(measurements["better"]).unique()
    lines = [f"Taken as better when {way}: {display.listing(own)}." for way, own in by_way.items()]
    unjudged = display.listing(metrics[~metrics.isin(metrics[counted].unique())].unique())
    return [f"Not judged: {unjudged}.", *lines] if unjudged else lines
