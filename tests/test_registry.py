"""Plug-ins: what they add, what a change measures again, and how a broken one is reported."""

import math
import os
import shutil
import struct
import sys
import time
import tomllib
from pathlib import Path

import pytest
from support import plugins
from support.commands import heatsoak

from heatsoak import registry, workloads
from heatsoak.compat import importers
from heatsoak.errors import HeatsoakError
from heatsoak.measure import harness, job
from heatsoak.sampling.recorder import Recorder
from heatsoak.store.campaign import Campaign

WHICH = shutil.which
FILE = Path("my_workloads.py")
HEAD = "plugins: [my_workloads.py]\ndefaults: {duration: 50ms, warmup: 0, repeats: 1}\n"
MIXED = """experiments:
  sort: {workload: sort, size: 100}
  gemm: {workload: gemm}
  both: {together: [{workload: sort}, {workload: gemm}]}
"""


@pytest.fixture(autouse=True)
def _no_plugins_afterwards():
    yield
    os.environ.pop(registry.VARIABLE, None)
    registry.load([])


def identities(request):
    points = (each.point for each in request.requested)
    return {point.experiment: (point.id, point.work.case({})) for point in points}


def assert_only_sort_changed(before, after):
    assert before["gemm"] == after["gemm"]
    assert not {*before["sort"], *before["both"]} & {*after["sort"], *after["both"]}


def planned(request):
    plan = request.plan()
    plan.freeze()
    plan.commit()
    return plan


def test_an_edit_changes_only_the_points_of_that_file(read):
    FILE.write_text(plugins.WORKLOAD)
    before = identities(read(HEAD + MIXED))
    assert identities(read(HEAD + "experiments: {gemm: {workload: gemm}}")).items() < before.items()
    FILE.rename("moved.py")
    assert identities(read(HEAD + MIXED, plugins="moved.py")) == before
    FILE.write_text(plugins.WORKLOAD.replace("random.random()", "random.gauss()"))
    assert_only_sort_changed(before, identities(read(HEAD + MIXED)))


def test_its_keys_serve_as_defaults_and_it_is_gone_from_the_next_config(read):
    FILE.write_text(plugins.WORKLOAD.replace("size", "length"))
    experiments = "experiments: {e: {workload: sort}}"
    request = read(HEAD + experiments, length="1e3")
    assert request.requested[0].point.params["length"] == 1000
    assert request.plan().manifest.declarations["sort"].metrics["sorted"].unit == "values/s"
    with pytest.raises(HeatsoakError, match="unknown workload 'sort'"):
        read(experiments)


