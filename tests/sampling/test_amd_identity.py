"""Which AMD GPU a sample belongs to, and whose power it is."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import yaml
from fakes.hip import MI250X, MI300A, MI300X
from fakes.smi import busy_answers, kernel_files, pci_address
from support.known import gauge, record_of, trace_of
from support.synthetic import campaign_of, simple

from heatsoak.compat import hws
from heatsoak.devices import gpus
from heatsoak.devices.hip import smi
from heatsoak.devices.interface import LinkState
from heatsoak.sampling.sensors import amd, cpu
from heatsoak.sampling.sensors.quantities import CATEGORIES
from heatsoak.store import records
from heatsoak.store.facts import DECLARED
from heatsoak.store.outcomes import Batches, Outcome, Phase
from heatsoak.store.traces import Channel
from heatsoak.tables import energy, host_settings
from heatsoak.tables.gather import gather


@pytest.fixture
def sensors(hip, tree):
    def find(model=MI300X, **answers):
        vars(hip).update(model, gpus=4, smi_answers=busy_answers(model["chip"]) | answers)
        return list(amd.find(tree(kernel_files(4))))

    return find


def numbered(found):
    return {x: uuid for each in found for uuid in each.facts for x in each.names if ":" in x}


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"ROCR_VISIBLE_DEVICES": "3,0"},
        {"HIP_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "1"},
        {"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "1"},
        {"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "2,0"},
        {"ROCR_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1,2", "SLURM_JOB_ID": "7"},
    ],
)
def test_a_number_names_the_same_gpu_for_loads_and_samples(sensors, monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    found = sensors()
    loaded = {f"gpu:{gpu.ordinal}": gpu.uuid for gpu in gpus.visible()}
    assert numbered(found) == loaded
    assert {uuid for x in found if not x.hidden for uuid in x.facts} == set(loaded.values())


@pytest.mark.parametrize(
    ("mask", "numbers"), [("", []), ("2,9,1", [2]), ("GPU-00000000000000A3,0", [3, 0])]
)
def test_a_mask_is_read_as_the_runtime_reads_it(sensors, monkeypatch, mask, numbers):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", mask)
    assert numbered(sensors()) == {f"gpu:{n}": f"amd-{x}" for n, x in enumerate(numbers)}


def test_a_second_die_alone_has_its_cards_power_and_no_die_has_any(sensors, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3")
    probes = [probe for x in sensors(MI250X) if not x.hidden for probe in x.probes]
    drawn = ("power", "power_average", "energy")
    assert {x.device_id for p in probes for x in p.channels if x.quantity in drawn} == {
        "card:amd-2"
    }


def test_a_partition_has_one_id_whichever_others_the_job_sees(sensors, hip):
    addresses = {"get_gpu_device_bdf": lambda n: f"0000:c1:00.{n}", "get_gpu_device_uuid": "x"}
    sensors(**addresses)
    assert [each.uuid for each in smi.devices()] == ["x-3", "x-2", "x-1", "x"]
    hip.gpus = 2
    assert [each.uuid for each in smi.devices()] == ["x-1", "x"]


def test_loads_and_samples_both_do_without_an_old_amdsmi(sensors, tree):
    tree({f"sys/bus/pci/drivers/amdgpu/{pci_address(n)}/device": "" for n in range(4)})
    found = sensors(get_lib_version={"year": 23, "major": 4})
    assert [x.probes[0].channels[0].device_id for x in found] == [x.uuid for x in gpus.visible()]


def test_each_fact_has_its_declared_type(sensors):
    found = [*sensors(), *cpu.find(Path("/"))]
    for name, value in (x for each in found for own in each.facts.values() for x in own.items()):
        (declared,) = get_args(DECLARED[name].__orig_class__)
        assert value is None or isinstance(value, int | float if declared is float else declared)


def loaded(found, *devices):
    """A record of 10 s in which each power sensor read 500 W."""
    channels = [x for each in found for probe in each.probes for x in probe.channels]
    t = np.arange(-1, 12, 0.02)
    meters = [
        gauge(x.device_id, np.full(len(t), 500.0), t, part=x.part)
        for x in channels
        if x.quantity == "power"
    ]
    record = record_of(trace_of(*meters), (1, 11))
    record.facts = {uuid: facts for each in found for uuid, facts in each.facts.items()}
    work = {"window": Phase("measure", 1, 11), "work": {"flops": 1e6}}
    batches = [Batches("measure", [11], [1], [10])]
    record.outcomes = [Outcome("gpu", x, batches=batches, **work) for x in devices]
    return record


@pytest.mark.parametrize(
    ("model", "total_w", "own_w", "words"),
    [
        (MI250X, 1000, None, "shares one power sensor"),
        (MI300A, 2000, 500, "CPU, GPU and memory"),
        (MI300X, 2000, 500, "the whole GPU"),
    ],
)
def test_each_sensor_counts_once_and_a_figure_says_what_it_covers(
    sensors, model, total_w, own_w, words
):
    record = loaded(sensors(model), "amd-0", "amd-1")
    (total,) = (x for x in energy.energy(record) if x.domain == "total")
    assert total.power == pytest.approx(total_w)
    for outcome in record.outcomes:
        power, *_, per_joule = energy.figures(record, outcome)
        assert (power.value, per_joule.value) == pytest.approx((own_w, own_w and 200))
        assert words in power.note


def test_an_mi300a_has_no_work_per_joule_while_its_cpu_is_loaded(sensors):
    record = loaded(sensors(MI300A), "amd-0", "cpu")
    per_joule = energy.figures(record, record.outcomes[0])[-1]
    assert (per_joule.value, "CPU was loaded" in per_joule.note) == (None, True)


@pytest.mark.parametrize(
    ("model", "highest", "link", "rate"),
    [
        (MI250X, 200000, "xGMI x4", 200e9),
        (MI300X, 50000, "xGMI x1", 64e9),
        (MI250X, 0, "xGMI", None),
    ],
)
def test_xgmi_has_a_rate_where_the_link_is_direct(sensors, model, highest, link, rate):
    rates = {"min_bandwidth": 50000, "max_bandwidth": highest}
    sensors(model, get_minmax_bandwidth_between_processors=rates)
    assert smi.link([pci_address(0), pci_address(1)], True) == LinkState(link, rate)


def test_a_gpus_pcie_errors_are_read(sensors, tree):
    uuid, facts = next(each for sensor in sensors() for each in sensor.facts.items())
    folder = f"sys/bus/pci/devices/{facts['pci_address']}"
    counts = {"correctable": 7, "nonfatal": 0, "fatal": 1}
    tree({f"{folder}/aer_dev_{kind}": f"TOTAL {count}" for kind, count in counts.items()})
    probes = [probe for sensor in sensors() for probe in sensor.probes]
    (own,) = [x for x in probes if x.channels[0].source == "PCIe AER"]
    assert (own.channels[0].device_id, own.read()) == (uuid, [7, 0, 1])


def test_firmware_is_a_setting_and_what_names_a_gpu_is_none(sensors, tmp_path):
    def vbios(handle):
        return {"part_number": f"113-M3000100-10{1 if handle else 2}", "version": "N/A"}

    found = sensors(
        get_gpu_vbios_info=vbios, get_gpu_board_info=lambda x: {"product_serial": f"69{x}"}
    )
    record = loaded(found, "amd-0")
    assert record.facts["amd-3"]["serial"] == "693"
    devices = gather(campaign_of(tmp_path, [simple(facts=record.facts)])).devices
    settings = host_settings.overview(devices)
    varied = settings[settings.duplicated(["device", "fact"], keep=False)]
    assert set(varied["value"]) == {"113-M3000100-101", "113-M3000100-102"}


@pytest.mark.parametrize(
    ("model", "name"),
    [(MI250X, "system_power_usage"), (MI300A, "system_power_usage"), (MI300X, "power_usage")],
)
def test_hws_gets_each_gpus_power_and_its_slowest_link_in_its_own_unit(sensors, model, name):
    slowest = {"lanes": [1], "transfer_rate": {"frequency": [2_500_000_000]}}
    record = loaded(sensors(model, get_gpu_pci_bandwidth=slowest))
    load = Channel("amd-1", "utilization", "%"), np.arange(3.0), np.ones(3)
    power = [gauge(x.device_id, 500.0, np.arange(3.0)) for x in record.trace.channels]
    record.trace, record.started = trace_of(load, *power), records.now()
    documents = {x["device_id"]: x for x in yaml.safe_load_all(hws.as_yaml(record, [], CATEGORIES))}
    gpu = documents["amd-1"]
    assert gpu["memory"]["pcie_link_transfer_rate_min"] == {"unit": "MT/s", "values": 2500}
    powers = {key: x["values"] for key, x in gpu["power"].items() if key.endswith("usage")}
    assert powers == {name: [500] * 3}
