"""Matrix products through hipBLASLt, or through hipBLAS in fp64 and fp32, where it is tuned."""

import ctypes
from contextlib import ExitStack

from heatsoak.devices import native
from heatsoak.devices.hip import driver, rocm
from heatsoak.devices.interface import MOST_ALGORITHMS, WORKSPACE_BYTES, Matrix, Product
from heatsoak.devices.native import Argument, Call, Words, words
from heatsoak.errors import Unavailable

LIBRARY = "hipBLASLt"
OVERRIDES = {"tf32": [("HIPBLASLT_OVERRIDE_COMPUTE_TYPE_XF32", value) for value in "02"]}

# From the libraries' headers.
DATA_TYPES = {"fp32": 0, "tf32": 0, "fp16": 2, "bf16": 14, "fp8": 1000}  # fp8 is E4M3 FNUZ
COMPUTE_FP32, COMPUTE_TF32 = 2, 6
AS_STORED, TRANSPOSED = 111, 112
ATOMICS_NOT_ALLOWED = 0
TRANSPOSE_A, MOST_WORKSPACE_BYTES = 0, 1
HEURISTIC_BYTES = 56  # it begins with the algorithm, and that with its kernel's 32-bit number
NOT_SUPPORTED = 7


def product(inputs: Matrix, result: str, stream: int, workspace: int, stack: ExitStack) -> Product:
    if inputs.dtype in ("fp64", "fp32"):
        return _Gemm(inputs, stream, stack)
    return _Matmul(inputs, result, stream, workspace, stack)


class _Gemm:
    a_by_rows, choices = False, 1

    def __init__(self, inputs: Matrix, stream: int, stack: ExitStack) -> None:
        self._inputs, self._handle = inputs, _create(stack, "hipblas")
        _call("hipblasSetStream", self._handle, stream)()
        # With atomics the order of a sum varies, and a burn compares results bit for bit.
        _call("hipblasSetAtomicsMode", self._handle, ATOMICS_NOT_ALLOWED)()
        double = inputs.dtype == "fp64"
        self._function = "hipblasDgemm" if double else "hipblasSgemm"
        scalar = (ctypes.c_double if double else ctypes.c_float) * 1
        self._one, self._zero = scalar(1), scalar(0)
        self.library = f"hipBLAS on HIP {driver.get('hipRuntimeGetVersion')}"

    def queue(self, a: int, b: int, c: int, choice: int) -> None:
        _, order, pitch = self._inputs
        shape = (AS_STORED, AS_STORED, order, order, order)
        operands = (self._one, a, pitch, b, pitch, self._zero, c, pitch)
        _call(self._function, self._handle, *shape, *operands)()


class _Matmul:
    a_by_rows = True

    def __init__(
        self, inputs: Matrix, result: str, stream: int, workspace: int, stack: ExitStack
    ) -> None:
        dtype, order, pitch = inputs
        self._queueing = (workspace, WORKSPACE_BYTES, stream)
        self._one, self._zero = (ctypes.c_float * 1)(1), (ctypes.c_float * 1)(0)
        self._handle = _create(stack, "hipblasLt")
        self._operation = _operation(stack, COMPUTE_TF32 if dtype == "tf32" else COMPUTE_FP32)
        self._inputs, self._output = (
            _create(stack, "hipblasLtMatrixLayout", DATA_TYPES[each], order, order, pitch)
            for each in (dtype, result)
        )
        _call("hipblasLtGetVersion", self._handle, version := words(0))()
        self.library = f"{LIBRARY} {version[0]}"
        self._algorithms = self._suggest(self._operation, stack)
        self.choices = len(self._algorithms)
        if dtype == "tf32":
            # Without a tf32 kernel for this size, it suggests those of fp32 and does not say so.
            # A kernel has only one arithmetic.
            for_fp32 = self._suggest(_operation(stack, COMPUTE_FP32), stack)
            if _kernels(self._algorithms) & _kernels(for_fp32):
                raise Unavailable(
                    f"{self.library} has no tf32 product of order {order}, and would use fp32"
                )

    def queue(self, a: int, b: int, c: int, choice: int) -> None:
        inputs = (self._one, a, self._inputs, b, self._inputs)
        outputs = (self._zero, c, self._output, c, self._output)
        arguments = (self._operation, *inputs, *outputs, self._algorithms[choice], *self._queueing)
        _call("hipblasLtMatmul", self._handle, *arguments)()

    def _suggest(self, operation: int, stack: ExitStack) -> list[Words]:
        preference = _create(stack, "hipblasLtMatmulPreference")
        limit, count = words(WORKSPACE_BYTES), words(0)
        _call("hipblasLtMatmulPreferenceSetAttribute", preference, MOST_WORKSPACE_BYTES, limit, 8)()
        found = (ctypes.c_uint64 * (HEURISTIC_BYTES // 8) * MOST_ALGORITHMS)()
        layouts = (self._inputs, self._inputs, self._output, self._output)
        arguments = (operation, *layouts, preference, MOST_ALGORITHMS, found)
        _call("hipblasLtMatmulAlgoGetHeuristic", self._handle, *arguments, count)(NOT_SUPPORTED)
        return found[: count[0]]


def _operation(stack: ExitStack, arithmetic: int) -> int:
    found = _create(stack, "hipblasLtMatmulDesc", arithmetic, DATA_TYPES["fp32"])
    transposed = (ctypes.c_int32 * 1)(TRANSPOSED)
    _call("hipblasLtMatmulDescSetAttribute", found, TRANSPOSE_A, transposed, 4)()
    return found


def _kernels(algorithms: list[Words]) -> set[int]:
    return {ctypes.c_int32.from_buffer(each).value for each in algorithms}


def _call(name: str, *arguments: Argument) -> Call:
    library = "hipblaslt" if name.startswith("hipblasLt") else "hipblas"
    return Call(name, rocm.function(library, name), arguments, "hipBLAS status {}".format)


def _create(stack: ExitStack, kind: str, *arguments: int) -> int:
    with driver.CAPTURE_LOCK:
        handle = native.get(_call, f"{kind}Create", *arguments)
    stack.callback(_call(f"{kind}Destroy", handle))
    return handle
