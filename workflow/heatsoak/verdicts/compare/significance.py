"""Whether a change is more than noise and drift. It sees only numbers, so simulation checks it."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Verdict = Literal["worse", "inconclusive", "better", "same"]
Source = Literal["hosts", "unpaired hosts", "repeats", "devices"]
DRIFT = 0.02
"""The standard deviation of a host's results from day to day, which its repeats do not show."""
FALSE_ALARMS = 0.02
"""The significance level for the means of all points together."""
FALSE_DEVICES = 0.002
"""The level for all single devices together. It is low, since such a verdict names hardware."""
MANY_HOSTS = 4
"""With this many hosts or more, the drift is measured from their differences."""
LEAST_UNPAIRED_LOSS = 0.13
"""Two sound devices may differ by less, as in the fleet rule."""
_DRIFT_SPREADS = NormalDist().inv_cdf(1 - FALSE_ALARMS / 2)  # drift seldom moves a result further
_FALSE_NAMES = 0.01  # once a point has one worse device, the level for naming the others
_SUSPECT = (0.05, 0.10)  # the loss that makes a device suspect: among quiet ones, and at most
_STEP = 0.15  # between the logarithms of two levels of variance
_TINY = 1e-18


class LogResults(NamedTuple):
    """The logarithms of one point's results in one campaign. Each array has an entry a device."""

    mean: Array
    squares: Array
    """The sum of its repeats' squared distances from `mean`."""
    repeats: Array
    host: Indices
    """Numbered from 0, with none left out."""


class BeforeAfter(NamedTuple):
    before: LogResults
    after: LogResults
    paired: bool
    """Whether both sides list the same devices, in one order."""
    higher: bool
    """Whether more is better."""
    like: Hashable = None
    """Points with the same value here pool their estimates of the noise."""
    drift: Array | None = None
    """Each device's own, where a history shows it. Otherwise it is assumed."""
    shared_drift: float = 0.0
    """That which all hosts have in common, where a history shows it."""
    rounding: float = 0.0
    """The step to which results are rounded, as a share of them. It adds to the minimum effect."""


class Change(NamedTuple):
    verdict: Verdict
    before: float
    after: float
    low: float
    high: float
    """The ends of a 95% interval for after / before."""
    p_adjusted: float
    noise_from: Source
    worse: Indices
    """The devices that are clearly worse, the worst first."""
    suspect: Indices
    """The devices with a large loss that drift or their own noise might still explain."""
    may_be_drift: bool
    """The mean is better or worse, but a drift that all hosts share could move it as far."""


class _Estimate(NamedTuple):
    """A change in logarithms. Its variance is max(`variance` x `scale` + `added`, `least`),
    and `shared` on top of that."""

    noise_from: Source
    before: float
    after: float
    variance: float
    df: float
    scale: float
    added: float = 0.0
    least: float = 0.0
    shared: float = 0.0


class _Noise(NamedTuple):
    """For each point and level of noise: its chance, and the variance and df that it implies."""

    chance: Array
    variance: Array
    df: Array


def judge(pairs: Sequence[BeforeAfter], min_effect: float, drift: float = DRIFT) -> list[Change]:
    """Each point's change and verdict. A point is worse if its mean is, or any of its devices."""
    # The variance of each device's change.
    between_days = [
        2 * (np.full(len(pair.after.mean), drift) if pair.drift is None else pair.drift) ** 2
        for pair in pairs
    ]
    estimates = [
        _estimate(pair, float(own.mean()))._replace(shared=2 * pair.shared_drift**2)
        for pair, own in zip(pairs, between_days, strict=True)
    ]
    groups = defaultdict(list)
    for place, (pair, estimate) in enumerate(zip(pairs, estimates, strict=True)):
        groups[pair.like, estimate.noise_from].append(place)
    half, p = np.empty((2, len(pairs)))
    devices: dict[int, tuple[Indices, Indices]] = {}
    tests = sum(len(pair.after.mean) for pair in pairs if _has_several(pair))
    for places in groups.values():
        half[places], p[places] = _test_means([estimates[place] for place in places])
        if several := [place for place in places if _has_several(pairs[place])]:
            noise = _pool(*np.array([_usual_noise(pairs[place]) for place in several]).T)
            for row, place in enumerate(several):
                own = _Noise(*(each[row] for each in noise))
                drifts = between_days[place] + estimates[place].shared
                devices[place] = _test_devices(pairs[place], own, drifts, min_effect, tests)

    changes, none = [], np.empty(0, np.intp)
    for place, (pair, estimate, adjusted) in enumerate(
        zip(pairs, estimates, _holm(p), strict=True)
    ):
        change = estimate.after - estimate.before
        with np.errstate(over="ignore"):
            ratio, low, high = np.exp([change, change - half[place], change + half[place]])
        worse, suspect = devices.get(place, (none, none))
        if not pair.paired and len(pair.before.mean) + len(pair.after.mean) > 2:
            worse = _worse_than_old_devices(pair, between_days[place], min_effect)
        matters = abs(ratio - 1) > min_effect + pair.rounding
        changed = adjusted < FALSE_ALARMS and matters and not low < 1 < high
        verdict: Verdict = "inconclusive"
        if len(worse) or (changed and (change > 0) != pair.higher):
            verdict = "worse"
        elif changed:
            verdict = "better"
        elif low >= 1 - min_effect and high <= 1 + min_effect and not len(suspect):
            verdict = "same"
        # Averaging over hosts removes only the drift that they do not share. Two campaigns cannot
        # show how much they share, so without a history it may be all of it.
        shareable = 0.0 if pair.shared_drift else _DRIFT_SPREADS * between_days[place].mean() ** 0.5
        may_be_drift = bool(changed and not len(worse) and abs(change) < shareable)
        if verdict == "worse" and pair.paired and len(pair.after.mean) == 1:
            worse = np.zeros(1, np.intp)
        before, after = np.exp([estimate.before, estimate.after])
        figures = before, after, low, high, adjusted
        changes.append(Change(verdict, *figures, estimate.noise_from, worse, suspect, may_be_drift))
    return changes


