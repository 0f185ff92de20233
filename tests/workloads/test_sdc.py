"""Votes on made-up ballots, and faults planted in the real kernels of CPUs and GPUs."""

import importlib.util
import statistics
import sys
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fakes.cuda import KERNEL_S, SOURCES
from hypothesis import given
from hypothesis import strategies as st
from support.running import figure, ok, run

from heatsoak.devices import context
from heatsoak.devices.stream import Stream
from heatsoak.errors import WrongResult
from heatsoak.host.cpus import Topology
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.burn.interludes import Interlude
from heatsoak.workloads.sdc import cpu, gpu, units
from heatsoak.workloads.sdc.model import Sdc
from heatsoak.workloads.sdc.vote import BALLOT, TAKES, Tally

CORES = Topology().cores[:2]
two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")


def agreeing(voters, rounds=3):
    ballots = np.zeros((len(voters), rounds, TAKES, 2), BALLOT)
    ballots["signature"] = np.arange(1, 2 * rounds + 1).reshape(rounds, 1, 2)
    ballots["voter"].T[:] = voters
    return ballots


def finding(ballots):
    tally = Tally("core", ["fp64", "cache"])
    tally.add(ballots)
    with pytest.raises(WrongResult) as caught:
        tally.verify()
    return str(caught.value).rpartition(": ")[2]


@given(st.lists(st.integers(0, 300), min_size=2, max_size=9, unique=True), st.data())
def test_one_wrong_bit_in_any_ballot_names_its_voter_and_unit(voters, data):
    ballots = agreeing(voters)
    place = tuple(data.draw(st.integers(0, size - 1)) for size in ballots.shape)
    ballots["signature"][place] ^= np.uint64(1 << data.draw(st.integers(0, 63)))
    assert finding(ballots) == f"core {voters[place[0]]} ({['fp64', 'cache'][place[3]]})"


@pytest.mark.parametrize(
    ("voters", "named"),
    [
        ([4, 5, 6], "core 4 (cache)"),
        ([4, 5], "no majority for core 4 (cache), core 5 (cache)"),
        ([4, 4, 4, 5, 6], "core 4 (cache)"),
        ([4, 4, 5], "no majority for core 4 (cache), core 5 (cache)"),
    ],
)
def test_a_core_that_is_always_wrong_has_one_vote(voters, named):
    ballots = agreeing(voters)
    ballots["signature"][np.equal(voters, 4), ..., 1] += 100
    assert finding(ballots) == named


def test_a_core_alone_must_agree_with_itself():
    ballots = agreeing([7])
    ballots["signature"][0, 1, 1, 0] = 0
    assert finding(ballots) == "no majority for core 7 (fp64)"


def test_a_long_list_of_suspects_is_cut():
    ballots = agreeing(range(30))
    ballots["signature"][:12, 0, 0, 0] = 0
    assert finding(ballots).endswith("core 7 (fp64), and 4 more")


def test_interruptions_do_not_move_a_voters_time():
    tally = Tally("core", ["fp64", "cache"])
    for interrupted_ns in (0, 10**6):
        ballots = agreeing([0, 1])
        ballots["elapsed_ns"] = np.reshape([100, 125], (2, 1, 1, 1)) + interrupted_ns
        ballots["elapsed_ns"][0, 1:] = 10**7
        tally.add(ballots)
    assert {core: list(times) for core, times in tally.best_ns.items()} == {
        0: [100, 100],
        1: [125, 125],
    }


def test_threads_share_a_core_and_unlike_cores_are_not_peers(tmp_path):
    for number, (siblings, cache, top_khz) in enumerate(
        [("0-1", "48K", 5_000_000)] * 2
        + [("2-3", "48K", 5_010_000)] * 2
        + [("4", "32K", 5_000_000), ("5", "48K", 3_700_000)]
    ):
        files = {"topology/thread_siblings_list": siblings, "cpufreq/cpuinfo_max_freq": top_khz}
        files |= {"cache/index0/level": 1, "cache/index0/size": cache}
        for name, text in files.items():
            path = tmp_path / f"sys/devices/system/cpu/cpu{number}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(text))
    topology = Topology(tmp_path, frozenset(range(6)))
    assert cpu.cores_of((1, 2, 3, 4), topology) == [0, 2, 2, 4]
    assert cpu.groups_of([0, 2], topology) == {}
    kinds = [each[-1] for each in cpu.groups_of([0, 2, 4, 5], topology).values()]
    assert kinds == ["1", "1", "2", "3"]


