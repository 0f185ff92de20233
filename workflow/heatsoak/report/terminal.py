"""The report in a few lines for a terminal. What matters most comes last, beside the prompt."""

from collections.abc import Iterator

from heatsoak.report.page import Page
from heatsoak.report.page.pieces import FindingGroup
from heatsoak.report.section import Headline
from heatsoak.tables import display

_MOST_RESULTS, _MOST_GROUPS, _LETTERS = 12, 8, 200


def summary(page: Page, runs: str) -> str:
    """`runs` is the sentence that counts them."""
    decisions = [line for x in page.decisions for line in (f"{x.headline}.", *x.remarks)]
    blocks = [
        [*_table(page.headlines), runs],
        list(_findings(page.groups)),
        [*(f"{x.heading}: {x.hosts}" for x in page.host_lists), *decisions],
    ]
    return "\n\n".join("\n".join(map(display.printable, lines)) for lines in blocks if lines)


def _table(headlines: list[Headline]) -> Iterator[str]:
    if not headlines:
        return
    rows = [["experiment", "result", "of peak", "device", ""]]
    for each in headlines[:_MOST_RESULTS]:
        share = display.percent(each.share) if each.of_peak else ""
        names = (display.one_line(text, 36) for text in (each.experiment, each.device))
        rows.append([next(names), each.result, share, next(names), display.one_line(each.what, 70)])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    yield from display.aligned(list(zip(*columns, strict=True)))
    if (more := len(headlines) - _MOST_RESULTS) > 0:
        yield f"The report has {display.plural(more, 'more result')}."


def _findings(groups: list[FindingGroup]) -> Iterator[str]:
    """Each cause with its first findings."""
    width = max((len(group.kind) for group in groups[:_MOST_GROUPS]), default=0)
    for kind, title, items in groups[:_MOST_GROUPS]:
        shown = items if len(items) <= 3 else items[:2]
        lines = [": ".join(filter(None, [item.who, item.text])) for item in shown]
        lines += [f"and {len(items) - len(shown):,} more"] if shown != items else []
        if items[0].who:
            lines = [title, *(f"  {display.one_line(line, _LETTERS)}" for line in lines)]
        for at, line in enumerate(lines):
            yield f"{'' if at else display.words(kind):{width}}  {line[: 2 * _LETTERS]}"
    if (more := len(groups) - _MOST_GROUPS) > 0:
        yield f"The report has {display.plural(more, 'more kind')} of finding."
