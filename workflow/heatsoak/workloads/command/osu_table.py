"""What the OSU Micro-Benchmarks print."""

import re
from dataclasses import replace

from heatsoak.errors import HeatsoakError
from heatsoak.store.declaration import Axis, Metric
from heatsoak.store.outcomes import Scalar
from heatsoak.workloads.command.printed_table import Row, figure, unlabelled

METRICS = {
    "bandwidth": Metric("B/s", resolution=1e4),  # OSU prints two decimals
    "latency": Metric("s", "lower", resolution=1e-8),
    "message_rate": Metric("1/s", restates=True),
}
AXES = {"size": Axis("B", "one message")}
_TITLE = re.compile(r"# *OSU ([^\n]{1,80}?) Test\b.*", re.I)
_NO_TABLE = re.compile("Hello World|Init")
_ANY_RANKS = re.compile(
    r"gather|reduce|scatter|all-?to-?all|barrier|b(road)?cast|collect|exchange|Multi Lat", re.I
)
_LAUNCH = re.compile(
    r"\b(?:mpirun|mpiexec|srun)\b.{0,500}? (?:-np? ?|--ntasks[ =])(\d{1,9}) .{0,500}?osu_"
)
_HEADING = re.compile(r"# *(Size\b|Avg Latency|Overall)", re.I)
# Headings may be only one space apart, and have spaces of their own.
_COLUMN = re.compile(
    r"(?:Transmit )?Size|Iterations|Validation|\w+/s|\w[^()]{0,24}\(.{1,9}?\)", re.I
)
_BY_HEADING = {
    "bandwidth(mb/s)": ("bandwidth", "1e6"),
    "bi-bandwidth(mb/s)": ("bandwidth", "1e6"),
    "mb/s": ("bandwidth", "1e6"),
    "messages/s": ("message_rate", "1"),
    "latency(us)": ("latency", "1e-6"),
    "avglatency(us)": ("latency", "1e-6"),
    "purecomm.(us)": ("latency", "1e-6"),
}
_SETTINGS = {
    "dtype": r"Datatype: (\w+)",
    "source": r"(?:Send Buffer|Rank 0 Memory) on \w+ \((\w+)\)",
    "destination": r"(?:Receive Buffer|Rank 1 Memory) on \w+ \((\w+)\)",
    "pairs": r"pairs: (\d{1,9})",
    "window": r"window size: (\d{1,9})",
    "window_creation": r"Window creation: (\S+)",
    "synchronization": r"Synchronization: (\S+)",
}
_FORMS = {
    "size": r"\d{1,18}",
    "validation": "pass|fail",
    "iterations": r"\d+",
    "transmitsize": r"\d+",
}
_DECIMAL = r"\d{1,18}\.\d{2,9}"
_ROW_START = re.compile(r"(\d{1,18})\s+\d{1,18}\.\d\d")
_CUT_ROW = re.compile(r"[\d.\s]+(p|pa|pas|f|fa|fai|-?nan|inf)?", re.I)
_WRONG = re.compile(r"DATA VALIDATION ERROR.{0,200}", re.I)


def is_in(text: str) -> bool:
    return any(not _NO_TABLE.search(title) for title in _TITLE.findall(text))


def rows(text: str) -> list[Row]:
    """A row for each size of each test in a log."""
    parts = _TITLE.split(unlabelled(text))
    tests = zip(parts[:-1:2], parts[1::2], parts[2::2], strict=True)
    found = [x for test in tests if not _NO_TABLE.search(test[1]) for x in _test(*test)]
    if not found:
        raise HeatsoakError("the output has no table of an OSU benchmark")
    return found


def _test(before: str, title: str, text: str) -> list[Row]:
    settings: dict[str, Scalar] = {"test": title.removeprefix("MPI ")}
    # A collective's time depends on its number of ranks, which only its command line gives.
    if (any_ranks := _ANY_RANKS.search(title)) and (launches := _LAUNCH.findall(before[-4096:])):
        settings["ranks"] = int(launches[-1])
    found, headings, in_table, last_size = list[Row](), list[str](), False, -1
    for line in filter(None, map(str.strip, text.splitlines())):
        if _HEADING.match(line):
            headings = ["".join(x.lower().split()) for x in _COLUMN.findall(line[:1000])]
            in_table, last_size = True, -1
        elif line.startswith("#"):
            settings |= (stated := _settings(line))
            last_size = -1 if "dtype" in stated else last_size
        elif headings and (row := _row(headings, line.lower().split(), settings)):
            if (size := int(row.columns.get("size") or 0)) <= last_size:
                raise HeatsoakError(
                    f"OSU's row '{line:.60}' is out of order, so another program may have printed "
                    "it; give each program its own file"
                )
            found.append(row)
            in_table, last_size = True, size
        elif (in_table and _CUT_ROW.fullmatch(line)) or _goes_on(headings, last_size, line):
            raise HeatsoakError(f"OSU's row '{line:.60}' is cut off or garbled")
        else:
            in_table = False
    if (error := _WRONG.search(text)) and not any(row.failure for row in found):
        found.append(Row([], settings, f"wrong result: OSU printed '{error[0]}'", 1))
    if not found:
        raise HeatsoakError(f"the output has no row of OSU's {title} Test, so it may be cut off")
    if any_ranks and "ranks" not in settings:
        return [replace(row, is_unnamed=True) for row in found]
    return found


def _goes_on(headings: list[str], last_size: int, line: str) -> bool:
    """Whether it begins like the table's next row, unlike another program's table after it."""
    start = _ROW_START.match(line)
    return bool(start and "size" in headings and int(start[1]) > last_size)


def _settings(line: str) -> dict[str, Scalar]:
    stated = {key: x[1] for key, pattern in _SETTINGS.items() if (x := re.search(pattern, line))}
    return {key: int(value) if value.isdecimal() else value for key, value in stated.items()}


def _row(headings: list[str], words: list[str], settings: dict[str, Scalar]) -> Row | None:
    cells = dict(zip(headings, words, strict=False))
    if len(words) != len(headings) or not all(
        re.fullmatch(_FORMS.get(name, _DECIMAL), word) for name, word in cells.items()
    ):
        return None
    known = [(*_BY_HEADING[name], word) for name, word in cells.items() if name in _BY_HEADING]
    if not known:
        raise HeatsoakError(
            f"OSU's columns are {', '.join(headings)}; expected a latency in us or a rate in MB/s"
        )
    figures = [figure(METRICS, name, word, scale) for name, scale, word in known]
    row = Row(figures, settings | ({"size": int(cells["size"])} if "size" in cells else {}))
    if cells.get("validation") == "fail":
        row.mark_wrong(f"OSU's validation failed at {cells.get('size', 0)} B")
    return row
