"""Compares each device's results with its peers and with the config's floors."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display, pairs
from heatsoak.tables.frames import DEVICE, Tables, detail
from heatsoak.verdicts.accept import fleet_rule, floors, peers, yardstick
from heatsoak.verdicts.accept.findings import Cause, Criterion, Device, Path, Verdict
from heatsoak.verdicts.accept.yardstick import Yardstick
from heatsoak.verdicts.results import judged, never_zero, resolutions, with_ids

# A repeat this many times faster or slower than the device's median is not noise.
_ERRATIC = 1.5
_FOREIGN_LOAD = "other processes used the device (foreign load)"


class Result(NamedTuple):
    """One metric of one device on one point, over its repeats."""

    host: str
    device_id: str
    case: str
    metric: str
    experiment: str
    label: str
    device_name: str
    model: str
    unit: str
    better: str
    judged: bool
    """If not, only floors apply to it."""
    run: int
    value: float
    """The median. NaN if there is none."""
    lowest: float
    highest: float
    repeats: int
    scatter: float
    """The standard deviation of the repeats, as a fraction of their median."""
    foreign_load: bool
    """Other processes used the device in every repeat."""
    floor: float
    ceiling: float
    group: int
    mixed_routes: bool
    yardstick: Yardstick
    no_pass: str = ""
    """See `Outcome.no_pass`."""
    least_devices: float = math.nan
    """See `Outcome.least_devices`."""
    resolution: float = 0.0
    """See `Metric.resolution`."""

    @property
    def device(self) -> Device:
        return Device(self.host, self.device_id)

    def shown(self, value: float) -> str:
        return display.quantity(value, self.unit)


class PeerGroup(NamedTuple):
    """What the results of one group show together."""

    devices: int
    """The number of results that the limits come from."""
    noise: float
    """How far noise may take a repeat from its device's median, as a fraction of it."""
    limits: fleet_rule.Limits | None = None
    several_kinds_of_route: bool = False
    may_be_repeats: bool = False
    """The results do not name their devices, and may come from too few for a pass."""


class Check(NamedTuple):
    result: Result
    peers: PeerGroup
    verdict: Verdict
    reason: str = ""
    worse: float = math.nan
    """How much worse than the reference, as a fraction. NaN if the peers did not judge it."""
    software: bool = False
    """See `Finding.software`."""
    cause: Cause | None = None
    """None if it is to be sought in the device's telemetry."""
    path: Path | None = None

    def criterion(self, rules: Accept) -> Criterion:
        """With the strictest of its limits: from its peers, its floors and its device's peak."""
        result, reason = self.result, self.reason or self.result.yardstick.note
        if result.better == "lower" or not (result.judged or math.isnan(result.ceiling)):
            limit = np.fmin(result.ceiling, self.reference * (1 + self.limit))
        else:
            by_peers = self.reference * (1 - self.limit)
            limit = np.fmax.reduce([result.floor, by_peers, result.yardstick.limit(rules)])
        figure = (result.value, float(limit), result.unit, result.label)
        return Criterion(result.metric, self.verdict, *figure, reason, self.software)

    @property
    def shortfall(self) -> float:
        """How far it is beyond its floor or its ceiling, as a share of that limit. Or else 0."""
        value, floor, ceiling = self.result.value, self.result.floor, self.result.ceiling
        if value < floor:
            return (floor - value) / (abs(floor) or 1)
        if value > ceiling:
            return (value - ceiling) / (abs(ceiling) or 1)
        return 0

    @property
    def reference(self) -> float:
        limits = self.peers.limits
        return limits.reference if limits and not math.isnan(self.worse) else math.nan

    @property
    def limit(self) -> float:
        limits = self.peers.limits
        return limits.fail if limits and not math.isnan(self.worse) else math.nan

    @property
    def deviation(self) -> float:
        return self.worse if self.result.better == "lower" else 0.0 - self.worse

    @property
    def slow(self) -> bool:
        return self.peers.limits is not None and self.worse > self.peers.limits.suspect


def with_floors(tables: Tables, rules: Accept) -> tuple[pd.DataFrame, list[str]]:
    """The measurements that are judged or have a floor, and a sentence per unused floor.

    `of_pairs` marks a host's medians over its partners, which are not for `check_all`.
    """
    results, floored = tables.results, {each.metric.lower() for each in rules.floors}
    metrics = results["metric"]
    bounded = metrics.isin([name for name in metrics.unique() if name.lower() in floored])
    of_pairs = pairs.is_median(tables)
    chosen = (results["judged"] | bounded) & (~of_pairs | metrics.isin(list(pairs.METRICS)))
    rows = tables.measured(chosen).assign(of_pairs=of_pairs[chosen])
    return floors.apply(rows, rules.floors, tables.runs)


def check_all(tables: Tables, rows: pd.DataFrame, rules: Accept) -> list[Check]:
    """A check of each result among these rows of `with_floors`."""
    table = _medians(tables, rows.assign(judged=judged(rows)))
    table = table.join(peers.groups(tables, table, rules.min_peers))
    results = [Result(*row) for row in display.tuples(table, Result._fields)]
    groups = _peers(results, rules)
    return [check(result, groups[result.group], rules) for result in results]


