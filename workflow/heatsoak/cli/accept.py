"""`heatsoak accept`."""

from pathlib import Path
from typing import Annotated

import typer

from heatsoak.cli import Verbose
from heatsoak.cli.options import Better, Column, Output
from heatsoak.cli.output import Printer
from heatsoak.errors import parsing
from heatsoak.verdicts.formats import Findings, Format


def command(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="PATH",
            help="A campaign's folder, or a CSV file with the columns host, device_id, "
            "metric and value.",
        ),
    ],
    csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with a row for each device and metric.")
    ] = False,
    output: Output = Format.TEXT,
    floor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BOUND",
            help="Add a limit to those of the config, such as 'flops>=50T' or 'time<=10ms'. "
            "May be repeated.",
        ),
    ] = None,
    better: Better = None,
    column: Column = None,
    verbose: Verbose = False,
) -> None:
    """Give each device a verdict.

    The exit status is 0 if every device passes or is only suspect. Otherwise it is 1.
    """
    from heatsoak.config.acceptance import Floor
    from heatsoak.report import coverage
    from heatsoak.tables import host_settings
    from heatsoak.verdicts import entries, inputs, stored_rules
    from heatsoak.verdicts.accept import verdict_text
    from heatsoak.verdicts.accept.findings import Action
    from heatsoak.verdicts.accept.judge import judge
    from heatsoak.verdicts.csv import campaign_table
    from heatsoak.verdicts.results import directions_taken

    printer = Printer(output, csv)
    rules = stored_rules.read(path)
    with parsing("--floor"):
        floors = [*rules.floors, *map(Floor.from_text, floor or [])]
    tables = inputs.load(path, better, column)
    verdicts = judge(tables, rules.model_copy(update={"floors": floors}))

    notes = verdict_text.notes(verdicts)
    if path.is_dir():
        aside = (tables.runs["status"] == "skipped") | ~tables.runs["tests_hardware"]
        notes += [line for _, line in coverage.reasons(tables.runs[aside])]
        notes += [*host_settings.mixed(tables.devices), *coverage.doubts(tables)]
        notes += coverage.still_measuring(tables)
    else:
        if verdicts.accepted and "main" in tables.results:  # only a campaign's own table has it
            campaign_table.check_pass(path, verdicts.devices)
        notes += directions_taken(tables.measurements)
    summary = verdict_text.counts(verdicts) or [verdict_text.nothing_judged(tables.runs)]
    summary += verdict_text.host_lists(verdicts).values()

    def findings() -> Findings:
        checked = list(entries.of_verdicts(verdicts))
        return Findings("accept", verdicts.accepted, " ".join(summary), checked, notes)

    printer.data(lambda: verdicts.rows, findings)
    for action in Action if printer.for_people else ():
        printer.say(sentence.text for sentence in verdict_text.findings(verdicts, action))
    printer.say([*notes, *summary])
    raise typer.Exit(0 if verdicts.accepted else 1)
