"""The CPU's load, clock, interrupts and memory, from procfs and sysfs."""

import platform
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

from heatsoak.host import ecc
from heatsoak.host.clocks import governor, turbo
from heatsoak.host.cpus import Topology, parse_list
from heatsoak.sampling.sensors.base import SLOW_S, File, Probe, Rate, Sensor, Value, absent, text
from heatsoak.sampling.sensors.quantities import channel
from heatsoak.store.facts import CACHES, Facts
from heatsoak.store.traces import Channel

CPUS = "sys/devices/system/cpu"
_MHZ = re.compile(rb"\n(?:cpu MHz|clock)\s*: ([\d.]+)")
_MEMORY = re.compile(rb"MemTotal: +(\d+).*\nMemFree: +(\d+).*\nMemAvailable: +(\d+)")
_SWAP = re.compile(rb"SwapTotal: +(\d+).*\nSwapFree: +(\d+)")
_LONGEST_INTERVAL_S = 3600


def find(root: Path) -> Iterator[Sensor]:
    cpus = [int(cpu) for cpu in re.findall(r"^cpu(\d+)", text(root / "proc/stat"), re.MULTILINE)]
    load = _Load(File(root / "proc/stat"), cpus)
    meminfo = File(root / "proc/meminfo")

    def memory() -> list[Value]:
        total, free, available = map(int, _MEMORY.findall(meminfo.read(256))[0])
        return [(total - available) * 1024, free * 1024]

    def swap() -> list[Value]:
        total, free = map(int, _SWAP.findall(meminfo.read())[0])
        return [(total - free) * 1024, free * 1024]

    def memory_errors() -> list[Value]:
        if not (errors := ecc.of_host(root)):
            return ["unsupported: the kernel has no EDAC driver for this memory"] * 2
        return [errors.corrected, errors.uncorrected]

    def of_cpu(source: str, *quantities: str) -> list[Channel]:
        return [channel("cpu", quantity, source) for quantity in quantities]

    per_thread = [channel(f"cpu:{cpu}", "utilization", "/proc/stat") for cpu in cpus]
    # The kernel counts load in steps of 10 ms, and sums both files over all CPUs for any read.
    period_s = min(0.1, len(cpus) / 400)
    probes = [
        Probe(of_cpu("/proc/stat", "utilization"), lambda: (load.whole(),), period_s),
        Probe(of_cpu("/proc/meminfo", "memory_used", "memory_free"), memory, period_s),
        Probe(of_cpu("/proc/meminfo", "swap_used", "swap_free"), swap, SLOW_S),
        Probe([*of_cpu("/proc/stat", "interrupts"), *per_thread], load.each, SLOW_S),
        Probe(of_cpu("EDAC", "ecc_corrected", "ecc_uncorrected"), memory_errors, 10),
    ]
    yield Sensor(probes, {"cpu": _facts(root, cpus).stored})
    # On its own thread, since some cpufreq drivers take milliseconds for each core.
    yield Sensor([_clocks(root, cpus, load)])


class _Load:
    """The busy share of the time since the last reading, which the kernel counts in 10 ms steps."""

    def __init__(self, stat: File, cpus: list[int]) -> None:
        self._stat, self._names = stat, [b"cpu%d" % cpu for cpu in cpus]
        self._last: dict[bytes, tuple[int, int]] = {}
        self.busy: Value = None

    def whole(self) -> Value:
        share = self._share(self._stat.read(256).split(None, 9))
        self.busy = self.busy if share is None else share
        return share

    def each(self) -> list[Value]:
        lines = self._stat.read(160 * (len(self._names) + 2)).split(b"\n", len(self._names) + 2)
        rows = {words[0]: words for line in lines if (words := line.split(None, 9))}
        shares = [
            self._share(rows[name]) if name in rows else "failed: it is offline"
            for name in self._names
        ]
        return [int(rows[b"intr"][1]) if b"intr" in rows else "unsupported: not counted", *shares]

    def _share(self, words: list[bytes]) -> Value:
        # The columns after the eighth, for guests, are already part of the first two.
        user, nice, system, idle, waiting, hard, soft, stolen = map(int, words[1:9])
        busy, rest = user + nice + system + hard + soft + stolen, idle + waiting
        last = self._last.get(words[0])
        self._last[words[0]] = busy, rest
        if not last:
            return None
        busy, rest = max(0, busy - last[0]), max(0, rest - last[1])
        return 100 * busy / (busy + rest) if busy + rest else None


def _clocks(root: Path, cpus: list[int], load: _Load) -> Probe:
    source, clocks = _clock_source(root, cpus)
    channels = [channel("cpu", quantity, source) for quantity in ("clock", "effective_clock")]
    if not clocks:
        return absent("unsupported: there is no cpufreq, and no clock in /proc/cpuinfo", *channels)

    def read() -> list[Value]:
        each = clocks()
        if not (known := [clock for clock in each if isinstance(clock, float)]):
            return [each[0], each[0], *each]
        mean = fmean(known)
        return [mean, mean * load.busy / 100 if isinstance(load.busy, float) else None, *each]

    channels += [channel(f"cpu:{cpu}", "clock", source) for cpu in cpus]
    return Probe(channels, read, min(SLOW_S, len(cpus) / 20))


