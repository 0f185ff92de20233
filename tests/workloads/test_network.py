"""The tournament on a simulated network, and on real ranks of this host."""

import math
import os
import shutil
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import combinations, permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fakes.corrupting_rank import CorruptingRank
from pydantic import ValidationError

from heatsoak.devices import mpi
from heatsoak.errors import RankLost, Unavailable
from heatsoak.host import group
from heatsoak.host.cpus import Topology
from heatsoak.measure import harness
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.network import schedule
from heatsoak.workloads.network.buffers import GpuBuffer
from heatsoak.workloads.network.model import Network
from heatsoak.workloads.network.placement import rank_cpu
from heatsoak.workloads.network.rank import Rank, Transfer
from heatsoak.workloads.network.tournament import Tournament

SIZE = 1000


class SimulatedNetwork:
    """It stands for a group of ranks. `rate(sender, receiver, pairs at once)` is 0 if dead."""

    def __init__(self, nodes, rate, aborts):
        self.places = [group.Place(x, nodes, f"n{x}", 0, 1) for x in range(nodes)]
        self._rate, self._aborts = rate, aborts
        self.starts, self._stuck, self.off_cpu = 0, False, {}

    @contextmanager
    def start(self):
        self.starts, self._stuck = self.starts + 1, False
        yield self

    def all(self, method):
        return [Outcome("cpu", "cpu") for _ in self.places]

    def ask(self, calls, timeout_s):
        assert not self._stuck
        routes = {rank: call(self)(rank) for rank, call in calls.items()}
        rates = {rank: self._rate(*route, len(calls) // 2) for rank, route in routes.items()}
        self._stuck = not all(rates.values())
        if self._stuck and self._aborts:
            return dict.fromkeys(calls, RankLost("it died"))
        time.sleep(timeout_s * self._stuck)
        return {
            rank: Transfer(SIZE / rate, SIZE, 0, self.off_cpu.get(rank, 0))
            if rate
            else RankLost("no answer")
            for rank, rate in rates.items()
        }

    def transfer(self, peer, sending):
        return lambda rank: (rank, peer) if sending else (peer, rank)

    greet = transfer


def simulate(nodes, rate, aborts=False, most_starts=math.inf, limit_s=math.inf, **keys):
    """The pairs as they are stored, by (sender, receiver, alone), and how often ranks started."""
    network = SimulatedNetwork(nodes, rate, aborts)

    def start():
        if network.starts >= most_starts:
            raise RankLost("no port is up")
        return network.start()

    times = {"link_timeout": 60 if aborts else 0.02, "duration": 0.001, "warmup": 0}
    with ExitStack() as stack:
        load = Tournament(
            Network(size=SIZE, measure="bandwidth", **times, **keys), start, stack, limit_s
        )
        load.run(1)
    pairs = {
        (int(node[1:]), int(pair.peer[1:]), pair.alone): pair
        for node, (outcome,) in load.split(Outcome("")).items()
        for pair in outcome.pairs
    }
    return pairs, network.starts


def having(pairs, status):
    return {key[:2] for key, pair in pairs.items() if pair.status == status}


@pytest.mark.parametrize("nodes", [2, 3, 4, 7, 8, 33, 64])
def test_every_pair_meets_once_in_the_fewest_rounds(nodes):
    rounds = list(schedule.rounds(nodes))
    assert len(rounds) == nodes - 1 + nodes % 2
    assert all(len({node for pair in x for node in pair}) == 2 * len(x) for x in rounds)
    met = sorted(tuple(sorted(pair)) for pairs in rounds for pair in pairs)
    assert met == list(combinations(range(nodes), 2))


@pytest.mark.parametrize(("nodes", "partners"), [(100, {5}), (101, {4, 5}), (4, {3})])
def test_random_rounds_give_each_node_distinct_partners(nodes, partners):
    pairs, _ = simulate(nodes, lambda *_: 100, partners=5)
    assert set(Counter(sender for sender, _, _ in pairs).values()) == partners
    assert {sender for sender, _, _ in pairs} == set(range(nodes))
    assert all((receiver, sender, False) in pairs for sender, receiver, _ in pairs)


def test_random_rounds_differ_from_run_to_run():
    assert list(schedule.rounds(100, 3)) != list(schedule.rounds(100, 3))


def test_a_pair_is_stored_with_its_sender():
    pairs, starts = simulate(5, lambda sender, receiver, _: 1000 + sender + receiver / 10)
    expected = {(a, b, False): 1000 + a + b / 10 for a, b in permutations(range(5), 2)}
    assert {key: pair.bandwidth for key, pair in pairs.items()} == pytest.approx(expected)
    assert starts == 1


def test_slow_pairs_are_retested_alone_and_a_slow_row_only_in_part():
    def rate(sender, receiver, at_once):
        crowded = (sender, receiver) == (0, 1) and at_once > 1
        return 50 if sender == 7 or crowded else 100

    pairs, _ = simulate(20, rate)
    alone = {key[:2]: pair.bandwidth for key, pair in pairs.items() if pair.alone}
    assert (pairs[0, 1, False].bandwidth, alone.pop((0, 1))) == (50, 100)
    assert [(sender, rate) for (sender, _), rate in alone.items()] == [(7, 50)] * 3


@pytest.mark.parametrize("aborts", [False, True], ids=["it hangs", "MPI ends all ranks"])
def test_a_dead_path_fails_only_its_own_pair(aborts):
    pairs, _ = simulate(16, lambda *route: 0 if {*route[:2]} == {0, 5} else 100, aborts)
    assert having(pairs, "dead") == {(0, 5), (5, 0)}
    assert len(having(pairs, "ok")) == 16 * 15 - 2


@pytest.mark.parametrize("aborts", [False, True], ids=["it hangs", "MPI ends all ranks"])
def test_dead_nodes_soon_stop_playing_and_their_partners_do_not(aborts):
    dead, sound = set(range(10, 18)), [*range(10), *range(18, 64)]
    pairs, starts = simulate(64, lambda *route: 0 if dead & {*route[:2]} else 100, aborts)
    assert having(pairs, "ok") == set(permutations(sound, 2))
    assert {sender for sender, _ in having(pairs, "dead")} >= dead
    assert len(pairs) == 64 * 63
    assert starts < (200 if aborts else 20)


@pytest.mark.parametrize(
    ("size", "off_cpu", "excused"),
    [
        ("4MiB", {1: 0.02, 2: 0.4}, {"n2": 40}),
        ("4MiB", dict.fromkeys(range(3), 0.5), {}),
        ("4MiB", {0: 0.2, 1: 0.3, 2: 0.6}, {"n2": 60}),
        (8, dict.fromkeys(range(3), 0.5), {"n0": 50, "n1": 50, "n2": 50}),
    ],
)
def test_a_rank_that_shares_its_cpu_has_foreign_load(size, off_cpu, excused):
    network = SimulatedNetwork(3, lambda *_: 100, aborts=False)
    network.off_cpu = off_cpu
    with ExitStack() as stack:
        (load := Tournament(Network(size=size), network.start, stack)).run(1)
    outcomes = {node: outcome for node, (outcome,) in load.split(Outcome("")).items()}
    assert {node: x.details["foreign_load"] for node, x in outcomes.items() if x.details} == excused
    assert "foreign load" in outcomes["n2"].warnings[0]


@pytest.mark.parametrize(
    ("limit", "said"), [({"most_starts": 1}, "no port is up"), ({"limit_s": 0.5}, "run's time")]
)
def test_a_tournament_that_cannot_go_on_keeps_its_pairs(limit, said):
    def rate(sender, receiver, _):
        return 0 if (sender + receiver) % 63 > 1 and abs(sender - receiver) in (7, 8) else 100

    pairs, _ = simulate(64, rate, **limit)
    assert len(pairs) == 64 * 63
    assert having(pairs, "ok")
    assert {abs(sender - receiver) for sender, receiver in having(pairs, "dead")} <= {7, 8}
    assert {said in x.reason for x in pairs.values() if x.status == "not_measured"} == {True}


@pytest.mark.parametrize(
    ("selector", "told", "cpu"),
    [("all", "", 2), ("all", "mlx5_0:1", 5), ("all", "eth0", 5), ("3-4", "", 4), ("0-4", "", 2)],
)
def test_the_rank_runs_next_to_its_port(tmp_path, monkeypatch, selector, told, cpu):
    files = {"node/has_memory": "0-1", "node/online": "0-1"}
    files |= {"node/node0/cpulist": "0-2", "node/node1/cpulist": "3-5"}
    files = {f"devices/system/{name}": text for name, text in files.items()}
    ports = {"mlx5_0": ("4: ACTIVE", 25), "mlx5_1": ("1: DOWN", 400), "mlx5_2": ("4: ACTIVE", 200)}
    for name, (state, rate) in ports.items():
        files[f"class/infiniband/{name}/ports/1/state"] = state
        files[f"class/infiniband/{name}/ports/1/rate"] = f"{rate} Gb/sec (4X)"
    files["class/net/eth0/speed"] = "400000"
    files |= {f"bus/pci/devices/0000:0{node}:00.0/numa_node": str(node) for node in (0, 1)}
    for name, text in files.items():
        (path := tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    for adapter in tmp_path.glob("sys/class/*/*"):
        node = int(adapter.name != "mlx5_2")
        (adapter / "device").symlink_to(tmp_path / f"sys/bus/pci/devices/0000:0{node}:00.0")
    monkeypatch.setenv("UCX_NET_DEVICES", told)
    assert rank_cpu(selector, None, Topology(tmp_path, frozenset(range(6)))) == [cpu]


@pytest.mark.parametrize(
    ("keys", "said"), [({"size": "2GiB"}, "under 2 GiB"), ({"partners": 1}, "2 or more")]
)
def test_bad_keys_are_refused(keys, said):
    with pytest.raises(ValidationError, match=said):
        Network(**keys)


def test_one_host_is_no_network():
    (outcome,) = harness.run(Network(), harness.RunOptions(time.monotonic())).outcomes
    assert (outcome.status, outcome.pairs) == ("failed", [])
    assert "needs two nodes" in outcome.reason


def on_real_ranks(kind, ranks, gpu=None, **keys):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    env = {"PYTHONPATH": path, "OMPI_MCA_mpi_yield_when_idle": "1"}
    settings = Network(duration="5ms", warmup=0, **keys)
    with ExitStack() as stack:
        start = partial(group.started, partial(kind, settings, gpu), ranks, env=env)
        (load := Tournament(settings, start, stack)).run(1)
    return load.first


@pytest.mark.parametrize(("size", "metric"), [(8, "latency"), (100_003, "bandwidth")])
def test_a_wrong_payload_fails_only_its_own_pair(size, metric):
    pairs = on_real_ranks(CorruptingRank, 3, size=size)
    wrong = pairs.pop((1, 2))
    assert (wrong.status, wrong.reason) == ("wrong_payload", f"3 of {size} bytes arrived wrong")
    assert getattr(wrong, metric) is None
    assert [(x.status, getattr(x, metric) > 0) for x in pairs.values()] == [("ok", True)] * 5


@pytest.mark.both_vendors
def test_a_message_in_gpu_memory_is_written_and_read_whole(cuda):
    sent = np.arange(1001).astype(np.uint8)
    with ExitStack() as stack:
        (buffer := GpuBuffer(len(sent), 1, stack)).write(sent)
        assert buffer.read().tolist() == sent.tolist()


@pytest.mark.parametrize(
    ("vendor", "queries", "aware"),
    [
        ("NVIDIA", {"MPIX_Query_cuda_support": 1}, True),
        ("NVIDIA", {"MPIX_Query_cuda_support": 0, "MPIX_Query_rocm_support": 1}, False),
        ("AMD", {"MPIX_Query_cuda_support": 0, "MPIX_Query_hip_support": 1}, True),
        ("AMD", {}, False),
    ],
)
def test_gpu_memory_needs_an_mpi_that_reports_support(monkeypatch, vendor, queries, aware):
    library = SimpleNamespace(**{name: partial(int, value) for name, value in queries.items()})
    monkeypatch.setattr(mpi, "_library", lambda: library)
    monkeypatch.setattr(mpi, "library_name", lambda: "Open MPI v5")
    monkeypatch.setenv("MPICH_GPU_SUPPORT_ENABLED", "1")  # it counts only on a Cray
    with nullcontext() if aware else pytest.raises(Unavailable, match="load a GPU-aware MPI"):
        mpi.require_gpu_support(vendor)


@pytest.mark.gpu
def test_gpu_memory_is_measured_or_else_refused():
    try:
        found = {pair.status for pair in on_real_ranks(Rank, 2, gpu=0, device="gpu:0").values()}
    except Unavailable as error:
        found = {str(error).rpartition("; ")[2]}
    assert found in ({"ok"}, {"load a GPU-aware MPI, or use `device: cpu`"})
