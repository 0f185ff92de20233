"""A CSV file that may hold several campaigns, as the tables of each."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.csv import campaign_table, columns, pair_rows, reader, user_table
from heatsoak.verdicts.results import date

log = logging.getLogger(__name__)
_DATES = ("started", "date", "timestamp")
_LONGEST_PAUSE = pd.Timedelta(hours=3)
_LONGEST_CHECK = pd.Timedelta(days=5)
_RESULT = ["experiment", "point", *DEVICE, "peer", "case", "metric", "repeat"]


class Part(NamedTuple):
    name: str
    started: pd.Timestamp | None
    tables: Tables


def campaigns(
    path: Path, roles: columns.Roles, directions: Mapping[str, str], alone: bool
) -> Iterator[Part]:
    """Without a column for them, a file is one campaign; or one for each day.

    That is if it is `alone`, or is a log of several checks.
    """
    file = reader.read(path, columns.required(roles))
    free = set(file.cells).difference(*roles.values()).union(roles.get("campaign", []))
    named = roles.get("campaign") or [name for name in ["campaign"] if name in free]
    dated = roles.get("started") or [name for name in _DATES if name in free][:1]
    dates = _dates(file, dated[0]) if dated else None
    if named:
        names = file.cells[named].agg("-".join, axis=1) if named[1:] else file.cells[named[0]]
    elif dates is not None and (alone or _is_a_log(file, roles, dates)):
        names = _days(dates)
    else:
        own = path.absolute()
        in_campaign = own.parent.name == "tables" and campaign_table.is_one(file)
        names = pd.Series(own.parent.parent.name if in_campaign else own.stem, file.cells.index)
    if (names == "").any():
        raise file.error((names == "").idxmax(), "the row names no campaign")

    whole = names.nunique() == 1 and path.with_name("runs.csv").is_file()
    if campaign_table.is_one(file) and not whole:
        log.warning("%s does not say which runs failed or were disturbed; folders do.", path)
    roles = {role: own for role, own in roles.items() if role not in columns.WHEN}
    of_work = list(_naming_the_work(file, roles, names))
    for name, cells in file.cells.groupby(names, sort=False):
        part = replace(file, cells=cells)
        if not campaign_table.is_one(file):
            ignored = [*roles.get("ignore", []), *named, *dated]
            tables = user_table.tables(part, roles | {"ignore": ignored}, directions, of_work)
        else:
            tables = (campaign_table.tables if whole else _without_runs)(part, directions)
        started = date(dates[cells.index]) if dates is not None else None
        yield Part(str(name), started, pair_rows.separated(tables))


def _dates(file: reader.CsvFile, name: str) -> "pd.Series[pd.Timestamp]":
    """Only ISO 8601, since 03/04 is in March or in April."""
    cells = file.cells[name]
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    if (unread := dates.isna() & (cells != "")).any():
        raise file.error(
            line := cells.index[unread][0],
            f"{name} '{display.one_line(cells[line], 40)}' is not a date like 2026-03-01 or "
            f"2026-03-01T12:00; write it in that form, or pass --column ignore={name}",
        )
    return dates


def _days(dates: "pd.Series[pd.Timestamp]") -> "pd.Series[str]":
    """The day of each row. A check that goes on past midnight keeps the day that it began on."""
    times = dates.dropna().drop_duplicates().sort_values()
    session = (times.diff() > _LONGEST_PAUSE).cumsum()
    began = times.groupby(session).transform("first")
    whole = times.groupby(session).transform("last") - began < pd.Timedelta(days=1)
    days = began.where(whole, times).dt.strftime("%Y-%m-%d")
    return dates.map(days.set_axis(times)).fillna("")


def _cells(file: reader.CsvFile, roles: columns.Roles, *wanted: str) -> "list[pd.Series[str]]":
    known = columns.complete(roles, file)
    return [file.cells[name] for role in wanted for name in known.get(role, [])]


def _is_a_log(file: reader.CsvFile, roles: columns.Roles, dates: "pd.Series[pd.Timestamp]") -> bool:
    """Whether most results have rows too far apart in time to be the repeats of one check."""
    results = dates.groupby(_cells(file, roles, *DEVICE, "metric", *columns.POINT))
    return bool((results.max() - results.min() > _LONGEST_CHECK).mean() > 0.5)


def _naming_the_work(
    file: reader.CsvFile, roles: columns.Roles, campaign: "pd.Series[str]"
) -> Iterator[str]:
    """Those of which a device has several values in one campaign, as it has not of Linux's."""
    device = [campaign, *_cells(file, roles, *DEVICE)]
    for role in user_table.MAY_NAME_THE_FILE:
        if any(x.groupby(device).nunique().max() > 1 for x in _cells(file, roles, role)):
            yield role


def _without_runs(file: reader.CsvFile, directions: Mapping[str, str]) -> Tables:
    """Of heatsoak's own measurements, each row as a run of its own."""
    keys = [name for name in _RESULT if name in file.cells]
    if (again := file.cells.drop_duplicates([*keys, "value"]).duplicated(keys)).any():
        raise file.error(
            again.idxmax(),
            "this run has another result above; give each week's campaign a name of its own",
        )
    rows = campaign_table.results(file, directions)
    rows = rows.assign(run=rows.index, status="ok", reason="", target="", tests_hardware=True)
    rows["at_fault"] = False
    return Tables(rows, rows, rows)
