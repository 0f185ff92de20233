"""What the library and `heatsoak sample` share: their options."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import TypedDict

from heatsoak import units
from heatsoak.errors import HeatsoakError, parsing, suggest
from heatsoak.host import own_rank
from heatsoak.sampling.sensors.quantities import CATEGORIES

Words = str | Iterable[str] | None
Duration = str | float | timedelta
SHORTEST_S, LONGEST_S = 0.001, 3600.0


class RecorderOptions(TypedDict):
    interval_s: float
    idle_s: float
    devices: list[str] | None
    categories: list[str]


def recorder_options(
    interval: Duration, devices: Words, categories: Words, idle: Duration
) -> RecorderOptions:
    """A Recorder's arguments from what a user typed."""
    chosen = [word.lower() for word in _words("categories", categories) or ["all"]]
    for word in set(chosen) - {"all", *CATEGORIES}:
        raise HeatsoakError(f"there is no category '{word}'; {suggest(word, CATEGORIES)}")
    named = [_device(word) for word in _words("devices", devices)]
    # One rank stands for all on its node, whichever GPU it was given itself.
    default_devices = ["node"] if own_rank.under_launcher() else None
    return {
        "interval_s": _seconds("interval", interval, SHORTEST_S),
        "idle_s": _seconds("idle", idle, 0.0),
        "devices": named or default_devices,
        "categories": list(CATEGORIES) if "all" in chosen else chosen,
    }


def _words(name: str, given: Words) -> list[str]:
    items = [given] if isinstance(given, str) else given or []
    words = [word for item in items for word in re.findall(r"[^,\s]+", str(item))]
    if given is not None and not words:
        raise HeatsoakError(f"{name} is empty, so there would be nothing to sample")
    return words


def _device(word: str) -> str:
    word = word.lower()
    return "node" if word == "all" else re.sub("^(gpu|mig)-", lambda m: m[0].upper(), word)


def _seconds(name: str, given: Duration, least_s: float) -> float:
    with parsing(name):
        seconds = given.total_seconds() if isinstance(given, timedelta) else units.seconds(given)
    if not least_s <= seconds <= LONGEST_S:
        raise HeatsoakError(
            f"{name} must be between {units.show_seconds(least_s)} and 1 h, not {given}"
        )
    return seconds
