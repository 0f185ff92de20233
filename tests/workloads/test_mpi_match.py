"""A compiled MPI program under its own launcher, and under one that its MPI does not know."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from heatsoak.errors import HeatsoakError
from heatsoak.workloads.command.model import Command
from heatsoak.workloads.command.program import Program

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["cc", "ompi_info"])), reason="needs a C compiler and Open MPI"
)
SOURCE = """int MPI_Init(int*, char***), MPI_Finalize(void);
int main(void) { MPI_Init(0, 0); return MPI_Finalize(); }"""
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def program(ranks):
    return Program(Command(run="./app", ranks_per_node=ranks, env=AS_ROOT))


def test_ranks_that_would_each_run_alone_are_refused(fresh_folder, monkeypatch):
    command = ["cc", "-o", "app", "-xc", "-", "-l:libmpi.so.40"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    assert program(2).run(1) > 0
    Path("mpirun").write_text('#!/bin/sh\n[ "$1" = -n ] && shift 2 && "$@" && "$@"\n')
    Path("mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    with pytest.raises(HeatsoakError, match=r"each rank of ./app would run alone.*libmpi"):
        program(2)
    assert program(1).run(1) > 0
