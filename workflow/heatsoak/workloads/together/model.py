"""Several workloads at once, each compared with itself alone on the same cores."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PlainSerializer, model_validator

from heatsoak import workloads
from heatsoak.errors import HeatsoakError, Unavailable
from heatsoak.host.cpus import Topology, format_list
from heatsoak.host.program_files import Search
from heatsoak.store.declaration import SOLO, Declaration, joined
from heatsoak.store.outcomes import Figure, Outcome, Scalar
from heatsoak.store.work import Files
from heatsoak.workloads.base import Lane, Pace, Span, Workload
from heatsoak.workloads.transfer.settings import RouteWorkload

_LEAST_OVERLAP = 0.9


def _thaw(value: Any) -> Workload:
    return value if isinstance(value, Workload) else workloads.thaw(value)


Member = Annotated[Workload, BeforeValidator(_thaw), PlainSerializer(workloads.freeze)]


class Together(Workload):
    """Each member runs alone, then all run from a common start."""

    name = "together"

    members: tuple[Member, ...]
    solo: bool = True
    """Whether each member also runs alone, which gives its `slowdown`."""

    @model_validator(mode="after")
    def _rates_agree(self) -> Self:
        units: dict[str, str] = {}
        for declared in (member.declaration() for member in self.members):
            for name, metric in declared.metrics.items():
                if declared.stepped and units.setdefault(name, metric.unit) != metric.unit:
                    raise ValueError(
                        f"members give {name} in both {units[name]} and {metric.unit}; rename one"
                    )
        return self

    @model_validator(mode="after")
    def _spans_agree(self) -> Self:
        spans = {span: member for member in self.members if (span := member.node_span())}
        if len({span.node_count for span in spans}) > 1:
            raise ValueError("members take different numbers of nodes; give them one `node_count`")
        for span, member in spans.items():
            # The loads on the other nodes would not know when it has ended.
            if span.by_node or (member.pace().once and span.node_count != 1):
                raise ValueError(f"{member.name} over several nodes cannot be a member")
        return self

    def node_span(self) -> Span | None:
        return next(filter(None, (member.node_span() for member in self.members)), None)

    def across(self, nodes: int) -> Self:
        return self.model_copy(update={"members": tuple(x.across(nodes) for x in self.members)})

    def declaration(self) -> Declaration:
        return joined([member.declaration() for member in self.members])

    def release(self) -> None:
        for member in self.members:
            member.release()

    def keeps_for(self, later: Workload) -> bool:
        return isinstance(later, Together) and later.labels == self.labels

    @property
    def labels(self) -> list[str]:
        """A name for each member: its workload, then its device, then its place, as needed."""
        plain = [each.name for each in self.members]
        placed = [
            f"{each.name} {each.params().get('device') or ''}".strip() for each in self.members
        ]
        numbered = [f"{label} #{number}" for number, label in enumerate(placed, start=1)]
        return next(each for each in (plain, placed, numbered) if len(set(each)) == len(each))

    def params(self) -> dict[str, Scalar]:
        def changed(member: Workload) -> str:
            keys = member.params().keys() - {"duration", "warmup"}
            shown = member.model_dump(exclude_defaults=True, include=keys)
            return " ".join([member.name, *(f"{key}={value}" for key, value in shown.items())])

        return {"together": " + ".join(map(changed, self.members))}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"members": [member.identity() for member in self.members]}

    def program(self, search: Search) -> Files:
        return {key: x for member in self.members for key, x in member.program(search).items()}

    def secrets(self) -> list[str]:
        return [name for member in self.members for name in member.secrets()]

    def pace(self) -> Pace:
        return max((each.pace() for each in self.members), key=lambda pace: pace.duration_s)

    def expected_s(self) -> float:
        return self._total_s([member.expected_s() for member in self.members])

    def timeout_s(self) -> float:
        return self._total_s([member.timeout_s() for member in self.members])

    def _total_s(self, own_s: list[float]) -> float:
        """The time of all rounds, given what each member takes at its own pace."""
        for number, own in enumerate(member.pace() for member in self.members):
            paced = self._paced(own)
            own_s[number] += paced.warmup_s + paced.duration_s - own.warmup_s - own.duration_s
        return max(own_s) + (sum(own_s) if self.solo else 0)

    def _paced(self, own: Pace) -> Pace:
        """All members get the longest warm-up. A member that normally stops on convergence, after
        milliseconds, runs for the full duration, so that it sees the others' whole load."""
        if own.once:
            return own
        warmup_s = max(member.pace().warmup_s for member in self.members)
        duration_s = self.pace().duration_s if own.precision else own.duration_s
        return replace(own, warmup_s=warmup_s, duration_s=duration_s, precision=0)

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        shares, drivers = self._share_cores(topology)
        groups = []
        for member, label, share in zip(self.members, self.labels, shares, strict=True):
            first, *later = member.rounds(replace(topology, allowed=share or topology.allowed))
            if later:
                raise HeatsoakError(f"{label} measures several places in turn; give it just one")
            group = []
            for lane in first:
                cpus = drivers.pop() if drivers and _needs_driver(lane, bool(share)) else lane.cpus
                columns = {**member.stated_params(), **lane.columns, "member": label}
                details = dict(lane.details)
                details[Outcome.cpu_list.name] = format_list(cpus) if cpus else None
                details[Outcome.member_workload.name] = member.name
                pace = self._paced(lane.pace or member.pace())
                group.append(replace(lane, cpus=cpus, columns=columns, details=details, pace=pace))
            groups.append(group)
        alone = [
            [replace(lane, phase=f"solo {label}") for lane in group]
            for label, group in zip(self.labels, groups, strict=True)
            if self.solo
        ]
        return [*alone, [lane for group in groups for lane in group]]

    def _share_cores(
        self, topology: Topology
    ) -> tuple[list[frozenset[int]], list[tuple[int, ...]]]:
        """Whole cores for each member that loads CPUs, and one to drive each GPU."""
        lanes = [member.rounds(topology)[0] for member in self.members]
        requests = {
            number: request
            for number, member in enumerate(self.members)
            if (request := _request(member, lanes[number][0], topology))
        }
        shares: list[frozenset[int]] = [frozenset()] * len(self.members)
        free = list(topology.cores)
        gpu_lanes = sum(_needs_driver(x, n in requests) for n, own in enumerate(lanes) for x in own)

        def take(cores: list[tuple[int, ...]], count: int) -> list[tuple[int, ...]]:
            if not 0 < count <= len(cores) or not set(cores) <= set(free):
                and_gpus = ", and keep one free to drive each GPU" if gpu_lanes else ""
                raise Unavailable(
                    f"the {len(topology.cores)} core(s) allowed here are too few to give each "
                    f"member cores of its own{and_gpus}"
                )
            free[:] = [core for core in free if core not in cores[:count]]
            return cores[:count]

        def within(selector: str, cores: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
            chosen = set(topology.select(selector))
            return [core for core in cores if chosen.intersection(core)]

        # First give members the CPUs that they list. GPUs then get the least wanted cores.
        for number, (selector, _) in list(requests.items()):
            if selector[0].isdigit():
                listed = within(requests.pop(number)[0], topology.cores)
                shares[number] = frozenset().union(*take(listed, len(listed)))
        wanted = [core for selector, _ in requests.values() for core in within(selector, free)]
        loads_cpus = requests or any(shares)
        spare = sorted(free, key=lambda core: (wanted.count(core), -core[0]))
        drivers = take(spare, gpu_lanes) if gpu_lanes and loads_cpus else []
        # Then serve members that name a socket or NUMA node, and those that count their threads.
        for number in sorted(requests, key=lambda n: (requests[n][0] == "all", not requests[n][1])):
            selector, threads = requests.pop(number)
            pool = within(selector, free)
            spare_cores = len(free) - len(pool)
            rivals = sum(
                other == selector or (other == "all" and not spare_cores)
                for other, _ in requests.values()
            )
            count = min(threads, len(pool) - rivals) if threads else len(pool) // (rivals + 1)
            shares[number] = frozenset().union(*take(pool, count))
            if threads and threads > len(shares[number]):
                take([], threads)
        return shares, drivers

    def combine(self, outcomes: list[Outcome]) -> list[Outcome]:
        count = len(outcomes) // 2 if self.solo else 0
        for each in outcomes[count:]:
            unscored = each.status == "not_measured" and not each.window
            if unscored and each.stop == "duration":
                each.reason = "a command ended before this member was warm; shorten `warmup`"
        first_bad = next((each for each in outcomes if each.status != "ok"), None)
        for alone, shared in zip(outcomes[:count], outcomes[count:], strict=False):
            shared.batches[:0] = alone.batches
            shared.wrong_values += alone.wrong_values
            shared.warnings += [f"alone: {warning}" for warning in alone.warnings]
            if alone.status != "ok" and shared.status != "failed":
                shared.status, shared.reason, shared.needs = alone.status, alone.reason, alone.needs
            elif not first_bad:
                shared.figures += _slowdown(alone, shared, outcomes[count:])
        for shared in outcomes[count:]:
            if first_bad and shared.status == "ok":
                # Not this device's fault, but its partner's load was missing or wrong.
                shared.status = "skipped" if first_bad.status == "skipped" else "not_measured"
                shared.reason = f"member {first_bad.columns['member']}: {first_bad.reason}"
                shared.needs = first_bad.needs
        return outcomes[count:]


def _request(member: Workload, lane: Lane, topology: Topology) -> tuple[str, int | None] | None:
    """As `cpu_request`. Where transfers and calls run is known only on the compute node."""
    if not isinstance(member, RouteWorkload):
        return member.cpu_request()
    if member.cpu_threads == 0 and lane.kind == "gpu":
        return None
    node = int(lane.details[Outcome.numa_node.name] or 0)
    apart = 0 < len(topology.numa_nodes[node]) < len(topology.allowed)
    return f"numa:{node}" if apart else "all", 1 if member.cpu_threads == 0 else member.cpu_threads


def _needs_driver(lane: Lane, has_cores: bool) -> bool:
    return lane.kind == "gpu" and not (has_cores and lane.cpus)


def _slowdown(alone: Outcome, shared: Outcome, everyone: list[Outcome]) -> list[Figure]:
    solo, figure = alone.figures[0], shared.figures[0]
    ratio, note = None, ""
    if not (solo.value and figure.value and figure.better):
        note = f"{figure.metric} is not a speed"
    elif _overlap(shared, everyone) < _LEAST_OVERLAP:
        note = "another command ended well before this one, which then ran without it"
        shared.warnings.append(f"no slowdown: {note}")
    else:
        ratio = (solo.value / figure.value) ** (1 if figure.better == "higher" else -1)
    return [
        replace(solo, metric=SOLO + solo.metric),
        Figure("slowdown", ratio, "1", figure.better and "lower", note),
    ]


def _overlap(shared: Outcome, everyone: list[Outcome]) -> float:
    """The share of its measured time in which all others ran. Only a command can end early."""
    assert shared.window
    start, end = shared.window.start, shared.window.end
    ends = [x.window.end for x in everyone if x.window and x.stop == "once"]
    return (min([end, *ends]) - start) / (end - start)
