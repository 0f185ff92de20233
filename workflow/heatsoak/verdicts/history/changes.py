"""Whether and when a series changed by more than its drift. It sees only numbers.

A series is fitted with steps, slopes and single outliers, by generalised least squares. Only
those that drift cannot explain are kept.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from heatsoak.verdicts.compare.significance import (
    DRIFT,
    FALSE_DEVICES,
    LEAST_UNPAIRED_LOSS,
    Array,
    Indices,
    Verdict,
)
from heatsoak.verdicts.history import drift as drifts
from heatsoak.verdicts.history.drift import Drift, Wander

LASTING = 3
"""A level that held for this many campaigns is one that the device should keep."""
# The chance that drift alone passes one test, times the number of series. With these, a steady
# fleet that is checked every week raises a false alarm in under 5% of years.
_ANY_DATE = 1e-3  # shared among the dates at which a change may have begun
_JUST_LASTED = 4e-4  # for a step that has lasted for just LASTING campaigns, to find it soon
_GAIN_RARER = 10  # to miss a gain costs little
_SUSPECT = 0.05  # a change this large is never called the same
_FEW_DF = 4  # with fewer, nor is any change beyond the minimum effect
_GROSS = -np.log1p(-LEAST_UNPAIRED_LOSS)
_FALL = 5  # a loss of this many times a large rise is no drift
_MOST_SHAPES = 8
_PRICE = 16  # in squared standard errors: about what makes a shape significant
_SHARED_WANDER = Wander(0.05)  # little, since a lasting shift of a whole fleet is worth knowing
_WANDER_KNOWN = 64  # hosts


class Like(NamedTuple):
    """One metric of one point, on the devices of one model."""

    results: Array
    """Logarithms, with a row for each device and a column for each campaign. NaN if missing."""
    host: Indices
    higher: bool = True
    """Whether more is better."""
    noise: float = 0.0
    """The variance of a result that its repeats show."""
    rounding: float = 0.0
    """The step to which results are rounded, as a share of them. It adds to the minimum effect."""


class Course(NamedTuple):
    """One device's series."""

    verdict: Verdict
    before: float
    after: float
    since: int | None
    """The first campaign of the change. After `same`, of a loss that has ended, if any."""
    gradual: bool
    level: Array
    """The fitted logarithm in each campaign with a result, and NaN in the others."""
    drift: float
    """The standard deviation of its own drift, enlarged where few campaigns show it."""
    shared_drift: float
    """That of the drift that the whole fleet has in common."""


class _Fit(NamedTuple):
    campaigns: Indices
    """Those with a result."""
    whiten: Array
    """It makes the drift independent and removes the mean."""
    shapes: list[int]
    """Columns of `_shapes`."""
    variance: float
    df: float
    """How many results show its drift, those of like devices included."""
    cost: float
    """Twice its negative log-likelihood, and a price for each shape."""


def find(groups: Sequence[Like], min_effect: float, drift: float = DRIFT) -> list["Courses"]:
    """For each group, each device's course. Each device must have a result."""
    series = sum(len(like.results) for like in groups)
    return [Courses(like, min_effect, drift, series, len(groups)) for like in groups]


