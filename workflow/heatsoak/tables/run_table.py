"""The tables `runs` and `attempts`: typed columns, and names for devices and points."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from heatsoak.store.campaign import Campaign
from heatsoak.store.declaration import Declaration
from heatsoak.store.repeats import MAX_REPEATS
from heatsoak.tables import arrow, cases, display, frames
from heatsoak.tables.display import Row
from heatsoak.tables.frames import DEVICE, KEYS, NAMES
from heatsoak.tables.listing import Entry, Listing
from heatsoak.tables.record_rows import ORIGIN, SAMPLING, STATE, numeric


def build(
    campaign: Campaign, listed: Listing, declarations: dict[str, Declaration]
) -> tuple[pd.DataFrame, pd.DataFrame, "pd.Series[str]", list[str], arrow.Numbers]:
    """`runs`, `attempts`, `warnings`, the axes, and each run's and attempt's stored row."""
    stored, entries = listed.rows.pop("runs"), listed.current + listed.older
    chosen, entry = arrow.belonging(stored["from"], [each.place for each in entries])
    count = int(entry.searchsorted(len(listed.current)))
    rows = arrow.frame(stored, chosen)
    _follow_manifest(campaign, rows, entries, entry)
    cases.add_programs(rows, count)
    cases.separate_points(rows, count)
    both, axes = _frame(rows)
    both["warnings"] = both["warnings"].map(cache(json.loads))
    if any(each.point and each.point.auto for each in entries):
        _add_last_repeats(both, entries, entry)
    warnings = both["warnings"][:count].explode().dropna()
    both["warnings"] = both["warnings"].map("; ".join).astype(object)
    both["device_name"] = device_names(both)
    both["label"] = _labels(both, axes, rows["axes"], declarations, bytes_per_element(campaign))
    both["run"] = np.append(
        np.arange(count), np.array(_successors(both[:count], both[count:]), int)
    )
    return both[:count], both[count:].reset_index(drop=True), warnings, axes, chosen


def _follow_manifest(
    campaign: Campaign, rows: pd.DataFrame, entries: list[Entry], entry: arrow.Numbers
) -> None:
    """Set what a record cannot know: today's names, and that later runs used other software."""
    if campaign.manifest:
        rows["experiment"] = _spread((x.point.experiment for x in entries if x.point), entry)
        rows["target"] = _spread((x.point.target for x in entries if x.point), entry)
    reasons = _spread((x.withdrawn for x in entries), entry)
    withdrawn = (reasons != "") & (rows["status"] == "ok")
    rows["status"] = rows["status"].mask(withdrawn, "not_measured")
    rows["reason"] = rows["reason"].mask(withdrawn, reasons)

    old = rows.loc[rows["old_work"].notna(), ["job", "point", "workload", "old_work"]]
    old_cases: dict[tuple[Any, ...], str] = {}
    keys = list(display.tuples(old, old.columns))
    for row, key in zip(old.index, keys, strict=True):
        if key not in old_cases:
            (job, point, workload, text), asks = key, entries[entry[row]].point
            params, columns = json.loads(text)
            done = (asks and asks.work) or campaign.old_work(job, point, workload, params)
            old_cases[key] = done.case(columns)
    rows.loc[old.index, "case"] = np.array([old_cases[key] for key in keys], object)


def _add_last_repeats(runs: pd.DataFrame, entries: list[Entry], entry: arrow.Numbers) -> None:
    """By today's rule, which may be stricter than the one that a run was made under."""
    runs["last_repeat"] = _spread((x.last_repeat or None for x in entries), entry)
    warnings = runs["warnings"].to_numpy(copy=True)
    for row in runs.index[runs["last_repeat"] == MAX_REPEATS]:
        if (point := entries[entry[row]].point) and point.auto:
            missed = f"not {point.auto.goal} after {point.auto.most} repeats"
            warnings[row] = [*warnings[row], missed]  # rows share their lists
    runs["warnings"] = warnings


def _successors(rows: pd.DataFrame, older: pd.DataFrame) -> list[int]:
    """For each earlier attempt, the row that replaced it: its device's, or else its run's first."""
    keys = ["point", "repeat", "device_id", "case"]
    rows = rows.loc[rows["point"].isin(older["point"].unique()), keys]
    numbers: dict[tuple[Any, ...], int] = {}
    for number, key in zip(rows.index, display.tuples(rows, keys), strict=True):
        numbers.setdefault(key[:2], number)
        numbers.setdefault(key, number)
    return [numbers.get(key, numbers[key[:2]]) for key in display.tuples(older, keys)]


def _typed(values: Iterable[Any]) -> "pd.Series[Any]":
    """Numbers if all are, or else text, since a Parquet column has one type."""
    column = pd.Series(list(values), dtype=object)
    present = column.dropna()
    if len(present) and all(type(value) is bool for value in present):
        return column.astype("boolean")
    if not all(map(numeric, present.unique())):
        return pd.Series([display.level(value) or None for value in column])
    numbers = column.astype(float)
    whole = numbers.dropna().map(lambda number: number.is_integer() and abs(number) < 2**53)
    return numbers.astype("Int64") if whole.all() else numbers


