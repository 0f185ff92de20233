"""Sensors, found at run time. Each kind is a function `find(root)` in `heatsoak.registry`."""

import resource
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from heatsoak.errors import Unavailable
from heatsoak.registry import SENSORS, located_errors
from heatsoak.sampling.sensors.base import Probe, Sensor, explain
from heatsoak.sampling.sensors.quantities import wrong_unit
from heatsoak.store.traces import Channel

START_S = 30.0  # without persistence mode, NVML takes seconds to wake each GPU


@dataclass
class Found:
    """One kind of sensor on this host, for this user."""

    name: str
    sensors: list[Sensor] = field(default_factory=list)
    reason: str = ""
    """Why none of its channels can be read. Empty if any can."""

    @property
    def works(self) -> bool:
        return not self.reason

    @property
    def channels(self) -> list[Channel]:
        """All of them. One that cannot be read has its `reason`."""
        probes = (probe for sensor in self.sensors for probe in sensor.probes)
        return [channel for probe in probes for channel in probe.channels]


def discover(root: Path = Path("/"), timeout_s: float = START_S, ports: bool = True) -> list[Found]:
    """Open every kind of sensor and try each channel, since only a read proves access."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # ten for each core
    hung = f"hung: no answer in {timeout_s:g} s"
    found = {name: Found(name, reason=hung) for name in SENSORS.names() if ports or name != "ports"}
    threads = [threading.Thread(target=_open, args=(x, root, found), daemon=True) for x in found]
    deadline = time.monotonic() + timeout_s
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return list(found.values())


def survey(root: Path = Path("/")) -> list[Found]:
    """For each kind of sensor: its `name`, whether it `works`, the `reason` if not, `channels`."""
    found = discover(root)
    for kind in found:
        for sensor in kind.sensors:
            sensor.close()
    return found


def _open(name: str, root: Path, found: dict[str, Found]) -> None:
    kind = Found(name)
    try:
        with located_errors():
            sensors = list(SENSORS.resolve(name)(root))
        for sensor in sensors:
            sensor.probes = [_tried(probe, name) for probe in sensor.probes]
        kind.sensors = sensors
    except Unavailable as error:
        kind.reason = str(error)
    except Exception as error:  # vendors' bindings raise anything, and must not stop the rest
        kind.reason = explain(error)
    reasons = [channel.reason for channel in kind.channels]
    if all(reasons) and not kind.reason:
        kind.reason = reasons[0] if reasons else "this host has no such sensor"
    found[name] = kind


def _tried(probe: Probe, sensor: str) -> Probe:
    # A second try, since NVML is known to call a channel unsupported once in a while.
    if any(reasons := _reasons(probe)):
        reasons = [first and second for first, second in zip(reasons, _reasons(probe), strict=True)]
    channels = [
        replace(channel, sensor=sensor, reason=wrong_unit(channel) or reason)
        for channel, reason in zip(probe.channels, reasons, strict=True)
    ]
    return replace(probe, channels=channels)


def _reasons(probe: Probe) -> list[str]:
    reasons = [""] * len(probe.channels)
    try:
        for index, value in enumerate(probe.read()):
            if isinstance(value, tuple):
                index, _, value = value
            if isinstance(value, str):
                reasons[index] = value
    except Exception as error:
        return [explain(error)] * len(reasons)
    return reasons
