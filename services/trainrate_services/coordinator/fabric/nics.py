"""What the rounds say of each NIC.

A pair runs at the speed of its slowest part. So a fast result speaks for both NICs, and a slow one
counts against a NIC only if its partner, and every uplink between them, has been seen to do better.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from trainrate.analysis.policy import POLICY
from trainrate_services.coordinator.fabric.leaves import Leaves
from trainrate_services.coordinator.fabric.noise import find_tolerance
from trainrate_services.coordinator.fabric.samples import Sample, Samples, top_cluster

#: On a rail of up to this many NICs, two faults make every pair slow.
FEW_NICS = 3
#: A rail is believed to be slower than the others once each NIC has had about this many results.
RESULTS_FOR_SLOW_RAIL = 4


class Doubt(NamedTuple):
    """A slow result that another part could explain too."""

    bandwidth: float
    #: The partner, unless it has been fast.
    nics: tuple[int, ...]
    #: The leaves on the way whose uplinks have never carried more.
    uplinks: tuple[int, ...]


@dataclass(slots=True)
class Record:
    """One NIC's results in the rounds that do not saturate."""

    #: It is cleared by two fast results, among at least this many.
    fewest: int
    partners: list[int] = field(default_factory=list)
    fast: list[Sample] = field(default_factory=list)
    #: The slow results that only this NIC explains.
    slow: list[Sample] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    best: float = 0

    @property
    def is_cleared(self) -> bool:
        return len(self.fast) > 1 and len(self.partners) >= self.fewest

    @property
    def is_blamed(self) -> bool:
        """A fault repeats, so if its best two results differ, it takes twice as many."""
        if len(self.slow) < POLICY.nic_failures or self.is_cleared:
            return False
        *_, second, best = sorted(sample.bandwidth for sample in self.slow)
        return second >= best * (1 - POLICY.link_loss) or len(self.slow) >= 2 * POLICY.nic_failures

    @property
    def is_near_blame(self) -> bool:
        return len(self.slow) + 1 >= POLICY.nic_failures

    @property
    def was_often_slow(self) -> bool:
        doubts = sum(bool(doubt.bandwidth) for doubt in self.doubts)
        return len(self.slow) + doubts + 1 >= POLICY.nic_failures

    @property
    def own(self) -> list[Sample]:
        """The results that show this NIC's own speed."""
        own = self.slow if self.is_blamed else self.fast
        return [sample for sample in own if sample.bandwidth]

    @property
    def bandwidth(self) -> float:
        """Its own, or else a lower bound."""
        own = [sample.bandwidth for sample in self.own]
        return top_cluster(own, 1 - POLICY.link_loss) if own else self.best


