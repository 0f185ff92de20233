"""Watches one run from outside its worker, and keeps one GPU's fault from failing the others.

A crash does not say which GPU caused it, and one CUDA error can fail every GPU of a process. So
after a crash, each device without a result runs again in its own worker, all at the same time.
Later rounds get a new worker. All of this happens within the run's timeout.
"""

import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from multiprocessing.connection import wait
from threading import Event

from heatsoak import workloads
from heatsoak.errors import HeatsoakError
from heatsoak.host import launch, pauses
from heatsoak.host.child import Child
from heatsoak.host.processes import describe_exit
from heatsoak.measure import blame, harness, worker
from heatsoak.measure.messages import Heartbeat, LanePlan, LaneResult, Progress, RunResult, Stage
from heatsoak.measure.worker import Request
from heatsoak.sampling.recorder import Recorder
from heatsoak.store.outcomes import Outcome, device_of
from heatsoak.units import show_seconds

HUNG_S, _HUNG_FACTOR = 60.0, 4
"""A GPU has hung if it is silent this long, and this many times longer than its model needs."""
_POLL_S = 0.1
_LONGEST_TICK_S = 1.0
_VERIFYING_S = 30.0
"""A second try stops this long before the timeout, to leave time for verification."""
_SENT_FROM_OUTSIDE = {-signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT, -signal.SIGHUP}


@dataclass
class RunHooks:
    """How a job or a command follows its runs and stops them."""

    recorder: Recorder
    stop: Event = field(default_factory=Event)
    """Set it to end the current run with what it has."""
    check: Callable[[], None] = lambda: None
    """Called throughout a run. If it raises HeatsoakError, the run fails with that reason."""
    agree_start: Callable[[], float] | None = None
    """Gives the `time.monotonic()` at which all ranks begin a round. May raise, like `check`."""
    on_progress: Callable[[Progress], None] | None = None
    on_plan: Callable[[LanePlan], None] = lambda _: None
    """Called once the run's lanes are known. May raise, like `check`."""
    after_run: Callable[[RunResult], None] = lambda _: None
    """Called while the run is still being sampled."""


@dataclass
class _LaneState:
    result: LaneResult
    round_number: int = 0
    stage: Stage | None = None
    """None until it begins."""
    heard_s: float = 0.0
    done: bool = False

    @property
    def outcome(self) -> Outcome:
        return self.result.outcome

    @property
    def model(self) -> object:
        """Lanes with the same value take about as long as each other."""
        return self.outcome.model, self.outcome.member

    def fail(self, reason: str, crashed: bool = False) -> None:
        self.outcome.status, self.outcome.reason = "failed", reason
        self.done, self.result.crashed = True, crashed

    def withdraw(self, reason: str) -> None:
        self.outcome.withdraw(reason)
        self.done = True


@dataclass
class _Assignment:
    """A worker, and the lanes that it is to run."""

    worker: Child
    lanes: list[_LaneState]
    ready: bool = False
    stopping: bool = False
    over: bool = False

    @property
    def current(self) -> list[_LaneState]:
        """The lanes of the first round that has crashed or is not done."""
        first = next((x for x in self.lanes if not x.done or x.result.crashed), self.lanes[-1])
        return [lane for lane in self.lanes if lane.round_number == first.round_number]


