"""Matrix products through cuBLASLt."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from heatsoak.devices.interface import MOST_ALGORITHMS, WORKSPACE_BYTES, Matrix, Product
from heatsoak.errors import Unavailable

try:
    from nvmath import CudaDataType
    from nvmath.bindings import cublasLt as lt
    from nvmath.bindings.cublas import ComputeType, Operation
except ImportError as error:
    raise Unavailable(
        f"nvmath-python cannot be loaded; install heatsoak's cuda12 or cuda13 extra ({error})",
        needs="module:nvmath" if isinstance(error, ModuleNotFoundError) else "",
    ) from error

# How a type is stored, and its arithmetic.
_TYPES = {
    "fp64": (CudaDataType.CUDA_R_64F, ComputeType.COMPUTE_64F),
    "fp32": (CudaDataType.CUDA_R_32F, ComputeType.COMPUTE_32F),
    "tf32": (CudaDataType.CUDA_R_32F, ComputeType.COMPUTE_32F_FAST_TF32),
    "fp16": (CudaDataType.CUDA_R_16F, ComputeType.COMPUTE_32F),
    "bf16": (CudaDataType.CUDA_R_16BF, ComputeType.COMPUTE_32F),
    "fp8": (CudaDataType.CUDA_R_8F_E4M3, ComputeType.COMPUTE_32F),
}
LIBRARY = "cuBLAS"
OVERRIDES = {
    "fp64": [("CUBLAS_EMULATE_DOUBLE_PRECISION", "1")],
    "fp32": [("CUBLAS_EMULATE_SINGLE_PRECISION", "1")],
    "tf32": [("NVIDIA_TF32_OVERRIDE", "0")],
}


def product(inputs: Matrix, result: str, stream: int, workspace: int, stack: ExitStack) -> Product:
    return _Matmul(inputs, result, stream, workspace, stack)


class _Matmul:
    def __init__(
        self, inputs: Matrix, result: str, stream: int, workspace: int, stack: ExitStack
    ) -> None:
        dtype, order, pitch = inputs
        self._stream, self._workspace, self._stack = stream, workspace, stack
        self.library = f"cuBLASLt {lt.get_version()}"
        stored, arithmetic = _TYPES[dtype]
        scale, scalar = ("fp64", "f8") if dtype == "fp64" else ("fp32", "f4")
        self._one, self._zero = np.array(1, scalar), np.array(0, scalar)
        self._handle = self._create("")
        self._operation = self._create("matmul_desc_", arithmetic, _TYPES[scale][0])
        self.a_by_rows = dtype != "fp32"
        transpose = np.array(Operation.T if self.a_by_rows else Operation.N, np.int32)
        lt.matmul_desc_set_attribute(
            self._operation, lt.MatmulDescAttribute.TRANSA, transpose.ctypes.data, transpose.nbytes
        )
        self._inputs = self._create("matrix_layout_", stored, order, order, pitch)
        self._output = self._create("matrix_layout_", _TYPES[result][0], order, order, pitch)
        self._algorithms = self._suggested()
        self.choices = len(self._algorithms)

    def queue(self, a: int, b: int, c: int, choice: int) -> None:
        lt.matmul(
            *(self._handle, self._operation, self._one.ctypes.data),
            *(a, self._inputs, b, self._inputs, self._zero.ctypes.data),
            *(c, self._output, c, self._output, self._algorithms[choice:].ctypes.data),
            *(self._workspace, WORKSPACE_BYTES, self._stream),
        )

    def _create(self, kind: str, *arguments: int) -> int:
        handle: int = getattr(lt, f"{kind}create")(*arguments)
        self._stack.callback(getattr(lt, f"{kind}destroy"), handle)
        return handle

    def _suggested(self) -> Any:
        preference, attributes = self._create("matmul_preference_"), lt.MatmulPreferenceAttribute
        for attribute, value in (
            (attributes.MAX_WORKSPACE_BYTES, np.array(WORKSPACE_BYTES, "u8")),
            # Partial sums stay in the compute type, never in a narrower result.
            (attributes.REDUCTION_SCHEME_MASK, np.array(lt.ReductionScheme.COMPUTE_TYPE, "u4")),
        ):
            lt.matmul_preference_set_attribute(
                preference, attribute, value.ctypes.data, value.nbytes
            )
        found, count = (
            np.zeros(MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype),
            np.array(0, "i4"),
        )
        layouts = (self._inputs, self._inputs, self._output, self._output)
        lt.matmul_algo_get_heuristic(
            *(self._handle, self._operation, *layouts, preference),
            *(MOST_ALGORITHMS, found.ctypes.data, count.ctypes.data),
        )
        return found[:count]
