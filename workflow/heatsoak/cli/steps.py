"""What the rules run: `python -m heatsoak.cli.steps STEP CAMPAIGN LOG [ARGUMENT...]`."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from threading import Thread

from heatsoak.cli import collect_garbage_rarely
from heatsoak.errors import HeatsoakError
from heatsoak.host import conda, lock
from heatsoak.host.thread_limits import THREAD_LIMITS
from heatsoak.pipeline.job_log import stderr_handler
from heatsoak.pipeline.reporting import check, find, report
from heatsoak.pipeline.resources import restore_allocation
from heatsoak.pipeline.signals import on_signals
from heatsoak.store.campaign import Campaign

log = logging.getLogger("heatsoak")


def measure(campaign: Campaign, job: str) -> None:
    from heatsoak.measure.job import run

    restore_allocation()
    run(campaign, job)

    with lock.turn(measuring=False):
        from heatsoak.tables import job_tables

        job_tables.write(campaign, job)


def make_conda_environment(campaign: Campaign, file: str, marker: str) -> None:
    conda.create(file, Path(marker).parent)


_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _stop(number: int, frame: object) -> None:
    on_signals(lambda *_: None, *_STOPPING)  # a second one must not cut the clean-up short
    raise SystemExit(f"it received {signal.Signals(number).name}")


def _end_with_parent(parent: int) -> None:
    """A Snakemake that is killed outright cannot stop its job, so the job looks out for that."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def main(step: str, folder: str, log_file: str, *arguments: str) -> None:
    collect_garbage_rarely()
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))  # loads start their own threads
    logging.raiseExceptions = False  # the disk may be full
    handlers = [stderr_handler(), logging.FileHandler(log_file)]
    logging.basicConfig(format="%(message)s", handlers=handlers)
    log.setLevel(logging.INFO)
    on_signals(_stop, *_STOPPING)
    # The rule's shell knows the parent, which may have died while this process was starting.
    parent = int(os.environ.pop("HEATSOAK_PARENT", os.getppid()))
    Thread(target=_end_with_parent, args=[parent], daemon=True).start()
    steps: dict[str, Callable[..., None]] = {
        "measure": measure,
        "report": report,
        "check": check,
        "find": find,
        "conda": make_conda_environment,
    }
    try:
        steps[step](Campaign(Path(folder)), *arguments)
    except (HeatsoakError, OSError, SystemExit) as error:  # the last is from `_stop`
        log.error("%s", error)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
