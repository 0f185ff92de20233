"""What the files in `cuda/` and `hip/` give to the rest of `devices/`.

HIP mirrors CUDA. So a function is asked for by its name in CUDA's driver interface, kernels are
CUDA C, and `hip/` translates both.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from heatsoak.devices.native import Argument, Call
from heatsoak.host.changes import Unmet
from heatsoak.host.ecc import EccErrors
from heatsoak.store.outcomes import Scalar

# These numbers are the same in CUDA and HIP.
PORTABLE_AND_MAPPED = 3
ATTACH_GLOBAL = 1
SET_PREFERRED_LOCATION = 3
CAPTURE_THREAD_LOCAL = 1
STREAM_NON_BLOCKING = 1
EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING = 1, 2
NO_DEVICE, ALREADY_ENABLED, NOT_ENABLED = 100, 704, 705
TOO_MANY_PEERS = 711  # only CUDA has a limit

C_TYPES = {
    "fp64": "double",
    "fp32": "float",
    "tf32": "float",
    "fp16": "__half",
    "bf16": "__nv_bfloat16",
    "fp8": "__nv_fp8_e4m3",
}
WORKSPACE_BYTES = 32 * 2**20  # what cuBLAS recommends for Hopper and later
MOST_ALGORITHMS = 8

Grain = Literal["coarse", "fine"]
Feature = Literal[
    "managed memory", "migration", "write-combining", "grain", "staging", "peer copies in graphs"
]
Request = tuple[str, tuple[Argument, ...]]
"""A function's name, and its arguments up to the stream."""


class Identity(NamedTuple):
    uuid: str
    model: str
    pci_address: str


@dataclass(frozen=True)
class Properties:
    sm_count: int
    threads_per_sm: int
    warp: int
    cache_bytes: int
    """All that lies between its cores and its memory, from the L2 cache on."""
    shared_bytes: int
    tensor_types: frozenset[str]
    """What its tensor or matrix cores multiply."""
    lacks: Mapping[Feature, str]
    """Why, for each. A runtime may accept a call for one, and then do something else."""
    emulated_types: frozenset[str] = frozenset()
    """The tensor types that a warp's own matrix instruction converts to another type."""
    uses_host_memory: bool = False
    sees_copies_while_running: bool = True
    """Whether a running kernel sees what another stream copies to the GPU's memory."""
    most_threads: int = 2**63
    """In one launch."""
    dies: Mapping[int, str] = field(default_factory=dict)
    """By an SM's id, the die that it is on, if each die has a clock of its own."""


class Allocator(NamedTuple):
    allocate: str
    flags: tuple[int, ...]
    free: str
    advice: int | None = None
    """What to advise the memory, once it is allocated."""


class Pointer(NamedTuple):
    """An end of a copy that must say where its memory is."""

    address: int
    memory: Literal["host", "gpu", "managed"]
    place: int
    """The GPU's ordinal, or the NUMA node."""


class Matrix(NamedTuple):
    """Square, with lines that are `pitch` elements apart."""

    dtype: str
    order: int
    pitch: int


class Product(Protocol):
    """C = A B. B and C are stored by columns, and A as the type's fastest kernels need it."""

    library: str
    a_by_rows: bool
    choices: int
    """How many algorithms there are. The library expects the first to be the fastest."""

    def queue(self, a: int, b: int, c: int, choice: int) -> None: ...


class Blas(Protocol):
    LIBRARY: str
    OVERRIDES: dict[str, list[tuple[str, str]]]
    """By type, what in the environment would give another arithmetic's rate under its name."""

    def product(
        self, inputs: Matrix, result: str, stream: int, workspace: int, stack: ExitStack
    ) -> Product: ...


class Driver(Protocol):
    CAPTURE_LOCK: AbstractContextManager[object]
    """Held during each capture of a graph, and during what would spoil another thread's."""

    def call(
        self, name: str, *arguments: Argument, context: Call | None = None, indirect: bool = False
    ) -> Call: ...

    def start(self) -> list[Identity]:
        """The GPUs that this process sees, by ordinal."""

    def context_of(self, ordinal: int) -> int: ...

    def properties(self, ordinal: int) -> Properties: ...

    def allocator(self, kind: str, grain: Grain | None) -> Allocator: ...

    def location(self, on_gpu: bool, number: int, numa_nodes: int) -> int:
        """A GPU or a NUMA node, as a place for managed memory."""

    def copy_2d(
        self, target: Pointer, source: Pointer, pitch: int, width: int, rows: int
    ) -> Request: ...

    def copy_3d(
        self,
        target: Pointer,
        source: Pointer,
        pitch: tuple[int, int],
        extent: tuple[int, int, int],
        peer: bool,
    ) -> Request: ...

    def settings(self) -> dict[str, Scalar]:
        """What in the environment changes how the runtime copies."""


class Kernel(Protocol):
    """It stays loaded for as long as it is kept."""

    @property
    def ptr(self) -> int: ...


class Compiler(Protocol):
    INTRINSICS: Path
    """What stands before every kernel's source."""

    def load(self, code: str, name: str, ordinal: int) -> Kernel:
        """In the GPU's context, which must be current."""

    def allow_shared_memory(self, kernel: int, size: int) -> list[Call]: ...


class LinkState(NamedTuple):
    name: str
    """Such as 'PCIe 4 x8', or why it is not known."""
    rate: float | None = None
    """In bytes per second one way."""
    best: str = ""
    """The name of the best state that it can have, if that is known."""


class Monitor(Protocol):
    """What loads ask the vendor's management library. None stands for what it cannot tell."""

    def version(self) -> str: ...

    def other_processes(self, uuid: str) -> int | None:
        """How many other processes compute on a GPU. This process must be using it too."""

    def power(self, uuid: str) -> tuple[float, float] | None:
        """What a GPU draws just now, and its limit, in watts."""

    def ecc_errors(self, uuid: str) -> EccErrors | None:
        """Since the driver was loaded."""

    def link(self, pci_addresses: Sequence[str], peer_access: bool) -> LinkState:
        """The link between one GPU and the host, or between two GPUs, as it is just now."""


@dataclass(frozen=True)
class GpuSetting(ABC):
    """See `host.changes.Setting`."""

    uuid: str
    pci_address: str

    @abstractmethod
    def read(self) -> float | None: ...

    @abstractmethod
    def write(self, value: Any) -> None: ...

    def check(self, value: float) -> None:  # noqa: B027
        """Raise Unmet if the GPU does not take this value, whoever sets it."""

    def _require_within(self, value: float, low: float, high: float, unit: str) -> None:
        if not low <= value <= high:
            raise Unmet(f"{self.uuid} takes {low:g} to {high:g} {unit}")


class DeviceFiles(Protocol):
    """What the kernel's files tell. Planning reads them, since they need no GPU library."""

    def attached(self, root: Path) -> list[str]:
        """The UUID or name of each GPU."""

    def permitted(self, root: Path) -> int:
        """How many this process may open. A job's or container's cgroup may deny it the others."""

    def is_gpu(self, pci_device: Path) -> bool: ...

    def restrict(self, uuids: Sequence[str]) -> None:
        """Show the runtime only these GPUs. It must not have started yet."""
