"""Printing what a command that judges has found."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from heatsoak.errors import HeatsoakError
from heatsoak.verdicts.formats import Findings, Format

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Printer:
    """Standard output gets the sentences, or else only what a program is to read."""

    output: Format
    csv: bool = False

    def __post_init__(self) -> None:
        if self.csv and self.output is not Format.TEXT:
            raise HeatsoakError(f"give either --csv or --format {self.output}")

    @property
    def for_people(self) -> bool:
        return self.output is Format.TEXT and not self.csv

    def data(self, table: "Callable[[], pd.DataFrame]", findings: Callable[[], Findings]) -> None:
        """Only the one that is asked for is made."""
        from heatsoak.tables import export

        if self.csv:
            export.write_csv(table(), sys.stdout)
        elif self.output is not Format.TEXT:
            print(findings().text(self.output))

    def say(self, lines: Iterable[str]) -> None:
        from heatsoak.tables import display

        for line in lines:
            print(display.printable(line), file=sys.stdout if self.for_people else sys.stderr)
