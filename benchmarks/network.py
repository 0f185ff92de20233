"""The network workload beside OSU, with ranks on this host. Exits 1 if a target is missed.

Both use shared memory, whose short latency shows any cost that heatsoak adds to a message.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import permutations
from statistics import median

from heatsoak.host import group
from heatsoak.host.cpus import Topology
from heatsoak.units import show
from heatsoak.workloads.network.model import Network
from heatsoak.workloads.network.rank import Rank
from heatsoak.workloads.network.tournament import Tournament

SHORT, LONG = 8, 4 * 2**20


def tournament(size, cpus, ranks, **keys):
    """Each rank stands for a node. Gives the first result of every ordered pair."""
    settings = Network(size=size, **keys)
    start = partial(group.started, partial(Rank, settings, None), ranks, cpus=cpus)
    with ExitStack() as stack:
        load = Tournament(settings, start, stack)
        load.run(1)
    assert len(load.first) == ranks * (ranks - 1)
    assert all(pair.status == "ok" for pair in load.first.values()), load.first
    return {route: pair.latency or pair.bandwidth for route, pair in load.first.items()}


def osu(program, size, cpus, *flags):
    """Its figure in microseconds or MB/s, from the first of two CPUs to the second."""
    ranks = [["-n", 1, "taskset", "-c", x, program, "-m", f"{size}:{size}", *flags] for x in cpus]
    words = ["mpirun", "--oversubscribe", "--bind-to", "none", *ranks[0], ":", *ranks[1]]
    text = subprocess.check_output(list(map(str, words)), text=True, timeout=60)
    found_size, value = text.split()[-2:]
    assert int(found_size) == size, text
    return float(value)


def beside_osu(name, unit, own, theirs, limit, repeats):
    """They take turns, since the place of a process's memory changes its rate."""
    ours, peers = [], []
    for _ in range(repeats):
        ours.append(own())
        peers.append(theirs())
        print(f"{name}: heatsoak {show(ours[-1], unit)}, OSU {show(peers[-1], unit)}")
    ratio = median(ours) / median(peers)
    print(f"  {name}: {ratio:.3f} of OSU's (target: within {limit:.0%})")
    return abs(ratio - 1) <= limit


def latency(options, cpus):
    return beside_osu(
        "8 B latency",
        "s",
        lambda: tournament(SHORT, cpus[:2], 2)[0, 1],
        lambda: osu(options.osu_latency, SHORT, cpus[:2], "-i", 50000) * 1e-6,
        0.10,
        options.repeats,
    )


def bandwidth(options, cpus):
    return beside_osu(
        "4 MiB bandwidth",
        "B/s",
        lambda: tournament(LONG, cpus[:2], 2, duration=0.2)[0, 1],
        lambda: osu(options.osu_bw, LONG, cpus[:2]) * 1e6,
        0.03,
        options.repeats,
    )


def all_pairs(options, cpus):
    """With the default settings of both, and with the time that their ranks take to start."""
    nodes, start = options.nodes, time.monotonic()
    for size in SHORT, LONG:
        tournament(size, cpus[:nodes], nodes)
    own_s, start = time.monotonic() - start, time.monotonic()
    routes = list(permutations(range(nodes), 2))
    timed = routes[: options.osu_pairs]
    for route in timed:
        ends = [cpus[node % len(cpus)] for node in route]
        osu(options.osu_latency, SHORT, ends)
        osu(options.osu_bw, LONG, ends)
    their_s = (time.monotonic() - start) * len(routes) / len(timed)
    print(f"{len(routes)} ordered pairs, both sizes: heatsoak {own_s:.1f} s, OSU {their_s:.1f} s")
    if len(timed) < len(routes):
        print(f"  OSU's time is scaled up from {len(timed)} pairs")
    print(f"  all pairs: {their_s / own_s:.1f}x sooner (target 10x)")
    return their_s / own_s >= 10


def main():
    parts = {part.__name__: part for part in (latency, bandwidth, all_pairs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--osu-latency", metavar="BINARY", required=True)
    parser.add_argument("--osu-bw", metavar="BINARY", required=True)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--nodes", type=int, default=8)
    parser.add_argument("--osu-pairs", type=int, help="time OSU on only this many pairs")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # a call that is cut short keeps what it has
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    cpus = [core[0] for core in Topology().cores]
    met = [part(options, cpus) for name, part in parts.items() if options.only in (None, name)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