def test_an_installed_package_needs_no_entry_in_the_config(read, tmp_path, monkeypatch):
    site = tmp_path / "site"
    (package := site / "site_benchmarks").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "plugin.py").write_text(plugins.WORKLOAD + plugins.SENSOR)
    (metadata := site / "site_benchmarks-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: site_benchmarks\nVersion: 1\n")
    entries = tomllib.loads(plugins.ENTRY_POINT)["project"]["entry-points"][registry.GROUP]
    (metadata / "entry_points.txt").write_text(f"[{registry.GROUP}]\nsite = {entries['site']}\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        patch.setenv("PATH", plugins.ipmitool(tmp_path)["PATH"])
        before = identities(read(MIXED))
        assert identities(read(MIXED)) == before
        (package / "helper.py").write_text("")
        assert_only_sort_changed(before, identities(read(MIXED)))
        with Recorder(0.1) as recorder:
            assert readings(recorder, 0)[1] == {220}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def step(self, values):", "def step(self, values)", ":17: SyntaxError: expected ':'"),
        ("import random", "import randem", ":1: ModuleNotFoundError: No module named 'randem'"),
        ("import random", "raise SystemExit(0)", ":1: SystemExit"),
        ('name = "sort"', 'name = "gemm"', ":7: heatsoak already has a workload named 'gemm'"),
        ('name = "sort"', 'name = "together"', ":7: heatsoak already has a workload named"),
        ('name = "sort"', 'name = "Sort"', ":7: 'Sort' is not a valid name"),
        ('name = "sort"', "", ":7: Sort needs a name"),
        ("def check", "def verify", ":7: Sort lacks the method check"),
        ("def work_per_step", "def work_per_steps", ":7: Sort lacks the method work_per_step"),
        ('"values/s"', '"ms"', ":8: the result is work per second"),
        ("size: api", 'api_token: str = ""\n    size: api', ":7: the name 'api_token' marks a"),
        (
            "size: api",
            'declares = api.Declaration({"x": api.Metric("B", "more")})\n    size: api',
            ":7: ValidationError",
        ),
        ("(api.OneCore)", "", ":7: @workload needs a subclass of Workload"),
        ("@api.workload", "", ":1: this plug-in adds nothing"),
        ("def set_up(self):", "def pace(self):\n        1 / 0", ":15: ZeroDivisionError"),
        (
            'OneCore):\n    name = "sort"\n    rate, unit = "sorted", "values/s"',
            'Workload):\n    name = "sort"\n    def pace(self): ...\n    def rounds(self, _): ...',
            ":7: Sort declares no metric",
        ),
    ],
)
def test_a_broken_one_is_named_with_its_line(read, old, new, message):
    FILE.write_text(plugins.WORKLOAD.replace(old, new))
    with pytest.raises(HeatsoakError) as error:
        read(HEAD + MIXED)
    assert str(error.value).startswith(f"{FILE.resolve()}{message}")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("sorted(values)", "values[10**9]", "my_workloads.py:18: IndexError: list index out of"),
        ("sorted(values)", "__import__('sys').exit(0)", "my_workloads.py:18: SystemExit: 0"),
        ("return [random", "self.values = [random", "my_workloads.py:15: ValidationError"),
        ("return len(result) ==", "assert len(result) >", "my_workloads.py:21: AssertionError"),
        ("return sorted(values)", "yield from sorted(values)", "returns a generator"),
        ("sorted(values)", "map(abs, values)", "returns a map"),
        (" and all(a <= b", " and (a <= b", "must return True or False, not a generator"),
        ("return self.size", "return 0", "must return a number above 0, not 0"),
        ("return self.size", "self.size", "must return a number above 0, not None"),
    ],
)
def test_a_mistake_in_a_run_gives_no_figure_and_blames_no_core(fresh_folder, old, new, reason):
    FILE.write_text(plugins.WORKLOAD.replace(old, new))
    registry.load([FILE])
    workload = workloads.model("sort")(size=10, duration=0.01, warmup=0)
    (outcome,) = harness.run(workload, harness.RunOptions(time.monotonic())).outcomes
    assert (outcome.status, outcome.figures, outcome.wrong_values) == ("failed", [], 0)
    assert reason in outcome.reason


def test_a_field_that_holds_a_list_is_text_in_the_tables(read):
    FILE.write_text(plugins.WORKLOAD.replace("size: api", "cut: list[int] = [1, 2]\n    size: api"))
    (requested,) = read(HEAD + "experiments: {e: {workload: sort}}").requested
    assert requested.point.params["cut"] == "[1, 2]"


def test_a_missing_file_and_a_name_in_two_files_are_refused(read):
    with pytest.raises(HeatsoakError, match=r"config.yaml:1: plugins: there is no file 'my_work"):
        read(HEAD + MIXED)
    FILE.write_text(plugins.WORKLOAD)
    Path("copy.py").write_text(plugins.WORKLOAD + "# edited\n")
    with pytest.raises(HeatsoakError, match=r"copy.py:7: .*my_workloads.py already has a workload"):
        read(HEAD + MIXED, plugins=[str(FILE), "copy.py"])


