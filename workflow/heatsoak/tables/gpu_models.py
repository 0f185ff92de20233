"""The GPUs whose peaks are known for certain, and how close a sound one comes to them.

They go by name, since a compute capability does not settle the peak: an H20 and an H800 have that
of an H100, and far lower rates. AMD's go by PCI device id, since their names vary.
"""

import re
from dataclasses import dataclass, field, replace

from heatsoak.devices.hip.architectures import ARCHITECTURES, MI210, MI250, MI300A, MI300X
from heatsoak.store.facts import Facts

UNPROVEN_VENDORS = ("AMD",)
"""The loads have never run on their GPUs, so a bad result alone fails no GPU of theirs."""
LEAST_CLOCK = 0.3


@dataclass(frozen=True)
class GpuModel:
    cores_per_sm: int
    cache_bytes: int
    flop_per_clock: dict[str, int]
    """By type, the dense operations of one SM in one clock."""
    measured: dict[str, float] = field(default_factory=dict)
    """The share of the peak that a sound one was seen to reach: by type, and for 'memory'."""
    least_clock: float = LEAST_CLOCK
    """At its default power limit, it keeps at least this share of its highest clock."""
    cores_fact: str = Facts.cores.name
    clock_fact: str = Facts.sm_clock_max.name
    bytes_per_memory_clock: int = 0
    """For a GPU that does not give the width of its bus."""


_VOLTA = GpuModel(64, 6 * 2**20, {"fp64": 64, "fp32": 128, "fp16": 1024})
_AMPERE = GpuModel(
    64, 40 * 2**20, {"fp64": 128, "fp32": 128, "tf32": 1024, "fp16": 2048, "bf16": 2048}
)
_HOPPER = GpuModel(
    128,
    60 * 2**20,
    {"fp64": 256, "fp32": 256, "tf32": 2048, "fp16": 4096, "bf16": 4096, "fp8": 8192},
)
# The lowest that an H100 SXM gave at orders 12288 and 16384. An H200 has the same chip.
_PRODUCTS = {"fp64": 0.98, "fp32": 0.79, "tf32": 0.90, "fp16": 0.95, "bf16": 0.96, "fp8": 0.92}
_BY_NAME = {
    r"H100 80GB HBM3$": replace(_HOPPER, measured=_PRODUCTS | {"memory": 0.91}, least_clock=0.5),
    r"H200$": replace(_HOPPER, measured=_PRODUCTS | {"memory": 0.89}, least_clock=0.5),
    r"H100|G?H200": _HOPPER,
    r"A100|A800|A30": _AMPERE,
    r"V100S?": _VOLTA,
}
# A GPU is one die of an MI250, with four stacks of HBM. An MI300 has eight, and states a quarter of
# their transfer rate as its clock.
_CDNA2 = GpuModel(
    1,
    ARCHITECTURES["gfx90a"].cache_bytes,
    {"fp64": 256, "fp32": 256, "fp16": 1024, "bf16": 1024},
    cores_fact=Facts.compute_units.name,
    clock_fact=Facts.clock_max.name,
    bytes_per_memory_clock=2 * 4096 // 8,
)
_CDNA3 = replace(
    _CDNA2,
    cache_bytes=ARCHITECTURES["gfx942"].cache_bytes,
    flop_per_clock={
        "fp64": 256,
        "fp32": 256,
        "tf32": 1024,
        "fp16": 2048,
        "bf16": 2048,
        "fp8": 4096,
    },
    bytes_per_memory_clock=4 * 8192 // 8,
)
_BY_CHIP = dict.fromkeys(MI210 + MI250, _CDNA2)
_BY_CHIP |= dict.fromkeys(MI300A + MI300X, _CDNA3)


def find(name: str, chip: str = "") -> GpuModel | None:
    """By the name that the driver gives it, or its PCI device id."""
    named = (x for words, x in _BY_NAME.items() if re.search(rf"\b({words})\b", name))
    return next(named, _BY_CHIP.get(chip))
