from dataclasses import replace

import numpy as np
import pytest
from support.lone_gpu import copy, product, triad
from support.synthetic import campaign_of, simple

from heatsoak.config.acceptance import Accept
from heatsoak.store.declaration import joined
from heatsoak.store.outcomes import Part
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept.findings import Action
from heatsoak.verdicts.accept.judge import judge
from heatsoak.verdicts.accept.verdicts import reasons

A100 = {"model": "NVIDIA A100-SXM4-80GB", "cores": 108 * 64, "per_clock": 108 * 128}
STILL = {"throttle_reasons": 0, "power": 200}


def judged(folder, records, **rules):
    return judge(gather(campaign_of(folder, records)), Accept(**rules))


def with_foreign_load(record):
    record.outcomes[0].details["foreign_load"] = 1
    return record


def together(record):
    record.declaration = joined([record.declaration])
    return record


def swept(record):
    record.params["gpu_clock"] = 600e6
    return record


@pytest.mark.parametrize(
    ("record", "verdict", "action", "words"),
    [
        (product(), "pass", "", ""),
        (product(0.88), "fail", "drain", "10.2% below the 53 TFLOP/s that a sound GPU"),
        (product(0.90, size=8192), "pass", "", ""),
        (product(0.75, size=5000), "not_judged", "fix", "a multiple of 1024"),
        (product(0.85, size=16009), "not_judged", "fix", "a multiple of 1024"),
        (product(0.8, seconds=0.3), "not_judged", "fix", "less than 0.5 s"),
        (product(0.8, clock=[1980e6, 1200e6]), "not_judged", "fix", "too few times"),
        (product(0.90, clock=[1650e6, 1550e6]), "inconclusive", "retest", "Measure for longer"),
        (product(1.3), "not_judged", "fix", "more work than is possible at the measured clock"),
        (product(0.14, parent="GPU-whole"), "not_judged", "fix", "MIG slice"),
        (product(0.75, **A100), "pass", "", ""),
        (product(0.5, **A100), "fail", "drain", "below"),
        (with_foreign_load(product(0.5)), "inconclusive", "retest", "foreign load"),
        (together(product(0.5)), "not_judged", "fix", "too few peers"),
        (triad(), "pass", "", ""),
        (triad(0.828), "fail", "drain", "below"),
        (triad(0.8, size=10**7), "not_judged", "fix", "16 times the cache"),
        (triad(0.55, memory_clock=1593e6), "inconclusive", "fix", "clocks were low"),
        (swept(triad(0.5, clock=600e6)), "not_judged", "fix", "the experiment sets"),
        (swept(product(clock=600e6, **STILL)), "pass", "", ""),
        (product(clock=345e6, **STILL), "fail", "drain", "stuck low"),
        (product(clock=700e6), "fail", "drain", "stuck low"),
        (product(clock=1400e6, **STILL), "inconclusive", "fix", "may be locked"),
        (product(clock=1400e6, throttle_reasons=0x2), "suspect", "fix", "set lower"),
        (product(clock=1100e6, power=250), "inconclusive", "fix", "drew only 36%"),
        (product(clock=800e6, model="NVIDIA H100 PCIe"), "pass", "", ""),
        (product(clock=700e6, power=300, power_limit=300.0), "suspect", "fix", "default is 700 W"),
        (product(ecc=False), "suspect", "fix", "ECC is off"),
        (product(retired_pages=59), "pass", "", ""),
        (product(retired_pages=60), "fail", "drain", "retired 60 pages"),
        (product(nvlinks=18, nvlinks_up=0), "pass", "", ""),
        (product(nvlinks=18, nvlinks_up=12), "suspect", "fix", "12 of its 18 NVLinks"),
        (copy(55e9), "pass", "", ""),
        (copy(35e9), "suspect", "fix", "virtual machine"),
        (copy(5e9), "inconclusive", "fix", "a sound link"),
        (copy(55e9, link="PCIe 5 x8"), "inconclusive", "fix", "supports PCIe 5 x16"),
        (copy(5e9, src="pageable"), "not_judged", "fix", "too few peers"),
    ],
)
def test_one_gpu_alone(tmp_path, record, verdict, action, words):
    (gpu,) = judged(tmp_path, [record]).by_device
    assert (gpu.verdict, gpu.findings[0].action if gpu.findings else "") == (verdict, action)
    assert words in reasons(gpu.findings)


