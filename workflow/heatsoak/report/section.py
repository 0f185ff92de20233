"""The pieces that a report is made of."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from heatsoak.tables import display

UNIT_OF_ROW = "unit of row"
"""As a column's unit: each row has its own, in the column `unit`."""


@dataclass(frozen=True)
class Plot:
    name: str
    """It is saved as plots/EXPERIMENT-NAME.png."""
    figure: Figure
    caption: str


@dataclass(frozen=True)
class KeptPlot:
    """A plot that is drawn only if an earlier build has not left it at `path`, in each format."""

    name: str
    draw: Callable[[], Figure]
    caption: str
    path: Path

    @cached_property
    def figure(self) -> Figure:
        return self.draw()


@dataclass(frozen=True)
class Table:
    """Sortable and filterable on the page, which shows its first rows: put the worst first."""

    caption: str
    rows: pd.DataFrame
    units: Mapping[str, str] = field(default_factory=dict)
    """By column, as `display.quantity` takes them, or 'exact', or `UNIT_OF_ROW`."""


@dataclass(frozen=True)
class Headline:
    """One of the few results on the first screen and in the terminal."""

    experiment: str
    what: str
    """Such as 'memory bandwidth, triad, fp64'."""
    device: str
    value: float
    unit: str
    share: float = math.nan
    """Of the device's peak."""

    @property
    def result(self) -> str:
        return display.quantity(self.value, self.unit)

    @property
    def of_peak(self) -> str:
        if not self.share > 0:
            return ""
        peak = display.quantity(self.value / self.share, self.unit)
        return f"{display.percent(self.share)} of {peak} peak"


@dataclass
class Section:
    sentences: list[str] = field(default_factory=list)
    """Shown under the experiment's first plot."""
    findings: list[str] = field(default_factory=list)
    """Sentences that belong at the top of the report."""
    plots: list[Plot] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    files: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Saved as tables/NAME.csv and .parquet, over all experiments, with an `experiment` column."""
    headlines: list[Headline] = field(default_factory=list)
    """If there are none, the best result of each model of device is taken."""
    notes: list[str] = field(default_factory=list)
    """Small print after the tables, such as what could not be measured."""
    replaces_plot: bool = False
    """Whether `plots` stand in for the default plot of results against size."""
