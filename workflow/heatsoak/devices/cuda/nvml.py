"""What loads ask NVML about a GPU: its power, its other users, its ECC errors and its links."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pynvml as nvml

from heatsoak.devices import pcie
from heatsoak.devices.interface import LinkState
from heatsoak.host.ecc import EccErrors

log = logging.getLogger(__name__)


def start() -> Any:
    """The library, ready for use. Raises its NVMLError if there is no driver."""
    nvml.nvmlInit()
    return nvml


def version() -> str:
    cuda = start().nvmlSystemGetCudaDriverVersion()
    return f"{nvml.nvmlSystemGetDriverVersion()}, for CUDA up to {cuda // 1000}.{cuda % 1000 // 10}"


def other_processes(uuid: str) -> int | None:
    try:
        gpu = start().nvmlDeviceGetHandleByUUID(uuid)
        # Counted rather than matched, since NVML's process ids are the host's even in a container.
        others = max(0, len(nvml.nvmlDeviceGetComputeRunningProcesses(gpu)) - 1)
    except nvml.NVMLError as error:
        log.debug("cannot list the processes on %s: %s", uuid, error)
        return None
    with suppress(nvml.NVMLError):  # GPUs before Volta have no such list
        # Even for a single client, MPS's server is another process, and may withhold SMs from it.
        others = max(others, len(nvml.nvmlDeviceGetMPSComputeRunningProcesses(gpu)))
    return others


def power(uuid: str) -> tuple[float, float] | None:
    try:
        gpu = start().nvmlDeviceGetHandleByUUID(uuid)
        # From Ampere on, the plain reading is a mean over 1 s.
        drawn = _field(gpu, nvml.NVML_FI_DEV_POWER_INSTANT) or nvml.nvmlDeviceGetPowerUsage(gpu)
        return drawn / 1e3, nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1e3
    except nvml.NVMLError as error:
        log.warning("cannot read the power of %s: %s", uuid, error)
        return None


def ecc_errors(uuid: str) -> EccErrors | None:
    """None if it has no ECC, or has it turned off."""
    kinds = nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    try:
        gpu = start().nvmlDeviceGetHandleByUUID(uuid)
        counts = [nvml.nvmlDeviceGetTotalEccErrors(gpu, x, nvml.NVML_VOLATILE_ECC) for x in kinds]
    except nvml.NVMLError:
        return None
    return EccErrors(*counts)


def link(pci_addresses: Sequence[str], peer_access: bool) -> LinkState:
    try:
        handles = [start().nvmlDeviceGetHandleByPciBusId(each) for each in pci_addresses]
        if len(handles) == 2 and peer_access and (direct := _nvlink(*handles)):
            return direct
        to_host = (_c2c(gpu) or _pcie(gpu) for gpu in handles)
        return min(to_host, key=lambda link: link.rate or 0)
    except nvml.NVMLError as error:
        return LinkState(f"unknown: {error}")


def _pcie(gpu: Any) -> LinkState:
    generation = nvml.nvmlDeviceGetCurrPcieLinkGeneration(gpu)
    width = nvml.nvmlDeviceGetCurrPcieLinkWidth(gpu)
    best = nvml.nvmlDeviceGetMaxPcieLinkGeneration(gpu), nvml.nvmlDeviceGetMaxPcieLinkWidth(gpu)
    return pcie.link(generation, width, best)


def _c2c(gpu: Any) -> LinkState | None:
    """The link between a Grace CPU and its GPU, which takes the place of PCIe."""
    if not (links := _field(gpu, nvml.NVML_FI_DEV_C2C_LINK_COUNT)):
        return None
    rate = 1e6 * sum(_field(gpu, nvml.NVML_FI_DEV_C2C_LINK_GET_MAX_BW, n) for n in range(links))
    return LinkState(f"NVLink-C2C x{links}", rate or None)


def _nvlink(gpu: Any, peer: Any) -> LinkState | None:
    links, bus = [], nvml.nvmlDeviceGetPciInfo(peer).busId
    for link in range(_field(gpu, nvml.NVML_FI_DEV_NVLINK_LINK_COUNT)):
        with suppress(nvml.NVMLError):  # a port with nothing attached
            far = nvml.nvmlDeviceGetNvLinkRemoteDeviceType(gpu, link)
            if nvml.nvmlDeviceGetNvLinkState(gpu, link) and (
                far == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH
                or nvml.nvmlDeviceGetNvLinkRemotePciInfo(gpu, link).busId == bus
            ):
                links.append(link)
    if not links:
        return None
    each = _field(gpu, nvml.NVML_FI_DEV_NVLINK_GET_SPEED, links[0]) or _field(
        gpu, nvml.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON
    )
    return LinkState(f"NVLink x{len(links)}", 1e6 * each * len(links) or None)


def _field(gpu: Any, field: int, scope: int = 0) -> int:
    """0 on a GPU that does not have it."""
    (answer,) = nvml.nvmlDeviceGetFieldValues(gpu, [(field, scope)])
    return 0 if answer.nvmlReturn else int(answer.value.uiVal)
