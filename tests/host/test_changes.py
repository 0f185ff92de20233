"""A changed setting comes back whichever processes are killed."""

import os
import subprocess
import sys

import psutil
import pytest
from support.cluster import wait_for
from support.controls import Controls

from heatsoak.host import changes

HOLD = """
import time
from heatsoak.devices import gpu_settings
from heatsoak.host.changes import Changes
with Changes() as changes:
    changes.make(gpu_settings.power_limit("NVIDIA", "GPU-0", ""), 400)
    changes.make(gpu_settings.clock("NVIDIA", "GPU-1", ""), 1410)
    print(flush=True)
    time.sleep(60)
"""
RECOVER = [sys.executable, "-c", "from heatsoak.host.changes import recover; recover()"]


@pytest.fixture
def controls(tmp_path):
    return Controls(tmp_path / "controls")


@pytest.fixture
def holder(controls):
    command, env = [sys.executable, "-c", HOLD], os.environ | controls.env
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert state(controls) == (400, 1410)
        yield psutil.Process(process.pid)
        process.kill()


def state(controls):
    return controls.watts[0], controls.mhz[1]


def guard(controls):
    """The one that this test's holder started, by its own folder."""
    for process in psutil.process_iter(["name", "environ"]):
        found = process.info["environ"] or {}
        if "GUARD_CODE" in found and found.get("GPU_CONTROLS") == str(controls.folder):
            return process
    raise AssertionError("there is no guard")


def end(*processes):
    for process in processes:
        process.kill()
        wait_for(lambda p=process: not p.is_running() or p.status() == "zombie", "its end", 10)


def recover(controls):
    subprocess.run(RECOVER, env=os.environ | controls.env, check=True)


def test_the_guard_outlives_the_owners_family_and_name(controls, holder):
    assert "heatsoak" not in " ".join(guard(controls).cmdline())
    end(*holder.children(recursive=True), holder)
    wait_for(lambda: not controls.journals, "the guard", 30)
    assert state(controls) == (700, 1980)


@pytest.mark.parametrize(("meanwhile", "afterwards"), [(400, 700), (550, 550)])
def test_the_next_run_restores_if_all_were_killed(controls, holder, meanwhile, afterwards):
    end(guard(controls), holder)
    controls.write("GPU-0.watts", meanwhile)  # what the administrator set since then stays
    recover(controls)
    assert (state(controls), controls.journals) == ((afterwards, 1980), [])


def test_the_settings_of_a_live_run_are_left_alone(controls, holder):
    recover(controls)
    assert state(controls) == (400, 1410)


def test_a_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("HEATSOAK_LOCK_DIR", str(tmp_path))
    changes._folder().mkdir()
    changes._folder().chmod(0o777)
    (journal := changes._folder() / "a.journal").touch()
    changes.recover()
    assert journal.exists()
    with pytest.raises(changes.Unmet, match="other users"), changes._guarded_journal():
        pass