class Courses:
    """What like devices show together. A device's course is fitted when it is asked for."""

    def __init__(
        self, like: Like, min_effect: float, assumed: float, series: int, groups: int
    ) -> None:
        min_effect += like.rounding
        self._higher, self._min_effect, self._series = like.higher, min_effect, series
        self._gains = gains = like.results * (1 if like.higher else -1)
        count = gains.shape[1]
        hosts = np.array(
            [np.count_nonzero(np.bincount(like.host, x)) for x in np.isfinite(gains).T]
        )
        self._hosts, shared = int(hosts.max()), drifts.shared(gains, hosts)
        self.own = gains - shared
        """Without the drift that the fleet shares."""
        self.drift = drifts.learn(self.own, self._hosts, assumed**2 + like.noise + drifts.TINY)
        self._rise = max(np.sqrt(2 * self.drift.assumed), _large_rise(gains))

        # What the fleet has in common is a series too. Its lasting changes count for each device.
        self._fleet_shapes, self._fleet_level = list[int](), np.zeros(count)
        self._shared_drift = 0.0
        if shared.any():
            least = max(self.drift.variance, assumed**2 / 4)
            prior = Drift(least, 0, least, _SHARED_WANDER)
            fit = _best_fit(np.where(hosts >= drifts.FLEET, shared, np.nan), prior, groups, False)
            level, squares, df = _levels(shared[fit.campaigns], fit.campaigns, fit.shapes, count)
            self._shared_drift = _enlarged(*prior.given(squares, df))
            if np.ptp(level) > np.log1p(min_effect):
                self._fleet_shapes = fit.shapes
                self._fleet_level = np.interp(np.arange(count), fit.campaigns, level)

        # About its level a series varies more than from one campaign to the next, if it wanders.
        lags = np.arange(1.0, max(2, count))
        spread = np.average(self.drift.wander.variogram(lags), weights=lags[::-1])
        self._about_level = self.drift._replace(variance=self.drift.variance * float(spread))

    def __iter__(self) -> Iterator[Course]:
        return (self[device] for device in range(len(self.own)))

    def __getitem__(self, device: int) -> Course:
        from scipy import special

        own, gain = self.own[device], self._gains[device]
        fit = _best_fit(own, self.drift, self._series, self._hosts >= _WANDER_KNOWN)
        _, squares, df = _levels(own[fit.campaigns], fit.campaigns, fit.shapes, len(own))
        fit = fit._replace(shapes=sorted({*fit.shapes, *self._fleet_shapes}))
        clear = -special.ndtri(FALSE_DEVICES / self._series)
        course = _judge(gain, own + self._fleet_level, fit, self._min_effect, self._higher, clear)
        drift = _enlarged(*self._about_level.given(squares, df))
        found = Course(*course, drift, self._shared_drift)
        return found if found.verdict == "worse" else self._fallen(gain, found)

    def _fallen(self, gain: Array, course: Course) -> Course:
        """`worse` instead of `course`, if the series lost far more than it or its like ever rise.

        A fit takes a loss for drift if the drift was learned mostly from that loss.
        """
        campaigns, sign = np.flatnonzero(np.isfinite(gain)), 1 if self._higher else -1
        values = gain[campaigns]
        if values.max() - values[-1] <= _GROSS:
            return course
        best = values[_best_lasting(values)]
        loss, (before, after) = best - values[-1], np.exp(sign * np.array([best, values[-1]]))
        if loss <= _GROSS or abs(after / before - 1) <= self._min_effect:
            return course
        if loss <= _FALL * max(self._rise, _large_rise(gain[None])):
            if course.verdict != "same":
                return course
            return course._replace(verdict="inconclusive", before=before, after=after, since=None)
        first = np.flatnonzero(values > best - loss / 4)[-1] + 1
        gradual = bool(values[first] > best - loss * 3 / 4)
        return Course(
            "worse", before, after, int(campaigns[first]), gradual, sign * gain, *course[-2:]
        )


def _large_rise(gains: Array) -> float:
    """Between successive results. Drift goes both ways, so rises show it whatever was lost."""
    steps = drifts.steps(gains)
    known = steps[np.isfinite(steps)]
    return float(np.quantile(known, 0.9, method="higher")) if len(known) else 0.0


def _best_lasting(level: Array) -> int:
    """Where the series is at the best level that it held, or else at its first."""
    held = sliding_window_view(level, LASTING).min(axis=1) if len(level) >= LASTING else level[:1]
    return int(np.flatnonzero(level == held.max())[0]) if held.max() > level[0] else 0


def _enlarged(variance: float, df: float) -> float:
    """A standard deviation that may be taken as known, even far out in the tail."""
    from scipy import special

    return float(np.sqrt(variance) * special.stdtrit(df, 1e-3) / special.ndtri(1e-3))


@lru_cache(maxsize=1)
def _shapes(count: int) -> Array:
    """A column for a step at each campaign, then for a slope from each, then for an outlier."""
    after = np.subtract.outer(np.arange(count), np.arange(count))
    return np.hstack([after >= 0, np.fmax(after, 0) / count, after == 0]).astype(float)


@lru_cache(maxsize=16)
def _whitened(campaigns: tuple[int, ...], count: int, wander: Wander) -> tuple[Array, Array, float]:
    """See `_Fit.whiten`; the shapes after it; and the log-determinant of the covariance."""
    apart = wander.variogram(np.abs(np.subtract.outer(campaigns, campaigns)))
    # A constant may be added to the covariance, since the mean is removed.
    whiten = np.linalg.inv(np.linalg.cholesky(2 * apart.max() + 1 - apart))
    mean = whiten.sum(axis=1)
    volume = np.log(mean @ mean) - 2 * np.log(whiten.diagonal()).sum()
    whiten -= np.outer(mean, mean @ whiten) / (mean @ mean)
    return whiten, whiten @ _shapes(count)[list(campaigns)], volume


