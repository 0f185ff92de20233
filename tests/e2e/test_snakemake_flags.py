"""Only a real run supersedes anything, and no flag makes an old report pass for a new one."""

from support.probe import Probe, config


def test_only_a_real_run_changes_anything(tmp_path):
    project = Probe.made(tmp_path, config(1))
    project.snakemake()
    before, manifest = project.records(), (project.results() / "manifest.json").read_bytes()
    assert "rule measure" in project.snakemake("--forceall", "--dry-run")
    assert "campaign: 570.10" in project.snakemake("-F", "--dag", "--config", "campaign=570.10")
    assert "report.html" in project.snakemake("--forceall", "--summary")
    assert "in a good condition" in project.snakemake("--lint")
    assert "remove --no-hooks" in project.snakemake("--forceall", "--no-hooks", ok=False)
    project.snakemake("--report", "workflow.html")
    assert (project.folder / "workflow.html").exists()
    assert (project.results() / "manifest.json").read_bytes() == manifest
    assert "Nothing to be done" in project.snakemake()

    project.configure(config(1).replace("probe:", "renamed:"))
    project.snakemake("--touch", "--forceall")
    project.snakemake()
    assert project.records() == before
    assert list(project.table("runs").experiment) == ["renamed"]

    for lost in ("tables/summary.csv", "manifest.json"):
        (project.results() / lost).unlink()
        assert "rule report" in project.snakemake()
        assert (project.results() / lost).exists()
