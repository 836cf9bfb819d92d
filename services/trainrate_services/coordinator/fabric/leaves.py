"""Which leaf each NIC is on, and how much each uplink has been seen to carry."""

import math
from collections import defaultdict
from statistics import median

from trainrate.analysis.policy import POLICY
from trainrate_services.coordinator.fabric.samples import Samples


class Leaves:
    """The topology's switches, or without one the survey's groups. A leaf is a number."""

    def __init__(self, samples: Samples) -> None:
        # An idle coordinator does without numpy.
        from trainrate_services.coordinator.fabric.grouping import Survey

        self.survey = None if any(samples.switch) else Survey(samples)
        #: Each NIC's leaf.
        self.of: list[int]
        #: Groups that may not be leaves. Their uplinks are neither loaded nor judged.
        self.unsure: set[int] = set()
        if self.survey:
            self.of = self.survey.groups[samples.node].tolist()
            self.unsure = self.survey.find_unsure()
        else:
            numbers: dict[str, int] = {}
            self.of = [numbers.setdefault(switch, len(numbers)) for switch in samples.switch]

        #: Each leaf's NICs that can be paired, by rail.
        self.nics: dict[int, dict[int, list[int]]] = {}
        for nic in samples.nics:
            self.nics.setdefault(self.of[nic], {}).setdefault(samples.rail[nic], []).append(nic)

        #: The most that each uplink has carried in a saturating round.
        self.carried = [0.0] * (max(self.of, default=-1) + 1)
        #: A lower bound on each uplink's capacity.
        self.capacity = self.carried.copy()
        for each, saturate in zip(samples.rounds, samples.saturates, strict=True):
            crossing = defaultdict(list)
            sums: dict[int, float] = defaultdict(float)
            for first, second, bandwidth, _ in each:
                ends = self.of[first], self.of[second]
                for leaf in ends if ends[0] != ends[1] else ():
                    crossing[leaf].append(bandwidth)
                    if saturate and self.unsure.isdisjoint(ends):
                        sums[leaf] += bandwidth
            for leaf, bandwidths in crossing.items():
                self.carried[leaf] = max(self.carried[leaf], sums[leaf])
                # Best transfers need not be simultaneous, so they do not add up.
                total = sum(bandwidths) if saturate else max(bandwidths)
                self.capacity[leaf] = max(self.capacity[leaf], total)

        if self.survey and samples.nics:
            self._assume_capacities(samples)
        #: Whether groups rest on so few meetings that they may well be wrong.
        self.are_guessed = bool(self.survey and self.survey.is_small)

    def _assume_capacities(self, samples: Samples) -> None:
        """One group shows no uplink at all, and a node in none is behind an ordinary one."""
        singles = set(filter(self.is_one_node, self.nics))
        if len(groups := self.nics.keys() - singles) == 1:
            self.capacity[groups.pop()] = math.inf
        ordinary = median(self.capacity[self.of[nic]] for nic in samples.nics)
        for leaf in singles:
            self.capacity[leaf] = max(self.capacity[leaf], ordinary)

    def is_one_node(self, leaf: int) -> bool:
        return all(len(nics) == 1 for nics in self.nics[leaf].values())

    def has_room(self, leaf: int, rates: list[float]) -> bool:
        """Whether pairs of these rates can cross the uplink without contending for it."""
        capacity = 0 if self.are_guessed else self.capacity[leaf]
        return len(rates) <= 1 or sum(rates) < POLICY.sustained_bandwidth * capacity
