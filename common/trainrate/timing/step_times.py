"""Percentiles of the steps' lengths, in bounded memory."""

import numpy as np

from trainrate.timing.interval import Samples
from trainrate.v1.result_pb2 import StepTime

_MOST_KEPT = 50_000


class StepTimes:
    """Keeps a random share of the steps. A batch of them is known by its first step's number."""

    def __init__(self) -> None:
        self._batches: list[tuple[int, Samples]] = []
        #: Each batch's longest step, as long as no later one is longer.
        self._longest: list[tuple[int, float]] = []
        self._count = 0
        self._share = 1.0
        self._random = np.random.default_rng(0)

    def add(self, first: int, lengths: Samples) -> None:
        longest = float(lengths.max())
        while self._longest and self._longest[-1][1] <= longest:
            self._longest.pop()
        self._longest.append((first, longest))
        self._keep(first, lengths, self._share)
        if self._count > _MOST_KEPT:
            batches, self._batches, self._count = self._batches, [], 0
            self._share /= 2
            for number, kept in batches:
                self._keep(number, kept, 0.5)

    def since(self, first: int) -> StepTime | None:
        kept = [lengths for number, lengths in self._batches if number >= first]
        if not kept:
            return None
        p50, p90, p99 = np.percentile(np.concatenate(kept), (50, 90, 99))
        longest = next(length for number, length in self._longest if number >= first)
        return StepTime(p50=p50, p90=p90, p99=p99, max=longest)

    def _keep(self, first: int, lengths: Samples, share: float) -> None:
        if share < 1:
            count = self._random.binomial(len(lengths), share)
            lengths = lengths[self._random.integers(len(lengths), size=count)]
        if len(lengths):
            self._batches.append((first, lengths))
            self._count += len(lengths)
