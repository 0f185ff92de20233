"""The rows of a CSV file that have a `peer`, as results between hosts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from heatsoak import units
from heatsoak.errors import HeatsoakError
from heatsoak.tables import display, pairs
from heatsoak.tables.frames import DEVICE, Tables


def separated(tables: Tables) -> Tables:
    """A file does not say which values were retested alone, so each is taken as final."""
    rows = tables.results
    if "peer" not in rows or not (of_pairs := rows["peer"] != "").any():
        return tables
    own, runs = rows[of_pairs], tables.runs.copy()
    failed = own["run"].map(runs["status"]) == "failed"
    runs.loc[own["run"], ["status", "at_fault"]] = "ok", False  # a bad pair has two ends
    repeat = own.groupby([*DEVICE, "peer", "case", "metric"]).cumcount() + 1
    run = own.assign(repeat=repeat).groupby([*DEVICE, "case", "repeat"])["run"].transform("first")
    runs["repeat"] = runs["repeat"].astype(int)
    runs.loc[run, "repeat"] = repeat.to_numpy()
    value = _in_base_units(own)
    stored = pd.DataFrame(
        {
            "run": run,
            "peer": own["peer"],
            "status": np.select([failed, value.isna()], ["dead", "not_measured"], "ok"),
            **{metric: value.where(own["metric"] == metric) for metric in pairs.METRICS},
            "alone": False,
            "sent_bytes": 0,
            "reason": "",
        }
    )
    stored = stored[own["host"] != own["peer"]].sort_values("status", kind="stable")
    found = pairs.settled(stored, runs).assign(alone=True)
    medians = pairs.with_medians(rows[:0][["run"]], found, runs)
    keys = own.drop_duplicates("run").set_index("run", drop=False).loc[medians["run"]]
    medians = keys.reset_index(drop=True).assign(**medians.astype({"metric": str, "unit": str}))
    results = pd.concat([rows[~of_pairs], medians[rows.columns]], ignore_index=True)
    return replace(tables, runs=runs, results=results.astype({"better": str}), pairs=found)


def _in_base_units(rows: pd.DataFrame) -> "pd.Series[float]":
    values = rows["value"].copy()
    for name, unit in dict.fromkeys(display.tuples(rows, ["metric", "unit"])):
        if not (metric := pairs.METRICS.get(name)):
            raise HeatsoakError(f"a row with a peer must be of bandwidth or latency, not {name}")
        given, base = units.read_unit(unit or metric.unit), units.read_unit(metric.unit)
        if not given or not base or given.kind != base.kind:
            raise HeatsoakError(f"{name} between hosts is in {unit}; give it in {metric.unit}")
        values[(rows["metric"] == name) & (rows["unit"] == unit)] *= given.scale / base.scale
    return values
