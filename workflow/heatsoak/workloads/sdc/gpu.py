"""The same work on every SM of a GPU."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from heatsoak.devices.stream import Stream
from heatsoak.devices.timer import Timer
from heatsoak.errors import HeatsoakError
from heatsoak.workloads.sdc.vote import BALLOT, MOST_ROUNDS, TAKES, Tally, Voting

# In the order of the kernel's own list.
UNITS = ("fp64", "fp32", "fp16", "integer", "special functions", "shared memory")
TENSOR_TYPES = ("fp16", "int8", "bf16", "tf32", "fp64", "fp8")
_SOURCE = Path(__file__).with_name("sdc.cu")
_THREADS = 512
_TAKEN_BYTES = 4 * 4096  # a flag for each SM's id, which may exceed their number


class GpuVoting(Voting):
    def __init__(self, stream: Stream) -> None:
        self.stream, gpu = stream, stream.gpu
        types = gpu.tensor_types - gpu.properties.emulated_types
        units = [*UNITS, *(f"tensor {each}" for each in TENSOR_TYPES if each in types)]
        super().__init__(Tally(gpu.vendor.multiprocessor, units), gpu.sm_count, gpu.properties.dies)
        self._kernel = f"take_rounds<{len(units)}>"
        gpu.allow_all_shared_memory(_SOURCE, self._kernel)
        self._round_bytes = gpu.sm_count * TAKES * len(units) * BALLOT.itemsize
        self._ballots = stream.allocate(MOST_ROUNDS * self._round_bytes)
        self._taken, self._timer = stream.allocate(_TAKEN_BYTES), Timer([stream])

    def take_rounds(self, seed: int, rounds: int) -> tuple[float, NDArray[Any]]:
        stream, size = self.stream, rounds * self._round_bytes
        blocks, shared_bytes = stream.gpu.sm_count, stream.gpu.shared_bytes
        values = (self._ballots, self._taken, seed, rounds, TAKES, shared_bytes // 4)
        calls = [
            stream.fill(self._ballots, size, 0),
            stream.fill(self._taken, _TAKEN_BYTES, 0),
            stream.launch(_SOURCE, self._kernel, blocks, _THREADS, *values, shared=shared_bytes),
        ]
        seconds = self._timer.seconds(calls)
        ballots = stream.read(self._ballots, size, "u1").view(BALLOT)
        ballots = ballots.reshape(blocks, rounds, TAKES, -1)
        took_part = ballots["signature"].any(axis=(1, 2, 3))
        if not took_part.any():
            raise HeatsoakError(f"no {self.tally.noun} gave a signature")
        return seconds, ballots if took_part.all() else ballots[took_part]
