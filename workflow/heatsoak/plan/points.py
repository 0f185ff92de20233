"""Experiments on targets as points, each with an id that hashes all that decides its result."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from heatsoak import workloads
from heatsoak.config import sbatch_flags
from heatsoak.config.models import Config, hosts
from heatsoak.config.validation import ConfigValue
from heatsoak.config.yaml_source import ConfigError
from heatsoak.devices import gpus
from heatsoak.errors import HeatsoakError, suggest
from heatsoak.host.cpus import Topology, format_list
from heatsoak.host.fingerprint import hostname
from heatsoak.host.program_files import Search
from heatsoak.plan import spans
from heatsoak.plan.axes import MOST_POINTS
from heatsoak.plan.matrix import Cell, Experiment, default_keys
from heatsoak.plan.placement import Placement
from heatsoak.plan.slurm.cluster import Cluster, Node
from heatsoak.plan.specs import Point, digest
from heatsoak.store import work
from heatsoak.store.outcomes import Scalar
from heatsoak.workloads.base import UserProgram

log = logging.getLogger(__name__)
MOST_RUNS = 10_000_000
_TYPICAL_GROUPS = 25
"""An estimate of a CPU's likwid groups. Only the node knows the real number."""


@dataclass(frozen=True)
class RequestedPoint:
    """A point as one experiment asks for it."""

    point: Point
    placement: Placement
    repeats: int
    sync_group: str
    """The same for points that begin together on different nodes. Otherwise empty."""
    element_bytes: int = 0
    """See `ExpectedPoint.element_bytes`."""


def this_host() -> Placement:
    found, masks = gpus.attached(), gpus.masks().values()
    identity = {
        "host": hostname(),
        "cpus": format_list(Topology().allowed),
        "gpus": [found, *(masks or [None])] if found else None,
    }
    return Placement(identity, bool(found) and {"", "-1"}.isdisjoint(masks))


def placements(config: Config, name: str, cluster: Cluster | None) -> list[Placement]:
    """A target's placements. Without a cluster to ask, its nodes are taken to be healthy."""
    target = config.target(name)

    def error(key: str, message: str) -> ConfigError:
        return ConfigError(config.where(name, key) or (), message)

    known = cluster.partitions if cluster else {}
    if known and (unknown := {*(target.partition or "").split(",")} - {"", *known}):
        partition = unknown.pop()
        hint = suggest(partition, known)
        raise error("partition", f"Slurm has no partition '{partition}'; {hint}")
    if target.gpu_type and not target.gpus:
        raise error("gpu_type", "needs `gpus:`, the number on each node")
    usable = cluster.usable(target) if cluster and not config.where(name, "gpus") else []
    _warn_of_unasked_gpus(name, usable)
    if cluster and not cluster.visible:
        _check_hidden_target(config, name)
    shared: dict[str, Any] = {"modules": target.modules, "gpus": target.gpus}
    shared |= {"gpu_type": target.gpu_type} if target.gpu_type else {}
    if flags := sbatch_flags.affecting_results(target.sbatch):
        shared["sbatch"] = flags
    base = Placement(shared, target.gpus > 0, name, target)
    if not target.nodes:
        obstacle = cluster.obstacle_for_any_node(target) if cluster else ""
        identity = shared | {"partition": target.partition, "constraint": target.constraint}
        reason = _unasked(name, usable)
        return [replace(base, identity=identity, obstacle=obstacle, unasked_gpus=reason)]
    if target.nodes != "all":
        nodes = hosts(target.nodes)
    elif not (cluster and cluster.visible):
        advice = "plan on a login node, or list the nodes if the site's PrivateData hides them"
        raise error("nodes", f"`all` needs `scontrol show nodes`; {advice}")
    elif target.reservation and target.reservation not in cluster.reservations:
        hint = suggest(target.reservation, cluster.reservations)
        raise error("reservation", f"Slurm has no reservation '{target.reservation}'; {hint}")
    elif not (nodes := [node.name for node in cluster.members(target)]):
        raise error("nodes", "no node matches the partition, reservation and constraint")
    unasked = {node.name: _unasked(name, [node]) for node in usable}
    return [
        replace(
            base,
            identity=shared | {"node": node},
            node=node,
            obstacle=cluster.obstacle(target, node) if cluster else "",
            unasked_gpus=unasked.get(node, ""),
        )
        for node in nodes
    ]


