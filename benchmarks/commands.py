"""Time and memory of the commands that measure nothing, on small and large made-up inputs."""

import argparse
import random
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import yaml
from timing import module, timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import benchmark_logs
from support.outputs import as_ascii, tables

METRICS = ["Runtime (RDTSC) [s]", "Clock [MHz]", "CPI", "L3 bandwidth [MBytes/s]", "L3 miss rate"]
FORMATS = ["text", "json", "junit", "prometheus"]
rng = random.Random(0)


def measurements(path, rows):
    """Repeats of 25 points on nodes of four GPUs."""
    with path.open("w") as file:
        print("host,device_id,metric,value,size", file=file)
        for row in range(rows):
            value = rng.gauss(5e13, 1e11)
            print(f"n{row // 400},{row % 4},flops,{value:.6g},{row // 4 % 25}", file=file)
    return path


def profile(path, threads=64):
    def values():
        return [rng.randrange(10**8, 10**9) for _ in range(threads)]

    events = {"INSTR_RETIRED_ANY,FIXC0": values(), "CPU_CLK_UNHALTED_CORE,FIXC1": values()}
    metrics = {name: [f"{each / 1e8:.4f}" for each in values()] for name in METRICS}
    path.write_text(
        as_ascii("L3", "", tables(events, metrics, [f"HWThread {n}" for n in range(threads)]))
    )
    return path


def timeline(path, intervals, threads=64):
    with path.open("w") as file:
        print("# HWThreads:", "|".join(map(str, range(threads))), file=file)
        print("# GID|MetricsCount|CpuCount|Total runtime [s]", *METRICS, sep="|", file=file)
        for second in range(1, intervals + 1):
            values = (f"{rng.uniform(1, 9):.13f}" for _ in range(len(METRICS) * threads))
            print(1, len(METRICS), threads, second, *values, sep=",", file=file)
    return path


def weeks(path, count, devices):
    """Three repeats of one point on each device, in each week."""
    with path.open("w") as file:
        print("campaign,host,device_id,metric,value", file=file)
        for week, device, _ in product(range(count), range(devices), range(3)):
            value = rng.gauss(5e13, 1e11)
            print(f"week-{week},n{device // 4},{device % 4},flops,{value:.6g}", file=file)
    return path


def osu(rows):
    table = (f"{8 * (n + 1)} {rng.uniform(1e3, 2e4):.2f}\n" for n in range(rows))
    return "".join([*benchmark_logs.OSU_BW.splitlines(keepends=True)[:2], *table])


def nccl_tests(rows):
    sizes = range(2**20, 2**20 * (rows + 1), 2**20)
    halves = [(size, f"{size / 1e5:.2f} 100.00 150.00 0") for size in sizes]
    return benchmark_logs.nccl("\n".join(f"{n} {n // 4} float sum -1 {x} {x}" for n, x in halves))


def hpl(rows):
    solved = (benchmark_logs.solved(1000 + n, f"{rng.uniform(2e3, 3e3):.4e}") for n in range(rows))
    return "".join(["HPLinpack 2.3\n", *solved, benchmark_logs.HPL_END.replace("2", str(rows))])


def start_up(root, heatsoak):
    heatsoak("--help", "--help", target_s=0.3)
    heatsoak("doctor", "doctor")


def verdicts(root, heatsoak):
    for rows in (1600, 1_000_000):
        a, b = (measurements(root / f"{name}.csv", rows) for name in "ab")
        for form in FORMATS:
            heatsoak(f"accept, {rows:,} rows, {form}", "accept", a, "--format", form)
            heatsoak(f"compare, {rows:,} rows each, {form}", "compare", a, b, "--format", form)


def history(root, heatsoak):
    for count, devices in ((4, 16), (52, 512), (52, 4096), (520, 512)):
        path = weeks(root / "weeks.csv", count, devices)
        label = f"history, {count} weeks of {devices:,} devices"
        for form in FORMATS:
            heatsoak(f"{label}, {form}", "history", path, "--format", form)
        heatsoak("  with the page", "history", path, "--out", f"page-{count}-{devices}")


def likwid(root, heatsoak):
    for count in (1, 1000):
        files = [profile(root / f"{count}-{n}.txt") for n in range(count)]
        heatsoak(f"import, {count:,} likwid files", "import", *files, "--out", str(count))
        heatsoak("  their report", "report", str(count))
    for intervals in (360, 3600):
        path = timeline(root / f"timeline-{intervals}.txt", intervals)
        label = f"import, a likwid timeline of {path.stat().st_size / 1e6:.0f} MB"
        heatsoak(label, "import", path, "--out", path.stem)


def logs(root, heatsoak):
    for log, (count, rows) in product((osu, nccl_tests, hpl), ((1, 20), (500, 20), (1, 5000))):
        campaign = f"{log.__name__}-{count}-{rows}"
        files = [root / f"{campaign}-{n}.log" for n in range(count)]
        for path in files:
            path.write_text(log(rows))
        label = f"import, {count} {log.__name__} log(s) of {rows:,} rows"
        heatsoak(label, "import", *files, "--out", campaign)
        heatsoak("  their report", "report", campaign)


def plan(root, heatsoak):
    heatsoak("init", "init", root)
    conditions = {"cpu_clock": ["1.8GHz", "2.4GHz"], "env": {"MODE": list("abcde")}}
    for points, repeats in product((10, 1000, 10_000), (3, "auto")):
        entry = {"workload": "gemm", "device": "cpu", "size": list(range(16, 16 + points // 10))}
        config = {"experiments": {"study": entry | conditions | {"repeats": repeats}}}
        (root / "config/config.yaml").write_text(yaml.safe_dump(config))
        heatsoak(f"plan, {points:,} points with conditions, repeats: {repeats}", "plan")


def main():
    parts = {part.__name__: part for part in (start_up, verdicts, history, likwid, logs, plan)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), partial(timed_command, scratch))


def timed_command(folder, label, *arguments, **options):
    timed(label, *module("heatsoak", *arguments), folder=folder, **options)


if __name__ == "__main__":
    main()
