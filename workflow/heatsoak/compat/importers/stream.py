"""The STREAM program's output."""

from heatsoak.compat.importers import labels
from heatsoak.errors import WrongResult
from heatsoak.store.imported import Run, Source
from heatsoak.store.outcomes import Outcome, Scalar
from heatsoak.workloads.command import stream_table


def runs(source: Source) -> list[Run]:
    texts = labels.by_host(source, "STREAM", stream_table.is_in)
    return [_run(table, host) for host, text in texts for table in stream_table.tables(text)]


def _run(table: stream_table.Table, host: str) -> Run:
    outcome = Outcome("cpu", "cpu")
    try:
        if table.is_excerpt:
            outcome.figures = table.rates()
            outcome.warnings.append("the log keeps only its Triad row, and no validation")
        else:
            outcome.figures = table.figures()
    except WrongResult as error:
        outcome.status, outcome.reason, outcome.wrong_values = "failed", str(error), error.count
    params: dict[str, Scalar] = {"device": "cpu", **table.settings}
    return Run("STREAM", "STREAM", params, outcome, host)
