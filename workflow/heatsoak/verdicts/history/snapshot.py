"""One campaign, reduced to what a history needs.

That of a folder is kept in its cache, since a weekly check reads the same old campaigns each time.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pyarrow as pa

from heatsoak.store import records
from heatsoak.store.campaign import Campaign
from heatsoak.store.summaries import RecordFile
from heatsoak.tables import cache, host_settings
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.tables.gather import gather
from heatsoak.verdicts.compare import repeats
from heatsoak.verdicts.results import date, starts, with_ids

_SUFFIX = ".history"
_TABLES = ("results", "lost", "placed", "devices")
_LOST = [*DEVICE, "device_name", "case", "label", "status", "reason"]


@dataclass(frozen=True)
class Snapshot:
    name: str
    path: Path
    started: pd.Timestamp | None
    results: pd.DataFrame
    """See `repeats.reduced`."""
    lost: pd.DataFrame
    """The runs that gave no result."""
    placed: pd.DataFrame
    """The `point` and `host` of the ok runs that had a target."""
    devices: pd.DataFrame

    @cached_property
    def settings(self) -> dict[tuple[str, str], dict[tuple[str, str], str]]:
        return host_settings.by_device(self.devices)


def of_tables(name: str, path: Path, started: pd.Timestamp | None, tables: Tables) -> Snapshot:
    runs = with_ids(tables.runs)
    ok = runs["status"] == "ok"
    lost = runs.loc[~ok & runs["tests_hardware"], _LOST].drop_duplicates()
    placed = runs.loc[ok & (runs["target"] != ""), ["point", "host"]].drop_duplicates()
    return Snapshot(name, path, started, repeats.reduced(tables), lost, placed, tables.devices)


class Folder:
    """A campaign's folder, with its records as they are now."""

    def __init__(self, path: Path) -> None:
        campaign, plan = Campaign(path), path / "manifest.json"
        self.path, self._name = path, path.resolve().name
        self._planned_ns = plan.stat().st_mtime_ns if plan.exists() else None
        self.files: list[RecordFile] = [
            campaign.file(key, own[-1]) for key, own in campaign.attempts().items()
        ]
        self._cache = cache.path(campaign, [self._planned_ns, self.files], _SUFFIX)

    def cached(self) -> Snapshot | None:
        with suppress(Exception), ZipFile(self._cache) as archive:  # damage shows in a dozen ways
            members = (records.member(archive, name, self._cache) for name in _TABLES)
            tables = [pa.ipc.open_stream(each).read_pandas() for each in members]
            started = pd.Timestamp(archive.comment.decode()) if archive.comment else None
            return Snapshot(self._name, self.path, started, *tables)
        return None

    def read(self) -> Snapshot:
        tables = gather(campaign := Campaign(self.path))
        # A week in which no job ever ran has the date of its plan, so that it is noticed.
        planned = pd.Timestamp(self._planned_ns, tz="UTC") if self._planned_ns else None
        started = date(starts(tables)) or planned
        found = of_tables(self._name, self.path, started, tables)
        if not tables.awaited:  # a job may end while no record changes
            with suppress(OSError):  # the campaign may be read-only
                self._keep(found)
            cache.remove_all_but(campaign, _SUFFIX, [self._cache])
        return found

    def _keep(self, found: Snapshot) -> None:
        with records.atomic(self._cache) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
            archive.comment = found.started.isoformat().encode() if found.started else b""
            for name in _TABLES:
                table = pa.Table.from_pandas(getattr(found, name), preserve_index=False)
                with archive.open(name, "w") as out, pa.ipc.new_stream(out, table.schema) as stream:
                    stream.write_table(table)
