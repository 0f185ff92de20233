"""Every example runs to its report on this host, cut down to seconds."""

import re

import pytest
import yaml
from support.project import Project

import heatsoak

EXAMPLES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.gpu] * ("gpu" in path.read_text()))
    for path in sorted(heatsoak.project_files().glob("config/examples/*.yaml"))
    if "workload: network" not in path.read_text()  # the tests under Slurm run that one
]
SHORT = {"duration": "400ms", "warmup": "100ms", "repeats": 1, "cooldown": 0, "memory": "2%"}
SHORT |= {"up": "100ms", "down": "100ms"}
NOT_HERE = ("targets", "node_count", "sync", "max_temperature")  # a virtual CPU has no thermometer
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def shortened(node, key=None):
    if isinstance(node, dict):  # an experiment may be called `memory`
        return {key: shortened(node[key], key) for key in node if key not in NOT_HERE}
    if key in SHORT:
        return SHORT[key]
    return [shortened(each) for each in node] if isinstance(node, list) else node


@pytest.mark.parametrize("example", [each.values[0] for each in EXAMPLES], ids=lambda x: x.stem)
def test_a_shortened_example_is_planned_without_a_gpu(example, tmp_path):
    project = Project.made(tmp_path, yaml.safe_dump(shortened(yaml.safe_load(example.read_text()))))
    project.snakemake("--dry-run")


def changes_a_setting(example):
    """No test may do that to a real device."""
    return re.search(r"power_limit|[cg]pu_clock", example.values[0].read_text())


@pytest.mark.parametrize("example", [each for each in EXAMPLES if not changes_a_setting(each)])
def test_an_example_runs(example, tmp_path):
    config = shortened(yaml.safe_load(example.read_text()))
    project = Project.made(tmp_path, yaml.safe_dump(config), env=AS_ROOT)
    if "baseline" in config:
        project.snakemake("--config", f"campaign={config['baseline']}")
    project.snakemake()
    runs = project.table("runs", config["campaign"])
    # Only what needs a second GPU may have no figure at all.
    unmeasured = set(config["experiments"]) - set(runs[runs.status == "ok"].experiment)
    assert unmeasured <= {"between-gpus"}, runs[["experiment", "status", "reason"]]
    assert (project.results(config["campaign"]) / "report.html").exists()
