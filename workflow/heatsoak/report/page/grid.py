"""A table as the page holds it: in columns, which its script sorts, filters and saves as CSV."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from heatsoak.report.section import UNIT_OF_ROW, Table
from heatsoak.tables import display

FIRST_ROWS = 200
"""These are in the HTML too, for print and for a viewer that runs no script."""
_MOST_LETTERS = 10_000  # a list of hosts must stay whole
_LONG = 44


@dataclass
class Column:
    name: str
    kind: str
    """`number`, `text`, `long` for text that must wrap, or `hidden` if it is only for the CSV."""
    unit: str
    texts: list[str]
    """Each distinct one once."""
    codes: list[int]
    """For each row, its place in `texts`."""
    values: str
    """Of a column of numbers: each row's, in base units, with commas between."""


@dataclass
class Grid:
    caption: str
    columns: list[Column]
    count: int
    total: int
    """Larger than `count` if rows were left off the page."""

    @property
    def shown(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "hidden"]

    @property
    def first_rows(self) -> list[tuple[tuple[str, str], ...]]:
        """Each cell's text and its column's kind."""
        cells = ([(x.texts[code], x.kind) for code in x.codes[:FIRST_ROWS]] for x in self.shown)
        return list(zip(*cells, strict=True))

    @property
    def data(self) -> list[dict[str, Any]]:
        return [vars(column) for column in self.columns]


def of(table: Table, most: int) -> Grid:
    """Empty columns are left out."""
    rows = table.rows.head(most)
    columns = [_column(table, rows, str(name), values) for name, values in rows.items()]
    return Grid(table.caption, [x for x in columns if any(x.texts)], len(rows), len(table.rows))


def _column(table: Table, rows: pd.DataFrame, name: str, values: "pd.Series[Any]") -> Column:
    unit, numbers = table.units.get(name), ""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        kind, own = "number", values.astype(float).tolist()
        units = rows["unit"].tolist() if unit == UNIT_OF_ROW else [unit] * len(own)
        codes, texts = pd.factorize(pd.Series(list(map(_number, own, units)), dtype=object))
        numbers = ",".join(map(_value, own))
    else:
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        texts = pd.Index([display.one_line(display.level(x), _MOST_LETTERS) for x in levels])
        kind = "long" if any(len(text) > _LONG for text in texts) else "text"
        if name == "unit" and UNIT_OF_ROW in table.units.values():
            kind = "hidden"
    plain = {None: "", "exact": "", UNIT_OF_ROW: "", display.SHARE: "fraction"}.get(unit, unit)
    return Column(display.words(name), kind, plain or "", list(texts), codes.tolist(), numbers)


def _number(value: float, unit: str | None) -> str:
    if value != value:
        return ""
    if unit == "exact" or (unit is None and value.is_integer()):
        return display.level(value)
    return display.quantity(value, unit or "")


def _value(value: float) -> str:
    if value != value:
        return ""
    return f"{value:.15g}" if value.is_integer() else f"{value:.6g}"
