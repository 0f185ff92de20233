"""A program's ranks on this host, and the tables that programs print."""

import shutil
from pathlib import Path

import pytest
from support import benchmark_logs

from heatsoak.host.launch import last_words
from heatsoak.workloads.command.model import Command

pytestmark = pytest.mark.usefixtures("fresh_folder")
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture
def printing(measure):
    def run(text, status=0, words="", **entry):
        Path("printed").write_text(text)
        line = f"sh -c 'cat printed; exit {status}' {words}"
        return measure(workload="command", run=line, **entry)[0].outcomes

    return run


def test_counts_fill_placeholders_unless_an_axis_has_the_name():
    given = {"run": "app {nodes} {node_count} {ranks_per_node} {ranks}", "node_count": 3}
    given["ranks_per_node"] = 4
    assert Command.model_validate(given).arguments == ["app", "3", "3", "4", "12"]
    assert Command.model_validate(given | {"nodes": "x"}).arguments[1] == "x"


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun_starts_the_ranks_on_this_host(measure):
    script = "echo rank $OMPI_COMM_WORLD_RANK of {ranks}; exit $(({ranks} == 2))"
    good, bad = measure(
        workload="command", run=f"sh -c '{script}'", ranks_per_node=["3", "2"], env=AS_ROOT
    )
    assert sorted(good.log.splitlines()) == [f"rank {n} of 3" for n in range(3)]
    assert good.outcomes[0].status == "ok"
    assert bad.outcomes[0].reason[:-7] == "sh exited with status 1: rank"


def test_the_reason_is_the_programs_and_not_the_launchers_last_line():
    output = """no mesh
srun: error: n2: task 1: Exited with exit code 1
slurmstepd-n1: error: *** STEP 1.3 ON n1 CANCELLED ***
srun: error: n1: task 0: Terminated
"""
    assert last_words(output) == "no mesh; srun: n2: task 1: Exited with exit code 1"
    assert last_words(f"{'-' * 74}\nmpirun was\nunable\n{'-' * 74}\n") == "mpirun was unable"


def test_a_table_gives_a_row_for_each_size_and_the_time_once(printing):
    whole, *rows = printing(benchmark_logs.OSU_BW, metrics="osu")
    assert whole.figures[0].better is None
    assert [figure.metric for figure in whole.figures] == ["time"]
    found = [(x.columns["size"], x.figures[0].value, x.window) for x in rows]
    assert found == [(1, 2.5e6, None), (2**20, 12000.75e6, None)]


def test_a_tables_size_does_not_replace_an_axis_of_that_name(printing):
    _, *rows = printing(benchmark_logs.OSU_BW, words="{size}", metrics="osu", size="7")
    assert [(x.columns.get("size"), x.columns["printed_size"]) for x in rows] == [
        (None, 1),
        (None, 2**20),
    ]


@pytest.mark.parametrize("status", [0, 1])
def test_a_row_that_failed_its_check_fails_the_run(printing, status):
    (outcome,) = printing(benchmark_logs.HPL.replace("PASSED", "FAILED", 1), status, metrics="hpl")
    assert (outcome.status, outcome.figures) == ("failed", [])
    assert outcome.wrong_values


def test_the_same_table_from_each_rank_is_refused(printing):
    (outcome,) = printing(benchmark_logs.OSU_BW * 2, metrics="osu")
    assert outcome.status == "failed"
