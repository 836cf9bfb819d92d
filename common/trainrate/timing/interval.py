"""A 95% interval for a rate whose samples are correlated.

The samples are taken for a first-order autoregression. A few dozen of them cannot pin down its
correlation, and an interval that trusts one estimate is far too narrow whenever that is too low.
So the variance is averaged over every correlation, each weighted by its likelihood.
"""

import numpy as np
from numpy.typing import NDArray

from trainrate.timing.student import student_95

Samples = NDArray[np.float64]

#: Longer series are summed into this many spans, which also catches slower correlation.
SPANS = 40
# Evenly spaced in Fisher's z, so that strong correlations, which matter most, lie densest.
_CORRELATIONS = np.tanh(np.linspace(0, np.arctanh(0.98), 24))


def residuals(items: Samples, seconds: Samples) -> Samples:
    """Each sample's items less those due at the overall rate, as a share of a mean sample's."""
    excess: Samples = (items - seconds * (items.sum() / seconds.sum())) / items.mean()
    return excess


def margin(excess: Samples, seconds: Samples) -> tuple[float, float]:
    """Half the interval's width as a share of the rate, and the likeliest correlation."""
    spans = _in_spans(excess, seconds)
    n, phi = len(spans), _CORRELATIONS
    squares = spans @ spans
    if squares < 1e-24:
        return 0.0, 0.0
    # The innovations' sum of squares at each correlation, about the mean that suits it best.
    mean_weight = (1 - phi) * (n - (n - 2) * phi)
    innovations = (
        squares
        + phi**2 * (spans[1:-1] @ spans[1:-1])
        - 2 * phi * (spans[1:] @ spans[:-1])
        - (phi * (1 - phi) * (spans[0] + spans[-1])) ** 2 / mean_weight
    )
    log_likelihood = (np.log((1 - phi**2) / mean_weight) - (n - 1) * np.log(innovations)) / 2
    weights = np.exp(log_likelihood - log_likelihood.max())
    weights /= weights.sum()
    inflation = (1 + phi) / (1 - phi) - 2 * phi * (1 - phi**n) / (n * (1 - phi) ** 2)
    variances = innovations / (n - 1) / (1 - phi**2) * inflation / n
    return float(student_95(n - 1) * np.sqrt(weights @ variances)), float(weights @ phi)


def _in_spans(excess: Samples, seconds: Samples) -> Samples:
    if len(excess) < 2 * SPANS:
        return excess
    ends = np.cumsum(seconds)
    starts = np.unique(np.searchsorted(ends, np.arange(SPANS) * ends[-1] / SPANS, side="right"))
    if len(starts) < SPANS // 2:  # a few stalls took most of the time
        starts = np.arange(SPANS) * len(excess) // SPANS
    spans: Samples = np.add.reduceat(excess, starts) * (len(starts) / len(excess))
    return spans
