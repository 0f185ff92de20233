"""Running a user's program, and reading its output as it comes."""

import errno
import fcntl
import math
import os
import re
import selectors
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from subprocess import PIPE, STDOUT, Popen

from heatsoak.errors import HeatsoakError, Unavailable
from heatsoak.host import conda, job_secrets, launch, logs
from heatsoak.host.processes import contained, describe_exit
from heatsoak.host.program_files import Snapshot
from heatsoak.host.thread_limits import THREAD_LIMITS
from heatsoak.store import redaction
from heatsoak.store.outcomes import Figure, Outcome, Phase, Scalar
from heatsoak.workloads.base import Load
from heatsoak.workloads.command import mpi_match
from heatsoak.workloads.command.printed_results import PrintedResults
from heatsoak.workloads.command.printed_table import Row
from heatsoak.workloads.command.settings import CommandSettings

KEPT_BYTES = 2**18
"""How much is kept of the output's start, and also of its end."""
MOST_PHASES = 1000
_SEARCHED_AT_ONCE = 2**20
_PIECES_HELD = 256
_LONGEST_MATCH = 2**16
_PHASE = re.compile(rb"^heatsoak: phase\b[ \t]*([^\r\n]{0,100})[^\n]*\n", re.MULTILINE)
_OWN_PHASES = ("setup", "warmup", "measure", "verify", "idle")
_SHELL_WORD = re.compile(r"\|\|?|&&?|;|\d?>>?(&\d)?|<")


def environment(command: CommandSettings) -> dict[str, str]:
    # heatsoak's own limits would quietly make a program serial.
    inherited = {
        key: value
        for key, value in os.environ.items()
        if key not in THREAD_LIMITS and not key.startswith(job_secrets.PREFIX)
    }
    if prefix := command.conda_prefix:
        inherited = conda.activated(prefix, inherited)
    # Unbuffered, a Python program's phase lines arrive when it prints them.
    return {"PYTHONUNBUFFERED": "1", **inherited, **command.environment}


def locate(command: CommandSettings) -> str:
    program = command.arguments[0]
    if found := shutil.which(program, path=environment(command).get("PATH")):
        return found
    if os.path.lexists(program):
        hint = "is not an executable file" if "/" in program else f"is here: write ./{program}"
        raise HeatsoakError(f"the program {program} {hint}")
    raise Unavailable(f"the program {program} was not found", needs=f"program:{program}")


class Output:
    """Sees all that a program prints, and holds a bounded part of it.

    Searching is slower than a pipe and would block the program, so it is put off if possible.
    """

    def __init__(self, patterns: dict[str, str], secrets: Iterable[str] = ()) -> None:
        self._secrets = [os.fsencode(line) for line in redaction.telltales(secrets)]
        self._unkept = b""
        self._patterns = {name: re.compile(each, re.MULTILINE) for name, each in patterns.items()}
        self._matches: dict[str, str] = {}
        self._held: list[tuple[bytearray, int]] = []
        """Pieces to search, each with the place where the next one starts."""
        self.delay_s = 0.0
        self.marks: list[tuple[float, str]] = []
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        self._unsearched, self._line = bytearray(), b""

    def add(self, chunk: bytes, at: float) -> None:
        self._keep(self._without_secrets(chunk))

        lines = self._line + chunk
        self._line = lines[lines.rfind(b"\n") + 1 :][:200]
        if len(self.marks) <= MOST_PHASES and b"heatsoak: phase" in lines:
            self.marks += [(at, x.decode(errors="replace").strip()) for x in _PHASE.findall(lines)]

        self._unsearched += chunk if self._patterns else b""
        if len(self._unsearched) > _SEARCHED_AT_ONCE:
            # The end is searched again with what follows, so no match is cut in two.
            end = len(self._unsearched) - _LONGEST_MATCH
            cut = self._unsearched.rfind(b"\n", end - _LONGEST_MATCH, end) + 1 or end
            self._held.append((self._unsearched, cut))
            self._unsearched = self._unsearched[cut:]
        if len(self._held) > _PIECES_HELD:
            self._search()
            self.delay_s += time.monotonic() - at

    def _without_secrets(self, chunk: bytes) -> bytes:
        """Holds back the end of an unfinished line, which may be the start of a secret."""
        if not self._secrets:
            return chunk
        text = self._unkept + chunk
        for secret in self._secrets:
            text = text.replace(secret, redaction.HIDDEN.encode())
        cut = max(text.rfind(b"\n") + 1, len(text) - len(self._secrets[0]))
        self._unkept = text[cut:]
        return text[:cut]

    def _keep(self, chunk: bytes) -> None:
        room = KEPT_BYTES - len(self._head)
        _log(chunk[:room])  # at once, so that the log has it even if the program hangs
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[:-KEPT_BYTES]
        self._size += len(chunk)

    def close(self) -> None:
        self._keep(self._unkept)
        _log(self._rest())

    def matches(self) -> dict[str, str]:
        """The last match of each pattern."""
        self._held.append((self._unsearched, len(self._unsearched)))
        self._search()
        return self._matches

    @property
    def kept(self) -> str:
        return _text(self._head + self._rest())

    def _rest(self) -> bytes:
        lost = self._size - len(self._head) - len(self._tail)
        return logs.gap(lost) + self._tail

    def _search(self) -> None:
        found: dict[str, str] = {}
        while self._held and len(found) < len(self._patterns):
            piece, cut = self._held.pop()
            text = _text(piece)
            before = len(text) - len(_text(piece[cut:]))
            for name in self._patterns.keys() - found.keys():
                for match in self._patterns[name].finditer(text):
                    if match.start() < before:
                        found[name] = match[0 if name.startswith(_check("")) else 1] or ""
        self._held.clear()
        self._matches |= found


