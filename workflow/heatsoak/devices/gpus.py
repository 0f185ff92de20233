"""Which GPUs this process can use. A GPU is known by its UUID, never by an index."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from heatsoak.devices import vendors
from heatsoak.devices.native import get
from heatsoak.errors import NoGpu, TooFewGpus


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    """The runtime's number for it in this process."""
    uuid: str
    """As NVML or amdsmi writes it, so that it names the GPU's sensors too."""
    model: str
    pci_address: str
    vendor: str = "NVIDIA"


def attached(root: Path = Path("/")) -> list[str]:
    """A cheap probe for planning, which loads no GPU library: the UUID or name of each device."""
    return next(filter(None, (vendor.files.attached(root) for vendor in vendors.ALL)), [])


def runtime() -> str:
    return vendors.current().runtime


def masks() -> dict[str, str]:
    """The variables that are set and may hide GPUs, such as CUDA_VISIBLE_DEVICES."""
    return vendors.current().set_masks()


def has_mask(variables: Iterable[str]) -> bool:
    """Whether one of these variables may hide GPUs, of any vendor."""
    return any(name.endswith("_VISIBLE_DEVICES") for name in variables)


def restrict(uuids: Sequence[str]) -> None:
    """Let this process see only these GPUs. It must not have used any yet."""
    vendors.current().files.restrict(uuids)


@cache
def visible() -> tuple[Gpu, ...]:
    """Every GPU that the runtime shows this process. Raises NoGpu, with the cause, if none."""
    if not attached():
        raise NoGpu("this host has no NVIDIA GPU, and no AMD GPU of the MI200 or MI300 series")
    vendor = vendors.current()
    if not (found := vendor.driver.start()):
        said = ", ".join(f"{x} is {os.environ.get(x)!r}" for x in masks() or vendor.masks[:1])
        hint = "; give the target `gpus:`" if "SLURM_JOB_ID" in os.environ else ""
        raise NoGpu(f"{vendor.runtime} sees no GPU ({said}){hint}")
    return tuple(Gpu(ordinal, *each, vendor.name) for ordinal, each in enumerate(found))


def select(selector: str) -> tuple[Gpu, ...]:
    """The GPUs that 'gpu' or 'gpu:N' stands for."""
    gpus, ordinal = visible(), selector.partition(":")[2]
    if ordinal and int(ordinal) >= len(gpus):
        raise TooFewGpus(
            f"there is no {selector}: {runtime()} sees {len(gpus)} GPU(s), counted from 0"
        )
    return (gpus[int(ordinal)],) if ordinal else gpus


def can_reach(ordinal: int, peer: int) -> bool:
    """Whether one GPU can be given access to the other's memory."""
    driver = vendors.current().driver
    devices = (get(driver.call, "cuDeviceGet", each) for each in (ordinal, peer))
    return bool(get(driver.call, "cuDeviceCanAccessPeer", *devices))
