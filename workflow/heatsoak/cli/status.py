"""`heatsoak status`."""

import logging
from collections import Counter, defaultdict
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heatsoak.errors import HeatsoakError

if TYPE_CHECKING:
    from heatsoak.pipeline.progress import JobProgress, Progress
    from heatsoak.plan.slurm.queue import SlurmJob
    from heatsoak.store.campaign import Campaign
    from heatsoak.store.manifest import Manifest
    from heatsoak.store.summaries import RecordSummary

log = logging.getLogger(__name__)
_MOST_ROWS = 24
_READING_S = 2.0


def command(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="CAMPAIGN", help="Its folder or name. The default is the config's."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every job and every point.")
    ] = False,
) -> None:
    """Show each job's state, the time left and the results so far.

    It changes nothing, so you can run it while snakemake is running.
    """
    from heatsoak.pipeline.progress import Tracker, headline
    from heatsoak.store import heartbeat

    campaign = _find(folder)
    if campaign.manifest is None:
        raise HeatsoakError(f"{campaign.folder} has no plan: snakemake has not run this campaign")
    tracker, beat = Tracker(campaign), heartbeat.read(campaign)
    queue = _ask_slurm(campaign) if tracker.on_slurm and tracker.has_pending_runs else {}
    reading_s = float("inf") if everything else _READING_S
    progress = tracker.update(beat.jobs if beat else (), queue or {}, reading_s=reading_s)
    print(f"Campaign {campaign.folder.resolve().name}: {', '.join(headline(progress))}")
    if beat:
        print(f"Snakemake is running on {beat.host}, as process {beat.pid}.")
    elif queue is None:
        print("Snakemake is not running. Jobs that are shown as unfinished may still be running.")
    elif progress.live:
        print("Snakemake is not running, but Slurm still has jobs. Run it again for the report.")
    elif progress.made < progress.runs or progress.statuses.keys() & {"failed", "not_measured"}:
        print("Snakemake is not running. Run it again to measure what is missing.")
    most = None if everything else _MOST_ROWS
    _print_table(("job", "runs", "time left", "state"), _job_rows(progress, most), most)
    rows = _result_rows(campaign.manifest, tracker.results, most)
    _print_table(("experiment", "runs", "results so far"), rows, most)
    if tracker.unread:
        print(f"\n{len(tracker.unread)} new records were not read, and may have failed; use --all.")


def _find(folder: Path | None) -> "Campaign":
    from heatsoak.config.models import DEFAULT_PATH, loaded
    from heatsoak.plan.planner import RESULTS
    from heatsoak.store.campaign import Campaign

    if folder is None:
        with loaded(DEFAULT_PATH, {}) as config:
            return Campaign(RESULTS / config.campaign)
    found = [x for x in (folder, RESULTS / folder) if x.is_dir()]
    if not found:
        raise HeatsoakError(f"{folder} is neither a folder nor a campaign in {RESULTS}/")
    return Campaign(next((x for x in found if (x / "manifest.json").exists()), found[0]))


def _ask_slurm(campaign: "Campaign") -> "dict[str, SlurmJob] | None":
    from heatsoak.plan.slurm.queue import live_jobs
    from heatsoak.store.campaign import Campaign

    folder = campaign.folder.absolute()
    try:
        with chdir(folder.parent.parent):
            return live_jobs(Campaign(folder))
    except HeatsoakError as error:
        log.warning("%s", error)
        return None


def _job_rows(progress: "Progress", most: int | None) -> list[tuple[str, ...]]:
    """If there are too many, the jobs in one state share a row."""
    from heatsoak.pipeline.progress import State, show_left

    jobs = [job for state in State for job in progress.in_state(state)]
    together = most is not None and len(jobs) > most
    groups: dict[object, list[JobProgress]] = defaultdict(list)
    for index, job in enumerate(jobs):
        # Why a job ended often names its node, so that would give a row to each.
        reason = job.reason if job.state is State.QUEUED else ""
        groups[(job.state, reason) if together else index].append(job)
    rows: list[tuple[str, ...]] = []
    for group in groups.values():
        runs = f"{sum(job.made for job in group)}/{sum(job.runs for job in group)}"
        left_s = max(job.left_s for job in group)
        rows.append((_names(group), runs, show_left(left_s) if left_s else "", _state(group)))
    return rows


def _names(jobs: "list[JobProgress]") -> str:
    from heatsoak.tables.display import host_list

    if len(jobs) == 1:
        return jobs[0].label
    names = host_list(job.label for job in jobs)
    return f"{len(jobs)} jobs: {names if len(names) <= 32 else names[:29] + '...'}"


def _state(jobs: "list[JobProgress]") -> str:
    from heatsoak.pipeline.progress import State, one_line

    job, alone = jobs[0], len(jobs) == 1
    words = str(job.state)
    if job.state is State.RUNNING and alone and job.host not in ("", job.label):
        words += f" on {job.host}"
    if job.reason and all(each.reason == job.reason for each in jobs):
        words += f": {one_line(job.reason)}"
    if alone and job.slurm_number:
        words += f" (Slurm job {job.slurm_number})"
    failed = sum(each.failed for each in jobs)
    return f"{words}, {failed} run(s) failed" if failed else words


def _result_rows(
    manifest: "Manifest", results: "dict[str, RecordSummary]", most: int | None
) -> list[tuple[str, ...]]:
    """A row for each setting of an experiment, over all hosts. If too many, for each experiment."""
    from heatsoak.store.manifest import run_key
    from heatsoak.tables.display import aside, setting

    values = defaultdict(set)
    for point in manifest.points:
        for axis, value in (point.params | {"target": point.target}).items():
            values[point.experiment, axis].add(value)
    detailed: dict[str, list[RecordSummary]] = defaultdict(list)
    brief: dict[str, list[RecordSummary]] = defaultdict(list)
    for point in manifest.points:
        keys = (run_key(point.point, number + 1) for number in range(point.repeats))
        if made := [results[key] for key in keys if key in results]:
            axes = point.params | {"target": point.target}
            varied = {k: x for k, x in axes.items() if len(values[point.experiment, k]) > 1}
            declared = manifest.declarations.get(point.workload)
            unit_of = {k: x.unit for k, x in declared.axes.items()} if declared else {}
            detailed[aside(point.experiment, setting(varied, unit_of))] += made
            brief[point.experiment] += made
    groups = detailed if most is None or len(detailed) <= most else brief
    return [(name, str(len(made)), _findings(made)) for name, made in groups.items()]


def _findings(runs: "list[RecordSummary]") -> str:
    """'flops 48 GFLOP/s to 52 GFLOP/s; 1 failed: the first reason'."""
    from heatsoak.pipeline.progress import one_line
    from heatsoak.tables.display import quantity

    parts = []
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    for figure in (run.figure for run in runs if run.figure):
        values[figure.metric, figure.unit] += [figure.lowest, figure.highest]
    for (metric, unit), found in values.items():
        ends = dict.fromkeys([quantity(min(found), unit), quantity(max(found), unit)])
        parts.append(f"{metric} {' to '.join(ends)}")
    for status, count in Counter(run.status for run in runs if run.status != "ok").items():
        reason = next(run.reason for run in runs if run.status == status)
        parts.append(f"{count} {status.replace('_', ' ')}: {one_line(reason)}")
    return "; ".join(parts) or "ok"


def _print_table(headings: tuple[str, ...], rows: list[tuple[str, ...]], most: int | None) -> None:
    if not rows:
        return
    shown = [headings, *rows[:most]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    print()
    for row in shown:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if most and len(rows) > most:
        print(f"and {len(rows) - most} more; --all lists them")
