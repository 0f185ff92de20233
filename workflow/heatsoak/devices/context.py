"""One GPU as loads use it: its properties, memory, kernels, events and peers."""

from contextlib import ExitStack
from functools import cache
from pathlib import Path

from heatsoak.devices import gpus, native, vendors
from heatsoak.devices.interface import (
    ALREADY_ENABLED,
    EVENT_BLOCKING_SYNC,
    EVENT_DISABLE_TIMING,
    NOT_ENABLED,
    PORTABLE_AND_MAPPED,
    SET_PREFERRED_LOCATION,
    TOO_MANY_PEERS,
    Feature,
    Grain,
    Kernel,
)
from heatsoak.devices.native import Argument, Call, Words, make, words
from heatsoak.errors import Unavailable
from heatsoak.host import memory, numa
from heatsoak.host.cpus import Topology

_PRELUDE = Path(__file__).with_name("prelude.cu")


class Context:
    """The GPU's primary context, which libraries use too. Get one from `of`."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.vendor = ordinal, vendors.current()
        self.driver = self.vendor.driver
        self.properties = properties = self.driver.properties(ordinal)
        self.handle = self.driver.context_of(ordinal)
        self.make_current = self.driver.call("cuCtxSetCurrent", self.handle)
        self._kernels: dict[tuple[Path, str], Kernel] = {}
        self.sm_count, self.warp = properties.sm_count, properties.warp
        self.resident_threads = self.sm_count * properties.threads_per_sm
        self.cache_bytes, self.shared_bytes = properties.cache_bytes, properties.shared_bytes
        self.tensor_types = properties.tensor_types

    def call(self, name: str, *arguments: Argument, indirect: bool = False) -> Call:
        return self.driver.call(name, *arguments, context=self.make_current, indirect=indirect)

    def get(self, name: str, *arguments: Argument) -> int:
        return native.get(self.call, name, *arguments)

    def insist_on(self, feature: Feature) -> None:
        if reason := self.properties.lacks.get(feature):
            raise Unavailable(f"gpu:{self.ordinal} {reason}")

    def synchronize(self) -> Call:
        return self.call("cuCtxSynchronize")

    def total_bytes(self) -> int:
        self.call("cuMemGetInfo_v2", words(0), total := words(0))()
        return int(total[0])

    def free_bytes(self) -> int:
        free = self.get("cuMemGetInfo_v2", words(0))
        return min(free, self._free_on_host()) if self.properties.uses_host_memory else free

    def _free_on_host(self) -> int:
        """The runtime counts as free what the host's programs hold. And once the GPU's own NUMA
        node is full, it takes another GPU's memory. GPUs of one node get equal shares."""
        topology = Topology()
        nodes = [numa.of_device(topology, gpu.pci_address) for gpu in gpus.visible()]
        own = nodes[self.ordinal]
        free = memory.available_bytes() if own is None else numa.available_bytes(topology, own)
        return free // nodes.count(own)

    def require(self, size: int) -> None:
        memory.require(size, self.free_bytes(), "GPU")

    def allocation(
        self, kind: str, size: int, address: Words, grain: Grain | None = None
    ) -> tuple[Call, Call]:
        """A call that allocates memory and leaves its `address`, and a call that frees it."""
        if kind == "write-combined":
            self.insist_on("write-combining")
        if grain:
            self.insist_on("grain")
        allocate, flags, free, _ = self.driver.allocator(kind, grain)
        return self.call(allocate, address, size, *flags), self.call(free, address, indirect=True)

    def allocate(
        self, size: int, stack: ExitStack, kind: str = "gpu", grain: Grain | None = None
    ) -> int:
        """`grain` is for pinned and managed memory."""
        allocate, free = self.allocation(kind, size, address := words(0), grain)
        allocate()
        stack.callback(free)
        if advice := self.driver.allocator(kind, grain).advice:
            self.call("cuMemAdvise_v2", address[0], size, advice, self.ordinal)()
        return int(address[0])

    def register(self, address: int, size: int, stack: ExitStack) -> None:
        """Pin memory of the host."""
        self.call("cuMemHostRegister_v2", address, size, PORTABLE_AND_MAPPED)()
        stack.callback(self.call("cuMemHostUnregister", address))

    def mapped(self, address: int) -> int:
        """Where kernels find pinned memory."""
        return self.get("cuMemHostGetDevicePointer_v2", address, 0)

    def prefer(self, address: int, size: int, location: int) -> None:
        """Advise managed memory to stay at a `location`."""
        self.call("cuMemAdvise_v2", address, size, SET_PREFERRED_LOCATION, location)()

    def kernel(self, source: Path, name: str) -> int:
        """`name` may instantiate a template, as in 'sweep<double, 3>'."""
        if (source, name) not in self._kernels:
            self.make_current()
            compiler = self.vendor.compiler
            code = "\n".join(path.read_text() for path in (compiler.INTRINSICS, _PRELUDE, source))
            self._kernels[source, name] = compiler.load(code, name, self.ordinal)
        return int(self._kernels[source, name].ptr)

    def allow_all_shared_memory(self, source: Path, name: str) -> None:
        """Let a kernel be launched with `shared_bytes`."""
        kernel = self.kernel(source, name)
        self.make_current()
        make(self.vendor.compiler.allow_shared_memory(kernel, self.shared_bytes))

    def event(self, stack: ExitStack, *, timed: bool = False, sleeps: bool = False) -> int:
        """A thread that waits for it keeps a core spinning, unless it `sleeps`."""
        flags = 0 if timed else EVENT_DISABLE_TIMING
        handle = self.get("cuEventCreate", flags | (EVENT_BLOCKING_SYNC if sleeps else 0))
        stack.callback(self.call("cuEventDestroy_v2", handle))
        return handle

    def wait_for(self, event: int) -> Call:
        return self.call("cuEventSynchronize", event)

    def set_peer_access(self, peer: "Context", on: bool, stack: ExitStack) -> bool:
        """Set this GPU's access to a peer's memory, and return whether it now has it.

        It is turned off afterwards, since without an NVSwitch a GPU can have only 8 peers.
        """
        if not gpus.can_reach(self.ordinal, peer.ordinal):
            return False
        disable = self.call("cuCtxDisablePeerAccess", peer.handle)
        if not on:
            self.insist_on("staging")
            disable(NOT_ENABLED)
            return False
        enable = self.call("cuCtxEnablePeerAccess", peer.handle, 0)
        stack.callback(disable, NOT_ENABLED)
        return enable(ALREADY_ENABLED, TOO_MANY_PEERS) != TOO_MANY_PEERS


@cache
def of(ordinal: int) -> Context:
    return Context(ordinal)


def location(on_gpu: bool, number: int, numa_nodes: int) -> int:
    """A GPU or a NUMA node, as a place for managed memory."""
    return vendors.current().driver.location(on_gpu, number, numa_nodes)
