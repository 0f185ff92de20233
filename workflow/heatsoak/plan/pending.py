"""Which runs are still to be made: those that are missing, failed, out of date or asked for."""

import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec

from heatsoak.config.models import hosts, members
from heatsoak.errors import HeatsoakError, parsing, suggest
from heatsoak.plan.points import RequestedPoint
from heatsoak.plan.specs import Task
from heatsoak.store.manifest import run_key
from heatsoak.store.repeats import StopRule
from heatsoak.store.software import Software
from heatsoak.store.summaries import RecordSummary, outdated
from heatsoak.store.work import shared_names


@dataclass(frozen=True)
class Redo:
    """Finished runs that are to be made again."""

    skipped: bool = False
    points: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()
    retest: frozenset[tuple[str, str]] = frozenset()
    """Pairs of host and point id."""
    only: frozenset[str] | None = None
    """If set, no other points are measured, whatever they lack."""

    def covers(self, point: str, stored: RecordSummary) -> bool:
        named = point in self.points or not self.hosts.isdisjoint(members(stored.host))
        named = named or (stored.host, point) in self.retest
        return named or (self.skipped and stored.status == "skipped")


def read_redo(
    value: object,
    requested: list[RequestedPoint],
    stored: Mapping[str, RecordSummary],
    retest: Callable[[], set[tuple[str, str]]],
) -> Redo:
    """`--config redo=`: experiments, hosts, `skipped` and `retest`, in a list or between commas."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value or "")
    experiments = {each.point.experiment for each in requested}
    known = {each.placement.host for each in requested} | {x.host for x in stored.values()}
    known = {node for host in known for node in members(host)} - {""}
    with parsing("--config: redo"):
        words = {text} if text in experiments else set(hosts(text) if text else [])
    if unknown := sorted(words - experiments - known - {"skipped", "retest"}):
        hint = suggest(unknown[0], [*sorted(experiments), "skipped", "retest", *sorted(known)[:10]])
        raise HeatsoakError(
            f"--config: redo: '{unknown[0]}' is not an experiment or a host of this config; {hint}"
        )
    points = frozenset(each.point.id for each in requested if each.point.experiment in words)
    retesting = "retest" in words - experiments
    listed = frozenset(retest() if retesting else ())
    only = frozenset(point for _, point in listed) if retesting and len(words) == 1 else None
    return Redo("skipped" in words, points, frozenset(words & known), listed, only)


def distinct(requested: list[RequestedPoint]) -> list[RequestedPoint]:
    """A point that experiments share is measured once, with their most repeats and longest
    timeout. It is optional only if all of them say so."""
    merged: dict[str, RequestedPoint] = {}
    for each in requested:
        if (first := merged.setdefault(each.point.id, each)) is not each:
            if first.point.launcher_digest != each.point.launcher_digest:
                raise HeatsoakError(
                    f"{each.point.experiment}: the targets {first.point.target} and "
                    f"{each.point.target} differ only in their `launcher`, so they would share one "
                    "result; measure each launcher in its own `campaign`"
                )
            optional = first.point.optional and each.point.optional
            timeout_s = max(first.point.timeout_s, each.point.timeout_s)
            auto = _strictest_rule(first, each)
            point = replace(first.point, optional=optional, timeout_s=timeout_s, auto=auto)
            merged[point.id] = replace(first, point=point, repeats=max(first.repeats, each.repeats))
    return list(merged.values())


def _strictest_rule(*requests: RequestedPoint) -> StopRule | None:
    if not (rules := [each.point.auto for each in requests if each.point.auto]):
        return None
    least = max(x.point.auto.least if x.point.auto else x.repeats for x in requests)
    return StopRule(least, max(x.repeats for x in requests), min(rule.precision for rule in rules))


def tasks(
    requested: list[RequestedPoint],
    stored: Mapping[str, RecordSummary],
    due: Mapping[str, tuple[int, str]],
    redo: Redo,
    here: Software,
) -> list[tuple[RequestedPoint, Task]]:
    """The runs to make. `due` is from the last manifest, so that a forced run that was killed is
    still pending. `here` is the software of the host that makes the plan."""
    points = distinct(requested)
    runs = [(each, repeat) for each in points for repeat in range(1, each.repeats + 1)]
    to_make = set()
    for each in points:
        if redo.only is not None and each.point.id not in redo.only:
            continue
        for repeat in _pending_repeats(each, stored, due, redo, here):
            to_make.add((each.point.id, repeat))
            if each.sync_group and not each.placement.obstacle:  # the whole group runs again
                to_make.add((each.sync_group, repeat))
    found = []
    for each, repeat in runs:
        joins = (each.sync_group, repeat) in to_make and not each.placement.obstacle
        if joins or (each.point.id, repeat) in to_make:
            last = stored.get(run_key(each.point.id, repeat))
            found.append((each, Task(each.point, repeat, last.attempt + 1 if last else 1)))
    return found


def _pending_repeats(
    requested: RequestedPoint,
    stored: Mapping[str, RecordSummary],
    due: Mapping[str, tuple[int, str]],
    redo: Redo,
    here: Software,
) -> list[int]:
    """The repeats of one point that are to be made."""
    point = requested.point.id
    keys = [run_key(point, number + 1) for number in range(requested.repeats)]
    made = {
        key: last
        for key in keys
        if (last := stored.get(key))
        and last.attempt >= due.get(key, (0,))[0]
        and not redo.covers(point, last)
    }
    if made and not requested.placement.obstacle:
        made = {key: last for key, last in made.items() if not _unfinished(requested, last)}
        stale = {*outdated(made), *of_another_program(requested, made)}
        for name, now in requested.point.launcher_digest.items():
            stale |= {key for key, last in made.items() if last.planned.get(name, now) != now}
        if not requested.placement.settings and (stale or _lacking(requested, keys, made, stored)):
            # New runs will use this host's software, and repeats must not mix two versions.
            stale |= {key for key, last in made.items() if last.software.change_to(here)}
        made = {key: last for key, last in made.items() if key not in stale}
    return _lacking(requested, keys, made, stored)


def _lacking(
    requested: RequestedPoint,
    keys: list[str],
    made: Collection[str],
    stored: Mapping[str, RecordSummary],
) -> list[int]:
    lacking = [repeat for repeat, key in enumerate(keys, start=1) if key not in made]
    if not (rule := requested.point.auto):
        return lacking
    # Each repeat's precision rests on those before it, so the series goes on from its first gap.
    length, ending, _ = rule.series(map(stored.get, keys))
    gap = min([*lacking, length + 1])
    return [] if ending and gap > length else list(range(gap, len(keys) + 1))


def of_another_program(requested: RequestedPoint, made: Mapping[str, RecordSummary]) -> list[str]:
    now = requested.point.work.program if requested.point.work else {}
    names = shared_names(last.software.program for last in made.values())

    def changed(name: str, last: RecordSummary) -> bool:
        if now.get(name) == last.software.program[name]:
            return False
        # A Slurm node may have its own copy, so ask whether the copy on this host has changed.
        return not requested.placement.settings or now.get(name) != last.planned.get(name)

    def stale(last: RecordSummary) -> bool:
        if not last.software.program:  # the first release did not record it
            return bool(now)
        return any(changed(name, last) for name in names)

    return [key for key, last in made.items() if last.status == "ok" and stale(last)]


def _unfinished(requested: RequestedPoint, last: RecordSummary) -> bool:
    if last.status != "skipped":
        return last.status != "ok"
    local = requested.placement.settings is None
    return not requested.point.optional or (local and _is_installed(last.needs))


@cache
def _is_installed(needs: str) -> bool:
    """See `Unavailable.needs`. A new GPU needs no check, since it changes the point's id."""
    kind, _, name = needs.partition(":")
    if kind == "module":
        return name.isidentifier() and find_spec(name) is not None
    return kind == "program" and shutil.which(name) is not None
