"""Burns and pulses on real CPU cores."""

import time
from itertools import accumulate, count
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import ValidationError

from heatsoak.errors import WrongResult
from heatsoak.host.cpus import Topology
from heatsoak.measure import harness, stepping
from heatsoak.store import busy
from heatsoak.store.outcomes import Batches, Outcome, Phase
from heatsoak.workloads.burn import cpu_kernel, interludes
from heatsoak.workloads.burn.model import Burn
from heatsoak.workloads.burn.results import hottest, sustained
from heatsoak.workloads.pulse.model import Pulse


class SmallCaches(Topology):
    def cache_bytes(self, cpus):
        return {3: 2**18}


def opened(workload):
    return workload.model_copy(update={"threads": 1}).rounds(SmallCaches())[0][0].open()


def test_a_value_that_was_wrong_for_a_moment_fails_the_burn_with_a_count():
    with opened(Burn()) as load:
        load.run(3)
        load.verify()
        (buffers,) = load.buffers
        at = buffers.cursor[0]
        buffers.tiles[at, 5], right = np.nan, buffers.tiles[at, 5]
        load.run(1)
        buffers.tiles[at, 5] = right
        core = Topology().cores[0][0]
        with pytest.raises(WrongResult, match=f" 1 of .*: 1 on core {core}$"):
            load.verify()


def test_a_burn_names_only_the_core_that_was_wrong():
    topology = SmallCaches()
    with Burn(threads=min(2, len(topology.cores))).rounds(topology)[0][0].open() as load:
        load.buffers[-1].tiles[:3, 0] += 1
        with pytest.raises(WrongResult, match=f": 3 on core {topology.cores[:2][-1][0]}$"):
            load.verify()


def run_with_interludes(load):
    for interlude in load.interludes.all:
        interlude.due_in_s = 0
    load.run(1)


def test_a_burn_renews_its_inputs_and_votes_in_the_other_units():
    with opened(Burn()) as load:
        before, votes = load.buffers[0].tiles.copy(), load.voting.tally.total
        run_with_interludes(load)
        assert (load.buffers[0].tiles != before).any()
        assert load.voting.tally.total > votes
        load.verify()
        load.voting.tally.lost[5, "fp32"] = 1
        with pytest.raises(WrongResult, match=r"core 5 \(fp32\)"):
            load.verify()


def test_new_inputs_do_not_hide_a_value_that_had_gone_wrong():
    with opened(Burn()) as load:
        (buffers,) = load.buffers
        buffers.tiles[7, 0] += 1
        assert cpu_kernel.renew(buffers, 10**6) == 1
        load.verify()


def test_interludes_keep_to_their_share_and_out_of_the_rate(monkeypatch):
    clock = count(step=0.25)  # so each interlude takes 0.25 s
    monkeypatch.setattr(interludes, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    schedule = interludes.Interludes(interludes.Interlude(lambda: None, share=0.125))
    seconds = [schedule.after(0.5) for _ in range(8)]
    assert seconds == [0.75, 0.5, 0.5, 0.5] * 2
    measured = Batches("measure", list(accumulate(seconds)), [10] * 8, seconds)
    outcome = Outcome("gpu", window=Phase("measure", 0, 4.5), work={"flops": 1}, batches=[measured])
    outcome.figures = stepping.figures(outcome.work, measured, Burn().declaration().metrics)
    busy.check(outcome)
    schedule.leave_out(outcome)
    assert (outcome.status, outcome.details["busy"]) == ("ok", 1)
    assert measured.elapsed_s == [0.5] * 8
    assert [figure.value for figure in outcome.figures] == pytest.approx([20, 0.05])


def test_a_burn_checks_memory_that_a_short_run_never_reached():
    with opened(Burn()) as load:
        load.buffers[0].tiles[-1, 0] += 1e-9
        with pytest.raises(WrongResult, match=" 1 of "):
            load.verify()


def test_a_flipped_value_fails_a_pulse_train():
    with opened(Pulse()) as load:
        load.buffers[0].tiles[0, 0] *= -1
        load.begin(time.monotonic())
        load.run(3)
        with pytest.raises(WrongResult):
            load.verify()


def test_a_train_keeps_its_schedule_and_rests_when_down():
    pulse = Pulse(threads=1, up="20ms", down="80ms", duration=0.5, warmup=0)
    (outcome,) = harness.run(pulse, harness.RunOptions(time.monotonic())).outcomes
    assert outcome.status == "ok", outcome.reason
    due, came = (np.array(outcome.series[f"{x}_edges"]) for x in ("scheduled", "achieved"))
    assert due[:4] == pytest.approx([0, 0.02, 0.1, 0.12])
    assert (came >= due).all()
    flops = outcome.work["flops"] * sum(outcome.batches[-1].steps)
    assert flops == pytest.approx(outcome.figures[0].value * 0.02 * len(due) / 2)


def test_an_idle_phase_costs_no_cpu_time():
    with opened(Pulse(up="1ms", down="9s")) as load:
        load.begin(time.monotonic())
        before = time.process_time()
        seconds = load.run(3)
        assert time.process_time() - before < seconds / 4


def test_sustained_compares_the_last_quarter_with_the_first_seconds():
    def after(seconds):
        ends = list(range(1, seconds + 1))
        steps = [100 if end <= 2 else 90 if end <= 6 else 80 for end in ends]
        batches = [Batches("", ends[x], steps[x], [1] * len(ends[x])) for x in np.s_[:1, 1:]]
        return sustained(Outcome("gpu", batches=batches)).value

    assert after(8) == pytest.approx(0.8)
    assert after(3) is None


def test_noise_among_types_at_the_limit_does_not_change_the_choice():
    assert hottest({"fp16": 724, "bf16": 764, "fp32": 674}, 700) == "fp16"
    assert hottest({"fp16": 698, "bf16": 701, "fp8": 699}, 700) == "fp16"


def test_a_type_that_falls_short_loses_to_a_hotter_one():
    assert hottest({"fp16": 685, "bf16": 764}, 700) == "bf16"
    assert hottest({"fp16": 560, "bf16": 640, "fp64": 650}, 700) == "fp64"


def test_memory_is_a_share():
    assert Burn(memory="90 %") == Burn(memory=0.9)
    for value in (90, "4GiB", "-1%", "100%"):
        with pytest.raises(ValidationError, match="not a share of the free memory"):
            Burn(memory=value)
