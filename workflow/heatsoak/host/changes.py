"""Settings of this host that are changed for a run, and put back however the run ends.

Each old value is first written to a journal. Then one of three puts it back:

1. the process that changed it, when its `with` block ends;
2. a guard process, if that process is killed;
3. this user's next run on this host, if the guard is killed too.
"""

import fcntl
import logging
import os
import pickle
import platform
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol
from uuid import uuid4

from heatsoak.errors import HeatsoakError

log = logging.getLogger(__name__)

_SETTLE_S = 2.0
"""The kernel and the drivers apply some settings a little after the call."""
# The guard is an orphan in its own session, and its command line does not say 'heatsoak'. So it
# outlives a kill of its owner's group or children, and `pkill -f heatsoak`.
_GUARD = """trap '' INT TERM HUP PIPE; exec 3<&0
{ read _ <&3 || exec "$GUARD_PYTHON" -P -c "$GUARD_CODE"; } &"""


class Unmet(HeatsoakError):
    """A condition that the config asks for does not hold. That is no fault of the device."""


class Forbidden(Unmet):
    """This user or this driver cannot change the setting, but Slurm or a site's command may."""


class Setting(Protocol):
    """A frozen dataclass whose `str` names it. Its methods raise Unmet."""

    def read(self) -> Any:
        """None if it has no value that can be read."""

    def write(self, value: Any) -> None:
        """None stands for its default."""


@dataclass(frozen=True)
class _Change:
    setting: Setting
    old: Any
    new: Any


class Changes(ExitStack):
    """The settings that `make` changed are put back when the block ends."""

    _journal: IO[bytes] | None = None

    def make(self, setting: Setting, value: Any) -> None:
        """Change a setting and read it back."""
        if (old := setting.read()) == value:
            return
        journal = self._journal = self._journal or self.enter_context(_guarded_journal())
        start = journal.tell()
        pickle.dump(_Change(setting, old, value), journal)
        try:
            setting.write(value)
        except Forbidden:  # nothing has changed, and nothing could be put back
            journal.truncate(journal.seek(start))
            raise
        _read_back(setting, value)


def _read_back(setting: Setting, value: Any) -> None:
    deadline = time.monotonic() + _SETTLE_S
    while (found := setting.read()) not in (None, value):
        if time.monotonic() > deadline:
            raise Unmet(f"{setting} was set to {value}, but is {found}")
        time.sleep(0.001)  # a node has hundreds of cpufreq files to wait for


@contextmanager
def _guarded_journal() -> Iterator[IO[bytes]]:
    path = _folder() / f"{uuid4().hex}.journal"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(path.parent):
        raise Unmet(f"other users can write to {path.parent}; remove it, or set HEATSOAK_LOCK_DIR")
    with ExitStack() as stack:
        with _one_at_a_time():
            journal = stack.enter_context(path.open("w+b", buffering=0))
            fcntl.flock(journal, fcntl.LOCK_EX)  # tells `recover` that its owner is alive
        code = f"import {__name__} as changes; changes.recover()"
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            env=os.environ | {"GUARD_PYTHON": sys.executable, "GUARD_CODE": code},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.enter_context(guard).wait()
        try:
            yield journal
        finally:
            # If a setting cannot be put back, the journal stays, and the next run fails on it.
            try:
                _undo(path, journal, abandoned=False)
            except Unmet as error:
                log.error("%s", error)
            guard.communicate(b"done\n")


def recover() -> None:
    """Put back what killed processes left. Raises Unmet if a setting is still changed."""
    if not _is_private(_folder()):
        return
    with _one_at_a_time():
        for path in _folder().glob("*.journal"):
            # Its owner may be alive, and may be just finishing.
            with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as journal:
                fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _undo(path, journal, abandoned=True)


def _undo(path: Path, journal: IO[bytes], abandoned: bool) -> None:
    """The latest change first. The journal is removed once all are undone."""
    problems, hidden = [], False
    for change in reversed(list(_entries(journal))):
        try:
            found = change.setting.read()
        except Unmet as error:  # as for a GPU that is lost, or that another job has
            log.warning("%s, so it was not restored; see %s", error, path)
            hidden = True
            continue
        # Since a run was killed, a reboot or the administrator may have set another value.
        if found is None or (found == change.new if abandoned else found != change.old):
            try:
                change.setting.write(change.old)
                _read_back(change.setting, change.old)
            except Unmet as error:
                old = "its default" if change.old is None else change.old
                problems.append(f"{change.setting} could not be restored to {old} ({error})")
    if problems:
        raise Unmet(f"{problems[0]}; ask the administrator to do so, and then remove {path}")
    if not hidden:
        path.unlink(missing_ok=True)


def _entries(journal: IO[bytes]) -> Iterator[_Change]:
    journal.seek(0)
    with suppress(EOFError, pickle.UnpicklingError):  # an entry that is cut off was never made
        while True:
            yield pickle.load(journal)


def _folder() -> Path:
    shared = Path(os.environ.get("HEATSOAK_LOCK_DIR", "/tmp"))
    return shared / f"heatsoak-{platform.node()}-{os.geteuid()}.settings"


def _is_private(folder: Path) -> bool:
    """A journal names commands to run, so it must be this user's own."""
    if not os.path.lexists(folder):
        return False
    status = folder.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """A run must not read its old values while a guard is still putting them back."""
    with (_folder() / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
