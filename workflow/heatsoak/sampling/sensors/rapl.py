"""The energy counters of CPU packages and DRAM, through powercap. Often only root may read them."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from heatsoak.sampling.sensors.base import (
    SLOW_S,
    File,
    Probe,
    Rate,
    Sensor,
    Value,
    absent,
    explain,
    text,
)
from heatsoak.sampling.sensors.quantities import channel
from heatsoak.store.facts import Facts
from heatsoak.store.traces import Part

_UPDATE_S = 0.001
_LONGEST_READ_S = 0.01
_WRAP_S = 60.0  # the smallest counters hold 65 kJ, which no package uses up in this time
_PARTS: dict[str, Part] = {"package": "cpu", "dram": "dram", "psys": "platform"}


class _Zone:
    def __init__(self, folder: Path) -> None:
        kind = text(folder / "name").partition("-")[0]
        # A zone's number need not be its socket's, which the name of its package gives.
        top = folder.with_name(":".join(folder.name.split(":")[:2]))
        socket = text(top / "name").removeprefix("package-").replace("-die-", ".")
        names = {"package": f"socket:{socket}", "psys": socket, "core": f"cores:{socket}"}
        self.name, self.part = names.get(kind, f"{kind}:{socket}"), _PARTS.get(kind, "inner")
        self.limit = File(folder / "constraint_0_power_limit_uw")
        self._counter, self._rate = File(folder / "energy_uj"), Rate()
        self._range_uj = int(text(folder / "max_energy_range_uj") or 0)
        self.resolution = self._range_uj / 2**32 / 1e6  # a whole joule for a Xeon's psys
        self._offset_uj, self._last_uj, self._read_at = 0, 0, time.monotonic()

    def read(self) -> tuple[Value, Value]:
        """Energy and power. If a wrap may have been missed, the energy restarts at 0."""
        try:
            before, raw_uj, now = time.monotonic(), self._counter.number(), time.monotonic()
        except (OSError, ValueError) as error:
            return explain(error), explain(error)
        if now - self._read_at > _WRAP_S:
            self._offset_uj = -raw_uj
        elif raw_uj < self._last_uj:
            self._offset_uj += self._range_uj
        self._last_uj, self._read_at = raw_uj, now
        joules = (raw_uj + self._offset_uj) / 1e6
        # If the read was delayed, its exact time is unknown, and so is the power.
        return joules, self._rate(joules, now) if now - before < _LONGEST_READ_S else None


def find(root: Path) -> Iterator[Sensor]:
    # The pattern leaves out intel-rapl-mmio, which repeats the package.
    zones = [_Zone(each) for each in sorted(root.glob("sys/class/powercap/intel-rapl:*"))]
    if re.search("AuthenticAMD|HygonGenuine", text(root / "proc/cpuinfo")):
        zones = _of_amd(zones)
    packages = [zone for zone in zones if zone.part == "cpu"]
    if not packages:
        reason = "unsupported: there is no RAPL package in /sys/class/powercap"
        yield Sensor([absent(reason, channel("cpu", "energy", "RAPL", part="cpu"))])
        return

    def read() -> list[Value]:
        pairs = {zone: zone.read() for zone in zones}
        total_w = _sum([pairs[zone][1] for zone in packages])
        return [*(value for pair in pairs.values() for value in pair), total_w]

    def limit() -> list[Value]:
        return [sum(zone.limit.number() for zone in packages) / 1e6 or "unsupported: none is set"]

    channels = []
    for zone in zones:
        counter = {"part": zone.part, "update_s": _UPDATE_S, "resolution": zone.resolution}
        channels.append(channel(zone.name, "energy", "RAPL", **counter))
        channels.append(channel(zone.name, "power", "RAPL"))
    limits_uw = [int(text(zone.limit.path) or 0) for zone in packages]
    facts = Facts()
    facts.power_limit = sum(limits_uw) / 1e6 if all(limits_uw) else None
    probes = [
        Probe([*channels, channel("cpu", "power", "RAPL")], read, longest_s=_WRAP_S / 2),
        Probe([channel("cpu", "power_limit", "RAPL")], limit, SLOW_S),
    ]
    yield Sensor(probes, {"cpu": facts.stored})


def _of_amd(zones: list[_Zone]) -> list[_Zone]:
    """On older kernels each die can have a zone, but all dies of a socket read the same
    register. The zone `core` covers only one core."""
    for zone in zones:
        zone.name = zone.name.partition(".")[0]
    return list({zone.name: zone for zone in zones if not zone.name.startswith("cores:")}.values())


def _sum(values: list[Value]) -> Value:
    total = 0.0
    for value in values:
        if not isinstance(value, float):
            return value
        total += value
    return total
