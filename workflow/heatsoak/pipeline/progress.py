"""How far a campaign has come, and the time left. The bar and `heatsoak status` both show this."""

import heapq
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from heatsoak.plan.estimates import Estimates
from heatsoak.plan.job_tracking import is_last_repeat
from heatsoak.plan.jobs import label_of, longest_s
from heatsoak.plan.slurm.queue import SlurmJob
from heatsoak.plan.specs import Job, Task, read_job
from heatsoak.store.campaign import Campaign
from heatsoak.store.job_state import JobState, Stage
from heatsoak.store.manifest import run_key
from heatsoak.store.summaries import RecordSummary

_JOB_START_S = 2.0
"""A job's imports and its idle baseline."""


class State(StrEnum):
    RUNNING = "running"
    QUEUED = "queued"
    UNFINISHED = "unfinished"
    """It has ended early, or never started."""
    DONE = "done"


@dataclass(frozen=True)
class JobProgress:
    label: str
    state: State
    runs: int
    made: int
    host: str = ""
    reason: str = ""
    """Slurm's reason if it is queued. If it is unfinished, words that follow "its job"."""
    slurm_number: str = ""
    left_s: float = 0.0
    under_way: float = 0.0
    """The finished share of each run that it is making, added up."""
    failed: int = 0
    is_guess: bool = False
    """Whether `left_s` rests on a program that has not run yet, or on a run that is overdue."""


@dataclass(frozen=True)
class Progress:
    jobs: list[JobProgress]
    runs: int
    """Of the whole campaign, so with those that an earlier Snakemake made."""
    made: int
    statuses: Counter[str]
    """Of the runs whose records have been read."""
    on_slurm: bool

    def in_state(self, state: State) -> list[JobProgress]:
        return [job for job in self.jobs if job.state is state]

    @property
    def live(self) -> list[JobProgress]:
        return [*self.in_state(State.RUNNING), *self.in_state(State.QUEUED)]

    @property
    def share(self) -> float:
        return (self.made + sum(job.under_way for job in self.jobs)) / max(1, self.runs)

    @property
    def left_s(self) -> float:
        """Slurm is taken to go on running as many jobs at once as it does now, or all if none."""
        if not self.on_slurm:
            return sum(job.left_s for job in self.live)
        queued = self.in_state(State.QUEUED)
        ends = sorted(job.left_s for job in self.in_state(State.RUNNING)) or [0.0] * len(queued)
        for job in queued:
            heapq.heapreplace(ends, ends[0] + job.left_s)
        return max(ends, default=0.0)


