"""The settings of a transfer, and which of them go together."""

from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from heatsoak import units
from heatsoak.devices.interface import Grain
from heatsoak.workloads.base import Pace, Workload
from heatsoak.workloads.fields import AnyCase, Bytes, Count, Duration, Threads
from heatsoak.workloads.transfer.endpoints import WORD_BYTES, Endpoint, Layout

Method = Literal[
    "copy", "copy-3d", "peer-copy", "pack", "kernel", "zero-copy", "prefetch", "demand", "chase"
]
MIGRATING = ("prefetch", "demand")
_ONE_BUFFER = ("zero-copy", "chase", *MIGRATING)
_CHASE_STRIDE = 128
LARGE_BYTES = 16 * 2**20


def _node(value: object) -> object:
    if (word := str(value).strip().lower()) in ("near", "all"):
        return word
    if word[:1].isalpha() or (number := units.count(value)) < 0:
        raise ValueError(f"'{value}' is no NUMA node; write near, all or a node's number")
    return number


def _end(text: str) -> str:
    return str(Endpoint.parse(text))


Source = Annotated[str, AnyCase, AfterValidator(_end)]
Destination = Annotated[str, AnyCase, AfterValidator(lambda x: x if x == "same" else _end(x))]


class RouteWorkload(Workload):
    """What `transfer` and `calls` share: they are placed by NUMA node, and stop on convergence."""

    ignores = frozenset({"warmup"})

    numa: Annotated[int | Literal["near", "all"], BeforeValidator(_node)] = "near"
    """The NUMA node of the host memory, and of the threads that make the calls. Write a number,
    `near` for the node closest to the GPU, or `all` for each node in turn. From host to host, `all`
    means each pair of nodes."""
    cpu_clocks: Annotated[Literal["untouched", "fixed"], AnyCase] = "untouched"
    """`fixed` sets the performance governor and turns turbo off during each run. If that is not
    allowed, the run fails."""
    precision: Annotated[float, Field(ge=0, lt=1)] = 0.005
    """Stop when the relative standard error of the time is this small. With 0, always measure for
    the whole `duration`."""
    duration: Duration | None = None
    """The longest time to measure each route. The default is 35 ms for sizes under 16 MiB. For
    larger sizes it is 0.25 s per GB, but between 0.25 s and 5 s."""

    @property
    @abstractmethod
    def span(self) -> int:
        """The bytes that a step ranges over."""

    @property
    @abstractmethod
    def cpu_threads(self) -> int | None:
        """The CPU threads that do its work: None for all, and 0 if a GPU does it."""

    def pace(self) -> Pace:
        longest_s, batch_s = 0.035, 0.005
        if self.span >= LARGE_BYTES:
            # On a busy host a link's rate varies over tenths of a second. Short batches would
            # agree with each other, and converge on a momentary rate.
            longest_s, batch_s = 0.25 * min(max(1, self.span / 1e9), 20), 0.025
        # The trial steps that size the batches are warm-up enough.
        return Pace(0, self.duration or longest_s, batch_s, self.precision, by_wall=True)

    def release(self) -> None:
        from heatsoak.workloads.transfer import buffers

        buffers.release()


