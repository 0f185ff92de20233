"""`heatsoak compare`."""

from pathlib import Path
from typing import Annotated

import typer

from heatsoak.cli import Verbose
from heatsoak.cli.options import Better, Column, MinEffect, Output
from heatsoak.cli.output import Printer
from heatsoak.errors import HeatsoakError, parsing
from heatsoak.units import share
from heatsoak.verdicts.formats import Findings, Format


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="The earlier campaign, or a CSV file.")],
    b: Annotated[
        Path, typer.Argument(metavar="B", help="The later one. Each ratio is B divided by A.")
    ],
    csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with a row for each point and metric.")
    ] = False,
    output: Output = Format.TEXT,
    min_effect: MinEffect = None,
    drift: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="How much a host's results vary from day to day, as a standard deviation. "
            "Use 0 if B was measured directly after A. [default: 2%]",
        ),
    ] = None,
    history: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Learn each device's drift from these earlier campaigns. PATH is a folder of "
            "campaigns, a campaign or a CSV file. May be repeated.",
        ),
    ] = None,
    better: Better = None,
    column: Column = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write comparison.html and its plot to this folder."),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Compare two campaigns.

    The exit status is 1 if a result or a device is worse in B, or is missing from B.
    """
    from heatsoak.config.acceptance import Accept
    from heatsoak.report import coverage
    from heatsoak.verdicts import entries, inputs
    from heatsoak.verdicts.compare import terminal
    from heatsoak.verdicts.compare.comparison import compare
    from heatsoak.verdicts.compare.significance import DRIFT
    from heatsoak.verdicts.history import campaigns, series
    from heatsoak.verdicts.results import directions_taken

    printer = Printer(output, csv)
    with parsing("--min-effect"):
        effect = share(min_effect or inputs.settings(b, "accept", Accept).min_effect)
    with parsing("--drift"):
        between_days = share(drift or DRIFT)
    before, itself = inputs.load(a, better, column), a.resolve() == b.resolve()
    after = before if itself else inputs.load(b, better, column)
    past = campaigns.without(after, campaigns.read(history, better, column)) if history else []
    found = compare(before, after, effect, between_days, series.drifts(past, effect, between_days))
    if history and not found.learned:
        raise HeatsoakError("--history: no compared device has results in three of its campaigns")
    # A warning, or a wrong result that a retry replaced, changes what a ratio means.
    doubts = [
        f"In {path}: {doubt}"
        for path, tables in ((a, before), (b, after))
        if path.is_dir()
        for doubt in coverage.doubts(tables)
    ]
    doubts += [f"{b} was compared with itself."] if itself else []
    assumed = [] if b.is_dir() else directions_taken(after.measurements)

    notes = [*terminal.notes(found), *doubts, *assumed]
    if not found.comparable:
        printer.say([*notes, found.headline()])
        raise HeatsoakError(f"{a} and {b} have no measured point in common")

    def findings() -> Findings:
        checked = list(entries.of_comparison(found))
        return Findings("compare", found.clean, found.headline(), checked, notes)

    last = [found.headline()]
    if out:  # first, since an error must leave standard output empty
        from heatsoak.host import lock
        from heatsoak.report import forest

        with lock.turn(measuring=False):
            path = forest.write(found, f"{b.resolve().name} against {a.resolve().name}", out)
        last.append(f"Report: {path}")
    printer.data(lambda: found.points, findings)
    printer.say([*(terminal.forest(found) if printer.for_people else ()), *notes, *last])
    raise typer.Exit(0 if found.clean else 1)
