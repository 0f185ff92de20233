"""What the Snakefile calls in Snakemake's main process. Rules only wire these to files."""

import gc
import logging
import os
import re
import signal
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from heatsoak.errors import HeatsoakError
from heatsoak.host.fingerprint import hostname
from heatsoak.pipeline import config_source, experiment_targets, reporting, retest, signals
from heatsoak.pipeline.progress_watch import Watch
from heatsoak.pipeline.snakemake_internals import Snakemake, cancel_scheduler_timers
from heatsoak.plan import job_tracking, planner
from heatsoak.plan.slurm.monitor import JobMonitor
from heatsoak.plan.slurm.queue import live_jobs

log = logging.getLogger(__name__)


@contextmanager
def _kept_for_good() -> Iterator[None]:
    """A plan lives as long as the process, so the garbage collector's passes over it are wasted."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class Pipeline:
    """One invocation of Snakemake. Compute nodes have none, and read only frozen specs.

    It plans when a rule first needs the plan. That is while Snakemake builds its graph, or, if
    users' rules must first build programs, once they have.
    """

    def __init__(self, workflow: Any) -> None:
        self.snakemake = snakemake = Snakemake(workflow)
        self._watch = Watch(snakemake)
        # A profile's resources are the one mark of it that dry runs and --config leave in place.
        self.slurm = snakemake.has_resource("slurm")
        if self.slurm:  # a site's profile may name Snakemake's own Slurm plugin
            snakemake.replace_executor("slurm", "heatsoak")
        with _kept_for_good():
            path, overrides = config_source.find(snakemake)
            self._request = planner.read(
                path, overrides, retest.listed, slurm=self.slurm, unbuilt=True
            )
        self.campaign = self._request.campaign
        if snakemake.moves(self.campaign.report):
            raise HeatsoakError(
                "heatsoak's results cannot be moved with `prefix` or `replace_prefix`. Give each "
                "module its own `campaign` instead."
            )
        self.experiments = list(self._request.config.experiments)
        self._choice = experiment_targets.Choice(frozenset(self.experiments))
        self._plan: planner.Plan | None = None
        self._started = self.committed = False
        snakemake.before_graph(self._read_targets)
        snakemake.before_report(self._show_plots)

    def _show_plots(self) -> None:
        if self.campaign.report.exists() and (self.campaign.folder / "plots").is_dir():
            self.snakemake.add_target("heatsoak_plots")

    def _read_targets(self) -> None:
        self._choice = experiment_targets.choose(self.snakemake, self.experiments)
        self.snakemake.rank_last("heatsoak_file")
        self.snakemake.rank_last("heatsoak_conda")  # two modules may want the same environment

    @property
    def chosen(self) -> list[str]:
        """The experiments that are to be measured. Empty for all of them."""
        wanted = self._choice.wanted
        return sorted(wanted) if len(wanted) < len(self.experiments) else []

    @cached_property
    def programs(self) -> list[str]:
        """The files of the experiments' commands that rules make. Every plan begins here."""
        self.snakemake.ignore_changed_inputs()
        self._prepare_to_run()
        named = {x for name in self._choice.wanted for x in self._request.searches[name].paths}
        # A rule may spell its output either way.
        paths = {spell(x) for x in named for spell in (os.path.relpath, os.path.abspath)}
        files = self.snakemake.can_make(sorted(paths))
        if not all(map(os.path.exists, files)):
            self.snakemake.force(self.campaign.job_path("programs", ".built"))
        return files

    @property
    def conda_files(self) -> dict[str, str]:
        """By their digests."""
        searches = self._request.searches.values()
        return {prefix.name: file for x in searches for prefix, file in x.conda_files.items()}

    def _prepare_to_run(self) -> None:
        if not self.snakemake.executor:
            return
        if not self.snakemake.runs_hooks:
            raise HeatsoakError("heatsoak saves its plan in a Snakemake hook; remove --no-hooks")
        if not self.snakemake.is_locked(self.campaign.report):  # then Snakemake will refuse
            self._settle_last_run()

    def _planned(self) -> planner.Plan:
        if self._plan:
            return self._plan
        choice = self._choice
        with _kept_for_good():
            if self._started:
                self._request = self._request.with_files_as_now()
            self._request.require_files(sorted(choice.wanted))
            plan = self._plan = self._request.plan(choice.wanted, choice.forced)
        campaign = self.campaign = plan.campaign  # which knows when its manifest is replaced
        plan.freeze()
        self.snakemake.force(*(campaign.job_path(name, ".done") for name in plan.jobs))
        last, due = campaign.manifest, plan.manifest.due
        # Snakemake goes by the stamp as its own report rule last saw it, but `fail` builds
        # reports too. And runs may be asked for again that no job can make.
        if not last or (due and due != last.due) or not reporting.is_current(campaign):
            self.snakemake.force(campaign.report)
        if not reporting.was_checked(campaign, self.chosen):
            self.snakemake.force(reporting.check_marker(campaign))
        if self._started:
            self._commit(plan)
        return plan

    def stamp(self) -> Path:
        self._planned()
        return self.campaign.stamp

    def job_markers(self, experiment: str) -> list[Path]:
        return [
            self.campaign.job_path(job, ".done") for job in self._jobs_by_experiment[experiment]
        ]

    @cached_property
    def _jobs_by_experiment(self) -> dict[str, dict[str, None]]:
        """Experiments may share a point, and a named node's job serves them all."""
        by_point = defaultdict(list)
        for name, job in self._planned().jobs.items():
            for point in {task.point.id for task in job.tasks}:
                by_point[point].append(name)
        jobs: dict[str, dict[str, None]] = defaultdict(dict)
        for each in self._request.requested if by_point else ():
            jobs[each.point.experiment].update(dict.fromkeys(by_point[each.point.id]))
        return jobs

    def start(self) -> None:
        self._started = True
        if self._plan:
            self._commit(self._plan)

    def _commit(self, plan: planner.Plan) -> None:
        if not (executor := self.snakemake.executor):
            return
        if self._request.slurm and not self.slurm and plan.jobs:
            raise HeatsoakError(
                "This config has `targets`, so it is meant for Slurm: run `snakemake --profile "
                "slurm`. To load this host instead, add `--config local=true`."
            )
        if plan.jobs and executor != ("heatsoak" if self.slurm else "local"):
            raise HeatsoakError(
                "Use `snakemake --profile slurm` for Slurm, without your own --executor or "
                "--resources. With them, results would be stored for the wrong nodes."
            )
        for path in self.campaign.damaged(plan.manifest.due):
            log.warning(f"{path} is cut off or corrupt, so its run is measured again.")
        self.campaign.remove_partial_files()
        plan.commit()
        self.committed = True
        os.environ["HEATSOAK_SHELL_FUNCTIONS"] = _shell_functions()
        signals.on_signals(signals.interrupt, signal.SIGINT, signal.SIGTERM)
        self._watch.start(self.campaign, list(plan.jobs), slurm=self.slurm)

    def succeed(self) -> None:
        self._watch.stop()
        cancel_scheduler_timers()
        if self.snakemake.touching:
            self.campaign.summary.unlink(missing_ok=True)  # or an old report passes for new

    def fail(self) -> None:
        """Build the report that a dead job kept Snakemake from building."""
        self.succeed()
        if not (self._plan and self.committed):
            return
        campaign = self.campaign
        dead = [x for x in self._plan.jobs if not campaign.job_path(x, ".done").exists()]
        planner.stamp(campaign, self._plan.manifest, campaign.newest())
        if dead or not reporting.is_current(campaign):
            # If no new one can be written, better none than one that says all is well.
            campaign.report.unlink(missing_ok=True)
            for name in () if self.slurm else dead:
                job_tracking.close(campaign, name)
            log.warning("Building the report from the runs that were made.")
            reporting.report(campaign)

    def _settle_last_run(self) -> None:
        """See out the jobs of a Snakemake that was killed."""
        manifest = self.campaign.manifest
        names = {name for _, name in manifest.due.values() if name} if manifest else set()
        if not self.slurm:  # then there is no telling whether a job on another host has ended
            names = {name for name in names if self.campaign.state(name).host == hostname()}
        live = live_jobs(self.campaign) if self.slurm and names else {}
        if live:
            log.warning(
                f"Waiting for {len(live)} job(s) from an earlier snakemake. Their results will "
                "be used. To stop them instead: scancel "
                f"{' '.join(x.number for x in live.values())}"
            )
            JobMonitor().wait_for(self.campaign, live)
        for name in names:
            job_tracking.close(self.campaign, name)


def _shell_functions() -> str:
    """The exported ones, such as `module`. They would not survive sbatch's /bin/sh on Debian."""
    found = (re.fullmatch(r"BASH_FUNC_(\w+)%%", key) for key in os.environ)
    return "\n".join(f"{match[1]} {os.environ[match[0]]}" for match in found if match)
