"""`repeats: auto` in a job: how precise a point is, and whether its repeats go on."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import count, takewhile

from heatsoak.errors import RecordError
from heatsoak.measure.ranks import Ranks
from heatsoak.plan import job_tracking
from heatsoak.plan.specs import Task
from heatsoak.store import repeats
from heatsoak.store.campaign import Campaign, run_key
from heatsoak.store.records import Record


def agreed(campaign: Campaign, tasks: list[Task], ranks: Ranks) -> Iterator[Task]:
    """For nodes that run together: this node's tasks, while any node needs its own.

    Each task begins once all nodes have stored the one before it.
    """
    needed = job_tracking.unmade(campaign, tasks)
    next_needed = None
    for task in tasks:
        if task.point.node or not ranks.rank:  # a group has one record, which its leader stores
            next_needed = next_needed or next(needed, None)
        if any(ranks.gather(task is next_needed)):
            yield task
        if task is next_needed:
            next_needed = None
    ranks.gather()


def note_precision(campaign: Campaign, task: Task, record: Record) -> None:
    if not (rule := task.point.auto):
        return
    earlier = [_newest(campaign, run_key(task.point.id, n)) for n in range(1, task.repeat)]
    record.precision = repeats.worst_precision([*earlier, repeats.main_figures(record)])
    ok = all(outcome.status == "ok" for outcome in record.outcomes)
    reason = rule.reason(task.repeat, ok, record.precision)
    for outcome in record.outcomes:
        if reason:
            outcome.details["last_repeat"] = reason
        elif task.repeat == rule.most:
            outcome.details["last_repeat"] = "max_repeats"
            outcome.warnings.append(f"not {rule.goal} after {rule.most} repeats")


def _newest(campaign: Campaign, key: str) -> dict[object, float]:
    attempts = takewhile(lambda each: campaign.record_path(key, each).exists(), count(1))
    return _main_figures(campaign, key, max(attempts, default=0))


@cache
def _main_figures(campaign: Campaign, key: str, attempt: int) -> dict[object, float]:
    with suppress(RecordError):  # it is missing or damaged, so the tables leave it out too
        return repeats.main_figures(campaign.read(key, attempt))
    return {}
