"""What nccl-tests and rccl-tests print."""

import re
from dataclasses import dataclass, replace

from heatsoak.errors import HeatsoakError
from heatsoak.store.declaration import Axis, Metric
from heatsoak.store.outcomes import Figure, Scalar
from heatsoak.workloads.collective.operations import bus_factor
from heatsoak.workloads.command.printed_table import Row, figure, unlabelled

METRICS = {
    "bus_bandwidth": Metric("B/s"),
    "bandwidth": Metric("B/s", restates=True),
    "average_bus_bandwidth": Metric("B/s", restates=True),
    "time": Metric("s", "lower", restates=True),
}
AXES = {"size": Axis("B", "larger buffer")}
_START = re.compile(r"nThread \d{1,9} nGpus \d")
_SIDE = r"(?:cpu)?time +algbw +busbw .{0,20}?(?:#wrong|error)"
_HEADING = re.compile(rf"\bsize +count +type\b(.{{0,40}}?)\b({_SIDE}.{{1,80}}?{_SIDE})", re.I)
_FOOTER = re.compile(r"Out of bounds values *: *(\d{1,18}) (OK|FAILED)", re.I)
_NUMBER = r"\d{1,18}(?:\.\d{1,9})?(?:e[+-]\d\d)?"
_AVERAGE = re.compile(rf"Avg bus bandwidth *: *({_NUMBER})(?: *(FAILED)|\s)", re.I)
_RANK = re.compile(r"Rank +\d+ (?:Group +(\d+) )?Pid +\d+ on +(\S+) device(?:.*?\](.*))?", re.I)
_PROGRAM = re.compile(
    r"(?<![a-z])(all_reduce|all_gather|reduce_scatter|alltoallv?|broadcast|reduce|gather|scatter"
    r"|sendrecv|hypercube)_perf"
)
_OTHER_BYTES = ("hypercube", "all_to_allv")
"""Their rates count other bytes than their size."""
_ROW = re.compile(r"^ *(\d{1,18}) +(\d{1,18}) +([a-z]\w{1,12}) (.*)", re.I | re.M)
_DEBUG = re.compile(r"([\w./-]{1,100}):\d+:\d+ \[\d+\] .{0,80}?NCCL [A-Z]{4}.*\n")
_CRASH = re.compile(r"Test (?:NCCL|CUDA|HIP) failure.{0,200}")
_BITS = {"half": 16, "float": 32, "double": 64}
_PRECISE = 1e9
"""Rates are printed in GB/s with two decimals, so smaller ones may be off by more than 0.5%."""


@dataclass
class _Line:
    size: int
    count: int
    dtype: str
    redop: str
    root: int
    cells: dict[str, str]
    """Out of place, by heading."""
    wrong: list[str]
    """The check out of place, and the check in place. Each may be N/A."""


def is_in(text: str) -> bool:
    return bool(_START.search(text) or _HEADING.search(text))


def rows(text: str) -> list[Row]:
    """A row for each size of each run in a log, and one for each run's average."""
    text, found, start = _without_messages(unlabelled(text).expandtabs()), [], 0
    for footer in _FOOTER.finditer(text):
        if not (average := _AVERAGE.search(text, footer.end(), footer.end() + 200)):
            raise _unfinished(text[start:])
        # The line that ends one run names its program, which need not be the next run's.
        own = re.sub(r"test concluded.*", "", text[start : footer.start()])
        found += _run(own, footer, average)
        start = average.end()
    if is_in(text[start:]):
        raise _unfinished(text[start:])
    if not found:
        raise HeatsoakError("the output has no table of nccl-tests")
    return found


def _without_messages(text: str) -> str:
    """With NCCL_DEBUG, a message can follow a cell without a space. It begins with its host's name,
    which may itself begin with a digit, as a container's does."""
    hosts = {host for _, host, _ in _RANK.findall(text)}

    def cell(message: re.Match[str]) -> str:
        word = message[1]
        own = (word[:at] for at in range(len(word)) if word[at:] in hosts)
        return next(own, re.sub(r"[A-Za-z].*", "", word))

    return _DEBUG.sub(cell, text)


def _unfinished(text: str) -> HeatsoakError:
    if crash := _CRASH.search(text):
        return HeatsoakError(f"nccl-tests did not finish: {crash[0]}")
    return HeatsoakError("the output lacks a part of nccl-tests' table, so it may be cut off")