def _best_fit(series: Array, drift: Drift, tests: int, wander_known: bool) -> _Fit:
    fits = [first := _fit(series, drift, tests)]
    if sum(shape >= 2 * len(series) for shape in first.shapes) > 1:  # a row of outliers is a dip
        fits.append(_fit(series, drift, tests, outliers=False))
    if first.shapes and not wander_known:
        level, _, _ = _levels(series[first.campaigns], first.campaigns, first.shapes, len(series))
        if np.ptp(level) < _SUSPECT:  # slower wander may explain so small a change
            fits.append(_fit(series, drift._replace(wander=drift.wander.slower()), tests))
    return min(fits, key=lambda fit: fit.cost)


def _fit(series: Array, drift: Drift, tests: int, outliers: bool = True) -> _Fit:
    """Add shapes while they help, and then drop the weakest until all are significant."""
    from scipy import special

    count, campaigns = len(series), np.flatnonzero(np.isfinite(series))
    whiten, shapes, volume = _whitened(tuple(campaigns.tolist()), count, drift.wander)
    values, free = whiten @ series[campaigns], len(campaigns) - 1
    chosen = _candidates(values, shapes, drift, outliers) if free else []
    while True:
        inverse = np.linalg.pinv(shapes[:, chosen]) if chosen else np.empty((0, len(values)))
        sizes = inverse @ values
        rest = values - shapes[:, chosen] @ sizes
        variance, df = drift.given(float(rest @ rest), free - len(chosen))
        t = np.abs(sizes) / np.sqrt(variance * (inverse**2).sum(axis=1))
        least, own_df = t.min(initial=np.inf), free - len(chosen)
        chance = special.stdtr(df, -least)
        # A few results say little about a drift. But if they are quiet, or the change is gross,
        # the assumed drift can be taken as known.
        quiet = own_df >= 2 and rest @ rest / own_df < drift.assumed / 4
        if variance < 1.01 * drift.assumed and (quiet or np.all(np.abs(sizes) > _GROSS)):
            chance = min(chance, special.ndtr(-least * np.sqrt(variance / drift.assumed)))
        if chance * tests < _allowed(chosen, sizes, campaigns):
            cost = rest @ rest / variance + free * np.log(variance) + volume + _PRICE * len(chosen)
            return _Fit(campaigns, whiten, chosen, variance, free + drift.df, cost)
        del chosen[t.argmin()]


def _allowed(shapes: list[int], sizes: Array, campaigns: Indices) -> float:
    """The significance level for these shapes, if there were only one series."""
    level = _ANY_DATE / max(1, len(campaigns) - 1)
    if len(shapes) != 1:
        return level
    if len(campaigns) > LASTING and campaigns[-LASTING - 1] < shapes[0] <= campaigns[-LASTING]:
        level = max(level, _JUST_LASTED)
    return level / _GAIN_RARER if sizes[0] > 0 else level