def _has_several(pair: BeforeAfter) -> bool:
    return pair.paired and len(pair.after.mean) > 1


def _by_host(host: Indices, values: Array) -> Array:
    return np.bincount(host, values) / np.bincount(host)


def _estimate(pair: BeforeAfter, between_days: float) -> _Estimate:
    """Each host counts once, since its devices share each run's noise and each day's drift."""
    a, b = pair.before, pair.after
    if pair.paired:
        a = a._replace(host=b.host)
    old, new = _by_host(a.host, a.mean), _by_host(b.host, b.mean)
    levels, hosts = (old.mean(), new.mean()), len(new)
    if not pair.paired and (df := len(old) + len(new) - 2):
        variance = (old.var() * len(old) + new.var() * len(new)) / df
        return _Estimate("unpaired hosts", *levels, variance, df, 1 / len(old) + 1 / len(new))
    drift = between_days / hosts
    df = sum(_by_host(side.host, side.repeats - 1).sum() for side in (a, b))
    if hosts >= MANY_HOSTS or (hosts > 1 and not df):
        variance = (new - old).var(ddof=1)
        return _Estimate("hosts", *levels, variance, hosts - 1, 1 / hosts, least=drift)
    if not df and _has_several(pair):
        variance, count = (b.mean - a.mean).var(ddof=1), len(b.mean)
        return _Estimate("devices", *levels, variance, count - 1, 1 / count, added=drift)
    squares = sum(_by_host(side.host, side.squares).sum() for side in (a, b))
    scale = sum(_by_host(side.host, 1 / side.repeats).sum() for side in (a, b)) / hosts**2
    return _Estimate("repeats", *levels, squares / df if df else 0.0, df, scale, added=drift)


def _test_means(like: Sequence[_Estimate]) -> tuple[Array, Array]:
    """Half the width of each change's 95% interval, and its p-value."""
    from scipy import special

    before, after, variance, df, scale, added, least, shared = np.array([x[1:] for x in like]).T
    size = np.abs(after - before)
    half, p = _against_noise(size, _pool(variance, df), scale, added + shared, least + shared)
    # With many hosts, Student's t uses their measured drift. A change counts if it is significant
    # under either the measured or the assumed drift.
    many = (df >= MANY_HOSTS - 1) & (like[0].noise_from == "hosts")
    error = np.sqrt(np.fmax(variance, _TINY) * scale + shared)[many]
    half[many] = special.stdtrit(df[many], 0.975) * error
    p[many] = np.fmin(p[many], 2 * special.stdtr(df[many], -size[many] / error))
    return half, p


def _usual_noise(pair: BeforeAfter) -> tuple[float, float]:
    """The variance of one repeat, and its df. A median, so that a wild repeat hides nothing."""
    from scipy import special

    a, b = pair.before, pair.after
    df = a.repeats + b.repeats - 2
    if not (repeated := df > 0).any():
        return 0.0, 0.0
    own = (a.squares + b.squares)[repeated] / special.chdtri(df[repeated], 0.5)
    # A median is worth about half as many values as a mean.
    return float(np.median(own)), float(max(df.mean(), _by_host(b.host, df).sum() / 2))


