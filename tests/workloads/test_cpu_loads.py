import os
import runpy
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heatsoak.devices.cpu import jit, team
from heatsoak.errors import HeatsoakError, WrongResult
from heatsoak.host.cpus import Topology
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.gemm import cpu as gemm
from heatsoak.workloads.gemm import cpu_kernel
from heatsoak.workloads.gemm.model import Gemm
from heatsoak.workloads.stream import cpu as stream
from heatsoak.workloads.stream.kernels import KERNELS
from heatsoak.workloads.stream.model import Stream

CPUS = tuple(sorted(os.sched_getaffinity(0)))
teams = st.integers(1, 7).map(lambda size: (CPUS * size)[:size])
dtypes = st.sampled_from(["fp64", "fp32"])


@contextmanager
def opened(workload, cpus):
    with ExitStack() as stack:
        yield workload.on_cpu(cpus, Topology(), stack)


@given(st.integers(1, 5000), st.integers(1, 300))
def test_blocks_cover_the_matrix_once_with_one_for_each_thread(order, threads):
    panels = gemm.panels(order, threads)
    assert sum(width for width, _ in panels) == order
    assert sum(len(rows) - 1 for _, rows in panels) == threads
    assert all((rows[0], rows[-1], sorted(rows)) == (0, order, rows) for _, rows in panels)


@settings(max_examples=25)
@given(st.integers(1, 300), dtypes, teams, st.sampled_from([0.5, np.nan]))
def test_gemm_passes_only_once_it_has_run_and_one_wrong_element_fails_it(order, dtype, cpus, error):
    with opened(Gemm(size=order, dtype=dtype), cpus) as load:
        with pytest.raises(WrongResult):
            load.verify()
        assert load.run(2) > 0
        load.verify()
        assert load.work["flops"] == sum(2 * a.size * b.shape[1] for a, b, _ in load.blocks)
        next(c for _, _, c in load.blocks if c.size)[-1, -1] += error
        with pytest.raises(WrongResult, match=" 1 of "):
            load.verify()


@given(st.integers(0, 40), st.integers(1, 40), st.integers(0, 40), dtypes)
def test_the_kernel_for_small_matrices_gives_the_product(height, depth, width, dtype):
    a, b, c = (
        cpu_kernel.matrix(*shape, dtype)
        for shape in [(height, depth), (depth, width), (height, width)]
    )
    rng = np.random.default_rng(1)
    a[:], b[:], c[:] = rng.integers(-9, 9, a.shape), rng.integers(-9, 9, b.shape), np.nan
    cpu_kernel.multiply(np.array([0, 1]), 2, a, b, c)
    assert np.array_equal(c, a @ b)


@pytest.mark.parametrize(
    ("order", "threads", "own_s", "own"),
    [(16, 2, 0.5, True), (16, 2, 2, False), (300, 2, 0.5, False), (300, 7, 0.5, True)],
)
def test_gemm_leaves_blas_only_where_calls_are_many_and_slower(
    monkeypatch, order, threads, own_s, own
):
    def seconds(self, kernel, arguments):
        return own_s if kernel is cpu_kernel.multiply else 1

    monkeypatch.setattr(team.Team, "time", seconds)
    with opened(Gemm(size=order), CPUS[:1] * threads) as load:
        load.describe(outcome := Outcome("cpu"))
    assert (load.kernel is cpu_kernel.multiply) == own
    assert ("heatsoak" in outcome.details["library"]) == own


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=12)
@given(st.integers(1, 300_000), dtypes, teams, st.booleans(), st.sampled_from([0.5, np.nan]))
def test_stream_passes_only_once_it_has_run_and_one_wrong_element_fails_it(
    kernel, size, dtype, cpus, out_of_cache, error
):
    with ExitStack() as stack:
        load = stream.CpuStream(kernel, dtype, size, out_of_cache, cpus, stack)
        with pytest.raises(WrongResult):
            load.verify()
        assert load.run(2) > 0
        load.verify()
        next(out for out, x, _ in load.shares if x.size)[-1] += error
        with pytest.raises(WrongResult, match=" 1 of "):
            load.verify()


def test_bytes_are_counted_as_stream_counts_them():
    counted = {kernel: Stream(kernel=kernel).bytes_per_element for kernel in KERNELS}
    assert counted == {"copy": 16, "scale": 16, "add": 24, "triad": 24, "dot": 16}


def test_a_bit_that_flips_in_an_input_fails_the_run():
    with opened(Stream(size=1000), CPUS) as load:
        load.shares[0][1].view("u8")[3] ^= 1 << 50
        load.run(1)
        with pytest.raises(WrongResult, match=" 1 of 1000"):
            load.verify()


@pytest.mark.parametrize(
    "workload", [Gemm(size=32), Stream(size=4000), Stream(size=4000, kernel="dot")]
)
def test_every_step_is_done_and_timed(workload):
    """A compiler that merged the identical steps would beat any CPU by far."""
    with opened(workload, CPUS[:1]) as load:
        load.run(1)
        start = time.monotonic()
        elapsed_s = load.run(20_000)
        assert max(load.work.values()) * 20_000 / 3e12 < elapsed_s <= time.monotonic() - start


def test_auto_is_four_times_the_last_cache_and_bypasses_it(monkeypatch):
    monkeypatch.setattr(Topology, "cache_bytes", lambda self, cpus: {1: 2**15, 3: 2**20})
    found = {}
    for size in ("auto", 1000):
        with opened(Stream(size=size), CPUS) as load:
            load.describe(outcome := Outcome("cpu"))
        found[outcome.columns["size"]] = outcome.details["stores"]
    assert found == {4 * 2**20 // 8: "non-temporal", 1000: "cached"}


def test_threads_are_pinned_and_data_is_random():
    with team.pinned(CPUS) as threads:
        assert threads.each(lambda _: os.sched_getaffinity(0)) == [{cpu} for cpu in CPUS]
    team.fill_random(values := np.empty(100_000), 1, 0)
    assert (values.mean(), values.std()) == pytest.approx((0, 3**-0.5), abs=0.01)
    assert len(set(values)) == len(values)


def test_arrays_never_reuse_pages_that_an_earlier_run_placed():
    for _ in range(5):
        arrays = [team.untouched((2**20,), "fp64") for _ in range(2)]
        assert not any(array.any() or array.ctypes.data % 4096 for array in arrays)
        while arrays:
            arrays.pop().fill(1)


def adder(amount):
    @jit.compiled
    def add(value):
        return value + amount

    return add


def test_a_cache_that_two_nodes_wrote_at_once_never_gives_another_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert (adder(1)(0), adder(2)(0)) == (1, 2)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    one, two = adder(1), adder(2)
    assert (one(0), two(0)) == (1, 2)
    assert (len(one.stats.cache_hits), len(two.stats.cache_hits)) == (0, 1)


@pytest.mark.parametrize("step", ["_CacheLocator.ensure_cache_path", "IndexDataCacheFile.save"])
def test_kernels_run_where_their_cache_cannot_be_written(tmp_path, monkeypatch, step):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(f"numba.core.caching.{step}", Mock(side_effect=OSError))
    assert adder(3)(0) == 3
    assert runpy.run_module("heatsoak.workloads.burn.cpu_kernel")["burn"]


@pytest.mark.parametrize("workload", [Gemm(size=10**7), Stream(size=10**14)])
def test_a_size_that_cannot_fit_is_refused(workload):
    with pytest.raises(HeatsoakError, match="of host memory"), opened(workload, CPUS):
        pass
