"""Keeping a job's state up to date, and the record of a run that was lost with its job."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache

from heatsoak.host.fingerprint import hostname
from heatsoak.plan.specs import Point, Task, read_job
from heatsoak.store.campaign import Campaign
from heatsoak.store.job_state import JobState, Stage
from heatsoak.store.manifest import run_key
from heatsoak.store.outcomes import Outcome, Status, device_of
from heatsoak.store.records import Record
from heatsoak.store.repeats import Series
from heatsoak.store.summaries import RecordFile, RecordSummary


@contextmanager
def running(campaign: Campaign, job: str) -> Iterator[Callable[[], None]]:
    """Used by the job itself. It calls the yielded function when it begins to measure."""

    def reach(stage: Stage, reason: str = "") -> None:
        # The login node may have stored why Slurm ended the job, which says more.
        if campaign.state(job).stage is not Stage.ENDED_EARLY:
            campaign.set_state(job, JobState(stage, hostname(), reason))

    campaign.set_state(job, JobState(Stage.STARTED, hostname()))
    try:
        yield lambda: reach(Stage.MEASURING)
    except BaseException as error:
        cause = str(error) or type(error).__name__
        with suppress(OSError):
            reach(Stage.ENDED_EARLY, f"stopped on {hostname()}: {cause}")
        raise
    reach(Stage.FINISHED)


def unmade(campaign: Campaign, tasks: Iterable[Task]) -> Iterator[Task]:
    """The tasks that have no record and are still needed. The caller may make each as it comes."""
    finished = set()
    for task in tasks:
        if task.point.id in finished or campaign.record_path(task.key, task.attempt).exists():
            continue
        if task.is_certain or task.repeat <= _series(campaign, task.point).needed:
            yield task
        else:
            finished.add(task.point.id)


def is_last_repeat(campaign: Campaign, task: Task) -> bool:
    """Whether it is made, and `repeats: auto` needs no more after it."""
    rule = task.point.auto
    if not rule or task.repeat < rule.least:
        return False
    made = campaign.record_path(task.key, task.attempt).exists()
    return made and _series(campaign, task.point).needed <= task.repeat


def _series(campaign: Campaign, point: Point) -> Series:
    """As the tables and the next plan will see it."""

    def newest(repeat: int) -> RecordSummary | None:
        if not (attempt := newest_attempt(campaign, point.id, repeat)):
            return None
        return _summary(campaign, campaign.file(run_key(point.id, repeat), attempt))

    assert point.auto
    return point.auto.series(map(newest, range(1, point.auto.most + 1)))


@cache
def _summary(campaign: Campaign, file: RecordFile) -> RecordSummary:
    return campaign.read_summary(file.key, file.attempt)


def newest_attempt(campaign: Campaign, point: str, repeat: int) -> int:
    """0 if there is none. It lists no folder, and passes over a few attempts that were deleted."""
    key, newest = run_key(point, repeat), 0
    while found := [n for n in range(1, 6) if campaign.record_path(key, newest + n).exists()]:
        newest += found[-1]
    return newest


def close(campaign: Campaign, job: str, reason: str = "", *, node_failed: bool = False) -> None:
    """Store why a job has ended, if that is known."""
    state = campaign.state(job)
    killed = state.stage is Stage.MEASURING
    if killed and not reason:
        reason = state.end_reason
    if reason:
        campaign.set_state(job, JobState(Stage.ENDED_EARLY, state.host, reason))
    if killed or node_failed:
        keep_attempt(campaign, job, state.host, f"its job {reason}")


def keep_attempt(campaign: Campaign, name: str, host: str, reason: str) -> None:
    """Store each node's next run as not measured. It may have brought down the job or a node, and
    a retry that goes well must not hide that."""
    if not (job := read_job(campaign, name)):
        return
    next_runs: dict[str, Task] = {}
    for task in unmade(campaign, job.tasks):
        if task.point.node or not job.spans:  # a group's run belongs to no one node
            next_runs.setdefault(task.point.node or host, task)
    for node, task in next_runs.items():
        campaign.add(replace(lost(task, node, "not_measured", reason), job=name))


def lost(task: Task, host: str, status: Status, reason: str) -> Record:
    """The record of a run that was lost with the process that would have written it."""
    device = "" if task.point.between_nodes else device_of(task.point.params)
    outcome = Outcome(device, status=status, reason=reason, at_fault=status == "failed")
    return task.record(host, [outcome])
