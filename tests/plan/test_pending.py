import os
import time

import pytest

from heatsoak.errors import HeatsoakError
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.records import Record
from heatsoak.verdicts import stored_rules

FLEET = "targets: {t: {nodes: 'n[1-3]'}}\nexperiments: {e: {workload: gemm, repeats: 1}}"


def finish(request, outcomes):
    """Stores a record for each pending run, with the outcome given for its node."""
    for job in request.plan().jobs.values():
        for task in job.tasks:
            point = task.point
            outcome = outcomes.get(point.node, Outcome("cpu"))
            record = Record(
                "e", point.id, "gemm", {}, task.repeat, task.attempt, point.node, [outcome]
            )
            request.campaign.add(record)


def pending(request, **options):
    jobs = request.plan(**options).jobs.values()
    return sorted((task.point.node, task.attempt) for job in jobs for task in job.tasks)


def test_redo_takes_host_lists_experiments_and_skipped(read):
    optional = FLEET.replace("repeats", "optional: true, repeats")
    finish(read(optional), {"n3": Outcome("cpu", status="skipped")})
    assert pending(read(optional)) == []
    assert pending(read(optional, redo="n[1-2]")) == [("n1", 2), ("n2", 2)]
    assert pending(read(optional, redo=["skipped", "n1"])) == [("n1", 2), ("n3", 2)]
    assert len(pending(read(optional, redo="e"))) == 3
    assert pending(read(FLEET)) == [("n3", 2)], "a skip does not satisfy a required experiment"
    with pytest.raises(
        HeatsoakError, match="'skiped' is not an experiment or a host of this config; did you mean"
    ):
        read(optional, redo="skiped")


def test_a_forced_run_that_was_killed_is_still_owed(read):
    finish(read(FLEET), {})
    read(FLEET).plan(force={"e"}).commit()
    assert pending(read(FLEET)) == [("n1", 2), ("n2", 2), ("n3", 2)]


def test_synchronised_nodes_retry_together(read):
    text = FLEET.replace("repeats", "sync: true, repeats")
    assert len(read(text).plan().jobs) == 1
    finish(read(text), {"n2": Outcome("cpu", status="failed")})
    assert pending(read(text)) == [("n1", 2), ("n2", 2), ("n3", 2)]


@pytest.mark.parametrize(
    ("needs", "retried"), [("module:json", 1), ("module:absent_here", 0), ("", 0)]
)
def test_a_local_skip_is_retried_once_the_missing_piece_is_there(read, needs, retried):
    text = "experiments: {e: {workload: gemm, repeats: 1, optional: true}}"
    finish(read(text), {"": Outcome("gpu", status="skipped", needs=needs)})
    assert len(pending(read(text))) == retried


def test_redo_retest_measures_exactly_the_retest_list(read):
    def made(rate, **more):
        return Outcome(
            "cpu", "cpu", "EPYC", figures=[Figure("flops", rate, "FLOP/s", "higher")], **more
        )

    text = FLEET.replace("n[1-3]", "n[1-6]")
    outcomes = {f"n{number}": made(100 + number / 10) for number in range(1, 5)}
    outcomes["n5"] = made(70, details={"foreign_load": 30}, warnings=["foreign load"])
    outcomes["n6"] = Outcome("cpu", "cpu", "EPYC", "failed", "wrong result", wrong_values=1)
    read(text).plan().commit()
    finish(read(text), outcomes)
    assert pending(read(text)) == [("n6", 2)]
    assert pending(read(text, redo="retest")) == [("n5", 2)], "n6 is drained, not retested"


def test_an_edited_floor_is_noticed_in_a_campaign_named_on_the_command_line(read):
    request = read(FLEET, campaign="other")
    request.plan().commit()
    read(FLEET + "\naccept: {floors: [{metric: flops, min: 1T}]}")
    os.utime("config/config.yaml", (time.time() + 5,) * 2)
    with pytest.raises(HeatsoakError, match="has changed since"):
        stored_rules.read(request.campaign.folder)
