"""What an importer takes and gives."""

from dataclasses import dataclass
from hashlib import sha256

from heatsoak.store.declaration import UNDECLARED, Declaration
from heatsoak.store.outcomes import Outcome, Scalar


@dataclass(frozen=True)
class Source:
    name: str
    """The file's path, less what it shares with the others."""
    text: str
    host: str
    """What --host says, if anything."""


@dataclass
class Run:
    """Runs that agree in all but their figures are repeats. One whose outcome has neither a
    `device_id` nor a `gpu` is taken for a device of its own."""

    experiment: str
    workload: str
    params: dict[str, Scalar]
    outcome: Outcome
    host: str = ""
    """Empty where the text names none."""
    gpu: int | None = None
    """Its number on that host."""
    declaration: Declaration = UNDECLARED
    """Its metrics, and the units of its axes."""


def digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]