@pytest.mark.parametrize("size", [2, 5, 16])
def test_every_thread_works_while_any_other_rests(size):
    at_work = []
    team = SimpleNamespace(
        size=size,
        each=lambda task: [None] * size,
        time=lambda kernel, shares: at_work.append([len(ballots) > 0 for *_, ballots in shares]),
    )
    cpu.CpuVoting(team, list(range(size)), {}).work_by_halves()
    for one, other in permutations(range(size), 2):
        assert any(works[one] and not works[other] for works in at_work)


def test_a_sound_cpu_passes_with_a_rate_for_each_core_and_unit():
    (outcome,) = ok("sdc", duration=0.05, warmup=0)
    assert [(part.name, part.metric) for part in outcome.parts] == [
        (f"core {core[0]}", unit) for core in Topology().cores for unit in units.UNITS
    ]


def test_each_round_has_new_data_and_its_values_stay_in_range():
    own, ballots = units.scratch(), np.zeros((20, TAKES, len(units.UNITS)), BALLOT)
    units.take_rounds(np.array([0, 1]), 1, own, ballots)
    assert len(np.unique(ballots["signature"])) == ballots.size / TAKES
    for values in (own.fp64[0], own.fp32[0]):
        assert (abs(values) < 2).all()
        assert len(np.unique(values)) > 0.99 * len(values)


def edited(text, edits):
    for old, new in edits.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


CPU_FAULT = """
_getcpu = types.ExternalFunction("sched_getcpu", types.intc())

@intrinsic
def _fault(typing_context):
    def generate(context, builder, signature, arguments):
        return builder.inttoptr(ir.IntType(64)(ADDRESS), ir.IntType(64).as_pointer())
    return types.CPointer(types.int64)(), generate

@intrinsic
def _xor(typing_context, value, mask):
    def generate(context, builder, signature, arguments):
        word = ir.IntType(value.bitwidth)
        bits = builder.xor(builder.bitcast(arguments[0], word), builder.trunc(arguments[1], word))
        return builder.bitcast(bits, arguments[0].type)
    return value(value, types.int64), generate

@compiled
def _flipped(value, unit):
    fault = _fault()
    if fault[0] == unit and fault[3] and _getcpu() == fault[1]:
        fault[3] -= 1
        return _xor(value, 1 << fault[2])
    return value

class Scratch("""


@pytest.fixture(scope="module")
def faulty_units(tmp_path_factory):
    """The product's kernels, and four numbers that flip their results: unit, CPU, bit and times."""
    fault, path = np.zeros(4, np.int64), tmp_path_factory.mktemp("sdc") / "faulty_units.py"
    edits = {
        "class Scratch(": CPU_FAULT.replace("ADDRESS", str(fault.ctypes.data)),
        "xs[at] * xs[at] + cs[at]": "_flipped(xs[at] * xs[at] + cs[at], 8 // xs.itemsize - 1)",
        ", _mix(seed + step * _WIDTH + at)": ", _flipped(_mix(seed + step * _WIDTH + at), 2)",
        "math.exp(x)": "_flipped(math.exp(x), 3)",
        "~line[at]": "_flipped(~line[at], 4)",
    }
    path.write_text(edited(Path(units.__file__).read_text(), edits))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module, fault
    del sys.modules[path.stem]


@pytest.fixture
def plant(faulty_units, monkeypatch):
    """Runs on two cores, of which the second flips a bit. Gives the outcome."""
    module, fault = faulty_units
    monkeypatch.setattr(cpu, "units", module)

    def plant(unit, bit, times, workload="sdc"):
        fault[:] = units.UNITS.index(unit), CORES[1][0], bit, times
        return run(workload, cpus=f"{CORES[0][0]},{CORES[1][0]}", warmup=0)[0]

    return plant


