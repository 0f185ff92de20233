"""AMD GPUs, through amdsmi."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from heatsoak.devices.hip import masks
from heatsoak.devices.hip.architectures import HIGHEST_CLOCKS, MI100, MI250, MI300A
from heatsoak.devices.hip.smi import LOCK, UNSET, Device, devices, library
from heatsoak.devices.pcie import TRANSFER_RATES, generation_of
from heatsoak.errors import Unavailable
from heatsoak.sampling.sensors import pcie_errors
from heatsoak.sampling.sensors.base import (
    SLOW_S,
    NoReading,
    Probe,
    Sensor,
    Value,
    known,
    single,
    succeeds,
    text,
    unreadable_cards,
    unreadable_gpu,
)
from heatsoak.sampling.sensors.quantities import THROTTLE_REASONS, channel
from heatsoak.store.facts import WHOLE_GPU, Facts
from heatsoak.store.outcomes import T
from heatsoak.store.traces import module_of

_LEVELS = [
    "AUTO",
    "LOW",
    "HIGH",
    "MANUAL",
    "STABLE_STD",
    "STABLE_PEAK",
    "STABLE_MIN_MCLK",
    "STABLE_MIN_SCLK",
    "DETERMINISM",
]
_PENDING, _UNRESERVABLE = 1, 2  # the statuses of a bad page
_HEAT = {"EDGE": "", "HOTSPOT": "hotspot_", "VRAM": "memory_"} | {
    f"HBM_{stack}": f"hbm_{stack}_" for stack in range(4)
}
_RESIDENCIES = {
    "ppt_residency_acc": "software_power_cap",
    "prochot_residency_acc": "hardware_slowdown",
    "socket_thm_residency_acc": "software_thermal",
    "hbm_thm_residency_acc": "software_thermal",
    "vr_thm_residency_acc": "software_thermal",
}


def find(root: Path) -> Iterator[Sensor]:
    cards = list(root.glob("sys/bus/pci/drivers/amdgpu/*:*"))  # with those of other jobs
    try:
        smi, found = library(), devices()
    except Unavailable as error:
        yield from unreadable_cards(cards, "amdsmi", str(error))
        return
    for index, device in enumerate(found):
        if not device.uuid:
            yield unreadable_gpu(f"amdsmi:{index}", "amdsmi", "failed: amdsmi gives it no UUID")
    nodes = list(masks.nodes(root))
    shown = [node.pci_address for node in masks.visible(nodes, os.environ)]
    masked = {node.pci_address for node in nodes if node.permitted} - set(shown)
    gpus = [_Gpu(smi, device) for device in found if device.uuid]
    for gpu in gpus:
        gpu.hidden = gpu.address in masked
        gpu.names |= set() if gpu.hidden else {"gpu"}
        gpu.names |= {f"gpu:{n}" for n, address in enumerate(shown) if address == gpu.address}
    for board in _boards(gpus, cards):
        yield from _sensors(board, root)


def _sensors(board: list["_Gpu"], root: Path) -> Iterator[Sensor]:
    """A board has one power sensor. If dies or partitions share it, any of them selects it."""
    first = board[0]
    meter = next((gpu for gpu in board if succeeds(next(gpu.power(gpu.uuid)).read)), first)
    shared = first.chip in MI250 or len(board) > 1 or first.partition not in ("", WHOLE_GPU)
    domain = f"card:{meter.uuid}" if shared else meter.uuid
    domain = module_of(meter.uuid) if first.chip in MI300A else domain
    apart = domain != meter.uuid
    power = list(meter.power(domain))
    for gpu in board:
        probes = [*gpu.limits(), *gpu.state(), *gpu.errors(), *gpu.links()]
        if (root / "sys/bus/pci/devices" / gpu.address).exists():  # a partition is no PCI device
            probes.append(pcie_errors.probe(root, gpu.uuid, gpu.address))
        facts = gpu.facts()
        facts.power_domain, facts.shares_power = domain, shared
        probes = probes if apart else power + probes
        yield Sensor(probes, {gpu.uuid: facts.stored}, gpu.names, gpu.hidden)
    if apart:
        # No mask hides an MI300A's CPU cores.
        hidden = all(gpu.hidden for gpu in board) and first.chip not in MI300A
        yield Sensor(power, {}, frozenset().union(*(gpu.names for gpu in board)), hidden)


def _boards(gpus: list["_Gpu"], cards: list[Path]) -> list[list["_Gpu"]]:
    """By PCI address, an MI250's dies are neighbours, and partitions differ only in function."""
    on_host = {card.name for card in cards if text(card / "device") in MI250}
    dies = sorted(on_host | {gpu.address for gpu in gpus if gpu.chip in MI250})
    boards = defaultdict(list)
    for gpu in gpus:
        key = dies.index(gpu.address) // 2 if gpu.address in dies else gpu.address[:-1]
        boards[key].append(gpu)
    return list(boards.values())


