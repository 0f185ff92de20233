"""Noticing in the worker that a signal suspended its run. A pause would count as slowness."""

import os
import signal
import time
from contextlib import suppress
from threading import Event, Lock, Thread

import psutil


class Suspension:
    """Sets `stop` once this process or its owner is suspended. Make it in the main thread."""

    def __init__(self, stop: Event) -> None:
        self._stop, self._happened, self._lock = stop, False, Lock()
        self._owner = psutil.Process(os.getppid())
        # Any thread may take the SIGCONT, and a handler would not run until the main thread
        # wakes, which is after the run. The signal's number reaches this pipe at once.
        self._signals, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCONT, lambda *_: None)
        Thread(target=self._watch, daemon=True).start()

    def happened(self) -> bool:
        """Since the run began."""
        with self._lock:
            if self._continued():
                self._note()
            return self._happened

    def begin_run(self, owner: int) -> None:
        with self._lock:
            self._owner = psutil.Process(owner)
            self._continued()
            self._happened = False
            self._stop.clear()

    def _continued(self) -> bool:
        """Since the last call."""
        with suppress(BlockingIOError):
            return signal.SIGCONT in os.read(self._signals, 2**16)
        return False

    def _note(self) -> None:
        self._happened = True
        self._stop.set()

    def _watch(self) -> None:
        # Ctrl-Z reaches only the owner, and then nothing watches the load's time or temperature.
        while True:
            with self._lock:
                if self._continued() or self._owner.status() == psutil.STATUS_STOPPED:
                    self._note()
            time.sleep(0.2)
