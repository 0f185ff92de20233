"""Changing a setting without the permission to: through a site's command, or through Slurm."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from select import select
from tempfile import TemporaryFile

from heatsoak.config.models import SiteCommand
from heatsoak.host.changes import Forbidden, Setting, Unmet
from heatsoak.host.fingerprint import hostname
from heatsoak.host.processes import contained, describe_exit

_PATIENCE_S = 60


@dataclass(frozen=True)
class SiteSetting:
    """A setting that a site's commands write. Its value is in watts or MHz."""

    name: str
    command: SiteCommand
    device: Mapping[str, str]
    """The placeholders that name the device."""
    wanted: float
    direct: Setting | None = None
    """What reads it."""

    def __str__(self) -> str:
        return self.name

    def read(self) -> object:
        return self.direct.read() if self.direct else None

    def write(self, value: float | None) -> None:
        line = self.command.set if value == self.wanted else self.command.reset
        number = self.wanted if value is None else value
        fields = {**self.device, "watts": f"{number:g}", "mhz": f"{number:g}"}
        fields["khz"] = f"{number * 1e3:.0f}"
        words = [
            re.sub(r"\{(\w+)\}", lambda match: fields[match[1]], word)
            for word in shlex.split(line or self.command.set)
        ]
        # A command that fails has changed nothing, but one that hangs may have.
        with TemporaryFile() as said:
            try:
                with contained(words, stdout=said, stderr=said) as process:
                    status = process.wait(_PATIENCE_S)
            except OSError as error:
                raise Forbidden(f"cannot start {words[0]} ({error.strerror})") from error
            except subprocess.TimeoutExpired as error:
                raise Unmet(f"`{shlex.join(words)}` took over {_PATIENCE_S} s") from error
            if status:
                said.seek(0)
                raise Forbidden(_failure(shlex.join(words), describe_exit(status), said.read()))


def in_slurm_job() -> bool:
    return "SLURM_JOB_ID" in os.environ and bool(shutil.which("srun"))


@contextmanager
def slurm_step(flags: list[str]) -> Iterator[None]:
    """An idle job step beside the run. Slurm holds a step's clocks for as long as it lasts."""
    words = ["srun", "--overlap", "--whole", "--mpi=none", "--nodes=1", "--ntasks=1"]
    words += [f"--nodelist={hostname()}", *flags, "/bin/sh", "-c", "echo ready; read _"]
    pipe = subprocess.PIPE
    with (
        TemporaryFile() as said,
        contained(words, stdin=pipe, stdout=pipe, stderr=said, bufsize=0) as step,
    ):
        assert step.stdout
        line = b"a prolog's output"
        while line.strip() != b"ready":
            if not (
                select([step.stdout], [], [], _PATIENCE_S)[0] and (line := step.stdout.readline())
            ):
                said.seek(0)
                raise Unmet(_failure(shlex.join(["srun", *flags]), "did not start", said.read()))
        try:
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):  # srun ends once Slurm has reset the clocks
                step.communicate(b"\n", _PATIENCE_S)


def _failure(command: str, ending: str, output: bytes) -> str:
    said = " ".join(output.decode(errors="replace").split())[-300:]
    return f"`{command}` {ending}" + (f" ({said})" if said else "")
