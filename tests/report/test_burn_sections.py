"""What the report says of burns, pulses and shared runs whose numbers are known."""

import numpy as np
import pytest
from support.synthetic import simple, trace

from heatsoak.report import style, timeline
from heatsoak.report.sections import burn, pulse, together
from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Figure, Outcome, Phase
from heatsoak.store.traces import Channel
from heatsoak.tables.gather import gather

T = np.arange(0.02, 5, 0.02)
POWER = Channel("GPU-0", "power", "W", part="gpu", period_s=0.02, update_s=0.02)


def described(module, folder, outcomes, readings=None, **fields):
    sensed = {"trace": trace(T, readings)} if readings else {}
    record = simple(outcomes=outcomes, facts={"GPU-0": {"power_limit": 700}}, **sensed, **fields)
    Campaign(folder).add(record)
    section = module.describe(next(gather(Campaign(folder)).experiments()))
    for plot in section.plots:
        (folder / f"{plot.name}.png").write_bytes(style.render(plot.figure))
    return section


def on_gpu(figures, **fields):
    found = [Figure(*figure) for figure in figures]
    return Outcome("gpu", "GPU-0", figures=found, window=Phase("measure", 1, 4), **fields)


def test_a_burn_that_fades_is_a_finding_with_its_cause(tmp_path):
    figures = [("flops", 6e14, "FLOP/s", "higher"), ("sustained", 0.9, "1")]
    masks = np.where(T > 3.25, 0x24, 0x4)
    readings = {POWER: 0 * T + 686, Channel("GPU-0", "throttle_reasons", ""): masks}
    outcome = on_gpu(figures, columns={"dtype": "fp16"})
    section = described(burn, tmp_path, [outcome], readings, workload="burn")
    (row,) = section.files["burns"].itertuples()
    assert (row.share_of_limit, row.power_cap, row.power_brake) == pytest.approx((0.98, 1, 0))
    assert row.thermal_slowdown == pytest.approx(0.25, abs=0.01)
    assert "The burn drew 98.0% of the power limit." in section.sentences
    assert "ended below 95%" in section.findings[0]


@pytest.mark.parametrize("phase_s", [0.1, 0.001])
def test_pulse_power_is_given_only_for_a_wave_that_the_sensor_can_follow(phase_s, tmp_path):
    count = round(3 / phase_s)
    outcome = on_gpu(
        [("flops", 4e14, "FLOP/s", "higher"), ("edge_error", 2e-6, "s")],
        details={"edges": count, "first_edge_monotonic_s": 1.01},
        series={
            "scheduled_edges": [n * phase_s for n in range(count)],
            "edge_levels": [1.0, 0.0] * (count // 2),
        },
    )
    covered = T[:, None] - np.linspace(0, 0.02, 200, endpoint=False) - 1.01 - 1e-6
    watts = np.where((covered > 0) & (covered % (2 * phase_s) < phase_s), 679, 120).mean(axis=1)
    params = {"up": phase_s, "down": phase_s, "level": "idle", "dropouts": False}
    section = described(pulse, tmp_path, [outcome], {POWER: watts}, workload="pulse", params=params)
    (row,) = section.files["pulses"].itertuples()
    expected = (0.97, 120) if phase_s == 0.1 else (np.nan, np.nan)
    assert (row.share_of_limit, row.down_power) == pytest.approx(expected, nan_ok=True)
    assert any("too fast for the sensor" in x for x in section.sentences) == (phase_s < 0.1)
    assert len(section.plots) == 1


def test_a_dropout_is_no_part_of_the_down_phases_power(tmp_path):
    series = {"scheduled_edges": [0, 1, 2], "edge_levels": [1, 0.25, 0]}
    details = {"edges": 3, "first_edge_monotonic_s": 1.01}
    outcome = on_gpu([("edge_error", 2e-6, "s")], details=details, series=series)
    watts = np.select([T < 2.01, T < 3.01], [700, 400], 100)
    params = {"up": 1, "down": 2, "level": "medium", "dropouts": True}
    section = described(pulse, tmp_path, [outcome], {POWER: watts}, workload="pulse", params=params)
    (row,) = section.files["pulses"].itertuples()
    assert (row.level, row.up_power, row.down_power) == ("medium", 700, 400)


def test_without_a_sensor_a_pulse_shows_its_schedule_and_how_it_was_kept(tmp_path):
    series = {"scheduled_edges": [0, 1], "achieved_edges": [0.25, 1.5], "edge_levels": [1, 0.25]}
    details = {"edges": 2, "first_edge_monotonic_s": 1}
    outcome = on_gpu([("edge_error", 0.5, "s")], details=details, series=series)
    params = {"up": 1, "down": 2, "level": "medium", "dropouts": False}
    (plot,) = described(pulse, tmp_path, [outcome], workload="pulse", params=params).plots
    assert plot.figure.axes[0].lines[0].get_xydata().tolist() == [[0, 0.25], [1, 0.5]]
    (ax,) = timeline.draw(simple(outcomes=[outcome])).axes
    assert ax.lines[0].get_xydata().tolist() == [[1, 100], [2, 100], [2, 25], [4, 25]]


def test_combinations_that_differ_in_any_members_duration_stay_apart(tmp_path):
    def member(name, duration, slowdown):
        figures = [("flops", 1, "FLOP/s", "higher"), ("solo_flops", slowdown, "FLOP/s", "higher")]
        columns = {"member": name, "duration": duration}
        return on_gpu([*figures, ("slowdown", slowdown, "1", "lower")], columns=columns)

    for duration in (2, 3):
        outcomes = [member("a", 1, 1.5), member("b", duration, duration)]
        fields = {"workload": "together", "params": {"together": "a + b"}, "point": f"p{duration}"}
        section = described(together, tmp_path, outcomes, **fields)
    assert section.plots[0].figure.axes[0].images[0].get_array().tolist() == [[1.5, 2], [1.5, 3]]
    assert section.tables[0].rows["together"].iloc[0] == "a + b, duration 1 s/3 s"


def test_slowdowns_are_tabled_worst_first_beside_both_rates(tmp_path):
    def member(name, metric, unit, alone, shared):
        figures = [(metric, shared, unit, "higher"), (f"solo_{metric}", alone, unit, "higher")]
        return on_gpu(
            [*figures, ("slowdown", alone / shared, "1", "lower")], columns={"member": name}
        )

    outcomes = [
        member("gemm", "flops", "FLOP/s", 5e13, 4e13),
        member("$link", "bandwidth", "B/s", 3e11, 2e11),
    ]
    params = {"together": "gemm size=8192 + $link"}
    section = described(together, tmp_path, outcomes, workload="together", params=params)
    assert section.tables[0].rows[["member", "alone", "shared", "slowdown"]].values.tolist() == [
        ["$link", 300e9, 200e9, 1.5],
        ["gemm", 50e12, 40e12, 1.25],
    ]
    assert section.plots[0].figure.axes[0].images[0].get_array().tolist() == [[1.25, 1.5]]
