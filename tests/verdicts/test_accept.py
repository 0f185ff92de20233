import os
import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from support.commands import heatsoak
from support.synthetic import Fleet, campaign_of, node, simple, trace, uuid

from heatsoak.compat import importers
from heatsoak.config.acceptance import Accept, Floor
from heatsoak.store.campaign import Campaign
from heatsoak.store.declaration import Axis, Declaration
from heatsoak.store.manifest import Manifest
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.traces import Channel
from heatsoak.tables import export
from heatsoak.tables.gather import gather
from heatsoak.units import read_limit
from heatsoak.verdicts.accept.judge import judge
from heatsoak.workloads.transfer.model import Transfer

ODD = ("nid002", 1)
FIX = "Fix the config or the software"


def verdicts(folder, *options):
    return heatsoak("accept", folder, "--csv", *options).table.set_index(["host", "device_id"])


def odd(table):
    return table.loc["nid002", uuid(*ODD)]


def retried(folder, change):
    """A healthy fleet in which nid002's run was changed, and then made again without fault."""
    fleet = Fleet()
    campaign, point = fleet.write(folder), list(fleet.points())[1]
    record = fleet.record(point)
    change(record)
    campaign.add(record)
    campaign.add(fleet.record(point))
    return campaign


def test_a_healthy_fleet_passes(tmp_path):
    Fleet(repeats=2).write(tmp_path)
    assert heatsoak("accept", tmp_path)[:2] == (
        0,
        "16 of 16 measured: 16 pass, 0 suspect, 0 fail.\n",
    )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"temperature": 85, "clock": 1.4e9}, "hot and down-clocked"),
        ({"power_limit": 600, "clock": 1.5e9}, "a lower power limit (600 W instead of 700 W)"),
        ({"pcie_width": 8}, "a narrower PCIe link (x8 instead of x16)"),
        ({"memory_clock": 1.6e9}, "a lower memory clock (1600 MHz instead of 2619 MHz)"),
        ({}, "none found in the telemetry"),
    ],
)
def test_a_slow_device_fails_with_its_cause(tmp_path, fault, cause):
    Fleet(faults={ODD: {"speed": 0.85, **fault}}).write(tmp_path)
    table = verdicts(tmp_path)
    assert odd(table)["cause"].startswith(cause)
    assert odd(table)["deviation"] == pytest.approx(-0.15, abs=0.01)
    assert table["verdict"].value_counts().to_dict() == {"pass": 15, "fail": 1}


def test_suspects_alone_exit_0(tmp_path):
    Fleet(faults={ODD: {"speed": 0.965}, ("nid003", 0): {"speed": 1.1}}).write(tmp_path)
    result = heatsoak("accept", tmp_path)
    assert result.status == 0
    assert result.out.endswith("15 pass, 1 suspect, 0 fail.\nRetest: nid002\n")


def test_a_suspect_is_named_though_another_of_its_points_has_no_peers(tmp_path):
    fleet = Fleet(faults={ODD: {"speed": 0.965}})
    records = list(map(fleet.record, fleet.points()))
    alone = replace(records[1], point="p", params={"size": 1}, outcomes=records[1].outcomes[1:2])
    campaign_of(tmp_path, [*records, alone])
    out = heatsoak("accept", tmp_path).out
    assert f"nid002 gpu 1 ({uuid(*ODD)}) is suspect" in out
    assert out.endswith(f"0 fail, 1 not judged.\nRetest: nid002\n{FIX}: nid002\n")


def test_slow_and_drained_nodes_are_named(tmp_path):
    faults = {("nid002", slot): {"speed": 0.9} for slot in range(4)} | {
        ("nid003", 0): {"speed": 0.5}
    }
    Fleet(nodes=8, faults=faults, down=("nid008",)).write(tmp_path)
    result = heatsoak("accept", tmp_path)
    assert result.status == 1
    assert result.out.count("The whole node") == result.out.count("The whole node nid002") == 1
    assert "28 of 32 measured: 23 pass, 0 suspect, 5 fail, 4 not measured" in result.out
    assert result.out.endswith("Drain: nid[002-003]\nRetest: nid008\n")


def test_a_fleet_below_its_floor_has_no_slow_node(tmp_path):
    Fleet(faults={("nid002", slot): {"speed": 0.99} for slot in range(4)}).write(tmp_path)
    out = heatsoak("accept", tmp_path, "--floor", "flops>=60T").out
    assert ("16 fail" in out, "The whole node" in out) == (True, False)


def readings(quantity, values, unit=""):
    def change(record):
        t = np.linspace(1, 3, len(values))
        record.trace = trace(t, {Channel(uuid(*ODD), quantity, unit): values})

    return change


