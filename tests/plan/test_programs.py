"""A user's program: when it is measured again, how it is checked, and what is kept of secrets."""

import hashlib
import os
import sys
from contextlib import redirect_stdout
from io import BytesIO, TextIOWrapper
from itertools import pairwise
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.benchmark_logs import HPL
from support.synthetic import campaign_of, simple

from heatsoak.errors import HeatsoakError
from heatsoak.measure.runner import open_runner
from heatsoak.pipeline import retest
from heatsoak.plan import planner
from heatsoak.report.build import build
from heatsoak.store import redaction
from heatsoak.store.outcomes import Outcome
from heatsoak.tables.frames import without_program
from heatsoak.tables.gather import gather
from heatsoak.workloads.command.program import Output

SECRET = "s3cr3t-value"
PYTHON = f"{sys.executable} -S"


@pytest.fixture(scope="module")
def runner():
    with open_runner(0.1, idle_baseline=False) as shared:
        yield shared


class App:
    """One experiment, planned and measured as a job would."""

    def __init__(self, runner):
        self.runner = runner

    def plan(self, run, slurm=False, **entry):
        config = {"experiments": {"e": {"workload": "command", "run": run, "repeats": 1, **entry}}}
        Path("config.yaml").write_text(
            yaml.safe_dump(config | ({"targets": {"t": {}}} if slurm else {}))
        )
        return planner.read(
            Path("config.yaml"), {}, retest.listed, slurm=False, preview=True
        ).plan()

    def measure(self, run, **entry):
        return self.make(self.plan(run, **entry))

    def make(self, plan):
        """The records that the plan adds."""
        plan.freeze()
        plan.commit()
        self.campaign = plan.campaign
        self.runner.workers.close()  # the next one starts in this folder and environment
        made = [self.runner.measure(task) for job in plan.jobs.values() for task in job.tasks]
        for record in made:
            plan.campaign.add(record)
        return made


