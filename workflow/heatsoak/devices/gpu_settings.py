"""A GPU's power limit in watts and its clock in MHz, as settings for `host.changes`."""

from heatsoak.devices import vendors
from heatsoak.devices.cuda import settings as cuda
from heatsoak.devices.hip import settings as hip
from heatsoak.devices.interface import GpuSetting


def power_limit(vendor: str, uuid: str, pci_address: str) -> GpuSetting:
    return (hip.PowerLimit if vendor == vendors.AMD.name else cuda.PowerLimit)(uuid, pci_address)


def clock(vendor: str, uuid: str, pci_address: str) -> cuda.Clock | hip.Clock:
    """It reads as None, so it is restored to its default. That would undo a site's own lock."""
    return (hip.Clock if vendor == vendors.AMD.name else cuda.Clock)(uuid, pci_address)
