"""Real ranks on the CPU, under mpirun and srun."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from multiprocessing import Pipe
from threading import Event, Thread
from types import SimpleNamespace

import psutil
import pytest
from support import cluster
from support.project import Project
from support.running import stand_still

from heatsoak.cli import single_load
from heatsoak.devices import gpus
from heatsoak.errors import RankLost
from heatsoak.host import pauses
from heatsoak.host.launch import Launcher
from heatsoak.host.own_rank import rank_count
from heatsoak.measure import rank_state, sync
from heatsoak.measure.rank_state import Ending
from heatsoak.measure.ranks import Ranks
from heatsoak.measure.transports import ByMpi, ByTcp
from heatsoak.plan.specs import Job
from heatsoak.store import records
from heatsoak.store.campaign import Campaign

needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")),
    reason="needs Open MPI and mpi4py",
)
OPEN_MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
# The test cluster has no other network, and its nodes cannot share memory.
LOOPBACK = {f"OMPI_MCA_{x}_tcp_if_include": "lo" for x in ("oob", "btl")} | {
    "OMPI_MCA_btl": "self,tcp",
    "PMIX_MCA_gds": "hash",
}
PULSE = [sys.executable, "-m", "heatsoak", "pulse", "--local", "-icpu", "-c1", "-u0.05", "-d0.05"]


@pytest.fixture(scope="module")
def slurm_cluster(tmp_path_factory):
    """PMIx wants a temporary folder for each node."""
    with cluster.started(tmp_path_factory.mktemp("slurm"), "TmpFS=/run/spool-%n\n") as started:
        yield started


def mpirun(*words, **env):
    return subprocess.Popen(
        ["mpirun", "--oversubscribe", *map(str, words)],
        env=os.environ | OPEN_MPI | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@needs_mpi
def test_a_rank_that_hangs_is_named_and_one_that_fails_holds_none_up():
    healthy, gpuless = [*PULSE, "-t300"], [*PULSE, "-t300", "-iall"]
    ranks = ["-n", 1, *healthy, ":", "-n", 1, *healthy, ":", "-n", 1, *gpuless]
    with mpirun(*ranks, HEATSOAK_RANK_TIMEOUT="4s", CUDA_VISIBLE_DEVICES="") as launcher:

        def pulsing():
            # Its worker has threads on the load only once every rank has joined.
            for rank in psutil.Process(launcher.pid).children():
                workers = [x for x in rank.children() if "worker" in " ".join(x.cmdline())]
                if workers and rank.environ().get("OMPI_COMM_WORLD_RANK") == "1":
                    return rank
            return None

        try:
            cluster.wait_for(pulsing, "rank 1's worker").send_signal(signal.SIGSTOP)
            output, errors = launcher.communicate(timeout=120)
        finally:
            launcher.terminate()
    assert launcher.returncode
    assert not output
    assert f"not_measured: rank 1 on {os.uname().nodename} did not answer for 4 s" in errors


CONFIG = """
defaults: {repeats: 1, sync: true}
plots: {timelines: 0}
targets:
  by-srun: {nodes: "cpu[1-2]"}
  by-mpirun: {nodes: "gpu[1-2]", launcher: mpirun}
experiments:
  uneven: {workload: command, run: "sh -c 'test $SLURMD_NODENAME != cpu1'"}
  crash: {workload: command, run: "PYTHON crash.py"}
"""
CRASH = """
import os, time, psutil
if os.environ["SLURMD_NODENAME"].endswith("2"):
    next(x for x in psutil.Process().parents() if "heatsoak.measure.sync" in x.cmdline()).kill()
