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
        help="Which way a metric of a CSV file is better. May be repeated.",
    ),
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="A CSV file's own name for a column, as in host=node. value=perf makes the column "
        "perf a metric, and ignore=note leaves a column out. May be repeated.",
    ),
]
MaxTemperature = Annotated[
    float | None, typer.Option(metavar="°C", help="End the load and fail above it.")
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep the samples, tables and report.")
]
Output = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="For people or for programs.")
]
MinEffect = Annotated[
    str | None, typer.Option(metavar="SHARE", help="The smallest change that counts. [default: 2%]")
]
