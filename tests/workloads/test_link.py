"""`link` between three stand-in GPUs."""

import pytest
from fakes.cuda import RATES
from support.running import figure, run

from heatsoak.devices import gpus

pytestmark = pytest.mark.both_vendors


def outcomes():
    return run("link", size=500_000, duration=0.001, warmup=0)


def test_every_gpu_sends_to_every_other_and_turns_peer_access_off_again(cuda):
    cuda.enabled.add((0, 1))
    for found in (outcomes(), outcomes()):
        assert [(x.details["slot"], x.status) for x in found] == [(n, "ok") for n in range(3)]
        assert [figure(x) for x in found] == pytest.approx([2 * RATES["peer"]] * 3, rel=1e-4)
    assert not cuda.enabled
    assert not cuda.blocks


def test_a_pair_without_peer_access_is_loaded_and_named(cuda):
    cuda.unreachable = {(0, 2), (2, 0)}
    first, second, _ = outcomes()
    assert figure(first) == pytest.approx(2 * RATES["staged"], rel=1e-4)
    assert first.warnings == ["no peer access to GPU 2: copies went through the host"]
    assert not second.warnings


def test_peers_beyond_the_most_that_a_gpu_can_have_are_loaded_through_the_host(cuda):
    cuda.most_peers = 1
    assert [(x.status, x.details["peers_through_host"]) for x in outcomes()] == [("ok", 1)] * 3


def test_a_wrong_bit_fails_its_sender(cuda):
    cuda.broken_route = (1, 2)
    assert [(x.status, x.wrong_values) for x in outcomes()] == [("ok", 0), ("failed", 1), ("ok", 0)]


def test_one_gpu_is_too_few(cuda):
    cuda.gpus = 1
    (outcome,) = outcomes()
    assert outcome.reason == f"link needs two GPUs or more, and {gpus.runtime()} sees 1"