@two_cores
@pytest.mark.parametrize("bit", [0, 17, 31])
@pytest.mark.parametrize("unit", units.UNITS)
def test_one_flipped_bit_in_one_result_names_the_core_and_the_unit(plant, unit, bit):
    outcome = plant(unit, bit, times=1)
    assert (outcome.status, outcome.wrong_values) == ("failed", 1)
    assert outcome.reason.endswith(f": core {CORES[1][0]} ({unit})")


@two_cores
def test_two_cores_that_always_disagree_are_both_named(plant):
    first, second = (core[0] for core in CORES)
    reason = plant("fp32", 0, times=-1).reason
    assert reason.endswith(f": no majority for core {first} (fp32), core {second} (fp32)")


@two_cores
def test_a_burn_names_a_core_that_is_wrong_in_another_type(plant):
    assert plant("fp32", 0, times=1, workload="burn").reason.endswith(f"{CORES[1][0]} (fp32)")


def test_one_core_says_that_it_has_no_peer():
    (outcome,) = ok("sdc", threads=1, warmup=0)
    assert outcome.details["no_pass"] == "one core has no other to be compared with"


@pytest.mark.parametrize(
    ("capability", "tensor_types"), [(70, 1), (75, 2), (86, 5), (89, 6), (90, 5)]
)
def test_a_gpu_is_tested_in_the_units_that_it_has(cuda, capability, tensor_types):
    cuda.capability = capability
    (outcome,) = ok("sdc", device="gpu:0", warmup=0)
    assert outcome.details["units"].count("tensor") == tensor_types
    assert {(part.name, part.group) for part in outcome.parts} == {("SM 0", "SM"), ("SM 2", "SM")}


@pytest.mark.both_vendors
def test_sms_that_other_work_holds_leave_the_gpu_not_measured(cuda):
    cuda.held_sms = 1
    (outcome,) = run("sdc", device="gpu:0", warmup=0)
    noun = {"NVIDIA": "SM", "AMD": "CU"}[outcome.vendor]
    assert outcome.status == "not_measured"
    assert outcome.reason.startswith(f"only 1 of 2 {noun}s were tested")
    cuda.held_sms = 2
    (outcome,) = run("sdc", device="gpu:0", warmup=0)
    assert (outcome.status, outcome.wrong_values) == ("failed", 0)


@pytest.mark.both_vendors
def test_a_gpu_burn_takes_its_interludes_and_keeps_them_out_of_its_rate(cuda, monkeypatch):
    from heatsoak.workloads.burn import gpu as burn_gpu  # needs the stand-in for cuBLAS

    monkeypatch.setitem(burn_gpu.ORDERS, "fp16", 256)
    monkeypatch.setattr(burn_gpu, "Interlude", lambda work, share: Interlude(work, 1e9, 0))
    (outcome,) = ok("burn", device="gpu:0", dtype="fp16", duration=0.05, warmup=0)
    assert outcome.details["interludes"] > 0
    assert figure(outcome, "flops") == pytest.approx(2 * 256**3 / (2 * KERNEL_S), rel=1e-3)


def faulty_kernel(sms):
    """In each round, unit n flips one bit of one result on SM `sms[n]`, and `sms[-1]` is slow in
    fp32. A result that is not finite spoils the signature on every SM."""
    faulty_sm = " : ".join(f"UNIT == {unit} ? {sm}" for unit, sm in enumerate(sms)) + " : ~0u"
    flip = f"if (++count == 99 && threadIdx.x == 77 && sm_id() == ({faulty_sm})) "
    finite = "if (!isfinite(value)) signature += sm_id();"
    start = "const long long start = now_ns();"
    wait = f"while (UNIT == FP32 && sm_id() == {sms[-1]} && now_ns() < start + 500000);"
    edits = {
        "signature = 0;": "signature = 0, count = 0;",
        "sign(unsigned bits) {": f"sign(unsigned bits) {{ {flip} bits ^= 1u << UNIT * 31 / 11;",
        "sign(float value) {": f"sign(float value) {{ {finite}",
        "sign(double value) {": f"sign(double value) {{ {finite}",
        start: start + wait,
    }
    return edited(SOURCES["sdc.cu"].read_text(), edits)


