"""The time and memory that a command takes, with all the processes that it starts."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    gib: float
    """The most that its processes held at once. Pages that they share count once."""


def module(*arguments):
    return sys.executable, "-m", *arguments


def timed(label, *command, folder=None, target_s=None, check=True, **env):
    """Runs the command and prints its cost."""
    with tempfile.TemporaryFile("w+") as log, ThreadPoolExecutor(1) as waiter:
        start, held = time.monotonic(), 0
        process = psutil.Popen(
            command, cwd=folder, env=os.environ | env, stdout=log, stderr=subprocess.STDOUT
        )
        ending = waiter.submit(lambda: (os.wait4(process.pid, 0), time.monotonic()))
        while wait([ending], 0.2).not_done:
            with suppress(psutil.Error):  # one of them has just ended
                family = [process, *process.children(recursive=True)]
                held = max(held, sum(each.memory_full_info().pss for each in family))
        (_, status, usage), end = ending.result()
        if status and check:
            log.seek(0)
            sys.exit(f"{label} failed:\n{log.read()[-3000:]}")
    gib = max(held / 2**30, usage.ru_maxrss / 2**20)
    cost = Cost(end - start, usage.ru_utime + usage.ru_stime, gib)
    target = f"  (target {target_s} s)" if target_s else ""
    figures = f"{cost.wall_s:8.2f} s{cost.cpu_s:8.1f} s of CPU{gib:6.2f} GiB"
    print(f"{label:<52}{figures}{target}", flush=True)
    return cost
