"""`heatsoak import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from heatsoak.cli import Verbose


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The campaign to make or add to.")],
    host: Annotated[
        str, typer.Option(help="The host of files that name none. Without it, each file's name.")
    ] = "",
    verbose: Verbose = False,
) -> None:
    """Make a campaign of outputs of likwid, node-burn, Comm|Scope, STREAM, OSU, nccl-tests, HPL
    and plug-ins' formats."""
    from heatsoak.compat import importers
    from heatsoak.config.plugins import load_project_plugins
    from heatsoak.store.campaign import Campaign

    load_project_plugins()
    campaign = Campaign(out)
    added = importers.add(campaign, files, host)

    from heatsoak.report.build import build
    from heatsoak.tables import display

    for outcome in (x for record in added for x in record.outcomes if x.status != "ok"):
        problem = f"{outcome.details['file']}: {outcome.status}: {outcome.reason}"
        print(display.one_line(problem, 400), file=sys.stderr)
    runs = display.plural(len(added), "run")
    added.clear()  # the report reads them back, and need not hold them twice
    build(campaign)
    print(f"Imported {runs}. Report: {campaign.report}")
