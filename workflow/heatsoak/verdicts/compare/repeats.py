"""Each device's repeats of each judged metric, reduced to what a comparison needs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables, without_program
from heatsoak.verdicts.results import is_uuid, judged, with_ids


class DeviceRepeats(NamedTuple):
    """One device's repeats of one metric in one campaign, without those under foreign load."""

    device: tuple[str, str]
    """Its host and id. The host is empty for a device with a UUID, which may have moved."""
    host: str
    device_name: str
    model: str
    case: str
    experiment: str
    point: str
    workload: str
    size: float | None
    label: str
    metric: str
    unit: str
    better: str
    foreign_load: bool
    """Whether every repeat ran under it."""
    repeats: int
    lowest: float
    highest: float
    mean: float
    log_mean: float
    log_squares: float


RepeatsByPoint = dict[tuple[str, str], list[DeviceRepeats]]
"""By the work, whatever build of a program did it, and the metric."""


def by_point(before: Tables, after: Tables) -> list[RepeatsByPoint]:
    sides = []
    for table in with_devices([reduced(before), reduced(after)]):
        found = defaultdict(list)
        for result in map(DeviceRepeats._make, display.tuples(table, DeviceRepeats._fields)):
            found[without_program(result.case), result.metric].append(result)
        sides.append(dict(found))
    return sides


def with_devices(campaigns: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Add the column `device` to each campaign's reduced results."""
    # An id that several hosts of one campaign share names a slot, even if it looks like a UUID.
    hosts = pd.concat(
        rows[is_uuid(rows["device_id"])].groupby("device_id")["host"].nunique()
        for rows in campaigns
    )
    uuids = set(hosts.index) - set(hosts.index[hosts > 1])

    def devices(rows: pd.DataFrame) -> "pd.Series[Any]":
        found = [("" if x in uuids else host, x) for host, x in display.tuples(rows, DEVICE)]
        return pd.Series(found, rows.index, dtype=object)

    return [rows.assign(device=devices(rows)) for rows in campaigns]


def reduced(tables: Tables) -> pd.DataFrame:
    """A row for each `DeviceRepeats`, with `device_id` for its `device`, and with `log_median`."""
    rows = with_ids(tables.measurements)
    rows = rows[judged(rows)]
    keys = ["case", "metric", *DEVICE]
    rows = rows.drop_duplicates([*keys, "point", "repeat"])  # two experiments may share a run
    number, disturbed = rows.groupby(keys, sort=False).ngroup(), rows["run"].map(tables.disturbed)
    clean = rows["value"].mask(disturbed.astype(bool))
    values, logs = clean.groupby(number), np.log(clean.where(clean > 0)).groupby(number)
    table = rows[~number.duplicated()].reset_index(drop=True)
    table = table.assign(
        foreign_load=disturbed.groupby(number).any() & (values.count() == 0),
        repeats=values.count(),
        lowest=values.min(),
        highest=values.max(),
        mean=values.mean(),
        log_mean=logs.mean(),
        log_median=logs.median(),
        log_squares=logs.var(ddof=0) * logs.count(),
    )
    return table[["device_id", *DeviceRepeats._fields[1:], "log_median"]]
