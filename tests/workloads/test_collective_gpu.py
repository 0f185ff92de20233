"""`collective` among three stand-in GPUs, and between two ranks on a real one."""

import time

import numpy as np
import pytest
from fakes.nccl import OPERATION_S, Nccl, threads_as_ranks
from support.running import figure, ok, run

from heatsoak.devices import nccl, vendors
from heatsoak.host import group
from heatsoak.measure import harness
from heatsoak.workloads.collective import load
from heatsoak.workloads.together.model import Together

BUS = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1, "broadcast": None}
KEYS = {"device": "gpu", "duration": 0.02, "warmup": 0}


def bus_factor(op, ranks):
    return BUS[op] * (ranks - 1) / ranks if BUS[op] else 1


@pytest.fixture
def library(cuda, monkeypatch):
    fake = Nccl(cuda)
    monkeypatch.setattr(nccl, "_library", lambda: fake.library)
    monkeypatch.setattr(group, "started", threads_as_ranks)
    yield fake
    load.release()
    assert not cuda.blocks


@pytest.mark.both_vendors
@pytest.mark.parametrize("op", BUS)
def test_its_figures_follow_nccl_tests(library, op):
    (outcome,) = ok("collective", op=op, size=48_000, **KEYS)
    assert figure(outcome) == pytest.approx(48_000 / OPERATION_S, rel=1e-3)
    assert figure(outcome, "bus_bandwidth") == pytest.approx(bus_factor(op, 3) * figure(outcome))
    name = {"NVIDIA": "NCCL", "AMD": "RCCL"}[outcome.vendor]
    assert (outcome.columns["ranks_per_node"], outcome.details["library"]) == (3, f"{name} 2.28.9")


@pytest.mark.parametrize("op", BUS)
def test_elements_in_the_wrong_place_fail_the_run(library, op):
    library.fault = lambda rank, values: np.roll(values, 4) if rank == 2 else values
    (outcome,) = run("collective", op=op, size=48_000, **KEYS)
    assert (outcome.status, outcome.figures) == ("failed", [])
    assert outcome.wrong_values >= 4000


def test_an_operation_that_stops_writing_fails_the_run(library):
    calls = iter(range(9))
    library.fault = lambda rank, values: values if next(calls, None) is not None else values[:-1]
    (outcome,) = run("collective", size=4096, **KEYS)
    assert (outcome.status, outcome.wrong_values) == ("failed", 1)


def test_one_gpu_gives_no_figure(library, cuda):
    cuda.gpus = 1
    (outcome,) = run("collective", **KEYS)
    assert (outcome.status, outcome.figures) == ("failed", [])
    assert "one GPU is too few" in outcome.reason


def test_a_size_beyond_the_gpus_memory_is_refused(library):
    (outcome,) = run("collective", size="1GiB", **KEYS)
    assert "needs 2 GiB of GPU memory" in outcome.reason


@pytest.mark.parametrize(("processes", "foreign"), [(1, 0), (2, 1)])
def test_its_ranks_are_no_foreign_load_for_another_member(library, monkeypatch, processes, foreign):
    monkeypatch.setattr(vendors.monitor(), "other_processes", lambda _: processes)
    triad = {"workload": "stream", "size": 4096, **KEYS, "device": "gpu:0"}
    both = Together(members=[{"workload": "collective", "size": 4096, **KEYS}, triad], solo=False)
    outcomes = harness.run(both, harness.RunOptions(time.monotonic())).outcomes
    if "too few" in outcomes[0].reason:
        pytest.skip(outcomes[0].reason)
    assert [x.status for x in outcomes] == ["ok", "ok"]
    assert outcomes[1].details["foreign_load"] == foreign
    assert both.keeps_for(both)
    assert not both.keeps_for(Together(members=[triad, triad]))


@pytest.mark.gpu
def test_two_ranks_on_real_gpus(monkeypatch):
    for name, value in {"SOCKET_IFNAME": "lo", "IB_DISABLE": "1", "NET": "Socket"}.items():
        monkeypatch.setenv(f"NCCL_{name}", value)
    keys = KEYS | {"ranks_per_node": 2, "duration": 0.1}
    try:
        for op, size in [*((op, 10_000_000) for op in BUS), ("all_reduce", 4)]:
            (outcome,) = ok("collective", op=op, size=size, **keys)
            assert figure(outcome) == pytest.approx(size / figure(outcome, "time"))
            assert figure(outcome, "bus_bandwidth") == bus_factor(op, 2) * figure(outcome)
    finally:
        load.release()
