"""The fixture `cuda`, which puts the stand-in in place of NVIDIA's libraries."""

import importlib
import shutil
import sys

import pytest
from fakes import cuda as stand_in

from heatsoak.devices import context, gpus
from heatsoak.devices.cuda import driver
from heatsoak.store import busy
from heatsoak.workloads.transfer import buffers

_BLAS = "heatsoak.devices.cuda.blas"


@pytest.fixture(scope="session")
def cpu_kernels(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++ to run the GPU's kernels on the CPU")
    return stand_in.compile_kernels(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def cuda(cpu_kernels, monkeypatch):
    """Three stand-in GPUs. Set its fields before the first run."""
    fake, caches = stand_in.Cuda(cpu_kernels), (gpus.visible, context.of)

    def forget():
        buffers.release()
        for cached in caches:
            cached.cache_clear()

    forget()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "_library", lambda: fake.library)
        patch.setattr(gpus, "attached", lambda: ["nvidia0"])
        patch.setattr(busy, "LEAST_SHARE", 0)  # the made-up clock runs slower than the wall's
        for name, module in fake.modules().items():
            patch.setitem(sys.modules, name, module)
        importlib.reload(importlib.import_module(_BLAS))
        yield fake
        forget()
    if importlib.util.find_spec("nvmath"):  # tests on a real GPU may follow
        importlib.reload(sys.modules[_BLAS])
    assert not fake.errors
