"""AMD's GPUs as the kernel's files show them."""

import os
from collections.abc import Sequence
from pathlib import Path

from heatsoak.devices.hip import masks, smi
from heatsoak.devices.hip.architectures import ARCHITECTURES
from heatsoak.host.inventory import text

MASKS = masks.MASKS
_VENDOR, _MI200_AND_MI300 = "0x1002", ("0x740", "0x74a")
_VERSIONS = {each.kernel_version for each in ARCHITECTURES.values()}


def attached(root: Path) -> list[str]:
    """Only those that the loads run on, so not the graphics of a laptop."""
    return [node.uuid or f"kfd{node.number}" for node in _gpus(root)]


def permitted(root: Path) -> int:
    return sum(node.permitted for node in _gpus(root))


def is_gpu(pci_device: Path) -> bool:
    vendor, chip = text(pci_device / "vendor"), text(pci_device / "device")
    return vendor == _VENDOR and chip.startswith(_MI200_AND_MI300)


def restrict(uuids: Sequence[str], root: Path = Path("/")) -> None:
    """By the runtime's numbers. Its own UUIDs are not amdsmi's, and partitions may share one."""
    shown = masks.visible(list(masks.nodes(root)), {})
    own = {smi.uuid_at(node.pci_address): str(number) for number, node in enumerate(shown)}
    for name in MASKS:
        os.environ.pop(name, None)
    os.environ[MASKS[0]] = ",".join(own[uuid] for uuid in uuids)


def _gpus(root: Path) -> list[masks.Node]:
    return [node for node in masks.nodes(root) if not node.uuid or node.version in _VERSIONS]
