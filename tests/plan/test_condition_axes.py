import re

import pytest
import yaml

from heatsoak.config.models import Config
from heatsoak.errors import HeatsoakError
from heatsoak.plan import points
from heatsoak.plan.specs import JOB, Job, Task


def expand(entry, defaults="{}"):
    entry, defaults = (yaml.load(text, yaml.BaseLoader) for text in (entry, defaults))
    config = Config(experiments={"e": entry}, defaults=defaults)
    return [each.point for each in points.expand(config, slurm=False)]


def columns(found, *names):
    return [tuple(point.params.get(name) for name in names) for point in found]


def test_each_combination_is_other_work_and_its_spelling_is_not():
    found = expand(
        "{workload: gemm, device: gpu, power_limit: [400W, .4kW, 700], env: {A: [x, y]}}"
    )
    assert columns(found, "power_limit", "A") == [(400, "x"), (400, "y"), (700, "x"), (700, "y")]
    found += expand("{workload: gemm, device: gpu}")
    assert len({x.id for x in found}) == len({x.work.case({}) for x in found}) == 5
    (alone,) = expand("{workload: gemm, device: gpu, env: {A: x}, POWER_LIMIT: 400 w}")
    assert alone.id == found[0].id


def test_a_cpus_load_takes_no_setting_of_a_gpu():
    found = expand("{workload: gemm, device: [cpu, gpu], power_limit: [400W, 500W]}")
    assert columns(found, "device", "power_limit") == [("cpu", None), ("gpu", 400), ("gpu", 500)]
    (plain,) = expand("{workload: gemm}", "{gpu_clock: 1410MHz}")
    assert plain.id == found[0].id


def test_exclude_takes_conditions():
    rules = "[{gpu_clock: 1.2GHz, size: 64}, {A: y}]"
    axes = "size: [64, 128], gpu_clock: [1200MHz, 1410MHz], env: {A: [x, y]}"
    found = expand(f"{{workload: gemm, device: gpu, {axes}, exclude: {rules}}}")
    assert columns(found, "size", "gpu_clock") == [(128, 1200e6), (64, 1410e6), (128, 1410e6)]


def test_a_thread_limit_that_a_load_ignores_gives_a_warning(caplog):
    expand("{workload: gemm, device: cpu}", "{env: {OMP_NUM_THREADS: 2}}")
    expand("{workload: command, run: 'echo {threads}', threads: 1, env: {OMP_NUM_THREADS: 2}}")
    assert not caplog.text
    expand("{workload: gemm, device: cpu, env: {OMP_NUM_THREADS: [1, 2]}}")
    assert "set `threads:`" in caplog.text


def test_a_programs_own_keys_are_no_conditions():
    (point,) = expand("{workload: command, run: 'echo {power_limit}', power_limit: 5, env: {A: b}}")
    assert (point.conditions.columns(), point.params["env"]) == ({}, "A=b")


def test_a_condition_of_together_is_one_axis_of_the_whole():
    members = "[{workload: gemm}, {workload: command, run: 'true'}]"
    found = expand(f"{{together: {members}, cpu_clock: 2GHz, env: {{A: [x, y]}}}}")
    assert columns(found, "cpu_clock", "A") == [(2e9, "x"), (2e9, "y")]


def test_a_job_holds_no_secret():
    (point,) = expand("{workload: gemm, env: {HF_TOKEN: hf_abcdef, URL: 'https://a:hunter2@b/'}}")
    spec = JOB.dump_json(Job("e", [Task(point, 1, 1)], 0.1))
    assert not re.search(b"hf_abcdef|hunter2", spec)
    assert JOB.validate_json(spec).tasks[0].point.conditions.variables()["HF_TOKEN"] == "hf_abcdef"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("device: gpu, gpu_clock: 1410", "write it like 1410MHz"),
        ("device: gpu, power_limit: 80%", "write it like 400W"),
        ("device: gpu, power_limit: -400W", "is not a power limit"),
        ("device: gpu, power_limit: 200W..800W", "list the values"),
        ("device: gpu, power_limit: []", "the list is empty"),
        ("power_limit: 400W", "add `device: gpu`"),
        ("env: A=b", "expected keys and values"),
        ("env: {size: 1}", "has a key 'size' too"),
        ("env: {A B: 1}", "only letters"),
        ("env: {A: {b: c}}", "a value or a list"),
        ("env: {HF_TOKEN: [hf_one, hf_two]}", "differ only in a secret"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(HeatsoakError, match=re.escape(message)):
        expand(f"{{workload: gemm, {keys}}}")


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("power_limit: {set: 'cap {gpu}'}", "unknown placeholder {gpu}"),
        ("gpu_clock: {set: 'lock {mhz}'}", "needs `reset:`"),
        ("cpu_clock: {set: 'a \"b', reset: c}", "quotation"),
    ],
)
def test_a_mistake_in_a_site_command_has_its_line(read, commands, message):
    with pytest.raises(HeatsoakError, match=rf"config.yaml:2.*{re.escape(message)}"):
        read(f"experiments: {{e: {{workload: gemm}}}}\nsite_commands: {{{commands}}}")


def test_a_default_variable_with_one_value_is_for_programs_and_ranks():
    defaults = "{env: {CUDA_VISIBLE_DEVICES: 0, OMP_NUM_THREADS: '{threads}'}}"
    assert expand("{workload: gemm}", defaults)[0].id == expand("{workload: gemm}")[0].id
    ranks = expand("{workload: collective}", defaults)[0]
    assert ranks.conditions.env == {"CUDA_VISIBLE_DEVICES": "0"}
    assert columns(expand("{workload: gemm}", "{env: {A: [x], B: y}}"), "A", "B") == [("x", None)]