def test_a_fleet_that_is_slow_throughout_fails(tmp_path):
    records = [product(0.85, host=f"n{number}") for number in range(6)]
    assert {each.verdict for each in judged(tmp_path, records).by_device} == {"fail"}
    assert judged(tmp_path, [], peak_deviation="20%").accepted


def test_a_clock_that_is_sampled_seldom_condemns_no_sound_gpu(tmp_path):
    random, records = np.random.default_rng(0), []
    for number in range(150):
        readings = random.normal(1600e6, 100e6, random.integers(5, 20))
        share = 0.976 * 1600e6 / readings.mean()  # its true mean clock is 1600 MHz
        seconds = len(readings) / 10
        records.append(product(share, clock=readings, seconds=seconds, host=f"n{number}"))
    verdicts = [each.verdict for each in judged(tmp_path, records).by_device]
    assert "fail" not in verdicts
    assert verdicts.count("pass") >= 148


def test_every_check_has_its_figure_limit_and_verdict(tmp_path):
    (gpu,) = judged(tmp_path, [product(), triad(size=1000)]).by_device
    found = {each.name: each for each in gpu.criteria}
    assert list(found) == ["flops", "bandwidth", "clock", "power_limit", "ecc_mode", "faults"]
    assert found["flops"].limit == pytest.approx(0.93 * found["flops"].value)
    assert found["power_limit"][1:5] == ("pass", 700, 700, "W")
    assert found["bandwidth"].verdict == "not_judged"
    assert "the data may have come from a cache" in found["bandwidth"].reason


def test_a_link_that_is_down_only_here_fails(tmp_path):
    records = [product(host=f"n{n}", nvlinks=18, nvlinks_up=18 - (n == 2)) for n in range(4)]
    assert judged(tmp_path, records).hosts(Action.DRAIN) == {"n2"}


@pytest.mark.parametrize("faulty", [product, triad])
@pytest.mark.parametrize("fault", [{"nvlinks_up": 17}, {"retired_pages": 60}])
def test_a_fault_that_began_between_two_jobs_fails_in_either_order(tmp_path, faulty, fault):
    sound = {"nvlinks": 18, "nvlinks_up": 18, "retired_pages": 59}
    records = [product(host=host, **sound) for host in ("n2", "n3")]
    records += [x(**sound | (fault if x is faulty else {})) for x in (product, triad)]
    assert judged(tmp_path, records).hosts(Action.DRAIN) == {"n1"}


def test_a_node_that_is_built_differently_is_named_and_not_drained(tmp_path):
    records = [simple(host=f"n{number}", point=f"p{number}") for number in range(5)]
    for number, record in enumerate(records):
        record.facts = {
            "node": {"bios": "1.9" if number == 1 else "2.4", "board": f"each {number}"},
            "cpu": {"memory_total": (480 if number == 3 else 512) * 2**30 + number * 2**20},
        }
    verdicts = judged(tmp_path, records)
    assert verdicts.accepted
    assert {x.device.host: reasons(own) for x, own in verdicts.findings(Action.FIX)} == {
        "n1": "it differs from most nodes in its BIOS (1.9 instead of 2.4)",
        "n3": "it differs from most nodes in its memory (480.0 GiB instead of 512.0 GiB)",
    }


