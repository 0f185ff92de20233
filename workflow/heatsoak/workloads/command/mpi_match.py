"""Whether a program's MPI works with the launcher. If not, each rank may run alone, as a copy."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, TimeoutExpired

from heatsoak.errors import HeatsoakError
from heatsoak.host import launch, libraries
from heatsoak.host.processes import contained

_MPI = re.compile(r"libmpi(ch|_cray|_gnu\w*|_intel|_nvidia)?\.so")
_PATIENCE_S = 30
# MPI_COMM_WORLD is the address of a symbol in Open MPI, and a constant in the family of MPICH.
_PRINT_WORLD_SIZE = """
import ctypes, sys
mpi, size = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_size(getattr(mpi, "ompi_mpi_comm_world", 0x44000000), ctypes.byref(size))
print(f"world of {size.value};", flush=True)
mpi.MPI_Finalize()
"""
_tried: set[object] = set()


def check(program: str, ranks_per_node: int, variables: Mapping[str, str]) -> None:
    """Start a few ranks that load the program's own MPI library, and ask how many they are.

    If this trial fails in any other way, the program's own run shows why.
    """
    launcher = launch.current()
    loaded = libraries.of(program, variables.get("LD_LIBRARY_PATH", ""))
    library = next((path for path in loaded if _MPI.match(Path(path).name)), None)
    trial = library, launcher, frozenset(variables.items())
    if not library or ranks_per_node * len(launcher.nodes) < 2 or trial in _tried:
        return
    words, environment = launcher.command(min(2, ranks_per_node), variables, program=True)
    words += [sys.executable, "-I", "-S", "-c", _PRINT_WORLD_SIZE, library]
    with (
        contained(words, env=environment, stdout=PIPE, stderr=DEVNULL) as ranks,
        suppress(TimeoutExpired),
    ):
        if b"world of 1;" in ranks.communicate(timeout=_PATIENCE_S)[0]:
            raise HeatsoakError(
                f"under {words[0]}, each rank of {program} would run alone, as a separate copy; "
                f"use the launcher that belongs to its MPI, {library}"
            )
    _tried.add(trial)
