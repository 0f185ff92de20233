"""One run, inside the worker.

A lane is one device's part of the run, and a round is a set of lanes that run at the same time.
Each lane is set up, warmed up, measured and verified in its own thread.
"""

import gc
import logging
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from threading import Barrier, Event

from heatsoak import registry
from heatsoak.devices import vendors
from heatsoak.errors import DeviceError, HeatsoakError, TooFewGpus, Unavailable, WrongResult
from heatsoak.host import allocation, cgroups, foreign_load, group
from heatsoak.host.changes import Unmet
from heatsoak.host.cpus import Topology
from heatsoak.host.fingerprint import hostname
from heatsoak.measure import stepping
from heatsoak.measure.messages import Heartbeat, LanePlan, LaneResult, Progress, RunResult, Stage
from heatsoak.store import busy
from heatsoak.store.declaration import Metric
from heatsoak.store.outcomes import Batches, Outcome, Phase, device_of
from heatsoak.workloads.base import Lane, Load, Workload

log = logging.getLogger(__name__)

# The sampler and the kernel's housekeeping stay well below this; one busy process is above it.
_FOREIGN_CPUS = 0.25
_HEARTBEAT_S = 1.0


@dataclass(frozen=True)
class RunOptions:
    """How the caller controls a run and hears of its progress."""

    origin: float
    """The `time.monotonic()` that recorded times count from."""
    optional: bool = False
    stop: Event = field(default_factory=Event)
    """Ends the run early, with what it has."""
    agree_start: Callable[[], float] = time.monotonic
    """Called when a round is set up. Gives the time of its first steps."""
    report: Callable[[LanePlan | Heartbeat | Progress | LaneResult], None] = lambda _: None
    region: Callable[[Lane, Load], AbstractContextManager[object]] = lambda *_: nullcontext()
    """Entered around a lane's measured steps, for a profiler."""
    only: Container[int] | None = None
    """The numbers of the lanes to run, if not all. Their results are only reported."""
    missing_cpus: int = 0
    """How many CPUs of its allocation this process may not use."""
    follows: bool = False
    """Whether another node leads this run."""
    between_rounds: Callable[[], object] = lambda: None
    """Waits for the run's other nodes, whose last round a set-up here would disturb."""


def run(workload: Workload, options: RunOptions) -> RunResult:
    topology = Topology()
    try:
        rounds = [
            [replace(lane, pace=lane.pace or workload.pace()) for lane in lanes]
            for lanes in workload.rounds(topology)
        ]
        lanes = list(chain(*rounds))
        if options.missing_cpus and _takes_all_cpus(workload, lanes, topology):
            given = len(topology.allowed)
            raise HeatsoakError(
                f"this run is for all CPUs, but was started on {given} of the "
                f"{given + options.missing_cpus} that Slurm allocated; turn off the CPU binding "
                "of the launcher or of Slurm"
            )
    except (Exception, SystemExit) as error:
        outcome = Outcome(device_of(workload.params()))
        fail(outcome, error, options.optional)
        return RunResult([outcome], lacks_gpus=isinstance(error, TooFewGpus))
    results = map(blank_result, count(), lanes)
    plan = LanePlan([list(islice(results, len(each))) for each in rounds])
    options.report(plan)
    metrics = workload.declaration().metrics
    # The last round has every member of `together`, whose ranks stay up between rounds.
    ranks = sum((Counter(lane.ranks_on_gpus) for lane in chain(*rounds[-1:])), Counter[str]())
    for number, each in enumerate(plan.rounds):
        if number:
            options.between_rounds()
        if chosen := [x for x in each if options.only is None or x.number in options.only]:
            own = {result.number: lanes[result.number] for result in chosen}
            with ThreadPoolExecutor(len(chosen)) as threads:
                list(threads.map(_Round(own, options, metrics, topology, ranks).run_lane, chosen))
            gc.unfreeze()
    return assemble(workload, plan.rounds) if options.only is None else RunResult([])


def assemble(workload: Workload, rounds: list[list[LaneResult]]) -> RunResult:
    """The run's outcomes and phases. A phase of a round lasts from its first lane to its last."""
    phases = []
    for results in rounds:
        times: dict[str, list[float]] = defaultdict(list)
        for span in (span for result in results for span in result.spans):
            times[span.name] += span.start, span.end
        phases += [Phase(name, min(each), max(each)) for name, each in times.items()]
        phases += [phase for result in results for phase in result.own_phases]
    lanes = {id(x.outcome): x for results in rounds for x in results if not x.left_out}
    measured = RunResult([], phases)
    for outcome in workload.combine([result.outcome for result in lanes.values()]):
        split = dict(lanes[id(outcome)].split) if id(outcome) in lanes else {}
        for part in chain(*split.values()) if outcome.status != "ok" else ():
            if part.status == "ok":  # no part is better than the whole
                part.status, part.reason, part.figures = outcome.status, outcome.reason, []
        measured.outcomes += [*split.pop("", []), *split.pop(hostname(), [])] or [outcome]
        for node, parts in split.items():
            measured.elsewhere.setdefault(node, []).extend(parts)
    return measured


