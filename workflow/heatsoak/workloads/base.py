"""What a workload is. It sets up, steps and verifies; `measure` does the timing around it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Protocol, Self, runtime_checkable

from pydantic import Field, model_validator

from heatsoak.devices import gpus, preload
from heatsoak.devices.gpus import Gpu
from heatsoak.host.cpus import Topology, format_list
from heatsoak.host.program_files import Search
from heatsoak.store import format1
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.store.outcomes import Kind, Outcome, Phase, Scalar, kind_of
from heatsoak.store.work import Files
from heatsoak.workloads.fields import Count, Cpus, Device, Duration, Model, Seconds, Threads


@dataclass(frozen=True)
class Pace:
    """How a load is stepped. At least one step is measured, however short the duration."""

    warmup_s: float
    duration_s: float
    batch_s: float = 0.1
    """The time that a batch of steps should take. Trial steps in set-up find how many that is.
    With 0, each batch is one step and there are no trials."""
    precision: float = 0.0
    """If set, stop early once the time per step is known to this relative standard error."""
    by_wall: bool = False
    """Size batches by the clock on the wall, for steps with long untimed preparation."""

    @property
    def steady(self) -> bool:
        """Whether the load is meant to keep its device at work all the time."""
        return bool(self.batch_s and not self.by_wall and not self.once)

    @property
    def once(self) -> bool:
        """A load without a duration, such as a user's program, takes exactly one step."""
        return not self.duration_s


NodeCount = Annotated[Count, Field(le=100_000)]


@dataclass(frozen=True)
class Span:
    """The nodes that one run takes. Its lane from `group_lane` starts ranks on them."""

    node_count: int | None = None
    """None for all healthy `nodes:` of the target, or one node if it lists none."""
    by_node: bool = False
    """Whether each node has its own point and record. Otherwise the group has one."""
    each_alone: bool = True
    """Whether a `node_count` of 1 means each of the target's `nodes:`, or only the first."""


class Load(ABC):
    """A workload that is set up on one device. All calls come from the thread that opened it."""

    work: Mapping[str, float] = {}
    """The work in one step, for each declared rate: {"flops": ...} or {"bandwidth": bytes}."""

    @abstractmethod
    def run(self, steps: int) -> float:
        """Do `steps` steps and return the seconds that they took, without Python's share."""

    @abstractmethod
    def verify(self) -> None:
        """Raise WrongResult unless the steps gave the right answer."""

    def begin(self, at: float) -> None:  # noqa: B027
        """Called before the first step, with the `time.monotonic()` at which all loads start."""

    def describe(self, outcome: Outcome) -> None:  # noqa: B027
        """Add to the outcome's columns, details or figures. Called last, even after a failure."""

    def split(self, outcome: Outcome) -> dict[str, list[Outcome]]:
        """The outcomes to store in place of its own, by node. "" stands for the run's subject."""
        return {"": [outcome]}

    def phases(self) -> list[Phase]:
        """Phases of its own, in `time.monotonic()` seconds."""
        return []


@dataclass(frozen=True)
class Lane:
    """One device's part in a run, which gives one outcome."""

    device: str
    device_id: str
    model: str
    set_up: Callable[[ExitStack], Load]
    """Makes the load, which puts all that must be freed afterwards on the stack."""
    cpus: tuple[int, ...] = ()
    """The CPUs that it loads or, for a GPU, is driven from. Empty if any will do."""
    columns: Mapping[str, Scalar] = field(default_factory=dict)
    details: Mapping[str, Scalar] = field(default_factory=dict)
    pace: Pace | None = None
    """If it differs from the workload's."""
    phase: str = "measure"
    vendor: str = ""
    peers: tuple[str, ...] = ()
    """The device ids of the other GPUs that it touches."""
    spans: bool = False
    """Whether it drives ranks on all nodes of the run. Only the first node opens it."""
    ranks_on_gpus: Mapping[str, int] = field(default_factory=dict)
    """By device id, how many of its ranks use each GPU of this node. They are no foreign load."""

    @property
    def kind(self) -> Kind:
        return kind_of(self.device)

    @contextmanager
    def open(self) -> Iterator[Load]:
        with ExitStack() as stack:
            yield self.set_up(stack)


