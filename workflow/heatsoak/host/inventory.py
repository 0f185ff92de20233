"""What a node is built from, as far as any user may read it. Nodes of one kind should agree."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from heatsoak.store.facts import Facts


def inventory(root: Path) -> Facts:
    """A value is empty where the host does not give it."""
    facts, dmi = Facts(), root / "sys/class/dmi/id"
    adapters, drives = root.glob("sys/class/infiniband/*"), root.glob("sys/class/nvme/*")
    # A virtual function comes and goes with the virtual machines and containers that use it.
    nics = (x for x in root.glob("sys/class/net/*/device") if not (x / "physfn").exists())
    sizes = map(text, root.glob("sys/devices/system/edac/mc/mc*/*/size"))
    facts.system, facts.board = text(dmi / "product_name"), text(dmi / "board_name")
    facts.bios, facts.bios_date = text(dmi / "bios_version"), text(dmi / "bios_date")
    facts.dimms = _counted(f"{size} MiB" for size in sizes if size not in ("", "0"))
    facts.nics = _counted(map(_nic, nics))
    facts.rdma_firmware = _counted(f"{text(x / 'board_id')} {text(x / 'fw_ver')}" for x in adapters)
    facts.nvme_firmware = _counted(
        f"{text(x / 'model')} {text(x / 'firmware_rev')}" for x in drives
    )
    return facts


def text(path: Path) -> str:
    """A file's content, or '' if it is missing or unreadable, as in a VM or a container."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _nic(device: Path) -> str:
    """Its driver, and its maker's and model's PCI ids."""
    ids = ":".join(text(device / name).removeprefix("0x") for name in ("vendor", "device"))
    return f"{(device / 'driver').resolve().name} {ids}"


def _counted(parts: Iterable[str]) -> str:
    counts = Counter(filter(None, map(str.strip, parts)))
    return ", ".join(f"{count} x {part}" for part, count in sorted(counts.items()))
