"""One model of what the commands that judge have found, and its formats for programs to read."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from xml.etree import ElementTree

from heatsoak import __version__


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    PROMETHEUS = "prometheus"


class Status(StrEnum):
    """What a verdict means for the exit status, in the same words for every command."""

    FAIL = "fail"
    ERROR = "error"
    """It should have been measured and judged, and was not."""
    SKIPPED = "skipped"
    """It has no verdict, and that is not held against it."""
    PASS = "pass"


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing that was checked."""

    check: str
    status: Status
    verdict: str
    """In the command's own words, such as `suspect` or `worse`."""
    host: str = ""
    device: str = ""
    device_id: str = ""
    metric: str = ""
    value: float = math.nan
    limit: float = math.nan
    unit: str = ""
    ratio: float = math.nan
    since: str = ""
    reason: str = ""
    software: bool = False


@dataclass(frozen=True)
class Findings:
    command: str
    ok: bool
    """Whether the command exits 0."""
    summary: str
    entries: list[Entry]
    notes: list[str] = field(default_factory=list)
    further: Mapping[str, str | bool] = field(default_factory=dict)
    """Keys that only this command's JSON has."""

    def text(self, output: Format) -> str:
        writers = {Format.JSON: _json, Format.JUNIT: _junit, Format.PROMETHEUS: _prometheus}
        return writers[output](self)


def _json(found: Findings) -> str:
    head = {"command": found.command, "heatsoak": __version__, "ok": found.ok, **found.further}
    checks = [{key: _or_null(getattr(x, key)) for key in Entry.__slots__} for x in found.entries]
    whole = {**head, "summary": found.summary, "notes": found.notes, "checks": checks}
    return json.dumps(whole, indent=2, allow_nan=False)


def _or_null(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _junit(found: Findings) -> str:
    """A case for each entry, and one for the whole, so that an empty run does not pass."""
    whole = Entry("overall", Status.PASS if found.ok else Status.FAIL, "", reason=found.summary)
    entries = [whole, *_distinct(found.entries)]
    counts = Counter(entry.status for entry in entries)
    totals = {"tests": len(entries), "failures": counts[Status.FAIL]}
    totals |= {"errors": counts[Status.ERROR]}
    title = f"heatsoak {found.command}"
    root = _element(None, "testsuites", name=title, **totals)
    suite = _element(root, "testsuite", name=title, skipped=counts[Status.SKIPPED], **totals)
    for entry in entries:
        name = " ".join(filter(None, [entry.device_id, entry.check, entry.metric]))
        case = _element(suite, "testcase", classname=entry.host or title, name=name)
        message = ": ".join(filter(None, [entry.verdict, entry.reason]))
        if entry.status is not Status.PASS:
            tag = "failure" if entry.status is Status.FAIL else entry.status.value
            _element(case, tag, message=message)
        elif entry.reason:
            _element(case, "system-out").text = _one_line(message)
    _element(suite, "system-out").text = "\n".join(map(_one_line, found.notes))
    ElementTree.indent(root)
    # Only ASCII, so that the text is right under any locale.
    return ElementTree.tostring(root).decode()


def _element(
    parent: ElementTree.Element | None, tag: str, **attributes: object
) -> ElementTree.Element:
    element = ElementTree.Element(tag, {k: _one_line(str(v)) for k, v in attributes.items()})
    if parent is not None:
        parent.append(element)
    return element


def _prometheus(found: Findings) -> str:
    """Without timestamps, which the node exporter's textfile collector refuses."""
    command = _labels(command=found.command)
    rows = []
    for each in _distinct(found.entries):
        device = _labels(host=each.host, device_id=each.device_id)
        rows.append((f"{command},{device},{_labels(check=each.check, metric=each.metric)}", each))
    counts = Counter(entry.status for entry in found.entries)
    lines = [
        *_gauge("ok", "1 if the command exits 0.", [(command, found.ok)]),
        *_gauge(
            "checks",
            "How many checks have each status.",
            ((f"{command},{_labels(status=status)}", counts[status]) for status in Status),
        ),
        *_gauge(
            "check_passed",
            "1 if the check passed, and 0 for any other status.",
            ((key, x.status is Status.PASS) for key, x in rows),
        ),
        *_gauge(
            "check_info",
            "Always 1. The labels give the check's status and verdict.",
            (
                (f"{key},{_labels(status=x.status, verdict=x.verdict, since=x.since)}", 1)
                for key, x in rows
            ),
        ),
        *_gauge(
            "check_value",
            "The result, in the label's unit.",
            ((f"{key},{_labels(unit=x.unit)}", x.value) for key, x in rows),
        ),
        *_gauge(
            "check_limit",
            "The worst result that passes.",
            ((f"{key},{_labels(unit=x.unit)}", x.limit) for key, x in rows),
        ),
        *_gauge("check_ratio", "The result now over before.", ((k, x.ratio) for k, x in rows)),
    ]
    return "\n".join(lines)


def _gauge(name: str, meaning: str, samples: Iterable[tuple[str, float]]) -> list[str]:
    """A value that is missing has no sample."""
    name = f"heatsoak_{name}"
    lines = [f"{name}{{{key}}} {float(value)}" for key, value in samples if math.isfinite(value)]
    return [f"# HELP {name} {meaning}", f"# TYPE {name} gauge", *lines] if lines else []


def _labels(**labels: str) -> str:
    pairs = ((name, json.dumps(_one_line(x), ensure_ascii=False)) for name, x in labels.items())
    return ",".join(f"{name}={quoted}" for name, quoted in pairs)


def _distinct(entries: list[Entry]) -> Iterator[Entry]:
    """Number the entries that share a name, since readers refuse or merge them."""
    seen = Counter[tuple[str, ...]]()
    for entry in entries:
        name = tuple(map(_one_line, (entry.host, entry.device_id, entry.check, entry.metric)))
        seen[name] += 1
        yield entry if seen[name] == 1 else replace(entry, check=f"{entry.check} #{seen[name]}")


def _one_line(text: str) -> str:
    """Neither XML nor Prometheus can hold every control character."""
    return text if text.isprintable() else json.dumps(text)[1:-1]