class _Gpu:
    def __init__(self, smi: Any, device: Device) -> None:
        self.smi = smi
        self.handle, self.uuid, self.address = device
        self.names, self.hidden = frozenset({self.uuid}), False
        self.chip = self.partition = ""
        with suppress(NoReading):
            self.chip = self.get("gpu_asic_info", key="device_id")
        with suppress(NoReading):
            self.partition = self.get("gpu_compute_partition")
        self._residencies: dict[str, int] = {}

    def get(self, name: str, *arguments: Any, key: str = "") -> Any:
        """The answer of `amdsmi_get_<name>`, or its entry `key`, such as 'outer.inner'."""
        try:
            with LOCK:
                value = getattr(self.smi, f"amdsmi_get_{name}")(self.handle, *arguments)
            for part in key.split(".") if key else ():
                value = value[part]
        except self.smi.AmdSmiLibraryException as error:
            kind = {2: "unsupported", 10: "forbidden"}.get(error.get_error_code(), "failed")
            raise NoReading(f"{kind}: amdsmi says {' '.join(str(error).split())}") from error
        except (AttributeError, KeyError) as error:
            raise NoReading(f"unsupported: this amdsmi lacks {error}") from error
        if value in UNSET:
            raise NoReading("unsupported: amdsmi gives no value")
        return value

    def probe(
        self,
        quantity: str,
        name: str,
        *arguments: Any,
        key: str = "",
        convert: Callable[[Any], Value] = float,
        period_s: float = SLOW_S,
        device_id: str = "",
        **more: Any,
    ) -> Probe:
        found = channel(device_id or self.uuid, quantity, f"amdsmi_get_{name}", **more)
        return single(
            found, lambda: convert(self.get(name, *arguments, key=key)), period_s=period_s
        )

    def power(self, device_id: str) -> Iterator[Probe]:
        def joules(count: dict[str, Any]) -> Value:
            ticks = count.get("energy_accumulator", count.get("power"))
            if ticks == UNSET[-1] or self.chip in MI100:
                return "unsupported: this GPU has no energy counter that can be trusted"
            return _nonzero(ticks * count["counter_resolution"] / 1e6)

        # An MI250's first die reports both, and an MI300A includes its CPU cores.
        domain: dict[str, Any] = {"part": "module" if self.chip in MI300A else "gpu"}
        domain["device_id"] = device_id
        current = succeeds(self.get, "power_info", key="current_socket_power")
        key = "current_socket_power" if current else "average_socket_power"
        yield self.probe("power", "power_info", key=key, convert=_nonzero, period_s=0, **domain)
        yield self.probe(
            "energy", "energy_count", convert=joules, period_s=0, update_s=1e-3, **domain
        )
        yield self.probe(
            "power_average",
            "power_info",
            key="average_socket_power",
            convert=_nonzero,
            device_id=device_id,
        )

    def limits(self) -> Iterator[Probe]:
        yield self.probe("power_limit", "power_cap_info", key="power_cap", convert=_cap)
        yield self.probe("power_profile", "gpu_power_profile_presets", 0, key="current")

    def state(self) -> Iterator[Probe]:
        smi, fast = self.smi, partial(self.probe, period_s=0)
        yield fast("utilization", "gpu_activity", key="gfx_activity")
        yield fast("memory_utilization", "gpu_activity", key="umc_activity")
        clocks = smi.AmdSmiClkType
        yield fast("clock", "clock_info", clocks.GFX, key="clk", convert=_hertz)
        yield self.probe("memory_clock", "clock_info", clocks.MEM, key="clk", convert=_hertz)
        yield self.probe("soc_clock", "clock_info", clocks.SOC, key="clk", convert=_hertz)
        now = smi.AmdSmiTemperatureMetric.CURRENT
        for quantity, kind in self._thermometers():
            probe = fast if quantity == "temperature" else self.probe
            yield probe(quantity, "temp_metric", kind, now)
        vram = smi.AmdSmiMemoryType.VRAM
        yield self.probe("memory_used", "gpu_memory_usage", vram)
        yield self.probe(
            "memory_free",
            "gpu_memory_usage",
            vram,
            convert=lambda used: self.get("gpu_memory_total", vram) - used,
        )
        yield self.probe("performance_state", "gpu_perf_level", convert=_level)
        yield self.probe("overdrive", "gpu_overdrive_level")
        yield self.probe("memory_overdrive", "gpu_mem_overdrive_level")
        yield self.probe(
            "fan_speed",
            "gpu_fan_speed",
            0,
            convert=lambda speed: 100 * speed / self.get("gpu_fan_speed_max", 0),
        )
        yield self.probe(
            "throttle_reasons", "gpu_metrics_info", convert=self._throttles, period_s=0.25
        )

    def errors(self) -> Iterator[Probe]:
        for quantity, key in (("corrected", "correctable"), ("uncorrected", "uncorrectable")):
            yield self.probe(
                f"ecc_{quantity}",
                "gpu_total_ecc_count",
                key=f"{key}_count",
                convert=self._ecc_count,
                period_s=10,
            )
        for quantity, status in (("remap_pending", _PENDING), ("remap_failed", _UNRESERVABLE)):
            yield self.probe(
                quantity, "gpu_bad_page_info", convert=partial(_has_page, status), period_s=10
            )

    def _ecc_count(self, count: int) -> int:
        # The library adds up the blocks that have ECC on, and gives 0 if there are none.
        if not self.get("gpu_ecc_enabled"):
            raise NoReading("unsupported: no block of this GPU has ECC on")
        return count

    def links(self) -> Iterator[Probe]:
        speed = "pcie_metric.pcie_speed"
        yield self.probe("pcie_width", "pcie_info", key="pcie_metric.pcie_width")
        yield self.probe("pcie_generation", "pcie_info", key=speed, convert=_generation)
        yield self.probe("pcie_transfer_rate", "pcie_info", key=speed, convert=_transfers)
        yield self.probe("pcie_replays", "pcie_info", key="pcie_metric.pcie_replay_count")

    def _thermometers(self) -> list[tuple[str, Any]]:
        kinds, now = self.smi.AmdSmiTemperatureType, self.smi.AmdSmiTemperatureMetric.CURRENT
        found = {f"{start}temperature": getattr(kinds, name) for name, start in _HEAT.items()}
        if not succeeds(self.get, "temp_metric", kinds.EDGE, now):  # as on an MI300
            found["temperature"] = kinds.HOTSPOT
        return list(found.items())

    def _throttles(self, metrics: dict[str, Any]) -> Value:
        """The causes whose time counters rose since the last read."""
        counts = {key: metrics[key] for key in _RESIDENCIES if metrics.get(key, "N/A") not in UNSET}
        if not counts:
            return "unsupported: throttling is counted from the MI300 and ROCm 6.3 on"
        last, self._residencies = self._residencies, counts
        causes = {_RESIDENCIES[key] for key in last if counts.get(key, 0) > last[key]}
        return sum(THROTTLE_REASONS[cause] for cause in causes) if last else None

    def facts(self) -> Facts:
        smi, thermometers = self.smi, dict(self._thermometers())

        def ask(convert: Callable[[Any], T], name: str, *arguments: Any, key: str = "") -> T | None:
            return known(lambda: convert(self.get(name, *arguments, key=key)))

        def stated(name: str, *arguments: Any, key: str = "") -> Any:
            return known(lambda: self.get(name, *arguments, key=key))

        def clock(kind: Any) -> tuple[str | None, float | None, float | None]:
            steps = ask(_in_mhz, "clk_freq", kind, key="frequency")
            least = ask(_hertz, "clock_info", kind, key="min_clk")
            return steps, least, ask(_hertz, "clock_info", kind, key="max_clk")

        def heat(place: str) -> tuple[float | None, float | None]:
            kind, ends = thermometers[f"{place}temperature"], smi.AmdSmiTemperatureMetric
            return stated("temp_metric", kind, ends.MIN), stated("temp_metric", kind, ends.MAX)

        facts, fastest, clocks = Facts(), "pcie_static.max_pcie_speed", smi.AmdSmiClkType
        facts.kind, facts.vendor, facts.byte_order = "gpu", "AMD", "little"
        facts.pci_address = self.address or None
        facts.chip, facts.partition = self.chip or None, self.partition or None
        facts.model = stated("gpu_asic_info", key="market_name")
        facts.vendor_id = stated("gpu_asic_info", key="vendor_name")
        facts.architecture = stated("gpu_asic_info", key="target_graphics_version")
        facts.compute_units = stated("gpu_asic_info", key="num_compute_units")
        facts.driver = stated("gpu_driver_info", key="driver_version")
        facts.vbios = ask(_firmware, "gpu_vbios_info")
        facts.serial = stated("gpu_board_info", key="product_serial") or None
        facts.power_limit = ask(_cap, "power_cap_info", key="power_cap")
        facts.power_default_limit = ask(_cap, "power_cap_info", key="default_power_cap")
        facts.power_profiles = stated("gpu_power_profile_presets", 0, key="available_profiles")
        facts.memory_total = stated("gpu_memory_total", smi.AmdSmiMemoryType.VRAM)
        facts.visible_memory_total = stated("gpu_memory_total", smi.AmdSmiMemoryType.VIS_VRAM)
        facts.pcie_max_width = stated("pcie_info", key="pcie_static.max_pcie_width")
        facts.pcie_max_generation = ask(_generation, "pcie_info", key=fastest)
        facts.pcie_max_transfer_rate = ask(_transfers, "pcie_info", key=fastest)
        facts.pcie_min_width = ask(itemgetter(0), "gpu_pci_bandwidth", key="lanes")
        facts.pcie_min_transfer_rate = ask(
            itemgetter(0), "gpu_pci_bandwidth", key="transfer_rate.frequency"
        )
        facts.fans = int(succeeds(self.get, "gpu_fan_speed", 0))
        facts.ecc_uncorrected_at_start = ask(
            self._ecc_count, "gpu_total_ecc_count", key="uncorrectable_count"
        )
        facts.remap_pending = ask(partial(_has_page, _PENDING), "gpu_bad_page_info")
        facts.remap_failed = ask(partial(_has_page, _UNRESERVABLE), "gpu_bad_page_info")
        facts.clocks_mhz, facts.clock_min, facts.clock_max = clock(clocks.GFX)
        facts.memory_clocks_mhz, facts.memory_clock_min, facts.memory_clock_max = clock(clocks.MEM)
        facts.soc_clocks_mhz, facts.soc_clock_min, facts.soc_clock_max = clock(clocks.SOC)
        facts.temperature_min, facts.temperature_max = heat("")
        facts.hotspot_temperature_min, facts.hotspot_temperature_max = heat("hotspot_")
        facts.memory_temperature_min, facts.memory_temperature_max = heat("memory_")
        facts.hbm_0_temperature_min, facts.hbm_0_temperature_max = heat("hbm_0_")
        facts.hbm_1_temperature_min, facts.hbm_1_temperature_max = heat("hbm_1_")
        facts.hbm_2_temperature_min, facts.hbm_2_temperature_max = heat("hbm_2_")
        facts.hbm_3_temperature_min, facts.hbm_3_temperature_max = heat("hbm_3_")
        # amdsmi gives a lowered limit as the highest clock. A slow GPU would seem at its peak.
        level = ask(_level, "gpu_perf_level")
        if self.chip in HIGHEST_CLOCKS and level not in (None, _LEVELS.index("AUTO")):
            highest, of_memory = map(_hertz, HIGHEST_CLOCKS[self.chip])
            facts.clock_max = facts.clock_max and highest
            facts.memory_clock_max = facts.memory_clock_max and of_memory
        return facts


