"""Keeps the commands that load this host from loading a login node by mistake."""

import shutil
import subprocess
from typing import Annotated

import typer

from heatsoak.errors import HeatsoakError

Local = Annotated[
    bool, typer.Option("--local", help="Load this host even if it may be a Slurm login node.")
]


def refuse(command: str, *, unless: bool) -> None:
    if not unless and _may_be_login_node():
        raise HeatsoakError(
            "This host may be a login node: it belongs to a Slurm cluster, but `sinfo` does not "
            "list it. Run the command in a job: `srun --exclusive --mem=0 --gpus-per-node=N "
            f"heatsoak {command} ...`. To load this host instead, add --local."
        )


def _may_be_login_node() -> bool:
    from heatsoak.host import allocation
    from heatsoak.host.fingerprint import hostname

    # `ping` lists each controller, up or down. Where Slurm is only installed, it lists none.
    if allocation.on_slurm_node() or not _words("scontrol", "ping"):
        return False
    in_partitions = {name.partition(".")[0] for name in _words("sinfo", "--noheader", "-o%n")}
    # A Slurm of one host often calls it localhost.
    return in_partitions.isdisjoint([hostname().partition(".")[0], "localhost"])


def _words(*command: str) -> list[str]:
    """What a program prints. Empty if it is not installed."""
    if not shutil.which(command[0]):
        return []
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
