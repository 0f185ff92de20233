"""What a run found on each device. Plain data, stored in records as it stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Literal, NamedTuple, Self, TypeVar, overload

Scalar = str | int | float | bool | None
Status = Literal["ok", "skipped", "failed", "not_measured"]
Kind = Literal["cpu", "gpu", "node", "group"]
"""A group is several nodes that gave one result. Its `host` is their host list."""
Better = Literal["higher", "lower"]
PairStatus = Literal["ok", "not_measured", "dead", "wrong_payload"]
T = TypeVar("T", bound=Scalar)


def kind_of(device: str) -> Kind:
    """Of a device as a config names it: cpu, gpu, gpu:N, or nothing."""
    if device.partition(":")[0] == "gpu":
        return "gpu"
    return "cpu" if device == "cpu" else "node"


def device_of(params: Mapping[str, Scalar]) -> str:
    """The device that a point asks for. Empty for a workload that takes none."""
    return str(params.get("device") or "")


@dataclass(frozen=True)
class Phase:
    """A span of a run, in seconds. Runs that step have setup, warmup, measure and verify."""

    name: str
    start: float
    end: float


@dataclass(frozen=True)
class Figure:
    """One number about a run on a device, in SI base units; None with a reason in `note`."""

    metric: str
    value: float | None
    unit: str
    better: Better | None = None
    note: str = ""


@dataclass(frozen=True)
class Part:
    """A rate of one part of a device, such as ("core 5", "fp64", 9800.0, "core").

    Parts of one group and metric are peers, and higher is better.
    """

    name: str
    metric: str
    value: float
    group: str


class Pair(NamedTuple):
    """What an outcome's host sent to one other host. A tuple, since 1,024 hosts have a million."""

    peer: str
    """The receiver, as the `host` of its own record."""
    status: PairStatus = "ok"
    """`dead` if it timed out or broke off. `not_measured` if it was planned and never tried."""
    bandwidth: float | None = None
    """In B/s."""
    latency: float | None = None
    """In seconds, as half a round trip."""
    alone: bool = False
    """A retest, while no other pair was sending. It is stored beside the first result."""
    sent_bytes: int = 0
    """About how much payload was sent, to hold against what the ports carried."""
    reason: str = ""


@dataclass(frozen=True, slots=True)  # a timeline has millions
class Count:
    """A profiler's event or derived metric; None with a reason in `note`."""

    group: str
    region: str
    name: str
    scope: str
    value: float | None
    unit: str = ""
    kind: Literal["event", "metric"] = "event"
    counter: str = ""
    profiler: str = "likwid"
    note: str = ""
    t: float | None = None
    """In a timeline, the seconds from its start to this interval's end."""


@dataclass
class Batches:
    """Raw timings: batch i ended at `end[i]`, and its `steps[i]` took `elapsed_s[i]`."""

    phase: str
    end: list[float] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    elapsed_s: list[float] = field(default_factory=list)


