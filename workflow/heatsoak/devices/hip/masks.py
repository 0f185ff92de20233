"""Which GPUs HIP shows a process, and in which order, without starting HIP."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from heatsoak.host.inventory import text

MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


class Node(NamedTuple):
    """A GPU in the kernel's topology. The kernel hides all but the number of other jobs' GPUs."""

    number: int
    version: int = 0
    """Its `gfx_target_version`."""
    uuid: str = ""
    """As masks write it. amdsmi has other UUIDs."""
    pci_address: str = ""
    permitted: bool = False


def nodes(root: Path) -> Iterator[Node]:
    if not (root / "dev/kfd").exists():
        return
    folders = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    for number, folder in sorted((int(each.name), each) for each in folders):
        lines = text(folder / "properties").splitlines()
        if not (found := {key: int(value) for key, value in map(str.split, lines)}):
            yield Node(number)
        elif version := found.get("gfx_target_version"):  # a CPU has none
            place, files = found["location_id"], ("kfd", f"dri/renderD{found['drm_render_minor']}")
            yield Node(
                number,
                version,
                f"GPU-{found.get('unique_id', 0):016x}",
                f"{found['domain']:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}",
                all(os.access(root / "dev" / file, os.R_OK | os.W_OK) for file in files),
            )


def repeated(environment: Mapping[str, str]) -> list[str]:
    """The masks to leave out. Slurm may give all the same numbers. HIP would apply the later ones
    to what the first leaves, and lose some of the job's GPUs."""
    first = environment.get(MASKS[0]) if "SLURM_JOB_ID" in environment else None
    return [name for name in MASKS[1:] if first and environment.get(name) == first]


def visible(gpus: list[Node], environment: Mapping[str, str]) -> list[Node]:
    """In the order of HIP's numbers."""
    first, *others = (None if x in repeated(environment) else environment.get(x) for x in MASKS)
    gpus = [gpu for gpu in gpus if gpu.permitted]
    if first is not None:  # empty, it hides all; an empty later one hides none
        gpus = _apply(first, gpus)
    second = next(filter(None, others), None)
    return _apply(second, gpus) if second else gpus


def _apply(mask: str, gpus: list[Node]) -> list[Node]:
    chosen: list[Node] = []
    for word in (word.strip().upper() for word in mask.split(",")):
        if word.isdecimal():
            matches = gpus[int(word) :][:1]
        else:
            matches = [gpu for gpu in gpus if word and gpu.uuid.upper().startswith(word)]
        if len(matches) != 1:
            break  # the runtime stops at the first entry that does not name exactly one GPU
        chosen += matches
    return list(dict.fromkeys(chosen))
