"""`heatsoak report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from heatsoak.cli import Verbose


class Format(StrEnum):
    svg = "svg"
    pdf = "pdf"


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A campaign's folder.")],
    formats: Annotated[
        list[Format] | None,
        typer.Option("--format", case_sensitive=False, help="Also save each plot in this format."),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Build a campaign's tables, plots and report again.

    It reads only the stored records, so it works on any machine.
    """
    from heatsoak.host import lock
    from heatsoak.report.build import build
    from heatsoak.store.campaign import Campaign
    from heatsoak.verdicts import stored_rules

    stored_rules.read(folder)  # raises an error if the floors were edited since the plan
    campaign = Campaign(folder)
    with lock.turn(measuring=False):
        print(build(campaign, [each.value for each in formats or []]))
    print(f"Report: {campaign.report}")
