"""The types of `accept`: verdicts, findings, and the actions that they call for."""

import math
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    """The worst first. A device has the worst verdict of any of its findings."""

    FAIL = "fail"
    NOT_MEASURED = "not_measured"
    INCONCLUSIVE = "inconclusive"
    NOT_JUDGED = "not_judged"
    SUSPECT = "suspect"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def words(self) -> str:
        return self.replace("_", " ")

    @property
    def accepted(self) -> bool:
        return self in (Verdict.SUSPECT, Verdict.PASS)


SLOW = (Verdict.FAIL, Verdict.SUSPECT)
"""The verdicts that a slow result can get."""
_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}


class Action(StrEnum):
    DRAIN = "drain"
    INSPECT = "inspect"
    """The fault lies between hosts, or in one of a group, so none of them is drained."""
    RETEST = "retest"
    FIX = "fix"

    @property
    def heading(self) -> str:
        return "Fix the config or the software" if self is Action.FIX else self.capitalize()


class Device(NamedTuple):
    host: str
    id: str
    """`cpu`, `node`, `group`, a GPU's id, or 'to PEER' for a path. Empty for GPUs that no run ever
    reached. The `host` of a group or a path may be a host list."""

    @property
    def kind(self) -> str:
        """For a device that has no run of its own to state it."""
        return self.id if self.id in ("cpu", "node", "group") else "gpu"


class Path(NamedTuple):
    """The way from one or more hosts to others."""

    peer: str
    """The receivers, as a host list."""
    hosts: tuple[str, ...]
    """Those to look at."""


class Cause(NamedTuple):
    topic: str = ""
    """See `Finding.topic`. Empty if no cause shows."""
    text: str = ""


class Finding(NamedTuple):
    """One reason why a device does not pass."""

    device: Device
    verdict: Verdict
    reason: str
    cause: str = ""
    label: str = ""
    """For a run that gave no result, its point in words."""
    points: tuple[str, ...] = ()
    """The ids of the points that a retest must measure."""
    missing: int = 0
    """How many devices it leaves without a full set of results."""
    software: bool = False
    """The config or the software is at fault, so a retest would change nothing."""
    topic: str = ""
    """Its cause in a few words and no numbers. The report groups findings by it."""
    path: Path | None = None

    @property
    def hosts(self) -> tuple[str, ...]:
        """Those that its action is for."""
        return self.path.hosts if self.path else (self.device.host,)

    @property
    def action(self) -> Action:
        if self.verdict is Verdict.FAIL:
            return Action.INSPECT if self.path or self.device.kind == "group" else Action.DRAIN
        return Action.FIX if self.software or self.verdict is Verdict.NOT_JUDGED else Action.RETEST


class Criterion(NamedTuple):
    """One thing that was checked on a device, whether it passed or not."""

    name: str
    """A metric, or what else was checked, such as `clock`, `power_limit` or `faults`."""
    verdict: Verdict
    value: float = math.nan
    limit: float = math.nan
    """The worst value that passes, in the same unit."""
    unit: str = ""
    point: str = ""
    """In words. Empty if it holds for the whole device."""
    reason: str = ""
    """Why it did not pass or could not be judged. After a pass, a caveat if there is one."""
    software: bool = False
    """See `Finding.software`."""
    points: tuple[str, ...] = ()
    """See `Finding.points`."""

    def finding(self, device: Device) -> Finding:
        found = Finding(device, self.verdict, self.reason, topic=self.name.replace("_", " "))
        return found._replace(points=self.points, software=self.software)
