"""What mpirun, srun and other launchers tell a process about its rank."""

import os
import signal
from typing import Any

from heatsoak.errors import HeatsoakError

JOIN_S = 300
"""How long the ranks of a large job may take to start."""
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",  # MPICH and Intel MPI
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",  # after MPI's, since mpirun's ranks inherit it from the batch script
    "FLUX_TASK_LOCAL_ID",
    "LOCAL_RANK",  # torchrun
)


def _numbers(*names: str) -> dict[str, int]:
    """The environment variables among `names` that hold a number from 0 up."""
    return {name: int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()}


def rank_count() -> int:
    """How many ranks Open MPI, MPICH or srun started. It is 1 for a batch script's commands."""
    if "SLURM_PTY_PORT" in os.environ and os.isatty(0):
        return 1  # typed into `srun -n 8 --pty bash`, whose other tasks will never join
    counts = _numbers("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
    return next(iter(counts.values()), 1)


def rank() -> int:
    numbers = _numbers("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
    return next(iter(numbers.values()), 0)


def local_rank() -> int:
    """This rank's number among the ranks on its node."""
    return next(iter(_numbers(*_LOCAL_RANKS).values()), 0)


def first_on_node() -> bool:
    """Launchers can nest, as torchrun does under srun. The first rank has local rank 0 in all."""
    return not any(_numbers(*_LOCAL_RANKS).values())


def under_launcher() -> bool:
    """Slurm sets SLURM_LOCALID in every job, so for Slurm it takes a step of several tasks."""
    by_another = any(name in os.environ for name in _LOCAL_RANKS if name != "SLURM_LOCALID")
    return by_another or os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"


def supports_mpi() -> bool:
    """Whether the launcher offers PMI or PMIx. Without them, starting MPI aborts the process."""
    return bool(_numbers("PMIX_RANK", "PMI_RANK"))


def start_mpi(expected: int, thread_level: str) -> Any:
    """Returns mpi4py's MPI module, once `expected` ranks have joined. The caller finalizes it."""
    import mpi4py

    mpi4py.rc(thread_level=thread_level, finalize=False)
    signal.alarm(JOIN_S)  # MPI's start waits for every rank, and no Python code runs meanwhile
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise HeatsoakError(f"mpi4py cannot load an MPI library: {error}") from error
    finally:
        signal.alarm(0)
    if MPI.COMM_WORLD.size != expected:
        raise HeatsoakError(
            f"MPI joined {MPI.COMM_WORLD.size} of {expected} ranks; the launcher and the MPI "
            "library do not match (see `srun --mpi=list`)"
        )
    return MPI
