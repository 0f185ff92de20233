"""A history in sentences, and in the model that the formats for programs are written from."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from heatsoak.tables import display
from heatsoak.verdicts.formats import Entry, Findings
from heatsoak.verdicts.history.trends import History, Trend, Verdict

_MOST_NAMED = 4


def sentences(found: History) -> Iterator[tuple[Verdict, str]]:
    """The worst first. Many devices that changed alike share a sentence."""
    alike = defaultdict(list)
    for each in found.trends:
        # A replacement is one of the events, and a steady series is no news.
        if each.verdict is not Verdict.REPLACED and (
            each.reason or each.verdict is not Verdict.SAME
        ):
            what = each.verdict, each.metric, each.point
            alike[*what, each.since, each.gradual, each.settings, each.reason].append(each)
    for own in alike.values():
        for part in [own] if len(own) > _MOST_NAMED else ([each] for each in own):
            yield part[0].verdict, sentence(part)


def lines(found: History) -> Iterator[str]:
    for verdict, text in sentences(found):
        yield f"{verdict.replace('_', ' ').capitalize()}: {text}"


def sentence(alike: list[Trend]) -> str:
    first = alike[0]
    who = who_is(first)
    if len(alike) > 1:
        who = f"{len(alike):,} devices of {display.host_list(each.host for each in alike)}"
    text = f"{what_is(first)} on {who}"
    if first.verdict is Verdict.SAME:
        return f"{text}: {first.reason}."
    if first.since:
        text += f", {'gradually ' if first.gradual else ''}since {first.since}"
    changes = pd.Series([each.ratio - 1 for each in alike]).dropna()
    if len(changes):
        text += f", by {display.span(changes, lambda x: display.percent(x, signed=True))}"
    if len(alike) == 1 and pd.notna(first.before) and pd.notna(first.after):
        before, after = (display.quantity(x, first.unit) for x in (first.before, first.after))
        text += f" ({before} to {after})"
    text += f": {first.reason.rstrip('.')}." if first.reason else "."
    return f"{text} Changed at the same time: {first.settings}." if first.settings else text


def who_is(trend: Trend) -> str:
    return display.with_host(trend.device_name, trend.host).strip() or "a host"


def what_is(trend: Trend) -> str:
    return " in ".join(filter(None, [trend.metric, trend.point])) or "a run"


def findings(found: History) -> Findings:
    entries = [
        Entry(
            *(x.point or x.metric or "runs", x.verdict.status, x.verdict),
            *(x.host, x.device_name, x.device_id, x.metric),
            value=x.after,
            unit=x.unit,
            ratio=x.ratio,
            since=x.since,
            reason=sentence([x]) if x.reason or x.verdict is not Verdict.SAME else "",
        )
        for x in found.trends
    ]
    return Findings("history", found.clean, found.headline(), entries, found.events)
