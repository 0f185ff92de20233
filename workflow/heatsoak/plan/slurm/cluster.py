"""What Slurm says of its nodes and partitions, and so what a job for a target may ask."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from heatsoak.config.models import Target, hosts
from heatsoak.plan.slurm.commands import SlurmError, run_slurm

_UNUSABLE = re.compile(r"DOWN|DRAIN|FAIL|NOT_RESPONDING|FUTURE|UNKNOWN|INVAL|ERROR|\*")


@dataclass(frozen=True)
class Node:
    name: str
    partitions: list[str]
    features: set[str]
    cpus: int
    gpus: Counter[str]
    """By type, which is '' where Slurm has none."""
    memory_mib: int
    trouble: str
    """Why it takes no jobs, if so."""

    def gpus_of(self, kind: str | None) -> int:
        return self.gpus[kind] if kind else self.gpus.total()

    def meets(self, constraint: str | None) -> bool:
        """Reads Slurm's `a&b|c`. Brackets and counts are left to Slurm: any node may meet them."""
        if not constraint or re.search(r"[\[(*]", constraint):
            return True
        return any(set(re.split("[&,]", each)) <= self.features for each in constraint.split("|"))


@dataclass(frozen=True)
class Partition:
    default: bool
    state: str
    time_limit_s: float
    memory_limit: tuple[str, int] | None
    """In MiB, for each 'Node' or 'CPU'."""
    max_cpus_per_node: float
    qos: str

    def memory_mib(self, node: Node) -> int:
        """The most that a job may have on this node."""
        per, most = self.memory_limit or ("Node", node.memory_mib)
        return min(node.memory_mib, most * node.cpus if per == "CPU" else most)


@dataclass(frozen=True)
class Reservation:
    nodes: frozenset[str]
    """Empty if it reserves only licences or the like."""
    partition: str
    flexible: bool
    """Whether its jobs may use other nodes too."""

    def allows(self, node: str) -> bool:
        return node in self.nodes or self.flexible or not self.nodes


class Cluster:
    """A site's `PrivateData` may hide its nodes and partitions. They are then taken to be fine."""

    def __init__(self) -> None:
        self._least_memory_mib: dict[Target, int] = {}
        self._limit_records: dict[tuple[str, ...], list[str]] = {}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in map(_node, _show("nodes", "NodeName"))}

    @cached_property
    def partitions(self) -> dict[str, Partition]:
        rows = _show("partitions", "PartitionName")
        # The cluster's limit holds for a partition that has none, which Slurm shows as UNLIMITED.
        settings = run_slurm("scontrol", "show", "config")
        fallback = _memory_limit(dict(re.findall(r"^(\w+) *= (.*)", settings, re.MULTILINE)))
        return {row["PartitionName"]: _partition(row, fallback) for row in rows}

    @cached_property
    def reservations(self) -> dict[str, Reservation]:
        rows = _show("reservations", "ReservationName")
        return {row["ReservationName"]: _reservation(row) for row in rows}

    @property
    def visible(self) -> bool:
        return bool(self.nodes and self.partitions)

    def limit_records(self, *selection: str) -> list[str]:
        """Lines with the limits of a QOS or an account, and how much of each is used."""
        if selection not in self._limit_records:
            self._limit_records[selection] = _lines("assoc_mgr", *selection)
        return self._limit_records[selection]

    def partition(self, target: Target, node: str = "") -> str:
        """The target's, or else the default. For a node outside the default, the node's own."""
        if target.partition or not self.visible:
            return target.partition or ""
        nodes = [self.nodes[node]] if node in self.nodes else self.usable(target)
        reservation = self.reservations.get(target.reservation) if target.reservation else None
        preferred = [reservation.partition if reservation else "", self._default_partition]
        own = [name for each in nodes for name in each.partitions]
        return next((name for name in (*preferred, *own) if name in own), self._default_partition)

    def members(self, target: Target) -> list[Node]:
        """The nodes of the target's partition, reservation and constraint, healthy or not."""
        nodes = [node for node in self.nodes.values() if node.meets(target.constraint)]
        partitions = target.partition or self._default_partition
        if target.reservation:
            reservation = self.reservations.get(target.reservation)
            if not reservation or reservation.nodes:
                nodes = [x for x in nodes if reservation and x.name in reservation.nodes]
                partitions = target.partition or ""
        wanted = partitions.split(",") if partitions else self.partitions
        return [node for node in nodes if any(name in wanted for name in node.partitions)]

    def trouble(self, name: str) -> str:
        """Why a node takes no jobs at all, if so."""
        if not (node := self.nodes.get(name)):
            return f"Slurm has no node {name}" if self.nodes else ""
        return node.trouble and f"node {name} is {node.trouble}"

    def is_down(self, name: str) -> bool:
        return name in self.nodes and self.nodes[name].trouble.startswith("down")

    def obstacle(self, target: Target, name: str) -> str:
        """Why a job for this node would be refused or would wait for good."""
        if (trouble := self.trouble(name)) or not self.visible:
            return trouble
        node, partition = self.nodes[name], self.partition(target, name)
        if not (partitions := self._partitions_of(target, node)):
            return f"node {name} is not in partition {partition}"
        if all(each.state != "up" for each in partitions):
            return f"partition {partition} is {partitions[0].state}"
        if (most := max(each.max_cpus_per_node for each in partitions)) < node.cpus:
            return (
                f"partition {partition} allows {most:.0f} CPUs on a node (MaxCPUsPerNode), but a "
                f"job needs all {node.cpus}; set `partition` to one without this limit"
            )
        if target.reservation:
            if not (reservation := self.reservations.get(target.reservation)):
                return f"Slurm has no reservation {target.reservation} for this user"
            if not reservation.allows(name):
                return f"node {name} is not in reservation {target.reservation}"
        if not node.meets(target.constraint):
            return f"node {name} does not meet the constraint {target.constraint}"
        if (found := node.gpus_of(target.gpu_type)) < target.gpus:
            stated = f"{target.gpus} {target.gpu_type or ''}".strip()
            return f"node {name} has {found} of the {stated} GPUs that its target asks for"
        return ""

    def obstacle_for_any_node(self, target: Target) -> str:
        """Why a job that may run on any of the target's nodes would find none."""
        if not self.visible or self.usable(target):
            return ""
        summary = "no healthy node has the partition, constraint and GPUs that it asks for"
        examples = self.members(target) or (list(self.nodes.values()) if target.reservation else [])
        example = self.obstacle(target, examples[0].name) if examples else ""
        return f"{summary}: {example}" if example else summary

    def usable(self, target: Target) -> list[Node]:
        """The target's nodes that can take its jobs."""
        if not self.visible:
            return []
        listed = target.nodes and target.nodes != "all" and hosts(target.nodes)
        names = listed or [node.name for node in self.members(target)]
        return [self.nodes[name] for name in names if not self.obstacle(target, name)]

    def least_memory_mib(self, target: Target) -> int:
        """What a job can have on every usable node of the target; 0 if Slurm does not say."""
        if target not in self._least_memory_mib:
            amounts = (
                each.memory_mib(node)
                for node in self.usable(target)
                for each in self._partitions_of(target, node)
            )
            least = min(amounts, default=0)
            # RealMemory is 1 where a site has not set it.
            self._least_memory_mib[target] = least if least > 1 else 0
        return self._least_memory_mib[target]

    @cached_property
    def _default_partition(self) -> str:
        return next((name for name, each in self.partitions.items() if each.default), "")

    def _partitions_of(self, target: Target, node: Node) -> list[Partition]:
        asked = self.partition(target, node.name).split(",")
        return [self.partitions[name] for name in asked if name in node.partitions]


