"""`repeats: auto` in a job: how precise a point is after each repeat."""

from contextlib import suppress
from functools import cache

from heatsoak.errors import RecordError
from heatsoak.plan import job_tracking
from heatsoak.plan.specs import Task
from heatsoak.store import repeats
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import run_key
from heatsoak.store.records import Record


def note_precision(campaign: Campaign, task: Task, record: Record) -> None:
    if not task.point.auto:
        return
    earlier = [_newest(campaign, task.point.id, n) for n in range(1, task.repeat)]
    record.precision = repeats.worst_precision([*earlier, repeats.main_figures(record)])


def _newest(campaign: Campaign, point: str, repeat: int) -> dict[object, float]:
    attempt = job_tracking.newest_attempt(campaign, point, repeat)
    return _main_figures(campaign, run_key(point, repeat), attempt)


@cache
def _main_figures(campaign: Campaign, key: str, attempt: int) -> dict[object, float]:
    with suppress(RecordError):  # it is missing or damaged, so the tables leave it out too
        return repeats.main_figures(campaign.read(key, attempt))
    return {}
