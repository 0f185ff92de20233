"""The outputs of OSU, nccl-tests and HPL, by the readers that `metrics:` uses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import product

from ClusterShell.NodeSet import NodeSet

from heatsoak.compat.importers import labels
from heatsoak.store.declaration import Declaration
from heatsoak.store.imported import Run, Source
from heatsoak.store.outcomes import Kind, Outcome
from heatsoak.store.records import Record
from heatsoak.workloads.command import hpl_table, nccl_table, osu_table
from heatsoak.workloads.command.printed_table import Reader, Row
from heatsoak.workloads.command.readers import READERS

_OSU = "OSU"
_PROGRAMS: dict[str, Callable[[str], bool]] = {
    _OSU: osu_table.is_in,
    "nccl-tests": nccl_table.is_in,
    "HPL": hpl_table.is_in,
}


def runs(source: Source) -> Iterator[Run]:
    for program, is_in in _PROGRAMS.items():
        reader = READERS[program.lower()]
        for host, text in labels.by_host(source, program, is_in) if is_in(source.text) else ():
            for row in reader.read(text):
                yield _run(program, reader, row, host)


def is_missing(record: Record) -> bool:
    return record.experiment == _OSU and record.outcomes[0].status == "not_measured"


def missing(records: list[Record]) -> Iterator[Run]:
    """OSU prints nothing after its last row, so only other hosts show that a log was cut off."""
    tests: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.experiment == _OSU and "size" in record.params:
            tests[str(record.params | {"size": None})].append(record)
    for alike in tests.values():
        made = {(record.host, record.params["size"]): record for record in alike}
        files = {record.host: record.outcomes[0].file or "" for record in alike}
        counts = Counter(size for _, size in made)
        usual = {x.params["size"]: x for x in alike if 2 * counts[x.params["size"]] >= len(files)}
        for host, (size, other) in product(sorted(files), usual.items()):
            if (host, size) not in made:
                reason = "its log lacks this size, which other hosts have, so it may be cut off"
                outcome = Outcome("", "node", kind="node", status="not_measured", reason=reason)
                outcome.file = files[host]
                yield Run(_OSU, _OSU, other.params, outcome, host, declaration=other.declaration)


def _run(program: str, reader: Reader, row: Row, host: str) -> Run:
    kind: Kind = "group" if len(row.hosts) > 1 else "node"
    outcome = Outcome(
        "", kind, kind=kind, model=row.model, figures=row.figures, warnings=row.warnings
    )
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
