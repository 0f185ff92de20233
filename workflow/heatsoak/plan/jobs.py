"""Pending runs grouped into jobs, with what each asks of Slurm."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ClusterShell.NodeSet import NodeSet

from heatsoak.config.models import Target
from heatsoak.errors import HeatsoakError
from heatsoak.plan.points import RequestedPoint
from heatsoak.plan.slurm.cluster import Cluster
from heatsoak.plan.specs import JOB, Job, Point, Task, digest
from heatsoak.store.campaign import Campaign
from heatsoak.units import show_seconds

_START_S = 60
"""Snakemake's two starts on the node, imports and the idle baseline."""
_SETUP_S = 1
"""A typical run's set-up and verification."""


def expected_s(tasks: list[Task]) -> float:
    points = (task.point for task in tasks)
    return sum(min(x.expected_s, _longest_s(x)) + x.cooldown_s + _SETUP_S for x in points)


def longest_s(tasks: list[Task]) -> float:
    """If every run went on until its timeout."""
    return sum(_longest_s(task.point) + task.point.cooldown_s for task in tasks)


def _longest_s(point: Point) -> float:
    return point.timeout_s * point.executions


def group(
    pending: list[tuple[RequestedPoint, Task]], interval_s: float, cluster: Cluster | None
) -> Iterator[Job]:
    """One job for this host, an experiment on a target, a named node, or nodes that run at once."""
    groups: dict[tuple[object, ...], list[tuple[RequestedPoint, Task]]] = defaultdict(list)
    for requested, task in pending:
        placement = requested.placement
        if placement.settings is None:  # one sampler, idle baseline and GPU context serve them all
            key: tuple[object, ...] = ("local",)
        elif placement.node_count > 1 or (placement.nodes and not placement.node):
            label = f"{placement.target} {placement.node_count} nodes"
            key = (label, bool(placement.node), placement.nodes)
        elif requested.sync_group:
            key = (f"sync {placement.target}",)
        elif placement.node:
            # Targets that name the same node share its job if they ask the same of Slurm.
            key = (placement.node, placement.settings.model_copy(update={"nodes": None}))
        else:
            key = (f"{task.point.experiment} {placement.target}", placement.target)
        if not placement.obstacle:
            groups[key].append((requested, task))
    for (title, *_), members in groups.items():
        requested, name = members[0][0], str(title).strip()
        tasks = [task for _, task in members]
        if requested.placement.settings is None:
            # Experiments stay whole: to go from a GPU's load to a CPU's takes a new worker.
            names = dict.fromkeys(task.point.experiment for task in tasks)
            places = {name: place for place, name in enumerate(names)}
            tasks.sort(key=lambda task: (places[task.point.experiment], task.repeat))
            yield Job(name if len(names) > 1 else next(iter(names)), tasks, interval_s)
        else:
            yield from _slurm_jobs(name, _interleaved(tasks), interval_s, requested, cluster)


def _interleaved(tasks: Iterable[Task]) -> list[Task]:
    """By repeat, so that drift in the machine does not follow the points."""
    return sorted(tasks, key=lambda task: task.repeat)


def name_and_spec(job: Job) -> tuple[str, bytes]:
    spec = JOB.dump_json(job)
    return (
        f"{re.sub(r'[^A-Za-z0-9]+', '-', job.label)[:40].strip('-') or 'job'}-{digest(spec)}",
        spec,
    )


def label_of(name: str) -> str:
    """The part of a job's name that a person can read."""
    return name.rpartition("-")[0]


def job_of_marker(path: Path) -> tuple[Campaign, str] | None:
    """The campaign and the name of the job whose end this file marks, if it is such a file."""
    campaign, name = Campaign(path.parent.parent), path.stem
    is_marker = path == campaign.job_path(name, ".done") and path.with_suffix(".json").exists()
    return (campaign, name) if is_marker else None


