"""The campaigns that were given, each once and in the order of time."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, pairwise, zip_longest
from operator import itemgetter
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
    return _in_order(_named_once(found))


def _in_order(found: list[Snapshot]) -> list[Snapshot]:
    dates = [x.started or _date_in(x.name) for x in found]
    known = [date for date in dates if date]
    if len(known) == len(found):
        return [x for _, x in sorted(zip(known, found, strict=True), key=itemgetter(0))]
    undated = display.listing([x.name for x, date in zip(found, dates, strict=True) if not date])
    if known != sorted(known):
        raise HeatsoakError(
            f"there is no date in {undated}, and the other campaigns are not in the order of "
            "theirs; add the date, or give the oldest first"
        )
    by_number = not known and _numbered_out_of_order([x.name for x in found])
    order = "of their numbers" if by_number else "given"
    log.warning("Taken in the order %s, as there is no date in %s.", order, undated)
    return sorted(found, key=lambda x: display.natural(x.name)) if by_number else found


def _date_in(name: str) -> pd.Timestamp | None:
    dated = re.search(r"\d{4}-\d\d-\d\d", name)
    date = pd.to_datetime(dated[0], utc=True, errors="coerce") if dated else pd.NaT
    return date if pd.notna(date) else None


def _numbered_out_of_order(names: list[str]) -> bool:
    """Whether they differ in one number, and nobody chose their order.

    A shell puts week-10 before week-2. But one step back may be meant, as from week 52 to week 1.
    """
    parts = zip_longest(*(re.split(r"(\d+)", name) for name in names), fillvalue="")
    differing = [each for each in parts if len(set(each)) > 1]
    if len(differing) != 1 or not all(map(str.isdecimal, differing[0])):
        return False
    steps_back = sum(int(a) > int(b) for a, b in pairwise(differing[0]))
    return steps_back > (0 if names == sorted(names) else 1)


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
