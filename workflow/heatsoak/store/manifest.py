"""A campaign's manifest: the runs that should be among its records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from heatsoak.store import records
from heatsoak.store.declaration import Declaration
from heatsoak.store.outcomes import Kind, Scalar
from heatsoak.store.repeats import StopRule
from heatsoak.store.summaries import RecordSummary
from heatsoak.store.work import Work


def run_key(point: str, repeat: int) -> str:
    return f"{point}.r{repeat}"


def point_of(key: str) -> str:
    return key.rpartition(".r")[0]


@dataclass(frozen=True)
class ExpectedPoint:
    """A point that an experiment asks for. Two experiments may ask for the same one."""

    experiment: str
    point: str
    workload: str
    params: dict[str, Scalar]
    repeats: int
    optional: bool = False
    target: str = ""
    host: str = ""
    """The host that the point is bound to, if any."""
    obstacle: str = ""
    """Why no job could be submitted for it, such as a drained node."""
    work: Work | None = None
    auto: StopRule | None = None
    """If it is set, `repeats` is the most."""
    element_bytes: int = 0
    """If `size` counts elements but the experiment gave it in bytes: the bytes of one element."""
    kind: Kind = "node"
    """`group` if several nodes give one result."""
    between_nodes: bool = False
    """Whether it measures its node's links. Then a missing run is the node's, and no device's."""


@dataclass(frozen=True)
class Manifest:
    """The latest plan."""

    points: list[ExpectedPoint]
    due: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By `run_key`, the attempt that was last asked for and its job. Older ones are superseded."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The config's sections that only analysis reads."""
    declarations: dict[str, Declaration] = field(default_factory=dict)
    """By workload, for the runs that have no record."""
    format: int = records.FORMAT
    edited: list[str] = field(default_factory=list)
    """The experiments whose `points` are from before an edit, as only others were measured."""

    def run_keys(self, point: ExpectedPoint, newest: Mapping[str, RecordSummary]) -> list[str]:
        """The runs of a point. Under `repeats: auto`, those that it is known to need so far."""

        def current(repeat: int) -> RecordSummary | None:
            last = newest.get(key := run_key(point.point, repeat))
            return last if last and last.attempt >= self.due.get(key, (0,))[0] else None

        repeats = range(1, point.repeats + 1)
        if point.auto:
            repeats = repeats[: point.auto.series(map(current, repeats)).needed]
        return [run_key(point.point, repeat) for repeat in repeats]
