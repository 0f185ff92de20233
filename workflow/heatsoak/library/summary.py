"""How a sampled command ended, and its energy, as lines for a terminal."""

from collections.abc import Iterator

from heatsoak.store.records import Record
from heatsoak.tables.energy import DomainEnergy, RunEnergy
from heatsoak.units import show_seconds


def lines(record: Record) -> Iterator[str]:
    outcome, trace, span_s = record.outcomes[0], record.trace, record.phases[0].end
    ending = outcome.reason if outcome.status == "failed" else "the command succeeded"
    yield f"{ending} after {show_seconds(span_s)} on {record.host}"
    if outcome.status == "not_measured":
        yield f"this run counts as not measured: {outcome.reason}"
    yield from outcome.warnings
    meters = RunEnergy(record)
    *domains, total = rows = meters.by_phase()
    if measured := [row for row in rows if row.energy is not None]:
        yield from _table(measured)
        yield from (f"  {row.domain}: {row.reason}" for row in domains if row.reason)
        yield from (f"  {row.domain}: {row.note}" for row in meters.contradicted(record.phases[0]))
    if total.energy is None:
        yield (f"  total: no energy result: {total.reason}")
    else:
        yield f"  total = {total.scope}"
    yield (
        f"  sampling: {trace.ticks} ticks, {trace.missed_ticks} missed, "
        f"{show_seconds(trace.cpu_s)} of CPU time"
    )


def _table(rows: list[DomainEnergy]) -> Iterator[str]:
    decimals = 1 if min(row.energy or 0 for row in rows) >= 10 else 3

    def joules(value: float | None) -> str:
        return "-" if value is None else f"{value:.{decimals}f} J"

    cells: list[tuple[str, ...]] = [("", "energy", "±", "above idle", "mean", "peak", "source")]
    for row in rows:
        energies = map(joules, (row.energy, row.uncertainty, row.energy_above_idle))
        powers = ("-" if w is None else f"{w:.1f} W" for w in (row.power, row.peak_power))
        cells.append((row.domain, *energies, *powers, row.source))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *figures, source in cells:
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), source])
