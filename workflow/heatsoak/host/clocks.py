"""The CPUs' clock, frequency governor and turbo, through cpufreq."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from heatsoak.host.changes import Changes, Forbidden, Unmet
from heatsoak.host.cpus import Topology, parse_list

_BOOST, _NO_TURBO = "cpu/cpufreq/boost", "cpu/intel_pstate/no_turbo"
# What each file holds while turbo is off.
_TURBO_OFF = {_BOOST: "0", _NO_TURBO: "1"}
_GOVERNOR = "cpu/cpu{}/cpufreq/scaling_governor"


def governor(topology: Topology, cpus: Iterable[int]) -> str | None:
    return ",".join(sorted({topology.read(_GOVERNOR.format(cpu)) for cpu in cpus} - {""})) or None


def turbo(topology: Topology) -> bool | None:
    found = [text != off for name, off in _TURBO_OFF.items() if (text := topology.read(name))]
    return all(found) if found else None


@dataclass(frozen=True)
class _File:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def read(self) -> str:
        try:
            return self.path.read_text().strip()
        except OSError as error:
            raise Unmet(f"cannot read {self.path} ({error.strerror})") from error

    def write(self, value: str) -> None:
        try:
            self.path.write_text(value)
        except OSError as error:
            raise Forbidden(f"cannot write {self.path} ({error.strerror})") from error


@dataclass(frozen=True)
class _Boost(_File):
    """Some drivers, such as Arm's, reset every CPU's upper limit when boost is switched."""

    lowered_limits: tuple[tuple[_File, str], ...]

    def write(self, value: str) -> None:
        super().write(value)
        for limit, khz in self.lowered_limits:
            with suppress(Forbidden):  # boost has changed, so it must still be restored
                limit.write(khz)


def _file(topology: Topology, name: str) -> _File:
    return _File(topology.root / "sys/devices/system" / name)


def _boost(topology: Topology) -> _Boost:
    path, lowered = _file(topology, _BOOST).path, []
    for policy in path.parent.glob("policy*"):
        limit = _File(policy / "scaling_max_freq")
        with suppress(Unmet):  # its CPUs are offline
            if int(khz := limit.read()) < int(_File(policy / "cpuinfo_max_freq").read()):
                lowered.append((limit, khz))
    return _Boost(path, tuple(lowered))


@contextmanager
def fixed(topology: Topology, cpus: Iterable[int]) -> Iterator[None]:
    """The performance governor on `cpus`, and turbo off if the host has a switch for it."""
    wanted = {_file(topology, _GOVERNOR.format(cpu)): "performance" for cpu in cpus}
    for name, switch in ((_BOOST, _boost(topology)), (_NO_TURBO, _file(topology, _NO_TURBO))):
        if topology.read(name):
            wanted[switch] = _TURBO_OFF[name]
    with Changes() as changes:
        try:
            for file, value in wanted.items():
                changes.make(file, value)
        except Unmet as error:
            raise Unmet(
                f"cpu_clocks is not fixed: {error}. Ask the administrator for cpufreq, and for "
                "permission to change its governor and turbo"
            ) from error
        yield


def lock(changes: Changes, topology: Topology, cpus: Iterable[int], khz: int) -> None:
    """Make this the lowest and the highest clock of these CPUs' cores."""
    for cpu in with_siblings(topology, cpus):
        folder = f"cpu/cpu{cpu}/cpufreq"
        low, high = (topology.read(f"{folder}/cpuinfo_{end}_freq") for end in ("min", "max"))
        if not (low and high):
            raise Forbidden(f"CPU {cpu} has no cpufreq driver")
        if not int(low) <= khz <= int(high):
            raise Unmet(f"CPU {cpu} takes {int(low) / 1e3:g} to {int(high) / 1e3:g} MHz")
        # If a driver has a table of clocks, the kernel and Slurm would round to one of them.
        listed = sorted(map(int, topology.read(f"{folder}/scaling_available_frequencies").split()))
        if listed and khz not in listed:
            raise Unmet(f"CPU {cpu} takes only {', '.join(f'{x / 1e3:g}' for x in listed)} MHz")
        limits = [_file(topology, f"{folder}/scaling_{end}_freq") for end in ("min", "max")]
        # The lower limit may never be above the upper one.
        for limit in limits if khz <= int(limits[1].read()) else reversed(limits):
            changes.make(limit, str(khz))


def with_siblings(topology: Topology, cpus: Iterable[int]) -> list[int]:
    """A core runs at the highest clock that any of its hardware threads asks for."""
    lists = (topology.read(f"cpu/cpu{x}/topology/thread_siblings_list") or str(x) for x in cpus)
    return sorted({cpu for text in lists for cpu in parse_list(text)})
