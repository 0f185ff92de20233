"""Intel GPUs, through Level Zero's Sysman and its binding pyzes."""

import ctypes
from collections.abc import Callable, Iterator
from ctypes import addressof, byref, c_double, c_uint32
from functools import cache
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any
from uuid import UUID

from heatsoak.devices.pcie import TRANSFER_RATES
from heatsoak.sampling.sensors.base import (
    SLOW_S,
    NoReading,
    Probe,
    Rate,
    Sensor,
    Value,
    known,
    unreadable_cards,
    unreadable_gpu,
)
from heatsoak.sampling.sensors.quantities import THROTTLE_REASONS, channel
from heatsoak.sampling.sensors.residency import INTEGRATED_GRAPHICS
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import T

# Sysman's throttle flags, from the lowest bit up.
_THROTTLES = (
    *("software_power_cap", "software_power_cap", "hardware_slowdown", "hardware_thermal"),
    *("power_brake", "application_clocks", "hardware_slowdown", "hardware_slowdown"),
    *("hardware_thermal", "software_power_cap"),
)
_TEMPERATURES = {1: "temperature", 2: "memory_temperature", 0: "global_temperature"}
_LOADER = "libze_loader.so.1"
_INTEGRATED = 0x1
_STATUSES = {0x78000003: "unsupported", 0x70010000: "forbidden"}


def find(root: Path) -> Iterator[Sensor]:
    try:
        sysman = _Sysman(_import_pyzes())
        sysman.call("Init", 0)
        drivers = sysman.listed("DriverGet", "driver_handle")
        devices = [d for each in drivers for d in sysman.listed("DeviceGet", "device_handle", each)]
    except (ModuleNotFoundError, OSError, NoReading) as error:
        reason = f"Level Zero does not start ({error})"
        if isinstance(error, ModuleNotFoundError):
            reason = "pyzes is not installed (heatsoak's `intel` extra)"
        bound = (root.glob(f"sys/bus/pci/drivers/{driver}/*:*") for driver in ("i915", "xe"))
        cards = [card for each in bound for card in each if card.name != INTEGRATED_GRAPHICS]
        yield from unreadable_cards(cards, "Sysman", reason)
        return
    for index, handle in enumerate(devices):
        try:
            gpu = _Gpu(sysman, handle)
        except NoReading as why:
            yield unreadable_gpu(f"sysman:{index}", "Sysman", str(why))
            continue
        probes = [*gpu.power(), *gpu.state()]
        yield Sensor(probes, {gpu.uuid: gpu.facts().stored}, frozenset({"gpu", gpu.uuid}))


def _import_pyzes() -> Any:
    """pyzes opens Level Zero at Debian's path as it is imported. Its soname works everywhere."""
    plain = ctypes.CDLL

    class BySoname(ctypes.CDLL):
        def __init__(self, name: Any, *more: Any, **options: Any) -> None:
            super().__init__(_LOADER if str(name).endswith(_LOADER) else name, *more, **options)

    ctypes.CDLL = BySoname  # type: ignore[misc]
    try:
        return import_module("pyzes")
    finally:
        ctypes.CDLL = plain  # type: ignore[misc]


class _Sysman:
    """Sysman's C conventions. Names leave out `zes`."""

    def __init__(self, binding: Any) -> None:
        self._binding = binding

    def call(self, name: str, *arguments: Any) -> None:
        try:
            status = getattr(self._binding, f"zes{name}")(*arguments)
        except AttributeError as error:
            raise NoReading(f"unsupported: this Level Zero is older than zes{name}") from error
        if status:
            raise NoReading(f"{_STATUSES.get(status, 'failed')}: zes{name} gives {status:#x}")

    def new(self, struct: str) -> Any:
        made = getattr(self._binding, f"zes_{struct}_t")()
        if hasattr(made, "stype"):
            made.stype = getattr(self._binding, f"ZES_STRUCTURE_TYPE_{struct.upper()}")
        return made

    def filled(self, name: str, handle: Any, struct: str) -> Any:
        self.call(name, handle, byref(made := self.new(struct)))
        return made

    def listed(self, name: str, item: str, *parent: Any) -> list[Any]:
        """Handles, structs or, with no `item`, numbers. The first call only counts them."""
        count, blank = c_uint32(0), self.new(item) if item else c_double()
        self.call(name, *parent, byref(count), None)
        items = (type(blank) * count.value)(*[blank] * count.value)
        self.call(name, *parent, byref(count), items)
        return list(items)[: count.value]


