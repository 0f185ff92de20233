"""A CSV file of other people's measurements, as the tables that verdicts are made from."""

import logging
import shlex
from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np
import pandas as pd

from heatsoak.errors import HeatsoakError
from heatsoak.tables import display, telemetry
from heatsoak.tables.frames import DEVICE, Tables, unit_key
from heatsoak.tables.run_table import device_names
from heatsoak.units import SECONDS
from heatsoak.verdicts import metric_names
from heatsoak.verdicts.csv import columns
from heatsoak.verdicts.csv.reader import CsvFile, key
from heatsoak.verdicts.results import is_uuid

log = logging.getLogger(__name__)
_STATUSES = {
    "ok": ("", *columns.SUCCESS),
    "failed": ("fail", "failed", "failure", "error"),
    "not_measured": ("not_measured", "not measured", "skip", "skipped"),
}
_DIRECTIONS = {"higher": ("higher", "high"), "lower": ("lower", "low"), "none": ("none",), "": [""]}
_REASONS = {"failed": "the file says that it failed", "not_measured": "the file lists no result"}
_KIND = r"^(cpu|node)[-_: ]?\d*$"  # all other ids, such as gpu0, 3 or a UUID, are of one kind
_MOST_MISSING = 1_000_000
MAY_NAME_THE_FILE = ("experiment", "kernel")
"""With a single value, such as `before` or Linux's version, these keep no two files apart."""


def tables(
    file: CsvFile,
    given: columns.Roles,
    directions: Mapping[str, str],
    of_work: Collection[str] = (),
) -> Tables:
    """`of_work` are those of `MAY_NAME_THE_FILE` that name the work even with a single value."""
    roles = columns.complete(given, file)
    rows = _rows(file, roles, of_work)
    # A GPU that was moved is still one device. An id that most hosts repeat is no UUID, though.
    hosts = rows[is_uuid(rows["device_id"])].groupby("device_id")["host"]
    rows["uuid"] = is_uuid(rows["device_id"]) & ((hosts.nunique() > 1).mean() < 0.5)
    rows["host"] = rows["host"].mask(rows["uuid"], hosts.transform("last"))
    rows = _with_directions(file, rows, directions, sensors_unjudged="value" not in given)
    columns.check_unused(file, roles, rows[rows["judged"]])

    rows = pd.concat([rows, _missing(file, rows)], ignore_index=True).drop(columns=["line", "uuid"])
    rows = rows.assign(
        device="", kind="", tests_hardware=True, size=np.nan, target="", run=rows.index
    )
    rows["reason"] = rows["status"].map(_REASONS).fillna("")
    rows["at_fault"], rows["device_name"] = rows["status"] == "failed", device_names(rows)
    rows["repeat"] = rows.groupby([*DEVICE, "case", "metric"]).cumcount() + 1
    readings = _readings(rows)
    rows = rows.drop(columns=list(readings), errors="ignore")
    load = readings["foreign_load"]  # if it is a metric, it is in another row of the same point
    load = load.fillna(load.groupby([rows[x] for x in (*DEVICE, "case")]).transform("min"))
    # Each row is a run of its own, so that none is taken for a copy of another.
    sensors = rows.assign(repeat=rows.index).join(readings)
    single = [x for x in MAY_NAME_THE_FILE if rows[x].nunique() == 1 and rows[x].iloc[0]]
    whole = [x for x in single if x not in of_work]
    facts = rows.drop_duplicates("host").assign(device_id="node")[[*DEVICE, *whole]]
    devices = facts.melt(DEVICE, var_name="key")  # so that a comparison says if they differ
    return Tables(rows.assign(foreign_load=load), rows, sensors, devices=devices)


def _rows(file: CsvFile, roles: columns.Roles, of_work: Collection[str]) -> pd.DataFrame:
    """A row for each value, with a column for each role."""
    rows = pd.DataFrame({"line": file.cells.index}, file.cells.index)
    for role in columns.TEXT:
        parts = [file.cells[name] for name in roles.get(role, [])]
        rows[role] = reduce(lambda front, part: front + "-" + part, parts) if parts else ""
    for role in roles.keys() & set(telemetry.COLUMNS):
        rows[role] = file.numbers(roles[role][0])
    kinds = rows["device_id"].str.lower().str.extract(_KIND)[0].fillna("")
    if kinds.nunique() > 1:  # a CPU is no peer of a GPU, and need not have its metrics
        rows["model"] = (rows["model"] + " " + kinds).str.strip()
    rows["status"] = file.keywords(rows["status"], _STATUSES)
    rows["better"] = file.keywords(rows["better"], _DIRECTIONS)
    rows["label"] = _labels(rows, [file.cells[name] for name in roles["point"]], of_work)
    rows["case"] = rows["label"].str.replace(".", "\u2024")  # in a case, a full stop ends a part
    metrics = []
    for name in roles["value"]:
        own = rows.assign(value=file.numbers(name).where(rows["status"] == "ok"))
        own["unit"] = own["unit"].replace("", metric_names.unit_in(file.titles[name]))
        if "metric" not in roles or len(roles["value"]) > 1:
            own["metric"] = (own["metric"] + f" {file.titles[name]}").str.strip()
        for role in ["metric", *DEVICE]:
            if (empty := own[role] == "").any():
                raise file.error(empty.idxmax(), f"the row has no {role}")
        metrics.append(own)
    return pd.concat(metrics, ignore_index=True)


