"""Where each GPU was in each campaign: which moved, and which took another's place."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from heatsoak.tables import display

Device = tuple[str, str]
"""See `DeviceRepeats.device`."""


class Sighting(NamedTuple):
    device: Device
    campaign: int
    host: str
    name: str


class Whereabouts:
    def __init__(self, results: pd.DataFrame, last: int) -> None:
        """From the results of all campaigns in order, of which `last` is the newest."""
        columns = ["device", "campaign", "host", "device_name"]
        seen = defaultdict(list)
        for each in map(
            Sighting._make, display.tuples(results.drop_duplicates(columns[:2]), columns)
        ):
            if not each.device[0]:  # only a UUID names the hardware itself
                seen[each.device].append(each)
        self.moves = [
            (was, now)
            for own in seen.values()
            for was, now in pairwise(own)
            if was.host != now.host
        ]
        arrivals = defaultdict(list)
        for each in [*(own[0] for own in seen.values()), *(now for _, now in self.moves)]:
            arrivals[each.host].append(each)
        left = [own[-1] for own in seen.values() if own[-1].campaign < last]
        left += [was for was, _ in self.moves]
        pairs = [(x, new) for x in left for new in arrivals[x.host] if new.campaign > x.campaign]
        # Slots are numbered anew when a GPU drops out, so time says more than the name.
        pairs.sort(key=lambda x: (x[1].campaign - x[0].campaign, x[0].name != x[1].name))
        self.successors: dict[Device, Sighting] = {}
        """For a GPU that is gone, the one that took its place on its last host."""
        paired: set[tuple[str, Sighting]] = set()
        for old, new in pairs:
            if paired.isdisjoint(both := {("left", old), ("came", new)}):
                paired |= both
                if old is seen[old.device][-1]:
                    self.successors[old.device] = new
