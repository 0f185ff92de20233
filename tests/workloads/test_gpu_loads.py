"""GEMM and STREAM on a real GPU."""

import time
from functools import partial

import numpy as np
import pytest

from heatsoak.devices import blas, context, gpus
from heatsoak.errors import HeatsoakError, WrongResult
from heatsoak.measure import harness
from heatsoak.workloads.base import gpu_lane
from heatsoak.workloads.gemm.model import Gemm
from heatsoak.workloads.gemm.precisions import PRECISIONS
from heatsoak.workloads.stream.kernels import KERNELS
from heatsoak.workloads.stream.model import Stream

pytestmark = pytest.mark.gpu


def opened(workload):
    gpu = gpus.visible()[0]
    return gpu_lane(gpu, "gpu", partial(workload.on_gpu, gpu)).open()


@pytest.mark.nvidia
def test_cuda_and_nvml_name_the_same_gpu():
    import pynvml

    pynvml.nvmlInit()
    for gpu in gpus.visible():
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        assert pynvml.nvmlDeviceGetPciInfo(handle).busId.lower().endswith(gpu.pci_address[-10:])


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("size", [1, 17, 1001, 4096])
def test_gemm_passes_only_once_it_has_run_and_one_wrong_element_fails_it(dtype, size):
    if reason := blas.obstacle(context.of(0), dtype):
        pytest.skip(reason)
    with opened(Gemm(device="gpu", size=size, dtype=dtype)) as load:
        with pytest.raises(WrongResult, match=f"{size**2} of {size**2} "):
            load.verify()
        assert load.run(3) > 0
        load.verify()
        exponent = load.result + PRECISIONS[dtype].output_bytes - 1
        load.matrices.stream.fill(exponent, 1, 0x7B)()  # a huge one
        with pytest.raises(WrongResult, match=" 1 of "):
            load.verify()


def test_gemm_agrees_with_numpy():
    with opened(Gemm(device="gpu", size=96)) as load:
        load.run(1)
        a, b, c = (
            load.matrices.stream.read(x, 96**2, "f8").reshape(96, 96)
            for x in (load.matrices.a, load.matrices.b, load.result)
        )
    assert a.std() == pytest.approx(3**-0.5, rel=0.05)
    np.testing.assert_allclose(
        c.T, (a if load.matrices.matmul.a_by_rows else a.T) @ b.T, atol=1e-12
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", ["fp64", "fp32"])
@pytest.mark.parametrize("size", [1, 1001, 2**23 + 3])
def test_stream_passes_only_once_it_has_run_and_one_wrong_element_fails_it(kernel, dtype, size):
    with opened(Stream(device="gpu", size=size, kernel=kernel, dtype=dtype)) as load:
        with pytest.raises(WrongResult):
            load.verify()
        assert load.run(700) > 0
        load.verify()
        kind = "f4" if dtype == "fp32" and kernel != "dot" else "f8"
        last = load.out + (0 if kernel == "dot" else (size - 1) * np.dtype(kind).itemsize)
        load.stream.write(last, load.stream.read(last, 1, kind) + 1)
        with pytest.raises(WrongResult, match=" 1 of "):
            load.verify()


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("fp16", 4000), ("bf16", 4096), ("tf32", 1500), ("fp8", 3000), ("fp32", 1500)],
)
def test_a_product_of_several_kernels_keeps_the_gpu_busy(dtype, size):
    if reason := blas.obstacle(context.of(0), dtype):
        pytest.skip(reason)
    gemm = Gemm(device="gpu:0", size=size, dtype=dtype, duration=0.5, warmup=0)
    (outcome,) = harness.run(gemm, harness.RunOptions(time.monotonic())).outcomes
    assert (outcome.status, outcome.reason) == ("ok", "")


@pytest.mark.parametrize(
    "workload", [Gemm(device="gpu", size=10**6), Stream(device="gpu", size=10**12)]
)
def test_a_size_that_cannot_fit_is_refused(workload):
    with pytest.raises(HeatsoakError, match="of GPU memory"), opened(workload):
        pass


def test_memory_goes_back_after_a_run():
    def free_after(workload):
        with opened(workload) as load:
            load.run(1)
            load.verify()
        return context.of(0).free_bytes()

    before = free_after(Gemm(device="gpu", size=64))
    assert free_after(Stream(device="gpu", size="6GiB")) > before - 2**28
    assert free_after(Gemm(device="gpu", size=12000, dtype="fp32")) > before - 2**28
