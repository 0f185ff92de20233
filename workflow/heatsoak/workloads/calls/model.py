"""What single calls of CUDA or HIP, and of the C library cost their caller."""

from contextlib import ExitStack

from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.store.outcomes import Scalar
from heatsoak.workloads.base import Lane, Load
from heatsoak.workloads.calls.settings import COPIES, CallSettings
from heatsoak.workloads.transfer import routes
from heatsoak.workloads.transfer.model import ROUTE_AXES, Transfer


class Calls(CallSettings):
    """Measures [the cost of one call](../docs/transfers.md#call-costs), which compiled code
    repeats. The metric `time` is per call. It includes `overhead`, the time of a call that does
    nothing."""

    name = "calls"
    declares = Declaration(
        metrics={"overhead": Metric("s", None)},
        axes={"size": Axis("B")} | ROUTE_AXES,
        methods="Calls are repeated from compiled code, and their time includes that loop's.",
    )

    def params(self) -> dict[str, Scalar]:
        unused = [] if self.call in COPIES else ["src", "dst"]
        if self.graph == "none":
            unused.append("nodes")
        return super().params() | dict.fromkeys(unused)

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        return routes.lanes(self.transfer, topology, self._set_up, self.cpu_threads)

    def _set_up(self, route: routes.Route, stack: ExitStack) -> Load:
        from heatsoak.workloads.calls.load import CallLoad

        return CallLoad(self, route, stack)

    def expected_s(self) -> float:
        return self._sized.expected_s()

    def timeout_s(self) -> float:
        return self._sized.timeout_s()

    @property
    def _sized(self) -> Transfer:
        pace = {"duration": self.duration, "precision": self.precision}
        return self.transfer.model_copy(update={"size": self.size or 1, **pace})
