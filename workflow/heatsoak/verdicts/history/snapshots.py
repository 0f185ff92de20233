"""The campaigns that were given, each reduced to what a history needs, in the order of time."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import pandas as pd

from heatsoak.errors import HeatsoakError
from heatsoak.store.campaign import Campaign, RecordFile
from heatsoak.tables import display, host_settings, workers
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.tables.gather import gather
from heatsoak.verdicts.compare import repeats
from heatsoak.verdicts.csv import columns, joined
from heatsoak.verdicts.results import with_ids

log = logging.getLogger(__name__)
MOST_CAMPAIGNS = 1000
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


def read(
    paths: Sequence[Path], better: Iterable[str] | None = (), column: Iterable[str] | None = ()
) -> list[Snapshot]:
    """Each path is a campaign, a folder of campaigns, or a CSV file. See `inputs.load`."""
    directions, roles = columns.directions(better or ()), columns.roles(column or (), columns.WHEN)
    each = list({path.resolve(): path for path in chain(*map(_campaigns_in, paths))}.values())
    _limit(len(each))
    folders = [path for path in each if path.is_dir()]
    if (directions or roles) and len(folders) == len(each):
        log.warning("--better and --column apply only to CSV files.")
    of_folders = iter(list(workers.over(_of_folder, folders, chain(*map(_records, folders)))))
    found = []
    for path in each:
        if path.is_dir():
            found.append(next(of_folders))
            continue
        for part in joined.campaigns(path, roles, directions, alone=len(each) == 1):
            found.append(_snapshot(part.name, path, part.started, part.tables))
            _limit(len(found))
    found = _named_once(found)
    if undated := [x.name for x in found if x.started is None]:
        log.warning(
            "Taken in the order given, as there is no date in %s.", display.listing(undated)
        )
        return found
    return sorted(found, key=lambda x: x.started or pd.Timestamp.min)


def _limit(count: int) -> None:
    if count > MOST_CAMPAIGNS:
        raise HeatsoakError(f"a history takes up to {MOST_CAMPAIGNS:,} campaigns; give the newest")


def _is_campaign(folder: Path) -> bool:
    return (folder / "records").is_dir() or (folder / "manifest.json").is_file()


def _campaigns_in(path: Path) -> list[Path]:
    if not path.exists():
        raise HeatsoakError(f"{path} does not exist; give campaigns' folders or CSV files")
    if not path.is_dir() or _is_campaign(path):
        return [path]
    if not (inside := sorted(filter(_is_campaign, path.iterdir()))):
        raise HeatsoakError(f"{path} is not a campaign, and holds none")
    return inside


def _records(folder: Path) -> Iterator[RecordFile]:
    campaign = Campaign(folder)
    return (campaign.file(key, own[-1]) for key, own in campaign.attempts().items())


def _of_folder(folder: Path) -> Snapshot:
    tables = gather(Campaign(folder))
    first, plan = min(tables.runs["started"].dropna(), default=None), folder / "manifest.json"
    started = pd.Timestamp(first) if first else None
    if not first and plan.exists():  # no job ever ran, and that week must not go unnoticed
        started = pd.Timestamp(plan.stat().st_mtime, unit="s", tz="UTC")
    return _snapshot(folder.resolve().name, folder, started, tables)


def _snapshot(name: str, path: Path, started: pd.Timestamp | None, tables: Tables) -> Snapshot:
    runs = with_ids(tables.runs)
    ok = runs["status"] == "ok"
    lost = runs.loc[~ok & runs["tests_hardware"], _LOST].drop_duplicates()
    placed = runs.loc[ok & (runs["target"] != ""), ["point", "host"]].drop_duplicates()
    return Snapshot(name, path, started, repeats.reduced(tables), lost, placed, tables.devices)


def _named_once(found: list[Snapshot]) -> list[Snapshot]:
    """Drop a campaign that came twice. Tell others of one name apart by their paths."""
    unique: dict[tuple[object, ...], Snapshot] = {}
    for each in found:
        unique.setdefault((each.name, each.started, *each.results["mean"].dropna().round(9)), each)
    uses = Counter(each.name for each in unique.values())
    return [
        replace(x, name=f"{x.name} ({x.path})") if uses[x.name] > 1 else x for x in unique.values()
    ]
