"""Where HIP's source does something else than CUDA, and a sound GPU would get the blame."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest
from fakes.hip import MI250X, MI300X
from support.running import ok, run

from heatsoak.devices.blas import Matmul
from heatsoak.devices.interface import Matrix
from heatsoak.devices.stream import Stream
from heatsoak.host import numa
from heatsoak.host.cpus import Topology
from heatsoak.host.group import Place
from heatsoak.workloads.collective.gpu import NcclRank


def test_no_gpu_starts_hipblaslt_while_another_captures(hip):
    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        own, other, started = Stream(0, stack), Stream(1, stack), []

        def meanwhile():
            started.append(thread.submit(Matmul, other, Matrix("fp16", 64, 64), "fp16"))
            wait(started, timeout=0.2)

        own.graph(meanwhile)
        assert started[0].result().choices


def test_tf32_is_refused_where_hipblaslt_would_use_fp32(hip):
    hip.has_tf32_kernels = False
    (outcome,) = run("gemm", device="gpu:0", size=64, dtype="tf32", warmup=0)
    assert (outcome.status, outcome.figures, outcome.at_fault) == ("failed", [], False)
    assert "no tf32 product of order 64, and would use fp32" in outcome.reason


def test_memory_is_pinned_in_a_container_that_hides_numa_policies(hip, monkeypatch):
    hip.may_read_numa_policy = False
    monkeypatch.setattr(numa, "_syscall", lambda *_: False)
    (outcome,) = ok(src="pinned", dst="gpu:0", size="64KiB")
    assert outcome.details["numa_bound"] is False


def test_a_partition_is_on_the_numa_node_of_its_gpu(tree):
    nodes = {"0000:c5:00.0": "1", "0000:c6:00.0": "0", "0000:c6:00.4": "2"}
    root = tree({f"sys/bus/pci/devices/{address}/numa_node": x for address, x in nodes.items()})
    asked = ["0000:c5:00.0", "0000:c5:00.7", "0000:c6:00.4", "0000:c7:00.1"]
    assert [numa.of_device(Topology(root), address) for address in asked] == [1, 1, 2, None]


@pytest.mark.parametrize(("model", "groups"), [(MI300X, ["die 0", "die 1"]), (MI250X, ["CU"])])
def test_a_cu_is_timed_against_those_that_share_its_clock(hip, model, groups):
    vars(hip).update(model, sm_id_step=64)
    (outcome,) = ok("sdc", device="gpu:0", warmup=0)
    assert sorted({part.group for part in outcome.parts}) == groups


@pytest.mark.parametrize(("own", "kept"), [({}, True), ({"HSA_NO_SCRATCH_RECLAIM": "0"}, False)])
def test_a_rank_starts_hip_as_rccl_needs_it_unless_the_user_chose(hip, monkeypatch, own, kept):
    monkeypatch.setattr(os, "environ", dict(own))
    with ExitStack() as stack:
        NcclRank(1, Place(0, 1, "n1", 0, 1), stack)
    assert hip.keeps_scratch == kept
    assert os.environ["HSA_NO_SCRATCH_RECLAIM"] == str(int(kept))  # RCCL reads it again later