def opened():
    return Sdc(device="gpu:0").rounds(Topology())[0][0].open()


def described(load):
    load.describe(outcome := Outcome("gpu"))
    return outcome


@pytest.mark.gpu
def test_a_sound_gpu_passes_with_every_sm_at_one_rate():
    (outcome,) = ok("sdc", device="gpu:0", duration=1, warmup=0.2)
    shares = {}
    for unit in outcome.details["units"].split(", "):
        rates = [part.value for part in outcome.parts if part.metric == unit]
        usual = statistics.median(rates)
        shares[unit] = min(rates) / usual
        print(f"{unit}: {1e6 / usual:.0f} us, {shares[unit]:.3f} to {max(rates) / usual:.3f}")
    print(outcome.details, outcome.figures)
    assert outcome.details["voters"] == context.of(0).sm_count, outcome.warnings
    assert min(shares.values()) > 0.93, shares


@pytest.mark.gpu
def test_each_round_and_unit_of_a_gpu_has_a_signature_of_its_own():
    with opened() as load:
        signatures = load.take_rounds(1, 8)[1]["signature"]
    assert (signatures == signatures[:1, :, :1]).all()
    assert len(np.unique(signatures)) == signatures[0, :, 0].size, signatures[0, :, 0]


@pytest.mark.gpu
def test_one_flipped_bit_names_its_sm_and_unit_and_a_slow_sm_shows(tmp_path, monkeypatch):
    with opened() as load:
        load.run(1)
        names = load.tally.units
        sms = sorted(load.tally.best_ns)[-len(names) - 1 :]
    monkeypatch.setattr(gpu, "_SOURCE", tmp_path / "faulty.cu")
    gpu._SOURCE.write_text(faulty_kernel(sms))
    with opened() as load:
        load.run(3)
        assert not load.tally.tied
        assert load.tally.lost == dict.fromkeys(zip(sms, names, strict=False), 3 * TAKES)
        with pytest.raises(WrongResult, match=rf" {sms[0]} \(fp64\), .. {sms[1]} \(fp32\)"):
            load.verify()
        rates = sorted((x.value, x.name) for x in described(load).parts if x.metric == "fp32")
    assert rates[0][1] == f"{load.tally.noun} {sms[-1]}", rates[:3]
    assert rates[0][0] < 0.8 * rates[1][0], rates[:3]


@pytest.mark.gpu
def test_a_burn_names_an_sm_that_is_wrong_in_another_type(tmp_path, monkeypatch):
    with opened() as load:
        load.run(1)
        noun, sm = load.tally.noun, sorted(load.tally.best_ns)[1]
    monkeypatch.setattr(gpu, "_SOURCE", tmp_path / "faulty.cu")
    gpu._SOURCE.write_text(faulty_kernel([sm]))
    (outcome,) = run("burn", device="gpu:0", dtype="fp16", duration=0.2, warmup=0)
    assert outcome.reason.endswith(f": {noun} {sm} (fp64)"), outcome


@pytest.mark.gpu
def test_a_real_gpu_with_some_sms_held_says_how_many_were_tested():
    with opened() as load, ExitStack() as stack:
        load.run(1)
        other = Stream(0, stack)
        values = (other.allocate(8, 0), 10**9)
        other.launch(SOURCES["gate.cu"], "wait_until_open", 4, 32, *values, shared=2**15)()
        load.run(10)
        load.tally.best_ns.clear()  # by now the other kernel has surely begun
        load.run(3)
        load.verify()
        outcome = described(load)
    assert 1 <= context.of(0).sm_count - outcome.details["voters"] <= 4, outcome.details
    assert "s were tested" in outcome.reason
