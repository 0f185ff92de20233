"""Collectives beside OSU or nccl-tests, under Open MPI. The exit status is 1 if a target is missed.

With one GPU, two ranks take turns on it and talk over loopback. That compares the timing and the
arithmetic of the figures, and no link.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from heatsoak import units
from heatsoak.devices import gpus
from heatsoak.host.cpus import Topology
from heatsoak.measure.runner import open_runner
from heatsoak.plan.planner import local_tasks
from heatsoak.workloads.command.readers import READERS

TOLERANCE = 0.05
OSU = {
    "all_reduce": "osu_allreduce",
    "all_gather": "osu_allgather",
    "reduce_scatter": "osu_reduce_scatter",
    "all_to_all": "osu_alltoall",
    "broadcast": "osu_bcast",
}
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket"}


def mpirun(*words):
    return subprocess.check_output(["mpirun", *map(str, words)], text=True)


def osu(folder, op, size, ranks, steps):
    """The time of one operation."""
    share = size // ranks if op in ("all_gather", "all_to_all") else size
    words = ["-m", f"{share}:{share}", "-M", 2**40, "-T", "mpi_float", "-f"]
    words += ["-i", steps, "-x", max(2, steps // 5)]
    placed = ["--map-by", f"slot:PE={len(Topology().cores) // ranks}"]  # as heatsoak's ranks are
    text = mpirun("-n", ranks, *placed, "--bind-to", "core", folder / OSU[op], *words)
    _, mean, _, slowest, _ = text.strip().splitlines()[-1].split()
    return float(slowest if op == "broadcast" else mean) * 1e-6


def nccl_tests(folder, op, size, ranks, steps):
    """The bus bandwidth."""
    program = [folder / f"{op.replace('_to_', 'to')}_perf", "-b", size, "-e", size, "-n", steps]
    words = ["-n", ranks, *program]
    if ranks > len(gpus.visible()):
        one = ["-n", 1, "env", "NCCL_TESTS_DEVICE=0"]
        words = [x for n in range(ranks) for x in (":", *one, f"NCCL_HOSTID={n}", *program)][1:]
    row = READERS["nccl-tests"].read(mpirun("--bind-to", "none", *words))[0]
    assert not row.failure, row.failure
    assert (row.columns["ranks"], row.columns["size"]) == (ranks, size), row
    return row.figures[0].value


def compare(runner, options, op, size):
    on_gpu = options.device == "gpu"
    peer, metric, unit = (nccl_tests, "bus_bandwidth", "B/s") if on_gpu else (osu, "time", "s")
    entry = {"workload": "collective", "op": op, "size": size, "device": options.device}
    entry |= {"ranks_per_node": options.ranks, "duration": options.seconds}
    (task,) = local_tasks({"benchmark": entry | {"warmup": options.seconds / 5}})
    ours, theirs = [], []
    for _ in range(options.rounds):
        (outcome,) = runner.measure(task).outcomes
        assert outcome.status == "ok", outcome.reason
        ours.append(next(x.value for x in outcome.figures if x.metric == metric))
        steps = sum(outcome.batches[-1].steps)
        theirs.append(peer(options.peer, op, outcome.details["buffer_bytes"], options.ranks, steps))
    ratio = median(ours) / median(theirs)
    print(
        f"{op:15}{units.show_bytes(size):>9} {metric} {units.show(median(ours), unit):>11}, the "
        f"peer's {units.show(median(theirs), unit):>11}: {ratio:.3f}x "
        f"(its rounds differ by {max(theirs) / min(theirs) - 1:.0%})"
    )
    return abs(ratio - 1) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("peer", type=Path, help="the folder of OSU's or nccl-tests' programs")
    parser.add_argument("--ops", nargs="+", choices=OSU, default=OSU)
    parser.add_argument("--sizes", nargs="+", type=units.size_bytes, default=[2**10, 2**20, 2**26])
    parser.add_argument("--ranks", type=int, help="without it, one for each core or GPU")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    devices = len(gpus.visible() if options.device == "gpu" else Topology().cores)
    options.ranks = options.ranks or max(2, devices)
    if options.ranks > devices:
        os.environ |= LOOPBACK
    sys.stdout.reconfigure(line_buffering=True)  # a call that is cut short keeps what it has
    print(f"{options.ranks} ranks on {devices} {options.device}(s); target: within {TOLERANCE:.0%}")
    with open_runner(0.1, idle_baseline=False) as runner:
        met = [compare(runner, options, op, size) for size in options.sizes for op in options.ops]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
