"""The CPUs' clock, frequency governor and turbo, through cpufreq."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from heatsoak.host.changes import Changes, Forbidden, Unmet
from heatsoak.host.cpus import Topology, parse_list

# What each file holds while turbo is off.
_TURBO_OFF = {"cpu/cpufreq/boost": "0", "cpu/intel_pstate/no_turbo": "1"}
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


def _file(topology: Topology, name: str) -> _File:
    return _File(topology.root / "sys/devices/system" / name)


@contextmanager
def fixed(topology: Topology, cpus: Iterable[int]) -> Iterator[None]:
    """The performance governor on `cpus`, and turbo off if the host has a switch for it."""
    wanted = {_GOVERNOR.format(cpu): "performance" for cpu in cpus}
    wanted |= {name: off for name, off in _TURBO_OFF.items() if topology.read(name)}
    with Changes() as changes:
        try:
            for name, value in wanted.items():
                changes.make(_file(topology, name), value)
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
        limits = [_file(topology, f"{folder}/scaling_{end}_freq") for end in ("min", "max")]
        # The lower limit may never be above the upper one.
        for limit in limits if khz <= int(limits[1].read()) else reversed(limits):
            changes.make(limit, str(khz))


def with_siblings(topology: Topology, cpus: Iterable[int]) -> list[int]:
    """A core runs at the highest clock that any of its hardware threads asks for."""
    lists = (topology.read(f"cpu/cpu{x}/topology/thread_siblings_list") or str(x) for x in cpus)
    return sorted({cpu for text in lists for cpu in parse_list(text)})