def _unasked(name: str, nodes: list[Node]) -> str:
    """The reason for `Placement.unasked_gpus`. Empty unless each of these nodes has GPUs."""
    if not (least := min((node.gpus.total() for node in nodes), default=0)):
        return ""
    return (
        f"the node has {least} GPU(s), but its job asks for none; set `gpus: {least}` under "
        f"`{name or 'slurm'}`, or `gpus: 0` to measure only CPUs"
    )


def _warn_of_unasked_gpus(name: str, nodes: list[Node]) -> None:
    """Otherwise optional experiments would pass without touching a GPU."""
    if most := max((node.gpus.total() for node in nodes), default=0):
        owner = f"target {name}" if name else "this partition"
        log.warning(
            f"The nodes of {owner} have up to {most} GPUs, but Slurm may show a job none unless it "
            f"asks. Set `gpus: {most}` under `{name or 'slurm'}`, or `gpus: 0` to measure only "
            "CPUs."
        )


def _check_hidden_target(config: Config, name: str) -> None:
    """Slurm's defaults could leave a node's GPUs, and most of its memory, untested."""
    if unset := [key for key in ("gpus", "memory") if not config.where(name, key)]:
        keys = " and ".join(f"`{key}:`" for key in unset)
        raise ConfigError(
            ("targets", name) if name else ("slurm",),
            "Slurm hides its nodes or partitions (PrivateData), so heatsoak cannot tell what a "
            f"node has; set {keys}",
        )


def expand(
    config: Config,
    slurm: bool,
    cluster: Cluster | None = None,
    searches: dict[str, Search] | None = None,
) -> list[RequestedPoint]:
    """A missing file is an error, unless `searches` is given. That gets each experiment's files."""
    if not config.experiments:
        raise ConfigError(("experiments",), "there are none; add one, as `NAME: {workload: ...}`")
    defaults = ConfigValue(config.defaults, ("defaults",)).entries(default_keys())
    found = {x: placements(config, x, cluster) for x in config.targets or [""]} if slurm else {}
    local = [this_host()]
    asked: list[tuple[Experiment, list[Placement]]] = []
    points = runs = 0
    for name, entry in config.experiments.items():
        experiment = Experiment(name, entry, defaults, config.site_commands)
        targets = experiment.targets(list(config.targets)) or [""]
        for group in [found[target] for target in targets] if slurm else [local]:
            asked.append((experiment, group))
            size = experiment.size(group[0].has_gpus) * len(group)
            points, runs = points + size, runs + size * experiment.options.most_repeats
        if points > MOST_POINTS or runs > MOST_RUNS:
            raise experiment.entry.error(
                f"this brings the plan to {points:,} points and {runs:,} runs; the limits are "
                f"{MOST_POINTS:,} (a million) and {MOST_RUNS:,}. Shorten a list, or split it"
            )
    requested = list[RequestedPoint]()
    for experiment, group in asked:
        search = Search() if searches is None else searches.setdefault(experiment.name, Search())
        add = partial(_points, experiment, config.sampling.interval, search, cluster)
        requested += add(cells := list(experiment.cells(group[0].has_gpus)), group)
        # `device: all` also covers GPUs that no job will see. Their runs stay unmeasured.
        if blocked := [_blocked(each) for each in group if each.unasked_gpus]:
            made = {repr(cell) for cell in cells}
            requested += add([x for x in experiment.cells(True) if repr(x) not in made], blocked)
        if searches is None:
            require_files(experiment.name, search)
    with_points = {each.point.experiment for each in requested}
    if empty := next((each for each, _ in asked if each.name not in with_points), None):
        raise ConfigError(empty.where("exclude"), "this excludes every point; remove a rule")
    return requested


def require_files(experiment: str, search: Search) -> None:
    if search.missing:
        raise ConfigError(
            ("experiments", experiment),
            f"cannot read {min(search.missing)}: No such file or directory (paths start from the "
            "project's folder). If a rule of your Snakefile makes it, snakemake runs that first",
        )


def _blocked(placement: Placement) -> Placement:
    identity = placement.identity | {"gpus": None}
    return replace(placement, identity=identity, obstacle=placement.unasked_gpus)


