"""InfiniBand, Slingshot and Ethernet ports: their rate, the bytes they sent, and their errors."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from heatsoak.sampling.sensors.base import SLOW_S, NoReading, Sensor, single, text
from heatsoak.sampling.sensors.quantities import channel

_ERRORS_S = 10.0
# Each with its width in bits. These counters stop at their highest value.
_INFINIBAND_ERRORS = {"symbol_error": 16, "port_rcv_errors": 16, "local_link_integrity_errors": 4}
_INFINIBAND_FLAPS = {"link_downed": 8, "link_error_recovery": 8}
_EIGHT_IN_TEN_BITS = ("X)", "SDR)", "DDR)", "QDR)")
# Corrected codewords are normal, and timeouts come from congestion too.
_SLINGSHOT_ERRORS = ("hni_pcs_uncorrected_cw", "hni_llr_tx_replay_event", "hni_llr_rx_replay_event")
# Their `speed` is a setting of the hypervisor.
_VIRTUAL_DRIVERS = {"virtio_net", "vmxnet3", "hv_netvsc", "vif", "ena", "gve"}


def find(root: Path) -> Iterator[Sensor]:
    yield from map(_infiniband, sorted(root.glob("sys/class/infiniband/*/ports/*/counters")))
    yield from map(_slingshot, sorted(root.glob("sys/class/cxi/*/device/telemetry")))
    for statistics in sorted(root.glob("sys/class/net/*/statistics")):
        if text(statistics.parent / "operstate") == "up":
            yield _interface(statistics.parent)


def _sensor(name: str, source: str, **reads: Callable[[], float]) -> Sensor:
    probes = [
        single(
            channel(f"port:{name}", quantity, source),
            read,
            period_s=_ERRORS_S if quantity in ("port_errors", "port_flaps") else SLOW_S,
        )
        for quantity, read in reads.items()
    ]
    return Sensor(probes, names=frozenset())


def _infiniband(counters: Path) -> Sensor:
    port = counters.parent
    native = text(port / "link_layer") == "InfiniBand"

    def rate() -> float:
        if not text(port / "state").endswith("ACTIVE"):
            return 0.0
        stated = (port / "rate").read_text().strip()  # such as '40 Gb/sec (4X QDR)'
        data_share = 0.8 if native and stated.endswith(_EIGHT_IN_TEN_BITS) else 1
        return float(stated.split()[0]) * 1e9 / 8 * data_share

    return _sensor(
        f"{port.parents[1].name}/{port.name}",
        "InfiniBand" if native else "RoCE",
        port_rate=rate,
        rdma_sent=lambda: 4 * _count(counters / "port_xmit_data", 32),  # it counts 4-byte words
        port_errors=partial(_total, counters, _INFINIBAND_ERRORS),
        port_flaps=partial(_total, counters, _INFINIBAND_FLAPS),
    )


def _slingshot(telemetry: Path) -> Sensor:
    # Only the card's network interface gives the rate in the same way for each generation.
    interface = next(telemetry.parent.glob("net/*"), telemetry.parent / "net")
    return _sensor(
        telemetry.parents[1].name,
        "Slingshot",
        port_rate=partial(_speed, interface),
        rdma_sent=partial(_count, telemetry / "hni_sts_tx_ok_octets"),
        port_errors=partial(_total, telemetry, dict.fromkeys(_SLINGSHOT_ERRORS, 64)),
        port_flaps=partial(_count, interface / "carrier_down_count"),
    )


def _interface(folder: Path) -> Sensor:
    """Its counters hold IP traffic alone, since RDMA bypasses them."""
    device = folder / "device"
    physical = device.exists() and (device / "driver").resolve().name not in _VIRTUAL_DRIVERS

    def rate() -> float:
        if not physical:
            raise NoReading("unsupported: a virtual interface does not know its rate")
        return _speed(folder)

    return _sensor(
        folder.name,
        "IP",
        port_rate=rate,
        ip_sent=partial(_count, folder / "statistics/tx_bytes"),
        port_errors=partial(_total, folder / "statistics", {"rx_errors": 64, "tx_errors": 64}),
        port_flaps=partial(_count, folder / "carrier_down_count"),
    )


def _speed(interface: Path) -> float:
    if (interface / "operstate").read_text().strip() != "up":
        return 0.0
    if (megabits := int((interface / "speed").read_text())) <= 0:
        raise NoReading("unsupported: its driver gives no rate")
    return megabits * 1e6 / 8


def _total(folder: Path, bits: Mapping[str, int]) -> int:
    return sum(_count(folder / name, width) for name, width in bits.items())


def _count(path: Path, bits: int = 64) -> int:
    stated = path.read_text().strip().partition("@")[0]  # Slingshot adds the time
    if not stated.isdecimal():
        raise NoReading(f"unsupported: {path.name} is '{stated}'")
    if int(stated) == 2**bits - 1:
        raise NoReading(f"failed: {path.name} has stopped at its highest value; reset it")
    return int(stated)
