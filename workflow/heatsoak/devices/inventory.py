"""The GPUs that a host has, whether or not their runtime can use them."""

from pathlib import Path

from heatsoak.devices import vendors


def permitted(root: Path = Path("/")) -> int:
    """How many this process may open. A job's or a container's cgroup may deny it the others."""
    return vendors.current(root).files.permitted(root)


def without_driver(root: Path = Path("/")) -> list[str]:
    """The PCI addresses of those that no driver has taken."""
    return [
        device.name
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if any(vendor.files.is_gpu(device) for vendor in vendors.ALL)
        and not (device / "driver").exists()
    ]
