"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from heatsoak.verdicts.formats import Format

Better = Annotated[
    list[str] | None,
    typer.Option(
        "--better",
        metavar="METRIC=lower|higher",
        help="For a CSV file: whether lower or higher values are better. May be repeated.",
    ),
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="For a CSV file: what a column holds. host=node reads the hosts from the column node. "
        "value=perf reads the column perf as a metric. ignore=note leaves out the column note. "
        "May be repeated.",
    ),
]
MaxTemperature = Annotated[
    float | None,
    typer.Option(metavar="°C", help="Stop the load and fail if a device gets hotter than this."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Save the samples, the tables and a report in this folder."),
]
Output = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="The output format.")
]
MinEffect = Annotated[
    str | None,
    typer.Option(metavar="SHARE", help="Ignore changes that are smaller than this. [default: 2%]"),
]
