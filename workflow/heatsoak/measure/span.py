"""A job whose runs span its nodes.

Its own process leads: its worker holds the lane that starts the group's ranks, or the user's
program. A follower on each other node samples that node, and runs any other lanes.
"""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from subprocess import STDOUT
from tempfile import TemporaryFile

from ClusterShell.NodeSet import NodeSet

from heatsoak.errors import HeatsoakError, RankLost
from heatsoak.host import group, hub, launch, logs
from heatsoak.host.fingerprint import hostname
from heatsoak.host.processes import contained
from heatsoak.measure import blame, conditions, job_files
from heatsoak.measure.messages import RunResult
from heatsoak.measure.ranks import Ranks, in_touch
from heatsoak.measure.runner import Runner
from heatsoak.measure.transports import ByTcp
from heatsoak.plan.specs import Job, Task
from heatsoak.sampling.sensors.quantities import CATEGORIES
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Outcome, Phase
from heatsoak.store.records import Record
from heatsoak.store.traces import Trace

log = logging.getLogger(__name__)


def lead(campaign: Campaign, name: str, job: Job, begin: Callable[[], None]) -> None:
    """Returns once every run has a record. Calls `begin` before the first."""
    others = tuple(node for node in launch.allocated_nodes() if node != hostname())
    if len(others) + 1 != job.node_count:
        raise HeatsoakError(f"it needs {job.node_count} nodes, but Slurm gave {len(others) + 1}")
    follower = [sys.executable, "-P", "-m", __name__, str(campaign.folder.absolute()), name]
    with ExitStack() as stack:
        own = stack.enter_context(hub.listening(len(others), other_nodes=True))
        output = stack.enter_context(TemporaryFile(buffering=0))
        stack.callback(lambda: log.info("%s", logs.read_ends(output, 2**20).rstrip()))
        launcher = launch.Launcher(f"srun --job-name={launch.NODE_STEP}", others)
        words, variables = launcher.command(1, os.environ | {hub.VARIABLE: own.address}, mpi=False)
        step = contained([*words, *follower], env=variables, stdout=output, stderr=STDOUT)
        joined = group.join(own, len(others), [stack.enter_context(step)], output, stack)
        links = {rank: link for rank, (link, _) in enumerate(joined, start=1)}
        for rank, link in links.items():
            link.send(rank)
        _measure(campaign, name, job, ByTcp(0, job.node_count, links), begin)


def follow(folder: str, name: str) -> None:
    logging.basicConfig(format=f"{hostname()}: %(message)s")
    logging.getLogger("heatsoak").setLevel(logging.INFO)
    campaign = Campaign(Path(folder))
    try:
        job = job_files.load(campaign, name)
        link = hub.connect(0)
        link.poll(None)
        _measure(campaign, name, job, ByTcp(link.recv(), job.node_count, {0: link}), lambda: None)
    except (HeatsoakError, OSError, EOFError) as error:
        raise SystemExit(f"{hostname()}: {error}") from error


def _measure(
    campaign: Campaign, name: str, job: Job, transport: ByTcp, begin: Callable[[], None]
) -> None:
    tasks = [task for task in job.tasks if task.point.node in ("", hostname())]
    with (
        in_touch(transport) as ranks,
        ranks.job_runner(job.interval_s, campaign, CATEGORIES) as runner,
    ):
        begin()
        measure = partial(_run, runner=runner, ranks=ranks)
        job_files.make(campaign, name, job, job_files.agreed(campaign, tasks, ranks), measure)


