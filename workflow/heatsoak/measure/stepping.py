"""Stepping one load: batching, stopping and the rates that follow."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from operator import truediv

from heatsoak.errors import HeatsoakError
from heatsoak.store.declaration import Metric
from heatsoak.store.outcomes import Batches, Figure
from heatsoak.workloads.base import Load, Pace

_FEWEST_TO_CONVERGE = 5
_MOST_GROWTH = 32
"""The most that a batch grows from one to the next, since a very short time is imprecise."""
_SHORTEST_STEP_S = 1e-11
"""Far less than a clock cycle. A load that ignores its number of steps soon gets there."""
_BATCH_PER_PAUSE, _LONGEST_BATCH_S = 50, 1.0
_OVERSHOOT, _SHORTEST_BATCH = 1.03, 0.25
"""As shares of a usual batch."""
_CLOCK_SLACK, _CLOCK_SLACK_S = 1.02, 1e-4
"""How far a device's clock may run ahead of the host's, as a ratio and as a reading's error."""


@dataclass
class Stepper:
    load: Load
    pace: Pace
    origin: float
    """The `time.monotonic()` that recorded times count from."""
    interrupted: Callable[[], bool]
    on_batch: Callable[[str, float], None]
    """Called after each batch with its phase and its seconds per step."""
    steps: int = 1
    _pauses_s: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=3))
    """The untimed part of the latest batches."""

    def calibrate(self) -> None:
        """Find how many steps fill a batch. This also compiles and loads whatever a step needs."""
        while self.pace.batch_s:
            steps, _ = self._batch()
            if self.steps < _MOST_GROWTH * steps:
                break

    def run(
        self, phase: str, finished: Callable[[Batches], str], until: float = math.inf
    ) -> tuple[Batches, str]:
        """Take batches until `finished` gives a reason to stop, and return both. That is expected
        at the time `until`."""
        batches = Batches(phase)
        while not (reason := "interrupted" if self.interrupted() else finished(batches)):
            self._end_at(until)
            steps, elapsed_s = self._batch()
            batches.end.append(time.monotonic() - self.origin)
            batches.steps.append(steps)
            batches.elapsed_s.append(elapsed_s)
            self.on_batch(phase, elapsed_s / steps)
        return batches, reason

    def measure(self, phase: str) -> tuple[Batches, str]:
        deadline = time.monotonic() + self.pace.duration_s

        def finished(batches: Batches) -> str:
            if batches.steps and time.monotonic() >= deadline:
                return "once" if self.pace.once else "duration"
            return "converged" if converged(batches, self.pace.precision) else ""

        return self.run(phase, finished, deadline)

    def _end_at(self, until: float) -> None:
        """Size the next batch so that a whole number of batches ends just after `until`."""
        if self.pace.steady and 0 < (left_s := until - time.monotonic()) < 2 * self._batch_s:
            share = _OVERSHOOT * left_s / self._batch_s / math.ceil(left_s / self._batch_s)
            self.steps = math.ceil(self.steps * min(1, max(share, _SHORTEST_BATCH)))

    @property
    def _batch_s(self) -> float:
        pace = self.pace
        usual_s = min(pace.batch_s, pace.duration_s / 4)
        # Hundreds of threads take long to start, and only longer batches keep them busy.
        needed_s = _BATCH_PER_PAUSE * min(self._pauses_s) if pace.steady else 0
        return max(usual_s, min(needed_s, _LONGEST_BATCH_S, pace.duration_s / 2))

    def _batch(self) -> tuple[int, float]:
        steps, start = self.steps, time.monotonic()
        elapsed_s = self.load.run(steps)
        wall_s = time.monotonic() - start
        if not (isinstance(elapsed_s, Real) and _SHORTEST_STEP_S * steps < elapsed_s < math.inf):
            raise HeatsoakError(
                f"the timer gave {elapsed_s} s for {steps} steps, which is impossible; a load "
                "must make every step, and return their time"
            )
        # An unbatched load, such as a pulse train, may have done its step ahead of the call.
        if self.pace.batch_s and elapsed_s > _CLOCK_SLACK * wall_s + _CLOCK_SLACK_S:
            raise HeatsoakError(
                f"the timer gave {elapsed_s:.4g} s for steps that took {wall_s:.4g} s by the "
                "wall clock"
            )
        self._pauses_s.append(wall_s - elapsed_s)
        cost_s = wall_s if self.pace.by_wall else elapsed_s
        self.steps = max(1, min(_MOST_GROWTH * steps, round(steps * self._batch_s / cost_s)))
        return steps, elapsed_s


def converged(batches: Batches, precision: float) -> bool:
    """Whether the mean time per step has a relative standard error under `precision`."""
    count = len(batches.steps)
    # Looking at every batch of a long run would cost time in proportion to its square.
    if not precision or count < _FEWEST_TO_CONVERGE or count % (1 + count // 64):
        return False
    times = list(map(truediv, batches.elapsed_s, batches.steps))
    mean = sum(times) / count
    variance = sum((each - mean) ** 2 for each in times) / (count - 1)
    return math.sqrt(variance / count) <= precision * mean


def figures(
    work: Mapping[str, float], measured: Batches, metrics: Mapping[str, Metric]
) -> list[Figure]:
    """Each rate as total work over total time, then the time of one step."""
    step_s = sum(measured.elapsed_s) / sum(measured.steps)
    rates = [Figure(x, work[x] / step_s, metrics[x].unit, metrics[x].better) for x in work]
    return [*rates, Figure("time", step_s, "s", "lower")]
