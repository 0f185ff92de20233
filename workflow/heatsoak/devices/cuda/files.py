"""NVIDIA's GPUs as the kernel's files show them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from heatsoak.host.inventory import text

MASK = "CUDA_VISIBLE_DEVICES"
_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


def attached(root: Path) -> list[str]:
    facts = "".join(path.read_text() for path in root.glob("proc/driver/nvidia/gpus/*/information"))
    pairs = re.findall(r"GPU UUID:\s*(\S+).*?Device Minor:\s*(\d+)", facts, re.S)
    uuids = {minor: uuid for uuid, minor in pairs}
    files = sorted(path.name for path in root.glob("dev/nvidia[0-9]*"))
    return [uuids.get(name.removeprefix("nvidia"), name) for name in files]


def permitted(root: Path) -> int:
    return sum(os.access(path, os.R_OK | os.W_OK) for path in root.glob("dev/nvidia[0-9]*"))


def is_gpu(pci_device: Path) -> bool:
    vendor, kind = text(pci_device / "vendor"), text(pci_device / "class")
    return vendor == _VENDOR and kind.startswith(_DISPLAY_CLASS)


def restrict(uuids: Sequence[str]) -> None:
    os.environ[MASK] = ",".join(uuids)
