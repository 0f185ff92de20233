"""A campaign's folder: its records, its manifest and its jobs' files."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from pydantic import TypeAdapter

from heatsoak.errors import HeatsoakError, RecordError
from heatsoak.store import busy, format1, job_state, records
from heatsoak.store.declaration import UNDECLARED
from heatsoak.store.job_state import JobState
from heatsoak.store.manifest import ExpectedPoint, Manifest, point_of, run_key
from heatsoak.store.outcomes import Outcome, Scalar, device_of
from heatsoak.store.records import Record
from heatsoak.store.summaries import (
    SUMMARIES,
    SUMMARIES_NAME,
    RecordFile,
    RecordSummary,
    outdated,
)
from heatsoak.store.work import Work

_READERS = 3  # reading and unpacking take half of the time, and need no interpreter lock
_NAME = re.compile(r"(.+)\.r(\d+)\.a(\d+)\.zip")


class Slot(NamedTuple):
    """The place of a run in the tables, and the attempts on disk that may fill it."""

    key: str
    point: ExpectedPoint | None
    attempts: list[int]
    awaited: int = 0
    """The attempt that is due, if it has not come. Then none of the others counts."""
    job: str = ""

    @property
    def obstacle(self) -> str:
        return self.point.obstacle if self.point else ""


_MANIFEST = TypeAdapter(Manifest)


@dataclass(frozen=True)
class Campaign:
    folder: Path

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def stamp(self) -> Path:
        """Changes whenever the report would."""
        return self.folder / "jobs" / "report.stamp"

    @property
    def summary(self) -> Path:
        """The report's first lines, as they are printed."""
        return self.folder / "jobs" / "report.txt"

    def record_path(self, key: str, attempt: int) -> Path:
        return self.folder / "records" / f"{key}.a{attempt}.zip"

    def job_path(self, job: str, suffix: str) -> Path:
        """A job's frozen spec (.json), its latest state (.state), tables, log or marker."""
        return self.folder / "jobs" / f"{job}{suffix}"

    def state(self, job: str) -> JobState:
        return job_state.read(self.job_path(job, ".state"))

    def set_state(self, job: str, state: JobState) -> None:
        job_state.write(self.job_path(job, ".state"), state)

    def remove_partial_files(self) -> None:
        """What processes that were killed while writing left behind."""
        for pattern in (".*.partial", "*/.*.partial"):
            for path in self.folder.glob(pattern):
                path.unlink(missing_ok=True)

    def add(self, record: Record) -> None:
        """Store a record. If its attempt number is taken it gets the next, so nothing is lost."""
        while (path := self.folder / "records" / record.name).exists():
            record.attempt += 1
        records.write(path, record)

    def remove(self, record: Record) -> None:
        """With its earlier attempts. Only for an import's note that a result is missing."""
        for attempt in range(1, record.attempt + 1):
            self.record_path(run_key(record.point, record.repeat), attempt).unlink(missing_ok=True)

    @cached_property
    def manifest(self) -> Manifest | None:
        """None in a folder made by `--out`, whose records all count."""
        path = self.folder / "manifest.json"
        if not path.exists():
            return None
        try:
            return records.parse(_MANIFEST, path.read_bytes(), path)
        except ValueError as error:
            raise HeatsoakError(
                f"{path} is damaged; delete it, and the next snakemake run writes it again"
            ) from error

    def write_manifest(self, manifest: Manifest) -> None:
        with records.atomic(self.folder / "manifest.json") as file:
            file.write(_MANIFEST.dump_json(manifest))
        vars(self).pop("manifest", None)

    def attempts(self) -> dict[str, list[int]]:
        """The attempt numbers on disk by `run_key`, oldest first."""
        found = defaultdict(list)
        folder = self.folder / "records"
        for name in os.listdir(folder) if folder.is_dir() else ():  # noqa: PTH208 (much faster)
            if match := _NAME.fullmatch(name):
                found[run_key(match[1], int(match[2]))].append(int(match[3]))
        return {key: sorted(found[key]) for key in sorted(found)}

    def file(self, key: str, attempt: int) -> RecordFile:
        try:
            stat = os.stat(f"{self.folder}/records/{key}.a{attempt}.zip")  # noqa: PTH116 (faster)
        except FileNotFoundError:  # reading it will say what is wrong
            return RecordFile(key, attempt, 0, 0)
        return RecordFile(key, attempt, stat.st_size, stat.st_ctime_ns)

    def newest(self) -> dict[str, RecordSummary]:
        """Each run's newest attempt. A file is read and checked once, and again if it changes."""
        files = [self.file(key, attempts[-1]) for key, attempts in self.attempts().items()]
        known = self._read_index()
        if known.keys() != set(files):
            known |= self._from_jobs({file for file in files if file not in known})
            unread = [file for file in files if file not in known]
            with ThreadPoolExecutor(_READERS) as pool:
                read = pool.map(lambda file: self.read_summary(file.key, file.attempt), unread)
                known.update(zip(unread, read, strict=True))
            known = {file: known[file] for file in files}
            with suppress(OSError), records.atomic(self._index) as file:  # it may be read-only
                file.write(SUMMARIES.dump_json(list(known.items())))
        return {file.key: known[file] for file in files}

    def indexed(self) -> dict[str, RecordSummary]:
        """What `newest` last returned, where that still holds. It opens no record."""
        known = self._read_index().items()
        return {x.key: stored for x, stored in known if x == self.file(x.key, x.attempt)}

    def read_summary(self, key: str, attempt: int) -> RecordSummary:
        record, damaged = self._read_for(None, key, attempt)
        return self.summarise(record)._replace(damaged=damaged)

    def summarise(self, record: Record) -> RecordSummary:
        return RecordSummary.of(self._with_work(record, None))

    def damaged(self, keys: Iterable[str]) -> list[Path]:
        """The newest records of these runs that cannot be read."""
        newest = self.newest()
        broken = (key for key in keys if key in newest and newest[key].damaged)
        return [self.record_path(key, newest[key].attempt) for key in broken]

    def unfinished(self, experiments: Collection[str] = ()) -> int:
        """How many runs of these experiments, or else of all, failed or are missing."""
        assert self.manifest
        newest, due = self.newest(), self.manifest.due
        points = (x for x in self.manifest.points if not experiments or x.experiment in experiments)
        keys = {key for point in points for key in self.manifest.run_keys(point, newest)}
        current = [x for x in newest if x in keys and newest[x].attempt >= due.get(x, (0,))[0]]
        finished = {key for key in current if newest[key].status in ("ok", "skipped")}
        for _, repeats in groupby(current, point_of):
            changed = outdated({key: newest[key] for key in repeats})
            finished -= {key for key in changed if newest[key].status == "ok"}
        return len(keys - finished)

    def slots(self, attempts: Mapping[str, list[int]]) -> Iterator[list[Slot]]:
        """Every run that belongs in the tables, one point at a time."""
        if self.manifest is None:
            if not attempts:
                raise HeatsoakError(f"{self.folder} is not a campaign: it holds no records")
            for _, keys in groupby(attempts, point_of):
                yield [Slot(key, None, attempts[key]) for key in keys]
            return
        newest = self.newest() if any(point.auto for point in self.manifest.points) else {}
        for point in self.manifest.points:
            slots = []
            for key in self.manifest.run_keys(point, newest):
                found, (due, job) = attempts.get(key, []), self.manifest.due.get(key, (1, ""))
                slots.append(Slot(key, point, found, 0 if found and found[-1] >= due else due, job))
            yield slots

    def withdrawn(self, repeats: Mapping[str, RecordSummary]) -> dict[str, str]:
        """Of one point's runs, those whose results no longer count, with the reason."""
        if self.manifest is None:  # nothing is measured again, so keep the runs of earlier builds
            repeats = {
                k: x._replace(software=x.software._replace(program={})) for k, x in repeats.items()
            }
        changes = outdated(repeats).items()
        return {key: f"{how} after this run, and before a later repeat" for key, how in changes}

    def newest_records(self) -> Iterator[Record]:
        """The newest attempt at each run, or a not_measured one that says why it has none."""
        for slot in chain.from_iterable(self.slots(self.attempts())):
            if slot.awaited:
                reason = self.why_not(slot.obstacle, slot.job)
                yield self.absent(slot.point, slot.key, slot.awaited, reason)
            else:
                yield self._read_for(slot.point, slot.key, slot.attempts[-1])[0]

    def read(self, key: str, attempt: int) -> Record:
        """A record, with nothing from the manifest. Raises RecordError if it is damaged."""
        record = records.read(path := self.record_path(key, attempt))
        if record.name != path.name or not record.outcomes:
            raise RecordError(f"record {path.name} contains another run than its name says")
        busy.check_stored(record)
        return record

    def old_work(self, job: str, point: str, workload: str, params: dict[str, Scalar]) -> Work:
        """The work of a record of the first release, whose conditions are in its job's spec."""
        stated = format1.conditions(self.job_path(job, ".json").absolute())
        return Work(workload, params, conditions=stated.get(point, {}))

    def absent(self, point: ExpectedPoint | None, key: str, attempt: int, reason: str) -> Record:
        """A record that stands for one that is missing or damaged."""
        name, _, repeat = key.rpartition(".r")
        declared = self.manifest.declarations if point and self.manifest else {}
        point = point or ExpectedPoint("", name, "", {}, 0)
        device = "" if point.between_nodes else device_of(point.params)
        record = Record(
            experiment=point.experiment,
            point=name,
            workload=point.workload,
            params=point.params,
            repeat=int(repeat),
            attempt=attempt,
            host=point.host,
            target=point.target,
            outcomes=[Outcome(device, status="not_measured", reason=reason, kind=point.kind)],
            declaration=declared.get(point.workload, UNDECLARED),
            work=point.work,
        )
        if record.work is None:
            record.hide_secrets()
        return record

    def why_not(self, obstacle: str, job: str) -> str:
        """Why a run that is due has no record."""
        return obstacle or (f"its job {self.state(job).words}" if job else "it has no record")

    def note_damage(self, files: Collection[RecordFile]) -> None:
        """A file can be corrupted without a change in size or ctime, which the index would miss."""
        known = self._read_index() if files else {}
        if any(file in known and not known[file].damaged for file in files):
            with suppress(OSError):
                self._index.unlink()

    @property
    def _index(self) -> Path:
        return self.folder / ".index.json"

    def _read_index(self) -> dict[RecordFile, RecordSummary]:
        with suppress(OSError, ValueError):
            return dict(SUMMARIES.validate_json(self._index.read_bytes()))
        return {}

    def _from_jobs(self, wanted: set[RecordFile]) -> dict[RecordFile, RecordSummary]:
        """What jobs wrote of these records in their tables, so that they need not be read again."""
        found, paths = {}, self.folder.glob("jobs/*.tables") if wanted else ()
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            with suppress(Exception), ZipFile(path) as archive:  # damage shows in a dozen ways
                own = SUMMARIES.validate_json(records.member(archive, SUMMARIES_NAME, path))
                found.update({file: summary for file, summary in own if file in wanted})
            if len(found) == len(wanted):
                break
        return found

    def _read_for(self, point: ExpectedPoint | None, key: str, attempt: int) -> tuple[Record, bool]:
        """The record, and whether it is damaged. A damaged one is replaced by one that says so."""
        try:
            record = self._with_work(self.read(key, attempt), point)
        except RecordError as error:
            return self.absent(point, key, attempt, str(error)), True
        if point:
            record = replace(record, experiment=point.experiment, target=point.target)
        return record, False

    def _with_work(self, record: Record, point: ExpectedPoint | None) -> Record:
        if record.work or not record.job:
            return record
        known = self.old_work(record.job, record.point, record.workload, record.params)
        return replace(record, work=point.work if point and point.work else known)
