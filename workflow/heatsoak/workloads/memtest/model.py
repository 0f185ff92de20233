"""A test of GPU and host memory."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator

from heatsoak import units
from heatsoak.devices.gpus import Gpu
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.workloads.base import DeviceWorkload, Lane, Load, cpu_lane
from heatsoak.workloads.fields import Seconds
from heatsoak.workloads.memtest import nodes

_MOST_SHARE, _LEAST_BYTES = 0.95, 2**20
# A plan cannot know a node's memory. These are the bytes of a usual GPU or host, and of the largest
# host, each with the bytes that it takes through a whole round in a second.
_USUAL_GPU, _USUAL_HOST = (2**36, 2e10), (2**38, 4e9)
_LARGEST_HOST_ON_ONE_CORE = (2**41, 5e7)


def _memory(value: object) -> int | str:
    """Bytes, or a share as text such as '90%'."""
    text = str(value).strip()
    number, unit = units.split(text.removesuffix("%"), "90% or 2GiB")
    if text.endswith("%") or (not unit and number <= 1):
        percent = float(number if text.endswith("%") else 100 * number)
        if unit or not 0 < percent <= 100 * _MOST_SHARE:
            raise ValueError(
                f"'{value}' is not a share of the free memory; write above 0%, up to 95%"
            )
        return f"{percent:g}%"
    if (size := units.size_bytes(text)) < _LEAST_BYTES:
        raise ValueError(f"'{value}' is under 1 MiB; write a size like 2GiB, or a share like 90%")
    return size


class Memtest(DeviceWorkload):
    """[Tests memory](../docs/memtest.md) by writing patterns and checking them. A wrong word fails
    the device. All patterns run at least once, even if that takes longer than `duration`. The
    metric is `bandwidth`, for each GPU and each NUMA node. It counts both reads and writes."""

    name = "memtest"
    declares = Declaration(
        metrics={"bandwidth": Metric("B/s", ceiling="memory")},
        axes={"memory": Axis("B", "memory under test"), "retention": Axis("s")},
        methods="Each pass of the memory test reads, checks and rewrites every word, and both "
        "the read and the write are counted.",
    )

    memory: Annotated[int | str, BeforeValidator(_memory)] = "90%"
    """How much to test. Write a size such as `2GiB`, or a share of the job's free memory, up to
    `95%`. A size applies to each GPU, or to all NUMA nodes of the host together."""
    retention: Seconds = 0.5
    """How long the memory must keep a pattern while nothing touches it. The test is repeated with
    the complement of the pattern."""

    def _bytes_of(self, free_bytes: int) -> int:
        if isinstance(self.memory, int):
            return self.memory
        return int(units.share(self.memory) * free_bytes)

    def _round_s(self, free_bytes: int, rate: float) -> float:
        return self._bytes_of(free_bytes) / rate

    def expected_s(self) -> float:
        round_s = self._round_s(*(_USUAL_HOST if self.cpu_request() else _USUAL_GPU))
        return max(super().expected_s(), round_s) + 2 * self.retention

    def timeout_s(self) -> float:
        if not self.cpu_request():
            return super().timeout_s() + 120
        slowest_s = self._round_s(*_LARGEST_HOST_ON_ONE_CORE)
        # With all its CPUs, a host has a core for every few GiB.
        return super().timeout_s() + (min(slowest_s, 3600) if self.threads == "all" else slowest_s)

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        if not (request := self.cpu_request()):
            return super().rounds(topology)
        # The sizes are settled here, before any node's test takes from the job's limit.
        lanes = []
        for node, cpus, size in nodes.divide(self._bytes_of, topology.pick(*request), topology):
            own = self.model_copy(update={"memory": size})
            lane = cpu_lane(topology, cpus, partial(own.on_cpu, cpus, topology, node=node))
            lanes.append(replace(lane, columns={**lane.columns, "numa": node}))
        return [lanes]

    def on_cpu(
        self, cpus: tuple[int, ...], topology: Topology, stack: ExitStack, node: int = 0
    ) -> Load:
        """Tests one NUMA node."""
        from heatsoak.workloads.memtest.cpu import CpuMemtest

        return CpuMemtest(self._bytes_of, self.retention, node, cpus, topology, stack)

    def on_gpu(self, gpu: Gpu, stack: ExitStack) -> Load:
        from heatsoak.workloads.memtest.gpu import GpuMemtest

        return GpuMemtest(self._bytes_of, self.retention, gpu, stack)
