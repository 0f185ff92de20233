"""A queue of work on one GPU. A method that returns a `Call` queues nothing until that is made."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heatsoak.devices import context
from heatsoak.devices.interface import C_TYPES, CAPTURE_THREAD_LOCAL, STREAM_NON_BLOCKING, Pointer
from heatsoak.devices.native import Argument, Call, Words, address, make, words
from heatsoak.errors import Unavailable

BLOCK = 256
_RANDOM = Path(__file__).with_name("random.cu")


class Stream:
    """It lasts as long as `stack`, and so do its memory and graphs."""

    def __init__(self, ordinal: int, stack: ExitStack) -> None:
        self.gpu, self.stack = context.of(ordinal), stack
        self.handle = self.gpu.get("cuStreamCreate", STREAM_NON_BLOCKING)
        stack.callback(make, [self.synchronize(), self._call("cuStreamDestroy_v2")])

    def _call(self, name: str, *arguments: Argument) -> Call:
        """A function whose last argument is the stream."""
        return self.gpu.call(name, *arguments, self.handle)

    def record(self, event: int) -> Call:
        return self._call("cuEventRecord", event)

    def wait(self, event: int) -> Call:
        return self.gpu.call("cuStreamWaitEvent", self.handle, event, 0)

    def synchronize(self) -> Call:
        return self._call("cuStreamSynchronize")

    def launch(
        self, source: Path, name: str, blocks: int, threads: int, *values: Argument, shared: int = 0
    ) -> Call:
        """Each value is an integer, or a ctypes array that holds a float or a struct. A block gets
        `shared` bytes of dynamic shared memory."""
        if blocks * threads > (most := self.gpu.properties.most_threads):
            raise Unavailable(f"this size needs more than the {most:,} threads of one launch")
        held = [words(value) if isinstance(value, int) else value for value in values]
        pointers: Any = words(*map(address, held), 0)
        pointers.held = held
        shape, kernel = (blocks, 1, 1, threads, 1, 1), self.gpu.kernel(source, name)
        return self.gpu.call("cuLaunchKernel", kernel, *shape, shared, self.handle, pointers, 0)

    def allocate(self, size: int, byte: int = 0xFF) -> int:
        """GPU memory, filled with `byte`. The default is NaN in every type, so that an element
        that is left unwritten shows."""
        self.fill(found := self.gpu.allocate(size, self.stack), size, byte)()
        return found

    def fill(self, target: int, size: int, byte: int = 0xFF) -> Call:
        return self._call("cuMemsetD8Async", target, byte, size)

    def fill_random(
        self, target: int, count: int, dtype: str, width: int = 1, pitch: int = 1
    ) -> int:
        """Queue values in (-1, 1), and return the seed from which a kernel's `uniform` gives them
        again. Of each line of `pitch` elements, those beyond `width` are 0."""
        seed, blocks = secrets.randbits(63), min(-(-count // BLOCK), 2**16)
        name = f"fill_random<{C_TYPES[dtype]}>"
        self.launch(_RANDOM, name, blocks, BLOCK, target, count, seed, width, pitch)()
        return seed

    def read(self, source: int, count: int = 1, dtype: str = "u8") -> NDArray[Any]:
        """Wait for all that is queued, and fetch values."""
        values = np.empty(count, dtype)
        make([self.copy(values.ctypes.data, source, values.nbytes), self.synchronize()])
        return values

    def write(self, target: int, values: NDArray[Any]) -> None:
        make([self.copy(target, values.ctypes.data, values.nbytes), self.synchronize()])

    def copy(self, target: int, source: int, size: int) -> Call:
        return self._call("cuMemcpyAsync", target, source, size)

    def copy_peer(self, target: Pointer, source: Pointer, size: int) -> Call:
        dst, src = ((end.address, context.of(end.place).handle) for end in (target, source))
        return self._call("cuMemcpyPeerAsync", *dst, *src, size)

    def copy_2d(self, target: Pointer, source: Pointer, pitch: int, width: int, rows: int) -> Call:
        name, arguments = self.gpu.driver.copy_2d(target, source, pitch, width, rows)
        return self._call(name, *arguments)

    def copy_3d(
        self,
        target: Pointer,
        source: Pointer,
        pitch: tuple[int, int],
        extent: tuple[int, int, int],
        peer: bool,
    ) -> Call:
        """`pitch` is the bytes to the next row and the rows to the next plane. `extent` is the
        bytes, rows and planes to copy."""
        name, arguments = self.gpu.driver.copy_3d(target, source, pitch, extent, peer)
        return self._call(name, *arguments)

    def prefetch(self, managed: int, size: int, location: int) -> Call:
        return self._call("cuMemPrefetchAsync_v2", managed, size, location, 0)

    def capture(self, queue: Callable[[], None], executable: Words) -> tuple[Call, Call]:
        """Capture what `queue` queues. Gives a call that makes an `executable` graph of that, and
        a call that destroys it."""
        gpu, graph = self.gpu, words(0)
        with gpu.driver.CAPTURE_LOCK:
            gpu.call("cuStreamBeginCapture_v2", self.handle, CAPTURE_THREAD_LOCAL)()
            try:
                queue()
            finally:
                gpu.call("cuStreamEndCapture", self.handle, graph)()
        self.stack.callback(gpu.call("cuGraphDestroy", graph[0]))
        instantiate = gpu.call("cuGraphInstantiateWithFlags", executable, graph[0], 0)
        return instantiate, gpu.call("cuGraphExecDestroy", executable, indirect=True)

    def graph(self, queue: Callable[[], None]) -> Call:
        """A call that queues, as one graph, what `queue` would."""
        instantiate, destroy = self.capture(queue, executable := words(0))
        instantiate()
        self.stack.callback(destroy)
        self._call("cuGraphUpload", executable[0])()
        return self._call("cuGraphLaunch", executable[0])
