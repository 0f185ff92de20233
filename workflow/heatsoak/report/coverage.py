"""What was measured and what was not, with every reason."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import pandas as pd
from ClusterShell.NodeSet import NodeSet

from heatsoak.report.section import Section, Table
from heatsoak.tables import display
from heatsoak.tables.frames import Tables, asked

STATUSES = ("ok", "skipped", "failed", "not_measured")


def tally(runs: pd.DataFrame) -> str:
    counts = Counter(runs["status"])
    each = (f"{counts[status]:,} {display.words(status)}" for status in STATUSES if counts[status])
    return f"Runs: {', '.join(each) or 'none'}."


def still_measuring(tables: Tables) -> list[str]:
    """A sentence, if jobs are queued or running."""
    if not tables.awaited:
        return []
    return [
        f"This campaign is still measuring, with {display.plural(tables.awaited, 'run')} to come. "
        "Verdicts may change, and nothing is listed for retest until then."
    ]


def reasons(runs: pd.DataFrame) -> list[tuple[str, str]]:
    """For each reason why runs are not ok, their status and a sentence. Failures come first."""
    found = []
    for (status, reason), rows in runs[runs["status"] != "ok"].groupby(["status", "reason"]):
        state = f"{display.plural(len(rows), 'run')} {str(status).replace('_', ' ')}"
        sentence = f"{state} ({_where(rows)}): {display.one_line(reason, 300).rstrip('.')}."
        found.append((str(status), sentence))
    return found


def doubts(tables: Tables) -> list[str]:
    """A sentence for each kind of warning, and one for failures that a retry replaced."""
    attempts, sentences = tables.attempts, list(_warnings(tables))
    if len(failed := attempts[attempts["status"] == "failed"]):
        count, why = (
            display.plural(len(failed), "attempt"),
            display.one_line(failed["reason"].iloc[0]),
        )
        sentences.append(
            f"{count} failed before a retry ({_where(failed)}), the first with: {why}."
        )
    return sentences


def _warnings(tables: Tables) -> Iterator[str]:
    """Each is said once, whatever its numbers. Those of the same runs share a sentence."""
    runs, texts = tables.runs, tables.warnings
    if texts.empty:
        return
    by_runs = defaultdict(list)
    for _, own in texts.groupby(texts.str.replace(r"[\d.]+", "", regex=True), sort=False):
        by_runs[tuple(own.index.unique())].append(own)
    for places, kinds in by_runs.items():
        example = display.one_line("; ".join(each.iloc[0] for each in kinds), 300).rstrip(".")
        count, where = display.plural(len(places), "run"), _where(runs.loc[list(places)])
        such_as = ", such as" if any(each.nunique() > 1 for each in kinds) else ""
        yield f"{count} with a warning ({where}){such_as}: {example}."


def hosts(runs: pd.DataFrame) -> set[str]:
    """A run of a group of nodes has their list as its host."""
    is_group = runs["kind"] == "group"
    members = (host for each in runs.loc[is_group, "host"].unique() for host in NodeSet(each))
    return {*runs.loc[~is_group, "host"].unique(), *members} - {""}


def _where(rows: pd.DataFrame) -> str:
    what = display.listing(filter(None, rows["experiment"].unique()), 4)
    where = display.host_list(hosts(rows))
    return display.one_line(" on ".join(filter(None, [what, where])) or rows["point"].iloc[0])


def section(tables: Tables) -> Section:
    runs, attempts = tables.runs, tables.attempts
    counts = runs.groupby(["experiment", "workload"], sort=False).agg(
        points=("case", lambda cases: len({asked(case) for case in cases})),
        hosts=("host", lambda own: len(hosts(runs.loc[own.index, ["host", "kind"]]))),
        **{status: ("status", lambda each, s=status: (each == s).sum()) for status in STATUSES},
    )
    shown = {
        "Runs by experiment": counts.reset_index(),
        "Failed, unmeasured and skipped runs": _folded(runs[runs["status"] != "ok"]),
        "Runs with warnings": _folded(runs[runs["warnings"] != ""], "warnings"),
        "Earlier attempts that were not ok": _folded(attempts[attempts["status"] != "ok"]),
    }
    sentence = f"{tally(runs)} A run counts once for each of its devices."
    return Section([sentence], tables=[Table(*each) for each in shown.items()])


def _folded(runs: pd.DataFrame, why: str = "reason") -> pd.DataFrame:
    """Every run, in few rows: those that differ only in repeat or host share one."""
    keys = ["status", "label", "case", "device_id", why]
    by_host = runs.groupby([*keys, "host"], sort=False, as_index=False)
    table = by_host.agg(repeats=("repeat", lambda each: ", ".join(map(str, sorted(set(each))))))
    by_repeats = table.groupby([*keys, "repeats"], sort=False, as_index=False)
    table = by_repeats.agg(hosts=("host", display.host_list))
    table = table.rename(columns={"label": "point"}).sort_values("status", kind="stable")
    table["status"] = table["status"].map(display.words)
    return table[["status", "point", "hosts", "device_id", "repeats", why]]
