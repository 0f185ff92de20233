"""The settings of the `calls` workload, and which of them go together."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from heatsoak import units
from heatsoak.workloads.fields import AnyCase, Threads
from heatsoak.workloads.transfer.model import Transfer
from heatsoak.workloads.transfer.settings import Destination, RouteWorkload, Source, need

COPIES = ("copy", "copy-3d", "peer-copy", "peer-copy-3d")
ON_HOST = ("malloc", "malloc-touch")
ALLOCATIONS = (*ON_HOST, "malloc-gpu", "malloc-pinned", "malloc-managed")
_MOST_ARGUMENT_BYTES = 4096
_BOX = {"chunk": 8, "stride": 512, "rows": 8}
Function = Literal[
    "launch",
    "synchronize",
    "copy",
    "copy-3d",
    "peer-copy",
    "peer-copy-3d",
    "malloc",
    "malloc-touch",
    "malloc-gpu",
    "malloc-pinned",
    "malloc-managed",
]


class CallSettings(RouteWorkload):
    """The keys of `calls`, and what follows from them."""

    call: Annotated[Function, AnyCase] = "launch"
    """`launch` starts an empty kernel. `synchronize` waits for a GPU that is already idle. A 3D
    copy has planes of 8 rows with 8 bytes each. `malloc` needs no GPU. `malloc-touch` also fills
    the memory with zeros."""
    graph: Annotated[Literal["none", "instantiate", "launch"], AnyCase] = "none"
    """Capture the launches or copies as a graph. Then time how long it takes to instantiate or to
    launch that graph."""
    nodes: Annotated[int, Field(ge=0, le=100_000), BeforeValidator(units.count)] = 1
    """The number of calls in the graph."""
    src: Source = "pinned"
    """The source of a copy, as for `transfer`."""
    dst: Destination = "gpu"
    """The destination of a copy. For other calls, the GPU: `gpu` for each in turn, or `gpu:N`."""
    drain: bool = False
    """Whether to wait for each launch or copy before the next. The wait is not timed."""
    threads: Threads = 1
    """The number of threads that make calls at the same time, on one stream."""
    size: Annotated[int, Field(ge=0), BeforeValidator(units.size_bytes)] | None = None
    """The bytes to copy or allocate, by default 512. For a launch, the bytes of the kernel's
    arguments, by default 0."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        call, queued = self.call, self.call in ("launch", *COPIES)
        size = self.size if self.size is not None else 0 if call == "launch" else 512
        self.__dict__.update(
            size=0 if call == "synchronize" else size,
            nodes=1 if self.graph == "none" else self.nodes,
            drain=queued and (self.graph == "launch" or (self.graph == "none" and self.drain)),
        )
        if call not in COPIES:
            need(call in ON_HOST or self.dst.startswith("gpu"), f"dst must be a GPU for {call}")
            ends = ("pageable", "same") if call in ON_HOST else ("pinned", self.dst)
            self.__dict__.update(src=ends[0], dst=ends[1])
        need(queued or self.graph == "none", f"graph: {call} cannot be part of a graph")
        need(size or call in ("launch", "synchronize"), f"size must be above 0 for {call}")
        need(
            call != "launch" or size <= _MOST_ARGUMENT_BYTES,
            f"size {size} is more than the {_MOST_ARGUMENT_BYTES} bytes of a kernel's arguments",
        )
        need(
            self.threads == 1 or not (self.drain or self.graph != "none" or call in ALLOCATIONS),
            "threads make only back-to-back launches, copies or synchronisations",
        )
        if call in COPIES:
            kinds = {end.kind for end in self.transfer.ends}
            need(kinds != {"pageable"}, "src and dst are both pageable; use workload: transfer")
            need(self.graph == "none" or "pageable" not in kinds, "graph cannot copy pageable")
        return self

    @property
    def transfer(self) -> Transfer:
        """The copy that is called. For other calls it only gives the GPUs and NUMA nodes."""
        values: dict[str, object] = {"src": self.src, "dst": self.dst, "numa": self.numa}
        if self.call in COPIES:
            method = self.call.replace("peer-copy-3d", "peer-copy")
            values |= {"method": method, "size": self.size, **(_BOX if "3d" in self.call else {})}
        try:
            return Transfer.model_validate(values)
        except ValidationError as error:
            raise error.errors()[0]["ctx"]["error"] from None

    @property
    def span(self) -> int:
        return self.size or 0

    @property
    def cpu_threads(self) -> int | None:
        return None if self.threads == "all" else self.threads
