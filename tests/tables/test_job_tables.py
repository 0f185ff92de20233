"""Jobs' tables are a cache: with them or without, a campaign's tables are the same."""

import random
import shutil
from dataclasses import replace
from itertools import groupby

import pandas as pd
import pytest
from support.synthetic import Fleet, node

from heatsoak.report.build import build
from heatsoak.store import records
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import Manifest, run_key
from heatsoak.store.summaries import RecordSummary
from heatsoak.tables import cache, display, job_tables, sample_parts, workers
from heatsoak.tables.gather import gather

TABLES = ["runs", "attempts", "measurements", "summary", "counters", "energy", "telemetry"]
TABLES += ["devices", "errors", "unread"]


def small_fleet():
    return Fleet(nodes=3, gpus=2, repeats=2, experiments=2, duration_s=0.5)


def measured(folder, fleet):
    campaign = Campaign(folder)
    campaign.write_manifest(Manifest(list(fleet.points())))
    for host in fleet.measured_hosts:
        job_tables.write(campaign, fleet.run_job(campaign, host))
    return campaign


def samples_of(path):
    table = pd.read_parquet(path)
    return table.sort_values(list(table), ignore_index=True)


def counted_records(campaign):
    """Read without any of the code that gathers tables."""
    for _, repeats in groupby(campaign.newest_records(), lambda x: (x.experiment, x.point)):
        own = {record.name: record for record in repeats}
        stored = {name: RecordSummary.of(record) for name, record in own.items()}
        for name, reason in campaign.withdrawn(stored).items():
            for outcome in own[name].outcomes:
                if outcome.status == "ok":
                    outcome.withdraw(reason)
        yield from own.values()