def wrong(record):
    record.outcomes[1] = replace(record.outcomes[1], status="failed", wrong_values=3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (wrong, "a wrong result (3 wrong values)"),
        (readings("ecc_uncorrected", [0, np.nan, 2]), "2 uncorrected ECC errors"),
        (readings("ecc_corrected", [3, 4, 0]), "1 corrected ECC error"),
        (readings("xid", [79, np.nan]), "1 Xid 79 error"),
    ],
)
def test_an_error_fails_its_device_whatever_a_retry_gave(tmp_path, change, reason):
    retried(tmp_path, change)
    table = verdicts(tmp_path)
    assert odd(table)["cause"].startswith(reason)
    assert table["verdict"].value_counts().to_dict() == {"pass": 15, "fail": 1}


def test_an_error_outlives_its_experiment(tmp_path):
    fleet = Fleet(sizes=(512,))
    retried(tmp_path, wrong)
    fleet.write(tmp_path)
    assert odd(verdicts(tmp_path))["verdict"] == "fail"


def test_an_error_between_two_runs_of_a_job_counts(tmp_path):
    fleet = Fleet(repeats=2)
    campaign, point = fleet.write(tmp_path), list(fleet.points())[1]
    fleet.faults = {ODD: {"ecc_uncorrected": 1}}
    campaign.add(replace(fleet.record(point, 2), order=1))
    assert odd(verdicts(tmp_path))["cause"].startswith("1 uncorrected ECC error")


@pytest.mark.parametrize(
    ("masks", "verdict"),
    [
        ([0x4] * 100, "pass"),
        ([0x8] * 4 + [0] * 96, "pass"),
        ([0x40, 0], "pass"),
        ([0x80] * 9 + [0] * 91, "fail"),
    ],
)
def test_throttling_is_a_share_of_time_and_the_power_cap_is_normal(tmp_path, masks, verdict):
    fleet = Fleet()
    record = fleet.record(list(fleet.points())[1])
    readings("throttle_reasons", masks)(record)
    fleet.write(tmp_path).add(record)
    assert odd(verdicts(tmp_path))["verdict"] == verdict


def test_a_gpu_that_the_node_lacks_fails(tmp_path):
    fleet = Fleet(nodes=2)
    campaign = Campaign(tmp_path)
    campaign.write_manifest(Manifest(list(fleet.points())))
    whole, short = map(fleet.record, fleet.points())
    short.outcomes[3] = Outcome("gpu", status="failed", reason="it has 3 of 4 GPUs", at_fault=True)
    campaign_of(tmp_path, [whole, short])
    result = heatsoak("accept", tmp_path)
    assert "7 of 8 measured: 7 pass, 0 suspect, 1 fail" in result.out
    assert result.out.endswith("Drain: nid002\n")


@pytest.mark.parametrize("status", ["failed", "skipped", "not_measured"])
def test_a_run_that_reached_no_device_counts_against_all_of_them(tmp_path, status):
    fleet = Fleet(sizes=(512, 1024))
    record = fleet.record(next(fleet.points()))
    fleet.write(tmp_path).add(replace(record, outcomes=[Outcome("gpu", status=status)]))
    table = verdicts(tmp_path)
    assert list(table.loc["nid001", "verdict"]) == ["not_measured"] * 4
    assert set(table.drop("nid001")["verdict"]) == {"pass"}


@pytest.mark.parametrize(
    "lane",
    [Outcome("gpu"), Outcome("gpu:7"), Outcome(""), Outcome("gpu", "GPU-0123abcd", "NVIDIA H100")],
)
def test_a_run_that_fails_wherever_it_is_tried_drains_no_node(tmp_path, lane):
    fleet = Fleet(sizes=(512, 1024))
    campaign = fleet.write(tmp_path)
    for point in fleet.points():
        if point.params["size"] == 1024:
            failed = replace(lane, status="failed", reason="CuPy cannot be loaded")
            campaign.add(replace(fleet.record(point), outcomes=[failed]))
    result = heatsoak("accept", tmp_path)
    assert (result.status, "CuPy cannot be loaded" in result.out) == (1, True)
    assert result.out.endswith(f" not measured.\n{FIX}: nid[001-004]\n")
    assert "0 fail" in result.out


