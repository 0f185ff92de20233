"""Commands in a conda environment's folder, which needs no conda."""

import json
from pathlib import Path

import pytest

from heatsoak.errors import HeatsoakError
from heatsoak.plan import planner

pytestmark = pytest.mark.usefixtures("fresh_folder")


@pytest.fixture
def prefix():
    files = {
        "bin/app": '#!/bin/sh\necho "got $FROM_SCRIPT $FROM_PACKAGE $FROM_FILE $OWN"',
        "conda-meta/app-1.0-0.json": "{}",
        "conda-meta/state": json.dumps({"env_vars": {"FROM_FILE": "3", "OWN": "lost"}}),
        "etc/conda/env_vars.d/app.json": json.dumps({"FROM_PACKAGE": "2"}),
        "etc/conda/activate.d/app.sh": "echo chatter; export FROM_SCRIPT=1",
    }
    for name, text in files.items():
        (path := Path("my env", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return Path("my env")


def planned(**entry):
    return planner.local_tasks({"e": {"workload": "command", "run": "app", **entry}})[0].point


def test_a_command_runs_activated_and_its_packages_are_part_of_it(measure, prefix):
    (record,) = measure(
        workload="command", run="app", conda=str(prefix), env={"OWN": "4"}, expect="^got 1 2 3 4$"
    )
    assert record.outcomes[0].status == "ok", record.outcomes[0].reason
    assert record.work.program == planned(conda=str(prefix)).work.program
    assert "app on the PATH" in record.work.program
    (prefix / "conda-meta/app-1.0-0.json").rename(prefix / "conda-meta/app-1.1-0.json")
    assert record.work.program != planned(conda=str(prefix)).work.program


@pytest.mark.parametrize("name", ["typo", "typo.yaml"])
def test_a_missing_environment_is_named(name):
    with pytest.raises(HeatsoakError, match=f"cannot read {name}"):
        planned(conda=name)


def test_a_folder_that_is_no_environment_fails_the_run(measure):
    Path("plain").mkdir()
    (record,) = measure(workload="command", run="true", conda="plain")
    assert record.outcomes[0].status == "failed"
    assert "plain is not a conda environment" in record.outcomes[0].reason