def _clock_source(root: Path, cpus: list[int]) -> tuple[str, Callable[[], list[Value]] | None]:
    """The name of the best source, and a call for each hardware thread's clock."""
    folders, cpuinfo = [root / CPUS / f"cpu{cpu}" for cpu in cpus], root / "proc/cpuinfo"

    def every(reads: list[Callable[[], Value]]) -> Callable[[], list[Value]]:
        return lambda: [_or_offline(read) for read in reads]

    def from_cpuinfo() -> list[Value]:
        return [float(mhz) * 1e6 for mhz in _MHZ.findall(cpuinfo.read_bytes())]

    # On Arm, scaling_cur_freq is the clock that was asked for, and stays there under throttling.
    if text(folders[0] / "cpufreq/scaling_driver") == "cppc_cpufreq":
        counted = [read for folder in folders if (read := _delivered(folder / "acpi_cppc"))]
        if len(counted) == len(cpus):
            return "CPPC feedback counters", every(counted)
    files = [File(folder / "cpufreq/scaling_cur_freq") for folder in folders]
    if files[0].path.exists():
        return "cpufreq scaling_cur_freq", every([partial(_hertz, file) for file in files])
    return "/proc/cpuinfo", from_cpuinfo if len(from_cpuinfo()) == len(cpus) else None


def _or_offline(read: Callable[[], Value]) -> Value:
    try:
        return read()
    except (OSError, ValueError):
        return "failed: it is offline, or its driver gives no clock"


def _hertz(kilohertz: File) -> Value:
    return kilohertz.number() * 1e3 or None


def _delivered(folder: Path) -> Callable[[], Value] | None:
    """A core's mean clock while it was awake: its cycles against those of a reference clock."""
    names = ("reference_perf", "nominal_perf", "nominal_freq", "wraparound_time")
    reference, nominal, mhz, wrap_s = (int(text(folder / name) or 0) for name in names)
    if not (reference and nominal and mhz) or wrap_s <= _LONGEST_INTERVAL_S:
        return None
    reference_hz = mhz * 1e6 * reference / nominal
    counters, rate = File(folder / "feedback_ctrs"), Rate(shortest=0.02)

    def read() -> Value:
        ticks, cycles = map(int, re.findall(rb"\d+", counters.read()))  # 'ref:N del:N'
        return rate(cycles, ticks / reference_hz)

    return read


def _facts(root: Path, cpus: list[int]) -> Facts:
    topology = Topology(root, frozenset(cpus))
    cpuinfo, meminfo = text(root / "proc/cpuinfo"), text(root / "proc/meminfo")
    sockets, cores = len({topology.socket(cpu) for cpu in cpus}), len(topology.cores)

    def entry(content: str, key: str) -> str | None:
        match = re.search(rf"^(?:{key})\s*:\s*(.+)", content, re.MULTILINE)
        return match[1] if match else None

    def settings(name: str) -> list[str]:
        found = {text(root / CPUS / f"cpu{cpu}/cpufreq/{name}") for cpu in cpus}
        return sorted(found - {""})

    def total(name: str) -> int | None:
        return int(size.split()[0]) * 1024 if (size := entry(meminfo, name)) else None

    facts = Facts()
    facts.kind, facts.model, facts.vendor = "cpu", topology.model, topology.vendor or None
    facts.architecture, facts.byte_order = platform.machine(), sys.byteorder
    facts.flags, facts.microcode = entry(cpuinfo, "flags|Features"), entry(cpuinfo, "microcode")
    facts.cores, facts.threads = cores, len(cpus)
    facts.threads_per_core = max(map(len, topology.cores))
    facts.cores_per_socket, facts.sockets = cores // sockets, sockets
    facts.numa_nodes = len(parse_list(topology.read("node/online"))) or None
    facts.driver = ",".join(settings("scaling_driver")) or None
    facts.governor, facts.turbo = governor(topology, cpus), turbo(topology)
    facts.clock_min = min((int(khz) * 1e3 for khz in settings("cpuinfo_min_freq")), default=None)
    facts.clock_max = max((int(khz) * 1e3 for khz in settings("cpuinfo_max_freq")), default=None)
    facts.memory_total, facts.swap_total = total("MemTotal"), total("SwapTotal")
    for folder in sorted((root / CPUS / f"cpu{cpus[0]}/cache").glob("index*")):
        kind = {"Data": "d", "Instruction": "i"}.get(text(folder / "type"), "")
        level, size = f"L{text(folder / 'level')}{kind}", text(folder / "size").removesuffix("K")
        if size and level in CACHES:
            facts.stored[CACHES[level].name] = int(size) * 1024
    return facts