@pytest.mark.parametrize(
    ("failure", "others", "action"),
    [
        (Outcome("gpu", "GPU-1", "H100", at_fault=True), [], "Drain"),
        (Outcome("gpu", "GPU-1", "H100"), [Outcome("gpu", "GPU-2", "H100")], "Retest"),
        (Outcome("gpu", "GPU-1", "A100"), [Outcome("gpu", "GPU-2", "H100")], FIX),
        (Outcome("gpu"), [Outcome("cpu", "cpu", "EPYC")], FIX),
        (Outcome("gpu:3"), [Outcome("gpu:0", "GPU-2", "H100")], FIX),
        (Outcome("", reason="no GPU memory left"), [Outcome("")], "Retest"),
    ],
)
def test_a_failed_run_drains_only_on_evidence(tmp_path, failure, others, action):
    failed = simple(outcomes=[replace(failure, status="failed")])
    made = [simple(repeat=2, outcomes=[other]) for other in others]
    campaign_of(tmp_path, [failed, *made])
    result = heatsoak("accept", tmp_path)
    assert (result.status, f"{action}: one" in result.out) == (1, True)
    assert ("Drain" in result.out) == (action == "Drain")
    assert ("Retest" in result.out) == (action == "Retest")


def test_denied_counters_are_said_and_fail_no_device(tmp_path):
    denied = Outcome("cpu", "cpu", status="failed", reason="denied")
    profile = simple(point="q", params={"counters": "MEM"}, outcomes=[denied])
    campaign_of(tmp_path, [simple(50e9), profile])
    result = heatsoak("accept", tmp_path, "--floor", "bandwidth>1G")
    assert (result.status, "1 run failed (triad on one): denied" in result.out) == (0, True)


def test_nothing_but_skips_is_no_pass(tmp_path):
    campaign_of(tmp_path, [simple(outcomes=[Outcome("gpu", status="skipped", reason="no GPU")])])
    result = heatsoak("accept", tmp_path)
    assert result.status == 1
    assert "1 run skipped (triad on one): no GPU" in result.out


def test_one_device_passes_only_by_a_floor(tmp_path):
    campaign_of(tmp_path, [simple(50e9)])
    alone = heatsoak("accept", tmp_path)
    assert alone.status == 1
    assert "no floor and too few peers" in alone.out
    assert "1 of 1 measured: 0 pass" in alone.out
    assert heatsoak("accept", tmp_path, "--floor", "bandwidth>=49 GB/s").status == 0
    low = heatsoak("accept", tmp_path, "--floor", "bandwidth>=51G")
    assert "fails: bandwidth in triad is 50 GB/s, which is below the floor of 51 GB/s" in low.out
    assert heatsoak("accept", tmp_path, "--floor", "bandwidth>=fast").status == 2


def test_a_device_without_peers_is_shown_at_its_result_furthest_below_the_floor(tmp_path):
    rates = {1: 40e9, 2: 10e9, 3: 20e9}
    campaign_of(tmp_path, [simple(rates[n], point=f"p{n}", params={"size": n}) for n in rates])
    assert (
        "fails: bandwidth in triad (size 2) is 10 GB/s"
        in heatsoak("accept", tmp_path, "--floor", "bandwidth>=51G").out
    )


def test_the_configs_floors_and_thresholds_apply(tmp_path):
    floors = [
        {
            "metric": "flops",
            "min": "54 TFLOP/s",
            "model": "h100",
            "where": {"size": "1e3", "dtype": "FP64"},
        },
        {"metric": "flops", "min": "1T", "experiment": "misspelt"},
    ]
    rules = Accept.model_validate({"floors": floors, "max_temperature": "80"})
    settings = {"accept": rules.model_dump(mode="json")}
    Fleet(nodes=2, sizes=(1000, 8192), faults={ODD: {"temperature": 90}}, settings=settings).write(
        tmp_path
    )
    out = heatsoak("accept", tmp_path).out
    below = r"in gemm \(size 1000\) is [\d.]+ TFLOP/s, which is below the floor of 54 TFLOP/s"
    assert len(re.findall(below, out)) == 8
    assert out.count("above 80 °C") == 1
    assert "A floor applies to no result" in out


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("50 TFLOP/s", 50e12),
        ("50tflops", 50e12),
        ("3.9TB/s", 3.9e12),
        ("2 GiB/s", 2**31),
        ("10 ms", 0.01),
        ("5e13", 5e13),
        ("600 W", 600),
        ("1_000", 1000),
    ],
)
def test_floors_take_units(text, value):
    number, unit = read_limit(Floor(metric="m", min=text).min)
    assert number * unit.scale == pytest.approx(value)


@pytest.mark.parametrize("text", ["400 Gb/s", "fast", "1,5 TB/s", "5 kg", "nan", ""])
def test_floors_refuse_what_they_cannot_read(text):
    with pytest.raises(ValueError, match="is not a"):
        Floor(metric="m", min=text)


