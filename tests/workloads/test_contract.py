"""What every registered workload promises. A new one is tested as soon as it is registered."""

import json
import subprocess
import sys
import time

import pytest

from heatsoak import workloads
from heatsoak.measure import harness

SMALL = {
    "gemm": {"size": 64},
    "stream": {"size": 4096},
    "burn": {"threads": 1},
    "pulse": {"threads": 1, "up": 0.02, "down": 0.02, "duration": 0.3},
    "memtest": {"memory": "256MiB", "retention": 0},
    "link": {"size": 100_000, "duration": 0.02},
    "collective": {"size": 4096, "ranks_per_node": 2},
    "transfer": {"size": 4096},
    "command": {"run": "echo 7", "metrics": {"time": {"pattern": r"(\d)", "unit": "ms"}}},
    "together": {
        "members": [
            {"workload": "stream", "size": 4096, "threads": 1, "duration": 0.1, "warmup": 0},
            {"workload": "command", "run": "sleep 0.2"},
        ]
    },
}
HEAVY = {"cupy", "llvmlite", "matplotlib", "numba", "numpy", "nvmath", "pandas", "pynvml", "scipy"}
every = pytest.mark.parametrize("name", [*workloads.names(), "together"])


def small(name, **keys):
    model = workloads.model(name)
    keys = {"duration": 0.05, "warmup": 0, **SMALL.get(name, {}), **keys}
    return model.model_validate({key: x for key, x in keys.items() if key in model.model_fields})


def check_figures(workload):
    declared = workload.declaration()
    outcomes = harness.run(workload, harness.RunOptions(time.monotonic())).outcomes
    workload.release()
    for outcome in outcomes:
        if any(lack in outcome.reason for lack in ("too few", "two GPUs", "two nodes")):
            pytest.skip(outcome.reason)
        assert (outcome.status, outcome.reason) == ("ok", "")
        assert bool(outcome.figures) == declared.tests_hardware
        for figure in outcome.figures:
            metric = declared.metrics[figure.metric]
            assert (figure.unit, figure.better) == (metric.unit, metric.better), figure.metric


@every
def test_its_figures_are_declared(name, cuda):
    check_figures(small(name))


@pytest.mark.gpu
@every
def test_its_figures_are_declared_on_a_real_gpu(name):
    if (workload := small(name, device="gpu")).cpu_request() or name in ("doctor", "together"):
        pytest.skip("it loads no GPU")
    check_figures(workload)


@every
def test_it_has_a_sentence_for_methods_and_declares_only_its_own_axes(name):
    declared = (workload := small(name)).declaration()
    assert declared.methods.endswith(".")
    members = getattr(workload, "members", [workload])
    asked = {name for name, axis in declared.axes.items() if not axis.route}  # a run finds those
    assert asked <= {key for member in members for key in member.params()}


@every
def test_a_job_gets_the_workload_that_was_planned(name):
    planned = small(name)
    thawed = workloads.thaw(json.loads(json.dumps(workloads.freeze(planned))))
    for ask in ("identity", "params", "declaration", "pace"):
        assert getattr(thawed, ask)() == getattr(planned, ask)()


def test_planning_loads_no_heavy_library():
    frozen = [workloads.freeze(small(name)) for name in every.args[1]]
    code = f"""import sys; from heatsoak import workloads
for each in map(workloads.thaw, {frozen!r}):
    each.identity(), each.params(), each.declaration(), each.expected_s(), each.timeout_s()
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not HEAVY.intersection(loaded)
