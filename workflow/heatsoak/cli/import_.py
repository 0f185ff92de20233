"""`heatsoak import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from heatsoak.cli import Verbose


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="The outputs to read.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The campaign's folder. It may already exist.")
    ],
    host: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The host, for files that name none. The default is the file's name.",
        ),
    ] = "",
    verbose: Verbose = False,
) -> None:
    """Make a campaign from the outputs of other tools.

    It reads likwid, node-burn, Comm|Scope, STREAM, OSU, nccl-tests and HPL. Plug-ins can add
    other formats.
    """
    from heatsoak.compat import importers
    from heatsoak.config.plugins import load_project_plugins
    from heatsoak.store.campaign import Campaign

    load_project_plugins()
    campaign = Campaign(out)
    added = importers.add(campaign, files, host)

    from heatsoak.report.build import build
    from heatsoak.tables import display

    for outcome in (x for record in added for x in record.outcomes if x.status != "ok"):
        problem = f"{outcome.file}: {outcome.status}: {outcome.reason}"
        print(display.one_line(problem, 400), file=sys.stderr)
    runs = display.plural(len(added), "run")
    added.clear()  # the report reads them back, and need not hold them twice
    build(campaign)
    print(f"Imported {runs}. Report: {campaign.report}")
