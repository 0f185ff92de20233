import os
import resource
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import cluster
from support.project import Project

from heatsoak.counters import causes, likwid, perf, trial
from heatsoak.measure.messages import RunResult
from heatsoak.measure.profile import _joined
from heatsoak.report import counters as counters_section
from heatsoak.report import style
from heatsoak.report.sections import doctor as doctor_section
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Count, Figure, Outcome
from heatsoak.tables.gather import gather
from heatsoak.workloads.doctor import checks
from heatsoak.workloads.gemm.model import Gemm
from heatsoak.workloads.stream.model import Stream

pytestmark = pytest.mark.usefixtures("fresh_folder")

CPUS = sorted(os.sched_getaffinity(0))
TRIAD = {"workload": "stream", "size": "100000", "duration": "0.2s", "warmup": "0.5s"}
needs_perf = pytest.mark.skipif(not shutil.which("perf"), reason="needs perf")


@pytest.fixture
def profile(measure):
    return lambda **entry: measure(lambda point: point.counters, **entry)[0]


def scopes(record, name="Runtime (RDTSC)"):
    return {int(x.scope): x.value for x in record.outcomes[0].counts if x.name == name}


def test_a_load_is_counted_on_every_thread_without_its_warm_up(standin, profile):
    record = profile(**TRIAD, counters="MEM")
    (outcome,) = record.outcomes
    assert (outcome.status, outcome.figures) == ("ok", []), record.log
    assert {(x.group, x.region) for x in outcome.counts} == {("MEM", "measure")}
    assert sorted(scopes(record)) == CPUS
    window = outcome.window.end - outcome.window.start
    assert all(window - 0.001 <= x < window + 0.45 for x in scopes(record).values())
    assert outcome.series["declared bandwidth MEM"][0] % (24 * 100_000) == 0

    # With ceilings from the same campaign, and a second size, the report has all its parts.
    campaign = Campaign(Path("campaign"))
    flops = [replace(x, group="FLOPS_DP") for x in outcome.counts if x.name.startswith("Runtime")]
    flops += [replace(x, name="DP", unit="MFLOP/s", value=500) for x in flops]
    flops += [replace(x, name="Operational intensity", unit="FLOP/Byte") for x in flops[:1]]
    for size in (10**5, 10**7):
        both = replace(outcome, counts=outcome.counts + flops, columns={"size": size})
        campaign.add(replace(record, point=f"p{size}", outcomes=[both]))
    for workload, figure in (
        (Gemm(), Figure("flops", 8e10, "FLOP/s")),
        (Stream(), Figure("bandwidth", 2e10, "B/s")),
    ):
        best = Outcome("cpu", "cpu", figures=[figure], details={"stores": "non-temporal"})
        names = dict.fromkeys(["experiment", "workload", "point"], workload.name)
        campaign.add(replace(record, **names, outcomes=[best], declaration=workload.declaration()))
    experiment = next(x for x in gather(campaign).experiments() if x.name == "test")
    section = counters_section.describe(experiment)
    work = section.files["counted_work"].iloc[0]
    assert work["counted"] == pytest.approx(4e9 * sum(scopes(record).values()))
    assert work["declared"] == outcome.series["declared bandwidth MEM"][0]
    assert "Operational intensity" not in set(section.tables[0].rows["name"])
    assert set(section.files["roofline"]["intensity"]) == {0.125}
    assert [plot.name for plot in section.plots] == [
        "counters-1-MEM",
        "counters-2-FLOPS_DP",
        "roofline-1",
    ]
    assert max(section.plots[-1].figure.axes[0].lines[0].get_ydata()) == 8e10
    assert all(style.render(plot.figure) for plot in section.plots[::2])


def test_the_chosen_cpu_is_counted_whatever_its_position(standin, profile):
    record = profile(**TRIAD | {"warmup": "0"}, cpus=str(CPUS[-1]), counters="BRANCH")
    assert list(scopes(record)) == CPUS[-1:]


def test_available_groups_of_a_program(standin, profile, monkeypatch):
    monkeypatch.setenv("STANDIN_LIKWID", "uncore")
    run = "sh -c 'echo \"$0\" >> seen' {word}"
    record = profile(workload="command", run=run, word="a 'b", counters="available")
    (outcome,) = record.outcomes
    assert Path("seen").read_text() == "a 'b\n" * 3
    assert {x.group for x in outcome.counts} == {"BRANCH", "FLOPS_DP", "MEM"}
    assert set(scopes(record, "Memory bandwidth").values()) == {None}
    assert set(scopes(record, "Branch rate").values()) == {0.25}
    assert any("MEM: CAS_COUNT_RD not read" in warning for warning in outcome.warnings)
    assert all(call.count("-g") <= 1 and "-f" not in call for call in standin())


def test_foreign_load_in_any_group_shows_in_the_whole_run():
    quiet = Outcome("cpu", details={"foreign_load": 0.0}, warnings=["a: 1", "same"])
    loaded = Outcome("cpu", details={"foreign_load": 50.0}, warnings=["a: 2", "same"])
    (whole,) = _joined(["MEM", "L2"], [RunResult([quiet]), RunResult([loaded])]).outcomes
    assert (whole.details["foreign_load"], whole.warnings) == (50, ["a: 1", "same", "a: 2"])


