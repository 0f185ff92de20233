"""What HPL prints, in the builds of Netlib, Intel, AMD and NVIDIA."""

import re

from heatsoak.errors import HeatsoakError
from heatsoak.store.declaration import Axis, Metric
from heatsoak.store.outcomes import Scalar
from heatsoak.workloads.command.printed_table import Row, figure, unlabelled

METRICS = {"flops": Metric("FLOP/s"), "time": Metric("s", "lower", restates=True)}
AXES = {"size": Axis(meaning="order of the matrix")}
_BANNER = re.compile(r"HPLinpack \d|HPL-NVIDIA \d", re.I)
_HEADING = re.compile(r"T/V\s{1,40}N\s{1,40}NB\s", re.I)
_WHOLE, _NUMBER = r"[ \t]+(\d{1,12})", r"[ \t]+(\d{1,18}(?:\.\d{1,9})?(?:e[+-]\d\d)?)"
_ROW = re.compile(rf"^[ \t]*(W[RC]\w{{0,12}}){_WHOLE * 4}{_NUMBER * 2}(?!\S)", re.I | re.M)
_RESIDUAL = re.compile(r"= {0,40}(\S{1,40}) {1,40}\.{6} {1,40}(PASSED|FAILED)", re.I)
_STARTED = re.compile(r"start time.{0,60}", re.I)
_COUNT = r"(\d{1,9}) tests "


def is_in(text: str) -> bool:
    return bool(_BANNER.search(text) or _HEADING.search(text))


def rows(text: str) -> list[Row]:
    """A row for each system that was solved. A log may hold several starts of HPL."""
    before, *starts = _BANNER.split(unlabelled(text))
    found = _solved(before) if _HEADING.search(before) else []
    for start in starts:
        own = _solved(start)
        if not any(row.failure for row in own):
            own += _check_summary(start, len(own))
        found += own
    if not found:
        raise HeatsoakError("the output has no result of HPL; HPL.dat must send it to stdout (6)")
    return found


def _solved(text: str) -> list[Row]:
    matches, found = list(_ROW.finditer(text)), {}
    unchecked = re.search(_COUNT + "completed without checking", text, re.I)
    for match, end in zip(matches, [*(x.start() for x in matches[1:]), len(text)], strict=False):
        variant, order, block, p, q, seconds, gflops = match.groups()
        columns: dict[str, Scalar] = {"size": int(order), "block": int(block)}
        columns |= {"grid": f"{p}x{q}", "algorithm": variant.upper()}
        figures = [("flops", gflops, "1e9"), ("time", seconds, "1")]
        row = Row([figure(METRICS, *each) for each in figures], columns)
        residuals = _RESIDUAL.findall(text, match.end(), end)
        if failed := [x for x, word in residuals if word.upper() == "FAILED" or "nan" in x.lower()]:
            row.mark_wrong(f"HPL's residual check failed with {failed[0]} at N = {order}")
        elif unchecked:
            row.warnings.append("HPL did not check its result; set a threshold above 0 in HPL.dat")
        elif not residuals:
            raise _cut_off(f"HPL's residual check for N = {order}")
        # A result that a log repeats, with its start time, was measured only once.
        started = _STARTED.search(text, match.end(), end)
        found[(match[0], started[0]) if started else match.start()] = row
    if len(_HEADING.findall(text)) > len(matches):
        raise _cut_off("a row under HPL's heading")
    return list(found.values())


def _check_summary(text: str, solved: int) -> list[Row]:
    """A failed row if HPL skipped a test, as it does when memory is short. It still exits 0."""
    skipped = re.search(_COUNT + "skipped because", text, re.I)
    cause = re.search(r">>> (.{1,200}?) <<<", text)
    detail = f": {cause[1]}" if cause else ""
    if not skipped:
        raise HeatsoakError(f"HPL did not finish{detail or ', so the output may be cut off'}")
    completed = re.findall(_COUNT + "completed", text[: skipped.start()], re.I)
    if sum(map(int, completed)) > len(_ROW.findall(text)) or not (solved or int(skipped[1])):
        raise _cut_off("a row for each of HPL's tests")
    failure = f"HPL skipped {skipped[1]} of its tests{detail}"
    return [Row([], failure=failure)] if int(skipped[1]) else []


def _cut_off(what: str) -> HeatsoakError:
    return HeatsoakError(f"the output lacks {what}, so it may be cut off")
