"""Follows a campaign while Snakemake runs it, for the bar and for `heatsoak status`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from threading import Event, Thread

from heatsoak.errors import HeatsoakError
from heatsoak.pipeline.progress import Tracker, headline, one_line
from heatsoak.pipeline.progress_bar import Terminal
from heatsoak.pipeline.snakemake_internals import Snakemake
from heatsoak.plan.slurm.queue import SlurmJob, live_jobs
from heatsoak.store import heartbeat
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import point_of

_LOGIN_CORE_SHARE = 0.05
_MEASURED_CORE_SHARE = 0.005
_MOST_FAILURES = 10
"""So many points get a line when they fail. The bar counts the rest, and the report lists all."""


class Watch:
    def __init__(self, snakemake: Snakemake) -> None:
        self._terminal = Terminal.take_over(snakemake)
        self._stopping = Event()
        self._on_stop = ExitStack()
        self._queue: dict[str, SlurmJob] = {}
        self._awaits_a_start = True

    def start(self, campaign: Campaign, jobs: list[str], *, slurm: bool) -> None:
        heartbeat.write(campaign, jobs)
        self._on_stop.callback(heartbeat.remove, campaign)
        Thread(target=self._keep_alive, args=[campaign], daemon=True).start()
        if slurm:
            Thread(target=self._index_records, args=[campaign], daemon=True).start()
        if self._terminal:
            self._on_stop.callback(self._terminal.end_bar)
            Thread(target=self._show, args=[self._terminal, campaign, jobs], daemon=True).start()
        if self._terminal and slurm:
            Thread(target=self._ask_slurm, args=[campaign], daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._on_stop.close()

    def _keep_alive(self, campaign: Campaign) -> None:
        while not self._stopping.wait(heartbeat.INTERVAL_S):
            heartbeat.renew(campaign)

    def _index_records(self, campaign: Campaign) -> None:
        """So that `heatsoak status` need not open thousands. A login node measures nothing."""
        for _ in self._rounds(60, 60, _LOGIN_CORE_SHARE):
            with suppress(OSError, HeatsoakError):
                campaign.newest()

    def _ask_slurm(self, campaign: Campaign) -> None:
        for _ in self._rounds(2, 60, _LOGIN_CORE_SHARE):
            with suppress(HeatsoakError):  # the executor warns of that
                self._queue = live_jobs(campaign) if self._awaits_a_start else {}

    def _show(self, terminal: Terminal, campaign: Campaign, jobs: list[str]) -> None:
        assert campaign.manifest
        tracker, points = Tracker(campaign), campaign.manifest.points
        failed: set[str] = set()
        core_share = _LOGIN_CORE_SHARE if tracker.on_slurm else _MEASURED_CORE_SHARE
        for _ in self._rounds(2, 10, core_share):
            try:
                progress = tracker.update(jobs, self._queue, reading_s=0.5)
            except (OSError, HeatsoakError):  # a file server may come back
                continue
            self._awaits_a_start = any(not job.host for job in progress.live)
            for key, result in tracker.failures():
                if point_of(key) not in failed and len(failed) < _MOST_FAILURES:
                    failed.add(point_of(key))
                    name = next(x.experiment for x in points if x.point == point_of(key))
                    terminal.say(f"{name} failed on {result.host}: {one_line(result.reason)}")
            last = [] if progress.live else ["building the report"]
            terminal.show(progress.share, headline(progress) + last)

    def _rounds(self, shortest_s: float, longest_s: float, core_share: float) -> Iterator[None]:
        """Ever less often, and seldom enough to use no more than this share of one core."""
        started = time.monotonic()
        while not self._stopping.is_set():
            before = time.thread_time()
            yield
            pause_s = min(max(shortest_s, (time.monotonic() - started) / 30), longest_s)
            self._stopping.wait(max(pause_s, (time.thread_time() - before) / core_share))
