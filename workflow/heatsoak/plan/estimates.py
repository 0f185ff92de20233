"""How long runs will take, from the times that a campaign has already measured."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from statistics import fmean, median

from heatsoak.plan.jobs import expected_s, longest_s
from heatsoak.plan.points import this_host
from heatsoak.plan.specs import Point, Task
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import Manifest, point_of
from heatsoak.store.outcomes import kind_of
from heatsoak.store.summaries import RecordSummary

_SHORTEST_S = 0.01


class _Times:
    """Durations under a name, with the average of each name's."""

    def __init__(self, average: Callable[[list[float]], float] = median) -> None:
        self._average = average
        self._all: dict[str, list[float]] = defaultdict(list)
        self._averages: dict[str, float] = {}

    def add(self, name: str, seconds: float) -> None:
        self._all[name].append(seconds)
        self._averages.pop(name, None)

    def typical_s(self, name: str) -> float | None:
        if name not in self._averages and name in self._all:
            self._averages[name] = self._average(self._all[name])
        return self._averages.get(name)


class Estimates:
    """A run takes as long as its point's other runs did, or else as the same work did elsewhere.

    Until either is known, it takes as long as its workload expects, plus what its experiment's
    other points took beyond that.
    """

    def __init__(
        self,
        campaign: Campaign,
        manifest: Manifest,
        tasks: Sequence[Task],
        earlier: Mapping[str, RecordSummary],
    ) -> None:
        """`tasks` are the plan's. `earlier` has each run's newest attempt from before the plan."""
        self._declarations = manifest.declarations
        self._points = {task.point.id: task.point for task in tasks}
        self._cases = {x.id: x.work.case({}) for x in self._points.values() if x.work}
        # A program is expected to take the same time at each point, so finished points count too.
        programs = {x.experiment: x for x in self._points.values() if self._is_program(x)}
        for each in manifest.points:
            if each.experiment in programs:
                self._points.setdefault(each.point, programs[each.experiment])
        self._by_point, self._by_case, self._unsuccessful = _Times(), _Times(), _Times()
        self._extra_by_experiment = _Times(fmean)
        for key, summary in earlier.items():
            self._add_if_ok(key, summary)
        for task in (task for task in tasks if task.key in earlier):
            # The newest attempt may have failed, while one before it has a time.
            for attempt in range(earlier[task.key].attempt - 1, 0, -1):
                if not self.is_measured(task) and campaign.record_path(task.key, attempt).exists():
                    self._add_if_ok(task.key, campaign.read_summary(task.key, attempt))

    def add(self, key: str, summary: RecordSummary) -> None:
        """A run of the plan. If it failed or was skipped, its repeats may do the same."""
        self._add_if_ok(key, summary)
        if summary.status != "ok" and summary.elapsed_s:
            self._unsuccessful.add(point_of(key), summary.elapsed_s)

    def is_measured(self, task: Task) -> bool:
        return self._measured_s(task.point) is not None

    def is_guess(self, task: Task) -> bool:
        """Whether it may not be needed, or runs a user's program whose time nobody knows yet."""
        return not task.is_certain or (self._is_program(task.point) and not self.is_measured(task))

    def run_s(self, task: Task) -> float:
        """With the cooldown before it."""
        point = task.point
        if (run_s := self._measured_s(point)) is None:
            if self._lacks_gpu(point):
                run_s = 0.0
            elif (extra_s := self._extra_by_experiment.typical_s(point.experiment)) is not None:
                run_s = point.expected_s + extra_s
            else:
                return expected_s([task])
        return min(max(run_s, _SHORTEST_S) + point.cooldown_s, longest_s([task]))

    def _add_if_ok(self, key: str, summary: RecordSummary) -> None:
        if summary.status != "ok" or not summary.elapsed_s:
            return
        self._by_point.add(point_of(key), summary.elapsed_s)
        if summary.case:
            self._by_case.add(summary.case, summary.elapsed_s)
        if point := self._points.get(point_of(key)):
            self._extra_by_experiment.add(point.experiment, summary.elapsed_s - point.expected_s)

    def _measured_s(self, point: Point) -> float | None:
        return (
            self._by_point.typical_s(point.id)
            or self._unsuccessful.typical_s(point.id)
            or self._by_case.typical_s(self._cases.get(point.id, ""))
        )

    def _is_program(self, point: Point) -> bool:
        declared = self._declarations.get(point.workload["workload"])
        return bool(declared and declared.tests_hardware and not declared.stepped)

    def _lacks_gpu(self, point: Point) -> bool:
        """Then an optional run is skipped at once."""
        if not point.optional or point.gpus or self._host_has_gpus:
            return False
        return any(kind_of(str(value)) == "gpu" for value in point.params.values())

    @cached_property
    def _host_has_gpus(self) -> bool:
        return this_host().has_gpus