@pytest.mark.parametrize(("marks", "regions"), [(True, {"solve"}), (False, {""})])
def test_a_program_keeps_its_own_regions(standin, profile, marks, regions):
    Path("app.py").write_text(
        f"import ctypes\nif {marks}:\n"
        "  x = ctypes.CDLL('liblikwid.so'); x.likwid_markerInit()\n"
        "  x.likwid_markerStartRegion(b'solve'); x.likwid_markerStopRegion(b'solve')\n"
        "  x.likwid_markerClose()\n"
    )
    run = shlex.join([sys.executable, "app.py"])
    (outcome,) = profile(workload="command", run=run, counters="BRANCH").outcomes
    assert {count.region for count in outcome.counts} == regions


@pytest.mark.parametrize("run", ["false", "sh -c 'kill -KILL $$'"])
def test_a_failing_program_gives_no_counts(standin, profile, run):
    (outcome,) = profile(workload="command", run=run, counters="BRANCH").outcomes
    assert (outcome.status, outcome.counts) == ("failed", [])


def test_likwid_may_open_a_file_for_each_event_on_each_cpu(standin, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, hard), hard))
    try:
        program = ["sh", "-c", "ulimit -n"]
        said, _ = trial.ask(likwid.wrap("MEM", range(max(CPUS) + 256), "-c", tmp_path, program))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert int(said) >= min(hard, 256 * 12)


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("Error:\nperf_event_paranoid setting is 4:\n  -1: Allow use of", "paranoid forbids"),
        ("WARNING: perf not found for kernel 6.8.0", "not installed"),
    ],
)
def test_a_perf_that_refuses_gives_a_request(tmp_path, monkeypatch, said, cause):
    (tmp_path / "perf").write_text(f"#!/bin/sh\necho '{said}' >&2; exit 255\n")
    (tmp_path / "perf").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    rating = perf.rating("task-clock")
    assert (rating.state, cause in rating.cause.text) == ("unusable", True)
    assert rating.cause.request.startswith("Please")


def test_the_program_is_the_process_that_likwid_stops_and_counts(standin, profile):
    run = "sh -c 'test $PPID = $STANDIN_PID'"
    assert profile(workload="command", run=run, counters="BRANCH").outcomes[0].status == "ok"


@pytest.mark.slurm
def test_profiles_and_the_doctor_inside_a_slurm_cpuset(standin, tmp_path, monkeypatch):
    monkeypatch.setitem(cluster.NODES, "cpu1", "CPUs=1 RealMemory=6000")
    config = """
        defaults: {repeats: 1, duration: 100ms, warmup: 0s}
        targets: {one: {nodes: cpu1}}
        experiments:
          triad: {workload: stream, size: 100000, threads: all, counters: [MEM]}
          app: {workload: command, run: hostname, counters: BRANCH}
          doctor: {workload: doctor}
    """
    folder = tmp_path / "project"
    with cluster.started(tmp_path / "slurm") as slurm:
        # Jobs inherit slurmd's CPUs, so this node's one CPU has a number that is not its position.
        slurm.power_off("cpu1")
        os.sched_setaffinity(0, CPUS[-1:])
        try:
            slurm.boot("cpu1")
        finally:
            os.sched_setaffinity(0, CPUS)
        project = Project.made(folder, config, prefix=slurm.prefix(folder))
        project.snakemake("--profile", "slurm")
    runs, counts = project.table("runs"), project.table("counters")
    assert set(zip(runs["host"], runs["status"], strict=True)) == {("cpu1", "ok")}
    assert set(zip(counts["group"], counts["region"], counts["scope"], strict=True)) == {
        ("MEM", "measure", str(CPUS[-1])),
        ("BRANCH", "", str(CPUS[-1])),
    }
    checks = project.table("doctor").query("area in ('likwid', 'slurm')")
    assert set(zip(checks["host"], checks["state"], strict=True)) == {("cpu1", "usable")}


def test_a_run_that_counts_nothing_is_not_ok(standin, profile, monkeypatch):
    assert likwid.rating("MEM").state == "usable"
    monkeypatch.setenv("STANDIN_LIKWID", "silent")  # with exit status 0, after a good trial
    (outcome,) = profile(workload="command", run="true", counters="MEM").outcomes
    assert (outcome.status, outcome.counts) == ("failed", [])
    assert "nothing was counted" in outcome.reason


@pytest.mark.parametrize(("optional", "status"), [("true", "skipped"), ("false", "failed")])
def test_without_likwid(profile, monkeypatch, optional, status):
    monkeypatch.setattr(likwid, "PROGRAM", "absent-perfctr")
    (outcome,) = profile(**TRIAD, counters="MEM", optional=optional).outcomes
    assert (outcome.status, "not installed" in outcome.reason) == (status, True)
    assert outcome.needs == "program:absent-perfctr" * (status == "skipped")


