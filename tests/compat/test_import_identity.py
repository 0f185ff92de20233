"""Whose result an imported number is, in which unit, and that it counts once."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.outputs import STREAM, as_ascii, tables

from heatsoak.compat import importers
from heatsoak.errors import HeatsoakError
from heatsoak.store import records
from heatsoak.store.campaign import Campaign
from heatsoak.tables.gather import gather
from heatsoak.workloads.command import stream_table

pytestmark = pytest.mark.usefixtures("fresh_folder")

BANNER = f"{'-' * 80}\nCPU name:\tSome CPU\n"


def burn(host, count=1, rate=900):
    line = "{}:gpu 50 iterations, {}.00 GFlops, 30.0 seconds, 2.400 Gbytes\n"
    return "".join(line.format(host, rate + n) for n in range(count))


def stream(triad):
    return STREAM.replace("14000.5", f"{triad}.0")


def profile(instructions, region="", threads=("HWThread 0",), group="CLOCK"):
    events = {"INSTR_RETIRED_ANY,FIXC0": [instructions] * len(threads)}
    return as_ascii(group, region, tables(events, {"CPI": [0.5] * len(threads)}, threads))


def add(files, host="", out="out"):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    importers.add(Campaign(Path(out)), [*map(Path, files)], host)
    return gather(Campaign(Path(out)))


def triads(found):
    return found.measurements.query("metric == 'triad'")


def rows(table, *columns):
    return sorted(table.reindex(columns=columns).fillna(-1).itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("heading", "factor"),
    [("Rate (GB/s)", 1e9), ("Best Rate MiB/s", 2**20), ("Rate (MBytes/sec)", 1e6)],
)
def test_stream_rates_have_the_unit_of_their_heading(heading, factor):
    triad, *_ = stream_table.figures(STREAM.replace("Best Rate MB/s", heading))
    assert triad.value == 14000.5 * factor


@pytest.mark.parametrize("heading", ["Rate (Gbit/s)", "Rate (MFLOPS)"])
def test_an_unknown_stream_unit_is_an_error(heading):
    with pytest.raises(HeatsoakError, match="expected a unit"):
        stream_table.figures(STREAM.replace("Best Rate MB/s", heading))


def test_fortran_stream_states_its_type_before_its_banner():
    plain = STREAM.replace("This system uses 8 bytes per array element.\n", "")
    log = "".join(f" Assuming {size} bytes per DOUBLE PRECISION word\n{plain}" for size in (8, 4))
    runs = add({"n1": log}).runs
    assert rows(runs, "dtype", "repeat") == [("fp32", 1), ("fp64", 1)]


def test_each_step_of_a_thread_sweep_is_a_run():
    step = "Number of Threads requested = 8\nFunction Rate (MB/s) Avg time\nTriad: 9.0 1 1 1\n"
    with pytest.raises(HeatsoakError, match="cut off"):
        add({"n1": STREAM + step[:-8]})
    found = add({"n1": STREAM + step.rstrip()})
    assert rows(triads(found), "threads", "size", "value") == [(4, 2e6, 14000.5e6), (8, 2e6, 9e6)]
    assert "no validation" in found.runs.query("threads == 8")["warnings"].item()


def test_the_labels_of_a_parallel_shell_name_the_hosts():
    def labelled(first, second):
        pairs = zip(stream(1).splitlines(), stream(2).splitlines(), strict=True)
        return "".join(f"{first}: {a}\n{second}: {b}\n" for a, b in pairs)

    found = add({"all.log": labelled("n1", "n2")})
    assert rows(triads(found), "host", "value") == [("n1", 1e6), ("n2", 2e6)]
    with pytest.raises(HeatsoakError, match="2 tasks"):
        add({"tasks.log": labelled(0, 1)})
    with pytest.raises(HeatsoakError, match="2 tasks"):
        add({"ranks.log": labelled("[1,0]<stdout>", "[1,1]<stdout>")})


def test_files_of_one_name_never_become_one_host():
    add({"n1/stream.log": stream(1)})
    with pytest.raises(HeatsoakError, match="Give --host"):
        add({"n2/stream.log": stream(2)})
    add({"n2/stream.log": stream(2)}, host="n2")
    add({"n3/stream.log": stream(2)}, host="n3")
    found = add({"job.n4": stream(4), "job.n5": stream(5)})
    assert set(triads(found)["host"]) == {"stream", "n2", "n3", "job.n4", "job.n5"}
    with pytest.raises(HeatsoakError, match="Give --host"):
        add({"job.alpha": stream(6), "job.beta": stream(7)})


def test_two_tools_outputs_may_bear_the_name_of_one_host():
    assert set(add({"n1.log": STREAM, "n1.txt": profile(5)}).runs["host"]) == {"n1"}


PIECES = [burn("n1"), burn("n2"), burn("n1", rate=5), stream(1), stream(2), BANNER + profile(7)]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), min_size=2, max_size=6), st.sets(st.integers(1, 5)))
def test_a_log_imported_as_it_grows_gives_what_the_whole_log_gives(pieces, cuts):
    def results(out):
        made = list(Campaign(out).newest_records())
        made = [x for x in made if x.outcomes[0].status == "ok"]
        return [(x.point, x.repeat, x.outcomes[0].figures, x.outcomes[0].counts) for x in made]

    with TemporaryDirectory() as folder:
        log, steps, whole = (Path(folder, name) for name in ("job.log", "steps", "whole"))
        for cut in [*sorted(cuts), len(pieces)]:
            log.write_text("".join(pieces[:cut]))
            importers.add(Campaign(steps), [log])
        importers.add(Campaign(whole), [log])
        assert results(steps) == results(whole)


def test_a_timeline_that_went_on_replaces_its_start():
    log = "# HWThreads: 0\n# GID|MetricsCount|CpuCount|Total runtime [s]|CPI\n1 1 1 1.0 0.5\n"
    add({"n1": log})
    found = add({"n1": log + "1 1 1 2.0 0.7\n"})
    assert rows(found.counters, "repeat", "t", "value") == [(1, 1, 0.5), (1, 2, 0.7)]


def test_records_without_the_length_of_their_file_are_not_doubled():
    add({"job.log": burn("n1", 2)})
    for path in Path("out/records").iterdir():
        record = records.read(path)
        del record.outcomes[0].details["file_length"]
        records.write(path, replace(record, facts={}))
    assert len(add({"job.log": burn("n1", 2)}).runs) == 2
    assert len(add({"job.log": burn("n1", 3)}).runs) == 3


@pytest.mark.parametrize(
    ("log", "absent"),
    [
        (burn("a", 2) + burn("b", 1) + burn("c", 2), ["b:gpu#2"]),
        (burn("a", 2) + burn("b", 2) + burn("c", 4), []),
        (burn("a", 2) + "srun: error: b: tasks 2-3: Killed\n", ["b:gpu#1", "b:gpu#2"]),
        (burn("a.site", 2) + "srun: error: a: task 2: Bus error\n", ["a.site:gpu#3"]),
        (burn("a", 2) + burn("b", 2) + "srun: error: b: task 3: Exited with exit code 1\n", []),
    ],
)
def test_a_rank_without_a_result_is_not_measured(log, absent):
    runs = add({"job.log": log}).runs.query("status != 'ok'")
    assert rows(runs, "device_id", "status") == [(name, "not_measured") for name in absent]
    assert all(log.splitlines()[-1] in reason for reason in runs["reason"] if "srun" in log)


def test_a_late_result_takes_the_place_of_the_missing_one():
    add({"a.log": burn("a", 2)})
    assert list(add({"b.log": burn("b", 1)}).runs["status"]).count("not_measured") == 1
    assert list(add({"b.log": burn("b", 2)}).runs["status"]) == ["ok"] * 4


@pytest.mark.parametrize(
    ("name", "counters", "place"),
    [
        ("Comm_hipMemcpyAsync_GPUToGPU/2/3", {"src_id": 2, "dst_id": 3}, ("n:gpu2", -1, 2, 3)),
        ("Comm_cudaMemcpyAsync_GPUToGPU/1/2/3", {"numa_id": 1}, ("n:gpu2", 1, 2, 3)),
        ("Comm_cudaMemcpyAsync_GPUToGPUPeer/2/3", {}, ("n:gpu2", -1, 2, 3)),
        ("Comm_UM_Prefetch_GPUToGPU", {"src_gpu": 2, "dst_gpu": 3}, ("n:gpu2", -1, 2, 3)),
        ("Comm_stride_pull/2/2", {"gpu0": 2, "gpu1": 2}, ("n:gpu2", -1, -1, -1)),
        ("Comm_cudaMemcpyAsync_Duplex_Pinned/1/3", {}, ("n:gpu3", 1, -1, -1)),
        ("Comm_implicit_mapped_GPURdHost/1/3", {"rd_gpu": 3}, ("n:gpu3", 1, -1, -1)),
        ("Comm_hipManaged_GPUToHostMt/3/1/8", {"src_gpu": 3}, ("n:gpu3", 1, -1, -1)),
        ("libc_memcpy_NUMAToNUMA/1/0", {"src_id": 1, "dst_id": 0}, ("cpu", 1, -1, -1)),
    ],
)
def test_each_comm_scope_row_has_its_device_and_route(name, counters, place):
    row = {"name": f"{name}/log2(N):10", "real_time": 2, "time_unit": "us", "bytes_per_second": 5e8}
    found = add({"n": json.dumps({"benchmarks": [row | counters]})})
    assert rows(found.runs, "device_id", "numa", "src_gpu", "dst_gpu") == [place]
    assert rows(found.devices, "key", "value") == [("kind", "cpu" if "libc" in name else "gpu")]


def test_only_like_runs_of_a_likwid_log_are_repeats():
    def call(program, *how):
        return f"$ likwid-perfctr -C 0 -g CLOCK {program}\n{BANNER}{profile(*how)}\n"

    two = ("HWThread 0", "HWThread 1")
    log = call("a", 1) + call("b", 2) + call("a", 3) + call("a", 4, "", two)
    log += BANNER + profile(5, "solve") + BANNER + profile(6, "other", two, "DATA")
    events = add({"n1": log}).counters.query("kind == 'event'")
    together = sorted(sorted(set(own)) for _, own in events.groupby("point")["value"])
    assert together == [[1, 3], [2], [4], [5], [6]]


def test_likwid_mpirun_gives_counters_by_host_and_rank():
    events = {"INSTR_RETIRED_ANY,FIXC0": [5, 6, 7], "CAS_COUNT_RD,MBOX0C0": [9, 0, 0]}
    metrics = {"Memory bandwidth [MBytes/s]": [8, 0, 0]}
    text = as_ascii("", "", tables(events, metrics, ("a:0:4", "a:1:5", "b:2:4")))
    found = add({"log": text.replace("Group 1: ", "Region: solve\nGroup: 1")})
    bandwidth = found.counters.query("kind == 'metric' and region == 'solve'")
    # Host b read no memory counter, while on a one rank read them for the socket.
    assert rows(bandwidth, "host", "rank", "scope", "value") == [
        ("a", 0, "4", 8),
        ("a", 1, "5", 0),
        ("b", 2, "4", -1),
    ]
