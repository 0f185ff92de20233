"""The commands that load this host leave a login node alone."""

import platform
import subprocess
import sys

import pytest
from support.commands import heatsoak

from heatsoak.cli import local_session
from heatsoak.errors import HeatsoakError

UP = "echo 'Slurmctld(primary) at head is UP'"
DOWN = "echo 'Slurmctld(primary) at head is DOWN'; exit 1"
ONLY_INSTALLED = "echo 'Could not establish a configuration source' >&2; exit 1"
COMMANDS = ["check", "burn -cgemm", "pulse -icpu", "transfer --benchmark_filter=libc"]


@pytest.fixture
def refused(tmp_path, monkeypatch):
    """Whether a command line is refused on the host n1.site, with these programs of Slurm."""

    def open_runner(*_, **__):
        raise HeatsoakError("it would load this host")

    def run(line, **programs):
        for name, script in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        status, _, err = heatsoak(*line.split())
        assert status == 2
        assert ("add --local" in err) != ("it would load" in err), err
        return "add --local" in err

    monkeypatch.setattr(local_session, "open_runner", open_runner)
    monkeypatch.setattr(platform, "node", lambda: "n1.site")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")  # as in salloc's shell, on the login node
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    return run


@pytest.mark.parametrize("line", COMMANDS)
def test_each_command_needs_a_job_or_local(refused, monkeypatch, line):
    assert refused(line, scontrol=UP, sinfo="echo n10; echo n2")
    assert not refused(f"{line} --local")
    monkeypatch.setenv("SLURMD_NODENAME", "n2")
    assert not refused(line)


@pytest.mark.parametrize(
    ("programs", "expected"),
    [
        ({}, False),
        ({"scontrol": ONLY_INSTALLED}, False),
        ({"scontrol": UP, "sinfo": "echo n0; echo n1"}, False),
        ({"scontrol": UP, "sinfo": "echo n1.site"}, False),
        ({"scontrol": UP, "sinfo": "echo localhost"}, False),
        ({"scontrol": UP, "sinfo": "echo 'permission denied' >&2; exit 1"}, True),
        ({"scontrol": DOWN, "sinfo": "exit 1"}, True),
    ],
)
def test_which_hosts_may_be_login_nodes(refused, programs, expected):
    assert refused("burn -cgemm", **programs) == expected


def test_listing_benchmarks_loads_nothing(refused):
    assert refused(COMMANDS[-1], scontrol=UP)
    assert heatsoak("transfer", "--benchmark_list_tests")[0] == 0


def test_on_a_real_slurm(slurm_cluster, tmp_path):
    def status(*prefix):
        burn = [sys.executable, "-m", "heatsoak", "burn", "-cgemm,64", "-d0.1"]
        words = [*slurm_cluster.prefix(tmp_path), *prefix, *burn]
        return subprocess.run(words, capture_output=True, check=False).returncode

    as_after_ssh = "unshare", "--uts", "sh", "-c", 'hostname cpu2.site && exec "$@"', "sh"
    assert status() == 2
    # On a busy host the load may be `not_measured`, which gives 1.
    assert {status("srun"), status(*as_after_ssh)} <= {0, 1}
