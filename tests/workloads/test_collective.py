"""`collective` among real MPI ranks, and the values that it checks."""

import importlib.util
import os
import shutil
from operator import methodcaller

import numpy as np
import psutil
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError
from support.running import figure, ok, run

from heatsoak.errors import WrongResult
from heatsoak.host.cpus import Topology
from heatsoak.workloads.collective import load, values
from heatsoak.workloads.collective.model import Collective
from heatsoak.workloads.collective.operations import Shape

OPS = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"]
KEYS = {"duration": 0.05, "warmup": 0}


@pytest.fixture(scope="module")
def mpi():
    if not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs Open MPI and mpi4py")
    yield
    load.release()


def whole(pieces, count):
    buffer = np.full(count, np.nan, np.float32)
    for start, piece in pieces:
        buffer[start : start + len(piece)] = piece
    return buffer


@given(st.sampled_from(OPS), st.integers(1, 2**19), st.integers(2, 9))
@example("all_to_all", 2**24, 3)
@example("reduce_scatter", 2**24, 3)
@example("all_reduce", 64, 300)
def test_the_expected_values_are_those_of_the_operation(op, size, ranks):
    shape = Shape.of(op, size, ranks)
    sent = np.array([whole(values.sent(shape, rank), shape.sent) for rank in range(ranks)])
    assert not (sent[0] == sent[1]).all()
    for rank in (0, ranks - 1):
        share = sent[:, rank * shape.count :][:, : shape.count]
        results = [sent.sum(axis=0), sent.ravel(), share[::-1].sum(axis=0), share.ravel(), sent[0]]
        expected = whole(values.expected(shape, rank), shape.received)
        assert np.array_equal(expected, results[OPS.index(op)])


@pytest.mark.parametrize(
    ("op", "size", "sent", "received", "bus"),
    [
        ("all_reduce", 1001, 250, 250, 1500),
        ("broadcast", 1, 1, 1, 4),
        ("all_gather", 1000, 60, 240, 720),
        ("reduce_scatter", 1024, 256, 64, 768),
        ("all_to_all", 8, 16, 16, 48),
    ],
)
def test_sizes_among_four_ranks_are_those_of_nccl_tests(op, size, sent, received, bus):
    shape = Shape.of(op, size, 4)
    assert (shape.sent, shape.received) == (sent, received)
    assert shape.work == {"bus_bandwidth": bus, "bandwidth": 4 * max(sent, received)}


def test_an_op_may_be_spelled_as_the_libraries_do():
    assert [Collective(op=x).op for x in ("Allreduce", "all-to-all", "bcast")] == [
        "all_reduce",
        "all_to_all",
        "broadcast",
    ]
    with pytest.raises(ValidationError, match="did you mean 'all_gather'"):
        Collective(op="all_gahter")


def test_three_ranks_serve_every_operation_and_end_when_released(mpi):
    before = set(psutil.Process().children(recursive=True))
    started = set()
    for op, factor in zip(OPS, [4 / 3, 2 / 3, 2 / 3, 2 / 3, 1], strict=True):
        (outcome,) = ok("collective", op=op, size=4800, ranks_per_node=3, **KEYS)
        assert figure(outcome) == pytest.approx(4800 / figure(outcome, "time"))
        assert figure(outcome, "bus_bandwidth") == pytest.approx(factor * figure(outcome))
        started |= set(psutil.Process().children(recursive=True)) - before
    shared = len(os.sched_getaffinity(0)) < 3
    assert ("turns on a CPU" in str(outcome.warnings)) == shared
    assert ("no_pass" in outcome.details, "shared" in outcome.columns) == (shared, shared)
    assert len(started) < 8
    load.release()
    assert not any(x.is_running() and x.status() != "zombie" for x in started)


def test_wrong_values_are_counted_and_their_rank_is_named(mpi):
    ((lane,),) = Collective(size=4096, ranks_per_node=2).rounds(Topology())

    def send_wrong_values():
        with lane.open() as opened:
            opened._ranks.ask({1: methodcaller("_write", 5, np.ones(3, "f4"))}, 10)
            opened.run(1)
            opened.verify()

    with pytest.raises(WrongResult, match=r"rank \d on .* 3 of 1024 received values"):
        send_wrong_values()


def test_many_ranks_time_many_operations_even_in_a_batch_of_one_step(mpi, monkeypatch):
    monkeypatch.setattr(load, "MANY_RANKS", 1)
    ((lane,),) = Collective(size=64, ranks_per_node=2).rounds(Topology())
    with lane.open() as opened, monkeypatch.context() as patch:
        asked = []
        patch.setattr(opened._ranks, "all", lambda _, steps: asked.append(steps) or [1e-3 * steps])
        assert [opened.run(1), opened.run(2)] == pytest.approx([1e-3, 2e-3])
    assert asked == [1, 100]


def test_a_dead_rank_fails_one_run_and_the_next_has_new_ranks(mpi):
    keys = {"size": 4096, "ranks_per_node": 2, **KEYS}
    load.release()
    before = set(psutil.Process().children(recursive=True))
    ok("collective", **keys)
    started = set(psutil.Process().children(recursive=True)) - before
    max(started, key=lambda process: len(process.parents())).kill()
    (outcome,) = run("collective", **keys)
    assert (outcome.status, outcome.figures, outcome.wrong_values) == ("failed", [], 0)
    ok("collective", **keys)


def test_a_size_beyond_mpis_counts_is_refused(mpi):
    (outcome,) = run("collective", size="8GiB", ranks_per_node=2, **KEYS)
    assert "under 8 GiB" in outcome.reason


def test_one_rank_gives_no_figure():
    (outcome,) = run("collective", ranks_per_node=1, **KEYS)
    assert (outcome.status, outcome.figures) == ("failed", [])
    assert "two ranks or more" in outcome.reason
