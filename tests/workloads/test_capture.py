"""Members of `together` share a process, so one must not spoil another's capture of a graph."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from heatsoak.devices.stream import Stream
from heatsoak.host.cpus import Topology
from heatsoak.workloads.calls.model import Calls


@pytest.mark.both_vendors
def test_no_call_waits_for_the_gpu_during_a_capture(cuda):
    ((lane,),) = Calls(call="synchronize", dst="gpu:0").rounds(Topology())
    with lane.open() as load, ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        started = []

        def meanwhile():
            started.append(thread.submit(load.run, 1))
            assert not wait(started, timeout=0.2).done

        Stream(0, stack).graph(meanwhile)
        assert started[0].result() > 0
