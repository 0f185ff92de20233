"""Measurements in CSV files, as people and spreadsheets save them."""

from unicodedata import normalize

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.benchmark_logs import OSU_BW
from support.commands import heatsoak
from support.synthetic import Fleet

from heatsoak.compat import importers
from heatsoak.config.acceptance import Accept
from heatsoak.errors import HeatsoakError
from heatsoak.store.campaign import Campaign
from heatsoak.tables import export
from heatsoak.tables.gather import gather
from heatsoak.verdicts import inputs, metric_names
from heatsoak.verdicts.accept.judge import judge

HEADER = "host,device_id,metric,value"
VALUES = [1000.5, 1001.5, 999.5, 1002.25, 998.5, 900.5]
CLEAN = "\n".join([HEADER, *(f"n{n},gpu0,flops,{value}" for n, value in enumerate(VALUES))])


def accept(tmp_path, data, *options):
    (path := tmp_path / "fleet.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return heatsoak("accept", path, "--csv", *options)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace(";100", ";1.00"),
        "Delivery of März,,,\n\n"
        + CLEAN.replace(HEADER, " Host , Device ID,METRIC,Value,")
        + "\n,,,\n",
        CLEAN.replace("1000.5", '"1,000.5"')
        .replace("n3,", f"{HEADER}\nn3,")
        .replace("flops", "Flops", 1),
    ],
)
def test_saved_forms_give_the_clean_files_result(tmp_path, data):
    clean = accept(tmp_path, CLEAN)
    assert list(clean.table["verdict"]) == ["pass"] * 5 + ["fail"]
    assert accept(tmp_path, data) == clean


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "lacks host"),
        (HEADER, "no measurements"),
        (CLEAN.replace("value", "score"), "lacks value"),
        (CLEAN.replace("999.5", "fast"), "fleet.csv:4: value 'fast' is not a number"),
        (CLEAN.replace("999.5", "999,5"), "fleet.csv:4: the row has more cells"),
        (CLEAN.replace("n2,gpu0,flops,", "n2;gpu0;flops;"), "fleet.csv:4: the header has ','"),
        (f"{CLEAN}\nn6,,,", "fleet.csv:8: the row has no metric"),
        (CLEAN.replace("n2,", ","), "fleet.csv:4: the row has no host"),
        ("host;device_id;metric;value\na;0;flops;1,234\nb;0;flops;999", "may be 1234 or 1.234"),
        (f"{HEADER},unit\na,0,time,1,s\nb,0,time,900,ms", "says ms here and s above"),
        (f"{HEADER},value\na,0,time,1,2", "two columns are named value"),
        (f"{HEADER},unit\na,0,rate,1,GB/s\nb,0,rate,8,Gb/s", "says Gb/s here and GB/s"),
        (f"{HEADER},status\na,0,time,1,ok\nb,0,time,1,timeout", "fleet.csv:3: status 'timeout'"),
        (f"{HEADER},better\na,0,cost,1,smaller", "fleet.csv:2: better 'smaller'"),
        (f"{HEADER},better\na,0,x,1,lower\nb,0,x,1,higher", "says higher here and lower"),
        (f"{HEADER},units\na,0,bw,9,GB/s\nb,0,bw,4500,MB/s", "says MB/s here and GB/s"),
        (f"{HEADER},unit\na,0,time_ms,9,s", "time_ms is in s here, and its name says ms"),
        (f"{HEADER}\na,0,bw,998\nb,0,bw,1.002".replace(",", "\t"), ":3: value '1.002' may be"),
        (CLEAN.replace("flops", "score"), "Pass --better score=lower"),
        (CLEAN.replace("flops", "power"), "Pass --better power=lower"),
        (f'{HEADER},note\na,0,time,1,"new fan\nb,0,time,9,', "fleet.csv:2: a quote opens here"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, data, message):
    result = accept(tmp_path, data)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("way", "metrics"),
    [
        (
            "lower",
            "time Energy slowdown runtime_s TimeMs kernel_ms joules usec minutes latency_p99",
        ),
        ("lower", "time_per_step errors_per_hour ecc_errors wall_clock x|msec x|secs x|ms/step"),
        ("lower", "x|µs x|minutes x|J/op x|kWh time_min latency_min"),
        ("higher", "bandwidth flops_fp64 gemm_tflops bw_gbps steps_per_time ns_per_day x|ns/day"),
        ("higher", "energy_efficiency tokens/s x|1/s x|GFLOP/J flops_per_watt min_bandwidth"),
        ("", "ecc_count ns_day images_s perf score rate bandwidth_loss time_saved time_to_failure"),
        ("", "x|m x|J/s x|W x|% time|GB/s bandwidth|s errors|1/s miss_rate"),
        ("", "tokens_ms TokensMs ops_us images_msec tokens_ms_p99 mb_ms tok_ms tokens_j"),
        ("lower", "tokens_time_ms tokens_ms|ms gemm_ms gemm_ms_avg ms_per_token"),
    ],
)
def test_a_direction_is_certain_or_absent(way, metrics):
    named = {each: each.partition("|")[::2] for each in normalize("NFKC", metrics).split()}
    found = {
        each: metric_names.direction(name, unit or metric_names.unit_in(name))
        for each, (name, unit) in named.items()
    }
    assert found == dict.fromkeys(named, way)


