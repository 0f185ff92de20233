import json
import re

import config_reference as reference
import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.project import Project

import heatsoak
from heatsoak.config import yaml_source
from heatsoak.errors import HeatsoakError

CONFIG = heatsoak.project_files() / "config"
SHIPPED = [CONFIG / "config.yaml", *sorted(CONFIG.glob("examples/*.yaml"))]
with_fixture = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def one(entry):
    return f"experiments:\n  e: {{{entry}}}\n"


def ids(request):
    return {each.point.id for each in request.requested}


def column(request, *keys):
    rows = [tuple(each.point.params[key] for key in keys) for each in request.requested]
    return [row[0] if len(keys) == 1 else row for row in rows]


def test_lists_are_axes_less_what_is_excluded(read):
    request = read(
        one(
            "workload: gemm, device: [cpu, gpu], size: [64, 128], "
            "exclude: [{device: CPU, size: 1.28e2}]"
        )
    )
    assert column(request, "device", "size") == [("cpu", 64), ("gpu", 64), ("gpu", 128)]


@pytest.mark.parametrize(
    ("entry", "key", "expected"),
    [
        ("workload: gemm, threads: [1..4, all]", "threads", [1, 2, 4, "all"]),
        ("workload: gemm, size: 100..1000", "size", [100, 200, 400, 800]),
        ("workload: gemm, size: [1e3, 500_000, 1000, 010]", "size", [1000, 500_000, 10]),
        (
            "workload: gemm, duration: [30s, 2 min, 1.5, 250ms..1s]",
            "duration",
            [30, 120, 1.5, 0.25, 0.5, 1],
        ),
        ("workload: GEMM, Device: GPU, dtype: [FP64, Bf16]", "dtype", ["fp64", "bf16"]),
        ("workload: gemm, device: [gpu:0, GPU:01]", "device", ["gpu:0", "gpu:1"]),
        ("workload: gemm, cpus: ['0-3,2', 'Socket: 1', 7]", "cpus", ["0-3", "socket:1", "7"]),
        ("workload: gemm, device: [cpu, gpu], threads: [1, ALL]", "threads", [1, "all", None]),
        (
            "workload: stream, size: [24, 24B, 3 GiB, 3GB, Auto]",
            "size",
            [24, 1, 2**27, 125 * 10**6, "auto"],
        ),
        ("workload: stream, kernel: copy, dtype: fp32, size: 1KiB..2KiB", "size", [128, 256]),
    ],
)
def test_values_as_people_type_them(read, entry, key, expected):
    assert column(read(one(entry)), key) == expected


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        (one("workload: stream, size: [3KiB, 6KiB], exclude: [{size: 128}]"), "size", [256]),
        (one("workload: gemm, device: [cpu, gpu:1], exclude: [{device: gpu}]"), "device", ["cpu"]),
        (one("workload: gemm") + "defaults: {exclude: [{kernel: dot}]}", "size", [4000]),
        (one("workload: gemm, size: [1, 2]") + "defaults: {exclude: [{size: 1}]}", "size", [2]),
    ],
)
def test_exclude_goes_by_meaning_not_spelling(read, text, key, expected):
    assert column(read(text), key) == expected


@pytest.mark.parametrize(
    ("keys", "expected_s"),
    [("size: 4000", 11), ("size: 20000, threads: 1", 3 * 160), ("size: 1e5, device: gpu", 3 * 20)],
)
def test_a_product_longer_than_its_duration_counts_in_the_plan(read, keys, expected_s):
    (wanted,) = read(one(f"workload: gemm, duration: 10s, warmup: 1s, {keys}")).requested
    assert wanted.point.expected_s == pytest.approx(expected_s, abs=0.1)


def test_limits_are_typed_with_their_units(read):
    text = one("workload: gemm, max_temperature: 85 °C")
    request = read(text + "slurm: {time_limit: 1-00:30:00, memory: 64G}")
    assert (request.config.slurm.time_limit, request.config.slurm.memory) == (88200, 2**36)
    assert request.requested[0].point.max_temperature == 85


def test_overrides_stay_text_and_merge():
    words = ["campaign=570.10", "redo=n[1,2]", "defaults={warmup: 1}", "defaults={repeats: 2}"]
    assert yaml_source.overrides(words) == {
        "campaign": "570.10",
        "redo": "n[1,2]",
        "defaults": {"warmup": "1", "repeats": "2"},
    }


