"""AMD's GPUs as the kernel's files show them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from heatsoak.devices.hip import smi
from heatsoak.devices.hip.architectures import ARCHITECTURES
from heatsoak.host.inventory import text

MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_VENDOR, _MI200_AND_MI300 = "0x1002", ("0x740", "0x74a")
_VERSIONS = {each.kernel_version for each in ARCHITECTURES.values()}


def attached(root: Path) -> list[str]:
    """Only those that the loads run on, so not the graphics of a laptop."""
    return [_uuid(node) if node else f"kfd{number}" for number, node in _gpus(root)]


def permitted(root: Path) -> int:
    files = [f"dev/dri/renderD{node['drm_render_minor']}" for _, node in _gpus(root) if node]
    return sum(
        all(os.access(root / file, os.R_OK | os.W_OK) for file in ("dev/kfd", each))
        for each in files
    )


def is_gpu(pci_device: Path) -> bool:
    vendor, chip = text(pci_device / "vendor"), text(pci_device / "device")
    return vendor == _VENDOR and chip.startswith(_MI200_AND_MI300)


def restrict(uuids: Sequence[str], root: Path = Path("/")) -> None:
    """The runtime has other UUIDs than amdsmi, so the two are matched by PCI address."""
    own = {smi.uuid_at(_pci_address(node)): _uuid(node) for _, node in _gpus(root) if node}
    for name in MASKS:
        os.environ.pop(name, None)
    os.environ[MASKS[0]] = ",".join(own[uuid] for uuid in uuids)


def _gpus(root: Path) -> Iterator[tuple[int, dict[str, int]]]:
    """The number and properties of each. The kernel hides the properties of other jobs' GPUs."""
    if not (root / "dev/kfd").exists():
        return
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    for number, folder in sorted((int(each.name), each) for each in nodes):
        lines = text(folder / "properties").splitlines()
        node = {key: int(value) for key, value in map(str.split, lines)}
        if not node or node.get("gfx_target_version") in _VERSIONS:
            yield number, node


def _uuid(node: dict[str, int]) -> str:
    return f"GPU-{node.get('unique_id', 0):016x}"


def _pci_address(node: dict[str, int]) -> str:
    place = node["location_id"]
    return f"{node['domain']:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