def _firmware(vbios: dict[str, str]) -> str | None:
    parts = (vbios.get(key, "").strip() for key in ("part_number", "version"))
    return " ".join(part for part in parts if part and part not in UNSET) or None


def _hertz(mhz: int) -> float:
    return mhz * 1e6


def _in_mhz(hertzes: list[int]) -> str:
    return " ".join(f"{each / 1e6:g}" for each in hertzes)


def _has_page(status: int, bad_pages: list[dict[str, int]]) -> bool:
    return any(page["status"] == status for page in bad_pages)


def _nonzero(value: float) -> float:
    if not value:
        raise NoReading("unsupported: it reads 0, as an MI250's second die does")
    return value


def _cap(microwatts: int) -> float:
    if not microwatts:  # the call succeeds if any one of its limits could be read
        raise NoReading("unsupported: amdsmi gives no power limit")
    return microwatts / 1e6


def _level(name: str) -> Value:
    """The library's own number for a performance level."""
    level = name.removeprefix("AMDSMI_DEV_PERF_LEVEL_")
    return _LEVELS.index(level) if level in _LEVELS else f"unsupported: amdsmi says {level}"


def _transfers(speed: float) -> float:
    """Accepts only standard speeds. For an MI200's faster link, the driver gives a code."""
    return TRANSFER_RATES[_generation(speed)]


def _generation(speed: float) -> int:
    if generation := generation_of(speed):  # the header says MT/s, and the README GT/s
        return generation
    raise NoReading(f"unsupported: amdsmi gives the unknown link speed {speed}")