def test_a_shared_point_and_other_models_are_no_peers(tmp_path):
    fleet = Fleet(nodes=2, gpus=2, faults={("nid002", slot): {"speed": 0.5} for slot in range(2)})
    points = list(fleet.points())
    fast, slow = map(fleet.record, points)
    slow.outcomes = [replace(outcome, model="A100") for outcome in slow.outcomes]
    twice = [*points, *(replace(point, experiment="again") for point in points)]
    campaign_of(tmp_path, [fast, slow]).write_manifest(Manifest(twice))
    table = verdicts(tmp_path)
    assert list(table["verdict"]) == ["not_judged"] * 4
    assert "(2 devices)" in table["cause"].iloc[0]


def test_a_node_that_lost_cores_keeps_its_peers(tmp_path):
    records = [
        simple(100.0 + n / 10, host=f"n{n}", point=f"p{n}", params={"threads": "all"})
        for n in range(5)
    ]
    records.append(simple(75.0, host="n5", point="p5", params={"threads": "all"}))
    for record in records:
        record.outcomes[0].columns = {"threads": 48 if record.host == "n5" else 64}
    campaign_of(tmp_path, records)
    assert verdicts(tmp_path).loc["n5", "cpu"]["cause"] == "fewer threads (48 instead of 64)"


@pytest.mark.parametrize(
    ("name", "gross"),
    [
        ("peers/fleet_sgemm_longhorn", 1),
        ("peers-more/fleet_resnet_ls6", 6),
        ("peers/fleet_pagerank_longhorn", 0),
        ("peers-more/fleet_pagerank_frontera", 0),
    ],
)
def test_the_published_fleets(tmp_path, sample_data, name, gross):
    rows = pd.read_csv(sample_data / f"{name}.csv")
    rows = pd.DataFrame({"host": rows["uuid"], "device_id": "gpu", "value": rows["perf"]})
    rows.assign(metric="time").to_csv(tmp_path / "fleet.csv", index=False)
    medians = rows.groupby("host")["value"].median()
    slow = medians / medians.median() - 1
    found = verdicts(tmp_path / "fleet.csv")["verdict"].droplevel("device_id").reindex(slow.index)
    assert list(found[slow >= 0.1]) == ["fail"] * gross
    assert set(found[slow >= 0.05]) <= {"fail", "suspect"}
    assert set(found[slow < 0.05]) == {"pass"}


def test_the_node_burn_fleet(tmp_path, sample_data):
    lines = (sample_data / "peers" / "nodeburn_batch_16gpu.txt").read_text().splitlines()
    rows = [f"{line[:9]},gpu{n % 4},flops,{line.split()[3]}" for n, line in enumerate(lines)]
    (tmp_path / "fleet.csv").write_text("\n".join(["host,device_id,metric,value", *rows]))
    out = heatsoak("accept", tmp_path / "fleet.csv").out
    assert out.startswith("The whole node nid001274 is slow")
    assert out.endswith("12 pass, 2 suspect, 2 fail.\nDrain: nid001274\n")


def fleet_file(folder, values, metric="flops"):
    """A host for each value, or for each list of repeats."""
    rows = [
        f"n{n},gpu0,{metric},{value}"
        for n, repeats in enumerate(values)
        for value in np.atleast_1d(repeats)
    ]
    (folder / "fleet.csv").write_text("\n".join(["host,device_id,metric,value", *rows]))
    return folder / "fleet.csv"


@pytest.mark.parametrize(
    ("metric", "values", "expected", "lists"),
    [
        ("flops", [80, 81, 40, 41, 40, 39], "pass pass fail fail fail fail", "Drain: n[2-5]"),
        ("flops", [80, 81, 48], "pass pass fail", "Drain: n2"),
        ("flops", [80, 0, 0, 0, 0], "not_judged fail fail fail fail", f"Drain: n[1-4]\n{FIX}: n0"),
        ("flops", [80, 48], "not_judged fail", f"Drain: n1\n{FIX}: n0"),
        ("flops", [80, 72], "not_judged not_judged", f"{FIX}: n[0-1]"),
        ("time", [70, 71, 0.03, 70], "pass pass inconclusive pass", "Retest: n2"),
        ("time", [70, 0.03], "not_judged inconclusive", f"Retest: n1\n{FIX}: n0"),
        ("flops", [[80, 81, 8], [80, 81], [80, 80]], "inconclusive pass pass", "Retest: n0"),
        ("time", [[70, 71, 0], [70, 71], [70, 70]], "inconclusive pass pass", "Retest: n0"),
        ("errors", [0, 0, 3, 0], "pass pass fail pass", "Drain: n2"),
    ],
)
def test_small_and_odd_fleets(tmp_path, metric, values, expected, lists):
    result = heatsoak("accept", fleet_file(tmp_path, values, metric), "--csv")
    assert " ".join(result.table["verdict"]) == expected
    assert (result.status, result.err.endswith(f".\n{lists}\n")) == (1, True)


