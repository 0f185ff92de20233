"""Fixtures that plan and measure in an empty folder."""

import json
import os
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from heatsoak.counters import likwid, perf
from heatsoak.measure.runner import open_runner
from heatsoak.pipeline import retest
from heatsoak.plan import planner

STANDIN = Path(__file__).parents[1] / "fakes/standin"


@pytest.fixture
def fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for cached in (likwid.rating, likwid.ratings, perf.rating):
        cached.cache_clear()


@pytest.fixture
def standin(tmp_path, monkeypatch, fresh_folder):
    """Puts the stand-in likwid-perfctr on the PATH. Call it for the argument lists it was given."""
    program, calls = tmp_path / "bin/likwid-perfctr", tmp_path / "calls"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable} -IS\n{(STANDIN / program.name).read_text()}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("STANDIN_CALLS", str(calls))
    monkeypatch.setenv("STANDIN_LIBRARY", str(STANDIN))
    return lambda: [json.loads(line) for line in calls.read_text().splitlines()]


@pytest.fixture(scope="session")
def shared_bench():
    with open_runner(0.1, idle_baseline=False) as runner:
        yield runner


@pytest.fixture
def measure(fresh_folder, shared_bench):
    """The record of each point of one experiment, made by a worker that starts in this folder."""
    shared_bench.workers.close()

    def run(only=lambda point: True, **entry):
        tasks = planner.local_tasks({"test": {"repeats": "1", **entry}})
        return [shared_bench.measure(task) for task in tasks if only(task.point)]

    return run


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a config's text as `heatsoak plan` would, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shutil.which", lambda name, **_: None)  # no Slurm, even if installed
    path = Path("config/config.yaml")
    path.parent.mkdir()

    def read(text, **overrides):
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return planner.read(path, overrides, retest.listed, slurm=False, preview=True)

    return read
