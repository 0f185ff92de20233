"""Where a transfer runs: its ends, resolved to the GPUs and NUMA nodes of this host."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from heatsoak.devices import gpus, preload
from heatsoak.errors import TooFewGpus, Unavailable
from heatsoak.host import numa
from heatsoak.host.cpus import Topology, format_list
from heatsoak.store.outcomes import Outcome, Scalar
from heatsoak.workloads.base import Lane, Load, cpu_lane, gpu_lane
from heatsoak.workloads.transfer.endpoints import Endpoint
from heatsoak.workloads.transfer.settings import TransferSettings

Leg = tuple[Endpoint, Endpoint]


@dataclass(frozen=True)
class Route:
    """Legs that start together. With `scored: first`, only the first is timed."""

    legs: tuple[Leg, ...]
    node: int
    """The NUMA node of the threads that drive them."""
    cpus: tuple[int, ...]
    topology: Topology


def lanes(
    transfer: TransferSettings,
    topology: Topology,
    load: Callable[[Route, ExitStack], Load],
    threads: int | None = 0,
) -> list[list[Lane]]:
    """A round for each route. `threads` is how many CPUs it gets; 0 or None gives it all."""
    if any(end.kind != "pageable" for end in transfer.ends):
        preload.start()
        gpus.visible()  # even between host buffers, the runtime must be there to allocate them
    rounds: dict[object, list[Lane]] = {}
    for (src, dst), node in _pairs(transfer, topology):
        legs = _legs(transfer, topology, src, dst)
        # A node of memory alone, such as a CXL card, is driven from the nearest CPUs.
        nearest = numa.nearest_with_cpus(topology, node)
        selector = "all" if nearest is None else f"numa:{nearest}"
        route = Route(legs, node, topology.pick(selector, threads or None), topology)
        columns = _columns(transfer, topology, src, dst, node)
        details: dict[str, Scalar] = {
            Outcome.numa_node.name: node,
            Outcome.cpu_list.name: format_list(route.cpus),
        }
        numbers = sorted({end.number for leg in legs for end in leg if end.on_gpu})
        touched = [gpus.visible()[number] for number in numbers]
        if owner := _owner(transfer, legs):
            device = f"gpu:{owner.number}" if owner in transfer.ends else "gpu"
            lane = gpu_lane(gpus.visible()[owner.number], device, partial(load, route), touched)
        else:
            peers = tuple(gpu.uuid for gpu in touched)
            lane = replace(cpu_lane(topology, route.cpus, partial(load, route)), peers=peers)
        lane = replace(lane, cpus=route.cpus, columns=columns, details={**details, **lane.details})
        # A whole fan is the same whichever of its legs is named first.
        key = (frozenset(legs), columns.get("numa")) if transfer.whole_fan else (legs, node)
        rounds.setdefault(key, [lane])
    return list(rounds.values())


def _pairs(transfer: TransferSettings, topology: Topology) -> Iterator[tuple[Leg, int]]:
    """Each way to place the two ends, with the NUMA node of the driving threads."""

    def ordinals(end: Endpoint) -> list[Endpoint]:
        if not end.on_gpu:
            return [end]
        return [end.at(gpu.ordinal) for gpu in gpus.select(str(Endpoint("gpu", end.place)))]

    src, dst = transfer.ends
    pairs = list(product(ordinals(src), ordinals(dst)))
    if transfer.dst == "same":
        pairs = [(end, end) for end in ordinals(src)]
    elif src.on_gpu and dst.on_gpu and None in (src.place, dst.place):
        pairs = [pair for pair in pairs if pair[0].place != pair[1].place]
    if not pairs:
        raise TooFewGpus(
            f"this needs a second GPU, and {gpus.runtime()} sees only one; "
            "`dst: same` stays within a GPU"
        )
    for src, dst in pairs:
        near = src if src.on_gpu else dst
        if src.on_gpu and dst.on_gpu:
            actor = transfer.actor(src, dst)
            yield from (((src, dst), x) for x in _nodes(transfer, topology, None, actor))
            continue
        placed = (
            [end] if end.on_gpu else map(end.at, _nodes(transfer, topology, end.place, near))
            for end in (src, dst)
        )
        for one, other in product(*placed):
            if transfer.dst != "same" or one == other:
                hosts = [x for x in (transfer.actor(one, other), one, other) if not x.on_gpu]
                yield (one, other), hosts[0].number


def _nodes(
    transfer: TransferSettings, topology: Topology, node: int | None, near: Endpoint
) -> list[int]:
    usable, choice = numa.nodes(topology), transfer.numa if node is None else node
    if choice == "all":
        return sorted(usable)
    if choice == "near":
        return [min(usable, key=lambda each: _distance(topology, near, each) or 0)]
    if choice not in usable:
        raise Unavailable(
            f"there is no NUMA node {choice} with memory for this job; it has {format_list(usable)}"
        )
    return [int(choice)]


def _distance(topology: Topology, end: Endpoint, node: int) -> int | None:
    if not end.on_gpu:
        return None
    home = numa.of_device(topology, gpus.visible()[end.number].pci_address)
    return numa.distance(topology, home, node)


def _legs(
    transfer: TransferSettings, topology: Topology, src: Endpoint, dst: Endpoint
) -> tuple[Leg, ...]:
    legs = [(src, dst)]
    if transfer.shape != "pair":
        inwards = transfer.shape == "all-to-one"
        many, one = (src, dst) if inwards else (dst, src)
        any_node = not one.on_gpu and transfer.hub(*transfer.ends).place is None
        taken = {end.place for end in (src, dst) if end.on_gpu}
        for other in (many.at(x.ordinal) for x in gpus.visible() if x.ordinal not in taken):
            hub = one
            if transfer.numa == "near" and any_node:
                hub = one.at(_nodes(transfer, topology, None, other)[0])
            legs.append((other, hub) if inwards else (hub, other))
    return (*legs, *((back, out) for out, back in legs if transfer.duplex))


def _owner(transfer: TransferSettings, legs: tuple[Leg, ...]) -> Endpoint | None:
    """The GPU whose row this is: the hub of a fan, or else the first that takes part."""
    ends = [end for end in legs[0] if end.on_gpu]
    if transfer.whole_fan and len(legs) > (2 if transfer.duplex else 1):
        hub = transfer.hub(*legs[0])
        return hub if hub.on_gpu else None
    return ends[0] if ends else None


def _columns(
    transfer: TransferSettings, topology: Topology, src: Endpoint, dst: Endpoint, node: int
) -> dict[str, Scalar]:
    """What tells routes apart. `near` stays a word, so that all GPUs count as doing equal work."""
    if not src.on_gpu and not dst.on_gpu:
        return {"numa": src.place, "dst_numa": dst.place}
    columns: dict[str, Scalar] = {}
    if transfer.numa != "near" or any(x.place is not None for x in transfer.ends if not x.on_gpu):
        columns["numa"] = node
        if not transfer.whole_fan:
            columns["numa_distance"] = _distance(topology, src if src.on_gpu else dst, node)
    if src.on_gpu and dst.on_gpu and src.place != dst.place and not transfer.whole_fan:
        columns |= {"src_gpu": src.place, "dst_gpu": dst.place}
    return columns
