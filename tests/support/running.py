"""Running a workload in this process, as a worker does."""

import ctypes
import time

from heatsoak import workloads
from heatsoak.measure import harness


def run(workload="transfer", **keys):
    model = workloads.model(workload).model_validate({"duration": "2ms", **keys})
    return harness.run(model, harness.RunOptions(time.monotonic())).outcomes


def ok(workload="transfer", **keys):
    outcomes = run(workload, **keys)
    assert [(each.status, each.reason) for each in outcomes] == [("ok", "")] * len(outcomes)
    return outcomes


def figure(outcome, metric="bandwidth"):
    return next(each.value for each in outcome.figures if each.metric == metric)


def stand_still(seconds):
    """No thread of this process runs Python, and it gets no signal, as in a frozen cgroup."""
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))