def test_all_means_the_gpus_only_where_a_target_has_some(read):
    targets = "targets: {plain: {}, fat: {gpus: 4}}\n"
    wanted = read(targets + one("workload: gemm, device: all")).requested
    found = [(each.placement.target, each.point.params["device"]) for each in wanted]
    assert found == [("plain", "cpu"), ("fat", "cpu"), ("fat", "gpu")]


def test_defaults_anchors_and_overrides(read):
    text = """
        x-small: &small {workload: gemm, size: 64, duration: 2s}
        defaults: {duration: 5s, kernel: dot, repeats: 2}
        experiments:
          a: {<<: *small, size: 32}
          b: {workload: stream, repeats: 7}
    """
    a, b = read(text).requested
    assert (a.point.params["size"], a.point.params["duration"], a.repeats) == (32, 2, 2)
    assert (b.point.params["kernel"], b.point.params["duration"], b.repeats) == ("dot", 5, 7)
    request = read(text, campaign="other", repeats=4, defaults={"duration": "1s"})
    assert request.config.campaign == "other"
    assert [each.repeats for each in request.requested] == [4, 7]
    assert column(request, "duration") == [2, 1]
    assert request.requested[1].point.params["kernel"] == "dot"


def test_a_name_that_looks_like_a_number_stays_as_typed(read):
    assert read("campaign: 570.10\n" + one("workload: gemm")).config.campaign == "570.10"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(read, encoding):
    text = "# größe\n\n" + one("workload: gemm, size: 8")
    assert ids(read(text.replace("\n", "\r\n").encode(encoding))) == ids(read(text))