class Nics:
    def __init__(self, samples: Samples, leaves: Leaves) -> None:
        self._samples, self._leaves = samples, leaves
        # Among very few NICs, two results each would not show the noise.
        fewest = 2 if len(samples.node) > 4 else 6
        self.records = [Record(fewest) for _ in samples.node]
        rounds = samples.select(saturate=False)
        #: Each rail's best result.
        self.peak: dict[int, float] = defaultdict(float)
        for each in rounds:
            for first, _, bandwidth, _ in each:
                if bandwidth > self.peak[samples.rail[first]]:
                    self.peak[samples.rail[first]] = bandwidth

        contended: list[Sample] = []
        uncontended: dict[int, list[Sample]] = {rail: [] for rail in samples.rail}
        for each in rounds:
            full = self._find_full_uplinks(each)
            for sample in each:
                ends = leaves.of[sample.first], leaves.of[sample.second]
                if full and ends[0] != ends[1] and not full.isdisjoint(ends):
                    contended.append(sample)
                else:
                    uncontended[samples.rail[sample.first]].append(sample)

        #: The least loss that counts as slow.
        self.tolerance = find_tolerance(list(uncontended.values()))
        #: The share of the healthy bandwidth from which a result is fast.
        self.fast = 1 - self.tolerance
        #: The bandwidth of two healthy NICs, by rail. 0 where nothing has connected.
        self.healthy = {rail: self._learn_rate(rail, each) for rail, each in uncontended.items()}
        for sample in contended:  # which can only have slowed it
            rail = samples.rail[sample.first]
            if self.fast * sample.bandwidth > self.healthy[rail]:
                self.healthy[rail] = sample.bandwidth
        self._hold_to_other_rails(uncontended)
        for sample in contended:
            self._note(sample)
        slow = [sample for each in uncontended.values() for sample in each if self._note(sample)]
        #: The rails whose healthy rate has been reached more than once.
        self._confirmed = {
            rail
            for rail, each in uncontended.items()
            if sum(sample.bandwidth > self.fast * self.healthy[rail] for sample in each) > 1
        }
        # Where the groups are a guess, only a lone pair can bring a NIC to blame.
        crowded = (each for each in rounds if leaves.are_guessed and len(each) > 1)
        self._crowded = {sample for each in crowded for sample in each if sample.bandwidth}
        for sample in slow:
            self._attribute(sample, sample.first, sample.second)
            self._attribute(sample, sample.second, sample.first)

    def vouches(self, partner: int, nic: int) -> bool:
        """Whether a slow result of the two would not be the partner's fault."""
        fast = len(self.records[partner].fast)
        if fast != 1:
            return fast > 1
        return not self.records[nic].fast and self._samples.rail[nic] in self._confirmed

    def find_faster_rail(self, rail: int) -> float:
        """The healthy rate of the rails that are faster, but not by a whole link speed; or 0."""
        own = self.healthy[rail]
        alike = [rate for rate in self.healthy.values() if rate * (1 - POLICY.rail_gap) < own]
        rate = top_cluster(alike, self.fast)
        return rate if own < self.fast * rate else 0

    def _find_full_uplinks(self, samples: list[Sample]) -> set[int]:
        leaf_of, loads = self._leaves.of, defaultdict(list)
        for first, second, _, _ in samples:
            if leaf_of[first] != leaf_of[second]:
                for nic in (first, second):
                    loads[leaf_of[nic]].append(self.peak[self._samples.rail[nic]])
        return {leaf for leaf, rates in loads.items() if not self._leaves.has_room(leaf, rates)}

    def _learn_rate(self, rail: int, samples: list[Sample]) -> float:
        outliers = len(self._samples.rails.get(rail, ())) // 16
        bandwidths = [sample.bandwidth for sample in samples if sample.bandwidth]
        if bandwidths and not outliers:
            # A best result that stands alone, though its pair has tried twice more, is a fluke.
            best = max(samples, key=lambda sample: sample.bandwidth)
            repeats = sum({*sample[:2]} == {*best[:2]} for sample in samples)
            stands_alone = sum(each >= self.fast * best.bandwidth for each in bandwidths) == 1
            outliers = int(stands_alone and repeats > 2)
        return top_cluster(bandwidths, self.fast, outliers)

    def _hold_to_other_rails(self, results: dict[int, list[Sample]]) -> None:
        """Every pair of a rail may have had a slow NIC in it. Only the other rails show that."""
        fastest = top_cluster(list(self.healthy.values()), self.fast)
        raised = {}
        for rail, nics in self._samples.rails.items():
            tries = sum(2 if sample.bandwidth else 4 for sample in results[rail]) / len(nics)
            is_doubted = len(nics) == 2 or (self.healthy[rail] and tries < RESULTS_FOR_SLOW_RAIL)
            if is_doubted and self.healthy[rail] < self.fast * fastest:
                raised[rail] = fastest
            elif len(nics) <= FEW_NICS and (faster := self.find_faster_rail(rail)):
                raised[rail] = faster
        self.healthy |= raised

    def _note(self, sample: Sample) -> bool:
        """Enters a result for both ends, and says whether it is slow."""
        first, second, bandwidth, _ = sample
        is_fast = bandwidth > self.fast * self.healthy[self._samples.rail[first]] > 0
        for record, partner in ((self.records[first], second), (self.records[second], first)):
            record.partners.append(partner)
            record.best = max(record.best, bandwidth)
            if is_fast:
                record.fast.append(sample)
        return not is_fast

    def _attribute(self, sample: Sample, nic: int, partner: int) -> None:
        record, leaves = self.records[nic], self._leaves
        if record.is_cleared or (sample in self._crowded and record.was_often_slow):
            return
        # A partner that was only just fast may have been only just slow this time.
        has_margin = sample.bandwidth < self.records[partner].best * (1 - self.tolerance * 0.6)
        nics = () if has_margin and self.vouches(partner, nic) else (partner,)
        uplinks: tuple[int, ...] = ()
        if leaves.of[nic] != leaves.of[partner]:
            ends = leaves.of[nic], leaves.of[partner]
            limit = sample.bandwidth / self.fast
            uplinks = tuple(end for end in ends if leaves.capacity[end] <= limit)
        if not nics and not uplinks:
            record.slow.append(sample)
        elif not self._samples.is_lost[partner]:
            record.doubts.append(Doubt(sample.bandwidth, nics, uplinks))
