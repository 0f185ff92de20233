"""What a job reads from its campaign and writes to it: its spec, and a record of each run."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator

from heatsoak import registry
from heatsoak.errors import HeatsoakError
from heatsoak.host import allocation
from heatsoak.measure.precision import note_precision
from heatsoak.measure.ranks import Ranks
from heatsoak.plan import job_tracking
from heatsoak.plan.specs import JOB, Job, Task, code_digest
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Figure
from heatsoak.store.records import Record
from heatsoak.units import show

log = logging.getLogger(__name__)


def make(
    campaign: Campaign,
    name: str,
    job: Job,
    tasks: Iterable[Task],
    measure: Callable[[Task], Record | None],
) -> None:
    """Make these runs of a job. `measure` gives no record if another node stores it."""
    most = sum(task.point.node == job.tasks[0].point.node for task in job.tasks)
    for done, task in enumerate(tasks):
        time.sleep(task.point.cooldown_s if done else 0)
        record = measure(task)
        # An edited plug-in fails in a new worker, which is not the device's fault.
        registry.check_unchanged(job.plugins)
        if record:
            note_precision(campaign, task, record)
            store(campaign, name, record, f"{done + 1}/{most}")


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


def store(campaign: Campaign, job: str, record: Record, progress: str) -> None:
    broken = any(outcome.status in ("failed", "not_measured") for outcome in record.outcomes)
    if broken and record.facts and allocation.on_slurm_node():
        # Slurm ends a job with a signal to each process. If that broke this run, the job's own
        # signal is about to arrive, and the run must not be stored as the node's failure.
        time.sleep(1)
    record.job = job
    campaign.add(record)
    for outcome in record.outcomes:
        figure = next((x for x in outcome.figures if x.value is not None), None)
        found = _shown(figure) if figure else outcome.status
        label = record.point.rpartition("-")[0]
        reason = f" ({outcome.reason})" if outcome.reason else ""
        log.info(
            "[%s] %s %s #%d: %s%s", progress, record.experiment, label, record.repeat, found, reason
        )


def _shown(figure: Figure) -> str:
    """A user's own unit, such as MB/s, may have a prefix already."""
    if figure.unit in ("FLOP/s", "B/s", "s"):
        return show(figure.value or 0, figure.unit)
    return f"{figure.value:.4g} {figure.unit}".strip()


def load(campaign: Campaign, name: str) -> Job:
    text = campaign.job_path(name, ".json").read_bytes()
    # Checked before parsing, since another version's spec may not parse.
    if code_digest(measuring=True).encode() not in text:
        raise HeatsoakError("heatsoak was upgraded or edited after planning; run snakemake again")
    job = JOB.validate_json(text)
    registry.check_unchanged(job.plugins)
    registry.export(job.plugins)
    return job
