"""The result lines of `heatsoak pulse`, which stands in for GPUPowerTest."""

from collections.abc import Iterator

from heatsoak.store.pulses import Edges
from heatsoak.store.records import Record
from heatsoak.units import show


def lines(record: Record) -> Iterator[str]:
    from heatsoak.tables import energy

    for outcome in (each for each in record.outcomes if each.status == "ok"):
        edges = Edges.of(outcome)
        assert edges
        figures = [*outcome.figures, *energy.figures(record, outcome)]
        shown = {x.metric: show(x.value, x.unit) for x in figures if x.value is not None}
        parts = [
            f"{edges.count} edges",
            f"99% within {shown['edge_error']}",
            f"worst {shown['worst_edge_error']}",
            f"{shown['flops']} when up",
        ]
        if (card := energy.of_card(record, outcome)) and card.peak_power:
            shown["peak_power"] = show(card.peak_power, "W")
        if "peak_power" in shown:
            parts.append(f"peak {shown['peak_power']}{energy.beyond(record, outcome)}")
        if outcome.skew_s:
            parts.append(f"skew {show(outcome.skew_s, 's')} over {outcome.ranks} ranks")
        yield f"{record.host}:{outcome.device} {', '.join(parts)}"
