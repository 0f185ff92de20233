"""Verdicts as tables: the contract beside what was measured, each device, and earlier attempts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.report.section import UNIT_OF_ROW, Table
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.accept import causes
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.accept.verdicts import Verdicts


def contract(tables: Tables, verdicts: Verdicts, rules: Accept) -> Table:
    rows = pd.DataFrame(_bounds(tables, verdicts, rules))
    units = dict.fromkeys(["limit", "worst", "median", "best"], UNIT_OF_ROW)
    return Table(
        "The config's limits beside the results of the devices that were measured", rows, units
    )


def _bounds(tables: Tables, verdicts: Verdicts, rules: Accept) -> Iterator[dict[str, object]]:
    keys = ["label", "model", "metric", "unit"]
    for column in ("floor", "ceiling"):
        bounded = verdicts.checks.dropna(subset=column)
        in_order = bounded.sort_values("run").groupby([*keys, column], sort=False)
        for _, rows in in_order:
            label, model, metric, unit, limit = rows.iloc[0][[*keys, column]]
            yield _bound(label, model, metric, unit, rows["value"], limit, column == "floor")
    if rules.max_temperature is not None:
        peaks = causes.run_telemetry(tables).groupby(["model", *DEVICE])["peak_temperature"].max()
        for model, own in peaks.dropna().groupby("model"):
            names = "every test", str(model), "temperature", "degC"
            yield _bound(*names, own, rules.max_temperature, at_least=False)


def _bound(
    test: str,
    model: str,
    metric: str,
    unit: str,
    values: "pd.Series[float]",
    limit: float,
    at_least: bool,
) -> dict[str, object]:
    met = int((values >= limit if at_least else values <= limit).sum())
    worst, best = np.array([values.min(), values.max()])[:: 1 if at_least else -1]
    return {
        "test": test,
        "model": model,
        "requirement": f"{display.words(metric)} at {'least' if at_least else 'most'}",
        "limit": limit,
        "worst": worst,
        "median": values.median(),
        "best": best,
        "unit": display.unit_of(metric, unit),
        "meet it": met,
        "miss it": values.count() - met,
    }


def devices(verdicts: Verdicts) -> Table:
    rows = verdicts.devices
    names = display.tuples(rows, ["host", "device_name"])
    shown = rows.assign(
        device_name=[name.removeprefix(f"{host} ") for host, name in names],
        verdict=[Verdict(each).words for each in rows["verdict"]],
    )
    columns = ["host", "device_name", "verdict", "action", "history", "deviation", "limit"]
    shown["reason"] = rows["reason"] + (". Likely cause: " + rows["cause"]).where(
        rows["cause"] != "", ""
    )
    shares = dict.fromkeys(["deviation", "limit"], display.SHARE)
    return Table("Each device, at its worst result", shown[[*columns, "reason"]], shares)


def earlier_attempts(verdicts: Verdicts) -> Table:
    rows = verdicts.retests.copy()
    for column in ("verdict", "verdict_now"):
        rows[column] = [Verdict(each).words for each in rows[column]]
    rows = rows.sort_values("verdict", key=lambda each: each == "pass", kind="stable")
    columns = ["host", "point", "metric", "attempt", "value", "verdict", "value_now", "verdict_now"]
    units = dict.fromkeys(["value", "value_now"], UNIT_OF_ROW)
    caption = "Earlier attempts, judged by the present reference and floors"
    return Table(caption, rows[[*columns, "unit", "reason", "device_id"]], units)