@pytest.mark.skipif(not shutil.which("likwid-perfctr"), reason="needs likwid")
def test_real_likwid_counts_or_says_why_not(profile):
    (outcome,) = profile(**TRIAD, counters="BRANCH").outcomes
    if outcome.status == "ok":
        assert any("INST" in x.name and x.value > 1e6 for x in outcome.counts if x.value)
    else:
        known = ("no counters", "access mode", "unsupported CPU", "paranoid", "in use")
        assert any(cause in outcome.reason for cause in known)
        assert not outcome.counts


@needs_perf
def test_real_perf_counts_the_measured_steps_alone(profile):
    if (rating := perf.rating("task-clock")).cause:
        pytest.skip(rating.cause.text)
    (outcome,) = profile(**TRIAD, threads="1", counters="available", profiler="perf").outcomes
    counts = {count.name: count for count in outcome.counts}
    assert {count.profiler for count in outcome.counts} == {"perf"}
    assert 5 < counts["task-clock"].value < 1000 * (outcome.window.end - outcome.window.start) + 150
    killed = "sh -c 'kill -KILL $$'"
    (outcome,) = profile(
        workload="command", run=killed, counters="task-clock", profiler="perf"
    ).outcomes
    assert outcome.status == "failed"


@pytest.mark.parametrize(
    ("failure", "cause", "most_tries"),
    [
        ("daemon", "access mode", 1),
        ("paranoid", "perf_event_paranoid", 1),
        ("cpu", "unsupported CPU", 1),
        ("busy", "counters in use", 3),
    ],
)
def test_one_failure_is_waited_out_once(standin, monkeypatch, failure, cause, most_tries):
    monkeypatch.setenv("STANDIN_LIKWID", failure)
    ratings = likwid.ratings().values()
    assert [rating.state for rating in ratings] == ["unusable"] * 3
    assert all(cause in x.cause.text and x.cause.request.startswith("Please") for x in ratings)
    assert sum("-g" in call for call in standin()) == most_tries


@pytest.mark.parametrize(("waited_s", "state"), [(60, "usable"), (0, "unusable")])
def test_only_a_slow_failure_keeps_later_groups_untried(standin, monkeypatch, waited_s, state):
    monkeypatch.setenv("STANDIN_BROKEN_GROUPS", "AA AB AC AD my-own")
    monkeypatch.setattr(likwid, "_WAITED_ENOUGH_S", waited_s)
    ratings = likwid.ratings()
    assert (ratings["MEM"].state, ratings["my-own"].state) == (state, "unusable")


@pytest.mark.parametrize(
    ("lines", "state", "cause"),
    [
        (["0;;page-faults:u"], "usable", ""),
        (["0;;cycles:u"], "unusable", ""),
        (["0;;context-switches:u"], "unusable", "perf_event_paranoid above 1"),
        (["9;;page-faults:u", "0;;cs:u"], "partial", "cs not read: perf_event_paranoid above 1"),
    ],
)
def test_zeros_that_perf_gives_an_ordinary_user(lines, state, cause):
    rating = trial.rate(perf.parse("".join(f"{x};5;100.00;;\n" for x in lines), "available"), "")
    assert rating.state == state
    assert not cause or rating.cause.text.startswith(cause)


@pytest.mark.parametrize(("unit", "cause"), [("software", "no counters"), ("cpu", "paranoid is 2")])
def test_a_silent_failure_is_explained_by_the_host(tmp_path, monkeypatch, unit, cause):
    (tmp_path / "sys/bus/event_source/devices" / unit).mkdir(parents=True)
    (tmp_path / "proc/sys/kernel").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/perf_event_paranoid").write_text("2\n")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    missing = [Count("MEM", "", "CAS_COUNT_RD", "0", None, counter="MBOX0C0")] * (unit == "cpu")
    assert cause in causes.on_host("", missing, tmp_path).text


def test_the_doctor_as_a_workload(standin, measure, monkeypatch, tmp_path):
    monkeypatch.setenv("STANDIN_LIKWID", "uncore")
    (tmp_path / "bin/taskset").symlink_to(shutil.which("taskset"))
    (tmp_path / "bin/scontrol").write_text("#!/bin/sh\necho Slurmctld at head is DOWN; exit 1\n")
    (tmp_path / "bin/scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    campaign = Campaign(Path("campaign"))
    campaign.add(measure(workload="doctor")[0])
    section = doctor_section.describe(next(gather(campaign).experiments()))
    checks = section.files["doctor"].set_index(["area", "name"])
    assert checks.loc["likwid", "state"].to_dict() == {
        "BRANCH": "usable",
        "FLOPS_DP": "usable",
        "MEM": "partial",
    }
    assert checks.loc[("slurm", "controller"), "cause"] == "Slurmctld at head is DOWN"
    assert checks.loc[("sensors", "cpu"), "state"] != "unusable"
    assert {"gpu", "mpi", "perf"} <= set(checks.index.levels[0])
    assert all(checks.loc[checks["state"] != "usable", "cause"])


@pytest.mark.gpu
@pytest.mark.nvidia
def test_the_doctor_runs_a_kernel():
    assert {x.state for x in checks.examine() if x.area == "gpu"} == {"usable"}