def _candidates(values: Array, shapes: Array, drift: Drift, outliers: bool) -> list[int]:
    count, chosen = shapes.shape[1] // 3, list[int]()
    # A slope must fit clearly better than a step, whose date says more. In the first and last
    # campaign an outlier is the same as a step, and counts as one.
    handicap = np.repeat([0, 6, 0.01 if outliers else np.inf], count)
    for _ in range(np.clip(len(values) // 2, 1, _MOST_SHAPES)):
        lengths = (shapes**2).sum(axis=0)
        explained = (values @ shapes) ** 2 / np.where(lengths > 1e-9, lengths, np.inf)
        rest = max(0.0, values @ values - explained.max())
        variance = min(drift.variance, drift.given(rest, len(values) - 2 - len(chosen))[0])
        best = int(np.argmax(explained * np.repeat([1, 0.999, 0.999], count) - handicap * variance))
        if explained[best] < 9 * variance:
            break
        chosen.append(best)
        direction = shapes[:, best] / np.sqrt(lengths[best])
        values = values - direction * (direction @ values)
        shapes = shapes - np.outer(direction, direction @ shapes)
    return chosen


def _lasting(campaigns: Indices, shapes: list[int], count: int) -> Array:
    """These shapes in these campaigns, with the outliers set to zero."""
    return np.asarray(_shapes(count)[:, shapes][campaigns] * (np.array(shapes) < 2 * count))


def _levels(
    values: Array, campaigns: Indices, shapes: list[int], count: int
) -> tuple[Array, float, int]:
    """The lasting level in each campaign, and the residuals' sum of squares with its df.

    By plain least squares, so that the level between two steps is the mean of its results.
    """
    if not shapes:
        return np.full(len(values), values.mean()), values.var() * len(values), len(values) - 1
    design = np.column_stack([np.ones(len(values)), _shapes(count)[:, shapes][campaigns]])
    sizes, _, rank, _ = np.linalg.lstsq(design, values)
    level = sizes[0] + _lasting(campaigns, shapes, count) @ sizes[1:]
    return level.round(12), float(((values - design @ sizes) ** 2).sum()), len(values) - int(rank)


def _judge(
    gain: Array, calmed: Array, fit: _Fit, min_effect: float, higher: bool, clear: float
) -> tuple[Verdict, float, float, int | None, bool, Array]:
    """The first fields of a `Course`. `calmed` is `gain` without the fleet's shared drift.

    A device has its part in a change of the fleet only if that is `clear` standard errors.
    """
    count, campaigns, sign = len(gain), fit.campaigns, 1 if higher else -1
    values = gain[campaigns]
    level, _, _ = _levels(values, campaigns, fit.shapes, count)
    fitted = np.full(count, np.nan)
    fitted[campaigns] = sign * level

    def exceeds(change: Array | np.float64, share: float = min_effect) -> NDArray[np.bool_]:
        return np.asarray(np.abs(np.expm1(sign * change)) > share)

    # Worse than the best level that lasted, or else better than at first.
    best = _best_lasting(level) if fit.shapes else 0
    tried: tuple[tuple[Verdict, int, int], ...] = (("worse", best, -1), ("better", 0, 1))
    for verdict, start, way in tried:
        change = level - level[start]
        moved = exceeds(change) & (way * change > 0)
        if moved[-1]:
            first = crossed = int(np.flatnonzero(~moved)[-1]) + 1
            while first > 1 and way * (level[first - 1] - level[first - 2]) > 0:
                first -= 1
            if way * _t(calmed, fit, start) < clear:
                verdict = "inconclusive"
            before, after = np.exp(sign * level[[start, -1]])
            return verdict, before, after, int(campaigns[first]), first < crossed, fitted

    suspect = max(_SUSPECT, min_effect) if fit.df >= _FEW_DF else min_effect
    away = exceeds(level - level[-1])
    lower = campaigns[away & (level < level[-1])]
    steady = values[~away]
    recent = int(np.clip(len(steady) // 2, 1, LASTING))
    old, new = (
        np.median(steady[:-recent] if len(steady) > 1 else steady),
        np.median(steady[-recent:]),
    )
    if exceeds(values[-1] - old, suspect):
        before, after = np.exp(sign * np.array([old, values[-1]]))
        return "inconclusive", before, after, None, False, fitted
    before, after = np.exp(sign * np.array([old, new]))
    unclear = exceeds(new - old, suspect)
    ended = int(lower[0]) if len(lower) and not unclear else None
    return "inconclusive" if unclear else "same", before, after, ended, False, fitted


def _t(series: Array, fit: _Fit, start: int) -> float:
    """The change of the level from `start` to the end, in standard errors."""
    lasting = _lasting(fit.campaigns, fit.shapes, len(series))
    design = fit.whiten @ _shapes(len(series))[:, fit.shapes][fit.campaigns]
    weights = (lasting[-1] - lasting[start]) @ np.linalg.pinv(design, 1e-9)
    change = weights @ fit.whiten @ series[fit.campaigns]
    return float(change / np.sqrt(fit.variance * weights @ weights))


def of_counts(values: Array, min_effect: float) -> Course:
    """For a series that touches zero and has no logarithm, such as errors. Less is better.

    It is worse from the first campaign on after which all results exceed all earlier ones. Rare
    bad campaigns in the past do not count, so errors that come back are worse again.
    """
    campaigns = np.flatnonzero(np.isfinite(values))
    own, unknown = values[campaigns], np.full(len(values), np.nan)
    for at in range(1, len(own)):
        earlier = own[:at] if np.mean(own[:at] == 0) < 0.8 else np.zeros(1)
        if own[at:].min() > (most := earlier.max()) + min_effect * abs(most):
            before, after = earlier.mean(), own[at:].mean()
            return Course("worse", before, after, int(campaigns[at]), False, unknown, np.nan, 0.0)
    usual = np.median(own[:-1] if len(own) > 1 else own)
    verdict: Verdict = "inconclusive" if own[-1] > usual + min_effect * abs(usual) else "same"
    return Course(verdict, usual, own[-1], None, False, unknown, np.nan, 0.0)
