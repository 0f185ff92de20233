import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support.benchmark_logs import HPL, HPL_END, OSU_BW, nccl, solved

from heatsoak.errors import HeatsoakError
from heatsoak.workloads.command.readers import READERS


def read(name, text):
    rows = READERS[name].read(text)
    return [row.columns | {x.metric: x.value for x in row.figures} for row in rows]


def failures(name, text):
    return [(row.failure, row.wrong_values) for row in READERS[name].read(text) if row.failure]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("# Size  Latency (us)\n8  1.25\n", {"size": 8, "latency": 1.25e-6}),
        ("# Size  Bi-Bandwidth (MB/s)\n8  1.25\n", {"size": 8, "bandwidth": 1.25e6}),
        ("# Avg Latency(us)\n   3.50\n", {"latency": 3.5e-6}),
        (
            "# [ pairs: 2 ] [ window size: 64 ]\n# Size  MB/s  Messages/s\n8  16.00  2000000.00\n",
            {"pairs": 2, "window": 64, "size": 8, "bandwidth": 16e6, "message_rate": 2e6},
        ),
        (
            "# Size  Avg Latency(us)  Min Latency(us)  Max Latency(us)  Iterations  Validation "
            "P50 Tail Lat(us)\n# Datatype: MPI_INT.\n8  2.00  1.00  3.00  100  Pass  1.90\n",
            {"dtype": "MPI_INT", "size": 8, "latency": 2e-6},
        ),
        (
            "# Overall = Coll. Init + Compute + MPI_Test + MPI_Wait\n\n"
            "# Size  Overall(us)  Compute(us)  Pure Comm.(us)  Overlap(%)\n8 9.00 5.00 4.00 0.00\n",
            {"size": 8, "latency": 4e-6},
        ),
        (
            "# Send Buffer on DEVICE (D) and Receive Buffer on HOST (H)\n# Size Bandwidth (MB/s)\n"
            "[n1:77] a warning\n8  0.00\n2 total processes\n",
            {"source": "D", "destination": "H", "size": 8, "bandwidth": None},
        ),
    ],
)
def test_osu_layouts(table, expected):
    assert read("osu", f"# OSU MPI Some Test v7.4\n{table}") == [{"test": "Some"} | expected]


def test_osu_tests_in_one_log_stay_apart_and_labels_do_no_harm():
    log = "# OSU MPI Init Test\nnprocs: 2\n" + OSU_BW + OSU_BW.replace("MPI B", "MPI Bi-Dir B")
    labelled = "".join(f"[1,0]<stdout>:{line}\n" for line in log.splitlines())
    assert read("osu", labelled) == read("osu", log)
    assert [x["test"] for x in read("osu", log)] == ["Bandwidth"] * 2 + ["Bi-Dir Bandwidth"] * 2


def test_osu_fails_by_its_validation():
    log = "# OSU MPI Latency Test\n# Size  Latency (us)  Validation\n1  1.00  Pass\n2  1.00  Fail\n"
    assert failures("osu", log) == [("wrong result: OSU's validation failed at 2 B", 1)]
    assert failures("osu", OSU_BW + "DATA VALIDATION ERROR: osu_bw exited")[0][1] == 1


@pytest.mark.parametrize(
    ("row", "error"),
    [("4096  1.71", "out of order"), ("2097152  12001.00[n1:77] a warning", "garbled")],
)
def test_osu_rows_that_another_program_printed_or_spoilt_are_refused(row, error):
    with pytest.raises(HeatsoakError, match=error):
        read("osu", f"{OSU_BW}{row}\n")


@pytest.mark.parametrize("row", ["0  1284.95  20.42", "32000000  12.3"])
def test_another_programs_table_may_follow_osus(row):
    assert read("osu", f"{OSU_BW}Bandwidth between GPUs\n{row}\n") == read("osu", OSU_BW)


def test_osu_in_another_unit_is_refused():
    with pytest.raises(HeatsoakError, match="expected a latency in us"):
        read("osu", OSU_BW.replace("MB/s", "MiB/s"))


def test_nccl_gives_the_out_of_place_figures_and_the_average():
    small, large, average = read("nccl-tests", nccl())
    run = {"op": "all_reduce", "ranks": 4}
    figures = {"bus_bandwidth": 150e9, "bandwidth": 100e9, "time": 0.01}
    assert large == run | {"size": 10**9, "dtype": "float", "redop": "sum"} | figures
    assert average == run | {"sizes": "1000..1000000000", "average_bus_bandwidth": 70e9}
    # Printed as 0.03 and 0.04.
    assert (small["bandwidth"], small["bus_bandwidth"]) == pytest.approx((25e6, 37.5e6))


@pytest.mark.parametrize("host", ["n1", "3f2a9c", "unlisted"])
@pytest.mark.parametrize("cell", ["sum -1", "150.00 0", "120.00 0"])
def test_nccl_debug_lines_may_split_a_row(host, cell):
    whole = nccl(hosts=["n1", "3f2a9c"])
    log = whole.replace(cell, f"{cell}{host}:12:34 [0] NCCL INFO Connected all rings\n")
    assert read("nccl-tests", log) == read("nccl-tests", whole)
    assert not failures("nccl-tests", log)


def test_only_a_program_of_nccl_tests_names_the_operation():
    log = "+ all_reduce_perf | tee nccl_perf.log\n" + nccl(program="")
    assert read("nccl-tests", log) == read("nccl-tests", nccl())


