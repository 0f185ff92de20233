"""What this user can measure on this host, and why not the rest. Each thing is really tried."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

from heatsoak.counters import likwid, perf, trial
from heatsoak.counters.causes import Cause
from heatsoak.counters.trial import Rating
from heatsoak.devices import gpus, vendors
from heatsoak.sampling import sensors

_SLURM_PATIENCE_S = 5.0
_MPI = """import mpi4py; mpi4py.rc.initialize = False
from mpi4py import MPI; print(MPI.Get_library_version().splitlines()[0].split(",")[0])"""
_DRIVER = "from heatsoak.devices import vendors; print(vendors.monitor().version())"
_ON_GPUS = "from heatsoak.workloads.doctor import gpu; print(gpu.{}())"


@dataclass(frozen=True)
class Check:
    area: str
    name: str
    state: str
    """usable, partial or unusable."""
    detail: str = ""
    cause: str = ""
    request: str = ""
    """The sentence to send to an administrator, where one can help."""


def examine() -> list[Check]:
    areas = (_counters, _sensors, _gpu, _mpi, _slurm)
    with ThreadPoolExecutor(len(areas)) as threads:
        return [check for found in threads.map(lambda area: [*area()], areas) for check in found]


def _rated(area: str, name: str, rating: Rating, detail: str = "") -> Check:
    cause = rating.cause or Cause("")
    return Check(area, name, rating.state, detail, cause.text, cause.request)


def _counters() -> Iterator[Check]:
    # One after the other, since they use the same registers.
    groups = likwid.ratings()
    version = f"likwid {likwid.version()}" if shutil.which(likwid.PROGRAM) else ""
    if isinstance(groups, Cause):
        groups = {likwid.PROGRAM: Rating("unusable", groups)}
    for name, rating in groups.items():
        yield _rated("likwid", name, rating, version)
    for name, events in (("software events", perf.SOFTWARE), ("hardware events", perf.HARDWARE)):
        rating = perf.rating(events)
        hint = "" if rating.state == "unusable" else "for `profiler: perf`"
        yield _rated("perf", name, rating, hint)


def _sensors() -> Iterator[Check]:
    for kind in sensors.survey():
        by_reason: dict[str, dict[str, None]] = defaultdict(dict)
        for channel in kind.channels:
            by_reason[channel.reason][channel.quantity] = None
        read = ", ".join(by_reason.pop("", {}))
        reasons = [kind.reason] if kind.reason else list(by_reason)
        cause = kind.reason or "; ".join(f"{', '.join(x)}: {why}" for why, x in by_reason.items())
        denied = [x.removeprefix("forbidden: ") for x in reasons if x.startswith("forbidden")]
        state = "unusable" if kind.reason else "partial" if cause else "usable"
        request = f"Please let users read the {kind.name} sensors: {denied[0]}." if denied else ""
        yield Check("sensors", kind.name, state, read, cause, request)


def _tried(area: str, name: str, command: list[str], request: str, patience_s: float) -> Check:
    """In a process of its own, which a driver or a daemon may hang or crash."""
    if not shutil.which(command[0]):
        return Check(area, name, "unusable", "", f"not installed: no {command[0]} on the PATH")
    said, ending = trial.ask(command, patience_s)
    last = said.strip("\0\n ").rpartition("\n")[2].strip()[:300]
    if not ending:
        return Check(area, name, "usable", last)
    cause = last.removeprefix("heatsoak.errors.Unavailable: ") or f"it {ending}"
    return Check(area, name, "unusable", "", cause, request)


def _python(area: str, name: str, code: str, request: str) -> Check:
    return _tried(area, name, [sys.executable, "-P", "-c", code], request, 2 * trial.PATIENCE_S)


def _gpu() -> Iterator[Check]:
    vendor = vendors.current()
    driver = f"{vendor.name} driver"
    if not gpus.attached():
        for name in (driver, vendor.compiler_name, vendor.blas_name):
            yield Check("gpu", name, "unusable", cause="this host shows no NVIDIA or AMD GPU")
        return
    request = f"Please check the {driver} on this node: `{vendor.tool}` must work for users."
    yield _python("gpu", driver, _DRIVER, request)
    yield _python("gpu", vendor.compiler_name, _ON_GPUS.format("run_kernel"), "")
    yield _python("gpu", vendor.blas_name, _ON_GPUS.format("multiply"), "")


def _mpi() -> Iterator[Check]:
    if find_spec("mpi4py"):
        yield _python("mpi", "mpi4py", _MPI, "Please tell me which module provides an MPI library.")
    else:
        cause = "not installed: `sync: true` needs heatsoak's mpi extra"
        yield Check("mpi", "mpi4py", "unusable", cause=cause)
    launchers = ", ".join(filter(shutil.which, ("srun", "mpirun")))
    cause = "" if launchers else "not installed: neither srun nor mpirun is on the PATH"
    yield Check("mpi", "launcher", "unusable" if cause else "usable", launchers, cause)


def _slurm() -> Iterator[Check]:
    request = "Please check that this host can reach Slurm's controller."
    controller = _tried("slurm", "controller", ["scontrol", "ping"], request, _SLURM_PATIENCE_S)
    yield controller
    if controller.state == "usable":
        yield _tried("slurm", "sbatch", ["sbatch", "--version"], "", _SLURM_PATIENCE_S)