@pytest.fixture
def app(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(planner, "_cluster_if_it_answers", lambda: None)
    for name in ("app", "bin/tool", "sub/inner"):
        script(name, "echo done")
    script("run.sh", "./app\nnice tool")
    Path("bench.py").write_text("import helper\n")
    Path("pkg").mkdir()
    for name in ("helper.py", "pkg/__main__.py", "mesh"):
        Path(name).write_text("\n")
    return App(runner)


def script(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)


def edit(name):
    Path(name).write_text(Path(name).read_text() + "# edited\n")


@pytest.mark.parametrize(
    ("run", "files"),
    [
        (f"{PYTHON} bench.py", ["bench.py", "helper.py"]),
        (f"{PYTHON} -m pkg -m mesh", ["pkg/__main__.py", "mesh"]),
        ("bash run.sh", ["run.sh", "app", "bin/tool"]),
        ("tool --input=mesh", ["bin/tool", "mesh"]),
        ("env X=1 nice -n 0 ./app", ["app"]),
        ("sh -c './app|tail; cd sub && ./inner <../mesh'", ["app", "sub/inner", "mesh"]),
    ],
)
def test_a_program_is_found_however_it_is_started(app, run, files):
    assert app.measure(run)[0].outcomes[0].status == "ok"
    for name in files:
        assert not app.plan(run).jobs
        before = Path(name).read_text()
        edit(name)
        assert app.plan(run).jobs, name
        Path(name).write_text(before)


@pytest.mark.parametrize(
    ("run", "text"),
    [
        ("python3 -mb", ""),
        ("python3 -um b", ""),
        ("python3 -c 'import os; import b'", ""),
        ("env -C sub python3 ../b.py", ""),
        ("env --chdir=sub python3 ../b.py", ""),
        ("sh -c 'python3 b*.py'", ""),
        ("sh -c 'S=b; python3 $S.py'", ""),
        ("make -s", ""),
        ("make -s -C sub", ""),
        ("sh -c 'env -C sub true && python3 b.py'", ""),
        ("sh go.sh", "make -s"),
        ("sh go.sh", "cd sub; python3 ../b.py"),
        ("sh go.sh", 'cd "$(dirname "$0")/sub"; python3 ../b.py'),
        ("sh go.sh", "S=b\npython3 $S.py"),
        ("sh go.sh", 'for S in b helper; do python3 "${S}".py; done'),
        ("env S=b sh go.sh", "python3 $S.py"),
        ("sh go.sh", "case $1 in *) python3 -m b;; esac; echo usage: ./go.sh sub/../go.sh"),
        ("python3 go.py", "import subprocess; subprocess.run(['python3', 'b.py'])"),
        ("python3 go.py", "import subprocess; subprocess.run(['python3', '-m', 'b'])"),
        ("python3 go.py", '"""Like other.py."""\nimport runpy; runpy.run_path("b.py")'),
        ("python3 go.py", "import os; import b"),
        ("python3 sub/link.py", "import b"),
        ("env PYTHONPATH=. python3 sub/own.py", "import b"),
        ("python3 go.py", "import runpy; runpy.run_module('b'); print('no tool')"),
    ],
)
def test_an_edit_is_noticed_through_whatever_starts_the_script(app, run, text):
    Path("bench.py").unlink()
    Path("b.py").write_text("open('b.out', 'a').write('ran')\n")
    Path("Makefile").write_text("S := b\nall:\n\tpython3 $(S).py\n")
    Path("sub/Makefile").write_text("all:\n\tpython3 ../b.py\n")
    Path("sub/link.py").symlink_to("../go.py")
    for name in ("go.sh", "go.py", "other.py", "sub/own.py"):
        Path(name).write_text(f"{text}\n")
    assert app.measure(run)[0].outcomes[0].status == "ok"
    edit("other.py")
    edit("bin/tool")
    assert not app.plan(run).jobs
    edit("b.py")
    assert app.plan(run).jobs


@pytest.mark.parametrize(
    ("entry", "name"),
    [({"env": {"MESH": "{m}"}, "m": "mesh"}, "mesh"), ({"metrics": "hpl"}, "HPL.dat")],
)
def test_a_file_that_the_command_line_does_not_name_counts_too(app, entry, name):
    script("app", f"echo '{HPL}'")
    Path("HPL.dat").write_text("\n")
    app.measure("./app", **entry)
    assert not app.plan("./app", **entry).jobs
    edit(name)
    assert app.plan("./app", **entry).jobs


def test_an_edited_program_is_never_pooled_and_still_pairs_with_its_last_build(app):
    app.measure("bash run.sh", repeats=2)
    (before,) = gather(app.campaign).summary.query("main")["case"]
    edit("run.sh")
    assert [x.attempt for x in app.measure("bash run.sh", repeats=3)] == [2, 2, 1]
    (after,) = gather(app.campaign).summary.query("main")["case"]
    assert after != before
    assert without_program(after) == without_program(before)


@pytest.mark.parametrize(
    "writes", ['date +%N > "$1"', 'date >> "$1"', 'test -e "$1" || date > "$1"', 'cp app "$1"']
)
def test_its_own_files_force_no_rerun(app, writes):
    script("app", writes)
    assert len(app.measure("./app out", repeats=2)) == 2
    assert app.measure("./app out", repeats=2) == []
    assert len(app.measure("./app out", repeats=3)) == 1
    Path("out").unlink()
    assert app.measure("./app out", repeats=3) == []
    assert list(gather(app.campaign).summary.query("main")["n"]) == [3]


def test_a_script_that_is_edited_while_it_runs_is_measured_again(app):
    Path("bench.py").write_text("open(__file__, 'a').write('# edited')\n")
    app.measure(f"{PYTHON} bench.py")
    assert app.plan(f"{PYTHON} bench.py").jobs


@pytest.mark.parametrize("on_login", [True, False])
def test_a_nodes_own_copy_is_recorded_and_not_measured_for_ever(app, monkeypatch, on_login):
    script("modules/tool", "echo another")
    if not on_login:
        Path("bin/tool").unlink()
    plan = app.plan("tool", slurm=True)
    with monkeypatch.context() as node:
        node.setenv("PATH", f"{Path.cwd()}/modules:{os.environ['PATH']}")
        (record,) = app.make(plan)
    ran = hashlib.sha256(Path("modules/tool").read_bytes()).hexdigest()[:16]
    assert record.work.program["tool on the PATH"] == ran
    assert not app.plan("tool", slurm=True).jobs
    script("bin/tool", "echo rebuilt")
    assert app.plan("tool", slurm=True).jobs


@pytest.mark.parametrize(
    ("run", "entry", "reason"),
    [
        ("echo PASSED", {"expect": "^PASSED$", "reject": ["FAILED", "(?i)nan"]}, ""),
        ("echo PASSED", {"expect": ["PASSED", "residual"]}, "nothing printed matches 'residual'"),
        ("sh -c 'seq 500000; echo 2 FAILED; seq 500000'", {"reject": r"\d FAIL"}, "'2 FAIL'"),
        ("""sh -c './crash "$0" | tail' 1""", {}, "139"),
        ("nice bash -o pipefail -c './crash | tail'", {}, "139"),
        ("sh -c 'set +o pipefail; yes | head'", {}, ""),
        ("taskset -c 0 sh -c './crash | cat'", {}, "139"),
    ],
)
def test_a_program_is_checked(app, run, entry, reason):
    script("crash", "kill -SEGV $$")
    (outcome,) = app.measure(run, **entry)[0].outcomes
    assert outcome.status == ("failed" if reason else "ok")
    assert reason in outcome.reason
    assert (outcome.at_fault, outcome.wrong_values) == (False, 0)


def kept(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        if path.suffix == ".zip":
            with ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())
        elif path.suffix != ".parquet":
            yield path.read_bytes()


@pytest.mark.parametrize(
    ("run", "entry"),
    [
        ("./app", {"env": {"HF_TOKEN": SECRET}}),
        (f"./app --token {SECRET} --api-key={SECRET}", {}),
        ("./app --password={x}", {"x": SECRET}),
        ("./app {token}", {"token": SECRET}),
        ("./app {flag}", {"flag": f"--token={SECRET}"}),
        (f"sh -c 'HF_TOKEN=\"{SECRET}\" ./app'", {}),
    ],
)
def test_a_secret_reaches_the_program_and_no_file(app, run, entry):
    script("app", 'echo "got $HF_TOKEN $*" | tee seen; exit 1')
    (record,) = app.measure(run, **entry)
    assert SECRET in Path("seen").read_text()
    assert "***" in record.outcomes[0].reason
    assert not any(SECRET.encode() in content for content in kept(app.campaign.folder))
    other = yaml.safe_load(yaml.safe_dump({"run": run, **entry}).replace(SECRET, "another"))
    assert app.plan(**other).manifest.points == app.campaign.manifest.points


def test_points_that_differ_only_in_a_secret_are_refused(app):
    with pytest.raises(HeatsoakError, match="differ only in a value whose name marks it"):
        app.plan("./app --token {t}", t=["a1", "b2"])


@pytest.mark.parametrize(
    "line",
    [
        "app --max-tokens 128 --eos-token x --token-file a --key=2 --first-pass a",
        "env TOKENIZERS_PARALLELISM=x HF_HUB_DISABLE_IMPLICIT_TOKEN=1 app --batch-token 128",
    ],
)
def test_other_values_stay(line):
    assert redaction.hide_line(line) == (line, [])


@settings(derandomize=True)
@given(st.lists(st.integers(0, 40), max_size=4))
def test_a_secret_is_hidden_however_the_output_is_cut(cuts):
    text, edges = f"a {SECRET}\nb{SECRET}{SECRET}".encode(), [0, *sorted(cuts), 99]
    output = Output({}, [SECRET])
    with redirect_stdout(TextIOWrapper(BytesIO())):
        for start, end in pairwise(edges):
            output.add(text[start:end], 0.0)
        output.close()
    assert output.kept == "a ***\nb******"


def test_an_old_records_secret_is_in_no_new_table(tmp_path):
    params = {"run": f"app --token {SECRET}", "env": f"A=1 'HF_TOKEN=x {SECRET}'"}
    failed = [Outcome("", status="failed", reason=f"bad token {SECRET}")]
    campaign = campaign_of(tmp_path, [simple(params=params, outcomes=failed, log=SECRET)])
    build(campaign)
    assert not any(SECRET.encode() in content for content in kept(tmp_path / "tables"))
    assert SECRET not in campaign.report.read_text()


def test_a_programs_tables_join(app):
    app.measure("./app", repeats=2)
    app.make(planner.read(Path("config.yaml"), {"redo": "e"}, retest.listed, slurm=False).plan())
    build(app.campaign)
    runs, attempts, figures, summary, telemetry, verdicts = (
        pd.read_csv(app.campaign.folder / f"tables/{name}.csv")
        for name in ("runs", "attempts", "measurements", "summary", "telemetry", "verdicts")
    )
    assert list(runs["run"]) == list(attempts["run"]) == [0, 1]
    for table in (attempts, figures, summary, telemetry):
        assert len(table.merge(runs, on=["run", "point", "device_id", "case"])) == len(table) > 0
    assert set(runs["device_id"]) == set(verdicts["device_id"]) == {"node"}
    assert set(runs["param_run"]) == {"./app"}
