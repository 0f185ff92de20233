"""The numbers, against the stand-in's known rates, and the faults that must not pass."""

import ctypes
import math
import os
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
from fakes.cuda import HOP_S, RATES
from hypothesis import given
from hypothesis import strategies as st
from support.running import figure, ok, run

from heatsoak.devices import context, native
from heatsoak.devices.cpu import team
from heatsoak.devices.cuda import nvml as links
from heatsoak.devices.interface import LinkState
from heatsoak.devices.script import Script, side_by_side
from heatsoak.errors import HeatsoakError
from heatsoak.host import numa
from heatsoak.host.cpus import Topology
from heatsoak.measure import stepping
from heatsoak.plan.planner import local_tasks
from heatsoak.workloads.transfer import buffers, cpu
from heatsoak.workloads.transfer.endpoints import Layout
from heatsoak.workloads.transfer.model import Transfer

ONE = {"dst": "gpu:0", "size": "64KiB"}
PEERS = {"src": "gpu:0", "dst": "gpu:1", "size": "64KiB"}
MANAGED = {"src": "managed", "dst": "managed-gpu:0", "size": "64KiB"}
HOST = {"src": "pageable", "dst": "pageable"}


@pytest.mark.parametrize(
    ("keys", "rate", "timer"),
    [
        (ONE, RATES["up"], "gated"),
        (ONE | {"src": "pageable"}, RATES["up"], "events"),
        (ONE | {"prepare": "flush"}, RATES["up"], "gated"),
        (ONE | {"chunk": 1024, "stride": 4096}, RATES["up"], "gated"),
        (ONE | {"duplex": True}, 2 * RATES["down"], "gated"),
        (ONE | {"duplex": True, "timer": "events"}, 2 * RATES["down"], "events"),
        (ONE | {"duplex": True, "scored": "first"}, RATES["up"], "gated"),
        (ONE | {"shape": "one-to-all"}, 3 * RATES["up"], "gated"),
        (PEERS, RATES["peer"], "gated"),
        (PEERS | {"duplex": True}, 2 * RATES["peer"], "gated"),
        (PEERS | {"peer_access": False}, RATES["staged"], "events"),
        (PEERS | {"method": "pack"}, 1 / (2 / RATES["local"] + 1 / RATES["peer"]), "gated"),
        # Only if the pages go back before every step is the rate the link's.
        (MANAGED | {"method": "prefetch"}, RATES["up"], "events"),
        (MANAGED | {"method": "demand"}, RATES["up"], "events"),
        (MANAGED | {"method": "prefetch", "duplex": True}, 2 * RATES["down"], "events"),
    ],
)
@pytest.mark.both_vendors
def test_bandwidth_is_the_payload_over_the_span_of_the_scored_legs(cuda, keys, rate, timer):
    if rate == RATES["staged"] and cuda.PREFIX == "hip":
        pytest.skip("HIP cannot be made to copy through the host")
    (outcome,) = ok(**keys)
    assert figure(outcome) == pytest.approx(rate, rel=1e-4)
    assert outcome.columns["timer"] == timer


@pytest.mark.both_vendors
def test_latency_is_per_hop_and_the_main_figure(cuda):
    (outcome,) = ok(**ONE, method="chase")
    assert (outcome.figures[0].metric, outcome.figures[0].value) == (
        "latency",
        pytest.approx(HOP_S),
    )


def test_a_steady_figure_stops_early_and_says_why(cuda):
    assert ok(**ONE, duration="1h")[0].details["stop"] == "converged"
    assert ok(**ONE, precision=0)[0].details["stop"] == "duration"


