"""How well and how fast `heatsoak history` finds changes in 52 weeks of 512 devices.

    python benchmarks/history.py [--years 200] [--points 1] [--repeats 3] [--folder DIR]

Each device drifts by 1%. It exits 1 if a target is missed:

- a lasting step of 5% is found within three campaigns, and dated within one, in 95% of trials;
- a decline of 10% over the year is found in 95% of trials;
- a steady fleet that is checked every week raises a false alarm in at most 5% of years;
- the command takes under 20 s on 52 campaigns' folders, with the tables that their jobs leave.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from timing import module, timed

from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import Manifest
from heatsoak.tables import cache, job_tables

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.synthetic import START, Fleet, node
from support.weeks import WEEKS, Year

YEARS = {
    "independent from week to week": Year(),
    "wandering, 0.5 from week to week": Year(memory=0.5),
    "wandering, 0.8 from week to week": Year(memory=0.8),
    "four metrics a device": Year(metrics=4),
    "shared by a node's four GPUs": Year(per_host=4),
    "and 1% that the fleet shares": Year(shared=0.01),
}


def step(year: Year, week: int) -> list[bool]:
    return [
        x for n in range(4) for x in year.steps_found(np.random.default_rng([0, week, n]), week, 8)
    ]


def decline(year: Year, seed: int) -> list[bool]:
    return year.declines_found(np.random.default_rng([1, seed]), 0.1, 8)


def false_alarm(year: Year, seed: int) -> bool:
    results = year.results(np.random.default_rng([2, seed]))
    return any(year.alarm(results, weeks, suspects=2) for weeks in range(2, WEEKS + 1))


def simulate(pool: Executor, years: int) -> bool:
    met = True
    print(f"{'drift':<36}{'5% step':>10}{'10% decline':>14}{'false alarms':>16}")
    for name, year in YEARS.items():
        steps = np.mean(list(pool.map(partial(step, year), range(4, WEEKS - 2))))
        declines = np.mean(list(pool.map(partial(decline, year), range(12))))
        alarms = sum(pool.map(partial(false_alarm, year), range(years), chunksize=10))
        print(f"{name:<36}{steps:10.1%}{declines:14.1%}{f'{alarms} of {years}':>16}", flush=True)
        met &= steps >= 0.95 and declines >= 0.95 and alarms <= 0.05 * years
    return met


@dataclass
class Week(Fleet):
    def record(self, point, repeat=1):
        return replace(super().record(point, repeat), started=START + timedelta(weeks=self.seed))


def write(folder: Path, points: int, repeats: int, week: int) -> None:
    """One GPU loses 5% in week 30, and another 10% over the year."""
    speeds = np.exp(Year().results(np.random.default_rng(0))[0])
    speeds[5, 29:] *= 0.95
    speeds[200] *= np.linspace(1, 0.9, WEEKS)
    campaign = Campaign(folder / "results" / f"week-{week + 1}")
    faults = {(node(at // 4 + 1), at % 4): {"speed": x} for at, x in enumerate(speeds[:, week])}
    sizes = tuple(1024 * (point + 1) for point in range(points))
    fleet = Week(128, sizes=sizes, repeats=repeats, faults=faults, seed=week)
    if not campaign.manifest:
        for host in fleet.measured_hosts:
            job_tables.write(campaign, fleet.run_job(campaign, host))
        campaign.write_manifest(Manifest(list(fleet.points())))
    cache.remove_all_but(campaign, ".history", ())


def time_the_command(pool: Executor, folder: Path, points: int, repeats: int) -> bool:
    list(pool.map(partial(write, folder, points, repeats), range(WEEKS)))
    command = module("heatsoak", "history", folder / "results")
    label = f"{WEEKS * 128 * points * repeats:,} records"
    first = timed(f"{label}, the first time", *command, target_s=20, check=False)
    timed("  again", *command, check=False)
    timed("  with the page", *command, "--out", folder / "page", check=False)
    found = (folder / "page" / "history.html").read_text()
    return first.wall_s < 20 and f"{2 * points} worse" in found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--years", type=int, default=200, help="0 leaves the simulation out")
    parser.add_argument("--points", type=int, default=1, help="0 leaves the command out")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the campaigns here, and use them again")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # each process has a core of its own
    spawn = get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(None, spawn) as pool:
        folder, points = arguments.folder or Path(scratch), arguments.points
        met = not points or time_the_command(pool, folder, points, arguments.repeats)
        met &= not arguments.years or simulate(pool, arguments.years)
    print("all targets met" if met else "a target was missed")
    sys.exit(not met)


if __name__ == "__main__":
    main()
