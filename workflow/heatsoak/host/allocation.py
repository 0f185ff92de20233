"""What Slurm allocated to this job on this node."""

import os
import re
from collections.abc import Collection

from ClusterShell.NodeSet import expand

from heatsoak.host.cpus import Topology
from heatsoak.host.fingerprint import hostname


def on_slurm_node() -> bool:
    return "SLURMD_NODENAME" in os.environ


def cpus_per_node() -> list[int]:
    # As in 72(x2),36, in the order of the node list.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cpus) for cpus, nodes in groups for _ in range(int(nodes or 1))]


def missing_cpus(given: Collection[int]) -> int:
    """How many allocated CPUs are not among those `given`, as after a launcher's binding."""
    counts = cpus_per_node()
    nodes = expand(os.environ.get("SLURM_JOB_NODELIST", ""))
    allocated = dict(zip(nodes, counts, strict=False)).get(hostname(), min(counts, default=0))
    # With `config_overrides`, Slurm may count more CPUs than the node has.
    return max(0, min(allocated, len(Topology().online)) - len(given))
