import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.outputs import STREAM

from heatsoak.errors import HeatsoakError
from heatsoak.plan import planner
from heatsoak.workloads.command import program
from heatsoak.workloads.command.model import Command

pytestmark = pytest.mark.usefixtures("fresh_folder")

RATE = {"rate": {"pattern": r"rate: (\S+)", "unit": "1/s", "better": "higher"}}


@pytest.fixture
def command(measure):
    return lambda run, **entry: measure(workload="command", run=run, **entry)


def plan(**entry):
    return planner.local_tasks({"test": {"workload": "command", "repeats": "1", **entry}})


def figures(record):
    return {figure.metric: figure.value for figure in record.outcomes[0].figures}


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_value_is_one_argument(value):
    made = Command.model_validate({"run": "app --n={x} '{x} {{x}}' ${HOME} {a:1}", "x": value})
    assert made.arguments == ["app", f"--n={value}", f"{value} {{x}}", "${HOME}", "{a:1}"]


def test_axes_reach_the_program_as_typed(command, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    show = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"
    (record,) = command(
        f"{shlex.quote(sys.executable)} -S -c '{show}' {{name}} {{size}} {{timeout}}",
        env={"LEVEL": "v{version}"},
        name="a 'b\"; touch made",
        size="1e6",
        version="3.10",
        timeout="never",
        duration="1h",
    )
    arguments, environment, folder = json.loads(record.log)
    assert arguments == ["a 'b\"; touch made", "1e6", "never"]
    assert (environment["LEVEL"], folder) == ("v3.10", str(Path.cwd()))
    assert "OMP_NUM_THREADS" not in environment
    assert (record.params["size"], record.params["version"]) == (1_000_000, "3.10")


def test_a_programs_own_wall_time_is_not_mixed_with_heatsoaks(command):
    (record,) = command("echo 70", metrics={"wall_time": r"(\d+)"})
    assert [x.metric for x in record.outcomes[0].figures] == ["time", "wall_time"]
    assert figures(record)["wall_time"] == 70
    with pytest.raises(HeatsoakError, match="rename one"):
        plan(run="echo 70", metrics=dict.fromkeys(["time", "wall_time"], r"(\d+)"))


def test_metrics_and_phases(command):
    lines = "echo rate: 1; echo heatsoak: phase solve; sleep 0.5; echo heatsoak: phase; sleep 0.7"
    metrics = {"time": r"took (\S+)", **RATE}
    (record,) = command(f"sh -c '{lines}; echo took 7; echo rate: 2.5D+03 >&2'", metrics=metrics)
    found = figures(record)
    assert list(found) == ["rate", "wall_time", "time"]
    assert (found["rate"], found["time"]) == (2500, 7)
    (solve,) = (phase for phase in record.phases if phase.name == "solve")
    assert 0.25 < solve.end - solve.start < found["wall_time"] - 0.4


def test_stream_table(command):
    Path("ok").write_text(STREAM)
    Path("bad").write_text(STREAM.replace("Solution Validates", "Failed Validation on array a[]"))
    Path("cut").write_text(STREAM.partition("Solution")[0])
    ok, bad, cut = command("cat {file}", file=["ok", "bad", "cut"], metrics="stream")
    assert list(figures(ok).items())[:2] == [("triad", 14_000.5e6), ("copy", 11_000.1e6)]
    assert (bad.outcomes[0].status, bad.outcomes[0].wrong_values) == ("failed", 1)
    assert "validation line" in cut.outcomes[0].reason


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        ("sh -c 'echo rate: 1; echo no licence; exit 3'", "sh exited with status 3: no licence"),
        ("sh -c 'echo no slots; echo -----; exit 1'", "sh exited with status 1: no slots"),
        ("sh -c 'echo rate: 1; kill -SEGV $$'", "killed by SIGSEGV"),
        ("echo speed: 1", "nothing printed matches"),
        ("echo rate: nan", "'nan' is not a finite number"),
        ("echo rate: 1,5", "'1,5' is not a finite number"),
        ("no-such-program", "was not found"),
    ],
)
def test_failures_give_their_reason_and_no_figure(command, run, reason):
    (outcome,) = command(run, metrics=RATE)[0].outcomes
    assert (outcome.status, outcome.figures) == ("failed", [])
    assert reason in outcome.reason


