"""Random points through snakemake, each held against what heatsoak does not control.

The yardsticks are the wall clock, the sampled power and utilisation, the device's peaks, the bytes
that the kernel's loopback carried, and PyTorch (on the CPU, only where it is installed). A point
that misses one is measured once more, for longer. The exit status is 1 if it misses again.
"""

import argparse
import math
import os
import random
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from statistics import median
from threading import Thread

import numpy as np
import pandas as pd
import psutil
import pytorch_peer
import yaml
from timing import module, timed

from heatsoak.measure.runner import open_runner
from heatsoak.plan.planner import local_tasks
from heatsoak.store.campaign import Campaign

LEAST_BUSY = LEAST_OF_PYTORCH = 0.97
INTERVAL_S = 0.05
TYPES = {"cpu": ["fp64", "fp32"], "gpu": ["fp64", "fp32", "tf32", "fp16", "bf16", "fp8"]}
KERNELS = ["copy", "scale", "add", "triad", "dot"]
OPS = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"]
# Ranks talk through loopback, whose bytes the kernel counts.
RANKS_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
}
# Dense operations in each clock of one multiprocessor, by compute capability.
GPU_PEAKS = {
    (8, 0): {"fp64": 128, "fp32": 128, "tf32": 1024, "fp16": 2048, "bf16": 2048},
    (9, 0): {"fp64": 256, "fp32": 256, "tf32": 2048, "fp16": 4096, "bf16": 4096, "fp8": 8192},
}
# No CPU core has more than two 512-bit FMA units, or runs at more than 6 GHz.
CORE_PEAKS = {"fp64": 32 * 6e9, "fp32": 64 * 6e9}
CORE_BYTES_PER_S = 3 * 64 * 6e9


def draw(device, count, rng):
    """Experiments with about `count` points in all."""

    def sizes(share, low, high, grains=(1,)):
        """Evenly spread in their logarithm. Every other one is rounded up to a usual multiple."""
        number, span = max(1, round(share * count)), math.log(high / low)
        drawn = [low * math.exp(span * (n + rng.random()) / number) for n in range(number)]
        steps = [rng.choice(grains) if rng.random() < 0.5 else 1 for _ in drawn]
        return sorted({math.ceil(x / step) * step for x, step in zip(drawn, steps, strict=True)})

    def some(share, choices):
        return rng.sample(choices, min(len(choices), max(1, round(share * count))))

    gpu, types = device == "gpu", TYPES[device]
    experiments = {
        f"gemm-{dtype}": {
            "workload": "gemm",
            "dtype": dtype,
            "size": sorted(
                {*sizes(0.14 / len(types), 16, 16384 if gpu else 2048, (16, 100, 128)), usual}
            ),
        }
        for dtype, usual in zip(types, cycle([4000, 16, 16384] if gpu else [16]), strict=False)
    }
    for kernel in KERNELS:
        experiments[f"stream-{kernel}"] = {
            "workload": "stream",
            "kernel": kernel,
            "dtype": rng.choice(TYPES["cpu"]),
            "size": [
                *sizes(0.02, 1e3, 1e8 if gpu else 1e7),
                rng.randrange(10**8, 10**9) // (1 if gpu else 20),
            ],
        }
    experiments["burn"] = {"workload": "burn", "dtype": some(0.03, types) if gpu else "fp64"}
    experiments["burn-level"] = {
        "workload": "burn",
        "dtype": "fp16" if gpu else "fp64",
        "level": [f"{x}%" for x in some(0.03, range(20, 81))],
    }
    experiments["sdc"] = {"workload": "sdc"}
    experiments["memtest"] = {
        "workload": "memtest",
        "memory": sizes(0.03, *((2**30, 2**34) if gpu else (2**26, 2**29))),
        "retention": 0.05,
    }
    experiments["pulse"] = {
        "workload": "pulse",
        "up": [f"{x}ms" for x in sizes(0.013, 1, 100)],
        "down": [f"{x}ms" for x in sizes(0.013, 1, 100)],
    }
    for entry in experiments.values():
        entry["device"] = "gpu:0" if gpu else "cpu"
    experiments["collective"] = {
        "workload": "collective",
        "device": device,
        "op": some(0.08, OPS),
        "size": sizes(0, 2**24, 2**26) if gpu else sizes(0, 2**20, 2**22),
        "ranks_per_node": 2,
    }
    ends = [("pageable", "pageable")]
    if gpu:
        ends = [(["pinned", "registered", "pageable"], "gpu:0"), ("gpu:0", ["pinned", "same"])]
    for number, (src, dst) in enumerate(ends):
        experiments[f"transfer-{number}"] = {
            "workload": "transfer",
            "src": src,
            "dst": dst,
            "size": sizes(0.05, 64, 2**30 if gpu else 2**27, (4096,)),
        }
    return experiments