time.sleep(600)
"""


def agreed_start(path):
    record = records.read(path)
    return record.trace.origin + next(x.end for x in record.phases if x.name == "setup")


@needs_mpi
@pytest.mark.slurm
def test_nodes_begin_together_and_a_rank_that_dies_fails_the_run(slurm_cluster, tmp_path):
    project = Project.made(
        tmp_path / "project",
        CONFIG.replace("PYTHON", sys.executable),
        prefix=slurm_cluster.prefix(tmp_path / "project"),
        env=OPEN_MPI | LOOPBACK | {"HEATSOAK_RANK_TIMEOUT": "5s"},
    )
    (project.folder / "crash.py").write_text(CRASH)
    output = project.snakemake("--profile", "slurm", ok=False)
    runs = project.table("runs").set_index(["experiment", "host"])
    assert runs["job"].nunique() == 2, output
    assert list(runs.loc["uneven", "status"].sort_index()) == ["failed", "ok", "ok", "ok"], output
    assert "did not succeed on rank 0 on cpu1" in runs.loc[("uneven", "cpu2"), "warnings"]
    for kind in ("cpu", "gpu"):
        uneven, crash = (runs.loc[x].loc[[f"{kind}1", f"{kind}2"]] for x in ("uneven", "crash"))
        assert list(uneven["ranks"]) == [2, 2]
        # These nodes share one clock, so this is how far apart their schedules really are.
        first, second = (agreed_start(project.results() / "records" / x) for x in uneven["record"])
        assert abs(first - second) < min(0.02, uneven["skew_s"].min() + 1e-6)
        assert list(crash["status"]) == ["not_measured", "failed"], output
        assert all(f"on {kind}2" in reason for reason in crash["reason"]), output
    assert "2 ranks began each run within" in (project.results() / "report.html").read_text()


AUTO = r"""
plots: {timelines: 0}
targets: {both: {nodes: "cpu[1-2]"}}
experiments:
  app:
    workload: command
    # Each node has its own file, or cpu1 would take the one that cpu2 writes for an edited input.
    run: >-
      sh -c 'test $SLURMD_NODENAME = cpu1 && echo rate 5
      || echo rate $(echo >>$SLURMD_NODENAME.n; wc -l <$SLURMD_NODENAME.n)'
    metrics: {rate: {pattern: 'rate (\d+)', unit: op/s, better: higher}}
    sync: true
    repeats: auto
    max_repeats: 6
