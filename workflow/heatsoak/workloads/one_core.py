"""The simplest kind of workload: a Python function that heatsoak calls and times on one core."""

import math
import time
from abc import abstractmethod
from collections.abc import Awaitable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Literal

from heatsoak.errors import HeatsoakError, WrongResult
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Declaration, Metric
from heatsoak.workloads.base import Lane, Load, Pace, Workload, cpu_lane
from heatsoak.workloads.fields import Cpus, Duration, Seconds


class OneCore(Workload):
    """A workload on one core. Name it and its rate, and write four methods:

        class Sort(OneCore):
            name = "sort"
            rate, unit = "sorted", "values/s"

            size: Count = 100_000

            def set_up(self):
                return [random.random() for _ in range(self.size)]

            def step(self, values):
                return sorted(values)

            def check(self, values, result):
                return len(result) == self.size and all(a <= b for a, b in pairwise(result))

            def work_per_step(self):
                return self.size

    Each field, such as `size`, is a key of the config and can be an axis. heatsoak pins the
    thread, warms up and times the steps. The time includes one Python call for each step.
    """

    rate: ClassVar[str] = "steps"
    """The name of its metric, which is `work_per_step` over the time of a step."""
    unit: ClassVar[str] = "1/s"

    device: Literal["cpu"] = "cpu"
    """It runs only on the CPU."""
    cpus: Cpus = "all"
    """The CPUs to pick one from: a list such as `"0-7"`, `socket:N` or `numa:N`."""
    duration: Duration = 10.0
    """How long to measure."""
    warmup: Seconds = 1.0
    """How long to run before measuring."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if cls.rate in ("time", "power", "peak_power", "energy", "slowdown"):
            raise HeatsoakError(f"heatsoak gives {cls.rate} itself; choose another name for `rate`")
        if not cls.unit.endswith("/s"):
            raise HeatsoakError(
                "the result is work per second, so `unit` must end in /s, but it is "
                f"'{cls.unit}'; heatsoak gives the time of a step as `time`"
            )

    def set_up(self) -> Any:
        """Make the data that each step gets. This is not timed."""

    @abstractmethod
    def step(self, data: Any) -> Any:
        """Do the same amount of work at every call, and return its result."""

    @abstractmethod
    def check(self, data: Any, result: Any) -> bool:
        """Whether the result of the last step is right. If it is not, the run fails."""

    @abstractmethod
    def work_per_step(self) -> float:
        """How much work a step is, in what `unit` counts."""

    def declaration(self) -> Declaration:
        own = super().declaration()
        methods = own.methods or f"Steps of {self.name} ran on one core, timed by the host's clock."
        return replace(own, metrics={self.rate: Metric(self.unit)} | own.metrics, methods=methods)

    def pace(self) -> Pace:
        return Pace(self.warmup, self.duration)

    def cpu_request(self) -> tuple[str, int]:
        return self.cpus, 1

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        return [[cpu_lane(topology, topology.pick(self.cpus, 1), lambda _: _PythonSteps(self))]]


class _PythonSteps(Load):
    def __init__(self, workload: OneCore) -> None:
        self._workload, self._data, self._result = workload, workload.set_up(), None
        work = workload.work_per_step()
        if not (isinstance(work, Real) and 0 < float(work) < math.inf):
            raise self._misuse("work_per_step", f"must return a number above 0, not {work!r}")
        self.work = {workload.rate: float(work)}

    def run(self, steps: int) -> float:
        step, data = self._workload.step, self._data
        start = time.perf_counter()
        for _ in range(steps):
            self._result = step(data)
        return time.perf_counter() - start

    def verify(self) -> None:
        import numpy as np  # planning imports this file, and needs no NumPy

        if isinstance(self._result, Iterator | Awaitable):
            kind = type(self._result).__name__
            raise self._misuse(
                "step",
                f"returns a {kind}, which delays its work until after the timer; return a list",
            )
        right = self._workload.check(self._data, self._result)
        if not isinstance(right, bool | np.bool_):
            raise self._misuse("check", f"must return True or False, not a {type(right).__name__}")
        if not right:
            raise WrongResult(1, 1, "results")

    def _misuse(self, method: str, problem: str) -> HeatsoakError:
        """The author's mistake, which is no wrong result of the core."""
        return HeatsoakError(f"`{method}` of {self._workload.name} {problem}")
