"""GEMM and STREAM at sizes that nothing was tuned to, in every kernel and type, under sampling.

Each cell is heatsoak's rate, then its ratio to a yardstick: likwid-bench where it has the kernel,
NumPy's threaded BLAS for the CPU's GEMM, and on a GPU heatsoak itself at the next round size.
Both are the best of alternating rounds, since these sizes are sensitive to a shared host.
"""

import argparse
import re
import time
import timeit
from itertools import product
from pathlib import Path

import numpy as np
from loads import ours, output
from threadpoolctl import threadpool_limits

from heatsoak.host.cpus import Topology
from heatsoak.measure.runner import open_runner
from heatsoak.units import show
from heatsoak.workloads.gemm.precisions import PRECISIONS
from heatsoak.workloads.stream.kernels import ITEM_BYTES, KERNELS

SECONDS = 0.2
ORDERS = {"cpu": (33, 101, 257, 999, 2501), "gpu": (101, 999, 2501, 6007)}
GPU_ELEMENTS = (10_007, 700_001, 5_000_011, 300_000_007)
LIKWID = {"copy": "copy", "triad": "stream", "dot": "ddot"}


def entries(device):
    """Rows of config entries. The CPU's arrays fill half of each cache level, then outgrow all."""
    topology = Topology()
    teams = sorted({1, len(topology.allowed)}) if device == "cpu" else ["all"]
    for threads, dtype, kernel in product(teams, ITEM_BYTES, KERNELS):
        sizes = GPU_ELEMENTS
        if device == "cpu":
            caches = sorted(topology.cache_bytes(topology.pick("all", threads)).values())
            each = ITEM_BYTES[dtype] * (KERNELS[kernel].inputs + KERNELS[kernel].outputs)
            footprints = [*(x // 2 for x in caches), 3 * caches[-1] // 2, 12 * caches[-1]]
            sizes = [footprint // each | 1 for footprint in footprints]
        row = {"workload": "stream", "kernel": kernel, "dtype": dtype, "threads": threads}
        yield row, sizes
    for threads, dtype in product(teams, ITEM_BYTES if device == "cpu" else PRECISIONS):
        yield {"workload": "gemm", "dtype": dtype, "threads": threads}, ORDERS[device]


def likwid_bench(program, entry, rate):
    """The better of its cached and non-temporal stores, in the widest vectors."""
    kernel = KERNELS[entry["kernel"]]
    footprint = entry["size"] * ITEM_BYTES[entry["dtype"]] * (kernel.inputs + kernel.outputs)
    width = "avx512" if "avx512f" in Path("/proc/cpuinfo").read_text() else "avx"
    name = LIKWID.get(entry["kernel"], "none") + "_sp" * (entry["dtype"] == "fp32")
    offered = re.findall(r"(?m)^\w+", output(program, "-a"))
    cached = [x for x in (f"{name}_{width}_fma", f"{name}_{width}") if x in offered][:1]
    bypassing = [x for x in [f"{name}_mem_{width}"] if x in offered and footprint > 2**24]
    flags = "-i", int(SECONDS * rate / footprint) + 1, "-w", f"N:{footprint}B:{entry['threads']}"
    texts = (output(program, "-t", test, *flags) for test in cached + bypassing)
    return max((float(re.search(r"MByte/s:\s+([\d.]+)", x)[1]) * 1e6 for x in texts), default=0)


def numpy_blas(entry, rate):
    order, dtype = entry["size"], f"f{ITEM_BYTES[entry['dtype']]}"
    a, b, c = np.random.default_rng(1).uniform(-1, 1, (3, order, order)).astype(dtype)
    steps = int(SECONDS * rate / (2 * order**3)) + 1
    with threadpool_limits(entry["threads"], "blas"):
        np.dot(a, b, c)
        elapsed_s = timeit.timeit(lambda: np.dot(a, b, c), number=steps)
    time.sleep(0.2)  # its threads spin on for a while
    return 2 * order**3 * steps / elapsed_s


def yardstick(runner, options, entry, rate):
    if entry["device"] == "gpu":
        return ours(runner, SECONDS, entry | {"size": -(-entry["size"] // 128) * 128}).value
    if entry["workload"] == "gemm":
        return numpy_blas(entry, rate)
    return likwid_bench(options.likwid_bench, entry, rate) if options.likwid_bench else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=ORDERS)
    parser.add_argument("--likwid-bench", metavar="BINARY")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", choices=["stream", "gemm"])
    options = parser.parse_args()
    with open_runner(0.1, idle_baseline=False) as runner:
        for row, sizes in entries(options.device):
            if options.only not in (None, row["workload"]):
                continue
            cells = []
            for size in sizes:
                entry, mine, theirs = row | {"device": options.device, "size": size}, 0, 0
                for _ in range(options.rounds):
                    figure = ours(runner, SECONDS, entry)
                    mine = max(mine, figure.value)
                    theirs = max(theirs, yardstick(runner, options, entry, mine))
                ratio = f" {mine / theirs:.2f}x" if theirs else ""
                cells.append(f"{size}: {show(mine, figure.unit)}{ratio}")
            print(" ".join(map(str, row.values())), *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
