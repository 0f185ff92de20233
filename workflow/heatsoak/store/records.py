"""A record is one attempt at a run. It appears by atomic rename and is never changed.

The file is a zip of JSON, text and packed numbers, so opening one runs no code, and its
checksums expose any damage.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, TypeVar
from uuid import uuid4
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import ConfigDict, TypeAdapter, ValidationError

from heatsoak import __version__
from heatsoak.errors import HeatsoakError, RecordError
from heatsoak.store import format1, redaction
from heatsoak.store.declaration import UNDECLARED, Declaration
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Outcome, Phase, Scalar
from heatsoak.store.traces import Trace
from heatsoak.store.work import Files, Work

FORMAT = 1
T = TypeVar("T")
_ALWAYS_READ_BYTES = 2**27
_MOST_COMPRESSION = 50
"""Real readings compress 10 times at best. A member that unpacks to far more is refused."""


@dataclass
class Record:
    """All times in it are seconds since `started`."""

    __pydantic_config__ = ConfigDict(ser_json_inf_nan="constants")

    experiment: str
    """Its name when the run was made. A campaign's manifest has the current one."""
    point: str
    workload: str
    params: dict[str, Scalar]
    repeat: int
    attempt: int
    host: str
    outcomes: list[Outcome]
    started: datetime | None = None
    ended: datetime | None = None
    target: str = ""
    job: str = ""
    order: int = 0
    """How many runs the job made before this one."""
    phases: list[Phase] = field(default_factory=list)
    facts: dict[str, dict[str, Scalar]] = field(default_factory=dict)
    """The host's fingerprint by device_id; 'node' holds what belongs to no one device.

    Code reads it through `facts_of`.
    """
    trace: Trace = field(default_factory=Trace)
    log: str = ""
    declaration: Declaration = UNDECLARED
    """If none is given, as in the first release's files, it comes from `format1`."""
    work: Work | None = None
    """With the program as it ran. None in imported records, and in the first release's."""
    planned: Files = field(default_factory=dict)
    """The program as the host that made the plan saw it, which a node need not share."""
    precision: float | None = None
    """Under `repeats: auto`, what the point's repeats had reached with this one. See `repeats`."""
    nodes: list["Record"] = field(default_factory=list)
    """If `host` is a group: each node's own facts, readings and outcomes, from its own start."""
    heatsoak: str = __version__
    format: int = FORMAT

    def __post_init__(self) -> None:
        if self.declaration == UNDECLARED:
            self.declaration = format1.declaration(self.workload, self.params)

    @property
    def name(self) -> str:
        return f"{self.point}.r{self.repeat}.a{self.attempt}.zip"

    def facts_of(self, device_id: str) -> Facts:
        return Facts.of(self.facts, device_id)

    def hide_secrets(self) -> None:
        """The first release stored secrets in parameters and in the program's output."""
        secrets = []
        self.params = dict(self.params)
        for key, value in self.params.items():
            if isinstance(value, str) and redaction.is_secret(key, value):
                self.params[key] = redaction.HIDDEN
                secrets.append(value)
            elif isinstance(value, str):
                self.params[key], found = redaction.hide_line(value)
                secrets += found
        if not secrets:
            return
        self.log = redaction.scrub(self.log, secrets)
        for outcome in self.outcomes:
            outcome.reason = redaction.scrub(outcome.reason, secrets)
            for key, value in outcome.columns.items():
                if isinstance(value, str):
                    outcome.columns[key] = redaction.scrub(value, secrets)


_RECORD = TypeAdapter(Record)


def now() -> datetime:
    return datetime.now(UTC)


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def _traces(record: Record) -> list[tuple[str, Trace]]:
    """Each with its folder in the zip."""
    return [("", record.trace), *((f"nodes/{n}/", x.trace) for n, x in enumerate(record.nodes))]


def write(path: Path, record: Record) -> None:
    readings = {"trace": {"samples", "idle"}}
    members: Any = {"log": True, **readings, "nodes": {"__all__": readings}}
    with atomic(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("record.json", _RECORD.dump_json(record, exclude=members))
        for folder, trace in _traces(record):
            archive.writestr(f"{folder}samples.bin", trace.samples)
            archive.writestr(f"{folder}idle.bin", trace.idle)
        archive.writestr("log.txt", record.log)


def read(path: Path) -> Record:
    try:
        with ZipFile(path) as archive:
            record = parse(_RECORD, member(archive, "record.json", path), path)
            for folder, trace in _traces(record):
                trace.samples = member(archive, f"{folder}samples.bin", path)
                trace.idle = member(archive, f"{folder}idle.bin", path)
            record.log = member(archive, "log.txt", path).decode()
    except (PermissionError, MemoryError, HeatsoakError):
        raise
    except Exception as error:  # zipfile has a dozen kinds, depending on which byte is damaged
        raise RecordError(f"record {path.name} is cut off or corrupt") from error
    if record.work is None:
        record.hide_secrets()
        format1.upgrade(record.outcomes, record.facts)
    return record


def member(archive: ZipFile, name: str, path: Path) -> bytes:
    size = archive.getinfo(name).file_size
    if size > _ALWAYS_READ_BYTES and size > _MOST_COMPRESSION * path.stat().st_size:
        raise RecordError(f"record {path.name} is refused: its {name} unpacks to {size:,} bytes")
    with archive.open(name) as file:
        return file.read(size + 1)  # without a limit, a false size would not bound the memory


def parse(adapter: TypeAdapter[T], text: bytes, path: Path) -> T:
    """Stored JSON as typed data. A newer format is refused, whether or not it happens to fit."""
    try:
        data = adapter.validate_json(text)
    except ValidationError:
        loose = json.loads(text)
        _refuse_newer(loose.get("format") if isinstance(loose, dict) else None, path)
        raise
    _refuse_newer(getattr(data, "format", None), path)
    return data


def _refuse_newer(version: object, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise HeatsoakError(
            f"{path} has format {version}, and heatsoak {__version__} reads formats up to "
            f"{FORMAT}; upgrade heatsoak to open it"
        )
