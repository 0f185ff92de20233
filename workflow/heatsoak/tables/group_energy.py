"""The energy of a run that spans nodes: the sum of each node's total over the same time."""

from collections import Counter
from dataclasses import replace

from heatsoak.store.outcomes import Phase
from heatsoak.store.records import Record
from heatsoak.tables.energy import TOTAL, DomainEnergy, RunEnergy, add_up


class GroupEnergy(RunEnergy):
    """Its domains are its nodes."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._nodes = [(node, RunEnergy(node)) for node in record.nodes]

    def by_phase(self) -> list[DomainEnergy]:
        phases = (phase for phase in self._record.phases if phase.end > phase.start)
        return [row for phase in phases for row in (*self._by_node(phase), self.total(phase))]

    def total(self, phase: Phase) -> DomainEnergy:
        rows = self._by_node(phase)
        if lacking := [row for row in rows if row.energy is None]:
            more = f" (and {len(lacking) - 1} more node(s))" if lacking[1:] else ""
            return _unknown(phase, f"{lacking[0].domain}{more}: {lacking[0].reason}")
        # Otherwise a node with one sensor fewer would quietly lower the sum.
        covered = [sorted(meters.counted_parts()) for _, meters in self._nodes]
        if odd := next((n for n, parts in enumerate(covered) if parts != covered[0]), 0):
            first, other = (f"{_listed(covered[n])} on {rows[n].domain}" for n in (0, odd))
            return _unknown(phase, f"the nodes' sensors cover different parts: {first}; {other}")
        scope = f"{_listed(covered[0])} on each of {len(rows)} nodes"
        return replace(add_up(phase, rows), scope=scope)

    def _by_node(self, phase: Phase) -> list[DomainEnergy]:
        rows = []
        for node, meters in self._nodes:
            assert node.started
            assert self._record.started
            later_s = (self._record.started - node.started).total_seconds()
            row = meters.total(Phase(phase.name, phase.start + later_s, phase.end + later_s))
            rows.append(
                replace(row, start=phase.start, end=phase.end, domain=node.host, in_total=True)
            )
        return rows


def of(record: Record) -> RunEnergy | None:
    """None if nothing was sampled."""
    if record.nodes:
        return GroupEnergy(record)
    return RunEnergy(record) if record.trace.channels else None


def _unknown(phase: Phase, reason: str) -> DomainEnergy:
    return DomainEnergy(phase.name, phase.start, phase.end, TOTAL, reason=reason)


def _listed(parts: list[str]) -> str:
    return " + ".join(
        f"{count} {part}" if count > 1 else part for part, count in Counter(parts).items()
    )