@pytest.mark.parametrize("size", ["16MiB", "128MiB", "1GiB"])
@pytest.mark.parametrize("origin_s", [0, 0.05, 0.1, 0.15, 0.2, 0.25])
def test_a_wandering_link_gives_its_mean_and_not_the_moments_rate(monkeypatch, size, origin_s):
    transfer, clock = Transfer(size=size), [origin_s]

    def step(count):
        start = clock[0]
        for _ in range(count):
            clock[0] += transfer.size / (48e9 + 4e9 * math.cos(math.tau * clock[0] / 0.28))
        return clock[0] - start

    monkeypatch.setattr(stepping, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    stepper = stepping.Stepper(SimpleNamespace(run=step), transfer.pace(), 0, bool, lambda *_: None)
    stepper.calibrate()
    batches, _ = stepper.measure("measure")
    rate = transfer.size * sum(batches.steps) / sum(batches.elapsed_s)
    assert rate == pytest.approx(48e9, rel=0.015)


def test_managed_pages_are_sent_to_their_numa_node_by_name():
    places = [(False, 1, 2), (False, 0, 1), (True, 2, 2)]
    # CUmemLocation's type and id: a NUMA node, the host, and a device.
    found = [divmod(context.location(*place), 2**32)[::-1] for place in places]
    assert found == [(3, 1), (2, 0), (1, 2)]


def test_peer_access_lasts_for_one_route_whatever_it_was_before(cuda):
    cuda.enabled |= {(0, 1), (1, 0)}
    rates = [figure(ok(**PEERS, peer_access=on)[0]) for on in (False, True)]
    assert rates == pytest.approx([RATES["staged"], RATES["peer"]], rel=1e-4)
    assert not cuda.enabled


@pytest.mark.parametrize("keys", [ONE, PEERS, {"src": "gpu:0", "dst": "pageable", "size": 1001}])
@pytest.mark.both_vendors
def test_a_copy_that_is_one_byte_short_fails_even_in_a_reused_buffer(cuda, keys):
    ok(**keys)
    cuda.drop_bytes = 1
    (outcome,) = run(**keys)
    assert (outcome.status, outcome.wrong_values, outcome.figures) == ("failed", 1, [])
    buffers.release()
    assert not cuda.blocks


@pytest.mark.parametrize(
    "keys",
    [
        ONE,
        ONE | {"method": "zero-copy"},
        ONE | {"method": "chase"},
        PEERS | {"method": "zero-copy"},
        MANAGED | {"method": "demand"},
    ],
)
@pytest.mark.both_vendors
def test_a_step_that_does_nothing_fails(cuda, monkeypatch, keys):
    monkeypatch.setattr(Script, "play", lambda script, steps: (steps * 1e-3, steps))
    assert [outcome.status for outcome in run(**keys)] == ["failed"]


@pytest.mark.both_vendors
def test_calls_that_block_behind_the_gate_get_another_timer_or_an_error(cuda):
    cuda.blocks_when_gated = True
    assert ok(**PEERS)[0].columns["timer"] == "events"
    assert "use timer: events" in run(**PEERS, timer="gated")[0].reason


@pytest.mark.parametrize(
    ("host", "keys", "reason"),
    [
        ({"gpus": 1}, {"src": "gpu", "dst": "gpu"}, "needs a second GPU"),
        ({"gpus": 1}, PEERS, "there is no gpu:1"),
        ({"peers": False}, PEERS, "has no peer access to gpu:"),
        ({}, ONE | {"numa": 77}, "no NUMA node 77"),
        ({"memory_bytes": 2**15}, ONE, "needs 64 KiB of GPU memory"),
        ({}, ONE | {"size": "1PiB"}, "needs 1 PiB of host memory"),
    ],
)
def test_what_the_host_lacks_is_the_reason(cuda, host, keys, reason):
    vars(cuda).update(host)
    (outcome,) = run(**keys)
    assert outcome.status == "failed"
    assert reason in outcome.reason


@pytest.mark.parametrize(
    "keys",
    [
        MANAGED | {"method": "prefetch", "duplex": True},
        {"workload": "calls", "call": "malloc-managed", "dst": "gpu:0", "size": "128KiB"},
    ],
)
def test_managed_memory_beyond_the_gpus_is_refused_before_any_is_allocated(cuda, keys):
    cuda.memory_bytes = 100_000
    assert "needs 128 KiB of GPU memory" in run(**keys)[0].reason
    assert "cuMemAllocManaged" not in cuda.log


def test_a_sweep_allocates_once_and_frees_the_one_before(cuda):
    entry = {"workload": "transfer", "src": ["registered", "pinned"], "dst": "gpu:0"}
    for task in local_tasks({"up": entry | {"size": "8KiB..128KiB", "duration": "2ms"}}):
        ok(**task.point.workload)
    assert Counter(cuda.log)["cuMemHostRegister_v2"] == 1
    assert Counter(cuda.log)["cuMemHostAlloc"] <= 3  # the buffer, and the gate's flags per sweep
    assert sorted(x.kind for x in cuda.blocks.values() if x.size > 8192) == ["gpu", "pinned"]


def test_a_sweep_from_one_byte_reserves_no_more_than_its_largest_size(cuda):
    ok(dst="gpu:0", size=1, reserve="64KiB")
    assert max(block.size for block in cuda.blocks.values()) == 2**16


def test_the_largest_size_of_a_sweep_changes_no_points_id_and_need_not_fit():
    ids = [
        local_tasks({"x": {"workload": "transfer", **HOST, "size": sizes}})[0].point.id
        for sizes in ([4096], [4096, "1PiB"])
    ]
    assert ids[0] == ids[1]
    ok(**HOST, size=4096, reserve="1PiB")


@pytest.mark.parametrize("keys", [{}, {"threads": "all"}, {"prepare": "flush"}, {"size": 3}])
def test_memcpy_needs_no_gpu(keys):
    (outcome,) = ok(**HOST | {"size": 100_001} | keys)
    assert outcome.device_id == "cpu"
    assert figure(outcome) * figure(outcome, "time") == pytest.approx(keys.get("size", 100_001))
    buffers.release()


def test_pages_on_another_node_than_was_asked_for_fail_the_run(monkeypatch):
    monkeypatch.setattr(numa, "pages", lambda *_: Counter({7: 3, 0: 1}))
    assert "are 75% on node 7, 25% on node 0" in run(**HOST, size=4096, numa=0)[0].reason
    monkeypatch.setattr(numa, "pages", lambda *_: Counter())
    assert ok(**HOST, size=4096)[0].details["src_pages"].startswith("unknown")


@pytest.fixture
def grace(cuda, monkeypatch):
    """The kernel finds a GPU's pages too, on node 7."""

    def pages(address, size):
        return Counter({0 if cuda._block(address).place == "host" else 7: 1})

    monkeypatch.setattr(numa, "pages", pages)
    monkeypatch.setattr(numa, "of_gpu_memory", lambda topology: {7})


def test_managed_pages_may_follow_the_gpu_that_writes_them(grace):
    (outcome,) = ok(src="gpu:0", dst="managed:0", method="zero-copy", size=4096)
    assert outcome.details["dst_pages"] == "100% on node 0"


def test_pages_that_stay_on_the_gpu_are_no_transfer_to_the_host(grace):
    (outcome,) = run(src="managed-gpu:0", dst="managed", method="demand", size=4096)
    assert outcome.status == "failed"
    assert "are 100% on node 7" in outcome.reason


def test_the_kernel_reports_touched_pages_only():
    pages = team.untouched((2**23,), "fp64").view(np.uint8)
    with numa.bound(node := numa.nodes(Topology())[0]) as bound:
        if not bound:
            pytest.skip("this host forbids memory policies")
        pages[: 2**25] = 1
    found = numa.pages(pages.ctypes.data, pages.size)
    assert set(found) == {node}
    assert 120 < found[node] < 150


@given(
    chunk=st.integers(1, 5),
    gap=st.integers(0, 3),
    rows=st.integers(1, 4),
    spare=st.integers(0, 2),
    planes=st.integers(1, 3),
    threads=st.integers(1, 4),
)
def test_the_pattern_covers_exactly_the_layouts_words(chunk, gap, rows, spare, planes, threads):
    layout = Layout.of(4 * chunk * rows * planes, 4 * chunk, 4 * (chunk + gap), rows, rows + spare)
    memory = np.zeros((planes, rows + spare, chunk + gap), np.uint32)
    native.make(cpu.walk(memory.ctypes.data, layout, 12345, threads))
    assert memory.nbytes == layout.span
    assert np.count_nonzero(memory[:, :rows, :chunk]) == np.count_nonzero(memory) == layout.size / 4


def test_the_player_times_only_the_timed_part_and_stops_at_a_failure():
    start = time.monotonic()
    elapsed_s, _ = Script([native.libc("usleep", 30_000)], [native.libc("usleep", 2000)]).play(2)
    assert 0.004 <= elapsed_s <= time.monotonic() - start - 0.06
    flag = native.words(0)
    failing = native.libc("posix_memalign", native.words(0), 3, 8, status=True)
    with pytest.raises(HeatsoakError, match=f"posix_memalign failed: {os.strerror(22)}"):
        Script((), [failing], [native.libc("memset", flag, 1, ctypes.sizeof(flag))]).play(3)
    assert flag[0] == 0


def test_threads_that_take_turns_at_being_slow_make_every_step_slow():
    def alternating(*sleeps_us):
        sleeps = native.words(*sleeps_us, 0)
        first, second, spare = (ctypes.addressof(sleeps) + 8 * n for n in range(3))
        swap = [(spare, first), (first, second), (second, spare)]
        sleep = native.libc("usleep", sleeps, indirect=True)
        return Script((), [sleep], [native.libc("memcpy", *each, 8) for each in swap])

    cpus = [min(os.sched_getaffinity(0))] * 2
    with side_by_side([alternating(20_000, 0), alternating(0, 20_000)], cpus) as play:
        assert play(6) > 0.09


@pytest.fixture
def nvml(monkeypatch):
    """PCIe 4 x8 in a slot for 5 x16. Fill in NVML's fields for other links."""
    fields = {}

    def values(gpu, asked):
        value = fields.get(asked[0][0])
        return [SimpleNamespace(nvmlReturn=3 * (value is None), value=SimpleNamespace(uiVal=value))]

    monkeypatch.setattr(links.nvml, "nvmlInit", lambda: None)
    for name, function in {
        "HandleByPciBusId": lambda address: address,
        "HandleByUUID": lambda uuid: uuid,
        "ComputeRunningProcesses": lambda gpu: [],
        "CurrPcieLinkGeneration": lambda gpu: 4,
        "CurrPcieLinkWidth": lambda gpu: 8,
        "MaxPcieLinkGeneration": lambda gpu: 5,
        "MaxPcieLinkWidth": lambda gpu: 16,
        "FieldValues": values,
        "PciInfo": lambda gpu: SimpleNamespace(busId=gpu),
        "NvLinkState": lambda gpu, link: link != 0,
        "NvLinkRemoteDeviceType": lambda gpu, link: pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH,
    }.items():
        monkeypatch.setattr(links.nvml, f"nvmlDeviceGet{name}", function)
    return fields


def test_a_rate_above_the_links_has_no_share_of_it(cuda, nvml):
    share = ok(**ONE)[0].figures[-1]
    assert (share.metric, share.value) == ("link_share", None)
    assert "faster than PCIe 4 x8" in share.note


def test_the_share_of_the_link_counts_each_direction(cuda, nvml, monkeypatch):
    monkeypatch.setitem(RATES, "down", 10e9)
    (outcome,) = ok(**ONE, duplex=True)
    assert (outcome.details["link"], outcome.details["link_max"]) == ("PCIe 4 x8", "PCIe 5 x16")
    assert figure(outcome, "link_share") == pytest.approx(RATES["down"] / 15.754e9, rel=1e-3)


def test_nvlink_and_c2c_replace_pcie_only_where_they_carry_the_bytes(cuda, nvml):
    pair, one = ["0000:c0:00.0", "0000:c1:00.0"], ["0000:c0:00.0"]
    nvml |= {pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT: 5, pynvml.NVML_FI_DEV_NVLINK_GET_SPEED: 25_000}
    assert links.link(pair, True) == LinkState("NVLink x4", 100e9)
    assert links.link(pair, False).name == links.link(one, True).name
    assert "link" not in ok(src="gpu:0", dst="same", size=4096)[0].details
    nvml |= {pynvml.NVML_FI_DEV_C2C_LINK_COUNT: 10, pynvml.NVML_FI_DEV_C2C_LINK_GET_MAX_BW: 44_712}
    assert links.link(one, True).rate == pytest.approx(447.12e9)
    assert links.link(pair, False).name == "NVLink-C2C x10"


def test_pages_far_from_the_gpu_give_no_rate_under_the_name_near(cuda, monkeypatch):
    monkeypatch.setattr(numa, "pages", lambda *_: Counter({7: 1}))
    (outcome,) = run(src="pinned", dst="gpu:0", size=4096)
    assert (outcome.status, outcome.figures, outcome.at_fault) == ("failed", [], False)
    assert "are 100% on node 7" in outcome.reason
    (managed,) = ok(src="managed", dst="managed-gpu:0", method="prefetch", size=4096)
    assert "are 100% on node 7" in managed.warnings[0]