def paced(entry, warmup_s, duration_s):
    if entry["workload"] == "transfer":
        return entry
    if entry["workload"] == "burn":  # its first interlude is long, and belongs in the warm-up
        warmup_s, duration_s = max(warmup_s, 0.8), max(duration_s, 1.2)
    return entry | {"warmup": warmup_s, "duration": duration_s}


def run_campaign(folder, experiments):
    """The records of one call of snakemake."""
    config = {"campaign": "audit", "defaults": {"repeats": 1}}
    config |= {"experiments": {name: paced(x, 0.4, 0.6) for name, x in experiments.items()}}
    config |= {"sampling": {"interval": INTERVAL_S}, "plots": {"timelines": 0}}
    timed("heatsoak init", *module("heatsoak", "init", folder))
    (folder / "config/config.yaml").write_text(yaml.safe_dump(config))
    wall_s = timed("snakemake", *module("snakemake"), folder=folder, check=False).wall_s
    records = list(Campaign(folder / "results/audit").newest_records())
    if not records:
        sys.exit("snakemake measured nothing")
    windows = [x.window for record in records for x in record.outcomes[:1] if x.window]
    if (claimed_s := sum(x.end - x.start for x in windows)) > wall_s:
        sys.exit(f"the runs claim {claimed_s:.1f} s, but snakemake took {wall_s:.1f} s")
    return records


def run_again(records, experiments):
    """Their points once more, for longer."""
    with open_runner(INTERVAL_S, idle_baseline=False) as runner:
        for record in records:
            entry = experiments[record.experiment]
            entry = entry | {key: record.params[key] for key in entry if key in record.params}
            (task,) = local_tasks({record.experiment: paced(entry, 1, 2)})
            yield runner.measure(task)


class Loopback:
    """The kernel's count of the bytes through loopback, which a thread keeps reading."""

    def __init__(self):
        self._readings = []
        Thread(target=self._read, daemon=True).start()

    def _read(self):
        while True:
            sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            self._readings.append((time.time(), sent))
            time.sleep(0.02)

    def bytes_in(self, record):
        """During its measured span."""
        window, origin = record.outcomes[0].window, record.started.timestamp()
        times, sent = zip(*self._readings[:], strict=True)
        first, last = np.interp([origin + window.start, origin + window.end], times, sent)
        return last - first


def sampled(record, quantity):
    """The mean over the second half of the measured span, when slow sensors have caught up."""
    outcome, trace = record.outcomes[0], record.trace
    samples = np.frombuffer(trace.samples, [("channel", "<u4"), ("t", "<f8"), ("value", "<f8")])
    names = [(each.device_id, each.quantity) for each in trace.channels]
    if (outcome.device_id, quantity) not in names:
        return math.nan
    own = samples[samples["channel"] == names.index((outcome.device_id, quantity))]
    start, end = (outcome.window.start + outcome.window.end) / 2, outcome.window.end
    return pd.Series(own["value"][(own["t"] >= start) & (own["t"] <= end)]).mean()


