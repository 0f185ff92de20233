"""`heatsoak sample`: any command under sampling."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from heatsoak.cli import Verbose
from heatsoak.errors import HeatsoakError

CONTEXT = {"allow_interspersed_args": False}  # the command's own options are not ours


def command(
    words: Annotated[
        list[str], typer.Argument(metavar="CMD", help="The command to run, after `--`.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    interval: Annotated[
        str, typer.Option(metavar="TIME", help="The time between two samples.")
    ] = "100ms",
    devices: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="The devices to sample: cpu, gpu, gpu:N, UUIDs or all. The default is the CPU "
            "and the visible GPUs.",
        ),
    ] = None,
    categories: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="What to sample: general, clock, power, memory, temperature, gfx, idle_state "
            "or errors.",
        ),
    ] = None,
    idle: Annotated[
        str,
        typer.Option(
            metavar="TIME", help="How long to measure the idle power first. 0 skips this."
        ),
    ] = "1s",
    verbose: Verbose = False,
) -> None:
    """Run a command, and record its energy, power and clocks.

    The command keeps its output, signals and exit status. The summary goes to standard error.
    """
    from heatsoak.host.own_rank import first_on_node
    from heatsoak.library.command import PYTHON_IGNORES, report, sample
    from heatsoak.library.options import recorder_options

    options = recorder_options(interval, devices, categories, idle)
    if not shutil.which(words[0]):
        there = os.sep in words[0] and Path(words[0]).exists()
        print(f"{words[0]}: {'not executable' if there else 'command not found'}", file=sys.stderr)
        raise typer.Exit(126 if there else 127)
    if not first_on_node():
        for number in PYTHON_IGNORES:
            signal.signal(number, signal.SIG_DFL)
        os.execvp(words[0], words)

    while os.open(os.devnull, os.O_RDWR) < 2:  # or a spool would become a closed standard stream
        pass
    record, code = sample(words, out, options)
    status = 128 - code if code < 0 else code

    from heatsoak.library import summary
    from heatsoak.store.campaign import Campaign

    _tell(*summary.lines(record))
    try:
        built = report(out)
    except (HeatsoakError, OSError) as error:
        _tell(f"the run is stored, but its report failed: {error}")
        raise typer.Exit(status or 2) from error
    later = "" if built else " (once the other runs in that folder have ended)"
    _tell(f"report: {Campaign(out).report}{later}")
    raise typer.Exit(status)


def _tell(*lines: str) -> None:
    """A reader that has left, as `head` does, must cost neither the report nor the exit status."""
    with suppress(OSError):
        os.write(2, "\n".join([*lines, ""]).encode(errors="replace"))
