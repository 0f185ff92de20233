"""What earlier attempts gave, so that a retest cannot hide a failure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

from heatsoak.config.acceptance import Accept
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.accept import checks
from heatsoak.verdicts.accept.checks import Check
from heatsoak.verdicts.accept.findings import Device, Verdict
from heatsoak.verdicts.results import with_ids


class EarlierAttempt(NamedTuple):
    """A superseded attempt at a point, judged by today's reference and floors."""

    device: Device
    point: str
    attempt: int
    verdict: Verdict
    reason: str
    metric: str = ""
    """Empty for an attempt that failed, and so has no result."""
    unit: str = ""
    value: float = math.nan
    value_now: float = math.nan


def find(tables: Tables, current: list[Check], rules: Accept) -> list[EarlierAttempt]:
    if tables.attempts.empty:
        return []
    attempts = with_ids(tables.attempts[tables.attempts["tests_hardware"]])
    failed = attempts[attempts["status"] == "failed"].drop_duplicates([*DEVICE, "point", "attempt"])
    found = [
        EarlierAttempt(Device(host, device_id), label, attempt, Verdict.FAIL, f"{label}: {reason}")
        for host, device_id, label, attempt, reason in display.tuples(
            failed, [*DEVICE, "label", "attempt", "reason"]
        )
    ]
    # Each attempt's outcomes are the repeats of one earlier result.
    outcomes: dict[tuple[str, str, str], dict[int, list[Outcome]]] = defaultdict(dict)
    for (name, _), rows in attempts.groupby(["record", "experiment"], sort=False):
        if (rows["status"] == "ok").any():
            stored = tables.record(str(name))
            for key, outcome in zip(
                display.tuples(rows, [*DEVICE, "case"]), stored.outcomes, strict=False
            ):
                if outcome.status == "ok":
                    outcomes[key].setdefault(stored.attempt, []).append(outcome)
    for now in current:
        found += _judge_attempts(
            now, outcomes.get((*now.result.device, now.result.case), {}), rules
        )
    return found


def between_hosts(
    failed: Iterable[tuple[int, Check]], current: list[Check]
) -> tuple[list[EarlierAttempt], list[str]]:
    """The hosts' earlier failures, and a sentence for each path that has no finding now."""
    now = {(x.result.device, x.result.case, x.result.metric): x.result.value for x in current}
    found, notes = [], []
    for attempt, check in failed:
        result = check.result
        key = result.device, result.case, result.metric
        if not check.path:
            then = result.device, result.label, attempt, check.verdict, check.reason
            values = result.value, now.get(key, math.nan)
            found.append(EarlierAttempt(*then, result.metric, result.unit, *values))
        elif key not in now:
            path = display.one_line(result.device_name)
            notes.append(f"In attempt {attempt}, the path from {path} failed: {check.reason}.")
    return found, notes


def _judge_attempts(
    now: Check, attempts: dict[int, list[Outcome]], rules: Accept
) -> Iterator[EarlierAttempt]:
    result = now.result
    for attempt, outcomes in attempts.items():
        figures = [each for outcome in outcomes for each in outcome.figures]
        values = [x.value for x in figures if x.metric == result.metric and x.value is not None]
        if values:
            then = result._replace(
                value=median(values),
                lowest=min(values),
                highest=max(values),
                repeats=len(values),
                foreign_load=all(outcome.foreign_load for outcome in outcomes),
            )
            check = checks.check(then, now.peers, rules)
            yield EarlierAttempt(
                *(result.device, result.label, attempt, check.verdict, check.reason),
                metric=result.metric,
                unit=result.unit,
                value=then.value,
                value_now=result.value,
            )