BLOCK = "campaign: c\nexperiments:\n  e:\n    workload: gemm\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BLOCK + "    sise: 5", ":5: experiments.e.sise: unknown key; did you mean 'size'?"),
        (
            BLOCK + "    size: 5\n    size: 6",
            ":6: duplicate key 'size', first given at config/config.yaml:5",
        ),
        (BLOCK + "    <<: {size: 1}\n    size: 5\n    size: 6", ":7: duplicate key 'size'"),
        (BLOCK + "    size: 5\n    Size: 6", ":6: experiments.e.Size: duplicate key 'size'"),
        (
            BLOCK + "    size:\n      - 5\n      - -1",
            ":7: experiments.e.size: must be greater than 0",
        ),
        (BLOCK + "    size: []", ":5: experiments.e.size: the list is empty"),
        (BLOCK + "    size:", ":5: experiments.e.size: has no value"),
        (
            BLOCK + "    size: 1,000",
            ":5: experiments.e.size: '1,000' is not a number; write it without",
        ),
        (BLOCK + "    size: 1e30", ":5: experiments.e.size: '1e30' is over the limit"),
        (BLOCK + "    size: 4.000", ":5: experiments.e.size: '4.000' is not a whole number"),
        (BLOCK + "slurm: {time_limit: 120}", ":5: slurm.time_limit: '120' needs a unit"),
        (BLOCK + "    size: 4GiB", ":5: experiments.e.size: '4GiB' has a unit"),
        (BLOCK + "    size: 64..8", ":5: experiments.e.size: a range doubles"),
        (BLOCK + "    threads: 1..all", ":5: experiments.e.threads: a range must end at a number"),
        (BLOCK + "targets: {t: {gpu_type: h100}}", ":5: targets.t.gpu_type: needs `gpus:`"),
        (BLOCK + "    size: [[1]]", ":5: experiments.e.size: expected a value"),
        (BLOCK + "    dtype: fp46", ":5: experiments.e.dtype: unknown value 'fp46'; did you mean"),
        (BLOCK + "    dtype: fp16", ":5: experiments.e.dtype: dtype fp16 runs only on a GPU"),
        (
            BLOCK + "    device: gpus",
            ":5: experiments.e.device: unknown device 'gpus'; did you mean 'gpu'",
        ),
        (
            BLOCK + "    duration: 5 parsecs",
            ":5: experiments.e.duration: '5 parsecs' is not a duration",
        ),
        (BLOCK + "    duration: 0", ":5: experiments.e.duration: must be greater than 0"),
        (BLOCK + "    repeats: [1, 2]", ":5: experiments.e.repeats: this is not an axis"),
        (
            BLOCK + "    repeats: 0",
            ":5: experiments.e.repeats: '0' is neither 'auto' nor a number above 0",
        ),
        (BLOCK + "    target: h100", ":5: experiments.e.target: unknown target 'h100'"),
        (
            BLOCK + "    exclude: [{sise: 1}]",
            ":5: experiments.e.exclude.sise: unknown key; did you mean 'size'",
        ),
        (
            BLOCK + "    exclude: [{device: cpu}]",
            ":5: experiments.e.exclude: this excludes every point",
        ),
        (
            BLOCK + "    device: gpu\n    counters: MEM",
            ":6: experiments.e.counters: only one CPU load",
        ),
        (
            BLOCK + "defaults:\n  warmup: -1",
            ":6: defaults.warmup: must be greater than or equal to 0",
        ),
        (
            BLOCK + "defaults:\n  repeat: 1",
            ":6: defaults.repeat: unknown key; did you mean 'repeats'",
        ),
        (
            BLOCK + "sampling:\n  intervall: 1",
            ":6: sampling.intervall: unknown key; did you mean 'interval'",
        ),
        (
            BLOCK + "targets:\n  t:\n    gpu: 4",
            ":7: targets.t.gpu: unknown key; did you mean 'gpus'",
        ),
        (
            BLOCK + "targets:\n  t:\n    nodes: n[1-",
            ":7: targets.t.nodes: 'n[1-' is not a host list",
        ),
        (
            BLOCK + "targets:\n  t:\n    nodes: n[1-99999999]",
            ":7: targets.t.nodes: 'n[1-99999999]' names more than",
        ),
        (BLOCK + "targets:\n  t:\n    memory: 4000", ":7: targets.t.memory: '4000' needs a unit"),
        (
            BLOCK + "    sync: true\ntargets: {t: {}}",
            ":5: experiments.e.sync: needs a target that lists",
        ),
        (BLOCK + "\tsize: 5", ":5: not valid YAML"),
        (
            BLOCK.replace("gemm", "gem"),
            ":4: experiments.e.workload: unknown workload 'gem'; did you mean 'gemm'",
        ),
        (
            BLOCK.replace("workload", "worklaod"),
            ":4: experiments.e.worklaod: unknown key; did you mean 'workload'",
        ),
        (
            BLOCK.replace("experiments", "experiment"),
            ":2: experiment: unknown key; did you mean 'experiments'",
        ),
        (BLOCK.replace(": c", ": ../up"), ":1: campaign: '../up' must name one folder in results/"),
        (BLOCK.replace(": c", ": /tmp/x"), ":1: campaign: '/tmp/x' must name one folder"),
        (BLOCK.replace(": c", ":"), ":1: campaign: has no value"),
        (BLOCK.replace(": c", ": .."), ":1: campaign: '..' must name one folder"),
        (
            BLOCK + "accept:\n  floors:\n  - {metric: flops, min: 1, experiment: x}",
            ":7: accept.floors.experiment: unknown experiment 'x'",
        ),
        (BLOCK.replace(" gemm", ""), ":3: experiments.e: needs a `workload:`"),
        ("campaign: c", ":1: experiments: this key is required"),
        ("", ":1: expected keys"),
        ("x-a: &a [*a]", ":1: this contains itself"),
        (b"# \xff\xfa\n", ":1: invalid leading UTF-8 octet; save the file as UTF-8"),
    ],
)
def test_a_mistake_names_file_line_key_and_fix(read, text, message):
    with pytest.raises(HeatsoakError) as caught:
        read(text)
    assert str(caught.value).startswith("config/config.yaml" + message)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (BLOCK + "    size:\xa05\n    dtype: fp32", "line 5 has a no-break space"),
        (BLOCK + "shared: &shared {size: 5}", "name it x-shared"),
    ],
)
def test_a_mistake_that_is_hard_to_see_is_named(read, text, hint):
    with pytest.raises(HeatsoakError, match=hint):
        read(text)


def test_naming_a_profiler_asks_for_a_profile(read):
    def groups(text):
        return [each.point.counters for each in read(text).requested]

    assert groups(one("workload: gemm, profiler: perf")) == ["", "available"]
    assert groups(one("workload: gemm") + "defaults: {profiler: perf}") == [""]


def test_too_many_points_are_refused_before_any_is_made(read):
    values = list(range(1, 1001))
    with pytest.raises(HeatsoakError, match=r":2: experiments\.e: .*1,000,000,000 points"):
        read(one(f"workload: gemm, size: {values}, duration: {values}, warmup: {values}"))


def test_aliases_that_multiply_are_refused(read):
    lines = ["x-0: &a0 [1]", *(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 10}]" for n in range(1, 30))]
    with pytest.raises(HeatsoakError, match="has more than"):
        read("\n".join(lines))