class Tracker:
    """Follows the campaign's latest plan. It writes nothing, and reads a record at most once."""

    def __init__(self, campaign: Campaign) -> None:
        assert campaign.manifest
        self._campaign, self._manifest = campaign, campaign.manifest
        due, attempts, indexed = self._manifest.due, campaign.attempts(), campaign.indexed()
        self._keys = {
            run_key(x.point, n + 1) for x in self._manifest.points for n in range(x.repeats)
        }
        self.results: dict[str, RecordSummary] = {}
        """By `run_key`, the runs that are made and whose records have been read."""
        self.unread: dict[str, int] = {}
        """By `run_key`, the attempt of each other run that is made."""
        for key in self._keys & attempts.keys():
            if (attempt := attempts[key][-1]) >= due.get(key, (0,))[0]:
                if key in indexed and indexed[key].attempt == attempt:
                    self.results[key] = indexed[key]
                else:
                    self.unread[key] = attempt
        names = dict.fromkeys(name for _, name in due.values() if name)
        specs = ((name, read_job(campaign, name)) for name in names)
        self._jobs = {name: _TrackedJob(campaign, name, job) for name, job in specs if job}
        self.on_slurm = any(job.on_slurm for job in self._jobs.values())
        tasks = [task for job in self._jobs.values() for task in job.pending()]
        made = self.results.keys() | self.unread.keys()
        for job in self._jobs.values():
            job.drop_made(made)
        earlier = {k: x for k, x in indexed.items() if k not in due or x.attempt < due[k][0]}
        self._estimates = Estimates(campaign, self._manifest, tasks, earlier)
        for key in self.results.keys() & due.keys():
            self._estimates.add(key, self.results[key])

    @property
    def has_pending_runs(self) -> bool:
        return any(job.pending() for job in self._jobs.values())

    def failures(self) -> Iterator[tuple[str, RecordSummary]]:
        """The runs of this plan that have failed, by `run_key`."""
        due = self._manifest.due
        return ((k, x) for k, x in self.results.items() if x.status == "failed" and k in due)

    def update(
        self, planned: Collection[str], queue: Mapping[str, SlurmJob], *, reading_s: float
    ) -> Progress:
        """`planned` are the jobs of a Snakemake that is alive, and `queue` those that Slurm lists.

        Any other job has ended, whatever its state says. New records are read for up to
        `reading_s`; the rest count as made, and are read the next time.
        """
        for job in self._jobs.values():
            self.unread |= {task.key: task.attempt for task in job.advance()}
        self._read_records(time.monotonic() + reading_s)
        alive = {*planned, *queue}
        failed = Counter(self._manifest.due[key][1] for key, _ in self.failures())
        jobs = [
            replace(self._describe(job, queue.get(name), alive=name in alive), failed=failed[name])
            for name, job in self._jobs.items()
        ]
        statuses = Counter[str](each.status for each in self.results.values())
        made, points = len(self.results) + len(self.unread), self._manifest.points
        runs = self._keys
        if any(point.auto for point in points):
            needed = (key for x in points for key in self._manifest.run_keys(x, self.results))
            runs = {*needed, *self.results, *self.unread}
        return Progress(jobs, len(runs), made, statuses, self.on_slurm)

    def _read_records(self, deadline: float) -> None:
        while self.unread and time.monotonic() < deadline:
            key, attempt = self.unread.popitem()
            try:
                self.results[key] = self._campaign.read_summary(key, attempt)
            except FileNotFoundError:
                continue
            self._estimates.add(key, self.results[key])

    def _describe(self, job: "_TrackedJob", listed: SlurmJob | None, *, alive: bool) -> JobProgress:
        pending, host = job.pending(), job.state.host
        label, made = label_of(job.name), job.runs - len(pending)
        if job.has_ended or not alive:
            # A job that was killed in its last run leaves a record of that, so it lacks none.
            last = self.results.get(job.last_made.key) if job.last_made else None
            lost = job.state.stage is Stage.ENDED_EARLY and last and last.status == "not_measured"
            if pending or lost:
                return JobProgress(
                    label, State.UNFINISHED, job.runs, made, host, job.state.end_reason
                )
            return JobProgress(label, State.DONE, job.runs, made, host)
        measuring = job.is_measuring
        since_s = max(0.0, time.time() - job.active_at) if job.has_started else 0.0
        lanes = [self._time_left(x, since_s if measuring else 0.0) for x in job.lanes if x]
        start_s = 0.0 if measuring else max(0.0, _JOB_START_S - since_s)
        firsts = (lane[0] for lane in job.lanes if lane and measuring)
        overdue = any(since_s > 2 * self._estimates.run_s(task) + 10 for task in firsts)
        running = job.has_started or bool(listed and not listed.queued)
        return JobProgress(
            label,
            State.RUNNING if running else State.QUEUED,
            job.runs,
            made,
            host,
            reason=listed.reason if listed and not running else "",
            slurm_number=listed.number if listed else "",
            left_s=start_s + max((left_s for left_s, _ in lanes), default=0.0),
            under_way=sum(share for _, share in lanes),
            is_guess=overdue or any(map(self._estimates.is_guess, pending)),
        )

    def _time_left(self, tasks: deque[Task], since_s: float) -> tuple[float, float]:
        """For runs of which the first began `since_s` ago. With the finished share of that one."""
        estimates, first = self._estimates, tasks[0]
        first_s = estimates.run_s(first)
        if since_s > first_s:  # the further it is behind, the longer it is likely to go on
            first_s = max(since_s, min(2 * since_s - first_s, longest_s([first])))
        # If an untried run takes longer than expected, so will its repeats.
        untried = "" if estimates.is_measured(first) else first.point.id
        later = [x for x in list(tasks)[1:] if x.is_certain or x.repeat <= first.repeat]
        later_s = sum(first_s if x.point.id == untried else estimates.run_s(x) for x in later)
        return first_s - since_s + later_s, min(0.95, since_s / first_s)


