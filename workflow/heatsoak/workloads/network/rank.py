"""One node's end of a pair. It makes the same calls as osu_latency and osu_bw."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from heatsoak.devices import gpus, mpi
from heatsoak.devices.cpu.team import Array
from heatsoak.devices.native import Call, address, words
from heatsoak.devices.script import Script
from heatsoak.host import memory
from heatsoak.host.cpus import Topology
from heatsoak.host.group import Place
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.network.buffers import GpuBuffer, HostBuffer
from heatsoak.workloads.network.settings import LONG_WINDOW_S, WINDOW, Settings

_PAYLOAD, _ANSWER, _CONTROL = range(3)
_STATUS_WORDS = 8
"""Room for an MPI_Status. The constant that ignores it differs between libraries."""
_HOST_COPIES = 5
"""Two buffers, the expected payload, and what comparing them takes."""
_MOST_GROWTH = 32


class Transfer(NamedTuple):
    """What one end of a pair found."""

    message_s: float
    """The time for one message, by the sender's clock."""
    sent_bytes: int
    wrong_bytes: int
    """Only the receiver counts these."""
    off_cpu: float
    """The share of the time in which this end did not run. Waiting in MPI counts as running."""


@dataclass
class _Player:
    """Repeats a script. Both ends follow the sender's clock, so they agree on each count."""

    swap: Callable[[float], float]
    sending: bool
    window: int = 1
    """The messages that the sender sends in one step."""
    messages: int = 0
    played_s: float = 0.0
    _script: Script = field(default_factory=Script)
    _step_s: float = 0.0
    """The best guess so far."""

    def use(self, script: Script, window: int) -> None:
        self._step_s *= window / self.window
        self._script, self.window = script, window

    def play(self, steps: int) -> float:
        self.swap(0)
        own_s = self._script.play(steps)[0]
        their_s = self.swap(own_s)
        elapsed_s = own_s if self.sending else their_s
        self.messages += steps * self.window
        self.played_s += elapsed_s
        self._step_s = elapsed_s / steps
        return elapsed_s

    def play_for(self, wanted_s: float) -> float:
        """Returns the mean time of a step."""
        steps, total_s = 0, 0.0
        while total_s < wanted_s:
            most = _MOST_GROWTH * self.messages // self.window
            batch = 1 + min(int((wanted_s - total_s) / self._step_s), most)
            total_s += self.play(batch)
            steps += batch
        return total_s / steps


class Rank:
    def __init__(self, settings: Settings, gpu: int | None, place: Place, stack: ExitStack) -> None:
        from mpi4py import MPI  # only a rank may import it, since that starts MPI

        self._world, self._byte = MPI.COMM_WORLD, MPI.BYTE
        self._request_bytes = MPI._sizeof(MPI.Request)
        self._settings, size = settings, settings.size
        memory.require(_HOST_COPIES * size, memory.available_bytes())
        self._outgoing: HostBuffer | GpuBuffer
        self._incoming: HostBuffer | GpuBuffer
        if gpu is None:
            self._device = Outcome("", model=Topology().model)  # a slow link is no CPU's fault
            self._outgoing, self._incoming = HostBuffer(size), HostBuffer(size)
        else:
            (own,) = gpus.select(f"gpu:{gpu}")
            mpi.require_gpu_support(own.vendor)
            self._device = Outcome(settings.device, own.uuid, own.model, vendor=own.vendor)
            self._outgoing, self._incoming = (GpuBuffer(size, gpu, stack) for _ in range(2))
        self._outgoing.write(self._payload(place.rank))
        self._device.details["mpi"] = mpi.library_name()
        self._requests, self._statuses = words(*[0] * WINDOW), words(*[0] * WINDOW * _STATUS_WORDS)
        Script().play(1)  # it compiles now, and not within a pair's timeout

    def device(self) -> Outcome:
        """An outcome without results."""
        return self._device

    def greet(self, peer: int, sending: bool) -> None:
        """One small message each way, which also makes MPI connect the two."""
        self._swap(peer, 0)

    def transfer(self, peer: int, sending: bool) -> Transfer:
        settings, player = self._settings, _Player(partial(self._swap, peer), sending)
        if settings.gives_latency:
            player.use(self._ping_pong(peer, sending), 1)
            player.play(1)
        else:
            player.use(self._window(peer, sending, 1), 1)
            # It is tried twice, since one delay does not make a slow link.
            while player.window < WINDOW and any(player.play(1) < LONG_WINDOW_S for _ in range(2)):
                player.use(self._window(peer, sending, 4 * player.window), 4 * player.window)
        if player.played_s < settings.warmup:
            player.play_for(settings.warmup - player.played_s)
        expected = None if sending else self._payload(peer)
        if expected is not None:
            self._incoming.write(~expected)
        began, cpu_s = time.monotonic(), time.thread_time()
        step_s = player.play_for(settings.duration)
        off_cpu = 1 - (time.thread_time() - cpu_s) / (time.monotonic() - began)
        wrong = 0 if expected is None else int(np.count_nonzero(self._incoming.read() != expected))
        message_s = step_s / (2 if settings.gives_latency else player.window)
        return Transfer(message_s, player.messages * settings.size, wrong, off_cpu)

    def _ping_pong(self, peer: int, sending: bool) -> Script:
        calls = self._send_and_receive(self._settings.size, peer, _PAYLOAD)
        return Script(timed=calls if sending else calls[::-1])

    def _window(self, peer: int, sending: bool, window: int) -> Script:
        name, buffer = ("MPI_Isend", self._outgoing) if sending else ("MPI_Irecv", self._incoming)
        message = buffer.address, self._settings.size, self._byte, peer, _PAYLOAD, self._world
        requests = (address(self._requests) + x * self._request_bytes for x in range(window))
        starts = [mpi.call(name, *message, request) for request in requests]
        wait = mpi.call("MPI_Waitall", window, self._requests, self._statuses)
        answer, hear_answer = self._send_and_receive(1, peer, _ANSWER)
        return Script(timed=[*starts, wait, hear_answer if sending else answer])

    def _send_and_receive(self, size: int, peer: int, tag: int) -> list[Call]:
        envelope = size, self._byte, peer, tag, self._world
        return [
            mpi.call("MPI_Send", self._outgoing.address, *envelope),
            mpi.call("MPI_Recv", self._incoming.address, *envelope, self._statuses),
        ]

    def _swap(self, peer: int, value: float) -> float:
        """Returns the peer's value, once the peer is here too."""
        own, theirs = np.array([value], float), np.zeros(1)
        self._world.Sendrecv(own, peer, _CONTROL, theirs, peer, _CONTROL)
        return float(theirs[0])

    def _payload(self, sender: int) -> Array:
        """Random bytes that differ from sender to sender."""
        size = self._settings.size
        return np.random.PCG64(sender).random_raw(-(-size // 8)).view(np.uint8)[:size]
