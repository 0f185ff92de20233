"""Energy and power of each domain over a run's phases, from its samples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from heatsoak.store.facts import Facts, sensed_device
from heatsoak.store.outcomes import Better, Figure, Outcome, Phase
from heatsoak.store.readings import Readings, unpack
from heatsoak.store.records import Record
from heatsoak.store.traces import Channel, Part, module_of
from heatsoak.tables.energy_meters import Counter, Gauge, Joules, Meter, NoEnergy
from heatsoak.units import show, show_seconds

TOTAL = "total"
NUMBERS = ("energy", "uncertainty", "energy_above_idle", "power", "peak_power", "idle_power")
BUSY_PERCENT = 20  # a device with more load than this gives no idle baseline
_INSTANT = "power_instant"  # the quantity that fills the holes of a buffer of power samples
_MOST_EXCESS = 0.02  # how far a gauge and its counter may differ beyond what timing explains
_TIMED = 0.9  # work per joule needs timed steps for at least this share of the phase
_SCOPES: dict[Part, str] = {
    "node": "the whole node",
    "platform": "the CPU and any other parts that the board's maker includes",
    "module": "a module's CPU, GPU and memory",
    "cpu": "CPU packages",
    "dram": "DRAM",
    "gpu": "the whole GPU with its memory",
    "inner": "a part of another domain",
}
# A total adds the first of these sets that the host has. None holds a domain and a part of it.
_DISJOINT: tuple[tuple[Part, ...], ...] = (
    ("node",),
    ("module",),
    ("cpu", "dram", "gpu"),
    ("platform",),
)


@dataclass(frozen=True)
class DomainEnergy:
    """One domain over one phase. A number that is not known is None, with a `reason`."""

    phase: str
    start: float
    end: float
    domain: str
    """A device_id of the samples, or 'total'."""
    energy: float | None = None
    """In J, like `uncertainty` and `energy_above_idle`. Powers are in W."""
    uncertainty: float | None = None
    """From the sensor's timing. Its calibration is unknown, and comes on top."""
    energy_above_idle: float | None = None
    power: float | None = None
    peak_power: float | None = None
    idle_power: float | None = None
    in_total: bool = False
    source: str = ""
    scope: str = ""
    reason: str = ""
    """Why `energy`, or else `energy_above_idle`, is None."""
    note: str = ""


def energy(record: Record) -> list[DomainEnergy]:
    return RunEnergy(record).by_phase()


def figures(record: Record, outcome: Outcome) -> list[Figure]:
    return RunEnergy(record).figures(outcome)


def of_card(record: Record, outcome: Outcome) -> DomainEnergy | None:
    """For a die or a partition, which has no power of its own: that of its whole card."""
    facts = record.facts_of(outcome.device_id)
    if not (facts.shares_power and outcome.window):
        return None
    return RunEnergy(record).of_domain(str(facts.power_domain), outcome.window)


def beyond(record: Record, outcome: Outcome) -> str:
    """For the end of a GPU's power in words: what else its sensor covers."""
    facts = record.facts_of(outcome.device_id)
    if facts.shares_power:
        return " for its whole card"
    return " with its CPU" if facts.power_domain not in (None, outcome.device_id) else ""


def per_joule(rate: str) -> str:
    """The name of the metric that holds this rate's work per joule."""
    return "bytes_per_joule" if rate == "bandwidth" else f"{rate}_per_joule"


def rate_unit(record: Record, rate: str) -> str:
    declared = record.declaration.metrics.get(rate)
    return declared.unit if declared else "1/s"


