"""The benchmarks that Comm|Scope's --benchmark_filter, --cuda and --numa select on this host."""

import logging
import re
from collections.abc import Callable

from heatsoak.compat.commscope import Benchmark, Host, benchmarks
from heatsoak.devices import gpus
from heatsoak.errors import HeatsoakError, Unavailable
from heatsoak.host import numa
from heatsoak.host.cpus import Topology, format_list

log = logging.getLogger(__name__)
_NAMES_MANAGED = re.compile(r"UM|Prefetch|Demand|Latency|[Mm]anaged|prefetch")


def select(pattern: str, cuda: list[int] | None, nodes: list[int] | None) -> list[Benchmark]:
    matches = _matcher(pattern)
    host, lack = _this_host(cuda, nodes)
    chosen = [each for each in benchmarks(host) if matches(each.name)]
    if lack:
        with_two_gpus = host._replace(gpus=sorted({*host.gpus, 0, 1}), can_reach=lambda *_: True)
        if missed := sum(matches(each.name) for each in benchmarks(with_two_gpus)) - len(chosen):
            message = f"{missed:,} matching benchmarks cannot run: {lack}"
            if not chosen:
                raise Unavailable(message)
            if not (cuda or host.gpus):
                log.warning("%s", message)
    if not chosen:
        hint = f"see --benchmark_list_tests, which has the names for {host.runtime} here"
        raise HeatsoakError(f"no benchmark matches '{pattern}'; {hint}")
    return chosen


def _matcher(pattern: str) -> Callable[[str], bool]:
    try:
        regex = re.compile("" if pattern == "all" else pattern.removeprefix("-"))
    except re.error as error:
        raise HeatsoakError(f"--benchmark_filter is no regular expression: {error}") from error
    return lambda name: bool(regex.search(name)) != pattern.startswith("-")


def _this_host(cuda: list[int] | None, nodes: list[int] | None) -> tuple[Host, str]:
    """The host, and the reason why some families cannot run on it."""
    topology, lack = Topology(), "they need a second GPU, with peer access for some"
    try:
        count = len(gpus.visible())
    except HeatsoakError as error:
        count, lack = 0, str(error)
    usable = sorted(numa.nodes(topology))
    for flag, asked, there in (("--cuda", cuda, range(count)), ("--numa", nodes, usable)):
        if absent := set(asked or ()).difference(there):
            found = f"this host has {format_list(there)}" if there else lack
            raise Unavailable(f"{flag} {min(absent)} is not here: {found}")
    cpus = {x: len(topology.numa_nodes[x] or topology.allowed) for x in sorted(nodes or usable)}
    return Host(sorted(set(cuda or range(count))), cpus, gpus.can_reach, gpus.runtime()), lack


def without_unnamed_managed(chosen: list[Benchmark], pattern: str) -> list[Benchmark]:
    named = _NAMES_MANAGED.search(pattern.replace("NUMA", "")) and not pattern.startswith("-")
    kept = [each for each in chosen if named or not each.family.managed]
    if left := len(chosen) - len(kept):
        message = f"{left:,} managed-memory benchmarks are left out; name them in the filter"
        if not kept:
            raise HeatsoakError(message)
        log.warning("%s", message)
    return kept
