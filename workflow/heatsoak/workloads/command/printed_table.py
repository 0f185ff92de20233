"""The table of results that a program prints, and how it is read."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from heatsoak.store.declaration import Axis, Metric
from heatsoak.store.outcomes import Figure, Scalar

LABEL = re.compile(r"^(?:\[[\w.@-]{1,99},(\d+)\]<std(?:out|err)>:| *([\w.-]{1,64}): )", re.M)
"""What `mpirun --tag-output` puts before each line, with the rank; or what `srun --label`, pdsh and
clush do, with the task or the host."""


@dataclass
class Row:
    figures: list[Figure]
    """The main figure first."""
    columns: dict[str, Scalar] = field(default_factory=dict)
    """What tells it from the other rows, such as its size."""
    failure: str = ""
    """The program's own verdict. Empty for a pass."""
    wrong_values: int = 0
    warnings: list[str] = field(default_factory=list)
    hosts: tuple[str, ...] = ()
    """Where it ran, if the program says."""
    model: str = ""
    """Of the GPUs that it ran on, if the program says."""
    is_unnamed: bool = False
    """The output does not say which of the program's tests it is, or among how many ranks."""

    def mark_wrong(self, reason: str, count: int = 1) -> None:
        self.failure, self.wrong_values = f"wrong result: {reason}", count


@dataclass(frozen=True)
class Reader:
    read: Callable[[str], list[Row]]
    """Raises if the output has no table, or one that is cut off."""
    metrics: dict[str, Metric]
    axes: dict[str, Axis] = field(default_factory=dict)


def unlabelled(text: str) -> str:
    return LABEL.sub("", text)


def figure(metrics: Mapping[str, Metric], name: str, printed: str, scale: str) -> Figure:
    """A printed number in base units. A program prints 0 for what is too small for its digits."""
    value = float(Decimal(printed) * Decimal(scale))
    note = "" if value else f"the program printed {printed}"
    return Figure(name, value or None, metrics[name].unit, metrics[name].better, note)
