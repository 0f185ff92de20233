"""One definition of the same work decides ids, cases and what is measured again."""

import json
import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from heatsoak import workloads
from heatsoak.config.models import Config
from heatsoak.host import fingerprint
from heatsoak.plan import planner, points, specs
from heatsoak.plan.slurm.cluster import Cluster, _node, _partition
from heatsoak.store import format1
from heatsoak.store.outcomes import Batches, Figure, Outcome, Phase
from heatsoak.store.software import Software
from heatsoak.tables.frames import asked
from heatsoak.tables.gather import gather
from heatsoak.workloads.gemm.model import Gemm

FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "format-1-ids.json"
FLEET = "targets: {t: {nodes: n1}}\n"
GEMM = "experiments: {e: {workload: gemm, repeats: 2}}"


def pending(request):
    return [task for job in request.plan().jobs.values() for task in job.tasks]


def finish(request, *, day=1, value=1.0, driver="570.1", old=False, **node):
    """Plans, and stores a record for each pending run."""
    plan = request.plan()
    plan.freeze()
    plan.commit()
    for name, job in plan.jobs.items():
        for task in job.tasks:
            outcome = Outcome("cpu", "cpu", figures=[Figure("flops", value, "FLOP/s", "higher")])
            outcome.program = task.point.work.program
            record = task.record(task.point.node or fingerprint.hostname(), [outcome])
            record.facts = {"node": fingerprint.fingerprint() | node, "GPU-0": {"driver": driver}}
            record.started, record.job = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(day), name
            request.campaign.add(replace(record, work=None) if old else record)
    if old:
        for name, spec in plan.specs.items():  # each task had a copy of its point
            job = json.loads(spec)
            job["tasks"] = [{"point": point} for point in job["tasks"]["points"].values()]
            request.campaign.job_path(name, ".json").write_text(json.dumps(job))
        stripped = [replace(point, work=None) for point in plan.manifest.points]
        request.campaign.write_manifest(replace(plan.manifest, points=stripped))
    return request.campaign


def test_the_first_releases_ids_are_kept():
    stored = json.loads(FIRST_RELEASE.read_text())
    wanted = points.expand(Config.model_validate(stored["config"]), slurm=True)
    assert [each.point.id for each in wanted] == stored["ids"]


def test_a_new_field_changes_nothing_until_it_is_used(monkeypatch):
    def identities(**more):
        gemm = {"workload": "gemm", **more}
        both = {"together": [gemm, {"workload": "stream"}]}
        alone, joined = (x.point for x in planner.local_tasks({"a": gemm, "b": both}))
        member = workloads.thaw(joined.workload).members[0].stated_params()
        return [alone.id, alone.work.case({}), joined.id, joined.work.case(member)]

    class Later(Gemm):
        layout: str = "rows"

    before, model = identities(), workloads.model
    monkeypatch.setattr(workloads, "model", lambda name: Later if name == "gemm" else model(name))
    assert identities() == identities(layout="rows") == before
    assert not set(identities(layout="columns")) & set(before)
    monkeypatch.setattr(Later, "version", 2)
    assert not set(identities()[:3]) & set(before)


@pytest.mark.parametrize("condition", ["sync: true", "cooldown: 5s", "max_temperature: 80"])
def test_conditions_part_cases_in_new_and_old_records(read, condition):
    text = FLEET + "experiments: {a: {workload: gemm}, b: {workload: gemm, %s}}" % condition  # noqa: UP031
    new = gather(finish(read(text, campaign="new"))).runs["case"]
    old = finish(read(text, campaign="old"), old=True)
    assert new.nunique() == 2
    assert list(gather(old).runs["case"]) == list(new)
    for spec in old.folder.glob("jobs/*.json"):
        spec.unlink()
    format1.conditions.cache_clear()
    assert gather(old).runs["case"].nunique() == 2


def test_one_node_under_two_sets_of_modules_gives_two_cases(read):
    targets = "targets: {a: {nodes: 'n[1-2]', modules: x/1}, b: {nodes: 'n[1-2]', modules: x/2}}\n"
    runs = gather(finish(read(targets + GEMM))).runs
    assert runs.groupby("case")["target"].unique().map(len).tolist() == [1, 1]
    assert runs["case"].map(asked).nunique() == 2


@pytest.mark.parametrize("change", [{"driver": "580.2"}, {"kernel": "9.9"}, {"modules": "x/2"}])
def test_no_median_mixes_software(read, change):
    finish(read(FLEET + GEMM), value=1.0)
    more = FLEET + GEMM.replace("2", "3")
    campaign = finish(read(more), day=2, value=5.0, **change)
    tables = gather(campaign)
    assert list(tables.summary[["n", "median"]].iloc[0]) == [1, 5.0]
    assert list(tables.runs["status"]) == ["not_measured", "not_measured", "ok"]
    assert f"the {next(iter(change))} went from" in tables.runs["reason"][0]
    assert campaign.unfinished() == 2
    assert [(task.repeat, task.attempt) for task in pending(read(more))] == [(1, 2), (2, 2)]
    assert finish(read(more), day=3, **change).unfinished() == 0
    assert pending(read(more)) == []


