"""A synchronised job: `launch` starts a rank on each of its nodes, and each rank runs `main`."""

import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from threading import Timer
from typing import NoReturn

from heatsoak.errors import HeatsoakError, RankLost
from heatsoak.host.fingerprint import hostname
from heatsoak.host.launch import Launcher
from heatsoak.host.processes import contained, describe_exit
from heatsoak.measure import job_files, rank_state
from heatsoak.measure.rank_state import Ending
from heatsoak.measure.ranks import Ranks, joined
from heatsoak.plan import job_tracking
from heatsoak.plan.specs import Job
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Status

log = logging.getLogger(__name__)

_GRACE_S = 10
"""Once a rank gives up, the time for the others to store their records before all are killed."""


def launch(campaign: Campaign, name: str, job: Job) -> None:
    """Returns once every run has a record. The runs of a dead rank are stored as failed."""
    notes = {node: _note(campaign, name, node) for node in job.ranks}
    for note in notes.values():
        rank_state.write(note, Ending.NEVER_STARTED)
    (given_up := _given_up(campaign, name)).write_text("")
    rank = [sys.executable, "-P", "-m", __name__, str(campaign.folder.absolute()), name]
    words, environment = Launcher(job.launcher, job.ranks).command(1, os.environ)
    log.info("%s", shlex.join(words))
    with contained([*words, *rank], env=environment, stderr=subprocess.PIPE) as ranks:
        kill_timer = Timer(_GRACE_S, ranks.kill)
        kill_timer.daemon = True
        for line in ranks.stderr or ():
            log.info("%s", line.decode(errors="replace").rstrip())
            if kill_timer.ident is None and given_up.read_text():
                kill_timer.start()
        ending = f"{words[0]} {describe_exit(ranks.wait())}"
    missing = list(job_tracking.unmade(campaign, job.tasks))
    if missing:  # if Slurm is ending the job, no rank is at fault, and the signal is on its way
        time.sleep(1)
    culprits, reason = rank_state.blame(notes)
    if missing and len(culprits) in (0, len(notes)):  # no single node is to blame
        raise HeatsoakError(f"{reason or ending}; see {campaign.job_path(name, '.log')}")
    for task in missing:
        node = task.point.node
        status: Status = "failed" if node in culprits else "not_measured"
        job_files.store(campaign, name, job_tracking.lost(task, node, status, reason), node)


def _note(campaign: Campaign, name: str, node: str) -> Path:
    return campaign.job_path(name, f".{node}.rank")


def _given_up(campaign: Campaign, name: str) -> Path:
    """Empty until a rank cannot go on. That rank then prints why, which wakes `launch`."""
    return campaign.job_path(name, ".given-up")


def main(folder: str, name: str) -> None:
    logging.basicConfig(format=f"{hostname()}: %(message)s")
    logging.getLogger("heatsoak").setLevel(logging.INFO)
    campaign = Campaign(Path(folder))
    note = partial(rank_state.write, _note(campaign, name, hostname()))

    def terminated(number: int, frame: object) -> None:
        note(Ending.TERMINATED)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def give_up(reason: str) -> NoReturn:
        _given_up(campaign, name).write_text(hostname())
        raise SystemExit(f"giving up: {reason}")

    note(Ending.STUCK_JOINING)
    try:
        job = job_files.load(campaign, name)
        with joined(len(job.ranks)) as ranks:
            signal.signal(signal.SIGTERM, terminated)
            note(Ending.DIED)
            _measure(campaign, name, job, ranks)
            note(Ending.LOST_TOUCH if ranks.lost else Ending.FINISHED, ranks.lost)
    except (HeatsoakError, OSError) as error:
        note(Ending.LOST_TOUCH if isinstance(error, RankLost) else Ending.STOPPED, str(error))
        give_up(f"{hostname()}: {error}")
    if ranks.lost:
        give_up(ranks.lost)


def _measure(campaign: Campaign, name: str, job: Job, ranks: Ranks) -> None:
    if sorted(placed := [place.name for place in ranks.placements]) != sorted(job.ranks):
        raise HeatsoakError(f"{job.launcher} put the ranks on {placed}, not one on each node")
    tasks = [task for task in job.tasks if task.point.node == hostname()]
    with ranks.job_runner(job.interval_s, campaign) as runner:
        ranks.steer(runner)
        agreed = job_files.agreed(campaign, tasks, ranks)
        job_files.make(campaign, name, job, agreed, runner.measure)


if __name__ == "__main__":
    main(*sys.argv[1:])
