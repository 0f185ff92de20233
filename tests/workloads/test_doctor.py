"""The doctor's trials on stand-in GPUs."""

import sys

import pytest

from heatsoak import devices
from heatsoak.devices import vendors
from heatsoak.errors import Unavailable
from heatsoak.workloads.doctor import gpu


@pytest.mark.both_vendors
def test_it_tries_every_gpu(cuda):
    assert gpu.run_kernel().startswith("on 3 GPU(s)")
    assert gpu.multiply().startswith(vendors.current().blas_name)
    assert sum(name.startswith("count_wrong") for _, _, name in cuda.compiled) == 3 * 2


def test_without_nvmath_kernels_run_and_products_do_not(cuda):
    with pytest.MonkeyPatch.context() as patch:  # undone before `cuda` takes its modules away
        patch.setitem(sys.modules, "nvmath", None)
        patch.delitem(sys.modules, "heatsoak.devices.cuda.blas")
        patch.delattr(devices.cuda, "blas")
        assert gpu.run_kernel()
        with pytest.raises(Unavailable, match="nvmath-python cannot be loaded"):
            gpu.multiply()
