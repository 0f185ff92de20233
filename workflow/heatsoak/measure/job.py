"""A job on its node: each of its runs is made and stored as soon as it ends."""

import os
import subprocess
from collections.abc import Sequence

from heatsoak.errors import HeatsoakError, RankLost
from heatsoak.host import allocation, lock
from heatsoak.host.fingerprint import hostname
from heatsoak.measure import span, sync
from heatsoak.measure.job_files import load, make
from heatsoak.measure.runner import open_runner
from heatsoak.plan import job_tracking
from heatsoak.plan.specs import code_digest
from heatsoak.store.campaign import Campaign

# `module` is as it was at submission, or else as Lmod, Environment Modules or a login defines it.
_LOAD_MODULES = """{
    eval "$HEATSOAK_SHELL_FUNCTIONS"
    type module || . "$MODULESHOME/init/bash" || . /etc/profile
} >/dev/null 2>&1
module load "$@" >&2 && env -0"""


def run(campaign: Campaign, name: str) -> None:
    """Succeeds once every run has a record, whatever the records say."""
    with job_tracking.running(campaign, name) as begin:
        job = load(campaign, name)
        _load_modules(job.modules)
        if job.spans:
            try:
                span.lead(campaign, name, job, begin)
            except RankLost as error:
                job_tracking.keep_attempt(campaign, name, hostname(), str(error))
                raise
            return
        if job.ranks:
            sync.launch(campaign, name, job)
            return
        if bound := {task.point.node for task in job.tasks} - {"", hostname()}:
            raise HeatsoakError(f"it is for {bound.pop()}, but Slurm started it on {hostname()}")
        with lock.turn(measuring=True), open_runner(job.interval_s, campaign) as runner:
            code_digest.cache_clear()
            load(campaign, name)  # the wait for this host may have been long
            begin()
            if job.resources:  # a local job has the CPUs that its user gave it
                runner.missing_cpus = allocation.missing_cpus(os.sched_getaffinity(0))
            # A job that outlived its Snakemake may have made some runs in the meantime.
            make(campaign, name, job, job_tracking.unmade(campaign, job.tasks), runner.measure)


def _load_modules(modules: Sequence[str]) -> None:
    """`module` is a shell function, so let a shell call it and take over its environment."""
    if not modules:
        return
    script = ["bash", "-c", _LOAD_MODULES, "bash", *modules]
    shell = subprocess.run(script, capture_output=True, check=False)
    if shell.returncode:
        said = shell.stderr.decode(errors="replace").strip()
        raise HeatsoakError(f"module load {' '.join(modules)} failed: {said}")
    os.environb.clear()
    os.environb.update(entry.partition(b"=")[::2] for entry in shell.stdout.split(b"\0") if entry)
