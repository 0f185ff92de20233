from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analysis.commands import heatsoak
from analysis.synthetic import Fleet, campaign_of, simple, trace, uuid

from heatsoak.campaign import Campaign, Manifest
from heatsoak.outcomes import Outcome
from heatsoak.plan.answers import Accept, Floor, read_limit
from heatsoak.traces import Channel

ODD = ("nid002", 1)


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
        ({"power_limit": 600, "clock": 1.5e9}, "a lower power limit (600 W against 700 W)"),
        ({"pcie_width": 8}, "a narrower PCIe link (x8 against x16)"),
        ({"memory_clock": 1.6e9}, "a lower memory clock (1600 MHz against 2619 MHz)"),
        ({"foreign_load": 1}, "foreign load"),
        ({"foreign_load": 0.1}, "foreign load"),
        ({}, "none shows in the telemetry"),
    ],
)
def test_a_slow_device_fails_with_its_cause(tmp_path, fault, cause):
    Fleet(faults={ODD: {"speed": 0.85, **fault}}).write(tmp_path)
    table = verdicts(tmp_path)
    assert odd(table)["cause"].startswith(cause)
    assert odd(table)["deviation"] == pytest.approx(-0.15, abs=0.01)
    assert table["verdict"].value_counts().to_dict() == {"pass": 15, "fail": 1}


def test_suspects_alone_exit_0(tmp_path):
    Fleet(faults={ODD: {"speed": 0.965}, ("nid003", 0): {"speed": 1.2}}).write(tmp_path)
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
    assert out.endswith("15 pass, 0 suspect, 0 fail, 1 not judged.\nRetest: nid002\n")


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
    short.outcomes[3] = Outcome("gpu", status="failed", reason="it has 3 of 4 GPUs")
    campaign_of(tmp_path, [whole, short])
    result = heatsoak("accept", tmp_path)
    assert "7 of 8 measured: 7 pass, 0 suspect, 1 fail" in result.out
    assert result.out.endswith("Drain: nid002\n")


@pytest.mark.parametrize(
    ("status", "verdict"),
    [("failed", "fail"), ("skipped", "not_measured"), ("not_measured", "not_measured")],
)
def test_a_run_that_reached_no_device_counts_against_all_of_them(tmp_path, status, verdict):
    fleet = Fleet(sizes=(512, 1024))
    record = fleet.record(next(fleet.points()))
    fleet.write(tmp_path).add(replace(record, outcomes=[Outcome("gpu", status=status)]))
    table = verdicts(tmp_path)
    assert list(table.loc["nid001", "verdict"]) == [verdict] * 4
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
    assert result.out.endswith(" not measured.\nRetest: nid[001-004]\n")
    assert "0 fail" in result.out


@pytest.mark.parametrize(
    ("failure", "others", "drained"),
    [
        (Outcome("gpu", "GPU-1", "H100", at_fault=True), [], True),
        (Outcome("gpu", "GPU-1", "H100"), [Outcome("gpu", "GPU-2", "H100")], True),
        (Outcome("gpu", "GPU-1", "A100"), [Outcome("gpu", "GPU-2", "H100")], False),
        (Outcome("gpu"), [Outcome("cpu", "cpu", "EPYC")], False),
        (Outcome("gpu:3"), [Outcome("gpu:0", "GPU-2", "H100")], False),
        (Outcome(""), [Outcome("")], True),
    ],
)
def test_a_failed_run_fails_a_device_only_on_evidence(tmp_path, failure, others, drained):
    failed = simple(outcomes=[replace(failure, status="failed")])
    made = [simple(repeat=2, outcomes=[other]) for other in others]
    campaign_of(tmp_path, [failed, *made])
    result = heatsoak("accept", tmp_path)
    assert (result.status, "Drain: one" in result.out) == (1, drained)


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
    assert "too few peers and no floor" in alone.out
    assert "1 of 1 measured: 0 pass" in alone.out
    assert heatsoak("accept", tmp_path, "--floor", "bandwidth>=49 GB/s").status == 0
    low = heatsoak("accept", tmp_path, "--floor", "bandwidth>=51G")
    assert "fails: bandwidth of 50 GB/s in triad is below the floor of 51 GB/s" in low.out
    assert heatsoak("accept", tmp_path, "--floor", "bandwidth>=fast").status == 2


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
    assert out.count("in gemm (size 1000) is below the floor of 54 TFLOP/s") == 8
    assert out.count("above 80 °C") == 1
    assert "A floor applies to no figure" in out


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
    fleet = Fleet(nodes=2, gpus=3, faults={("nid002", slot): {"speed": 0.5} for slot in range(3)})
    points = list(fleet.points())
    fast, slow = map(fleet.record, points)
    slow.outcomes = [replace(outcome, model="A100") for outcome in slow.outcomes]
    twice = [*points, *(replace(point, experiment="again") for point in points)]
    campaign_of(tmp_path, [fast, slow]).write_manifest(Manifest(twice))
    table = verdicts(tmp_path)
    assert list(table["verdict"]) == ["not_measured"] * 6
    assert "(3 like devices" in table["cause"].iloc[0]


def test_a_node_that_lost_cores_keeps_its_peers(tmp_path):
    records = [
        simple(100.0 + n / 10, host=f"n{n}", point=f"p{n}", params={"threads": "all"})
        for n in range(5)
    ]
    records.append(simple(75.0, host="n5", point="p5", params={"threads": "all"}))
    for record in records:
        record.outcomes[0].columns = {"threads": 48 if record.host == "n5" else 64}
    campaign_of(tmp_path, records)
    assert verdicts(tmp_path).loc["n5", "cpu"]["cause"] == "fewer threads (48 against 64)"


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("sgemm", "392 of 392 measured: 387 pass, 1 suspect, 4 fail"),
        ("pagerank", "172 of 172 measured: 172 pass, 0 suspect, 0 fail"),
    ],
)
def test_the_longhorn_fleets(tmp_path, sample_data, name, counts):
    rows = pd.read_csv(sample_data / "peers" / f"fleet_{name}_longhorn.csv", dtype=str)
    rows = rows.rename(columns={"uuid": "device_id", "perf": "value", "temp": "temperature"})
    rows = rows.assign(
        host=rows["cabinet"] + "-" + rows["node"], metric="time", clock=rows["freq"] + "e6"
    )
    rows.to_csv(tmp_path / "fleet.csv", index=False)
    out = heatsoak("accept", tmp_path / "fleet.csv").out
    assert counts in out
    assert ("hot and down-clocked" in out) == (name == "sgemm")


def test_the_node_burn_fleet(tmp_path, sample_data):
    lines = (sample_data / "peers" / "nodeburn_batch_16gpu.txt").read_text().splitlines()
    rows = [f"{line[:9]},gpu{n % 4},flops,{line.split()[3]}" for n, line in enumerate(lines)]
    (tmp_path / "fleet.csv").write_text("\n".join(["host,device_id,metric,value", *rows]))
    out = heatsoak("accept", tmp_path / "fleet.csv").out
    assert out.startswith("The whole node nid001274 is slow")
    assert out.endswith("12 pass, 2 suspect, 2 fail.\nDrain: nid001274\n")