def cpu_lane(
    topology: Topology, cpus: tuple[int, ...], set_up: Callable[[ExitStack], Load]
) -> Lane:
    columns, details = {"threads": len(cpus)}, {Outcome.cpu_list.name: format_list(cpus)}
    return Lane(
        "cpu", "cpu", topology.model, set_up, cpus, columns, details, vendor=topology.vendor
    )


def group_lane(model: str, set_up: Callable[[ExitStack], Load], cpus: tuple[int, ...] = ()) -> Lane:
    """A lane whose result belongs to all nodes of the run, and to no one device."""
    return Lane("", "", model, set_up, cpus, spans=True)


def gpu_lane(
    gpu: Gpu, device: str, set_up: Callable[[ExitStack], Load], touched: Iterable[Gpu] = ()
) -> Lane:
    peers = tuple(each.uuid for each in touched if each != gpu)
    details: dict[str, Scalar] = {Outcome.slot.name: gpu.ordinal, "pci_address": gpu.pci_address}
    return Lane(
        device, gpu.uuid, gpu.model, set_up, details=details, vendor=gpu.vendor, peers=peers
    )


class Workload(Model):
    """The parameters of one point. Its fields are the config's keys, and each can be an axis."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Part of every point's id: raise it when a change makes earlier results incomparable."""
    ignores: ClassVar[frozenset[str]] = frozenset()
    """Keys that an experiment may give, and that mean nothing to this workload."""
    whole: ClassVar[frozenset[str]] = frozenset()
    """Keys whose list is one value, not an axis."""
    declares: ClassVar[Declaration] = Declaration()
    """Its metrics, axes and traits. Override `declaration` if they depend on its fields."""

    @classmethod
    def free_axes(cls, entry: Mapping[str, Any]) -> set[str]:
        """Keys that this experiment may give besides the fields. Their values stay text."""
        return set()

    @classmethod
    def implied(cls, axes: Mapping[str, list[Any]]) -> dict[str, Any]:
        """Defaults that follow from an experiment's whole axes, such as its largest size."""
        return {}

    def declaration(self) -> Declaration:
        """What it declares, and what the harness adds to any stepped load."""
        own = self.declares
        if not own.stepped:
            return own
        timing = {
            key: Axis("s") for key in ("duration", "warmup") if key in type(self).model_fields
        }
        metrics = own.metrics | {"time": Metric("s", "lower")}
        return replace(own, metrics=metrics, axes=timing | own.axes)

    def release(self) -> None:
        """Free what is kept between runs. Called before the worker starts another workload."""

    def keeps_for(self, later: "Workload") -> bool:
        """Whether the next run can use what it keeps, so that `release` is not called yet."""
        return later.name == self.name

    @abstractmethod
    def rounds(self, topology: Topology) -> list[list[Lane]]:
        """On the compute node: rounds run in turn, and the lanes of one round at once."""

    @abstractmethod
    def pace(self) -> Pace: ...

    def node_span(self) -> Span | None:
        """None unless it starts ranks, or takes several nodes."""
        return None

    def across(self, nodes: int) -> "Workload":
        """A copy whose `expected_s` and `timeout_s` suit this many nodes."""
        return self

    def cpu_request(self) -> tuple[str, int | None] | None:
        """The CPUs to pick from and how many (None for all), or None if it loads no CPU."""
        return None

    def combine(self, outcomes: list[Outcome]) -> list[Outcome]:
        """The run's outcomes, given those of all its lanes in order."""
        return outcomes

    def params(self) -> dict[str, Scalar]:
        """Its columns in the tables. A list or a mapping is given as JSON."""
        values = self.model_dump(mode="json").items()
        return {key: json.dumps(x) if isinstance(x, list | dict) else x for key, x in values}

    @property
    def size_in_bytes(self) -> bool:
        """Whether `size` counts elements, but the config gave it in bytes."""
        return False

    @property
    def bytes_per_element(self) -> int:
        """See `size_in_bytes`."""
        return 0

    def unstated(self) -> set[str]:
        """The fields that are at their default, and so no part of its work or its id.

        Adding a field therefore changes neither. To change a default, raise `version`.
        """
        return {key for key, x in _later_defaults(type(self)).items() if getattr(self, key) == x}

    def stated_params(self) -> dict[str, Scalar]:
        unstated = self.unstated()
        return {key: value for key, value in self.params().items() if key not in unstated}

    def identity(self) -> dict[str, Any]:
        """Everything that decides its result. Called when planning, in the project's folder."""
        stated = self.model_dump(mode="json", exclude=self.unstated())
        return {"workload": self.name, "version": self.version, **stated}

    def program(self, search: Search) -> Files:
        """The user's files that it would run on this host."""
        return {}

    def secrets(self) -> list[str]:
        """The names of the environment variables that hold what its fields hide."""
        return []

    def expected_s(self) -> float:
        """About how long a run takes."""
        return self.pace().warmup_s + self.pace().duration_s

    def timeout_s(self) -> float:
        """The default time after which a run counts as hung. It allows for a first compile."""
        return 1.25 * self.expected_s() + 120


