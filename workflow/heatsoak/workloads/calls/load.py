"""The load of the `calls` workload."""

import ctypes
from contextlib import ExitStack, nullcontext
from functools import partial

from heatsoak.devices import context, vendors
from heatsoak.devices.native import Call, libc, make, words
from heatsoak.devices.script import Script, side_by_side
from heatsoak.devices.stream import Stream
from heatsoak.host import memory, numa
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.workloads.calls.settings import ALLOCATIONS, COPIES, ON_HOST, CallSettings
from heatsoak.workloads.transfer.copy_ops import KERNELS
from heatsoak.workloads.transfer.route_load import RouteLoad
from heatsoak.workloads.transfer.routes import Route

_OVERHEAD_STEPS = 20_000
_KINDS = {"malloc-gpu": "gpu", "malloc-pinned": "plain-pinned", "malloc-managed": "managed"}


class CallLoad(RouteLoad):
    def __init__(self, calls: CallSettings, route: Route, stack: ExitStack) -> None:
        super().__init__(calls, route, stack)
        self._calls, self._size = calls, calls.size or 0
        self._drain: list[Call] = []
        self._script = self._allocation() if calls.call in ALLOCATIONS else self._on_stream()
        self._play = stack.enter_context(side_by_side([self._script] * len(route.cpus), route.cpus))
        self.run(1)  # the first call loads and allocates what later ones reuse
        for op in self.ops:
            op.clear_results()

    def _allocation(self) -> Script:
        call, size, pointer = self._calls.call, self._size, words(0)
        if call != "malloc-gpu":
            memory.require(size, numa.available_bytes(self._route.topology, self._route.node))
        if call in ON_HOST:
            # With malloc's alignment this is malloc, but it returns a status and stores a pointer.
            timed = [libc("posix_memalign", pointer, 16, size, status=True)]
            if call == "malloc-touch":
                timed.append(libc("memset", pointer, 0, size, indirect=True))
            return Script((), timed, [libc("free", pointer, indirect=True)])
        gpu = context.of(self._route.legs[0][1].number)
        if call != "malloc-pinned":
            gpu.require(size)
        allocate, free = gpu.allocation(_KINDS[call], size, pointer)
        return Script((), [allocate], [free])

    def _on_stream(self) -> Script:
        calls = self._calls
        if calls.call in COPIES:
            self._set_up(calls.transfer)
            stream, timed = self.ops[0].stream, self.ops[0].calls
        else:
            stream = Stream(self._route.legs[0][1].number, self._stack)
            timed = [self._launch(stream)] if calls.call == "launch" else []
        self._drain = [stream.synchronize()]
        if calls.graph != "none":
            return self._graph(stream, timed)
        timed = timed or [stream.gpu.synchronize()]
        return Script((), timed, self._drain if calls.drain else ())

    def _launch(self, stream: Stream) -> Call:
        arguments = [(ctypes.c_char * self._size)()] if self._size else []
        return stream.launch(KERNELS, f"empty<{self._size or ''}>", 1, 1, *arguments)

    def _graph(self, stream: Stream, node: list[Call]) -> Script:
        if self._calls.call == "peer-copy":
            stream.gpu.insist_on("peer copies in graphs")
        queue = partial(make, node * self._calls.nodes)
        if self._calls.graph == "instantiate" or not self._calls.nodes:
            self.ops = []  # nothing is copied, so there is nothing to check
        if self._calls.graph == "instantiate":
            instantiate, destroy = stream.capture(queue, words(0))
            return Script((), [instantiate], [destroy])
        return Script((), [stream.graph(queue)], self._drain)

    def run(self, steps: int) -> float:
        # A wait for the whole GPU would end a capture by another member of `together`.
        waits = self._calls.call == "synchronize"
        with vendors.current().driver.CAPTURE_LOCK if waits else nullcontext():
            elapsed_s = self._play(steps)
        make(self._drain)
        return elapsed_s

    def describe(self, outcome: Outcome) -> None:
        super().describe(outcome)
        outcome.columns |= {"threads": len(self._route.cpus), "timer": "host"}
        outcome.details["function"] = " + ".join(call.name for call in self._script.timed)
        if outcome.figures:
            nothing = [libc("abs", 0)]
            after = nothing if self._script.after else []
            empty = Script((), nothing * len(self._script.timed), after)
            overhead_s = empty.play(_OVERHEAD_STEPS)[0] / _OVERHEAD_STEPS
            outcome.figures.append(Figure("overhead", overhead_s, "s"))
