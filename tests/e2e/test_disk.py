"""A results folder that fills up or is read-only. The test cluster's login node has the mounts."""

import pytest
from support.probe import Probe, config

pytestmark = pytest.mark.slurm


def test_a_full_disk_and_a_read_only_one(tmp_path, slurm_cluster):
    project = Probe.made(tmp_path, config(3), prefix=slurm_cluster.prefix(tmp_path))
    seen, results = Probe(slurm_cluster.view(tmp_path)), tmp_path / "results"
    results.mkdir(exist_ok=True)
    slurm_cluster.run("mount", "-t", "tmpfs", "-o", "size=8M", "none", results)

    (tmp_path / "do-2").write_text("cat /dev/zero >results/filler || true")
    said = project.snakemake(ok=False)
    assert "No space left on device: 'results/baseline/records/command-" in said
    assert "Traceback" not in said
    project.assert_nothing_lost_or_left({})
    before = seen.records()
    assert len(before) == 1
    assert not (seen.results() / "report.html").exists()
    assert not list(seen.results().rglob("*.partial"))

    (tmp_path / "do-2").unlink()
    (seen.folder / "results/filler").unlink()
    project.heatsoak("report", "results/baseline")
    assert list(troubles := seen.local_troubles()) == [2, 3]
    assert "No space left on device" in troubles[2]

    slurm_cluster.run("mount", "-o", "remount,ro", results)
    said = project.snakemake(ok=False)
    assert "Read-only file system: 'results/baseline/" in said
    assert "Traceback" not in said
    assert "Runs to make: 2." in project.heatsoak("plan")

    slurm_cluster.run("mount", "-o", "remount,rw", results)
    project.snakemake()
    seen.assert_each_measured_once(3)
    assert before.items() <= seen.records().items()
    slurm_cluster.run("umount", results)