scalars = st.text("0123456789.e-_ sGiB:,alcpu", max_size=6) | st.sampled_from(
    [None, 3, True, "gemm"]
)
keys = st.sampled_from(
    [
        "workload",
        "size",
        "device",
        "threads",
        "cpus",
        "duration",
        "repeats",
        "exclude",
        "together",
        "target",
        "counters",
    ]
)
junk = st.recursive(
    scalars, lambda x: st.lists(x, max_size=3) | st.dictionaries(keys, x, max_size=3)
)


@settings(with_fixture, max_examples=400)
@given(
    st.sampled_from([{"workload": "gemm"}, {"workload": "stream"}, {}]),
    st.dictionaries(keys, junk, max_size=2),
)
def test_any_entry_is_planned_or_refused_with_a_line(read, base, entry):
    try:
        assert read(yaml.safe_dump({"experiments": {"e": base | entry}})).requested
    except HeatsoakError as error:
        message = str(error)
    else:
        return
    assert message.startswith("config/config.yaml:")


@with_fixture
@given(
    st.permutations(["workload: stream", "size: [24B, 2]", "kernel: add", "repeats: 9"]),
    st.sampled_from("xyz"),
)
def test_ids_ignore_order_names_repeats_and_spelling(read, entries, name):
    plain = read(one("workload: stream, kernel: ADD, size: [2, 1], duration: 10000ms"))
    assert ids(read(f"experiments: {{{name}: {{{', '.join(entries)}}}}}")) == ids(plain)


def test_ids_follow_all_that_decides_a_result(read, monkeypatch):
    base = one("workload: gemm")
    texts = [
        base,
        one("workload: gemm, duration: 9s"),
        one("workload: gemm, cooldown: 9s"),
        base + "sampling: {interval: 10ms}",
        base + "targets: {t: {}}",
        base + "targets: {t: {partition: a}}",
        base + "targets: {t: {constraint: a}}",
        base + "targets: {t: {gpus: 1}}",
        base + "targets: {t: {modules: [cuda]}}",
        base + "targets: {t: {nodes: a}}",
        base + "targets: {t: {nodes: b}}",
    ]
    found = [ids(read(text)).pop() for text in texts]
    monkeypatch.setattr("heatsoak.workloads.gemm.model.Gemm.version", 2)
    assert len({*found, *ids(read(base))}) == len(texts) + 1


def test_ids_ignore_how_a_job_is_submitted(read):
    base = one("workload: gemm")
    other = "targets: {u: {partition: a, account: b, qos: c, time_limit: 1h, memory: 4G}}"
    assert ids(read(base + "targets: {t: {partition: a}}")) == ids(read(base + other))


def test_a_shared_point_is_measured_once_as_often_as_any_asks(read):
    text = "experiments: {a: {workload: gemm, optional: true}, b: {workload: gemm, repeats: 5}}"
    (job,) = read(text).plan().jobs.values()
    assert [(task.repeat, task.point.optional) for task in job.tasks] == [
        (n, False) for n in range(1, 6)
    ]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """As `heatsoak init` leaves it, on a host with no Slurm, no other program and no GPU."""
    bare = {"PATH": str(tmp_path_factory.mktemp("empty")), "CUDA_VISIBLE_DEVICES": ""}
    return Project.made(tmp_path_factory.mktemp("fresh"), env=bare)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_configs_plan_in_a_fresh_folder_and_meet_the_schema(fresh, path):
    before = set(fresh.folder.rglob("*"))
    said = fresh.heatsoak("plan", "--configfile", path.relative_to(CONFIG.parent))
    assert re.search(r"Runs to make: [1-9]\d*. Jobs: [1-9]", said), said
    assert set(fresh.folder.rglob("*")) == before
    jsonschema.validate(yaml.safe_load(path.read_text()), reference.schema())


@pytest.mark.parametrize(
    "entry", ["workload: gemm, sise: 1", "workload: gemm, dtype: x", "size: 1"]
)
def test_the_schema_finds_mistakes(entry):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(one(entry)), reference.schema())


def test_the_reference_is_up_to_date():
    assert (CONFIG / "README.md").read_text() == reference.readme(), "run `make reference`"
    stored = json.loads((CONFIG / "config.schema.json").read_text())
    assert stored["$defs"].keys() == reference.schema()["$defs"].keys(), "run `make reference`"
