"""The stand-in GPU as AMD's libraries show it: HIP, hiprtc, hipBLAS, hipBLASLt and amdsmi.

It has the traps that HIP's source has: calls that succeed and do nothing, or do something else.
"""

import ctypes
import os
from dataclasses import dataclass, field

import numpy as np
from fakes.cuda import (
    HOST,
    INVALID_VALUE,
    KERNEL_S,
    OUT_OF_MEMORY,
    RATES,
    Cuda,
    Timeline,
    read,
    require,
    write,
)
from fakes.smi import Amdsmi, pci_address

from heatsoak.devices.hip.compiler import MachineCode

MI250X = {"target": "gfx90a:sramecc+:xnack-", "chip": "0x7408"}
MI300A = {"target": "gfx942:sramecc+:xnack+", "chip": "0x74a0"}
MI300X = {"target": "gfx942:sramecc+:xnack+", "chip": "0x74a1"}
INVALID_CONFIGURATION, NO_DEVICE, NOT_SUPPORTED = 9, 100, 801
BLAS_INVALID_VALUE, BLAS_NOT_SUPPORTED = 3, 7
ANY_DIRECTION, TRANSPOSED = 4, 112
_NUMPY_TYPES = {0: "f4", 1: "f8", 2: "f2"}


def matrix(address, dtype, order, pitch):
    """One that is stored by columns."""
    data = (ctypes.c_char * (order * pitch * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(data, dtype).reshape(order, pitch)[:, :order].T


@dataclass
class Hip(Cuda):
    PREFIX = "hip"

    target: str = MI300X["target"]
    chip: str = MI300X["chip"]
    shown: list | None = None
    """The GPUs that the masks left at the first call."""
    hardware_queues: int = 4
    keeps_scratch: bool = False
    may_read_numa_policy: bool = True
    has_tf32_kernels: bool = True
    queues: dict = field(default_factory=dict)
    allocations: list = field(default_factory=list)
    """The kind and flags of each."""
    advice: list = field(default_factory=list)
    smi_answers: dict = field(default_factory=dict)

    def machine_code(self, code, names, target, clock_khz):
        assert (target, clock_khz) == (self.target, 25_000)
        self.compiled.append((code, (), *names))
        return MachineCode(b"image", (names[0].encode(),), "")

    def modules(self):
        return {"amdsmi": Amdsmi(self)}

    def _rate(self, src, dst):
        """Copies take the direct way with or without peer access."""
        if src != dst and HOST not in (src, dst) and (src, dst) not in self.unreachable:
            return RATES["peer"]
        return super()._rate(src, dst)

    def hipGetDeviceCount(self, out):
        if self.shown is None:
            environment, self.shown = os.environ, list(range(self.gpus))
            second = environment.get("HIP_VISIBLE_DEVICES") or environment.get(
                "CUDA_VISIBLE_DEVICES"
            )
            for mask in filter(None, (environment.get("ROCR_VISIBLE_DEVICES"), second)):
                numbers = map(int, mask.split(","))
                self.shown = [self.shown[n] for n in numbers if 0 <= n < len(self.shown)]
            self.hardware_queues = int(environment.get("GPU_MAX_HW_QUEUES", 4))
            self.keeps_scratch = environment.get("HSA_NO_SCRATCH_RECLAIM") == "1"
        write(out, len(self.shown), ctypes.c_int)
        require(self.shown, NO_DEVICE)

    def hipRuntimeGetVersion(self, out):
        write(out, 60342134, ctypes.c_int)

    def hipDeviceGetPCIBusId(self, out, length, device):
        ctypes.memmove(out, text := pci_address(self.shown[device]).encode(), len(text))

    def hipGetDevicePropertiesR0600(self, out, device):
        ctypes.memmove(out, bytes(1160) + self.target.encode().ljust(312, b"\0"), 1472)

    def hipDeviceGetAttribute(self, out, which, device):
        values = {16: self.chip == MI300A["chip"], 57: 512, 63: 2, 74: 2**16, 10017: 25_000}
        write(out, values[which], ctypes.c_int)

    def hipSetDevice(self, device):
        self.opened.add(device)
        self._thread.gpu = device

    def hipCtxSynchronize(self):
        require(False, NOT_SUPPORTED)

    def hipCtxEnablePeerAccess(self, context, flags):
        """Succeeds, and does nothing."""

    def hipDeviceEnablePeerAccess(self, device, flags):
        self.cuCtxEnablePeerAccess(device + 1, flags)

    def hipDeviceDisablePeerAccess(self, device):
        self.cuCtxDisablePeerAccess(device + 1)

    def hipHostMalloc(self, out, size, flags):
        """It ignores the flag for write-combining."""
        require(flags >> 30 != 3, INVALID_VALUE)
        require(self.may_read_numa_policy or not flags & 0x20000000, OUT_OF_MEMORY)
        self.allocations.append(("pinned", flags))
        self._allocate(out, size, "pinned", HOST)

    def hipMemAdvise(self, address, size, advice, device):
        require(device < self.gpus or device == 2**32 - 1, INVALID_VALUE)
        self.advice.append(advice)
        self.cuMemAdvise_v2(address, size, advice, device)

    def hipMemPrefetchAsync(self, address, size, device, stream):
        location = 2 if device == 2**32 - 1 else 1 | device << 32
        self.cuMemPrefetchAsync_v2(address, size, location, 0, stream)

    def hipMemcpyAsync(self, dst, src, size, kind, stream):
        require(kind == ANY_DIRECTION, INVALID_VALUE)
        self.cuMemcpyAsync(dst, src, size, stream)

    def hipMemcpyPeerAsync(self, dst, dst_device, src, src_device, size, stream):
        """It is made at once, even while its stream is captured."""
        timeline = self._own(stream)
        captured, timeline.captured = timeline.captured, None
        self.cuMemcpyPeerAsync(dst, dst_device + 1, src, src_device + 1, size, stream)
        timeline.captured = captured

    def hipMemcpy2DAsync(self, dst, dst_pitch, src, src_pitch, width, rows, kind, stream):
        require(kind == ANY_DIRECTION and width <= min(dst_pitch, src_pitch), INVALID_VALUE)
        self._copy(stream, dst, src, (width, rows, 1), (dst_pitch, 0), (src_pitch, 0))

    def hipMemcpy3DAsync(self, description, stream):
        box = read(description, 20)
        require(not any(box[0:4] + box[8:12]) and box[19] == ANY_DIRECTION, INVALID_VALUE)
        require(box[16] <= box[6] <= box[5] and box[16] <= box[14] <= box[13], INVALID_VALUE)
        self._copy(stream, box[12], box[4], box[16:19], (box[13], box[15]), (box[5], box[7]))

    def hipModuleLoadData(self, out, image):
        write(out, self._keep((ctypes.string_at(image), self.gpu)))

    def hipModuleGetFunction(self, out, module, name):
        write(out, self._keep((ctypes.string_at(name).decode(), self.handles[module][1])))

    def hipModuleLaunchKernel(self, kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra):
        require(gx * bx < 2**32, INVALID_CONFIGURATION)
        if self.handles[kernel][0] == "play":
            halt = read(read(values, 8)[7])[0]
            assert self._block(halt).place == HOST, "a kernel sees no change in a GPU's memory"
        self.cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra)

    def hipStreamCreateWithFlags(self, out, flags):
        """Streams beyond the number of queues share them, and so take turns."""
        with self._one_kernel:
            queues = self.queues.setdefault(self.gpu, [])
            if len(queues) < self.hardware_queues:
                queues.append(Timeline(self.gpu))
            in_use = [*self.handles.values()]
            write(out, self._keep(min(queues, key=lambda x: sum(x is y for y in in_use))))

    def hipFree(self, address):
        self.cuMemFree_v2(address)

    hipDrvGetErrorString = Cuda.cuGetErrorString
    hipDeviceGet = Cuda.cuDeviceGet
    hipDeviceGetName = Cuda.cuDeviceGetName
    hipDeviceSynchronize = Cuda.cuCtxSynchronize
    hipDeviceCanAccessPeer = Cuda.cuDeviceCanAccessPeer
    hipMemGetInfo = Cuda.cuMemGetInfo_v2
    hipMalloc = Cuda.cuMemAlloc_v2
    hipMallocManaged = Cuda.cuMemAllocManaged
    hipHostFree = Cuda.cuMemFreeHost
    hipHostRegister = Cuda.cuMemHostRegister_v2
    hipHostUnregister = Cuda.cuMemHostUnregister
    hipHostGetDevicePointer = Cuda.cuMemHostGetDevicePointer_v2
    hipMemsetD8Async = Cuda.cuMemsetD8Async
    hipStreamDestroy = Cuda.cuStreamDestroy_v2
    hipStreamSynchronize = Cuda.cuStreamSynchronize
    hipStreamWaitEvent = Cuda.cuStreamWaitEvent
    hipStreamBeginCapture = Cuda.cuStreamBeginCapture_v2
    hipStreamEndCapture = Cuda.cuStreamEndCapture
    hipEventCreateWithFlags = Cuda.cuEventCreate
    hipEventDestroy = Cuda.cuEventDestroy_v2
    hipEventRecord = Cuda.cuEventRecord
    hipEventSynchronize = Cuda.cuEventSynchronize
    hipEventElapsedTime = Cuda.cuEventElapsedTime
    hipGraphInstantiateWithFlags = Cuda.cuGraphInstantiateWithFlags
    hipGraphUpload = Cuda.cuGraphUpload
    hipGraphLaunch = Cuda.cuGraphLaunch
    hipGraphExecDestroy = Cuda.cuGraphExecDestroy
    hipGraphDestroy = Cuda.cuGraphDestroy

    def _multiply(self, stream, dtype, order, transposed, a, b, c):
        """Each matrix is an address and a pitch. Only small products in NumPy's types are made."""

        def work():
            if dtype and order <= 128:
                left, right, result = (matrix(at, dtype, order, pitch) for at, pitch in (a, b, c))
                with np.errstate(all="ignore"):
                    result[:] = (left.T if transposed else left).astype(float) @ right
            return KERNEL_S

        self._queue(stream, work)

    def _gemm(self, dtype, handle, a_op, b_op, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        state = self.handles[handle]
        assert not state["atomics"], "results would differ from one product to the next"
        scalars = [matrix(each, dtype, 1, 1)[0, 0] for each in (alpha, beta)]
        require(m == n == k and b_op == 111 and scalars == [1, 0], BLAS_INVALID_VALUE)
        self._multiply(state["stream"], dtype, m, a_op == TRANSPOSED, (a, lda), (b, ldb), (c, ldc))

    def hipblasDgemm(self, handle, a_op, b_op, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        self._gemm("f8", handle, a_op, b_op, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)

    def hipblasSgemm(self, handle, a_op, b_op, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        self._gemm("f4", handle, a_op, b_op, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)

    def hipblasCreate(self, out):
        write(out, self._keep({"atomics": True}))

    def hipblasSetStream(self, handle, stream):
        self.handles[handle]["stream"] = stream

    def hipblasSetAtomicsMode(self, handle, mode):
        self.handles[handle]["atomics"] = mode

    def hipblasDestroy(self, handle):
        del self.handles[handle]

    def hipblasLtCreate(self, out):
        """It calls hipMemset, which fails while any thread captures, whatever the mode."""
        capturing = [
            x for x in [*self.handles.values()] if getattr(x, "captured", None) is not None
        ]
        assert not capturing, "hipBLASLt would exit the process"
        self.hipblasCreate(out)

    def hipblasLtGetVersion(self, handle, out):
        write(out, 1000, ctypes.c_int)

    def hipblasLtMatmulDescCreate(self, out, arithmetic, scale):
        write(out, self._keep({"arithmetic": arithmetic}))

    def hipblasLtMatmulDescSetAttribute(self, handle, attribute, value, size):
        self.handles[handle][attribute] = int.from_bytes(ctypes.string_at(value, size), "little")

    def hipblasLtMatrixLayoutCreate(self, out, dtype, rows, columns, pitch):
        write(out, self._keep({"dtype": dtype, "order": rows, "pitch": pitch}))

    def hipblasLtMatmulAlgoGetHeuristic(
        self, handle, operation, a, b, c, d, preference, most, results, count
    ):
        kind = self.handles[a]["dtype"], self.handles[operation]["arithmetic"]
        later = [(0, 6), (1000, 2)] if self.target.startswith("gfx942") else []
        require(kind in [(0, 2), (2, 2), (14, 2), *later], BLAS_NOT_SUPPORTED)
        first = 3 if kind == (0, 6) and self.has_tf32_kernels else 1  # or it gives those of fp32
        for number in range(2):
            write(results + 56 * number, first + number)
        write(count, 2, ctypes.c_int)

    def hipblasLtMatmul(
        self, handle, operation, alpha, a, a_is, b, b_is, beta, c, c_is, d, d_is, algorithm, space,
        size, stream
    ):  # fmt: skip
        scalars = [matrix(each, "f4", 1, 1)[0, 0] for each in (alpha, beta)]
        require(read(algorithm)[0] in (1, 2, 3, 4) and scalars == [1, 0], BLAS_INVALID_VALUE)
        require(self._block(space, size).kind == "gpu", BLAS_INVALID_VALUE)
        layout, transposed = self.handles[a_is], self.handles[operation].get(0) == TRANSPOSED
        operands = [(at, self.handles[x]["pitch"]) for at, x in ((a, a_is), (b, b_is), (d, d_is))]
        dtype = _NUMPY_TYPES.get(layout["dtype"])
        self._multiply(stream, dtype, layout["order"], transposed, *operands)

    hipblasLtMatmulPreferenceCreate = hipblasCreate
    hipblasLtMatmulPreferenceSetAttribute = hipblasLtMatmulDescSetAttribute
    hipblasLtDestroy = hipblasLtMatmulPreferenceDestroy = hipblasDestroy
    hipblasLtMatmulDescDestroy = hipblasLtMatrixLayoutDestroy = hipblasDestroy
