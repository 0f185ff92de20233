"""The doctor's trials on each GPU. They make the same calls as the loads."""

from contextlib import ExitStack

from heatsoak.devices import context, gpus
from heatsoak.devices.stream import Stream
from heatsoak.errors import HeatsoakError

_SIZE = 64


def run_kernel() -> str:
    """Every GPU load needs its kernels compiled."""
    for gpu in (found := gpus.visible()):
        with ExitStack() as stack:
            stream = Stream(gpu.ordinal, stack)
            stream.fill_random(values := stream.allocate(8 * _SIZE), _SIZE, "fp64")
            if not all(abs(stream.read(values, _SIZE, "f8")) < 1):
                raise HeatsoakError(f"{gpu.uuid} computes wrong values")
    return f"on {len(found)} GPU(s): {', '.join(sorted({gpu.model for gpu in found}))}"


def multiply() -> str:
    """Matrix products need the vendor's libraries too. AMD has one for each of these types."""
    from heatsoak.workloads.gemm.gpu import Matrices

    libraries = set()
    for gpu in gpus.visible():
        for dtype in ("fp32", *context.of(gpu.ordinal).tensor_types & {"fp16"}):
            with ExitStack() as stack:
                matrices = Matrices(_SIZE, dtype, Stream(gpu.ordinal, stack))
                matrices.multiply(result := matrices.stream.allocate(matrices.result_bytes))
                matrices.verify(result)
                libraries.add(matrices.matmul.library)
    return ", ".join(sorted(libraries))
