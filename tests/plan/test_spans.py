"""Where runs that span nodes are placed."""

import pytest

from heatsoak.config.acceptance import Accept
from heatsoak.config.models import Target
from heatsoak.errors import HeatsoakError
from heatsoak.plan import job_tracking, spans
from heatsoak.plan.placement import Placement
from heatsoak.store.outcomes import Outcome, Pair
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept import verdict_text
from heatsoak.verdicts.accept.findings import Action, Verdict
from heatsoak.verdicts.accept.judge import judge
from heatsoak.workloads.base import Span

LISTED = "targets: {t: {nodes: 'n[1-4]'}}\n"


def program(keys, run="/opt/app"):
    return f"experiments: {{e: {{workload: command, run: '{run}', repeats: 1, {keys}}}}}"


def requests(request):
    return sorted(
        (job.resources["nodes"], job.resources["slurm_extra"], len(job.tasks))
        for job in request.plan().jobs.values()
    )


def fleet(*down):
    target = Target(nodes="n[1-4]")
    names = [f"n{number}" for number in range(1, 5)]
    return [
        Placement({"node": x}, False, "t", target, x, f"{x} is down" if x in down else "")
        for x in names
    ]


def test_each_node_count_gets_one_job_on_the_first_nodes(read):
    assert requests(read(LISTED + program("node_count: 1..4, ranks_per_node: [1, 2]"))) == [
        (1, "--exclusive --nodelist='n1'", 2),
        (2, "--exclusive --nodelist='n[1-2]'", 2),
        (4, "--exclusive --nodelist='n[1-4]'", 2),
    ]
    assert requests(read("targets: {t: {}}\n" + program("node_count: 3"))) == [
        (3, "--exclusive", 1)
    ]


def test_ranks_without_a_node_count_run_on_each_node(read):
    assert [count for count, _, _ in requests(read(LISTED + program("ranks_per_node: 2")))] == [
        1
    ] * 4


def test_several_nodes_are_not_measured_on_the_local_host(read):
    plan = read(program("node_count: [1, 2]")).plan()
    assert [len(job.tasks) for job in plan.jobs.values()] == [1]
    assert "needs 2 nodes" in plan.manifest.points[1].obstacle


def test_a_node_that_is_down_is_left_out_and_changes_no_id():
    (whole,), (less,) = (
        spans.placed(Span(2), x, None, optional=False) for x in (fleet(), fleet("n1"))
    )
    assert (whole.nodes, less.nodes) == (("n1", "n2"), ("n2", "n3"))
    assert whole.identity == less.identity
    assert not less.obstacle
    (short,) = spans.placed(Span(4), fleet("n1"), None, optional=False)
    assert short.obstacle.endswith("has 3 that can take jobs: n1 is down")
    each = spans.placed(Span(by_node=True), fleet("n2"), None, optional=False)
    assert [(x.node, x.node_count, bool(x.obstacle)) for x in each] == [
        (f"n{number}", 3, number == 2) for number in range(1, 5)
    ]


def test_a_group_that_never_ran_is_named(read):
    plan = read(LISTED + program("node_count: 3")).plan()
    plan.commit()
    (said,) = verdict_text.findings(judge(gather(plan.campaign), Accept()), Action.RETEST)
    assert said.text.startswith("The group n[1-3] not measured")


def test_a_group_of_all_nodes_is_not_measured_without_one_of_them():
    (whole,), (rest, asked) = (
        spans.placed(Span(), x, None, optional=False) for x in (fleet(), fleet("n2"))
    )
    assert (rest.host, rest.obstacle, asked.host) == ("n[1,3-4]", "", "n[1-4]")
    assert asked.obstacle.endswith("n2 is down")
    assert rest.identity != whole.identity == asked.identity


@pytest.mark.parametrize(
    "entry", ["workload: collective", "together: [{workload: collective}, {workload: stream}]"]
)
def test_a_thousand_nodes_get_time_to_start_their_ranks(read, entry):
    config = f"targets: {{t: {{nodes: 'n[1-1024]'}}}}\nexperiments: {{e: {{{entry}}}}}"
    assert read(config).requested[0].point.timeout_s > 1000


@pytest.mark.parametrize(
    ("keys", "run", "message"),
    [
        ("node_count: 8", "app", "8 is more than the 4 nodes"),
        ("node_count: 0", "app", "node_count"),
        ("ranks_per_node: 2", "srun app", "would start srun once for each rank"),
        ("node_count: 2, counters: MEM", "/opt/app", "cannot be profiled"),
        ("node_count: 2, cpus: 0", "app", "takes whole nodes"),
        ("node_count: 2", "app {ranks_per_node}", "add `ranks_per_node:`"),
    ],
)
def test_what_cannot_work_is_refused(read, keys, run, message):
    with pytest.raises(HeatsoakError, match=message):
        read(LISTED + program(keys, run))


@pytest.mark.parametrize(("keys", "jobs"), [("ranks_per_node: 2", 4), ("", 0)])
def test_ranks_are_measured_again_under_another_launcher(read, keys, jobs):
    config = LISTED + program(keys)
    plan = read(config).plan()
    for task in (task for job in plan.jobs.values() for task in job.tasks):
        plan.campaign.add(task.record(task.point.node, [Outcome("")]))
    assert not read(config).plan().jobs
    assert len(read("slurm: {launcher: srun --cpu-bind=none}\n" + config).plan().jobs) == jobs


def test_two_launchers_never_share_a_result(read):
    targets = "targets: {a: {}, b: {launcher: srun --cpu-bind=none}}\n"
    with pytest.raises(HeatsoakError, match="a and b differ only in their `launcher`"):
        read(targets + program("ranks_per_node: 2")).plan()


@pytest.mark.parametrize("node_failed", [False, True])
def test_no_node_passes_while_its_links_lack_a_run(read, node_failed):
    plan = read(LISTED + "experiments: {e: {workload: network, repeats: 2}}").plan()
    plan.freeze()
    plan.commit()
    [(name, job)] = plan.jobs.items()
    for task in (task for task in job.tasks if task.repeat == 1):
        pairs = [Pair(x, bandwidth=1e9) for x in job.ranks if x != task.point.node]
        plan.campaign.add(task.record(task.point.node, [Outcome("", pairs=pairs)]))
    job_tracking.close(plan.campaign, name, "was lost", node_failed=node_failed)
    assert len(plan.campaign.attempts()) == (8 if node_failed else 4)
    found = judge(gather(plan.campaign), Accept())
    assert [x.verdict for x in found.by_device] == 4 * [Verdict.NOT_MEASURED]
    assert (len(found.hosts(Action.RETEST)), found.hosts(Action.DRAIN)) == (4, set())
