"""The outputs of OSU, nccl-tests and HPL, by the readers that `metrics:` uses."""

from collections.abc import Callable, Iterator

from ClusterShell.NodeSet import NodeSet

from heatsoak.compat.importers import labels
from heatsoak.store.declaration import Declaration
from heatsoak.store.imported import Run, Source
from heatsoak.store.outcomes import Kind, Outcome
from heatsoak.workloads.command import hpl_table, nccl_table, osu_table
from heatsoak.workloads.command.printed_table import Reader, Row
from heatsoak.workloads.command.readers import READERS

_PROGRAMS: dict[str, Callable[[str], bool]] = {
    "OSU": osu_table.is_in,
    "nccl-tests": nccl_table.is_in,
    "HPL": hpl_table.is_in,
}


def runs(source: Source) -> Iterator[Run]:
    for program, is_in in _PROGRAMS.items():
        reader = READERS[program.lower()]
        for host, text in labels.by_host(source, program, is_in) if is_in(source.text) else ():
            for row in reader.read(text):
                yield _run(program, reader, row, host)


def _run(program: str, reader: Reader, row: Row, host: str) -> Run:
    kind: Kind = "group" if len(row.hosts) > 1 else "node"
    outcome = Outcome("", kind, kind=kind, figures=row.figures, warnings=row.warnings)
    if row.failure:
        outcome.status, outcome.reason, outcome.figures = "failed", row.failure, []
        outcome.wrong_values = row.wrong_values
    params = dict(row.columns)
    if row.hosts:
        host, params["node_count"] = str(NodeSet.fromlist(row.hosts)), len(row.hosts)
    if row.is_unnamed:  # so that it is no other file's repeat or peer
        params["file"] = ""
    declaration = Declaration(reader.metrics, reader.axes, stepped=False)
    return Run(program, program, params, outcome, host, declaration=declaration)
