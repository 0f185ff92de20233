"""One node's verdicts as a list of checks, and the answer to whether the node is sound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from heatsoak.devices.reach import Reach
from heatsoak.store.declaration import Declaration
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import Tables, detail, fact
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.accept.verdicts import DeviceVerdict, Verdicts

WRONG_VALUES = "wrong_values"
_NO_YARDSTICK = "it has neither peers nor a known peak"


class Answer(StrEnum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class Item(NamedTuple):
    """One thing that was checked on one device."""

    check: str
    """An experiment, or what holds for the whole device, such as `clock` or `faults`."""
    verdict: Verdict
    device: str = ""
    device_id: str = ""
    metric: str = ""
    value: float = math.nan
    limit: float = math.nan
    unit: str = ""
    reason: str = ""
    software: bool = False
    """A setting or the software is at fault, so running it again would change nothing."""


@dataclass(frozen=True)
class Checklist:
    host: str
    items: list[Item]
    gpus: frozenset[str] = frozenset()
    """The ids of those that were tested."""

    def having(self, *verdicts: Verdict) -> list[Item]:
        return [item for item in self.items if item.verdict in verdicts]

    @property
    def unsettled(self) -> list[Item]:
        """What should have been decided, and was not."""
        return self.having(Verdict.NOT_MEASURED, Verdict.INCONCLUSIVE)

    @property
    def with_speed(self) -> set[str]:
        """The ids of the devices that have a speed which was judged, and is sound."""
        passed = self.having(Verdict.PASS, Verdict.SUSPECT)
        return {item.device_id for item in passed if item.metric not in ("", WRONG_VALUES)}

    @property
    def answer(self) -> Answer:
        """Each GPU needs a speed that was judged. A CPU does not, since it has no known peak."""
        if self.having(Verdict.FAIL):
            return Answer.NO
        # Sound settings and an empty error log show nothing unless a load was judged too.
        judged = any(item.metric for item in self.having(Verdict.PASS, Verdict.SUSPECT))
        complete = self.gpus <= self.with_speed and not self.unsettled
        return Answer.YES if judged and complete else Answer.UNKNOWN


def of_campaign(tables: Tables, verdicts: Verdicts) -> Checklist | None:
    """If it tested both the speed and the memory of all the GPUs of one host."""
    runs = tables.runs[tables.runs["device"] == "gpu"]
    hosts = tables.runs["host"].unique()
    if len(hosts) != 1 or detail(runs, Outcome.memory_share).isna().all():
        return None
    if not any(_tests_speed(tables.declarations[name]) for name in runs["workload"].unique()):
        return None
    return of_host(hosts[0], tables, verdicts)


def of_host(host: str, tables: Tables, verdicts: Verdicts) -> Checklist:
    """Its items are in the order of the experiments, and then what holds for whole devices."""
    names = tables.runs.sort_values("started")["experiment"].unique()
    order = {name: place for place, name in enumerate(names)}
    found = [item for each in verdicts.in_order for item in _of_device(tables, each)]
    skipped = tables.runs[tables.runs["status"] == "skipped"].drop_duplicates("experiment")
    for name, reason in display.tuples(skipped, ["experiment", "reason"]):
        found.append(Item(name, Verdict.NOT_JUDGED, reason=reason))
    for reason in verdicts.unused_floors:
        found.append(Item("floors", Verdict.NOT_MEASURED, reason=reason, software=True))
    found += _untested(tables)
    found.sort(key=lambda item: order.get(item.check, len(order)))
    gpus = frozenset(x.device.id for x in verdicts.in_order if x.kind == "gpu" and x.device.id)
    return Checklist(host, found, gpus)


def _untested(tables: Tables) -> Iterator[Item]:
    """The parts of the host that no load reached."""
    runs, facts = tables.runs, tables.devices
    of_node = facts[facts["device_id"] == "node"].dropna(subset="value")
    reach = Reach.from_facts(dict(display.tuples(of_node, ["key", "value"])))
    on_cpu = runs[runs["kind"] == "cpu"]
    if on_cpu.empty:
        yield Item("cpus", Verdict.NOT_JUDGED, reason="not tested")
    elif reach.cpus_not_allowed:
        reason = "not tested, as this process may not use them"
        yield Item("other cpus", Verdict.NOT_JUDGED, f"cpu {reach.cpus_not_allowed}", reason=reason)
    if detail(on_cpu, Outcome.memory_share).isna().all():
        yield Item("host memory", Verdict.NOT_JUDGED, reason="not tested")
    for address in reach.gpus_without_driver.split():
        reason = "it is on the PCI bus, but it has no driver"
        yield Item("gpus", Verdict.NOT_MEASURED, address, reason=reason, software=True)
    tested = len(set(runs.loc[runs["kind"] == "gpu", "device_id"]) - {""})
    permitted, attached = reach.gpus_permitted, reach.gpus_attached
    if 0 < tested < permitted:
        reason = f"the driver shows {tested} of the {permitted} GPUs"
        if reach.gpu_masks:
            yield Item(
                "other gpus", Verdict.NOT_JUDGED, reason=f"{reason}; {reach.gpu_masks} is set"
            )
        else:
            yield Item("gpus", Verdict.NOT_MEASURED, reason=reason, software=True)
    if 0 < permitted < attached:
        reason = f"not tested, as this process may use only {permitted} of the {attached} GPUs"
        yield Item("other gpus", Verdict.NOT_JUDGED, reason=reason)
    kinds, vendors = fact(facts, Facts.kind), fact(facts, Facts.vendor)
    idle_gpus = set(kinds.loc[kinds["value"] == "gpu", "device_id"]) - set(runs["device_id"])
    others = vendors[vendors["device_id"].isin(idle_gpus) & (vendors["value"] != reach.gpu_vendor)]
    for device_id, vendor in dict(display.tuples(others, ["device_id", "value"])).items():
        reason = f"there are no loads for this {vendor} GPU"
        yield Item("gpus", Verdict.NOT_JUDGED, device_id, device_id, reason=reason)


def _of_device(tables: Tables, each: DeviceVerdict) -> Iterator[Item]:
    experiments = dict(display.tuples(tables.runs, ["label", "experiment"]))
    searches = {item.check: item for item in _searches_for_errors(tables, each)}
    yield from (item for item in searches.values() if item.verdict is not Verdict.NOT_MEASURED)
    alone = {
        (check.result.label, check.result.metric): check.result.no_pass
        or check.result.yardstick.note
        or _NO_YARDSTICK
        for check in each.checks
        if check.verdict is Verdict.NOT_JUDGED and math.isnan(check.worse)
    }
    for found in each.criteria:
        of_a_run = found.point in experiments and found.name not in each.settings
        check = experiments[found.point] if of_a_run else found.name
        why_not_judged = alone.get((found.point, found.name))
        if not (why_not_judged and check in searches):
            yield Item(
                *(check, found.verdict, each.name, each.device.id),
                metric=found.name if of_a_run and not math.isnan(found.value) else "",
                value=found.value,
                limit=found.limit,
                unit=found.unit,
                reason=why_not_judged or found.reason,
                software=found.software,
            )


def _tests_speed(declared: Declaration) -> bool:
    return any(metric.near_ceiling for metric in declared.metrics.values())


def _searches_for_errors(tables: Tables, each: DeviceVerdict) -> Iterator[Item]:
    """Its experiments whose every value was checked, and that have no speed to reach."""
    runs = tables.runs[(tables.runs["device_id"] == each.device.id) & tables.runs["tests_hardware"]]
    for (name, workload), own in runs.groupby(["experiment", "workload"], sort=False):
        declared = tables.declarations[str(workload)]
        if not declared.stepped or _tests_speed(declared):
            continue
        notes = list(dict.fromkeys(filter(None, own["warnings"])))
        size, share = (
            detail(own, covered).astype(float).groupby(own["case"]).min().sum()
            for covered in (Outcome.memory_bytes, Outcome.memory_share)
        )
        if share:
            notes.insert(0, f"tested {size / 2**30:.1f} GiB, {100 * share:.2g}% of the memory")
        doubts = list(detail(own, Outcome.no_pass).dropna().unique())
        verdict = Verdict.NOT_JUDGED if doubts else Verdict.PASS
        if not (own["status"] == "ok").all():
            verdict = Verdict.NOT_MEASURED
        device = each.name, each.device.id
        yield Item(
            str(name), verdict, *device, WRONG_VALUES, 0, 0, reason="; ".join(notes + doubts)
        )
