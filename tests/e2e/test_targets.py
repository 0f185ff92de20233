"""Experiments, the verdict, tables and plots as Snakemake's targets."""

import re

from support.probe import Probe

from heatsoak.report import index

CONFIG = """
plots: {timelines: 0}
defaults: {repeats: 1}
experiments:
  first: {workload: command, run: 'sh probe.sh {n}', n: [1, 2, 3]}
  two {words}: {workload: command, run: 'sh probe.sh 4'}
  report: {workload: command, run: 'sh probe.sh 5'}
"""


def statuses(project):
    return project.table("runs").groupby("experiment").status.agg(set).to_dict()


def test_only_the_named_experiments_are_measured(tmp_path):
    project = Probe.made(tmp_path, CONFIG)
    (tmp_path / "first").touch()  # a file of the same name
    (tmp_path / "do-5").write_text("exit 1")
    graph = project.snakemake("two {words}", "--dag")
    assert "experiment:two {words}" in graph
    assert re.findall(r"job: ([\w-]+)-", graph) == ["two-words"]
    assert "is 'experiment:report'" in project.snakemake("-n", "report")

    project.snakemake("first")
    unmeasured = {"two {words}": {"not_measured"}, "report": {"not_measured"}}
    assert statuses(project) == {"first": {"ok"}, **unmeasured}
    assert "Nothing to be done" in project.snakemake("first")
    project.snakemake("experiment:report", ok=False)

    before = project.records()
    project.configure(CONFIG.replace("[1, 2, 3]", "[6]"))
    project.snakemake("two {words}")
    assert statuses(project) == {"first": {"ok"}, "two {words}": {"ok"}, "report": {"failed"}}
    assert len(project.table("runs")) == 5
    project.snakemake("--force", "two {words}")
    assert len(project.records()) == len(before) + 2
    project.snakemake(ok=False)
    assert len(project.table("runs")) == 3


def test_accept_fails_when_the_command_does(tmp_path):
    config = "defaults: {repeats: 1}\nexperiments: {a: {workload: command, run: sleep 0.05}}\n"
    floor = "accept: {floors: [{experiment: a, metric: time, max: %s}]}"
    project = Probe.made(tmp_path, config + floor % "1min")
    project.snakemake("accept")
    project.heatsoak("accept", "results/baseline")
    project.configure(config + floor % "1ms")
    said = project.snakemake("accept", ok=False)
    assert project.heatsoak("accept", "results/baseline", ok=False).strip() in said
    assert len(project.records()) == 1


def test_a_plot_is_a_target_and_part_of_snakemakes_report(tmp_path):
    project = Probe.made(tmp_path, CONFIG.replace("first:", "first *one*_:"))
    said = project.snakemake("results/baseline/plots/none.png", ok=False)
    assert "has no plots/none.png" in said
    plot = next(project.results().glob("plots/first*.png"))
    plot.unlink()
    project.snakemake(plot.relative_to(tmp_path))
    assert plot.read_bytes().startswith(b"\x89PNG")

    said = project.snakemake("--report", "workflow.html")
    assert "WARNING" not in said
    page = (tmp_path / "workflow.html").read_text()
    assert plot.name in page
    caption = next(x.caption for x in index.read(project.results()).plots if plot.name in x.path)
    assert caption == "Time by n."
    assert caption in page