def test_a_unit_in_a_name_is_found_where_it_is_certain():
    units = {"time_h": "h", "TimeMs": "ms", "lat_usec": "us", "runtime_s": "s", "energy_kj": "kJ"}
    units |= {"Rate (GB/s)": "GB/s", "bw_gb_s": "GB/s", "bw_gbps": "Gb/s", "bw_GiBps": "GiB/s"}
    units |= {"gemm_tflops": "TFLOP/s", "time_min": "min"}
    units |= dict.fromkeys(["latency_min", "images_s", "ops_per_ms", "ns_day", "flops (fp64)"], "")
    assert {name: metric_names.unit_in(name) for name in units} == units


@pytest.mark.parametrize(
    ("data", "floor", "status"),
    [
        (f"{HEADER}\na,0,time_h,2", "time_h<=90min", 1),
        (f"{HEADER}\na,0,time_ms,50", "time_ms<=60ms", 0),
        ("host,device_id,metric,Value (ms)\na,0,step,50", "step<=60ms", 0),
        (f"{HEADER},unit\na,0,step,50,usec", "step<=0.06ms", 0),
    ],
)
def test_a_floor_is_converted_to_the_unit_in_a_name(tmp_path, data, floor, status):
    assert accept(tmp_path, data, "--floor", floor).status == status


def test_better_gives_a_direction_or_leaves_a_metric_unjudged(tmp_path):
    data = CLEAN.replace("flops", "Score") + "\nn0,gpu0,fan,3"
    result = accept(tmp_path, data, "--better", "score=higher", "--better", "fan=none")
    assert list(result.table["verdict"]) == ["pass"] * 5 + ["fail"]
    assert accept(tmp_path, data, "--better", "score=up").status == 2


def with_column(name, cells, values=(50, 50.1, 49.9, 50, 25, 25.1), hosts="abcdef"):
    rows = zip(hosts, values, cells.split(), strict=True)
    return "\n".join(
        [f"{HEADER},{name}", *(f"{host},0,flops,{v},{cell}" for host, v, cell in rows)]
    )


TWICE = {"values": (30, 60, 30, 60, 15, 60), "hosts": "aabbcc"}


@pytest.mark.parametrize(
    ("data", "option", "failed"),
    [
        (with_column("check", "ok ok FAILED ok ok ok", [50] * 6), "status=check", {"c"}),
        (with_column("precision", "fp64 fp32 " * 3, **TWICE), "point=precision", {"c"}),
        (with_column("bits", "64 32 " * 3, **TWICE), "point=bits", {"c"}),
        (with_column("gpu_name", "H100 " * 4 + "A100 A100"), "point=gpu_name", set()),
        (with_column("gpu", "0 1 " * 3, [60] * 5 + [30], "aabbcc"), "device_id=gpu", {"c"}),
        (with_column("gpu_type", "H H H B A V", [50, 50, 50, 90, 20, 8]), "point=gpu_type", set()),
        (with_column("exit_code", "1 " * 6, [50] * 6), "ignore=exit_code", set()),
        (with_column("exit_status", "1 " * 6, [50] * 6), "ignore=exit_status", set()),
        (with_column("result", "poor " * 6, [50] * 6), "ignore=result", set()),
        (with_column("note", "a b c d e GPU_FAILED", [50] * 6), "ignore=note", set()),
        (with_column("faults", "0 0 0 0 0 2", [50] * 6), "ignore=faults", set()),
        (with_column("xid", "0 0 0 0 0 79", [50] * 6), "ignore=xid", set()),
        (with_column("campaign", "w1 w2 " * 3, [50] * 6, "aabbcc"), "ignore=campaign", set()),
        (with_column("valid", "false " * 6, [50] * 6), "ignore=valid", set()),
        (with_column("exit_code", "0 0 1 0 0 0", [50] * 6), "ignore=exit_code", set()),
    ],
)
def test_a_column_that_would_change_the_answer_is_named(tmp_path, data, option, failed):
    refused = accept(tmp_path, data)
    assert (refused.status, f"--column {option}" in refused.err) == (2, True)
    table = accept(tmp_path, data, "--column", option).table
    assert set(table.loc[table["verdict"] == "fail", "host"]) == failed