class TransferSettings(RouteWorkload):
    """The keys of `transfer`, and what follows from them."""

    src: Source = "pinned"
    """The source. On the host: `pageable`, `registered`, `pinned`, `write-combined` or `managed`.
    On a GPU: `gpu` or `managed-gpu`. `gpu:1` selects one GPU, and `pinned:1` one NUMA node."""
    dst: Destination = "gpu"
    """The destination, with the same values as `src`. `same` means a second buffer of the same kind
    as the source, in the same place."""
    method: Annotated[Method, AnyCase] = "copy"
    """`copy` uses the copy engine, or memcpy between pageable buffers. See
    [all methods](../docs/transfers.md#methods)."""
    initiator: Annotated[Literal["auto", "src", "dst"], AnyCase] = "auto"
    """The side that does the work: `src` writes, and `dst` reads. With `auto`, it is the GPU.
    Between two GPUs, it is the source."""
    peer_access: bool = True
    """Whether two GPUs may access each other's memory. If not, copies go through the host."""
    shape: Annotated[Literal["pair", "all-to-one", "one-to-all"], AnyCase] = "pair"
    """With `all-to-one`, all GPUs send at the same time. With `one-to-all`, all GPUs receive at the
    same time."""
    duplex: bool = False
    """Whether each transfer also runs in the opposite direction, at the same time."""
    scored: Annotated[Literal["all", "first"], AnyCase] = "all"
    """What to time if several transfers run at once. `all` counts all bytes, until the last one
    arrives. `first` times only `src` to `dst`, while the other transfers move twice as much."""
    chunk: Bytes | None = None
    """For a strided layout, the number of contiguous bytes in each row."""
    stride: Bytes | None = None
    """The bytes from the start of one chunk to the start of the next. For a chase, the bytes
    between two pointers, by default 128."""
    rows: Count | None = None
    """For a 3D layout, the number of chunks in each plane."""
    plane_rows: Count | None = None
    """For a 3D layout, the rows from the start of one plane to the start of the next."""
    threads: Threads = 1
    """The number of threads for each transfer that the CPU makes."""
    prefer: Annotated[Literal["none", "src", "dst"], AnyCase] = "none"
    """The preferred location of managed memory."""
    grain: Annotated[Grain, AnyCase] | None = None
    """On AMD GPUs, the coherence of pinned and managed memory. `fine` memory is coherent while a
    kernel runs. `coarse` memory is coherent only between kernels. HIP's default is `fine`."""
    prepare: Annotated[Literal["none", "rewrite", "flush"], AnyCase] = "none"
    """What happens before each step, without being timed. With `rewrite`, the CPU writes the host
    buffers. With `flush`, the buffers are flushed from the caches of CPUs and GPUs."""
    timer: Annotated[Literal["auto", "gated", "events", "host"], AnyCase] = "auto"
    """`gated` uses GPU events around steps that were queued in advance. `events` uses GPU events
    around each step, and includes its submission. `host` uses the CPU's clock. `auto` picks
    [the best timer](../docs/transfers.md#timers-and-preparation) for the transfer."""
    reserve: Bytes | None = None
    """Allocate buffers for this size, so that later runs can reuse them. By default, the
    experiment's largest `size`."""
    # Last, so that it is the innermost axis and a sweep's runs follow each other.
    size: Bytes = 256 * 2**20
    """The bytes that each transfer moves, not counting gaps. For a chase, the size of the ring of
    pointers."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._drop_unused()
        self._check_layout()
        src, dst = self.ends
        self._check_leg(src, dst)
        if self.duplex:
            self._check_leg(dst, src)
        self._check_timing()
        return self

    @property
    def ends(self) -> tuple[Endpoint, Endpoint]:
        return Endpoint.parse(self.src), Endpoint.parse(
            self.src if self.dst == "same" else self.dst
        )

    @property
    def layout(self) -> Layout:
        if self.method == "chase":
            return Layout.of(self.size)
        return Layout.of(self.size, self.chunk, self.stride, self.rows, self.plane_rows)

    @property
    def span(self) -> int:
        return self.layout.span

    @property
    def whole_fan(self) -> bool:
        """Whether all transfers of an all-to-one or one-to-all give one result."""
        return self.shape != "pair" and self.scored == "all"

    def hub(self, src: Endpoint, dst: Endpoint) -> Endpoint:
        """The end that all transfers of an all-to-one or one-to-all share."""
        return dst if self.shape == "all-to-one" else src

    def pulls(self, src: Endpoint, dst: Endpoint) -> bool:
        """Whether the destination does the work."""
        if self.method in ("demand", "chase"):
            return True
        if self.initiator == "auto":
            return dst.on_gpu and (self.method == "prefetch" or not src.on_gpu)
        return self.initiator == "dst"

    def actor(self, src: Endpoint, dst: Endpoint) -> Endpoint:
        return dst if self.pulls(src, dst) else src

    def by_cpu(self, src: Endpoint, dst: Endpoint) -> bool:
        """Whether CPU threads do the work, where otherwise a GPU does."""
        if self.method in ("zero-copy", "demand", "chase"):
            return not self.actor(src, dst).on_gpu
        return src.kind == dst.kind == "pageable"

    def buffers(self, src: Endpoint, dst: Endpoint) -> tuple[Endpoint | None, Endpoint | None]:
        """The ends that have a buffer. An end without one only does the work, or gets pages."""
        if self.method not in _ONE_BUFFER:
            return src, dst
        return (
            (None, dst) if self.method == "zero-copy" and not self.pulls(src, dst) else (src, None)
        )

    @property
    def cpu_legs(self) -> int:
        """How many of its directions the CPU does."""
        directions = [self.ends, self.ends[::-1]] if self.duplex else [self.ends]
        return sum(self.by_cpu(src, dst) for src, dst in directions)

    @property
    def timers(self) -> tuple[str, ...]:
        """The timers that can time this transfer, best first."""
        src, dst = self.ends
        if self.cpu_legs:
            return ("host",)
        if not src.on_gpu and not dst.on_gpu:
            return ("host", "events")
        # The driver stages these copies through the host, and may block the caller meanwhile.
        if "pageable" in (end.kind for end in self.buffers(src, dst) if end):
            return ("events", "host")
        if src.managed or dst.managed or not self.peer_access:
            return ("events", "gated", "host")
        return ("gated", "events", "host")

    @property
    def _buffers_back(self) -> tuple[Endpoint | None, ...]:
        return self.buffers(*self.ends[::-1]) if self.duplex else ()

    @property
    def _two_gpus(self) -> bool:
        src, dst = self.ends
        apart = self.dst != "same" and (src.place is None or src.place != dst.place)
        return src.on_gpu and dst.on_gpu and apart

    def _drop_unused(self) -> None:
        """Reset the keys that have no effect here, so that a list of them gives one point."""
        src, dst = self.ends
        two_gpus = self._two_gpus
        chosen = two_gpus or self.method == "zero-copy" or src.kind == dst.kind == "pageable"
        if not chosen or self.method in ("pack", "chase", *MIGRATING):
            self.__dict__.update(initiator="auto")
        if not (src.kind == dst.kind == "gpu" and (two_gpus or self.shape != "pair")):
            self.__dict__.update(peer_access=True)
        if not self.cpu_legs or self.method == "chase":
            self.__dict__.update(threads=1)
        if self.shape == "pair" and not self.duplex:
            self.__dict__.update(scored="all")
        if not (src.managed or dst.managed):
            self.__dict__.update(prefer="none")
        if not any(end and end.has_grain for end in (*self.buffers(src, dst), *self._buffers_back)):
            self.__dict__.update(grain=None)
        if self.method == "chase" and not self.stride:
            self.__dict__.update(stride=_CHASE_STRIDE)

    def _check_layout(self) -> None:
        size, chunk, stride = self.size, self.chunk, self.stride or 0
        if self.method == "chase":
            need(not chunk, "chunk means nothing to a chase; give only stride")
            need(not stride % 8, f"stride {stride} is not a multiple of 8, the size of a link")
            need(not size % stride, f"size {size} is not a multiple of the stride, {stride}")
        elif chunk:
            need(self.method not in MIGRATING, f"chunk: {self.method} moves whole pages")
            need(stride >= chunk, f"chunk {chunk} needs a stride that is at least as large")
            for key, value in (("chunk", chunk), ("stride", stride)):
                need(not value % WORD_BYTES, f"{key} {value} is not a multiple of 4 bytes")
            rows = self.rows or 1
            need(not size % (chunk * rows), f"size {size} is not a multiple of {chunk * rows}")
            need((self.plane_rows or rows) >= rows, f"plane_rows is less than rows, {rows}")
        else:
            need(not stride, "stride needs a chunk, the contiguous bytes in each row")
        need(chunk or not self.rows, "rows needs a chunk and a stride")
        need(self.rows or not self.plane_rows, "plane_rows needs rows")
        if self.method in ("pack", "kernel", "zero-copy", "demand"):
            need(not size % WORD_BYTES, f"size {size} is not a multiple of 4 bytes")

    def _check_leg(self, src: Endpoint, dst: Endpoint) -> None:
        method, kinds = f"method {self.method}", {x.kind for x in self.buffers(src, dst) if x}
        if self.method in MIGRATING:
            need(src.managed, f"{method} moves managed memory; use managed or managed-gpu")
            need(
                src.on_gpu != dst.on_gpu or self._two_gpus,
                f"{method} needs two different places, one of them a GPU",
            )
            need(self.prefer != "src", "prefer: src would keep the pages from moving")
        elif self.method in ("peer-copy", "pack"):
            need(kinds == {"gpu"}, f"{method} needs gpu as both src and dst")
        elif self.by_cpu(src, dst):
            need(self.method in ("copy", *_ONE_BUFFER), f"{method} needs a GPU as src or dst")
            need(kinds != {"gpu"}, f"{method}: the CPU cannot reach gpu; use managed-gpu")
            need(self.method != "copy" or not self.chunk, "chunk: memcpy is contiguous")
            # The CPU's prefetcher would hide the latency of a chain with a regular stride.
            need(self.method != "chase" or src.managed, f"{method} on the CPU needs managed src")
        elif self.method in ("kernel", "zero-copy", "chase"):
            need(src.on_gpu or dst.on_gpu, f"{method} needs a GPU as src or dst")
            need("pageable" not in kinds, f"{method}: a GPU cannot reach pageable; use pinned")
            need(self.peer_access, f"peer_access must be on for {method}")

    def _check_timing(self) -> None:
        src, dst = self.ends
        if self.shape != "pair":
            key, many = ("src", src) if self.shape == "all-to-one" else ("dst", dst)
            need(many.on_gpu and self.dst != "same", f"shape {self.shape} needs gpu as {key}")
            need(not self.cpu_legs, f"shape {self.shape} needs GPUs to do the work")
        if self.method == "chase":
            need(self.shape == "pair" and not self.duplex, "method chase runs one way on a pair")
        if self.scored == "first":
            need(
                "gated" in self.timers and not (src.managed or dst.managed),
                "scored: first needs GPUs to queue the transfers, so no pageable or managed memory",
            )
        if self.prepare == "rewrite":
            need(self.method not in ("demand", "chase"), f"prepare: {self.method} cannot rewrite")
        need(
            self.timer in ("auto", *self.timers),
            f"timer {self.timer} cannot time {self.src} to {self.dst}; use {self.timers[0]}",
        )

    @property
    def cpu_threads(self) -> int | None:
        return None if self.threads == "all" else self.threads * self.cpu_legs


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
