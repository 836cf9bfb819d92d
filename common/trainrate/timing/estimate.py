"""What a series of windows says: where its warm-up ends, its rate, and whether that is steady."""

import math
from collections.abc import Sequence

import numpy as np

from trainrate.timing.interval import Samples, margin, residuals
from trainrate.v1.result_pb2 import Drift, Rate, Window

FEWEST_FOR_INTERVAL = 4
#: A slow start that lasts longer is a drift.
LONGEST_WARMUP = 120.0
# Windows that differ by more than this share could hide a slow start among them.
_UNEVEN = 0.5
_LONGEST_HIDDEN_WARMUP = 10.0
# In windows.
_LONGEST_CYCLE = 16
# A shorter change is a stall.
_FEWEST_IN_DRIFT = 5
# A change must be this many times its own margin, since the clearest of many places is tested.
_DRIFT_MARGINS = 2.5
_WANDERING_CORRELATION = 0.945
# A run is likeliest to stop when its margin is too small by chance, so one that would stop it is
# widened by this much, up to the tolerance.
_STOPPING_ALLOWANCE = 1.5


class Estimate:
    """Changes well within `tolerance` count neither as warm-up nor as drift."""

    def __init__(self, windows: Sequence[Window], tolerance: float) -> None:
        items = np.array([window.items for window in windows])
        seconds = np.array([window.seconds for window in windows])
        #: How many of the windows are warm-up, and their seconds.
        self.cut = _warmup_length(items, seconds, tolerance)
        self.warmup = float(seconds[: self.cut].sum())
        self._items, self._seconds = items[self.cut :], seconds[self.cut :]
        self._tolerance = tolerance
        #: Half the interval's width, as a share of the rate.
        self.margin, self._correlation = math.inf, 0.0
        if len(self._items) >= FEWEST_FOR_INTERVAL and self._items.any():
            self._excess = residuals(self._items, self._seconds)
            self.margin, self._correlation = margin(self._excess, self._seconds)

    def rate(self) -> Rate:
        """Its `drift.at` counts from the end of the warm-up."""
        value = self._items.sum() / self._seconds.sum()
        if self.margin == math.inf:
            return Rate(value=value, stability="too_short")
        if drift := _find_drift(self._items, self._seconds, self._excess, self._tolerance):
            return Rate(value=value, stability="drifting", drift=drift)
        wanders = self.margin > self._tolerance and self._correlation > _WANDERING_CORRELATION
        if wanders or self.margin >= 1:
            return Rate(value=value, stability="unsettled")
        stated = max(self.margin, min(_STOPPING_ALLOWANCE * self.margin, self._tolerance))
        low, high = value * (1 - stated), value * (1 + stated)
        return Rate(value=value, low=low, high=high, stability="steady")


def _warmup_length(items: Samples, seconds: Samples, tolerance: float) -> int:
    """The leading stretch in which slow windows most outnumber the others.

    Each window has one vote however slow it is, so a stall is not taken for the end of a warm-up.
    """
    if len(items) < FEWEST_FOR_INTERVAL:
        return 0
    rates, ends = items / seconds, np.cumsum(seconds)
    later = rates[len(rates) // 2 :]
    typical = np.median(later)
    slow = rates < typical - max(typical * tolerance / 2, 3 * np.median(abs(later - typical)))
    room = min(len(rates) // 2, np.searchsorted(ends, LONGEST_WARMUP))
    cut = int(np.argmax(np.cumsum([0, *np.where(slow[:room], 1, -1)])))
    if np.ptp(rates[cut:]) > _UNEVEN * typical:
        hidden = min(ends[-1] / 10, _LONGEST_HIDDEN_WARMUP)
        cut = _in_phase(rates, max(cut, int(np.searchsorted(ends, hidden)) + 1))
    return min(cut, len(rates) // 2)


def _in_phase(rates: Samples, earliest: int) -> int:
    """A start whose lead-up is most like the run's end, so that stalls come in whole cycles."""
    reach = min(len(rates) // 8, _LONGEST_CYCLE)
    length = min(earliest, reach)
    starts = range(earliest, min(earliest + reach, len(rates) // 2) + 1)
    end = rates[len(rates) - length :]
    recency = 0.5 ** np.arange(length)[::-1]
    return min(starts, key=lambda s: abs(rates[s - length : s] - end) @ recency, default=earliest)


def _find_drift(
    items: Samples, seconds: Samples, excess: Samples, tolerance: float
) -> Drift | None:
    """Try the stretch that differs most from the rest, and then a steady slope."""
    count = len(items)
    if count < 2 * _FEWEST_IN_DRIFT:
        return None
    lead = np.concatenate([[0], np.cumsum(excess)])
    peak, trough = int(lead.argmax()), int(lead.argmin())
    split = peak if lead[peak] > -lead[trough] else trough
    ends = np.cumsum(seconds)
    shapes = [
        (first, last, (first <= np.arange(count)) & (np.arange(count) < last))
        for first, last in ((split, count), sorted((peak, trough)))
        if _FEWEST_IN_DRIFT <= last - first <= count - _FEWEST_IN_DRIFT and first
    ]
    clearest, drift = _DRIFT_MARGINS, None
    for first, last, shape in [*shapes, (count // 2, count, ends / ends[-1])]:
        centred = shape - np.average(shape, weights=seconds)
        spread = np.average(centred**2, weights=seconds)
        height = np.mean(excess * centred) / spread
        unexplained = excess - height * centred * seconds / seconds.mean()
        doubt = margin(unexplained, seconds)[0] / np.sqrt(spread)
        before = items[:first].sum() / seconds[:first].sum()
        after = items[first:last].sum() / seconds[first:last].sum()
        if before and abs(after / before - 1) > tolerance and abs(height) > clearest * doubt:
            clearest = abs(height) / max(doubt, 1e-12)
            drift = Drift(at=ends[first - 1], change=after / before - 1)
    return drift