@pytest.mark.parametrize(
    ("name", "cells"),
    [("rack", "r1 r1 r1 r1 r2 r2"), ("asset", "1 2 3 4 5 6"), ("owner", "x y z x y z")],
)
def test_a_column_that_would_not_is_left_out(tmp_path, name, cells):
    values = (50, 50.1, 49.9, 50, 25, 25.1) if name != "owner" else (50, 50, 50, 50, 50, 50)
    table = accept(tmp_path, with_column(name, cells, values)).table
    assert list(table["verdict"] == "fail") == [value < 30 for value in values]


def test_each_named_column_of_values_is_a_metric(tmp_path):
    rows = [f"r1,{n},50,{20 if n == 2 else 10},{85 if n == 2 else 60}" for n in range(4)]
    (path := tmp_path / "wide.csv").write_text("\n".join(["Rack,Node,tflops,Step ms,temp", *rows]))
    names = ["host=rack", "host=node", "device_id=node", "value=tflops", "value=Step ms"]
    rows = inputs.load(path, column=[*names, "temperature=temp"]).measurements
    own = rows.loc[rows["host"] == "r1-2", ["metric", "value", "unit", "better"]]
    assert own.to_numpy().tolist() == [
        ["tflops", 50, "TFLOP/s", "higher"],
        ["step ms", 20, "ms", "lower"],
    ]
    for wrong, said in [("value=perf", "lacks perf"), ("hots=node", "'host'"), ("x", "ROLE=NAME")]:
        with pytest.raises(HeatsoakError, match=said):
            inputs.load(path, column=[*names, wrong])


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        ("peers/fleet_sgemm_longhorn", 392),
        ("peers/fleet_pagerank_longhorn", 172),
        ("peers-more/fleet_pagerank_frontera", 248),
        ("peers-more/fleet_resnet_ls6", 219),
    ],
)
def test_published_fleets_are_read_as_they_are(sample_data, name, gpus):
    path, columns = sample_data / f"{name}.csv", ["host=node", "device_id=uuid", "value=perf"]
    rows = inputs.load(path, ["perf=lower"], columns).measurements
    assert len(rows.drop_duplicates(["host", "device_id"])) == gpus
    assert list(rows["value"]) == pytest.approx(list(pd.read_csv(path)["perf"]))


@pytest.mark.parametrize(
    "row", ["n6,gpu0,time,", "n6,gpu0,time,NaN", "n6,gpu0,time,0", "n6,gpu0,power,300"]
)
def test_a_device_without_a_figure_does_not_pass(tmp_path, row):
    result = accept(tmp_path, f"{CLEAN.replace('flops', 'time')}\n{row}")
    assert result.status == 1
    assert result.table.set_index("host")["verdict"]["n6"] == "not_measured"
    assert "6 of 7 measured" in result.err


@pytest.mark.parametrize("have", [1, 3])
def test_a_metric_that_few_devices_have_is_required_of_the_rest(tmp_path, have):
    data = CLEAN.replace("900.5", "1000") + "".join(f"\nn{n},gpu0,bw,9" for n in range(have))
    result = accept(tmp_path, data, "--floor", "bw>=5")
    missing = result.table.query("verdict == 'not_measured'")
    assert (result.status, list(missing["host"])) == (1, [f"n{n}" for n in range(have, 6)])


@pytest.mark.parametrize(("device", "model"), [("cpu", ""), ("CPU1", ""), ("gpu1", "A100")])
def test_a_metric_is_not_required_of_another_kind_or_model(tmp_path, device, model):
    rows = [f"n{n},gpu0,flops,50,\nn{n},{device},bw,9,{model}" for n in range(4)]
    assert accept(tmp_path, "\n".join([f"{HEADER},model", *rows])).status == 0


