"""The fleet rule: the reference of each point, and how far from it a device may be.

It sees only numbers. Every distance is a fraction of the reference, so 0.1 is 10%.
The constants were set by the simulations in tests/verdicts/test_fleet_rule.py.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heatsoak.config.acceptance import Accept

Values = NDArray[np.float64]

# Healthy GPUs of one model differ by up to 2% in published fleets. A few devices may agree by
# luck, so a point's own spread is pooled with the usual one, as if from 32 more devices.
_USUAL_SPREAD, _QUIET_SPREAD, _USUAL_DEVICES = 0.02, 0.015, 32
# The chance that normal noise of a known spread fails any result. The spread is an estimate, so in
# practice about 1% of healthy fleets with 2% noise have a failure.
_FALSE_ALARMS = 0.001
# A reference taken from only the faster devices is biased upward, so the limit is wider.
_SPLIT_MARGIN = 1.25
# A single device that leads the rest by more than this factor has more likely skipped its work.
# With two devices there is no majority, so the factor is larger.
_CREDIBLE_LEAD, _CREDIBLE_LEAD_OF_TWO = 2.5, 20


class PeerValues(NamedTuple):
    values: Values
    """One for each of two or more devices that did the same work."""
    lower_is_better: bool = False
    repeat_error: float = 0.0
    """The standard error of a device's value, where repeats show it."""
    resolution: float = 0.0
    """The step to which the values are rounded, in their unit."""


class Limits(NamedTuple):
    reference: float
    spread: float
    fail: float
    """A device fails if it is worse than the reference by more than this."""
    suspect: float
    too_fast: float
    """A result is not believed if it is better by more than this."""
    rounding: float = 0.0
    """How far apart the rounding alone can put two values. `fail` and `too_fast` include it."""


def limits(points: Sequence[PeerValues], rules: Accept) -> list[Limits]:
    """For each point of a campaign."""
    if not points:
        return []
    z = z_limit(sum(len(point.values) for point in points), rules)
    # Where nine points in ten are quiet, the fleet is taken to be quiet.
    deviations = [np.std(x.values, ddof=1) / (np.abs(x.values).mean() or 1) for x in points]
    typical = np.quantile(deviations, 0.9, method="lower" if len(points) > 2 else "higher")
    usual = float(np.clip(typical, _QUIET_SPREAD, _USUAL_SPREAD))
    return [_point_limits(point, z, usual, rules) for point in points]


def z_limit(results: int, rules: Accept) -> float:
    """How many spreads it takes to fail. It rises with the number of results, as outliers do."""
    return max(rules.z_score, NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(1, results)))


def worse(values: Values | float, reference: float, lower_is_better: bool) -> Values:
    """How much worse than the reference each value is. A better one is negative."""
    behind = values - reference if lower_is_better else reference - values
    if reference:
        return np.asarray(behind / abs(reference))
    return np.where(behind == 0, 0.0, np.copysign(np.inf, behind))  # as for a count of errors


def _point_limits(point: PeerValues, z: float, usual: float, rules: Accept) -> Limits:
    count, lower_is_better = len(point.values), point.lower_is_better

    def against(*groups: Values) -> Limits:
        """The first group gives the reference. The spread is that within the groups."""
        apart = np.concatenate([worse(each, _median(each), lower_is_better) for each in groups])
        # For normal noise, 1.4826 times the median absolute deviation is the standard deviation.
        own, weight = 1.4826 * _median(np.sort(np.abs(apart))), count - len(groups)
        own = min(own, 1.0)  # it is infinite around a median of zero
        pooled = (weight * own**2 + _USUAL_DEVICES * usual**2) / (weight + _USUAL_DEVICES)
        spread = math.sqrt(pooled)
        noise = z * spread * (_SPLIT_MARGIN if len(groups) > 1 else 1)
        least = max(rules.fail_deviation, z * point.repeat_error)
        # A suspect costs only a retest, so from eight devices on their own spread is used.
        stands_out = rules.z_score * (own if count >= 8 else spread)
        reference = _median(groups[0])
        rounding = point.resolution / abs(reference or 1)
        return Limits(
            reference=reference,
            spread=spread,
            fail=max(least, min(noise, rules.gross_deviation)) + rounding,
            suspect=min(rules.fail_deviation, max(stands_out, rules.suspect_deviation)),
            too_fast=max(least, noise, rules.gross_deviation) + rounding,
            rounding=rounding,
        )

    # The faster group is the fastest quarter, and all that are close to the last of that quarter.
    best_first = np.sort(point.values) if lower_is_better else np.sort(point.values)[::-1]
    last = best_first[math.ceil(count / 4) - 1]
    close = worse(best_first, last, lower_is_better) <= rules.fail_deviation
    faster, slower = best_first[close], best_first[~close]
    if 3 * len(slower) <= count:  # too few to move the median far
        return against(best_first)
    split = against(faster, slower)
    gap = worse(_median(slower), split.reference, lower_is_better)
    if len(faster) > 1:
        clear = gap > min(3 * split.spread, split.fail)
        return split if clear else against(best_first)
    if gap <= max(split.fail, rules.gross_deviation):
        return against(best_first)
    low, high = sorted([split.reference, _median(slower)])
    credible = _CREDIBLE_LEAD if count > 2 else _CREDIBLE_LEAD_OF_TWO
    return split if high <= credible * low else against(slower, faster)


def _median(ordered: Values) -> float:
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
