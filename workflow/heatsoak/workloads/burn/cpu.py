"""A burn on CPU cores."""

from collections import Counter
from contextlib import ExitStack
from functools import partial

import numpy as np

from heatsoak.devices.cpu.jit import compiled
from heatsoak.devices.cpu.team import Array, meet, now_ns, pinned
from heatsoak.errors import WrongResult
from heatsoak.host.cpus import Topology
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Load
from heatsoak.workloads.burn import cpu_kernel
from heatsoak.workloads.burn.interludes import Interlude, Interludes
from heatsoak.workloads.burn.results import sustained
from heatsoak.workloads.sdc.cpu import CpuVoting, cores_of

_STEP_ROUNDS = 256
_RENEWED_TILES = 2048


@compiled
def _burn_rounds(
    gate: Array, rounds: int, buffers: cpu_kernel.BurnBuffers, wrong: Array
) -> tuple[int, int]:
    meet(gate, 1)
    start = now_ns()
    wrong[0] += cpu_kernel.burn(buffers, rounds)
    return start, now_ns()


class CpuBurn(Load):
    def __init__(
        self, share: float, cpus: tuple[int, ...], topology: Topology, stack: ExitStack
    ) -> None:
        self.team = team = stack.enter_context(pinned(cpus))
        self.buffers = cpu_kernel.prepare(team, cpus, topology, share)
        rounds = _STEP_ROUNDS * team.size
        self.work = {
            "flops": rounds * cpu_kernel.ROUND_FLOPS,
            "bandwidth": rounds * cpu_kernel.TILE_BYTES,
        }
        self._wrong, self._checked = np.zeros((team.size, 1), np.int64), 0
        self._cores = cores_of(cpus, topology)
        self.voting = CpuVoting(team, self._cores, {})
        self.voting.run(1)  # compiles it
        self.interludes = Interludes(
            Interlude(self._renew, share=0.01), Interlude(partial(self.voting.run, 1), share=0.005)
        )

    def run(self, steps: int) -> float:
        return self.interludes.after(self._run_rounds(steps * _STEP_ROUNDS))

    def _renew(self) -> None:
        self._wrong[:, 0] += self.team.each(
            lambda n: cpu_kernel.renew(self.buffers[n], _RENEWED_TILES)
        )

    def _run_rounds(self, rounds: int) -> float:
        self._checked += rounds * self.team.size
        shares = zip(self.buffers, self._wrong, strict=True)
        return self.team.time(_burn_rounds, [(rounds, *share) for share in shares])

    def verify(self) -> None:
        # A short run has not been through all its memory.
        self._run_rounds(len(self.buffers[0].sums))
        self.voting.verify()
        wrong: Counter[int] = Counter()
        for core, (count,) in zip(self._cores, self._wrong.tolist(), strict=True):
            wrong += Counter({core: count})
        if wrong:
            cores = ", ".join(f"{count} on core {core}" for core, count in wrong.most_common())
            raise WrongResult(wrong.total(), self._checked, "checksums", cores)

    def describe(self, outcome: Outcome) -> None:
        outcome.memory_bytes = sum(each.tiles.nbytes for each in self.buffers)
        self.interludes.leave_out(outcome)
        if outcome.figures:
            outcome.figures.append(sustained(outcome))
