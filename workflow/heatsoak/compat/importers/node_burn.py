"""node-burn's result lines. They name no GPU, and ranks print in any order."""

import math
import re
from collections import Counter, defaultdict
from statistics import multimode

from heatsoak.errors import HeatsoakError
from heatsoak.store.imported import Run, Source
from heatsoak.store.outcomes import Figure, Outcome, Scalar
from heatsoak.store.records import Record

_START = re.compile(r"(?<![\w.-])([\w.-]+):(cpu|gpu)\s+(\d{1,18})\s+iterations", re.I)
_NUMBER = r"(\d{1,18}(?:\.\d+)?)"
_REST = re.compile(
    rf"\s*,\s*(-?nan|inf|\d{{1,18}}(?:\.\d+)?)\s+(?:GB/s\s*,\s*{_NUMBER}\s+seconds"
    rf"|GFlops\s*,\s*{_NUMBER}\s+seconds\s*,\s*{_NUMBER}\s+Gbytes)",
    re.I,
)
_POWER = re.compile(r"(?<![\w.-])([\w.-]+):power\s+\[(?:([^\[\]\n]*)\])?", re.I)
_READING = re.compile(r"(\w{1,20})\s+(-?nan|inf|\d{1,40})", re.I)
_CRASH = re.compile(r"srun: error: ([\w.-]+): tasks? (\d{1,7}(?:[,-]\d{1,7})*): [^\n]{0,200}")
# What a rank prints before it burns, unless --batch is given; and the label of `srun --label`.
_READY = re.compile(r"(?<![\w.-])([\w.-]+):(cpu|gpu)\s+finished\s+initialisation", re.I)
_TASK = re.compile(r"^ *(\d{1,7}): +([\w.-]+):(cpu|gpu)\s", re.I | re.M)
_LOADS = ("node-burn-gemm", "node-burn-stream")
_MOST_TASKS = 1024
_MOST_WATTS = 1e6
_OTHER_SIZE = 1.25


def runs(source: Source) -> list[Run]:
    if not re.search(r":(cpu|gpu|power)\s", source.text, re.I):  # spares the slow searches below
        return []
    found, powers = [], []
    loads: dict[str, dict[str, str]] = defaultdict(dict)
    lines = [*_START.finditer(source.text), *_POWER.finditer(source.text)]
    for start in sorted(lines, key=re.Match.start):
        if start.re is _POWER:  # it follows the results of the rank that prints it
            powers.append(_power(start, sorted(loads.pop(start[1], {}).values())))
            continue
        if not (rest := _REST.match(source.text, start.end())):
            raise _garbled(start)
        host, device, steps = start[1], start[2].lower(), int(start[3])
        rate, seconds = float(rest[1]) * 1e9, float(rest[2] or rest[3])
        workload = "gemm" if rest[4] else "stream"
        metric, unit = ("flops", "FLOP/s") if rest[4] else ("bandwidth", "B/s")
        params: dict[str, Scalar] = {"device": device}
        if rest[4]:
            params["footprint"] = round(float(rest[4]) * 1e9)
        outcome = Outcome(device, details={"iterations": steps, "seconds": seconds})
        if steps and 0 < rate < math.inf:
            outcome.figures = [Figure(metric, rate, unit, "higher")]
        else:
            outcome.status, outcome.reason = "failed", f"{steps} iterations, at a rate of {rest[1]}"
        name = f"node-burn-{workload}"
        found.append(Run(name, name, params, outcome, host))
        loads[host][device] = f"{device} {workload}" + (f" {rest[4]} GB" if rest[4] else "")
    least = _least_devices(source.text, found, Counter(run.host for run in powers))
    for run in found:
        run.outcome.least_devices = max(1, least[run.host, run.outcome.device])
    return found + [run for run in powers if run.outcome.figures]