def test_a_verdict_can_be_checked_from_its_row(tmp_path):
    row = verdicts(fleet_file(tmp_path, [80, 80, 80, 60])).loc["n3", "gpu0"]
    assert (row["value"], row["median"], row["deviation"]) == (60, 80, -0.25)
    assert (
        f"25.0% worse than the reference of 80 from 4 peers (the limit is {row['limit']:.1%})"
        in (row["reason"])
    )


def test_a_device_with_one_bad_repeat_is_not_called_slow(tmp_path):
    repeats = [[100, 100, 100], [101, 101, 101], [99, 99, 99], [100, 100, 80]]
    result = heatsoak("accept", fleet_file(tmp_path, repeats))
    assert "1 suspect" in result.out
    assert "repeats that disagree" in result.out
    assert "Likely cause" not in result.out


def test_a_gap_that_noisy_repeats_explain_drains_nothing(tmp_path):
    repeats = [[80, 100, 120], [78, 101, 119], [82, 99, 125], [70, 85, 110]]
    result = heatsoak("accept", fleet_file(tmp_path, repeats))
    assert (result.status, result.out.endswith("1 suspect, 0 fail.\nRetest: n3\n")) == (0, True)


@pytest.mark.parametrize("options", [(), ("--floor", "flops>=45T")])
def test_a_slow_run_under_foreign_load_is_retested_and_not_drained(tmp_path, options):
    Fleet(faults={ODD: {"speed": 0.6, "foreign_load": 1}}).write(tmp_path)
    result = heatsoak("accept", tmp_path, *options)
    assert (result.status, "foreign load" in result.out) == (1, True)
    assert result.out.endswith("0 fail, 1 inconclusive.\nRetest: nid002\n")


@pytest.mark.parametrize(("speed", "verdict"), [(1, "pass"), (0.6, "fail")])
def test_a_repeat_without_foreign_load_decides(tmp_path, speed, verdict):
    fleet = Fleet(repeats=3, faults={ODD: {"speed": 0.6, "foreign_load": 1}})
    campaign = fleet.write(tmp_path)
    fleet.faults = {ODD: {"speed": speed}}
    campaign.add(fleet.record(list(fleet.points())[1], 3))
    assert odd(verdicts(tmp_path))["verdict"] == verdict


def test_an_xid_that_a_program_caused_is_told_and_fails_nothing(tmp_path):
    retried(tmp_path, readings("xid", [31, np.nan]))
    result = heatsoak("accept", tmp_path)
    assert (result.status, "Xid 31 on nid002" in result.out) == (0, True)


def program(number, *figures):
    outcomes = [Outcome("", figures=[Figure(name, x, "", better) for name, x, better in figures])]
    return simple(host=f"n{number}", point=f"p{number}", workload="command", outcomes=outcomes)


@pytest.mark.parametrize(
    ("own", "wall", "judged"),
    [
        (("rate", 5, "higher"), "time", ["rate"]),
        (("time", 5, "lower"), "wall_time", ["time"]),
        (("residual", 5, None), "time", ["time"]),
    ],
)
def test_wall_time_is_judged_only_without_a_metric_of_the_programs(tmp_path, own, wall, judged):
    def figures(seconds):
        return sorted([own, (wall, seconds, "lower")], key=lambda figure: not figure[2])

    campaign_of(tmp_path, [program(n, *figures(s)) for n, s in enumerate([1, 1, 1, 3])])
    result = heatsoak("accept", tmp_path, "--csv")
    assert list(result.table["metric"].unique()) == judged
    assert result.status == (0 if own[2] else 1)


def test_each_kind_of_device_is_counted_by_itself(tmp_path):
    cpus = [simple(host=f"n{n}", point=f"c{n}") for n in range(3)]
    campaign_of(tmp_path, [*cpus, *(program(n, ("time", 1, "lower")) for n in range(3))])
    assert heatsoak("accept", tmp_path).out.splitlines() == [
        f"{kind}: 3 of 3 measured: 3 pass, 0 suspect, 0 fail." for kind in ("CPUs", "Nodes")
    ]


