"""A test for silent data corruption."""

from contextlib import ExitStack

from heatsoak.devices.gpus import Gpu
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Declaration
from heatsoak.workloads.base import DeviceWorkload, Load


class Sdc(DeviceWorkload):
    """Looks for [silent data corruption](../docs/sdc.md). Every core or SM does the same work, and
    heatsoak names any whose result differs. The metric is the `time` of one round. The rate of each
    core or SM is also stored."""

    name = "sdc"
    declares = Declaration(
        methods="In sdc, every core or SM does the same work on new data, and they vote on the "
        "result."
    )

    def on_cpu(self, cpus: tuple[int, ...], topology: Topology, stack: ExitStack) -> Load:
        from heatsoak.workloads.sdc.cpu import voting

        return voting(cpus, topology, stack)

    def on_gpu(self, gpu: Gpu, stack: ExitStack) -> Load:
        from heatsoak.devices.stream import Stream
        from heatsoak.workloads.sdc.gpu import GpuVoting

        return GpuVoting(Stream(gpu.ordinal, stack))
