"""A CSV file as people and spreadsheets save it: its cells as text, and a column as numbers."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from heatsoak.errors import HeatsoakError
from heatsoak.store.text import read_text
from heatsoak.tables import display
from heatsoak.verdicts.metric_names import unit_in

log = logging.getLogger(__name__)
MAX_BYTES = 2**29
_SEPARATORS = ",;\t|"
_BATCH = 50_000  # rows held as lists at once, since lists take ten times the memory of a frame
BLANK = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"}


@dataclass(frozen=True)
class CsvFile:
    path: Path
    separator: str
    cells: pd.DataFrame
    """Text. The index is the line number, and each column is named by its `key`."""
    titles: dict[str, str]
    """By key, as the header has them."""

    def error(self, line: object, problem: str) -> HeatsoakError:
        return HeatsoakError(f"{self.path}:{line}: {problem}")

    def typed(self, numbers: Sequence[str], flags: Sequence[str]) -> pd.DataFrame:
        """The cells, with these columns converted. An absent one is NaN or false."""
        table = self.cells.reindex(columns=self.cells.columns.union([*numbers, *flags], sort=False))
        table = table.assign(**{x: self.numbers(x) for x in numbers if x in self.cells})
        table[flags] = table[flags].isin(["True", "true", "TRUE", "1", "WAHR", "VRAI"])
        return table.reset_index(drop=True)

    def keywords(
        self, column: "pd.Series[str]", known: Mapping[str, Sequence[str]]
    ) -> "pd.Series[str]":
        """Each cell's key in `known`. An unknown word may mean a failure, so it is an error."""
        meant = column.str.lower().map({word: x for x, words in known.items() for word in words})
        if meant.isna().any():
            raise self.error(
                line := meant.index[meant.isna()][0],
                f"{column.name} '{display.one_line(column[line], 40)}' is not one of "
                f"{', '.join(filter(None, known))}; write one of them, or rename the column",
            )
        return meant

    def numbers(self, name: str) -> "pd.Series[float]":
        """A column, read with the one decimal mark that fits all its cells. A blank cell is NaN."""
        cells = self.cells[name]
        texts = cells[~cells.str.lower().isin(BLANK)].str.replace("\u2212", "-")
        point, comma = _numbers(texts, ".", ","), _numbers(texts, ",", ".")
        best = min(point, comma, key=lambda numbers: numbers.isna().sum())
        if best.isna().any():
            line = best.index[best.isna()][0]
            raise self.error(
                line,
                f"{name} '{display.one_line(cells[line], 40)}' is not a number like the others; "
                "write it as 1234.5, without a unit, or leave the cell empty",
            )
        # With commas between cells, the decimal mark is a point. Otherwise 1,234 is ambiguous.
        both = point.notna().all() and comma.notna().all()
        if self.separator != "," and both and (point != comma).any():
            line = point.index[point != comma][0]
            beside_hundreds = (point[point == comma].abs() >= 100).any()  # 1.002 beside 998
            if self.separator == ";" or "," in cells[line] or beside_hundreds:
                raise self.error(
                    line,
                    f"{name} '{cells[line]}' may be {point[line]:g} or {comma[line]:g}; save the "
                    "column with more decimals, or without thousands marks",
                )
        return best.where(np.isfinite(best)).reindex(cells.index)


def _numbers(texts: "pd.Series[str]", mark: str, group: str) -> "pd.Series[float]":
    """NaN where a text is no number with this decimal mark and this one between thousands."""
    whole = rf"[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+|[0-9]+"
    form = rf"[+-]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    plain = texts[texts.str.fullmatch(form)].str.replace(f"[{group}' ]", "", regex=True)
    return plain.str.replace(mark, ".").astype(float).reindex(texts.index)


def read(path: Path, required: Sequence[str]) -> CsvFile:
    """The table below the first line that names the required columns."""
    text = read_text(path, MAX_BYTES)
    lines = io.StringIO(unicodedata.normalize("NFKC", text), newline=None)
    start, separator, titles = _header(lines, path, required)
    header = [key(title) for title in titles]
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise HeatsoakError(f"{path}:{start}: two columns are named {twice[0]}")
    rows, parts = _rows(lines, path, start, separator, titles), []
    while batch := dict(islice(rows, _BATCH)):
        parts.append(pd.DataFrame(list(batch.values()), list(batch), header, dtype=str))
    if not parts:
        raise HeatsoakError(f"{path} has a header and no measurements")
    cells = pd.concat(parts).drop(columns="", errors="ignore")
    # heatsoak's own tables put an apostrophe before a cell that a spreadsheet would run.
    cells = cells.apply(lambda x: x.mask(x.str.match(r"'[=+\-@]"), x.str[1:]))
    return CsvFile(path, separator, cells, dict(zip(header, map(str.strip, titles), strict=True)))


def _rows(
    lines: io.StringIO, path: Path, start: int, separator: str, titles: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each row of measurements with its line number, and with as many cells as the header has."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), start + 1
    header, width, cached_key = [*map(key, titles)], len(titles), cache(key)
    try:
        for row in reader:
            cells, end = [*map(str.strip, row)], start + reader.line_num
            if end > line and "".join(row).partition("\n")[2].count(separator) >= width - 1:
                raise csv.Error(
                    "a quote opens here and is not closed in this row; close or remove it"
                )
            if any(cells[width:]):
                raise csv.Error(
                    "the row has more cells than the header; put quotes around a value that "
                    f"holds a '{separator}'"
                )
            text = "".join(cells)
            alone = len(cells) - cells.count("") == 1
            if alone and any(text.count(other) >= min(width, 4) - 1 for other in _SEPARATORS):
                raise csv.Error(
                    f"the header has {separator!r} between cells, but this row does not"
                )
            if alone and (" " in text or text.startswith("#")):  # one word may be a host
                log.warning("%s:%s: left out the remark '%s'", path, line, display.one_line(text))
            elif text:
                cells = (cells + [""] * width)[:width]
                # Files that were joined repeat the header.
                if cached_key(cells[0]) != header[0] or [*map(key, cells)] != header:
                    yield line, cells
                elif [*map(unit_in, cells)] != [unit_in(title.strip()) for title in titles]:
                    raise csv.Error("this header has another unit than the first; use the same")
            line = end + 1
    except csv.Error as error:
        raise HeatsoakError(f"{path}:{line}: {error}") from error


def key(title: str) -> str:
    """A column's name in lower case, with underscores. 'Value (ms)' is the column value."""
    name = unicodedata.normalize("NFKC", title).strip(" \t\"'#\n").lower()
    return re.sub(r"[\s-]+", "_", re.sub(r"^value\s*[(\[].*", "value", name))


def _header(lines: io.StringIO, path: Path, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns. Titles may stand above it."""
    closest: list[str] = []
    for number, line in enumerate(islice(lines, 100), start=1):
        for separator in _SEPARATORS:
            cells = next(
                csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []
            )
            header = [key(cell) for cell in cells]
            if set(required) <= set(header):
                return number, separator, cells
            closest = max(closest, [name for name in required if name in header], key=len)
    lacking = display.listing(name for name in required if name not in closest)
    raise HeatsoakError(
        f"{path} is not a CSV file of measurements: its header lacks {lacking}. It needs the "
        f"columns {display.listing(required)}. Name a file's own columns like --column "
        "host=node --column value=perf. Save a workbook as CSV, and give logs to `heatsoak "
        "import`"
    )
