"""Tables as files: Parquet as they are, and CSV that a spreadsheet can safely open."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from heatsoak.store.records import atomic
from heatsoak.tables import frames

_ROWS_AT_ONCE = 50_000
# A spreadsheet runs such a cell as a formula. A leading apostrophe keeps it text.
_FORMULA = re.compile(r"(?![+-]\d+(?:\.\d*)?(?:e[+-]?\d+)?\Z)(?:\s*[=+\-@]|[\t\r])")


def save(
    table: pd.DataFrame, folder: Path, name: str, keys: pd.DataFrame | None = None
) -> list[Path]:
    """With `keys`, each row gets the columns of its run in front. See `frames.keyed`."""
    paths = [folder / f"{name}.parquet", folder / f"{name}.csv"]
    first = next(_pieces(table, keys))
    schema = _schema(first if keys is not None else _with_plain_names(table))
    if keys is not None:
        keys = keys.infer_objects()  # then Arrow copies the text, without Python's lock
    with (
        atomic(paths[0]) as file,
        atomic(paths[1]) as csv,
        pq.ParquetWriter(file, schema, write_statistics=False) as parquet,
    ):
        write_csv(first[:0], csv)
        for piece in _pieces(table, keys):
            rows = pa.Table.from_pandas(piece, schema, preserve_index=False, nthreads=1)
            parquet.write_table(rows)
            # Arrow writes a fleet's rows 15 times as fast as pandas, but would quote the header.
            safe = pa.table([_safe_column(x) for x in rows.columns], rows.column_names)
            pyarrow.csv.write_csv(safe, csv, pyarrow.csv.WriteOptions(include_header=False))
    return paths


def _pieces(table: pd.DataFrame, keys: pd.DataFrame | None) -> Iterator[pd.DataFrame]:
    """At least one. A whole table would take many times the memory once it is text."""
    for start in range(0, len(table) or 1, _ROWS_AT_ONCE):
        piece = table[start : start + _ROWS_AT_ONCE]
        yield _with_plain_names(piece if keys is None else frames.keyed(keys, piece))


def _with_plain_names(table: pd.DataFrame) -> pd.DataFrame:
    """An axis such as `n` has a prefix since some table uses the name. Add it without, if free."""
    plain = {column.removeprefix("param_"): column for column in table.columns}
    return table.assign(**{new: table[old] for new, old in plain.items() if new not in table})


def _schema(table: pd.DataFrame) -> Any:
    schema = pa.Schema.from_pandas(table, preserve_index=False)
    fields = [x.with_type(pa.string()) if pa.types.is_null(x.type) else x for x in schema]
    return pa.schema(fields, schema.metadata)


def _safe_column(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string()):
        return column
    if not (cells := _escaped(column.unique())):
        return column
    return pa.array([cells.get(each, each) for each in column.to_pylist()], column.type)


def write_csv(table: pd.DataFrame, file: IO[Any]) -> None:
    """For a terminal or a pipe, with no quotes but those needed."""
    _safe(table).to_csv(file, index=False, lineterminator="\n")


def _safe(table: pd.DataFrame) -> pd.DataFrame:
    safe = table.copy(deep=False)
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column) and (cells := _escaped(column.unique())):
            safe[name] = column.astype(object).replace(cells)
    return safe.rename(columns=_escaped(table.columns))


def _escaped(values: Any) -> dict[str, str]:
    # pandas does not quote a lone carriage return, after which a spreadsheet starts a new row.
    return {
        text: (f"'{text}" if formula else text).replace("\r", "\n")
        for text in values.tolist()
        if isinstance(text, str) and ((formula := _FORMULA.match(text)) or "\r" in text)
    }
