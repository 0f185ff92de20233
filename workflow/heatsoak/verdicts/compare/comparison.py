"""Two campaigns, point by point: each ratio, the devices that got worse, and what is gone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import exp, log, nan
from types import MappingProxyType
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from heatsoak.errors import HeatsoakError
from heatsoak.tables import display, host_settings
from heatsoak.tables.frames import Tables, is_rebuilt, unit_key, without_program
from heatsoak.verdicts.compare import repeats, significance
from heatsoak.verdicts.compare.repeats import DeviceRepeats
from heatsoak.verdicts.compare.unmatched import Unmatched, UnmatchedFinder
from heatsoak.verdicts.results import date, starts

WORST_FIRST: tuple[significance.Verdict, ...] = get_args(significance.Verdict)
METHODS = (
    "Ratios are geometric means, paired by device where both campaigns have it. Runs under foreign "
    "load are left out. The 95% intervals use Student's t and include drift between days: it is "
    f"measured where {significance.MANY_HOSTS} or more hosts are paired, and otherwise assumed "
    f"({significance.DRIFT:.0%} for each host by default) or learned from a history. Without a "
    "history, drift that all hosts share counts as a change, and a change that is small enough to "
    "be such drift is marked. "
    "A point is better or worse if its change exceeds the minimum effect and is "
    f"significant after Holm's correction at {significance.FALSE_ALARMS:.0%}. It is also worse "
    f"if a single device is, after Bonferroni's correction at {significance.FALSE_DEVICES:.1%}. "
    "It is the same if its interval lies within the minimum effect and no device stands out."
)
_Group = list[DeviceRepeats]
"""The devices of one model that ran one build of the work."""


class LearnedDrift(NamedTuple):
    """Standard deviations between campaigns, as a device's past shows them."""

    own: float
    shared: float


Learned = Mapping[tuple[str, str, tuple[str, str]], LearnedDrift]
"""By the work without its program, the metric, and `DeviceRepeats.device`."""


class DeviceChange(NamedTuple):
    name: str
    host: str
    id: str
    ratio: float


class PointChange(NamedTuple):
    """One metric of one point that both campaigns measured. Ratios are after over before."""

    experiment: str
    point: str
    metric: str
    verdict: significance.Verdict
    ratio: float
    ci_low: float
    ci_high: float
    p_adjusted: float
    before: float
    after: float
    unit: str
    better: str
    label: str
    workload: str
    size: float | None
    model: str
    devices: int
    paired: bool
    noise_from: significance.Source
    worst_device: str | None
    worst_ratio: float
    worse_devices: list[DeviceChange]
    suspect_devices: list[DeviceChange]
    program_differs: bool
    may_be_drift: bool
    """See `Change.may_be_drift`."""


