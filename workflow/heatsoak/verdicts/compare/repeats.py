"""Each device's repeats of each judged metric, reduced to what a comparison needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables, without_program
from heatsoak.verdicts.results import is_uuid, judged, never_zero, resolutions, starts, with_ids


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
    resolution: float
    """See `Metric.resolution`."""
    foreign_load: bool
    """Whether every repeat ran under it."""
    copied: bool
    """Whether these very runs are in an earlier campaign. Then they give no values here."""
    repeats: int
    lowest: float
    highest: float
    mean: float
    log_mean: float
    log_squares: float

    @property
    def never_zero(self) -> bool:
        return never_zero(self.metric, self.unit, self.better)


_RESULT = ["case", "metric", *DEVICE]
_VALUES = ["lowest", "highest", "mean", "median", "log_mean", "log_squares"]
RepeatsByPoint = dict[tuple[str, str], list[DeviceRepeats]]
"""By the work, whatever build of a program did it, and the metric."""


def by_point(before: Tables, after: Tables) -> list[RepeatsByPoint]:
    rows = joined([reduced(each) for each in ([before] if before is after else [before, after])])
    sides = []
    for campaign in (0, int(before is not after)):
        found = defaultdict(list)
        for result in typed(rows[rows["campaign"] == campaign]):
            found[without_program(result.case), result.metric].append(result)
        sides.append(dict(found))
    return sides


def typed(rows: pd.DataFrame) -> Iterator[DeviceRepeats]:
    """From rows of `joined`."""
    return map(DeviceRepeats._make, display.tuples(rows, DeviceRepeats._fields))


def joined(campaigns: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The `reduced` results in one table, with `device`, `copied`, and `campaign` counting them."""
    rows = pd.concat((x.assign(campaign=at) for at, x in enumerate(campaigns)), ignore_index=True)
    # An id that several hosts of one campaign share names a slot, even if it looks like a UUID.
    hosts = rows[is_uuid(rows["device_id"])].groupby(["device_id", "campaign"])["host"].nunique()
    uuids = {x for x, _ in hosts.index} - {x for x, _ in hosts.index[hosts > 1]}
    devices = [("" if x in uuids else host, x) for host, x in display.tuples(rows, DEVICE)]
    copied = rows.duplicated([*_RESULT, "started", "lowest", "highest"]) & rows["started"].notna()
    rows[_VALUES] = rows[_VALUES].mask(copied)
    return rows.assign(device=pd.Series(devices, rows.index, dtype=object), copied=copied)


def figures(results: pd.DataFrame) -> tuple[float, ...]:
    """Of `reduced` results: what is the same however a campaign was saved."""
    return tuple(sorted(results["highest"].dropna()))


def reduced(tables: Tables) -> pd.DataFrame:
    """A row for each device's repeats of one metric of the same work."""
    rows = with_ids(tables.measurements)
    rows = rows[judged(rows)]
    rows = rows.drop_duplicates([*_RESULT, "point", "repeat"])  # two experiments may share a run
    number = rows.groupby(_RESULT, sort=False).ngroup()
    disturbed = rows["run"].map(tables.disturbed)
    clean = rows["value"].mask(disturbed.astype(bool))
    values, logs = clean.groupby(number), np.log(clean.where(clean > 0)).groupby(number)
    table = rows[~number.duplicated()].reset_index(drop=True)
    table = table.assign(
        foreign_load=disturbed.groupby(number).any() & (values.count() == 0),
        resolution=resolutions(tables, table),
        repeats=values.count(),
        lowest=values.min(),
        highest=values.max(),
        mean=values.mean(),
        median=values.median(),
        log_mean=logs.mean(),
        log_squares=logs.var(ddof=0) * logs.count(),
    )
    table["started"] = starts(tables).reindex(table["run"]).array
    own = [name for name in DeviceRepeats._fields if name not in ("device", "copied")]
    return table[[*own, "device_id", "median", "started"]]
