"""How much memory each NUMA node has tested, and by which CPUs."""

import mmap
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from heatsoak.errors import HeatsoakError, Unavailable
from heatsoak.host import cgroups, memory, numa
from heatsoak.host.cpus import Topology, format_list

_RESERVE_BYTES = 384 * 2**20
"""For the compiler and the sampler, which are under the same limit."""
_MOST_TAKEN = 0.99
"""Page tables take 0.2%, and the kernel keeps some of each node free."""


class Part(NamedTuple):
    node: int
    cpus: tuple[int, ...]
    size_bytes: int


def divide(bytes_of: Callable[[int], int], cpus: tuple[int, ...], topology: Topology) -> list[Part]:
    """Among the nodes that these CPUs test, by what each has free. `bytes_of` gives the bytes to
    test from those that are free in all."""
    if not (own := _testers(cpus, topology)):
        raise Unavailable(f"CPUs {format_list(cpus)} have no memory of their own to test")
    room = {node: numa.available_bytes(topology, node) for node in own}
    in_all = max(1, sum(room.values()))
    free = max(0, int(_MOST_TAKEN * min(in_all, memory.available_bytes())) - _RESERVE_BYTES)
    memory.require(size := bytes_of(free), free)
    pages = {node: size * room[node] // in_all // mmap.PAGESIZE for node in own}
    if empty := [node for node in own if pages[node] < 1]:
        raise HeatsoakError(f"too little memory is free to test NUMA node {format_list(empty)}")
    return [Part(node, own[node], pages[node] * mmap.PAGESIZE) for node in own]


def _testers(cpus: tuple[int, ...], topology: Topology) -> dict[int, tuple[int, ...]]:
    """By node, the CPUs that test it. A node that has only memory, such as a CXL card, gets an
    equal share of the nearest node's cores."""
    served = defaultdict(list)
    for node in numa.nodes(topology):
        nearest = numa.nearest_with_cpus(topology, node)
        if nearest is not None and (nearest == node or is_memory_only(topology, node)):
            served[nearest].append(node)
    found = {}
    for home, own in served.items():
        chosen = set(cpus).intersection(topology.numa_nodes[home])
        cores = [shared for core in topology.cores if (shared := chosen.intersection(core))]
        for turn, node in enumerate(own[: len(cores)]):
            found[node] = tuple(sorted(chain(*cores[turn :: len(own)])))
    return dict(sorted(found.items()))


def is_memory_only(topology: Topology, node: int) -> bool:
    """It has no CPUs, not even ones that this process may not use."""
    return not (topology.numa_nodes[node] or topology.read(f"node/node{node}/cpulist"))


def total_bytes(topology: Topology) -> int:
    """Of the whole host, without the memory of GPUs that the kernel counts as its own."""
    folder = topology.root / "sys/devices/system/node"
    on_gpus = sum(
        cgroups.entry(folder / f"node{node}/meminfo", f"Node {node} MemTotal:")
        for node in numa.of_gpu_memory(topology)
    )
    return 1024 * (cgroups.entry(topology.root / "proc/meminfo", "MemTotal:") - on_gpus)