def _medians(tables: Tables, rows: pd.DataFrame) -> pd.DataFrame:
    rows = with_ids(rows[rows["judged"] | rows["floor"].notna() | rows["ceiling"].notna()])
    keys = [*DEVICE, "case", "metric"]
    rows = rows.assign(result=rows.groupby(keys, sort=False).ngroup())
    bounds = rows.groupby("result").agg(floor=("floor", "max"), ceiling=("ceiling", "min"))
    rows = rows.drop_duplicates(["result", "point", "repeat"])  # two experiments may share a run
    # A time of zero is a run that did nothing, however good it looks.
    usual = rows.groupby(["case", "metric"])["value"].transform("median")
    spent = [
        never_zero(name, unit, "lower") for name, unit in display.tuples(rows, ["metric", "unit"])
    ]
    cost = (rows["better"] == "lower") & ((usual > 0) | pd.Series(spent, rows.index, bool))
    values = rows["value"].mask(cost & (rows["value"] <= 0))
    # Repeats under foreign load count only where the device has no others.
    disturbed = rows["run"].map(tables.disturbed).astype(bool)
    always = (disturbed | values.isna()).groupby(rows["result"]).transform("all")
    repeats = values.mask(disturbed & ~always).groupby(rows["result"])
    table = rows.assign(foreign_load=always).drop_duplicates("result").set_index("result")
    no_pass = detail(tables.runs, Outcome.no_pass).astype(object).fillna("")
    table = table.assign(value=repeats.median(), no_pass=table["run"].map(no_pass))
    table["least_devices"] = table["run"].map(detail(tables.runs, Outcome.least_devices))
    table["least_devices"] = table["least_devices"].astype(float)
    yardsticks = yardstick.for_results(tables, rows[~disturbed | always], table)
    return (
        table.assign(
            yardstick=pd.Series(yardsticks, table.index, object),
            lowest=rows["value"].mask(disturbed & ~always).groupby(rows["result"]).min(),
            highest=repeats.max(),
            repeats=repeats.count(),
            resolution=resolutions(tables, table),
            scatter=repeats.std() / repeats.median().abs(),
        )
        .drop(columns=list(bounds))
        .join(bounds)
    )