def _run(task: Task, runner: Runner, ranks: Ranks) -> Record | None:
    """The record that this node stores, if any. Raises RankLost if a node is gone."""
    ended: list[RunResult] = []
    placeholder = Outcome("")  # takes a follower's failure, such as a power limit that did not hold

    def guard_temperature() -> None:
        if (limit := task.point.max_temperature) is not None:
            blame.fail_too_hot([node := Outcome("")], limit, runner.recorder)
            if node.status == "failed":
                ranks.lose(f"{hostname()}: {node.reason}")

    def wait_for_all(measured: RunResult) -> None:
        ended.append(measured)
        measured.outcomes = measured.outcomes or [placeholder]
        with suppress(RankLost):
            ranks.gather()

    runner.after_run = wait_for_all
    if ranks.rank:  # where the group's ranks heat a node that has no lane to be watched
        ranks.while_waiting = guard_temperature
    point = replace(task.point, follows=ranks.rank > 0)
    record = runner.measure(replace(task, point=point))
    if not ended:  # it failed before it had a worker
        wait_for_all(RunResult([]))
    ranks.check()
    ranks.while_waiting = lambda: None
    record.outcomes = [x for x in record.outcomes if x is not placeholder or x.status != "ok"]
    if task.point.node:
        own = _own_part(record, ended[0].elsewhere, ranks)
        if task.point.conditions.settings:
            conditions.hold_for_all(own, placeholder, ranks.gather)
        return own
    parts = ranks.to_hub(record)
    return None if ranks.rank else _as_group(parts, ranks)


def _own_part(record: Record, elsewhere: dict[str, list[Outcome]], ranks: Ranks) -> Record:
    """The leader hands each node the outcomes that its lane found for that node."""
    shares = []
    for rank, place in enumerate(() if ranks.rank else ranks.placements):
        outcomes = elsewhere.get(place.name) or [_without_result(record.outcomes[0])]
        shares.append((ranks.their_time(rank, record.trace.origin), outcomes, record.phases))
    origin, outcomes, phases = ranks.from_hub(shares)
    if ranks.rank and not record.outcomes:
        later_s = origin - record.trace.origin
        record.phases = [_later(phase, later_s) for phase in phases]
        record.outcomes = [_shifted(outcome, later_s) for outcome in outcomes]
    return record


def _without_result(leaders: Outcome) -> Outcome:
    if leaders.status == "ok":
        return Outcome(leaders.device, status="not_measured", reason="it had no part in the run")
    return Outcome(
        leaders.device, status=leaders.status, reason=leaders.reason, needs=leaders.needs
    )


def _later(phase: Phase, later_s: float) -> Phase:
    return Phase(phase.name, phase.start + later_s, phase.end + later_s)


def _shifted(outcome: Outcome, later_s: float) -> Outcome:
    batches = [replace(x, end=[end + later_s for end in x.end]) for x in outcome.batches]
    window = outcome.window and _later(outcome.window, later_s)
    return replace(outcome, window=window, batches=batches)


def _as_group(parts: list[Record], ranks: Ranks) -> Record:
    """One record for the group, which holds each node's own."""
    first, hosts = parts[0], sorted(part.host for part in parts)
    # A load on one device is that node's own, and so is a program that every node ran.
    everywhere = {x.member for part in parts[1:] for x in part.outcomes} - {""}

    def is_own(outcome: Outcome) -> bool:
        missing_gpu = outcome.on_gpu and outcome.at_fault
        return bool(outcome.device_id or missing_gpu or outcome.member in everywhere)

    bad = next(((x.host, y) for x in parts for y in x.outcomes if y.status != "ok"), None)
    shared = [x for x in first.outcomes if not is_own(x)]
    shared = shared or [_without_result(first.outcomes[0])]
    whole = replace(first, host=str(NodeSet.fromlist(hosts)), outcomes=shared, trace=Trace())
    first.log = ""
    for rank, part in enumerate(parts):
        part.outcomes = list(filter(is_own, part.outcomes))
        # The nodes' calendar clocks may differ by far more than their agreed start does.
        later_s = part.trace.origin - ranks.their_time(rank, first.trace.origin)
        part.started = whole.started and whole.started + timedelta(seconds=later_s)
        if not part.outcomes:
            part.phases = [_later(phase, -later_s) for phase in whole.phases]
    for outcome in shared:
        outcome.kind = "group"
        outcome.columns["node_count"] = len(hosts)
        if bad and outcome.status == "ok":
            outcome.withdraw(f"on {bad[0]}: {bad[1].reason}")
    whole.nodes = parts
    return whole


if __name__ == "__main__":
    follow(*sys.argv[1:])
