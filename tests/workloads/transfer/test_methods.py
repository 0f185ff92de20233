"""Every method delivers its bytes, on the stand-in and on a real GPU."""

import pytest
from support.running import figure, ok, run

from heatsoak.devices import gpus, vendors
from heatsoak.workloads.transfer import buffers

pytestmark = pytest.mark.both_vendors
HOSTS = ("pageable", "registered", "pinned", "write-combined")
FACE = {"chunk": 12, "stride": 512, "rows": 8, "plane_rows": 10, "size": 12 * 8 * 5}
ROWS = {"chunk": 32, "stride": 128, "size": 4096}
LOCAL = {"src": "gpu", "dst": "same"}
PEERS = {"src": "gpu:1", "dst": "gpu:0"}

ONE_GPU = [
    *({"src": kind} for kind in HOSTS),
    *({"src": "gpu", "dst": kind} for kind in HOSTS),
    *({"size": size} for size in (1, 7, 4100)),
    *({"timer": timer, "duplex": True} for timer in ("gated", "events", "host")),
    *({"prepare": x, "duplex": True, "src": "registered"} for x in ("rewrite", "flush")),
    *({"method": x, "src": "write-combined", "duplex": True} for x in ("kernel", "zero-copy")),
    *({"method": x, **FACE} for x in ("copy", "copy-3d", "kernel", "zero-copy")),
    *({"method": x, "src": "gpu", "dst": "pinned", **FACE} for x in ("copy", "copy-3d", "kernel")),
    *({"method": x, **LOCAL, **FACE} for x in ("copy", "copy-3d", "peer-copy", "kernel", "pack")),
    *({"method": x, **LOCAL, **ROWS} for x in ("copy", "kernel", "zero-copy", "pack")),
    *({"method": x, **LOCAL} for x in ("copy", "peer-copy", "kernel", "chase")),
    {"method": "zero-copy", "src": "gpu:0", "dst": "gpu:0", "initiator": "dst", **ROWS},
    {"method": "copy-3d", "src": "pageable", **FACE},
    {"method": "kernel", "size": 4100},
    {"method": "kernel", "duplex": True, **FACE},
    {"method": "chase"},
    {"src": "pageable", "dst": "registered"},
    {"src": "pageable", "duplex": True},
    {"duplex": True, "scored": "first"},
    {"shape": "one-to-all", "duplex": True},
]
TWO_GPUS = [
    *({"method": x, **PEERS, "peer_access": on} for x in ("copy", "peer-copy") for on in (0, 1)),
    *({"method": x, **PEERS, **FACE} for x in ("copy", "copy-3d", "peer-copy", "kernel", "pack")),
    *(
        {"method": method, **PEERS, "initiator": end, "duplex": True}
        for method in ("copy", "kernel", "zero-copy")
        for end in ("src", "dst")
    ),
    {"method": "chase", **PEERS},
    {"method": "kernel", "src": "gpu", "dst": "gpu:0", "shape": "all-to-one", "prepare": "flush"},
]
BOTH_WAYS = [{"src": "managed", "dst": "managed-gpu"}, {"src": "managed-gpu", "dst": "managed"}]
MANAGED = [
    *(
        {"method": method, **ends}
        for method in ("copy", "prefetch", "demand", "chase", "zero-copy")
        for ends in BOTH_WAYS
    ),
    *({"method": x, **BOTH_WAYS[0], "duplex": True} for x in ("prefetch", "demand")),
    {"method": "demand", **BOTH_WAYS[1], "threads": "all", "prefer": "dst", "prepare": "flush"},
    {"method": "zero-copy", "src": "pageable", "dst": "managed-gpu", "initiator": "src"},
]
CALLS = [
    *({"call": "launch", "size": size} for size in (0, 1, 4096)),
    *({"call": x, "threads": "all"} for x in ("launch", "synchronize", "copy")),
    *({"call": x} for x in ("malloc-gpu", "malloc-pinned")),
    *({"call": x, **LOCAL} for x in ("copy-3d", "peer-copy", "peer-copy-3d")),
    {"call": "copy", "src": "gpu", "dst": "registered", "drain": True},
    *(
        {"call": call, **LOCAL, "dst": dst, "graph": graph, "nodes": nodes}
        for call, dst in (("launch", "gpu"), ("copy", "same"), ("copy-3d", "same"))
        for graph, nodes in (("instantiate", 2), ("launch", 0), ("launch", 3))
    ),
]


def cases(values):
    return pytest.mark.parametrize(
        "keys", values, ids=["-".join(map(str, keys.values())) for keys in values]
    )


def delivers(keys):
    untrue = "write-combined" in keys.values() or not keys.get("peer_access", True)
    if untrue and vendors.current() is vendors.AMD:
        assert all(": HIP " in outcome.reason for outcome in run(**keys, size="64KiB"))
        return
    for outcome in ok(**{"size": "64KiB", **keys}):
        assert figure(outcome, "time") > 0
        assert outcome.columns["timer"] in ("gated", "events", "host")


def costs(keys):
    for outcome in ok("calls", **keys):
        assert 0 < figure(outcome, "overhead") < 1e-5
        assert figure(outcome, "time") > 0


@cases(ONE_GPU + TWO_GPUS + MANAGED)
def test_transfer_on_the_stand_in_frees_what_it_took(cuda, keys):
    cuda.gpus = 2 if keys in TWO_GPUS else 1
    delivers(keys)
    buffers.release()
    assert not cuda.blocks
    assert all(isinstance(each, tuple) for each in cuda.handles.values())  # only kernels stay


@pytest.mark.parametrize("method", ["kernel", "zero-copy"])
def test_a_kernel_between_managed_memory_and_another_gpus_gets_peer_access(cuda, method):
    delivers({"method": method, "src": "managed-gpu:0", "dst": "gpu:1"})


@cases([*CALLS, {"call": "malloc-managed"}, {"call": "peer-copy-3d", **PEERS}])
def test_call_on_the_stand_in_frees_what_it_took(cuda, keys):
    cuda.gpus = 2
    costs(keys)
    buffers.release()
    assert not cuda.blocks
    assert all(isinstance(each, tuple) for each in cuda.handles.values())


@pytest.mark.gpu
@cases(ONE_GPU)
def test_transfer_on_one_gpu(keys):
    delivers(keys)


@pytest.mark.gpu
@cases(CALLS)
def test_call_on_one_gpu(keys):
    costs(keys)


@pytest.mark.gpu
@cases(TWO_GPUS)
def test_transfer_between_gpus(keys):
    if len(gpus.visible()) < 2:
        pytest.skip("needs two GPUs")
    delivers(keys)


@pytest.mark.gpu
@pytest.mark.managed
@cases(MANAGED)
def test_managed_memory(keys):
    delivers(keys)
