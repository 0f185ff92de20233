"""The sampler process. It appends readings to a spool, and answers its Recorder.

A spool is a file of packed samples. After the sensors' channels come the sampler's own: first
its CPU time, then one for each reader, with a reading per tick: 0, or NaN in a pause.
It loads no NumPy, so that it starts fast and stays small.
"""

import math
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from heatsoak.errors import HeatsoakError, suggest
from heatsoak.host import child
from heatsoak.sampling import sensors
from heatsoak.sampling.reader import PATIENCE_S, Reader, SharedReadings, pack
from heatsoak.sampling.sensors.base import Sensor
from heatsoak.sampling.sensors.quantities import NETWORK, category
from heatsoak.store.outcomes import Scalar
from heatsoak.store.traces import Trace

FLUSH_S = 0.5
HUNG_S = 2.0


class _Sampler:
    def __init__(
        self,
        interval_s: float,
        devices: list[str] | None,
        categories: set[str],
        root: Path,
        spool: int,
    ) -> None:
        self.shared, self.spool = SharedReadings(interval_s), spool
        self.facts: dict[str, dict[str, Scalar]] = {"node": {}}
        self.readers: list[Reader] = []
        self.hung: set[Reader] = set()
        self.error = ""
        found = sensors.discover(root, ports=NETWORK in categories)
        absent = {kind.name: kind.reason for kind in found if not kind.works}
        for sensor in _choose(found, devices):
            channels = (channel for probe in sensor.probes for channel in probe.channels)
            wanted = {each for each in channels if category(each.quantity) in categories}
            if (reader := Reader(self.shared, sensor.probes, wanted)).tasks:
                self.readers.append(reader)
            else:
                sensor.close()
            for device_id, facts in sensor.facts.items():
                self.facts.setdefault(device_id, {}).update(facts)
        # Readers wake together, which costs less CPU time than waking one after another.
        now = self.shared.origin = time.monotonic()
        steps_s = (task.step_s for reader in self.readers for task in reader.tasks)
        self.shared.tick_s = min((s for s in steps_s if s >= interval_s), default=interval_s)
        for place, reader in enumerate(self.readers, start=1):
            reader.tick_channel = len(self.shared.channels) + place
            reader.start()
        self.blank = Trace(self.shared.channels, interval_s=self.shared.tick_s, absent=absent)
        self.read_all(-math.inf, now)  # the readings before the first run

    def flush(self) -> None:
        now, shared = time.monotonic(), self.shared
        self.hung = {reader for reader in self.hung if reader.busy_since is not None}
        for reader in self.readers:
            if now - (reader.busy_since or now) > HUNG_S:
                self._give_up(reader)
        parts = [shared.packed.popleft() for _ in range(len(shared.packed))]
        data = b"".join([*parts, pack(len(shared.channels), now, time.process_time())])
        try:
            # Stop after an error: if part of a sample is lost, all later ones are misaligned.
            while data and not self.error:
                data = data[os.write(self.spool, data) :]
        except OSError as error:
            self.error = f"samples could not be written: {error.strerror}"

    def read_all(self, start: float, end: float) -> Trace:
        """Read every sensor once more. The trace has the failures since `start`, and no samples."""
        deadline = time.monotonic() + HUNG_S + PATIENCE_S
        answering = [reader for reader in self.readers if reader not in self.hung]
        waiting = [(x, x.request_final_reads(end, end - start)) for x in answering]
        for reader, done in waiting:
            if not done.wait(max(0, deadline - time.monotonic())):
                self._give_up(reader)
        self.flush()
        hung = {index for reader in self.hung for task in reader.tasks for index in task.ids}
        channels = list(self.blank.channels)
        for index, (t, reason) in self.shared.failures.copy().items():
            if t >= start or index in hung:
                channels[index] = replace(channels[index], reason=reason)
        return replace(self.blank, channels=channels, error=self.error)

    def latest(self, quantity: str) -> dict[str, float]:
        newest, channels = self.shared.newest.copy(), self.shared.channels
        return {
            channels[index].device_id: float(value)
            for index, value in newest.items()
            if channels[index].quantity == quantity
        }

    def pause(self, paused: bool) -> None:
        now = time.monotonic()
        if paused:
            self.read_all(-math.inf, now)
        self.shared.paused = paused
        self.shared.resumed = now
        if not paused:
            self.read_all(-math.inf, now)

    def _give_up(self, reader: Reader) -> None:
        if reader not in self.hung:
            self.hung.add(reader)
            reader.give_up(f"hung: the sensor gave no answer for {HUNG_S:g} s")


def _choose(found: list[sensors.Found], devices: list[str] | None) -> list[Sensor]:
    every = [sensor for kind in found for sensor in kind.sensors]
    names = {"node"}.union(*(sensor.names for sensor in every))
    for device in devices or []:
        if device not in names:
            why = "; ".join(kind.reason for kind in found if kind.name == "nvidia" and kind.reason)
            cause = f" (NVIDIA GPUs: {why})" if why else ""
            choice = suggest("", [*sorted(names - {"node"}), "all"])
            raise HeatsoakError(f"there is no device '{device}' to sample{cause}; {choice}")
    chosen = []
    for sensor in every:
        named = bool((sensor.names | {"node"}) & set(devices or ()))
        if named or (devices is None and not sensor.hidden):
            chosen.append(sensor)
        else:
            sensor.close()
    return chosen


def main() -> None:
    # Slurm signals every process of a job, and the owner still needs its last readings then.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    owner, connection = os.getppid(), child.to_owner()
    try:
        sampler = _Sampler(**connection.recv())
    except HeatsoakError as error:
        connection.send(str(error))
        return
    due = time.monotonic() + FLUSH_S
    with suppress(EOFError, ConnectionError):
        connection.send((sampler.blank, sampler.facts))
        # After the owner dies, its forked children can keep the connection open.
        while os.getppid() == owner:
            if connection.poll(max(0, due - time.monotonic())):
                name, *arguments = connection.recv()
                connection.send(getattr(sampler, name)(*arguments))
                if name == "read_all":
                    connection.recv()  # the owner empties the spool meanwhile
            if time.monotonic() >= due:
                sampler.flush()
                due = time.monotonic() + FLUSH_S
    sampler.flush()
    os.killpg(0, signal.SIGKILL)  # the group is its own: see `contained`


if __name__ == "__main__":
    main()