def _least_devices(text: str, found: list[Run], powers: Counter[str]) -> Counter[tuple[str, str]]:
    """By host and kind of device, how many ranks ran at once. Lines that came one after another
    may all be of one device."""
    lines = Counter((run.host, run.outcome.device) for run in found)
    if ready := list(_READY.finditer(text)):
        burning, most = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for line in sorted([*ready, *_START.finditer(text)], key=re.Match.start):
            key = line[1], line[2].lower()
            burning[key] = burning[key] + 1 if line.re is _READY else max(0, burning[key] - 1)
            most[key] = max(most[key], burning[key])
        return Counter({key: min(most[key], count) for key, count in lines.items()})
    if powers:  # each launch prints one such line on each node
        return Counter({key: count // powers.get(key[0], count) for key, count in lines.items()})
    tasks = {(task, host, device.lower()) for task, host, device in _TASK.findall(text)}
    return Counter((host, device) for _, host, device in tasks)


def _garbled(line: re.Match[str]) -> HeatsoakError:
    number = line.string.count("\n", 0, line.start()) + 1
    return HeatsoakError(f"line {number}: this node-burn result is cut off or garbled")


def _power(line: re.Match[str], loads: list[str]) -> Run:
    """The node's own run, since nothing says which result belongs to which of its GPUs."""
    if line[2] is None:
        raise _garbled(line)
    outcome = Outcome("node", "node")
    for cell in filter(None, map(str.strip, line[2].split(","))):
        if not (reading := _READING.fullmatch(cell)):
            raise _garbled(line)
        metric, watts = f"power_{reading[1].lower()}".removesuffix("_total"), float(reading[2])
        # A counter that stood still gives 0, and one that started again gives about 1e19.
        note = "" if 0 < watts < _MOST_WATTS else f"node-burn printed {reading[2]}"
        outcome.figures.append(Figure(metric, None if note else watts, "W", note=note))
    return Run("node-burn-power", "node-burn-power", {"load": ", ".join(loads)}, outcome, line[1])


def is_missing(record: Record) -> bool:
    return record.experiment in _LOADS and record.outcomes[0].status == "not_measured"


def missing(records: list[Record], files: list[tuple[Source, list[Run]]]) -> list[Run]:
    """A run for each device without a result line: its host has fewer lines than is usual, or
    srun says that its task died."""
    loads = defaultdict(list)
    for record in records:
        if record.experiment in _LOADS:
            loads[record.experiment, str(record.params)].append(record)
    found = []
    for alike in loads.values():
        first, device = alike[0], alike[0].outcomes[0].device
        lines = Counter(record.host for record in alike)
        latest = {record.host: record.outcomes[0].file or "" for record in alike}
        full_names = {host.partition(".")[0]: host for host in lines}
        crashes = defaultdict(list)
        for source, own in files:
            if any(
                run.experiment == first.experiment and run.outcome.device == device for run in own
            ):
                for crash in _CRASH.finditer(source.text):
                    host = full_names.get(crash[1], crash[1])
                    crashes[host].append(crash)
                    latest[host] = source.name
        usual = max(multimode(n for host, n in lines.items() if host not in crashes), default=0)
        for host, file in latest.items():
            count, reason = usual - lines[host], f"{host} has {lines[host]} result line(s)"
            reason += f" where other hosts have {usual}" if count > 0 else ""
            if host in crashes:
                reason += f"; {crashes[host][0][0].strip()}"
                if count < 0 or not usual:  # no other host shows how many there should be
                    count = sum(_tasks(crash[2]) for crash in crashes[host])
            outcome = Outcome(device, status="not_measured", reason=reason)
            outcome.file = file
            found += [Run(first.experiment, first.workload, first.params, outcome, host)] * count
    return found


def _tasks(numbers: str) -> int:
    """How many there are in a list such as 4-6,9."""
    spans = (span.split("-") for span in numbers.split(","))
    return min(_MOST_TASKS, sum(abs(int(span[-1]) - int(span[0])) + 1 for span in spans))


def set_sizes_apart(new: list[Run], stored: list[Record]) -> None:
    """A stream line states no size, so group the lines by their bytes per iteration.

    If there are several groups, each gets a `footprint`. A new line takes that of a stored one.
    """
    lines: list[tuple[Run | Record, Outcome]] = [(run, run.outcome) for run in new]
    lines += [(record, record.outcomes[0]) for record in stored]
    for device in ("cpu", "gpu"):
        sized = [
            (_footprint(outcome), line)
            for line, outcome in lines
            if line.experiment == "node-burn-stream"
            and outcome.device == device
            and outcome.figures
        ]
        groups: list[list[tuple[float, Run | Record]]] = []
        for size, line in sorted(sized, key=lambda each: each[0]):
            if not groups or size > _OTHER_SIZE * groups[-1][-1][0]:
                groups.append([])
            groups[-1].append((size, line))
        for group in groups:
            params: dict[str, Scalar] = {"device": device}
            if len(groups) > 1:
                params["footprint"] = round(float(f"{group[0][0]:.2g}"))
            params = next((line.params for _, line in group if isinstance(line, Record)), params)
            for _, line in group:
                if isinstance(line, Run):
                    line.params = params


def _footprint(outcome: Outcome) -> float:
    seconds, steps = (float(outcome.details[key] or 0) for key in ("seconds", "iterations"))
    return (outcome.figures[0].value or 0) * seconds / steps