def _points(
    experiment: Experiment,
    interval_s: float,
    search: Search,
    cluster: Cluster | None,
    cells: list[Cell],
    group: list[Placement],
) -> Iterator[RequestedPoint]:
    options, settings = experiment.options, group[0].settings
    plugins = tuple(sorted(plugin.digest for plugin in experiment.plugins))
    seen: dict[str, list[str]] = {}
    in_bytes = any(cell.workload.size_in_bytes for cell in cells)
    for cell in cells:
        workload, span = cell.workload, cell.workload.node_span()
        if span and cell.counters:
            if experiment.where("counters")[0] == "defaults":
                continue
            raise ConfigError(experiment.where("counters"), "ranks cannot be profiled; remove this")
        # The nodes of a span always begin together.
        sync_nodes = settings.nodes if settings and options.sync and not span else None
        if settings and options.sync and not span and not sync_nodes:
            raise ConfigError(experiment.where("sync"), "needs a target that lists its `nodes:`")
        try:
            places = (
                spans.placed(span, group, cluster, optional=options.optional) if span else group
            )
            parameters, program = workload.identity(), workload.program(search)
        except HeatsoakError as error:
            raise experiment.entry.error(str(error)) from error
        extras = {
            "counters": cell.counters and [options.profiler, cell.counters],
            "cooldown": options.cooldown,
            "max_temperature": options.max_temperature,
            "sync": sync_nodes,
            "plugins": plugins,
            "conditions": cell.conditions.columns(),
        }
        # Settings that are off stay out, so that a new one leaves earlier ids as they are.
        work_id = digest([parameters, interval_s, {k: v for k, v in extras.items() if v}])
        if work_id in seen:
            if seen[work_id] != workload.secrets():
                raise experiment.entry.error(
                    "two points differ only in a value whose name marks it as a secret, which is "
                    "never stored; give one value, or rename it"
                )
            continue
        seen[work_id] = workload.secrets()
        counters = {"counters": cell.counters} if cell.counters else {}
        params = workload.params() | cell.conditions.columns() | counters
        unstated = workload.unstated()
        stated = {key: value for key, value in params.items() if key not in unstated}
        conditions = work.conditions(
            sync=bool(sync_nodes),
            cooldown_s=options.cooldown,
            max_temperature=options.max_temperature,
            counters=cell.counters,
            profiler=options.profiler,
        )
        if plugins:  # another version of a plug-in does other work
            conditions["plugins"] = " ".join(plugins)
        asked = work.Work(workload.name, stated, workload.version, conditions, program)
        frozen, slug = workloads.freeze(workload), _slug(workload.name, params)
        every_group = (cell.counters, options.profiler) == ("available", "likwid")
        executions = _TYPICAL_GROUPS if every_group else 1
        timed = workload.across(places[0].node_count)
        together = sync_nodes or (span and span.by_node and places[0].node_count > 1)
        sync_group = digest([work_id, group[0].target]) if span else work_id
        launcher = ""
        if settings and (span or (not sync_nodes and isinstance(workload, UserProgram))):
            launcher = settings.launcher
        for placement in places:
            point = Point(
                id=f"{slug}-{digest([work_id, placement.identity])}",
                experiment=experiment.name,
                workload=frozen,
                params=params,
                expected_s=timed.expected_s() * executions,
                timeout_s=options.timeout or timed.timeout_s(),
                optional=options.optional,
                cooldown_s=options.cooldown,
                max_temperature=options.max_temperature,
                executions=executions,
                counters=cell.counters,
                profiler=options.profiler,
                target=placement.target,
                node=placement.node,
                gpus=settings.gpus if settings else 0,
                work=asked,
                plugins=plugins,
                conditions=cell.conditions,
                node_count=placement.node_count,
                launcher=launcher,
                auto=options.stop_rule,
            )
            sync_group = sync_group if together else ""
            element_bytes = workload.bytes_per_element if in_bytes else 0
            yield RequestedPoint(point, placement, options.most_repeats, sync_group, element_bytes)


def _slug(workload: str, params: dict[str, Scalar]) -> str:
    shown = map(params.get, ("device", "kernel", "src", "dst", "dtype", "size", "counters"))
    words = " ".join(str(each) for each in (workload, *shown) if each is not None)
    return re.sub(r"[^a-z0-9]+", "-", words.lower())[:60].strip("-")
