"""A checklist in lines for a terminal."""

from collections import defaultdict
from functools import partial

import pandas as pd

from heatsoak.tables import display
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.checklist import WRONG_VALUES, Answer, Checklist, Item


def lines(checklist: Checklist) -> list[str]:
    """A line for each check. Devices with a finding share it only if the reason is the same."""
    alike = defaultdict(list)
    for item in checklist.items:
        why = "" if item.verdict in (Verdict.PASS, Verdict.NOT_JUDGED) else item.reason
        own_limit = item.device_id == "cpu" and pd.notna(item.limit)  # unlike that of a GPU
        alike[item.check, item.verdict, why, own_limit].append(item)
    rows = [
        (verdict.words, check, _devices(own), why or _evidence(own))
        for (check, verdict, why, _), own in alike.items()
    ]
    return [display.printable(line) for line in display.aligned(rows)]


def conclusion(checklist: Checklist) -> list[str]:
    """What does not count against the node, and last the answer."""
    remarks = []
    if unjudged := checklist.having(Verdict.NOT_JUDGED):
        judged = {x.check for x in checklist.items if x.verdict is not Verdict.NOT_JUDGED}
        names = (f"{x.check} (in part)" if x.check in judged else x.check for x in unjudged)
        remarks.append(f"Not judged, so not part of the answer: {display.listing(names)}.")
    if suspect := checklist.having(Verdict.SUSPECT):
        remarks.append(f"Suspect, but not bad enough to fail: {_checks(suspect)}.")
    return [*remarks, f"Is {checklist.host} sound? {answer(checklist)}"]


def answer(checklist: Checklist) -> str:
    if checklist.answer is Answer.YES:
        return "Yes." if checklist.with_speed else "Yes, but its speed was not judged."
    if checklist.answer is Answer.NO:
        failed = checklist.having(Verdict.FAIL)
        return f"No: {display.listing(item.device for item in failed)} failed {_checks(failed)}."
    if not (unsettled := checklist.unsettled):
        untimed = [
            x for x in checklist.items if x.device_id in checklist.gpus - checklist.with_speed
        ]
        what = f"no speed of {_devices(untimed)}" if untimed else "nothing"
        return f"Not known: {what} could be judged."
    to_fix = any(item.software for item in unsettled)
    advice = "Fix the cause, and run it again" if to_fix else "Run it again on an idle node"
    return f"Not known: no verdict on {_checks(unsettled)}. {advice}."


def _checks(items: list[Item]) -> str:
    return display.listing(item.check for item in items)


def _devices(items: list[Item]) -> str:
    names = list(dict.fromkeys(item.device for item in items))
    return ", ".join(names) if len(names) <= 3 else f"{len(names)} devices"


def _evidence(items: list[Item]) -> str:
    """Each metric's range over the devices with its limit, and then any remarks."""
    parts = []
    for (metric, unit), own in pd.DataFrame(items).groupby(["metric", "unit"], sort=False):
        show = partial(display.quantity, unit=str(unit))
        if metric == WRONG_VALUES:
            parts.append("no wrong value")
        elif own["value"].notna().any():
            limits = own["limit"].dropna()
            limit = f"limit {display.span(limits, show)}" if len(limits) else ""
            parts.append(display.aside(display.span(own["value"], show), limit))
    return "; ".join(dict.fromkeys([*parts, *(item.reason for item in items if item.reason)]))
