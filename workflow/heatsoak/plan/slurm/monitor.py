"""Submits jobs to Slurm and follows each to its end.

Snakemake's own Slurm executor waits for good on a job that was preempted, has left squeue's
listing or can never start, and takes up to three minutes to notice an end or a Ctrl-C.
"""

import os
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ClusterShell.NodeSet import NodeSet

from heatsoak.errors import HeatsoakError
from heatsoak.plan import job_tracking
from heatsoak.plan.slurm.cluster import Cluster
from heatsoak.plan.slurm.commands import SITE_VARIABLES, SlurmError, run_slurm
from heatsoak.plan.slurm.limits import why_it_never_starts
from heatsoak.plan.slurm.queue import END_STATES, SlurmJob, log_folder, read_queue
from heatsoak.store.campaign import Campaign
from heatsoak.store.job_state import Stage

_SUBMIT_LIMIT = re.compile(r"\w*(Max|Grp)SubmitJob\w*")


@dataclass(eq=False)
class Submission:
    log_folder: Path
    """Its own, by which it is found in the queue."""
    measures: tuple[Campaign, str] | None = None
    """The campaign and heatsoak's name for the job. None for the job of any other rule."""
    command: list[str] = field(default_factory=list)
    script: str = ""
    quota: tuple[object, ...] = ()
    """The same for jobs that count toward the same limit on submitted jobs."""
    number: str = ""
    """Empty until Slurm has accepted it."""
    reason: str = ""
    """Why it waits, to be submitted or to start."""
    drop_reason: str = ""
    ended: bool = False
    failure: str = ""
    """What went wrong, as words that follow "its job"."""

    @property
    def log(self) -> Path:
        return self.log_folder / f"{self.number}.log"


class JobMonitor:
    """One thread may submit while another polls."""

    def __init__(self) -> None:
        self._jobs: list[Submission] = []
        self._lock = threading.Lock()
        self._started = time.monotonic()

    @property
    def pause_s(self) -> float:
        """Between two polls: a twentieth of the time so far, to spare Slurm's controller."""
        return min(max(0.5, (time.monotonic() - self._started) / 20), 60)

    def submit(self, job: Submission) -> None:
        """If the user has as many jobs as Slurm allows, a later poll submits it."""
        with self._lock:
            self._jobs.append(job)
            _submit(job, may_wait=True)

    def poll(self) -> Counter[str]:
        """Brings every submission up to date. Returns how many wait for each reason."""
        with self._lock:
            self._jobs = [job for job in self._jobs if not job.ended]
            if not self._jobs:
                return Counter()
            queue, cluster = read_queue(), Cluster()
            for job in self._jobs:
                if job.number:
                    _update(job, queue.get(job.number), cluster)
            self._submit_held_back(has_jobs=any(each.live for each in queue.values()))
            return Counter(job.reason for job in self._jobs if job.reason and not job.ended)

    def cancel(self) -> None:
        """Returns once every job has ended."""
        live = [each for each in read_queue().values() if each.live]
        for job in self._jobs:
            if not job.number and not job.ended:
                job.number = _number_in(live, job)  # Ctrl-C may have come while sbatch ran
                if not job.number:
                    _end(job, END_STATES["CANCELLED"])
        if numbers := [job.number for job in self._jobs if not job.ended]:
            with suppress(SlurmError):  # some may have just ended
                run_slurm("scancel", *numbers)
        self._wait()

    def wait_for(self, campaign: Campaign, jobs: dict[str, SlurmJob]) -> None:
        """Follows the jobs that an earlier Snakemake left, until all have ended."""
        for name, job in jobs.items():
            folder = log_folder(campaign, name)
            self._jobs.append(Submission(folder, (campaign, name), number=job.number))
        self._wait()

    def _wait(self) -> None:
        self._started = time.monotonic()
        while not all(job.ended for job in self._jobs):
            time.sleep(self.pause_s)
            self.poll()

    def _submit_held_back(self, *, has_jobs: bool) -> None:
        full = set()
        for job in self._jobs:
            if not job.number and job.quota not in full:
                # If the user has no job that could end, waiting would free no place.
                _submit(job, may_wait=has_jobs)
                if job.number:
                    has_jobs = True
                elif not job.ended:
                    full.add(job.quota)


