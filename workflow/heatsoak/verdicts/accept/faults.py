"""Hardware faults, which fail a device at any speed: errors, standing faults, throttling, heat."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.store.facts import Fact, Facts
from heatsoak.tables import display, telemetry
from heatsoak.tables.frames import DEVICE, Tables, fact
from heatsoak.verdicts.accept import causes, unproven
from heatsoak.verdicts.accept.findings import Device, Finding, Verdict

# A program causes these, as with a bad pointer. NVIDIA's Kubernetes device plugin ignores the same.
_PROGRAM_XIDS = [telemetry.xid_name(xid) for xid in (13, 31, 43, 45, 68, 109)]
_ERRORS = {
    "wrong_values": "wrong value",
    "ecc_corrected": "corrected ECC error",
    "ecc_uncorrected": "uncorrected ECC error",
    "remapped_rows": "remapped memory row",
    "retired_pages": "retired memory page",
    "pcie_fatal": "fatal PCIe error",
    "pcie_nonfatal": "non-fatal PCIe error",
    "nvlink_recoveries": "NVLink recovery error",
}
_MOST_RETIRED_PAGES = 59  # NVIDIA replaces a GPU that has retired 60
_STANDING: dict[Fact[Any], str] = {
    Facts.remap_failed: "a faulty memory row could not be remapped",
    Facts.remap_pending: "a memory row is waiting to be remapped, which needs a reset of the GPU",
    Facts.ecc_uncorrected_at_start: "it had uncorrected ECC errors before the run began",
}


def find(tables: Tables, rules: Accept) -> Iterator[Finding]:
    """A fault of a GPU is also that of each of its MIG slices that was measured."""
    measured = set(display.tuples(tables.runs, DEVICE))
    parents = fact(tables.devices, Facts.parent)
    slices = defaultdict(list)
    for host, device_id, parent in display.tuples(parents, [*DEVICE, "value"]):
        if (host, device_id) in measured:
            slices[Device(host, parent)].append(Device(host, device_id))
    points = _points(tables)
    found = [
        *_errors(tables, rules),
        *_standing(tables),
        *_retired_pages(tables),
        *_nvlinks(tables, rules),
        *_throttling(points, rules),
        *_temperature(points, rules),
    ]
    for finding in found:
        for device in slices.get(finding.device, [finding.device]):
            yield finding._replace(device=device)


def program_xids(tables: Tables) -> list[str]:
    """A sentence for each kind of Xid that counts against no device."""
    errors = tables.errors[tables.errors["error"].isin(_PROGRAM_XIDS)]
    return [
        f"{xid} on {display.host_list(rows['host'])}, first in {rows['record'].iloc[0]}: "
        "programs cause this error, so it fails no GPU."
        for xid, rows in errors.groupby("error")
    ]


def _errors(tables: Tables, rules: Accept) -> Iterator[Finding]:
    errors = tables.errors.assign(doubtful=unproven.doubtful_errors(tables))
    errors = errors[~errors["error"].isin(_PROGRAM_XIDS)]
    totals = errors.groupby([*DEVICE, "error", "doubtful"], sort=False, as_index=False).agg(
        count=("count", "sum"), record=("record", "first")
    )
    for host, device_id, error, doubtful, count, record in display.tuples(totals, totals.columns):
        if error != "ecc_corrected" or count > rules.max_corrected_ecc:
            what = display.plural(int(count), _ERRORS.get(error, f"{error} error"))
            what = f"a wrong result ({what})" if error == "wrong_values" else what
            # A driver's stray request can cause a non-fatal error.
            verdict = Verdict.SUSPECT if error == "pcie_nonfatal" else Verdict.FAIL
            reason, topic = f"{what}, first in {record}", f"{_ERRORS.get(error, 'Xid error')}s"
            if doubtful:
                verdict, reason = Verdict.INCONCLUSIVE, f"{reason}; {unproven.DOUBT}"
            yield Finding(Device(host, device_id), verdict, reason, software=doubtful, topic=topic)


def _standing(tables: Tables) -> Iterator[Finding]:
    """From each GPU's facts, which idle GPUs have too, and from readings for older records."""
    for which, reason in _STANDING.items():
        stated, sensed = fact(tables.devices, which), tables.telemetry
        for rows in (stated[~stated["value"].isin(["0", "False"])], sensed[sensed[which.name] > 0]):
            for device in display.tuples(rows.drop_duplicates(DEVICE), DEVICE):
                yield Finding(Device(*device), Verdict.FAIL, reason, topic="faulty memory")


