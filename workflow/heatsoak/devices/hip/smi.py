"""Opens amdsmi and names its GPUs. Also what loads ask of it: power, other users and links."""

import logging
from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import Any, NamedTuple

from heatsoak.devices import pcie
from heatsoak.devices.hip.architectures import MI210, MI250, MI300A, MI300X
from heatsoak.devices.interface import LinkState
from heatsoak.errors import Unavailable
from heatsoak.host.ecc import EccErrors

log = logging.getLogger(__name__)

LOCK = Lock()  # the library is not thread-safe before ROCm 7.2
# The marks for "no value". A clock has 16 bits in the driver, so its mark is 0xFFFF.
UNSET = ("N/A", 0xFFFF, 0xFFFFFFFF, 0xFFFFFFFFFFFFFFFF)
# The library's own version in ROCm 6.2. Earlier ones give other units and keys.
_OLDEST = (24, 6)
_XGMI = 2
# One link's bytes per second each way: 16 lanes at 25 or 32 Gb/s.
_XGMI_RATES = dict.fromkeys(MI210 + MI250, 50e9) | dict.fromkeys(MI300A + MI300X, 64e9)


class Device(NamedTuple):
    handle: Any
    uuid: str
    """Its id in results and in samples. Empty if amdsmi does not say which GPU it is."""
    pci_address: str


def library() -> Any:
    """amdsmi, started."""
    try:
        import amdsmi

        amdsmi.amdsmi_init()
        version = amdsmi.amdsmi_get_lib_version()
    except ModuleNotFoundError as error:
        raise Unavailable("amdsmi is not installed (heatsoak's `amd` extra)") from error
    except Exception as error:  # KeyError without ROCm, and others if its version differs
        why = f"amdsmi does not start; it needs ROCm of its version ({error!r})"
        raise Unavailable(why) from error
    # Before ROCm 6.4 the first number is called `year`.
    first, second = map(version.get, ("year", "major") if "year" in version else ("major", "minor"))
    if (first, second) < _OLDEST:
        raise Unavailable(f"amdsmi's library {first}.{second} is too old; load ROCm 6.2 or newer")
    return amdsmi


def devices() -> list[Device]:
    """They are in another order than HIP's GPUs, and no mask hides any."""
    found: list[Device] = []
    for handle in library().amdsmi_get_processor_handles():
        uuid, address = (_ask(f"get_gpu_device_{name}", handle) for name in ("uuid", "bdf"))
        if {uuid, address} & {None, *UNSET}:
            found.append(Device(handle, "", ""))
            continue
        # A UUID is made from a serial number, which partitions share and some cards lack. The PCI
        # function of a partition is the same in every job, and its place in this list is not.
        if not address.endswith(".0"):
            uuid += f"-{address[-1]}"
        if any(uuid == other.uuid for other in found):
            uuid += f"-{len(found)}"
        found.append(Device(handle, uuid, address))
    return found


@cache
def _handles() -> dict[str, Any]:
    """By UUID."""
    try:
        return {each.uuid: each.handle for each in devices() if each.uuid}
    except Exception as error:  # loads run without it
        log.debug("amdsmi shows no GPU: %r", error)
        return {}


def uuid_at(pci_address: str) -> str:
    """The id under which the GPU is sampled, also if amdsmi cannot read it."""
    for uuid, handle in _handles().items():
        if _ask("get_gpu_device_bdf", handle) == pci_address:
            return uuid
    return f"gpu@{pci_address}"


def version() -> str:
    library()  # says why, if it does not start
    for uuid in _handles():
        return str(_get(uuid, "gpu_driver_info").get("driver_version", "of an unknown version"))
    raise Unavailable("amdsmi shows no GPU")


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


def link(pci_addresses: Sequence[str], peer_access: bool) -> LinkState:
    uuids = [uuid_at(each) for each in pci_addresses]
    if len(uuids) == 2:
        between = _ask("topo_get_link_type", *map(_handles().get, uuids))
        if not between:
            return LinkState("unknown: amdsmi does not tell")
        if between["type"] == _XGMI:
            return _xgmi(uuids)
    return min(map(_to_host, uuids), key=lambda link: link.rate or 0)


def _xgmi(uuids: list[str]) -> LinkState:
    """The driver's least rate is that of one link, and its highest is 0 without a direct link.
    Older drivers state an MI200's rate for an MI300 too, so only the ratio is used."""
    rates = _ask("get_minmax_bandwidth_between_processors", *map(_handles().get, uuids))
    links = rates and rates["min_bandwidth"] and rates["max_bandwidth"] // rates["min_bandwidth"]
    if not links or not (each := _XGMI_RATES.get(_chip(uuids[0]))):
        return LinkState("xGMI")
    return LinkState(f"xGMI x{links}", links * each)


def _to_host(uuid: str) -> LinkState:
    if _chip(uuid) in MI300A:
        return LinkState("none: the GPU has the host's memory")
    if _chip(uuid) in MI250:  # it states a PCIe link even where that runs as Infinity Fabric
        return LinkState("PCIe or Infinity Fabric")
    info = _get(uuid, "pcie_info")
    now, best = info.get("pcie_metric", {}), info.get("pcie_static", {})
    generation, width = pcie.generation_of(now.get("pcie_speed")), now.get("pcie_width", "N/A")
    if not generation or width in UNSET:
        return LinkState("unknown: amdsmi does not tell")
    fastest = pcie.generation_of(best.get("max_pcie_speed")), best.get("max_pcie_width")
    return pcie.link(generation, width, fastest)


def _chip(uuid: str) -> str:
    return str(_get(uuid, "gpu_asic_info").get("device_id"))


def _get(uuid: str, name: str) -> dict[str, Any]:
    """The entries of an answer that have a value."""
    answer = _ask(f"get_{name}", _handles().get(uuid)) or {}
    return {key: value for key, value in answer.items() if value not in UNSET}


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
