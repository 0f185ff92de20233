"""Dense matrix products."""

from contextlib import ExitStack
from typing import Annotated, Literal, Self

from pydantic import model_validator

from heatsoak.devices.gpus import Gpu
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric, Sizes
from heatsoak.workloads.base import DeviceWorkload, Load
from heatsoak.workloads.fields import AnyCase, Count


class Gemm(DeviceWorkload):
    """Multiplies square matrices of random values, through BLAS or the GPU vendor's library. On a
    CPU, small products use heatsoak's own kernel if that is faster. The metric is `flops`. One
    product counts as 2 size^3 operations."""

    name = "gemm"
    declares = Declaration(
        metrics={"flops": Metric("FLOP/s", ceiling="arithmetic", near_ceiling=Sizes(8192, 1024))},
        axes={"size": Axis(meaning="order of the matrices")},
        methods="A GEMM of order N counts as 2N³ operations.",
    )

    size: Count = 4000
    """The order of the matrices, which is their number of rows."""
    dtype: Annotated[Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8"], AnyCase] = "fp64"
    """A CPU supports only fp64 and fp32. The other four use tensor cores, and sum in fp32. fp8 is
    E4M3, with a bf16 result."""

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.device == "cpu" and self.dtype not in ("fp64", "fp32"):
            raise ValueError(
                f"dtype {self.dtype} runs only on a GPU; use device: gpu, or add "
                f"exclude: [{{device: cpu, dtype: {self.dtype}}}]"
            )
        return self

    def expected_s(self) -> float:
        # A run finishes whole products: one to size its batches, one to warm up, one to measure.
        # Assume fast hardware, since a run that is expected to outlast its job is refused.
        flops = 1e13 if self.threads == "all" else 1e11 * self.threads
        if self.device != "cpu":
            flops = 1e14 if self.dtype in ("fp64", "fp32") else 5e15
        product_s = min(2 * self.size**3 / flops, 1200)
        return product_s + sum(max(s, product_s) for s in (self.warmup, self.duration) if s)

    def timeout_s(self) -> float:
        # Allow for the fewest products that a run needs, on one slow core or the slowest GPU.
        # The cap keeps an impossible size, which fails at once, from asking Slurm for weeks.
        products, slowest_flops = (3, 1e10) if self.device == "cpu" else (7, 2e11)
        return super().timeout_s() + min(products * 2 * self.size**3 / slowest_flops, 3600)

    def on_cpu(self, cpus: tuple[int, ...], topology: Topology, stack: ExitStack) -> Load:
        from heatsoak.workloads.gemm.cpu import CpuGemm

        return CpuGemm(self.size, self.dtype, cpus, stack)

    def on_gpu(self, gpu: Gpu, stack: ExitStack) -> Load:
        from heatsoak.workloads.gemm.gpu import GpuGemm

        return GpuGemm(self.size, self.dtype, gpu, stack)
