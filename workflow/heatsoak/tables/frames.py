"""A campaign as data frames, and the part of them that belongs to one experiment."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heatsoak.store import intervals, records
from heatsoak.store.declaration import SOLO, Declaration
from heatsoak.store.facts import Fact
from heatsoak.store.outcomes import Detail, Outcome
from heatsoak.store.records import Record

DEVICE = ["host", "device_id"]
REPEATS = ["point", *DEVICE, "case"]
"""Within an experiment, rows that agree in these columns are repeats of each other."""
KEYS = ["experiment", "point", "workload", "host", "device", "device_id", "size"]
NAMES = ["model", "kind", "vendor", "device_name", "case", "label", "tests_hardware"]
"""`case` is the same for the same work on any host, and `label` says it in words."""
FACTS = [*DEVICE, "key", "value"]
SAMPLED = "sampled_"
"""Before a metric of the sensors, if the workload has one of the same name."""
ERRORS = [*DEVICE, "error", "count", "record"]
# An energy domain is no device, and a counter has a kind of its own.
_LACKS = {
    "energy": ["device_id", "model", "kind", "vendor", "device_name"],
    "counters": ["kind"],
    "summary": ["repeat"],
}


@dataclass(frozen=True)
class LostGpu:
    host: str
    id: str
    """`node` if it is not known which GPU it is."""
    record: str
    """The last record that shows it."""
    had: int
    has: int
    """The number of the host's GPUs, then and now."""


@dataclass
class Tables:
    """The column `run`, where a table has it, is the index of its row in `runs`.

    With their runs' columns, a fleet's longest tables take gigabytes. So `results`, `statistics`
    and `energy` lack these, and their text is categorical; see `keyed`.
    """

    runs: pd.DataFrame
    results: pd.DataFrame
    """The own columns of `measurements`. If they come from a CSV file, all its columns."""
    telemetry: pd.DataFrame
    """A row for each row of `runs`, under the same index."""
    attempts: pd.DataFrame = field(default_factory=pd.DataFrame)
    warnings: "pd.Series[str]" = field(default_factory=lambda: pd.Series(dtype=object))
    """Each warning by itself, indexed by `run`. The column of `runs` joins them for reading."""
    counters: pd.DataFrame = field(default_factory=pd.DataFrame)
    energy: pd.DataFrame = field(default_factory=pd.DataFrame)
    parts: pd.DataFrame = field(default_factory=pd.DataFrame)
    """`run`, and the fields of each `Part`."""
    pairs: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["run"]))
    """Results between hosts; see `pairs.settled`. `results` has only each host's medians."""
    earlier_pairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The same for `attempts`. Its `run` is a row of that table."""
    ports: pd.DataFrame = field(default_factory=pd.DataFrame)
    """`run`, and the fields of each `Port`, for the runs that have pairs."""
    devices: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FACTS))
    errors: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=ERRORS))
    """Wrong results, memory errors and Xid events, from every attempt."""
    unread: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each host's quantities that lack readings, with the reason."""
    axes: list[str] = field(default_factory=list)
    """The columns that hold parameters, beside `device` and `size`."""
    declarations: dict[str, Declaration] = field(default_factory=dict)
    """By workload."""
    element_bytes: dict[tuple[str, str], int] = field(default_factory=dict)
    """By experiment and point. See `ExpectedPoint.element_bytes`."""
    folder: Path = Path()
    awaited: int = 0
    """How many runs have yet to be made by jobs that are queued or running."""
    lost_gpus: list[LostGpu] = field(default_factory=list)

    @cached_property
    def measurements(self) -> pd.DataFrame:
        return self.measured(pd.Series(True, self.results.index))

    def measured(self, chosen: "pd.Series[bool]") -> pd.DataFrame:
        """The rows of `measurements` for these rows of `results`, without making the others."""
        rows = _rows_at(np.flatnonzero(chosen), self.results)
        return rows if "device_id" in rows else keyed(self.keys("measurements"), rows)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each metric of each device over its repeats."""
        return keyed(self.keys("summary"), self.statistics)

    @cached_property
    def statistics(self) -> pd.DataFrame:
        """The own columns of `summary`."""
        rows = self.results
        of_run = self.runs.groupby(["experiment", *REPEATS], sort=False, dropna=False).ngroup()
        metric, names = pd.factorize(rows["metric"])
        group = pd.Series(pd.factorize(of_run.to_numpy()[rows["run"]] * len(names) + metric)[0])
        shared = ["metric", "unit", "better", "main", "judged", "run"]
        summary = rows.loc[~group.duplicated(), shared].reset_index(drop=True)
        value = rows["value"].groupby(group)
        summary["n"], summary["median"] = value.count(), value.median()
        summary["ci_low"] = summary["ci_high"] = np.nan
        summary["ci_method"] = "none: no value"
        # For speed, all groups with the same number of repeats get their intervals at once.
        known = rows[["value"]].assign(group=group, n=value.transform("count")).dropna()
        for count, same in known.sort_values("group", kind="stable").groupby("n"):
            repeats = same["value"].to_numpy().reshape(-1, int(str(count)))
            low, high, method = intervals.median_interval(repeats)
            summary.loc[summary["n"] == count, ["ci_low", "ci_high"]] = np.column_stack([low, high])
            summary.loc[summary["n"] == count, "ci_method"] = method
        summary["min"], summary["max"] = value.min(), value.max()
        # A member's rate alone was measured in another span than `elapsed_s`.
        is_rate = rows["unit"].str.endswith("/s") & ~rows["metric"].str.startswith(SOLO)
        elapsed_s = rows["elapsed_s"].where(is_rate & rows["value"].notna())
        work = (rows["value"] * elapsed_s).groupby(group).sum(min_count=1)
        summary["overall"] = work / elapsed_s.groupby(group).sum()
        return summary

    @property
    def disturbed(self) -> "pd.Series[bool]":
        """For each row of `runs`, whether other processes used its device."""
        return detail(self.runs, Outcome.foreign_load).astype(float) > 0

    @property
    def stepped_workloads(self) -> list[str]:
        """See `Declaration.stepped`."""
        return [name for name, declared in self.declarations.items() if declared.stepped]

    def keys(self, table: str) -> pd.DataFrame:
        keys = run_keys(self.runs, self.axes, table)
        if table != "measurements":
            return keys
        # With these two, the tables of several campaigns can be joined.
        return keys.assign(campaign=self.folder.resolve().name, started=self.runs["started"])

    def experiments(self) -> Iterator["Experiment"]:
        for name, places in self.runs.groupby("experiment", sort=False).indices.items():
            yield Experiment(str(name), self, _rows_at(places, self.runs))

    def record(self, name: str) -> Record:
        """The record that the column `record` names, read from disk."""
        return records.read(self.folder / "records" / name)


@dataclass
class Experiment:
    """One experiment's rows of each table. docs/results.md describes the columns."""

    name: str
    tables: Tables
    """The whole campaign's."""
    runs: pd.DataFrame

    @cached_property
    def measurements(self) -> pd.DataFrame:
        return keyed(self.tables.keys("measurements"), self._results)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return keyed(self.tables.keys("summary"), self._own(self.tables.statistics))

    @cached_property
    def energy(self) -> pd.DataFrame:
        return keyed(self.tables.keys("energy"), self._own(self.tables.energy))

    @cached_property
    def counters(self) -> pd.DataFrame:
        return self._own(self.tables.counters)

    @cached_property
    def telemetry(self) -> pd.DataFrame:
        return self._own(self.tables.telemetry)

    @cached_property
    def _results(self) -> pd.DataFrame:
        return self._own(self.tables.results)

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        is_own = self.tables.runs.index.isin(self.runs.index)
        return _rows_at(np.flatnonzero(is_own[table["run"].to_numpy(int)]), table)

    @property
    def workload(self) -> str:
        return str(self.runs["workload"].iloc[0])

    @property
    def declaration(self) -> Declaration:
        return self.tables.declarations[self.workload]

    @property
    def units(self) -> dict[str, str]:
        return axis_units(self.declaration)

    @cached_property
    def axes(self) -> list[str]:
        """The columns, among `device`, `size` and the parameters, that take several values."""
        return varying(self.runs, ["device", "size", *self.tables.axes])

    def sensed(self, metric: str) -> "pd.Series[float]":
        """A metric of the sensors by `run`, even if the workload has one of the same name."""
        own = self._results[self._results["metric"].isin([metric, SAMPLED + metric])]
        # The sensors' figures come last.
        return own.drop_duplicates("run", keep="last").set_index("run")["value"]

    def values(self, metric: str) -> "pd.Series[float]":
        """One metric, indexed by `run`."""
        return self._results[self._results["metric"] == metric].set_index("run")["value"]


