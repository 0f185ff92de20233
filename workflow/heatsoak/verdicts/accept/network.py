"""Verdicts on results between hosts: a check of each host, and one of each bad path."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.tables import display, pairs, ports
from heatsoak.tables.frames import Tables
from heatsoak.verdicts.accept import fleet_rule, pair_rule, port_causes, unproven
from heatsoak.verdicts.accept.checks import Check, PeerGroup, Result
from heatsoak.verdicts.accept.findings import Cause, Path, Verdict
from heatsoak.verdicts.accept.pair_rule import ROLES, Block, Bounds
from heatsoak.verdicts.accept.yardstick import Yardstick
from heatsoak.verdicts.results import with_ids

# Below this size, even a window of messages is slower if it crosses more switches.
_LARGE_BYTES = 2**15


def check_all(
    tables: Tables, medians: pd.DataFrame, rules: Accept
) -> tuple[list[Check], list[str]]:
    """The checks, and remarks that change no verdict. `medians` holds each sender's rows of
    `measurements`, with their floors."""
    found, notes, used = [], [], list[tuple[str, ports.HostPort]]()
    for judge in _judges(tables, tables.pairs, tables.runs, medians, rules):
        found += [*judge.hosts(), *judge.paths()]
        notes += judge.notes()
        used += judge.ports_by_host()
    doubtful = unproven.never_exchanged(tables)
    for place, check in enumerate(found):
        if check.verdict is Verdict.FAIL and check.result.case in doubtful:
            reason = f"{check.reason}; {unproven.DOUBT}"
            found[place] = check._replace(
                verdict=Verdict.INCONCLUSIVE, reason=reason, software=True
            )
    return found, notes + port_causes.untested(used)


def failed_before(
    tables: Tables, medians: pd.DataFrame, rules: Accept
) -> Iterator[tuple[int, Check]]:
    """What failed in each earlier attempt, with the attempt's number."""
    if tables.earlier_pairs.empty:
        return
    for attempt in tables.attempts["attempt"].unique():
        runs = tables.attempts[tables.attempts["attempt"] == attempt]
        for judge in _judges(tables, tables.earlier_pairs, runs, medians, rules):
            found = [*judge.hosts(), *judge.paths()]
            yield from ((attempt, check) for check in found if check.verdict is Verdict.FAIL)


def _judges(
    tables: Tables, rows: pd.DataFrame, runs: pd.DataFrame, medians: pd.DataFrame, rules: Accept
) -> Iterator["_Judge"]:
    if rows.empty:
        return
    matrices = list(pairs.matrices(rows, with_ids(runs)))
    z = fleet_rule.z_limit(sum(len(each.runs) for each in matrices), rules)
    rules = rules.model_copy(update={"z_score": z})
    medians = medians.assign(disturbed=medians["run"].map(tables.disturbed).astype(bool))
    for number, matrix in enumerate(matrices):
        is_own = medians["case"].isin(matrix.runs["case"]) & (medians["metric"] == matrix.metric)
        # The groups of all other results count from 0.
        yield _Judge(matrix, medians[is_own], ports.of_hosts(tables, matrix), -1 - number, rules)


