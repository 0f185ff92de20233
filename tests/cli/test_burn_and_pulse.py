"""`heatsoak burn` and `heatsoak pulse`, as node-burn's and GPUPowerTest's users call them."""

import os
import pty
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import typer
from support.synthetic import simple, trace
from typer.testing import CliRunner

from heatsoak.cli import burn, pulse, single_load
from heatsoak.compat import node_burn
from heatsoak.errors import HeatsoakError
from heatsoak.plan.planner import local_tasks
from heatsoak.store.outcomes import Batches, Figure, Outcome, Phase
from heatsoak.store.traces import Channel


@pytest.fixture
def planned(monkeypatch):
    """The workload that a command line comes to."""

    def plan(module, line):
        entries, app = [], typer.Typer()
        monkeypatch.setattr(single_load, "run", lambda name, entry, *_, **__: entries.append(entry))
        app.command(context_settings=getattr(module, "CONTEXT", None))(module.command)
        CliRunner().invoke(app, ["--local", *line.split()], catch_exceptions=False)
        (task,) = local_tasks({"one": entries[0]})
        return task.point.workload

    return plan


@pytest.mark.parametrize(
    "line",
    ["-ggemm,5000 -cstream,500000 -d30 -b", "--gpu=gemm,5000 --cpu stream,5e5 --duration=30"],
)
def test_burn_takes_node_burns_flags(planned, line):
    workload = planned(burn, line)
    keys = ("workload", "device", "size", "dtype", "duration")
    assert not workload["solo"]
    assert [tuple(map(member.get, keys)) for member in workload["members"]] == [
        ("gemm", "gpu:0", 5000, "fp64", 30),
        ("stream", "cpu", 500000, "fp64", 30),
    ]


def test_burn_has_node_burns_defaults(planned):
    assert planned(burn, "-cgemm").items() >= {"size": 4000, "duration": 10}.items()
    assert planned(burn, "-gstream -cnone").items() >= {"size": 5e8, "kernel": "triad"}.items()
    assert planned(burn, "-gburn,90% -iall").items() >= {"memory": 0.9, "device": "gpu"}.items()


def test_the_type_holds_for_the_cpu_too(planned):
    assert planned(burn, "-cgemm --dtype FP32")["dtype"] == "fp32"
    members = planned(burn, "-ggemm -cgemm --dtype tf32")["members"]
    assert [member["dtype"] for member in members] == ["tf32", "fp32"]


@pytest.mark.parametrize(("line", "words"), [("", "nothing to burn"), ("-cgem", "mean 'gemm'")])
def test_burn_refuses_to_pass_without_a_load(planned, line, words):
    with pytest.raises(HeatsoakError, match=words):
        planned(burn, line)


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("", {"up": 1, "down": 1, "duration": 60, "level": "medium", "device": "gpu:0"}),
        ("-u .5 -d 2ms -t 9 -c 4 -i 3", {"up": 0.5, "down": 0.002, "cores": 4, "device": "gpu:3"}),
        ("-i CPU -c 1", {"device": "cpu", "threads": 1}),
        ("-L -D", {"level": "idle", "dropouts": True}),
        ("-L 1 -t 5", {"level": "idle", "duration": 5, "dropouts": False}),
    ],
)
def test_pulse_takes_gpupowertests_flags(planned, line, keys):
    assert planned(pulse, line).items() >= keys.items()


@pytest.mark.parametrize("line", ["1", "-L 1 2"])
def test_pulse_refuses_any_other_stray_word(line):
    words = [sys.executable, "-m", "heatsoak", "pulse", "--local", *line.split()]
    ended = subprocess.run(words, capture_output=True, text=True)
    assert ended.returncode == 2
    assert f"unexpected word '{line[-1]}'" in ended.stderr


def test_batch_lines_are_node_burns_with_power_once_a_node(monkeypatch):
    def outcome(device, rate, steps, **columns):
        batches, figures = [Batches("measure", [3.0], [steps], [2.04])], [Figure("", rate, "")]
        return Outcome(device, device, columns=columns, figures=figures, batches=batches)

    t = np.arange(0, 4, 0.1)
    watts = {"node:cpu0": 90, "node:accel0": 600, "node:memory": 50, "node:cpu": 200, "node": 1000}
    counters = {Channel(x, "energy", "J", "counter", part="inner"): w * t for x, w in watts.items()}
    record = simple(
        outcomes=[
            outcome("gpu:0", 5.2e13, 27, size=5000, dtype="fp64"),
            outcome("cpu", 1.412e10, 31),
        ],
        phases=[Phase("measure", 1, 3)],
        trace=trace(t, counters),
    )
    host, kinds = socket.gethostname(), {"gpu": "gemm", "cpu": "stream"}
    expected = [
        f"{host}:gpu     27 iterations, 52000.00 GFlops,      2.0 seconds,    0.600 Gbytes",
        f"{host}:cpu     31 iterations,    14.12 GB/s,      2.0 seconds",
        f"{host}:power [total 1000, cpu 200, gpu0 600, cpu0 90]",
    ]
    for place, count in (("0", 3), ("1", 2)):
        monkeypatch.setenv("SLURM_LOCALID", place)
        assert list(node_burn.lines(record, kinds, batch=True)) == expected[:count]


def test_a_terminal_shows_progress_and_ctrl_c_keeps_what_was_measured(tmp_path):
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "heatsoak", "burn", "--local", "-cgemm,64", "-d600"]
    words += ["--out", tmp_path]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        try:
            while b"FLOP/s" not in shown:
                shown += os.read(ours, 4096)
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
            os.close(ours)
    assert process.returncode == 130
    assert b" GFlops, " in output
    (run,) = pd.read_csv(tmp_path / "tables/runs.csv").itertuples()
    assert (run.status, run.stop) == ("ok", "interrupted")


def test_a_level_is_for_burns_only(planned):
    assert planned(burn, "-cburn --level 40%")["level"] == 0.4
    with pytest.raises(HeatsoakError, match="only to the kind burn"):
        planned(burn, "-cburn -ggemm --level 40%")
