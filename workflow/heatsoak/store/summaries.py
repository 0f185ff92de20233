"""What planning and progress know of a record without reading it again."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import TypeAdapter

from heatsoak.store.outcomes import Status
from heatsoak.store.records import Record
from heatsoak.store.software import Software
from heatsoak.store.work import Files

_WORST_FIRST: tuple[Status, ...] = ("failed", "not_measured", "skipped", "ok")


class MainFigure(NamedTuple):
    """A run's first metric, over all its devices. Under `together`, its first member's."""

    metric: str
    unit: str
    lowest: float
    highest: float

    @classmethod
    def of(cls, record: Record) -> "MainFigure | None":
        found = [
            (each.columns.get("member"), x.metric, x.unit, x.value)
            for each in record.outcomes
            for x in each.figures
            if each.status == "ok" and x.value is not None and math.isfinite(x.value)
        ]
        if not found:
            return None
        member, metric, unit, _ = found[0]
        values = [value for *what, _, value in found if what == [member, metric]]
        return cls(metric, unit, min(values), max(values))


class RecordSummary(NamedTuple):
    """What planning and progress need to know of a record."""

    attempt: int
    status: Status
    needs: str
    host: str
    started: float
    software: Software
    planned: Files
    elapsed_s: float
    case: str
    """The work that was asked for, whatever the node made of it. Empty if it is not known."""
    figure: MainFigure | None
    reason: str
    """Why it has its status, unless that is ok."""
    precision: float | None = None
    damaged: bool = False

    @classmethod
    def of(cls, record: Record) -> "RecordSummary":
        worst = min(record.outcomes, key=lambda each: _WORST_FIRST.index(each.status))
        started, ended = record.started, record.ended
        return cls(
            record.attempt,
            worst.status,
            max(each.needs for each in record.outcomes),
            record.host,
            started.timestamp() if started else 0.0,
            Software.of(record.facts, record.work.program if record.work else {}),
            record.planned,
            (ended - started).total_seconds() if started and ended else 0.0,
            record.work.case({}) if record.work else "",
            MainFigure.of(record),
            worst.reason,
            record.precision,
        )


class RecordFile(NamedTuple):
    """A record as it is on disk. Unlike the modification time, ctime cannot be set back."""

    key: str
    attempt: int
    size: int
    ctime_ns: int


SUMMARIES = TypeAdapter(list[tuple[RecordFile, RecordSummary]])
SUMMARIES_NAME = "summaries.json"
"""The member of a job's tables that says which records they were made from."""


def outdated(repeats: Mapping[str, RecordSummary]) -> dict[str, str]:
    """The runs of a point whose software differs from their host's newest run, and how."""
    newest = {each.host: each for each in sorted(repeats.values(), key=lambda each: each.started)}
    changes = {key: x.software.change_to(newest[x.host].software) for key, x in repeats.items()}
    return {key: change for key, change in changes.items() if change}
