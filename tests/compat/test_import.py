import json
from pathlib import Path

import pandas as pd
import pytest
from support.outputs import STREAM, as_csv, tables
from support.project import Project

from heatsoak.compat import importers
from heatsoak.config.acceptance import Accept, Floor
from heatsoak.errors import HeatsoakError
from heatsoak.store.campaign import Campaign
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept.judge import judge

pytestmark = pytest.mark.usefixtures("fresh_folder")

BURN = "n1:gpu    {} iterations, {} GB/s,     10.0 seconds\n"
NAME = "Comm_cudaMemcpyAsync_PinnedToGPU/1/3/log2(N):32/manual_time"
SCOPE_CSV = f"""\
Running ./comm_scope
Load Average: 0.1, 0.2, 0.3
name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,\
error_occurred,error_message,"bytes","cuda_id","numa_id"
"{NAME}",6,80,1,ms,5.36871e+10,,,,,4.29497e+09,3,1
"{NAME}",6,100,1,ms,4.29497e+10,,,,,4.29497e+09,3,1
"{NAME}_mean",2,90,1,ms,4.83184e+10,,,,,4.29497e+09,3,1
"{NAME.replace("32", "33")}",,,,,,,,true,"out of memory"
"""
LIKWID = as_csv(
    "L2", "", tables({"INSTR_RETIRED_ANY,FIXC0": [8, 9]}, {"CPI": ["0.5000", "1.5000"]})
)


def imported(*paths, **texts):
    for name, text in texts.items():
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    importers.add(Campaign(Path("out")), [*paths, *map(Path, texts)])
    return gather(Campaign(Path("out")))


def test_every_value_of_the_public_likwid_samples(sample_data):
    expected = pd.read_csv(sample_data / "likwid/expected.csv", dtype=str, keep_default_na=False)
    files = {*expected["file"], "timeline_l3_zen2.stdout.txt"}
    table = imported(*(sample_data / "likwid" / name for name in files)).counters
    keys = ["file", "group", "region", "name", "unit", "scope"]
    first = table.drop_duplicates(keys).set_index(keys)["value"]
    for file, group, region, label, scope, text in expected.itertuples(index=False):
        name, _, unit = label.removesuffix("]").partition(" [")
        value = first[file, group, region, name, unit, scope]
        assert pd.isna(value) if text in ("-", "nil", "inf", "0") else value == float(text)
    assert table["value"].isna().sum() == 22


def test_the_public_fleet_gives_its_counts(sample_data):
    devices = judge(imported(sample_data / "peers/nodeburn_batch_16gpu.txt"), Accept()).devices
    assert devices["verdict"].value_counts().to_dict() == {"pass": 12, "fail": 2, "suspect": 2}
    assert set(devices.loc[devices["verdict"] != "pass", "host"]) == {"nid001274"}


def test_public_comm_scope_files(sample_data):
    files = sorted((sample_data / "peers").glob("commscope_*pinned_to_gpu*.json"))
    summary = imported(*files).summary.query("metric == 'bandwidth'")
    assert set(summary["n"]) == {5}
    largest = summary[summary["size"] == 2**33].sort_values("device_id")
    assert list((largest["median"] / 1e9).round(1)) == [70.3, 41.3]
    assert [name[-4:] for name in largest["device_id"]] == ["gpu0", "gpu2"]
    with pytest.raises(HeatsoakError, match=r"time_limit\.json: line \d+: this JSON is cut off"):
        imported(sample_data / "peers/commscope_012_cut_by_time_limit.json")


@pytest.mark.parametrize("saved", [str, lambda text: text.replace(",", ";").replace(".", ",")])
def test_comm_scope_csv(saved):
    found = imported(log=saved(SCOPE_CSV))
    columns = ["device_id", "numa", "size", "repeat", "status"]
    assert found.runs[columns].to_numpy().tolist() == [
        ["log:gpu3", 1, 2**32, 1, "ok"],
        ["log:gpu3", 1, 2**32, 2, "ok"],
        ["log:gpu3", 1, 2**33, 1, "failed"],
    ]
    assert list(found.measurements["value"]) == [5.36871e10, 0.08, 4.29497e10, 0.1]


def test_a_skipped_benchmark_fails_no_device():
    row = {"name": NAME, "skipped": True, "skip_message": "no peer", "real_time": 0.0}
    as_text = SCOPE_CSV.replace('true,"out of memory"', 'false,"no peer"')
    runs = imported(a=json.dumps({"benchmarks": [row]}), b=as_text).runs.query("status != 'ok'")
    assert runs[["status", "reason"]].to_numpy().tolist() == [["skipped", "no peer"]] * 2


@pytest.mark.parametrize(
    ("lines", "stated"),
    [
        (" Number of Threads =           16", {"threads": 16}),
        (
            "Data is distributed across 2 MPI ranks\nNumber of Threads counted for rank 0 = 9",
            {"threads": 9, "ranks": 2},
        ),
    ],
)
def test_the_threads_of_fortran_and_mpi_stream(lines, stated):
    runs = imported(log=STREAM.replace("Number of Threads counted = 4", lines)).runs
    assert runs.loc[0, list(stated)].to_dict() == stated


