"""`heatsoak history`."""

from pathlib import Path
from typing import Annotated

import typer

from heatsoak.cli import Verbose
from heatsoak.cli.options import Better, Column, MinEffect, Output
from heatsoak.cli.output import Printer
from heatsoak.errors import parsing
from heatsoak.units import share
from heatsoak.verdicts.formats import Format


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH", help="Campaigns, folders of campaigns, or CSV files."),
    ],
    csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with a row for each device, point and metric.")
    ] = False,
    output: Output = Format.TEXT,
    min_effect: MinEffect = None,
    drift: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="How much results vary between campaigns, as a standard deviation. It is used "
            "until there are enough campaigns to measure it. [default: 2%]",
        ),
    ] = None,
    better: Better = None,
    column: Column = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write history.html and its plots to this folder."),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Show which devices have changed, and since when.

    The exit status is 1 if a device is worse in the last campaign, or was not measured in it.
    """
    from heatsoak.config.acceptance import Accept
    from heatsoak.verdicts import inputs
    from heatsoak.verdicts.compare.significance import DRIFT
    from heatsoak.verdicts.history import campaigns, text, trends

    printer = Printer(output, csv)
    with parsing("--drift"):
        assumed = share(drift or DRIFT)
    given = campaigns.read(paths, better, column)
    with parsing("--min-effect"):
        stored = inputs.settings(given[-1].path, "accept", Accept)
        effect = share(min_effect or stored.min_effect)
    found = trends.judge(given, effect, assumed)

    last = [*found.events, found.headline()]
    if out:  # first, since an error must leave standard output empty
        from heatsoak.host import lock
        from heatsoak.report import history

        with lock.turn(measuring=False):
            last.append(f"Report: {history.write(found, out)}")
    printer.data(lambda: found.rows, lambda: text.findings(found))
    printer.say([*(text.lines(found) if printer.for_people else ()), *last])
    raise typer.Exit(0 if found.clean else 1)
