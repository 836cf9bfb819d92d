"""The least loss of bandwidth that stands out from a fabric's noise."""

import math
from collections import defaultdict

from trainrate.analysis.policy import POLICY
from trainrate_services.coordinator.fabric.samples import Sample

#: Among fewer repeated results, one dip would pass for noise.
FEWEST_REPEATS = 4


def find_tolerance(rails: list[list[Sample]]) -> float:
    """Noise is how far results fall short of what both of their NICs have reached."""
    rails = [[sample for sample in rail if sample.bandwidth] for rail in rails]
    samples = [sample for rail in rails for sample in rail]
    best: dict[int, float] = defaultdict(float)
    for first, second, bandwidth, _ in samples:
        best[first], best[second] = max(best[first], bandwidth), max(best[second], bandwidth)
    shortfalls = sorted(
        1 - bandwidth / reached
        for first, second, bandwidth, _ in samples
        if bandwidth < (reached := min(best[first], best[second]))
    )
    if len(shortfalls) < FEWEST_REPEATS or _has_a_ceiling(rails):
        return POLICY.link_loss
    # The lower tercile, as dips must not pass for noise.
    tolerance = POLICY.link_noise * shortfalls[len(shortfalls) // 3]
    if tolerance < POLICY.link_loss * (1 + 3 / math.sqrt(len(shortfalls))):  # it may be chance
        return POLICY.link_loss
    return min(tolerance, POLICY.widest_link_loss)


def _has_a_ceiling(rails: list[list[Sample]]) -> bool:
    """Whether many results lie just below their rail's best. Then the others met contention."""
    near = 0
    for rail in filter(None, rails):
        limit = max(sample.bandwidth for sample in rail) * (1 - POLICY.link_loss * 0.6)
        near += sum(sample.bandwidth > limit for sample in rail) - 1
    return near >= max(FEWEST_REPEATS, sum(map(len, rails)) / 8)