def fact(key, value):
    return lambda record: record.facts[uuid(*ODD)].update({key: value})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (fact("remap_failed", True), "could not be remapped"),
        (fact("remap_pending", True), "waiting to be remapped"),
        (fact("ecc_uncorrected_at_start", 2), "uncorrected ECC errors before"),
        (readings("remap_pending", [0, 1]), "waiting to be remapped"),
        (readings("ecc_uncorrected", [np.nan, 4, 4]), "uncorrected ECC errors before"),
        (fact("remap_failed", False), ""),
        (fact("ecc_uncorrected_at_start", 0), ""),
    ],
)
def test_a_standing_fault_drains_at_full_speed(tmp_path, change, reason):
    fleet = Fleet()
    change(record := fleet.record(list(fleet.points())[1]))
    fleet.write(tmp_path).add(record)
    row = odd(verdicts(tmp_path))
    assert (row["action"], reason in row["reason"]) == ("drain" if reason else "", True)


@pytest.mark.parametrize(
    "change",
    [readings("throttle_reasons", [0x80] * 9), readings("xid", [79]), fact("remap_failed", True)],
)
def test_a_mig_slice_has_the_faults_of_its_gpu(tmp_path, change):
    fleet = Fleet()
    change(record := fleet.record(list(fleet.points())[1]))
    record.outcomes[1].device_id = "MIG-1"
    record.facts["MIG-1"] = {"parent": uuid(*ODD)}
    fleet.write(tmp_path).add(record)
    table = verdicts(tmp_path)
    assert list(table.index[table["verdict"] != "pass"]) == [("nid002", "MIG-1")]


def transfers(folder, rate, routes, hosts=1, **fields):
    """Verdicts by host, GPU and route. `routes` holds each GPU's number with its places."""
    records = []
    for host in (f"n{n}" for n in range(hosts)):
        outcomes = [
            Outcome(
                *("gpu", f"{host}:gpu{gpu}", "H100"),
                columns=places,
                figures=[Figure("bandwidth", rate(host, gpu, places), "B/s", "higher")],
            )
            for gpu, places in routes
        ]
        fields = {"workload": "transfer"} | fields
        records.append(simple(host=host, point=host, outcomes=outcomes, **fields))
    table = verdicts(campaign_of(folder, records).folder).droplevel("host")
    return table.loc[table["verdict"] != "pass", "verdict"].to_dict()


@pytest.mark.parametrize(
    ("nodes", "distances", "hosts", "slow", "expected"),
    [
        ((0, 1), False, 1, "", {}),
        ((0, 1), True, 1, "", {}),
        ((0, 1), False, 1, "n0:gpu3", {"n0:gpu3": "fail"}),
        ((0, 1), True, 1, "n0:gpu3", {"n0:gpu3": "fail"}),
        ((0,), False, 3, "", {}),
        ((0,), False, 3, "n1:gpu0", {"n1:gpu0": "fail"}),
        ((0,), False, 1, "", {"n0:gpu2": "not_judged", "n0:gpu3": "not_judged"}),
    ],
)
def test_near_is_not_judged_against_far(tmp_path, nodes, distances, hosts, slow, expected):
    def rate(host, gpu, places):
        healthy = 50e9 if places["numa"] == gpu // 2 else 30e9
        return min(healthy, 30e9) if f"{host}:gpu{gpu}" == slow else healthy

    routes = [(gpu, {"numa": node}) for gpu in range(4) for node in nodes]
    for gpu, places in routes if distances else ():
        places["numa_distance"] = 10 if places["numa"] == gpu // 2 else 32
    assert transfers(tmp_path, rate, routes, hosts) == expected