def test_a_hypercubes_rates_are_the_printed_ones():
    row = "4000 250 float none -1 10.00 0.30 0.30 0 10.00 0.30 0.30 0"
    assert read("nccl-tests", nccl(row, program="hypercube_perf"))[0]["bandwidth"] == 0.3e9


@pytest.mark.parametrize(
    ("row", "op"),
    [
        ("4000 1000 float sum -1 1.00 4.00 6.00 0 1.00 4.00 6.00 0", "all_reduce"),
        ("4000 1000 float sum -1 1.00 4.00 4.00 0 1.00 4.00 4.00 N/A", "sendrecv"),
        ("4000 500 half sum -1 1.00 4.00 3.00 0 1.00 4.00 3.00 0", "reduce_scatter"),
        ("4000 250 float none -1 1.00 4.00 3.00 0 1.00 4.00 3.00 0", "all_gather"),
        ("4000 250 float none -1 1.00 4.00 3.00 0 1.00 4.00 3.00 N/A", "all_to_all"),
        ("4000 250 float none -1 1.00 4.00 3.00 N/A 1.00 4.00 3.00 N/A", None),
        ("4000 4000 int8 none 0 1.00 4.00 4.00 0 1.00 4.00 4.00 0", "broadcast"),
        ("4000 250 float none 0 1.00 4.00 3.00 0 1.00 4.00 3.00 0", None),
    ],
)
def test_the_rows_of_older_nccl_tests_tell_the_operation(row, op):
    assert read("nccl-tests", nccl(row, program=""))[0]["op"] == op


def test_the_next_nccl_run_does_not_take_the_last_ones_name():
    row = "4000 250 float none -1 1.00 4.00 3.00 0 1.00 4.00 3.00 0"
    assert read("nccl-tests", nccl() + nccl(row, program=""))[-1]["op"] == "all_gather"


def test_nccl_fails_by_its_own_checks():
    log = nccl("4000 1000 float sum -1 1.00 4.00 6.00 0 1.00 4.00 6.00 1e+06", "1 FAILED")
    assert [count for _, count in failures("nccl-tests", log)] == [10**6, 1]
    [(reason, count)] = failures("nccl-tests", nccl().replace(": 70 ", ": 70 FAILED"))
    assert "NCCL_TESTS_MIN_BW" in reason
    assert not count
    crash = nccl().partition("# Out")[0] + "n1: Test NCCL failure common.cu:1 'remote process'"
    with pytest.raises(HeatsoakError, match="remote process"):
        read("nccl-tests", crash)


def test_one_nccl_rank_gives_no_bus_bandwidth():
    rows = READERS["nccl-tests"].read(nccl(hosts=["n1"]))
    assert {x.metric for row in rows for x in row.figures} == {"bandwidth", "time"}
    assert all("one rank" in row.warnings[0] for row in rows)


def test_hpl_gives_a_row_for_each_system():
    assert read("hpl", HPL) == [
        {"size": size, "block": 256, "grid": "2x4", "algorithm": "WR11C2R4"}
        | {"flops": flops, "time": 2.5}
        for size, flops in ((1000, 1.5e11), (2000, 2.5e12))
    ]
    assert read("hpl", solved(1000, "1.5e+02 ( 1.875e+01)"))[0]["flops"] == 1.5e11


def test_hpl_fails_by_its_residual_or_a_skipped_test():
    [(reason, count)] = failures("hpl", HPL.replace("PASSED", "FAILED", 1))
    assert (count, "N = 1000" in reason) == (1, True)
    log = HPL.replace("0 tests skipped", "1 tests skipped").replace(
        "Finished", ">>> Memory allocation failed <<<\nFinished"
    )
    assert failures("hpl", log) == [("HPL skipped 1 of its tests: Memory allocation failed", 0)]


def test_hpl_without_its_check_is_marked():
    log = HPL.replace("...... PASSED", "").replace("and passed residual checks", "without checking")
    assert all("did not check" in row.warnings[0] for row in READERS["hpl"].read(log))


def test_hpl_with_a_test_missing_in_the_middle_is_refused():
    with pytest.raises(HeatsoakError, match="cut off"):
        read("hpl", "HPLinpack 2.3\n" + solved(1000, "1.5e+02") + HPL_END)


@pytest.mark.parametrize(("name", "log"), [("osu", OSU_BW), ("nccl-tests", nccl()), ("hpl", HPL)])
def test_a_log_that_is_cut_anywhere_gives_no_other_value(name, log):
    whole = read(name, log)
    for end in range(len(log)):
        try:
            found = read(name, log[:end])
        except HeatsoakError:
            continue
        # OSU prints nothing after its last row.
        assert found == (whole[: len(found)] if name == "osu" else whole)


@seed(1)
@settings(max_examples=300, deadline=None)
@given(st.data())
def test_a_garbled_log_is_read_or_refused(data):
    logs = [("osu", OSU_BW), ("nccl-tests", nccl()), ("nccl-tests", nccl(program="")), ("hpl", HPL)]
    name, log = data.draw(st.sampled_from(logs))
    words = log.split(" ")
    for _ in range(3):
        place = data.draw(st.integers(0, len(words) - 1))
        words[place] = data.draw(st.sampled_from(["", "nan", "inf", "-1", "N/A", "0", "1.5", "\n"]))
    try:
        rows = READERS[name].read(" ".join(words))
    except HeatsoakError:
        return
    assert all(x.value is None or 0 < x.value < 1e30 for row in rows for x in row.figures)