def test_each_node_burn_line_is_a_device_and_sizes_stay_apart():
    imported(first=BURN.format(1000, 1200) + BURN.format(500, 600) + BURN.format(0, "-nan"))
    found = imported(second=BURN.format(990, 1188))
    assert list(found.runs["device_id"].sort_values()) == [f"n1:gpu#{n}" for n in (1, 2, 3, 4)]
    assert (found.runs["case"].nunique(), sum(found.runs["status"] == "failed")) == (1, 1)
    mixed = imported(third=BURN.format(1000, 1200) + BURN.format(100_000, 3600))
    assert list(mixed.runs["footprint"].dropna()) == [36e7]
    assert sorted(mixed.runs["case"].value_counts()) == [1, 5]


LINE, READY = BURN.format(1000, 1200), "n1:gpu finished initialisation in 1.5 seconds\n"
POWER, OTHER = "n1:power [total 2100]\n", LINE.replace("n1", "n2")


@pytest.mark.parametrize(
    ("logs", "verdict"),
    [
        ([LINE * 3], "not_judged"),
        ([LINE, LINE, LINE], "not_judged"),
        ([(READY + LINE) * 3], "not_judged"),
        ([(LINE + POWER) * 3], "not_judged"),
        ([f"0: {LINE}" * 3], "not_judged"),
        ([(READY * 2 + LINE * 2) * 2], "not_judged"),
        ([LINE + OTHER, LINE + OTHER], "not_judged"),
        ([READY * 3 + LINE * 3], "pass"),
        ([LINE + POWER + LINE * 3], "pass"),
        (["".join(f"{task:2}: {LINE}" for task in (9, 10, 11))], "pass"),
        ([LINE * 4 + OTHER * 4], "not_judged"),
        ([LINE * 2 + OTHER * 2 + LINE.replace("n1", "n3") * 2], "pass"),
        ([LINE, OTHER, LINE.replace("n1", "n3")], "pass"),
    ],
)
def test_node_burn_lines_pass_as_peers_only_if_they_are_of_different_gpus(logs, verdict):
    tables = imported(**{f"log{number}": text for number, text in enumerate(logs)})
    gpus = [each for each in judge(tables, Accept()).by_device if each.kind == "gpu"]
    assert {each.verdict for each in gpus} == {verdict}
    assert all("may be repeats" in x.reason for each in gpus for x in each.findings)
    assert judge(tables, Accept(floors=[Floor.from_text("bandwidth>=1TB/s")])).accepted


def test_a_slow_line_of_one_node_still_fails():
    found = judge(imported(log=LINE * 3 + BURN.format(800, 960)), Accept()).devices
    assert list(found["verdict"]) == ["fail"] + ["not_judged"] * 3


def test_node_burns_power_is_the_nodes_and_is_not_judged():
    found = imported(log=BURN.format(1000, 1200) + "n1:power [total 2100, gpu0 410, gpu1 -nan]\n")
    watts = found.measurements.query("unit == 'W'").set_index("metric")
    assert watts["value"].fillna(-1).to_dict() == {
        "power": 2100,
        "power_gpu0": 410,
        "power_gpu1": -1,
    }
    assert watts.loc["power", ["host", "device_id", "load"]].tolist() == [
        "n1",
        "node",
        "gpu stream",
    ]
    assert list(judge(found, Accept()).devices["device_id"]) == ["n1:gpu#1"]


def test_runs_of_one_log_are_repeats_and_a_file_counts_once():
    failed = STREAM.replace("Solution Validates", "Failed Validation on array a[]")
    imported(node1=(STREAM + failed).replace("\n", "\r\n").encode("utf-16"), profile=LIKWID * 2)
    found = imported(profile=LIKWID * 2)
    assert found.runs[["workload", "repeat", "status"]].to_numpy().tolist() == [
        ["likwid", 1, "ok"],
        ["likwid", 2, "ok"],
        ["STREAM", 1, "ok"],
        ["STREAM", 2, "failed"],
    ]
    triad = found.measurements.iloc[0]
    assert list(triad[["host", "size", "threads", "value"]]) == ["node1", 2_000_000, 4, 14_000.5e6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to read"),
        (bytes(range(256)), "not text in UTF-8"),
        ("ERROR: The selected register PMC0 is in use.\n", "counters in use"),
        ("1 2 1 0.5 1.25 1.5\n", "no header"),
        (BURN.format(1, 2)[:-9], "line 1: this node-burn result is cut off"),
        (BURN.format(1, 2) + "n1:power [total 21", "line 2: this node-burn result is cut off"),
        (STREAM[:-100], "no STREAM row for Triad"),
        (SCOPE_CSV[: SCOPE_CSV.index("4.29497e+10") + 3], "line 5: this CSV is cut off"),
        (json.dumps({"benchmarks": [{"name": f"{NAME}_mean"}]}), "aggregate rows do not count"),
        (json.dumps({"benchmarks": [{"name": NAME}]}), "lacks 'real_time'"),
        (json.dumps({"benchmarks": [1]}), "no list"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_imported(text, message):
    with pytest.raises(HeatsoakError, match=f"^bad:? .*{message}"):
        imported(good=STREAM, bad=text)
    assert not Path("out").exists()


def test_the_command_makes_tables_and_a_report(tmp_path):
    Path("a.csv").write_text(LIKWID)
    Path("b.csv").write_text(LIKWID.replace("8,9", "-,-"))
    output = Project(tmp_path).heatsoak("import", "a.csv", "b.csv", "--out", "out")
    assert "b.csv: not_measured: likwid read no counter" in output
    counters = pd.read_csv("out/tables/counters.csv").dropna(subset="value")
    assert list(counters["value"]) == [8, 9, 0.5, 1.5]
    assert "Counted by likwid" in Path("out/report.html").read_text()
