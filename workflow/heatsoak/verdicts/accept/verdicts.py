"""A verdict for each device, the lists to act on, and the tables that show them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE
from heatsoak.verdicts.accept import (
    checks,
)
from heatsoak.verdicts.accept.checks import Check
from heatsoak.verdicts.accept.findings import (
    SLOW,
    Action,
    Criterion,
    Device,
    Finding,
    Verdict,
)
from heatsoak.verdicts.accept.retests import EarlierAttempt

_MOST_REASONS = 3


@dataclass
class DeviceVerdict:
    device: Device
    name: str
    kind: str
    """`gpu`, `cpu`, `node`, `group` or `path`. Empty for a device of a CSV file."""
    checks: list[Check] = field(default_factory=list)
    """The worst first."""
    faults: list[Finding] = field(default_factory=list)
    """Findings that do not come from a result: errors, throttling and missing runs."""
    by_result: dict[tuple[str, Verdict], Finding] = field(default_factory=dict)
    """For each metric and verdict, the finding at its worst point."""
    earlier: list[EarlierAttempt] = field(default_factory=list)
    settings: dict[str, Criterion] = field(default_factory=dict)
    """By name, the worst of each check that is not of a result, such as that of its clock."""
    rules: Accept = field(default_factory=Accept)

    @cached_property
    def criteria(self) -> list[Criterion]:
        """All that was checked: each result, each setting, and last the faults and missing runs."""
        own = [each.finding(self.device) for each in self.settings.values()]
        others = [
            Criterion("faults" if x.verdict in SLOW else "results", x.verdict)._replace(
                point=x.label, reason=x.reason, software=x.software
            )
            for x in self.faults
            if x not in own
        ]
        results = sorted(self.checks, key=lambda check: check.result.run)
        return [
            *(check.criterion(self.rules) for check in results),
            *self.settings.values(),
            *(others or [Criterion("faults", Verdict.PASS)]),
        ]

    @cached_property
    def findings(self) -> list[Finding]:
        return sorted([*self.faults, *self.by_result.values()], key=lambda each: each.verdict.rank)

    @property
    def verdict(self) -> Verdict:
        return self.findings[0].verdict if self.findings else Verdict.PASS

    @property
    def missing(self) -> int:
        """0 if it was measured in full. A device without an id may stand for several GPUs."""
        return max((finding.missing for finding in self.findings), default=0)

    @property
    def count(self) -> int:
        return max(1, self.missing)

    @property
    def recovered(self) -> EarlierAttempt | None:
        """Its worst earlier attempt, if that did not pass and the device is accepted now."""
        bad = (x for x in self.earlier if x.verdict not in (Verdict.PASS, Verdict.NOT_JUDGED))
        worst = min(bad, key=lambda each: each.verdict.rank, default=None)
        return worst if self.verdict is Verdict.PASS else None

    @property
    def history(self) -> str:
        if not (earlier := self.recovered):
            return ""
        state = "failed" if earlier.verdict is Verdict.FAIL else f"was {earlier.verdict.words}"
        return f"{state}, then passed"


@dataclass(frozen=True)
class Verdicts:
    in_order: list[DeviceVerdict]
    """In the order of the `runs` table."""
    unused_floors: list[str]
    """A sentence for each."""
    notes: list[str]
    """Sentences on events that count against no device."""
    still_measuring: bool = False
    """Jobs are queued or running, so nothing is listed for retest."""

    @cached_property
    def by_device(self) -> list[DeviceVerdict]:
        """The worst first."""
        return sorted(self.in_order, key=lambda each: (each.verdict.rank, -_worst_loss(each)))

    @property
    def accepted(self) -> bool:
        sound = all(each.verdict.accepted for each in self.by_device)
        return bool(self.by_device) and sound and not self.unused_floors

    def findings(self, action: Action) -> Iterator[tuple[DeviceVerdict, list[Finding]]]:
        """Each device with its findings that need this action.

        A drained host is not retested before its repair, so its retest findings count as drain.
        """
        for each in self.by_device:
            own = [x for x in each.findings if self._listed_under(x) is action]
            if own:
                yield each, own

    def action(self, finding: Finding) -> Action | None:
        """None for a retest while jobs are still measuring."""
        return None if self.still_measuring and finding.action is Action.RETEST else finding.action

    def _listed_under(self, finding: Finding) -> Action | None:
        drained = finding.action is Action.RETEST and self._drained.issuperset(finding.hosts)
        return Action.DRAIN if drained else self.action(finding)

    def hosts(self, action: Action) -> set[str]:
        found = {host for _, own in self.findings(action) for x in own for host in x.hosts}
        return found - self._drained if action is Action.RETEST else found

    @cached_property
    def _drained(self) -> set[str]:
        findings = (x for each in self.in_order for x in each.findings)
        return {x.device.host for x in findings if x.action is Action.DRAIN}

    @property
    def retest(self) -> set[tuple[str, str]]:
        """The host and point id of everything to measure again. The host is empty for a job that
        could run on any node and never started."""
        return {
            (host, point)
            for _, findings in self.findings(Action.RETEST)
            for finding in findings
            for host, point in product(finding.hosts, finding.points)
        }

    @cached_property
    def checks(self) -> pd.DataFrame:
        """For plots: a row per device, point and metric."""
        figures = ["verdict", "worse", "deviation", "reference", "limit"]
        rows = [
            (*x.result, x.verdict.value, x.worse, x.deviation, x.reference, x.limit)
            for each in self.by_device
            for x in each.checks
        ]
        table = pd.DataFrame(rows, columns=[*checks.Result._fields, *figures])
        table = table.drop(columns="yardstick")
        return table.astype(dict.fromkeys(figures[1:], float) | {"run": int})

    @cached_property
    def rows(self) -> pd.DataFrame:
        """A row per device and metric, at its worst point. A fault of a device marks them all."""
        rows = []
        for each in self.in_order:
            worst = {check.result.metric: check for check in reversed(each.checks)}
            for metric in sorted(worst) or [""]:
                own = [finding for (name, _), finding in each.by_result.items() if name == metric]
                findings = sorted([*each.faults, *own], key=lambda finding: finding.verdict.rank)
                rows.append(_row(self, each, worst.get(metric), findings))
        table = pd.DataFrame(rows, columns=VerdictRow._fields)
        return table.assign(cause=table["cause"].where(table["cause"] != "", table["reason"]))

    @cached_property
    def devices(self) -> pd.DataFrame:
        """A row per device, at its worst point."""
        rows = [_row(self, x, next(iter(x.checks), None), x.findings) for x in self.by_device]
        names = [each.name for each in self.by_device]
        return pd.DataFrame(rows, columns=VerdictRow._fields).assign(device_name=names)

    @cached_property
    def retests(self) -> pd.DataFrame:
        """A row per earlier attempt, device and metric."""
        rows = [
            (*each.device, *earlier[1:], each.verdict)
            for each in self.by_device
            for earlier in each.earlier
        ]
        table = pd.DataFrame(rows, columns=[*DEVICE, *EarlierAttempt._fields[1:], "verdict_now"])
        return table.astype({"verdict": str, "verdict_now": str})


class VerdictRow(NamedTuple):
    """A row of `accept --csv`."""

    host: str
    device_id: str
    metric: str = ""
    verdict: str = Verdict.PASS.value
    deviation: float = math.nan
    cause: str = ""
    reason: str = ""
    value: float = math.nan
    median: float = math.nan
    unit: str = ""
    point: str = ""
    limit: float = math.nan
    action: str = ""
    history: str = ""
    peer: str = ""


def _row(
    verdicts: Verdicts, each: DeviceVerdict, check: Check | None, findings: list[Finding]
) -> VerdictRow:
    row = VerdictRow(each.device.host, each.device.id, history=each.history)
    if findings:
        worst, cause, reason = findings[0], likely_cause(findings), reasons(findings)
        action, peer = str(verdicts.action(worst) or ""), worst.path.peer if worst.path else ""
        row = row._replace(
            verdict=worst.verdict.value, action=action, cause=cause, reason=reason, peer=peer
        )
    if check is None:
        return row
    return row._replace(
        metric=check.result.metric,
        point=check.result.label,
        value=check.result.value,
        unit=check.result.unit,
        deviation=check.deviation,
        median=check.reference,
        limit=check.limit,
    )


def reasons(findings: list[Finding]) -> str:
    """The first few reasons. Runs that are missing for the same reason are listed together."""
    labels = defaultdict(list)
    for finding in findings:
        labels[finding.reason].append(finding.label)
    texts = []
    for reason, own in labels.items():
        where = display.listing(filter(None, own), 3)
        texts.append(f"no result for {where}: {reason}" if where else reason)
    if len(texts) > _MOST_REASONS:
        texts[_MOST_REASONS:] = [f"and {len(texts) - _MOST_REASONS} more"]
    return "; ".join(texts)


def likely_cause(findings: list[Finding]) -> str:
    return next((finding.cause for finding in findings if finding.cause), "")


def _worst_loss(each: DeviceVerdict) -> float:
    return each.checks[0].worse if each.checks and each.checks[0].worse >= 0 else 0.0