@cache
def _later_defaults(model: type[Workload]) -> dict[str, Any]:
    """The defaults of the fields that the first release did not have."""
    later = model.model_fields.keys() - format1.fields(model.name)
    return {key: model.model_fields[key].get_default(call_default_factory=True) for key in later}


@runtime_checkable
class UserProgram(Protocol):
    """A workload that runs a program. A profiler wraps that program, and not the worker."""

    @property
    def arguments(self) -> list[str]: ...

    @property
    def files(self) -> list[str]: ...

    @property
    def environment(self) -> dict[str, str]: ...

    @property
    def markers(self) -> bool | None:
        """Whether it marks regions for likwid, if the config says."""

    def locate(self) -> str:
        """The program's file on this host."""

    def launched_as(self, words: list[str]) -> Workload: ...


class DeviceWorkload(Workload):
    """Several workloads share these keys. They load the CPU or the GPUs for a fixed time."""

    device: Device = "cpu"
    """`cpu`, `gpu` for all visible GPUs at the same time, or `gpu:N` for one. `all` means the CPU,
    and the GPUs if the host has any."""
    threads: Threads = "all"
    """The number of CPU threads. Each has its own CPU. Two share a core only if there are too few
    cores."""
    cpus: Cpus = "all"
    """The CPUs that the threads may use: a list such as `"0-7"`, `socket:N` or `numa:N`."""
    duration: Duration = 10.0
    """How long to measure."""
    warmup: Seconds = 1.0
    """How long to run before the measurement starts."""

    @abstractmethod
    def on_cpu(self, cpus: tuple[int, ...], topology: Topology, stack: ExitStack) -> Load: ...

    @abstractmethod
    def on_gpu(self, gpu: Gpu, stack: ExitStack) -> Load: ...

    @model_validator(mode="after")
    def _gpus_have_no_threads(self) -> Self:
        # So `device: [cpu, gpu]` with `threads: [1, all]` is three points, not four.
        if self.device.startswith("gpu"):
            self.__dict__.update(threads="all", cpus="all")
        return self

    def params(self) -> dict[str, Scalar]:
        unused = {} if self.device == "cpu" else {"threads": None, "cpus": None}
        return super().params() | unused

    def pace(self) -> Pace:
        return Pace(self.warmup, self.duration)

    def cpu_request(self) -> tuple[str, int | None] | None:
        threads = None if self.threads == "all" else self.threads
        return (self.cpus, threads) if self.device == "cpu" else None

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        if not (request := self.cpu_request()):
            preload.start()
            found = gpus.select(self.device)
            return [[gpu_lane(gpu, self.device, partial(self.on_gpu, gpu)) for gpu in found]]
        cpus = topology.pick(*request)
        return [[cpu_lane(topology, cpus, partial(self.on_cpu, cpus, topology))]]
