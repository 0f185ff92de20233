"""What the ranks of a test's group do. They find it through `PYTHONPATH`."""

import os
import threading
import time
from pathlib import Path

from heatsoak.errors import WrongResult

PYTHONPATH = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])


class Rank:
    def __init__(self, place, stack):
        self.place = place

    def state(self):
        from mpi4py import MPI

        single = MPI.Query_thread() == MPI.THREAD_SINGLE
        return MPI.COMM_WORLD.allgather(self.place.rank), single, threading.active_count()

    def pid(self):
        return os.getpid()

    def sleep(self, seconds):
        time.sleep(seconds)
        return seconds

    def fail(self, rank):
        if self.place.rank == rank:
            raise WrongResult(3, 10)
        time.sleep(1000)

    def die(self):
        os._exit(1)
