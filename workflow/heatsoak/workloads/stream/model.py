"""STREAM's memory kernels."""

from contextlib import ExitStack
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from heatsoak import units
from heatsoak.devices.gpus import Gpu
from heatsoak.errors import Unavailable
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric, Sizes
from heatsoak.workloads.base import DeviceWorkload, Load
from heatsoak.workloads.fields import AnyCase
from heatsoak.workloads.stream.kernels import ITEM_BYTES, bytes_per_element


def _size(value: object) -> int | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    if str(value).strip()[:1].isalpha():
        raise ValueError(
            f"'{value}' is not a size; write auto, a count like 1e6, or bytes like 2GiB"
        )
    in_bytes = units.split(value)[1]
    number = units.size_bytes(value) if in_bytes else units.count(value)
    if number < 1:
        raise ValueError("must be greater than 0")
    return f"{number}B" if in_bytes else number


class Stream(DeviceWorkload):
    """Measures memory bandwidth with one of STREAM's kernels, on arrays of random values. The
    metric is `bandwidth`. Each array counts once per pass, as in STREAM."""

    name = "stream"
    declares = Declaration(
        metrics={"bandwidth": Metric("B/s", ceiling="memory", near_ceiling=Sizes())},
        axes={"size": Axis(meaning="elements per array")},
        methods="Bytes are counted as STREAM counts them, without write-allocate traffic.",
    )

    kernel: Annotated[Literal["copy", "scale", "add", "triad", "dot"], AnyCase] = "triad"
    """`add` and `triad` use three arrays. The others use two."""
    size: Annotated[int | str, BeforeValidator(_size)] = "auto"
    """Without a unit, the number of elements per array. With a unit, the bytes of all arrays
    together. With `auto`, each array is 4 times the CPUs' last-level cache, or 16 times the
    GPU's."""
    dtype: Annotated[Literal["fp64", "fp32"], AnyCase] = "fp64"
    """The type of the elements."""
    _size_in_bytes: bool = False

    @model_validator(mode="after")
    def _count_elements(self) -> Self:
        if isinstance(self.size, str) and self.size != "auto":
            if not (elements := units.size_bytes(self.size) // self.bytes_per_element):
                raise ValueError(f"size {self.size} is less than one element of each array")
            self.__dict__.update(size=elements)
            self._size_in_bytes = True
        return self

    @property
    def size_in_bytes(self) -> bool:
        return self._size_in_bytes

    @property
    def bytes_per_element(self) -> int:
        return bytes_per_element(self.kernel, self.dtype)

    def elements(self, auto_bytes: int) -> int:
        return self.size if isinstance(self.size, int) else auto_bytes // ITEM_BYTES[self.dtype]

    def timeout_s(self) -> float:
        # One core may have to fault in, fill and check the whole footprint.
        footprint = self.elements(auto_bytes=2**33) * self.bytes_per_element
        return super().timeout_s() + min(footprint / 2e8, 3600)

    def on_cpu(self, cpus: tuple[int, ...], topology: Topology, stack: ExitStack) -> Load:
        from heatsoak.workloads.stream.cpu import CpuStream

        caches = topology.cache_bytes(cpus)
        if self.size == "auto" and not caches:
            raise Unavailable("size: auto needs the CPU's cache sizes, and this host gives none")
        elements = self.elements(auto_bytes=4 * max(caches.values(), default=0))
        out_of_cache = elements * self.bytes_per_element > (sum(caches.values()) or 2**28)
        return CpuStream(self.kernel, self.dtype, elements, out_of_cache, cpus, stack)

    def on_gpu(self, gpu: Gpu, stack: ExitStack) -> Load:
        from heatsoak.workloads.stream.gpu import GpuStream

        return GpuStream(self.kernel, self.dtype, self.size, gpu, stack)
