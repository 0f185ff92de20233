"""Conditions through a real runner, worker and sampler. Every device is a stand-in."""

import os
import sys
from dataclasses import replace
from functools import partial

import pynvml
import pytest
from fakes import faulty
from fakes.settable import gpu_controls
from support.controls import Controls
from support.hosts import tree

from heatsoak import workloads
from heatsoak.config.models import Config
from heatsoak.host import clocks
from heatsoak.host.changes import Forbidden
from heatsoak.host.cpus import Topology
from heatsoak.measure import conditions, worker
from heatsoak.measure import runner as runner_module
from heatsoak.plan import points
from heatsoak.plan.specs import Task
from heatsoak.sampling.recorder import Recorder
from heatsoak.store.outcomes import Outcome

CPU, CPUS = min(os.sched_getaffinity(0)), "sys/devices/system/cpu"
CPUFREQ = {"cpuinfo_min": 800_000, "cpuinfo_max": 3_500_000}
CPUFREQ |= {"scaling_min": 1_200_000, "scaling_max": 3_000_000}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    controls = Controls(tmp_path_factory.mktemp("controls"))
    files = {f"{CPUS}/cpu{CPU}/cpufreq/{name}_freq": khz for name, khz in CPUFREQ.items()}
    files |= {"proc/stat": f"cpu 1 0 0 1 0 0 0 0\ncpu{CPU} 1 0 0 1 0 0 0 0\n"}
    root = tree(controls.folder / "root", files | {"proc/cpuinfo": "", "proc/meminfo": ""})
    (root / CPUS / f"cpu{CPU}/cpufreq/scaling_cur_freq").symlink_to("scaling_max_freq")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in controls.env.items():
            patch.setenv(name, value)
        for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
            patch.delenv(name, raising=False)
        gpu_controls.install(patch.setattr)
        patch.setattr(pynvml, "nvmlInit", lambda: None)
        patch.setattr(pynvml.NVMLError, "__str__", lambda error: f"error {error.value}")
        patch.setitem(workloads.WORKLOADS, "faulty", faulty.ENTRY)
        patch.setattr(worker, "COMMAND", (sys.executable, faulty.__file__))
        patch.setattr(runner_module, "Recorder", partial(Recorder, root=root))
        with runner_module.open_runner(0.05, idle_baseline=False) as runner:
            runner.topology = Topology(root, frozenset([CPU]))
            yield runner, controls


@pytest.fixture
def controls(bench):
    bench[1].reset()
    return bench[1]


@pytest.fixture
def measure(bench, controls):
    def run(site=None, during=None, **entry):
        entry = entry if "workload" in entry else {"workload": "faulty", "gpus": 2, **entry}
        config = Config(experiments={"e": entry}, site_commands=site or {})
        bench[0].on_progress = during and (lambda _: during())
        tasks = [Task(each.point, 1, 1) for each in points.expand(config, slurm=False)]
        return [bench[0].measure(task) for task in tasks]

    return run


def unmet(record, *words):
    """Whether every outcome failed for a condition, with no figure and no blame on its device."""
    for each in record.outcomes:
        assert (each.status, each.figures, each.at_fault) == ("failed", [], False)
        assert all(word in each.reason for word in words), each.reason
    return all(each.unmet_condition for each in record.outcomes)


def test_only_the_loaded_gpus_are_set_and_they_get_their_own_old_limits_back(measure, controls):
    controls.write("GPU-1.watts", 650)
    seen = []
    (record,) = measure(
        power_limit="0.4 kW",
        gpu_clock="1.41GHz",
        during=lambda: seen.append(controls.watts + controls.mhz),
    )
    assert seen[-1] == [400, 400, 700, 1410, 1410, 1980]
    assert (controls.watts, controls.mhz, controls.journals) == ([700, 650, 700], [1980] * 3, [])
    assert (record.params["power_limit"], record.work.params["gpu_clock"]) == (400, 1410e6)
    for each in record.outcomes:
        found = each.status, each.details["sampled_power_limit"], each.details["sampled_gpu_clock"]
        assert found == ("ok", 400, 1410e6)


def test_a_crash_restores_too(measure, controls):
    (record,) = measure(power_limit="400W", fault="segfault")
    assert [each.status for each in record.outcomes] == ["ok", "failed"]
    assert record.outcomes[1].unmet_condition is None
    assert controls.watts == [700] * 3