class _Gpu:
    def __init__(self, sysman: _Sysman, handle: Any) -> None:
        self.zes, self.handle = sysman, handle
        self.properties = sysman.filled("DeviceGetProperties", handle, "device_properties")
        self.uuid = str(UUID(bytes=bytes(self.properties.core.uuid.id)))
        self.powers = self._parts("PowerDomains", "Power", "power")
        self.clocks = self._parts("FrequencyDomains", "Frequency", "freq")
        self.memories = self._parts("MemoryModules", "Memory", "mem")
        self.thermometers = self._parts("TemperatureSensors", "Temperature", "temp")
        self.engines = self._parts("EngineGroups", "Engine", "engine")

    def _parts(self, plural: str, kind: str, struct: str) -> Callable[..., list[tuple[Any, Any]]]:
        """Gives the handles and properties of one type: the card's own, or else its tiles'."""
        parts, why = [], f"unsupported: zesDeviceEnum{plural} lists none"
        try:
            item = f"{struct.replace('power', 'pwr')}_handle"
            for handle in self.zes.listed(f"DeviceEnum{plural}", item, self.handle):
                properties = self.zes.filled(f"{kind}GetProperties", handle, f"{struct}_properties")
                parts.append((handle, properties))
        except NoReading as error:
            parts, why = [], str(error)

        def of_type(wanted: int | None = None) -> list[tuple[Any, Any]]:
            found = [part for part in parts if wanted is None or part[1].type == wanted]
            if not found:
                raise NoReading(why)
            return [part for part in found if not part[1].onSubdevice] or found

        return of_type

    def _probe(
        self,
        quantities: str,
        source: str,
        read: Callable[[], list[Any]],
        period_s: float = 0.0,
        **first: Any,
    ) -> Probe:
        def checked() -> list[Value]:
            unknown = "unsupported: Sysman calls it unknown"
            return [unknown if isinstance(v, int | float) and v < 0 else v for v in read()]

        channels = [
            channel(self.uuid, name, f"zes{source}", **({} if place else first))
            for place, name in enumerate(quantities.split())
        ]
        return Probe(channels, checked, period_s)

    def power(self) -> Iterator[Probe]:
        rate, widest = Rate(), cache(self._widest)

        def energy() -> list[Value]:
            counters = [
                self.zes.filled("PowerGetEnergyCounter", handle, "power_energy_counter")
                for handle in widest()
            ]
            joules = sum(each.energy for each in counters) / 1e6
            return [joules, rate(joules, counters[0].timestamp / 1e6)]

        # The CPU package's energy already includes its integrated graphics.
        part = "inner" if self.properties.core.flags & _INTEGRATED else "gpu"
        yield self._probe("energy power", "PowerGetEnergyCounter", energy, part=part, update_s=0.01)
        yield self._probe("power_limit", "PowerGetLimitsExt", lambda: [self._limit()], SLOW_S)

    def _widest(self) -> list[Any]:
        """The card's power domain, or one for each tile. Domains nest, and come in no set order."""

        def depth(part: tuple[Any, Any]) -> int:
            properties, more = (self.zes.new(f"power{x}_properties") for x in ("", "_ext"))
            properties.pNext = addressof(more)
            self.zes.call("PowerGetProperties", part[0], byref(properties))
            return more.domain or 99  # card, package, stack, memory, cores; 0 is unknown

        widest: dict[int, Any] = {}
        for handle, properties in sorted(self.powers(), key=depth):
            widest.setdefault(properties.subdeviceId if properties.onSubdevice else -1, handle)
        return list(widest.values())

    def _limit(self) -> float:
        card, _ = self.powers()[0]
        for limit in self.zes.listed("PowerGetLimitsExt", "power_limit_ext_desc", card):
            if limit.level == 1 and limit.limit > 0:  # the sustained one
                return float(limit.limit / 1e3)
        raise NoReading("unsupported: it has no sustained limit")

    def state(self) -> Iterator[Probe]:
        zes, busy = self.zes, Rate(100)

        def clock(kind: int) -> list[Value]:
            states = [
                zes.filled("FrequencyGetState", h, "freq_state") for h, _ in self.clocks(kind)
            ]
            causes = {
                cause
                for state in states
                for bit, cause in enumerate(_THROTTLES)
                if state.throttleReasons >> bit & 1
            }
            # The slowest tile, since it holds up the others.
            hertz = [
                min(getattr(state, key) for state in states) * 1e6 for key in ("actual", "tdp")
            ]
            return [*hertz, sum(THROTTLE_REASONS[cause] for cause in causes)]

        def utilization() -> list[Value]:
            stats = [zes.filled("EngineGetActivity", h, "engine_stats") for h, _ in self.engines(0)]
            return [busy(fmean(each.activeTime for each in stats) / 1e6, stats[0].timestamp / 1e6)]

        def memory() -> list[Value]:
            states = [zes.filled("MemoryGetState", h, "mem_state") for h, _ in self.memories()]
            free = sum(state.free for state in states)
            return [sum(state.size for state in states) - free, free]

        def link() -> list[Value]:
            speed = zes.filled("DevicePciGetState", self.handle, "pci_state").speed
            return [speed.gen, speed.width, TRANSFER_RATES.get(speed.gen, -1)]

        def hottest(kind: int) -> Callable[[], list[Value]]:
            def one(handle: Any) -> float:
                zes.call("TemperatureGetState", handle, byref(degrees := c_double()))
                return degrees.value

            return lambda: [max(one(handle) for handle, _ in self.thermometers(kind))]

        yield self._probe("utilization", "EngineGetActivity", utilization)
        yield self._probe(
            "clock clock_limit throttle_reasons", "FrequencyGetState", lambda: clock(0)
        )
        yield self._probe(
            "memory_clock memory_clock_limit memory_throttle_reasons",
            "FrequencyGetState",
            lambda: clock(1),
            SLOW_S,
        )
        yield self._probe("memory_used memory_free", "MemoryGetState", memory, SLOW_S)
        yield self._probe(
            "pcie_generation pcie_width pcie_transfer_rate", "DevicePciGetState", link, SLOW_S
        )
        for kind, quantity in _TEMPERATURES.items():
            yield self._probe(quantity, "TemperatureGetState", hottest(kind), SLOW_S)

    def facts(self) -> Facts:
        core = self.properties.core

        def pci() -> Any:
            return self.zes.filled("DevicePciGetProperties", self.handle, "pci_properties")

        def address() -> str:
            at = pci().address
            return f"{at.domain:04x}:{at.bus:02x}:{at.device:02x}.{at.function:x}"

        def steps(kind: int) -> str:
            found = self.zes.listed("FrequencyGetAvailableClocks", "", self.clocks(kind)[0][0])
            return " ".join(f"{mhz:g}" for mhz in found)

        def ask(call: Callable[[], T]) -> T | None:
            value = known(call)
            return None if isinstance(value, int | float) and value <= 0 else value

        def stated(parts: Any, kind: int | None, key: str, scale: float = 1) -> Any:
            return ask(lambda: getattr(parts(kind)[0][1], key) * scale)

        facts = Facts()
        facts.pci_address = ask(address)
        facts.pcie_max_generation = ask(lambda: pci().maxSpeed.gen)
        facts.pcie_max_width = ask(lambda: pci().maxSpeed.width)
        facts.pcie_max_transfer_rate = ask(lambda: TRANSFER_RATES.get(pci().maxSpeed.gen))
        facts.power_limit = ask(self._limit)
        facts.clock_min = stated(self.clocks, 0, "min", 1e6)
        facts.clock_max = stated(self.clocks, 0, "max", 1e6)
        facts.memory_clock_min = stated(self.clocks, 1, "min", 1e6)
        facts.memory_clock_max = stated(self.clocks, 1, "max", 1e6)
        facts.clocks_mhz, facts.memory_clocks_mhz = ask(lambda: steps(0)), ask(lambda: steps(1))
        facts.memory_total = ask(lambda: sum(each.physicalSize for _, each in self.memories()))
        facts.memory_bus_width = stated(self.memories, None, "busWidth")
        facts.memory_channels = stated(self.memories, None, "numChannels")
        facts.memory_location = ask(
            lambda: "device" if self.memories()[0][1].location else "system"
        )
        facts.temperature_max, facts.memory_temperature_max, facts.global_temperature_max = (
            stated(self.thermometers, kind, "maxTemperature") for kind in _TEMPERATURES
        )
        facts.kind, facts.vendor, facts.model = "gpu", "Intel", _text(self.properties.modelName)
        facts.driver, facts.vendor_id = _text(self.properties.driverVersion), f"{core.vendorId:#x}"
        facts.byte_order, facts.flags = "little", f"{core.flags:#x}"
        facts.threads_per_eu, facts.eu_simd_width = core.numThreadsPerEU, core.physicalEUSimdWidth
        return facts


def _text(field: str | bytes) -> str:
    return field.decode() if isinstance(field, bytes) else field
