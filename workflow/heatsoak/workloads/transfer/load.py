"""The load of a transfer: a route's copy operations, their preparation and a timer."""

import mmap
from collections.abc import Callable
from contextlib import ExitStack

from heatsoak.devices import gpus, vendors
from heatsoak.devices.interface import LinkState
from heatsoak.devices.native import Call, words
from heatsoak.devices.script import side_by_side
from heatsoak.devices.stream import Stream
from heatsoak.errors import HeatsoakError
from heatsoak.store.declaration import LINK_SHARE
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.workloads.transfer import cpu
from heatsoak.workloads.transfer.copy_ops import KERNELS
from heatsoak.workloads.transfer.endpoints import Endpoint, Layout
from heatsoak.workloads.transfer.route_load import RouteLoad
from heatsoak.workloads.transfer.routes import Route
from heatsoak.workloads.transfer.settings import TransferSettings
from heatsoak.workloads.transfer.timers import BLOCKED, EventTimer, host_clock

# Queued behind the gate at once: enough to hide the start-up, and few enough for a quick trial.
_GATED_BYTES = 2**28


class TransferLoad(RouteLoad):
    def __init__(self, transfer: TransferSettings, route: Route, stack: ExitStack) -> None:
        super().__init__(transfer, route, stack)
        self._transfer, self._pool = transfer, self._set_up(transfer)
        self._link: LinkState | None = None
        self._scored = len(self.ops) if transfer.scored == "all" else 1
        if transfer.method == "kernel" and transfer.duplex and transfer.scored == "all":
            for out, back in zip(self.ops, self.ops[len(self.ops) // 2 :], strict=False):
                if out.src.on_gpu != out.dst.on_gpu:
                    out.merge_opposite(back)
        if transfer.method != "chase":
            self.work = {"bandwidth": float(self._scored * transfer.size)}
        self._timer_name = transfer.timers[0] if transfer.timer == "auto" else transfer.timer
        self._timer = self._make_timer(self._preparation())
        for op in self.ops:
            op.clear_results()

    def _preparation(self) -> list[Call]:
        calls = [call for op in self.ops for call in op.reset()]
        if self._transfer.prepare == "rewrite":
            cached = sum(self._route.topology.cache_bytes(self._route.cpus[:1]).values())
            calls += [call for op in self.ops for call in op.rewrite(cached)]
        if self._transfer.prepare == "flush":
            for op in self.ops:
                calls += [cpu.flush(x.address, op.span) for x in op.buffers if not x.end.on_gpu]
            for gpu in {end.number for leg in self._route.legs for end in leg if end.on_gpu}:
                calls += self._flush_gpu(gpu)
        return calls

    def _flush_gpu(self, gpu: int) -> list[Call]:
        """Read twice what its caches hold. Writing would leave lines to write back while timed."""
        stream = Stream(gpu, self._stack)
        layout = Layout.of(2 * stream.gpu.cache_bytes)
        lease = self._pool.lease(
            Endpoint("gpu", gpu), layout.span + mmap.PAGESIZE, gpu, grows=False
        )
        scratch = self._stack.enter_context(lease).address
        values = (scratch, words(*layout.in_units(16)), 0)
        blocks = 2 * stream.gpu.sm_count
        stream.launch(KERNELS, "fill<4>", blocks, 512, *values)()
        read = stream.launch(KERNELS, "check<4>", blocks, 512, *values, scratch + layout.span)
        return [read, stream.synchronize()]

    def _make_timer(self, before: list[Call]) -> Callable[[int], float]:
        if self._timer_name == "host":
            scripts = host_clock(self.ops, before)
            return self._stack.enter_context(side_by_side(scripts, self._route.cpus))
        if self._timer_name == "gated":
            end, gpu = Endpoint("pinned", self._route.node), self.ops[0].stream.gpu.ordinal
            flags = self._stack.enter_context(
                self._pool.lease(end, mmap.PAGESIZE, gpu, grows=False)
            )
            alone = before or self._transfer.method == "chase"
            depth = 1 if alone else _GATED_BYTES // self._transfer.layout.span
            gated = EventTimer(self.ops, self._scored, before, flags.address, depth)
            if gated.can_hold():
                return gated.run
            if self._transfer.timer == "gated":
                raise HeatsoakError(BLOCKED)
            self._timer_name = "events"
        return EventTimer(self.ops, self._scored, before).run

    def run(self, steps: int) -> float:
        return self._timer(steps)

    def verify(self) -> None:
        # Read the link's state first, since an idle link drops to a slower generation.
        ordinals = [end.number for end in self._route.legs[0] if end.on_gpu]
        if ordinals and len(set(ordinals)) == len(ordinals):
            ends = [gpus.visible()[ordinal].pci_address for ordinal in ordinals]
            self._link = vendors.monitor().link(ends, self._transfer.peer_access)
        super().verify()

    def describe(self, outcome: Outcome) -> None:
        super().describe(outcome)
        transfer = self._transfer
        outcome.columns["timer"] = self._timer_name
        if self._link:
            outcome.link, outcome.details["link_rate"] = self._link.name, self._link.rate
        if self._link and self._link.best:
            outcome.link_max = self._link.best
        outcome.details["transfers"] = len(self.ops)
        if transfer.cpu_legs:
            outcome.columns["threads"] = len(self._route.cpus) // transfer.cpu_legs
        if transfer.method == "chase" and transfer.stride and outcome.figures:
            hop_s = (outcome.figures[0].value or 0) * transfer.stride / transfer.size
            outcome.figures.insert(0, Figure("latency", hop_s, "s", "lower"))
        elif outcome.figures and self._link:
            outcome.figures.append(self._link_share(self._link, outcome.figures[0].value or 0))

    def _link_share(self, link: LinkState, bandwidth: float) -> Figure:
        """Each direction of a link, and each GPU's link to the host, has a rate of its own."""
        hub = self._transfer.hub(*self._route.legs[0])
        if self._transfer.whole_fan and hub.on_gpu:
            note = "a GPU's peers may share links or not"
        elif not link.rate:
            note = f"the link's rate is not known ({link.name})"
        elif (share := bandwidth / self._scored / link.rate) > 1:
            note = f"faster than {link.name} can be, so a cache or another link served some of it"
        else:
            return Figure(LINK_SHARE, share, "1")
        return Figure(LINK_SHARE, None, "1", note=note)