def test_without_permission_the_run_fails_and_says_what_to_ask(measure, controls):
    controls.write("forbidden")
    refused, default = measure(power_limit=["400W", "700W"], in_turn=True)
    assert unmet(refused, "power_limit 400 W was not set", "administrator", "site_commands")
    assert {each.status for each in default.outcomes} == {"ok"}  # it needed no change
    assert controls.journals == []


@pytest.mark.parametrize(
    ("entry", "reason"),
    [({"power_limit": "750W"}, "takes 200 to 700 W"), ({"gpu_clock": "1GHz"}, "990 and 1005 MHz")],
)
def test_a_value_that_the_gpu_lacks_is_refused(measure, controls, entry, reason):
    assert unmet(*measure(**entry), reason)
    assert not list(controls.folder.glob("GPU-*"))


@pytest.mark.parametrize(
    ("entry", "override", "reason"),
    [
        ({"power_limit": "600W"}, ("enforced", 500), "GPU-1 had 500 W"),
        ({"gpu_clock": "1980MHz"}, ("ceiling", 1700), "GPU-1 had 1700 MHz"),
    ],
)
def test_a_setting_that_was_overridden_gives_no_result(measure, controls, entry, override, reason):
    controls.write(f"GPU-1.{override[0]}", override[1])
    (record,) = measure(**entry)
    assert record.outcomes[0].status == "ok"
    assert unmet(replace(record, outcomes=record.outcomes[1:]), "did not take effect", reason)


def test_a_site_command_is_used_without_permission(measure, controls):
    controls.write("forbidden")
    write = """sh -c 'echo $1 > "$GPU_CONTROLS/$0"'"""
    site = {
        "power_limit": {"set": f"{write} {{uuid}}.watts {{watts}}"},
        "gpu_clock": {
            "set": f"{write} {{uuid}}.mhz {{mhz}}",
            "reset": f"{write} {{uuid}}.mhz 1980",
        },
    }
    (record,) = measure(site, power_limit="400W", gpu_clock="1410MHz")
    found = {
        (x.status, x.details["set_by"], x.details["sampled_power_limit"]) for x in record.outcomes
    }
    assert found == {("ok", "the site's command", 400)}
    assert (controls.watts, controls.mhz) == ([700] * 3, [1980] * 3)


@pytest.mark.parametrize(
    ("line", "reason"),
    [("true", "did not take effect"), ("sh -c 'echo no sudo; exit 3'", "status 3 (no sudo)")],
)
def test_a_site_command_is_not_trusted(measure, controls, line, reason):
    controls.write("forbidden")
    assert unmet(
        *measure({"gpu_clock": {"set": line, "reset": "true"}}, gpu_clock="1410MHz"), reason
    )


def test_the_next_higher_clock_does_not_confirm_a_lock(measure):
    (record,) = measure({"gpu_clock": {"set": "true", "reset": "true"}}, gpu_clock="1965MHz")
    assert unmet(record, "did not take effect", "had 1980 MHz")


def test_a_sites_own_lock_is_left_alone_unless_its_command_restores_it(measure, controls):
    controls.write("GPU-1.mhz", 1500)
    assert unmet(*measure(gpu_clock="1410MHz"), "GPU-1 is already locked", "site_commands")
    assert controls.mhz == [1980, 1500, 1980]
    write = """sh -c 'echo $1 > "$GPU_CONTROLS/$0.mhz"' {uuid}"""
    site = {"gpu_clock": {"set": f"{write} {{mhz}}", "reset": f"{write} 1500"}}
    (record,) = measure(site, gpu_clock="1410MHz")
    assert ({x.status for x in record.outcomes}, controls.mhz[1]) == ({"ok"}, 1500)


def test_an_application_clock_is_no_lock(measure, controls):
    controls.write("GPU-1.application", 1500)
    (record,) = measure(gpu_clock="1.005GHz")
    assert {x.details["sampled_gpu_clock"] for x in record.outcomes} == {1005e6}


def test_no_run_is_made_under_a_limit_that_could_not_be_restored(measure, controls):
    def forbid():
        if controls.watts[:2] == [400, 400]:
            controls.write("forbidden")

    measure(power_limit="400W", during=forbid)
    assert unmet(*measure(), "could not be restored to 700")
    (controls.folder / "forbidden").unlink()
    (record,) = measure()
    assert (record.outcomes[0].status, controls.watts) == ("ok", [700] * 3)


def test_a_program_gets_the_limit_on_every_gpu(measure):
    run = """sh -c 'cat "$GPU_CONTROLS"/*.watts'"""
    (record,) = measure(workload="command", run=run, power_limit="300W")
    assert (record.outcomes[0].status, "300300300" in record.log) == ("ok", True)


