"""A sampler and a worker, which together turn a task into a record."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import count
from tempfile import TemporaryFile
from typing import IO

from heatsoak.devices.gpus import has_mask
from heatsoak.devices.reach import Reach
from heatsoak.errors import HeatsoakError
from heatsoak.host import child, logs
from heatsoak.host.changes import Changes, Unmet, recover
from heatsoak.host.child import Child
from heatsoak.host.cpus import Topology
from heatsoak.host.fingerprint import fingerprint, hostname
from heatsoak.measure import harness, profile, worker
from heatsoak.measure.conditions import Settings
from heatsoak.measure.messages import RunResult
from heatsoak.measure.supervisor import RunHooks, Supervisor
from heatsoak.measure.worker import Request
from heatsoak.plan.specs import Point, Task
from heatsoak.sampling.recorder import Recorder
from heatsoak.sampling.sensors.quantities import WITHIN_NODE
from heatsoak.store import records, redaction, spools
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Outcome, Scalar, device_of
from heatsoak.store.records import Record

LOG_LIMIT_BYTES = 2**20
_START_S = 60


@dataclass(kw_only=True)
class Runner(RunHooks):
    log: IO[bytes]
    """Takes the workers' output."""
    workers: ExitStack
    campaign: Campaign | None = None
    """Takes the readings of a run that has too many for its record."""
    on_record: Callable[[Record], None] = lambda _: None
    """May amend each record before it is returned."""
    missing_cpus: int = 0
    """How many CPUs of its allocation this process may not use."""
    topology: Topology = field(default_factory=Topology)
    _worker: Child | None = None
    _variables: dict[str, str] = field(default_factory=dict)
    """What the latest run's `env` adds to the worker's environment."""
    _order: Iterator[int] = field(default_factory=count)
    _fingerprint: dict[str, Scalar] = field(
        default_factory=lambda: fingerprint() | Reach.here().as_facts()
    )

    def measure(self, task: Task) -> Record:
        with Changes() as changes:
            settings = Settings(task.point, self.recorder.facts, changes, self.topology)
            self.on_plan = settings.apply
            record = self._record(task)  # its last readings are still under the settings
        settings.conclude(record)
        secrets = redaction.hide_variables(self._variables)[1]
        record.log = redaction.scrub(record.log, secrets)
        for outcome in record.outcomes:
            outcome.reason = redaction.scrub(outcome.reason, secrets)
        self.on_record(record)
        return record

    def _record(self, task: Task) -> Record:
        started, origin = records.now(), time.monotonic()
        measured = self._run(task.point, origin)
        end = time.monotonic()
        record = task.record(hostname(), measured.outcomes)
        windows = [outcome.window for outcome in measured.outcomes if outcome.window]
        shorten = partial(spools.shorten, self.campaign, [*measured.phases, *windows])
        record.started, record.ended = started, started + timedelta(seconds=end - origin)
        record.order, record.phases = next(self._order), measured.phases
        facts = self.recorder.facts
        record.facts = facts | {"node": facts.get("node", {}) | self._fingerprint}
        pulsed = record.declaration.pulsed  # then every power reading is needed
        record.trace = self.recorder.cut(origin, end, None if pulsed else shorten)
        record.log = logs.read_ends(self.log, LOG_LIMIT_BYTES // 2)
        self.log.truncate(self.log.seek(0))
        return record

    def _run(self, point: Point, origin: float) -> RunResult:
        try:
            recover()
            variables = point.conditions.variables()
        except HeatsoakError as error:
            unmade = Outcome(device_of(point.params))
            harness.fail(unmade, error, optional=False)
            return RunResult([unmade])
        if variables != self._variables:  # libraries read theirs when they load
            self.workers.close()
            self._worker, self._variables = None, variables
        if has_mask(variables):
            point = replace(point, gpus=0)  # a hidden GPU is not a missing one
        # The load must also wait for its settings, which are made while it sets up.
        synchronised = bool(self.agree_start or point.conditions.settings)
        request = Request(point, origin, synchronised, bool(self.on_progress), self.missing_cpus)
        if point.counters:
            self.workers.close()  # a profiler wraps a worker of its own
            return profile.measure(request, self.log, self)
        return self._reusing_worker(request)

    def _reusing_worker(self, request: Request) -> RunResult:
        if self._worker is None or self._worker.process.poll() is not None:
            self._new_workers(1)
        assert self._worker
        measured = Supervisor(request, self, self._new_workers).run(self._worker)
        # After a failure it may hang, hold memory, or have a CUDA context that stays broken.
        if any(outcome.status in ("failed", "not_measured") for outcome in measured.outcomes):
            self.workers.close()
            self._worker = None
        return measured

    def _new_workers(self, number: int) -> list[Child]:
        """Ends all earlier workers first."""
        self.workers.close()
        options = {"stdout": self.log, "stderr": self.log, "env": os.environ | self._variables}
        started = [child.started(worker.COMMAND, **options) for _ in range(number)]
        running = [self.workers.enter_context(each) for each in started]
        self._worker = running[0]
        return running


@contextmanager
def open_runner(
    interval_s: float,
    campaign: Campaign | None = None,
    *,
    idle_baseline: bool = True,
    categories: Iterable[str] = WITHIN_NODE,
) -> Iterator[Runner]:
    with suppress(Unmet):  # before the sampler notes the settings; each run then tries again
        recover()
    with TemporaryFile(buffering=0) as log, ExitStack() as workers:
        # It starts up while the sampler does.
        first = workers.enter_context(child.started(worker.COMMAND, stdout=log, stderr=log))
        with Recorder(interval_s, categories=categories) as recorder, workers:
            if idle_baseline:
                first.connection.poll(_START_S)  # or its imports would add to the idle power
                recorder.measure_idle()
            yield Runner(recorder, log=log, workers=workers, campaign=campaign, _worker=first)
