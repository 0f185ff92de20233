"""The interval of a median. It sees only numbers, so simulation can check it."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def median_interval(values: Array) -> tuple[Array, Array, str]:
    """A 95% interval for the median of each row of repeats, and what it assumes."""
    from scipy import special

    count = values.shape[1]
    if count < 2:
        return np.full(len(values), np.nan), np.full(len(values), np.nan), "none: one repeat"
    if count >= 6:
        outside = int((special.bdtr(np.arange(count), count, 0.5) <= 0.025).sum())
        ordered = np.sort(values, axis=1)
        return ordered[:, outside - 1], ordered[:, -outside], "order statistics"
    # Logarithms keep a rate's interval above zero. Other figures get the same interval without.
    positive = values.min(axis=1) > 0
    scaled = np.log(values, out=values.copy(), where=positive[:, None])
    half = special.stdtrit(count - 1, 0.975) * scaled.std(axis=1, ddof=1) / np.sqrt(count)
    middle = np.median(values, axis=1)
    with np.errstate(over="ignore"):
        low, high = (
            np.exp(end, out=end, where=positive)
            for end in (scaled.mean(axis=1) - half, scaled.mean(axis=1) + half)
        )
    return np.minimum(low, middle), np.maximum(high, middle), "Student's t"
