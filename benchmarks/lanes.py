"""Eight GPU lanes in one process, beside one lane alone. The exit status is 1 if a lane waits.

    python benchmarks/lanes.py gpu|stand-in

Lanes share the GPUs if there are fewer than eight. Their rates then say little, but the busy share
still shows each pause between a lane's batches. The stand-in has eight GPUs that take real time and
compute nothing. Its driver is Python, so it contends for the interpreter more than a real one.
"""

import argparse
import ctypes
import sys
import time
from contextlib import contextmanager, nullcontext
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

from heatsoak.devices import gpus, vendors
from heatsoak.devices.cuda import driver
from heatsoak.measure import harness
from heatsoak.workloads.burn.model import Burn
from heatsoak.workloads.gemm.model import Gemm
from heatsoak.workloads.memtest.load import MemoryTest
from heatsoak.workloads.memtest.model import Memtest
from heatsoak.workloads.sdc.model import Sdc
from heatsoak.workloads.sdc.vote import BALLOT
from heatsoak.workloads.stream.model import Stream

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fakes.cuda import Cuda, write

LANES, LEAST = 8, 0.97
# Each with the seconds that one of its kernels takes on an H100.
LOADS = [
    (Gemm, {"size": 64}, 3e-6),
    (Stream, {"size": 1000}, 2e-6),
    (Burn, {"dtype": "fp16", "memory": "2%"}, 8e-4),
    (Memtest, {"memory": "4GiB", "retention": 0.01}, 2.8e-3),
    (Sdc, {}, 0),
]
SMS, ROUND_S = 132, 4.9e-3  # of sdc


class RealTime(Cuda):
    """Its streams keep the wall's time, so a lane that comes late leaves its GPU idle."""

    kernel_s = 0.0

    @property
    def _host_s(self):
        return time.monotonic()

    def _wait_until(self, time_s):
        time.sleep(max(0, time_s - time.monotonic()))

    def modules(self):
        modules = super().modules()
        modules["nvmath.bindings"].cublasLt.matmul = lambda *x: self._take(x[-1], self.kernel_s)
        return modules

    def _take(self, stream, seconds):
        self._queue(stream, lambda: seconds)

    def cuDeviceGetAttribute(self, out, which, device):
        super().cuDeviceGetAttribute(out, which, device)
        if which == 16:
            write(out, SMS, ctypes.c_int)

    def cuMemsetD8Async(self, address, value, size, stream):
        self._take(stream, 0)

    def cuMemcpyAsync(self, dst, src, size, stream):
        if self._block(dst).kind == "pageable":
            ctypes.memmove(dst, src, size)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, values, extra):
        name, _ = self.handles[function]
        if name.startswith("take_rounds"):
            super().cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, values, extra)
        else:
            self._take(stream, self.kernel_s)

    def _vote(self, units, blocks, address, rounds, takes):
        ctypes.memset(address, 1, blocks * rounds * takes * units * BALLOT.itemsize)
        return rounds * ROUND_S

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        seconds = sum(work() for work in self.handles[graph])
        write(out, self._keep([lambda: seconds]))


@contextmanager
def stand_in():
    fake = RealTime(None, gpus=LANES, memory_bytes=2**36)
    sys.modules.update(fake.modules())
    with (
        patch.object(driver, "_library", lambda: fake.library),
        patch.object(vendors, "current", lambda root=None: vendors.NVIDIA),
        patch.object(gpus, "attached", lambda: ["nvidia0"]),
        patch.object(MemoryTest, "_check_ends"),
    ):
        yield
    assert not fake.errors, fake.errors


def measure(workload, lanes):
    """Each lane's steps in a second on the wall and its busy share, and each phase's seconds."""
    chosen = list(islice(cycle(gpus.visible()), lanes))
    with patch.object(gpus, "select", lambda _: chosen):
        result = harness.run(workload, harness.RunOptions(time.monotonic()))
    for outcome in result.outcomes:
        if outcome.status != "ok":
            print(f"{workload.name}: {outcome.status}: {outcome.reason}")
    measured = [x for x in result.outcomes if "busy" in x.details]
    rates = [sum(x.batches[-1].steps) / (x.window.end - x.window.start) for x in measured]
    busy = [x.details["busy"] for x in measured]
    return rates, busy, {x.name: x.end - x.start for x in result.phases}


def compare(kind, keys, seconds):
    measure(kind(device="gpu", warmup=0, duration=0.01, **keys), 1)  # compiles
    workload = kind(device="gpu", warmup=seconds / 5, duration=seconds, **keys)
    alone, busy_alone, phases_alone = measure(workload, 1)
    rates, busy, phases = measure(workload, LANES)
    if not alone or len(rates) < LANES:
        return False
    least, most = min(rates) / alone[0], max(rates) / alone[0]
    print(
        f"{kind.name:8} busy {min(busy):.3f} to {max(busy):.3f} ({busy_alone[0]:.3f})",
        f"rate {least:.3f} to {most:.3f}, in all {sum(rates) / alone[0]:.2f}",
        *(f"{x} {phases[x]:.2f} s ({phases_alone[x]:.2f})" for x in ("setup", "verify")),
        sep="; ",
    )
    return min(busy) >= LEAST and (least >= LEAST or len(gpus.visible()) < LANES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["gpu", "stand-in"])
    parser.add_argument("--seconds", type=float, default=1)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # a call that is cut short keeps what it has
    met = []
    with stand_in() if options.device == "stand-in" else nullcontext():
        print(f"{LANES} lanes on {len(gpus.visible())} GPU(s); target {LEAST}")
        print("Rates are over that of one lane alone, whose other figures are in brackets.")
        for kind, keys, kernel_s in LOADS:
            RealTime.kernel_s = kernel_s
            met.append(compare(kind, keys, options.seconds))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
