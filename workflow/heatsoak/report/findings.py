"""The report's findings: short, grouped by cause, and each linked to its evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from heatsoak.report import coverage, decision
from heatsoak.report.page.pieces import FindingGroup, Item, anchor, node_link
from heatsoak.tables import display, host_settings
from heatsoak.tables.frames import Tables
from heatsoak.verdicts.accept import verdict_text
from heatsoak.verdicts.accept.findings import Device, Finding, Verdict
from heatsoak.verdicts.accept.verdicts import DeviceVerdict, Verdicts

FLAGGED = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.SUSPECT)
"""The verdicts that have evidence. The others say that it is lacking."""
_MOST_ITEMS = 200
_MOST_ALIKE = 4  # more devices with the same sentence share one line
_COVERAGE, _HOSTS, _DEVICES = (f"#{anchor(part)}" for part in ("Coverage", "Hosts", "Devices"))


def of_devices(
    tables: Tables, verdicts: Verdicts, anchors: Mapping[Device, str]
) -> list[FindingGroup]:
    """The worst first. `anchors` has the devices that have evidence on the page."""
    groups = [*_flagged(verdicts, anchors, decision.is_alone(tables))]
    groups += _lacking(verdicts, Verdict.NOT_MEASURED, "Results are missing", _COVERAGE)
    if decision.is_fleet(tables, verdicts):  # otherwise the decision says it
        groups += _lacking(
            verdicts, Verdict.NOT_JUDGED, "No peers, floor or peak to compare with", _DEVICES
        )
    groups += group(Verdict.NOT_JUDGED, "Floors that were not applied", verdicts.unused_floors)
    return sorted(groups, key=lambda each: Verdict(each.kind).rank)


def of_runs(tables: Tables, verdicts: Verdicts) -> Iterator[FindingGroup]:
    """What counts against no device."""
    runs = tables.runs[tables.runs["status"] != "ok"]
    said = {finding.reason for each in verdicts.by_device for finding in each.faults}
    others = coverage.reasons(
        runs.loc[[display.one_line(x, 300) not in said for x in runs["reason"]]]
    )
    mixed = host_settings.mixed(tables.devices)
    yield from group("warning", "Hosts differ in their settings", mixed, _HOSTS)
    yield from group("warning", "Earlier events", verdict_text.notes(verdicts), _COVERAGE)
    yield from group("warning", "Warnings of runs", coverage.doubts(tables), _COVERAGE)
    for status in ("failed", "not_measured", "skipped"):
        texts = [text for own, text in others if own == status]
        yield from group(status, "Runs without a result", texts, _COVERAGE)


def group(kind: str, title: str, texts: list[str], link: str = "") -> Iterator[FindingGroup]:
    return _group(kind, title, [Item(text, link=link) for text in dict.fromkeys(texts)])


def _group(kind: str, title: str, items: list[Item]) -> Iterator[FindingGroup]:
    if (more := len(items) - _MOST_ITEMS) > 0:
        items = [*items[:_MOST_ITEMS], Item(f"The tables have {more:,} more.", link=_DEVICES)]
    if items:
        yield FindingGroup(kind, title, items)


def worst(each: DeviceVerdict) -> Finding | None:
    """Among equals, a slow result with a known cause, since it also says what the fault costs."""
    explained = [x for x in each.by_result.values() if x.topic]
    own = [x for x in [*explained, *each.findings] if x.verdict in FLAGGED]
    return min(own, key=lambda x: (x.verdict.rank, not x.topic), default=None)


def topic(finding: Finding) -> str:
    if finding.topic:
        return display.capital(finding.topic)
    if finding.cause:
        return "Slow, and the sensors show no cause"
    return "A run failed" if finding.label else "Results are in doubt"


def _flagged(
    verdicts: Verdicts, anchors: Mapping[Device, str], alone: bool
) -> Iterator[FindingGroup]:
    causes: dict[tuple[Verdict, str], dict[str, list[DeviceVerdict]]] = defaultdict(dict)
    for each in verdicts.by_device:
        if finding := worst(each):
            alike = causes[finding.verdict, topic(finding)]
            alike.setdefault(_short(each, finding), []).append(each)

    def link(each: DeviceVerdict) -> str:
        if each.device in anchors:
            return f"#{anchors[each.device]}"
        has_view = each.device.host and each.kind not in ("path", "group") and not alone
        return node_link(each.device.host) if has_view else _DEVICES

    for (verdict, title), alike in causes.items():
        items = []
        for text, devices in alike.items():
            if len(devices) > _MOST_ALIKE:
                items.append(Item(text, _who(devices), link(devices[0])))
            else:
                items += [Item(text, decision.name(each), link(each)) for each in devices]
        count = decision.counted(each for devices in alike.values() for each in devices)
        yield from _group(verdict, f"{title}: {count}" if len(items) > 1 else title, items)


def _short(each: DeviceVerdict, finding: Finding) -> str:
    """The evidence has the whole reason."""
    for check in each.checks:
        # A floor or the peak may fail a device that its peers would only make suspect.
        by_peers = check.worse > check.limit or (check.slow and check.verdict is Verdict.SUSPECT)
        is_plain = by_peers and check.cause is None and not check.result.foreign_load
        if is_plain and check.reason == finding.reason:
            result = check.result
            how = f"{display.percent(check.worse)} worse than its peers"
            return f"{result.shown(result.value)} in {result.label}, {how}"
    return full_reason(finding)


def full_reason(finding: Finding) -> str:
    return f"in {finding.label}: {finding.reason}" if finding.label else finding.reason


def _lacking(verdicts: Verdicts, verdict: Verdict, title: str, link: str) -> Iterator[FindingGroup]:
    """Devices share a line if they share the reason."""
    reasons: dict[str, dict[Device, DeviceVerdict]] = defaultdict(dict)
    labels: dict[str, list[str]] = defaultdict(list)
    for each in verdicts.by_device:
        for finding in each.findings:
            if finding.verdict is verdict:
                reasons[finding.reason][each.device] = each
                labels[finding.reason] += filter(None, [finding.label])
    items = []
    for reason, devices in reasons.items():
        where = f". Affected: {display.listing(labels[reason], 3)}" if labels[reason] else ""
        items.append(Item(reason.rstrip(".") + where, _who(list(devices.values())), link))
    return _group(verdict, title, items)


def _who(devices: list[DeviceVerdict]) -> str:
    if len(devices) == 1:
        return decision.name(devices[0])
    hosts = display.one_line(display.host_list(each.device.host for each in devices), 120)
    return " on ".join(filter(None, [decision.counted(devices), hosts]))
