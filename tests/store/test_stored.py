"""Campaigns that earlier versions wrote stay readable, whole. Never rewrite one; add another."""

import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

from heatsoak.report.build import build
from heatsoak.store import format1, records
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Outcome

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"


def members(path):
    with ZipFile(path) as archive:
        found = {name: archive.read(name) for name in archive.namelist()}
    return found | {"record.json": json.loads(found["record.json"])}


def leaves(data, where=()):
    if not isinstance(data, dict | list):
        return {where: data}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {at: x for key, inner in items for at, x in leaves(inner, (*where, key)).items()}


def test_nothing_in_a_record_is_lost_in_reading(tmp_path):
    paths = sorted(FORMAT_1.glob("records/*.zip"))
    assert len(paths) == 10
    for path in paths:
        records.write(tmp_path / path.name, records.read(path))
        assert leaves(members(path)).items() <= leaves(members(tmp_path / path.name)).items()


def test_its_tables_and_report_can_be_built(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "format-1")
    assert "6 ok, 2 skipped, 4 not measured" in build(Campaign(folder))
    attempts, figures, samples = (
        pd.read_parquet(folder / f"tables/{name}.parquet")
        for name in ("attempts", "measurements", "samples")
    )
    assert list(attempts.status) == ["failed", "failed"]
    assert list(figures.query("metric == 'rate'").value) == [42.5, 42.5]
    assert figures.query("metric == 'flops'").value.sum() == pytest.approx(9.63176024e10)
    assert len(samples) == 937
    assert "Slurm knows no node cpu3" in (folder / "report.html").read_text()


def test_every_run_has_a_declaration_and_every_device_a_kind():
    for record in Campaign(FORMAT_1).newest_records():
        assert record.declaration.stepped == (record.workload != "command")
        for outcome in record.outcomes:
            assert outcome.kind == (outcome.device[:3] or "node")
        assert record.facts.get("cpu", {"kind": "cpu"})["kind"] == "cpu"


def test_old_cpus_and_members_get_what_new_records_give_them():
    outcome = Outcome("cpu", "cpu", columns={"member": "burn cpu #2"})
    format1.upgrade([outcome], {"cpu": {"vendor": "AuthenticAMD"}})
    assert (outcome.vendor, outcome.details) == ("AuthenticAMD", {"member_workload": "burn"})


def test_old_gpus_get_the_vendor_that_new_records_give_them():
    outcome = Outcome("gpu:0", "MIG-1")
    facts = {"MIG-1": {"parent": "GPU-1"}, "node": {}}
    facts |= {x: {"vendor": x, "pci_address": "0:1"} for x in ("0x8086", "Advanced Micro Devices")}
    format1.upgrade([outcome], facts)
    assert (outcome.kind, outcome.vendor) == ("gpu", "NVIDIA")
    assert [each.get("vendor") for each in facts.values()] == ["NVIDIA", None, "Intel", "AMD"]
