"""A record is read whole or not at all, whatever has happened to its bytes."""

import json
import os
from dataclasses import replace
from zipfile import ZipFile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from heatsoak.errors import HeatsoakError, RecordError
from heatsoak.store import records
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import ExpectedPoint, Manifest
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.records import Record
from heatsoak.store.traces import Trace

OUTCOME = Outcome("cpu", "cpu", figures=[Figure("flops", 1.5e9, "FLOP/s")])
RECORD = Record("e", "p-0", "gemm", {"size": 8}, 1, 1, "n1", [OUTCOME], log="µ\n")
RECORD.trace = Trace(samples=bytes(range(180)))


@pytest.fixture
def campaign(tmp_path):
    campaign = Campaign(tmp_path)
    campaign.write_manifest(Manifest([ExpectedPoint("e", "p-0", "gemm", {"size": 8}, 1)]))
    campaign.add(replace(RECORD))
    return campaign


@pytest.fixture
def path(campaign):
    return campaign.record_path("p-0.r1", 1)


def test_a_record_cut_anywhere_is_refused(path):
    assert records.read(path) == RECORD
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(RecordError, match=path.name):
            records.read(path)


@settings(max_examples=500, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_changed_byte_never_changes_what_is_read(path, where, value):
    damaged = bytearray(path.read_bytes())
    damaged[int(where * len(damaged))] = value
    path.with_name("copy").write_bytes(damaged)
    try:
        found = records.read(path.with_name("copy"))
    except RecordError:
        return
    assert found == RECORD


def test_damage_that_keeps_size_and_time_is_found(campaign, path):
    assert campaign.unfinished() == 0
    stat = path.stat()
    while path.stat().st_ctime_ns == stat.st_ctime_ns:  # the kernel's clock moves in ticks
        path.write_bytes(bytes(stat.st_size))
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert campaign.unfinished() == 1
    assert campaign.damaged(["p-0.r1"]) == [path]


def test_a_record_under_another_run_s_name_does_not_count(campaign, path):
    records.write(path, replace(RECORD, point="q-1"))
    assert campaign.unfinished() == 1
    assert "contains another run" in next(campaign.newest_records()).outcomes[0].reason


def test_a_taken_name_is_never_overwritten(campaign, path):
    first = path.read_bytes()
    campaign.add(replace(RECORD, host="n2"))
    assert path.read_bytes() == first
    assert next(campaign.newest_records()).attempt == 2


def test_a_write_that_is_interrupted_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), records.atomic(tmp_path / "file"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fits", [True, False])
def test_a_newer_format_is_refused_by_name(campaign, path, fits):
    with ZipFile(path) as archive:
        data = json.loads(archive.read("record.json")) if fits else {}
    with ZipFile(path, "w") as archive:
        archive.writestr("record.json", json.dumps(data | {"format": 2}))
    for use in (campaign.newest, lambda: list(campaign.newest_records())):
        with pytest.raises(HeatsoakError, match=f"{path.name} has format 2.*upgrade heatsoak"):
            use()


def test_a_record_that_unpacks_to_far_more_than_its_size_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_ALWAYS_READ_BYTES", 2**20)
    records.write(path := tmp_path / RECORD.name, replace(RECORD, log="a" * 2**21))
    with pytest.raises(RecordError, match=f"{RECORD.name} is refused: its log.txt unpacks to 2,"):
        records.read(path)