def parse_time_s(text: str) -> float:
    """From [DAYS-][HOURS:]MINUTES:SECONDS. Any word, such as UNLIMITED, means no limit."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return math.inf
    parts = zip(match.groups(), (86400, 3600, 60, 1), strict=True)
    return sum(int(number or 0) * seconds for number, seconds in parts)


def _lines(*entity: str) -> list[str]:
    try:
        return run_slurm("scontrol", "--all", "--oneliner", "show", *entity).splitlines()
    except SlurmError as error:
        if "permission denied" in error.stderr:  # PrivateData
            return []
        raise


def _show(entity: str, first_key: str) -> list[dict[str, str]]:
    # A value may hold spaces, and ends at the next key. Of two equal keys, the first counts.
    pair = r"(?:^| )([A-Z]\w+)=(.*?)(?= +[A-Z]\w+=| *$)"
    rows = (dict(reversed(re.findall(pair, line))) for line in _lines(entity))
    return [row for row in rows if first_key in row]


def _node(row: dict[str, str]) -> Node:
    state, reason = row["State"], row.get("Reason", "").partition(" [")[0]
    trouble = state.lower() + (f" ({reason})" if reason else "")
    # A node that saves power starts when a job needs it, and does not respond until it is up.
    flags = re.sub(r"POWER\w*|NOT_RESPONDING|\*", "", state) if "POWER" in state else state
    return Node(
        name=row["NodeName"],
        partitions=[name for name in row.get("Partitions", "").split(",") if name],
        features=set(row.get("AvailableFeatures", "").split(",")),
        cpus=int(row.get("CPUEfctv") or row["CPUTot"]),
        gpus=_gpus(row.get("Gres", "")),
        memory_mib=int(row["RealMemory"]) - int(row.get("MemSpecLimit", 0)),
        trouble=trouble if _UNUSABLE.search(flags) else "",
    )


def _gpus(gres: str) -> Counter[str]:
    """From entries such as 'gpu:a100:2(S:0-1),gpu:1g.5gb:7,shard:32', whose (S:...) is sockets."""
    found: Counter[str] = Counter()
    for name, *rest in (entry.split(":") for entry in re.sub(r"\(.*?\)", "", gres).split(",")):
        if name == "gpu":
            count = int(rest.pop()) if rest and rest[-1].isdigit() else 1
            found[rest[0] if rest else ""] += count
    return found


def _memory_limit(row: dict[str, str]) -> tuple[str, int] | None:
    limits = ((per, row.get(f"MaxMemPer{per}", "")) for per in ("Node", "CPU"))
    return next(((per, int(text)) for per, text in limits if text.isdigit()), None)


def _partition(row: dict[str, str], memory_limit: tuple[str, int] | None) -> Partition:
    max_cpus, qos = row.get("MaxCPUsPerNode", ""), row.get("QoS", "N/A")
    return Partition(
        default=row["Default"] == "YES",
        state=row["State"].lower(),
        time_limit_s=parse_time_s(row["MaxTime"]),
        memory_limit=_memory_limit(row) or memory_limit,
        max_cpus_per_node=int(max_cpus) if max_cpus.isdigit() else math.inf,
        qos="" if qos == "N/A" else qos,
    )


def _reservation(row: dict[str, str]) -> Reservation:
    nodes = [] if row["Nodes"] in ("", "(null)") else hosts(row["Nodes"])
    return Reservation(frozenset(nodes), row["PartitionName"], "FLEX" in row["Flags"].split(","))
