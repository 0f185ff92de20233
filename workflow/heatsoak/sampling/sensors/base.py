"""What a sensor is. It declares channels and reads them; `reader` decides when."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from heatsoak.errors import Unavailable
from heatsoak.host.inventory import text as text
from heatsoak.sampling.sensors.quantities import channel
from heatsoak.store.outcomes import Scalar, T
from heatsoak.store.traces import Channel

Value = float | str | None
"""A reading, the reason why there is none, or None if nothing is new since the last read."""
Stamped = tuple[int, float, Value]
"""A channel's place in its probe, a `time.monotonic()` that the hardware gave, and a value."""

SLOW_S = 1.0
"""The period for quantities that are costly to read or change slowly."""


class NoReading(Exception):
    """Why a probe has no value. The text begins with 'unsupported:', 'forbidden:' or 'failed:'."""


@dataclass(frozen=True)
class Probe:
    """One call to the hardware. If it raises, all its channels are null with that reason."""

    channels: Sequence[Channel]
    read: Callable[[], Sequence[Value]] | Callable[[], Sequence[Stamped]]
    period_s: float = 0.0
    """Read no more often than this; with 0, on every tick."""
    longest_s: float = float("inf")
    """Read at least this often, even in a pause, before a buffer overflows or a counter wraps."""
    shortest_run_s: float = 0.0
    """After a shorter run, skip the final read. It is costly and would add nothing."""
    stamped: bool = False
    """Whether `read` gives any number of `Stamped`, and not one `Value` per channel."""


@dataclass
class Sensor:
    """Probes that hang or vanish together, as those of one GPU do. Each has its own thread."""

    probes: list[Probe]
    facts: dict[str, dict[str, Scalar]] = field(default_factory=dict)
    """By device_id. Built-in sensors fill in a `Facts`, and give what it has `stored`."""
    names: frozenset[str] = frozenset({"cpu"})
    """The words in a choice of devices that select it."""
    hidden: bool = False
    """Whether it belongs to a GPU that a mask such as CUDA_VISIBLE_DEVICES hides."""
    close: Callable[[], object] = lambda: None


def single(channel: Channel, read: Callable[[], Value], **options: Any) -> Probe:
    return Probe([channel], lambda: (read(),), **options)


def absent(reason: str, *channels: Channel) -> Probe:
    """Channels that users expect and that this host does not have."""
    return Probe(channels, lambda: [reason] * len(channels))


def unreadable_gpu(name: str, source: str, reason: str) -> Sensor:
    """Stands for a GPU that cannot be read, so that an energy total can name it as missing."""
    power = channel(name, "power", source, part="gpu")
    return Sensor([absent(reason, power)], names=frozenset({"gpu"}))


def unreadable_cards(cards: Iterable[Path], source: str, why: str) -> list[Sensor]:
    """For a binding that does not start: the PCI devices that it should have read."""
    if not (addresses := sorted(card.name for card in cards)):
        raise Unavailable(why)
    return [unreadable_gpu(f"gpu@{each}", source, f"failed: {why}") for each in addresses]


def explain(error: Exception) -> str:
    if isinstance(error, NoReading):
        return str(error)
    if isinstance(error, PermissionError):
        return f"forbidden: {error.filename or error}"
    if isinstance(error, FileNotFoundError):
        return f"unsupported: there is no {error.filename}"
    return f"failed: {str(error).strip() or type(error).__name__}"


def succeeds(call: Callable[..., object], *arguments: Any, **options: Any) -> bool:
    try:
        call(*arguments, **options)
    except NoReading:
        return False
    return True


def known(ask: Callable[[], T], errors: type[Exception] = NoReading) -> T | None:
    """A fact, or None if asking for it raises `errors`."""
    try:
        return ask()
    except errors:
        return None


class File:
    """A file of procfs or sysfs that stays open, since opening costs more than reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = -1

    def read(self, size: int = 4096) -> bytes:
        if self._descriptor < 0:
            self._descriptor = os.open(self.path, os.O_RDONLY)
        return os.pread(self._descriptor, size, 0)

    def number(self) -> int:
        return int(self.read())

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)


class Rate:
    """Turns a counter into its growth per second, or per unit of the counter's own clock."""

    def __init__(self, scale: float = 1.0, shortest: float = 0.005) -> None:
        self._scale, self._shortest = scale, shortest
        self._last: tuple[float, float] | None = None

    def __call__(self, count: float, at: float | None = None) -> Value:
        at = time.monotonic() if at is None else at
        last = self._last
        # A counter moves in steps, so its rate over a very short time is meaningless.
        if last and 0 <= at - last[1] < self._shortest:
            return None
        self._last = count, at
        if not last:
            return None
        if count < last[0] or at < last[1]:
            return "failed: its counter started again"
        return self._scale * (count - last[0]) / (at - last[1])