def _text(output: bytes | bytearray) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n")


def _log(output: bytes) -> None:
    if output:
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()


def _check(pattern: str) -> str:
    """A name for a pattern of `expect` or `reject`, apart from the metrics' names."""
    return f"\0{pattern}"


class Program(Load):
    def __init__(self, command: CommandSettings) -> None:
        program = locate(command)
        command.check_files()
        self._command, self._variables = command, environment(command)
        self._metrics = {} if isinstance(command.metrics, str) else command.metrics
        self._table = PrintedResults(command.metrics) if isinstance(command.metrics, str) else None
        self._launcher: list[str] = []
        if command.ranks_per_node:
            mpi_match.check(program, command.ranks_per_node, self._variables)
            self._launcher, self._variables = launch.current().command(
                command.ranks_per_node, self._variables, program=True
            )
        patterns = {name: each.pattern for name, each in self._metrics.items()}
        checks = {_check(pattern): pattern for pattern in (*command.expect, *command.reject)}
        self._secrets = command.revealed()[1] + redaction.hide_variables(self._variables)[1]
        self._output = Output(patterns | checks, self._secrets)
        self._before = Snapshot(command.file_words, command.search_variables)
        self._packages = conda.packages(command.conda_prefix) if command.conda_prefix else {}
        self._figures: list[Figure] = []
        self._rows: list[Row] = []
        self._end = 0.0

    def run(self, steps: int) -> float:
        options = {"env": self._variables, "stdout": PIPE, "stderr": STDOUT}
        arguments = [*self._launcher, *self._command.launch]
        with ThreadPoolExecutor(1) as waiter, ExitStack() as stack:
            start = time.monotonic()
            try:
                process = stack.enter_context(contained(arguments, **options))
            except OSError as error:
                hint = " (a script needs a #! line)" if error.errno == errno.ENOEXEC else ""
                problem = f"cannot start {arguments[0]}: {error.strerror}{hint}"
                raise HeatsoakError(problem) from error
            for chunk in self._chunks(process, waiter):
                self._output.add(chunk, time.monotonic())
                if self._table:
                    self._table.add(chunk)
        self._output.close()
        if process.returncode:
            if self._table:  # some exit with 1 after a wrong value, which says more
                self._table.raise_own_failure()
            name, last = self._command.arguments[0], launch.last_words(self._output.kept)
            raise HeatsoakError(f"{name} {describe_exit(process.returncode)}: {last}".strip(": "))
        return self._end - start

    def _chunks(self, process: Popen[bytes], waiter: ThreadPoolExecutor) -> Iterator[bytes]:
        """Output until the program ends. A child that it leaves behind may keep the pipe open."""
        assert process.stdout
        output, (ended, ending) = process.stdout.fileno(), os.pipe()

        with suppress(OSError):  # the kernel limits the total size of a user's pipes
            fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, _SEARCHED_AT_ONCE)

        def wait() -> None:
            process.wait()
            self._end = time.monotonic()
            os.close(ending)

        waiter.submit(wait)
        with selectors.PollSelector() as selector, os.fdopen(ended, "rb"):
            for each in (output, ended):
                selector.register(each, selectors.EVENT_READ)
            while ended not in (key.fd for key, _ in selector.select()):
                if chunk := os.read(output, _SEARCHED_AT_ONCE):
                    yield chunk
                else:
                    selector.unregister(output)
            if output in (key.fd for key, _ in selector.select(0)):
                yield os.read(output, _SEARCHED_AT_ONCE)  # all that a pipe can hold

    def verify(self) -> None:
        self._command.check_files()
        matches = self._output.matches()
        for pattern in self._command.reject:
            if _check(pattern) in matches:
                text = self._hidden(matches[_check(pattern)])
                raise HeatsoakError(f"reject: the program printed '{text:.200}'")
        for pattern in self._command.expect:
            if _check(pattern) not in matches:
                raise HeatsoakError(f"expect: nothing printed matches '{pattern}'")
        if self._table:
            self._rows = self._table.rows()
        for name, metric in self._metrics.items():
            if name not in matches:
                raise HeatsoakError(f"metric {name}: nothing printed matches '{metric.pattern}'")
            text = matches[name]
            try:
                value = float(re.sub("[dD]", "e", text))  # Fortran's exponent
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise HeatsoakError(
                    f"metric {name}: '{self._hidden(text):.60}' is not a finite number"
                )
            self._figures.append(Figure(name, value, metric.unit, metric.better))

    def _hidden(self, text: str) -> str:
        return redaction.scrub(text, self._secrets)

    def describe(self, outcome: Outcome) -> None:
        outcome.program = self._before.program() | self._packages
        if not outcome.figures:
            return
        wall = [replace(x, metric=self._command.wall_metric) for x in outcome.figures]
        if len(self._rows) == 1:  # then the time and the energy are that row's too
            self._figures = self._rows[0].figures
            outcome.columns |= self._columns(self._rows[0])
            outcome.warnings += self._rows[0].warnings
        elif self._rows:  # they are what is judged, and the time is mostly the start of the ranks
            wall = [replace(figure, better=None) for figure in wall]
        if (ranks := self._command.ranks_per_node or 0) > (cpus := len(os.sched_getaffinity(0))):
            outcome.warnings.append(f"its {ranks} ranks on a node shared {cpus} CPU(s)")
        # The main figure is the first that has a direction.
        outcome.figures = sorted([*self._figures, *wall], key=lambda figure: not figure.better)
        if work := [name for name, metric in self._metrics.items() if metric.work]:
            outcome.work_metric = work[0]
        if (delay_s := self._output.delay_s) > 0.01 * (wall[0].value or 0):
            outcome.warnings.append(
                f"printed too much: searching its output delayed it by up to {delay_s:.1f} s"
            )
        marks = self._output.marks
        if len(marks) > MOST_PHASES:
            outcome.warnings.append(f"only its first {MOST_PHASES} phase lines are kept")
        if any(name and at == then for (at, name), (then, _) in pairwise(marks)):
            outcome.warnings.append("phase lines arrived together; flush the output after each")
        if word := next(filter(_SHELL_WORD.fullmatch, shlex.split(self._command.run)), ""):
            outcome.warnings.append(
                f"`run` uses no shell, so the program got {word} as an argument"
            )

    def split(self, outcome: Outcome) -> dict[str, list[Outcome]]:
        """The whole program, which has the time and the energy, and each row of its table."""
        rows = [
            replace(
                outcome,
                columns=outcome.columns | self._columns(row),
                figures=list(row.figures),
                warnings=[*outcome.warnings, *row.warnings],
                window=None,
                batches=[],
            )
            for row in (self._rows if self._rows[1:] and outcome.figures else ())
        ]
        return {"": [outcome, *rows]}

    def _columns(self, row: Row) -> dict[str, Scalar]:
        """A column of the table may not replace an axis of the same name, such as `size`."""
        given = self._command.params()
        return {
            f"printed_{key}" if key in given and (self._rows[1:] or x != given[key]) else key: x
            for key, x in row.columns.items()
        }

    def phases(self) -> list[Phase]:
        marks = [(at, self._hidden(name)) for at, name in self._output.marks]
        marks = [*marks, (self._end, "")][: MOST_PHASES + 1]
        return [
            Phase(f"program {name}" if name in _OWN_PHASES else name, start, min(end, self._end))
            for (start, name), (end, _) in pairwise(marks)
            if name and start < min(end, self._end)
        ]