def with_parts(folder, rates, flags="fpu", foreign_load=0):
    record = simple()
    record.facts, record.outcomes[0].details = (
        {"cpu": {"flags": flags}},
        {"foreign_load": foreign_load},
    )
    record.outcomes[0].parts = [Part(f"part {n}", "fp64", x, "any") for n, x in enumerate(rates)]
    (cpu,) = judged(folder, [record], floors=[{"metric": "bandwidth", "min": 0}]).by_device
    return cpu


@pytest.mark.parametrize(
    ("rates", "options", "verdict", "words"),
    [
        ([100, 101, 98, 100], {}, "pass", ""),
        ([100], {}, "pass", ""),
        ([100, 100, 70, 100], {}, "fail", "part 2 is 30.0% slower than its peers"),
        ([100, 100, 50, 51, 51, 51], {}, "fail", "Also slow: part "),
        ([100] * 31 + [120], {}, "pass", ""),
        ([12, 11], {}, "suspect", "part 1 is 8.3% slower"),
        ([7, 8], {}, "suspect", "part 0 is 12.5% slower"),
        ([100, 100, 70], {"foreign_load": 30}, "inconclusive", "foreign load"),
        ([100, 55], {"flags": "fpu hypervisor"}, "pass", ""),
        ([100, 20], {"flags": "fpu hypervisor"}, "suspect", "part 1 is 80.0% slower"),
    ],
)
def test_parts_are_each_others_peers(tmp_path, rates, options, verdict, words):
    cpu = with_parts(tmp_path, rates, **options)
    assert cpu.verdict == verdict
    assert words in reasons(cpu.findings)


@pytest.mark.parametrize(
    ("slow", "verdict", "words"),
    [
        ([93, 100, 100], "pass", ""),  # as on a sound H100
        ([93, 93, 100], "suspect", "SM 0 is 7.0% slower"),
        ([70, 100, 100], "suspect", "in unit 0 of"),
        ([70, 70, 100], "fail", "SM 0 is 30.0% slower"),
    ],
)
def test_a_part_counts_by_most_of_its_units(tmp_path, slow, verdict, words):
    record = simple()
    record.outcomes[0].parts = [
        Part(f"SM {sm}", f"unit {unit}", 100 if sm else rate, "any")
        for sm in range(8)
        for unit, rate in enumerate(slow)
    ]
    (device,) = judged(tmp_path, [record], floors=[{"metric": "bandwidth", "min": 0}]).by_device
    assert device.verdict == verdict
    assert words in reasons(device.findings)


def test_noise_among_many_cores_fails_none(tmp_path):
    rates = np.random.default_rng(0).normal(100, 2, 256).tolist()
    assert with_parts(tmp_path, rates).verdict.accepted


@pytest.mark.parametrize(
    ("quantity", "verdict"),
    [("pcie_fatal", "fail"), ("nvlink_recoveries", "fail"), ("pcie_nonfatal", "suspect")],
)
def test_errors_of_a_link_during_a_run(tmp_path, quantity, verdict):
    record = product(**{quantity: [4] * 10 + [5] * 10})
    assert judged(tmp_path, [record]).by_device[0].verdict == verdict


def test_a_link_is_not_judged_as_the_memory_that_another_transfer_reads(tmp_path):
    local = copy(1e12, src="gpu", dst="same")
    local.declaration = triad().declaration
    (gpu,) = judged(tmp_path, [copy(35e9), replace(local, point="z")]).by_device
    assert [x.verdict for x in gpu.checks if x.result.value == 35e9] == ["suspect"]


def test_the_parts_of_one_run_may_come_in_several_outcomes(tmp_path):
    sockets = [
        replace(
            simple(rate).outcomes[0],
            columns={"numa": node},
            parts=[Part(f"NUMA node {node}", "bandwidth", rate, "node")],
        )
        for node, rate in enumerate([400e9, 300e9])
    ]
    (cpu,) = judged(tmp_path, [simple(outcomes=sockets)]).by_device
    assert cpu.findings[0].reason.startswith("NUMA node 1 is 25.0% slower")
