"""The fixtures `cuda` and `hip`, which put the stand-in in place of a vendor's libraries."""

import importlib
import inspect
import shutil
import sys
from contextlib import contextmanager

import pytest
from fakes import cuda as stand_in
from fakes.hip import Hip

from heatsoak.devices import context, gpus, vendors
from heatsoak.devices.cuda import driver
from heatsoak.devices.hip import blas as hip_blas
from heatsoak.devices.hip import compiler as hip_compiler
from heatsoak.devices.hip import driver as hip_driver
from heatsoak.devices.hip import rocm, smi
from heatsoak.devices.hip.architectures import ARCHITECTURES
from heatsoak.devices.native import Call
from heatsoak.store import busy
from heatsoak.workloads.transfer import buffers

_BLAS = "heatsoak.devices.cuda.blas"


@pytest.fixture(scope="session")
def cpu_kernels(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++ to run the GPU's kernels on the CPU")
    return stand_in.compile_kernels(tmp_path_factory.mktemp("kernels"))


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_vendors") and "cuda" in metafunc.fixturenames:
        metafunc.parametrize("cuda", ["nvidia", "amd"], indirect=True)


@pytest.fixture
def cuda(request, cpu_kernels):
    """Three stand-in GPUs. Set its fields before the first run.

    They are NVIDIA's. A test that is marked `both_vendors` is run again with AMD's.
    """
    if getattr(request, "param", "") == "amd":
        yield request.getfixturevalue("hip")
        return
    fake = stand_in.Cuda(cpu_kernels)
    with _in_place(fake, vendors.NVIDIA) as patch:
        patch.setattr(driver, "_library", lambda: fake.library)
        importlib.reload(importlib.import_module(_BLAS))
        yield fake
    if importlib.util.find_spec("nvmath"):  # tests on a real GPU may follow
        importlib.reload(sys.modules[_BLAS])


@pytest.fixture
def hip(cpu_kernels):
    """Three stand-ins for an MI300X, with a small cache. Set its fields before the first run."""
    fake = Hip(cpu_kernels)

    def counted(name, function, arguments, *more):
        """C takes any number of arguments without complaint."""
        assert len(arguments) == len(inspect.signature(fake.functions[name]).parameters), name
        return Call(name, function, arguments, *more)

    with _in_place(fake, vendors.AMD) as patch:
        patch.setattr(rocm, "library", lambda name: fake.library)
        patch.setattr(hip_compiler, "machine_code", fake.machine_code)
        for module in (hip_driver, hip_blas):
            patch.setattr(module, "Call", counted)
        for name, each in ARCHITECTURES.items():
            patch.setitem(ARCHITECTURES, name, each._replace(cache_bytes=2**14))
        for name in (*vendors.AMD.masks, "GPU_MAX_HW_QUEUES"):
            patch.delenv(name, raising=False)
        yield fake


@contextmanager
def _in_place(fake, vendor):
    def forget():
        buffers.release()
        for cached in (gpus.visible, context.of, smi._handles):
            cached.cache_clear()

    forget()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vendors, "current", lambda root=None: vendor)
        patch.setattr(gpus, "attached", lambda: ["nvidia0"])
        patch.setattr(busy, "LEAST_SHARE", 0)  # the made-up clock runs slower than the wall's
        for name, module in fake.modules().items():
            patch.setitem(sys.modules, name, module)
        yield patch
        forget()
    assert not fake.errors