class _TrackedJob:
    """A job's state, and the runs that it has yet to make."""

    def __init__(self, campaign: Campaign, name: str, job: Job) -> None:
        self._campaign, self.name = campaign, name
        self.runs, self.on_slurm = len(job.tasks), bool(job.resources)
        self._synchronised = bool(job.ranks)
        by_node: dict[str, deque[Task]] = defaultdict(deque)
        for task in job.tasks:
            by_node[task.point.node].append(task)
        self.lanes = list(by_node.values())
        """The runs of each node, in order. Only a synchronised job has several nodes."""
        self.state = JobState()
        self.active_at = 0.0
        """When it last changed its stage or stored a record."""
        self.last_made: Task | None = None

    @property
    def has_started(self) -> bool:
        return self.state.stage is not Stage.WAITING

    @property
    def is_measuring(self) -> bool:
        """A synchronised job does not say when it begins."""
        return self.state.stage is Stage.MEASURING or (self._synchronised and self.has_started)

    @property
    def has_ended(self) -> bool:
        return self.state.stage in (Stage.FINISHED, Stage.ENDED_EARLY)

    def pending(self) -> list[Task]:
        return [task for lane in self.lanes for task in lane]

    def drop_made(self, made: Collection[str]) -> None:
        for index, lane in enumerate(self.lanes):
            self.lanes[index] = deque(task for task in lane if task.key not in made)
            for task in lane:
                if task.key in made:
                    self._note_made(task, self.lanes[index])

    def advance(self) -> list[Task]:
        """The runs that it has made since the last call. It looks only for the next of each."""
        if self.has_ended and not self.pending():
            return []
        # The state comes first: once it says that the job has ended, every record is there.
        self.state, made = self._campaign.state(self.name), []
        for lane in self.lanes if self.has_started else ():
            while lane and self._record(lane[0]).exists():
                made.append(lane.popleft())
                self._note_made(made[-1], lane)
        if self.has_started:
            files = [self._campaign.job_path(self.name, ".state")]
            files += [self._record(self.last_made)] if self.last_made else []
            self.active_at = max(map(_modified, files))
        return made

    def _note_made(self, task: Task, lane: deque[Task]) -> None:
        self.last_made = task
        if is_last_repeat(self._campaign, task):
            for spare in [each for each in lane if each.point.id == task.point.id]:
                lane.remove(spare)
                self.runs -= 1

    def _record(self, task: Task) -> Path:
        return self._campaign.record_path(task.key, task.attempt)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def show_left(left_s: float) -> str:
    """No finer than an estimate deserves: '40 s', '12 min' or '3 h 05 min'."""
    if left_s <= 95:
        return f"{max(1, math.ceil(left_s))} s"
    hours, minutes = divmod(round(left_s / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"


def one_line(reason: str) -> str:
    """A reason may hold a program's output, with line ends and a terminal's control codes."""
    text = " ".join("".join(x if x.isprintable() else " " for x in reason).split())
    return text if len(text) <= 120 else f"{text[:117]}..."


def headline(progress: Progress) -> list[str]:
    """The campaign in a few words, with those that matter most first."""
    running, queued = progress.in_state(State.RUNNING), progress.in_state(State.QUEUED)
    parts = [f"{progress.made}/{progress.runs} runs"]
    if progress.live:
        left = show_left(progress.left_s)
        guess = " (a guess)" if any(job.is_guess for job in progress.live) else ""
        waiting = " after the queue" if progress.on_slurm and not running else ""
        parts.append(f"about {left} left{waiting}{guess}")
    to_come = sum(job.runs - job.made for job in progress.live)
    lost = progress.statuses["not_measured"] + progress.runs - progress.made - to_come
    counts = {"failed": progress.statuses["failed"], "not measured": lost}
    parts += [f"{count} {word}" for word, count in counts.items() if count > 0]
    if not progress.on_slurm:
        parts += [job.label for job in running]
    elif progress.live:
        reasons = Counter(job.reason for job in queued if job.reason)
        reason = f" ({reasons.most_common(1)[0][0]})" if reasons else ""
        parts += [f"{len(running)} running"] if running else []
        parts += [f"{len(queued)} queued{reason}"] if queued else []
    if skipped := progress.statuses["skipped"]:
        parts.append(f"{skipped} skipped")
    return parts
