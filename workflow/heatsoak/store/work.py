"""What counts as the same work. Repeats, peers and comparisons all go by it.

The tables name it in the column `case`, as 'ASKED.FOUND.PROGRAM', with empty ends left off:
what the config asked for, what the node resolved (such as a route), and the program's content.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from heatsoak.store.outcomes import Scalar

Files = dict[str, str]
"""A digest of each file of a user's program, by the name that the command gives it."""


@dataclass(frozen=True)
class Work:
    workload: str
    params: dict[str, Scalar]
    """With the conditions that are axes. See `Workload.unstated` for those that are left out."""
    version: int = 1
    conditions: dict[str, Scalar] = field(default_factory=dict)
    """See `conditions`."""
    program: Files = field(default_factory=dict)

    def case(self, columns: Mapping[str, Scalar]) -> str:
        """'ASKED.FOUND', for the outcome with these columns.

        `size: auto` and `threads: all` count as asked, so a node that has lost a core keeps its
        peers. `gpu:0` and `gpu:1` ask the same of two devices.
        """
        asked = self.params | {f"#{key}": value for key, value in self.conditions.items()}
        if self.version != 1:
            asked["#version"] = self.version
        if str(asked.get("device")).startswith("gpu:"):
            asked["device"] = "one gpu"
        found = tuple(
            (key, value)
            for key, value in columns.items()
            if value != self.params.get(key) and not (key in ("size", "threads") and key in asked)
        )
        name = f"{self.workload.replace('.', '-')}-{_digest(tuple(asked.items()))}"
        return f"{name}.{_digest(found)}" if found else name


def conditions(
    *, sync: bool, cooldown_s: float, max_temperature: float | None, counters: str, profiler: str
) -> dict[str, Scalar]:
    """The conditions that are set. The counters themselves are among the parameters."""
    every: dict[str, Scalar] = {
        "sync": sync,
        "cooldown": cooldown_s,
        "max_temperature": max_temperature,
        "profiler": profiler if counters and profiler != "likwid" else None,
    }
    return {key: value for key, value in every.items() if value}


def shared_names(programs: Iterable[Files]) -> set[str]:
    """The files that every one of these runs began with. Any other is a run's own output."""
    names = [set(program) for program in programs if program]
    return set.intersection(*names) if names else set()


def with_program(case: str, program: Files) -> str:
    asked, _, found = case.partition(".")
    return f"{asked}.{found}.{_digest(tuple(program.items()))}" if program else case


def marked(case: str, mark: str) -> str:
    """A separate case, for work that differs only in `mark`."""
    asked, dot, rest = case.partition(".")
    return f"{asked}-{_digest((('mark', mark),))}{dot}{rest}"


@lru_cache(maxsize=4096)
def _digest(items: tuple[tuple[str, Scalar], ...]) -> str:
    plain = sorted((key, _text(value)) for key, value in items if value is not None)
    return hashlib.blake2b(repr(plain).encode(), digest_size=6).hexdigest()


def _text(value: Scalar) -> str:
    """4096 and 4096.0 are the same."""
    return f"{value:.15g}" if type(value) in (int, float) else str(value)
