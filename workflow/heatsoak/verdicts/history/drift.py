"""How results vary between campaigns while nothing changes. It sees only numbers.

Each array of results has a row for each device and a column for each campaign. It holds
logarithms, and NaN where there is no result.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from heatsoak.verdicts.compare.significance import Array, Indices

FLEET = 8
"""From this many hosts on, what they share and how slowly they wander can be measured."""
_LEAST_DF = 10  # where the past gives fewer degrees of freedom, the assumed drift fills them up
_MEDIAN_SQUARE = 0.4549  # of a standard normal variable
_LONGEST_LAG = 26
TINY = 1e-12


class Wander(NamedTuple):
    """Drift is independent from one campaign to the next, apart from a share that persists."""

    share: float = 0.3
    """Of the variance between successive campaigns. The defaults hold for too few hosts."""
    memory: float = 0.8
    """How much of that part is left after one campaign."""

    def slower(self) -> "Wander":
        """What it may really be, if few hosts have shown it."""
        return Wander(min(1.0, 3 * self.share), max(0.9, self.memory))

    def variogram(self, lag: Array) -> Array:
        """The variance of a difference over `lag` campaigns, relative to that over one."""
        slow = (1 - self.memory**lag) / (1 - self.memory)
        return np.asarray((1 - self.share) * (lag > 0) + self.share * slow)


_WANDERS = [
    Wander(share, memory)
    for share in (0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.5, 0.7, 0.85, 1)
    for memory in (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
]


class Drift(NamedTuple):
    """What is known of a series' drift before its own past is used."""

    variance: float
    df: float
    """How many results of the series' own this knowledge is worth."""
    assumed: float
    """The variance to use while little is known."""
    wander: Wander = Wander()

    def given(self, squares: float, df: float) -> tuple[float, float]:
        """The variance and its degrees of freedom, with a series' own sum of squares."""
        from scipy import special

        # A device that is clearly noisier than the others is held against itself alone.
        noisy = df > 0 and special.chdtrc(df, squares / self.variance) < 1e-4
        borrowed = 0.0 if noisy else self.df
        filled = max(0.0, _LEAST_DF - df - borrowed)
        assumed = max(self.assumed, squares / df) if noisy else self.assumed
        total = df + borrowed + filled
        return max(TINY, (squares + borrowed * self.variance + filled * assumed) / total), total


def shared(results: Array, hosts_measured: Indices) -> Array:
    """Each campaign's level in common, by median polish. Zero throughout for too few hosts."""
    level, known = np.zeros(results.shape[1]), hosts_measured >= FLEET
    if known.sum() < 2:
        return level
    own = results[:, known]
    own = own[np.isfinite(own).any(axis=1)]
    common = np.zeros(known.sum())
    # Devices come and go, so their levels and the campaigns' depend on each other.
    for _ in range(3):
        common = _medians(own.T - _medians(own - common))
    level[known] = common
    return np.asarray(pd.Series(level).where(known).ffill().bfill(), np.float64)


def _medians(rows: Array) -> Array:
    """Of each row, without its NaN. On short rows, NumPy's own takes many times as long."""
    ordered, count, each = np.sort(rows), np.isfinite(rows).sum(axis=1), np.arange(len(rows))
    return np.asarray((ordered[each, (count - 1) // 2] + ordered[each, count // 2]) / 2)


def steps(results: Array) -> Array:
    """Each result less the device's result before it."""
    return np.asarray(results[:, 1:] - pd.DataFrame(results.T).ffill().to_numpy().T[:, :-1])


def learn(results: Array, hosts: int, assumed: float) -> Drift:
    """From the differences between successive results of like devices, without the large ones."""
    from scipy import special

    squares = steps(results) ** 2 / 2
    squares = squares[np.isfinite(squares).any(axis=1)]
    count = np.isfinite(squares).sum(axis=1)
    if len(squares) < 2 or count.sum() * hosts / len(results) < 4:
        return Drift(assumed, 0, assumed)
    usual = max(TINY, np.nanmedian(squares) / _MEDIAN_SQUARE)
    own_usual = np.fmax(np.where(count >= 5, _medians(squares) / _MEDIAN_SQUARE, 0), usual)
    small = squares <= 3.5**2 * own_usual[:, None]
    squares, small = squares[small.any(axis=1)], small[small.any(axis=1)]
    # Successive differences overlap, so each is worth two thirds of a result.
    own, df = squares.mean(axis=1, where=small), (2 * small.sum(axis=1) + 1) / 3
    # Results that are rounded may not differ at all.
    logs = np.log(np.fmax(own, own.mean() * 1e-4 + TINY))
    # The more the devices' variances differ beyond chance, the less each says about another.
    by_chance = special.polygamma(1, df / 2).mean()
    alike = max(_LEAST_DF, 2 / max(logs.var() - by_chance, by_chance / hosts))
    others = df.sum() * min(1, hosts / len(own)) - df.mean()
    calm = own <= usual * special.chdtri(df, 1e-4) / df
    variance = max(TINY, float(np.average(own[calm], weights=df[calm])) if calm.any() else usual)
    wander = _wander(results) if hosts >= FLEET else Wander()
    return Drift(variance, max(0.0, min(alike, others)), assumed, wander)


def _wander(results: Array) -> Wander:
    """The one that fits how differences grow with the time between two campaigns."""
    lags, medians, counts = [], [], []
    for lag in range(1, min(results.shape[1], _LONGEST_LAG + 1)):
        squares = (results[:, lag:] - results[:, :-lag]) ** 2
        if len(squares := squares[np.isfinite(squares)]) >= FLEET:
            lags.append(lag)
            medians.append(max(TINY, np.sort(squares)[len(squares) // 2]))
            counts.append(len(squares) / lag)
    if len(lags) < 2:
        return Wander()
    errors = np.log(np.array(medians) / _variograms()[:, lags])
    errors -= np.average(errors, axis=1, weights=counts, keepdims=True)
    return _WANDERS[int(np.argmin(errors**2 @ counts))]


@cache
def _variograms() -> Array:
    return np.array([each.variogram(np.arange(_LONGEST_LAG + 1.0)) for each in _WANDERS])
