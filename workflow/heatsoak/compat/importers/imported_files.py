"""Tracks the files that a campaign holds, so no line counts twice and no two hosts merge."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from heatsoak.compat.importers import node_burn, printed_tables
from heatsoak.errors import HeatsoakError
from heatsoak.store.imported import Run, Source, digest
from heatsoak.store.outcomes import Outcome
from heatsoak.store.records import Record


@dataclass
class _Import:
    """A file as it once was imported, with the records that it added."""

    name: str
    file_id: str
    length: int
    """In characters. It is 0 in a record that does not state it."""
    records: list[Record] = field(default_factory=list)

    def is_start_of(self, source: Source, results: set[str]) -> bool:
        if _file_id(self.name, source.text[: self.length or None]) == self.file_id:
            return True
        if self.length:
            return False
        outcomes = [record.outcomes[0] for record in self.records]
        measured = any(outcome.status == "ok" for outcome in outcomes)
        return measured and all(_result(outcome) in results for outcome in outcomes)


class ImportedFiles:
    def __init__(self, stored: list[Record]) -> None:
        imports: dict[tuple[str, str, str], _Import] = {}
        self._by_name: dict[str, list[_Import]] = defaultdict(list)
        self._by_host: dict[str, list[_Import]] = defaultdict(list)
        self._named_for: dict[str, set[tuple[str, str]]] = defaultdict(set)
        """For each host that was named after a file: the file, and each workload in it."""
        for record in stored:
            outcome = record.outcomes[0]
            name, file_id = outcome.file, outcome.file_id
            is_missing = node_burn.is_missing(record) or printed_tables.is_missing(record)
            if name is None or file_id is None or is_missing:
                continue
            if (key := (name, file_id, record.host)) not in imports:
                imports[key] = _Import(name, file_id, outcome.file_length or 0)
                self._by_name[PurePath(name).name].append(imports[key])
                self._by_host[record.host].append(imports[key])
            imports[key].records.append(record)
            if record.host == _host_by_name(name):
                self._named_for[record.host].add((name, record.workload))

    def enter(self, source: Source, runs: list[Run]) -> tuple[list[Run], list[Record]]:
        """The file's new runs, each with its host; and a new attempt for each stored run that the
        file now holds more of, such as a timeline that went on."""
        earlier = self._earlier(source, runs)
        if any(each.file_id == _file_id(each.name, source.text) for each in earlier):
            return [], []
        records = [record for each in earlier for record in each.records]
        name = earlier[0].name if earlier else source.name
        if unnamed := [run for run in runs if not run.host]:
            named = {run.host for run in runs}
            host = next((x.host for x in records if x.host not in named), source.host)
            host = host or self._claim(name, {run.workload for run in unnamed})
            for run in unnamed:
                run.host = host
        file_id = _file_id(name, source.text)
        for run in runs:
            run.outcome.file, run.outcome.file_id = name, file_id
            run.outcome.file_length = len(source.text)
            if "file" in run.params:
                run.params["file"] = name
        return _added_runs(records, runs) if records else (runs, [])

    def _earlier(self, source: Source, runs: list[Run]) -> list[_Import]:
        """The earlier imports of this file, including those from when it was shorter."""
        named = {run.host for run in runs if run.host}
        likely = [*self._by_name[PurePath(source.name).name]]
        likely += [each for host in (*named, source.host) for each in self._by_host[host]]
        if source.host:  # hosts that the user has named stay apart, whatever their files hold
            likely = [
                each
                for each in likely
                if each.records[0].host in (source.host, _host_by_name(each.name), *named)
            ]
        unique = {id(each): each for each in likely}.values()
        without_length = any(not each.length for each in unique)
        results = {_result(run.outcome) for run in runs} if without_length else set()
        return [each for each in unique if each.is_start_of(source, results)]

    def _claim(self, name: str, workloads: set[str]) -> str:
        """The host that the file's name stands for, unless that could be two hosts."""
        host = _host_by_name(name)
        for other, workload in sorted(self._named_for[host]):
            if other == name or workload in workloads:
                raise HeatsoakError(
                    f"{name} names no host, and '{host}' already stands for the host of a "
                    f"different {other}. Give --host NAME, or import the files of all hosts in one "
                    "command, each with a name or a folder of its own. Nothing was imported."
                )
        self._named_for[host] |= {(name, workload) for workload in workloads}
        return host


def _added_runs(records: list[Record], runs: list[Run]) -> tuple[list[Run], list[Record]]:
    """For a file that has grown: its new runs, and the stored records that it extends."""
    stored = defaultdict(list)
    for record in records:
        stored[record.host, record.experiment, _result(record.outcomes[0])].append(record)
    seen, fresh = Counter[tuple[str, str, str]](), []
    for run in runs:
        seen[key := (run.host, run.experiment, _result(run.outcome))] += 1
        if seen[key] > len(stored[key]):
            fresh.append(run)
    unfinished: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for key, alike in stored.items():
        unfinished[key[:2]] += alike[seen[key] :]
    new, revised = [], []
    for run in fresh:
        if waiting := unfinished[run.host, run.experiment]:
            record = waiting.pop(0)
            outcome = replace(run.outcome, device_id=record.outcomes[0].device_id)
            revised.append(replace(record, params=run.params, outcomes=[outcome]))
        else:
            new.append(run)
    return new, revised


def _host_by_name(name: str) -> str:
    """A suffix with a digit stays, since it may be what tells two files apart: stream.n01."""
    return re.sub(r"(?<=[^/])\.[A-Za-z]+$", "", name)


def _file_id(name: str, text: str) -> str:
    return digest(PurePath(name).name, text)


def _result(outcome: Outcome) -> str:
    figures = [(figure.metric, figure.value) for figure in outcome.figures]
    return digest(outcome.status, figures, [(count.name, count.value) for count in outcome.counts])