def _labels(
    rows: pd.DataFrame, points: "list[pd.Series[str]]", of_work: Collection[str]
) -> "pd.Series[str]":
    """What was measured, such as 'bits 64, size 512'. Only rows that agree in it are compared."""
    varied = [name for name in MAY_NAME_THE_FILE if name in of_work or rows[name].nunique() > 1]
    named = [rows[name] for name in ("case", *varied, "workload", "size", "dtype")]
    label = pd.Series("", rows.index)
    for axis in [*points, *named]:
        plain = axis.name in columns.POINT and axis.name != "size"
        label = label.where(axis == "", label + (", " if plain else f", {axis.name} ") + axis)
    return label.str.removeprefix(", ")


def _with_directions(
    file: CsvFile, rows: pd.DataFrame, directions: Mapping[str, str], sensors_unjudged: bool
) -> pd.DataFrame:
    """Set `unit`, `better` and `judged`. What one row of a result states holds for all of them."""
    rows = rows.assign(title=rows["metric"], metric=rows["metric"].str.lower())
    rows = rows.assign(unit=_agreed(file, rows, "unit"), better=_agreed(file, rows, "better"))
    keys, found, rates = ["metric", "unit", "better"], [], []
    firsts = rows.drop_duplicates(keys)
    for title, unit, better, line in display.tuples(firsts, ["title", "unit", "better", "line"]):
        stated = directions.get(key(title)) or better
        named = metric_names.unit_in(title, stated_lower=stated == "lower")
        if len({SECONDS[each] for each in (unit, named) if each in SECONDS}) > 1:
            raise file.error(line, f"{title} is in {unit} here, and its name says {named}")
        unit = metric_names.symbol(unit or named)
        way = stated or metric_names.direction(title, unit)
        if not way and not (sensors_unjudged and metric_names.is_sensor(title)):
            raise file.error(line, _ask_for_direction(title))
        found.append((unit, "" if way == "none" else way))
        if metric_names.direction(title, unit) == "higher":
            rates.append(title.lower())
    if not any(way for _, way in found):
        raise file.error(rows["line"][0], _ask_for_direction(rows["title"][0]))
    for unknown in directions.keys() - set(map(key, firsts["title"])):
        log.warning("--better names %s, which is not a metric of %s.", unknown, file.path)
    rows[["unit", "better"]] = np.array(found)[rows.groupby(keys, sort=False).ngroup()]
    rows.loc[rows["metric"].isin(rates) & (rows["value"] < 0), "value"] = np.nan  # -1 for none
    return rows.assign(judged=rows["better"] != "").drop(columns="title")


def _ask_for_direction(title: str) -> str:
    metric = display.one_line(title, 60)
    return (
        f"is {metric} better when lower or higher? Pass --better {shlex.quote(f'{metric}=lower')}, "
        "or =higher, or =none to leave it unjudged"
    )


def _agreed(file: CsvFile, rows: pd.DataFrame, column: str) -> "pd.Series[str]":
    """The one text that the column has for each metric of each point."""
    stated = rows[column].where(rows[column] != "")
    first = stated.groupby([rows["case"], rows["metric"]]).transform("first").fillna("")
    for row in pd.concat([stated, first], axis=1).dropna().drop_duplicates().index:
        if unit_key(stated[row]) != unit_key(first[row]):
            raise file.error(
                rows["line"][row],
                f"the {column} column of {rows['metric'][row]} says {stated[row]} here and "
                f"{first[row]} above; make its rows agree",
            )
    return first


def _readings(rows: pd.DataFrame) -> pd.DataFrame:
    """The telemetry that the file has, as columns or as metrics."""
    readings = rows.reindex(columns=list(telemetry.COLUMNS)).astype(float)
    for name in set(rows["metric"].unique()) & set(readings):
        readings[name] = readings[name].fillna(rows["value"].where(rows["metric"] == name))
    # Tools print clocks in kHz, MHz or GHz. Only one prefix puts them between 50 MHz and 50 GHz.
    for name in ("clock", "memory_clock"):
        while 0 < readings[name].max() < 5e7:
            readings[name] *= 1000
    return readings


def _missing(file: CsvFile, rows: pd.DataFrame) -> pd.DataFrame:
    """A row without a value for each result that a device lacks, and another of its model has."""
    result = ["model", "case", "metric"]
    devices, have = rows[[*DEVICE, "model"]].drop_duplicates(), rows[rows["judged"]]
    results = have.drop_duplicates(result).drop(columns=DEVICE)
    if devices["model"].map(results["model"].value_counts()).sum() > len(rows) + _MOST_MISSING:
        raise HeatsoakError(
            f"{file.path}: most devices lack most results. If a column such as point differs for "
            "each device, pass --column ignore=point"
        )
    present = have[[*DEVICE, *result]].drop_duplicates()
    wanted = devices.merge(results, on="model").merge(present, how="left", indicator=True)
    return wanted[wanted.pop("_merge") == "left_only"].assign(value=np.nan, status="ok")
