"""Placing memory on NUMA nodes, and reading back where it is. Needs no libnuma."""

import ctypes
import mmap
import platform
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from heatsoak.host import memory
from heatsoak.host.cpus import Topology, parse_list

# The C library does not wrap these calls, and their numbers differ by machine.
_SYSCALLS = {
    "x86_64": (239, 238, 279),
    "aarch64": (236, 237, 239),
    "riscv64": (236, 237, 239),
    "ppc64le": (260, 261, 301),
}
_GET_MEMPOLICY, _SET_MEMPOLICY, _MOVE_PAGES = _SYSCALLS.get(platform.machine(), (-1, -1, -1))
_DEFAULT, _BIND = 0, 2
_MASK_BITS = 1024
_SAMPLED_PAGES = 256
_bound: ContextVar[int | None] = ContextVar("bound", default=None)


def nodes(topology: Topology) -> list[int]:
    """The nodes of host memory that this process may use. Those with CPUs for it come first."""
    status = (topology.root / "proc/self/status").read_text()
    allowed = re.search(r"^Mems_allowed_list:(.*)", status, re.MULTILINE)
    found = [x for x in topology.numa_nodes if not allowed or x in parse_list(allowed[1])]
    on_gpus = of_gpu_memory(topology)
    found = [node for node in found if node not in on_gpus]
    return sorted(found, key=lambda node: not topology.numa_nodes[node])


def of_gpu_memory(topology: Topology) -> set[int]:
    """Beside Grace and POWER9 CPUs, the kernel lists each GPU's own memory as a node without CPUs.

    Only there does the driver have this file. It names a node, but cannot be read under MIG or
    while the GPU is not initialised, and a container lacks those of other jobs' GPUs.
    """
    if not any(topology.root.glob("proc/driver/nvidia/gpus/*/numa_status")):
        return set()
    listed = parse_list(topology.read("node/has_memory"))
    return {node for node in listed if not topology.read(f"node/node{node}/cpulist")}


def of_device(topology: Topology, pci_address: str) -> int | None:
    """The node that a PCI device is attached to, if the firmware says."""
    devices = topology.root / "sys/bus/pci/devices"
    if not (devices / pci_address).exists():  # a partition of an AMD GPU has a made-up function
        pci_address = f"{pci_address.partition('.')[0]}.0"
    file = devices / pci_address / "numa_node"
    return node if file.exists() and (node := int(file.read_text())) >= 0 else None


def distance(topology: Topology, origin: int | None, node: int) -> int | None:
    """The firmware's figure, which is 10 from a node to itself."""
    row = map(int, topology.read(f"node/node{origin}/distance").split())
    return dict(zip(parse_list(topology.read("node/online")), row, strict=False)).get(node)


def nearest_with_cpus(topology: Topology, node: int) -> int | None:
    """The node that has allowed CPUs and is closest to this one; itself, if it has any."""
    candidates = [each for each, cpus in topology.numa_nodes.items() if cpus]
    if node in candidates:
        return node
    return min(candidates, key=lambda each: distance(topology, each, node) or 0, default=None)


def own_bytes(topology: Topology, cpus: Iterable[int]) -> int:
    """What can be allocated in the memory of these CPUs. The host's total also counts nodes
    without CPUs, such as a GH200's GPU memory or a CXL card."""
    usable = nodes(topology)
    own = [node for node in usable if set(cpus).intersection(topology.numa_nodes[node])]
    # CPUs whose node has no memory take theirs from the other CPUs' nodes.
    if not set(cpus) <= {cpu for node in own for cpu in topology.numa_nodes[node]}:
        own = [node for node in usable if topology.read(f"node/node{node}/cpulist")]
    on_nodes = sum(available_bytes(topology, node) for node in own or usable)
    return min(on_nodes, memory.available_bytes())


def available_bytes(topology: Topology, node: int) -> int:
    """What can be allocated on a node: its free memory and file cache, within this job's limit."""
    text = topology.read(f"node/node{node}/meminfo")
    sizes = re.findall(r"(?:MemFree|ctive\(file\)):\s+(\d+)", text)
    anywhere = memory.available_bytes()
    return min(anywhere, 1024 * sum(map(int, sizes))) if sizes else anywhere


@contextmanager
def bound(node: int) -> Iterator[bool]:
    """Take the new pages of this thread, and of threads that it starts, from `node` alone.

    Yields False where that is forbidden, as in many containers. Pages then follow the CPU.
    """
    token = _bound.set(node)
    try:
        yield _set_policy(node)
    finally:
        _bound.reset(token)
        _set_policy(_bound.get())


def policy_is_readable() -> bool:
    """Many containers forbid even that."""
    return _syscall(_GET_MEMPOLICY, 0, 0, 0, 0, 0)


def pages(address: int, size_bytes: int) -> Counter[int]:
    """By node, a count of pages spread evenly over a buffer. Empty if the kernel does not say."""
    total = -(-size_bytes // mmap.PAGESIZE)
    count = min(total, _SAMPLED_PAGES)
    sample = (address + total * n // count * mmap.PAGESIZE for n in range(count))
    found = (ctypes.c_int * count)(*[-1] * count)
    _syscall(_MOVE_PAGES, 0, count, (ctypes.c_void_p * count)(*sample), 0, found, 0)
    return Counter(node for node in found if node >= 0)


def _set_policy(node: int | None) -> bool:
    mask = (ctypes.c_uint64 * (_MASK_BITS // 64))()
    if node is not None:
        mask[node // 64] = 1 << node % 64
    return _syscall(_SET_MEMPOLICY, _DEFAULT if node is None else _BIND, mask, _MASK_BITS + 1)


def _syscall(*arguments: object) -> bool:
    longs = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return bool(ctypes.CDLL(None).syscall(*longs) == 0)
