"""Time and memory of the report for synthetic fleets of 4 GPUs x 20 points x 3 repeats a node.

    python benchmarks/fleet_report.py [--nodes 512] [--copied-nodes 4096] [--folder DIR]

Each run has 10 s of samples at 100 ms: 11 channels for each GPU, and 64 hardware threads.
It times the step that Snakemake runs, and exits 1 if a target is missed:

- `--nodes`, from the records alone: 2 minutes, 2 GiB and a page under 20 MB;
- the same, after one node is retested: 15 s;
- `--copied-nodes`, from the jobs' tables, with no earlier report: 3 minutes and 4 GiB;
- `--network-nodes`, with the results of `network` between all pairs: 1 minute.

To make the copied fleet's 245,760 records would take 20 GB. So each of its jobs gets a copy of the
tables of one of a few real nodes, with its own names and new noise, and hard links for its
records and samples. The report opens only the records of its timelines, as with real jobs.
"""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
from timing import module, timed

from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import Manifest
from heatsoak.tables import cache, job_tables, sample_parts

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import fabric
from support.synthetic import Fleet, node, uuid

FAULTS = [
    {"speed": 0.85, "temperature": 86, "clock": 1.45e9, "throttle_reasons": 0x44},
    {"speed": 0.9, "power_limit": 600, "power": 595, "clock": 1.55e9},
    {"speed": 0.96},
]


def fleet(nodes: int) -> Fleet:
    return Fleet(
        nodes=nodes,
        sizes=(2048, 4096, 8192, 16384, 32768),
        experiments=4,
        repeats=3,
        faults={(node(n), n % 4): FAULTS[n % 3] for n in range(7, nodes, 17)},
        down=(node(3),),
        duration_s=10,
        threads=64,
        noise=0.005,
    )


def report(label: str, campaign: Campaign, target_s: int):
    log = campaign.job_path("report", ".log")
    step = module("heatsoak.cli.steps", "report", campaign.folder, log)
    return timed(label, *step, target_s=target_s)


def forget_reports(campaign: Campaign) -> None:
    for name in ("plots", "tables"):
        shutil.rmtree(campaign.folder / name, ignore_errors=True)
    (campaign.folder / ".index.json").unlink(missing_ok=True)


def describe(campaign: Campaign) -> float:
    """Prints what the report holds, and returns the page's size in MB."""
    tables, page = campaign.folder / "tables", campaign.report.stat().st_size / 1e6
    samples = pyarrow.dataset.dataset(tables / "samples.parquet").count_rows()
    results = pyarrow.dataset.dataset(tables / "measurements.parquet").count_rows()
    print(f"  {results:,} results, {samples:,} samples, and a page of {page:.1f} MB")
    return page


def with_records(campaign: Campaign, nodes: int) -> bool:
    made = fleet(nodes)
    if not campaign.manifest:
        for host in made.measured_hosts:
            made.run_job(campaign, host)
        campaign.write_manifest(Manifest(list(made.points())))
    forget_reports(campaign)
    shutil.rmtree(cache.folder(campaign), ignore_errors=True)
    for path in campaign.folder.glob("jobs/*.tables"):
        path.unlink()
    first = report(f"{nodes:,} nodes, from the records alone", campaign, 120)
    page = describe(campaign)
    job_tables.write(campaign, made.run_job(campaign, node(7)))
    again = report("  after one node is retested", campaign, 15)
    timed("  accept", *module("heatsoak", "accept", campaign.folder), check=False)
    return first.wall_s < 120 and first.gib < 2 and page < 20 and again.wall_s < 15


