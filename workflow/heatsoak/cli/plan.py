"""`heatsoak plan`."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heatsoak.cli import Verbose
from heatsoak.errors import HeatsoakError
from heatsoak.units import show_seconds

if TYPE_CHECKING:
    from heatsoak.plan.planner import Plan

CONTEXT = {"allow_extra_args": True}  # as in Snakemake, one --config takes several KEY=VALUE


def command(
    context: typer.Context,
    profile: Annotated[
        str | None, typer.Option(metavar="slurm", help="Plan for Slurm, and not for this host.")
    ] = None,
    configfile: Annotated[Path, typer.Option(metavar="FILE", help="The config.")] = Path(
        "config/config.yaml"
    ),
    config: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE...", help="Change config keys, as with snakemake."),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Show what snakemake would measure, and how long it would take.

    It measures nothing. With -v, it lists each run that is still to be made.
    """
    from heatsoak.config import yaml_source
    from heatsoak.pipeline import retest
    from heatsoak.plan import peer_counts, planner
    from heatsoak.plan.estimates import Estimates

    if profile and Path(profile).name not in ("slurm", "default"):
        raise HeatsoakError(f"unknown profile '{profile}'; use --profile slurm, or none")
    overrides = yaml_source.overrides([*(config or []), *context.args])
    slurm = bool(profile) and Path(profile or "").name == "slurm"
    request = planner.read(configfile, overrides, retest.listed, slurm=slurm, preview=True)
    plan = request.plan()
    tasks = [task for job in plan.jobs.values() for task in job.tasks]
    estimates = Estimates(plan.campaign, plan.manifest, tasks, plan.stored)
    one_of_each = {task.point.id: task for task in tasks}  # a point's repeats take equally long
    run_s = {point: estimates.run_s(task) for point, task in one_of_each.items()}
    print(
        f"Campaign {request.config.campaign}, {'on Slurm' if request.slurm else 'on this host'}\n"
    )
    _print_experiments(plan, run_s)
    _print_totals(plan, run_s, request.slurm)
    if any(estimates.is_guess(task) for task in tasks if task.is_certain):
        print("The time of a program that has not run yet is not known, so its share is a guess.")
    for obstacle in dict.fromkeys(point.obstacle for point in plan.manifest.points):
        if obstacle:
            print(f"Cannot be measured now: {obstacle}")
    for sentence in peer_counts.unjudged(request.requested, request.config.accept):
        print(sentence)
    for name, job in plan.jobs.items() if verbose else ():
        print(f"\njob {name}", *(f"{key}={value}" for key, value in job.resources.items()))
        for task in job.tasks:
            params = (
                f"{key}={value}" for key, value in task.point.params.items() if value is not None
            )
            print(f"  {task.point.id} #{task.repeat}:", *params)


def _print_experiments(plan: "Plan", run_s: dict[str, float]) -> None:
    from rich.console import Console
    from rich.table import Table

    rows: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    seconds: dict[tuple[str, ...], float] = defaultdict(float)
    for point in plan.manifest.points:
        row = (point.experiment, point.target, point.workload)
        keys = plan.manifest.run_keys(point, plan.stored)
        pending = sum(key in plan.manifest.due for key in keys)
        rows[row].update(points=1, runs=len(keys), done=len(keys) - pending, pending=pending)
        seconds[row] += pending * run_s.get(point.point, 0)
    table = Table("experiment", "target", "workload", box=None, pad_edge=False)
    for heading in (counted := ("points", "runs", "done", "pending")) + ("time left",):
        table.add_column(heading, justify="right")
    for row, counts in rows.items():
        table.add_row(*row, *(str(counts[key]) for key in counted), show_seconds(seconds[row]))
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


def _print_totals(plan: "Plan", run_s: dict[str, float], slurm: bool) -> None:
    from heatsoak.plan.jobs import longest_s
    from heatsoak.plan.specs import Task

    jobs = plan.jobs.values()
    needed = {key for x in plan.manifest.points for key in plan.manifest.run_keys(x, plan.stored)}
    tasks, spare = list[Task](), list[Task]()
    for task in (task for job in jobs for task in job.tasks):
        (tasks if task.key in needed else spare).append(task)
    total_s, spare_s = (sum(run_s[task.point.id] for task in each) for each in (tasks, spare))
    points = len({point.point for point in plan.manifest.points})
    print(f"\nPoints: {points}. Runs to make: {len(tasks)}. Jobs: {len(jobs)}.")
    if slurm:
        limit_h = sum(int(job.resources["runtime"]) * job.node_count for job in jobs) / 60
        print(f"About {total_s / 3600:.2f} node-hours; time limits add up to {limit_h:.2f}.")
    else:
        print(
            f"About {show_seconds(total_s)} ({total_s / 3600:.2f} node-hours); "
            f"timeouts add up to {show_seconds(longest_s(tasks + spare))}."
        )
    if spare:
        more = f"{len(spare)} runs ({show_seconds(spare_s)})"
        print(f"`repeats: auto` adds up to {more} if the results are noisy.")
