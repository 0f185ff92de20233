"""The `samples` table, from a Parquet file for each job, so that a retest remakes only its own."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from heatsoak.store import spools
from heatsoak.store.campaign import Campaign
from heatsoak.store.records import Record, atomic
from heatsoak.store.summaries import RecordFile
from heatsoak.tables import cache, samples, workers

SUFFIX = ".parquet"
_ONE_FILE_BYTES = 100e6  # joining more would take longer than all else in the report
_ROW_GROUP_BYTES = 16 * 2**20  # of packed samples
_CODED = [field.name for field in samples.SCHEMA if field.type != pa.float64()]
Read = Callable[[str, int], Record]
"""Such as `Campaign.read`."""


def write(campaign: Campaign, read: Read, files: list[RecordFile]) -> None:
    """Make the part that holds these records' samples."""
    with atomic(cache.path(campaign, files, SUFFIX)) as file, _writer(file) as writer:
        for pieces in _row_groups(campaign, read, files):
            writer.write_table(samples.table(pieces).cast(samples.SCHEMA))


def save(campaign: Campaign, groups: list[list[RecordFile]], path: Path) -> None:
    """Write the samples of these records as one file, or if they are many, as a folder of files."""
    parts = {cache.path(campaign, files, SUFFIX): files for files in groups if files}
    cache.remove_all_but(campaign, SUFFIX, parts)
    lacking = [files for part, files in parts.items() if not _is_whole(part)]
    list(workers.each(partial(write, campaign, campaign.read), lacking))
    if path.is_dir():
        shutil.rmtree(path)
    if len(parts) > 1 and sum(part.stat().st_size for part in parts) > _ONE_FILE_BYTES:
        path.unlink(missing_ok=True)
        _link(list(parts), path)
        return
    with atomic(path) as file, _writer(file) as writer:
        for part in parts:
            stored = pq.ParquetFile(part, read_dictionary=_CODED)
            for number in range(stored.num_row_groups):
                writer.write_table(stored.read_row_group(number).cast(samples.SCHEMA))


def _link(parts: list[Path], folder: Path) -> None:
    """The folder appears whole or not at all, since a reader could not tell a part of it."""
    unfinished = folder.with_name(f".{folder.name}")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    for number, part in enumerate(parts):
        try:
            (link := unfinished / f"{number:05}{SUFFIX}").hardlink_to(part)
        except OSError:  # some file systems have no hard links
            shutil.copyfile(part, link)
    unfinished.rename(folder)


def _is_whole(part: Path) -> bool:
    with suppress(OSError, pa.ArrowException):
        return bool(pq.read_metadata(part).num_columns)
    return False


def _row_groups(campaign: Campaign, read: Read, files: list[RecordFile]) -> Iterator[list[Record]]:
    held, room = list[Record](), _ROW_GROUP_BYTES
    for file in files:
        for piece in spools.pieces(campaign, read(file.key, file.attempt)):
            if piece.trace.samples:
                held.append(piece)
                room -= len(piece.trace.samples)
            if room <= 0:
                yield held
                held, room = [], _ROW_GROUP_BYTES
    if held:
        yield held


def _writer(file: IO[bytes]) -> Any:
    return pq.ParquetWriter(
        file, samples.SCHEMA, use_dictionary=_CODED, write_statistics=False, store_schema=False
    )