class _Judge:
    def __init__(
        self,
        matrix: pairs.Matrix,
        medians: pd.DataFrame,
        used: list[ports.HostPort],
        group: int,
        rules: Accept,
    ) -> None:
        self._matrix, self._ports, self._group, self._rules = matrix, used, group, rules
        self._names = np.array(matrix.hosts, object)
        self._lower = pairs.METRICS[matrix.metric].better == "lower"
        self._where = f" in {matrix.label}" if matrix.label else ""
        self._runs = list(display.rows(matrix.runs))
        self._live = (matrix.runs["status"] == "ok").to_numpy()
        self._bound = medians["ceiling"].min() if self._lower else medians["floor"].max()
        self._floor = self._speed(self._bound)
        self._too_fast = self._speed(
            medians["floor"].max() if self._lower else medians["ceiling"].min()
        )
        repeats = self._speed(medians["value"]).groupby(medians["host"])
        erratic = repeats.min() < (1 - rules.gross_deviation) * repeats.median()
        self._bad_repeat = repeats.min()[erratic]
        self._disturbed = medians.groupby("host")["disturbed"].all()
        rows = matrix.pairs
        self._wrong = rows[rows["status"] == "wrong_payload"]
        # A host without a result is reported itself, and is no fault of its partners.
        rows = rows[self._live[rows["sender"]] & self._live[rows["receiver"]]]
        self._untried = rows[rows["status"] == "not_measured"]
        rows = rows[rows["status"].isin(["ok", "dead"])]
        speed = self._speed(rows["value"]).fillna(0)
        self._pairs = rows.assign(speed=speed, first=self._speed(rows["first"]).fillna(speed))
        self._by_hops = self._lower or matrix.size < _LARGE_BYTES
        self._found = pair_rule.diagnose(
            self._pairs, len(self._names), self._by_hops, self._floor, rules
        )
        self._corrupting = {role: pair_rule.corrupting(self._wrong, role) for role in ROLES}
        self._causes = port_causes.find(used)
        # A sound link has an error now and then.
        self._port_faults = port_causes.find(used, with_errors=False)

    def ports_by_host(self) -> Iterator[tuple[str, ports.HostPort]]:
        return zip(self._matrix.hosts, self._ports, strict=True)

    def _speed(self, value: Any) -> Any:
        """From a value, or back to one."""
        with np.errstate(divide="ignore"):
            return np.divide(1.0, value) if self._lower else value

    def hosts(self) -> Iterator[Check]:
        roles = {role: list(display.rows(own)) for role, own in self._found.hosts.items()}
        throughout = self._throughout()
        for place, run in enumerate(self._runs):
            wrong = [role for role in ROLES if place in self._corrupting[role]]
            own = {role: rows[place] for role, rows in roles.items()}
            if wrong:
                count = sum((self._wrong[role] == place).sum() for role in wrong)
                reason = f"{_as(wrong)}, it had {count} wrong payloads{self._where}"
                check = self._check(place, math.nan, Verdict.FAIL, reason, self._found.host)
                yield check._replace(cause=self._cause([place], "wrong payloads"))
            elif self._live[place] or pd.isna(run["status"]):
                yield self._host(place, own, throughout)

    def _host(self, place: int, own: dict[str, display.Row], throughout: Check) -> Check:
        worst = min(own.values(), key=lambda row: (Verdict(row["verdict"]).rank, row["median"]))
        verdict, speed, bounds = Verdict(worst["verdict"]), worst["median"], self._found.host
        roles = _as([role for role, row in own.items() if row["verdict"] == verdict])
        if verdict is Verdict.NOT_MEASURED:
            reason = f"{roles}, it has no result with a sound partner{self._where}"
            return self._check(place, math.nan, verdict, reason, bounds)
        if verdict is not Verdict.PASS:
            what = f"it is slow with each of its partners ({worst['partners']:,})"
            what += f": {self._slow(speed, bounds)}"
            if not worst["best"]:
                what = f"each of its pairs ({worst['partners']:,}){self._where} is dead"
            doubt = worst["doubt"]
            if speed and verdict is Verdict.FAIL and self._disturbed.get(self._names[place]):
                verdict, doubt = Verdict.INCONCLUSIVE, "it ran under foreign load"
            reason = f"{roles}, {what}" + (f", but {doubt}" if doubt else "")
            cause = self._cause([place], "a slow link" if speed else "a dead link")
            return self._check(place, speed, verdict, reason, bounds)._replace(cause=cause)
        check = self._check(place, speed, verdict, "", bounds)
        if throughout.verdict is not Verdict.PASS:
            return throughout._replace(result=check.result, peers=check.peers)
        if (once := self._bad_repeat.get(self._names[place], math.nan)) < self._found.path.fail:
            reason = f"as a sender, it was slow in one repeat: {self._slow(once, bounds)}"
            return check._replace(verdict=Verdict.SUSPECT, reason=reason)
        if (fault := self._port_faults[place]).text:
            reason = f"its {self._matrix.metric}{self._where} is sound, but its port has a problem"
            return check._replace(verdict=Verdict.SUSPECT, reason=reason, cause=fault)
        return check

    def _throughout(self) -> Check:
        """For each host that is like the others. All may be slow, so that alone is no pass."""
        check = self._check(0, math.nan, Verdict.PASS, "", self._found.host)
        if not math.isnan(self._floor):
            return check
        if not self._by_hops:
            found = port_causes.against_rate(self._found.best, self._matrix, self._ports)
            if found.verdict is not Verdict.NOT_JUDGED:
                reason = found.reason and f"bandwidth{self._where} {found.reason}"
                cause = port_causes.of_all(self._ports) if reason else Cause()
                return check._replace(
                    verdict=found.verdict, reason=reason, software=found.software, cause=cause
                )
        if self._live.sum() >= self._rules.min_peers:
            return check
        reason = (
            f"{self._matrix.metric}{self._where} has too few nodes, no floor and no known port "
            f"rate. Add a floor, or measure {self._rules.min_peers} or more nodes"
        )
        return check._replace(verdict=Verdict.NOT_JUDGED, reason=reason)

    def paths(self) -> Iterator[Check]:
        wrong, bounds = self._wrong, self._found.path
        rest = pair_rule.unexplained(self._pairs, self._found.hosts)
        untried = pair_rule.unexplained(self._untried, self._found.hosts)
        for role, hosts in self._corrupting.items():
            wrong = wrong[~wrong[role].isin(hosts)]
        sound, count = rest[rest["speed"] >= bounds.fail], len(self._names)
        for rows, verdict, what in (
            (wrong, Verdict.FAIL, "a wrong payload"),
            (rest[rest["speed"] == 0], Verdict.FAIL, "a dead path"),
            (untried, Verdict.NOT_MEASURED, "no result"),
        ):
            for block in pair_rule.blocks(rows, sound, count):
                why = display.one_line(block.pairs["reason"].iloc[0])
                reason = f"{what}{self._where}: {why}".removesuffix(": ")
                yield self._path(block, math.nan, verdict, reason, what)
        yield from self._slow_paths(rest, sound)
        if len(fast := self._pairs[self._pairs["speed"] > self._too_fast]):
            speed = fast["speed"].median()
            side = "below the floor" if self._lower else "above the limit"
            reason = f"{self._value(speed)}, which is {side} of {self._shown(self._too_fast)}"
            yield self._path(Block(fast), speed, Verdict.FAIL, reason, "")

    def _slow_paths(self, rest: pd.DataFrame, sound: pd.DataFrame) -> Iterator[Check]:
        bounds, count = self._found.path, len(self._names)
        slow = rest[(rest["speed"] > 0) & (rest["speed"] < bounds.fail)]
        gross = np.fmax(bounds.reference * (1 - self._rules.gross_deviation), self._floor)
        slow = slow[slow["alone"] | (slow["speed"] < gross)]
        sure = slow["alone"]
        if not len(self._recovered):
            sure = sure | (slow["speed"] < self._floor)
        # If most retests were sound, the slow pairs that had none probably are too.
        if len(self._recovered) > slow["alone"].sum() and (~slow["alone"]).any():
            doubt = ", but they were not retested alone, and most retested pairs were sound"
            yield self._slow_path(Block(slow[~slow["alone"]]), Verdict.SUSPECT, doubt)
            slow = slow[slow["alone"]]
        one_way = pair_rule.reversed_in(slow, sound) & ~(slow["speed"] < self._floor)
        if self._lower and one_way.any():
            doubt = ", but the round trip was sound when the other end timed it"
            yield self._slow_path(Block(slow[one_way]), Verdict.SUSPECT, doubt)
            slow = slow[~one_way]
        for block in pair_rule.blocks(slow, sound, count):
            confirmed = block.pairs.loc[sure, "speed"]
            if confirmed.empty:
                doubt = ", but it was not measured alone"
                yield self._slow_path(block, Verdict.INCONCLUSIVE, doubt)
            else:
                verdict = Verdict.FAIL if confirmed.min() < gross else Verdict.SUSPECT
                yield self._slow_path(block, verdict, "")

        # If nearly all routes cross a slow uplink, they are the reference themselves.
        usual, best = bounds.reference, self._found.best
        share = min(1 - self._rules.gross_deviation, bounds.fail / usual)
        if len(sound) and not self._by_hops and usual < share * best:
            reason = (
                f"most pairs reach {self._shown(usual)}{self._where}, and each node's best pair "
                f"{self._shown(best)}. The uplinks are shared or slow"
            )
            yield self._path(Block(sound), usual, Verdict.SUSPECT, reason, "shared uplinks")

    @property
    def _recovered(self) -> pd.DataFrame:
        rows, limit = self._pairs, self._found.path.fail
        return rows[rows["alone"] & (rows["first"] < limit) & (rows["speed"] >= limit)]

    def notes(self) -> list[str]:
        if (rows := self._recovered).empty:
            return []
        hosts = display.host_list(self._names[np.unique(rows[list(ROLES)])])
        return [
            "Slow while other pairs send, but sound alone. They may share an uplink: "
            f"{display.plural(len(rows), 'pair')} of {display.one_line(hosts)}{self._where}."
        ]

    def _slow_path(self, block: Block, verdict: Verdict, doubt: str) -> Check:
        speed, ends = block.pairs["speed"].median(), np.unique(block.pairs[list(ROLES)])
        if verdict is Verdict.FAIL and any(map(self._disturbed.get, self._names[ends])):
            verdict, doubt = Verdict.INCONCLUSIVE, ", but it ran under foreign load"
        reason = self._slow(speed, self._found.path) + doubt
        return self._path(block, speed, verdict, reason, "a slow path")

    def _path(self, block: Block, speed: float, verdict: Verdict, reason: str, topic: str) -> Check:
        senders, receivers = (np.unique(block.pairs[role]) for role in ROLES)
        ends = np.union1d(senders, receivers)
        if len(block.pairs) > 1:
            reason = f"{len(block.pairs):,} pairs: {reason}"
        has_cause = topic and verdict is not Verdict.NOT_MEASURED
        cause = self._cause(ends, topic) if has_cause else Cause()
        if block.inside is not None and cause.text:
            senders, receivers, ends = block.inside, np.setdiff1d(ends, block.inside), block.inside
            cause = Cause("an uplink", "an uplink, because these nodes are sound with each other")
        sender, peer = (display.host_list(self._names[x]) for x in (senders, receivers))
        check = self._check(senders[0], speed, verdict, reason, self._found.path)
        result = check.result._replace(
            host=sender, device_id=f"to {peer}", device_name=f"{sender} to {peer}"
        )
        path = Path(peer, tuple(self._names[ends]))
        return check._replace(result=result, path=path, cause=cause)

    def _cause(self, hosts: "list[int] | np.ndarray", topic: str) -> Cause:
        found = [(self._names[x], self._causes[x]) for x in hosts if self._causes[x].text]
        if not found:
            read = any(self._ports[x].used.port for x in hosts)
            text = "none found at the ports" if read else "unknown, because no port was read"
            return Cause(topic, text)
        texts = [x.text if len(hosts) == 1 else f"on {host}, {x.text}" for host, x in found]
        return Cause(found[0][1].topic, "; ".join(texts[:3]))

    def _shown(self, speed: float) -> str:
        return display.quantity(self._speed(speed), self._matrix.unit)

    def _worse(self, speed: float, bounds: Bounds) -> float:
        value, reference = self._speed(speed), self._speed(bounds.reference)
        return float(fleet_rule.worse(value, reference, self._lower))

    def _value(self, speed: float) -> str:
        return f"{self._matrix.metric}{self._where} is {self._shown(speed)}"

    def _slow(self, speed: float, bounds: Bounds) -> str:
        what = self._value(speed)
        if speed < self._floor:
            side = "above the limit" if self._lower else "below the floor"
            return f"{what}, which is {side} of {self._shown(self._floor)}"
        return (
            f"{what}, which is {self._worse(speed, bounds):.1%} worse than the reference of "
            f"{self._shown(bounds.reference)} (the limit is "
            f"{self._worse(bounds.fail, bounds):.1%})"
        )

    def _check(
        self, place: int, speed: float, verdict: Verdict, reason: str, bounds: Bounds
    ) -> Check:
        run, metric = self._runs[place], self._matrix.metric
        if pd.isna(run["status"]):  # only its partners know of this host
            run = self._runs[int(self._live.argmax())] | {"host": run["host"], "device_name": ""}
        value = self._speed(speed) if speed or not self._lower else math.nan
        result = Result(
            *(run[name] for name in ("host", "device_id", "case")),
            metric,
            *(run[name] for name in ("experiment", "label", "device_name", "model")),
            *pairs.METRICS[metric],
            judged=True,
            run=int(run["run"]),
            value=value,
            lowest=value,
            highest=value,
            repeats=1,
            scatter=math.nan,
            foreign_load=False,
            floor=math.nan if self._lower else self._bound,
            ceiling=self._bound if self._lower else math.nan,
            group=self._group,
            mixed_routes=False,
            yardstick=Yardstick(),
        )
        suspect, fail = (self._worse(each, bounds) for each in bounds[1:])
        limits = fleet_rule.Limits(self._speed(bounds.reference), math.nan, fail, suspect, math.inf)
        peers = PeerGroup(int(self._live.sum()), 0.0, limits)
        worse = self._worse(speed, bounds) if not math.isnan(value) else math.nan
        return Check(result, peers, verdict, reason, worse, cause=Cause())


def _as(roles: list[str]) -> str:
    return " and ".join(f"as a {role}" for role in roles)