def test_a_local_plan_knows_of_a_new_driver_beforehand(read, monkeypatch, caplog):
    finish(read(GEMM))
    now = fingerprint.software()._replace(drivers=["580.2"])
    monkeypatch.setattr(planner, "software", lambda: now)
    with caplog.at_level(logging.WARNING):
        assert pending(read(GEMM)) == []
    assert "2 finished run(s) used older software" in caplog.text
    assert "the driver went from 570.1 to 580.2" in caplog.text
    assert len(pending(read(GEMM.replace("2", "3")))) == 3


@pytest.mark.parametrize(
    "line",
    [
        "NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 01:15:15 UTC 2023",
        "NVIDIA UNIX Open Kernel Module for aarch64  535.104.05  Release Build  (dvs-builder@U16)",
    ],
)
def test_the_drivers_version_is_read_without_its_library(tmp_path, line):
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(f"NVRM version: {line}\nGCC: 11.4.0 \n")
    assert fingerprint.software(tmp_path).drivers == ["535.104.05"]


def test_software_that_was_not_read_is_no_change():
    known = Software("6.8", "none", ["570.1"], {})
    assert not known.change_to(known._replace(drivers=[]))
    assert not known._replace(drivers=[]).change_to(known)
    assert not known.change_to(Software.of({}, {}))


def test_an_idle_run_of_the_first_release_is_listed_and_measured_again(read):
    request = read(FLEET + GEMM.replace("2", "1"))
    request.plan().commit()
    (task,) = pending(request)
    idle = Outcome(
        "gpu",
        "GPU-0",
        figures=[Figure("flops", 7e14, "FLOP/s", "higher")],
        window=Phase("measure", 0, 10),
        work={"flops": 7e13},
        batches=[Batches("measure", [5, 10], [5, 5], [0.5, 0.5])],
    )
    campaign = request.campaign
    campaign.add(replace(task.record("n1", [idle]), work=None))
    file = campaign.record_path(task.key, 1).stat()
    entry = [[1, file.st_size, file.st_ctime_ns], [1, "ok", "", "n1", file.st_size, 0, False]]
    (campaign.folder / ".index.json").write_text(json.dumps({task.key: entry}))
    assert [each.attempt for each in pending(request)] == [2]
    tables = gather(campaign)
    assert tables.measurements.empty
    assert "busy for only 10%" in tables.runs["reason"][0]


def test_a_second_host_keeps_the_first_hosts_runs(read, monkeypatch):
    for host in ("n1", "n2", "n1"):
        monkeypatch.setenv("SLURMD_NODENAME", host)
        campaign = finish(read(GEMM))
    assert list(gather(campaign).runs["host"]) == ["n1", "n1", "n2", "n2"]
    assert len(campaign.attempts()) == 4
    read(GEMM).plan(force={"e"}).commit()  # and n1 is then killed
    monkeypatch.setenv("SLURMD_NODENAME", "n2")
    assert list(gather(finish(read(GEMM))).runs["status"]) == 2 * ["not_measured"] + 2 * ["ok"]


@pytest.mark.parametrize(
    ("target", "unmeasured"),
    [
        ({"nodes": "c1,g1"}, ["g1"]),
        ({"nodes": "c1,g1", "gpus": 0}, []),
        ({"constraint": "g1"}, [""]),
    ],
)
def test_device_all_lists_the_gpus_that_a_target_does_not_ask_for(target, unmeasured):
    cluster, row = Cluster(), {"State": "IDLE", "Partitions": "p", "CPUTot": 2, "RealMemory": 9}
    cluster.nodes = {
        name: _node(row | {"NodeName": name, "AvailableFeatures": name, "Gres": gres})
        for name, gres in [("c1", ""), ("g1", "gpu:4")]
    }
    cluster.partitions = {"p": _partition({"MaxTime": "", "Default": "YES", "State": "UP"}, None)}
    experiments = {"e": {"workload": "gemm", "device": "all"}}
    wanted = points.expand(Config(targets={"t": target}, experiments=experiments), True, cluster)
    blocked = [each for each in wanted if each.placement.obstacle]
    assert blocked == [each for each in wanted if each.point.params["device"] == "gpu"]
    assert [each.placement.node for each in blocked] == unmeasured
    assert all("set `gpus: 4` under `t`" in each.placement.obstacle for each in blocked)


def test_an_editors_files_do_not_count_as_an_upgrade(tmp_path, monkeypatch):
    monkeypatch.setattr("heatsoak.__file__", str(tmp_path / "__init__.py"))

    def after_adding(*names):
        for name in names:
            (tmp_path / name).write_text(name)
        return specs.code_digest.__wrapped__(measuring=True)

    first = after_adding("a.py")
    assert after_adding(".a.py.swp", "a.py~", "#a.py#", ".#a.py", "a.py.orig") == first
    assert after_adding("b.cu") != first


@pytest.mark.parametrize(("old", "why"), [(False, "have changed"), (True, "were not recorded")])
def test_a_plan_says_why_a_finished_program_is_measured_again(read, caplog, old, why):
    text = "experiments: {app: {workload: command, run: ./app mesh.txt, repeats: 2}}"
    Path("app").touch(0o755)
    Path("mesh.txt").write_text("coarse")
    finish(read(text), old=old)
    if not old:
        assert pending(read(text)) == []
        assert not caplog.text
        Path("mesh.txt").write_text("fine")
    assert len(pending(read(text))) == 2
    assert "2 finished run(s) of app will be measured again" in caplog.text
    assert why in caplog.text
