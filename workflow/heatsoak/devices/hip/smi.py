"""What loads ask amdsmi about a GPU: its UUID, its power, its other users and its links."""

import logging
from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import Any

from heatsoak.devices import pcie
from heatsoak.errors import Unavailable
from heatsoak.host.ecc import EccErrors
from heatsoak.store.outcomes import Scalar

log = logging.getLogger(__name__)

LOCK = Lock()  # the library is not thread-safe before ROCm 7.2
# By PCI device id, since boards have names such as "AMD INSTINCT MI200 (MCM) OAM LC MBA HPE C2".
MI250, MI300A = ("0x7408", "0x740c"), ("0x74a0",)
_UNSET = ("N/A", 0xFFFF, 0xFFFFFFFF, 0xFFFFFFFFFFFFFFFF)
_XGMI = 2


@cache
def _handles() -> dict[str, Any]:
    """By UUID. They are in another order than HIP's GPUs, and no mask hides any."""
    try:
        import amdsmi

        amdsmi.amdsmi_init()
        handles = amdsmi.amdsmi_get_processor_handles()
    except Exception as error:  # KeyError without ROCm, and others if its version differs
        log.debug("amdsmi does not start: %r", error)
        return {}
    found: dict[str, Any] = {}
    for handle in handles:
        if uuid := _ask("get_gpu_device_uuid", handle):
            # It is made from a serial number, which partitions share and some cards lack.
            found[f"{uuid}-{len(found)}" if uuid in found else uuid] = handle
    return found


def uuid_at(pci_address: str) -> str:
    """The id under which the GPU is sampled, also if amdsmi cannot read it."""
    for uuid, handle in _handles().items():
        if _ask("get_gpu_device_bdf", handle) == pci_address:
            return uuid
    return f"gpu@{pci_address}"


def version() -> str:
    for uuid in _handles():
        return str(_get(uuid, "gpu_driver_info").get("driver_version", "of an unknown version"))
    raise Unavailable("amdsmi shows no GPU; it needs heatsoak's rocm extra and ROCm of its version")


def other_processes(uuid: str) -> int | None:
    if (processes := _ask("get_gpu_process_list", _handles().get(uuid))) is None:
        return None
    # A process is listed on every GPU that it sees. It has memory only on those that it uses.
    return max(0, sum(any(each["memory_usage"].values()) for each in processes) - 1)


def power(uuid: str) -> tuple[float, float] | None:
    if _chip(uuid) in MI250:  # its two dies have one sensor, which cannot tell what either draws
        return None
    drawn = _get(uuid, "power_info")
    drawn_w = drawn.get("current_socket_power") or drawn.get("average_socket_power")
    limit_uw = _get(uuid, "power_cap_info").get("power_cap")
    return (float(drawn_w), limit_uw / 1e6) if drawn_w and limit_uw else None


def ecc_errors(uuid: str) -> EccErrors | None:
    counts = _get(uuid, "gpu_total_ecc_count")
    corrected, uncorrected = counts.get("correctable_count"), counts.get("uncorrectable_count")
    # The library adds up the blocks that have ECC on, and gives 0 if there are none.
    enabled = _ask("get_gpu_ecc_enabled", _handles().get(uuid))
    if not enabled or corrected is None or uncorrected is None:
        return None
    return EccErrors(corrected, uncorrected)


def link(pci_addresses: Sequence[str], peer_access: bool) -> dict[str, Scalar]:
    """Only PCIe has a known rate."""
    uuids = [uuid_at(each) for each in pci_addresses]
    if len(uuids) == 2:
        between = _ask("topo_get_link_type", *map(_handles().get, uuids))
        if not between or between["type"] == _XGMI:
            return _without_rate("xGMI" if between else "unknown: amdsmi does not tell")
    return min(map(_to_host, uuids), key=lambda link: float(link["link_rate"] or 0))


def _to_host(uuid: str) -> dict[str, Scalar]:
    if _chip(uuid) in MI300A:
        return _without_rate("none: the GPU has the host's memory")
    if _chip(uuid) in MI250:  # it states a PCIe link even where that runs as Infinity Fabric
        return _without_rate("PCIe or Infinity Fabric")
    info = _get(uuid, "pcie_info")
    now, best = info.get("pcie_metric", {}), info.get("pcie_static", {})
    generation, width = _generation(now.get("pcie_speed")), now.get("pcie_width", "N/A")
    if not generation or width in _UNSET:
        return _without_rate("unknown: amdsmi does not tell")
    fastest = _generation(best.get("max_pcie_speed")), best.get("max_pcie_width")
    return pcie.link(generation, width, fastest)


def _without_rate(link: str) -> dict[str, Scalar]:
    return {"link": link, "link_rate": None}


def _generation(speed: object) -> int:
    """0 if it is not known. amdsmi gives some speeds in MT/s and some in GT/s."""
    for generation, (transfers, _) in pcie.GENERATIONS.items():
        if speed in (transfers / 1e6, transfers / 1e9):
            return generation
    return 0


def _chip(uuid: str) -> str:
    return str(_get(uuid, "gpu_asic_info").get("device_id"))


def _get(uuid: str, name: str) -> dict[str, Any]:
    """The entries of an answer that have a value."""
    answer = _ask(f"get_{name}", _handles().get(uuid)) or {}
    return {key: value for key, value in answer.items() if value not in _UNSET}


def _ask(name: str, *handles: Any) -> Any:
    """None if amdsmi does not know these GPUs, or has no answer."""
    if any(handle is None for handle in handles):
        return None
    import amdsmi

    try:
        with LOCK:
            return getattr(amdsmi, f"amdsmi_{name}")(*handles)
    except (amdsmi.AmdSmiLibraryException, AttributeError) as error:
        log.debug("amdsmi_%s failed: %s", name, error)
        return None
