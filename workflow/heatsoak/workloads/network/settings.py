"""The keys of a network run, and the times that follow from them."""

import math
from typing import Annotated, Literal, Self

from pydantic import model_validator

from heatsoak.devices.mpi import MOST_ELEMENTS
from heatsoak.units import show_bytes
from heatsoak.workloads.fields import (
    AnyCase,
    Bytes,
    Cpus,
    Device,
    Duration,
    Model,
    Seconds,
    word_or_count,
)

WINDOW = 64
"""The messages that OSU sends before it waits for an answer."""
LONG_WINDOW_S = 0.1
"""Once a window takes this long, its answer costs nothing, and it need not grow."""
_LARGEST_SHORT_MESSAGE = 8192  # as in OSU
_MESSAGES_AT_LEAST = 4
_SLOWEST_RATE = 1e6
"""In B/s. A link that is slower still may count as dead."""


class Settings(Model):
    size: Bytes = 4 * 2**20
    """The size of one message, in bytes."""
    measure: Annotated[Literal["auto", "latency", "bandwidth"], AnyCase] = "auto"
    """`auto` measures latency for sizes up to 8 KiB, and bandwidth for larger sizes."""
    device: Device = "cpu"
    """The memory that holds the messages: `cpu`, `gpu:N`, or `gpu` for each GPU number in turn. GPU
    memory needs a GPU-aware MPI."""
    cpus: Cpus = "all"
    """A set of CPUs, such as `numa:1`. Each node's rank runs on one of them, next to its port or
    GPU if it can."""
    partners: Annotated[int | Literal["all"], word_or_count("all")] = "all"
    """The number of other nodes that each node is paired with, chosen at random. At least 2."""
    duration: Duration = 0.05
    """How long to measure each pair in each direction."""
    warmup: Seconds = 0.01
    """How long each pair sends before it is measured."""
    link_timeout: Duration = 10.0
    """A pair is dead if it gives no answer for this long."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.size > MOST_ELEMENTS:
            raise ValueError(f"size: a message must be under {show_bytes(MOST_ELEMENTS + 1)}")
        if self.partners == 1:
            raise ValueError("partners: it takes 2 or more to tell a bad node from its partner")
        return self

    @property
    def short(self) -> bool:
        """Whether a message's time is mostly that of the CPUs at its ends."""
        return self.size <= _LARGEST_SHORT_MESSAGE

    @property
    def gives_latency(self) -> bool:
        return self.short if self.measure == "auto" else self.measure == "latency"

    @property
    def round_count(self) -> int | None:
        return None if self.partners == "all" else self.partners

    def pair_timeout_s(self) -> float:
        """Long enough that a very slow link is measured, and is not taken for a dead one."""
        return self.link_timeout + math.ceil(2 * self.pair_s(_SLOWEST_RATE))

    def pair_s(self, rate: float) -> float:
        """About how long one direction of a pair takes, on a link of this many B/s."""
        return self.warmup + self.duration + _MESSAGES_AT_LEAST * self.size / rate