def _submit(job: Submission, *, may_wait: bool) -> None:
    try:
        job.log_folder.mkdir(parents=True, exist_ok=True)
        output = run_slurm(*job.command, stdin=job.script)
    except SlurmError as error:
        if may_wait and (limit := _SUBMIT_LIMIT.search(error.stderr)):
            job.reason = limit[0]
        else:
            _end(job, _refusal(error.stderr))
        return
    except (HeatsoakError, OSError) as error:
        _end(job, f"was not submitted: {error}")
        return
    # A site's sbatch may print a banner, with numbers of its own.
    numbers = re.findall(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?$", output, re.MULTILINE)
    job.reason, job.number = "", numbers[0] if len(numbers) == 1 else ""
    with suppress(HeatsoakError):
        job.number = job.number or _number_in(list(read_queue().values()), job)
    if not job.number:
        _end(job, f"got no job id from sbatch, which printed: {' '.join(output.split())}")


def _number_in(queue: list[SlurmJob], job: Submission) -> str:
    return max((x.number for x in queue if x.logs_to(job.log_folder)), key=int, default="")


def _refusal(stderr: str) -> str:
    words = " ".join(stderr.replace("sbatch: error:", "").split())
    inherited = [f"{name}={os.environ[name]}" for name in SITE_VARIABLES if name in os.environ]
    note = f" (the environment has {', '.join(inherited)})" if inherited else ""
    return f"was refused: {words}{note}" if words else "was not submitted"


def _update(job: Submission, listed: SlurmJob | None, cluster: Cluster) -> None:
    job.reason = listed.reason if listed and listed.queued else ""
    if not listed or not listed.live:
        state = listed.state if listed else ""
        node_failed, cause = state == "NODE_FAIL", END_STATES.get(state, "")
        if listed and node_failed:  # other causes have no number, so that the report groups them
            cause = f"{_node_failure(listed, cluster)} (Slurm job {job.number})"
        _end(job, _failure(job, state, cause), node_failed=node_failed)
    elif listed.queued and (why := why_it_never_starts(listed, cluster)):
        with suppress(SlurmError):  # it may have just started
            run_slurm("scancel", "--state=PENDING", job.number)
            job.drop_reason = f"was dropped from the queue: {why}"


def _node_failure(listed: SlurmJob, cluster: Cluster) -> str:
    """Of several nodes, it names those that are down, or the others would seem to have failed."""
    if len(listed.named_nodes) < 2:
        return END_STATES[listed.state]
    down = NodeSet.fromlist([node for node in listed.named_nodes if cluster.is_down(node)])
    return f"was lost when {down or 'one of its nodes'} failed"


def _failure(job: Submission, state: str, cause: str) -> str:
    """Why a job that ended in this state failed, for which Slurm may know the `cause`. Empty if it
    did not fail."""
    if state == "COMPLETED":
        return ""
    if job.measures:
        campaign, name = job.measures
        # NFS remembers for up to a minute that a file was not there, unless its folder is opened.
        with suppress(OSError):
            os.scandir(campaign.job_path(name, ".done").parent).close()
        # Slurm also says OUT_OF_MEMORY of a job that lost one run that way and carried on.
        if campaign.job_path(name, ".done").exists():
            return ""
        if (reached := campaign.state(name)).stage is not Stage.WAITING:
            return cause or reached.end_reason
    return job.drop_reason or cause or _unexplained_failure(job, state)


def _unexplained_failure(job: Submission, state: str) -> str:
    if job.log.exists():
        return f"{'failed before measuring' if job.measures else 'failed'}; see {job.log}"
    if not state:
        advice = f"try `sacct -j {job.number}`"
        return f"left the queue without a log, and Slurm has forgotten why; {advice}"
    return (
        f"left no log, so its node cannot see or write to {Path.cwd()}; put the project on a "
        "file system that the nodes share"
    )


def _end(job: Submission, failure: str, *, node_failed: bool = False) -> None:
    if failure and job.measures:
        with suppress(OSError):  # the disk may be full
            job_tracking.close(*job.measures, failure, node_failed=node_failed)
    job.failure, job.ended = failure, True