def test_a_cpu_is_no_peer_of_a_gpu(tmp_path):
    rows = [f"n{n},gpu0,flops,50\nn{n},cpu,flops,2" for n in range(4)]
    assert accept(tmp_path, "\n".join([HEADER, *rows])).status == 0


def test_a_point_for_each_device_is_refused(tmp_path):
    rows = [f"n{n},0,flops,50,p{n}" for n in range(1100)]
    result = accept(tmp_path, "\n".join([f"{HEADER},point", *rows]))
    assert (result.status, "--column ignore=point" in result.err) == (2, True)


def test_a_name_that_may_be_a_rate_has_a_unit_once_it_is_stated_to_be_lower(tmp_path):
    data, floor = f"{HEADER}\na,0,blas_ms,50", ["--floor", "blas_ms<=60ms"]
    assert accept(tmp_path, data, *floor).status == 2
    assert accept(tmp_path, data, *floor, "--better", "blas_ms=lower").status == 0


def test_times_that_are_all_zero_do_not_pass(tmp_path):
    result = accept(tmp_path, "\n".join([HEADER, *(f"n{n},0,time_ms,0" for n in range(3))]))
    assert (result.status, set(result.table["verdict"])) == (1, {"not_measured"})


def test_repeated_rows_are_repeats_and_sensor_rows_give_the_cause(tmp_path):
    sensed = "".join(f"\nn{n},gpu0,power_limit,{600 if n == 5 else 700}" for n in range(6))
    table = accept(tmp_path, f"{CLEAN}\nn0,gpu0,flops,10\nn0,gpu0,flops,1003{sensed}").table
    assert list(table["value"]) == VALUES
    assert table["cause"].iloc[-1] == "a lower power limit (600 W instead of 700 W)"


def own_table(folder, fleet):
    tables = gather(fleet.write(folder))
    for name in ("runs", "measurements"):
        export.save(getattr(tables, name), folder, name)
    return folder / "measurements.csv"


@pytest.mark.parametrize(
    "fault",
    [
        {"faults": {("nid002", 1): {"speed": 0.8}}},
        {"faults": {("nid002", 1): {"speed": 0.8, "foreign_load": 1}}},
        {"down": ("nid003",)},
    ],
)
def test_a_campaigns_own_table_gives_its_verdicts(tmp_path, fault):
    path = own_table(tmp_path, Fleet(sizes=(512, 8192), repeats=2, **fault))
    whole, table = (heatsoak("accept", each, "--csv") for each in (tmp_path, path))
    columns = ["host", "device_id", "metric", "verdict", "deviation", "point"]
    assert table.table[columns].equals(whole.table[columns])
    assert table.status == whole.status == 1


def test_a_campaigns_own_table_needs_its_own_runs_beside_it(tmp_path):
    path = own_table(tmp_path / "a", Fleet(down=("nid001",)))
    other = own_table(tmp_path / "b", Fleet()).with_name("runs.csv")
    other.replace(path.with_name("runs.csv"))
    for each in (path, other.with_name("measurements.csv")):
        result = heatsoak("accept", each)
        assert (result.status, "give the campaign's folder" in result.err) == (2, True)


def test_a_campaigns_own_table_passes_nothing_that_it_does_not_show(tmp_path):
    path = own_table(
        tmp_path, Fleet(gpus=1, repeats=2, faults={("nid002", 0): {"throttle_reasons": 0x8}})
    )
    (tmp_path / "verdicts.csv").write_text(heatsoak("accept", tmp_path, "--csv").out)
    result = heatsoak("accept", path)
    assert (result.status, "says of nid002" in result.err) == (2, True)
    pd.read_csv(path).query("host != 'nid004' or repeat == 1").to_csv(path, index=False)
    assert list(heatsoak("accept", path, "--csv").table.verdict) == [*3 * ["pass"], "not_measured"]


def test_an_imported_campaigns_own_table_may_mix_node_burn_with_other_tools(tmp_path):
    line = "n{}:gpu 100 iterations, 50000.00 GFlops, 10.0 seconds, 0.805 Gbytes\n"
    logs = [tmp_path / f"n{n}.log" for n in range(3)]
    for n, path in enumerate(logs):
        path.write_text(line.format(n) + OSU_BW)
    importers.add(campaign := Campaign(tmp_path), logs)
    for name in ("runs", "measurements"):
        export.save(getattr(gather(campaign), name), tmp_path, name)
    assert (
        list(heatsoak("accept", tmp_path / "measurements.csv", "--csv").table.verdict)
        == ["pass"] * 6
    )


