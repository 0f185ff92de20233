"""A job's tables: the rows of its records, so that the campaign's tables need not read them.

They are a cache, used only while the records and heatsoak's code are as they were. The file is
a zip of JSON and Arrow tables, so opening one runs no code, and its checksums expose any damage.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa

from heatsoak.errors import RecordError
from heatsoak.plan.specs import JOB
from heatsoak.store import records
from heatsoak.store.campaign import Campaign
from heatsoak.store.records import Record
from heatsoak.store.summaries import SUMMARIES, SUMMARIES_NAME, RecordFile, RecordSummary
from heatsoak.tables import cache, record_rows, sample_parts, workers
from heatsoak.tables.record_rows import SCHEMAS, Rows

log = logging.getLogger(__name__)
SUFFIX = ".tables"


@dataclass
class JobTables:
    summaries: dict[RecordFile, RecordSummary]
    """The records, in the order of the table `records`."""
    rows: Rows
    damaged: dict[RecordFile, str] = field(default_factory=dict)
    """Why each of the others could not be read. That may pass, so it is never stored."""


def write(campaign: Campaign, job: str) -> None:
    """Write the job's `.tables`. If that fails the file is left empty, and records are read."""
    path = campaign.job_path(job, SUFFIX)
    try:
        tasks = JOB.validate_json(campaign.job_path(job, ".json").read_bytes()).tasks
        files = [campaign.file(task.key, task.attempt) for task in tasks]
        files = [file for file in files if file.size]  # `repeats: auto` leaves some out
        parts = [_make(campaign, batch, campaign.read) for batch in workers.batches(files) or [[]]]
        summaries = {file: each for part in parts for file, each in part.summaries.items()}
        save(path, JobTables(summaries, record_rows.joined([part.rows for part in parts])))
        sample_parts.write(campaign, campaign.read, list(summaries))
    except Exception as error:  # the job has done its work, whatever goes wrong here
        log.warning("The job could not write its tables, so the report will make them: %s", error)
        with suppress(OSError):
            path.write_bytes(b"")


def covering(
    campaign: Campaign, files: list[RecordFile], with_samples: bool = False
) -> list[JobTables]:
    """Tables that hold each of these records once: the jobs' own, and new ones for the rest."""
    left, found, used = dict.fromkeys(files), [], []
    for folder in (campaign.folder / "jobs", cache.folder(campaign)):
        for path in sorted(folder.glob(f"*{SUFFIX}")):
            if tables := load(path, left):
                found.append(tables)
                used.append(path)
                for file in tables.summaries:
                    del left[file]
    cache.remove_all_but(campaign, SUFFIX, used)
    log.debug("%d of %d records have no tables yet, so they are read now", len(left), len(files))
    make = partial(_make_and_save, campaign, with_samples)
    return [*found, *workers.each(make, workers.batches(list(left)))]


def discard(campaign: Campaign) -> None:
    """Have every record read again."""
    for path in campaign.folder.glob(f"jobs/*{SUFFIX}"):
        path.unlink(missing_ok=True)
    cache.remove_all_but(campaign, SUFFIX, ())


def save(path: Path, tables: JobTables) -> None:
    with records.atomic(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("version.txt", cache.version())
        archive.writestr(SUMMARIES_NAME, SUMMARIES.dump_json(list(tables.summaries.items())))
        for name, table in tables.rows.items():
            with archive.open(name, "w") as out, pa.ipc.new_stream(out, table.schema) as stream:
                stream.write_table(table)


def load(path: Path, wanted: Collection[RecordFile]) -> JobTables | None:
    """None unless the file is whole, this code made it, and all its records are among `wanted`."""
    with suppress(Exception), ZipFile(path) as archive:  # damage shows in a dozen ways
        read = partial(records.member, archive, path=path)
        if read("version.txt").decode() == cache.version():
            summaries = dict(SUMMARIES.validate_json(read(SUMMARIES_NAME)))
            if summaries and all(file in wanted for file in summaries):
                rows = {name: pa.ipc.open_stream(read(name)).read_all() for name in SCHEMAS}
                return JobTables(summaries, rows)
    return None


def _make(campaign: Campaign, files: list[RecordFile], read: sample_parts.Read) -> JobTables:
    summaries, damaged = {}, {}

    def readable() -> Iterator[Record]:
        for file in files:
            try:
                record = read(file.key, file.attempt)
            except RecordError as error:
                damaged[file] = str(error)
            else:
                summaries[file] = campaign.summarise(record)
                yield record

    rows = record_rows.of(readable())
    return JobTables(summaries, rows, damaged)


def _make_and_save(campaign: Campaign, with_samples: bool, files: list[RecordFile]) -> JobTables:
    read_once = lru_cache(None)(campaign.read)
    tables = _make(campaign, files, read_once)
    if tables.summaries:
        with suppress(OSError):  # the campaign may be read-only
            save(cache.path(campaign, list(tables.summaries), SUFFIX), tables)
            if with_samples:
                sample_parts.write(campaign, read_once, list(tables.summaries))
    return tables