@dataclass(frozen=True)
class Comparison:
    matched: list[PointChange]
    """The worst first."""
    unmatched: list[Unmatched]
    settings: pd.DataFrame
    min_effect: float
    comparable: bool
    """Whether the second campaign even tried any work of the first."""
    learned: Sequence[float] = ()
    """The drift of each compared result that a history gave one for."""
    swapped: bool = False
    """Whether the second campaign is the older one."""

    @property
    def clean(self) -> bool:
        """Something was compared, nothing got worse, and nothing is gone."""
        worse = any(point.verdict == "worse" for point in self.matched)
        return bool(self.matched) and not worse and not any(x.finding for x in self.unmatched)

    @property
    def points(self) -> pd.DataFrame:
        table = pd.DataFrame(self.matched, columns=PointChange._fields)
        for column in ("worse_devices", "suspect_devices"):
            table[column] = ["; ".join(each.name for each in own) for own in table[column]]
        return table

    def headline(self) -> str:
        counts = Counter(point.verdict for point in self.matched)
        doubts = Counter(point.verdict for point in self.matched if point.may_be_drift)
        tally = ", ".join(
            display.aside(f"{counts[x]} {x}", f"{doubts[x]} may be drift" if doubts[x] else "")
            for x in WORST_FIRST
        )
        gone = sum(each.finding for each in self.unmatched)
        return (
            f"{display.plural(len(self.matched), 'result')} compared (minimum effect "
            f"{100 * self.min_effect:g}%): {tally}. {len(self.unmatched)} unmatched"
            + (f", with {display.plural(gone, 'finding')}." if gone else ".")
        )

    def findings(self) -> list[tuple[str, str]]:
        """Each as a verdict and a sentence, the worst first."""
        found: list[tuple[str, str]] = [
            (point.verdict, sentence(point))
            for point in self.matched
            if point.verdict in ("worse", "better")
        ]
        found += [("not_measured", x.sentence()) for x in self.unmatched if x.finding]
        return sorted([*found, *self.remarks()], key=lambda each: each[0] != "worse")

    def remarks(self) -> Iterator[tuple[str, str]]:
        """Sentences that do not change the exit status."""
        if self.swapped:
            yield "note", "The second campaign is the older one, so a loss since then is 'better'."
        for point in self.matched:
            if point.suspect_devices and (point.verdict != "worse" or point.worse_devices):
                who = listed(point.suspect_devices, most=6)
                yield (
                    "suspect",
                    f"Measure again, because the loss may be drift or noise: {name(point)} on "
                    f"{who}.",
                )
        if small := [name(point) for point in self.matched if point.may_be_drift]:
            yield (
                "note",
                f"May be drift: {display.listing(small)}. The hosts did change together. But a "
                "change this small may come from the day, such as a warmer room, and two "
                "campaigns cannot show its cause. To find out, measure both versions on one day "
                "and compare them with --drift 0, or give earlier campaigns with --history.",
            )
        if unpaired := [name(point) for point in self.matched if not point.paired]:
            what = display.listing(unpaired)
            yield "note", f"No device is in both campaigns, so only large changes show in {what}."
        if rebuilt := [x.experiment or x.label for x in self.matched if x.program_differs]:
            what = display.listing(rebuilt)
            yield "note", f"The program differs between the campaigns in {what}."
        if self.learned:
            total = display.plural(sum(point.devices for point in self.matched), "result")
            span = display.span(pd.Series(self.learned), display.percent)
            yield (
                "note",
                f"The history gives the drift of {len(self.learned):,} of {total}: {span}.",
            )


def name(row: PointChange | DeviceRepeats) -> str:
    return " in ".join(filter(None, [row.metric, row.label]))


def listed(devices: Sequence[DeviceChange], most: int | None = None) -> str:
    """'n1 gpu 0 (-50.0%) and n2 gpu 0 (-49.1%)'."""
    each = (
        f"{device.name} ({display.percent(device.ratio - 1, signed=True)})" for device in devices
    )
    return display.listing(each, most or len(devices))


def sentence(point: PointChange) -> str:
    before, after = (display.quantity(value, point.unit) for value in (point.before, point.after))
    change, low, high = (
        display.percent(ratio - 1, signed=True)
        for ratio in (point.ratio, point.ci_low, point.ci_high)
    )
    mean = f"from {before} to {after}, {change} (95% interval {low} to {high})"
    if 0 < len(point.worse_devices) < point.devices:
        return (
            f"{name(point)} is worse on {len(point.worse_devices):,} of {point.devices:,} devices: "
            f"{listed(point.worse_devices, most=6)}. The mean of all went {mean}."
        )
    doubt = " This may be a drift that all hosts share." if point.may_be_drift else ""
    return f"{name(point)} is {point.verdict}: {mean}.{doubt}"


def compare(
    before: Tables,
    after: Tables,
    min_effect: float,
    drift: float = significance.DRIFT,
    learned: Learned = MappingProxyType({}),
) -> Comparison:
    old, new = repeats.by_point(before, after)
    had, has = ({x.device for own in side.values() for x in own} for side in (old, new))
    pairs, finder = [], UnmatchedFinder(before.runs, after.runs, min_effect, bool(had & has))
    unmatched = finder.failed_runs()
    comparable = bool(unmatched or old.keys() & new.keys())
    for key in dict.fromkeys([*new, *old]):
        a, b = old.get(key, []), new.get(key, [])
        # An earlier run that did nothing is left out. A later one is a finding.
        usable = (x for x in a if (x.highest if x.never_zero else x.lowest) > 0)
        own = list(_pairs(_groups(usable), _groups(x for x in b if x.lowest > 0)))
        pairs += own
        unmatched += finder.left_out(a, b, {x.device for was, now in own for x in (*was, *now)})
    past = [
        [learned.get((without_program(x.case), x.metric, x.device)) for x in b] for _, b in pairs
    ]
    numbers = [_numbers(*pair, own, drift) for pair, own in zip(pairs, past, strict=True)]
    changes = significance.judge(numbers, min_effect, drift)
    points = [_point(a, b, change) for (a, b), change in zip(pairs, changes, strict=True)]
    points.sort(key=lambda point: (WORST_FIRST.index(point.verdict), -abs(log(point.ratio))))
    unmatched.sort(key=lambda each: not each.finding)
    settings = host_settings.differences(before.devices, after.devices)
    known = [each.own for own in past for each in own if each]
    first, second = (date(starts(each)) for each in (before, after))
    swapped = bool(first and second and second < first)
    return Comparison(points, unmatched, settings, min_effect, comparable, known, swapped)