def test_a_campaigns_own_table_may_be_judged_into_verdicts_csv(tmp_path):
    path = own_table(tmp_path, Fleet(gpus=1))
    (tmp_path / "verdicts.csv").touch()
    assert heatsoak("accept", path, "--csv").status == 0


@pytest.mark.parametrize(
    ("name", "cell"),
    [("page-faults", "530"), ("link_status", "up"), ("result", "N/A"), ("tests", "ok=9;failed=0")],
)
def test_a_column_that_reports_no_failure_is_left_out(tmp_path, name, cell):
    assert accept(tmp_path, with_column(name, f"{cell} " * 6, [50] * 6)).status == 0


@pytest.mark.parametrize(
    ("name", "unit", "spent"),
    [
        *((x, "", True) for x in ("time", "energy", "latency_p99", "runtime")),
        *(("solve", x, True) for x in ("J", "s/step", "ms/step")),
        *((x, "", False) for x in ("throttle_time", "latency_spikes", "energy_drift", "errors")),
        ("link", "errors/s", False),
    ],
)
def test_only_what_any_work_costs_is_never_zero(name, unit, spent):
    assert metric_names.is_spent(name, unit) == spent


def test_joined_files_must_have_one_unit_in_their_headers(tmp_path):
    result = accept(tmp_path, f"{HEADER} (ms)\nn1,0,time,9\n{HEADER} (s)\nn2,0,time,9")
    assert (result.status, ":3: this header has another unit" in result.err) == (2, True)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    out = accept(tmp_path, CLEAN.replace("n5,gpu0", "=1+1,@SUM(A1)").replace("n4", "-1")).out
    assert "\n'=1+1,'@SUM(A1),flops,fail,-0." in out
    assert "\n-1,gpu0," in out


@settings(max_examples=10)
@given(st.lists(st.floats(1, 1e15), min_size=4, max_size=12), st.randoms(), st.integers(-9, 9))
def test_verdicts_depend_on_neither_order_nor_unit(tmp_path_factory, values, random, power):
    path, found = tmp_path_factory.getbasetemp() / "any.csv", []
    for scale in (1, 2.0**power):
        rows = [f"n{n},0,flops,{value * scale!r}" for n, value in enumerate(values)]
        path.write_text("\n".join([HEADER, *random.sample(rows, len(rows))]))
        rows = judge(inputs.load(path), Accept()).rows
        found.append(dict(zip(rows["host"], rows["verdict"], strict=True)))
    assert found[0] == found[1]
    assert found[0][f"n{values.index(max(values))}"] != "fail"


@settings(max_examples=30)
@given(st.binary(max_size=30) | st.text(',;"\n\r\0 a1.', max_size=30).map(str.encode))
def test_any_bytes_give_rows_or_a_message(tmp_path_factory, tail):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(f"{CLEAN}\n".encode() + tail)
    try:
        told = len(inputs.load(path).measurements) >= len(VALUES)
    except HeatsoakError as error:
        told = str(error).startswith(str(path))
    assert told


@pytest.mark.parametrize(
    ("column", "rows", "verdict"),
    [
        ("unit", ["energy_efficiency,{low},"], "fail"),
        ("unit", ["kernel_ms,{high},"], "fail"),
        ("unit", ["sgemm,{high},ms"], "fail"),
        ("unit", ["items,{low},1/s"], "fail"),
        ("unit", ["time,0,"], "not_measured"),
        ("unit", ["latency,0,"], "not_measured"),
        ("unit", ["flops,-1,"], "not_measured"),
        ("size", ["flops,{low},512", "flops,1000,8192"], "fail"),
        ("experiment", ["flops,{low},small", "flops,1000,large"], "fail"),
        ("status", ["flops,100,ok", "flops,100,{status}"], "fail"),
    ],
)
def test_a_bad_device_in_a_hand_made_file_does_not_pass(tmp_path, column, rows, verdict):
    odd, usual = ({"low": 70, "high": 130, "status": "FAILED"}, {"low": 100, "high": 100})
    lines = [
        f"n{n},0," + row.format(**(usual | {"status": "ok"} if n else odd))
        for n in range(5)
        for row in rows
    ]
    (path := tmp_path / "m.csv").write_text(
        "\n".join([f"host,device_id,metric,value,{column}", *lines])
    )
    result = heatsoak("accept", path, "--csv")
    others = "pass" if verdict == "fail" else verdict
    assert (result.status, list(result.table["verdict"])) == (1, [verdict] + [others] * 4)


