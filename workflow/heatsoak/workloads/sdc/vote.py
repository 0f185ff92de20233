"""Counting the votes of a device's cores or SMs, and keeping their best times."""

import secrets
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heatsoak.errors import WrongResult
from heatsoak.store.outcomes import Outcome, Part
from heatsoak.workloads.base import Load

BALLOT = np.dtype([("signature", "u8"), ("elapsed_ns", "i8"), ("voter", "i8")])
"""What one voter gives for one unit in one take of a round. Ballots come in arrays whose axes are
the thread or block, the round, the take and the unit."""
TAKES = 2
"""Each round is done twice, which breaks a tie between two voters and checks one that is alone."""
MOST_ROUNDS = 256
_MOST_NAMED = 8


class Tally:
    def __init__(self, noun: str, units: Sequence[str]) -> None:
        """`noun` is what a voter is called, as in 'SM 5'."""
        self.noun, self.units = noun, units
        self.total = 0
        self.lost: Counter[tuple[int, str]] = Counter()
        """By voter and unit, the signatures that were outvoted."""
        self.tied: Counter[tuple[int, str]] = Counter()
        """Those that differed from another's where neither had more votes."""
        self.best_ns: dict[int, NDArray[Any]] = {}
        """By voter, its shortest time in each unit."""

    def add(self, ballots: NDArray[Any]) -> None:
        self.total += ballots.size
        signatures = ballots["signature"]
        disputed = (signatures != signatures[:1, :, :1]).any(axis=(0, 2))
        for number, unit in np.argwhere(disputed):
            self._vote(ballots[:, number, :, unit].ravel(), self.units[unit])
        shortest = ballots["elapsed_ns"].min(axis=(1, 2))
        for voter, times in zip(ballots["voter"][:, 0, 0, 0].tolist(), shortest, strict=True):
            self.best_ns[voter] = np.minimum(self.best_ns.get(voter, times), times)

    def _vote(self, ballots: NDArray[Any], unit: str) -> None:
        """A voter counts once for each signature that it gave, however often it gave it."""
        given = ballots[["signature", "voter"]].tolist()
        votes = Counter(signature for signature, _ in set(given))
        (winner, most), (_, second) = votes.most_common(2)
        if most > second:
            self.lost.update((voter, unit) for signature, voter in given if signature != winner)
        else:
            self.tied.update((voter, unit) for _, voter in given)

    def verify(self) -> None:
        findings = []
        if self.lost:
            findings.append(self._name(self.lost))
        if self.tied:
            findings.append(f"no majority for {self._name(self.tied)}")
        if findings:
            count = self.lost.total() + self.tied.total()
            raise WrongResult(count, self.total, "signatures", "; ".join(findings))

    def _name(self, counts: Counter[tuple[int, str]]) -> str:
        """Such as 'SM 5 (fp64, fp32), SM 9 (integer)', with the most frequent first."""
        units = defaultdict(list)
        for (voter, unit), _ in counts.most_common():
            units[voter].append(unit)
        names = [f"{self.noun} {voter} ({', '.join(each)})" for voter, each in units.items()]
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"and {len(names) - _MOST_NAMED} more"]
        return ", ".join(names)


class Voting(Load):
    """A step is one round: every voter works through every unit, on the same new data."""

    def __init__(self, tally: Tally, voters: int, groups: Mapping[int, str]) -> None:
        """`voters` should take part. `groups` tells them apart, if they are not all alike."""
        self.tally, self._voters, self._groups = tally, voters, groups

    @abstractmethod
    def take_rounds(self, seed: int, rounds: int) -> tuple[float, NDArray[Any]]:
        """The seconds that they took, and their ballots. Round n has the data of `seed + n`."""

    def run(self, steps: int) -> float:
        total_s = 0.0
        for done in range(0, steps, MOST_ROUNDS):
            rounds = min(MOST_ROUNDS, steps - done)
            seconds, ballots = self.take_rounds(secrets.randbits(62), rounds)
            self.tally.add(ballots)
            total_s += seconds
        return total_s

    def verify(self) -> None:
        self.tally.verify()

    def describe(self, outcome: Outcome) -> None:
        noun, units, best_ns = self.tally.noun, self.tally.units, self.tally.best_ns
        outcome.details |= {"voters": len(best_ns), "units": ", ".join(units)}
        outcome.parts = [
            Part(f"{noun} {voter}", unit, 1e9 / elapsed_ns, self._groups.get(voter, noun))
            for voter in sorted(best_ns)
            for unit, elapsed_ns in zip(units, best_ns[voter].tolist(), strict=True)
            if elapsed_ns > 0
        ]
        if 0 < len(best_ns) < self._voters:
            outcome.withdraw(
                f"only {len(best_ns)} of {self._voters} {noun}s were tested, since other work "
                "held the rest"
            )
        if self._voters == 1:
            outcome.no_pass = f"one {noun} has no other to be compared with"