def _peers(results: list[Result], rules: Accept) -> dict[int, PeerGroup]:
    members: dict[int, list[Result]] = defaultdict(list)
    for result in results:
        members[result.group].append(result)
    found, points, z = {}, {}, fleet_rule.z_limit(len(results), rules)
    for group, own in members.items():
        valued = [each for each in own if each.judged and not _has_no_value(each)]
        # Results under foreign load would lower the reference, so they count only if they must.
        undisturbed = [each for each in valued if not each.foreign_load]
        valued = undisturbed if len(undisturbed) >= rules.min_peers else valued
        # The lower median, so that an erratic device does not set what counts as typical.
        repeated = [each for each in valued if each.repeats > 1 and math.isfinite(each.scatter)]
        typical = sorted(repeated, key=lambda each: each.scatter)[(len(repeated) - 1) // 2 :]
        scatter = typical[0].scatter if len(repeated) > 1 else 0.0
        too_few = _distinct(valued) < rules.min_peers <= len(valued)
        found[group] = PeerGroup(len(valued), z * scatter, may_be_repeats=too_few)
        if len(valued) > 1:
            error = scatter / math.sqrt(typical[0].repeats) if scatter else 0.0
            values = np.array([each.value for each in valued])
            lower_is_better, resolution = own[0].better == "lower", own[0].resolution
            points[group] = fleet_rule.PeerValues(values, lower_is_better, error, resolution)
    all_limits = fleet_rule.limits(list(points.values()), rules)
    for (group, point), limits in zip(points.items(), all_limits, strict=True):
        # A fault slows few routes. If many are slow or one is much faster, wiring may be why.
        worse = fleet_rule.worse(point.values, limits.reference, point.lower_is_better)
        varied = (worse > limits.fail).mean() > 0.25 or (-worse > limits.too_fast).any()
        several = bool(varied) and members[group][0].mixed_routes
        found[group] = found[group]._replace(limits=limits, several_kinds_of_route=several)
    return found


def _distinct(results: list[Result]) -> float:
    """How many different devices they certainly come from."""
    unnamed = [each for each in results if not math.isnan(each.least_devices)]
    by_host = {x.host: x.least_devices for x in sorted(unnamed, key=lambda x: x.least_devices)}
    return len(results) - len(unnamed) + sum(by_host.values())


def _has_no_value(result: Result) -> bool:
    """Whether it has no value, or a rate of zero."""
    idle = result.judged and result.better == "higher" and result.value == 0
    return idle or math.isnan(result.value)


def check(result: Result, peers: PeerGroup, rules: Accept) -> Check:
    verdict, reason, worse = _against_peers(result, peers, rules)
    software, cause, own = False, None, result.yardstick
    if own.ceiling or own.note:
        alone = yardstick.judge(result.value, own, result.shown(own.expected), rules)
        if alone.verdict is Verdict.NOT_JUDGED:
            if verdict is Verdict.NOT_JUDGED and alone.reason:
                reason = f"{reason}. The GPU's peak cannot judge it: {alone.reason}"
        elif verdict is Verdict.NOT_JUDGED or alone.verdict.rank < verdict.rank:
            verdict, reason, software = alone
    if result.no_pass and (verdict.accepted or verdict is Verdict.NOT_JUDGED):
        verdict, reason, worse = Verdict.NOT_JUDGED, f"is not judged, as {result.no_pass}", math.nan
    if result.value < result.floor:
        verdict, reason = Verdict.FAIL, f"is below the floor of {result.shown(result.floor)}"
    elif result.value > result.ceiling:
        verdict, reason = Verdict.FAIL, f"is above the limit of {result.shown(result.ceiling)}"
    elif verdict is Verdict.NOT_JUDGED and not np.isnan([result.floor, result.ceiling]).all():
        verdict, reason = Verdict.PASS, ""

    if result.foreign_load:
        if verdict is Verdict.FAIL:
            verdict, reason = Verdict.INCONCLUSIVE, f"{reason}, but {_FOREIGN_LOAD}"
        software = False
    elif (scattered := _scattered(result, peers, rules)).rank < verdict.rank:
        ends = f"{result.shown(result.lowest)} to {result.shown(result.highest)}"
        verdict, reason = scattered, f"is the median of repeats that disagree, from {ends}"
        cause = Cause()  # the telemetry's medians cannot explain one repeat

    if verdict is not Verdict.PASS:
        what = f"{result.metric} in {result.label}" if result.label else result.metric
        if verdict is Verdict.NOT_MEASURED:
            reason = f"there is no value for {what}"
        elif verdict is Verdict.NOT_JUDGED and math.isnan(worse):
            reason = f"{what} {reason}"
        else:
            reason = f"{what} is {result.shown(result.value)}, which {reason}"
    return Check(result, peers, verdict, reason, worse, software, cause)


def _against_peers(result: Result, peers: PeerGroup, rules: Accept) -> tuple[Verdict, str, float]:
    """The verdict, its reason without the subject, and how much worse the result is."""
    if _has_no_value(result):
        if result.value == 0 and peers.devices:
            return Verdict.FAIL, "means that it did no work, although its peers did", 1.0
        return Verdict.NOT_MEASURED, "", math.nan
    limits, worse = peers.limits, math.nan
    if limits and result.judged:
        worse = float(fleet_rule.worse(result.value, limits.reference, result.better == "lower"))
    enough = peers.devices >= rules.min_peers and result.judged
    if limits is None or not (enough or abs(worse) > rules.gross_deviation + limits.rounding):
        among = display.plural(peers.devices, "device")
        advice = f"Add a floor, or measure {rules.min_peers} or more devices of this model"
        return Verdict.NOT_JUDGED, f"has no floor and too few peers ({among}). {advice}", math.nan
    if -limits.too_fast <= worse <= limits.suspect:
        if peers.may_be_repeats:
            reason = (
                f"has no floor, and its {peers.devices:,} peers may be repeats, as their log names "
                f"no device. Add a floor, or import {rules.min_peers} or more hosts, or a log in "
                "which srun --label numbers the tasks"
            )
            return Verdict.NOT_JUDGED, reason, math.nan
        return Verdict.PASS, "", worse

    way = "worse" if worse > 0 else "better"
    distance = f"{display.percent(abs(worse))} {way}" if math.isfinite(worse) else way
    reference = result.shown(limits.reference)
    reason = f"is {distance} than the reference of {reference} from {peers.devices:,} peers"
    if peers.several_kinds_of_route:
        advice = "Add a floor, measure every NUMA node, or measure this route on more hosts"
        return (
            Verdict.NOT_JUDGED,
            f"{reason}. The peers may include both near and far routes. {advice}",
            worse,
        )
    if worse < 0:
        return Verdict.INCONCLUSIVE, f"{reason}. That is too fast to be true", worse
    verdict = Verdict.FAIL if worse > limits.fail else Verdict.SUSPECT
    return verdict, f"{reason} (the limit is {display.percent(limits.fail)})", worse


def _scattered(result: Result, peers: PeerGroup, rules: Accept) -> Verdict:
    """A median hides one bad repeat, which may be a fault that comes and goes."""
    if not (result.judged and result.repeats > 1 and result.value > 0 and result.lowest >= 0):
        return Verdict.PASS
    lower, higher = 1 - result.lowest / result.value, result.highest / result.value - 1
    if max(lower, higher) <= peers.noise:
        return Verdict.PASS
    if max(result.value - _ERRATIC * result.lowest, result.highest - _ERRATIC * result.value) > 0:
        return Verdict.INCONCLUSIVE
    worst = higher if result.better == "lower" else lower
    return Verdict.SUSPECT if worst > rules.gross_deviation else Verdict.PASS
