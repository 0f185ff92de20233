"""What a worker tells its supervisor about a run."""

from dataclasses import dataclass, field
from typing import Literal

from heatsoak.store.outcomes import Outcome, Phase

Stage = Literal["set-up", "waiting", "steps", "verification"]


@dataclass
class RunResult:
    outcomes: list[Outcome]
    phases: list[Phase] = field(default_factory=list)
    lacks_gpus: bool = False
    """The run could not begin because a GPU is missing."""
    elsewhere: dict[str, list[Outcome]] = field(default_factory=dict)
    """By node, the outcomes that belong in other nodes' records."""


@dataclass
class LaneResult:
    """What one lane found. It is reported when the lane ends, in case the worker dies later."""

    number: int
    """Lanes are counted through all rounds."""
    outcome: Outcome
    once: bool = False
    peers: tuple[str, ...] = ()
    """See `Pace.once` and `Lane.peers`."""
    crashed: bool = False
    """It hung or met an unexpected error, so its process may be unusable."""
    spans: list[Phase] = field(default_factory=list)
    own_phases: list[Phase] = field(default_factory=list)
    cpus: tuple[int, ...] = ()
    split: dict[str, list[Outcome]] = field(default_factory=dict)
    """See `Load.split`."""
    left_out: bool = False
    """It is a group's lane, and another node drives it."""


@dataclass(frozen=True)
class LanePlan:
    """The lanes of every round, before any begins."""

    rounds: list[list[LaneResult]]
    missing: list[Outcome] = field(default_factory=list)
    """A failed outcome for each GPU that the node should have and lacks."""


@dataclass(frozen=True)
class Heartbeat:
    """A lane enters a stage, or is still taking steps."""

    number: int
    stage: Stage


@dataclass(frozen=True)
class Progress:
    """A lane's latest batch."""

    device: str
    device_id: str
    phase: str
    rates: list[tuple[float, str]]
    """Each with its unit."""
