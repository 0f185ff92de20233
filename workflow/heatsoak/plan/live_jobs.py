"""Which of a campaign's jobs are queued or running, as any host that shares its folder can tell."""

from collections.abc import Iterable
from contextlib import chdir, suppress

from heatsoak.errors import HeatsoakError
from heatsoak.plan.slurm import queue
from heatsoak.plan.specs import read_job
from heatsoak.store import heartbeat
from heatsoak.store.campaign import Campaign
from heatsoak.store.job_state import Stage


def among(campaign: Campaign, jobs: Iterable[str]) -> set[str]:
    """A job that was killed cannot say so. So a living Snakemake, or Slurm, must vouch for it."""
    ended = (Stage.FINISHED, Stage.ENDED_EARLY)
    unended = {job for job in set(jobs) if job and campaign.state(job).stage not in ended}
    if unended and (beat := heartbeat.read(campaign)):
        return unended.intersection(beat.jobs)
    specs = (read_job(campaign, job) for job in unended)
    if any(spec and spec.resources for spec in specs):  # only Slurm's jobs ask for any
        folder = campaign.folder.absolute()
        with suppress(HeatsoakError), chdir(folder.parent.parent):  # Slurm may not be here
            return unended.intersection(queue.live_jobs(Campaign(folder)))
    return set()