def peak(record, metric):
    """The most that the device's arithmetic or its memory bus allows; NaN if that is not known."""
    outcome, params = record.outcomes[0], record.params | record.outcomes[0].columns
    facts, dtype = record.facts[outcome.device_id], params.get("dtype", "fp16")
    if outcome.device == "cpu":
        each = CORE_PEAKS.get(dtype, CORE_PEAKS["fp64"]) if metric == "flops" else CORE_BYTES_PER_S
        return each * (params.get("threads") or 1)
    gpu = pytorch_peer.gpu_properties()
    if metric == "flops":
        per_clock = GPU_PEAKS.get((gpu.major, gpu.minor), {}).get(dtype, math.nan)
        return gpu.multi_processor_count * per_clock * facts["sm_clock_max"]
    if rate := outcome.details.get("link_rate"):
        return rate
    cached = outcome.work["bandwidth"] < 8 * gpu.L2_cache_size
    return math.nan if cached else 2 * facts["memory_clock_max"] * facts["memory_bus_width"] / 8


def steady(record, row):
    row["utilization"] = sampled(record, "utilization")
    yield "idle by the wall clock", row["of_wall"] < LEAST_BUSY
    yield "idle by its utilisation", not row["utilization"] >= 80
    # Half of the peak cannot be kept up on less than half of the power limit.
    yield "too little power", row.get("of_peak", 0) > 0.5 > row["of_power_limit"]


def gemm(record, row, retest):
    yield from steady(record, row)
    if record.outcomes[0].on_gpu or find_spec("torch"):
        point = [record.params[key] for key in ("device", "dtype", "size")]
        # A short product's rate differs from one set-up to the next, in PyTorch most of all.
        turns_s = [pytorch_peer.LONG_TURN_S] * 3 if retest else [pytorch_peer.TURN_S]
        pairs = [pytorch_peer.products_in_turns(*point, turn_s) for turn_s in turns_s]
        row["of_pytorch"] = median(ours / theirs for ours, theirs in pairs)
        row["of_turns"] = row["rate"] / median(ours for ours, _ in pairs)
        yield "slower than PyTorch", row["of_pytorch"] < LEAST_OF_PYTORCH
        yield "unlike its rate beside PyTorch", abs(row["of_turns"] - 1) > 0.1


def burn(record, row):
    shares = [x.value for x in record.outcomes[0].figures if x.metric == "share_at_work"]
    if not shares:
        yield from steady(record, row)
        return
    level = row["level"] = record.params["level"]
    row["utilization"] = sampled(record, "utilization")
    yield "its utilisation is not its level", not abs(row["utilization"] / 100 - level) < 0.1
    yield "faster than the peak while at work", row["of_peak"] > shares[0]
    yield "its rate leaves out its rests", row["of_wall"] < LEAST_BUSY


def pulse(record, row):
    up_s, down_s, window = record.params["up"], record.params["down"], record.outcomes[0].window
    duty = up_s / (up_s + down_s)
    # The measured span holds no whole number of periods.
    slack = 0.02 + up_s / (window.end - window.start)
    yield "work outside its up phases", abs(row["of_wall"] - duty) > slack
    yield "too little power", row["of_power_limit"] < 0.6 * duty


def memtest(record, row):
    yield from steady(record, row)
    outcome, asked = record.outcomes[0], record.params["memory"]
    moved = sum(x.work["bandwidth"] for x in record.outcomes)
    yield "a pass does not read and write the memory once", abs(moved / asked - 2) > 0.02
    if outcome.on_gpu:
        row["of_pytorch"] = row["rate"] / pytorch_peer.rewriting_rate(asked)
        yield "unlike PyTorch's rewriting of as much memory", abs(row["of_pytorch"] - 1) > 0.1


def sdc(record, row):
    yield from steady(record, row)
    outcome = record.outcomes[0]
    if outcome.on_gpu:
        voters = pytorch_peer.gpu_properties().multi_processor_count
    else:
        path = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        voters = len({Path(path.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)})
    yield "a core or SM did not vote", outcome.details["voters"] != voters
    # Each voter times its own units, and a round takes every unit twice.
    units_s = 2 * sum(1 / part.value for part in outcome.parts) / voters
    row["of_round"] = units_s / outcome.figures[0].value
    yield "its units take longer than a round", row["of_round"] > 1.01
    # Those are best times, which a CPU that the system interrupts may be far from.
    yield "its units fill under half of a round", outcome.on_gpu and row["of_round"] < 0.5


