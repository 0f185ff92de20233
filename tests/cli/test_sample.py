import re
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.known import counter, gauge, of, packed, record_of

from heatsoak.report.build import build
from heatsoak.sampling.sensors.quantities import channel
from heatsoak.store import readings, spools
from heatsoak.store.campaign import Campaign
from heatsoak.store.readings import unpack
from heatsoak.store.traces import Trace
from heatsoak.tables.energy import energy

RACK = """
from heatsoak import api

@api.sensor
def rack(root):
    flow = api.single(api.Channel("node", "flow", "L/min"), lambda: 7.0)
    yield api.Sensor([flow], {"node": {"rack": "A3"}})
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def sample(out, *words):
    command = [sys.executable, "-m", "heatsoak", "sample", "--out", out, "--idle", "0", *words]
    return subprocess.Popen(command, text=True, **PIPES)


def test_input_output_signals_and_status_are_passed_on(nvml, tree, monkeypatch, tmp_path):
    installed = {"rack.py": RACK, "rack-1.dist-info/METADATA": "Name: rack\nVersion: 1"}
    installed["rack-1.dist-info/entry_points.txt"] = "[heatsoak.plugins]\nrack = rack"
    monkeypatch.setenv("PYTHONPATH", str(tree(installed)), prepend=":")
    nvml({"uuid": "GPU-aaaa"})
    script = 'trap "echo caught; exit 7" TERM; read word; echo $word; while :; do sleep 0.05; done'
    with sample(tmp_path / "out", "--", "sh", "-c", script) as process:
        print("hello", file=process.stdin, flush=True)
        assert process.stdout.readline() == "hello\n"
        time.sleep(0.3)
        process.terminate()
        printed, summary = process.communicate()
    assert (process.returncode, printed) == (7, "caught\n")
    assert re.search(r"GPU-aaaa .* J +- +100.0 W +100.0 W +NVML sample buffer", summary)
    assert "GPU-aaaa: no idle baseline: none was taken" in summary
    (run,) = pd.read_csv(tmp_path / "out/tables/runs.csv").itertuples()
    assert (run.status, run.reason) == ("failed", "the command exited with status 7")
    assert "power" in set(pd.read_parquet(tmp_path / "out/tables/samples.parquet")["quantity"])
    assert list((tmp_path / "out/plots").glob("*timeline*"))
    assert not [*tmp_path.glob("out/spools/*"), *tmp_path.glob("out/UNFINISHED*")]
    assert {"rack", "kernel"} <= set(pd.read_csv(tmp_path / "out/tables/devices.csv")["key"])


def suspend(process):
    process.send_signal(signal.SIGSTOP)
    time.sleep(1.2)
    process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("disturb", "reason"),
    [
        (suspend, "it was suspended during the run"),
        (subprocess.Popen.terminate, "the command was sent SIGTERM, and may have ended early"),
    ],
)
def test_a_command_that_was_disturbed_and_succeeds_is_no_result(tmp_path, disturb, reason):
    script = 'trap "exit 0" TERM; echo began; for n in $(seq 20); do sleep 0.1; done'
    with sample(tmp_path, "--", "sh", "-c", script) as process:
        process.stdout.readline()
        disturb(process)
        assert f"counts as not measured: {reason}" in process.communicate()[1]
    assert process.returncode == 0
    (run,) = pd.read_csv(tmp_path / "tables/runs.csv").itertuples()
    assert (run.status, run.reason) == ("not_measured", reason)
    assert len(pd.read_parquet(tmp_path / "tables/samples.parquet"))


def test_closed_and_full_streams_cost_neither_samples_nor_status(tmp_path):
    line = '"$0" -m heatsoak sample --out "$1" --idle 0 sh -c "sleep 0.3; exit 3" <&- 2>/dev/full'
    assert subprocess.run(["sh", "-c", line, sys.executable, tmp_path], check=False).returncode == 3
    assert len(pd.read_parquet(tmp_path / "tables/samples.parquet"))


def test_after_sigkill_the_samples_are_there_and_the_run_is_not_ok(tmp_path):
    with sample(tmp_path, "sh", "-c", "echo $$; exec cat") as process:
        process.stdout.readline()
        time.sleep(2.3)
        process.kill()
    (note,) = tmp_path.glob("UNFINISHED*")
    assert "heatsoak report" in note.read_text()
    for _ in range(2):
        spools.recover(Campaign(tmp_path))
    build(Campaign(tmp_path))
    (record,) = Campaign(tmp_path).newest_records()
    assert list(Campaign(tmp_path).attempts().values()) == [[record.attempt]]
    assert record.outcomes[0].status == "failed"
    assert "killed" in record.outcomes[0].reason
    assert pd.read_parquet(tmp_path / "tables/samples.parquet")["t"].max() > 0.3


@pytest.mark.parametrize(
    ("program", "file", "status", "message"),
    [
        ("no-such-program", "notes.txt", 127, "command not found"),
        ("true", "manifest.json", 2, "manifest.json"),
        ("true", "report.html", 2, "not heatsoak's"),
    ],
)
def test_refusals_run_nothing(tmp_path, program, file, status, message):
    (tmp_path / file).write_text("{}")
    with sample(tmp_path, program) as process:
        assert message in process.communicate()[1]
    assert process.returncode == status
    assert [path.name for path in tmp_path.iterdir()] == [file]


def test_other_ranks_only_run_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_LOCALID", "3")
    with sample(tmp_path / "out", "sh", "-c", "kill -PIPE $$") as process:
        pass
    assert process.returncode == -signal.SIGPIPE
    assert not (tmp_path / "out").exists()


def test_under_srun_each_node_is_sampled_once_and_the_report_has_all(slurm_cluster, tmp_path):
    script = "echo rank $SLURM_PROCID; [ $SLURMD_NODENAME = cpu1 ] || sleep 2"
    printed = slurm_cluster.run(
        *("srun", "--nodelist=cpu[1-2]", "--ntasks-per-node=2", sys.executable, "-m", "heatsoak"),
        *("sample", "--out", tmp_path, "--idle", "0", "--", "sh", "-c", script),
    )
    assert sorted(printed.splitlines()) == [f"rank {n}" for n in range(4)]
    runs = pd.read_csv(tmp_path / "tables/runs.csv")
    assert sorted(zip(runs["host"], runs["status"], strict=True)) == [
        ("cpu1", "ok"),
        ("cpu2", "ok"),
    ]
    assert pd.read_csv(tmp_path / "tables/attempts.csv").empty


def test_a_long_spool_keeps_its_energy_peaks_and_events(tmp_path, monkeypatch):
    monkeypatch.setattr(readings, "CHUNK", 9000)
    monkeypatch.setattr(spools, "WHOLE_BYTES", 0)
    random, fine = np.random.default_rng(0), np.arange(99, 1301, 0.02)
    coarse = fine[::5]
    series = [
        gauge("g", random.uniform(100, 700, len(fine)), fine),
        counter("c", np.cumsum(random.uniform(10, 30, len(coarse))), coarse),
        gauge("holed", 100, coarse[abs(coarse - 700) > 20]),
        (channel("g", "xid", "NVML"), [500, 500.001], [13, 31]),
    ]
    blank = Trace([each[0] for each in series], origin=100)
    campaign = Campaign(tmp_path)
    spools.claim(campaign, "p")[1].write_bytes(packed(series) + b"cut off")
    spools.begin(campaign, record_of(blank))
    spools.recover(campaign)  # as another node's report does meanwhile
    spools.finish(campaign, record_of(blank), 1300)

    (stored,) = campaign.newest_records()
    assert (stored.attempt, list(campaign.attempts().values())) == (1, [[1]])
    whole = unpack(packed(series)).copy()
    whole["t"] -= 100
    exact = energy(record_of(replace(blank, samples=whole.tobytes()), (0, 1200)))
    assert len(unpack(stored.trace.samples)) < len(whole) / 8
    for ours, theirs in zip(energy(stored), exact, strict=True):
        assert (ours.energy, ours.peak_power) == pytest.approx((theirs.energy, theirs.peak_power))
    assert [row.energy is None for row in exact] == [False, False, True, True]
    assert list(of(stored.trace, "g", "xid")[1]["value"]) == [13, 31]
    pieces = [piece.trace.samples for piece in spools.pieces(campaign, stored)]
    assert b"".join(pieces) == whole[whole["t"] >= 0].tobytes()
    assert spools.claim(campaign, "p")[0] == 2


def test_a_rebuilt_program_is_not_pooled_and_a_secret_is_not_stored(tmp_path):
    script, out = tmp_path / "app.sh", tmp_path / "out"
    for build_number in (1, 1, 2):
        script.write_text(f'echo "$3"; date +%N > "$1" # {build_number}')
        with sample(out, "sh", script, tmp_path / "log", "--token", "s3cr3t") as process:
            assert process.communicate()[0] == "s3cr3t\n"
    summary = pd.read_csv(out / "tables/summary.csv").query("main")
    assert list(summary["n"]) == [2, 1]
    assert summary["param_run"].str.endswith("--token '***'").all()
