"""`repeats: auto` from plan to tables, with results that the test chooses."""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from heatsoak.errors import HeatsoakError
from heatsoak.measure import precision
from heatsoak.plan.job_tracking import unmade
from heatsoak.plan.specs import read_job
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.tables.gather import gather
from heatsoak.verdicts import stored_rules

ONE = "experiments: {e: {workload: gemm, repeats: auto, max_repeats: 9}}"
TICKS = count()


@pytest.fixture(autouse=True)
def _forget_other_campaigns():
    precision._main_figures.cache_clear()


def store(campaign, task, rate):
    figures = [Figure("flops", rate, "FLOP/s", "higher")] if rate else []
    outcome = Outcome("cpu", "cpu", status="ok" if rate else "failed", figures=figures)
    record = task.record(task.point.node or "here", [outcome])
    record.started = record.ended = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(next(TICKS))
    precision.note_precision(campaign, task, record)
    campaign.add(record)


def measure(request, rate=lambda repeat: 100, **options):
    """Returns the repeats that each job made."""
    plan, made = request.plan(**options), []
    plan.commit()
    for job in plan.jobs.values():
        made.append([])
        for task in unmade(plan.campaign, job.tasks):
            store(plan.campaign, task, rate(task.repeat))
            made[-1].append(task.repeat)
    return made


def ending(request):
    last = gather(request.campaign).runs.iloc[-1]
    return last["repeat"], last.last_repeat, last.warnings


def test_a_repeat_that_is_made_again_leaves_no_stale_precision(read):
    assert measure(read(ONE), lambda n: 0 if n == 2 else 100) == [[1, 2, 3, 4, 5]]
    assert measure(read(ONE), lambda n: 50 if n == 2 else 100 + 2 * n)[0][-1] == 9
    assert ending(read(ONE)) == (9, "max_repeats", "not within 1% after 9 repeats")
    assert measure(read(ONE)) == []


def test_repeats_from_before_a_redo_never_come_back(read):
    measure(read(ONE), lambda n: 100 + 10 * n)
    assert measure(read(ONE, redo="e"), lambda n: 50 + n / 100) == [[1, 2, 3, 4]]
    assert measure(read(ONE)) == []
    finer = ONE.replace("max_repeats: 9", "max_repeats: 9, repeat_precision: 0.01%")
    assert measure(read(finer), lambda n: 50 + n / 100) == [[5, 6, 7, 8, 9]]


def test_the_ending_follows_the_config(read):
    measure(read(ONE), lambda n: 100 + 10 * n)
    for edit, expected in {
        "max_repeats: 6": (6, "max_repeats", "not within 1% after 6 repeats"),
        "max_repeats: 9, repeat_precision: 90%": (9, "within 90%", ""),
    }.items():
        assert measure(request := read(ONE.replace("max_repeats: 9", edit))) == []
        assert ending(request) == expected


def test_a_node_that_fails_while_it_waits_for_others_is_seen_and_measured_again(read):
    text = "targets: {t: {nodes: 'n[1-2]'}}\n" + ONE.replace(
        "repeats: auto", "repeats: auto, sync: true"
    )
    plan = read(text).plan()
    plan.commit()
    for task in sorted(next(iter(plan.jobs.values())).tasks, key=lambda task: task.repeat):
        quiet = 0 if task.repeat == 7 else 100
        store(plan.campaign, task, quiet if task.point.node == "n1" else 100 + 10 * task.repeat)
    assert list(gather(plan.campaign).runs.query("status == 'failed'").repeat) == [7]
    [job] = read(text).plan().jobs.values()
    assert [task.repeat for task in job.tasks] == 2 * [7, 8, 9]


@pytest.mark.parametrize(("limit", "jobs"), [("10min", [8, 4]), ("3min", [4, 0] * 3)])
def test_a_time_limit_adds_no_runs(read, limit, jobs):
    text = ONE.replace("gemm", "gemm, size: [64, 128, 256], duration: 15s, warmup: 0s")
    request = read(f"targets: {{t: {{time_limit: {limit}}}}}\n{text}")
    assert list(map(len, measure(request))) == jobs
    assert set(gather(request.campaign).runs.status) == {"ok"}


def test_a_later_job_adds_nothing_to_a_redone_series_that_has_ended(read):
    text = "targets: {t: {time_limit: 3min}}\n" + ONE.replace("gemm", "gemm, duration: 15s")
    assert len(measure(read(text), lambda n: 100 + 10 * n)) > 1
    assert [n for job in measure(read(text, redo="e")) for n in job] == [1, 2, 3, 4]
    assert ending(read(text)) == (4, "within 1%", "")


def test_a_failed_repeat_past_the_ending_is_made_again(read):
    measure(read(ONE), lambda n: 0 if n == 7 else 100 + 10 * n)
    looser = ONE.replace("max_repeats: 9", "max_repeats: 9, repeat_precision: 90%")
    assert measure(read(looser)) == [[7]]
    assert measure(read(looser)) == []


def test_accept_refuses_the_results_of_an_experiment_from_before_its_edit(read):
    text = "experiments: {a: {workload: stream}, b: {workload: gemm, size: 64}}"
    measure(read(text))
    measure(request := read(text), only={"a"})
    stored_rules.read(request.campaign.folder)
    measure(request := read(text.replace("64", "128")), only={"a"})
    with pytest.raises(HeatsoakError, match="the results of b are from before an edit"):
        stored_rules.read(request.campaign.folder)
    measure(request, only={"b"})
    stored_rules.read(request.campaign.folder)


def test_the_manifest_has_the_units_of_conditions(read):
    plan = read("experiments: {e: {workload: gemm, cpu_clock: [2GHz, 3GHz]}}").plan()
    assert plan.manifest.declarations["gemm"].axes["cpu_clock"].unit == "Hz"


def test_a_spec_holds_each_point_once_and_reads_back_whole(read):
    text = ONE.replace("gemm", "gemm, size: [64, 128], cpu_clock: 2GHz, env: {MODE: [a, 1]}")
    plan = read(text).plan()
    plan.freeze()
    [(name, job)] = plan.jobs.items()
    assert (len(job.tasks), plan.specs[name].count(b'"timeout_s"')) == (36, 4)
    assert read_job(plan.campaign, name) == job
