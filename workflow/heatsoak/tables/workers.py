"""Several processes, to read many records or to draw plots."""

import ctypes
import gc
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context, parent_process
from threading import Thread
from typing import Any, TypeVar

from heatsoak.errors import HeatsoakError
from heatsoak.store.summaries import RecordFile

T = TypeVar("T")
Job = TypeVar("Job")
_BATCH_BYTES = 4 * 2**20
_RUN_BYTES = 16 * 2**10  # what a run costs beyond its file's size
_WORTH_PROCESSES = 100 * 2**20  # some seconds of work; a process takes one second to start
_MOST_PROCESSES = 4  # a login node is shared, and each takes some 200 MiB
_MOST_FORKS = 8  # these share most of their memory
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_inherited: list[Callable[[], Any]] = []


def batches(files: list[RecordFile]) -> list[list[RecordFile]]:
    """Lists of a few megabytes each, which can be held in memory."""
    found: list[list[RecordFile]] = []
    room = 0
    for file in files:
        if room <= 0:
            found.append([])
            room = _BATCH_BYTES
        found[-1].append(file)
        room -= file.size + _RUN_BYTES
    return found


def each(function: Callable[[list[RecordFile]], T], lists: list[list[RecordFile]]) -> Iterator[T]:
    """The results, in order."""
    return over(function, lists, (file for own in lists for file in own))


def over(function: Callable[[Job], T], jobs: list[Job], read: Iterable[RecordFile]) -> Iterator[T]:
    """The results, in order. `read` lists the records that the jobs read in all."""
    count = min(_MOST_PROCESSES, os.cpu_count() or 1, len(jobs))
    if count < 2 or sum(file.size + _RUN_BYTES for file in read) < _WORTH_PROCESSES:
        yield from map(function, jobs)
        return
    yield from _pooled(function, jobs, count, "spawn")


def forked(calls: list[Callable[[], T]]) -> list[T]:
    """For calls that cannot be pickled. No other thread may be at work meanwhile."""
    count = min(_MOST_FORKS, len(os.sched_getaffinity(0)), len(calls))
    if count < 2:
        return [call() for call in calls]
    _inherited[:] = calls
    try:
        return list(_pooled(_call_inherited, range(len(calls)), count, "fork"))
    finally:
        _inherited.clear()


def _call_inherited(place: int) -> Any:
    return _inherited[place]()


def _pooled(
    function: Callable[[Job], T], jobs: Iterable[Job], count: int, start: str
) -> Iterator[T]:
    with ProcessPoolExecutor(count, get_context(start), _start) as pool:
        try:
            yield from pool.map(function, jobs)
        except BrokenExecutor as error:
            raise HeatsoakError(
                "one of heatsoak's processes was killed, perhaps for lack of memory"
            ) from error


def _start() -> None:
    """Set up a process. It is heatsoak's own, so it may be tuned for speed."""

    def end_with_parent() -> None:
        parent = parent_process()
        assert parent
        parent.join()
        os._exit(1)

    gc.set_threshold(100_000)  # collecting as often as usual takes a sixth of the time
    # Keep one batch's memory for the next, which saves another sixth in page faults.
    with suppress(AttributeError):  # only glibc has these settings
        for setting, size in ((_M_MMAP_THRESHOLD, 2**25), (_M_TRIM_THRESHOLD, 2**28)):
            ctypes.CDLL(None).mallopt(setting, size)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers a Ctrl-C
    Thread(target=end_with_parent, daemon=True).start()
