import os
import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.known import of, record_of

from heatsoak.errors import HeatsoakError
from heatsoak.sampling import reader as reading
from heatsoak.sampling import recorder as recording
from heatsoak.sampling.recorder import Recorder
from heatsoak.sampling.sensors import nvidia, quantities
from heatsoak.sampling.sensors.base import single
from heatsoak.store.readings import unpack
from heatsoak.tables.energy import energy

A, B = {"uuid": "GPU-aaaa"}, {"uuid": "GPU-bbbb", "slices": ["MIG-1", "MIG-2"]}


def run(recorder, seconds, meanwhile=lambda start: None):
    start = time.monotonic()
    meanwhile(start)
    time.sleep(max(0, start + seconds - time.monotonic()))
    end = time.monotonic()
    return record_of(recorder.cut(start, end), (0, end - start))


def test_every_run_is_bracketed_and_nothing_piles_up():
    with Recorder(0.1, devices=["cpu"]) as recorder:
        long = run(recorder, 0.8)
        sizes = [len(unpack(run(recorder, 0).trace.samples)) for _ in range(200)]
        short = run(recorder, 0)
    span_s, trace = long.phases[0].end, long.trace
    assert trace.ticks + trace.missed_ticks == pytest.approx(span_s / 0.1, abs=2)
    assert 0 < trace.cpu_s < span_s
    assert len(of(trace, "cpu", "memory_used")[1]) >= trace.ticks
    assert np.median(sizes) <= 3 * len(trace.channels)
    for record in (long, short):
        t = of(record.trace, "cpu", "swap_used")[1]["t"]
        assert t[0] < 0 < record.phases[0].end < t[-1]


@pytest.mark.parametrize(
    ("how", "error"), [(signal.SIGKILL, "SIGKILL"), (signal.SIGSTOP, "no answer")]
)
def test_a_dead_sampler_costs_one_run(how, error, monkeypatch):
    with Recorder(0.02, devices=["cpu"]) as recorder:
        start = time.monotonic()
        time.sleep(0.8)
        os.kill(recorder.pid, how)
        with monkeypatch.context() as patch:
            patch.setattr(recording, "ANSWER_S", 0.2)
            assert recorder.latest("memory_used") == {}
        trace = recorder.cut(start, time.monotonic())
        assert error in trace.error
        assert len(of(trace, "cpu", "memory_used")[1]) > 2
        assert not run(recorder, 0).trace.error
        assert recorder.latest("memory_used")["cpu"] > 0


def test_a_baseline_needs_no_tick(tree):
    zone = "sys/class/powercap/intel-rapl:0"
    root = tree({f"{zone}/name": "package-0", f"{zone}/energy_uj": 1})
    with Recorder(60, idle_s=0.05, root=root) as recorder:
        recorder.measure_idle()
        trace = run(recorder, 0).trace
    t = of(replace(trace, samples=trace.idle), "socket:0", "energy")[1]["t"]
    assert len(t) == 2
    assert 0 < t[0] < t[1] - 0.05


def test_nvidia_from_end_to_end(nvml):
    nvml(A, B | {"fail": {"GetUtilizationRates": 3, "GetPcieReplayCounter": 4}})
    with Recorder(0.05, devices=["gpu"], idle_s=0.2) as recorder:
        recorder.measure_idle()
        nvml(A | {"bursts": [[(at := time.monotonic() + 0.1), at + 0.25]], "xids": [79]}, B)
        record = run(recorder, 0.7)
        assert recorder.latest("temperature") == {"GPU-aaaa": 40, "GPU-bbbb": 40}
        assert not len(of(run(recorder, 0).trace, "GPU-aaaa", "xid")[1])
    rows = {row.domain: row for row in energy(record)}
    assert rows["GPU-aaaa"].energy_above_idle == pytest.approx(100, rel=0.03)
    assert (rows["GPU-aaaa"].peak_power, rows["GPU-aaaa"].source) == (500, "NVML sample buffer")
    assert "agrees" in rows["GPU-aaaa"].note
    assert rows["total"].idle_power == pytest.approx(200)
    expected = {"clock": 1.98e9, "power_limit": 700, "memory_temperature": 55, "xid": 79}
    expected |= {"remapped_rows": 3, "ecc_corrected": 2, "pcie_tx": 1024000, "throttle_reasons": 4}
    assert {q: of(record.trace, "GPU-aaaa", q)[1]["value"][-1] for q in expected} == expected
    for quantity, reason in (("utilization", "unsupported"), ("pcie_replays", "forbidden")):
        channel, readings = of(record.trace, "GPU-bbbb", quantity)
        assert channel.reason.startswith(reason)
        assert not len(readings)
    assert recorder.facts["MIG-2"] == {"kind": "gpu", "vendor": "NVIDIA", "parent": "GPU-bbbb"}
    assert recorder.facts["GPU-bbbb"]["pci_address"] == "0000:1b:00.0"


