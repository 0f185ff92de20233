"""The CPU for a node's rank. From another socket than its port's, a sound link would seem slow."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heatsoak.devices import gpus
from heatsoak.host import numa
from heatsoak.host.cpus import Topology

_PORT_SETTINGS = (
    "UCX_NET_DEVICES",
    "FI_CXI_DEVICE_NAME",
    "FI_VERBS_DEVICE_NAME",
    "MV2_IBA_HCA",
    "OMPI_MCA_btl_openib_if_include",
    "OMPI_MCA_btl_tcp_if_include",
)


def rank_cpu(selector: str, gpu: int | None, topology: Topology) -> list[int]:
    """One of the selected CPUs, next to the GPU or else the port, if any of them is.

    It is on the last such core, since the kernel does much of its own work on the first.
    """
    if gpu is None:
        address = _port_address(topology.root)
    else:
        address = gpus.select(f"gpu:{gpu}")[0].pci_address
    chosen = set(topology.select(selector))
    if address and (node := numa.of_device(topology, address)) is not None:
        near = numa.nearest_with_cpus(topology, node)
        chosen = chosen & {*(() if near is None else topology.numa_nodes[near])} or chosen
    return [next(cpu for core in reversed(topology.cores) for cpu in core if cpu in chosen)]


def _port_address(root: Path) -> str:
    """The PCI address of the adapter that MPI is told to use, or else of the best one."""
    named = {x for name in _PORT_SETTINGS for x in re.split("[,: ]", os.environ.get(name, ""))}
    adapters = dict(_adapters(root))
    best = max(adapters, key=lambda x: (x.name in named, *adapters[x]), default=None)
    return (best / "device").resolve().name if best else ""


def _adapters(root: Path) -> Iterator[tuple[Path, tuple[bool, float]]]:
    """Those that are up, each with whether it has RDMA, and its rate."""
    for slingshot in sorted(root.glob("sys/class/cxi/*")):
        yield slingshot, (True, math.inf)
    for port in sorted(root.glob("sys/class/infiniband/*/ports/*")):
        with suppress(OSError):
            if "ACTIVE" in (port / "state").read_text():
                yield port.parents[1], (True, float((port / "rate").read_text().split()[0]))
    for device in sorted(root.glob("sys/class/net/*/device")):
        with suppress(OSError):  # as when it is down
            yield device.parent, (False, int((device.parent / "speed").read_text()))