def _frame(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The `runs` table, with fixed columns, then axes, then details; and the names of its axes."""
    codes, texts = pd.factorize(rows["axes"])
    # Rows that agree in their axes, and in whether they are ok, are worked out once.
    kinds, which = np.unique(2 * codes + (rows["status"] == "ok").to_numpy(), return_inverse=True)
    given, is_ok = _by_name(texts[kinds // 2]), kinds % 2 == 1
    axes = [name for name in given if name != "size"]
    columns: dict[str, Any] = {}
    for name in [*KEYS, *axes, *STATE, *NAMES, *ORIGIN, *SAMPLING]:
        if name == "size" or name in axes:
            values = given.get(name, [None] * len(kinds))
            # A run that never started could not resolve `all` or `auto`, so it gets a null.
            numbers = [
                None if value in ("all", "auto") and (not ok or name == "size") else value
                for value, ok in zip(values, is_ok, strict=True)
            ]
            resolved = all(numeric(value) for value in set(numbers) - {None})
            columns[name] = _typed(numbers if resolved else values).take(which).set_axis(rows.index)
        else:
            columns[name] = rows.get(name)
    codes, texts = pd.factorize(rows["details"])
    for name, values in _by_name(texts).items():
        shown = f"detail_{name}" if name in columns else name
        columns[shown] = _typed(values).take(codes).set_axis(rows.index)
    table = pd.DataFrame(columns, copy=False)
    return table.astype({"sampler_ticks": "Int64", "missed_ticks": "Int64"}), axes


def _by_name(texts: Any) -> dict[str, list[Any]]:
    """For each key of any of these JSON objects, its value in each."""
    found: dict[str, list[Any]] = defaultdict(lambda: [None] * len(texts))
    for place, text in enumerate(texts):
        for name, value in json.loads(text).items():
            found[name][place] = value
    return found


def device_names(runs: pd.DataFrame) -> "pd.Series[str]":
    """'gpu 0' or 'cpu', with the host if there are several, and the id if that is not enough."""
    groups = runs.reindex(columns=[*DEVICE, "slot"]).groupby(DEVICE, sort=False, as_index=False)
    devices = groups.first()
    several = len(set(devices["host"]) - {""}) > 1
    names = {}
    for host, device_id, slot in display.tuples(devices, [*DEVICE, "slot"]):
        short = "" if device_id in ("node", "group") else display.short_id(device_id)
        name = f"gpu {display.level(slot)}" if pd.notna(slot) else short.removeprefix(f"{host}:")
        names[host, device_id] = f"{host} {name}".strip() if several or not name else name
    uses = Counter(name for key, name in names.items() if all(key))
    unique = [
        f"{name} ({device_id[:12]})" if uses[name] > 1 else name
        for (_, device_id), name in names.items()
    ]
    return _spread(unique, groups.ngroup())


def _labels(
    runs: pd.DataFrame,
    axes: list[str],
    given: "pd.Series[str]",
    declarations: dict[str, Declaration],
    element_bytes: dict[tuple[str, str], int],
) -> "pd.Series[str]":
    """'dgemm (size 8192)': each run's experiment, with the axes that vary in it."""
    # Rows that agree in these have one label.
    alike = runs[["experiment", "workload", "device", "status"]].assign(axes=given)
    kinds = alike.groupby(list(alike), sort=False).ngroup()
    runs = runs[~kinds.duplicated()]
    labels = {}
    for name, rows in runs.groupby("experiment", sort=False):
        shown = frames.varying(rows, ["device", "size", *axes])
        units = frames.axis_units(declarations[rows["workload"].iloc[0]])
        for run, row in zip(rows.index, display.rows(rows[["point", *shown]]), strict=True):
            typed: Row = json.loads(given[run])  # where `auto` was never resolved, say `auto`
            values: Row = {x: typed.get(x) if pd.isna(row[x]) else row[x] for x in shown}
            if (each := element_bytes.get((str(name), row["point"]))) and pd.notna(row.get("size")):
                values["size"] = display.quantity(row["size"] * each, "B")
            labels[kinds[run]] = display.aside(str(name), display.setting(values, units))
    return _spread([labels[kind] for kind in range(len(labels))], kinds)


def _spread(texts: Iterable[str | None], places: Any) -> "pd.Series[str]":
    """The text at each of `places`. Equal ones share their memory."""
    index = places.index if isinstance(places, pd.Series) else None
    return pd.Series(np.array(list(texts), object)[places], index, dtype=object)


def bytes_per_element(campaign: Campaign) -> dict[tuple[str, str], int]:
    points = campaign.manifest.points if campaign.manifest else []
    return {(x.experiment, x.point): x.element_bytes for x in points if x.element_bytes}
