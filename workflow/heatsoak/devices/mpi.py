"""Prepared calls of the MPI library that mpi4py has loaded, for compiled code to repeat.

Through mpi4py, a short message takes up to three times as long. Use these once MPI has started.
"""

import ctypes
import os
from functools import cache
from typing import Any

from heatsoak.devices.native import Call, symbol
from heatsoak.errors import Unavailable

MOST_ELEMENTS = 2**31 - 1
"""MPI counts in C ints."""

_GPU_QUERIES = {
    "NVIDIA": ("MPIX_Query_cuda_support",),
    "AMD": ("MPIX_Query_rocm_support", "MPIX_Query_hip_support"),  # Open MPI's, and MPICH's
}


@cache
def _library() -> ctypes.CDLL:
    """mpi4py's extension module. Its symbols include those of the library that it links."""
    from mpi4py import MPI

    return ctypes.CDLL(MPI.__file__)


def call(name: str, *arguments: Any) -> Call:
    """An argument is an integer from 0 up, a ctypes array, or an object of mpi4py's.

    As in `call("MPI_Bcast", address, count, MPI.BYTE, 0, communicator)`.
    """
    from mpi4py import MPI

    values = tuple(getattr(each, "handle", each) for each in arguments)
    return Call(name, symbol(_library(), name), values, MPI.Get_error_string)


def library_name() -> str:
    """Such as 'Open MPI v4.1.4'."""
    from mpi4py import MPI

    first_line = MPI.Get_library_version().strip("\0").splitlines()[0]
    return " ".join(first_line.split(",")[0].split())


def require_gpu_support(vendor: str) -> None:
    """Any other MPI would crash on the address of a GPU's memory."""
    library = _library()
    queries = [name for name in _GPU_QUERIES.get(vendor, ()) if hasattr(library, name)]
    # Cray MPICH refuses to start if this is set and its GPU library is not loaded.
    on_cray = "CRAY" in library_name() and os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1"
    if not on_cray and not any(getattr(library, name)() for name in queries):
        raise Unavailable(
            f"this MPI ({library_name()}) reports no support for the memory of {vendor} GPUs; "
            "load a GPU-aware MPI, or use `device: cpu`"
        )
