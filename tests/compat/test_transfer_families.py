"""docs/transfer-families.md is complete, valid, and agrees with `heatsoak transfer`."""

import re
from itertools import product
from pathlib import Path

import pytest
import yaml
from support.running import ok

from heatsoak import workloads
from heatsoak.compat.commscope import FAMILIES, Host, benchmarks
from heatsoak.devices import gpus
from heatsoak.plan.planner import local_tasks

ROOT = Path(__file__).parents[2]
ROWS = {
    name: ({"workload": "transfer"} | yaml.safe_load(f"{{{config}}}"), ran)
    for name, config, ran in re.findall(
        r"^\| `(\w+)(?:_\{coarse,fine\})?(?:\[_flush\])?` \| `(.*)` \| (yes|one GPU|no) \|$",
        (ROOT / "docs/transfer-families.md").read_text(),
        re.MULTILINE,
    )
}


def expand(text):
    """Names with shell-style braces."""
    parts = [re.split(r"[{}]", word) for word in text.split()]
    choices = ([x.split(",") if n % 2 else [x] for n, x in enumerate(word)] for word in parts)
    return {"".join(pieces) for word in choices for pieces in product(*word)}


# What Comm|Scope 0.12's build files compile, and nvbandwidth 0.8's list without MPI.
CUDA = expand("""
    Comm_cudaMemcpyAsync_{HostToGPU,GPUToHost,PinnedToGPU,GPUToPinned,WCToGPU,GPUToWC,HostToPinned}
    Comm_cudaMemcpyAsync_{GPUToGPU,GPUToGPUPeer,Duplex_Host,Duplex_Pinned,Duplex_GPUGPUPeer}
    Comm_cudaMemcpyPeerAync_GPUToGPU Comm_cudaMemcpyPeerAsync_GPUToGPUPeer
    Comm_cudaMemcpyPeerAsync_Duplex_GPUGPU{,Peer} Comm_ZeroCopy_{HostToGPU,GPUToHost,Duplex_HostGPU}
    Comm_ZeroCopy_{GPUToGPU,Duplex_GPUGPU}_{Read,Write} Comm_UM_Demand_GPUToHostMt
    Comm_UM_{Prefetch,Demand,Latency}_{HostToGPU,GPUToHost,GPUToGPU}
    Comm_{Prefetch,Demand}_Duplex_{HostGPU,GPUGPU} Comm_{stride,chunk,3d_kernel3D}_{push,pull}
    Comm_3d_{cudaMemcpy2DAsync,cudaMemcpy3DAsync,kernel3D}_{PinnedToGPU,GPUToPinned}
    Comm_3d_{cudaMemcpy2DAsync,cudaMemcpy3DPeerAsync}_GPUToGPU Comm_3d_pack_cudaMemcpyPeer_unpack
    Comm_cudart_cudaMemcpy{Async_PinnedToGPU,Async_GPUToPinned,3DAsync_GPUToGPU,3DPeerAsync}
    Comm_cudart_cudaGraph{Instantiate,Launch}_{kernel,cudaMemcpyAsync} Comm_cudaDeviceSynchronize
    Comm_cudart_{kernel,cudaMallocManaged,cudaGraphLaunch_cudaMemcpy3DAsync}
    Comm_libc_malloc{,_memset} libc_memcpy_NUMAToNUMA
""")
HIP = expand("""
    Comm_hipMemcpy_{NUMAToGPU,GPUToNUMA,GPUToGPU} Comm_hip{_kernel,DeviceSynchronize}
    Comm_hipMemcpyAsync_{PageableToGPU,PinnedToGPU,GPUToPageable,GPUToPinned,GPUToGPU}
    Comm_hipMemcpyAsync_Duplex_{Pageable,Pinned} Comm_hipManaged_HostToGPUWriteDst
    Comm_prefetch_managed_{HostToGPU,GPUToHost,GPUToGPU}
    Comm_implicit_{managed,mapped}_{GPURdHost,GPUWrHost,GPUWrGPU,HostWrGPU}
""")
NVBANDWIDTH = expand("""
    {host_to_device,device_to_host,all_to_host,host_to_all}{,_bidirectional}_memcpy_{ce,sm}
    device_to_device{,_bidirectional}_memcpy_{read,write}_{ce,sm} device_local_copy
    {all_to_one,one_to_all}_{read,write}_{ce,sm} {host,device_to}_device_latency_sm
""")


def test_the_map_has_every_family_and_case():
    assert len(NVBANDWIDTH) == 35
    assert set(ROWS) == CUDA | HIP | NVBANDWIDTH
    assert {stem(family) for family in FAMILIES["CUDA"]} == CUDA
    on_hip = {stem(family) for family in FAMILIES["HIP"] if "libc" not in family.name}
    assert on_hip == HIP - {"Comm_implicit_mapped_HostWrGPU"}


def stem(family):
    return re.sub("_flush|_coarse|_fine", "", family.name)


def work(frozen):
    """A point without its places."""
    places = {"numa": None, "reserve": None, "src": None, "dst": None}
    src, dst = (frozen[end].partition(":")[0] for end in ("src", "dst"))
    return tuple((frozen | places).items()), src, src if dst == "same" else dst


@pytest.mark.parametrize("runtime", FAMILIES)
def test_each_config_is_valid_and_is_what_the_command_runs_under_that_name(runtime):
    named = {}
    for each in benchmarks(Host([0, 1], {0: 4}, lambda *_: True, runtime)):
        frozen = workloads.freeze(workloads.thaw(each.entry))
        named.setdefault(stem(each.family), set()).add(work(frozen))
    for name, (entry, _) in ROWS.items():
        points = {work(task.point.workload) for task in local_tasks({name: entry})}
        assert points
        assert name not in named or points <= named[name], name


def test_no_shipped_config_uses_managed_memory():
    for path in (ROOT / "config").rglob("*.yaml"):
        assert "managed" not in str(yaml.safe_load(path.read_text())), path


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name, (_, ran) in ROWS.items() if ran != "no"])
@pytest.mark.nvidia
def test_what_the_map_says_ran_does(name):
    keys = local_tasks({name: ROWS[name][0]})[0].point.workload | {"duration": 0.002}
    assert "managed" not in str(keys)
    if keys["src"] == keys["dst"] == "gpu" and len(gpus.visible()) == 1:
        keys |= {"src": "gpu:0", "dst": "gpu:0"}
    assert ok(**keys | {"reserve": None} if "reserve" in keys else keys)