def _counts(tables: Tables, which: Fact[int]) -> "pd.api.typing.SeriesGroupBy[int, Any]":
    """By host and device_id. A count that changed has several values, in no order of time."""
    return fact(tables.devices, which).astype({"value": int}).groupby(DEVICE)["value"]


def _retired_pages(tables: Tables) -> Iterator[Finding]:
    counts = _counts(tables, Facts.retired_pages).max().reset_index()
    for host, device_id, count in display.tuples(counts, [*DEVICE, "value"]):
        if count > _MOST_RETIRED_PAGES:
            reason = f"it has retired {count} pages of faulty memory"
            yield Finding(Device(host, device_id), Verdict.FAIL, reason, topic="faulty memory")


def _nvlinks(tables: Tables, rules: Accept) -> Iterator[Finding]:
    """A card without a bridge has no link up, and some boards wire only a part of them. So a
    link that is down is a fault only where most GPUs of the model have all theirs up."""
    gpus = pd.DataFrame(
        {
            "model": fact(tables.devices, Facts.model).groupby(DEVICE)["value"].last(),
            "links": _counts(tables, Facts.nvlinks).max(),
            "up": _counts(tables, Facts.nvlinks_up).min(),
        }
    )
    for _, own in gpus.dropna().astype({"links": int, "up": int}).reset_index().groupby("model"):
        whole = own["up"] == own["links"]
        usually_whole = len(own) >= rules.min_peers and whole.mean() > 0.5
        for host, device_id, up, links in display.tuples(own[~whole], [*DEVICE, "up", "links"]):
            device, reason = Device(host, device_id), f"{up} of its {links} NVLinks are up"
            if up and usually_whole:
                reason += ", although most other GPUs have all their links up"
                yield Finding(device, Verdict.FAIL, reason, topic="NVLinks down")
            elif up or usually_whole:
                yield Finding(device, Verdict.SUSPECT, reason, software=True, topic="NVLinks down")


def _points(tables: Tables) -> pd.DataFrame:
    """Each device's telemetry on each point."""
    how = dict.fromkeys(["throttled", *telemetry.FAULTY], "mean")
    how |= {"throttled_readings": "sum", "peak_temperature": "max", "label": "first"}
    return causes.run_telemetry(tables).groupby([*DEVICE, "case"], as_index=False).agg(how)


def _throttling(points: pd.DataFrame, rules: Accept) -> Iterator[Finding]:
    # In a short run one or two readings are a large share, so at least three are needed.
    throttled = (points["throttled"] > rules.max_throttled) & (points["throttled_readings"] > 2)
    worst = points[throttled].sort_values("throttled", ascending=False).drop_duplicates(DEVICE)
    columns = [*DEVICE, "label", "throttled", *telemetry.FAULTY]
    for host, device_id, label, share, *by_cause in display.tuples(worst, columns):
        shares = zip(telemetry.FAULTY, by_cause, strict=True)
        kinds = display.listing(cause.replace("_", " ") for cause, own in shares if own)
        reason = f"throttled by {kinds} for {share:.0%} of the time in {label}"
        yield Finding(Device(host, device_id), Verdict.FAIL, reason, topic=kinds)


def _temperature(points: pd.DataFrame, rules: Accept) -> Iterator[Finding]:
    if (limit := rules.max_temperature) is None:
        return
    peaks = points.groupby(DEVICE, as_index=False)[["peak_temperature"]].max()
    for host, device_id, peak in display.tuples(peaks, peaks.columns):
        device = Device(host, device_id)
        if peak > limit:
            reason = (
                f"reached {display.quantity(peak, 'degC')}, above {display.quantity(limit, 'degC')}"
            )
            yield Finding(device, Verdict.FAIL, reason, topic="too hot")
        elif pd.isna(peak) and device_id not in ("cpu", "node"):
            reason = "its temperature was not read, so max_temperature cannot be checked"
            yield Finding(device, Verdict.NOT_JUDGED, reason)
