"""The outputs of OSU, nccl-tests and HPL, by the readers that `metrics:` uses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from ClusterShell.NodeSet import NodeSet

from heatsoak.compat.importers import labels
from heatsoak.store.declaration import Declaration
from heatsoak.store.imported import Run, Source
from heatsoak.store.outcomes import Kind, Outcome, Scalar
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
_EXPECTED = (*_PROGRAMS, "STREAM")
"""The experiments in which one host's results show what another's log lacks."""


def runs(source: Source) -> Iterator[Run]:
    for program, is_in in _PROGRAMS.items():
        reader = READERS[program.lower()]
        for host, text in labels.by_host(source, program, is_in) if is_in(source.text) else ():
            for row in reader.read(text):
                yield _run(program, reader, row, host)


def is_missing(record: Record) -> bool:
    return record.experiment in _EXPECTED and record.outcomes[0].status == "not_measured"


def missing(records: list[Record]) -> Iterator[Run]:
    """What a host lacks, though half of the hosts that share any work with it have it.

    That is a whole test, or a size of OSU's, which prints nothing after its last row. A whole test
    of OSU's needs more than half, since one host's log may stand for a pair.
    """
    made: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.experiment in _EXPECTED:
            made[record.host].append(record)
    examples = {_work(x): x for own in made.values() for x in own if "file" not in x.params}
    works = {host: examples.keys() & map(_work, own) for host, own in made.items()}
    hosts_with = defaultdict(set)
    for host, own_works in works.items():
        for work in own_works:
            hosts_with[work].add(host)

    @cache
    def usual(shared: frozenset[str]) -> dict[str, float]:
        """Among the hosts with any of these works, the share that has each usual work."""
        hosts = set[str]().union(*(hosts_with[work] for work in shared))
        counts = Counter(work for host in hosts for work in works[host])
        return {work: n / len(hosts) for work, n in counts.items() if 2 * n >= len(hosts)}

    for host, own in made.items():
        shares = usual(frozenset(work for work in works[host] if len(hosts_with[work]) > 1))
        if not (lacking := shares.keys() - works[host]):
            continue
        tests, tables = {*map(_test, own)}, {_work(x, "size") for x in own}
        for work in sorted(lacking):
            other = examples[work]
            of_pairs = other.experiment == _OSU and shares[work] == 0.5
            if _test(other) not in tests and not of_pairs:
                reason = f"it has no result of this {other.experiment} test, as other hosts do"
            elif other.experiment == _OSU and _work(other, "size") in tables:
                reason = "its log lacks this size, which other hosts have, so it may be cut off"
            else:
                continue
            run = _not_measured(other, other.outcomes[0], host, reason)
            run.outcome.file = own[-1].outcomes[0].file or ""
            yield run


def withdrawn(stored: list[Record], new: list[Record], lacking: list[Record]) -> Iterator[Record]:
    """The stored records of missing results that no longer hold, and that no new one replaces."""
    points = {record.point for record in (*new, *lacking)}
    arrived = {(record.host, record.experiment) for record in new if not is_missing(record)}
    for record in stored:
        if is_missing(record) and record.point not in points:
            was_silent = record.outcomes[0].file_id is not None  # a log says so
            if not was_silent or (record.host, record.experiment) in arrived:
                yield record


def of_silent_hosts(source: Source, found: list[Run]) -> list[Run]:
    """A run for each host that a labelled log names, but that printed no result."""
    if not (other := next((x for x in found if x.host and x.experiment in _EXPECTED), None)):
        return []
    return [
        _not_measured(other, other.outcome, host, f"it printed no result, but '{line:.200}'")
        for host, line in labels.silent(source.text, {run.host for run in found}).items()
    ]


def _work(record: Record, but: str = "") -> str:
    return str([record.experiment, *(x for x in record.params.items() if x[0] != but)])


def _test(record: Record) -> tuple[Scalar, ...]:
    return record.experiment, record.params.get("test"), record.params.get("op")


def _not_measured(like: Run | Record, of: Outcome, host: str, reason: str) -> Run:
    outcome = Outcome(of.device, of.device_id, kind=of.kind, status="not_measured", reason=reason)
    what = like.experiment, like.workload, dict(like.params)
    return Run(*what, outcome, host, declaration=like.declaration)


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
