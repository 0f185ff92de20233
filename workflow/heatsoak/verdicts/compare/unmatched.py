"""Results that a comparison has no ratio for, and whether each is a finding."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import pandas as pd

from heatsoak.tables import display
from heatsoak.tables.frames import asked
from heatsoak.verdicts.compare.repeats import DeviceRepeats


class Unmatched(NamedTuple):
    label: str
    metric: str
    reason: str
    finding: bool

    def sentence(self) -> str:
        what = " in ".join(filter(None, [self.metric, self.label]))
        return f"{what}: {self.reason}." if what else f"{self.reason}."


class _Reason(Enum):
    """Each value is a sentence template, and whether it is a finding."""

    GONE = "the second campaign lacks it on {}", True
    BLANK = "the second campaign has no value above zero on {}", True
    LOADED_BEFORE = "the first campaign ran under foreign load on {}; measure it again", True
    LOADED_AFTER = "the second campaign ran under foreign load on {}; measure it again", True
    COPIED = "the second campaign has copies of the first one's runs on {}; measure it again", True
    WORSE = "it got worse on {}; there is no ratio, because a value is zero or less", True
    NO_RATIO = "it is no worse on {}; there is no ratio, because a value is zero or less", False
    NEW = "the first campaign lacks it on {}", False
    ELSEWHERE = "Slurm gave the second campaign other nodes, so it lacks {}", False


class UnmatchedFinder:
    def __init__(
        self, before: pd.DataFrame, after: pd.DataFrame, min_effect: float, overlap: bool
    ) -> None:
        """From the two `runs` tables. `overlap` says whether any device is in both."""
        self._min_effect, self._overlap = min_effect, overlap
        self._failed = _no_longer_made(before, after)
        self._failed_on = _hosts_and_cases(self._failed)
        # A point's id holds its node's name, unless its target leaves the choice to Slurm.
        planned = after[(after["status"] == "ok") & (after["target"] != "")]
        self._ran_on = set(display.tuples(planned, ["point", "host"]))
        self._ran = {point for point, _ in self._ran_on}

    def failed_runs(self) -> list[Unmatched]:
        """Runs that give no result now, of work that the first campaign measured."""
        return [
            Unmatched(
                str(label),
                "",
                f"in the second campaign runs on {display.host_list(runs['host']) or 'a host'} "
                f"gave no result: {display.one_line(reason)}",
                True,
            )
            for (label, reason), runs in self._failed.groupby(["label", "reason"], sort=False)
        ]

    def left_out(
        self,
        old: Sequence[DeviceRepeats],
        new: Sequence[DeviceRepeats],
        compared: Collection[tuple[str, str]],
    ) -> list[Unmatched]:
        """The results of one metric of one point that are in no ratio."""
        found = defaultdict(list)
        for result, why in self._reasons(old, new, compared):
            explained = {(host, asked(result.case)) for host in (result.host, "")} & self._failed_on
            if not (explained and why in (_Reason.GONE, _Reason.BLANK)):
                found[why].append(result)
        return [
            Unmatched(own[0].label, own[0].metric, why.value[0].format(_who(own)), why.value[1])
            for why, own in found.items()
        ]

    def _reasons(
        self,
        old: Sequence[DeviceRepeats],
        new: Sequence[DeviceRepeats],
        compared: Collection[tuple[str, str]],
    ) -> Iterator[tuple[DeviceRepeats, _Reason]]:
        measured = {each.device: each for each in old if each.repeats or each.foreign_load}
        # On other hardware, a count such as that of errors is held against the highest before.
        highest = None
        if not self._overlap and any(x.lowest <= 0 and not x.never_zero for x in old):
            highest = max((x for x in old if x.repeats), key=lambda each: each.highest)
        for now in new:
            was = measured.get(now.device, highest)
            if now.device not in compared or not now.lowest > 0 or (was and was.foreign_load):
                yield now, self._why(was, now) if measured else _Reason.NEW
        present = {each.device for each in new}
        hosts = {each.host for each in new}
        for device, was in measured.items():
            if device in present or (highest and new):
                continue
            moved = was.point in self._ran and (was.point, was.host) not in self._ran_on
            if device not in compared:
                yield was, _Reason.ELSEWHERE if moved and compared else _Reason.GONE
            elif self._overlap and not moved and was.host not in hosts:
                yield was, _Reason.GONE  # other hardware was compared with it, but it is missing

    def _why(self, was: DeviceRepeats | None, now: DeviceRepeats) -> _Reason:
        if now.foreign_load:
            return _Reason.LOADED_AFTER
        if now.copied:
            return _Reason.COPIED
        if now.never_zero and now.lowest <= 0:
            return _Reason.BLANK
        if was is None:
            return _Reason.NEW
        if was.foreign_load:
            return _Reason.LOADED_BEFORE
        if not now.repeats:
            return _Reason.BLANK
        if now.never_zero:  # the first campaign's runs did nothing
            return _Reason.NEW
        worse = now.highest > was.highest and now.mean - was.mean > self._min_effect * abs(was.mean)
        return _Reason.WORSE if worse else _Reason.NO_RATIO


def _hosts_and_cases(runs: pd.DataFrame) -> set[tuple[str, str]]:
    return {(host, asked(case)) for host, case in set(display.tuples(runs, ["host", "case"]))}


def _no_longer_made(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    worked_on = _hosts_and_cases(before[before["status"] == "ok"])
    worked = {case for _, case in worked_on}
    runs = after[after["status"] != "ok"]
    # A skip is a loss only on a host that made the run before, such as one whose driver is gone.
    lost = [
        (host, asked(case)) in worked_on if status == "skipped" else asked(case) in worked
        for status, host, case in display.tuples(runs, ["status", "host", "case"])
    ]
    return runs.loc[lost]


def _who(results: Sequence[DeviceRepeats]) -> str:
    hosts = display.host_list(each.host for each in results)
    if len(results) > 4:
        return f"{len(results):,} devices of {hosts}"
    return display.listing(display.with_host(x.device_name, x.host) for x in results)