def _slurm_jobs(
    label: str,
    tasks: list[Task],
    interval_s: float,
    requested: RequestedPoint,
    cluster: Cluster | None,
) -> Iterator[Job]:
    placement, sync = requested.placement, bool(requested.sync_group)
    target = placement.settings
    assert target
    by_node: dict[str, list[Task]] = defaultdict(list)
    places = {task.point.id: place for place, task in enumerate(tasks) if task.point.auto}
    # The repeats of `repeats: auto` rest on each other, so one job should make all of a point's.
    for task in sorted(tasks, key=lambda task: places.get(task.point.id, -1)):
        by_node[task.point.node].append(task)
    nodes = [node for node in by_node if node] or list(placement.nodes)
    partition = cluster.partition(target, *nodes[:1]) if cluster else target.partition or ""
    known = cluster.partitions if cluster else {}
    limits = [known[name] for name in partition.split(",") if name in known]
    limit_s = min([target.time_limit or math.inf, *(each.time_limit_s for each in limits)])
    memory_mib = math.ceil(target.memory / 2**20) if target.memory else 0
    if cluster and not memory_mib:
        memory_mib = cluster.least_memory_mib(target)
    first = next(iter(by_node.values()))
    longest = max((task.point for task in first), key=lambda point: point.expected_s)
    if longest.expected_s > limit_s:
        raise HeatsoakError(
            f"a run of {longest.experiment} takes {show_seconds(longest.expected_s)}, but a job "
            f"may take only {show_seconds(limit_s)}; shorten it, or change the target's "
            "`partition` or `time_limit`"
        )
    parts = [(part, _minutes(first[part], limit_s)) for part in _fitting(first, limit_s)]
    for part, minutes in parts:
        # Slurm drops a queued job as soon as it can no longer end by its deadline. The parts of
        # a named node's job wait for each other, which must not count.
        running_s = 60 * (sum(each for _, each in parts) if nodes else minutes)
        deadline_s = math.ceil(target.max_wait) + running_s if target.max_wait else 0
        amounts = {"runtime": minutes, "mem_mb": memory_mib, "slurm_partition": partition}
        yield Job(
            label,
            [task for each in by_node.values() for task in _interleaved(each[part])],
            interval_s,
            _resources(target, nodes, len(nodes) or placement.node_count, deadline_s, amounts),
            target.modules,
            tuple(nodes) if sync else (),
            target.launcher if sync else "",
        )


def _minutes(tasks: list[Task], limit_s: float) -> int:
    """The time limit that lets every run reach its own timeout, if Slurm allows as much."""
    worst_s = _START_S + longest_s(tasks)
    return math.ceil(worst_s / 60) if worst_s + 60 <= limit_s else int(limit_s // 60)


def _resources(
    target: Target, nodes: list[str], count: int, deadline_s: int, amounts: Mapping[str, Any]
) -> dict[str, str | int]:
    """A request in the words of Snakemake's Slurm plugin."""
    # The plugin's `gres` refuses types such as a100-80gb, and would replace a --gres of the user's.
    as_gres = not target.gpu_type and not any(x.startswith("--gres=") for x in target.sbatch)
    gpus = f"{target.gpu_type}:{target.gpus}" if target.gpu_type else target.gpus
    extra = {
        "nodelist": NodeSet.fromlist(nodes),
        "reservation": target.reservation,
        "deadline": deadline_s and f"now+{deadline_s}",
        "gpus-per-node": not as_gres and gpus,
    }
    flags = ["--exclusive", *(f"--{key}='{value}'" for key, value in extra.items() if value)]
    flags += map(shlex.quote, target.sbatch)
    gres = as_gres and gpus and f"gpu:{gpus}"
    resources = {
        **amounts,
        "slurm_account": target.account,
        "qos": target.qos,
        "constraint": target.constraint,
        "gres": gres,
        "slurm_extra": " ".join(flags),
        "nodes": count,  # or a partition's MinNodes would add some
        "tasks": not gres and count,  # beside `gres`, the plugin would make it a count per GPU
    }
    # An empty `mpi` keeps the plugin from wrapping the job in a one-task srun, which a site may
    # bind to one core, and inside which a command's own srun would wait for good.
    return {key: value for key, value in resources.items() if value} | {"mpi": ""}


def _fitting(tasks: list[Task], limit_s: float) -> Iterator[slice]:
    """Split only where the runs would not fit the time limit, with half as much again to spare."""
    start, used_s = 0, 0.0
    series_s = defaultdict[str, float](float)
    for task in tasks:
        series_s[task.point.id] += 1.5 * expected_s([task]) if task.point.auto else 0
    for index, task in enumerate(tasks):
        used_s += (needs_s := 1.5 * expected_s([task]))
        rest_s = max(0.0, series_s.pop(task.point.id, 0) - needs_s)
        if used_s + rest_s > limit_s - _START_S / 2 and index > start:
            yield slice(start, index)
            start, used_s = index, needs_s
    yield slice(start, None)
