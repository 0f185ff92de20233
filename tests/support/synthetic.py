"""Campaigns of made-up records: any number of nodes, with chosen faults."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from hashlib import md5
from itertools import product
from uuid import UUID

import numpy as np

from heatsoak.plan.specs import JOB, Job, Point, Task
from heatsoak.store import format1
from heatsoak.store.campaign import Campaign
from heatsoak.store.manifest import ExpectedPoint, Manifest, run_key
from heatsoak.store.outcomes import Batches, Figure, Outcome, Phase
from heatsoak.store.records import Record, atomic
from heatsoak.store.traces import SAMPLE, Channel, Trace
from heatsoak.store.work import Work

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
HEALTHY = {
    "power": (690, "W"),
    "power_limit": (700, "W"),
    "clock": (1.755e9, "Hz"),
    "memory_clock": (2.619e9, "Hz"),
    "temperature": (62, "degC"),
    "utilization": (100, "%"),
    "throttle_reasons": (0x4, ""),
    "pcie_width": (16, ""),
    "pcie_generation": (5, ""),
    "ecc_corrected": (3, ""),
    "ecc_uncorrected": (0, ""),
}


def uuid(host, slot):
    return f"GPU-{UUID(bytes=md5(f'{host}/{slot}'.encode()).digest())}"


def node(number):
    return f"nid{number:03}"


@dataclass
class Fleet:
    """`faults` maps (host, slot) to a `speed` factor and any readings that differ."""

    nodes: int = 4
    gpus: int = 4
    sizes: tuple = (8192,)
    repeats: int = 1
    experiments: int = 1
    faults: dict = field(default_factory=dict)
    down: tuple = ()
    speed: float = 1.0
    noise: float = 0.002
    driver: str = "580.65"
    duration_s: float = 2.0
    threads: int = 0
    settings: dict = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)

    @property
    def measured_hosts(self):
        return [host for host in map(node, range(1, self.nodes + 1)) if host not in self.down]

    def points(self, hosts=None):
        for number in range(self.experiments):
            for host in hosts or map(node, range(1, self.nodes + 1)):
                for size in self.sizes:
                    params = {"device": "gpu", "size": size, "dtype": f"fp{64 >> number}"}
                    yield ExpectedPoint(
                        f"gemm{number or ''}",
                        f"gemm-{number}-{size}-{host}",
                        "gemm",
                        params,
                        self.repeats,
                        target="delivery",
                        host=host,
                        obstacle="its node is drained" if host in self.down else "",
                    )

    def write(self, folder):
        campaign, points = Campaign(folder), list(self.points())
        campaign.write_manifest(Manifest(points, settings=self.settings))
        for point in points:
            for repeat in range(1, 1 + self.repeats * (point.host not in self.down)):
                campaign.add(self.record(point, repeat))
        return campaign

    def run_job(self, campaign, host):
        """Leave the spec and the records of a job that makes each of the host's runs once more.

        Unlike those of `write`, which are the first release's, they state their work.
        """
        points, attempt = list(self.points([host])), 1
        while campaign.record_path(run_key(points[0].point, 1), attempt).exists():
            attempt += 1
        name, tasks = f"{host}-{attempt}", []
        for order, (repeat, point) in enumerate(product(range(1, self.repeats + 1), points)):
            work = Work("gemm", point.params)
            frozen = Point(point.point, point.experiment, {}, point.params, 1, 1, work=work)
            tasks.append(Task(frozen, repeat, attempt))
            record = self.record(point, repeat)
            format1.upgrade(record.outcomes, record.facts)
            for outcome in record.outcomes:
                outcome.details["busy"] = round(self.random.uniform(0.97, 1), 4)
            campaign.add(replace(record, attempt=attempt, work=work, job=name, order=order))
        with atomic(campaign.job_path(name, ".json")) as file:
            file.write(JOB.dump_json(Job(host, tasks, 0.1)))
        return name

    def record(self, point, repeat=1):
        window = Phase("measure", 1.0, 1.0 + self.duration_s)
        t = np.arange(0, window.end + 0.5, 0.1)
        size, readings, outcomes = point.params["size"], {}, []
        facts = {
            "node": {"kernel": "6.8.0"},
            "cpu": {"model": "EPYC 9654", "governor": "performance"},
        }
        for slot in range(self.gpus):
            device_id, fault = uuid(point.host, slot), self.faults.get((point.host, slot), {})
            rate = 55e12 * size / (size + 400) * self.speed * fault.get("speed", 1)
            rate *= 1 + self.noise * self.random.standard_normal()
            outcomes.append(self._outcome(device_id, slot, 2.0 * size**3, rate, window))
            outcomes[-1].details["foreign_load"] = fault.get("foreign_load", 0)
            limit = fault.get("power_limit", 700)
            facts[device_id] = {"model": "NVIDIA H100", "driver": self.driver, "power_limit": limit}
            for quantity, (level, unit) in HEALTHY.items():
                values = np.full(len(t), float(fault.get(quantity, level)))
                if quantity in ("power", "temperature", "utilization"):
                    idle = (t < 0.4) | (t > window.end)
                    values *= np.where(idle, 0.7 if unit == "degC" else 0.15, 1)
                    values *= 1 - 0.01 * self.random.random(len(t))
                kind = "counter" if quantity.startswith("ecc") else "gauge"
                readings[
                    Channel(
                        device_id,
                        quantity,
                        unit,
                        kind,
                        "nvml",
                        "",
                        "nvml",
                        "gpu" if quantity == "power" else "",
                        0.1,
                    )
                ] = values
        for thread in range(self.threads):
            readings[Channel(f"cpu:{thread}", "utilization", "%")] = self.random.random(
                len(t)
            ).round(1)
        phases = [Phase("setup", 0, 0.4), Phase("warmup", 0.4, 1), window]
        return Record(
            *(point.experiment, point.point, "gemm", point.params, repeat, 1, point.host, outcomes),
            started=START,
            ended=START + timedelta(seconds=t[-1]),
            target=point.target,
            job=f"job-{point.host}",
            phases=[*phases, Phase("verify", window.end, t[-1])],
            facts=facts,
            trace=trace(t, readings),
        )

    def _outcome(self, device_id, slot, work, rate, window):
        ends = np.arange(window.start + 0.05, window.end, 0.05)
        steps = int(0.05 * rate / work) + 1
        elapsed_s = steps * work / rate * (1 + 0.003 * self.random.standard_normal(len(ends)))
        return Outcome(
            "gpu",
            device_id,
            "NVIDIA H100",
            details={"slot": slot},
            figures=[
                Figure("flops", rate, "FLOP/s", "higher"),
                Figure("time", work / rate, "s", "lower"),
            ],
            window=window,
            work={"flops": work},
            batches=[Batches("measure", ends.tolist(), [steps] * len(ends), elapsed_s.tolist())],
        )


def trace(t, readings):
    """A trace in which each channel of `readings` was read at the times `t`."""
    packed = np.empty((len(t), len(readings)), SAMPLE)
    packed["channel"] = np.arange(len(readings))
    packed["t"] = np.asarray(t)[:, None]
    packed["value"] = np.transpose(list(readings.values()))
    return Trace(list(readings), packed.tobytes(), interval_s=0.1, ticks=len(t), cpu_s=0.01)


def simple(value=1.0, *, params=None, outcomes=None, **fields):
    """A record of one CPU figure and no samples, as `heatsoak import` makes them."""
    figures = [Figure("bandwidth", value, "B/s", "higher")]
    outcomes = outcomes or [Outcome("cpu", "cpu", "EPYC", figures=figures)]
    known = {"experiment": "triad", "point": "p", "workload": "stream", "host": "one"}
    known |= {"repeat": 1, "attempt": 1} | fields
    return Record(params=params or {}, outcomes=outcomes, **known)


def campaign_of(folder, records):
    campaign = Campaign(folder)
    for record in records:
        campaign.add(record)
    return campaign