@pytest.mark.parametrize(
    ("column", "rows", "verdict"),
    [
        ("unit", ["ns_per_day,{low},"], "fail"),
        ("unit", ["time_steps,{low},1/s"], "fail"),
        ("unit", ["power_efficiency,{low},", "flops,100,"], "fail"),
        ("unit", ["wall_clock,{high},", "flops,100,"], "fail"),
        ("unit", ["retransmits_per_s,{high},"], "fail"),
        ("unit", ["gpu_temp,{low},", "flops,100,"], "pass"),
        ("better", ["score,{high},{way}"], "fail"),
        ("case", ["flops,{low},a", "flops,1000,b"], "fail"),
        ("status", ["flops,100,ok", "flops,100,{error}"], "fail"),
        ("status", ["flops,100,ok", "flops,100,{skip}"], "not_measured"),
    ],
)
def test_names_and_keywords_mean_what_people_mean(tmp_path, column, rows, verdict):
    odd = {"low": 70, "high": 130, "way": "", "error": "Error", "skip": "skipped"}
    usual = {"low": 100, "high": 100, "way": "lower", "error": "PASS", "skip": ""}
    lines = [f"n{n},0," + row.format(**usual if n else odd) for n in range(5) for row in rows]
    table = accept(tmp_path, "\n".join([f"{HEADER},{column}", *lines])).table
    assert set(table.loc[table["host"] != "n0", "verdict"]) == {"pass"}
    assert verdict in set(table.loc[table["host"] == "n0", "verdict"])


def test_what_is_assumed_of_each_metric_is_said(tmp_path):
    said = accept(tmp_path, f"{CLEAN}\nn0,gpu0,time,1\nn0,gpu0,pwr,300").err.splitlines()
    assert said[:3] == [
        "Not judged: pwr.",
        "Taken as better when higher: flops.",
        "Taken as better when lower: time.",
    ]


def test_a_copy_over_pcie_is_no_sensor_reading(tmp_path):
    result = accept(tmp_path, f"{CLEAN}\nn0,gpu0,pcie_h2d,55")
    assert (result.status, "--better pcie_h2d=lower" in result.err) == (2, True)


def test_a_note_may_span_lines_and_a_clock_may_be_in_mhz(tmp_path):
    rows = [f"n{n},0,flops,{value},{1200 if n == 5 else 1530}," for n, value in enumerate(VALUES)]
    rows[0] += '"first line\nand a second, too"'
    table = accept(tmp_path, "\n".join([f"{HEADER},clock,note", *rows])).table
    assert list(table["cause"]) == [""] * 5 + ["down-clocked (1200 MHz instead of 1530 MHz)"]


@pytest.mark.parametrize(
    ("unit", "floor", "status", "said"),
    [
        ("kJ", "energy<=5 kJ", 1, "energy is 9 kJ, which is above the limit of 5 kJ"),
        ("kJ", "energy<=5k", 1, "above the limit of 5 kJ"),
        ("kJ", "energy<=9500 J", 0, "4 pass"),
        ("min", "energy<=90 s", 1, "above the limit of 1.5 min"),
        ("s", "energy>=1 min", 1, "below the floor of 60 s"),
        ("MB/s", "energy>=1 GB/s", 1, "below the floor of 1,000 MB/s"),
        ("Gb/s", "energy>=2 GB/s", 1, "the results are in Gb/s"),
        ("kWh", "energy<=5 kJ", 1, "the results are in kWh"),
        ("J", "energy<=5 kW", 1, "the results are in J"),
        ("steps/s", "energy>=1k", 1, "below the floor of 1,000 steps/s"),
        ("kJ", "energy<=5", 1, "energy is 9 kJ, which is above the limit of 5 kJ"),
        ("kJ", "energy<=10", 0, "4 pass"),
        ("J", "energy<=5 kJ", 0, "4 pass"),
    ],
)
def test_a_floor_is_never_set_against_figures_in_another_unit(tmp_path, unit, floor, status, said):
    rows = [f"n{n},0,energy,9,{unit}" for n in range(4)]
    (path := tmp_path / "m.csv").write_text("\n".join([f"{HEADER},unit", *rows]))
    result = heatsoak("accept", path, "--floor", floor, "--better", "energy=lower")
    assert (result.status, said in result.out) == (status, True)
