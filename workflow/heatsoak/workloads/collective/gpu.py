"""A collective by NCCL or RCCL, timed as nccl-tests times it: operations queued back to back."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from heatsoak.devices import context, gpus, nccl
from heatsoak.devices.native import Call, make
from heatsoak.devices.nccl import FLOAT32, SUM
from heatsoak.devices.stream import Stream
from heatsoak.devices.timer import Timer
from heatsoak.errors import HeatsoakError
from heatsoak.host.group import Place
from heatsoak.workloads.collective.operations import ITEM_BYTES
from heatsoak.workloads.collective.rank import Rank
from heatsoak.workloads.collective.values import Values


class NcclRank(Rank):
    def __init__(
        self, gpu_count: int, place: Place, stack: ExitStack, cpus: Sequence[int] = ()
    ) -> None:
        """Each node uses its first `gpu_count` GPUs."""
        super().__init__(place, stack)
        nccl.set_environment()
        # NCCL chooses those next to its GPU, which this rank's share of them need not be.
        os.sched_setaffinity(0, cpus or os.sched_getaffinity(0))
        if len(found := gpus.visible()) < gpu_count:
            raise HeatsoakError(f"it sees {len(found)} GPU(s), and the run takes {gpu_count}")
        if place.local_size > gpu_count:
            # NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
            os.environ["NCCL_HOSTID"] = f"{place.node}-{place.local_rank}"
        self._gpu, self._stack = context.of(place.local_rank % gpu_count), stack

    def unique_id(self) -> bytes:
        self._gpu.make_current()
        return b"" if self.place.rank else nccl.unique_id()

    def join(self, unique: bytes) -> None:
        place = self.place
        # One stream serves every run, since a communicator may remember the last that it used.
        self._stream = stream = Stream(self._gpu.ordinal, self._stack)
        word, self._timer = stream.allocate(ITEM_BYTES, 0), Timer([stream])
        self._all = nccl.communicator(self._gpu, unique, place.rank, place.size, self._stack)
        meet = self._queue("ncclAllReduce", word, word, 1, FLOAT32, SUM)
        self._barrier = [meet, stream.synchronize()]

    def _allocate(self, stack: ExitStack) -> str:
        sizes = [count * ITEM_BYTES for count in (self.shape.sent, self.shape.received)]
        self._gpu.require(sum(sizes))
        self._input, self._output = (self._gpu.allocate(size, stack) for size in sizes)
        self._calls = self._operation()
        return nccl.library_name()

    def _queue(self, name: str, *arguments: int) -> Call:
        return nccl.call(name, *arguments, self._all, self._stream.handle, gpu=self._gpu)

    def _operation(self) -> list[Call]:
        op, count = self.shape.op, self.shape.count
        if op != "all_to_all":
            name, rest = {
                "all_reduce": ("ncclAllReduce", [SUM]),
                "all_gather": ("ncclAllGather", []),
                "reduce_scatter": ("ncclReduceScatter", [SUM]),
                "broadcast": ("ncclBroadcast", [0]),
            }[op]
            return [self._queue(name, self._input, self._output, count, FLOAT32, *rest)]
        # Only NCCL 2.28 and later have one call for it.
        copies = [
            self._queue(name, buffer + peer * count * ITEM_BYTES, count, FLOAT32, peer)
            for peer in range(self.shape.ranks)
            for name, buffer in (("ncclSend", self._input), ("ncclRecv", self._output))
        ]
        call = partial(nccl.call, gpu=self._gpu)
        return [call("ncclGroupStart"), *copies, call("ncclGroupEnd")]

    def _clear(self) -> None:
        self._stream.fill(self._output, self.shape.received * ITEM_BYTES)()

    def _write(self, start: int, piece: Values) -> None:
        self._stream.write(self._input + start * ITEM_BYTES, piece)

    def _read(self, start: int, count: int) -> Values:
        return self._stream.read(self._output + start * ITEM_BYTES, count, "f4")

    def _time(self, steps: int) -> float:
        make(self._barrier)  # or the first ranks to start would time their wait for the last
        return self._timer.seconds(self._calls, steps)
