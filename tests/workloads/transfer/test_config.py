import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from support.running import run

from heatsoak import workloads
from heatsoak.config.yaml_source import ConfigError
from heatsoak.plan.planner import local_tasks
from heatsoak.workloads.transfer.endpoints import KINDS
from heatsoak.workloads.transfer.model import Transfer
from heatsoak.workloads.transfer.settings import Method

CALLS = {"workload": "calls"}


def plan(**entry):
    return [task.point for task in local_tasks({"x": {"workload": "transfer", **entry}})]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"src": "pined"}, "did you mean 'pinned'"),
        ({"dst": "gpu:x"}, "names no GPU or NUMA node"),
        ({"numa": "far"}, "write near, all or a node's number"),
        ({"size": 0}, "greater than 0"),
        ({"method": "kernel", "src": "pageable"}, "a GPU cannot reach pageable"),
        ({"method": "prefetch"}, "moves managed memory"),
        ({"method": "prefetch", "src": "managed-gpu:0", "dst": "gpu:0"}, "two different places"),
        ({"method": "demand", "src": "managed", "duplex": True}, "moves managed memory"),
        ({"method": "demand", "src": "managed", "prefer": "src"}, "keep the pages from moving"),
        ({"method": "kernel", "src": "gpu", "peer_access": "off"}, "peer_access must be on"),
        ({"timer": "gated", "src": "pageable"}, "cannot time pageable to gpu; use events"),
        ({"chunk": 8}, "needs a stride"),
        ({"stride": 8}, "needs a chunk"),
        ({"chunk": 12, "stride": 16, "size": 100}, "size 100 is not a multiple of 12"),
        ({"shape": "all-to-one"}, "needs gpu as src"),
        (CALLS | {"size": 5000}, "more than the 4096 bytes"),
        (CALLS | {"call": "malloc", "graph": "launch"}, "cannot be part of a graph"),
        (CALLS | {"call": "peer-copy"}, "needs gpu as both src and dst"),
        (CALLS | {"call": "copy-3d", "size": 100}, "not a multiple of 64"),
    ],
)
def test_a_mistake_names_its_cause(entry, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        plan(**entry)


def test_spellings_and_keys_that_mean_nothing_give_one_point():
    spelled = {
        "src": ["WC", " Write_Combined"],
        "dst": ["GPU: 0", "device:0"],
        "size": [1024, "1KiB"],
    }
    unused = {"peer_access": ["on", "off"], "initiator": ["src", "dst"], "threads": [1, "all"]}
    assert len(plan(**spelled, **unused, warmup="5s")) == 1


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(
    st.fixed_dictionaries(
        {
            "src": st.sampled_from(KINDS),
            "dst": st.sampled_from([*KINDS, "same", "gpu:0"]),
            "method": st.sampled_from(Method.__args__),
        },
        optional={
            "initiator": st.sampled_from(["src", "dst"]),
            "duplex": st.just(True),
            "peer_access": st.just(False),
            "shape": st.sampled_from(["all-to-one", "one-to-all"]),
            "scored": st.just("first"),
            "prepare": st.sampled_from(["rewrite", "flush"]),
            "timer": st.sampled_from(["gated", "events", "host"]),
        },
    ),
    st.sampled_from([{}, {}, {"chunk": 128, "stride": 256, "rows": 4, "plane_rows": 5}]),
)
def test_any_combination_is_either_refused_or_delivers_its_bytes(cuda, keys, layout):
    cuda.gpus = 2
    try:
        transfer = Transfer(size=1024, duration=1e-4, **keys, **layout)
    except ValidationError:
        return
    assert workloads.thaw(workloads.freeze(transfer)) == transfer
    for outcome in run(**workloads.freeze(transfer)):
        assert outcome.status == "ok" or "CPUs allowed here" in outcome.reason, outcome.reason
