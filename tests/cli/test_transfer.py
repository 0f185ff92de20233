import csv
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from heatsoak.compat import commscope_filter, google_benchmark
from heatsoak.compat.commscope import Host, benchmarks
from heatsoak.devices import gpus
from heatsoak.errors import HeatsoakError
from heatsoak.store.outcomes import Batches, Figure, Outcome

COPY = "libc_memcpy_NUMAToNUMA/0/0/log2(N):12"


def heatsoak(*arguments, cwd=None):
    command = [sys.executable, "-m", "heatsoak", "transfer", "--local", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


@pytest.fixture
def names(cuda, monkeypatch):
    monkeypatch.setattr(gpus, "attached", lambda: ["GPU-0"])

    def select(pattern, only=None):
        chosen = commscope_filter.select(pattern, only, [0])
        return [each.name for each in commscope_filter.without_unnamed_managed(chosen, pattern)]

    return select


def test_names_are_comm_scopes_and_each_is_there_once():
    found = [each.name for each in benchmarks(Host([0, 1], {0: 4, 1: 2}, lambda *_: True))]
    assert len(found) == len(set(found))
    assert {
        "Comm_cudaMemcpyAsync_PinnedToGPU_flush/1/0/log2(N):32/manual_time",
        "Comm_cudaMemcpyAsync_GPUToGPU/1/0/1/log2(N):8/manual_time",
        "Comm_3d_kernel3D_pull/1/0/3072/2/768/manual_time",
        "Comm_chunk_push/0/0/32/31/manual_time",
        "Comm_UM_Latency_GPUToHost/0/1/log2(N):30",
        "Comm_UM_Demand_GPUToHostMt/0/1/4/log2(N):12/min_time:0.100/manual_time",
        "Comm_cudart_kernel/1/0/96/real_time/threads:2",
        "Comm_cudart_cudaGraphLaunch_kernel/0/1/20",
        "Comm_libc_malloc/1/log2(N):0",
    } <= set(found)
    assert not {
        "Comm_cudart_kernel/1/0/96/real_time/threads:4",
        "Comm_stride_push/1/0/1/manual_time",
        "Comm_cudaMemcpyAsync_GPUToGPUPeer/0/0/log2(N):8/manual_time",
    } & set(found)


@pytest.mark.parametrize("pattern", ["all", ".", "HostToGPU", "-UM_", "NUMA|GPUGPU"])
def test_managed_families_are_left_out_aloud_unless_named(names, caplog, pattern):
    chosen = names(pattern)
    assert chosen
    assert not [x for x in chosen if any(w in x for w in ("_UM_", "Prefetch", "Demand", "Managed"))]
    assert "managed-memory benchmarks are left out" in caplog.text


def test_a_filter_can_name_managed_families_and_cuda_picks_the_gpu(names):
    assert names(r"UM_Prefetch_HostToGPU.*:20/", only=[2]) == [
        "Comm_UM_Prefetch_HostToGPU/0/2/log2(N):20/manual_time"
    ]


@pytest.mark.parametrize(
    ("pattern", "only", "words"),
    [
        ("GPUToGPUPeer", None, "need a second GPU"),
        ("Pined", None, "no benchmark matches"),
        ("log2(N", None, "no regular expression"),
        ("all", [3], "--cuda 3 is not here: this host has 0"),
    ],
)
def test_nothing_to_run_is_an_error_with_its_cause(cuda, names, pattern, only, words):
    cuda.gpus = 1
    with pytest.raises(HeatsoakError, match=words):
        names(pattern, only)


def test_threads_share_the_time_and_a_failure_has_no_figures():
    host = Host([0], {0: 4}, lambda *_: True)
    benchmark = next(x for x in benchmarks(host) if x.name.endswith("/0/real_time/threads:4"))
    outcome = Outcome("gpu", columns={"timer": "host"}, details={"stop": "converged"})
    outcome.figures, outcome.batches = [Figure("time", 8e-6, "s")], [Batches("x", [1], [10], [1])]
    row = google_benchmark.row(benchmark, outcome, {})
    assert (row["iterations"], row["real_time"], row["items_per_second"]) == pytest.approx(
        (40, 2000, 5e5)
    )
    outcome.status, outcome.reason = "failed", "wrong, twice"
    text = google_benchmark.as_csv([google_benchmark.row(benchmark, outcome, {})], set())
    (line,) = csv.DictReader(text.splitlines())
    assert [line[x] for x in ("real_time", "error_occurred", "error_message")] == [
        "",
        "true",
        "wrong, twice",
    ]


def test_listing_takes_googles_forms_and_unknown_flags_are_refused():
    listed = heatsoak("--benchmark_list_tests=true", "--benchmark_filter=^libc.*A/0/0/.*:12$")
    assert (listed.returncode, listed.stdout) == (0, f"{COPY}\n")
    refused = heatsoak("--benchmark_fliter=x")
    assert refused.returncode == 2
    assert "did you mean '--benchmark_filter'" in refused.stderr


def test_a_run_without_a_gpu_gives_rows_aggregates_and_a_report(tmp_path):
    flags = ["--benchmark_filter=^libc.*A/0/0/.*:(12|20)$", "--benchmark_repetitions=2"]
    flags += ["--benchmark_min_time=0.01", "--benchmark_out=found/o.json", "--out=found"]
    done = heatsoak(*flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "found/o.json").read_text())["benchmarks"]
    first, second, mean, *others = rows[:6]
    assert [x["name"] for x in (first, mean, *others)] == [
        COPY + end for end in ("", "_mean", "_median", "_stddev", "_cv")
    ]
    assert first["bytes_per_second"] * first["real_time"] / 1e9 == pytest.approx(first["bytes"])
    assert mean["real_time"] == pytest.approx((first["real_time"] + second["real_time"]) / 2)
    (curve,) = csv.DictReader((tmp_path / "found/tables/transfer_curves.csv").open())
    assert curve["setting"] == "pageable to pageable"


def test_large_sizes_are_measured_in_turn_and_give_their_median():
    chosen = commscope_filter.select("NUMAToNUMA.*/log2.N.:(12|24|28|30)$", None, None)[:4]
    times = {
        12: [1],
        24: [90] * 7 + [8, 7, 6, 5, 4, 3, 2, 1],
        28: [9, 1, 3, 2, 4],
        30: [50, 10, 30],
    }
    order = []

    def run(experiments):
        (entry,) = experiments.values()
        for _ in range(entry["repeats"]):
            order.append(entry["size"].bit_length() - 1)
            outcome = Outcome("cpu", columns={"timer": "host"}, details={"stop": "duration"})
            outcome.figures = [Figure("time", times[order[-1]].pop(), "s")]
            outcome.batches = [Batches("measure", [1.0], [2], [1.0])]
            yield SimpleNamespace(outcomes=[outcome])

    rows = list(google_benchmark.measure(chosen, {"repeats": 1}, {}, run, lambda: False))
    assert order[:4] == [12, 24, 28, 30]
    assert [x for x in order if x != 28][1:] == [24, 30, 24, 24, 24, 24] * 3
    assert [x for x in order if x in (24, 28)] == [24, 28, 24, 24] * 5
    found = [(x["real_time"] / 1e9, x["iterations"]) for x in rows]
    assert found == [(1, 2), (8, 30), (3, 10), (30, 6)]
