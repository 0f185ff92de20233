"""Owns a sampler process, and cuts what it spools into a trace for each run."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL
from typing import IO, Any, Self

import numpy as np

from heatsoak.errors import HeatsoakError
from heatsoak.host import child
from heatsoak.host.processes import describe_exit
from heatsoak.sampling.sensors import START_S
from heatsoak.sampling.sensors.quantities import WITHIN_NODE
from heatsoak.store import readings
from heatsoak.store.outcomes import Scalar
from heatsoak.store.readings import DTYPE, Readings
from heatsoak.store.traces import Trace

ANSWER_S = 6.0  # well over the time that the sampler waits for a hung sensor
LONG_BYTES = 40_000_000  # 20 minutes of 8 GPUs and 256 cores
_COMMAND = (sys.executable, "-P", "-m", "heatsoak.sampling.process")
Shorten = Callable[[Trace, IO[bytes], float], Trace]


class Recorder:
    """Samples this host for as long as its `with` block lasts. Any thread may call it.

    `devices` are 'cpu', 'gpu', 'gpu:N', UUIDs or 'node'; by default, all but the GPUs that
    CUDA_VISIBLE_DEVICES hides. `spool` is a file to keep every reading in; such a recorder ends
    with `finish`, and is never cut.
    """

    def __init__(
        self,
        interval_s: float,
        *,
        devices: Iterable[str] | None = None,
        categories: Iterable[str] = WITHIN_NODE,
        idle_s: float = 1.0,
        spool: Path | None = None,
        root: Path = Path("/"),
    ) -> None:
        self.facts: dict[str, dict[str, Scalar]] = {}
        self._options = {
            "interval_s": interval_s,
            "devices": None if devices is None else list(devices),
            "categories": set(categories),
            "root": root,
        }
        self._idle_s, self._path = idle_s, spool
        self._blank = Trace(interval_s=interval_s)
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._error = ""

    def __enter__(self) -> Self:
        self._start()
        if self._error:
            raise HeatsoakError(f"{self._error} before it took a sample")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def pid(self) -> int:
        """The sampler's process."""
        return self._child.process.pid

    def measure_idle(self) -> None:
        """Measure the idle power, which all later traces carry. Does nothing without a sensor."""
        channels = self._blank.channels
        if not self._idle_s or not any(each.part and not each.reason for each in channels):
            return
        with self._lock:
            start = time.monotonic()
            self.finish(start, start)  # so that counters are read at both ends, at any interval
            time.sleep(self._idle_s)
            with self._held(start, time.monotonic()):
                found = self._read()
            wanted = [
                index
                for index, each in enumerate(channels)
                if each.part or (each.quantity == "utilization" and ":" not in each.device_id)
            ]
            idle = found[np.isin(found["channel"], wanted) & (found["t"] >= start)]
            idle["t"] -= start
            self._blank.idle = idle.tobytes()

    def cut(self, start: float, end: float, shorten: Shorten | None = None) -> Trace:
        """The readings from the last before `start` until now. Older ones are dropped for good.

        If they are too many to hold, `shorten` makes the trace from a blank one, their file and
        `end`.
        """
        with self._lock:
            with self._held(start, end) as trace:
                size = 0 if self._spool.closed else os.fstat(self._spool.fileno()).st_size
                if shorten and size > LONG_BYTES:
                    trace = shorten(trace, self._spool, end)
                    kept = self._read(max(0, size // DTYPE.itemsize - readings.CHUNK))
                else:
                    kept = readings.since(self._read(), start, trace.channels)
                    trace = readings.trace(trace, kept, end)
                self._keep_only(kept)
            if self._error:
                self.__exit__()
                with suppress(HeatsoakError, OSError):  # the next cut tries again
                    self._start()
            return trace

    def finish(self, start: float, end: float) -> Trace:
        """Take the readings that close the spool. Returns a trace without them."""
        with self._lock, self._held(start, end) as trace:
            return trace

    def blank(self, start: float) -> Trace:
        """A trace that has all but the readings."""
        return replace(self._blank, origin=start)

    def latest(self, quantity: str) -> dict[str, float]:
        """The newest reading of each device that has one."""
        with self._lock:
            return self._ask(("latest", quantity), ANSWER_S) or {}

    def pause(self, paused: bool) -> None:
        with self._lock:
            self._ask(("pause", paused), ANSWER_S)

    def _start(self) -> None:
        with ExitStack() as stack:
            # A temporary spool has no name, so even SIGKILL leaves nothing behind.
            opener: Any = self._path.open if self._path else tempfile.TemporaryFile
            self._spool: IO[bytes] = stack.enter_context(opener("a+b", 0))
            spool = self._spool.fileno()
            # Vendors' libraries print to stdout.
            self._child = stack.enter_context(
                child.started(_COMMAND, stdout=DEVNULL, pass_fds=[spool])
            )
            self._error = ""
            if (answer := self._ask(self._options | {"spool": spool}, START_S + 30)) is None:
                return
            if isinstance(answer, str):
                self._error = answer
                raise HeatsoakError(answer)
            self._stack = stack.pop_all()
        blank, self.facts = answer
        # The baseline's channel numbers mean nothing if the sensors changed.
        idle = self._blank.idle if blank.channels == self._blank.channels else b""
        self._blank = replace(blank, idle=idle)

    @contextmanager
    def _held(self, start: float, end: float) -> Iterator[Trace]:
        """Read every sensor once more, and keep the sampler from writing during the block."""
        answer = self._ask(("read_all", start, end), ANSWER_S)
        trace = answer or replace(self._blank, error=self._error)
        try:
            yield replace(trace, origin=start, idle=self._blank.idle)
        finally:
            if not self._error:
                self._child.send("go on")
            self._error = trace.error

    def _read(self, skip: int = 0) -> Readings:
        if self._spool.closed:
            return np.empty(0, DTYPE)
        self._spool.seek(skip * DTYPE.itemsize)
        return readings.unpack(self._spool.read())

    def _keep_only(self, kept: Readings) -> None:
        """Keep what a later cut may need. If the disk is full, the sampler reports that."""
        if not self._spool.closed:
            with suppress(OSError):
                self._spool.truncate(self._spool.seek(0))  # the sampler writes at this offset too
                written = self._spool.write(kept.tobytes())
                self._spool.truncate(self._spool.seek(written - written % DTYPE.itemsize))

    def _ask(self, request: object, timeout_s: float) -> Any:
        """The sampler's answer. If it is dead or hangs, None, and `_error` says so."""
        if self._error:
            return None
        # Stays set if an exception such as Ctrl-C leaves the answer unread.
        self._error = "the sampler was interrupted"
        self._child.send(request)
        with suppress(EOFError, OSError):
            if self._child.connection.poll(timeout_s):
                answer, self._error = self._child.connection.recv(), ""
                return answer
        if (status := self._child.wait(0.5)) is None:
            self._error = f"the sampler gave no answer for {timeout_s:g} s"
            self._child.process.kill()
        else:
            self._error = f"the sampler {describe_exit(status)}"
        return None
