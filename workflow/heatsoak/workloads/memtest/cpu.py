"""The test of a NUMA node's memory, by its own CPUs or the nearest."""

import ctypes
import mmap
import platform
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heatsoak.devices.cpu.team import pinned, split, untouched
from heatsoak.host import ecc, numa
from heatsoak.host.cpus import Topology
from heatsoak.store.outcomes import Outcome, Part
from heatsoak.workloads.memtest import cpu_kernels, nodes
from heatsoak.workloads.memtest.faults import LOG
from heatsoak.workloads.memtest.load import MemoryTest
from heatsoak.workloads.memtest.patterns import WORD_BYTES, Patterns

_LEAST_CACHES = 16
"""From this many times the caches' size, ordinary stores reach memory too."""
_FEWEST_CACHES = 4
"""Below this many, only x86 is sure to reach memory. Elsewhere a non-temporal store is a hint."""
_LEAST_LOCAL = 0.95


class CpuMemtest(MemoryTest):
    def __init__(
        self,
        bytes_of: Callable[[int], int],
        retention_s: float,
        node: int,
        cpus: tuple[int, ...],
        topology: Topology,
        stack: ExitStack,
    ) -> None:
        self._root, self._node = topology.root, node
        self._memory_only = nodes.is_memory_only(topology, node)
        size = bytes_of(numa.available_bytes(topology, self._node)) // mmap.PAGESIZE * mmap.PAGESIZE
        self._pages = untouched((size // WORD_BYTES,), "fp64")
        stack.enter_context(numa.bound(self._node))
        self.team = stack.enter_context(pinned(cpus))
        address = self._pages.ctypes.data
        self._bounds = [address + at for at in split(size, len(cpus), mmap.PAGESIZE)]
        self._log = np.zeros((len(cpus), 1), LOG)
        caches = sum(topology.cache_bytes(cpus).values())
        self._bypass = not caches or size < _LEAST_CACHES * caches
        self._cached = size < _FEWEST_CACHES * caches and platform.machine() != "x86_64"
        super().__init__(address, size, nodes.total_bytes(topology), retention_s)

    def _share(self, rank: int) -> tuple[int, int]:
        return self._bounds[rank], self._bounds[rank + 1]

    def _fill(self, pattern: Patterns) -> None:
        self.team.each(lambda rank: cpu_kernels.fill(*self._share(rank), pattern))

    def _sweep(self, sequence: Patterns) -> float:
        arguments = [(*self._share(rank), sequence, log) for rank, log in enumerate(self._log)]
        return self.team.time(cpu_kernels.sweep(self._bypass), arguments)

    def _logs(self) -> NDArray[Any]:
        return self._log.ravel()

    def _read(self, address: int) -> int:
        return ctypes.c_uint64.from_address(address).value

    def _place(self, address: int) -> str:
        return f"NUMA node {next(iter(numa.pages(address, WORD_BYTES)), self._node)}"

    def _ecc_errors(self) -> ecc.EccErrors | None:
        return ecc.of_host(self._root)

    def describe(self, outcome: Outcome) -> None:
        super().describe(outcome)
        outcome.stores = "non-temporal" if self._bypass else "cached"
        if self._cached:
            outcome.no_pass = "the caches may have held all of it. Test more memory"
        pages = numa.pages(self.address, self.size_bytes)
        if outcome.figures and pages[self._node] < _LEAST_LOCAL * pages.total():
            outcome.withdraw(
                f"only {pages[self._node] / pages.total():.0%} of its pages lay on NUMA node "
                f"{self._node}, so this was no test of that node; no word was wrong"
            )
        # Memory of another kind has another rate, so it is no peer of the other nodes.
        for figure in [] if self._memory_only else outcome.figures[:1]:
            peers = f"{self.team.size} threads, {outcome.details['stores']} stores"
            name = f"NUMA node {self._node}"
            outcome.parts = [Part(name, figure.metric, figure.value or 0.0, peers)]
