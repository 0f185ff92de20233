"""Each device's results of the same work through the campaigns, and the course that they take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from heatsoak.tables.frames import without_program
from heatsoak.verdicts.compare import comparison, repeats
from heatsoak.verdicts.compare.comparison import Learned, LearnedDrift
from heatsoak.verdicts.compare.repeats import DeviceRepeats
from heatsoak.verdicts.compare.significance import Array, Indices
from heatsoak.verdicts.history import changes
from heatsoak.verdicts.history.changes import Course
from heatsoak.verdicts.history.snapshot import Snapshot


class Series(NamedTuple):
    newest: DeviceRepeats
    work: str
    values: Array
    """For each campaign, the median of the repeats. NaN where there is none."""
    rows: Indices
    """For each campaign, its row among all results, or -1."""
    course: Course | None = None
    """None without any value."""

    @property
    def measured(self) -> Indices:
        return np.flatnonzero(np.isfinite(self.values))


def all_results(snapshots: Sequence[Snapshot]) -> pd.DataFrame:
    """One table, in which `campaign` counts the snapshots and `work` says what is compared."""
    rows = repeats.joined([each.results for each in snapshots])
    work = rows["case"].map({case: without_program(case) for case in rows["case"].unique()})
    # A rebuilt program continues its series, unless one campaign ran several builds.
    twice = rows.assign(work=work).duplicated(["work", "metric", "device", "campaign"])
    return rows.assign(work=work.mask(work.isin(work[twice]), rows["case"]))


def of(rows: pd.DataFrame, count: int, min_effect: float, drift: float) -> list[Series]:
    """From `all_results` of `count` campaigns."""
    _check_units(rows)
    number = rows.groupby(["work", "metric", "device"], sort=False).ngroup().to_numpy()
    places = np.full((number.max(initial=-1) + 1, count), -1)
    places[number, rows["campaign"].to_numpy(int)] = np.arange(len(rows))
    last = rows.take(places.max(axis=1)).reset_index(drop=True)

    def by_campaign(column: "pd.Series[float]") -> Array:
        return np.append(column.to_numpy(float), np.nan)[places]

    # A median would hide the errors of a single repeat.
    values = by_campaign(rows["median"].where(rows["lowest"] > 0, rows["mean"]))
    newest = list(repeats.typed(last))
    positive = np.array([x.never_zero for x in newest], bool)
    values[positive[:, None] & (by_campaign(rows["lowest"]) <= 0)] = np.nan

    courses: dict[int, Course] = {}
    with_zeros = (values <= 0).any(axis=1)
    for at in np.flatnonzero(with_zeros).tolist():
        courses[at] = changes.of_counts(values[at], min_effect)
    usable = last[np.isfinite(values).any(axis=1) & ~with_zeros]
    groups = [own.index for _, own in usable.groupby(["work", "metric", "model"], sort=False)]
    noise = rows["log_squares"] / (rows["repeats"] * (rows["repeats"] - 1)).where(lambda x: x > 0)
    noises = by_campaign(noise)
    likes = [
        changes.Like(
            np.log(values[own]),
            pd.factorize(last["host"][own])[0],
            newest[own[0]].better == "higher",
            np.nansum(noises[own]) / max(1, np.isfinite(noises[own]).sum()),
            newest[own[0]].resolution / np.nanmedian(values[own]),
        )
        for own in groups
    ]
    for group, found in zip(groups, changes.find(likes, min_effect, drift), strict=True):
        courses.update(zip(group, found, strict=True))
    return [
        Series(newest[at], work, values[at], places[at], courses.get(at))
        for at, work in enumerate(last["work"])
    ]


def _check_units(rows: pd.DataFrame) -> None:
    kinds = rows.drop_duplicates(["work", "metric", "unit", "better"])
    earlier: dict[tuple[str, str], list[DeviceRepeats]] = {}
    for work, each in zip(kinds["work"], repeats.typed(kinds), strict=True):
        for was in (own := earlier.setdefault((work, each.metric), [])):
            comparison.check_alike(was, each)
        own.append(each)


def drifts(snapshots: Sequence[Snapshot], min_effect: float, assumed: float) -> Learned:
    """For `compare`: the drift of each series that has results in three campaigns or more."""
    if not snapshots:
        return {}
    return {
        (without_program(x.work), x.newest.metric, x.newest.device): LearnedDrift(
            x.course.drift, x.course.shared_drift
        )
        for x in of(all_results(snapshots), len(snapshots), min_effect, assumed)
        if x.course and len(x.measured) >= changes.LASTING and np.isfinite(x.course.drift)
    }
