"""What a workload tells the rest of heatsoak about itself.

Records store it, so no other code names a workload, and a campaign opens without the plug-in that
made it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from heatsoak.store.outcomes import Better

Ceiling = Literal["arithmetic", "memory", "copy", "link"]
"""`copy` is half of the memory's peak, for bytes that are read and written but count once."""
RoutePart = Literal["numa", "gpu", "distance"]
"""The NUMA node that a GPU works with, one GPU of a pair, or the distance to that node."""
LINK_SHARE = "link_share"
"""A load with the ceiling `link` gives this share itself, since only it knows its route."""
SOLO = "solo_"
"""Before the metric of a member of `together`, for its result when it ran alone."""
KINDS_OF_WORK = ("kernel", "op", "dtype")
"""Any workload or imported log may use these axes to say which work it did, such as triad in fp64.
A headline states them even where they do not vary, and their values need no axis name."""


@dataclass(frozen=True)
class Sizes:
    """Values of the axis `size`."""

    least: int = 1
    multiple_of: int = 1

    def __contains__(self, size: int) -> bool:
        return size >= self.least and size % self.multiple_of == 0

    def __str__(self) -> str:
        multiple = f" that is a multiple of {self.multiple_of}" if self.multiple_of > 1 else ""
        return f"a size of {self.least} or more{multiple}"


@dataclass(frozen=True)
class Metric:
    unit: str
    better: Better | None = "higher"
    """None if it is never judged."""
    ceiling: Ceiling | None = None
    """The peak of the device that this metric can come close to."""
    note: str = ""
    """What must be said beside its value, such as 'within up phases'."""
    near_ceiling: Sizes | None = None
    """The sizes at which a sound GPU comes so close to the ceiling that it can be judged by it."""
    restates: bool = False
    """It follows from other results, so it is judged only by a floor of its own."""
    resolution: float = 0.0
    """The step to which it is rounded. Results that are one step apart may really be equal."""


@dataclass(frozen=True)
class Axis:
    unit: str = ""
    """'s' or 'B', if it counts seconds or bytes."""
    meaning: str = ""
    """For a plot's label, such as 'order of the matrices'."""
    condition: bool = False
    """Whether it is a setting or a variable under which the same work is done."""
    route: RoutePart | None = None
    """What its number says of the way that a GPU's data takes. Only like routes are peers."""


@dataclass(frozen=True)
class Declaration:
    metrics: dict[str, Metric] = field(default_factory=dict)
    """Each rate that its loads give work for, and any other figure of its own."""
    axes: dict[str, Axis] = field(default_factory=dict)
    methods: str = ""
    """Its sentence for the report's Methods."""
    tests_hardware: bool = True
    """Whether its results, and its failures, say something about a device."""
    stepped: bool = True
    """Whether heatsoak times and checks its steps. A user's program and an imported log are not
    stepped: their axes may mean anything, and their time is not known beforehand."""
    pulsed: bool = False
    """Whether it works and rests on a schedule, so that every power reading matters."""


UNDECLARED = Declaration(stepped=False)
"""For a record of which nothing is known, such as one that a plug-in imported."""


def joined(members: Sequence[Declaration]) -> Declaration:
    """For workloads that run at once. What they disagree on is left unsaid, but a rate keeps the
    unit of the stepped load that gives it."""
    metrics: dict[str, Metric] = {}
    axes: dict[str, Axis] = {}
    for member in sorted(members, key=lambda each: not each.stepped):
        for name, metric in member.metrics.items():
            if (first := metrics.setdefault(name, metric)) != metric:
                metrics[name] = Metric(first.unit, first.better)
        for name, axis in member.axes.items():
            if axes.setdefault(name, axis) != axis:
                axes[name] = Axis()
    # Members may share a device, so none of them has to come close to its ceiling.
    metrics = {name: replace(metric, near_ceiling=None) for name, metric in metrics.items()}
    solo = {SOLO + name: metric for name, metric in metrics.items()}
    sentences = [each.methods for each in members if each.methods]
    sentences.append("Workloads that ran together had a common start, and shared no core.")
    return Declaration(
        metrics | solo | {"slowdown": Metric("1", "lower")},
        axes,
        " ".join(dict.fromkeys(sentences)),
        tests_hardware=any(each.tests_hardware for each in members),
        stepped=any(each.stepped for each in members),
        pulsed=any(each.pulsed for each in members),
    )
