"""The test itself, which is the same for a GPU's memory and for a NUMA node's."""

import logging
import time
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heatsoak.host.ecc import EccErrors
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.memtest import patterns
from heatsoak.workloads.memtest.faults import Fault, WrongWords
from heatsoak.workloads.memtest.patterns import NAMES, ROUND, WORD_BYTES, Patterns

log = logging.getLogger(__name__)


class MemoryTest(Load):
    """A step is a pass, which checks every word for one pattern and leaves the next in its place.

    The first wrong word ends the test with its batch. Whatever the duration leaves of the first
    round is done in `verify`, and so is retention, whose pauses belong in no rate.
    """

    def __init__(self, address: int, size_bytes: int, total_bytes: int, retention_s: float) -> None:
        self.address, self.size_bytes = address, size_bytes
        self.work = {"bandwidth": 2.0 * size_bytes}
        self._total_bytes, self._retention_s = total_bytes, retention_s
        self._errors_before = self._ecc_errors()
        self._generator = np.random.default_rng()
        self._patterns = patterns.rounds(1, self._generator)
        """The one that the memory holds, and those to come."""
        self._passes = 0
        self._faults: list[Fault] = []
        self._fill(self._patterns[:1])

    @abstractmethod
    def _fill(self, pattern: Patterns) -> None:
        """Write one pattern, and check nothing."""

    @abstractmethod
    def _sweep(self, sequence: Patterns) -> float:
        """Make a pass from each pattern to the next, and return the seconds that all took."""

    @abstractmethod
    def _logs(self) -> NDArray[Any]:
        """Of the type `faults.LOG`."""

    @abstractmethod
    def _read(self, address: int) -> int:
        """One word, without the kernels' help."""

    @abstractmethod
    def _place(self, address: int) -> str: ...

    @abstractmethod
    def _ecc_errors(self) -> EccErrors | None: ...

    def run(self, steps: int) -> float:
        if len(self._patterns) <= steps:
            more = patterns.rounds(steps // ROUND + 1, self._generator)
            self._patterns = np.concatenate([self._patterns, more])
        elapsed_s = self._sweep(self._patterns[: steps + 1])
        self._patterns = self._patterns[steps:]
        self._passes += steps
        logs = self._logs()
        if count := int(logs["count"].sum()):
            entries = [x for each in logs for x in each["entries"][: each["count"]].tolist()]
            self._fail(count, [self._fault(*entry) for entry in entries])
        return elapsed_s

    def verify(self) -> None:
        if self._passes < ROUND:
            self.run(ROUND - self._passes)
        held = patterns.retention(self._generator)
        self._patterns = np.concatenate([self._patterns[:1], held])
        for _ in held:
            self.run(1)
            time.sleep(self._retention_s)
        self.run(1)
        self._check_ends()

    def _check_ends(self) -> None:
        """Kernels that did nothing would find no fault either."""
        pattern = self._patterns[0]
        for address in (self.address, self.address + self.size_bytes - WORD_BYTES):
            expected, found = patterns.word(pattern, address), self._read(address)
            if found != expected:
                fault = self._fault(
                    address, expected, found, self._read(address), pattern["number"]
                )
                self._fail(1, [fault])

    def _fault(self, address: int, expected: int, found: int, again: int, pattern: int) -> Fault:
        return Fault(self._place(address), address, expected, found, again, NAMES[pattern])

    def _fail(self, count: int, faults: list[Fault]) -> None:
        self._faults = faults
        for fault in faults:
            log.error("wrong word %s", fault)
        counters = str(self._new_errors() or "no ECC counters can be read")
        raise WrongWords(count, self._passes * self.size_bytes // WORD_BYTES, faults, counters)

    def _new_errors(self) -> EccErrors | None:
        before, now = self._errors_before, self._ecc_errors()
        return now.since(before) if before and now else None

    def describe(self, outcome: Outcome) -> None:
        errors = self._new_errors()
        outcome.memory_bytes = self.size_bytes
        outcome.memory_share = self.size_bytes / self._total_bytes
        outcome.details |= {
            "passes": self._passes,
            "new_corrected_errors": errors.corrected if errors else None,
            "new_uncorrected_errors": errors.uncorrected if errors else None,
        }
        if self._faults:
            outcome.details |= self._faults[0].details()
        if errors and (errors.corrected or errors.uncorrected):
            outcome.warnings.append(str(errors))
