"""A campaign's own measurements.csv. The runs.csv beside it shows what was not measured."""

import logging
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from heatsoak.errors import HeatsoakError
from heatsoak.store.outcomes import Outcome, kind_of
from heatsoak.tables import display, telemetry
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.csv import reader

log = logging.getLogger(__name__)
_RUN = [*DEVICE, "case", "repeat"]


def is_one(file: reader.CsvFile) -> bool:
    return set(file.cells) >= {"case", "label", "judged", "better", "main", "run"}


def results(file: reader.CsvFile, directions: Mapping[str, str]) -> pd.DataFrame:
    rows = file.typed(["value", "run"], ["main", "judged"])
    rows["kind"] = rows["device"].map(kind_of)
    stated = rows["metric"].map(reader.key).map(directions)
    rows["judged"] = rows["judged"].where(stated.isna(), stated != "none")
    rows["better"] = rows["better"].where(stated.isna() | (stated == "none"), stated)
    return rows


def tables(file: reader.CsvFile, directions: Mapping[str, str]) -> Tables:
    if "campaign" in file.cells and file.cells["campaign"].nunique() > 1:
        raise HeatsoakError(f"{file.path} holds several campaigns; give it to `heatsoak history`")
    no_runs = HeatsoakError(
        f"{file.path} is a campaign's own table, which lacks the runs that gave no result, and "
        "the campaign's runs.csv is not beside it; give the campaign's folder"
    )
    if not (path := file.path.with_name("runs.csv")).is_file():
        raise no_runs
    listed = reader.read(path, [*_RUN, "status"])
    runs = listed.typed(
        ["foreign_load", Outcome.least_devices.name], ["at_fault", "tests_hardware"]
    )
    rows = results(file, directions)
    runs["kind"] = runs["device"].map(kind_of)
    runs["tests_hardware"] |= "tests_hardware" not in file.cells  # the first release lacks it
    if not (runs[_RUN].reindex(rows["run"]).to_numpy() == rows[_RUN].to_numpy()).all():
        raise no_runs
    # A point may have been left out on purpose, but not a part of its runs.
    cut = (runs["status"] == "ok") & runs["case"].isin(rows["case"]) & ~runs.index.isin(rows["run"])
    runs.loc[cut, ["status", "reason"]] = "not_measured", f"{file.path.name} lacks its rows"
    log.warning("%s holds no errors or sensor readings; the campaign's folder does.", file.path)
    readings = runs[[*_RUN, "point", "kind", "label", "foreign_load"]]
    names = file.cells.columns.tolist()
    return Tables(
        runs,
        rows.astype({"run": int}),
        readings.reindex(columns=list(dict.fromkeys([*readings, *telemetry.COLUMNS]))),
        axes=names[names.index("size") + 1 : names.index("repeat")],
    )


def check_pass(path: Path, accepted: pd.DataFrame) -> None:
    """Refuse to pass a device in which the whole campaign showed a fault."""
    stored = path.with_name("verdicts.csv")
    if not (stored.is_file() and stored.stat().st_size):  # empty if this very output goes there
        return
    rows = reader.read(stored, [*DEVICE, "verdict", "reason"]).cells.merge(accepted[DEVICE])
    faulty = rows[rows["verdict"].isin(["fail", "not_measured", "inconclusive"])]
    if row := next(display.rows(faulty), None):
        raise HeatsoakError(
            f"{path} does not show what {stored.name} beside it says of {row['host']} "
            f"{row['device_id']}: {row['reason']}. Give the campaign's folder"
        )
