"""What `check`, `accept` and `compare` found, in the model that all formats are written from."""

from collections.abc import Iterator

from heatsoak.verdicts import checklist_text
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.accept.verdicts import Verdicts
from heatsoak.verdicts.checklist import Answer, Checklist
from heatsoak.verdicts.compare import comparison
from heatsoak.verdicts.formats import Entry, Findings, Status

_OF_A_CHANGE = {"worse": Status.FAIL, "inconclusive": Status.SKIPPED}


def _status(verdict: Verdict) -> Status:
    if verdict.accepted:
        return Status.PASS
    return Status.FAIL if verdict is Verdict.FAIL else Status.ERROR


def of_checklist(found: Checklist) -> Findings:
    entries = [
        Entry(
            status=Status.SKIPPED if item.verdict is Verdict.NOT_JUDGED else _status(item.verdict),
            host=found.host,
            **item._asdict(),
        )
        for item in found.items
    ]
    sound = found.answer is Answer.YES
    further: dict[str, str | bool] = {"host": found.host, "sound": sound, "answer": found.answer}
    return Findings("check", sound, checklist_text.answer(found), entries, further=further)


def of_verdicts(verdicts: Verdicts) -> Iterator[Entry]:
    """Each device's own verdict, and then each thing that was checked on it."""
    for each in verdicts.by_device:
        device = each.device.host, each.name, each.device.id
        reason = each.findings[0].reason if each.findings else each.history
        yield Entry("device", _status(each.verdict), each.verdict, *device, reason=reason)
        for found in each.criteria:
            yield Entry(
                *(found.point or found.name, _status(found.verdict), found.verdict, *device),
                metric=found.name if found.point else "",
                value=found.value,
                limit=found.limit,
                unit=found.unit,
                reason=found.reason,
                software=found.software,
            )
    for reason in verdicts.unused_floors:
        yield Entry("floors", Status.ERROR, Verdict.NOT_JUDGED, reason=reason, software=True)


def of_comparison(found: comparison.Comparison) -> Iterator[Entry]:
    """Each point's mean, the devices that stand out in it, and what has no ratio."""
    for point in found.matched:
        check = point.label or point.metric
        yield Entry(
            *(check, _OF_A_CHANGE.get(point.verdict, Status.PASS), point.verdict),
            metric=point.metric,
            value=point.after,
            unit=point.unit,
            ratio=point.ratio,
            reason=comparison.sentence(point),
        )
        named = {"worse": point.worse_devices, "inconclusive": point.suspect_devices}
        for verdict, devices in named.items():
            for each in devices:
                yield Entry(
                    *(check, _OF_A_CHANGE[verdict], verdict, each.host, each.name, each.id),
                    metric=point.metric,
                    ratio=each.ratio,
                    reason=comparison.listed([each]),
                )
    for gone in found.unmatched:
        status = Status.ERROR if gone.finding else Status.SKIPPED
        check = gone.label or gone.metric or "runs"
        yield Entry(check, status, "unmatched", metric=gone.metric, reason=gone.reason)
