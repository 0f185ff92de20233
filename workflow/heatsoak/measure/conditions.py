"""A run's power limit and clocks: set on the devices that it loads, and checked by the sensors."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

import numpy as np

from heatsoak.config.models import SiteCommands
from heatsoak.devices import gpu_settings, vendors
from heatsoak.devices.interface import GpuSetting
from heatsoak.host import clocks
from heatsoak.host.changes import Changes, Forbidden, Unmet
from heatsoak.host.cpus import Topology, format_list
from heatsoak.measure import condition_gpus, harness, indirect_settings
from heatsoak.measure.indirect_settings import SiteSetting
from heatsoak.measure.messages import LanePlan, LaneResult
from heatsoak.plan.conditions import UNITS
from heatsoak.plan.specs import Point
from heatsoak.store import readings
from heatsoak.store.facts import Facts, HostFacts
from heatsoak.store.outcomes import Outcome, Phase
from heatsoak.store.records import Record
from heatsoak.store.traces import Trace

# How far a sampled mean may be from its setting. A CPU's clocks lie 100 MHz apart.
_TOLERANCE = {"power_limit": 0.002, "gpu_clock": 0.02, "cpu_clock": 0.02}
# An NVIDIA GPU's clocks lie 15 MHz apart, and it never runs above a lock.
_ABOVE_NVIDIA_LOCK = 0.003
_BUSY_PERCENT = 50
_ASK = {
    "power_limit": "for root, or for a command that sets power limits",
    "gpu_clock": "for root, to enable Slurm's --gpu-freq, or for a command that locks clocks",
    "cpu_clock": "for write access to cpufreq, to enable Slurm's --cpu-freq, or for a command "
    "that sets clocks",
}
_OVERRIDDEN = {
    "power_limit": "Ask the administrator what else limits its power, such as the BMC",
    "gpu_clock": "Power or heat may have held it down, so try a lower clock. Otherwise ask the "
    "administrator whether clocks can be locked, or Slurm's --gpu-freq is enabled",
    "cpu_clock": "Power or heat may have held it down, so try a lower clock. Otherwise ask the "
    "administrator whether cpufreq controls the clock, or Slurm's --cpu-freq is enabled",
}
_EXCEEDED = {
    "power_limit": "Ask the administrator what else sets its power limit",
    "gpu_clock": "Ask the administrator whether clocks can be locked, or Slurm's --gpu-freq is "
    "enabled",
    "cpu_clock": "Turbo may raise a CPU's highest listed clock, so try a lower one. Otherwise ask "
    "the administrator whether cpufreq controls the clock, or Slurm's --cpu-freq is enabled",
}
_Setting = TypeVar("_Setting", bound=GpuSetting)


class _Irreversible(Unmet):
    """The old setting could not be restored after the change. The message says what to do."""


@dataclass
class Settings:
    """Those of one run. They hold until `changes` is closed."""

    point: Point
    facts: HostFacts
    changes: Changes
    topology: Topology = field(default_factory=Topology)
    _gpus: dict[str, dict[str, str]] = field(default_factory=dict)
    """By condition and loaded GPU, the GPU that has its setting."""
    _cpus: list[int] = field(default_factory=list)
    _slurm_flags: list[str] = field(default_factory=list)
    _setters: dict[str, str] = field(default_factory=dict)
    """By condition, who set it."""
    _problem: str = ""
    _made_at: float = 0.0

    @property
    def _wanted(self) -> dict[str, float]:
        return self.point.conditions.settings

    def _value(self, key: str) -> float:
        return _in_own_unit(key, self._wanted[key])

    def apply(self, plan: LanePlan) -> None:
        """Called once the worker has said which devices the run loads."""
        if self._setters or not self._wanted:  # a profiler executes the workload several times
            return
        lanes = list(chain(*plan.rounds))
        self._cpus = sorted({cpu for lane in lanes for cpu in lane.cpus or self.topology.allowed})
        try:
            for key in self._wanted:
                with self._explaining(key):
                    self._setters[key] = "directly"
                    if key == "cpu_clock":
                        self._set_cpus()
                    elif key == "gpu_clock":
                        self._set_gpu_clocks(lanes)
                    else:
                        self._set_power_limits(lanes)
            if self._slurm_flags:
                with self._explaining(next(x for x, by in self._setters.items() if by == "Slurm")):
                    self.changes.enter_context(indirect_settings.slurm_step(self._slurm_flags))
        except Unmet as error:
            self._problem = str(error)
            raise
        self._made_at = time.monotonic()

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        failure = f"{key} {_shown(key, self._wanted[key])} was not set"
        try:
            yield
        except _Irreversible as error:
            raise Unmet(f"{failure}: {error}") from error
        except Unmet as error:
            advice = f"Ask the administrator {_ASK[key]}. Name such a command in `site_commands`"
            if not isinstance(error, Forbidden):
                advice = "Choose another value, or ask the administrator why this one is refused"
            raise Unmet(f"{failure}: {error}. {advice}") from error

    def _set_power_limits(self, lanes: list[LaneResult]) -> None:
        key, facts = "power_limit", self.facts
        loaded = condition_gpus.loaded(self.point, lanes, facts)
        self._gpus[key] = {x: condition_gpus.with_power_limit(x, facts) for x in loaded}
        for setting in self._checked(key, gpu_settings.power_limit):
            try:
                self.changes.make(setting, self._value(key))
            except Forbidden:
                if not self._ask_site(key, str(setting), _placeholders(setting), setting):
                    raise

    def _set_gpu_clocks(self, lanes: list[LaneResult]) -> None:
        key, loaded = "gpu_clock", condition_gpus.loaded(self.point, lanes, self.facts)
        self._gpus[key] = {x: x for x in loaded}
        found = self._checked(key, gpu_settings.clock)
        # The site's commands come first, since only they can put a site's own lock back.
        if all(self._ask_site(key, str(x), _placeholders(x), x) for x in found):
            return
        for setting in found:
            with suppress(Forbidden):  # it does not say
                if setting.is_locked():
                    raise _Irreversible(
                        f"{setting} is already locked, and the run would undo that. Ask the "
                        "administrator to unlock it, or for `site_commands` that restore the lock"
                    )
        try:
            for setting in found:
                self.changes.make(setting, self._value(key))
        except Forbidden:
            # Slurm sets all of a job's GPUs. Versions 23.02 to 25.11 need a memory clock too.
            flag = f"--gpu-freq={self._value(key):g},memory=high"
            if not (set(loaded) == condition_gpus.among(self.facts) and self._ask_slurm(key, flag)):
                raise

    def _checked(self, key: str, make: Callable[[str, str, str], _Setting]) -> list[_Setting]:
        """The setting of each GPU. No GPU is changed unless all take the value."""
        gpus = {x: Facts.of(self.facts, x) for x in self._gpus[key].values()}
        found = [make(str(own.vendor), x, str(own.pci_address)) for x, own in gpus.items()]
        for setting in found:
            with suppress(Forbidden):  # it does not say what it takes
                setting.check(self._value(key))
        return found

    def _set_cpus(self) -> None:
        if any(x.params().get("cpu_clocks") == "fixed" for x in condition_gpus.members(self.point)):
            # While turbo is off, cpufreq shows a lower limit than the one to restore.
            raise _Irreversible("it cannot be used with `cpu_clocks: fixed`. Remove one of them")
        khz = round(self._wanted["cpu_clock"] / 1e3)
        try:
            clocks.lock(self.changes, self.topology, self._cpus, khz)
        except Forbidden:
            threads = clocks.with_siblings(self.topology, self._cpus)
            cpus = format_list(threads)
            # Slurm sets the CPUs that a step is bound to. For a single value it uses the userspace
            # governor, which intel_pstate and amd-pstate lack by default.
            mask = sum(1 << cpu for cpu in threads if cpu in self.topology.allowed)
            flags = f"--cpu-freq={khz}-{khz}:Performance", f"--cpu-bind=mask_cpu:{mask:#x}"
            if not (
                self._ask_site("cpu_clock", f"the clock of CPUs {cpus}", {"cpus": cpus})
                or self._ask_slurm("cpu_clock", *flags)
            ):
                raise

    def _ask_site(
        self,
        key: str,
        name: str,
        device: Mapping[str, str],
        direct: GpuSetting | None = None,
    ) -> bool:
        if command := getattr(self.point.conditions.site_commands or SiteCommands(), key):
            value, self._setters[key] = self._value(key), "the site's command"
            self.changes.make(SiteSetting(name, command, device, value, direct), value)
        return bool(command)

    def _ask_slurm(self, key: str, *flags: str) -> bool:
        if possible := indirect_settings.in_slurm_job():
            self._setters[key] = "Slurm"
            self._slurm_flags += flags
        return possible

    def conclude(self, record: Record) -> None:
        """Fail each result whose settings were not made, or did not hold while it was measured."""
        for outcome in record.outcomes if self._wanted else ():
            own = (outcome.limited_by or "").split()
            outcome.limited_by = " ".join([*own, *self._wanted])
            if self._problem and outcome.reason == self._problem:
                _fail(outcome, self._problem)
            elif outcome.status == "ok":
                outcome.details["set_by"] = ", ".join(dict.fromkeys(self._setters.values()))
                if problem := self._contradiction(outcome, record.trace):
                    _fail(outcome, problem)

    def _contradiction(self, outcome: Outcome, trace: Trace) -> str:
        # A node that follows another has no window of its own.
        window = outcome.window or Phase("", self._made_at - trace.origin, math.inf)
        for key, wanted in self._wanted.items():
            if key == "cpu_clock":
                devices = [f"cpu:{cpu}" for cpu in self._cpus]
            else:  # a result of the CPU or the node was measured under the settings of all GPUs
                gpus, own = self._gpus.get(key, {}), outcome.device_id
                devices = [gpus[own]] if own in gpus else list(gpus.values())
            quantity = "power_limit" if key == "power_limit" else "clock"
            means = _sampled(trace, devices, quantity, window)
            asked = f"{key} {_shown(key, wanted)}"
            if not means:
                return f"{asked} is not confirmed, since no sensor read it during the run"
            furthest_first = sorted(means.items(), key=lambda each: -abs(each[1] - wanted))
            for device, mean in furthest_first:
                if not -_TOLERANCE[key] <= mean / wanted - 1 <= self._most_above(key, device):
                    found = f"{device} had {_shown(key, round(mean))}"
                    advice = (_EXCEEDED if mean > wanted else _OVERRIDDEN)[key]
                    return f"{asked} did not take effect: {found}. {advice}"
            outcome.details[f"sampled_{key}"] = furthest_first[0][1]
        return ""

    def _most_above(self, key: str, device: str) -> float:
        if key == "gpu_clock" and Facts.of(self.facts, device).vendor != vendors.AMD.name:
            return _ABOVE_NVIDIA_LOCK
        return _TOLERANCE[key]


def hold_for_all(record: Record, checked: Outcome, gather: Callable[[str], list[str]]) -> None:
    """For nodes that measure each other: no result counts unless every node's settings held.

    A node whose results come from another has its own readings in `checked`.
    """
    unmet = (f"on {record.host}: {x.reason}" for x in record.outcomes if x.unmet_condition)
    reason = next(filter(None, gather(next(unmet, ""))), "")
    for outcome in record.outcomes:
        outcome.details |= checked.details
        if reason and outcome.status == "ok":
            _fail(outcome, reason)


def _fail(outcome: Outcome, reason: str) -> None:
    harness.fail(outcome, Unmet(reason), optional=False)
    outcome.parts = []


def _in_own_unit(key: str, value: float) -> float:
    """Watts or MHz, rounded to the milliwatts and kHz that drivers count."""
    return round(value / 1e6 if UNITS[key] == "Hz" else value, 3)


def _placeholders(setting: GpuSetting) -> dict[str, str]:
    return {"uuid": setting.uuid, "pci_address": setting.pci_address}


def _shown(key: str, value: float) -> str:
    return f"{_in_own_unit(key, value):.5g} {'MHz' if UNITS[key] == 'Hz' else 'W'}"


def _sampled(trace: Trace, devices: list[str], quantity: str, window: Phase) -> dict[str, float]:
    """Each device's mean over the window. An idle clock may drop, so only busy readings count,
    unless there are none. Empty if a device was not read."""
    samples = readings.unpack(trace.samples)
    samples = samples[~np.isnan(samples["value"])]
    numbers = {(each.device_id, each.quantity): n for n, each in enumerate(trace.channels)}
    busy, every = {}, {}
    for device in devices:
        own, load = (
            samples[samples["channel"] == numbers.get((device, name), len(trace.channels))]
            for name in (quantity, "utilization")
        )
        # A short run may have only the reading that follows it, which is still under its settings.
        later = own[own["t"] >= window.start]
        inside = later[later["t"] <= window.end]
        if not len(own := inside if len(inside) else later[:1]):
            return {}
        every[device] = float(own["value"].mean())
        if quantity == "clock" and len(load):
            loaded = own[np.interp(own["t"], load["t"], load["value"]) >= _BUSY_PERCENT]
            if len(loaded):
                busy[device] = float(loaded["value"].mean())
    return busy or every
