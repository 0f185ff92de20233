"""The executor `heatsoak`: Snakemake's jobs on Slurm, followed by heatsoak's JobMonitor.

Snakemake imports every plugin whenever it starts, so heatsoak is imported only on first use.
"""

import os
import shlex
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings

if TYPE_CHECKING:
    from heatsoak.plan.slurm.monitor import Submission

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_default_storage_provider_args=True,
    pass_default_resources_args=True,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
_USUAL_REASONS = ("Priority", "Resources")

# Without a home folder to write to, Snakemake crashes on making its cache. It does so before it
# reads the Snakefile, so only a plugin can give it another place.
if not any(os.access(os.path.expanduser(x), os.W_OK) for x in ("~", "~/.cache")):  # noqa: PTH111
    os.environ.setdefault("XDG_CACHE_HOME", str(Path(".snakemake/cache").absolute()))


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __init__(self, workflow: Any, logger: Any) -> None:
        from heatsoak.plan.slurm.monitor import JobMonitor

        # These come first, since the base class starts the thread that polls.
        self._monitor, self._stopping = JobMonitor(), threading.Event()
        self._reasons_shown: set[str] = set()
        super().__init__(workflow, logger)

    def additional_general_args(self) -> str:
        return "--executor slurm-jobstep --jobs 1 --slurm-jobstep-pass-command-as-script"

    def run_job(self, job: Any) -> None:
        try:
            submission = _submission(job, self.format_job_exec(job))
        except WorkflowError as error:  # the rule's resources make no valid request
            self.report_job_error(SubmittedJobInfo(job), str(error))
            return
        self.logger.debug(f"sbatch call: {shlex.join(submission.command)}")
        self._monitor.submit(submission)
        if submission.number:
            self.logger.info(f"Job {job.jobid} is Slurm job {submission.number}.")
        info = SubmittedJobInfo(job, submission.number or None, {"submission": submission})
        self.report_job_submission(info)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        self._poll()
        for info in active_jobs:
            submission = info.aux["submission"]
            info.external_jobid = submission.number or None
            if not submission.ended:
                yield info
            elif submission.failure:
                logs = [str(submission.log)] if submission.number else []
                self.report_job_error(info, f"The job {submission.failure}. ", aux_logs=logs)
            else:
                with suppress(OSError):  # the folder may hold the logs of earlier failures
                    submission.log.unlink()
                    submission.log_folder.rmdir()
                self.report_job_success(info)

    async def sleep(self) -> None:
        self._stopping.wait(self._monitor.pause_s)

    def shutdown(self) -> None:
        self._stopping.set()
        super().shutdown()

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        """`active_jobs` lacks those that are being submitted or checked, so it is not used."""
        from heatsoak.errors import HeatsoakError

        self.shutdown()
        try:
            self._monitor.cancel()
        except HeatsoakError as error:
            self.logger.warning(f"{error}; some jobs may still be queued or running")

    def _poll(self) -> None:
        from heatsoak.errors import HeatsoakError

        try:
            waiting = self._monitor.poll()
        except HeatsoakError as error:  # jobs outlast a controller that restarts
            self.logger.warning(f"{error}; asking again later")
            return
        for reason in waiting.keys() - self._reasons_shown:
            show = self.logger.info if reason in _USUAL_REASONS else self.logger.warning
            show(f"{waiting[reason]} job(s) are waiting. Slurm's reason: {reason}")
        self._reasons_shown.update(waiting)


def _submission(job: Any, command_on_node: str) -> "Submission":
    from heatsoak.pipeline import snakemake_internals
    from heatsoak.plan.jobs import job_of_marker, label_of
    from heatsoak.plan.slurm.monitor import Submission
    from heatsoak.plan.slurm.queue import LOGS, log_folder

    measures = next(filter(None, (job_of_marker(Path(path)) for path in job.output)), None)
    if measures:
        campaign, name = measures
        # By default squeue shows eight characters, so the node or the experiment comes first.
        title, folder = f"{label_of(name)}.{campaign.folder.name}", log_folder(campaign, name)
    else:
        wildcards = snakemake_internals.job_wildcards(job)
        title = f"{job.name}.{wildcards}" if wildcards else job.name
        folder = LOGS / f"rule_{job.name}" / str(job.jobid)
    sbatch, *flags = snakemake_internals.sbatch_command(job, title, folder / "%j.log")
    account, partition, qos = map(job.resources.get, ("slurm_account", "slurm_partition", "qos"))
    return Submission(
        folder,
        measures,
        # A retry is for the next run of Snakemake, which keeps the first failure.
        command=[sbatch, "--no-requeue", *flags],
        script=f"#!/bin/sh\n{command_on_node}\n",
        quota=(account, partition, qos),
    )
