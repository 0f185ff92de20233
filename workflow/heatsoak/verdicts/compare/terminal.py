"""A comparison as lines for a terminal."""

import math
from collections.abc import Iterator

from heatsoak.tables import display
from heatsoak.verdicts.compare.comparison import Comparison, listed, name

_REACH = 12  # letters on each side of the forest's middle


def forest(found: Comparison) -> Iterator[str]:
    """A line for each point, with its interval drawn around a bar at no change."""
    reach = max([0.05, *(1.3 * abs(point.ratio - 1) for point in found.matched)])

    def place(ratio: float) -> int:
        return round(_REACH * (1 + min(1, max(-1, (ratio - 1) / reach))))

    for point in found.matched:
        line, interval = [" "] * (2 * _REACH + 1), "no interval"
        if not math.isnan(point.ci_low):
            low, high = place(point.ci_low), place(point.ci_high)
            line[low : high + 1] = "-" * (high + 1 - low)
            interval = f"[{point.ci_low:.3f}, {point.ci_high:.3f}]"
        line[_REACH] = "|"
        line[place(point.ratio)] = "o"
        drawn = "".join(line)
        what = name(point) + (": may be drift" if point.may_be_drift else "")
        yield f"{point.verdict:13}{point.ratio:.3f} {interval:16}{drawn} {what}"


def notes(found: Comparison) -> Iterator[str]:
    for point in found.matched:
        if point.worse_devices:
            yield f"Worse: {name(point)} on {listed(point.worse_devices)}."
    yield from (sentence for _, sentence in found.remarks())
    for each in found.unmatched:
        kind = "Finding" if each.finding else "Unmatched"
        yield f"{kind}: {each.sentence()}"
    columns = ["device", "fact", "before", "after", "hosts"]
    for device, fact, before, after, hosts in display.tuples(found.settings, columns):
        yield f"Differs: {device} {fact}: {before} -> {after} on {hosts}"