def name(outcome: Outcome) -> str:
    """A lane's device, for a message about it."""
    return outcome.device_id or "a program"


def blank_result(number: int, lane: Lane) -> LaneResult:
    outcome = Outcome(lane.device, lane.device_id, lane.model, kind=lane.kind, vendor=lane.vendor)
    outcome.columns, outcome.details = dict(lane.columns), dict(lane.details)
    return LaneResult(
        number, outcome, bool(lane.pace and lane.pace.once), lane.peers, cpus=lane.cpus
    )


def _takes_all_cpus(workload: Workload, lanes: list[Lane], topology: Topology) -> bool:
    _, threads = workload.cpu_request() or ("all", None)
    loads_cpus = any(lane.kind != "gpu" for lane in lanes)
    taken = {cpu for lane in lanes for cpu in lane.cpus}
    return loads_cpus and threads is None and taken == topology.allowed


def fail(outcome: Outcome, error: BaseException, optional: bool) -> None:
    outcome.status, outcome.reason, outcome.figures = "failed", str(error), []
    if isinstance(error, Unavailable) and optional:
        outcome.status, outcome.needs = "skipped", error.needs
    elif isinstance(error, Unmet):
        outcome.unmet_condition = True
    elif isinstance(error, WrongResult):
        outcome.wrong_values = error.count
    elif not isinstance(error, HeatsoakError):
        log.error("%s failed", outcome.device_id or "the run", exc_info=error)
        outcome.reason = registry.describe(error)