@pytest.mark.parametrize(
    ("slow", "hosts", "verdicts"),
    [
        (lambda src, dst: (src, dst) == (1, 3), 1, {"fail"}),
        (lambda src, dst: src // 2 != dst // 2, 1, {"not_judged"}),
        (lambda src, dst: src // 2 != dst // 2, 3, set()),
    ],
)
def test_one_slow_pair_of_gpus_fails_and_slower_wiring_does_not(tmp_path, slow, hosts, verdicts):
    def rate(host, gpu, places):
        return 20e9 if slow(*places.values()) else 100e9

    routes = [(src, {"src_gpu": src, "dst_gpu": dst}) for src, dst in permutations(range(4), 2)]
    assert set(transfers(tmp_path, rate, routes, hosts).values()) == verdicts


def slowed(record):
    record.outcomes[1].figures[0] = Figure("flops", 30e12, "FLOP/s", "higher")


def crashed(record):
    record.outcomes[1] = replace(record.outcomes[1], status="failed", reason="it hung")


@pytest.mark.parametrize(("change", "told"), [(slowed, "30 TFLOP/s"), (crashed, "it hung")])
def test_a_device_that_failed_and_then_passed_shows_both(tmp_path, change, told):
    fleet = Fleet()
    *records, _, _ = map(fleet.record, fleet.points())
    change(first := fleet.record(list(fleet.points())[1]))
    campaign = campaign_of(tmp_path, [first, *records])
    result = heatsoak("accept", tmp_path)
    assert result.status == 0
    assert f"({uuid(*ODD)}) failed, then passed" in result.out.splitlines()[0]
    assert told in result.out.splitlines()[0]
    assert verdicts(tmp_path)["history"].value_counts()["failed, then passed"] == 1
    earlier = judge(gather(campaign), Accept()).retests
    assert sorted(earlier["verdict"]) == ["fail", "pass", "pass", "pass"]


def test_the_retest_list_holds_only_the_doubtful_points(tmp_path):
    fleet = Fleet(nodes=5, sizes=(512, 1024), down=("nid005",))
    campaign, points = fleet.write(tmp_path), list(fleet.points())
    fleet.faults = {
        ODD: {"speed": 0.96},
        ("nid003", 0): {"speed": 0.96},
        ("nid003", 1): {"speed": 0.5},
    }
    for point in points[3:5]:
        campaign.add(fleet.record(point))
    assert judge(gather(campaign), Accept()).retest == {
        (point.host, point.point) for point in (points[3], *points[8:])
    }


def test_profiles_alone_say_why_nothing_is_judged(tmp_path):
    campaign_of(tmp_path, [simple(params={"counters": "MEM"}, outcomes=[Outcome("cpu", "cpu")])])
    result = heatsoak("accept", tmp_path)
    assert (result.status, "only profiles" in result.out) == (1, True)


def test_a_stored_campaigns_old_defaults_do_not_keep_the_old_rule(tmp_path):
    old = Accept(min_peers=4).model_dump(mode="json", exclude={"gross_deviation", "peak_deviation"})
    Fleet(nodes=3, gpus=1, settings={"accept": old}).write(tmp_path)
    assert heatsoak("accept", tmp_path).status == 0
    Fleet(nodes=3, gpus=1, settings={"accept": Accept(min_peers=4).model_dump()}).write(tmp_path)
    assert heatsoak("accept", tmp_path).status == 1


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ("campaign: c\naccept: {floors: [{metric: flops, min: 900T}]}", 2),
        ("campaign: other\naccept: {floors: [{metric: flops, min: 900T}]}", 0),
        ("campaign: c", 0),
    ],
)
def test_an_edited_floor_is_not_passed_over(tmp_path, config, status):
    campaign = Fleet().write(tmp_path / "results/c")
    os.utime(campaign.folder / "manifest.json", (0, 0))
    (tmp_path / "config").mkdir()
    experiments = "experiments: {gemm: {workload: gemm}}"
    (tmp_path / "config/config.yaml").write_text(f"{config}\n{experiments}")
    result = heatsoak("accept", campaign.folder)
    assert (result.status, "run snakemake" in result.err) == (status, bool(status))


@pytest.mark.parametrize(
    ("config", "warned"),
    [
        ("targets: {t: {nodes: 'n[1-2]', gpus: 4}}", "may not judge cpu: "),
        ("targets: {t: {nodes: 'n[1-2]', gpus: 1}}", "may not judge cpu, gpu: "),
        ("targets: {t: {nodes: 'n[1-3]', gpus: 1}}", ""),
        ("accept: {floors: [{metric: flops, min: 1G}]}", ""),
    ],
)
def test_the_plan_says_what_cannot_be_judged(tmp_path, monkeypatch, config, warned):
    monkeypatch.chdir(tmp_path)
    experiments = ", ".join(f"{x}: {{workload: gemm, device: {x}}}" for x in ("cpu", "gpu"))
    (tmp_path / "c.yaml").write_text(f"{config}\nexperiments: {{{experiments}}}")
    result = heatsoak("plan", "--configfile", "c.yaml")
    assert (result.status, "may not judge" in result.out) == (0, bool(warned))
    assert warned in result.out


def test_the_plan_knows_what_a_peak_judges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = {"small": 4000, "large": 8192}
    gemms = ", ".join(f"{x}: {{workload: gemm, device: gpu, size: {n}}}" for x, n in sizes.items())
    (tmp_path / "c.yaml").write_text(f"targets: {{t: {{gpus: 1}}}}\nexperiments: {{{gemms}}}")
    assert "may not judge small: " in heatsoak("plan", "--configfile", "c.yaml").out


def test_drivers_that_differ_are_told_for_any_vendor(tmp_path):
    drivers = [("amd", "6.8"), ("amd", "6.10"), ("nvidia", "580")]
    records = [
        simple(host=f"n{n}", point=f"p{n}", facts={f"a{n}f-{n}e": {"vendor": x, "driver": version}})
        for n, (x, version) in enumerate(drivers)
    ]
    campaign_of(tmp_path, records)
    assert "different drivers: 6.8 on n0 and 6.10 on n1." in heatsoak("accept", tmp_path).out