class RunEnergy:
    """The power domains of one record."""

    def __init__(self, record: Record) -> None:
        grouped: dict[tuple[str, str], dict[int, Channel]] = defaultdict(dict)
        for index, channel in enumerate(record.trace.channels):
            if channel.part or channel.quantity == _INSTANT:
                grouped[channel.sensor, channel.device_id][index] = channel
        samples = unpack(record.trace.samples)
        self._record = record
        self._domains = [_Domain(record, each, samples) for each in grouped.values()]
        sets = ([x for part in parts for x in self._of_part(part)] for parts in _DISJOINT)
        for domain in next(filter(None, sets), list[_Domain]()):
            domain.in_total = True

    def by_phase(self) -> list[DomainEnergy]:
        """A row for each phase and domain, and for each phase a total with no overlap."""
        rows = []
        for phase in self._record.phases:
            if phase.end > phase.start:
                rows += [*(domain.row(phase) for domain in self._domains), self.total(phase)]
        return rows

    def figures(self, outcome: Outcome) -> list[Figure]:
        """Power, energy and work per joule of an outcome's device, or else of the whole host."""
        if (window := outcome.window) is None:
            return []
        device_id = outcome.device_id
        sensed = sensed_device(self._record.facts, device_id)
        is_slice = sensed != device_id
        facts = self._record.facts_of(sensed)
        domain = facts.power_domain or sensed
        if not device_id:
            row = self.total(window)
        elif device_id == "cpu":
            row = add_up(window, [each.row(window) for each in self._of_part("cpu")])
        elif facts.shares_power:
            reason = "it shares one power sensor with the other dies or partitions of its card"
            row = replace(add_up(window, []), reason=f"{reason}; the energy table has the card")
        else:
            row = self.of_domain(domain, window)
        if row.energy is None and not row.reason:
            row = replace(row, reason=self._why_unmeasured(device_id))
        if is_slice:
            row = replace(row, scope=f"the whole of {sensed}, which this MIG slice shares")

        note = row.reason
        if row.energy and row.uncertainty is not None:
            share = f"±{100 * row.uncertainty / row.energy:.2g}%"
            note = "; ".join(filter(None, [row.source, row.scope, share, row.note]))
        above = row.reason or f"{note}; idle at {show(row.idle_power or 0, 'W')}"
        # A load that lasts a set time may take less energy just because it did less work.
        better: Better | None = None if outcome.work or outcome.device or outcome.pairs else "lower"
        found = [
            Figure("power", row.power, "W", None, note),
            Figure("energy", row.energy, "J", better, note),
            Figure("peak_power", row.peak_power, "W", None, note),
            Figure("energy_above_idle", row.energy_above_idle, "J", better, above),
        ]
        scored = [each for each in outcome.batches if each.phase == window.name]
        steps = sum(sum(each.steps) for each in scored)
        timed_s, obstacle = sum(sum(each.elapsed_s) for each in scored), ""
        if is_slice:
            obstacle = "a MIG slice has no sensor of its own"
        elif device_id == "cpu" and self._shares_cpus(outcome, window):
            obstacle = "other NUMA nodes were loaded too, and the energy is that of all CPUs"
        elif domain != sensed and row.energy and self._cpu_loads(window):
            obstacle = "the CPU was loaded too, and the energy is that of the whole module"
        elif row.energy and timed_s < _TIMED * (window.end - window.start):
            share = f"{1 - _TIMED:.0%}"
            obstacle = f"untimed steps, such as preparation, took over {share} of the phase"
        for rate, work in outcome.work.items():
            if steps or obstacle:
                value = work * steps / row.energy if row.energy and not obstacle else None
                unit = rate_unit(self._record, rate).removesuffix("/s") + "/J"
                found.append(Figure(per_joule(rate), value, unit, "higher", obstacle or note))
        return found

    def of_domain(self, name: str, phase: Phase) -> DomainEnergy:
        return add_up(phase, [each.row(phase) for each in self._domains if each.name == name])

    def contradicted(self, phase: Phase) -> list[DomainEnergy]:
        """The rows whose energy is from a gauge with which the domain's counter disagrees."""
        return [each.row(phase) for each in self._domains if each.is_contradicted(phase)]

    def counted_parts(self) -> list[str]:
        """The part that each domain of the total covers."""
        return [each.part for each in self._domains if each.in_total]

    def _cpu_loads(self, window: Phase) -> list[Outcome]:
        return [
            each
            for each in self._record.outcomes
            if each.device_id == "cpu"
            and each.window is not None
            and each.window.start < window.end
            and window.start < each.window.end
        ]

    def _shares_cpus(self, outcome: Outcome, window: Phase) -> bool:
        return any(
            other.member == outcome.member
            and other.columns.get("numa") != outcome.columns.get("numa")
            for other in self._cpu_loads(window)
        )

    def _of_part(self, part: Part) -> list["_Domain"]:
        """A part's readable domains. CPU sensors duplicate each other, so only the first counts."""
        readable = [each for each in self._domains if each.part == part and each.readable]
        return [each for each in readable if part == "gpu" or each.sensor == readable[0].sensor]

    def _why_unmeasured(self, device_id: str) -> str:
        for each in self._domains:
            if not each.readable and device_id in ("", each.name, each.part):
                return f"no power sensor can be read ({each.meters[0].channel.reason})"
        return f"no power sensor {'of its own ' if device_id else ''}was sampled"

    def total(self, phase: Phase) -> DomainEnergy:
        counted = [each for each in self._domains if each.in_total]
        total = add_up(phase, [each.row(phase) for each in counted])
        if not counted:
            return replace(total, reason=self._why_unmeasured(""))
        scope = " + ".join(each.name for each in counted)
        if lacking := [x.name for x in self._domains if not x.readable and _lacks(counted, x)]:
            scope += f" (not measured: {', '.join(dict.fromkeys(lacking))})"
        return replace(total, scope=scope)


