"""A run under a profiler. The workload runs once for each group of counters, and is not timed."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from heatsoak import workloads
from heatsoak.counters import causes, likwid, markers, perf, trial
from heatsoak.counters.causes import Cause
from heatsoak.errors import HeatsoakError, Unavailable
from heatsoak.host import child, logs
from heatsoak.host.cpus import Topology, format_list
from heatsoak.measure import harness, worker
from heatsoak.measure.messages import RunResult
from heatsoak.measure.supervisor import RunHooks, Supervisor
from heatsoak.measure.worker import Request
from heatsoak.plan.specs import Point
from heatsoak.store.outcomes import Outcome, device_of
from heatsoak.workloads.base import UserProgram, Workload


def measure(request: Request, log: IO[bytes], hooks: RunHooks) -> RunResult:
    point = request.point
    workload = workloads.thaw(point.workload)
    unmade = Outcome(device_of(point.params))
    try:
        lane = workload.rounds(Topology())[0][0]
        unmade = harness.blank_result(0, lane).outcome
        if isinstance(workload, UserProgram):
            workload.locate()
        groups, left_out = _groups(point)
    except HeatsoakError as error:
        harness.fail(unmade, error, point.optional)
        return RunResult([unmade])
    profiler = _Profiler(request, workload, lane.cpus, log, hooks)
    parts = []
    for group in groups:
        parts.append(part := profiler.count(group))
        if part.outcomes[0].status != "ok":
            return part
    measured = parts[0] if len(parts) == 1 else _joined(groups, parts)
    measured.outcomes[0].warnings += left_out
    return measured


def _groups(point: Point) -> tuple[list[str], list[str]]:
    """The groups that count in a short trial, and a warning for each of the others."""
    tool = perf if point.profiler == "perf" else likwid
    every = tool is likwid and point.counters == "available"
    rated = likwid.ratings() if every else {point.counters: tool.rating(point.counters)}
    if isinstance(rated, Cause):
        rated = {point.counters: trial.Rating("unusable", rated)}
    lost = {name: x.cause for name, x in rated.items() if x.cause and x.state == "unusable"}
    if len(lost) == len(rated):
        needs = "" if shutil.which(tool.PROGRAM) else f"program:{tool.PROGRAM}"
        cause = next(iter(lost.values()))
        raise Unavailable(f"{tool.PROGRAM} cannot count {point.counters}: {cause.text}", needs)
    left_out = [f"group {name} is left out: {cause.text}" for name, cause in lost.items()]
    return [name for name in rated if name not in lost], left_out


def _joined(groups: list[str], parts: list[RunResult]) -> RunResult:
    outcomes = [part.outcomes[0] for part in parts]
    # The details are those of the execution that other processes disturbed most.
    whole = replace(
        max(outcomes, key=lambda each: each.foreign_load or 0),
        window=None,
        counts=[count for each in outcomes for count in each.counts],
        series={key: value for each in outcomes for key, value in each.series.items()},
        warnings=list(dict.fromkeys(text for each in outcomes for text in each.warnings)),
    )
    phases = [
        replace(phase, name=f"{phase.name} {group}")
        for group, part in zip(groups, parts, strict=True)
        for phase in part.phases
    ]
    return RunResult([whole], phases)


@dataclass
class _Profiler:
    request: Request
    workload: Workload
    cpus: tuple[int, ...]
    log: IO[bytes]
    hooks: RunHooks

    def __post_init__(self) -> None:
        self._by_perf = self.request.point.profiler == "perf"
        self._marked = not isinstance(self.workload, UserProgram) or (
            not self._by_perf and _has_markers(self.workload)
        )

    def count(self, group: str) -> RunResult:
        start = self.log.seek(0, os.SEEK_END)
        with trial.scratch() as folder:
            measured = self._execute(group, folder)
            outcome = measured.outcomes[0]
            said = logs.read_ends(self.log, trial.OUTPUT_BYTES, start)
            if self._by_perf:
                counts = perf.read(group, markers.REGION if self._marked else "", folder)
            else:
                counts = likwid.read(folder, said)
        guessed = isinstance(self.workload, UserProgram) and self.workload.markers is None
        if outcome.status == "ok" and not counts and self._marked and guessed:
            self._marked = False  # it mentions markers, but closed no region
            return self.count(group)

        window = outcome.window.name if outcome.window else ""
        steps = sum(sum(each.steps) for each in outcome.batches if each.phase == window)
        declared = {f"declared {rate} {group}": [x * steps] for rate, x in outcome.work.items()}
        outcome.figures, outcome.work, outcome.batches, outcome.series = [], {}, [], {}
        outcome.details["profiler"] = self.request.point.profiler
        rating = trial.rate(counts, said)
        if outcome.status != "ok":
            if cause := causes.in_transcript(said):
                outcome.reason += f"; {cause.text}"
        elif rating.cause and rating.state == "unusable":
            outcome.status, outcome.reason = "failed", f"nothing was counted: {rating.cause.text}"
        else:
            outcome.counts = counts
            if rating.cause:
                outcome.warnings.append(f"{group}: {rating.cause.text}")
            seen = {int(count.scope) for count in counts if count.scope.isdigit()}
            if declared and seen and (unseen := set(self.cpus) - seen):
                outcome.warnings.append(f"{group}: CPUs {format_list(unseen)} were not counted")
            elif not self.workload.declaration().pulsed:  # pulses go on after the last step
                outcome.series = declared
        return measured

    def _execute(self, group: str, folder: Path) -> RunResult:
        point = replace(self.request.point, optional=False)
        if isinstance(self.workload, UserProgram):
            launch = self._wrap(group, folder, self.workload.arguments, self.cpus)
            point = replace(
                point, counters="", workload=workloads.freeze(self.workload.launched_as(launch))
            )
            command = list(worker.COMMAND)
        else:
            command = self._wrap(group, folder, list(worker.MARKED_COMMAND), ())
        env = os.environ | point.conditions.variables()
        with child.started(command, stdout=self.log, stderr=self.log, env=env) as running:
            measured = Supervisor(replace(self.request, point=point), self.hooks).run(running)
            if measured.outcomes[0].status == "ok":
                # The profiler writes its counts once the worker has ended by itself.
                running.send(None)
                running.wait(2 * trial.PATIENCE_S)
        return measured

    def _wrap(self, group: str, folder: Path, inner: list[str], own: tuple[int, ...]) -> list[str]:
        """`own` are the CPUs of a user's program. A worker picks its own, and pins its threads."""
        if self._by_perf:
            return perf.wrap(group, self._marked, folder, inner)
        if own and self._marked:  # a region needs its thread to stay on one CPU
            return likwid.wrap(group, own, "-m -C", folder, inner)
        freed = likwid.confined(own or Topology().allowed, inner)
        return likwid.wrap(group, self.cpus, "-m -c" if self._marked else "-c", folder, freed)


def _has_markers(command: UserProgram) -> bool:
    """-m counts nothing in a program without markers, and its pinning can slow one down."""
    if command.markers is not None:
        return command.markers
    words = [command.locate(), *command.arguments[1:], *command.files]
    return any(map(markers.mentioned_in, words))
