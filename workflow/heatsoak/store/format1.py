"""What the first release's ids and records imply, but do not state. Never edit the tables."""

import json
import re
from functools import lru_cache
from pathlib import Path

from heatsoak.store import work
from heatsoak.store.declaration import UNDECLARED, Axis, Declaration, Metric, Sizes, joined
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Outcome, Scalar

_DEVICE = "device threads cpus duration warmup"
_CONVERGING = "numa cpu_clocks precision duration src dst threads size"
_FIELDS = {
    "gemm": f"{_DEVICE} size dtype",
    "stream": f"{_DEVICE} kernel size dtype",
    "burn": f"{_DEVICE} dtype memory",
    "pulse": f"{_DEVICE} up down level cores dropouts seed",
    "link": "size duration warmup",
    "transfer": f"{_CONVERGING} method initiator peer_access shape duplex scored chunk stride rows "
    "plane_rows prefer prepare timer",
    "calls": f"{_CONVERGING} call graph nodes drain",
    "command": "run env inputs metrics markers",
    "together": "members solo",
}

_TIME = {"time": Metric("s", "lower")}
_FLOPS = {"flops": Metric("FLOP/s", ceiling="arithmetic"), **_TIME}
_MEMORY = {"bandwidth": Metric("B/s", ceiling="memory"), **_TIME}
_BYTES = {"bandwidth": Metric("B/s"), **_TIME}
_SECONDS = dict.fromkeys(["duration", "warmup", "up", "down"], Axis("s"))
_SIZES = _SECONDS | dict.fromkeys(["size", "chunk", "stride"], Axis("B"))
ROUTES = {
    "numa": Axis(route="numa"),
    "numa_distance": Axis(route="distance"),
    "src_gpu": Axis(route="gpu"),
    "dst_gpu": Axis(route="gpu"),
}
_DECLARATIONS = {
    "gemm": Declaration(
        _FLOPS | {"flops": Metric("FLOP/s", ceiling="arithmetic", near_ceiling=Sizes(8192, 1024))},
        _SECONDS | {"size": Axis(meaning="order of the matrices")},
        "A GEMM of order N counts as 2N³ operations.",
    ),
    "stream": Declaration(
        _MEMORY | {"bandwidth": Metric("B/s", ceiling="memory", near_ceiling=Sizes())},
        _SECONDS | {"size": Axis(meaning="elements per array")},
        "Bytes are counted as STREAM counts them, without write-allocate traffic.",
    ),
    "burn": Declaration(_FLOPS | _MEMORY, _SECONDS),
    "pulse": Declaration(
        {"flops": Metric("FLOP/s", note="within up phases")}, _SECONDS, pulsed=True
    ),
    "link": Declaration(_BYTES, _SIZES),
    "transfer": Declaration(
        _BYTES | {"bandwidth": Metric("B/s", ceiling="link"), "latency": Metric("s", "lower")},
        _SIZES | ROUTES,
    ),
    "calls": Declaration(_TIME, _SIZES | ROUTES),
    "command": Declaration(_TIME, stepped=False),
    "doctor": Declaration(tests_hardware=False, stepped=False),
    "comm_scope": Declaration(_BYTES, _SIZES | ROUTES, stepped=False),
    "node-burn-gemm": Declaration(_FLOPS, stepped=False),
    "node-burn-stream": Declaration(_MEMORY, stepped=False),
}


def declaration(workload: str, params: dict[str, Scalar]) -> Declaration:
    """Other imported logs, such as likwid's and STREAM's, have nothing to declare."""
    if workload != "together":
        return _DECLARATIONS.get(workload, UNDECLARED)
    names = [member.partition(" ")[0] for member in str(params.get("together")).split(" + ")]
    return joined([_DECLARATIONS.get(name, UNDECLARED) for name in names])


def upgrade(outcomes: list[Outcome], facts: dict[str, dict[str, Scalar]]) -> None:
    """Fill in each device's kind and vendor, and each member's workload.

    An outcome finds its kind by itself.
    """
    for device_id, stored in facts.items():
        if (own := Facts(stored)).kind:
            continue
        is_card = stored.keys() >= {Facts.vendor.name, Facts.pci_address.name}
        if device_id == "cpu":
            own.kind = "cpu"
        elif is_card and own.vendor != "NVIDIA":
            # AMD's and Intel's GPUs stored their library's name or number for the vendor.
            vendor = "Intel" if own.vendor == "0x8086" else "AMD"
            own.kind, own.vendor, own.vendor_id = "gpu", vendor, own.vendor
        elif device_id.startswith(("GPU-", "MIG-")):
            own.kind, own.vendor = "gpu", "NVIDIA"
    for outcome in outcomes:
        if outcome.device_id.startswith(("GPU-", "MIG-")):
            outcome.vendor = outcome.vendor or "NVIDIA"
        elif outcome.device_id == "cpu":
            outcome.vendor = outcome.vendor or Facts.of(facts, "cpu").vendor or ""
        if outcome.file_length is None and re.search(r":(cpu|gpu)#\d+$", outcome.device_id):
            outcome.least_devices = 1  # a line of node-burn
        if outcome.member:
            outcome.member_workload = outcome.member.partition(" ")[0]


def fields(workload: str) -> list[str]:
    """The fields that are part of an id and a case even at their defaults."""
    return _FIELDS.get(workload, "").split()


@lru_cache(maxsize=16)
def conditions(spec: Path) -> dict[str, dict[str, Scalar]]:
    """Each point's conditions. Old records lack them, but their job's spec has them."""
    try:
        job = json.loads(spec.read_bytes())
        return {
            point["id"]: work.conditions(
                sync=bool(job["ranks"]),
                cooldown_s=point["cooldown_s"],
                max_temperature=point["max_temperature"],
                counters=point["counters"],
                profiler=point["profiler"],
            )
            for point in (task["point"] for task in job["tasks"])
        }
    except (OSError, ValueError, LookupError, TypeError):
        return {}