class _Domain:
    def __init__(self, record: Record, channels: dict[int, Channel], samples: Readings) -> None:
        self._trace, self._facts, self._channels = record.trace, record.facts, channels
        first = next(iter(channels.values()))
        self.name, self.part, self.sensor = first.device_id, first.part, first.sensor
        self.in_total = False
        self.meters = self._meters(samples)
        self._rows: dict[Phase, DomainEnergy] = {}
        self._check = cache(self._against_counter)
        self.readable = any(each.was_read or not each.channel.reason for each in self.meters)

    def _meters(self, samples: Readings) -> list[Meter]:
        """The finest first. On a tie the counter wins, since it misses nothing between readings."""
        found = []
        for index, each in self._channels.items():
            (own,) = (samples["channel"] == index).nonzero()
            found.append((each, samples["t"][own], samples["value"][own]))
        instant = next((Gauge(*each) for each in found if each[0].quantity == _INSTANT), None)
        meters: list[Meter] = [instant] if instant else []
        for channel, t, values in found:
            if channel.kind == "counter":
                meters.append(Counter(channel, t, values))
            elif channel.quantity != _INSTANT:
                # An overview's readings are means that reach beyond a hole, so they fill none.
                meters.append(Gauge(channel, t, values, None if channel.thinned_s else instant))
        return sorted(meters, key=lambda meter: (meter.step_s, isinstance(meter, Gauge)))

    def row(self, phase: Phase) -> DomainEnergy:
        if not (row := self._rows.get(phase)):
            row = self._rows[phase] = self._measure(phase)
        return row

    def is_contradicted(self, phase: Phase) -> bool:
        row = self.row(phase)
        gauges = (x for x in self.meters if isinstance(x, Gauge) and x.channel.source == row.source)
        return row.energy is not None and any(self._check(x)[1] > _MOST_EXCESS for x in gauges)

    def _measure(self, phase: Phase) -> DomainEnergy:
        span = phase.name, phase.start, phase.end
        row = partial(
            DomainEnergy, *span, self.name, in_total=self.in_total, scope=_SCOPES[self.part]
        )
        reasons = []
        for meter in self.meters:
            try:
                joules = meter.joules(phase.start, phase.end)
            except NoEnergy as why:
                reasons.append((not meter.was_read, str(why)))
                continue
            check, off = self._check(meter) if isinstance(meter, Gauge) else ("", 0.0)
            span_s, (idle_w, reason) = phase.end - phase.start, self._idle
            peak_w, notes = self._peak_w(phase, meter, joules), [check] if check else []
            if joules.bridged_s:
                notes.append(f"instant power fills {show_seconds(joules.bridged_s)} of gaps")
            if peak_w is None:
                notes.append("no peak power: the readings are too few, or have a gap")
            return row(
                energy=joules.value,
                uncertainty=joules.uncertainty + off * joules.value,
                energy_above_idle=None if idle_w is None else joules.value - idle_w * span_s,
                power=joules.value / span_s,
                peak_power=None if peak_w is None else max(peak_w, joules.value / span_s),
                idle_power=idle_w,
                source=meter.channel.source,
                reason=reason,
                note="; ".join(notes),
            )
        _, reason = min(reasons, key=lambda each: each[0])
        error = f"; {self._trace.error}" if self._trace.error and self.readable else ""
        return row(source=self.meters[0].channel.source, reason=reason + error)

    def _peak_w(self, phase: Phase, used: Meter, joules: Joules) -> float | None:
        """From the meter that shows peaks best. A slower counter is no substitute for it."""
        read = [each for each in self.meters if len(each.read_at)]
        for place, meter in enumerate(sorted(read, key=lambda each: each.peak_s)):
            if place == 0 or isinstance(meter, Gauge):
                with suppress(NoEnergy):
                    own = joules if meter is used else meter.joules(phase.start, phase.end)
                    if own.peak_w is not None:
                        return own.peak_w
        return None

    def _against_counter(self, gauge: Gauge) -> tuple[str, float]:
        """How well they agree, and the share of their difference that timing cannot explain."""
        for counter in (each for each in self.meters if isinstance(each, Counter) and len(gauge.t)):
            t, values = counter.t, counter.values
            covered = np.clip(t, gauge.t[0], gauge.t[-1])
            both = np.flatnonzero(abs(covered - t) <= counter.channel.update_s)
            if len(both) < 2 or np.diff(values[both]).min() < 0:
                continue
            with suppress(NoEnergy):
                first, last = both[0], both[-1]
                integral = gauge.joules(covered.item(first), covered.item(last))
                share = (covered[last] - covered[first]) / (t[last] - t[first])
                counted = (values[last] - values[first]) * share
                # The counter's first reading may date from the run before.
                age_s = counter.channel.update_s
                peak_w = max(integral.peak_w or 0, gauge.highest_w(t[first] - age_s, t[last]))
                slack = integral.uncertainty + peak_w * age_s
                if slack < integral.value / 2:
                    off = (counted - integral.value) / integral.value
                    excess = max(0.0, float(abs(off) - slack / integral.value))
                    verdict = "DISAGREES" if excess > _MOST_EXCESS else "agrees"
                    return f"the energy counter {verdict} ({off:+.1%})", excess
        return "not checked against an energy counter", 0.0

    def _domain_of(self, device_id: str) -> str:
        return Facts.of(self._facts, device_id).power_domain or device_id

    @cached_property
    def _idle(self) -> tuple[float | None, str]:
        if not len(idle := unpack(self._trace.idle)):
            return None, "no idle baseline: none was taken"
        loaded = self.name if self.part == "gpu" else "cpu" if self.part in ("cpu", "dram") else ""
        for index, each in enumerate(self._trace.channels):
            if each.quantity == "utilization" and loaded in ("", self._domain_of(each.device_id)):
                load = idle["value"][idle["channel"] == index]
                if len(load := load[np.isfinite(load)]) and load.mean() > BUSY_PERCENT:
                    return None, f"no idle baseline: {each.device_id} was busy when it was taken"
        for meter in self._meters(idle):
            if len(t := meter.read_at):
                with suppress(NoEnergy):
                    return meter.joules(t.item(0), t.item(-1)).value / float(t[-1] - t[0]), ""
        return None, "no idle baseline: it was too short for this sensor and interval"


