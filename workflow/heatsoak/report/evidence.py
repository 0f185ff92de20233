"""For each device that stands out: which part it is, why, and where it lies among its peers."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from heatsoak.report import decision, findings, inventory, strips
from heatsoak.report.page import file_name
from heatsoak.report.page.pieces import DeviceEvidence, Image, NodeEvidence
from heatsoak.report.section import Table
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.accept.checks import Check
from heatsoak.verdicts.accept.findings import Device, Verdict
from heatsoak.verdicts.accept.verdicts import DeviceVerdict, Verdicts, likely_cause

MOST_DEVICES = 100
_MOST_REASONS = 6
_SENSED = {"clock": "Hz", "power": "W", "temperature": "degC"}


def anchors(verdicts: Verdicts) -> dict[Device, str]:
    """The devices that get evidence, the worst first, each with its place on the page."""
    flagged = [each.device for each in verdicts.by_device if findings.worst(each)]
    return {device: f"evidence-{at}" for at, device in enumerate(flagged[:MOST_DEVICES], 1)}


def failed_parts(tables: Tables, verdicts: Verdicts) -> Table:
    identities = inventory.identities(tables)
    rows = [
        {"device": decision.name(each), "cause": findings.topic(found)}
        | identities.get(each.device, {})
        for each in verdicts.by_device
        if (found := findings.worst(each)) and found.verdict is Verdict.FAIL
    ]
    return Table("Failed parts", pd.DataFrame(rows))


def by_host(
    tables: Tables, verdicts: Verdicts, places: dict[Device, str]
) -> dict[str, NodeEvidence]:
    flagged = [each for each in verdicts.by_device if each.device in places]
    checks = {each.device: each.checks[0] for each in flagged if each.checks}
    peers, identities = (
        _peers(tables, verdicts, list(checks.values())),
        inventory.identities(tables),
    )
    nodes: dict[str, NodeEvidence] = {}
    for each in flagged:
        check, worst = checks.get(each.device), findings.worst(each)
        assert worst
        nodes.setdefault(each.device.host, NodeEvidence(each.device.host)).devices.append(
            DeviceEvidence(
                places[each.device],
                decision.name(each),
                worst.verdict.value,
                identities.get(each.device, {}),
                list(_reasons(each)),
                _beside_peers(check, peers.get(check.result.group)) if check else None,
                check.result.experiment if check else "",
            )
        )
    return nodes


def _reasons(each: DeviceVerdict) -> Iterator[str]:
    own = [finding for finding in each.findings if finding.verdict is not Verdict.NOT_JUDGED]
    texts = list(dict.fromkeys(map(findings.full_reason, own)))
    if cause := likely_cause(own):
        yield f"Likely cause: {cause}."
    yield from (f"{display.capital(text).rstrip('.')}." for text in texts[:_MOST_REASONS])
    if (more := len(texts) - _MOST_REASONS) > 0:
        yield f"It has {display.plural(more, 'more finding')}."


def _peers(tables: Tables, verdicts: Verdicts, checks: list[Check]) -> dict[Any, pd.DataFrame]:
    """For each of these checks' groups: every device's result and its median readings."""
    if not checks:
        return {}
    rows = verdicts.checks[verdicts.checks["group"].isin([x.result.group for x in checks])]
    runs, results, keys = tables.runs, tables.results, [*DEVICE, "case"]
    wanted = runs["case"].isin(rows["case"].unique()) & (runs["status"] == "ok")
    sensed = tables.telemetry.loc[wanted, [*keys, "clock", "temperature"]]
    sensed["power"] = results[results["metric"] == "power"].groupby("run")["value"].last()
    # A path has a row only if it is faulty, so it is no device's peer.
    paths = [each.device for each in verdicts.by_device if each.kind == "path"]
    rows = rows[~rows.set_index(DEVICE).index.isin(paths)]
    rows = rows.join(sensed.groupby(keys).median(), on=keys).set_index(DEVICE)
    return dict(iter(rows.groupby("group")))


def _beside_peers(check: Check, group: pd.DataFrame | None) -> Image | None:
    result = check.result
    if group is None or (peers := group[~group.index.isin([result.device])]).empty:
        return None
    sensed = group.loc[group.index.isin([result.device]), list(_SENSED)].median()
    shown = [(result.metric, result.unit, result.value, peers["value"])]
    shown += [(name, unit, sensed[name], peers[name]) for name, unit in _SENSED.items()]
    rows = [
        strips.Strip(display.words(name), unit, own, others.dropna().to_numpy(float))
        for name, unit, own, others in shown
        if pd.notna(own) and others.notna().any()
    ]
    if not rows:
        return None
    caption = f"In red, beside {display.plural(len(peers), 'peer')} in {result.label}."
    return Image(file_name(f"{result.device_name}-beside-peers"), strips.svg(rows), caption)
