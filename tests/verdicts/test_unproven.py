"""Code that has never run on AMD's GPUs neither fails one on its own word, nor passes one."""

from dataclasses import replace

import numpy as np
import pytest
from support import lone_gpu
from support.fabric import WRONG, Fabric, even
from support.synthetic import campaign_of

from heatsoak.config.acceptance import Accept
from heatsoak.store.outcomes import Figure, Part
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept import faults
from heatsoak.verdicts.accept.judge import judge
from heatsoak.verdicts.accept.verdicts import reasons

MI250X = {"chip": "0x7408", "compute_units": 110, "clock_max": 1.7e9, "memory_clock_max": 1.6e9}
MI300A = {"chip": "0x74a0", "compute_units": 228, "clock_max": 2.1e9, "memory_clock_max": 1.3e9}
MI300X = MI300A | {"chip": "0x74a1", "compute_units": 304}
DOUBTED, SOUND, FAILED = ("not_measured", {"fix"}), ("pass", set()), ("fail", {"drain"})


def amd(workload, params, figure, work, gpu=MI300X, **changes):
    readings = {"clock": gpu["clock_max"], "memory_clock": gpu["memory_clock_max"]}
    facts = gpu | readings | {"model": "AMD Radeon Graphics", "vendor": "AMD"} | changes
    record = lone_gpu.record(workload, params, [figure], work, **facts)
    record.outcomes[0].vendor = "AMD"
    for key in ("cores", "sm_clock_max", "memory_bus_width"):  # only NVML gives these
        del record.facts[record.outcomes[0].device_id][key]
    return record


def product(rate=150e12, dtype="fp64", **changes):
    figure = Figure("flops", rate, "FLOP/s", "higher")
    return amd("gemm", {"size": 12288, "dtype": dtype}, figure, 2.0 * 12288**3, **changes)


def triad(rate, **changes):
    figure = Figure("bandwidth", rate, "B/s", "higher")
    return amd("stream", {"size": 10**9}, figure, 24e9, **changes)


def changed(record, attempt=1, repeat=1, **outcome):
    outcomes = [replace(record.outcomes[0], **outcome)]
    return replace(record, attempt=attempt, repeat=repeat, outcomes=outcomes)


def wrong(record, **more):
    return changed(record, **{"status": "failed", "wrong_values": 3, "figures": []} | more)


def judged(folder, records):
    """By host, the verdict and the lists that it is on."""
    found = judge(gather(campaign_of(folder, records)), Accept()).in_order
    return {
        x.device.host: (x.verdict, {y.action for y in x.findings if not y.verdict.accepted})
        for x in found
    }


ONE, TWO = product(host="n1"), product(host="n2")


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([wrong(ONE)], DOUBTED),
        ([wrong(ONE), wrong(TWO)], DOUBTED),
        ([wrong(ONE), TWO], FAILED),
        ([wrong(ONE), changed(ONE, attempt=2), TWO], FAILED),
        # Nothing but a second device of the model, on the same work and with the same code.
        ([wrong(ONE), product(host="n2", model="AMD Instinct MI300A")], DOUBTED),
        ([wrong(ONE), product(host="n2", dtype="fp32")], DOUBTED),
        ([wrong(ONE), replace(TWO, heatsoak="99")], DOUBTED),
        ([wrong(ONE), wrong(ONE, attempt=2), changed(ONE, repeat=2)], DOUBTED),
        (
            [wrong(ONE, wrong_values=0, attempt=n) for n in (1, 2)] + [changed(ONE, repeat=2)],
            DOUBTED,
        ),
        ([wrong(ONE, wrong_values=0, attempt=n) for n in (1, 2)] + [TWO], FAILED),
        # A newer ROCm that mends every GPU shows no fault in any.
        (
            [wrong(ONE), wrong(TWO), changed(ONE, attempt=2), changed(TWO, attempt=2)],
            ("inconclusive", {"fix"}),
        ),
        ([wrong(ONE, wrong_values=0, at_fault=True, reason="reached 99 °C")], FAILED),
        ([wrong(lone_gpu.product(), vendor="NVIDIA")], FAILED),
    ],
)
def test_a_failure_counts_only_if_a_second_device_gets_it_right(tmp_path, records, expected):
    assert judged(tmp_path, records)["n1"] == expected


