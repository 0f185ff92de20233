"""Whose GPUs this host has. A process uses those of one vendor."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from heatsoak.devices.cuda import compiler as cuda_compiler
from heatsoak.devices.cuda import driver as cuda_driver
from heatsoak.devices.cuda import files as cuda_files
from heatsoak.devices.hip import compiler as hip_compiler
from heatsoak.devices.hip import driver as hip_driver
from heatsoak.devices.hip import files as hip_files
from heatsoak.devices.interface import Blas, Compiler, DeviceFiles, Driver, Monitor


@dataclass(frozen=True)
class Vendor:
    name: str
    runtime: str
    multiprocessor: str
    """What it calls one."""
    masks: tuple[str, ...]
    """The variables that hide GPUs. Each numbers the GPUs that those before it leave."""
    tool: str
    """The program that shows whether its driver works."""
    compiler_name: str
    blas_name: str
    files: DeviceFiles
    driver: Driver
    compiler: Compiler

    def set_masks(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.masks if name in os.environ}


NVIDIA = Vendor(
    name="NVIDIA",
    runtime="CUDA",
    multiprocessor="SM",
    masks=(cuda_files.MASK,),
    tool="nvidia-smi",
    compiler_name="CuPy",
    blas_name="cuBLASLt",
    files=cuda_files,
    driver=cuda_driver,
    compiler=cuda_compiler,
)
AMD = Vendor(
    name="AMD",
    runtime="HIP",
    multiprocessor="CU",
    masks=hip_files.MASKS,
    tool="amd-smi",
    compiler_name="hiprtc",
    blas_name="hipBLAS",
    files=hip_files,
    driver=hip_driver,
    compiler=hip_compiler,
)
ALL = (NVIDIA, AMD)


@cache
def current(root: Path = Path("/")) -> Vendor:
    """The first that has a GPU here, or else NVIDIA."""
    return next((vendor for vendor in ALL if vendor.files.attached(root)), NVIDIA)


# These two load libraries that planning must do without.


def monitor() -> Monitor:
    if current() is AMD:
        from heatsoak.devices.hip import smi

        return smi
    from heatsoak.devices.cuda import nvml

    return nvml


def blas() -> Blas:
    if current() is AMD:
        from heatsoak.devices.hip import blas as hipblas

        return hipblas
    from heatsoak.devices.cuda import blas as cublas

    return cublas
