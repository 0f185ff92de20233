"""The library: hardware sampling around any piece of Python."""

from __future__ import annotations

import math
import os
import time
import warnings
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Self

from heatsoak.devices.user_work import wait_for_gpus
from heatsoak.errors import HeatsoakError
from heatsoak.host.own_rank import first_on_node
from heatsoak.library.options import Duration, Words, recorder_options
from heatsoak.store.outcomes import Phase, Scalar
from heatsoak.store.traces import Trace

# Heavy libraries load when their results are asked for, so that importing this costs little.
if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from heatsoak.sampling.recorder import Recorder
    from heatsoak.store.records import Record


class Sampler:
    """Samples this node from a separate process, between `start` and `stop` or in a `with` block.

    `devices`: 'cpu', 'gpu', 'gpu:N', UUIDs or 'all'. By default the CPU and the visible GPUs.
    `categories`: general, clock, power, memory, temperature, gfx, idle_state, errors.
    `idle`: how long `start` measures the idle power, if there is a power sensor; 0 skips it.
    `wait_for_gpu`: whether `start`, `stop` and a phase's edges wait for this process's GPU work.

    Under srun or mpirun only each node's first rank is `active`. The others' tables are empty.
    """

    def __init__(
        self,
        interval: Duration = "100ms",
        *,
        devices: Words = None,
        categories: Words = None,
        idle: Duration = "1s",
        wait_for_gpu: bool = True,
    ) -> None:
        self.active = first_on_node()
        self.facts: dict[str, dict[str, Scalar]] = {}
        """What does not change, such as the model and the clock range, by device_id."""
        self._options = recorder_options(interval, devices, categories, idle)
        self._waits = wait_for_gpu
        self._recorder: Recorder | None = None
        self._stack = ExitStack()
        self._trace = Trace()
        self._started: datetime | None = None
        self._origin, self._end, self._paused = 0.0, math.inf, False
        self._events: list[Phase] = []
        self._phases: list[Phase] = []

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        if self._end == math.inf and os.getpid() == self._owner:  # and not a forked child
            self.stop()

    def start(self) -> Self:
        if self._started:
            raise HeatsoakError("this Sampler was started before; make a new one to sample again")
        self._owner = os.getpid()
        self._wait()
        with ExitStack() as stack:
            if self.active:
                from heatsoak.sampling.recorder import Recorder

                self._recorder = stack.enter_context(Recorder(**self._options))
                self._recorder.measure_idle()
                self.facts = self._recorder.facts
            self._started, self._origin = datetime.now(UTC), time.monotonic()
            self._events.append(Phase("sampling_started", 0.0, 0.0))
            self._refresh(0.0)  # so that even slow channels have a reading from the start
            self._stack = stack.pop_all()
        # Ends the sampler process at exit if the user never calls `stop`.
        weakref.finalize(self, _close, self._stack, self._owner)
        return self

    def stop(self) -> None:
        self._wait()
        self.add_event("sampling_stopped")
        self._end = self._events[-1].end
        try:
            if self._paused and self._recorder:
                self._recorder.pause(False)  # energy counters kept counting, and need a last read
            self._refresh(self._end)
        finally:
            self._recorder = None
            self._stack.close()

    def pause(self) -> None:
        """Take no samples until `resume`. Energy counters go on counting."""
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def add_event(self, name: str) -> None:
        now = self._now()
        self._events.append(Phase(str(name), now, now))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Name the samples of a block, and give it rows in `energy`. Phases may nest."""
        self._wait()
        self._phases.append(Phase(str(name), self._now(), math.inf))
        place = len(self._phases) - 1
        try:
            yield
        finally:
            self._wait()
            self._phases[place] = replace(self._phases[place], end=time.monotonic() - self._origin)

    def samples(self) -> DataFrame:
        """A row per reading, with the columns of the `samples` table. `t` counts from `start`."""
        from heatsoak.tables.samples import samples

        return samples(self._record(from_start=True)).sort_values(
            "t", kind="stable", ignore_index=True
        )

    def channels(self) -> DataFrame:
        """A row per device and quantity, with its source, and the reason for missing readings."""
        from pandas import DataFrame

        columns = ["device_id", "quantity", "unit", "kind", "source", "period_s", "reason"]
        return DataFrame([asdict(each) for each in self._record().trace.channels], columns=columns)

    def events(self) -> DataFrame:
        """Each event's `name` and `t`, with those of starting, pausing, resuming and stopping."""
        from pandas import DataFrame

        return DataFrame([(each.name, each.start) for each in self._events], columns=["name", "t"])

    def energy(self) -> DataFrame:
        """A row per phase and domain, in J and W. The phase 'all' is from start to stop."""
        from pandas import DataFrame

        from heatsoak.tables.energy import NUMBERS, DomainEnergy, energy

        record = self._with_pauses(self._record())
        record.phases.insert(0, Phase("all", 0.0, self._covered))
        rows = [vars(row) for row in energy(record)] if self.active else []
        table = DataFrame(rows, columns=[each.name for each in fields(DomainEnergy)])
        return table.astype(dict.fromkeys(NUMBERS, float))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Power, clock, temperature and load over time, with phases and events. Saved if asked."""
        from heatsoak.report.timeline import draw

        record = self._with_pauses(self._record(from_start=True))
        ends = ("sampling_started", "sampling_stopped")
        record.phases += [each for each in self._events if each.name not in ends]
        figure = draw(record)
        # A notebook shows a figure by itself only once pyplot has drawn one.
        vars(figure)["_repr_png_"] = partial(_png, figure)
        if path is not None and self.active:
            figure.savefig(path)
        return figure

    def dump_yaml(self, path: str | os.PathLike[str]) -> None:
        """Append a document per device in hws's layout, as hws does."""
        from heatsoak.compat.hws import as_yaml

        text = as_yaml(self._record(), self._events, self._options["categories"])
        if self.active:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(text)

    @property
    def absent(self) -> dict[str, str]:
        """By kind of sensor, why it gave nothing at all."""
        return self._trace.absent

    @property
    def cost(self) -> dict[str, float]:
        """The sampler's own CPU time, the time between its ticks, and those kept and missed."""
        trace = self._record().trace
        names = ("cpu_s", "interval_s", "ticks", "missed_ticks")
        return {name: getattr(trace, name) for name in names}

    def _wait(self) -> None:
        if self._waits:
            wait_for_gpus()

    def _with_pauses(self, record: Record) -> Record:
        """A null reading at both ends of a pause, so that no curve or integral spans it."""
        from heatsoak.store.readings import with_nulls

        gaps = [e.start for e in self._events if e.name in ("sampling_paused", "sampling_resumed")]
        return replace(record, trace=with_nulls(record.trace, gaps))

    def _now(self) -> float:
        if not self._started:
            raise HeatsoakError("this Sampler has not started; call start() or use `with`")
        if self._end < math.inf:
            raise HeatsoakError("this Sampler has stopped; make a new one to sample again")
        return time.monotonic() - self._origin

    def _set_paused(self, paused: bool) -> None:
        self._now()
        if paused == self._paused:
            return
        # No reading falls between the two events.
        if not paused:
            self.add_event("sampling_resumed")
        if self._recorder:
            self._recorder.pause(paused)
        if paused:
            self.add_event("sampling_paused")
        self._paused = paused

    def _refresh(self, end: float) -> None:
        self._covered = end
        if self._recorder:
            self._trace = self._recorder.cut(self._origin, self._origin + end)
            if self._trace.error:
                self._recorder = None
                self._stack.close()
                warnings.warn(f"sampling ended early: {self._trace.error}", stacklevel=3)

    def _record(self, from_start: bool = False) -> Record:
        from heatsoak.host.fingerprint import hostname
        from heatsoak.store.readings import unpack
        from heatsoak.store.records import Record

        if self._end == math.inf:
            self._refresh(self._now())
        assert self._started
        trace, end = self._trace, self._covered
        if from_start:
            readings = unpack(trace.samples)
            trace = replace(trace, samples=readings[readings["t"] >= 0].tobytes())
        return Record(
            *("sampler", "sampler", "sampler", {}, 1, 1, hostname(), []),
            started=self._started,
            ended=self._started + timedelta(seconds=end),
            phases=[replace(each, end=min(each.end, end)) for each in self._phases],
            facts=self.facts,
            trace=trace,
        )


def _close(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        stack.close()


def _png(figure: Figure) -> bytes:
    figure.savefig(image := BytesIO(), format="png")
    return image.getvalue()
