"""The docs' examples run, and their links lead somewhere."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import plugins
from support.project import BIN, Project

import heatsoak

ROOT = heatsoak.project_files()


def test_the_plugins_of_the_manual_run_through_to_the_report(tmp_path):
    project = Project.made(tmp_path / "project", plugins.CONFIG, env=plugins.ipmitool(tmp_path))
    file = project.folder / "my_workloads.py"
    file.write_text(plugins.WORKLOAD + plugins.SENSOR)
    project.snakemake()
    rates = project.table("measurements").query("metric == 'sorted'")
    assert sorted(rates["size"]) == [1000, 1000, 10_000, 10_000]
    assert set(rates["unit"]) == {"values/s"}
    assert rates["value"].between(1e5, 1e9).all()
    assert set(project.table("samples").query("device_id == 'node' & unit == 'W'").value) == {220}

    file.write_text("open('ran', 'w')")
    (project.folder / "config/config.yaml").touch()  # so that `accept` reads it
    project.heatsoak("report", project.results())
    assert "values/s" in (project.results() / "report.html").read_text()
    for command in (["accept"], ["compare", project.results()]):
        with project.start("heatsoak", *command, project.results()) as process:
            assert "sorting" in process.communicate()[0]
    assert not (project.folder / "ran").exists()


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_ci_runs_the_readmes_commands():
    lines = "".join(shell_blocks("README.md")).splitlines()
    commands = [line.partition("#")[0].strip() for line in lines]
    assert commands == (ROOT / ".ci/run").read_text().strip().splitlines()[-len(commands) :]


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_written(tmp_path):
    install, *steps = shell_blocks("docs/tutorial.md")
    assert set(install.splitlines()) <= set((ROOT / ".ci/run").read_text().splitlines())
    # The tutorial works in the home folder. The compiled kernels stay where they are.
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    env = {"HOME": str(tmp_path), "XDG_CACHE_HOME": cache, "PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", "".join(steps)], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    page = (ROOT / "docs/tutorial.md").read_text()
    for shown in (
        "Points: 5. Runs to make: 15. Jobs: 1.",
        "Runs: 15 ok.",
        "Measured, but not judged.",
        "Accepted: the CPU passes.",
        "exit status 1",
        "sound? Yes, but its speed was not judged.",
    ):
        assert shown in page
        assert shown in done.stdout
    assert len(list(tmp_path.glob("tutorial/results/tutorial/records/*.zip"))) == 15


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages, linked = sorted(ROOT.glob("docs/**/*.md")), set()
    for page in (ROOT / "README.md", ROOT / "config/README.md", ROOT / "results/README.md", *pages):
        links = re.findall(r'(?:\]\(|<img src=")(?!https?:|#)([^)#"]+)', page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page
        linked |= {(page.parent / link).resolve() for link in links}
    assert {picture.resolve() for picture in ROOT.glob("docs/**/*.png")} <= linked
    readme = (ROOT / "README.md").read_text()
    assert [page for page in pages if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_architecture_names_files_that_exist():
    page, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "workflow/heatsoak"
    names = re.findall(r"`([\w/]+\.py|[a-z/]+/)`", page)
    folders = (ROOT, package, package / "devices", package / "report")
    assert len(names) > 40
    assert [x for x in names if not any((folder / x).exists() for folder in folders)] == []