def with_network(campaign: Campaign, nodes: int) -> bool:
    """All pairs, at two sizes and with three repeats. One sender and one path are slow."""
    shutil.rmtree(campaign.folder, ignore_errors=True)
    for repeat in (1, 2, 3):
        rates = fabric.even(nodes, 0.02, repeat)
        rates[5] /= 2
        rates[nodes // 2, -1] /= 2
        latencies = fabric.fat_tree(nodes, seed=repeat)
        for metric, values in ("bandwidth", rates), ("latency", latencies):
            for record in fabric.Fabric(values, metric, ports={}, repeat=repeat).records():
                campaign.add(record)
    command = module("heatsoak", "report", campaign.folder)
    cost = timed(f"a network of {nodes:,} nodes", *command, target_s=60)
    describe(campaign)
    return cost.wall_s < 60


def with_copies(campaign: Campaign, nodes: int) -> bool:
    made_by = campaign.folder / "version.txt"  # other code would not use these tables
    if not made_by.exists() or made_by.read_text() != cache.version():
        shutil.rmtree(campaign.folder, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=campaign.folder.parent) as scratch:
            copy_jobs(Campaign(Path(scratch)), campaign, nodes)
            Path(scratch).rename(campaign.folder / "real")  # removing a link would change ctimes
        made_by.write_text(cache.version())
    forget_reports(campaign)
    cost = report(f"{nodes:,} nodes, from the jobs' tables", campaign, 180)
    describe(campaign)
    assert not any(cache.folder(campaign).glob("*.tables")), "the jobs' tables were not used"
    return cost.wall_s < 180 and cost.gib < 4


def copy_jobs(real: Campaign, campaign: Campaign, nodes: int) -> None:
    every = fleet(nodes)
    # One sound node, and the first with each fault.
    kinds = {host: FAULTS.index(fault) for (host, _), fault in every.faults.items()}
    first = {kinds.get(host): host for host in reversed(every.measured_hosts)}
    models = {host: first[kinds.get(host)] for host in every.measured_hosts}
    jobs = {host: replace(every, noise=0).run_job(real, host) for host in first.values()}
    keys = {host: [] for host in jobs}
    for key in real.attempts():
        keys[key.split("-")[-1].split(".")[0]].append(key)
    (campaign.folder / "records").mkdir(parents=True)
    for host, model in models.items():
        for key in keys[model]:
            link = campaign.record_path(key.replace(model, host), 1)
            link.hardlink_to(real.record_path(key, 1))
    originals = {}
    for host, job in jobs.items():
        job_tables.write(real, job)
        files = {real.file(key, 1) for key in keys[host]}
        originals[host] = job_tables.load(real.job_path(job, ".tables"), files)
    cache.folder(campaign).mkdir()
    for host, model in models.items():
        names = {uuid(model, slot): uuid(host, slot) for slot in range(4)} | {model: host}
        original = originals[model]
        summaries = {
            file._replace(key=file.key.replace(model, host)): summary._replace(host=host)
            for file, summary in original.summaries.items()
        }
        rows = {name: renamed(table, names) for name, table in original.rows.items()}
        results = rows["measurements"]
        noise = 1 + every.noise * every.random.standard_normal(len(results))
        values = pa.array(results["value"].to_numpy() * noise, from_pandas=True)
        rows["measurements"] = results.set_column(2, "value", values)
        job_tables.save(campaign.job_path(host, ".tables"), job_tables.JobTables(summaries, rows))
        samples = cache.path(real, list(original.summaries), sample_parts.SUFFIX)
        cache.path(campaign, list(summaries), sample_parts.SUFFIX).hardlink_to(samples)
    campaign.write_manifest(Manifest(list(every.points())))


def renamed(table, names: dict[str, str]):
    for place, column in enumerate(table.columns):
        if pa.types.is_dictionary(column.type) and len(column):
            coded = column.combine_chunks()
            texts = "\0".join(coded.dictionary.to_pylist())
            for old, new in names.items():
                texts = texts.replace(old, new)
            coded = pa.DictionaryArray.from_arrays(coded.indices, texts.split("\0"))
            table = table.set_column(place, table.field(place), coded)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=512, help="0 leaves this fleet out")
    parser.add_argument("--copied-nodes", type=int, default=4096, help="0 leaves this fleet out")
    parser.add_argument("--network-nodes", type=int, default=1024, help="0 leaves it out")
    parser.add_argument("--folder", type=Path, help="keep the campaigns here, and use them again")
    arguments = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if nodes := arguments.nodes:
            met &= with_records(Campaign(folder / f"fleet-{nodes}"), nodes)
        if nodes := arguments.copied_nodes:
            met &= with_copies(Campaign(folder / f"copied-{nodes}"), nodes)
        if nodes := arguments.network_nodes:
            met &= with_network(Campaign(folder / f"network-{nodes}"), nodes)
    print("all targets met" if met else "a target was missed")
    sys.exit(not met)


if __name__ == "__main__":
    main()
