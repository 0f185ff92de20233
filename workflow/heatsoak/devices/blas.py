"""Matrix products through the vendor's library."""

import os

from heatsoak.devices import vendors
from heatsoak.devices.context import Context
from heatsoak.devices.interface import WORKSPACE_BYTES, Matrix
from heatsoak.devices.stream import Stream
from heatsoak.errors import Unavailable


def obstacle(gpu: Context, dtype: str) -> str:
    """Why this GPU would not compute in this type. The library would use another unasked."""
    if dtype not in {"fp64", "fp32", *gpu.tensor_types}:
        return f"this GPU has no {dtype} arithmetic"
    library = vendors.blas()
    for name, value in library.OVERRIDES.get(dtype, ()):
        if os.environ.get(name) == value:
            return f"{name}={value} makes {library.LIBRARY} replace {dtype} arithmetic; unset it"
    return ""


class Matmul:
    """C = A B. B and C are stored by columns, and A as the type's fastest kernels need it."""

    def __init__(self, stream: Stream, inputs: Matrix, result: str) -> None:
        self._gpu, workspace = stream.gpu, stream.allocate(WORKSPACE_BYTES, 0)
        self._product = product = vendors.blas().product(
            inputs, result, stream.handle, workspace, stream.stack
        )
        self.library, self.a_by_rows = product.library, product.a_by_rows
        self.choices = product.choices
        """How many algorithms there are. The library expects the first to be the fastest."""
        if not self.choices:
            raise Unavailable(
                f"{self.library} has no {inputs.dtype} product of order {inputs.order}"
            )

    def queue(self, a: int, b: int, c: int, choice: int) -> None:
        self._gpu.make_current()
        self._product.queue(a, b, c, choice)
