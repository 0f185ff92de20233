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
from heatsoak.tables.frames import Tables
from heatsoak.verdicts.compare import repeats
from heatsoak.verdicts.csv import columns, joined
from heatsoak.verdicts.history.snapshot import Folder, Snapshot, of_tables

log = logging.getLogger(__name__)
MOST_CAMPAIGNS = 1000
_YEAR_FIRST = r"(\d{4}([._-])\d\d\2\d\d)"
_YEAR_LAST = r"(?<!\d)(\d\d?[._-]\d\d?[._-]\d{4})(?!\d)"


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


def without(tables: Tables, found: list[Snapshot]) -> list[Snapshot]:
    """All but the campaign that these tables are of, under whatever name.

    Rounded figures may be the same in several campaigns, so only the last such one is left out.
    """
    own = repeats.figures(repeats.reduced(tables))
    last = next((x for x in reversed(found) if repeats.figures(x.results) == own), None)
    return [each for each in found if each is not last]


def _in_order(found: list[Snapshot]) -> list[Snapshot]:
    named = _dates_in([x.name for x in found])
    # Without a result, `started` is the time of a file, which copying changes.
    dates = [
        (x.started or date) if len(x.results) else (date or x.started)
        for x, date in zip(found, named, strict=True)
    ]
    known = [date for date in dates if date]
    if len(known) == len(found):
        return _sorted(found, known)
    undated = display.listing([x.name for x, date in zip(found, dates, strict=True) if not date])
    if known != sorted(known):
        raise HeatsoakError(
            f"there is no date in {undated}, and the other campaigns are not in the order of "
            "theirs; add the date, or give the oldest first"
        )
    numbers = [] if known else _numbers_to_sort_by([x.name for x in found])
    order = "of their numbers" if numbers else "given"
    log.warning("Taken in the order %s, as there is no date in %s.", order, undated)
    return _sorted(found, numbers) if numbers else found


def _sorted(found: list[Snapshot], keys: Sequence[object]) -> list[Snapshot]:
    return [x for _, x in sorted(zip(keys, found, strict=True), key=itemgetter(0))]


def _dates_in(names: list[str]) -> list[pd.Timestamp | None]:
    """With the year last, only if all names fit just one order of day and month."""

    def read(pattern: str, form: str) -> "pd.Series[pd.Timestamp]":
        found = pd.Series(names).str.extract(pattern)[0].replace("[._]", "-", regex=True)
        return pd.to_datetime(found, format=form, utc=True, errors="coerce")

    dates = read(_YEAR_FIRST, "%Y-%m-%d")
    year_last = (read(_YEAR_LAST, form) for form in ("%d-%m-%Y", "%m-%d-%Y"))
    fitting = [each for each in year_last if each.notna().all()]
    if dates.isna().all() and len(fitting) == 1:
        dates = fitting[0]
    return [date if pd.notna(date) else None for date in dates]


def _numbers_to_sort_by(names: list[str]) -> list[tuple[int, ...]]:
    """Empty unless they differ in one number, or also in a year, and nobody chose their order.

    A shell puts week-10 before week-2. But one step back may be meant, as from week 52 to week 1.
    """
    parts = zip_longest(*(re.split(r"(\d+)", name) for name in names), fillvalue="")
    differing = [each for each in parts if len(set(each)) > 1]
    years = [each for each in differing if all(re.fullmatch(r"20\d\d", x) for x in each)]
    others = [each for each in differing if each not in years]
    if len(others) > 1 or not all(map(str.isdecimal, chain(*others))):
        return []
    numbers = [tuple(map(int, own)) for own in zip(*years, *others, strict=True)]
    steps_back = sum(a > b for a, b in pairwise(numbers))
    return numbers if steps_back > (0 if names == sorted(names) else 1) else []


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
        # Only the times of the runs show that a campaign under another name is a copy.
        name = "" if each.results["started"].notna().any() else each.name
        first = unique.setdefault((name, each.started, repeats.figures(each.results)), each)
        if first.name != each.name:
            log.warning("Left out %s, which is a copy of %s.", each.name, first.name)
    uses = Counter(each.name for each in unique.values())
    return [
        replace(x, name=f"{x.name} ({x.path})") if uses[x.name] > 1 else x for x in unique.values()
    ]
