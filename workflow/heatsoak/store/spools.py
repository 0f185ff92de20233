"""A campaign's spools/: readings that are still coming, or too many for their record.

`heatsoak sample` writes a record beside each spool in advance, in case the run never finishes.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from shutil import copyfileobj
from typing import IO
from uuid import uuid4

from heatsoak.errors import RecordError
from heatsoak.store import readings, records
from heatsoak.store.campaign import Campaign
from heatsoak.store.downsample import overview
from heatsoak.store.manifest import run_key
from heatsoak.store.outcomes import Phase
from heatsoak.store.readings import Readings
from heatsoak.store.records import Record
from heatsoak.store.traces import Trace

WHOLE_BYTES = 5_000_000  # a smaller spool of `heatsoak sample` goes into its record
PHASE = "measure"
_PROVISIONAL = 0
_NOTE = """\
A run of `heatsoak sample` is going on, or was killed. Its samples so far are in spools/.
To get their tables and report, run `heatsoak report .` in this folder.
"""


def claim(campaign: Campaign, point: str) -> tuple[int, Path]:
    """The point's next repeat, and an empty spool for it."""
    (campaign.folder / "spools").mkdir(parents=True, exist_ok=True)
    repeat, taken = 0, campaign.attempts()
    while True:
        key = run_key(point, repeat := repeat + 1)
        try:
            if key not in taken:
                _path(campaign, key).touch(exist_ok=False)
                return repeat, _path(campaign, key)
        except FileExistsError:
            continue


def begin(campaign: Campaign, unfinished: Record) -> None:
    records.write(_spool(campaign, unfinished).with_suffix(".zip"), unfinished)
    _note(campaign, unfinished).write_text(_NOTE)


def sizes(campaign: Campaign) -> dict[Path, int]:
    """The size of each unfinished spool. While its run goes on, it grows twice a second."""
    found = {}
    for path in (campaign.folder / "spools").glob("*.zip"):
        with suppress(FileNotFoundError):  # it has just finished
            found[path] = path.with_suffix(".bin").stat().st_size
    return found


def finish(campaign: Campaign, record: Record, end: float) -> Record:
    """Store a record with its spool's readings. `end` is a `time.monotonic()`."""
    spool, record = _spool(campaign, record), _filled(campaign, record, end)
    campaign.add(record)
    spool.with_suffix(".zip").unlink()
    _note(campaign, record).unlink(missing_ok=True)
    campaign.record_path(spool.stem, _PROVISIONAL).unlink(missing_ok=True)
    if not record.trace.spool:
        spool.unlink()
    return record


def shorten(
    campaign: Campaign | None, phases: Sequence[Phase], blank: Trace, file: IO[bytes], end: float
) -> Trace:
    """For `Recorder.cut`: an overview of a long run, whose readings go to the campaign."""
    trace = overview(blank, readings.chunks(file), end, phases)
    if campaign:
        path = _path(campaign, uuid4().hex)
        try:
            with records.atomic(path) as kept:
                file.seek(0)
                copyfileobj(file, kept)
        except OSError as error:  # hours of measuring must not be lost with them
            return replace(trace, error=f"only an overview of the samples is stored: {error}")
        trace.spool = str(path.relative_to(campaign.folder))
    return trace


def recover(campaign: Campaign) -> None:
    """Give each unfinished spool a provisional record.

    Its run may still be going on, on another node. So the spool stays, and the record's attempt
    number is one that can never supersede the real one, whichever is written first.
    """
    for path in sorted((campaign.folder / "spools").glob("*.zip")):
        spool, made = path.with_suffix(".bin"), campaign.record_path(path.stem, _PROVISIONAL)
        try:
            if made.exists() and made.stat().st_mtime_ns > spool.stat().st_mtime_ns:
                continue
            record = replace(records.read(path), attempt=_PROVISIONAL)
            end = max([record.trace.origin, *(chunk["t"].max() for chunk in _chunks(spool))])
            records.write(made, _filled(campaign, record, float(end)))
        except (FileNotFoundError, RecordError):
            if path.exists():  # otherwise it has just finished
                raise


def pieces(campaign: Campaign, record: Record) -> Iterator[Record]:
    """The record itself; or if it holds only an overview, copies with a chunk of readings each."""
    for node in record.nodes:
        yield from pieces(campaign, node)
    if not record.trace.spool:
        yield record
        return
    if not (spool := _path(campaign, Path(record.trace.spool).stem)).exists():
        raise RecordError(f"{spool} is missing; it holds the samples of {record.name}")
    for chunk in _chunks(spool):
        chunk = chunk[chunk["t"] >= record.trace.origin]
        yield replace(record, trace=readings.trace(record.trace, chunk, record.trace.origin))


def _path(campaign: Campaign, key: str) -> Path:
    return campaign.folder / "spools" / f"{key}.bin"


def _spool(campaign: Campaign, record: Record) -> Path:
    return _path(campaign, run_key(record.point, record.repeat))


def _note(campaign: Campaign, record: Record) -> Path:
    return campaign.folder / f"UNFINISHED-{run_key(record.point, record.repeat)}.txt"


def _chunks(spool: Path) -> Iterator[Readings]:
    with spool.open("rb") as file:
        yield from readings.chunks(file)


def _filled(campaign: Campaign, record: Record, end: float) -> Record:
    spool, blank = _spool(campaign, record), record.trace
    if spool.stat().st_size <= WHOLE_BYTES:
        whole = readings.since(readings.unpack(spool.read_bytes()), blank.origin, blank.channels)
        trace = readings.trace(blank, whole, end)
    else:
        trace = overview(blank, _chunks(spool), end)
        trace.spool = str(spool.relative_to(campaign.folder))
    window = Phase(PHASE, 0.0, end - blank.origin)
    return replace(
        record,
        trace=trace,
        phases=[window],
        outcomes=[replace(outcome, window=window) for outcome in record.outcomes],
        ended=record.started and record.started + timedelta(seconds=window.end),
    )
