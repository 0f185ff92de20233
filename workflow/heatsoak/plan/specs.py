"""A job's frozen spec: all that a compute node needs, so it never reads the live config."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

import heatsoak
from heatsoak import workloads
from heatsoak.plan.conditions import RunConditions
from heatsoak.registry import Plugin
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import run_key
from heatsoak.store.outcomes import Outcome, Scalar
from heatsoak.store.records import Record
from heatsoak.store.repeats import StopRule
from heatsoak.store.work import Files, Work

_SOURCES = (".py", ".cu", ".j2", ".css", ".js")
_CANONICAL = json.JSONEncoder(sort_keys=True)


def digest(data: object) -> str:
    text = data if isinstance(data, bytes) else _CANONICAL.encode(data).encode()
    return hashlib.sha256(text).hexdigest()[:16]


@cache
def code_digest(*, measuring: bool) -> str:
    """A hash of heatsoak's source: of the part that measures, or of the part that analyses."""
    package = Path(heatsoak.__file__).parent
    sources = sorted(path.relative_to(package) for path in package.rglob("*.*"))
    chosen = [
        path
        for path in sources
        if not {"__pycache__", "_project", "cli"}.intersection(path.parts)
        and (path.parts[0] in ("tables", "verdicts", "report")) != measuring
        and path.suffix in _SOURCES
        and not path.name.startswith(".")  # an editor's lock or swap file
    ]
    return digest(b"".join((package / path).read_bytes() for path in chosen))


@dataclass(frozen=True)
class Point:
    """One cell of the matrix on one host or kind of node."""

    id: str
    experiment: str
    workload: dict[str, Any]
    """See `workloads.freeze`."""
    params: dict[str, Scalar]
    expected_s: float
    timeout_s: float
    optional: bool = False
    cooldown_s: float = 0.0
    max_temperature: float | None = None
    executions: int = 1
    """About how often a run executes its workload. `timeout_s` holds for each."""
    counters: str = ""
    """A profiler's group, or `available`. Empty for the run that gives the speed."""
    profiler: str = "likwid"
    target: str = ""
    node: str = ""
    """The only node that may run it, if it is bound to one."""
    gpus: int = 0
    """How many GPUs its target says a node has."""
    work: Work | None = None
    """Its `program` holds the files as the planning host saw them."""
    plugins: tuple[str, ...] = ()
    """The digests of the plug-ins that define its workloads."""
    conditions: RunConditions = field(default_factory=RunConditions)
    node_count: int = 1
    """How many nodes one run spans. If it also has a `node`, each of them has its own point."""
    launcher: str = ""
    """Under Slurm, what starts ranks. Set if the run may leave steps of its own in the job."""
    follows: bool = False
    """Set on the nodes of a run that another node leads."""
    auto: StopRule | None = None
    """Under `repeats: auto`, when a job leaves out the point's remaining tasks."""

    @property
    def between_nodes(self) -> bool:
        """Whether it is one node's part in a run that spans several."""
        return bool(self.node) and self.node_count > 1

    @property
    def launcher_digest(self) -> Files:
        """Empty unless the launcher starts its ranks. Its flags may bind them or pick a network."""
        starts_ranks = self.launcher and workloads.thaw(self.workload).node_span()
        return {"the launcher": digest(self.launcher.split())} if starts_ranks else {}


@dataclass(frozen=True)
class Task:
    """One attempt at a run."""

    point: Point
    repeat: int
    attempt: int

    @property
    def key(self) -> str:
        return run_key(self.point.id, self.repeat)

    @property
    def is_certain(self) -> bool:
        """Otherwise `repeats: auto` may find that it is not needed."""
        return not self.point.auto or self.repeat <= self.point.auto.least

    def record(self, host: str, outcomes: list[Outcome]) -> Record:
        """A record with the fields that the plan knows. The runner adds the rest."""
        point = self.point
        ran: Files = {}
        for outcome in outcomes:
            ran |= outcome.program
        return Record(
            experiment=point.experiment,
            point=point.id,
            workload=point.workload["workload"],
            params=point.params,
            repeat=self.repeat,
            attempt=self.attempt,
            host=host,
            outcomes=outcomes,
            target=point.target,
            declaration=point.conditions.added_to(workloads.thaw(point.workload).declaration()),
            work=point.work and replace(point.work, program=ran),
            planned=(point.work.program if point.work else {}) | point.launcher_digest,
        )


@dataclass(frozen=True)
class _StoredTasks:
    """Tasks as a spec holds them. Each point is stored once, however many repeats it has."""

    points: dict[str, Point]
    runs: list[tuple[str, int, int]]
    """A point's id, a repeat and an attempt."""


_STORED_TASKS = TypeAdapter(_StoredTasks)


def _pack(tasks: list[Task]) -> _StoredTasks:
    points = {task.point.id: task.point for task in tasks}
    return _StoredTasks(points, [(task.point.id, task.repeat, task.attempt) for task in tasks])


def _unpack(data: object) -> list[Task]:
    stored = _STORED_TASKS.validate_python(data)
    return [Task(stored.points[point], repeat, attempt) for point, repeat, attempt in stored.runs]


@dataclass(frozen=True)
class Job:
    """Runs that are made one after another in one allocation."""

    label: str
    tasks: Annotated[list[Task], PlainValidator(_unpack), PlainSerializer(_pack)]
    interval_s: float
    resources: dict[str, str | int] = field(default_factory=dict)
    """What Snakemake's Slurm plugin asks for."""
    modules: tuple[str, ...] = ()
    ranks: tuple[str, ...] = ()
    """Its nodes, if each has its own points. Each has the same runs in `tasks`, in order."""
    launcher: str = ""
    plugins: tuple[Plugin, ...] = ()
    code: str = field(default_factory=lambda: code_digest(measuring=True))

    @property
    def spans(self) -> bool:
        """Whether each of its runs takes all of several nodes."""
        return any(task.point.node_count > 1 for task in self.tasks[:1])

    @property
    def node_count(self) -> int:
        return self.tasks[0].point.node_count if self.spans else max(1, len(self.ranks))


JOB = TypeAdapter(Job)


def read_job(campaign: Campaign, name: str) -> Job | None:
    """None if its spec was deleted, or is another version's."""
    try:
        return JOB.validate_json(campaign.job_path(name, ".json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None
