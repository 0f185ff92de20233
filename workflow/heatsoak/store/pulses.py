"""A pulse train's edges, as an outcome stores them."""

from dataclasses import dataclass
from typing import Self

from heatsoak.store.outcomes import Outcome


@dataclass(frozen=True)
class Edges:
    count: int
    """Of the whole train. A very long one keeps only its first edges in the lists."""
    first_monotonic_s: float
    """The `time.monotonic()` that the lists count from."""
    scheduled_s: list[float]
    achieved_s: list[float]
    levels: list[float]
    """The share of the full load after each edge."""

    @classmethod
    def of(cls, outcome: Outcome) -> Self | None:
        """None unless it is the result of a pulse train."""
        series = outcome.series
        if "scheduled_edges" not in series:
            return None
        return cls(
            outcome.edges or 0,
            outcome.first_edge_monotonic_s or 0.0,
            series["scheduled_edges"],
            series.get("achieved_edges", []),
            series["edge_levels"],
        )

    def store(self, outcome: Outcome) -> None:
        outcome.first_edge_monotonic_s, outcome.edges = self.first_monotonic_s, self.count
        outcome.series |= {
            "scheduled_edges": self.scheduled_s,
            "achieved_edges": self.achieved_s,
            "edge_levels": self.levels,
        }

    @property
    def all_kept(self) -> bool:
        return len(self.scheduled_s) == self.count
