"""Findings for failed and missing runs, on the devices that they should have measured."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import multimode
from typing import NamedTuple

import pandas as pd

from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables, asked, detail
from heatsoak.verdicts.accept import unproven
from heatsoak.verdicts.accept.findings import Device, Finding, Verdict
from heatsoak.verdicts.results import with_ids


class _Run(NamedTuple):
    host: str
    device_id: str
    device: str
    kind: str
    named: bool
    """Whether the run reached a device and recorded its id."""
    model: str
    target: str
    case: str
    point: str
    repeat: int
    label: str
    status: str
    reason: str
    at_fault: bool
    wrong_values: int
    disturbed: bool
    unmet_condition: bool
    """A setting that it asked for did not hold, which says nothing of the device."""


def find(tables: Tables) -> Iterator[Finding]:
    runs = tables.runs.assign(named=~tables.runs["device_id"].isin(["", "node"]))
    runs = runs.assign(unmet_condition=_unmet(runs), disturbed=tables.disturbed)
    runs = with_ids(runs[runs["tests_hardware"]]).reindex(columns=_Run._fields)
    if (unfinished := runs[runs["status"] != "ok"]).empty:
        return
    failed_before = _failed_before(tables)
    expected, doubtful = _ExpectedDevices(runs), unproven.doubtful(tables)
    for run in map(_Run._make, display.tuples(unfinished, _Run._fields)):
        if run.status == "skipped" and not expected.kinds(run):
            continue  # an optional experiment that no node of the target could run
        failed = run.status == "failed"
        # Heat and a missing GPU are faults that no load's code can cause.
        by_load = float(run.wrong_values) > 0 or not run.at_fault
        doubted = failed and by_load and (run.host, run.device_id, run.case) in doubtful
        again = not doubted and (
            (run.host, run.device_id, run.point) in failed_before
            and expected.could_be_made(run)
            and not (run.disturbed or run.unmet_condition)
        )
        at_fault = (run.at_fault and not doubted) or again
        verdict = Verdict.FAIL if failed and at_fault else Verdict.NOT_MEASURED
        reason = display.one_line(run.reason, 300)
        own = [(run.device_id, int(verdict is not Verdict.FAIL))]
        for device_id, count in own if run.named else expected.missed(run):
            yield Finding(
                Device(run.host, device_id),
                verdict,
                f"it failed again on retest: {reason}" if failed and again else reason,
                label=run.label or "a run",
                points=(run.point,),
                missing=count,
                # A run that fails everywhere points to the config or the software.
                software=run.unmet_condition
                or doubted
                or (failed and not expected.could_be_made(run)),
            )


def lost_gpus(tables: Tables) -> Iterator[Finding]:
    """They do not fail, since someone may have taken them out."""
    for gpu in tables.lost_gpus:
        reason = (
            f"a GPU is gone: the host had {display.plural(gpu.had, 'GPU')} in {gpu.record}, and "
            f"now shows {gpu.has}. If this is on purpose, give `campaign` a new name"
        )
        device = Device(gpu.host, gpu.id)
        yield Finding(device, Verdict.NOT_MEASURED, reason, missing=1, software=True)


def _unmet(runs: pd.DataFrame) -> "pd.Series[bool]":
    return detail(runs, Outcome.unmet_condition).notna()


def _failed_before(tables: Tables) -> set[tuple[str, str, str]]:
    """The host, GPU and point of each earlier attempt that failed. Programs do not count."""
    if (attempts := tables.attempts).empty:
        return set()
    stepped = tables.stepped_workloads
    on_gpu = (attempts["kind"] == "gpu") & (attempts["device_id"] != "")
    failed = on_gpu & (attempts["status"] == "failed") & attempts["workload"].isin(stepped)
    return set(display.tuples(attempts[failed & ~_unmet(attempts)], [*DEVICE, "point"]))


class _ExpectedDevices:
    """Which devices a run would have measured, as the other runs show."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self._gpus: dict[str, set[str]] = defaultdict(set)
        self._kinds: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._present: dict[tuple[str, int], set[str]] = defaultdict(set)
        reached = runs[runs["named"] | (runs["status"] == "ok")]
        for run in map(_Run._make, display.tuples(reached, _Run._fields)):
            self._present[run.point, run.repeat].add(run.device_id)
            if run.kind == "gpu":
                self._gpus[run.host].add(run.device_id)
            if run.status == "ok":
                self._kinds[run.target, asked(run.case)].add(run.kind)
        made = runs[runs["status"] == "ok"]
        self._models = set(display.tuples(made, ["case", "model"]))
        selectors = set(display.tuples(made, ["target", "case", "device"]))
        self._selectors = {(target, asked(case), device) for target, case, device in selectors}
        counts = defaultdict(list)
        for host, target in set(display.tuples(reached, ["host", "target"])):
            counts[target].append(len(self._gpus[host]))
        self._usual = {target: max(multimode(each)) for target, each in counts.items()}

    def kinds(self, run: _Run) -> set[str]:
        """The kinds of device on which the same work succeeded in the run's target."""
        return self._kinds[run.target, asked(run.case)]

    def could_be_made(self, run: _Run) -> bool:
        """Whether the run succeeded on another device of this model, or in another repeat."""
        if run.named:
            return (run.case, run.model) in self._models
        if run.kind != "node":
            return (run.target, asked(run.case), run.device) in self._selectors
        return bool(self.kinds(run))

    def missed(self, run: _Run) -> Iterator[tuple[str, int]]:
        """For a run that names no device: the id and count of each device that it missed.

        The id is empty for GPUs that no run has ever reached.
        """
        known = self._gpus[run.host]
        for kind in [run.kind] if run.kind != "node" else sorted(self.kinds(run) or ["node"]):
            if kind != "gpu":
                yield kind, 1
            elif absent := known - self._present[run.point, run.repeat]:
                yield from ((device_id, 1) for device_id in sorted(absent))
            else:
                yield "", max(1, self._usual.get(run.target, 0) - len(known))