def _run(text: str, footer: re.Match[str], average: re.Match[str]) -> list[Row]:
    headings = list(_HEADING.finditer(text))
    if len(headings) != 1 or len(_START.findall(text)) > 1:
        raise _unfinished(text)
    before, heading = text[: headings[0].start()], headings[0]
    # Sizes too small to share out come to 0 bytes, which measures nothing.
    lines = [_line(row, heading) for row in _ROW.finditer(text, heading.end()) if int(row[1])]
    if not lines:
        raise HeatsoakError("nccl-tests' table has no row above 0 bytes")
    placed = _RANK.findall(before)
    ranks = sum(group == placed[0][0] for group, *_ in placed)
    named = _PROGRAM.findall(before)
    op = named[-1].replace("alltoall", "all_to_all") if named else _op(lines[-1])
    run: dict[str, Scalar] = {"op": op or None, "ranks": ranks or None}
    if (groups := len({group for group, *_ in placed})) > 1:
        run["groups"] = groups
    found = [_row(line, run, op, ranks) for line in lines]

    sizes = f"{min(x.size for x in lines)}..{max(x.size for x in lines)}"
    mean = figure(METRICS, "average_bus_bandwidth", average[1], "1e9")
    found.append(last := Row([mean], run | {"sizes": sizes}))
    if footer[2].upper() == "FAILED":  # older versions do not say at which size
        for row in [last] if any(x.failure for x in found) else found:
            row.mark_wrong("nccl-tests found values out of bounds")
    elif average[2]:
        last.failure = f"nccl-tests failed its average of {average[1]} GB/s, by NCCL_TESTS_MIN_BW"
    for row in found:
        row.hosts = tuple(sorted({host for _, host, _ in placed} - {"localhost"}))
        row.model = ", ".join(sorted({model.strip() for *_, model in placed}))
        row.is_unnamed = not op
        if lines[-1].wrong[0] == "n/a":
            row.warnings.append("nccl-tests did not check its results; run it with -c 1")
        if ranks == 1:
            row.warnings.append("nccl-tests ran with one rank, so no link carried its data")
            row.figures = [x for x in row.figures if not x.metric.endswith("bus_bandwidth")]
    return [row for row in found if row.figures or row.failure]


def _line(row: re.Match[str], heading: re.Match[str]) -> _Line:
    words, names = row[4].lower().split(), heading[2].lower().split()
    # Older versions have no column, or an empty one, for what an operation does not take.
    redop = words.pop(0) if words and words[0].isalpha() else "none"
    root = words.pop(0) if words and "root" in heading[1].lower() else "-1"
    if len(words) < len(names) or not re.fullmatch(r"-?\d{1,9}", root):
        raise _garbled(row)
    cells, checks = dict[str, str](), []
    for name, word in zip(names, words, strict=False):
        if name == "error":  # the largest difference, which rounding can make more than 0
            checks.append(word if word == "n/a" else "0")
        elif not re.fullmatch(f"{_NUMBER}|n/a" if name == "#wrong" else _NUMBER, word):
            raise _garbled(row)
        elif name == "#wrong":
            checks.append(word)
        else:
            cells.setdefault(name, word)
    return _Line(int(row[1]), int(row[2]), row[3].lower(), redop, int(root), cells, checks)


def _garbled(row: re.Match[str]) -> HeatsoakError:
    return HeatsoakError(f"nccl-tests' row for {row[1]} B is cut off or garbled")


def _op(line: _Line) -> str:
    """For older versions, which do not name it. Empty where several operations print such rows."""
    bits = _BITS.get(line.dtype) or int(next(iter(re.findall(r"\d+", line.dtype)), 0))
    shared_out = 8 * line.size != line.count * bits
    if line.root >= 0:
        return "" if shared_out else "broadcast" if line.redop == "none" else "reduce"
    if shared_out and line.redop != "none":
        return "reduce_scatter"
    if line.wrong[0] != "n/a":  # these two have no check in place
        if line.wrong[1] == "n/a":
            return "all_to_all" if shared_out else "sendrecv"
        return "all_gather" if shared_out else "all_reduce"
    return "" if shared_out or line.cells["algbw"] == line.cells["busbw"] else "all_reduce"


def _row(line: _Line, run: dict[str, Scalar], op: str, ranks: int) -> Row:
    def printed(name: str, heading: str, scale: str) -> Figure:
        return figure(METRICS, name, line.cells.get(heading, "0"), scale)

    bus, rate = printed("bus_bandwidth", "busbw", "1e9"), printed("bandwidth", "algbw", "1e9")
    time = printed("time", "time", "1e-6")
    if time.value and (rate.value or 0) < _PRECISE and op not in _OTHER_BYTES:
        rate = replace(rate, value=line.size / time.value, note="")
        if op and ranks:
            bus = replace(bus, value=bus_factor(op, ranks) * line.size / time.value, note="")
    columns: dict[str, Scalar] = run | {"size": line.size, "dtype": line.dtype}
    columns |= {"redop": line.redop} if line.redop != "none" else {}
    columns |= {"root": line.root} if line.root >= 0 else {}
    row = Row([bus, rate, time] if time.value else [bus, rate], columns)
    if count := sum(int(float(x)) for x in line.wrong if x != "n/a"):
        row.mark_wrong(f"nccl-tests found {count} wrong values at {line.size} B", count)
    return row
