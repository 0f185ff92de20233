"""Values, lists and host names as the report and the commands write them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import pandas as pd

from heatsoak import units
from heatsoak.config.models import members
from heatsoak.store.declaration import KINDS_OF_WORK

SHARE = "share"
"""The unit of a fraction that is shown in per cent."""
_PREFIXED = {"FLOP/s", "B/s", "W", "J", "Hz", "s", "FLOP/J", "B/J", "J/FLOP", "J/B"}
_HOST = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_UUID_TAIL = re.compile(r"(?<=[0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_SELF_EXPLAINING = {"device", "label", "host", "model", "member", "experiment", *KINDS_OF_WORK}
Row = dict[str, Any]
"""A table's row by column name. Axes add columns, so it has no fixed type."""


def tuples(table: pd.DataFrame, columns: Iterable[str]) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[column].tolist() for column in columns), strict=True)


def rows(table: pd.DataFrame) -> Iterator[Row]:
    columns = list(table.columns)
    return (dict(zip(columns, row, strict=True)) for row in tuples(table, columns))


def takes_prefix(unit: str) -> bool:
    """A user's own unit, such as MB/s, may have a prefix already."""
    return unit in _PREFIXED


def symbol(unit: str) -> str:
    """A unit as people write it. A ratio has the unit 1, which is left out."""
    return {"degC": "°C", "1": ""}.get(unit, unit)


def quantity(value: Any, unit: str = "") -> str:
    """'52.7 TFLOP/s', '1.5 GiB', '81 °C', '82.7%' or '1,520 steps/s'. A missing value is 'n/a'."""
    if pd.isna(value):
        return "n/a"
    if unit == SHARE:
        return percent(value)
    if unit == "B":
        return units.show_bytes(value)
    if unit == "s":
        return units.show_seconds(value)
    if unit == "Hz" and value >= 1e8:
        return f"{value / 1e6:.0f} MHz"
    if takes_prefix(unit):
        return units.show(value, unit)
    return f"{units.show_number(value)} {symbol(unit)}".strip()


def unit_of(metric: str, unit: str) -> str:
    """The unit to show a metric in. Tables store a share as a fraction, with the unit 1."""
    return SHARE if unit == "1" and (SHARE in metric.split("_") or metric == "sustained") else unit


def percent(fraction: float, signed: bool = False) -> str:
    return "n/a" if pd.isna(fraction) else f"{fraction:{'+' if signed else ''}z.1%}"


def title(column: str) -> str:
    """A column's name as the user wrote it: an axis named like a fixed column has a prefix."""
    return "device" if column == "device_name" else column.removeprefix("param_")


def level(value: Any, unit: str = "") -> str:
    """One value of an axis: 4096 rather than 4096.0, and nothing for a missing one."""
    if pd.isna(value):
        return ""
    if unit and isinstance(value, str) and value.isdecimal():  # in a column that also holds 90%
        return quantity(int(value), unit)
    if isinstance(value, Real) and not isinstance(value, bool):
        return quantity(value, unit) if unit else f"{float(value):.15g}"
    return str(value)


def setting(axes: Mapping[Any, Any], axis_units: Mapping[str, str] = {}) -> str:
    """'gpu, size 8192, fp64': a value gets its axis's name unless it is clear without."""
    parts = []
    for axis, value in axes.items():
        name = title(axis)
        if text := level(value, axis_units.get(axis, "")):
            is_word = text[0].isalpha() or name in ("device", "label")
            parts.append(text if is_word and name in _SELF_EXPLAINING else f"{name} {text}")
    return ", ".join(parts)


def aside(text: str, *notes: str) -> str:
    """'text (note; note)', leaving out empty notes."""
    return f"{text} ({'; '.join(filter(None, notes))})" if any(notes) else text


def span(values: "pd.Series[Any]", show: Callable[[Any], str] = level) -> str:
    """'2 to 8', or just '2' if the lowest and the highest value look the same."""
    return " to ".join(dict.fromkeys([show(values.min()), show(values.max())]))


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) +", text.strip())


def short_id(device_id: str) -> str:
    """An id with only the first eight digits of its UUID, if it has one."""
    return _UUID_TAIL.sub("", device_id)


def with_host(device_name: str, host: str) -> str:
    """A campaign of one host leaves it out of its devices' names."""
    return device_name if device_name.startswith(host) else f"{host} {device_name}"


def inner(label: str, experiment: str) -> str:
    """'size 8192', given the label 'dgemm (size 8192)'."""
    return label.removeprefix(experiment)[2:-1]


def run(row: Row) -> str:
    return f"{row['label']}, repeat {row['repeat']} on {row['host']}"


def words(name: str) -> str:
    """A column's or a metric's name for a heading or a label."""
    return title(name).replace("_", " ")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def natural(name: str) -> list[str]:
    """A key that sorts n2 before n10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[str], most: int = 6) -> str:
    """'a, b and c', or 'a, b and 9 more'."""
    found = list(dict.fromkeys(items))
    if len(found) > most:
        found = [*found[: most - 1], f"{len(found) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(found[:-1]), *found[-1:]]))


def host_list(hosts: Iterable[str]) -> str:
    """'nid[001-004,009]', as Slurm takes it. A name that no host can have is left as it is."""
    names = sorted(set(hosts) - {""})
    if len(names) < 2:
        return "".join(names)
    from ClusterShell.NodeSet import NodeSet

    names = sorted({host for name in names for host in members(name)})
    nodes = NodeSet.fromlist(filter(_HOST.fullmatch, names))
    nodes.fold_axis = [-1]  # older versions of Slurm expand one range in a name
    odd = [name for name in names if not _HOST.fullmatch(name)]
    return ",".join(filter(None, [str(nodes), *odd]))


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal or a font would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines whose cells stand in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def one_line(text: object, most: int = 200) -> str:
    line = " ".join(printable(str(text)[: 4 * most]).split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
