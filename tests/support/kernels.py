"""What the GPU loads ask to have compiled, as the stand-in notes it."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import product

from fakes import cuda as fake_cuda

from heatsoak.devices import context
from heatsoak.devices.gpus import Gpu
from heatsoak.errors import Unavailable, WrongResult
from heatsoak.workloads.base import gpu_lane
from heatsoak.workloads.burn.model import Burn
from heatsoak.workloads.gemm.model import Gemm
from heatsoak.workloads.gemm.precisions import PRECISIONS
from heatsoak.workloads.memtest.model import Memtest
from heatsoak.workloads.pulse.model import Pulse
from heatsoak.workloads.sdc.model import Sdc
from heatsoak.workloads.stream.kernels import ITEM_BYTES, KERNELS
from heatsoak.workloads.stream.model import Stream

LOADS = [
    *(Gemm(device="gpu", size=17, dtype=dtype) for dtype in PRECISIONS),
    *(Stream(device="gpu", size=9, kernel=x, dtype=y) for x, y in product(KERNELS, ITEM_BYTES)),
    Burn(device="gpu", dtype="fp16"),
    Pulse(device="gpu"),
    Memtest(device="gpu", memory="1MiB", retention=0),
    Sdc(device="gpu"),
]
# The stand-in for the driver runs only these, so the tests of transfers keep the list complete.
MOVES = [*fake_cuda.KERNELS, "empty<>", "empty<1>", "empty<4096>"]


def opened(workload):
    gpu = Gpu(0, "GPU-0", "Stand-in", "0000:00:00.0")
    return gpu_lane(gpu, "gpu", partial(workload.on_gpu, gpu)).open()


def requests(cuda):
    """By source and options, the kernels that all loads together ask for."""
    cuda.memory_bytes = 2**34
    for workload in LOADS:
        with suppress(Unavailable, WrongResult), opened(workload) as load:
            if isinstance(workload, Gemm | Stream | Memtest):
                load.verify()
    for name in MOVES:
        context.of(0).kernel(fake_cuda.SOURCES["transfer.cu"], name)
    context.of(0).kernel(fake_cuda.SOURCES["gate.cu"], "wait_until_open")
    found = defaultdict(set)
    for code, options, name in cuda.compiled:
        found[code, options].add(name)
    return found
