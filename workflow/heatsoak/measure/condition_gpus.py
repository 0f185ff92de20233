"""The GPUs that a run's power limit and clock apply to."""

import os
from collections.abc import Iterator

from heatsoak import workloads
from heatsoak.devices.gpus import has_mask
from heatsoak.host.changes import Unmet
from heatsoak.measure.messages import LaneResult
from heatsoak.plan.specs import Point
from heatsoak.sampling.sensors import nvidia
from heatsoak.store.facts import Facts, HostFacts
from heatsoak.store.outcomes import kind_of
from heatsoak.workloads.base import UserProgram, Workload


def members(point: Point) -> list[Workload]:
    workload = workloads.thaw(point.workload)
    return getattr(workload, "members", [workload])


def among(facts: HostFacts) -> set[str]:
    return {x for x in facts if (own := Facts.of(facts, x)).kind == "gpu" and not own.parent}


def loaded(point: Point, lanes: list[LaneResult], facts: HostFacts) -> list[str]:
    gpus = {lane.outcome.device_id for lane in lanes if lane.outcome.on_gpu}
    gpus.update(*(lane.peers for lane in lanes), _seen_by_processes(point, facts))
    if not gpus:
        raise Unmet("the run loads no GPU")
    for gpu in gpus:
        if gpu not in facts:
            raise Unmet(f"no sensor reads {gpu}")
        own = Facts.of(facts, gpu)
        if own.parent or own.mig:
            raise Unmet(f"{gpu} is shared through MIG")
        if own.is_partition:
            raise Unmet(f"{gpu} is a partition, so its settings would apply to other partitions")
    return sorted(gpus)


def with_power_limit(gpu: str, facts: HostFacts) -> str:
    """The GPU through which this one's limit is set. An MI250's first die has that of both."""
    if not (own := Facts.of(facts, gpu)).shares_power:
        return gpu
    dies = [x for x in among(facts) if Facts.of(facts, x).power_domain == own.power_domain]
    if len(dies) < 2:
        raise Unmet(f"{gpu} shares its power limit with a die that this job does not have")
    return next((die for die in dies if Facts.of(facts, die).power_limit), gpu)


def _seen_by_processes(point: Point, facts: HostFacts) -> Iterator[str]:
    """Ranks and programs may load any GPU that they see. A program's `env` may hide some."""
    for member in members(point):
        program = member if isinstance(member, UserProgram) else None
        if program or (member.node_span() and kind_of(str(member.params().get("device"))) == "gpu"):
            own = point.conditions.variables() | (program.environment if program else {})
            if not has_mask(own):
                yield from among(facts)
            elif "CUDA_VISIBLE_DEVICES" in own and (seen := nvidia.visible(os.environ | own)):
                yield from seen
            else:
                raise Unmet("its `env` does not say clearly which GPUs it uses")
