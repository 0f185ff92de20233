"""Where a point runs if its workload spans nodes."""

from dataclasses import replace

from heatsoak.errors import HeatsoakError
from heatsoak.plan.placement import Placement
from heatsoak.plan.slurm.cluster import Cluster
from heatsoak.workloads.base import Span


def placed(
    span: Span, group: list[Placement], cluster: Cluster | None, *, optional: bool
) -> list[Placement]:
    """A target's placements, as this span uses them: one for the group, or one for each node."""
    first, count = group[0], span.node_count
    listed = first.settings.nodes if first.settings else None
    if first.unasked_gpus and first.obstacle == first.unasked_gpus:  # no job will be made
        return group if span.by_node or (count == 1 and span.each_alone) else group[:1]
    if span.by_node and len(group) < 2 and not optional:
        raise HeatsoakError("it needs Slurm, and a target that lists two or more `nodes:`")
    if not listed:
        return [_anywhere(first, 1 if span.by_node else count or 1, cluster)]
    if len(group) < (count or 0):
        raise HeatsoakError(f"node_count: {count} is more than the {len(group)} nodes of {listed}")
    if count == 1 and span.each_alone:
        return group
    healthy = tuple(each.node for each in group if not each.obstacle)[:count]
    together = replace(first, nodes=healthy, node_count=max(1, len(healthy)))
    if span.by_node:
        return [
            replace(
                each,
                identity=each.identity | {"among": listed},
                nodes=healthy,
                node_count=together.node_count,
            )
            for each in group
            if each.obstacle or each.node in healthy
        ]
    # The id names the whole list, so that a result stays when one of its nodes is drained.
    identity = first.identity | {"node": None, "among": listed}
    whole = replace(together, identity=identity, node="", obstacle="")
    if len(healthy) == (needed := count or len(group)):
        return [whole]
    example = next(each.obstacle for each in group if each.obstacle)
    obstacle = f"{_too_few(needed, len(healthy))}: {example}"
    asked = replace(whole, nodes=tuple(each.node for each in group), obstacle=obstacle)
    if count or len(healthy) < 2:
        return [asked]
    # The rest of the nodes run as another group, whose result does not stand for all.
    return [replace(whole, identity=identity | {"only": list(healthy)}), asked]


def _anywhere(placement: Placement, count: int, cluster: Cluster | None) -> Placement:
    obstacle, target = placement.obstacle, placement.settings
    if not target and count > 1:
        obstacle = f"it needs {count} nodes, and so Slurm; add --profile slurm"
    elif target and cluster and cluster.visible and (found := len(cluster.usable(target))) < count:
        obstacle = obstacle or _too_few(count, found)
    return replace(placement, node_count=count, obstacle=obstacle)


def _too_few(needed: int, found: int) -> str:
    return f"it needs {needed} node(s), but its target has {found} that can take jobs"
