"""What a host's network ports did during a run, and which of them carried its messages."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heatsoak.tables import display, telemetry
from heatsoak.tables.frames import Tables
from heatsoak.tables.pairs import Matrix

# With less payload than this, other traffic may outweigh it.
_LEAST_PAYLOAD = 2**24
# A port carried the messages if it sent this share of them. MPI may spread them over 8 ports.
_CARRIED, _CARRIED_BY_IP = 0.1, 0.4


class Port(NamedTuple):
    """NaN stands for what could not be read."""

    port: str = ""
    fabric: str = ""
    rdma: bool = False
    """If not, it is an IP interface, which counts only IP traffic."""
    rate: float = math.nan
    """The lowest during the run, in B/s. 0 if it was down."""
    sent: float = math.nan
    errors: float = math.nan
    flaps: float = math.nan
    """How often its link went down or was trained again."""


class HostPort(NamedTuple):
    used: Port = Port()
    """The port that carried a host's messages, if that is known. Several are added up."""
    bypassed: Port | None = None
    """If TCP carried them, the host's fastest RDMA port."""
    rails: int = 1
    """How many ports `used` stands for."""
    idle: frozenset[str] | None = None
    """Its RDMA ports that were up and carried none. None if too little was sent to tell."""

    @property
    def rate(self) -> float:
        """What the host's hardware offers."""
        return (self.bypassed and self.bypassed.rate) or self.used.rate


def of_run(readings: telemetry.Readings) -> Iterator[Port]:
    def known(device: str, quantity: str) -> np.ndarray:
        found = readings.get((device, quantity))
        return found.value[~np.isnan(found.value)] if found else np.array([math.nan])

    def rise(device: str, quantity: str) -> float:
        values = known(device, quantity)
        return telemetry.rise(values) if values.size > 1 else math.nan

    for (device, quantity), series in readings.items():
        if quantity in ("rdma_sent", "ip_sent"):
            yield Port(
                device.partition(":")[2],
                series.channel.source,
                quantity == "rdma_sent",
                float(known(device, "port_rate").min()),
                *(rise(device, each) for each in (quantity, "port_errors", "port_flaps")),
            )


def of_hosts(tables: Tables, matrix: Matrix) -> list[HostPort]:
    """For each host of a matrix, over the repeats."""
    found: dict[str, HostPort] = {}
    if len(tables.ports):
        runs = tables.runs[tables.runs["case"].isin(matrix.runs["case"])]
        payload = tables.pairs["sent_bytes"].groupby(tables.pairs["run"]).sum()
        rows = tables.ports.join(runs["host"], on="run", how="inner")
        rows["payload"] = rows["run"].map(payload)
        own = rows.groupby(["host", "port", "fabric", "rdma"], observed=True)
        totals = own[["sent", "errors", "flaps", "payload"]].sum(min_count=1)
        by_host: dict[str, tuple[float, list[Port]]] = {}
        totals = totals.assign(rate=own["rate"].min()).reset_index()
        for host, sent, *port in display.tuples(totals, ["host", "payload", *Port._fields]):
            by_host.setdefault(host, (sent, []))[1].append(Port(*port))
        found = {host: _choose(*each) for host, each in by_host.items()}
    return [found.get(host, HostPort()) for host in matrix.hosts]


def _choose(payload: float, ports: list[Port]) -> HostPort:
    rdma = sorted((x for x in ports if x.rdma), key=lambda x: np.nan_to_num(x.rate), reverse=True)
    if not payload >= _LEAST_PAYLOAD:
        return HostPort(rdma[0]) if len(rdma) == 1 else HostPort()
    by_ip = any(not x.rdma and x.sent >= _CARRIED_BY_IP * payload for x in ports)
    carried = [x for x in ports if x.rdma != by_ip and x.sent >= _CARRIED * payload]
    idle = frozenset(x.port for x in rdma if x.rate > 0 and x.sent < _CARRIED * payload)
    if carried and not by_ip:
        names, fabrics, _, *numbers = zip(*carried, strict=True)
        used = Port("+".join(names), fabrics[0], True, *map(sum, numbers))
        return HostPort(used, None, len(carried), idle)
    # A bond or a VLAN counts the same bytes as the port under it, and has no rate.
    used = max(carried, key=lambda x: (x.rate > 0, x.sent), default=Port())
    return HostPort(used, rdma[0] if by_ip and rdma else None, 1, idle)


def in_bits(rate: float) -> str:
    """As ports are sold."""
    return f"{rate * 8 / 1e9:.3g} Gb/s"
