"""Campaigns of made-up results between hosts."""

from dataclasses import dataclass, field

import numpy as np
from support.synthetic import START, campaign_of, trace

from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.store.outcomes import Outcome, Pair, Phase
from heatsoak.store.records import Record
from heatsoak.store.traces import Channel
from heatsoak.store.work import Work

DECLARATION = Declaration(
    {"bandwidth": Metric("B/s"), "latency": Metric("s", "lower")},
    {"size": Axis("B")},
)
RATE, PAYLOAD = 25e9, 2**26
DEAD, WRONG, UNTRIED, UNPLANNED = -1, -2, -3, -4
_STATUS = {DEAD: "dead", WRONG: "wrong_payload", UNTRIED: "not_measured"}


def name(place):
    return f"n{place + 1}"


def even(count, noise=0.01, seed=0, level=0.96 * RATE):
    return level * (1 + noise * np.random.default_rng(seed).standard_normal((count, count)))


def fat_tree(count, leaf=16, pod=256, noise=0.02, seed=0):
    """Latencies over one, three and five switches."""
    place = np.arange(count)
    hops = sum((place[:, None] // size != place // size).astype(int) for size in (leaf, pod))
    return (1 + 0.4 * hops) * even(count, noise, seed, 1e-6)


def sampled(values, rounds, seed=0):
    """Only the pairs of some random rounds."""
    random, kept = np.random.default_rng(seed), np.zeros(values.shape, bool)
    for _ in range(rounds):
        one, other = random.permutation(len(values)).reshape(2, -1)
        kept[one, other] = kept[other, one] = True
    return np.where(kept, values, UNPLANNED)


@dataclass
class Fabric:
    values: np.ndarray
    """By sender and receiver. A negative one is a status."""
    metric: str = "bandwidth"
    alone: np.ndarray | None = None
    """What a retest gives, if not the same. Each sender retests up to three slow pairs."""
    ports: dict | None = None
    """By place, how its readings differ from a sound InfiniBand port's. None reads no port."""
    down: tuple = ()
    repeat: int = 1
    attempt: int = 1
    details: dict = field(default_factory=dict)

    def records(self):
        params = {"size": 2**22 if self.metric == "bandwidth" else 8}
        speeds = self.values if self.metric == "bandwidth" else 1 / self.values
        speeds = np.where(self.values > 0, speeds, np.nan)
        np.fill_diagonal(speeds, np.nan)
        limit = 0.9 * np.quantile(speeds[speeds > 0], 0.75) if (speeds > 0).any() else 0
        retested = self.values if self.alone is None else self.alone
        for place, row in enumerate(self.values.tolist()):
            pairs = [self._pair(*x) for x in enumerate(row) if x[0] != place and x[1] != UNPLANNED]
            slow = [x for x in np.argsort(speeds[place])[:3] if speeds[place, x] < limit]
            pairs += [self._pair(x, retested[place, x])._replace(alone=True) for x in slow]
            outcome = Outcome("", pairs=pairs, window=Phase("measure", 0, 2), details=self.details)
            if place in self.down:
                outcome = Outcome("", status="not_measured", reason="its node went down")
            point = f"{self.metric}-{name(place)}"
            record = Record(
                *("pairs", point, "network", params, self.repeat, self.attempt, name(place)),
                outcomes=[outcome],
                started=START,
                ended=START,
                declaration=DECLARATION,
                work=Work("network", params),
            )
            if self.ports is not None:
                record.trace = _ports(PAYLOAD * len(pairs), **self.ports.get(place, {}))
            yield record

    def _pair(self, peer, value):
        if value < 0:
            return Pair(name(peer), _STATUS[value], reason="no answer in 10 s" * (value == DEAD))
        return Pair(name(peer), sent_bytes=PAYLOAD, **{self.metric: float(value)})

    def write(self, folder):
        return campaign_of(folder, self.records())


def _ports(payload, rate=RATE, errors=0, tcp=False, flaps=0, second=None):
    """`second` is the share of the payload that a second port carried, if there is one."""
    readings = {
        ("mlx5_0/1", "InfiniBand", "port_rate"): [rate, rate],
        ("mlx5_0/1", "InfiniBand", "rdma_sent"): [5, 5 + payload * (not tcp) * (1 - (second or 0))],
        ("mlx5_0/1", "InfiniBand", "port_flaps"): [1, 1 + flaps],
        ("mlx5_0/1", "InfiniBand", "port_errors"): [7, 7 + errors],
        ("eth0", "IP", "port_rate"): [125e6, 125e6],
        ("eth0", "IP", "ip_sent"): [0, 9000 + payload * tcp],
    }
    if second is not None:
        readings["mlx5_1/1", "InfiniBand", "port_rate"] = [RATE, RATE]
        readings["mlx5_1/1", "InfiniBand", "rdma_sent"] = [0, payload * second]
    channels = {
        Channel(f"port:{port}", quantity, "", source=source): values
        for (port, source, quantity), values in readings.items()
    }
    return trace([0, 2], channels)
