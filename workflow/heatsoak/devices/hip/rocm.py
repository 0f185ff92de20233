"""The libraries of the site's ROCm."""

import ctypes
import os
from functools import cache
from importlib import import_module
from typing import Any

from heatsoak.devices.native import symbol
from heatsoak.errors import Unavailable


def bindings(name: str) -> Any:
    """A module of AMD's own bindings."""
    try:
        return import_module(f"rocm.bindings.{name}")
    except ImportError as error:
        raise Unavailable(
            f"AMD's bindings cannot be loaded; install heatsoak's rocm extra ({error})",
            needs="module:rocm" if isinstance(error, ModuleNotFoundError) else "",
        ) from error


@cache
def library(name: str) -> Any:
    """From where the bindings take theirs: ROCM_PATH, /opt/rocm or the loader's path."""
    try:
        return ctypes.CDLL(os.fsdecode(bindings("util.paths").get_library_path(name)))
    except OSError as error:
        raise Unavailable(
            f"ROCm's lib{name} cannot be loaded; load the ROCm module, or set ROCM_PATH ({error})"
        ) from error


def function(library_name: str, name: str) -> int:
    try:
        return symbol(library(library_name), name)
    except AttributeError as error:
        raise Unavailable(f"this ROCm is too old to have {name}; use 6.2 or newer") from error