def cpufreq(bench):
    return [
        bench[0].topology.read(f"cpu/cpu{CPU}/cpufreq/scaling_{x}_freq") for x in ("min", "max")
    ]


def test_a_cpus_clock_is_locked_and_restored(bench, measure):
    load = {"workload": "command", "run": "true", "cpus": str(CPU)}
    low, high, beyond = measure(**load, cpu_clock=["1GHz", "3.2GHz", "4GHz"])
    assert [x.outcomes[0].details["sampled_cpu_clock"] for x in (low, high)] == [1e9, 3.2e9]
    assert unmet(beyond, "takes 800 to 3500 MHz")
    assert cpufreq(bench) == ["1200000", "3000000"]


def test_a_cpus_clock_is_not_set_while_a_transfer_switches_turbo(bench, measure):
    copy = {"workload": "transfer", "src": "pageable", "dst": "same", "size": 4096}
    (record,) = measure(**copy, cpu_clock="2GHz", cpu_clocks="fixed")
    assert unmet(record, "cannot be used with `cpu_clocks: fixed`")
    assert cpufreq(bench) == ["1200000", "3000000"]


def test_env_is_there_when_the_worker_starts_and_gone_afterwards(bench, measure):
    def environment():
        with open(f"/proc/{bench[0]._worker.process.pid}/environ") as file:  # noqa: PTH123
            seen.add(
                tuple(x for x in file.read().split("\0") if x.startswith(("MODE=", "HF_TOKEN=")))
            )

    seen = set()
    records = measure(env={"MODE": ["a b", "2"], "HF_TOKEN": "hf_secret"}, during=environment)
    assert [(x.params["MODE"], x.params["HF_TOKEN"]) for x in records] == [
        ("a b", "***"),
        ("2", "***"),
    ]
    assert "hf_secret" not in repr(records)
    measure(during=environment)
    assert seen == {(), *((f"MODE={x}", "HF_TOKEN=hf_secret") for x in ("a b", "2"))}


def test_a_programs_env_list_reaches_it(measure):
    run = "sh -c 'echo got $OMP_NUM_THREADS $PLAIN'"
    records = measure(
        workload="command", run=run, env={"OMP_NUM_THREADS": ["2", "5"], "PLAIN": "x"}
    )
    assert [(x.params["OMP_NUM_THREADS"], x.log.strip()) for x in records] == [
        (2, "got 2 x"),
        (5, "got 5 x"),
    ]
    assert records[0].declaration.axes["OMP_NUM_THREADS"].condition


@pytest.mark.parametrize("setter", ["Slurm", "the site's command"])
def test_a_cpus_clock_is_set_by_others_without_permission(
    bench, measure, monkeypatch, tmp_path, setter
):
    def forbidden(*_):
        raise Forbidden("Permission denied")

    clock = bench[0].topology.root / CPUS / f"cpu{CPU}/cpufreq/scaling_max_freq"
    (srun := tmp_path / "srun").write_text(
        f"""#!/bin/sh
        case $* in *--cpu-freq=2000000-2000000:Performance*) echo 2000000 > {clock};; esac
        echo "$*" > {tmp_path}/flags; echo ready; read _; echo 3000000 > {clock}"""
    )
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(clocks._File, "write", forbidden)
    lines = {"set": f"sh -c 'echo {{khz}} > {clock}'", "reset": f"sh -c 'echo 3000000 > {clock}'"}
    site = {} if setter == "Slurm" else {"cpu_clock": lines}
    (record,) = measure(site, workload="command", run="true", cpus=str(CPU), cpu_clock="2GHz")
    details = record.outcomes[0].details
    assert (details["set_by"], details["sampled_cpu_clock"]) == (setter, 2e9)
    assert cpufreq(bench) == ["1200000", "3000000"]
    if not site:
        assert f"--cpu-bind=mask_cpu:{1 << CPU:#x}" in (tmp_path / "flags").read_text()


@pytest.mark.parametrize("elsewhere", ["", "on n2: cpu_clock did not take effect"])
def test_nodes_that_measure_each_other_need_every_nodes_setting(measure, elsewhere):
    (record,) = measure(power_limit="400W")
    checked = Outcome("", details={"sampled_cpu_clock": 2e9})
    conditions.hold_for_all(record, checked, lambda own: [own, elsewhere])
    assert {x.details["sampled_cpu_clock"] for x in record.outcomes} == {2e9}
    assert unmet(record, "on n2") if elsewhere else {x.status for x in record.outcomes} == {"ok"}