def detail(runs: pd.DataFrame, which: Detail[Any]) -> "pd.Series[Any]":
    """Its column. All values are missing if no run has this detail."""
    return runs.reindex(columns=[which.name])[which.name]


def fact(devices: pd.DataFrame, *which: Fact[Any]) -> pd.DataFrame:
    """The rows of `devices` that give a value of these. A value is text."""
    return devices[devices["key"].isin([each.name for each in which])].dropna(subset="value")


def run_keys(runs: pd.DataFrame, axes: list[str], table: str) -> pd.DataFrame:
    """The columns of `runs` that stand in front of a table's own."""
    names = [*KEYS, *axes, "repeat", *NAMES]
    return runs[[name for name in names if name not in _LACKS.get(table, ())]]


def keyed(keys: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Put the key columns of each row's run in front of its own columns."""
    clashes = {name: f"param_{name}" for name in keys if name in rows}
    front, run = keys.rename(columns=clashes), rows["run"].to_numpy(int)
    if not np.array_equal(run, keys.index):  # otherwise they can share their memory
        front = front.take(run)
    own = {name: _plain(column) for name, column in rows.items()}
    return pd.DataFrame({**dict(front.set_axis(rows.index).items()), **own}, copy=False)


def _plain(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    texts = np.array([*column.cat.categories, None], object)
    return pd.Series(texts[column.cat.codes], column.index, dtype=object, copy=False)


def _rows_at(rows: Any, table: pd.DataFrame) -> pd.DataFrame:
    # The rows are usually adjacent. A slice then avoids copying hundreds of megabytes.
    adjacent = len(rows) and rows[-1] - rows[0] < len(rows)
    return table.iloc[rows[0] : rows[-1] + 1] if adjacent else table.iloc[rows]


def axis_units(declaration: Declaration) -> dict[str, str]:
    return {name: axis.unit for name, axis in declaration.axes.items() if axis.unit}


def unit_key(unit: str) -> str:
    """The same for spellings of one unit. Letter case matters only between Gb and GB."""
    return re.sub(r"(?<=[kKMGT])b", "bit", unit).lower()


def asked(case: str) -> str:
    """The part of a case that the config decides, which a run has even if it never started."""
    return case.partition(".")[0]


def without_program(case: str) -> str:
    """The case less the program's content, so that a rebuilt program pairs with its last build."""
    return ".".join(case.split(".")[:2]).removesuffix(".")


def is_rebuilt(case: str, later: str) -> bool:
    """Whether the program's content is known to differ. The first release did not record it."""
    return case != later and all(each != without_program(each) for each in (case, later))


def varying(table: pd.DataFrame, columns: list[str]) -> list[str]:
    return [column for column in columns if len(set(table[column].dropna().unique()) - {""}) > 1]
