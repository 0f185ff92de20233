"""The campaigns that were given, each once and in the order of time."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pandas as pd

from heatsoak.errors import HeatsoakError
from heatsoak.tables import display, workers
from heatsoak.verdicts.csv import columns, joined
from heatsoak.verdicts.history.snapshot import Folder, Snapshot, of_tables

log = logging.getLogger(__name__)
MOST_CAMPAIGNS = 1000


def read(
    paths: Sequence[Path], better: Iterable[str] | None = (), column: Iterable[str] | None = ()
) -> list[Snapshot]:
    """Each path is a campaign, a folder of campaigns, or a CSV file. See `inputs.load`."""
    directions, roles = columns.directions(better or ()), columns.roles(column or (), columns.WHEN)
    each = list({path.resolve(): path for path in chain(*map(_campaigns_in, paths))}.values())
    _limit(len(each))
    folders = [Folder(path) for path in each if path.is_dir()]
    if (directions or roles) and len(folders) == len(each):
        log.warning("--better and --column apply only to CSV files.")
    known = {folder.path: kept for folder in folders if (kept := folder.cached())}
    unread = [folder for folder in folders if folder.path not in known]
    files = (file for folder in unread for file in folder.files)
    known |= {made.path: made for made in workers.over(Folder.read, unread, files)}
    found = []
    for path in each:
        if path in known:
            found.append(known[path])
            continue
        for part in joined.campaigns(path, roles, directions, alone=len(each) == 1):
            found.append(of_tables(part.name, path, part.started, part.tables))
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


def _named_once(found: list[Snapshot]) -> list[Snapshot]:
    """Drop a campaign that came twice. Tell others of one name apart by their paths."""
    unique: dict[tuple[object, ...], Snapshot] = {}
    for each in found:
        unique.setdefault((each.name, each.started, *each.results["mean"].dropna().round(9)), each)
    uses = Counter(each.name for each in unique.values())
    return [
        replace(x, name=f"{x.name} ({x.path})") if uses[x.name] > 1 else x for x in unique.values()
    ]