class _Round:
    """Lanes that start together. Each keeps up its load until all of them are measured."""

    def __init__(
        self,
        lanes: dict[int, Lane],
        options: RunOptions,
        metrics: Mapping[str, Metric],
        topology: Topology,
        gpu_ranks: Counter[str],
    ) -> None:
        self._gpu_ranks = gpu_ranks
        self._lanes, self._options, self._metrics = lanes, options, metrics
        here = [lane for lane in lanes.values() if not (lane.spans and options.follows)]
        self._cpus = {cpu for lane in here for cpu in lane.cpus or topology.allowed}
        self._ready = Barrier(len(lanes), self._agree_start)
        self._in_setup, self._unmeasured = set(lanes), set(lanes)
        self._cold = {n for n, lane in lanes.items() if lane.pace and lane.pace.warmup_s}
        self._dropped: list[str] = []
        """The devices whose load failed while others were still being measured."""
        self._start, self._overlap_end = 0.0, float("inf")

    def run_lane(self, result: LaneResult) -> None:
        number, outcome, began = result.number, result.outcome, time.monotonic()
        lane = self._lanes[number]
        try:
            if self._options.stop.is_set():
                outcome.withdraw("interrupted before it began")
                return
            self._enter(number, "set-up")
            if lane.spans and self._options.follows:
                result.left_out = True
                return
            if lane.cpus:
                os.sched_setaffinity(0, lane.cpus)
            with lane.open() as load:
                try:
                    throttled = self._measure(result, load, began)
                finally:
                    load.describe(outcome)
                    result.split = load.split(outcome)
                    result.own_phases = [self._phase(x.name, x.start, x.end) for x in load.phases()]
            if throttled and outcome.figures:
                outcome.withdraw(
                    "a cgroup's CPU quota slowed the run, so it could not use all its CPUs; "
                    "raise the quota, or use fewer threads"
                )
        except (Exception, SystemExit) as error:  # a plug-in may call sys.exit
            fail(outcome, error, self._options.optional)
            result.crashed = isinstance(error, DeviceError) or not isinstance(error, HeatsoakError)
            if others := self._other_gpu_processes(outcome):  # which may have taken its memory
                outcome.foreign_load = others
            if self._unmeasured:
                self._dropped.append(name(outcome))
        finally:
            self._options.report(result)
            self._cold.discard(number)
            self._unmeasured.discard(number)
            self._finish_setup(number)

    def _measure(self, result: LaneResult, load: Load, began: float) -> bool:
        """Fills in `result`. Returns whether a CPU quota throttled the load."""
        number, outcome, heard = result.number, result.outcome, began
        lane, options = self._lanes[number], self._options
        assert lane.pace
        for metric, work in load.work.items():
            if metric not in self._metrics:
                raise HeatsoakError(f"its load counts '{metric}', which is not a declared metric")
            if not 0 <= work < math.inf:
                raise HeatsoakError(f"its load counts {work} as the work in a step for '{metric}'")
        outcome.work = dict(load.work)

        def on_batch(phase: str, step_s: float) -> None:
            nonlocal heard
            rates = [(work / step_s, self._metrics[x].unit) for x, work in outcome.work.items()]
            options.report(Progress(lane.device, lane.device_id, phase, rates))
            if time.monotonic() > heard + _HEARTBEAT_S:
                heard = time.monotonic()
                self._enter(number, "steps")

        stepper = stepping.Stepper(load, lane.pace, options.origin, options.stop.is_set, on_batch)
        stepper.calibrate()
        others_before = self._other_gpu_processes(outcome)
        self._enter(number, "waiting")
        self._finish_setup(number)
        self._enter(number, "steps")
        load.begin(self._start)
        time.sleep(max(0.0, self._start - time.monotonic()))
        outcome.late_s = round(time.monotonic() - self._start, 6)
        result.spans.append(self._phase("setup", began, self._start))

        warm_at = self._start + lane.pace.warmup_s

        def all_warm(_: Batches) -> str:
            if time.monotonic() >= warm_at:
                self._cold.discard(number)
            return "" if self._cold else "warm"

        is_warm = (lambda _: "once") if lane.pace.once else all_warm
        warmup, _ = stepper.run("warmup", is_warm, warm_at)
        if warmup.steps:
            outcome.batches.append(warmup)
            result.spans.append(self._phase("warmup", self._start, time.monotonic()))

        watch = foreign_load.CpuWatch(self._cpus)
        quota, ranks_s = cgroups.QuotaWatch(), group.spent_s()
        with options.region(lane, load):
            start = time.monotonic()
            measured, outcome.stop = stepper.measure(lane.phase)
        own_ranks = (group.spent_s() - ranks_s) / (time.monotonic() - start)
        foreign_cpus = watch.foreign_cpus() - own_ranks
        throttled = quota.held_back() and not outcome.on_gpu
        self._unmeasured.discard(number)
        if lane.pace.once:
            self._overlap_end = min(self._overlap_end, time.monotonic() - options.origin)
        else:
            stepper.run("overlap", lambda _: "" if self._unmeasured else "over")
            self._trim(measured)
        outcome.batches.append(measured)
        if not measured.steps:
            outcome.withdraw("stopped before a whole step was measured")
            return throttled
        outcome.window = Phase(lane.phase, start - options.origin, measured.end[-1])
        result.spans.append(outcome.window)
        if self._dropped:
            outcome.warnings.append(f"measured without the load of {', '.join(self._dropped)}")
        if options.stop.is_set():
            outcome.warnings.append(f"interrupted after {time.monotonic() - start:.1f} s")
        if outcome.on_gpu:
            _note_other_gpu_processes(outcome, others_before, self._other_gpu_processes(outcome))
        # The ranks of a program are slurmd's children, and so would look like foreign load.
        elif not (lane.spans and lane.pace.once and allocation.on_slurm_node()):
            _note_foreign_cpus(outcome, foreign_cpus, len(self._cpus))

        self._enter(number, "verification")
        start = time.monotonic()
        if load.verify() is not None:
            raise HeatsoakError("`verify` must return nothing, and raise WrongResult for a fault")
        result.spans.append(self._phase("verify", start, time.monotonic()))
        outcome.figures = stepping.figures(outcome.work, measured, self._metrics)
        if lane.pace.steady:
            busy.check(outcome)
        return throttled

    def _other_gpu_processes(self, outcome: Outcome) -> int | None:
        found = vendors.monitor().other_processes(outcome.device_id) if outcome.on_gpu else None
        return found and max(0, found - self._gpu_ranks[outcome.device_id])

    def _enter(self, number: int, stage: Stage) -> None:
        self._options.report(Heartbeat(number, stage))

    def _phase(self, name: str, start: float, end: float) -> Phase:
        return Phase(name, start - self._options.origin, end - self._options.origin)

    def _agree_start(self) -> None:
        # A full collection of garbage would stop every lane for 50 ms. Frozen objects are left out.
        gc.freeze()
        self._start = self._options.agree_start()

    def _finish_setup(self, number: int) -> None:
        """Wait for the other lanes. A failed lane calls this too, or they would never start."""
        if number in self._in_setup:
            self._in_setup.remove(number)
            self._ready.wait()

    def _trim(self, batches: Batches) -> None:
        """Drop the batches that ended after a lane with a single step, such as a program, did."""
        keep = sum(end <= self._overlap_end for end in batches.end)
        del batches.end[keep:], batches.steps[keep:], batches.elapsed_s[keep:]


def _note_other_gpu_processes(outcome: Outcome, before: int | None, after: int | None) -> None:
    if before is not None:
        others = outcome.foreign_load = max(before, after or 0)
        if others:
            outcome.warnings.append(f"foreign load: {others} other process(es) used this GPU")


def _note_foreign_cpus(outcome: Outcome, foreign: float, measured: int) -> None:
    outcome.foreign_load = 0.0
    if foreign > _FOREIGN_CPUS:
        outcome.foreign_load = round(100 * foreign / measured, 2)
        outcome.warnings.append(
            f"foreign load: other processes kept {foreign:.1f} of the {measured} measured CPUs busy"
        )
