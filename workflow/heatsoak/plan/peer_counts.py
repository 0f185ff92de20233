"""Which experiments `accept` will be unable to judge, as far as a plan can tell."""

from collections import Counter, defaultdict

from heatsoak import workloads
from heatsoak.config.acceptance import Accept
from heatsoak.devices import gpus
from heatsoak.plan.points import RequestedPoint
from heatsoak.plan.specs import Point
from heatsoak.store.outcomes import device_of


def unjudged(requested: list[RequestedPoint], rules: Accept) -> list[str]:
    """A sentence for the experiments that have no peak, no floor and too few devices."""
    devices: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    by_peak: dict[object, bool] = {}
    for each in requested:
        point, placement = each.point, each.placement
        has_floor = any(floor.experiment in (None, point.experiment) for floor in rules.floors)
        if has_floor or point.counters or not point.params:  # the last two test no device
            continue
        if "gpu" in point.params.values():
            work = (point.experiment, *point.params.values())
            if work not in by_peak:
                by_peak[work] = _has_a_peak(point)
            if by_peak[work]:
                continue
        kind = device_of(point.params)
        count = 1
        if "gpu" in point.params.values():  # under any key, not only `device`
            count = max(1, point.gpus if placement.settings else len(gpus.attached()))
        devices[point.experiment, kind][placement.target, placement.node] = count
    names = dict.fromkeys(x for (x, _), own in devices.items() if own.total() < rules.min_peers)
    if not names:
        return []
    return [
        f"`heatsoak accept` may not judge {', '.join(names)}: it needs {rules.min_peers} "
        "devices of one model, a floor under `accept:`, or a GPU's known peak."
    ]


def _has_a_peak(point: Point) -> bool:
    """Whether it comes so close to a GPU's peak that the peak judges it."""
    size, declared = point.params.get("size"), workloads.thaw(point.workload).declaration()
    judged = (each.near_ceiling for each in declared.metrics.values() if each.near_ceiling)
    return any(not isinstance(size, int) or size in sizes for sizes in judged)