def _lacks(counted: Sequence[_Domain], unread: _Domain) -> bool:
    """Whether a total of the counted domains leaves out one that could not be read."""
    first = counted[0]
    if first.part == "module":
        in_module = any(each.name == module_of(unread.name) for each in counted)
        return unread.sensor == first.sensor and unread.part in ("module", "gpu") and not in_module
    if first.part == "node":
        return False
    if unread.part in ("cpu", "dram"):  # unless another sensor has measured it
        return all(each.sensor == unread.sensor for each in counted if each.part == unread.part)
    return unread.part == "gpu"


def add_up(phase: Phase, rows: Sequence[DomainEnergy]) -> DomainEnergy:
    if len(rows) == 1:
        return replace(rows[0], domain=TOTAL, in_total=False)

    def add(field: str) -> float | None:
        values = [getattr(row, field) for row in rows]
        return math.fsum(values) if values and None not in values else None

    def joined(field: str, among: Sequence[DomainEnergy] = rows) -> str:
        return "; ".join(dict.fromkeys(filter(None, (getattr(row, field) for row in among))))

    peaks = "; the peak is a sum of peaks that may be at different times" if rows else ""
    return DomainEnergy(
        phase.name,
        phase.start,
        phase.end,
        TOTAL,
        **{field: add(field) for field in NUMBERS},  # type: ignore[arg-type]
        source=joined("source"),
        scope=joined("scope"),
        reason=joined("reason", [row for row in rows if row.energy is None] or rows),
        note=(joined("note") + peaks).removeprefix("; "),
    )
