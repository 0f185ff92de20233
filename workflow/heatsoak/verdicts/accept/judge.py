"""Runs every check of `accept`, and gives each device its results and findings."""

import math
from collections import defaultdict
from collections.abc import Iterator

from heatsoak.config.acceptance import Accept
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.accept import (
    causes,
    checks,
    faults,
    gpu_settings,
    inventory,
    missing_runs,
    network,
    parts,
    retests,
)
from heatsoak.verdicts.accept.checks import Check
from heatsoak.verdicts.accept.findings import (
    SLOW,
    Cause,
    Criterion,
    Device,
    Finding,
    Verdict,
)
from heatsoak.verdicts.accept.retests import EarlierAttempt
from heatsoak.verdicts.accept.verdicts import DeviceVerdict, Verdicts
from heatsoak.verdicts.results import with_ids

_NO_FINDING = (Verdict.PASS, Verdict.NOT_JUDGED)


def judge(tables: Tables, rules: Accept) -> Verdicts:
    rows, unused = checks.with_floors(tables, rules)
    between_hosts, notes = network.check_all(tables, rows[rows["of_pairs"]], rules)
    results = [*checks.check_all(tables, rows[~rows["of_pairs"]], rules), *between_hosts]
    failed = network.failed_before(tables, rows[rows["of_pairs"]], rules)
    hosts_before, paths_before = retests.between_hosts(failed, between_hosts)
    del rows
    found = [
        *faults.find(tables, rules),
        *missing_runs.find(tables),
        *missing_runs.lost_gpus(tables),
    ]
    settings, from_settings = _settings(tables, rules)
    found += from_settings
    verdicts = _devices(tables, results, found, rules)
    for device, each in verdicts.items():
        each.settings = settings[device]

    results.sort(key=lambda x: -x.shortfall)  # this order holds among results without peers
    results.sort(key=lambda x: (x.verdict.rank, math.inf if math.isnan(x.worse) else -x.worse))
    for check in results:
        verdicts[check.result.device].checks.append(check)
    for finding in found:
        verdicts[finding.device].faults.append(finding)
    for metric, finding in _result_findings(tables, results, rules):
        verdicts[finding.device].by_result[metric, finding.verdict] = finding
    _add_earlier(verdicts, [*retests.find(tables, results, rules), *hosts_before])
    for device, each in verdicts.items():
        # Its settings alone are no evidence that a GPU is sound.
        remarks = each.kind == "gpu" and all(x.verdict.accepted for x in each.faults)
        if not each.checks and (remarks or not each.faults):
            reason = "none of its runs gave a result that can be judged. Add a floor"
            each.faults.append(Finding(device, Verdict.NOT_JUDGED, reason))

    notes += [*paths_before, *faults.program_xids(tables)]
    return Verdicts(list(verdicts.values()), unused, notes, bool(tables.awaited))


def _settings(
    tables: Tables, rules: Accept
) -> tuple[dict[Device, dict[str, Criterion]], list[Finding]]:
    """Each device's `DeviceVerdict.settings`, and the findings among them."""
    found = []
    settings: dict[Device, dict[str, Criterion]] = defaultdict(dict)
    checked = [*gpu_settings.criteria(tables), *inventory.criteria(tables, rules)]
    checked += parts.criteria(tables, rules)
    # One that is not judged is no finding, so it must not hide one that is suspect.
    checked.sort(key=lambda x: (x[1].verdict in _NO_FINDING, x[1].verdict.rank))
    for device, criterion in checked:
        is_worst = settings[device].setdefault(criterion.name, criterion) is criterion
        if is_worst and criterion.verdict not in _NO_FINDING:
            found.append(criterion.finding(device))
    return settings, found


def _devices(
    tables: Tables, results: list[Check], found: list[Finding], rules: Accept
) -> dict[Device, DeviceVerdict]:
    """An empty verdict for each device that was tested, or has a result or a finding."""
    runs = with_ids(tables.runs)
    runs = runs[(runs["status"] == "ok") | (tables.runs["device_id"] != "")]
    tested = runs[runs["tests_hardware"] & (runs["status"] != "skipped")]
    # A program that gives no result and names no device leaves nothing to judge.
    named = tested[~tested["device_id"].isin(["node", "group"])]
    used = display.tuples(named.drop_duplicates(DEVICE), DEVICE)
    devices = [*used, *(each.result.device for each in results), *(x.device for x in found)]
    described = {
        Device(host, device_id): (name, kind)
        for host, device_id, name, kind in display.tuples(
            runs.drop_duplicates(DEVICE), [*DEVICE, "device_name", "kind"]
        )
    }
    described |= {x.result.device: (x.result.device_name, "path") for x in results if x.path}
    verdicts = {}
    for device in dict.fromkeys(Device(*each) for each in devices):
        name, kind = described.get(device, ("", device.kind))
        verdicts[device] = DeviceVerdict(device, name or device.id, kind, rules=rules)
    return verdicts


def _add_earlier(verdicts: dict[Device, DeviceVerdict], attempts: list[EarlierAttempt]) -> None:
    gpus = defaultdict(list)
    for each in verdicts.values():
        if each.kind == "gpu":
            gpus[each.device.host].append(each)
    for earlier in attempts:
        if not earlier.device.id:  # a run that reached no GPU failed for all of its host's
            for each in gpus[earlier.device.host]:
                each.earlier.append(earlier)
        elif earlier.device in verdicts:
            verdicts[earlier.device].earlier.append(earlier)


def _result_findings(
    tables: Tables, results: list[Check], rules: Accept
) -> Iterator[tuple[str, Finding]]:
    """One finding per device, metric and verdict, with the reason of the first such result."""
    places: dict[tuple[Device, str, Verdict], list[int]] = defaultdict(list)
    for at, check in enumerate(results):
        if check.verdict is not Verdict.PASS:
            places[check.result.device, check.result.metric, check.verdict].append(at)
    if not places:
        return
    slow = [own[0] for (*_, verdict), own in places.items() if verdict in SLOW]
    slow = [at for at in slow if results[at].cause is None]
    why = dict(zip(slow, causes.find(tables, results, slow, rules.max_throttled), strict=True))
    points = defaultdict(list)
    for host, case, point in set(display.tuples(tables.runs, ["host", "case", "point"])):
        points[host, case].append(point)
    for (device, metric, verdict), own in places.items():
        cases = [results[at].result.case for at in own]
        first = results[own[0]]
        cause = first.cause or why.get(own[0], Cause())
        finding = Finding(
            device,
            verdict,
            first.reason,
            cause=cause.text,
            topic=cause.topic,
            missing=int(verdict is Verdict.NOT_MEASURED),
            software=all(results[at].software for at in own),
            path=first.path,
        )
        own_points = (x for host in finding.hosts for case in cases for x in points[host, case])
        yield metric, finding._replace(points=tuple(own_points))
