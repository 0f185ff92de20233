import numpy as np
import pytest

from heatsoak.store import intervals


@pytest.mark.parametrize("repeats", [2, 3, 5])
def test_few_repeats_cover_the_median_95_percent_of_the_time(repeats):
    values = np.random.default_rng(0).lognormal(3, 0.05, (20_000, repeats))
    low, high, _ = intervals.median_interval(values)
    assert ((low <= np.e**3) & (np.e**3 <= high)).mean() == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("repeats", [6, 9, 30])
def test_many_repeats_cover_the_median_of_any_distribution(repeats):
    values = np.random.default_rng(0).standard_cauchy((20_000, repeats))
    low, high, _ = intervals.median_interval(values)
    assert 0.95 <= ((low <= 0) & (high >= 0)).mean() < 0.98


def test_figures_that_may_be_negative_get_a_plain_interval():
    low, high, _ = intervals.median_interval(np.array([[-1.0, 0.0, 1.0]]))
    assert (low[0], high[0]) == pytest.approx((-2.4841, 2.4841), abs=1e-4)
