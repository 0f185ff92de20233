"""A verdict for each device and metric: whether it changed, since when, and what else did."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import index
from typing import NamedTuple, SupportsIndex

import pandas as pd

from heatsoak.errors import HeatsoakError
from heatsoak.tables import display
from heatsoak.tables.frames import asked, is_rebuilt
from heatsoak.tables.host_settings import differing_items
from heatsoak.verdicts.compare.significance import LEAST_UNPAIRED_LOSS
from heatsoak.verdicts.formats import Status
from heatsoak.verdicts.history import series
from heatsoak.verdicts.history.series import Series
from heatsoak.verdicts.history.snapshot import Snapshot
from heatsoak.verdicts.history.whereabouts import Whereabouts


class Verdict(StrEnum):
    """The worst first."""

    WORSE = "worse"
    NOT_MEASURED = "not_measured"
    INCONCLUSIVE = "inconclusive"
    BETTER = "better"
    SAME = "same"
    NEW = "new"
    REPLACED = "replaced"
    ENDED = "ended"

    @property
    def status(self) -> Status:
        if self in (Verdict.BETTER, Verdict.SAME):
            return Status.PASS
        findings = {Verdict.WORSE: Status.FAIL, Verdict.NOT_MEASURED: Status.ERROR}
        return findings.get(self, Status.SKIPPED)


class Trend(NamedTuple):
    """A row of `history --csv`, and its series."""

    host: str
    device_id: str
    metric: str
    verdict: Verdict
    ratio: float = math.nan
    since: str = ""
    gradual: bool = False
    before: float = math.nan
    after: float = math.nan
    unit: str = ""
    point: str = ""
    device_name: str = ""
    drift: float = math.nan
    campaigns: int = 0
    settings: str = ""
    reason: str = ""
    series: Series | None = None


@dataclass(frozen=True)
class History:
    campaigns: Sequence[Snapshot]
    trends: list[Trend]
    """The worst first."""
    events: list[str]
    """Sentences on GPUs that moved or were replaced."""

    @property
    def clean(self) -> bool:
        return not any(x.verdict.status in (Status.FAIL, Status.ERROR) for x in self.trends)

    @property
    def rows(self) -> pd.DataFrame:
        table = pd.DataFrame([each[:-1] for each in self.trends], columns=Trend._fields[:-1])
        return table.astype({"verdict": str})

    def headline(self) -> str:
        counts = Counter(each.verdict for each in self.trends)
        shown = (x for x in Verdict if counts[x] or x in (Verdict.WORSE, Verdict.SAME))
        tally = ", ".join(f"{counts[x]:,} {x.replace('_', ' ')}" for x in shown)
        first, last = self.campaigns[0].name, self.campaigns[-1].name
        return f"{len(self.campaigns):,} campaigns, {first} to {last}. Of their series: {tally}."


def judge(campaigns: Sequence[Snapshot], min_effect: float, drift: float) -> History:
    if len(campaigns) < 2:
        raise HeatsoakError(
            f"a history needs two campaigns or more, and there is only {campaigns[0].name}. If a "
            "column of a CSV file tells them apart, pass --column campaign=NAME"
        )
    judging = _Judge(campaigns, min_effect, drift)
    trends = [*map(judging.trend, judging.series)]
    trends += judging.lost_runs(trends)
    if all(x.verdict in (Verdict.NEW, Verdict.ENDED) for x in trends):
        raise HeatsoakError(
            f"{campaigns[-1].name} has no device and point in common with an earlier campaign"
        )
    rank = {verdict: place for place, verdict in enumerate(Verdict)}
    trends.sort(key=lambda x: (rank[x.verdict], -abs(math.log(x.ratio)) if x.ratio > 0 else 0))
    return History(campaigns, trends, list(judging.events()))


class _Judge:
    def __init__(self, campaigns: Sequence[Snapshot], min_effect: float, drift: float) -> None:
        self._campaigns, self._last, self._min_effect = campaigns, len(campaigns) - 1, min_effect
        rows = series.all_results(campaigns)
        self._hosts, self._cases = rows["host"].tolist(), rows["case"].tolist()
        self.series = series.of(rows, len(campaigns), min_effect, drift)
        self._gpus = Whereabouts(rows, self._last)
        self._forerunners = {
            (x.work, x.newest.metric, new.device): x
            for x in self.series
            if (new := self._gpus.successors.get(x.newest.device))
        }
        now = [x for x in self.series if x.rows[-1] >= 0]
        self._done_now = {(x.work, x.newest.metric) for x in now}
        self._done_before = {(x.work, x.newest.metric) for x in self.series if x.rows[-2] >= 0}
        self._done_lately = self._done_now | self._done_before
        self._hosts_now = {x.newest.host for x in now}
        self._begun = {
            (x.newest.experiment, x.newest.metric)
            for x in now
            if (x.work, x.newest.metric) not in self._done_before
        }
        self._placed = set(display.tuples(campaigns[-1].placed, ["point", "host"]))
        self._placed_points = {point for point, _ in self._placed}
        self._lost = defaultdict(list)
        for run in campaigns[-1].lost.itertuples():
            self._lost[asked(str(run.case))].append(run)

    def trend(self, own: Series) -> Trend:
        newest, course, measured = own.newest, own.course, own.measured
        trend = Trend(newest.host, newest.device[1], newest.metric, Verdict.NEW)._replace(
            unit=newest.unit,
            point=newest.label,
            device_name=newest.device_name,
            campaigns=len(measured),
            series=own,
        )
        if course and len(measured) > 1:
            trend = _changed(trend, Verdict(course.verdict), course.before, course.after)
            trend = trend._replace(drift=course.drift, gradual=course.gradual)
            if course.since is not None and course.verdict == "same":
                trend = trend._replace(
                    reason=f"it was worse from {self._name(course.since)} on, and has recovered"
                )
            elif course.since is not None:
                settings = self._settings(own, measured[measured < course.since][-1], course.since)
                trend = trend._replace(since=self._name(course.since), settings=settings)
        elif course:
            trend = trend._replace(after=course.after, since=self._name(measured[0]))
        if course and trend.verdict is not Verdict.WORSE:
            trend = self._against_forerunner(trend, own, course.after)
        return trend if len(measured) and measured[-1] == self._last else self._absent(trend, own)

    def _against_forerunner(self, trend: Trend, own: Series, value: float) -> Trend:
        """Two sound GPUs may differ, so only a large loss counts."""
        old: Series | None = own
        while old and (old := self._forerunners.get((own.work, trend.metric, old.newest.device))):
            if not (old.course and old.course.after > 0 and value > 0):
                continue
            was = old.course.before if old.course.verdict == "worse" else old.course.after
            ratio = value / was if own.newest.better == "higher" else was / value
            if ratio < 1 - max(LEAST_UNPAIRED_LOSS, self._min_effect):
                return _changed(trend, Verdict.WORSE, was, value)._replace(
                    since=self._name(self._gpus.successors[old.newest.device].campaign),
                    reason=f"against {old.newest.device[1]}, whose place it has",
                )
        return trend

    def _absent(self, trend: Trend, own: Series) -> Trend:
        """For a series that has no value in the last campaign."""
        newest, measured = own.newest, own.measured
        since = self._name(measured[-1] + 1 if len(measured) else (own.rows >= 0).argmax())
        work, verdict = (own.work, newest.metric), Verdict.NOT_MEASURED
        lost = self._lost.get(asked(newest.case), [])
        here = (x for x in lost if x.host in (newest.host, ""))
        failed = next((x for x in here if x.device_id in (trend.device_id, "", "node")), None)
        if own.rows[-1] >= 0 and not failed:
            reason = "a run has no value above zero"
            if newest.foreign_load:
                reason = "all repeats ran under foreign load"
            elif newest.copied:
                reason = "its runs are copies from an earlier campaign"
        elif new := self._gpus.successors.get(newest.device):
            verdict, since = Verdict.REPLACED, self._name(new.campaign)
            reason = f"{new.device[1]} took its place"
        elif failed:
            reason = display.one_line(failed.reason)
        elif work not in self._done_now and (newest.experiment, newest.metric) in self._begun:
            verdict, reason = Verdict.ENDED, "its experiment now does other work"
        elif work not in self._done_lately and not (lost or self._is_gone(own)):
            verdict, reason = Verdict.ENDED, "no device does this work any more"
        elif (
            newest.point in self._placed_points and (newest.point, newest.host) not in self._placed
        ):
            if trend.verdict is Verdict.WORSE:
                return trend._replace(reason=f"it was last measured in {self._name(measured[-1])}")
            verdict, reason = Verdict.ENDED, "Slurm gave the job other nodes"
        else:
            reason = f"{self._name(self._last)} lacks it"
        if trend.verdict is Verdict.WORSE:
            change = display.percent(trend.ratio - 1, signed=True)
            reason = f"{reason.rstrip('.')}; it had been worse since {trend.since} ({change})"
        return _changed(trend, verdict, trend.after, math.nan)._replace(
            since=since, gradual=False, settings="", reason=reason
        )

    def _is_gone(self, own: Series) -> bool:
        """Whether its work ended because its host did. Under Slurm, the plan says that."""
        regular = len(own.measured) > 1 and not self._placed
        return regular and own.newest.host not in self._hosts_now

    def lost_runs(self, trends: list[Trend]) -> list[Trend]:
        """Runs of the last campaign that failed beside good repeats, or never gave a result."""
        missing = (x for x in trends if x.verdict is Verdict.NOT_MEASURED and x.series)
        told = {
            (host, device_id, asked(x.series.work))
            for x in missing
            if x.series
            for host in (x.host, "")
            for device_id in (x.device_id, "", "node")
        }
        found = {
            (x.host, x.device_id, x.label): x
            for case, runs in self._lost.items()
            for x in runs
            if x.status != "skipped" and (x.host, x.device_id, case) not in told
        }
        return [
            Trend(str(x.host), str(x.device_id), "", Verdict.NOT_MEASURED)._replace(
                since=self._name(self._last),
                point=str(x.label),
                device_name=str(x.device_name),
                reason=f"a run gave no result: {display.one_line(x.reason)}",
            )
            for x in found.values()
        ]

    def events(self) -> Iterator[str]:
        for was, now in self._gpus.moves:
            when = self._name(now.campaign)
            yield f"Moved: {now.device[1]} went from {was.host} to {now.host} in {when}."
        for old, new in self._gpus.successors.items():
            when = self._name(new.campaign)
            yield f"Replaced: {old[1]} by {new.device[1]} on {new.host} in {when}."

    def _name(self, campaign: SupportsIndex) -> str:
        return self._campaigns[index(campaign)].name

    def _settings(self, own: Series, before: int, after: int) -> str:
        """What differs on the device and its host between two campaigns, if both record it."""
        sides = []
        for campaign in (before, after):
            host, known = self._hosts[own.rows[campaign]], self._campaigns[campaign].settings
            parts = [own.newest.device[1], "node", "cpu"]
            if own.newest.device[1] == "node":  # a program may use any of its host's devices
                parts += [device_id for of, device_id in known if of == host]
            facts = {k: x for part in parts for k, x in known.get((host, part), {}).items()}
            sides.append({("", "host"): host} | facts)
        was, now = sides
        found = [
            "{}: {} -> {}".format(" ".join(fact).strip(), *differing_items(was[fact], value))
            for fact, value in now.items()
            if was.get(fact, value) != value
        ]
        rebuilt = is_rebuilt(self._cases[own.rows[before]], self._cases[own.rows[after]])
        return "; ".join([*found, "the program's files"] if rebuilt else found)


def _changed(trend: Trend, verdict: Verdict, before: float, after: float) -> Trend:
    ratio = after / before if before > 0 else math.nan
    # Logarithms leave an error in the last digits.
    before, after, ratio = (float(f"{x:.10g}") for x in (before, after, ratio))
    return trend._replace(verdict=verdict, before=before, after=after, ratio=ratio)
