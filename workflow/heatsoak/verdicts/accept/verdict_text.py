"""Verdicts in sentences, for the terminal and the report."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from heatsoak.tables import display
from heatsoak.verdicts.accept.checks import Check
from heatsoak.verdicts.accept.findings import SLOW, Action, Verdict
from heatsoak.verdicts.accept.verdicts import DeviceVerdict, Verdicts, likely_cause, reasons

_ALWAYS_COUNTED = (Verdict.PASS, Verdict.SUSPECT, Verdict.FAIL)
_KINDS = {"gpu": "GPUs", "cpu": "CPUs", "node": "Nodes", "group": "Groups", "": "Devices"}
_MOST_ALIKE = 8


class Sentence(NamedTuple):
    verdict: Verdict
    text: str


def counts(verdicts: Verdicts) -> list[str]:
    """'14 of 16 measured: ...', for each kind of device. The kind is named if there are several."""
    kinds = {
        name: [x for x in verdicts.by_device if x.kind == kind] for kind, name in _KINDS.items()
    }
    kinds = {kind: devices for kind, devices in kinds.items() if devices}
    lines = []
    for kind, devices in kinds.items():
        tally = Counter[Verdict]()
        for each in devices:
            tally[each.verdict] += each.count
        shown = dict.fromkeys([*_ALWAYS_COUNTED, *(each for each in Verdict if tally[each])])
        listed = ", ".join(f"{tally[verdict]} {verdict.words}" for verdict in shown)
        line = f"{sum(not each.missing for each in devices)} of {tally.total()} measured: {listed}."
        lines.append(f"{kind}: {line}" if len(kinds) > 1 else line)
    paths = Counter(each.verdict for each in verdicts.by_device if each.kind == "path")
    if listed := ", ".join(f"{count} {verdict.words}" for verdict, count in paths.items()):
        lines.append(f"Findings on paths between nodes: {listed}.")
    return lines


def nothing_judged(runs: pd.DataFrame) -> str:
    """Why a campaign has no device with a verdict."""
    tests = runs[runs["tests_hardware"]]
    if len(runs) and tests.empty:
        return (
            "Nothing was judged: this campaign has only profiles or doctor runs, which do not "
            "test a device. Measure the workload without `counters`, or add a floor."
        )
    if (tests["status"] == "ok").any():
        return (
            "Nothing was judged: no metric says whether higher or lower is better. "
            "Set `better` for a metric, or add a floor."
        )
    return "Nothing was measured, so nothing is accepted."


def host_lists(verdicts: Verdicts) -> dict[Action, str]:
    """A line for each action that any host needs."""
    lists = {action: display.host_list(verdicts.hosts(action)) for action in Action}
    return {action: f"{action.heading}: {hosts}" for action, hosts in lists.items() if hosts}


def findings(verdicts: Verdicts, action: Action) -> list[Sentence]:
    """The findings that need this action, the worst first."""
    slow = [] if action is Action.FIX else _slow_nodes(verdicts, verdicts.hosts(action))
    floors = verdicts.unused_floors if action is Action.FIX else []
    unused = [Sentence(Verdict.NOT_JUDGED, text) for text in floors]
    return [*slow, *unused, *_findings(verdicts, action)]


def notes(verdicts: Verdicts) -> list[str]:
    """Remarks that change no verdict."""
    recovered = [
        f"{_name(each)} {each.history}. In attempt {earlier.attempt}, "
        f"{display.one_line(earlier.reason, 300).rstrip('.')}."
        for each in verdicts.by_device
        if (earlier := each.recovered)
    ]
    return [*recovered, *verdicts.notes]


def _findings(verdicts: Verdicts, action: Action) -> Iterator[Sentence]:
    """Devices that are not measured or not judged for the same reason share a sentence."""
    alike = defaultdict(list)
    for each, own in verdicts.findings(action):
        alike[own[0].verdict, reasons(own), likely_cause(own)].append(each)
    for (verdict, reason, cause), devices in alike.items():
        why = f"{reason}. Likely cause: {cause}." if cause else f"{reason.rstrip('.')}."
        many = len(devices) > _MOST_ALIKE and all(x.kind in ("node", "cpu") for x in devices)
        paths = devices[0].kind == "path"
        if many or (verdict in (Verdict.NOT_MEASURED, Verdict.NOT_JUDGED) and not paths):
            who = _name(devices[0])
            if len(devices) > 1:
                hosts = display.host_list(each.device.host for each in devices)
                who = f"{display.plural(sum(each.count for each in devices), 'device')} on {hosts}"
            yield Sentence(verdict, f"{who} {verdict.words}: {why}")
        else:
            state = "fails" if verdict is Verdict.FAIL else f"is {verdict.words}"
            yield from (Sentence(verdict, f"{_name(each)} {state}: {why}") for each in devices)


def _slow_nodes(verdicts: Verdicts, hosts: set[str]) -> Iterator[Sentence]:
    """A sentence for each host that has two or more devices on a point, all of them slow."""
    points: dict[tuple[str, int], list[Check]] = defaultdict(list)
    for each in verdicts.by_device:
        for check in each.checks if each.device.host in hosts else ():
            if not check.path:
                points[each.device.host, check.result.group].append(check)
    slow = [
        (sum(check.worse for check in own) / len(own), host, min(own, key=lambda x: x.verdict.rank))
        for (host, _), own in points.items()
        if len({check.result.device for check in own}) > 1
        and all(check.slow and check.verdict in SLOW for check in own)
    ]
    reported = set()
    for worse, host, worst in sorted(slow, key=lambda each: -each[0]):
        if host not in reported:
            reported.add(host)
            loss = display.percent(worse)
            text = f"The whole node {host} is slow: its devices are {loss} worse on average."
            yield Sentence(worst.verdict, text)


def _name(each: DeviceVerdict) -> str:
    """The host, the device's short name, and its full id where the name does not give it."""
    host, device_id = each.device
    if each.kind in ("path", "group"):
        ends = display.one_line(each.name if each.kind == "path" else host)
        return f"The path from {ends}" if each.kind == "path" else f"The group {ends}"
    if not device_id:
        return display.plural(each.count, "GPU") + (f" of {host}" if host else "")
    own_id, name = device_id.removeprefix(f"{host}:"), each.name.removeprefix(f"{host} ")
    if each.kind == "node" and host:
        return host
    if name == host or own_id.startswith(name):
        return f"{host} {own_id}".strip()
    return f"{host} {name} ({device_id})".strip()
