"""The processes of one srun or mpirun: they agree on a start, and notice when one of them dies.

Rank 0 is the hub.
"""

import os
import platform
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec
from threading import Event, RLock, Thread
from typing import Any, NamedTuple

from heatsoak.errors import HeatsoakError, RankLost, parsing
from heatsoak.host import allocation, lock, own_rank, pauses
from heatsoak.host.cpus import Topology
from heatsoak.host.fingerprint import hostname
from heatsoak.measure.runner import Runner, open_runner
from heatsoak.measure.transports import ByMpi, Transport
from heatsoak.sampling.sensors.quantities import WITHIN_NODE
from heatsoak.store.campaign import Campaign
from heatsoak.store.records import Record
from heatsoak.units import seconds

_BEAT_S = 0.25
_SPIN_S = 0.0002
_PINGS, _FEWEST_PINGS, _PINGS_IN_ALL = 50, 3, 3000
"""The hub pings one rank after another, before every run."""
_NOTICE_S = 0.1
_ALIVE, _LOST, _DATA = range(3)
_LEFT = 2**62 + 1  # an odd stage after all others


class Placement(NamedTuple):
    """Where a rank runs."""

    name: str
    host: str
    cpus: frozenset[int]


class Ranks:
    """Ranks may have different numbers of rounds in a run, so each counts its stage.

    The stage is even while a rank has rounds to begin, and odd once it waits for the run's end.
    A rank that waits keeps answering the others, so it does not block their remaining rounds.
    """

    def __init__(self, transport: Transport, silence_s: float) -> None:
        self._transport, self._silence_s = transport, silence_s
        self.rank, self.size = transport.rank, transport.size
        self.lost = ""
        """Once a rank is dead or unreachable, the message that says so."""
        self.placements: list[Placement] = []
        self.while_waiting: Callable[[], None] = lambda: None
        self._heard = dict.fromkeys([0] if self.rank else range(1, self.size), time.monotonic())
        self._inbox: dict[int, deque[Any]] = defaultdict(deque)
        self._offsets_s: dict[int, float] = {}
        self._lock = RLock()
        self._stage, self._uncertainty_s, self._beat_at = 0, 0.0, 0.0

    def steer(self, runner: Runner, own_ids: bool = False) -> None:
        """From now on its runs begin with those of the other ranks, and fail if one dies.

        `own_ids` is for ranks that planned their own points, since two may have the same id.
        """

        def conclude(record: Record) -> None:
            if own_ids:
                record.point += f"r{self.rank}"
            self._note_other_ranks(record)

        runner.agree_start, runner.check, runner.on_record = (
            self.agree_start,
            self.check,
            conclude,
        )

    def share_cpus(self) -> None:
        """Learn where each rank runs. Ranks with the same CPUs of one host split them equally."""
        own = Placement(hostname(), platform.node(), frozenset(os.sched_getaffinity(0)))
        self.placements = self.gather(own)
        sharing = [rank for rank, place in enumerate(self.placements) if place[1:] == own[1:]]
        cores = Topology().cores
        if each := len(cores) // len(sharing):
            part = cores[sharing.index(self.rank) * each :][:each]
            os.sched_setaffinity(0, {cpu for core in part for cpu in core})

    @contextmanager
    def job_runner(
        self, interval_s: float, campaign: Campaign, categories: Iterable[str] = WITHIN_NODE
    ) -> Iterator[Runner]:
        """This rank's runner in a job, once it is the job's turn on this host."""
        # Slurm nodes may share a host, where a second rank would wait for the first one's lock.
        first = all(place.host != platform.node() for place in self.placements[: self.rank])
        with (
            lock.turn(measuring=True) if first else nullcontext(),
            open_runner(interval_s, campaign, categories=categories) as runner,
        ):
            runner.missing_cpus = allocation.missing_cpus(self.placements[self.rank].cpus)
            runner.agree_start, runner.check = self.agree_start, self.check
            yield runner

    def gather(self, value: Any = None) -> list[Any]:
        """Wait until every rank is here, and return what each brought."""
        self._stage |= 1
        while (met := self._meet(value))[0] < self._stage:
            pass
        self._stage += 1
        return met[1]

    def to_hub(self, value: Any) -> list[Any]:
        """After a `gather`: on the hub, every rank's value."""
        if self.rank:
            self._send(0, value)
            return []
        return [value, *map(self._receive, self._heard)]

    def from_hub(self, values: list[Any]) -> Any:
        """After a `gather`: this rank's own among the hub's values."""
        if self.rank:
            return self._receive(0)
        for rank in self._heard:
            self._send(rank, values[rank])
        return values[0]

    def their_time(self, rank: int, moment: float) -> float:
        """On the hub: a `time.monotonic()` on a rank's clock, as of the last common start."""
        return moment + self._offsets_s.get(rank, 0.0)

    def leave(self) -> None:
        self._stage = _LEFT
        self.gather()

    def agree_start(self) -> float:
        _, _, start, self._uncertainty_s = self._meet(None)
        return start

    def _note_other_ranks(self, record: Record) -> None:
        late = [x.late_s for x in record.outcomes if x.late_s is not None]
        sound = all(outcome.status == "ok" for outcome in record.outcomes)
        try:
            notes = self.gather((late, sound))
        except HeatsoakError as error:
            # A failure would count against these devices, which did nothing wrong.
            for outcome in record.outcomes:
                if outcome.status != "failed" or outcome.reason == str(error):
                    outcome.status, outcome.reason = "not_measured", str(error)
            return
        starts = [each for note in notes if note for each in note[0]]
        others = [self._name(n) for n, x in enumerate(notes) if n != self.rank and not (x and x[1])]
        for outcome in record.outcomes:
            outcome.details["rank"] = self.rank
            outcome.ranks = sum(bool(x and x[0]) for x in notes)
            if late:
                skew_s = max(starts) - min(starts) + 2 * self._uncertainty_s
                outcome.skew_s = round(skew_s, 6)
                outcome.details["clock_uncertainty_s"] = round(self._uncertainty_s, 7)
            if others:
                more = f" and {len(others) - 3} more" if len(others) > 3 else ""
                outcome.warnings.append(f"the run did not succeed on {', '.join(others[:3])}{more}")

    def _meet(self, value: Any) -> tuple[int, list[Any], float, float]:
        """Returns the earliest stage of any rank, and each rank's value. At an even stage, also a
        common start time on this rank's clock, and the largest uncertainty of a rank's clock."""
        if self.rank:
            self._send(0, (self._stage, value))
            answer = self._receive(0)
            while answer is None:
                self._send(0, time.monotonic())
                answer = self._receive(0, eager=True)
            return answer  # type: ignore[no-any-return]
        stages, values = zip((self._stage, value), *map(self._receive, self._heard), strict=True)
        clocks = {x: (0.0, 0.0) if min(stages) % 2 else self._offset(x) for x in self._heard}
        if not min(stages) % 2:
            self._offsets_s = {rank: offset_s for rank, (_, offset_s) in clocks.items()}
        start = time.monotonic() + _NOTICE_S + self.size * 2e-4
        uncertainty_s = max((each for each, _ in clocks.values()), default=0.0)
        for rank, (_, offset_s) in clocks.items():
            self._send(rank, (min(stages), list(values), start + offset_s, uncertainty_s))
        return min(stages), list(values), start, uncertainty_s

    def _offset(self, rank: int) -> tuple[float, float]:
        """The uncertainty and the offset of a rank's clock, from the quickest of many pings."""
        trips = []
        for _ in range(min(_PINGS, max(_FEWEST_PINGS, _PINGS_IN_ALL // self.size))):
            sent = time.monotonic()
            self._send(rank, None)
            theirs = self._receive(rank, eager=True)
            half_s = (time.monotonic() - sent) / 2
            trips.append((half_s, theirs - sent - half_s))
        return min(trips)

    def _send(self, rank: int, message: Any, tag: int = _DATA) -> None:
        with self._lock:
            self._transport.send(rank, tag, message, self._fail)

    def _fail(self, transport: str, rank: int | None, error: str) -> None:
        other = "the other ranks" if rank is None else self._name(rank)
        self.lose(f"{transport} failed between {self._name(self.rank)} and {other}: {error}")

    def _receive(self, rank: int, eager: bool = False) -> Any:
        since = time.monotonic()
        # A last message counts even if its sender has since closed the connection.
        while not self._inbox[rank]:
            self.check()
            self.while_waiting()
            if not eager:
                self._transport.pause()
            elif time.monotonic() - since > _SPIN_S:
                # On a busy core a sleeper gets its turn back sooner than a thread that yields.
                time.sleep(_SPIN_S / 4)
            self._collect()
        return self._inbox[rank].popleft()

    def check(self) -> None:
        with self._lock:
            if self.lost:
                raise RankLost(self.lost)

    def _collect(self) -> None:
        with self._lock:
            for source, tag, content in self._transport.receive(self._fail):
                self._heard[source] = time.monotonic()
                if tag == _DATA:
                    self._inbox[source].append(content)
                elif tag == _LOST:
                    self.lose(content)
                # Reading a thousand nodes' records may take longer than they would wait.
                if time.monotonic() > self._beat_at + self._silence_s / 4:
                    self._beat()

    def _beat(self) -> None:
        for rank in self._heard:
            self._send(rank, None, _ALIVE)
        self._beat_at = time.monotonic()

    def keep_in_touch(self, done: Event, paused: pauses.Pauses) -> None:
        """Sends and checks heartbeats. Runs in its own thread, so it goes on during a run."""
        while not done.wait(_BEAT_S) and not self.lost:
            self._collect()
            self._beat()
            for rank, heard in self._heard.items():
                # While the job is suspended, no rank can answer.
                if time.monotonic() - heard - paused.lost_s(heard) > self._silence_s:
                    silence = f"{self._name(rank)} did not answer for {self._silence_s:g} s"
                    # Before the ranks have met, each knows only its own node.
                    self.lose(
                        silence if self.placements else f"{silence} to {self._name(self.rank)}"
                    )

    def lose(self, reason: str) -> None:
        with self._lock:  # so that nothing acts on the loss before the other ranks are told
            if not self.lost:
                self.lost = reason
                for rank in self._heard:
                    self._send(rank, reason, _LOST)

    def _name(self, rank: int) -> str:
        if self.placements:
            return f"rank {rank} on {self.placements[rank].name}"
        return f"rank {rank} on {hostname()}" if rank == self.rank else f"rank {rank}"


def obstacle() -> str:
    """Why the ranks cannot use MPI, if that is known in advance. Trying would abort."""
    if not find_spec("mpi4py"):
        return "ranks need mpi4py to begin together; install heatsoak's mpi extra"
    if not own_rank.supports_mpi():
        return "these ranks were started without MPI's support; use srun --mpi=pmix, or mpirun"
    return ""


@contextmanager
def in_touch(transport: Transport) -> Iterator[Ranks]:
    """Ranks that know where each runs, and exchange heartbeats."""
    with parsing("HEATSOAK_RANK_TIMEOUT"):
        silence_s = seconds(os.environ.get("HEATSOAK_RANK_TIMEOUT", 30))
    ranks, done = Ranks(transport, silence_s), Event()
    with pauses.watched() as paused:
        thread = Thread(target=ranks.keep_in_touch, args=[done, paused], daemon=True)
        thread.start()
        try:
            ranks.share_cpus()
            yield ranks
        finally:
            done.set()
            thread.join()


@contextmanager
def joined(expected: int) -> Iterator[Ranks]:
    """The ranks of an srun or mpirun, in touch by MPI."""
    if reason := obstacle():
        raise HeatsoakError(reason)
    mpi, left = own_rank.start_mpi(expected, "serialized"), False
    try:
        with in_touch(ByMpi(mpi.COMM_WORLD)) as ranks:
            try:
                yield ranks
            finally:
                # It waits even after an error, since mpirun ends every rank once one exits.
                if isinstance(sys.exception(), Exception | None):
                    with suppress(HeatsoakError):
                        ranks.leave()
                        left = True
    finally:
        if left:
            mpi.Finalize()