@pytest.mark.parametrize(("ending", "status"), [("", "ok"), ("wait", "failed")])
def test_no_child_outlives_the_run(command, ending, status):
    command("true")  # or the worker's start would count toward the timeout
    (record,) = command(f"sh -c 'sleep 60 & echo $!; {ending}'", timeout="2s" if ending else "50s")
    assert record.outcomes[0].status == status
    if psutil.pid_exists(child := int(record.log)):
        gone, alive = psutil.wait_procs([psutil.Process(child)], 0.5)
        assert gone or alive[0].status() == psutil.STATUS_ZOMBIE


def test_long_output_is_searched_whole_and_kept_in_part(command):
    filler = "yes filler | head -c 5000000; echo"
    (record,) = command(f"sh -c 'echo A; {filler}; echo rate: 7; {filler}; echo Z'", metrics=RATE)
    assert figures(record)["rate"] == 7
    assert len(record.log) < 3 * program.KEPT_BYTES
    assert (record.log[0], record.log[-2]) == ("A", "Z")


@given(st.integers(-40, 40), st.sampled_from([2**20, 2**20 - 2**16]))
def test_no_number_is_cut_between_reads(shift, edge):
    text = (b"x" * 99 + b"\n") * 20_000
    text = text[: edge + shift] + b"\nrate: 123456789\n" + text[: 2**17]
    output = program.Output({"rate": r"rate: (\d+)"})
    for chunk in (text[: 2**20 + 1], text[2**20 + 1 :]):
        output.add(chunk, 0.0)
    assert output.matches() == {"rate": "123456789"}


@pytest.mark.parametrize("held", [0, 1, 9])
def test_output_is_searched_during_the_run_only_if_it_cannot_be_held(monkeypatch, held):
    monkeypatch.setattr(program, "_PIECES_HELD", held)
    output = program.Output({"early": r"^early (\d+)", "each": r"^piece (\d+)"})
    for number in range(5):
        output.add(b"early 1\nearly 2\n" * (number == 0) + b"piece %d\n" % number, 0.0)
        output.add((b"x" * 1023 + b"\n") * 1025, 0.0)
    assert bool(output.delay_s) == (held < 5)
    assert output.matches() == {"early": "2", "each": "4"}


def test_files_are_part_of_the_id(shared_bench):
    def point():
        return plan(run="./app", inputs="mesh")[0]

    Path("app").write_text("#!/bin/sh\n")
    Path("app").chmod(0o755)
    Path("mesh").write_text("1")
    first = point()
    Path("mesh").touch()
    assert point().point.id == first.point.id
    Path("mesh").write_text("22")
    second = point()
    Path("app").write_text("#!/bin/sh\ntrue\n")
    assert len({first.point.id, second.point.id, point().point.id}) == 3
    shared_bench.workers.close()
    assert "app is not the file that was planned" in shared_bench.measure(second).outcomes[0].reason


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"run": "app {n}"}, "add `n:`"),
        ({"run": "app {env}"}, "call the axis something else"),
        ({"run": "app", "size": "1"}, "size: unknown key"),
        ({"run": "app 'a"}, "no closing quotation"),
        ({"run": "A=1 app"}, "under `env:`"),
        ({"run": "./app"}, "cannot read ./app"),
        ({"run": "app", "inputs": ["."]}, "not a plain file"),
        ({"run": "app", "cpus": "many"}, "names no CPUs"),
        ({"run": "app", "metrics": "steam"}, "expected `stream`"),
        ({"run": "app", "metrics": {"a": "rate"}}, "metrics.a.pattern: needs one"),
        ({"run": "app", "metrics": {"a": "("}}, "not a regular expression"),
        ({"run": "app", "metrics": {"a": {"pattern": "(1)", "units": "s"}}}, "mean 'unit'"),
    ],
)
def test_mistakes_are_found_when_planning(entry, message):
    with pytest.raises(HeatsoakError) as caught:
        plan(**entry)
    assert message in str(caught.value)