@dataclass
class Supervisor:
    request: Request
    hooks: RunHooks
    new_workers: Callable[[int], list[Child]] | None = None
    """Ends the workers so far, and starts this many. Without it, there is no second try."""
    _plan: LanePlan | None = None
    _lanes: list[_LaneState] = field(default_factory=list)
    _measured: RunResult | None = None
    _clock_s: float = 0.0
    """The run's time so far, without waits for other ranks, or time spent suspended."""
    _first_steps: float | None = None
    """The `time.monotonic()` at which a lane began its steps. An earlier pause does no harm."""
    _longest_s: dict[tuple[object, Stage], float] = field(default_factory=dict)
    """By model and stage, the longest silence after which a lane went on."""
    _agreed: set[int] = field(default_factory=set)
    """The rounds that have begun together with the other ranks."""
    _ending: str = ""
    """Why nothing more may run."""

    def run(self, running: Child) -> RunResult:
        point = self.request.point
        with pauses.watched() as paused:
            measured = self._run(running)
            if self._first_steps and paused.spoil(self._first_steps):
                blame.excuse_suspended(chain(measured.outcomes, *measured.elsewhere.values()))
        sound = all(outcome.status == "ok" for outcome in measured.outcomes)
        if point.launcher and not point.follows and not sound:
            launch.cancel_steps()
        self.hooks.after_run(measured)
        return measured

    def _run(self, running: Child) -> RunResult:
        part = self._first_try(running)
        if self._measured:
            return self._measured
        if not self._plan:
            return RunResult([self._lanes[0].outcome])
        while not self._ending and any(lane.result.crashed for lane in part.current):
            self._isolate(part.current)
            if self._ending or not (later := [x for x in self._lanes if not x.done]):
                break
            (part,) = self._run_again([later], self.request.synchronised)
        for lane in self._lanes:
            if not lane.done:
                lane.withdraw(self._ending or "its worker ended before its turn")
        results = [lane.result for lane in self._lanes]
        blame.mark_outliers(results)
        blame.mark_shared_gpu(results, self._try_pairs(results))
        rounds = [[results[x.number] for x in each] for each in self._plan.rounds]
        measured = harness.assemble(workloads.thaw(self.request.point.workload), rounds)
        # `combine` may pass a failure on from one lane to another.
        faults = {(x.outcome.device_id, x.outcome.reason) for x in results if x.outcome.at_fault}
        for outcome in measured.outcomes:
            outcome.at_fault = (outcome.device_id, outcome.reason) in faults
        measured.outcomes += self._plan.missing
        return measured

    def _first_try(self, running: Child, cut_short: bool = False) -> _Assignment:
        # This lane stands for the whole run until the worker sends its plan.
        unknown = Outcome(device_of(self.request.point.params))
        self._lanes = [_LaneState(LaneResult(0, unknown))]
        part = _Assignment(running, self._lanes)
        part.worker.send(self.request)
        self._follow([part], cut_short)
        return part

    def _isolate(self, lanes: list[_LaneState]) -> None:
        """After a crash in this round, run its devices again, each in its own worker."""
        suspects = [lane for lane in lanes if lane.result.crashed]
        cause, names = suspects[0].outcome.reason, {harness.name(x.outcome) for x in suspects}
        again: dict[str, list[_LaneState]] = defaultdict(list)
        for lane in lanes:
            device = harness.name(lane.outcome)
            if not lane.done and names == {device}:
                lane.withdraw(f"another load on this device failed: {cause}")
            elif not lane.done or (lane.result.crashed and len(names) > 1):
                again[device].append(lane)
        if not again:
            return
        out_of_step = lanes[0].round_number in self._agreed
        self._run_again(list(again.values()), synchronised=True)
        failed = {harness.name(x.outcome) for x in lanes if x.outcome.status == "failed"}
        for lane in (lane for group in again.values() for lane in group):
            if out_of_step:  # with the other ranks, so it has no part in their skew
                del lane.outcome.late_s
            if not lane.done or (lane.outcome.status == "ok" and not failed & names):
                found = self._ending or "no device failed when each ran again in its own process"
                lane.withdraw(f"{cause}; {found}")
            elif lane.outcome.status == "ok":
                without = ", ".join(sorted(failed))
                lane.outcome.warnings.append(f"measured again without the load of {without}")

    def _run_again(self, groups: list[list[_LaneState]], synchronised: bool) -> list[_Assignment]:
        """Each group of lanes in a new worker."""
        assert self.new_workers
        assert self._plan
        blanks = [result for results in self._plan.rounds for result in results]
        parts = list(map(_Assignment, self.new_workers(len(groups)), groups))
        for part in parts:
            for lane in part.lanes:
                lane.result = deepcopy(blanks[lane.result.number])
                lane.stage, lane.done = None, False
            only = frozenset(lane.result.number for lane in part.lanes)
            part.worker.send(replace(self.request, only=only, synchronised=synchronised))
        self._follow(parts, cut_short=True)
        return parts

    def _try_pairs(self, results: list[LaneResult]) -> Iterator[LaneResult]:
        """If all GPUs copy to each other and all crashed, run each with just its next neighbour."""
        gpus = list(dict.fromkeys(result.outcome.device_id for result in results))
        if not self.new_workers or not all(x.crashed and len(x.peers) > 1 for x in results):
            return
        timeout_s = (self.request.point.timeout_s - self._clock_s) / len(gpus)
        point = replace(self.request.point, timeout_s=timeout_s, gpus=0)
        hooks = RunHooks(self.hooks.recorder, self.hooks.stop, self.hooks.check)
        for pair in pairwise([*gpus, gpus[0]]):
            if self._ending or hooks.stop.is_set():
                return
            trial = Supervisor(Request(point, self.request.origin, visible_gpus=pair), hooks)
            trial._first_try(self.new_workers(1)[0], cut_short=True)
            yield from (lane.result for lane in trial._lanes if lane.done and lane.result.peers)

    def _follow(self, parts: list[_Assignment], cut_short: bool) -> None:
        """Until each part is done or has crashed. `cut_short` stops them before the timeout."""
        timeout_s, ticked = self.request.point.timeout_s, time.monotonic()
        stop_at_s = timeout_s - min(_VERIFYING_S, (timeout_s - self._clock_s) / 2)
        try:
            while not self._ending and (live := [part for part in parts if not part.over]):
                wait([part.worker.connection for part in live], _POLL_S)
                self._clock_s += min(time.monotonic() - ticked, _LONGEST_TICK_S)
                ticked = time.monotonic()
                for part in live:
                    self._listen(part)
                    self._look_for_hang(part)
                    short_of_time = cut_short and self._clock_s > stop_at_s
                    if (self.hooks.stop.is_set() or short_of_time) and not part.stopping:
                        part.worker.send(worker.STOP)
                        part.stopping = True
                if not (live := [part for part in live if not part.over]):
                    break
                if all(part.ready for part in live):
                    self._begin(live)
                    ticked = time.monotonic()
                self.hooks.check()
                self._guard_temperature(live)
                if self._clock_s > timeout_s and not self._ending:
                    self._time_out(live, cut_short)
        except HeatsoakError as error:
            self._ending = str(error)
            for lane in self._unfinished(parts):
                lane.fail(self._ending)
        if not self.new_workers or self.hooks.stop.is_set():
            self._end_on_crash(parts)

    def _end_on_crash(self, parts: list[_Assignment]) -> None:
        """Without a second try, the first crash is the reason for all lanes that did not finish."""
        crashed = [lane for part in parts for lane in part.lanes if lane.result.crashed]
        if crashed and not self._ending:
            self._ending = f"{harness.name(crashed[0].outcome)} failed: {crashed[0].outcome.reason}"

    def _listen(self, part: _Assignment) -> None:
        try:
            while not part.over and part.worker.connection.poll():
                self._hear(part, part.worker.connection.recv())
        except (EOFError, ConnectionError):
            part.over, status = True, part.worker.wait(5)
            ending = "stopped answering" if status is None else describe_exit(status)
            reason = f"the worker {ending}"
            lanes = [lane for lane in part.current if not lane.done]
            crashed = status not in _SENT_FROM_OUTSIDE and any(x.outcome.on_gpu for x in lanes)
            for lane in lanes:
                lane.fail(reason, crashed)
            if not crashed:
                self._ending = reason

    def _hear(self, part: _Assignment, message: object) -> None:
        match message:
            case LanePlan() if not self._plan:
                self._plan = message
                self._lanes = part.lanes = [
                    _LaneState(deepcopy(result), number)
                    for number, results in enumerate(message.rounds)
                    for result in results
                ]
                self.hooks.on_plan(message)
            case LanePlan() if self._plan and _devices(message) != _devices(self._plan):
                part.over, self._ending = True, "after a fault, the node shows other devices"
            case Heartbeat():
                self._advance(self._lanes[message.number], message.stage)
            case LaneResult():
                lane = self._lanes[message.number]
                if message.outcome.status == "ok":
                    self._advance(lane, "waiting")
                message.crashed &= message.outcome.on_gpu  # a CPU's error leaves its process sound
                lane.result, lane.done = message, True
                if all(x.done for x in part.current):
                    part.over = any(x.result.crashed for x in part.current)
            case Progress() if self.hooks.on_progress:
                self.hooks.on_progress(message)
            case RunResult():
                part.over = True
                if part.lanes is self._lanes:
                    self._measured = message
                elif not all(lane.done for lane in part.lanes):
                    self._ending = f"a new worker could not begin: {message.outcomes[0].reason}"
            case worker.READY:
                part.ready = True
            case worker.ROUND_OVER if self.hooks.agree_start:
                part.worker.send(self.hooks.agree_start())
            case worker.NEEDS_NEW_WORKER if self.new_workers:
                (part.worker,) = self.new_workers(1)
                part.stopping = False
                part.worker.send(self.request)

    def _advance(self, lane: _LaneState, stage: Stage) -> None:
        if lane.stage:
            key = lane.model, lane.stage
            self._longest_s[key] = max(self._longest_s.get(key, 0), self._clock_s - lane.heard_s)
        lane.stage, lane.heard_s = stage, self._clock_s
        if stage == "steps":
            self._first_steps = self._first_steps or time.monotonic()

    def _begin(self, parts: list[_Assignment]) -> None:
        # A round whose lanes all failed in set-up is done before it asks for its start.
        begun = [lane.round_number for part in parts for lane in part.lanes if lane.stage]
        number, start = max(begun, default=0), time.monotonic()
        if self.hooks.agree_start and number not in self._agreed:
            self._agreed.add(number)
            start = self.hooks.agree_start()
        for part in parts:
            part.ready = False
            part.worker.send(start)

    def _overdue(self, lane: _LaneState) -> float:
        """How long a GPU has been silent, as a share of its limit. 0 if no limit is known."""
        if lane.stage in (None, "waiting") or lane.result.once or not lane.outcome.on_gpu:
            return 0
        usual_s = self._longest_s.get((lane.model, lane.stage))
        if usual_s is None and lane.stage == "steps":  # set-up has taken trial steps
            usual_s = self._longest_s.get((lane.model, "set-up"))
        if usual_s is None:
            return 0
        assert self._plan
        # Lanes that run in turn may differ in their work, so each keeps its share of the timeout.
        rounds = self._plan.rounds
        in_turn = len(rounds) > 1 and len(rounds[lane.round_number]) == 1
        share_s = self.request.point.timeout_s / len(rounds) if in_turn else 0
        return (self._clock_s - lane.heard_s) / max(HUNG_S, _HUNG_FACTOR * usual_s, share_s)

    def _look_for_hang(self, part: _Assignment) -> None:
        lanes = list(self._unfinished([part]))
        if max(map(self._overdue, lanes), default=0) < 1:
            return
        part.over = True
        part.worker.process.kill()
        # One hung GPU may soon hold up others, in the driver, so those are suspects too.
        for lane in lanes:
            if self._overdue(lane) > 0.5:
                silent = show_seconds(round(self._clock_s - lane.heard_s))
                lane.fail(f"it hung: no progress in its {lane.stage} for {silent}", crashed=True)

    def _time_out(self, parts: list[_Assignment], cut_short: bool) -> None:
        """The lanes that held the run up fail. Those that waited for them are not measured."""
        self._ending = f"timed out after {show_seconds(self.request.point.timeout_s)}"
        if cut_short:  # they did not have the whole time
            self._ending = f"after a fault, the run {self._ending}"
            return
        lanes = list(self._unfinished(parts))
        working = [lane for lane in lanes if lane.stage != "waiting"]
        longest_s = max((self._clock_s - lane.heard_s for lane in working), default=0)
        stuck = [x for x in working if self._clock_s - x.heard_s > max(2, longest_s / 2)]
        for lane in stuck or working or lanes:
            lane.fail(self._ending)
        if stuck:
            self._ending = f"{harness.name(stuck[0].outcome)} {self._ending}"

    def _guard_temperature(self, parts: list[_Assignment]) -> None:
        if (limit := self.request.point.max_temperature) is None or not self._plan:
            return
        lanes = list(self._unfinished(parts))
        blame.fail_too_hot([lane.outcome for lane in lanes], limit, self.hooks.recorder)
        for lane in lanes:
            if lane.outcome.status == "failed":
                lane.done, self._ending = True, "max_temperature stopped the run"

    @staticmethod
    def _unfinished(parts: list[_Assignment]) -> Iterator[_LaneState]:
        return (lane for part in parts if not part.over for lane in part.current if not lane.done)


def _devices(plan: LanePlan) -> list[str]:
    return [result.outcome.device_id for results in plan.rounds for result in results]