def collective(record, row, loopback):
    outcome = record.outcomes[0]
    figures = {x.metric: x.value for x in outcome.figures}
    senders = 1 if record.params["op"] == "broadcast" else 2
    claimed = senders * figures["bus_bandwidth"] * figures["time"] * sum(outcome.batches[-1].steps)
    row["of_claimed_bytes"] = loopback.bytes_in(record) / claimed
    # Open MPI may reduce all of a buffer on one rank and then scatter it, which sends half more.
    most = 1.6 if record.params["op"] == "reduce_scatter" else 1.15
    yield "loopback carried other bytes", not 0.9 < row["of_claimed_bytes"] < most


def judge(record, loopback, retest=False):
    """Prints and returns the point's figures, and under `misses` the yardsticks that it misses."""
    outcome = record.outcomes[0]
    words = [record.point.rpartition("-")[0], record.params.get("op")]
    row = {"point": "-".join(filter(None, words)), "workload": record.workload}
    misses = {f"{x.status}: {x.reason}": True for x in record.outcomes if x.status != "ok"}
    if not misses:
        figure, wall_s = outcome.figures[0], outcome.window.end - outcome.window.start
        work = outcome.work.get(figure.metric)
        step_s = work / figure.value if work else figure.value
        row |= {"rate": figure.value, "of_wall": sum(outcome.batches[-1].steps) * step_s / wall_s}
        if outcome.device_id:  # the ranks of a collective are on no one device
            limit_w = record.facts[outcome.device_id].get("power_limit") or math.nan
            row["of_power_limit"] = sampled(record, "power") / limit_w
            row["of_peak"] = figure.value / peak(record, figure.metric) if work else math.nan
        misses["faster than the peak"] = row.get("of_peak", 0) > 1
        misses["slower than the wall clock"] = row["of_wall"] > 1.001
        yardsticks = {
            "gemm": partial(gemm, retest=retest),
            "stream": steady,
            "burn": burn,
            "pulse": pulse,
            "memtest": memtest,
            "sdc": sdc,
            "collective": partial(collective, loopback=loopback),
            "transfer": lambda *_: (),
        }
        misses.update(yardsticks[record.workload](record, row))
    row["misses"] = ", ".join(name for name, missed in misses.items() if missed)
    figures = [f"{k} {x:.4g}" for k, x in row.items() if isinstance(x, float) and math.isfinite(x)]
    print(
        row["point"], *figures, *([f"MISSES: {row['misses']}"] if row["misses"] else []), sep="  "
    )
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=TYPES)
    parser.add_argument("--points", type=int, default=220, help="about how many")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--out", type=Path, help="keeps the project, and each point's figures")
    parser.add_argument("--only", nargs="+", default=[""], help="starts of experiments' names")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # a call that is cut short keeps what it has
    print(f"seed {options.seed}")
    experiments = draw(options.device, options.points, random.Random(options.seed))
    experiments = {k: x for k, x in experiments.items() if k.startswith(tuple(options.only))}
    os.environ |= RANKS_ENV
    loopback = Loopback()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        records = run_campaign(folder, experiments)
        rows = pd.DataFrame(judge(record, loopback) for record in records)
        rows.to_csv(folder / "audit.csv", index=False)
    if unmade := experiments.keys() - {record.experiment for record in records}:
        sys.exit(f"no record of {', '.join(sorted(unmade))}")
    ranges = rows.groupby("workload")[[x for x in rows if x.startswith(("of_", "util"))]]
    print(ranges.agg(["min", "median", "max"]).round(3).stack().to_string(na_rep=""))
    missed = [record for record, misses in zip(records, rows["misses"], strict=True) if misses]
    print(f"{len(missed)} of {len(rows)} points miss a yardstick")
    if missed:
        again = [judge(x, loopback, retest=True) for x in run_again(missed, experiments)]
        missed = [row for row in again if row["misses"]]
        print(f"{len(missed)} of {len(again)} miss it again")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
