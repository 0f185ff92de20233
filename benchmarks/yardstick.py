"""Judges one real GPU by its own peaks: twenty sound runs, and two with a planted loss.

The loss comes from a kernel on another stream of the same process, which holds a tenth of the SMs:
once for long enough to cost 10%, and once throughout. The exit status is 1 unless every sound run
passes and the planted ones fail. This file is also the plug-in that gives the planted workload.
"""

import argparse
import ctypes
import shutil
import sys
import tempfile
from pathlib import Path

from heatsoak import api
from heatsoak.workloads.gemm.model import Gemm

# From cuda.h.
MOST_SHARED_MEMORY_PER_BLOCK, MOST_DYNAMIC_SHARED_MEMORY = 97, 8
PACE = {"device": "gpu:0", "warmup": 0.3, "duration": 1.0}
TYPES = ["fp64", "fp32", "tf32", "fp16", "bf16", "fp8"]
SOUND = {
    "products": {"workload": "gemm", "dtype": TYPES, "size": [8192, 12288], **PACE},
    "more": {"workload": "gemm", "dtype": ["fp64", "tf32", "bf16"], "size": 10240, **PACE},
    "memory": {"workload": "stream", "kernel": ["copy", "scale", "add", "triad", "dot"]}
    | PACE
    | {"warmup": 0.1, "duration": 0.6},
}
# The link is shown, but not counted: the host decides its rate as much as the GPU does.
OTHERS = {
    "up": {"workload": "transfer", "src": "pinned", "dst": "gpu:0"},
    "down": {"workload": "transfer", "src": "gpu:0", "dst": "pinned"},
    # cuBLAS gives each SM a fixed share of the tiles, so an H100 loses 39% while they are held.
    "planted": {"workload": "held_gemm", "dtype": "fp64", "size": 12288, "held": [0.23, 1]}
    | PACE
    | {"duration": 3.0},
}


class Held(api.Load):
    """Another load, with a tenth of the SMs held from its start."""

    def __init__(self, load, gpu, held_s, stack):
        from heatsoak.devices import timer
        from heatsoak.devices.cuda import driver
        from heatsoak.devices.native import address, words
        from heatsoak.devices.stream import Stream

        self.load, self.work = load, load.work
        stream = Stream(gpu.ordinal, stack)
        context = stream.gpu
        pinned = context.allocate(8, stack, "pinned")
        self.flags = (ctypes.c_uint * 2).from_address(pinned)
        self.flags[:] = 0, 0
        stack.callback(self.release)
        # The gate's kernel spins until it is released, or until its time is up. With all of an
        # SM's shared memory, a block of it leaves no room there for any other.
        kernel = context.kernel(Path(timer.__file__).with_name("gate.cu"), "wait_until_open")
        device = driver.get("cuDeviceGet", gpu.ordinal)
        shared = driver.get("cuDeviceGetAttribute", MOST_SHARED_MEMORY_PER_BLOCK, device)
        context.call("cuFuncSetAttribute", kernel, MOST_DYNAMIC_SHARED_MEMORY, shared)()
        self.values = [words(context.mapped(pinned)), words(int(held_s * 1e9))]
        self.pointers = words(*map(address, self.values), 0)
        shape = (round(context.sm_count / 10), 1, 1, 1, 1, 1)
        self.hold = context.call(
            "cuLaunchKernel", kernel, *shape, shared, stream.handle, self.pointers, 0
        )

    def begin(self, at):
        self.hold()

    def release(self):
        self.flags[0] = 1

    def run(self, steps):
        return self.load.run(steps)

    def verify(self):
        self.release()
        self.load.verify()

    def describe(self, outcome):
        self.load.describe(outcome)


@api.workload
class HeldGemm(Gemm):
    """`gemm` on nine tenths of a GPU."""

    name = "held_gemm"
    held: float = 1
    """The share of the measured time for which the SMs are held."""

    def on_gpu(self, gpu, stack):
        held_s = self.warmup + self.held * self.duration
        return Held(super().on_gpu(gpu, stack), gpu, held_s, stack)


def measure(folder):
    import yaml
    from timing import module, timed

    timed("heatsoak init", *module("heatsoak", "init", folder))
    shutil.copy(__file__, folder / "held_gemm.py")
    config = {"campaign": "yardstick", "plugins": ["held_gemm.py"], "plots": {"timelines": 0}}
    config |= {"defaults": {"repeats": 1}, "experiments": SOUND | OTHERS}
    (folder / "config/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    timed("snakemake", *module("snakemake"), folder=folder, check=False)


def show(campaign):
    """Prints each run's shares and verdict, and returns whether the verdicts are right."""
    from heatsoak.config.acceptance import Accept
    from heatsoak.verdicts import inputs
    from heatsoak.verdicts.accept.findings import Verdict
    from heatsoak.verdicts.accept.judge import judge

    tables = inputs.load(campaign)
    devices = judge(tables, Accept()).by_device
    shares = ["share_of_peak", "share_per_clock", "share_of_expected"]
    figures = tables.measurements.pivot(index="run", columns="metric", values="value")
    rows = tables.runs[["experiment", "label", "reason"]].join(figures.reindex(columns=shares))
    sensed = ["clock", "clock_error", "share_of_power_limit", "sm_activity", "tensor_activity"]
    rows = rows.join(tables.telemetry[[*sensed, "dram_activity"]])
    rows["clock"] /= 1e6
    checks = {check.result.run: check for device in devices for check in device.checks}
    rows["verdict"] = [checks[run].verdict if run in checks else "none" for run in rows.index]
    print(rows.drop(columns=["experiment", "reason"]).round(3).to_string(index=False))
    print(*rows["reason"][rows["reason"] != ""], sep="\n")
    for device in devices:
        for each in device.criteria:
            if each.verdict is not Verdict.PASS or not each.point or each.name == "clock":
                print(f"{each.name}: {each.verdict.words}. {each.reason}")
    if len(tables.unread):
        print(tables.unread[["quantity", "reason"]].to_string(index=False))
    sound, planted = (rows["verdict"][rows["experiment"].isin(x)] for x in (SOUND, ["planted"]))
    passed, found = int((sound == Verdict.PASS).sum()), list(planted) == [Verdict.FAIL] * 2
    print(f"{passed} of 20 sound runs pass; the planted loss is {'found' if found else 'MISSED'}")
    no_other_fault = all(x.verdict.accepted for device in devices for x in device.faults)
    return passed == 20 and found and no_other_fault


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="keeps the project and its campaign")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        measure(folder)
        sys.exit(not show(folder / "results/yardstick"))


if __name__ == "__main__":
    main()