"""


@needs_mpi
@pytest.mark.slurm
def test_nodes_that_begin_together_repeat_until_all_are_precise(slurm_cluster, tmp_path):
    prefix = slurm_cluster.prefix(tmp_path / "project")
    project = Project.made(tmp_path / "project", AUTO, prefix=prefix, env=OPEN_MPI | LOOPBACK)
    project.snakemake("--profile", "slurm")
    runs = project.table("runs")
    assert set(runs["ranks"]) == {2}
    last = runs.groupby("host")[["repeat", "last_repeat"]].last()
    assert last.to_numpy().tolist() == [[6, "within 1%"], [6, "max_repeats"]]


@needs_mpi
@pytest.mark.slurm
def test_srun_without_mpi_refuses_pulses_that_would_be_out_of_phase(slurm_cluster, tmp_path):
    words = [*slurm_cluster.prefix(tmp_path), "srun", "-n2", *PULSE, "-t1"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "use srun --mpi=pmix, or mpirun" in done.stderr


@pytest.mark.parametrize(
    ("version", "own", "flags"),
    [
        ("mpirun (Open MPI) 5.0.7", "", ["--bind-to", "none", "--oversubscribe"]),
        ("mpiexec (OpenRTE) 4.1.4", "", ["--bind-to", "none", "--oversubscribe"]),
        ("mpirun (Open MPI) 5.0.7", "--bind-to numa", ["--bind-to", "numa"]),
        ("HYDRA build details:", "", ["-bind-to", "none"]),
        ("another launcher", "", []),
    ],
)
def test_mpirun_is_told_to_bind_no_rank(tmp_path, version, own, flags):
    (program := tmp_path / "mpirun").write_text(f"#!/bin/sh\necho '{version}'")
    program.chmod(0o755)
    words, _ = Launcher(f"{program} {own}", ("a", "b")).command(1, os.environ)
    assert words[1:] == ["-n", "2", *flags]


def test_a_launcher_that_hangs_is_killed_once_a_rank_gives_up(tmp_path, monkeypatch):
    campaign = Campaign(tmp_path)
    (tmp_path / "jobs").mkdir()
    script = f"echo a > {sync._given_up(campaign, 'j')}; echo any words >&2; exec sleep 1000"
    monkeypatch.setattr(Launcher, "command", lambda *_: (["sh", "-c", script], {}))
    monkeypatch.setattr(sync, "_GRACE_S", 0)
    endings = []
    monkeypatch.setattr(sync, "describe_exit", endings.append)
    sync.launch(campaign, "j", Job("j", [], 1, ranks=("a", "b")))
    assert endings == [-signal.SIGKILL]


@pytest.mark.parametrize(
    ("call", "other"), [("isend", "rank 2"), ("Test", "rank 2"), ("improbe", "the other ranks")]
)
def test_an_mpi_error_ends_the_wait_and_names_the_pair(monkeypatch, call, other):
    mpi = SimpleNamespace(Exception=ConnectionError, Status=object)
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(MPI=mpi))
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", mpi)
    monkeypatch.setenv("SLURMD_NODENAME", "n0")
    told = []

    def attempt(name, rank=2):
        if (name, rank) == (call, 2):
            raise ConnectionError("unreachable")

    def isend(message, rank, tag):
        attempt("isend", rank)
        told.append((rank, message))
        return SimpleNamespace(Test=lambda: attempt("Test", rank))

    world = SimpleNamespace(rank=0, size=3, isend=isend, improbe=lambda status: attempt("improbe"))
    ranks = Ranks(ByMpi(world), silence_s=20)
    Thread(target=ranks.keep_in_touch, args=[Event(), pauses.Pauses()], daemon=True).start()
    with pytest.raises(RankLost) as lost:
        ranks.gather()
    assert str(lost.value) == f"MPI failed between rank 0 on n0 and {other}: unreachable"
    assert (1, str(lost.value)) in told


@pytest.mark.parametrize(
    ("other", "culprits", "reason"),
    [(Ending.DIED, ["b"], "the rank on b died"), (Ending.TERMINATED, [], "MPI failed")],
)
def test_a_rank_that_lost_touch_is_not_blamed_for_it(tmp_path, other, culprits, reason):
    notes = {node: tmp_path / node for node in "ab"}
    rank_state.write(notes["a"], Ending.LOST_TOUCH, "MPI failed")
    rank_state.write(notes["b"], other)
    assert rank_state.blame(notes) == (culprits, reason)


def test_a_sigterm_to_all_ranks_blames_no_node(tmp_path):
    notes = {node: tmp_path / node for node in "ab"}
    for note in notes.values():
        rank_state.write(note, Ending.TERMINATED)
    assert rank_state.blame(notes) == ([], "the rank on a was sent SIGTERM")


def test_the_time_that_a_job_was_suspended_is_no_silence_of_its_ranks():
    own, silent = Pipe()
    ranks, done = Ranks(ByTcp(0, 2, {1: own}), silence_s=1.2), Event()
    with own, silent, pauses.watched() as paused:
        Thread(target=ranks.keep_in_touch, args=[done, paused], daemon=True).start()
        stand_still(1.5)
        time.sleep(0.3)
        assert not ranks.lost
        assert "did not answer for 1.2 s" in cluster.wait_for(lambda: ranks.lost, "its silence")


@pytest.mark.parametrize(
    ("variables", "device"),
    [
        ({}, "gpu:0"),
        ({"OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_RANK": "3"}, "gpu:3"),
        ({"PMI_SIZE": "8", "MPI_LOCALRANKID": "1", "SLURM_LOCALID": "0"}, "gpu:1"),
        ({"PMI_SIZE": "8", "PALS_LOCAL_RANKID": "2"}, "gpu:2"),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "2"}, "gpu:2"),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "2", "CUDA_VISIBLE_DEVICES": "2"}, "gpu:0"),
    ],
)
def test_a_rank_takes_the_gpu_of_its_place_on_the_node(variables, device, monkeypatch):
    monkeypatch.setattr(gpus, "attached", lambda: list("abcd"))
    monkeypatch.setattr(os, "environ", variables)
    assert single_load.gpu(None) == device


@pytest.mark.parametrize(("typed", "count"), [(True, 1), (False, 8)])
def test_the_shell_of_srun_pty_waits_for_no_other_rank(typed, count, monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"})
    monkeypatch.setattr(os, "isatty", lambda _: typed)
    assert rank_count() == count


def test_the_hub_keeps_sending_heartbeats_while_it_reads_many_records():
    sent = []
    transport = SimpleNamespace(rank=0, size=3, send=lambda rank, *_: sent.append(rank))
    transport.receive = lambda _: [(1, 2, "a record"), (2, 2, "a record")]
    transport.pause = lambda: None
    assert Ranks(transport, silence_s=0).to_hub("own") == ["own", "a record", "a record"]
    assert sent == [1, 2, 1, 2]