def test_the_finding_says_why_and_outlives_its_experiment(tmp_path):
    tables = gather(campaign_of(tmp_path, [wrong(ONE)]))
    (found,) = judge(tables, Accept()).in_order
    assert "the software may be at fault" in reasons(found.findings)
    tables.runs = tables.runs.assign(status="ok", record="another")
    assert [x.verdict for x in faults.find(tables, Accept())] == ["inconclusive"]


@pytest.mark.parametrize("kind", ["node", "group"])
def test_so_does_a_wrong_collective(tmp_path, kind):
    def collective(record):
        lane = changed(record, device="", device_id="", kind=kind)
        return replace(lane, workload="collective", facts={})

    assert judged(tmp_path / "a", [wrong(collective(ONE))])["n1"] == DOUBTED
    assert judged(tmp_path / "b", [wrong(collective(ONE)), collective(TWO)])["n1"][0] == "fail"


@pytest.mark.parametrize(("rows", "fails"), [(np.s_[:], False), (np.s_[0], True)])
def test_so_do_wrong_messages_between_gpus(tmp_path, rows, fails):
    values = even(4)
    values[rows] = WRONG
    records = [changed(each, vendor="AMD") for each in Fabric(values).records()]
    verdicts = judge(gather(campaign_of(tmp_path, records)), Accept())
    assert not verdicts.accepted
    assert any(each.verdict == "fail" for each in verdicts.in_order) == fails


def test_so_do_slow_compute_units(tmp_path):
    def timed(record, last):
        rates = [1, 1, 1, 1, last]
        return changed(
            record, parts=[Part(f"CU {n}", "fp64", x, "CU") for n, x in enumerate(rates)]
        )

    both = judged(tmp_path / "a", [timed(ONE, 0.5), timed(TWO, 0.5)])
    assert both["n1"] == ("inconclusive", {"fix"})
    assert judged(tmp_path / "b", [timed(ONE, 0.5), timed(TWO, 1)]) == {"n1": FAILED, "n2": SOUND}


@pytest.mark.parametrize(
    "record",
    [  # The peaks of AMD's data sheets. Half of an MI250X's are one die's.
        product(95.7e12 / 2, gpu=MI250X),
        product(383e12 / 2, "bf16", gpu=MI250X),
        product(122.6e12, gpu=MI300A),
        product(653.7e12, "tf32"),
        product(1307.4e12, "fp16"),
        product(2614.9e12, "fp8"),
        triad(3.27e12 / 2, gpu=MI250X),
        triad(5.3e12, gpu=MI300A),
    ],
)
def test_peaks_are_those_of_the_data_sheets(tmp_path, record):
    shares = gather(campaign_of(tmp_path, [record])).results.set_index("metric")["value"]
    assert shares["share_of_peak"] == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (triad(4.2e12), SOUND),
        (triad(3.5e12), ("not_judged", {"fix"})),
        (triad(1e12), ("inconclusive", {"fix"})),
        (product(20e12), ("inconclusive", {"fix"})),
        (product(20e12, partition="CPX"), ("not_judged", {"fix"})),
        (product(20e12, clock=0.3e9), ("inconclusive", {"fix"})),
        (product(36e12, gpu=MI250X, clock=1.3e9, throttle_reasons=np.nan), SOUND),
        # These are the driver's own word.
        (product(throttle_reasons=0x20), FAILED),
        (product(remap_failed=True), FAILED),
        (product(ecc_uncorrected_at_start=2), FAILED),
    ],
)
def test_a_peak_that_was_never_measured_fails_no_gpu(tmp_path, record, expected):
    assert judged(tmp_path, [record])["n1"] == expected


def test_peers_decide_what_the_peak_leaves_open_but_cannot_pass_a_slow_fleet(tmp_path):
    def fleet(*rates):
        records = [triad(rate, host=f"n{n}") for n, rate in enumerate(rates)]
        return [verdict for verdict, _ in judged(tmp_path / str(rates[0]), records).values()]

    assert sorted(fleet(*[3.6e12] * 7, 2e12)) == ["fail", *["pass"] * 7]
    assert fleet(*[1e12] * 8) == ["inconclusive"] * 8
