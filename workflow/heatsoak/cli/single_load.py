"""Runs the load of `burn` or `pulse`, alone or as one rank, and shows its progress."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from heatsoak.cli.local_session import session
from heatsoak.devices import gpus
from heatsoak.host import own_rank
from heatsoak.measure import messages, ranks
from heatsoak.measure.runner import Runner
from heatsoak.store.records import Record
from heatsoak.units import seconds, show

log = logging.getLogger(__name__)
_GRACE_S = 2
"""Once a rank is lost, the time for the others to store their records and say why."""


def gpu(index: str | None) -> str:
    """The GPU that `-i` names. By default GPU 0, or the local rank's if it sees several."""
    if index:
        return "gpu" if index.lower() == "all" else f"gpu:{index}"
    masked = [mask.split(",") for mask in gpus.masks().values() if mask]
    visible = min(masked, key=len) if masked else gpus.attached()
    return f"gpu:{own_rank.local_rank() if own_rank.rank_count() > 1 and len(visible) > 1 else 0}"


def run(
    name: str,
    entry: dict[str, Any],
    out: Path | None,
    result_lines: Callable[[Record], Iterable[str]],
    *,
    in_phase: bool = False,
    quiet: bool = False,
) -> None:
    """Ranks start together if MPI works. With `in_phase` or `out`, it is an error if not."""
    count = own_rank.rank_count()
    together = count > 1 and bool(in_phase or out or not ranks.obstacle())
    if count > 1 and not together:
        log.debug("each rank begins by itself: %s", ranks.obstacle())
    with (
        _joined(count) if together else nullcontext() as group,
        session(out, report=not (group and group.rank)) as current,
    ):
        if group:
            group.steer(current.runner, own_ids=True)
        watched = sys.stderr.isatty() and not quiet
        with _progress_bars(current.runner, entry["duration"]) if watched else nullcontext():
            records = list(current.measure({name: entry | {"warmup": 0}}))
        for record in records:
            # One write, so that the lines of different ranks do not mix.
            print("".join(f"{line}\n" for line in result_lines(record)), end="", flush=True)
            for outcome in () if quiet else record.outcomes:
                for warning in outcome.warnings:
                    log.warning("%s:%s %s", record.host, outcome.device, warning)
        if group and not group.lost:
            group.gather()  # so that the report has every rank's record


@contextmanager
def _joined(count: int) -> Iterator[ranks.Ranks]:
    with ranks.joined(count) as group:
        try:
            yield group
        finally:
            if group.lost:  # mpirun ends every rank once one exits
                time.sleep(_GRACE_S)


@contextmanager
def _progress_bars(runner: Runner, duration: str) -> Iterator[None]:
    """A bar for each device, with its rate, power and temperature."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    state = TextColumn("{task.fields[state]}")
    bars = Progress(
        *columns, state, console=Console(stderr=True), transient=True, refresh_per_second=4
    )
    tasks: dict[str, tuple[TaskID, float]] = {}
    waiting = bars.add_task("setting up", total=None, state="")

    def update(batch: messages.Progress) -> None:
        device = batch.device_id
        if device not in tasks:
            bars.update(waiting, visible=False)
            task = bars.add_task(device[:12], total=seconds(duration), state="")
            tasks[device] = task, time.monotonic()
        shown = [show(rate, unit) for rate, unit in batch.rates]
        for quantity, unit in (("power", "W"), ("temperature", "°C")):
            if (value := runner.recorder.latest(quantity).get(device)) is not None:
                shown.append(f"{value:.0f} {unit}")
        task, began = tasks[device]
        bars.update(task, completed=time.monotonic() - began, state="  ".join(shown))

    runner.on_progress = update
    with bars:
        yield
