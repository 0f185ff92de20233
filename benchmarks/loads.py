"""GEMM and STREAM beside their peers, in one run. heatsoak runs as a job does, under sampling.

A row whose peer is not given is left out. Each figure is the median of alternating rounds.
"""

import argparse
import os
import re
import statistics
import subprocess
from functools import partial

import psutil

from heatsoak.host.cpus import Topology
from heatsoak.measure.runner import open_runner
from heatsoak.plan.planner import local_tasks
from heatsoak.units import show, show_bytes


def output(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout


def node_burn(program, seconds, entry):
    flag = f"-{entry['device'][0]}{entry['workload']},{entry['size']}"
    return (
        float(re.search(r"([\d.]+) G(Flops|B/s)", output(program, "-b", flag, f"-d{seconds}"))[1])
        * 1e9
    )


def babelstream(program, seconds, entry):
    """Its own figure, which is that of its fastest iteration."""
    text = output(
        program, "-s", entry["size"], "-n", 200, "--only", "Triad", "--csv", "--gigabytes"
    )
    return float(re.search(r"^Triad,(?:[^,]*,){3}([^,]*)", text, re.MULTILINE)[1]) * 1e9


def likwid_bench(program, seconds, entry):
    """Its triad with non-temporal stores."""
    group = f"N:{entry['size'] * 24 // 10**6}MB:{len(os.sched_getaffinity(0))}"
    passes = int(seconds * 1e11 / (24 * entry["size"]))  # its own search for a count is slow
    text = output(program, "-t", "stream_mem_avx_fma", "-i", passes, "-w", group)
    return float(re.search(r"MByte/s:\s+([\d.]+)", text)[1]) * 1e6


ROWS = [
    ("gpu", "stream", 500_000, "node_burn_gpu", node_burn, 3),
    ("gpu", "stream", 2**28, "babelstream", babelstream, 0.99),
    ("gpu", "gemm", 512, "node_burn_gpu", node_burn, 2),
    ("gpu", "gemm", 8192, "node_burn_gpu", node_burn, 0.99),
    ("cpu", "stream", 10**8, "node_burn_cpu", node_burn, 1.3),
    ("cpu", "stream", 10**8, "likwid_bench", likwid_bench, 0.95),
    ("cpu", "gemm", 4000, "node_burn_cpu", node_burn, 0.97),
]


def ours(runner, seconds, entry):
    (task,) = local_tasks({"benchmark": {**entry, "duration": seconds, "warmup": 0.2}})
    outcome = runner.measure(task).outcomes[0]
    assert outcome.status == "ok", outcome.reason
    return outcome.figures[0]


def memory_beyond_arrays():
    """Peak resident memory of the job, its sampler and its worker, less a run's arrays."""
    with open_runner(0.1, idle_baseline=False) as runner:
        ours(runner, 0.2, {"workload": "gemm", "size": 500})
        ours(runner, 0.2, {"workload": "stream", "size": 10**8})
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        peaks = (output("grep", "VmHWM", f"/proc/{each.pid}/status").split()[1] for each in family)
        return sum(map(int, peaks)) * 1024 - 24 * 10**8


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for peer in dict.fromkeys(row[3] for row in ROWS):
        parser.add_argument(f"--{peer.replace('_', '-')}", metavar="BINARY")
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{Topology().model}, {len(Topology().allowed)} CPUs")
    with open_runner(0.1, idle_baseline=False) as runner:
        for device, workload, size, peer, run_peer, target in ROWS:
            if program := getattr(options, peer):
                entry = {"workload": workload, "device": device, "size": size}
                sides = [partial(ours, runner), partial(run_peer, program)]
                pairs = [[f(options.seconds, entry) for f in sides] for _ in range(options.rounds)]
                mine = statistics.median(figure.value for figure, _ in pairs)
                theirs, unit = statistics.median(rate for _, rate in pairs), pairs[0][0].unit
                print(
                    f"{device} {workload:6} {size:>9}: heatsoak {show(mine, unit)}, {peer} "
                    f"{show(theirs, unit)}: {mine / theirs:.3f}x (target {target}x)"
                )
    if options.node_burn_cpu:
        print(f"CPU job beyond its arrays: {show_bytes(memory_beyond_arrays())} (target 400 MiB)")


if __name__ == "__main__":
    main()
