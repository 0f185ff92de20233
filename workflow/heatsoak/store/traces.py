"""Sensor readings, as the sampler delivers them and records keep them."""

from dataclasses import dataclass, field
from typing import Literal

SAMPLE = [("channel", "<u4"), ("t", "<f8"), ("value", "<f8")]
"""NumPy's description of one packed reading. `channel` indexes `Trace.channels`, `t` is in
seconds, and `value` is NaN where a read failed."""

Part = Literal["", "node", "platform", "module", "cpu", "dram", "gpu", "inner"]
"""What an energy domain measures. A node holds all the others; a module holds a CPU, a GPU and
their memory; a platform holds the CPU and whatever else the board's maker chose; an inner domain
lies within a CPU or a GPU."""


def module_of(gpu: str) -> str:
    """The device_id of the module that holds this GPU."""
    return f"module:{gpu}"


@dataclass(frozen=True)
class Channel:
    """One quantity of one device, as one sensor reads it."""

    device_id: str
    """A GPU's UUID, 'cpu', 'node', or a part of the CPU such as 'cpu:3' (a hardware thread)."""
    quantity: str
    unit: str
    kind: Literal["gauge", "counter"] = "gauge"
    source: str = ""
    reason: str = ""
    """Why some or all of its readings are missing."""
    sensor: str = ""
    part: Part = ""
    """Set on the power and energy channels that make `device_id` an energy domain."""
    period_s: float = 0.0
    """The usual time between two readings."""
    update_s: float = 0.0
    """How old the hardware's value can be at the time of a reading."""
    resolution: float = 0.0
    """A counter's smallest step, where that is coarse enough to matter."""
    thinned_s: float = 0.0
    """In the overview of a long spool, the time that one reading may stand for."""

    @property
    def of_thread(self) -> bool:
        """Whether its device is one hardware thread."""
        return self.device_id.startswith("cpu:")

    @property
    def gap_s(self) -> float:
        """Readings further apart than this have a hole between them, such as a pause."""
        return max(0.1, 3 * self.period_s) + self.thinned_s

    @property
    def peak_s(self) -> float:
        """The least time over which an energy counter shows power, to within 5%."""
        return max(self.period_s / 2, 20 * self.update_s)


@dataclass
class Trace:
    """The readings around one run, and what they cost."""

    channels: list[Channel] = field(default_factory=list)
    samples: bytes = b""
    """Packed `SAMPLE`s, in time order within each channel."""
    idle: bytes = b""
    """Packed `SAMPLE`s of power, energy and utilization, taken before the job's first run."""
    interval_s: float = 0.0
    """The time between ticks. It is longer than was asked for if no sensor is read that often."""
    ticks: int = 0
    missed_ticks: int = 0
    """This and `ticks` are those of the sensor that missed most."""
    cpu_s: float = 0.0
    error: str = ""
    """Why sampling stopped early, if it did."""
    absent: dict[str, str] = field(default_factory=dict)
    """By kind of sensor, why it gave nothing at all."""
    spool: str = ""
    """Set if the readings are too many to hold: their file, relative to the campaign's folder.
    `samples` is then an overview with the same energy and peak power; see `spools.pieces`."""
    origin: float = 0.0
    """The `time.monotonic()` at which `t` is 0. A spool's times still include it."""
