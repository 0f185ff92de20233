"""Comm|Scope's benchmarks by name, each as an entry of a config."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

Entry = Mapping[str, Any]
_MIB, _GIB = 2**20, 2**30


class Host(NamedTuple):
    gpus: Sequence[int]
    cpus: Mapping[int, int]
    """The number of CPUs of each NUMA node."""
    can_reach: Callable[[int, int], bool]
    runtime: str = "CUDA"


class Argument(NamedTuple):
    """One member of a family on one route: the end of its name, and what it adds."""

    label: str
    entry: Entry
    counters: Mapping[str, int] = {}


@dataclass(frozen=True)
class Family:
    name: str
    places: str
    """The counters for the numbers in its name. One that starts with @ is a NUMA node."""
    entry: Entry
    """{0}, {1} and {2} stand for those numbers."""
    arguments: Sequence[Argument]
    pairs: str = ""
    """Which pairs of GPUs it has: with `reach`, `different` or `ascending`, or else all."""
    suffix: str = "/manual_time"

    @property
    def managed(self) -> bool:
        return "managed" in str(self.entry)


@dataclass(frozen=True)
class Benchmark:
    name: str
    family: Family
    entry: Entry
    counters: Mapping[str, int] = field(default_factory=dict)


def _sizes(low: int, high: int, step: int = 1, first: Sequence[int] = ()) -> list[Argument]:
    powers = [*first, *range(low, high + 1, step)]
    return [Argument(f"/log2(N):{n}", {"size": 2**n}, {"bytes": 2**n}) for n in powers]


def _strides(op: str) -> Iterator[Argument]:
    for words in (2**n for n in range(9)):
        size = 2 * _GIB // words
        counters = {"alloc": 2 * _GIB, f"{op}-stride": 4 * words, **_accesses(op, size)}
        yield Argument(f"/{words}", {"chunk": 4, "stride": 4 * words, "size": size}, counters)


def _chunks(op: str) -> Iterator[Argument]:
    for period in (32, 64, 128, 256):
        odd = (31, 24, 9, 7) if period == 32 else ()
        for fill in sorted((32, 16, 8, 4, 2, 1, *odd), reverse=True):
            size, count = 2 * _GIB // period * fill, 2 * _GIB // (4 * period)
            counters = {"chunkSize": period, "chunkFill": fill, "chunkCont": count}
            entry = {"chunk": 4 * fill, "stride": 4 * period, "size": size}
            yield Argument(f"/{period}/{fill}", entry, counters | _accesses(op, size))


def _accesses(op: str, size: int) -> dict[str, int]:
    return {f"{op}-bytes": size, f"{op}-count": size // 4, f"{op}-size": 4}


def _faces() -> Iterator[Argument]:
    """Slabs of a cube of 768^3 4-byte elements."""
    for thin in (3, 2):
        for x, y, z in ((4 * thin, 768, 768), (3072, thin, 768), (3072, 768, thin)):
            entry = {"chunk": x, "stride": 3072, "rows": y, "plane_rows": 768, "size": x * y * z}
            yield Argument(f"/{x}/{y}/{z}", entry, {"bytes": x * y * z})


_HOPS = [
    Argument(f"/log2(N):{n}", {"size": n * _MIB, "stride": _MIB}, {"strides": n})
    for n in range(8, 31, 2)
]
_NODES = [Argument(f"/{n}", {"nodes": n}) for n in (0, 1, *range(2, 21, 2))]
_ARGUMENT_BYTES = [0, 1, 4, 8, 32, 64, 96, *(2**n for n in range(7, 13))]
_ONCE = [Argument("", {})]
_THREADED = "/real_time/threads:{}"


def _copies() -> Iterator[Family]:
    name, sizes, duplex = "Comm_cudaMemcpyAsync_", _sizes(8, 32), {"duplex": True}
    for flush, prepare in (("", "rewrite"), ("_flush", "flush")):
        how = {"prepare": prepare}
        for word, kind in (("Host", "pageable"), ("Pinned", "registered")):
            yield Family(f"{name}{word}ToGPU{flush}", _NUMA_GPU, _up(kind) | how, sizes)
            yield Family(f"{name}GPUTo{word}{flush}", _NUMA_GPU, _down(kind) | how, sizes)
            both = _up(kind) | how | duplex
            yield Family(f"{name}Duplex_{word}{flush}", _NUMA_GPU, both, _sizes(8, 33))
        across = {"src": "pageable:{0}", "dst": "registered:{1}", "timer": "events"} | how
        yield Family(f"{name}HostToPinned{flush}", "@src_numa @dst_numa", across, sizes)
        across = {"src": "pageable:{0}", "dst": "pageable:{1}"} | how
        sized = _sizes(12, 30, first=[0])
        yield Family(f"libc_memcpy_NUMAToNUMA{flush}", "@src_id @dst_id", across, sized, suffix="")
    yield Family(f"{name}WCToGPU", _NUMA_GPU, _up("write-combined"), sizes)
    yield Family(f"{name}GPUToWC", _NUMA_GPU, _down("write-combined"), sizes)
    staged = _PAIR | {"numa": "{0}", "src": "gpu:{1}", "dst": "gpu:{2}", "peer_access": False}
    yield Family(f"{name}GPUToGPU", "@numa_id src_gpu dst_gpu", staged, sizes)
    yield Family(f"{name}GPUToGPUPeer", "src_gpu dst_gpu", _PAIR, sizes, _PEERS)
    yield Family(f"{name}Duplex_GPUGPUPeer", _GPUS, _PAIR | duplex, _sizes(8, 30, 2), _PEERS)

    name, on = "Comm_cudaMemcpyPeerAsync_", _PAIR | {"method": "peer-copy"}
    off, both = on | {"peer_access": False}, {"duplex": True, "timer": "auto"}
    # Comm|Scope itself misspells this name.
    yield Family("Comm_cudaMemcpyPeerAync_GPUToGPU", "srcGpu dstGpu", off, _sizes(8, 33))
    yield Family(f"{name}GPUToGPUPeer", "srcGpu dstGpu", on, _sizes(8, 33), _PEERS)
    yield Family(f"{name}Duplex_GPUGPU", _GPUS, off | both, _sizes(8, 27))
    yield Family(f"{name}Duplex_GPUGPUPeer", _GPUS, on | both, _sizes(8, 27))


def _kernels() -> Iterator[Family]:
    name, sizes, direct = "Comm_ZeroCopy_", _sizes(10, 33), {"method": "zero-copy"}
    read, places = _up("registered") | direct, "@src_numa dst_cuda"
    yield Family(f"{name}HostToGPU", places, read, sizes)
    yield Family(f"{name}HostToGPU_flush", places, read | {"prepare": "flush"}, sizes)
    yield Family(f"{name}GPUToHost", places, _down("registered") | direct, sizes)
    both = read | {"duplex": True, "timer": "gated"}
    yield Family(f"{name}Duplex_HostGPU", "@numa cuda", both, sizes)
    for verb, way, op, end in (("Read", "pull", "ld", "dst"), ("Write", "push", "st", "src")):
        entry = _PAIR | direct | {"initiator": end}
        yield Family(f"{name}GPUToGPU_{verb}", _GPUS, entry, sizes, _PEERS)
        both = entry | {"duplex": True}
        yield Family(f"{name}Duplex_GPUGPU_{verb}", _GPUS, both, sizes, f"{_PEERS} ascending")
        yield Family(f"Comm_stride_{way}", _GPUS, entry, [*_strides(op)], "reach ascending")
        yield Family(f"Comm_chunk_{way}", _GPUS, entry, [*_chunks(op)], "reach")
        entry = entry | {"method": "kernel"}
        yield Family(f"Comm_3d_kernel3D_{way}", _GPUS, entry, [*_faces()], "reach")


def _boxes() -> Iterator[Family]:
    faces = [*_faces()]
    methods = {"cudaMemcpy2DAsync": "copy", "cudaMemcpy3DAsync": "copy-3d", "kernel3D": "kernel"}
    for word, method in methods.items():
        for way, ends in (("PinnedToGPU", _up), ("GPUToPinned", _down)):
            entry = ends("registered") | {"method": method}
            yield Family(f"Comm_3d_{word}_{way}", "@numaId cudaId", entry, faces)
    for word, method in {
        "cudaMemcpy2DAsync_GPUToGPU": "copy",
        "cudaMemcpy3DPeerAsync_GPUToGPU": "peer-copy",
        "pack_cudaMemcpyPeer_unpack": "pack",
    }.items():
        yield Family(f"Comm_3d_{word}", _GPUS, _PAIR | {"method": method}, faces, "reach")


def _managed() -> Iterator[Family]:
    up, down, across = _PAGES_UP, _PAGES_DOWN, _PAGES_ACROSS
    for word, method, arguments, pairs in (
        ("Prefetch", "prefetch", _sizes(10, 30), "different ascending"),
        ("Demand", "demand", _sizes(12, 30), "different"),
        ("Latency", "chase", _HOPS, "different ascending"),
    ):
        name, how = f"Comm_UM_{word}_", {"method": method}
        suffix = "/manual_time" if method == "prefetch" else ""
        yield Family(f"{name}HostToGPU", _NUMA_GPU, up | how, arguments)
        yield Family(f"{name}GPUToHost", _NUMA_GPU, down | how, arguments, suffix=suffix)
        yield Family(f"{name}GPUToGPU", "src_gpu dst_gpu", across | how, arguments, pairs)
        if method != "chase":
            name, both, sizes = f"Comm_{word}_Duplex_", how | {"duplex": True}, _sizes(12, 33)
            flushed = up | both | {"prepare": "flush"}
            yield Family(f"{name}HostGPU", _NUMA_GPU, flushed, sizes, suffix=suffix)
            yield Family(f"{name}GPUGPU", _GPUS, across | both, sizes, "different ascending")
    threaded = [
        Argument(f"/{threads}{size.label}", {**size.entry, "threads": threads}, size.counters)
        for threads, size in product((1, 2, 4, 6, 8, 10), _sizes(12, 30))
    ]
    entry = down | {"method": "demand", "prefer": "dst", "prepare": "flush"}
    suffix = "/min_time:0.100/manual_time"
    yield Family("Comm_UM_Demand_GPUToHostMt", _NUMA_GPU, entry, threaded, suffix=suffix)


def _calls() -> Iterator[Family]:
    def call(name: str, **more: object) -> dict[str, object]:
        return {"workload": "calls", "call": name, **more}

    name, here = "Comm_cudart_", {"numa": "{0}", "dst": "gpu:{1}"}
    pair, near = {"src": "gpu:{0}", "dst": "gpu:{1}"}, "reach ascending"
    places = "@numa_id gpu"
    yield from _launches(f"{name}kernel", "Comm_cudaDeviceSynchronize")
    for way, src, dst in (
        ("PinnedToGPU", "registered", "gpu:{1}"),
        ("GPUToPinned", "gpu:{1}", "registered"),
    ):
        entry = call("copy", numa="{0}", src=src, dst=dst, size=10 * 1024, drain=True)
        yield Family(f"{name}cudaMemcpyAsync_{way}", places, entry, _ONCE, suffix="/real_time")
    for word, function in (("3DAsync_GPUToGPU", "copy-3d"), ("3DPeerAsync", "peer-copy-3d")):
        entry = call(function, **pair)
        yield Family(f"{name}cudaMemcpy{word}", _GPUS, entry, _ONCE, near, _THREADED)
    nodes = {"kernel": call("launch"), "cudaMemcpyAsync": call("copy", src="gpu:{1}", size=100)}
    for graph, (word, node) in product(("Instantiate", "Launch"), nodes.items()):
        entry = node | here | {"graph": graph}
        yield Family(f"{name}cudaGraph{graph}_{word}", _NUMA_GPU, entry, _NODES, suffix="")
    entry = call("copy-3d", **pair, graph="launch")
    yield Family(
        f"{name}cudaGraphLaunch_cudaMemcpy3DAsync", _GPUS, entry, _NODES, near, "/real_time"
    )
    entry, sizes = call("malloc-managed", **here), _sizes(12, 33, first=[0])
    yield Family(f"{name}cudaMallocManaged", _NUMA_GPU, entry, sizes, suffix="")
    sizes = _sizes(12, 30, first=[0])
    yield Family("Comm_libc_malloc", "@numa_id", call("malloc", numa="{0}"), sizes, suffix="")
    yield Family("Comm_libc_malloc_memset", "@numa_id", call("malloc-touch", numa="{0}"), sizes)


def _hip_copies() -> Iterator[Family]:
    places, pair = "@numa_id hip_id", "src_id dst_id"
    for flush, prepare in (("", "rewrite"), ("_flush", "flush")):
        name, how = "Comm_hipMemcpy_", {"prepare": prepare, "timer": "host"}
        yield Family(f"{name}NUMAToGPU{flush}", places, _up("pageable") | how, _sizes(8, 33))
        yield Family(f"{name}GPUToNUMA{flush}", places, _down("pageable") | how, _sizes(8, 33))
        name, how = "Comm_hipMemcpyAsync_", {"prepare": prepare}
        for word, kind in (("Pageable", "pageable"), ("Pinned", "pinned")):
            yield Family(f"{name}{word}ToGPU{flush}", places, _up(kind) | how, _sizes(8, 30))
            yield Family(f"{name}GPUTo{word}{flush}", places, _down(kind) | how, _sizes(8, 30))
            both = _up(kind) | {"duplex": True} | (how if flush else {})
            yield Family(f"{name}Duplex_{word}{flush}", places, both, _sizes(8, 31))
    yield Family("Comm_hipMemcpy_GPUToGPU", "hip_0 hip_1", _PAIR | {"timer": "host"}, _sizes(8, 33))
    yield Family("Comm_hipMemcpyAsync_GPUToGPU", pair, _PAIR, _sizes(8, 30))


def _hip_kernels() -> Iterator[Family]:
    name, sizes, direct = "Comm_implicit_mapped_", _sizes(12, 30), {"method": "zero-copy"}
    for flush, prepare in (("", "rewrite"), ("_flush", "flush")):
        how = direct | {"grain": "coarse", "prepare": prepare}
        yield Family(f"{name}GPURdHost{flush}", "@own_numa rd_gpu", _up("pinned") | how, sizes)
        yield Family(f"{name}GPUWrHost{flush}", "@own_numa wr_gpu", _down("pinned") | how, sizes)
    yield Family(f"{name}GPUWrGPU", "wr_gpu own_gpu", _PAIR | direct, sizes, f"{_PEERS} ascending")
    name, places = "Comm_implicit_managed_", "@src_numa dst_gpu"
    for grain in ("coarse", "fine"):
        how = direct | {"grain": grain}
        yield Family(f"{name}GPURdHost_{grain}", places, _up("managed") | how, sizes)
        yield Family(f"{name}GPUWrHost_{grain}", places, _down("managed") | how, sizes)
        # The pages start on the first GPU, and the second writes them.
        entry = _PAIR | how | {"src": "gpu:{1}", "dst": "managed-gpu:{0}"}
        yield Family(f"{name}GPUWrGPU_{grain}", "src_gpu dst_gpu", entry, sizes, "ascending")
        entry = how | {"numa": "{0}", "src": "pageable", "dst": "managed-gpu:{1}"}
        for flush, prepare in (("", "none"), ("_flush", "flush")):
            by_cpu = entry | {"initiator": "src", "threads": "all", "prepare": prepare}
            yield Family(f"{name}HostWrGPU_{grain}{flush}", "@dst_numa src_gpu", by_cpu, sizes)


def _hip_managed() -> Iterator[Family]:
    name, sizes, how = "Comm_prefetch_managed_", _sizes(10, 30), {"method": "prefetch"}
    yield Family(f"{name}HostToGPU", "@numa_id hip_id", _PAGES_UP | how, sizes)
    yield Family(f"{name}GPUToHost", "@numa_id hip_id", _PAGES_DOWN | how, sizes)
    entry = _PAGES_ACROSS | how
    yield Family(f"{name}GPUToGPU", "src_gpu dst_gpu", entry, sizes, "different ascending")
    entry = _PAGES_UP | {"method": "demand"}
    yield Family("Comm_hipManaged_HostToGPUWriteDst", "@src_numa dst_gpu", entry, _sizes(12, 30))


def _launches(launch: str, synchronize: str) -> Iterator[Family]:
    here, places = {"workload": "calls", "numa": "{0}", "dst": "gpu:{1}"}, "@numa_id gpu"
    sizes = [Argument(f"/{n}", {"size": n}) for n in _ARGUMENT_BYTES]
    yield Family(launch, places, here | {"call": "launch"}, sizes, "", _THREADED)
    yield Family(synchronize, places, here | {"call": "synchronize"}, _ONCE, "", _THREADED)


def _up(kind: str) -> dict[str, Any]:
    return {"numa": "{0}", "src": kind, "dst": "gpu:{1}", "timer": "events"}


def _down(kind: str) -> dict[str, Any]:
    return {"numa": "{0}", "src": "gpu:{1}", "dst": kind, "timer": "events"}


_NUMA_GPU, _GPUS, _PEERS = "@numa_id cuda_id", "gpu0 gpu1", "reach different"
_PAIR: dict[str, Any] = {"src": "gpu:{0}", "dst": "gpu:{1}", "timer": "events"}
_PAGES_UP = {"numa": "{0}", "src": "managed", "dst": "managed-gpu:{1}"}
_PAGES_DOWN = {"numa": "{0}", "src": "managed-gpu:{1}", "dst": "managed"}
_PAGES_ACROSS = {"src": "managed-gpu:{0}", "dst": "managed-gpu:{1}"}
_CUDA = [*_copies(), *_kernels(), *_boxes(), *_managed(), *_calls()]
_HIP = [*_hip_copies(), *_hip_kernels(), *_hip_managed()]
_HIP += _launches("Comm_hip_kernel", "Comm_hipDeviceSynchronize")
_WITHOUT_GPU = [each for each in _CUDA if "libc" in each.name]
FAMILIES = {"CUDA": _CUDA, "HIP": _HIP + _WITHOUT_GPU}


def benchmarks(host: Host) -> Iterator[Benchmark]:
    """The benchmarks that this host can run, ordered by family and then by route."""
    for family in FAMILIES[host.runtime] if host.gpus else _WITHOUT_GPU:
        names = family.places.split()
        for numbers in product(*(host.cpus if x[0] == "@" else host.gpus for x in names)):
            if family.pairs and not _has_pair(family.pairs, host, *numbers):
                continue
            stem = "/".join(map(str, [family.name, *numbers]))
            entry: dict[str, Any] = {"workload": "transfer"} | {
                key: value.format(*numbers) if isinstance(value, str) else value
                for key, value in family.entry.items()
            }
            places = {name.lstrip("@"): n for name, n in zip(names, numbers, strict=True)}
            cpus = host.cpus[numbers[0]] if names[0][0] == "@" else max(host.cpus.values())
            teams = [2**n for n in range(cpus.bit_length())] if family.suffix == _THREADED else [1]
            for argument, threads in product(family.arguments, teams):
                if argument.entry.get("threads", 0) <= cpus:
                    name = stem + argument.label + family.suffix.format(threads)
                    full = {**entry, "threads": entry.get("threads", threads), **argument.entry}
                    yield Benchmark(name, family, full, {**places, **argument.counters})


def _has_pair(rule: str, host: Host, one: int, other: int) -> bool:
    if one == other:
        return "different" not in rule
    if "ascending" in rule and one > other:
        return False
    return "reach" not in rule or (host.can_reach(one, other) and host.can_reach(other, one))
