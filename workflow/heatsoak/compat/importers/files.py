"""From the files that a user names to the runs in each."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from heatsoak.compat.importers import likwid, printed_tables
from heatsoak.errors import HeatsoakError
from heatsoak.registry import IMPORTERS, located_errors
from heatsoak.store.imported import Run, Source
from heatsoak.store.text import read_text

log = logging.getLogger(__name__)
_RUN = TypeAdapter(Run)


def read(paths: Sequence[Path], host: str = "") -> list[tuple[Source, list[Run]]]:
    """Raises one error that names every file at fault."""
    files = {Path(os.path.normpath(path.absolute())): path for path in paths}
    shared = os.path.commonpath([file.parent for file in files])
    sources, problems, found = {}, [], []
    for file, path in files.items():
        name = os.fsencode(file.relative_to(shared)).decode(errors="replace")
        try:
            sources[path] = Source(name, _text(path), host)
        except OSError as error:
            problems.append(f"{path}: cannot read it: {error.strerror}")
        except HeatsoakError as error:
            problems.append(str(error))
    for path, source in likwid.with_timeline_headers(sources).items():
        try:
            found.append((source, _runs(source)))
        except HeatsoakError as error:
            problems.append(f"{path}: {error}")
    if problems:
        if len(files) > 1:
            problems.append("Nothing was imported.")
        raise HeatsoakError("\n".join(problems))
    return found


def _text(path: Path) -> str:
    if path.is_char_device():
        raise HeatsoakError(f"{path}: it is a device, not a file")
    plain = re.sub(r"\x1b\[[\d;]{0,40}[mK]", "", read_text(path))  # a terminal's colours
    return re.sub(r"\r\n?", "\n", plain).replace("\xa0", " ")


def _checked(run: object, importer: str) -> Run:
    """A value of the wrong type would make a record that cannot be read."""
    if not isinstance(run, Run):
        raise HeatsoakError(f"the importer {importer} must yield api.Run, not {type(run).__name__}")
    try:
        return _RUN.validate_python(asdict(run))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise HeatsoakError(f"the importer {importer} gave a bad {field}: {first['msg']}") from None


def _runs(source: Source) -> list[Run]:
    found, problems = list[Run](), []
    for name in IMPORTERS.names():
        try:
            with located_errors():
                runs = list(IMPORTERS.resolve(name)(source))
            found += [_checked(run, name) for run in runs] if name in IMPORTERS.plugins else runs
        except HeatsoakError as error:
            problems.append(error)
    if found:
        for problem in problems:  # as when STREAM's output is cut short in a profile of it
            log.warning("%s: part of it is left out: %s", source.name, problem)
        return found + printed_tables.of_silent_hosts(source, found)
    if problems:
        raise problems[-1]
    raise HeatsoakError(
        "nothing to read: expected the output of likwid-perfctr, likwid-mpirun, node-burn, "
        "STREAM, OSU, nccl-tests or HPL, or Comm|Scope's JSON or CSV, or a format that a "
        "plug-in adds"
    )
