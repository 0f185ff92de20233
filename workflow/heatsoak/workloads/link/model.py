"""Copies between all GPUs at once."""

from contextlib import ExitStack
from functools import partial

from heatsoak.devices import gpus
from heatsoak.devices.gpus import Gpu
from heatsoak.errors import Unavailable
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.store.outcomes import Scalar
from heatsoak.workloads.base import Lane, Load, Pace, Workload, gpu_lane
from heatsoak.workloads.fields import Bytes, Duration, Seconds


class Link(Workload):
    """Every visible GPU [copies to every other GPU](../docs/burns.md#link), all at the same time.
    The metric is `bandwidth`. It is the total rate at which one GPU sends, while it also
    receives."""

    name = "link"
    declares = Declaration(
        metrics={"bandwidth": Metric("B/s", ceiling="link")},
        axes={"size": Axis("B")},
        methods="Link bandwidth is what a GPU sends to all its peers while it receives from them.",
    )
    ignores = frozenset({"device"})

    size: Bytes = 2**27
    """The size of one copy, in bytes."""
    duration: Duration = 10.0
    """How long to measure."""
    warmup: Seconds = 1.0
    """How long to run before the measurement starts."""

    def params(self) -> dict[str, Scalar]:
        return {"device": "gpu", **super().params()}

    def pace(self) -> Pace:
        return Pace(self.warmup, self.duration)

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        if len(found := gpus.visible()) < 2:
            raise Unavailable(
                f"link needs two GPUs or more, and {gpus.runtime()} sees {len(found)}"
            )
        return [[gpu_lane(gpu, "gpu", partial(self._sending, gpu, found), found) for gpu in found]]

    def _sending(self, gpu: Gpu, found: tuple[Gpu, ...], stack: ExitStack) -> Load:
        from heatsoak.workloads.link.gpu import PeerCopies

        # Each begins with its next neighbour, so that they do not all copy to one GPU first.
        peers = [(gpu.ordinal + step) % len(found) for step in range(1, len(found))]
        return PeerCopies(self.size, gpu.ordinal, peers, stack)