def _test_devices(
    pair: BeforeAfter, noise: _Noise, between_days: Array, min_effect: float, tests: int
) -> tuple[Indices, Indices]:
    """The worse devices and the suspect ones. `tests` counts the devices of all points."""
    a, b = pair.before, pair.after
    gain = (b.mean - a.mean) * (1 if pair.higher else -1)
    lost = np.argsort(gain)
    matters = np.abs(np.expm1(b.mean - a.mean)) > min_effect + pair.rounding
    lost = lost[(gain[lost] < 0) & matters[lost]]
    if not len(lost):
        return lost, lost
    # The 84th percentile lies one standard deviation above the median. Losses cannot widen this.
    below, above = np.quantile(gain, [0.16, 0.84], method="lower")
    spread = max(0.0, above - max(0.0, np.median(gain)))
    spread = min(spread, 3 * (np.median(gain) - below))  # noise goes both ways, and repairs do not
    loss, scale = -gain[lost], (1 / a.repeats + 1 / b.repeats)[lost]
    added, least = between_days[lost], np.full(len(lost), spread**2)
    _, p = _against_noise(loss, noise, scale, added, least)
    own = (a.squares + b.squares)[lost] / np.fmax(a.repeats + b.repeats - 2, 1)[lost]
    # The test is one-sided. A loss within the device's own scatter does not count.
    p = np.where(loss > 2 * np.sqrt(own * scale), p / 2, 1)
    worse = (p < FALSE_DEVICES / tests).any() & (p < _FALSE_NAMES / len(gain))
    return lost[worse], lost[~worse & (loss > np.clip(3 * spread, *_SUSPECT))]


def _worse_than_old_devices(pair: BeforeAfter, between_days: Array, min_effect: float) -> Indices:
    """If no device is in both campaigns: those that are far behind the median of the old ones."""
    old, new = pair.before, pair.after
    sign = 1 if pair.higher else -1
    loss = sign * (np.median(old.mean) - new.mean)
    # Slow devices cannot widen the spread of the new ones, since only the faster half sets it.
    new_spread = np.median(loss) - np.quantile(loss, 0.16, method="higher")
    old_spread = 1.4826 * np.median(np.abs(old.mean - np.median(old.mean)))
    own_error = np.sqrt(new.squares / np.fmax(new.repeats - 1, 1) / new.repeats)
    noise = np.fmax(own_error, np.fmax(max(old_spread, new_spread), np.sqrt(between_days)))
    limit = np.fmax(5 * noise, -np.log1p(-max(LEAST_UNPAIRED_LOSS, min_effect)) + pair.rounding)
    worse = np.flatnonzero(loss > limit)
    return worse[np.argsort(-loss[worse])]


def _against_noise(
    size: Array, noise: _Noise, scale: Array, added: Array, least: Array
) -> tuple[Array, Array]:
    """Half the width of each change's 95% interval, and its p-value; see `_Estimate`."""
    from scipy import special

    variance = np.maximum(noise.variance * scale[:, None] + added[:, None], least[:, None])
    variance[variance == 0] = np.nan  # no repeats and no drift: nothing to test against
    # Satterthwaite's degrees of freedom: only a part of the variance is an estimate.
    estimated = 1 - np.maximum(added, least)[:, None] / variance
    df = noise.df / np.fmax(estimated, 1e-3) ** 2
    p = (noise.chance * 2 * special.stdtr(df, -size[:, None] / np.sqrt(variance))).sum(axis=1)
    # At 95%, the one t distribution whose precision has the mixture's mean and variance will do.
    precision = (noise.chance / variance).sum(axis=1)
    square = (noise.chance * (1 + 2 / df) / variance**2).sum(axis=1)
    return special.stdtrit(2 / (square / precision**2 - 1), 0.975) / np.sqrt(precision), p


def _pool(variance: Array, df: Array) -> _Noise:
    """The noise of like points, from each one's own `variance` with `df` degrees of freedom.

    How common each level is among the points is estimated by maximum likelihood, with no shape
    assumed. So a few noisy points make all large changes more doubtful, since any point may be
    one of them with repeats that happened to agree, while points that are alike pool fully.
    """
    if not (df > 0).any():
        return _Noise(np.ones((len(df), 1)), np.zeros((len(df), 1)), np.ones((len(df), 1)))
    own, df = np.fmax(variance, _TINY)[:, None], df[:, None]
    levels = np.exp(_STEP * np.unique(np.round(np.log(own[df > 0]) / _STEP)))
    fit = df / 2 * (np.log(own / levels) - own / levels)  # of a scaled chi-squared
    likelihood = np.exp(fit - fit.max(axis=1, keepdims=True))
    common = np.ones(len(levels))
    for _ in range(100):  # expectation maximisation
        common *= 1 / (likelihood @ common) @ likelihood
    chance = likelihood * common / (likelihood @ common)[:, None]
    # A level is known only as well as the other points within a factor of two of it tell.
    near = (chance * df) @ (np.abs(np.log(levels[:, None] / levels)) < np.log(2))
    borrowed = np.maximum(near.sum(axis=0) - near, 1.0 * (df == 0))
    return _Noise(chance, (borrowed * levels + df * own) / (borrowed + df), borrowed + df)


def _holm(p: Array) -> Array:
    """Holm's correction, for as many tests as there are."""
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1)