def test_foreign_load_on_most_nodes_does_not_lower_the_reference(tmp_path):
    faults = {(node(n), 0): {"speed": 0.5, "foreign_load": 1} for n in range(4, 17)}
    Fleet(nodes=16, gpus=1, faults=faults).write(tmp_path)
    out = heatsoak("accept", tmp_path).out
    assert out.endswith("3 pass, 0 suspect, 0 fail, 13 inconclusive.\nRetest: nid[004-016]\n")


@pytest.mark.parametrize(
    ("unit", "floor", "verdict"),
    [
        ("h", "x<=90min", "fail"),
        ("h", "x<=150min", "pass"),
        ("ms", "x<=3ms", "pass"),
        ("GB/s", "x>=1900 MB/s", "pass"),
        ("steps/s", "x>=1k", "fail"),
        ("Gbit/s", "x>=1G", "not_judged"),
    ],
)
def test_a_floor_is_converted_to_its_results_unit_or_not_used(tmp_path, unit, floor, verdict):
    campaign_of(
        tmp_path,
        [simple(outcomes=[Outcome("cpu", "cpu", figures=[Figure("x", 2, unit, "higher")])])],
    )
    assert list(verdicts(tmp_path, "--floor", floor)["verdict"]) == [verdict]


@pytest.mark.parametrize(
    ("attempts", "foreign_load", "action"), [(1, 0, "Retest"), (2, 0, "Drain"), (2, 1, "Retest")]
)
def test_a_gpu_that_fails_again_on_retest_is_drained(tmp_path, attempts, foreign_load, action):
    fleet = Fleet()
    campaign = fleet.write(tmp_path)
    for _ in range(attempts):
        crashed(record := fleet.record(list(fleet.points())[1]))
        record.outcomes[1].details["foreign_load"] = foreign_load
        campaign.add(record)
    assert heatsoak("accept", tmp_path).out.endswith(f"\n{action}: nid002\n")


@pytest.mark.parametrize("distances", [False, True])
def test_a_healthy_two_socket_campaigns_own_table_passes(tmp_path, distances):
    def rate(host, gpu, places):
        return 50e9 if places["numa"] == gpu // 2 else 30e9

    routes = [(gpu, {"numa": node}) for gpu in range(4) for node in (0, 1)]
    for gpu, places in routes if distances else ():
        places["numa_distance"] = 10 if places["numa"] == gpu // 2 else 32
    transfers(tmp_path, rate, routes, hosts=1)
    tables = gather(Campaign(tmp_path))
    for name in ("runs", "measurements"):
        export.save(getattr(tables, name), tmp_path, name)
    result = heatsoak("accept", tmp_path / "measurements.csv")
    assert (result.status, "4 of 4 measured: 4 pass" in result.out) == (0, True)


@pytest.mark.parametrize(
    ("declared", "node", "distance"),
    [
        (Transfer.declares, "numa", "numa_distance"),
        (
            Declaration(axes={"at": Axis(route="numa"), "hops": Axis(route="distance")}),
            "at",
            "hops",
        ),
    ],
)
def test_a_workload_declares_the_axes_of_its_routes(tmp_path, declared, node, distance):
    def rate(host, gpu, places):
        return (50e9 if places[distance] == 10 else 30e9) * (0.5 if gpu == 3 else 1)

    routes = [
        (gpu, {node: n, distance: 10 if n == gpu // 2 else 32}) for gpu in range(4) for n in (0, 1)
    ]
    found = transfers(tmp_path, rate, routes, workload="mine", declaration=declared)
    assert found == {"n0:gpu3": "fail"}


def test_the_first_releases_node_burn_lines_of_one_host_may_be_repeats(tmp_path):
    figures = [Figure("flops", 4e13, "FLOP/s", "higher")]
    lines = [Outcome("gpu", f"one:gpu#{n}", figures=figures) for n in (1, 2, 3)]
    records = [simple(point=f"p{n}", outcomes=[line]) for n, line in enumerate(lines)]
    assert set(verdicts(campaign_of(tmp_path, records).folder)["verdict"]) == {"not_judged"}


def test_imported_cpus_are_not_counted_as_gpus(tmp_path):
    lines = [f"n{n}:{x} 9 iterations, 80 GB/s, 5 seconds" for n in "123" for x in ("cpu", "gpu")]
    (log := tmp_path / "burn.log").write_text("\n".join(lines))
    importers.add(Campaign(tmp_path / "out"), [log])
    counts = heatsoak("accept", tmp_path / "out").out.splitlines()
    assert [line[:12] for line in counts] == ["GPUs: 3 of 3", "CPUs: 3 of 3"]