def test_faults_of_gpu_memory_before_and_during_a_job(nvml):
    failed = B | {"remapped": [0, 8, 0, 1]}
    older = {"uuid": "GPU-cccc", "fail": {"GetRemappedRows": 3}, "pages_pending": 1}
    plain = {"uuid": "GPU-dddd", "fail": {"GetRemappedRows": 3, "GetTotalEccErrors": 3}}
    nvml(A, failed, older, plain)
    with Recorder(0.1) as recorder:
        pending = A | {"remapped": [1, 3, 1, 0]}
        trace = run(recorder, 0, lambda _: nvml(pending, failed, older, plain)).trace
    keys = ("remap_pending", "remap_failed", "ecc_uncorrected_at_start")
    assert [[recorder.facts[f"GPU-{name * 4}"][key] for key in keys] for name in "abcd"] == [
        [False, False, 2],
        [False, True, 2],
        [True, None, 2],
        [None, None, None],
    ]
    assert [recorder.facts[name]["kind"] for name in ("cpu", "GPU-aaaa")] == ["cpu", "gpu"]
    assert of(trace, "GPU-aaaa", "remap_pending")[1]["value"].tolist() == [0, 1]
    assert of(trace, "GPU-bbbb", "remap_failed")[1]["value"].tolist() == [1, 1]
    assert of(trace, "GPU-cccc", "remap_pending")[1]["value"].tolist() == [1, 1]


def test_a_gpu_whose_buffer_is_sparse_while_it_is_idle(nvml):
    nvml(A | {"sparse": True})
    with Recorder(0.1, devices=["gpu"], idle_s=0.6) as recorder:
        recorder.measure_idle()
        at = time.monotonic() + 0.5
        nvml(A | {"sparse": True, "bursts": [[at, at + 0.5]]})
        row, _ = energy(run(recorder, 1.1))
    assert (row.idle_power, row.peak_power) == pytest.approx((100, 500))
    assert row.energy_above_idle == pytest.approx(200, abs=row.uncertainty)


def test_the_stated_interval_is_that_of_the_ticks():
    with Recorder(0.001, devices=["cpu"], categories=["memory"]) as recorder:
        record = run(recorder, 0.5)
    trace = record.trace
    assert trace.interval_s == of(trace, "cpu", "memory_used")[0].period_s > 0.001
    due = record.phases[0].end / trace.interval_s
    assert trace.ticks + trace.missed_ticks == pytest.approx(due, abs=2)


def test_a_hold_up_counts_in_each_run_that_it_spans():
    with Recorder(0.1, devices=["cpu"]) as recorder:
        os.kill(recorder.pid, signal.SIGSTOP)
        start = time.monotonic() + 0.1
        time.sleep(0.8)
        os.kill(recorder.pid, signal.SIGCONT)
        trace = recorder.cut(start, start + 0.55)
    assert (trace.ticks, trace.missed_ticks) == (0, 5)


def test_a_counter_is_read_again_if_the_read_was_held_up(monkeypatch):
    clock, delays_s = SimpleNamespace(now=0.0), [0, 0.15, 0]

    def joules():
        clock.now += delays_s.pop(0)
        return 100 * clock.now

    monkeypatch.setattr(reading, "time", SimpleNamespace(monotonic=lambda: clock.now))
    probe = single(quantities.channel("socket:0", "energy", "RAPL", update_s=0.001), joules)
    reader = reading.Reader(reading.SharedReadings(0.01), [probe], set(probe.channels))
    for _ in range(2):
        reader._read(*reader.tasks)
        clock.now += 0.01
    first, second = unpack(b"".join(reader.shared.packed))
    assert (second["value"] - first["value"]) / (second["t"] - first["t"]) == pytest.approx(100)


