"""`heatsoak check`: on this host's CPU, and on made-up records of GPUs."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from threading import Event

import numpy as np
import pytest
import yaml
from support import lone_gpu
from support.commands import heatsoak
from support.synthetic import START, campaign_of, trace

from heatsoak import units
from heatsoak.cli import check, local_session
from heatsoak.devices import gpus, inventory
from heatsoak.devices.reach import Reach
from heatsoak.host.cpus import Topology
from heatsoak.host.ecc import EccErrors
from heatsoak.plan.planner import local_tasks
from heatsoak.report.build import build
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.tables import samples
from heatsoak.verdicts import checklist_text
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.checklist import Checklist, Item
from heatsoak.workloads.memtest.faults import Fault, WrongWords

CHECK = [sys.executable, "-m", "heatsoak", "check", "--local"]
EXPERIMENTS = yaml.safe_load(check.EXAMPLE.read_text())["experiments"]
ON_CPU = [name for name, entry in EXPERIMENTS.items() if entry.get("device") == "cpu"]


def on_gpu(task, **changes):
    """What a sound H100 gives, unless changed."""
    params, name = task.point.params, task.point.workload["workload"]
    if name == "gemm":
        per_clock = 132 * {"fp64": 256, "fp16": 4096}[params["dtype"]]
        return lone_gpu.product(dtype=params["dtype"], per_clock=per_clock, **changes)
    if name == "stream":
        record = lone_gpu.triad(**changes)
        record.outcomes[0].columns = record.params
        return record
    if name == "transfer":
        return lone_gpu.copy(55e9, params["dst"], params["src"], **changes)
    record = lone_gpu.record(name, {}, [Figure("time", 0.01, "s", "lower")], 1, **changes)
    if name == "memtest":
        record.outcomes[0].details |= {"memory_bytes": 72 * 2**30, "memory_share": 0.9}
        record.outcomes[0].details |= {"new_corrected_errors": 0, "new_uncorrected_errors": 0}
    return record


class Node:
    """Stands in for the runner. `changes` and `outcomes` alter the last GPU in one experiment."""

    def __init__(self):
        self.gpus, self.all_gpus, self.changes, self.outcomes = 1, {}, {}, {}
        self.stop, self.stop_after, self.tasks = Event(), None, {}

    def measure(self, task):
        name = task.point.experiment
        self.tasks[name] = task
        record = task.record("n1", [])
        record.started = START + timedelta(seconds=len(self.tasks))
        if task.point.params.get("device") == "cpu":
            figures = [Figure("bandwidth", 1e11, "B/s", "higher")]
            record.outcomes = [Outcome("cpu", "cpu", "EPYC", figures=figures)]
            if "memory" in task.point.params:
                record.outcomes[0].details = {"memory_bytes": 2**33, "memory_share": 0.02}
        elif not self.gpus:
            record.outcomes = [Outcome("gpu", status="failed", reason="CUDA sees no GPU")]
        else:
            self._add_gpus(record, task)
        for key, value in self.outcomes.get(name, {}).items():
            setattr(record.outcomes[-1], key, value)
        record.facts["node"] = record.facts.get("node", {}) | Reach.here().as_facts()
        if name == self.stop_after:
            self.stop.set()
        return record

    def _add_gpus(self, record, task):
        readings = {}
        for slot in range(self.gpus):
            changes = self.changes.get(record.experiment, {}) if slot == self.gpus - 1 else {}
            own = on_gpu(task, host=f"slot{slot}", **self.all_gpus, **changes)
            own.outcomes[0].details["slot"] = slot
            record.outcomes += own.outcomes
            record.facts |= own.facts
            series = samples.series(own)
            readings |= {x: series[x.device_id, x.quantity].value for x in own.trace.channels}
        record.trace = trace(np.arange(0.05, 2, 0.1), readings)


@pytest.fixture
def node(monkeypatch):
    made_up = Node()

    @contextmanager
    def open_runner(*_, **__):
        yield made_up

    monkeypatch.setattr(local_session, "open_runner", open_runner)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(gpus, "attached", lambda: ["nvidia0"])
    monkeypatch.setattr(inventory, "permitted", lambda: made_up.gpus)
    monkeypatch.setattr(inventory, "without_driver", list)
    monkeypatch.setattr(Topology, "online", sorted(os.sched_getaffinity(0)))
    monkeypatch.setattr("heatsoak.host.fingerprint.hostname", lambda: "n1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return made_up


def checked(*flags):
    """The exit status, the answer, and each line above it with single spaces."""
    status, out, _ = heatsoak("check", "--local", *flags)
    print(out)
    *lines, answer = (" ".join(line.split()) for line in out.splitlines())
    return status, answer.removeprefix("Is n1 sound? "), lines


def starting(lines, words):
    return [line for line in lines if line.startswith(words)]


@pytest.mark.parametrize(("count", "devices"), [(1, "gpu 0"), (8, "8 devices")])
def test_a_sound_node_gets_one_line_for_each_check_and_a_yes(node, count, devices):
    node.gpus = count
    status, answer, lines = checked()
    assert (status, answer) == (0, "Yes.")
    for name in EXPERIMENTS.keys() - ON_CPU:
        assert len([line for line in lines if f" {name} " in line]) == 1
        assert starting(lines, f"pass {name} {devices}")
    assert starting(lines, f"pass gpu-memory {devices} no wrong value")
    assert lines[0].endswith("tested 72.0 GiB, 90% of the memory")
    assert lines[-1] == "Not judged, so not part of the answer: host-triad."


def test_the_cpu_shares_a_line_with_gpus_only_if_it_has_no_limit():
    limits = {"cpu": 0.4, "gpu 0": 0.95}
    items = [Item("parts", Verdict.PASS, x, x, "parts", 1.0, limits[x], "1") for x in limits]
    items += [Item("faults", Verdict.PASS, x, x) for x in limits]
    assert [" ".join(x.split()) for x in checklist_text.lines(Checklist("n1", items))] == [
        "pass parts cpu 1 (limit 0.4)",
        "pass parts gpu 0 1 (limit 0.95)",
        "pass faults cpu, gpu 0",
    ]


@pytest.mark.parametrize("count", [1, 8])
def test_a_slow_gpu_is_named(node, count):
    node.gpus, node.changes = count, {"gpu-fp64": {"share": 0.88}}
    status, answer, _ = checked()
    assert (status, answer) == (1, f"No: gpu {count - 1} failed gpu-fp64.")


def test_a_wrong_value_fails_the_node_even_under_foreign_load(node):
    wrong = {"status": "failed", "wrong_values": 1, "reason": "SM 5 (fp64)", "figures": []}
    node.outcomes = {"gpu-units": wrong | {"details": {"foreign_load": 1, "slot": 0}}}
    status, answer, lines = checked()
    assert (status, answer[:16]) == (1, "No: gpu 0 failed")
    assert starting(lines, "fail gpu-units gpu 0 SM 5 (fp64)")
    assert not starting(lines, "pass gpu-units")


def test_a_wrong_word_is_told_whole_with_the_ecc_counters(node):
    fault = Fault("NUMA node 12", 2**47 - 8, 0, 4, 4, "inverted address")
    reason = str(WrongWords(10**6, 10**13, [fault], str(EccErrors(1000, 2))))
    node.outcomes = {"host-memory": {"status": "failed", "wrong_values": 1, "reason": reason}}
    assert starting(checked()[2], "fail host-memory") == [f"fail host-memory cpu {reason}"]


def test_foreign_load_asks_for_another_run(node):
    node.changes = {"gpu-fp16": {"share": 0.5}}
    node.outcomes = {"gpu-fp16": {"details": {"foreign_load": 1, "slot": 0}}}
    status, answer, lines = checked()
    assert (status, answer) == (
        1,
        "Not known: no verdict on gpu-fp16. Run it again on an idle node.",
    )
    assert "foreign load" in starting(lines, "inconclusive gpu-fp16")[0]


def test_a_gpu_whose_peak_is_unknown_is_not_rejected_for_it(node):
    node.all_gpus = {"model": "NVIDIA Z9"}
    status, answer, lines = checked()
    assert (status, answer) == (0, "Yes.")
    assert "Z9 is not known for certain" in starting(lines, "not judged gpu-fp64")[0]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_run_that_failed_is_no_pass(node, name):
    node.outcomes = {name: {"status": "failed", "reason": "out of memory", "figures": []}}
    status, answer, lines = checked()
    assert status == 1
    assert answer.startswith(f"Not known: no verdict on {name}.")
    assert not starting(lines, f"pass {name}")


def test_a_gpu_that_cuda_cannot_use_is_no_pass(node):
    node.gpus = 0
    status, answer, lines = checked()
    assert (status, answer[:9]) == (1, "Not known")
    assert "CUDA sees no GPU" in starting(lines, "not measured gpu-memory")[0]


def test_a_gpu_that_cuda_does_not_show_is_no_pass_unless_the_user_hid_it(node, monkeypatch):
    monkeypatch.setattr(inventory, "permitted", lambda: 2)
    status, _, lines = checked()
    assert status == 1
    assert starting(lines, "not measured gpus the driver shows 1 of the 2 GPUs")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    status, _, lines = checked()
    assert status == 0
    assert starting(lines, "not judged other gpus the driver shows 1 of the 2 GPUs")


def test_gpus_outside_the_job_are_said_to_be_untested(node, monkeypatch):
    monkeypatch.setattr(gpus, "attached", lambda: ["nvidia0", "nvidia1"])
    status, _, lines = checked()
    assert status == 0
    assert "only 1 of the 2 GPUs" in starting(lines, "not judged other gpus")[0]
    assert "other gpus" in lines[-1]


def test_cpus_outside_the_job_are_said_to_be_untested(node, monkeypatch):
    monkeypatch.setattr(Topology, "online", [*os.sched_getaffinity(0), 9000, 9001])
    status, _, lines = checked()
    assert status == 0
    assert starting(lines, "not judged other cpus cpu 9000-9001 not tested")
    assert "other cpus" in lines[-1]


def test_a_gpu_without_a_driver_is_no_pass(node, monkeypatch):
    monkeypatch.setattr(gpus, "attached", list)
    monkeypatch.setattr(inventory, "without_driver", lambda: ["0000:17:00.0"])
    status, _, lines = checked()
    assert (status, list(node.tasks)) == (1, ON_CPU)
    assert starting(lines, "not measured gpus 0000:17:00.0")


def test_gpus_without_a_driver_are_found_on_the_bus(tmp_path):
    devices = {"gpu": "0x10de 0x030200", "bound": "0x10de 0x030200", "switch": "0x10de 0x068000"}
    for name, ids in (devices | {"bmc": "0x1a03 0x030000"}).items():
        (folder := tmp_path / "sys/bus/pci/devices" / name).mkdir(parents=True)
        for file, value in zip(["vendor", "class"], ids.split(), strict=True):
            (folder / file).write_text(f"{value}\n")
    (tmp_path / "sys/bus/pci/devices/bound/driver").mkdir()
    assert inventory.without_driver(tmp_path) == ["gpu"]


def test_an_interrupted_check_is_no_pass(node):
    node.stop_after = "gpu-triad"
    status, answer, _ = checked()
    assert (status, answer[:9], list(node.tasks)[-1]) == (1, "Not known", "gpu-triad")


def test_a_node_on_which_nothing_was_judged_is_no_yes(node, monkeypatch):
    only = {"host-triad": EXPERIMENTS["host-triad"]}
    monkeypatch.setattr(check, "_experiments", lambda *_, **__: only)
    assert checked()[:2] == (1, "Not known: nothing could be judged.")


def test_a_gpu_without_a_judged_speed_is_no_yes(node, monkeypatch):
    only = {name: EXPERIMENTS[name] for name in ("gpu-memory", "gpu-fp64", "gpu-burn")}
    monkeypatch.setattr(check, "_experiments", lambda *_, **__: only)
    node.all_gpus = {"model": "NVIDIA Z9"}
    assert checked()[:2] == (1, "Not known: no speed of gpu 0 could be judged.")


def test_a_host_without_gpus_says_that_its_speed_was_not_judged(node, monkeypatch):
    monkeypatch.setattr(gpus, "attached", list)
    assert checked()[:2] == (0, "Yes, but its speed was not judged.")


def test_a_core_without_a_peer_is_no_pass_and_no_reason_to_reject_the_node(node):
    node.outcomes = {"cpu-units": {"details": {"no_pass": "it is alone"}}}
    status, answer, lines = checked()
    assert (status, answer) == (0, "Yes.")
    assert [line for line in lines if " cpu-units cpu" in line] == [
        "not judged cpu-units cpu no wrong value; it is alone"
    ]


def test_json_holds_each_device_and_out_keeps_it(node, tmp_path, monkeypatch):
    monkeypatch.setattr(local_session.Session, "write_report", lambda _: None)
    node.gpus, node.changes = 2, {"gpu-triad": {"share": 0.7}}
    status, out, _ = heatsoak("check", "--local", "--format", "json", "--out", tmp_path)
    found = json.loads(out, parse_constant=pytest.fail)
    assert (status, found["host"], found["sound"], found["answer"]) == (1, "n1", False, "no")
    sound, slow = (each for each in found["checks"] if each["check"] == "gpu-triad")
    assert (sound["verdict"], slow["verdict"], slow["device_id"]) == ("pass", "fail", "GPU-slot1")
    assert slow["value"] == pytest.approx(0.7 * lone_gpu.BUS)
    assert slow["value"] < slow["limit"]
    assert json.loads((tmp_path / "check.json").read_text()) == found
    # What the folder holds from the first check has no bearing on the second.
    node.changes = {}
    assert checked("--out", tmp_path)[:2] == (0, "Yes.")


def test_a_check_that_dies_leaves_no_earlier_answer(node, tmp_path, monkeypatch):
    (tmp_path / "check.json").write_text('{"sound": true}')
    monkeypatch.setattr(node, "measure", lambda _: sys.exit(137))
    assert heatsoak("check", "--local", "--out", tmp_path)[0] == 137
    assert not (tmp_path / "check.json").exists()


@pytest.mark.parametrize(("given", "total_s", "share"), [("1h", 3600, 0.9), ("1s", 11, 0.02)])
def test_duration_stretches_the_loads_and_never_shortens_them(node, given, total_s, share):
    checked("--duration", given)
    params = {name: task.point.params for name, task in node.tasks.items()}
    assert sum(each["duration"] or 0 for each in params.values()) == pytest.approx(total_s, 0.01)
    assert units.share(params["host-memory"]["memory"]) == share


@pytest.mark.parametrize(
    "flags", ["--duration soon", "--duration 0", "--duration=-5", "--format xml"]
)
def test_bad_usage_loads_nothing(node, flags):
    status, _, err = heatsoak("check", "--local", *flags.split())
    assert (status, node.tasks) == (2, {})
    assert flags[2:8] in err


def test_the_acceptance_example_has_every_check():
    def kinds(name):
        config = yaml.safe_load(check.EXAMPLE.with_name(name).read_text())
        params = [
            task.point.params | task.point.workload for task in local_tasks(config["experiments"])
        ]
        return {tuple(map(each.get, ["workload", "device", "dtype", "src"])) for each in params}

    assert kinds("node-check.yaml") <= kinds("acceptance.yaml")


@pytest.mark.parametrize(("share", "answer"), [(0.98, "Yes."), (0.8, "No: gpu 0 failed gpu-peak.")])
def test_the_first_look_at_one_gpu_ends_with_its_verdict(node, tmp_path, share, answer):
    config = yaml.safe_load((check.EXAMPLE.parents[1] / "config.yaml").read_text())
    chosen = {name: each for name, each in config["experiments"].items() if "repeats" in each}
    node.changes = {"gpu-peak": {"share": share}}
    summary = build(campaign_of(tmp_path, map(node.measure, local_tasks(chosen))))
    print(summary)
    assert summary.splitlines()[-1] == f"Is n1 sound? {answer}"


def test_a_first_look_names_what_it_did_not_test(node, tmp_path, monkeypatch):
    config = yaml.safe_load((check.EXAMPLE.parents[1] / "config.yaml").read_text())
    chosen = {name: each for name, each in config["experiments"].items() if "repeats" in each}
    monkeypatch.setattr(inventory, "without_driver", lambda: ["0000:17:00.0"])
    summary = build(campaign_of(tmp_path, map(node.measure, local_tasks(chosen))))
    assert "Is n1 sound? Not known" in summary
    assert "host memory" in summary


def test_this_hosts_cpu_is_checked(tmp_path):
    command = [*CHECK, "--format", "json", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    found = json.loads(done.stdout)
    assert done.returncode == (0 if found["sound"] else 1)
    passed = {each["check"] for each in found["checks"] if each["verdict"] == "pass"}
    assert passed >= {"host-memory", "cpu-burn"}, done.stdout
    assert ("cpu-units" in passed) == (len(Topology().cores) > 1), done.stdout
    assert "Fix the config" not in (tmp_path / "report.html").read_text()


@pytest.mark.gpu
def test_this_hosts_gpus_are_sound():
    for kernels in ("first run", "kernels cached"):
        began = time.monotonic()
        done = subprocess.run(CHECK, capture_output=True, text=True, check=False)
        print(f"{done.stdout}{done.stderr}{kernels}: {time.monotonic() - began:.1f} s")
    assert done.returncode == 0
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert starting(lines, "pass gpu-memory")
    assert starting(lines, "pass gpu-units")
