"""A run's power limit and clocks: set on the devices that it loads, and checked by the sensors."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from heatsoak import workloads
from heatsoak.config.models import SiteCommands
from heatsoak.devices import gpu_settings
from heatsoak.devices.gpus import has_mask
from heatsoak.devices.interface import GpuSetting
from heatsoak.host import clocks
from heatsoak.host.changes import Changes, Forbidden, Unmet
from heatsoak.host.cpus import Topology, format_list
from heatsoak.measure import harness, indirect_settings
from heatsoak.measure.indirect_settings import SiteSetting
from heatsoak.measure.messages import LanePlan, LaneResult
from heatsoak.plan.conditions import UNITS
from heatsoak.plan.specs import Point
from heatsoak.sampling.sensors import nvidia
from heatsoak.store import readings
from heatsoak.store.outcomes import Outcome, Phase, Scalar, kind_of
from heatsoak.store.records import Record
from heatsoak.store.traces import Trace
from heatsoak.workloads.base import UserProgram

Facts = Mapping[str, Mapping[str, Scalar]]

# How far a sampled mean may be from its setting. A CPU's clocks lie 100 MHz apart.
_TOLERANCE = {"power_limit": 0.002, "gpu_clock": 0.02, "cpu_clock": 0.03}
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


@dataclass
class Settings:
    """Those of one run. They hold until `changes` is closed."""

    point: Point
    facts: Facts
    changes: Changes
    topology: Topology = field(default_factory=Topology)
    _gpus: list[str] = field(default_factory=list)
    _cpus: list[int] = field(default_factory=list)
    _slurm_flags: list[str] = field(default_factory=list)
    _setters: dict[str, str] = field(default_factory=dict)
    """By condition, who set it."""
    _problem: str = ""
    _made_at: float = 0.0

    @property
    def _wanted(self) -> dict[str, float]:
        return self.point.conditions.settings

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
                    else:
                        self._set_gpus(key, lanes)
            if self._slurm_flags:
                with self._explaining(next(x for x, by in self._setters.items() if by == "Slurm")):
                    self.changes.enter_context(indirect_settings.slurm_step(self._slurm_flags))
        except Unmet as error:
            self._problem = str(error)
            raise
        self._made_at = time.monotonic()

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        try:
            yield
        except Unmet as error:
            advice = f"Ask the administrator {_ASK[key]}. Name such a command in `site_commands`"
            if not isinstance(error, Forbidden):
                advice = "Choose another value, or ask the administrator why this one is refused"
            asked = _shown(key, self._wanted[key])
            raise Unmet(f"{key} {asked} was not set: {error}. {advice}") from error

    def _set_gpus(self, key: str, lanes: list[LaneResult]) -> None:
        facts = self.facts
        self._gpus = self._gpus or _loaded_gpus(self.point, lanes, facts)
        make = gpu_settings.power_limit if key == "power_limit" else gpu_settings.clock
        value = _in_own_unit(key, self._wanted[key])
        found = [
            make(str(facts[x]["vendor"]), x, str(facts[x].get("pci_address"))) for x in self._gpus
        ]
        for setting in found:
            with suppress(Forbidden):  # it does not say what it takes
                setting.check(value)
        for setting in found:
            try:
                self.changes.make(setting, value)
            except Forbidden:
                # Slurm sets all of a job's GPUs, and no power limit.
                can_ask_slurm = key == "gpu_clock" and set(self._gpus) == _gpus_among(facts)
                device = {"uuid": setting.uuid, "pci_address": setting.pci_address}
                if self._ask_site(key, str(setting), device, setting):
                    continue
                if can_ask_slurm and self._ask_slurm(key, f"--gpu-freq={value:g}"):
                    return
                raise

    def _set_cpus(self) -> None:
        khz = round(self._wanted["cpu_clock"] / 1e3)
        try:
            clocks.lock(self.changes, self.topology, self._cpus, khz)
        except Forbidden:
            cpus = format_list(clocks.with_siblings(self.topology, self._cpus))
            mask = sum(
                1 << cpu for cpu in self._cpus
            )  # Slurm sets the CPUs that a step is bound to
            if not (
                self._ask_site("cpu_clock", f"the clock of CPUs {cpus}", {"cpus": cpus})
                or self._ask_slurm(
                    "cpu_clock", f"--cpu-freq={khz}", f"--cpu-bind=mask_cpu:{mask:#x}"
                )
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
            value = _in_own_unit(key, self._wanted[key])
            self._setters[key] = "the site's command"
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
                devices = [outcome.device_id] if outcome.device_id in self._gpus else self._gpus
            quantity = "power_limit" if key == "power_limit" else "clock"
            means = _sampled(trace, devices, quantity, window)
            asked = f"{key} {_shown(key, wanted)}"
            if not means:
                return f"{asked} is not confirmed, since no sensor read it during the run"
            device = max(means, key=lambda each: abs(means[each] - wanted))
            if abs(means[device] / wanted - 1) > _TOLERANCE[key]:
                found = f"{device} had {_shown(key, round(means[device]))}"
                return f"{asked} did not take effect: {found}. {_OVERRIDDEN[key]}"
            outcome.details[f"sampled_{key}"] = means[device]
        return ""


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
    """Watts or MHz."""
    return value / 1e6 if UNITS[key] == "Hz" else value


def _shown(key: str, value: float) -> str:
    return f"{_in_own_unit(key, value):.5g} {'MHz' if UNITS[key] == 'Hz' else 'W'}"


def _gpus_among(facts: Facts) -> set[str]:
    return {name for name, each in facts.items() if each.get("kind") == "gpu" and "model" in each}


def _loaded_gpus(point: Point, lanes: list[LaneResult], facts: Facts) -> list[str]:
    gpus = {lane.outcome.device_id for lane in lanes if lane.outcome.on_gpu}
    gpus.update(*(lane.peers for lane in lanes), _seen_by_processes(point, facts))
    if not gpus:
        raise Unmet("the run loads no GPU")
    for gpu in gpus:
        if gpu not in facts:
            raise Unmet(f"no sensor reads {gpu}")
        if facts[gpu].get("parent") or facts[gpu].get("mig"):
            raise Unmet(f"{gpu} is shared through MIG")
    return sorted(gpus)


def _seen_by_processes(point: Point, facts: Facts) -> Iterator[str]:
    """Ranks and programs may load any GPU that they see. A program's `env` may hide some."""
    workload = workloads.thaw(point.workload)
    for member in getattr(workload, "members", [workload]):
        is_program, device = isinstance(member, UserProgram), str(member.params().get("device"))
        if is_program or (member.node_span() and kind_of(device) == "gpu"):
            own = point.conditions.variables() | (member.environment if is_program else {})
            if not has_mask(own):
                yield from _gpus_among(facts)
            elif "CUDA_VISIBLE_DEVICES" in own and (seen := nvidia.visible(os.environ | own)):
                yield from seen
            else:
                raise Unmet("its `env` does not say clearly which GPUs it uses")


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