def test_a_gpu_that_hangs_or_is_lost_costs_its_own_channels(nvml):
    lost = {"uuid": "GPU-cccc"}
    nvml(A, B, lost)
    with Recorder(0.05) as recorder:
        broken = A, B | {"hang": True}, lost | {"fail": {"all": 15}}
        record = run(recorder, 0.5, lambda _: nvml(*broken))
        assert list(recorder.latest("clock").keys() & {"GPU-aaaa", "GPU-bbbb"}) == ["GPU-aaaa"]
        assert "hung" in of(run(recorder, 0).trace, "GPU-bbbb", "clock")[0].reason
        nvml(A, B, lost)
        time.sleep(0.7)
        healed = run(recorder, 0.1).trace
    rows = {row.domain: row for row in energy(record)}
    assert rows["GPU-aaaa"].power == pytest.approx(100)
    assert rows["total"].energy is None
    for device_id in ("cpu", "GPU-aaaa"):
        assert np.diff(of(record.trace, device_id, "utilization")[1]["t"]).max() < 0.4
    for uuid, reason in (("GPU-bbbb", "hung"), ("GPU-cccc", "GPU is lost")):
        channel, readings = of(record.trace, uuid, "clock")
        assert reason in channel.reason
        assert np.isnan(readings["value"][-1])
        assert rows[uuid].energy is None
        assert not of(healed, uuid, "clock")[0].reason


def test_a_total_names_a_gpu_that_was_lost_before_the_start(nvml):
    nvml(A, B | {"fail": {"all": 15}})
    with Recorder(0.05, devices=["gpu"]) as recorder:
        *_, total = energy(run(recorder, 0.1))
    assert (total.power, total.scope) == (pytest.approx(100), "GPU-aaaa (not measured: nvml:1)")


def test_grace_hopper_counts_its_module_once(nvml):
    nvml(A | {"model": "NVIDIA GH200 120GB", "module_w": 150})
    with Recorder(0.05, devices=["gpu"]) as recorder:
        powers = {row.domain: row.power for row in energy(run(recorder, 0.4))}
    assert powers == pytest.approx({"GPU-aaaa": 100, "module:GPU-aaaa": 250, "total": 250})


def test_only_visible_gpus_are_sampled(nvml, monkeypatch):
    nvml(A, B)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    for devices, uuids in (
        (None, ["GPU-bbbb"]),
        (["gpu:0"], ["GPU-bbbb"]),
        (["node"], ["GPU-aaaa", "GPU-bbbb"]),
    ):
        with Recorder(0.1, devices=devices) as recorder:
            assert sorted(recorder.latest("pcie_width")) == uuids
    with pytest.raises(HeatsoakError, match="no device 'gpu:1'"), Recorder(0.1, devices=["gpu:1"]):
        pass


@pytest.mark.parametrize(
    ("mask", "models", "expected"),
    [
        (None, "xxx", "cab"),
        ("2,0", "xxx", "bc"),
        ("1, 7, 0", "xxx", "a"),
        ("", "xxx", ""),
        ("-1", "xxx", ""),
        ("GPU-b,GPU-a1", "xyx", "ba"),
        ("GPU-", "xxx", ""),
        ("MIG-c", "xxx", "c"),
        ("MIG-GPU-b1/3/0", "xxx", "b"),
        ("0", "xyx", None),
    ],
)
def test_cuda_visible_devices(mask, models, expected):
    gpus = [
        SimpleNamespace(uuid=f"GPU-{name}1", slices=[f"MIG-{name}"], address=bus, model=model)
        for name, bus, model in zip("abc", "231", models, strict=True)
    ]
    found = nvidia._cuda_order(gpus, {} if mask is None else {"CUDA_VISIBLE_DEVICES": mask})
    assert (found if found is None else "".join(gpu.uuid[4] for gpu in found)) == expected


@pytest.mark.gpu
@pytest.mark.nvidia
def test_a_real_gpu_is_read():
    from heatsoak.devices import gpus

    uuid = gpus.visible()[0].uuid
    with Recorder(0.1) as recorder:
        recorder.measure_idle()
        record = run(recorder, 1.5)
    row = next(row for row in energy(record) if row.domain == uuid)
    assert row.source == "NVML sample buffer"
    assert "agrees" in row.note
    assert 10 < row.power < recorder.facts[uuid]["power_limit"]
    for quantity in ("clock", "temperature", "utilization", "throttle_reasons", "power_instant"):
        assert np.isfinite(of(record.trace, uuid, quantity)[1]["value"]).sum() >= 14
