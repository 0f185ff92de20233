import pytest
from support.lone_gpu import BUS, copy, product, triad
from support.synthetic import campaign_of, simple

from heatsoak.tables import gpu_models
from heatsoak.tables.gather import gather


def figure(folder, record, metric="share_of_peak"):
    return gather(campaign_of(folder, [record])).measurements.set_index("metric").loc[metric]


@pytest.mark.parametrize(
    ("record", "metric", "share"),
    [
        (product(), "share_of_peak", 0.98 * 1600 / 1980),
        (product(), "share_per_clock", 0.98),
        (product(0.5, size=1000, dtype="fp8", per_clock=132 * 8192), "share_per_clock", 0.5),
        (product(model="Tesla V100-SXM2", cores=5120, per_clock=80 * 64), "share_per_clock", 0.98),
        (triad(), "share_of_peak", 0.92),
        (copy(50e9), "share_of_peak", 50 / 63),
        (copy(0.43 * BUS, src="gpu", dst="same"), "share_of_peak", 0.86),
    ],
)
def test_shares(tmp_path, record, metric, share):
    found = figure(tmp_path, record, metric)
    assert (found["value"], found["judged"]) == (pytest.approx(share), False)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (simple(), "a CPU's peak is not known"),
        (product(model="NVIDIA B200"), "the peak of the NVIDIA B200 is not known"),
        (product(model="Tesla V100", dtype="bf16"), "its peak in bf16 is not known"),
        (product(parent="GPU-whole"), "MIG slice"),
        (triad(vgpu=True), "virtual GPU"),
        (triad(memory_bus_width=None), "does not report memory_bus_width"),
        (triad(0.8, size=10**6), "the data may have come from a cache"),
        (triad(1.2), "the data may have come from a cache"),
    ],
)
def test_a_share_that_is_not_certain_is_null_with_a_reason(tmp_path, record, reason):
    found = figure(tmp_path, record)
    assert found.isna()["value"]
    assert reason in found["note"]


@pytest.mark.parametrize("name", ["NVIDIA H20", "NVIDIA H800", "RTX A3000", "NVIDIA RTX A1000"])
def test_a_similar_name_gives_no_peak(name):
    assert gpu_models.find(name) is None


@pytest.mark.parametrize("name", ["NVIDIA H100 PCIe", "NVIDIA H200 NVL", "NVIDIA GH200 480GB"])
def test_what_was_measured_on_one_board_is_not_asked_of_another(name):
    assert not gpu_models.find(name).measured
