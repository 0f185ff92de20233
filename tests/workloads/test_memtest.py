"""The memory test. Faults are planted in the host's memory, the stand-in's and a real GPU's."""

import ctypes
import gc
import mmap
import os
import subprocess
import sys
import weakref
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support.hosts import tree, two_sockets
from support.running import figure, ok, run
from support.synthetic import simple

from heatsoak import workloads
from heatsoak.devices import context, gpus
from heatsoak.devices.cuda import nvml
from heatsoak.devices.native import words
from heatsoak.errors import HeatsoakError, WrongResult
from heatsoak.host import ecc, memory, numa
from heatsoak.host.cpus import Topology
from heatsoak.report.sections.memtest import describe
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Outcome
from heatsoak.tables.gather import gather
from heatsoak.workloads.memtest import cpu, load, nodes, patterns
from heatsoak.workloads.memtest.faults import MOST_LOGGED
from heatsoak.workloads.memtest.model import Memtest
from heatsoak.workloads.memtest.patterns import NAMES, ROUND

MIB, GIB, ONES = 2**20, 2**30, 2**64 - 1
QUICK = {"memory": "1MiB", "warmup": 0, "retention": 0, "threads": 1}


def map_twice(address, size):
    """Make the two halves of a range of the host's addresses one piece of memory."""
    libc, file, fixed = ctypes.CDLL(None), os.memfd_create("twice"), 0x10
    libc.mmap.restype = ctypes.c_long
    os.ftruncate(file, size // 2)
    for start in (address, address + size // 2):
        values = (start, size // 2, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | fixed)
        assert libc.mmap(*map(ctypes.c_long, (*values, file, 0))) == start
    os.close(file)


def map_twice_on_gpu(gpu, size, stack):
    here, pinned, read_write = context.location(True, gpu.ordinal, 1), 1, 3
    handle = gpu.get("cuMemCreate", size // 2, words(pinned, here, 0, 0), 0)
    stack.callback(gpu.call("cuMemRelease", handle))
    address = gpu.get("cuMemAddressReserve", size, 0, 0, 0)
    stack.callback(gpu.call("cuMemAddressFree", address, size))
    for start in (address, address + size // 2):
        gpu.call("cuMemMap", start, size // 2, 0, handle, 0)()
        stack.callback(gpu.call("cuMemUnmap", start, size // 2))
    gpu.call("cuMemSetAccess", address, size, words(here, read_write), 1)()
    return address


class Host:
    size = MIB

    def __init__(self, stack, monkeypatch):
        self.stack, self.monkeypatch = stack, monkeypatch
        self.node = node = numa.nodes(Topology())[0]
        self.cpus, self.place = tuple(Topology().numa_nodes[node][:2]), f"NUMA node {node}"

    def open(self):
        model = Memtest(memory=self.size, retention=0)
        return model.on_cpu(self.cpus, Topology(), self.stack, self.node)

    def read(self, test, address):
        return ctypes.c_uint64.from_address(address).value

    def write(self, test, address, value):
        ctypes.c_uint64.from_address(address).value = value

    def alias(self):
        pages = cpu.untouched((self.size // 8,), "fp64")
        map_twice(pages.ctypes.data, self.size)
        self.monkeypatch.setattr(cpu, "untouched", lambda *_: pages)


class CachedHost(Host):
    """As with memory that is far larger than the caches."""

    def open(self):
        self.monkeypatch.setattr(Topology, "cache_bytes", lambda *_: {1: 1024})
        return super().open()


class Gpu:
    size = 512 * MIB

    def __init__(self, stack, monkeypatch):
        self.stack, self.monkeypatch, self.gpu = stack, monkeypatch, gpus.visible()[0]
        self.place = self.gpu.uuid

    def open(self):
        return Memtest(device="gpu", memory=self.size, retention=0).on_gpu(self.gpu, self.stack)

    def read(self, test, address):
        return int(test.stream.read(address)[0])

    def write(self, test, address, value):
        test.stream.write(address, np.array([value], "u8"))

    def aliased(self, gpu):
        return map_twice_on_gpu(gpu, self.size, self.stack)

    def alias(self):
        gpu = context.of(self.gpu.ordinal)
        address, allocate = self.aliased(gpu), gpu.allocate
        self.monkeypatch.setattr(
            gpu, "allocate", lambda size, *x: address if size == self.size else allocate(size, *x)
        )


class StandIn(Gpu):
    size = MIB

    def aliased(self, gpu):
        map_twice(address := gpu.allocate(self.size, self.stack), self.size)
        return address


@pytest.fixture(params=[Host, CachedHost, StandIn, pytest.param(Gpu, marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param is StandIn:
        request.getfixturevalue("cuda")
    with ExitStack() as stack:
        yield request.param(stack, monkeypatch)


def failure(action):
    with pytest.raises(WrongResult) as caught:
        action()
    return caught.value


def described(test):
    test.describe(outcome := Outcome("cpu"))
    return outcome


def reported(folder, outcomes):
    Campaign(folder).add(simple(workload="memtest", outcomes=outcomes))
    return describe(next(gather(Campaign(folder)).experiments()))


def test_sound_memory_passes_many_rounds(device):
    test = device.open()
    for steps in (1, ROUND - 1, ROUND, 600):
        assert test.run(steps) > 0
    test.verify()
    assert described(test).details["passes"] == 2 * ROUND + 600 + 3
    assert test.work == {"bandwidth": 2 * device.size}


def test_the_kernels_write_each_pattern_as_it_is_defined(device, monkeypatch):
    sequence = patterns.rounds(2, np.random.default_rng(1))
    monkeypatch.setattr(patterns, "rounds", lambda *_: sequence)
    test = device.open()
    offsets = [*range(0, 400, 8), device.size // 2 + 4104, device.size - 8]
    for pattern in sequence[:ROUND]:
        found = [device.read(test, test.address + at) for at in offsets]
        assert found == [patterns.word(pattern, test.address + at) for at in offsets]
        test.run(1)


@pytest.mark.parametrize("name", dict.fromkeys(NAMES[:ROUND]))
def test_a_flip_is_located_in_each_pattern(device, name):
    test, random = device.open(), np.random.default_rng(NAMES.index(name))
    test.run(ROUND + ROUND - 1 - NAMES[:ROUND][::-1].index(name))
    address = test.address + 8 * int(random.integers(device.size // 8))
    right = device.read(test, address)
    device.write(test, address, wrong := right ^ 1 << int(random.integers(64)))
    error = failure(lambda: test.run(3))
    (fault,) = error.faults
    assert (error.count, fault.address, fault.place) == (1, address, device.place)
    assert (fault.expected, fault.found, fault.second_read) == (right, wrong, wrong)
    assert fault.pattern == name


@pytest.mark.parametrize(("level", "offset"), [(0, 0), (1, -8)])
def test_a_stuck_bit_is_located_in_the_first_word_and_the_last(device, level, offset):
    test, bit = device.open(), 1 << 37
    address = test.address + offset % device.size

    def stick():
        for _ in range(2):
            device.write(test, address, device.read(test, address) & ~bit | bit * level)
            test.run(1)

    (fault,) = failure(stick).faults
    assert (fault.address, fault.expected ^ fault.found) == (address, bit)
    assert fault.found & bit == bit * level


def test_an_aliased_address_is_located_with_its_twin(device):
    device.alias()
    test = device.open()
    error = failure(lambda: test.run(1))
    assert error.count >= device.size // 16
    assert MOST_LOGGED <= len(error.faults) <= 2 * MOST_LOGGED
    for fault in error.faults:
        twin = test.address + (fault.address - test.address + device.size // 2) % device.size
        assert (fault.pattern, fault.expected) == ("own address", fault.address), str(fault)
        assert fault.found in (twin, twin ^ ONES), str(fault)


@pytest.mark.parametrize("level", [0, 1])
def test_a_bit_that_fades_to_either_level_is_located(device, monkeypatch, level):
    test = device.open()
    address = test.address + 4096 + 24

    def fade(seconds):
        device.write(test, address, device.read(test, address) & ~1 | level)

    monkeypatch.setattr(load, "time", SimpleNamespace(sleep=fade))
    (fault,) = failure(test.verify).faults
    assert (fault.address, fault.pattern, fault.found & 1) == (address, "retention", level)


@pytest.mark.both_vendors
def test_a_downward_pass_meets_the_last_word_first(cuda, monkeypatch):
    for kind in (Host, StandIn):
        with ExitStack() as stack:
            device = kind(stack, monkeypatch)
            device.cpus = Host(stack, monkeypatch).cpus[:1]
            test = device.open()
            test.run(NAMES.index("random") + 2)
            ends = [test.address + device.size - 8, test.address]
            for address in ends:
                device.write(test, address, device.read(test, address) ^ 1)
            assert [x.address for x in failure(lambda test=test: test.run(1)).faults] == ends


@pytest.mark.both_vendors
def test_kernels_that_do_nothing_give_no_pass(cuda, monkeypatch):
    monkeypatch.setattr(cuda, "_run", lambda *_: None)
    (outcome,) = run("memtest", device="gpu:0", **QUICK)
    assert (outcome.status, outcome.wrong_values) == ("failed", 1)


@given(st.integers(0, 2**32), st.integers(2**20, 2**44))
def test_the_patterns_are_what_their_names_say(seed, index):
    both, address = patterns.rounds(2, np.random.default_rng(seed)), 8 * index

    def values(name, at=address, number=0):
        chosen = both[number * ROUND :][:ROUND]
        return [patterns.word(x, at) for x in chosen if NAMES[x["number"]] == name]

    assert values("own address") + values("inverted address") == [address, address ^ ONES]
    assert values("solid zeros") + values("solid ones") == [0, ONES]
    walk = sorted(0x0101010101010101 << shift for shift in range(8))
    assert (
        sorted(values("walking ones")) == sorted(x ^ ONES for x in values("walking zeros")) == walk
    )
    first, *later = values("random")
    assert later == [first ^ ONES, first, first ^ ONES, first]
    others = [values("random", address + step)[0] for step in (8, 320, GIB)]
    assert len({first, *others, values("random", number=1)[0]}) == 5
    modulo = values("modulo")
    alone = modulo.pop(index % 20)
    assert modulo == [alone ^ ONES] * 19


@pytest.mark.parametrize("where", ["cpu", "gpu"])
def test_the_shortest_run_makes_a_whole_round_and_says_what_it_covered(cuda, where):
    outcomes = ok("memtest", device=where, **QUICK | {"duration": "1us", "retention": "20ms"})
    total = cuda.memory_bytes if where == "gpu" else nodes.total_bytes(Topology())
    assert len(outcomes) == (cuda.gpus if where == "gpu" else 1)
    for each in outcomes:
        assert each.details["passes"] >= ROUND + 3
        assert (each.details["memory_bytes"], each.details["memory_share"]) == (MIB, MIB / total)
        assert figure(each) == pytest.approx(2 * MIB / figure(each, "time"))
        assert figure(each, "time") < 0.02
    assert "cuMemAllocManaged" not in cuda.log
    assert not cuda.blocks


def test_a_fault_fails_its_gpu_alone_and_is_told_beside_the_counters(cuda, monkeypatch, tmp_path):
    counts, sweep, planted = {}, cuda._run, []

    def flip_once(name, blocks, threads, values):
        sweep(name, blocks, threads, values)
        if cuda.gpu == 1 and name == "write_pattern":
            address = next(at for at, x in [*cuda.blocks.items()] if (x.place, x.size) == (1, MIB))
            ctypes.c_uint8.from_address(address + 8).value ^= 1
            planted.append(address + 8)
            counts[gpus.visible()[1].uuid] = ecc.EccErrors(7, 1)

    monkeypatch.setattr(cuda, "_run", flip_once)
    monkeypatch.setattr(nvml, "ecc_errors", lambda uuid: counts.get(uuid, ecc.EccErrors(5, 0)))
    outcomes = run("memtest", device="gpu", **QUICK)
    assert [(x.status, x.wrong_values) for x in outcomes] == [("ok", 0), ("failed", 1), ("ok", 0)]
    (at,), faulty = planted, outcomes[1]
    assert faulty.reason.endswith(
        f"at {at:#x}, expected {at:#018x}, found {at + 1:#018x}, second read {at + 1:#018x} "
        f"(own address, {faulty.device_id}); ECC counted 2 corrected and 1 uncorrected errors"
    )
    section = reported(tmp_path, outcomes)
    (row,) = section.tables[0].rows.itertuples()
    assert (row.place, row.address, row.new_corrected_errors) == (faulty.device_id, hex(at), 2)
    assert len(section.findings) == 1


def test_the_report_adds_up_what_a_hosts_nodes_covered(tmp_path):
    details = {"memory_share": 0.4, "new_corrected_errors": None, "new_uncorrected_errors": None}
    outcomes = [Outcome("cpu", "cpu", columns={"numa": n}, details=details) for n in range(2)]
    section = reported(tmp_path, outcomes)
    assert "covered 80.0% of" in section.sentences[0]
    assert not section.findings + section.tables


def test_errors_that_edac_corrected_meanwhile_are_told(tmp_path, monkeypatch):
    def count(corrected):
        files = {"mc0/ce_count": 3, "mc1/ce_count": corrected, "mc0/ue_count": 0, "mc1/ue_count": 1}
        tree(tmp_path / "sys/devices/system/edac/mc", files)

    assert ecc.of_host(tmp_path) is None
    count(1)
    of_host = ecc.of_host
    monkeypatch.setattr(ecc, "of_host", lambda _: of_host(tmp_path))
    with ExitStack() as stack:
        test = Host(stack, monkeypatch).open()
        assert not described(test).warnings
        count(5)
        assert described(test).warnings == ["ECC counted 4 corrected and 0 uncorrected errors"]


def test_pages_on_another_node_give_no_rate(monkeypatch):
    monkeypatch.setattr(numa, "pages", lambda *_: Counter({0: 100, 1: 100}))
    (outcome,) = run("memtest", **QUICK)
    assert (outcome.status, outcome.figures) == ("not_measured", [])


def test_a_run_gives_its_memory_back_for_the_next(monkeypatch):
    held, untouched = [], cpu.untouched

    def watched(*arguments):
        held.append(weakref.ref(pages := untouched(*arguments)))
        return pages

    monkeypatch.setattr(cpu, "untouched", watched)
    gc.disable()
    try:
        ok("memtest", **QUICK)
        assert [each() for each in held] == [None]
    finally:
        gc.enable()


@pytest.fixture
def sockets(tmp_path, monkeypatch):
    """With 30 and 10 GiB free on the nodes that have CPUs, and 100 on the one that has none."""
    free = {
        f"node{n}/meminfo": f"Node {n} MemFree: {gib * 2**20} kB"
        for n, gib in enumerate([30, 10, 100])
    }
    tree(tmp_path / "sys/devices/system/node", free)
    monkeypatch.setattr(memory, "available_bytes", lambda: 140 * GIB)
    return two_sockets(tmp_path)


def test_each_node_is_a_lane_of_its_own_cpus_or_the_nearest(sockets):
    (lanes,) = Memtest().rounds(sockets)
    assert [(x.columns["numa"], x.cpus) for x in lanes] == [(0, (0,)), (1, (2, 3)), (2, (1,))]
    parts = nodes.divide(lambda _: 14 * GIB, (0, 1, 2, 3), sockets)
    assert [x.size_bytes for x in parts] == [3 * GIB, GIB, 10 * GIB]
    assert nodes.divide(lambda _: GIB, (2, 3), sockets) == [(1, (2, 3), GIB)]


def test_a_gpus_memory_is_no_node_to_test(sockets):
    tree(sockets.root, {"proc/driver/nvidia/gpus/0009:01:00.0/numa_status": "Node: 2"})
    parts = nodes.divide(lambda _: GIB, (0, 1, 2, 3), sockets)
    assert [(x.node, x.cpus) for x in parts] == [(0, (0, 1)), (1, (2, 3))]


@pytest.mark.parametrize(
    ("machine", "cache", "doubted"),
    [("aarch64", MIB, True), ("aarch64", 1024, False), ("x86_64", MIB, False)],
)
def test_a_size_that_may_stay_in_the_caches_is_no_pass(monkeypatch, machine, cache, doubted):
    monkeypatch.setattr(cpu, "platform", SimpleNamespace(machine=lambda: machine))
    monkeypatch.setattr(Topology, "cache_bytes", lambda *_: {3: cache})
    with ExitStack() as stack:
        assert ("no_pass" in described(Host(stack, monkeypatch).open()).details) == doubted


@pytest.mark.parametrize("limit", [GIB, 16 * GIB, 140 * GIB])
def test_all_nodes_together_stay_within_the_jobs_limit(sockets, monkeypatch, limit):
    monkeypatch.setattr(memory, "available_bytes", lambda: limit)
    parts = nodes.divide(lambda free: free, (0, 1, 2, 3), sockets)
    assert 0.98 * limit - GIB / 2 < sum(x.size_bytes for x in parts) < limit - GIB / 4
    with pytest.raises(HeatsoakError, match="of host memory, and only"):
        Memtest(memory=limit).rounds(sockets)


@pytest.mark.both_vendors
def test_a_gpus_share_is_of_its_free_memory_and_must_outgrow_its_cache(cuda):
    cuda.memory_bytes = 4 * MIB
    (half,) = ok("memtest", device="gpu:0", **QUICK | {"memory": "50%"})
    assert 0.47 < half.details["memory_share"] <= 0.5
    for size, cause in (("1%", "cache, not its memory"), ("5MiB", "of GPU memory, and only")):
        (refused,) = run("memtest", device="gpu:0", **QUICK | {"memory": size})
        assert (refused.status, refused.wrong_values) == ("failed", 0)
        assert cause in refused.reason


@pytest.mark.parametrize(
    ("text", "normal"),
    [("90%", "90%"), (0.9, "90%"), (" 12.5 %", "12.5%"), ("2GiB", 2 * GIB), ("1e9", 10**9)],
)
def test_memory_is_a_share_or_a_size(text, normal):
    model = Memtest(memory=text)
    assert model.memory == normal
    assert workloads.thaw(workloads.freeze(model)) == model


@pytest.mark.parametrize("text", [0, 1, 90, "0%", "100%", "-5%", "-2GiB", "2GiB%", "all", "4KiB"])
def test_any_other_memory_is_refused(text):
    with pytest.raises(ValidationError, match=r"90%|95%"):
        Memtest(memory=text)


@pytest.mark.gpu
def test_most_of_a_real_gpu_is_tested():
    (outcome,) = ok("memtest", device="gpu:0", duration=0.5, warmup=0, retention=0)
    assert 0.8 < outcome.details["memory_share"] <= 0.9, outcome.details
    assert outcome.details["passes"] >= ROUND + 3


def test_a_new_kernel_can_use_cached_ones(tmp_path):
    """Each way to store has its own kernel, and both call one that holds inline assembly."""
    code = """if True:
        import sys, numpy as np
        from heatsoak.workloads.memtest import cpu_kernels, faults, patterns
        sequence = patterns.rounds(1, np.random.default_rng(0))
        kernel = cpu_kernels.sweep(sys.argv[1] == "bypass")
        kernel(np.array([0, 1]), 0, 0, sequence, np.zeros(1, faults.LOG))
    """
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for stores in ("bypass", "cached"):
        assert subprocess.call([sys.executable, "-c", code, stores], env=environment) == 0
