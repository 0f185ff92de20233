"""Network ports, on made-up sysfs trees."""

import time

import pytest
from support.synthetic import simple

from heatsoak.sampling.recorder import Recorder
from heatsoak.sampling.sensors import survey
from heatsoak.sampling.sensors.quantities import CATEGORIES
from heatsoak.tables import ports, samples

IB, CXI, NET = "infiniband/mlx5_0/ports/1", "cxi/cxi0/device", "net/eth0"
ERRORS = ["symbol_error", "port_rcv_errors", "local_link_integrity_errors", "link_downed"]
FILES = {
    f"{IB}/state": "4: ACTIVE",
    f"{IB}/rate": "200 Gb/sec (4X HDR)",
    f"{IB}/link_layer": "InfiniBand",
    f"{IB}/counters/port_xmit_data": 1000,
    **{f"{IB}/counters/{name}": 1 for name in (*ERRORS, "link_error_recovery")},
    f"{CXI}/net/hsn0/operstate": "up",
    f"{CXI}/net/hsn0/speed": 200000,
    f"{CXI}/net/hsn0/carrier_down_count": 1,
    f"{CXI}/telemetry/hni_sts_tx_ok_octets": "500@1675489372.701036980",
    f"{CXI}/telemetry/hni_pcs_uncorrected_cw": "90049@1675489372.701036980",
    f"{CXI}/telemetry/hni_llr_tx_replay_event": "1@1675489372.701036980",
    f"{CXI}/telemetry/hni_llr_rx_replay_event": "0@1675489372.701036980",
    **{
        f"net/{name}/{file}": value
        for name in ("eth0", "veth0")
        for file, value in {
            "operstate": "up",
            "speed": 10000,
            "carrier_down_count": 0,
            **{f"statistics/{each}": 0 for each in ("tx_bytes", "rx_errors", "tx_errors")},
        }.items()
    },
    f"{NET}/device/vendor": "0x8086",
}


def write(root, files):
    for name, value in files.items():
        (path := root / "sys/class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")


def test_a_run_gets_each_ports_rate_bytes_and_errors(tmp_path):
    write(tmp_path, FILES)
    with Recorder(0.1, categories=CATEGORIES, root=tmp_path) as recorder:
        start = time.monotonic()
        changes = {
            f"{IB}/counters/port_xmit_data": 1250,
            f"{IB}/counters/symbol_error": 4,
            f"{IB}/counters/link_downed": 2,
            f"{CXI}/telemetry/hni_sts_tx_ok_octets": "570@1675489373.000000000",
            f"{NET}/statistics/tx_bytes": 9,
        }
        write(tmp_path, changes)
        record = simple(trace=recorder.cut(start, time.monotonic()))
    found = {each.port: each[1:] for each in ports.of_run(samples.series(record))}
    assert found == {
        "mlx5_0/1": ("InfiniBand", True, 25e9, 1000, 3, 1),
        "cxi0": ("Slingshot", True, 25e9, 70, 0, 0),
        "eth0": ("IP", False, 1.25e9, 9, 0, 0),
        "veth0": ("IP", False, pytest.approx(float("nan"), nan_ok=True), 0, 0, 0),
    }


def test_no_port_is_read_by_default(tmp_path):
    write(tmp_path, FILES)
    with Recorder(0.1, root=tmp_path) as recorder:
        assert "ports" not in {each.sensor for each in recorder.blank(0).channels}


@pytest.mark.parametrize(
    ("changes", "quantity", "expected"),
    [
        ({"rate": "40 Gb/sec (4X QDR)"}, "port_rate", 4e9),
        ({"rate": "40 Gb/sec (4X QDR)", "link_layer": "Ethernet"}, "port_rate", 5e9),
        ({"state": "1: DOWN"}, "port_rate", 0),
        ({"counters/symbol_error": 65535}, "port_errors", "stopped at its highest value"),
        ({"counters/port_xmit_data": "N/A (no PMA)"}, "rdma_sent", "unsupported"),
    ],
)
def test_infiniband_files_are_read_as_the_kernel_means_them(tmp_path, changes, quantity, expected):
    write(tmp_path, FILES | {f"{IB}/{name}": value for name, value in changes.items()})
    (kind,) = (each for each in survey(tmp_path) if each.name == "ports")
    (probe,) = (x for x in kind.sensors[0].probes if x.channels[0].quantity == quantity)
    if isinstance(expected, str):
        assert expected in probe.channels[0].reason
    else:
        assert probe.read() == (expected,)
