"""Who sends to whom, and which pairs are measured again. Nodes are numbers from 0."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median

Route = tuple[int, int]
"""A sender and a receiver."""

RETESTS_PER_NODE = 3
"""As a sender, and again as a receiver. A few retests show whether a whole row is slow."""
_OVER_MEDIAN, _OVER_FAST = 1.02, 1.05
"""A pair is slow if it takes this many times the median, or the time of the fastest quarter.
Half of all pairs may be slow."""


def round_count(nodes: int, most: int | None) -> int:
    """With an odd number of nodes, one rests in each round."""
    whole = nodes if nodes % 2 else nodes - 1
    return min(whole, most or whole)


def rounds(nodes: int, most: int | None = None) -> Iterator[list[Route]]:
    """Each pair meets once, and no node plays twice in a round. `most` picks random rounds."""
    whole = round_count(nodes, None)
    seats = list(range(nodes))
    if round_count(nodes, most) < whole:
        random.shuffle(seats)  # or neighbours in a rack would meet neighbours
    for number in range(round_count(nodes, most)):
        pairs = [((number + x) % whole, (number - x) % whole) for x in range(1, whole // 2 + 1)]
        if whole < nodes:
            pairs.append((number, whole))
        yield [(seats[first], seats[second]) for first, second in pairs]


def retests(seconds: Mapping[Route, float]) -> list[Route]:
    """The slow routes, slowest first, given the time that each took for the same work."""
    if not seconds:
        return []
    times = sorted(seconds.values())
    limit = min(_OVER_MEDIAN * median(times), _OVER_FAST * times[len(times) // 4])
    slow = [route for route, value in seconds.items() if value > limit]
    sent, received = Counter[int](), Counter[int]()
    chosen = []
    for sender, receiver in sorted(slow, key=lambda route: -seconds[route]):
        if max(sent[sender], received[receiver]) < RETESTS_PER_NODE:
            chosen.append((sender, receiver))
            sent[sender] += 1
            received[receiver] += 1
    return chosen
