"""The timer of steady loads, on the stand-in and on a real GPU."""

import time
from contextlib import ExitStack

import pytest
from fakes.cuda import KERNEL_S, SOURCES
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from heatsoak.devices.native import make, words
from heatsoak.devices.stream import Stream
from heatsoak.devices.timer import Gate, Replay, Timer


def counting(stream):
    """A kernel that adds 1 to a number on the GPU, and where that number is."""
    tally, one_word = stream.allocate(16, 0), words(1, 1, 1, 0, 0)
    return stream.launch(
        SOURCES["transfer.cu"], "check<1>", 1, 1, tally, one_word, 0, tally
    ), tally + 8


@pytest.mark.both_vendors
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=3))
def test_replay_times_exactly_the_steps_asked_for_and_uses_no_gate(cuda, batches):
    with ExitStack() as stack:
        stream = Stream(0, stack)
        replay = Replay(stream, stream.launch(SOURCES["burn.cu"], "check_and_poison", 1, 1))
        times_s = [replay.run(steps) for steps in batches]
    assert times_s == pytest.approx([KERNEL_S * steps for steps in batches], rel=1e-5)
    assert "wait_until_open" not in [name for *_, name in cuda.compiled]


@pytest.mark.gpu
def test_replay_takes_exactly_the_steps_asked_for_on_a_gpu():
    with ExitStack() as stack:
        step, count = counting(stream := Stream(0, stack))
        replay = Replay(stream, step)
        for steps in (1, 511, 1025, 1025):
            replay.run(steps)
        assert stream.read(count)[0] == 1 + 511 + 2 * 1025


@pytest.mark.gpu
def test_a_gate_says_when_a_call_behind_it_waited_for_the_gpu():
    with ExitStack() as stack:
        step, _ = counting(stream := Stream(0, stack))
        gate, timer = Gate(stream, stream.gpu.allocate(8, stack, "pinned")), Timer([stream])
        make([step, stream.synchronize()])
        timer.spans([step], [], gate)(3)
        assert not gate.timed_out()
        start = time.monotonic()
        timer.spans([step, stream.synchronize()], [], gate)(1)
        assert (gate.timed_out(), time.monotonic() - start > 0.4) == (True, True)
