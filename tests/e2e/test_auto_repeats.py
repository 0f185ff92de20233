"""`repeats: auto` through Snakemake, with a program whose noise is known."""

from support.project import Project

PROGRAM = """\
count=$(($(cat "count$1" 2>/dev/null || echo 0) + 1))
echo $count > "count$1"
echo "rate $((10000 + $1 * (count % 3 - 1)))"
"""
CONFIG = """
experiments:
  app:
    workload: command
    run: bash app.sh {{noise}}
    noise: [1, 150, 1000]
    metrics: {{rate: {{pattern: 'rate (\\d+)', unit: op/s, better: higher}}}}
    repeats: auto
    max_repeats: 9
    repeat_precision: {}
"""


def last_repeats(project):
    runs = project.table("runs")
    assert set(runs.status) == {"ok"}
    last = runs[runs.last_repeat.fillna("") != ""].groupby("noise").last()
    assert last.repeat.to_dict() == runs.groupby("noise").size().to_dict()
    return list(zip(last.repeat, last.last_repeat, strict=True))


def test_each_point_takes_the_repeats_that_it_needs(tmp_path):
    project = Project.made(tmp_path, CONFIG.format("5%"))
    (tmp_path / "app.sh").write_text(PROGRAM)
    assert "adds up to 15 runs" in project.heatsoak("plan")
    project.snakemake()
    assert last_repeats(project) == [(4, "within 5%"), (5, "within 5%"), (9, "max_repeats")]
    assert project.table("runs").warnings.str.contains("not within 5% after 9 repeats").any()
    assert "18/18 runs" in project.heatsoak("status")
    assert "Nothing to be done" in project.snakemake()

    before = project.records()
    project.configure(CONFIG.format("2%"))
    project.snakemake()
    assert last_repeats(project) == [(4, "within 2%"), (6, "within 2%"), (9, "max_repeats")]
    assert len(project.records()) == len(before) + 1
