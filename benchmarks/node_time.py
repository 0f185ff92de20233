"""The time that a campaign takes beyond its `duration` and `warmup`, and where that time goes.

python benchmarks/node_time.py cpu|gpu [--duration SECONDS] [--keep FOLDER]

The campaign runs twice: with no kernel compiled, and with all of them cached.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml
from timing import module, timed

from heatsoak.store.campaign import Campaign

EXPERIMENTS = {
    "gpu": {
        "products": {"workload": "gemm", "size": [1000, 8192], "dtype": ["fp64", "tf32", "fp16"]},
        "triad": {"workload": "stream", "size": ["12MiB", "auto"]},
        "copy": {"workload": "stream", "kernel": "copy", "size": "auto"},
        "hot": {"workload": "burn", "dtype": "fp16"},
        "units": {"workload": "sdc"},
    },
    "cpu": {
        "products": {"workload": "gemm", "size": [300, 2000], "dtype": ["fp64", "fp32"]},
        "triad": {"workload": "stream", "size": ["48KiB", "12MiB", "auto"]},
        "dot": {"workload": "stream", "kernel": "dot", "size": "auto"},
        "hot": {"workload": "burn"},
        "copy": {"workload": "stream", "kernel": "copy", "size": "auto"},
        "units": {"workload": "sdc"},
    },
}
TARGETS = {"nothing compiled": 0.4, "kernels cached": 0.15}
WARMUP_S = 0.5


def spent(records, start, end, duration_s):
    """Seconds beyond what was asked for, by what they went on."""
    parts, last = Counter(), start
    for record in sorted(records, key=lambda each: each.started):
        began, ended = record.started.timestamp(), record.ended.timestamp()
        phases = {each.name: each.end - each.start for each in record.phases}
        loaded_s = phases.get("warmup", 0) + phases["measure"]
        own = {
            "between runs" if last > start else "before the first run": began - last,
            "set-up": phases["setup"],
            "last batches": loaded_s - WARMUP_S - duration_s,
            "verification": phases["verify"],
            "rest of the runs": ended - began - phases["setup"] - loaded_s - phases["verify"],
        }
        print(f"  {record.point[:-17]:<36}", *(f"{each:6.2f}" for each in own.values()))
        parts.update(own)
        last = ended
    return dict(parts) | {"tables and report": end - last}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=EXPERIMENTS)
    parser.add_argument("--duration", type=float, default=2.0)
    parser.add_argument("--keep", type=Path, help="copy the last campaign here")
    options = parser.parse_args()
    defaults = {"device": options.device, "duration": options.duration, "warmup": WARMUP_S}
    config = {"defaults": defaults | {"repeats": 2}, "experiments": EXPERIMENTS[options.device]}
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        subprocess.run(module("heatsoak", "init", project), check=True, stdout=subprocess.DEVNULL)
        caches = dict.fromkeys(["NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "XDG_CACHE_HOME"], scratch)
        for number, (label, target) in enumerate(TARGETS.items()):
            campaign = Campaign(project / "results" / f"run{number}")
            text = yaml.safe_dump(config | {"campaign": campaign.folder.name}, sort_keys=False)
            (project / "config/config.yaml").write_text(text)
            start = time.time()
            wall_s = timed(label, *module("snakemake"), folder=project, **caches).wall_s
            records = list(campaign.newest_records())
            asked_s = len(records) * (WARMUP_S + options.duration)
            parts = spent(records, start, start + wall_s, options.duration)
            for part, seconds in parts.items():
                print(f"{part:<24}{seconds:6.1f} s")
            (spec,) = campaign.folder.glob("jobs/*.json")
            job_s = spec.with_suffix(".done").stat().st_mtime - spec.stat().st_mtime
            print(
                f"{asked_s:.0f} s asked for: {wall_s / asked_s - 1:.0%} more (target {target:.0%}),"
                f" and {job_s / asked_s - 1:.0%} more in the job alone, as on a Slurm node\n"
            )
        if options.keep:
            shutil.copytree(campaign.folder, options.keep)


if __name__ == "__main__":
    main()