class Entry(Generic[T]):
    """An entry of a stored dict, as an attribute with a type. It is None where it was never set."""

    within: ClassVar[str]
    """The owner's attribute that holds the dict."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, holder: None, owner: type) -> Self: ...
    @overload
    def __get__(self, holder: object, owner: type) -> T | None: ...
    def __get__(self, holder: object, owner: type) -> Self | T | None:
        return self if holder is None else getattr(holder, self.within).get(self.name)

    def __set__(self, holder: object, value: T) -> None:
        getattr(holder, self.within)[self.name] = value

    def __delete__(self, holder: object) -> None:
        getattr(holder, self.within).pop(self.name, None)


class Detail(Entry[T]):
    """One of `Outcome.details` that other code relies on. `frames.detail` gives its column."""

    within = "details"


@dataclass
class Outcome:
    """A run on one device: one row of the `runs` table."""

    device: str
    """As a config names it: cpu, gpu or gpu:N. Empty for a workload that takes none."""
    device_id: str = ""
    """A GPU's UUID or 'cpu'. Empty if the run never reached a device."""
    model: str = ""
    status: Status = "ok"
    reason: str = ""
    needs: str = ""
    """What a skipped run lacks; see `errors.Unavailable`."""
    columns: dict[str, Scalar] = field(default_factory=dict)
    """Axes as the node resolved them (size, threads, numa, member). They replace the point's
    parameters in tables, and tell apart the outcomes of one run on one device."""
    details: dict[str, Scalar] = field(default_factory=dict)
    """How it was measured (timer, stop, cpus, library). Columns of `runs`, but no axes."""
    warnings: list[str] = field(default_factory=list)
    """Reasons to doubt a run that is ok, such as load by other processes."""
    figures: list[Figure] = field(default_factory=list)
    """The main figure first. Energy is left to analysis. Only an ok outcome's are results."""
    window: Phase | None = None
    """The span that the figures cover."""
    work: dict[str, float] = field(default_factory=dict)
    """Work per step, by the rate it gives: {"flops": 2e12} or {"bandwidth": 1.2e7}."""
    batches: list[Batches] = field(default_factory=list)
    series: dict[str, list[float]] = field(default_factory=dict)
    """Other raw data, such as the edges of a pulse train."""
    counts: list[Count] = field(default_factory=list)
    program: dict[str, str] = field(default_factory=dict)
    """By name, the digest of each file of a user's program that ran."""
    wrong_values: int = 0
    at_fault: bool = False
    """The failure is the device's own, as when it overheats or is missing. Any other may lie in the
    config or the software, and counts only if another device of its model made the run."""
    kind: Kind = "node"
    """Follows from `device`. A run that names none, such as a user's program, is the node's."""
    vendor: str = ""
    """The device's maker, such as NVIDIA or GenuineIntel."""
    parts: list[Part] = field(default_factory=list)
    """Its cores, SMs or NUMA nodes, where each was timed on the same work."""
    pairs: list[Pair] = field(default_factory=list)
    """Its results as a sender. The outcomes of one run with the same `columns` form a matrix."""

    slot = Detail[int]()
    """A GPU's number on its node."""
    cpu_list = Detail[str]()
    numa_node = Detail[int]()
    """Of the threads that drive a transfer."""
    stores = Detail[Literal["cached", "non-temporal"]]()
    """How a CPU load wrote its arrays. It bypasses the caches if they exceed them."""
    work_metric = Detail[str]()
    """The metric that counts a program's work."""
    busy = Detail[float]()
    """The share of the measured span that a steady load timed."""
    stop = Detail[str]()
    """Why the measured steps ended."""
    late_s = Detail[float]()
    """From the agreed start to its first step."""
    skew_s = Detail[float]()
    """Between the first start and the last, over all ranks of a synchronised run."""
    ranks = Detail[int]()
    foreign_load = Detail[float]()
    """The other processes on its GPU, or the per cent of its CPUs that others kept busy."""
    limited_by = Detail[str]()
    """The keys with which the config held its device below full speed, with spaces between."""
    unmet_condition = Detail[bool]()
    """It failed because a condition did not hold, which says nothing of the device."""
    no_pass = Detail[str]()
    """Why it cannot pass its device, even if it agrees with its peers."""
    memory_bytes = Detail[int]()
    """What a load that fills the memory took of it."""
    memory_share = Detail[float]()
    """Of the device's memory, what a search for wrong words covered."""
    link = Detail[str]()
    link_max = Detail[str]()
    """In words: the link that its data crossed, and the best state that this link can have."""
    edges = Detail[int]()
    first_edge_monotonic_s = Detail[float]()
    """Of a pulse train; see `pulses.Edges`."""
    member_workload = Detail[str]()
    file = Detail[str]()
    """The file that it was imported from."""
    file_id = Detail[str]()
    """A digest of that file's name and text."""
    file_length = Detail[int]()
    """Of that text, in characters. The first release did not store it."""
    least_devices = Detail[int]()
    """If that text does not name its device: how many such devices it shows its host to have."""

    def __post_init__(self) -> None:
        if self.kind == "node":
            self.kind = kind_of(self.device)

    @property
    def on_gpu(self) -> bool:
        return self.kind == "gpu"

    @property
    def member(self) -> str:
        """Its label among workloads that ran together. Empty if it ran alone."""
        return str(self.columns.get("member") or "")

    def withdraw(self, reason: str) -> None:
        """The run gives no result, through no fault of its device."""
        self.status, self.reason, self.figures = "not_measured", reason, []