def test_a_job_refuses_a_plugin_that_was_edited_while_it_waited(read):
    FILE.write_text(plugins.WORKLOAD)
    request = read(HEAD + MIXED)
    jobs = (
        each for name in ("sort", "gemm", "both") for each in request.plan({name}).jobs.values()
    )
    assert {x.label: bool(x.plugins) for x in jobs} == {"sort": True, "gemm": False, "both": True}
    plan = planned(request)
    FILE.write_text(plugins.WORKLOAD.replace("sorted(values)", "values"))
    with pytest.raises(HeatsoakError, match=r"my_workloads\.py changed after planning"):
        job.run(plan.campaign, *plan.jobs)
    assert not plan.campaign.attempts()


def test_it_can_be_profiled(read, standin, monkeypatch):
    FILE.write_text(plugins.WORKLOAD)
    plan = planned(read(HEAD + "experiments: {e: {workload: sort, size: 100, counters: BRANCH}}"))
    monkeypatch.setattr("shutil.which", WHICH)
    job.run(plan.campaign, *plan.jobs)
    plain, profiled = (x.outcomes[0] for x in plan.campaign.newest_records())
    assert (plain.figures[0].metric, profiled.status) == ("sorted", "ok")
    assert {count.group for count in profiled.counts} == {"BRANCH"}


def readings(recorder, wait_s):
    """The example sensor's reason for missing readings, and its values, with None for missing."""
    start = time.monotonic()
    time.sleep(wait_s)
    trace = recorder.cut(start, time.monotonic())
    (index,) = (n for n, channel in enumerate(trace.channels) if channel.sensor == "ipmi")
    values = (x for n, _, x in struct.iter_unpack("<Idd", trace.samples) if n == index)
    return trace.channels[index].reason, {None if math.isnan(x) else x for x in values}


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("exit 1", "non-zero exit status 1"),
        ("exec sleep 60", "timed out"),
        ("echo 'Instantaneous power reading: 0 Watts; deactivated'", "no power reading"),
    ],
)
def test_a_polled_program_that_breaks_gives_no_reading(fresh_folder, monkeypatch, script, reason):
    FILE.write_text(plugins.SENSOR.replace("timeout=1.5", "timeout=0.5"))
    monkeypatch.setenv("PATH", plugins.ipmitool(Path.cwd())["PATH"])
    registry.export(registry.load([FILE]))
    with Recorder(0.1) as recorder:
        assert readings(recorder, 0) == ("", {220})
        plugins.ipmitool(Path.cwd(), script)
        said, values = readings(recorder, 0)
    assert reason in said
    assert values - {220} == {None}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"higher"', '"Higher"', "bad outcome.figures.0.better"),
        ("[figure]", "figure", "bad outcome.figures"),
        ("yield api.Run", "yield outcome  # ", "must yield api.Run, not Outcome"),
    ],
)
def test_an_importers_mistake_stores_nothing(fresh_folder, old, new, message):
    FILE.write_text(plugins.IMPORTER.replace(old, new))
    registry.load([FILE])
    (log := Path("disk.log")).write_text("diskbench on n1: 12.5 MB/s\n")
    with pytest.raises(HeatsoakError, match=message):
        importers.add(Campaign(Path("out")), [log])
    assert not Path("out/records").exists()


def test_power_in_kilowatts_is_not_taken_for_watts(fresh_folder, monkeypatch):
    old = 'api.channel("node", "power", "ipmitool",'
    FILE.write_text(plugins.SENSOR.replace(old, 'api.Channel("node", "power", "kW",'))
    monkeypatch.setenv("PATH", plugins.ipmitool(Path.cwd())["PATH"])
    registry.export(registry.load([FILE]))
    with Recorder(0.1) as recorder:
        assert readings(recorder, 0.2) == ("failed: power must be in 'W', not in 'kW'", set())


def test_import_finds_the_projects_importer(read):
    FILE.write_text(plugins.IMPORTER)
    read(HEAD + "experiments: {e: {workload: gemm}}")
    Path("disks.log").write_text("diskbench on a: 512.5 MB/s\ndiskbench on b: 400 MB/s\n")
    heatsoak("import", "disks.log", "--out", "disks")
    records = list(Campaign(Path("disks")).newest_records())
    assert {x.host: x.outcomes[0].figures[0].value for x in records} == {"a": 512.5e6, "b": 4e8}
