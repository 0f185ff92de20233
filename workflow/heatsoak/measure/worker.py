"""The process that runs workloads.

It is a separate process, so a crash or a hang costs only one run. It is reused from run to run,
so imports and the CUDA context are paid for once.
"""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import chain
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any

from heatsoak import workloads
from heatsoak.counters import markers, perf
from heatsoak.devices import gpus
from heatsoak.errors import NoGpu
from heatsoak.host import child, launch
from heatsoak.host.pauses import SUSPENDED
from heatsoak.measure import harness
from heatsoak.measure.messages import LanePlan, LaneResult, Progress, RunResult
from heatsoak.measure.suspension import Suspension
from heatsoak.plan.specs import Point
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Lane, Load, Workload

COMMAND = (sys.executable, "-P", "-X", "faulthandler", "-c", f"import {__name__} as w; w.serve()")
MARKED_COMMAND = (sys.executable, "-P", "-c", f"import {__name__} as w; w.serve_marked()")
NEEDS_NEW_WORKER = "needs a new worker"
"""From the worker, before it exits: it may hold GPU contexts, and this run needs free GPUs."""
STOP = "stop"
"""To the worker: end this run with what it has."""
READY = "ready"
"""From the worker: a round is set up. The answer is the `time.monotonic()` to begin at."""
ROUND_OVER = "round over"
"""From the worker, in a run that spans nodes. The answer comes once it is over on all."""


@dataclass(frozen=True)
class Request:
    """To the worker: make one run. It sends what the harness reports and, last, `RunResult`."""

    point: Point
    origin: float
    synchronised: bool = False
    wants_progress: bool = False
    missing_cpus: int = 0
    only: frozenset[int] | None = None
    """For these two, see `harness.RunOptions`."""
    visible_gpus: tuple[str, ...] = ()
    """For a new worker: the ids of the only GPUs that it may see."""
    owner: int = field(default_factory=os.getpid)
    """The process that watches the run. Under a profiler, that is not the worker's parent."""


def serve_marked() -> None:
    """Under a profiler."""
    with markers.session():
        serve()


def serve() -> None:
    logging.basicConfig(format="%(message)s")
    connection = child.to_owner()
    inbox: SimpleQueue[Any] = SimpleQueue()
    stop, sending = Event(), Lock()
    suspension = Suspension(stop)
    gpu_use = 0

    def listen() -> None:
        while (message := connection.recv()) is not None:
            if isinstance(message, Request):
                suspension.begin_run(message.owner)
            if message == STOP:
                stop.set()
            else:
                inbox.put(message)
        inbox.put(None)

    def send(message: object) -> None:
        with sending:
            connection.send(message)

    def tell(news: object) -> None:
        nonlocal gpu_use
        if isinstance(news, LanePlan):
            if _gpu_use(news) < gpu_use:
                send(NEEDS_NEW_WORKER)
                raise SystemExit
            gpu_use = _gpu_use(news)
        ended = news.outcome if isinstance(news, LaneResult) else None
        if ended and ended.status in ("ok", "not_measured") and suspension.happened():
            ended.withdraw(SUSPENDED)
        send(news)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # an exception would wait for the lanes' threads
    Thread(target=listen, daemon=True).start()
    import_module("numpy")  # nearly every load needs it, and the sampler is still starting
    send("started")  # the runner waits for any message before it measures idle power
    previous = None
    while request := inbox.get():
        if request.visible_gpus:
            gpus.restrict(request.visible_gpus)
        workload = workloads.thaw(request.point.workload)
        if previous and not previous.keeps_for(workload):
            previous.release()
        previous = workload
        measured = _run(workload, request, stop, tell, inbox.get)
        sys.stdout.flush()
        send(measured)


def _gpu_use(plan: LanePlan) -> int:
    """2 for a load on a GPU, 1 for one on the CPU, which may open a context to pin memory, and 0
    for a user's program. Contexts end only with the process, so a lower use needs a new worker."""
    uses = {"gpu": 2, "cpu": 1, "node": 0}
    kinds = {result.outcome.kind for result in chain(*plan.rounds)}
    return uses["gpu"] if "gpu" in kinds else min((uses[kind] for kind in kinds), default=1)


def _profiled_region(lane: Lane, load: Load) -> AbstractContextManager[object]:
    if perf.CONTROL in os.environ:
        return perf.region()
    team = getattr(load, "team", None)
    return markers.region(team.each if team else lambda task: task(0))


def _run(
    workload: Workload,
    request: Request,
    stop: Event,
    send: Callable[[object], None],
    receive: Callable[[], float],
) -> RunResult:
    def agree_start() -> float:
        if not request.synchronised:
            return time.monotonic()
        send(READY)
        return receive()

    def between_rounds() -> None:
        if point.node_count > 1 and request.only is None:
            send(ROUND_OVER)
            receive()

    def report(news: object) -> None:
        if isinstance(news, LanePlan) and any(x.outcome.on_gpu for x in chain(*news.rounds)):
            news = replace(news, missing=_with_missing_gpus([], point))
        if request.wants_progress or not isinstance(news, Progress):
            send(news)

    point = request.point
    control = harness.RunOptions(request.origin, point.optional, stop, agree_start, report)
    control = replace(control, only=request.only, missing_cpus=request.missing_cpus)
    control = replace(control, follows=point.follows, between_rounds=between_rounds)
    launch.use(point.launcher, point.node_count)
    if point.counters:
        control = replace(control, region=_profiled_region)
    measured = harness.run(workload, control)
    if measured.lacks_gpus or any(outcome.on_gpu for outcome in measured.outcomes):
        measured.outcomes = _with_missing_gpus(measured.outcomes, point)
    return measured


def _with_missing_gpus(outcomes: list[Outcome], point: Point) -> list[Outcome]:
    """A failed outcome for each GPU that the target states and the node lacks."""
    if not point.gpus:
        return outcomes
    try:
        found = len(gpus.visible())
    except NoGpu:
        if point.optional and not point.node:  # a named node must have its GPUs
            return outcomes
        found, outcomes = 0, []
    except Exception:  # the run met the same error, and gives it as its reason
        return outcomes
    reason = f"the node shows {found} of the {point.gpus} GPUs that its target asks for"
    missing = Outcome("gpu", status="failed", reason=reason, at_fault=True)
    return [*outcomes, *(replace(missing) for _ in range(found, point.gpus))]
