"""Moving bytes between host memory and GPUs."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import LINK_SHARE, Axis, Declaration, Metric, Sizes
from heatsoak.store.outcomes import Scalar
from heatsoak.workloads.base import Lane, Load
from heatsoak.workloads.transfer import routes
from heatsoak.workloads.transfer.settings import TransferSettings

ROUTE_AXES = {
    "numa": Axis(route="numa"),
    "numa_distance": Axis(route="distance"),
    "src_gpu": Axis(route="gpu"),
    "dst_gpu": Axis(route="gpu"),
}


class Transfer(TransferSettings):
    """[Moves `size` bytes](../docs/transfers.md) from `src` to `dst`, and checks what arrived. Each
    GPU, pair of GPUs and NUMA node is measured in turn. The metrics are `bandwidth` and `time`.
    With `method: chase`, the metric is `latency`."""

    name = "transfer"
    declares = Declaration(
        metrics={
            "bandwidth": Metric("B/s"),
            "latency": Metric("s", "lower"),
            LINK_SHARE: Metric("1", None),
        },
        axes=dict.fromkeys(["size", "chunk", "stride"], Axis("B")) | ROUTE_AXES,
        methods="A transfer counts each byte that it delivers once, without gaps.",
    )

    @classmethod
    def implied(cls, axes: Mapping[str, list[Any]]) -> dict[str, Any]:
        return {"reserve": max(axes["size"])} if "size" in axes else {}

    def declaration(self) -> Declaration:
        declared, (src, dst) = super().declaration(), self.ends
        if src.on_gpu == dst.on_gpu and not self._two_gpus:
            one_way = None in self.buffers(src, dst)
            bandwidth = Metric("B/s", ceiling="memory" if one_way else "copy")
        else:
            sizes = Sizes(least=2**26) if self._fills_host_link else None
            bandwidth = Metric("B/s", ceiling="link", near_ceiling=sizes)
        return replace(declared, metrics=declared.metrics | {"bandwidth": bandwidth})

    @property
    def _fills_host_link(self) -> bool:
        """Whether it is a plain copy between one GPU and the pinned memory nearest to it."""
        plain = (self.method, self.shape, self.numa, self.prepare) == (
            "copy",
            "pair",
            "near",
            "none",
        )
        near = any(end.kind == "pinned" and end.place is None for end in self.ends)
        managed = any(end.managed for end in self.ends)
        return plain and near and not (managed or self.duplex or self.chunk)

    def params(self) -> dict[str, Scalar]:
        unused = {} if self.cpu_legs else {"threads": None}
        return self.model_dump(mode="json", exclude={"reserve"}) | unused

    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in super().identity().items() if key != "reserve"}

    def cpu_request(self) -> tuple[str, int | None] | None:
        on_host = self.cpu_legs and not any(end.on_gpu for end in self.ends)
        return ("all", self.cpu_threads) if on_host else None

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        return routes.lanes(self, topology, self._set_up, self.cpu_threads)

    def _set_up(self, route: routes.Route, stack: ExitStack) -> Load:
        from heatsoak.workloads.transfer.load import TransferLoad

        return TransferLoad(self, route, stack)

    def routes_on(self, gpus: int, nodes: int) -> int:
        """About how many routes there are on such a host. Planning cannot see the real one."""
        ends = self.ends[:1] if self.dst == "same" else self.ends
        free = [end for end in ends if end.place is None]
        on_gpus = sum(end.on_gpu for end in free)
        numa_choices = nodes if self.numa == "all" else 1
        return int(gpus**on_gpus * numa_choices ** max(1, len(free) - on_gpus))

    def expected_s(self) -> float:
        longest_s = self.pace().duration_s
        measuring_s = min(longest_s, 1) if self.precision else longest_s
        return self.routes_on(gpus=4, nodes=2) * (measuring_s + min(self.span / 2e9, 60))

    def timeout_s(self) -> float:
        # Page faults move as little as 100 MB/s, and a chase over PCIe about as much.
        each_s = 1.25 * self.pace().duration_s + min(self.span / 1e8, 300)
        return 120 + self.routes_on(gpus=8, nodes=8) * each_s
