"""A report that is built in mid-run, and one whose jobs only seem to be running."""

import os
import time

import pandas as pd
import pytest
from support.synthetic import Fleet, node

from heatsoak.plan.slurm import queue
from heatsoak.plan.specs import JOB, Job
from heatsoak.report.build import build
from heatsoak.store import heartbeat
from heatsoak.store.campaign import Campaign
from heatsoak.store.job_state import JobState, Stage
from heatsoak.store.manifest import Manifest, run_key
from heatsoak.tables.gather import gather


@pytest.fixture
def campaign(tmp_path):
    """Three nodes are done, of which one has a suspect GPU. The fourth's job says it measures."""
    fleet = Fleet(nodes=4, faults={(node(1), 0): {"speed": 0.96}})
    campaign, points = Campaign(tmp_path / "results" / "now"), list(fleet.points())
    for point in points[:3]:
        campaign.add(fleet.record(point))
    campaign.write_manifest(Manifest(points, {run_key(points[3].point, 1): (1, "last")}))
    campaign.job_path("last", "").parent.mkdir()
    campaign.set_state("last", JobState(Stage.MEASURING, node(4)))
    return campaign


def beat_elsewhere(campaign, age_s):
    heartbeat.write(campaign, ["last"])
    (path,) = campaign.folder.glob("jobs/*.alive")
    path.write_text('{"jobs": ["last"], "host": "another-login-node", "pid": 1}')
    os.utime(path, (time.time() - age_s,) * 2)


def test_it_says_so_and_lists_nothing_for_retest_until_snakemake_is_gone(campaign):
    heartbeat.write(campaign, ["last"])
    summary, verdicts = build(campaign), campaign.folder / "tables" / "verdicts.parquet"
    for text in (summary, campaign.report.read_text()):
        assert "still measuring, with 1 run to come" in text
        assert "Retest:" not in text
    assert set(pd.read_parquet(verdicts)["action"]) == {""}
    assert set(pd.read_parquet(verdicts).query("host == 'nid004'")["verdict"]) == {"not_measured"}

    heartbeat.remove(campaign)
    assert "Retest: nid[001,004]" in build(campaign)
    assert "retest" in set(pd.read_parquet(verdicts)["action"])


@pytest.mark.parametrize(("age_s", "awaited"), [(20, 1), (600, 0)])
def test_a_snakemake_on_another_host_counts_while_it_shows_signs_of_life(campaign, age_s, awaited):
    beat_elsewhere(campaign, age_s)
    assert gather(campaign).awaited == awaited


def test_a_job_that_has_ended_is_not_awaited(campaign):
    heartbeat.write(campaign, ["last"])
    campaign.set_state("last", JobState(Stage.ENDED_EARLY, node(4), "ran out of memory"))
    tables = gather(campaign)
    assert (tables.awaited, tables.runs["reason"].iloc[-1]) == (0, "its job ran out of memory")


@pytest.mark.parametrize(("state", "awaited"), [("PENDING", 1), ("RUNNING", 1), ("TIMEOUT", 0)])
def test_slurm_vouches_for_a_job_that_outlives_snakemake(campaign, monkeypatch, state, awaited):
    campaign.job_path("last", ".json").write_bytes(JOB.dump_json(Job("", [], 0.1, {"nodes": 1})))
    log, project = queue.log_folder(campaign, "last") / "7.log", campaign.folder.parents[1]
    listed = {"7": queue.SlurmJob("7", state, log=log, folder=project)}
    monkeypatch.setattr(queue, "read_queue", lambda: listed)
    assert gather(campaign).awaited == awaited