def assert_same_as_from_records(campaign, scratch):
    alone = Campaign(scratch / "alone" / campaign.folder.name)  # its name is a column
    shutil.rmtree(alone.folder, ignore_errors=True)
    caches = shutil.ignore_patterns("*.tables", ".cache", ".index.json")
    shutil.copytree(campaign.folder, alone.folder, ignore=caches)
    cached, fresh = gather(campaign, scratch / "cached"), gather(alone, scratch / "fresh")
    for name in TABLES:
        both = getattr(cached, name), getattr(fresh, name)
        pd.testing.assert_frame_equal(*both, obj=name, check_categorical=False)
    samples = samples_of(scratch / "cached")
    pd.testing.assert_frame_equal(samples, samples_of(scratch / "fresh"))
    assert campaign.newest() == alone.newest()

    current = list(counted_records(alone))
    outcomes = [(record, outcome) for record in current for outcome in record.outcomes]
    columns = ["experiment", "point", "repeat", "attempt", "status", "reason"]
    assert list(display.tuples(cached.runs, columns)) == [
        (x.experiment, x.point, x.repeat, x.attempt, own.status, own.reason) for x, own in outcomes
    ]
    assert list(display.tuples(cached.measurements.query("main"), ["run", "value"])) == [
        (run, own.figures[0].value) for run, (_, own) in enumerate(outcomes) if own.status == "ok"
    ]
    assert len(samples) == sum({x.name: len(x.trace.samples) // 20 for x in current}.values())


class Changes:
    """What may happen to a campaign between two reports."""

    def __init__(self, folder, seed):
        self.fleet, self.random = small_fleet(), random.Random(seed)
        self.campaign = measured(folder, self.fleet)

    def _plan(self, **fields):
        self.campaign.write_manifest(replace(self.campaign.manifest, **fields))

    def _next_attempt(self, fleet):
        point = self.random.choice(list(fleet.points()))
        return fleet.record(point, self.random.randint(1, fleet.repeats))

    def retest(self):
        job = self.fleet.run_job(self.campaign, self.random.choice(self.fleet.measured_hosts))
        job_tables.write(self.campaign, job)

    def job_dies(self):
        self.fleet.run_job(self.campaign, self.random.choice(self.fleet.measured_hosts))

    def retest_never_starts(self):
        key = self.random.choice(list(self.campaign.attempts()))
        self._plan(due={key: (self.campaign.attempts()[key][-1] + 1, "lost")})

    def rename(self):
        points = self.campaign.manifest.points
        self._plan(points=[replace(x, experiment=f"{x.experiment}+") for x in points])

    def remove(self):
        points = self.campaign.manifest.points
        self._plan(points=[x for x in points if x.experiment != points[0].experiment] or points)

    def share(self):
        points = self.campaign.manifest.points
        self._plan(points=[*points, replace(points[-1], experiment="again")])

    def new_driver(self):
        record = self._next_attempt(replace(self.fleet, driver="590.1"))
        self.campaign.add(replace(record, started=records.now()))

    def idle_run(self):
        record = self._next_attempt(self.fleet)
        batches = record.outcomes[0].batches[0]
        batches.elapsed_s = [0.001] * len(batches.end)
        self.campaign.add(record)

    def wrong_values(self):
        record = self._next_attempt(self.fleet)
        record.outcomes[0] = replace(record.outcomes[0], status="failed", wrong_values=3)
        self.campaign.add(record)

    def damage_record(self):
        self.random.choice(sorted(self.campaign.folder.glob("records/*"))).write_bytes(b"PK")

    def delete_record(self):
        self.random.choice(sorted(self.campaign.folder.glob("records/*"))).unlink()

    def damage_caches(self):
        tables = self.random.choice(sorted(self.campaign.folder.glob("jobs/*.tables")))
        data = bytearray(tables.read_bytes())
        data[len(data) // 2] ^= 0xFF
        tables.write_bytes(data)
        next(cache.folder(self.campaign).glob("*.parquet")).write_bytes(b"PAR1")


CHANGES = [name for name in vars(Changes) if not name.startswith("_")]


@pytest.mark.parametrize("seed", range(2))
def test_tables_equal_those_from_the_records_alone(tmp_path, seed):
    changes = Changes(tmp_path / "campaign", seed)
    for name in changes.random.sample(CHANGES, len(CHANGES)):
        getattr(changes, name)()
        assert_same_as_from_records(changes.campaign, tmp_path)
    (changes.campaign.folder / "manifest.json").unlink()
    assert_same_as_from_records(Campaign(changes.campaign.folder), tmp_path)


@pytest.fixture
def opened(monkeypatch):
    """The names of the records that are read."""
    names, read = [], records.read
    monkeypatch.setattr(records, "read", lambda path: names.append(path.name) or read(path))
    return names


def test_what_jobs_have_read_is_not_read_again(tmp_path, opened):
    fleet = small_fleet()
    campaign = measured(tmp_path, fleet)
    job_tables.write(campaign, fleet.run_job(campaign, node(2)))
    opened.clear()
    assert len(campaign.newest()) == 12
    assert len(gather(campaign, tmp_path / "samples.parquet").attempts) == 8
    assert opened == []


def test_a_campaign_without_jobs_tables_is_read_once(tmp_path, opened):
    campaign = small_fleet().write(tmp_path)
    gather(campaign, tmp_path / "samples.parquet")
    assert len(set(opened)) == 12
    opened.clear()
    gather(campaign, tmp_path / "samples.parquet")
    assert opened == []


def test_tables_that_other_code_made_are_not_used(tmp_path, opened, monkeypatch):
    campaign = measured(tmp_path, small_fleet())
    for version in ("newer", "newest"):
        monkeypatch.setattr(cache, "version", version.lower)
        opened.clear()
        gather(campaign, tmp_path / "samples.parquet")
        assert len(set(opened)) == 12
    assert sorted(x.suffix for x in cache.folder(campaign).iterdir()) == [".parquet", ".tables"]


def test_tables_that_came_with_a_campaign_are_not_trusted(tmp_path, opened):
    measured(tmp_path / "theirs", small_fleet())
    shutil.copytree(tmp_path / "theirs", tmp_path / "mine")
    opened.clear()
    gather(Campaign(tmp_path / "mine"))
    assert len(opened) == 12


def test_a_job_whose_tables_cannot_be_made_leaves_an_empty_file(tmp_path, caplog):
    fleet, campaign = small_fleet(), Campaign(tmp_path)
    job = fleet.run_job(campaign, node(1))
    campaign.job_path(job, ".json").write_text("{")
    job_tables.write(campaign, job)
    assert campaign.job_path(job, ".tables").read_bytes() == b""
    assert "the report will make them" in caplog.text
    assert list(gather(campaign).runs["status"]) == 8 * ["ok"]


def test_a_record_that_rots_under_its_tables_is_reported_as_damaged(tmp_path, monkeypatch):
    campaign = measured(tmp_path, small_fleet())
    files = {key: campaign.file(key, 1) for key in campaign.attempts()}
    campaign.newest()
    monkeypatch.setattr(Campaign, "file", lambda self, key, attempt: files[key])
    key = run_key(campaign.manifest.points[0].point, 1)
    campaign.record_path(key, 1).write_bytes(b"PK")
    shutil.rmtree(cache.folder(campaign))
    assert "is cut off or corrupt" in build(campaign)
    assert campaign.damaged([key]) == [campaign.record_path(key, 1)]


def test_many_samples_make_a_folder_that_pandas_reads_alike(tmp_path, monkeypatch):
    fleet, path = small_fleet(), tmp_path / "samples.parquet"
    campaign = measured(tmp_path, fleet)
    gather(campaign, path)
    whole = pd.read_parquet(path)
    with monkeypatch.context() as patch:
        patch.setattr(sample_parts, "_ONE_FILE_BYTES", 0)
        gather(campaign, path)
        pd.testing.assert_frame_equal(pd.read_parquet(path), whole)
        job_tables.write(campaign, fleet.run_job(campaign, node(1)))
        gather(campaign, path)
        assert (len(list(path.iterdir())), len(pd.read_parquet(path))) == (3, len(whole))
    gather(campaign, path)
    assert path.is_file()


def test_several_processes_give_the_tables_of_one(tmp_path, monkeypatch):
    campaign = replace(small_fleet(), down=(node(2),)).write(tmp_path / "campaign")
    with monkeypatch.context() as patch:
        patch.setattr(workers, "_BATCH_BYTES", 50_000)
        patch.setattr(workers, "_WORTH_PROCESSES", 0)
        gather(campaign)
    assert len(list(cache.folder(campaign).iterdir())) > 1
    assert_same_as_from_records(campaign, tmp_path)
