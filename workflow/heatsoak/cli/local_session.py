"""Runs config entries on this host without Snakemake, for the commands that need no config."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import typer

from heatsoak.config.models import Sampling
from heatsoak.config.yaml_source import ConfigError
from heatsoak.errors import HeatsoakError
from heatsoak.measure.runner import Runner, open_runner
from heatsoak.plan import planner
from heatsoak.store.campaign import Campaign
from heatsoak.store.records import Record
from heatsoak.tables.gpu_models import UNPROVEN_VENDORS

_DOUBT = ". This load has never run on such a GPU, so suspect the software unless others pass"


@dataclass
class Session:
    runner: Runner
    campaign: Campaign | None
    problems: dict[str, None] = field(default_factory=dict)

    def measure(self, experiments: dict[str, Any]) -> Iterator[Record]:
        """Each run's record as it ends. Ctrl-C ends the run under way and starts no other."""
        try:
            tasks = planner.local_tasks(experiments)
        except ConfigError as error:  # a flag's user knows nothing of experiments
            raise ConfigError(error.location[2:], error.message) from error
        for task in tasks:
            if self.runner.stop.is_set():
                return
            record = self.runner.measure(task)
            if self.campaign:
                self.campaign.add(record)
            for outcome in record.outcomes:
                if outcome.status in ("failed", "not_measured"):
                    device = outcome.device or record.workload
                    problem = f"{record.host}:{device} {outcome.status}: {outcome.reason}"
                    if outcome.wrong_values and outcome.vendor in UNPROVEN_VENDORS:
                        problem += _DOUBT
                    self.problems[problem] = None
            yield record

    def write_report(self) -> None:
        if self.campaign and self.campaign.attempts():
            from heatsoak.report.build import build

            build(self.campaign)
            print(f"Report: {self.campaign.report}", file=sys.stderr)


@contextmanager
def open_session(out: Path | None) -> Iterator[Session]:
    campaign = Campaign(out) if out else None
    if campaign and campaign.manifest:
        raise HeatsoakError(f"{out} is a pipeline's campaign; give --out a folder of its own")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with open_runner(Sampling().interval, campaign, idle_baseline=bool(out)) as runner:

        def stop(number: int, frame: object) -> None:
            runner.stop.set()
            signal.signal(number, signal.SIG_DFL)  # a second one ends it at once

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        yield Session(runner, campaign)


@contextmanager
def session(out: Path | None, *, report: bool = True) -> Iterator[Session]:
    """On leaving, writes the report into `out`, and exits 1 on a failure or 130 if interrupted."""
    with open_session(out) as current:
        yield current
    for problem in current.problems:
        print(problem, file=sys.stderr)
    if report:
        current.write_report()
    interrupted = current.runner.stop.is_set()
    if interrupted or current.problems:
        raise typer.Exit(130 if interrupted else 1)