def _groups(results: Iterable[DeviceRepeats]) -> list[_Group]:
    groups = defaultdict(list)
    for result in results:
        groups[result.case, result.model].append(result)
    return list(groups.values())


def _pairs(old: list[_Group], new: list[_Group]) -> Iterator[tuple[_Group, _Group]]:
    """Pair a device with itself, or else equal models, or else old hardware with new."""
    free_old, free_new = list(old), list(new)
    known = [{each.device: each for each in a} for a in old]
    for b in new:
        # If a device ran several builds before, compare it with the same build where there is one.
        same = {x.device for a in old if a[0].case == b[0].case for x in a}
        for a, by_device in zip(old, known, strict=True):
            shared = [
                each
                for each in b
                if each.device in by_device and (a[0].case == each.case or each.device not in same)
            ]
            if shared:
                yield [by_device[each.device] for each in shared], shared
                free_old = [group for group in free_old if group is not a]
                free_new = [group for group in free_new if group is not b]
    both = {a[0].model for a in free_old} & {b[0].model for b in free_new}
    for b in free_new:
        for a in free_old:
            if a[0].model == b[0].model or not both & {a[0].model, b[0].model}:
                yield a, b


def _paired(a: _Group, b: _Group) -> bool:
    return a[0].device == b[0].device


def check_alike(was: DeviceRepeats, now: DeviceRepeats) -> None:
    """Refuse two results of one metric that have different units or directions."""
    if was.unit and now.unit and unit_key(was.unit) != unit_key(now.unit):
        raise HeatsoakError(
            f"{name(now)} is in {was.unit} before and in {now.unit} after; use the same unit "
            "in both"
        )
    if was.better != now.better:
        raise HeatsoakError(
            f"{name(now)} is better when {was.better} before and when {now.better} after; use "
            "the same direction in both"
        )


def _numbers(
    a: _Group, b: _Group, past: Sequence[LearnedDrift | None], assumed: float
) -> significance.BeforeAfter:
    check_alike(a[0], now := b[0])
    own, shared = np.transpose([each or LearnedDrift(assumed, 0.0) for each in past])
    like = now.workload, now.metric, now.model
    before, higher = _side(a), now.better == "higher"
    rounding = now.resolution / exp(np.median(before.mean))
    return significance.BeforeAfter(
        before, _side(b), _paired(a, b), higher, like, own, shared.max(), rounding
    )


def _side(group: _Group) -> significance.LogResults:
    _, host = np.unique([each.host for each in group], return_inverse=True)
    mean, squares, count = np.array([(x.log_mean, x.log_squares, x.repeats) for x in group]).T
    return significance.LogResults(mean, squares, count, host)


def _point(a: _Group, b: _Group, change: significance.Change) -> PointChange:
    def device(place: int) -> DeviceChange:
        was = exp(a[place].log_mean) if paired else change.before
        own = b[place]
        return DeviceChange(own.device_name, own.host, own.device[1], exp(own.log_mean) / was)

    now, paired, worst = b[0], _paired(a, b), None
    if paired and len(b) > 1:
        extreme = min if now.better == "higher" else max
        worst = extreme(map(device, range(len(b))), key=lambda each: each.ratio)
    return PointChange(
        experiment=now.experiment,
        point=now.point,
        metric=now.metric,
        verdict=change.verdict,
        ratio=change.after / change.before,
        ci_low=change.low,
        ci_high=change.high,
        p_adjusted=change.p_adjusted,
        before=change.before,
        after=change.after,
        unit=now.unit,
        better=now.better,
        label=now.label,
        workload=now.workload,
        size=now.size,
        model=now.model,
        devices=len(b),
        paired=paired,
        noise_from=change.noise_from,
        worst_device=worst.name if worst else None,
        worst_ratio=worst.ratio if worst else nan,
        worse_devices=[device(place) for place in change.worse],
        suspect_devices=[device(place) for place in change.suspect],
        program_differs=is_rebuilt(a[0].case, now.case),
        may_be_drift=change.may_be_drift,
    )
