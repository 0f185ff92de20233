import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.hosts import tree

from heatsoak.host import clocks
from heatsoak.host.changes import Changes, Unmet
from heatsoak.host.cpus import Topology
from heatsoak.measure import harness
from heatsoak.workloads.transfer.model import Transfer

CPUS = "sys/devices/system/cpu"
HOLD = """
import sys, time
from pathlib import Path
from heatsoak.host import clocks
from heatsoak.host.cpus import Topology
with clocks.fixed(Topology(Path(sys.argv[1])), [0, 1]):
    print(flush=True)
    time.sleep(60)
"""


@pytest.fixture(params=[("cpufreq/boost", 1), ("intel_pstate/no_turbo", 0)])
def topology(request, tmp_path):
    governors = {0: "powersave", 1: "schedutil", 2: "powersave"}
    files = {f"{CPUS}/cpu{n}/cpufreq/scaling_governor": name for n, name in governors.items()}
    files |= {f"{CPUS}/{request.param[0]}": request.param[1]}
    return Topology(tree(tmp_path / "a root; $x", files), frozenset(governors))


def state(topology):
    return [clocks.governor(topology, [cpu]) for cpu in range(3)], clocks.turbo(topology)


BEFORE = (["powersave", "schedutil", "powersave"], True)
FIXED = (["performance", "performance", "powersave"], False)


def test_only_the_used_cpus_change_and_an_error_restores_them(topology):
    def fail():
        with clocks.fixed(topology, [0, 1]):
            assert state(topology) == FIXED
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert state(topology) == BEFORE


def test_sigkill_to_the_whole_group_restores_them(topology):
    command = [sys.executable, "-c", HOLD, topology.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as holder:
        holder.stdout.readline()
        during = state(topology)
        os.killpg(holder.pid, signal.SIGKILL)
    deadline = time.monotonic() + 10
    while state(topology) != BEFORE and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (during, state(topology)) == (FIXED, BEFORE)


def test_a_setting_that_is_not_permitted_is_an_error_and_the_rest_restored(topology, monkeypatch):
    permitted = Path.write_text

    def write(path, text):
        if "governor" not in path.name:
            raise PermissionError(13, "Permission denied")
        return permitted(path, text)

    monkeypatch.setattr(Path, "write_text", write)
    with (
        pytest.raises(Unmet, match=r"Permission denied.*administrator"),
        clocks.fixed(topology, [0, 1]),
    ):
        pass
    assert state(topology) == BEFORE


def test_a_sites_upper_limit_outlasts_a_driver_that_resets_it_with_boost(tmp_path, monkeypatch):
    limits = {"policy0/scaling_max_freq": 2_000_000, "policy1/scaling_max_freq": 3_400_000}
    files = limits | {f"policy{n}/cpuinfo_max_freq": 3_400_000 for n in (0, 1)} | {"boost": 1}
    folder = tree(tmp_path / CPUS / "cpufreq", files)
    plain = Path.write_text

    def write(path, text):
        plain(path, text)
        for name in limits if path.name == "boost" else ():
            plain(folder / name, "3400000" if text == "1" else "3100000")

    def found():
        return [int((folder / name).read_text()) for name in limits]

    monkeypatch.setattr(Path, "write_text", write)
    with clocks.fixed(Topology(tmp_path), []):
        assert found() == [2_000_000, 3_100_000]
    assert found() == [2_000_000, 3_400_000]


def test_a_clock_between_those_of_the_drivers_table_is_refused(tmp_path):
    files = {"cpuinfo_min_freq": 1_500_000, "cpuinfo_max_freq": 3_400_000}
    files |= {"scaling_available_frequencies": "2250000 2000000 1500000 "}
    tree(tmp_path / CPUS / "cpu0/cpufreq", files)
    with Changes() as changes, pytest.raises(Unmet, match="takes only 1500, 2000, 2250 MHz"):
        clocks.lock(changes, Topology(tmp_path), [0], 2_100_000)


@pytest.mark.parametrize(
    ("setting", "recorded"), [("fixed", ("performance", False)), ("untouched", ("powersave", True))]
)
def test_a_run_records_the_clocks_that_it_had(tmp_path, monkeypatch, setting, recorded):
    cpu = min(os.sched_getaffinity(0))
    files = {f"{CPUS}/cpu{cpu}/cpufreq/scaling_governor": "powersave", f"{CPUS}/cpufreq/boost": 1}
    topology = Topology(tree(tmp_path, files | {"proc/self/status": "", "proc/cpuinfo": ""}))
    monkeypatch.setattr(harness, "Topology", lambda: topology)
    copy = Transfer(src="pageable", dst="same", size=4096, duration=0.002, cpu_clocks=setting)
    (outcome,) = harness.run(copy, harness.RunOptions(time.monotonic())).outcomes
    assert (outcome.details["cpu_governor"], outcome.details["cpu_turbo"]) == recorded
    assert (clocks.governor(topology, [cpu]), clocks.turbo(topology)) == ("powersave", True)
