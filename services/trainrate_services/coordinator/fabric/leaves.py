"""Which leaf each NIC is on, and how much each uplink has been seen to carry."""

from collections import defaultdict
from statistics import median

from trainrate.analysis.policy import POLICY
from trainrate_services.coordinator.fabric.grouping import Survey
from trainrate_services.coordinator.fabric.samples import Samples


class Leaves:
    """The topology's switches, or without one the survey's groups. A leaf is a number."""

    def __init__(self, samples: Samples) -> None:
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

        #: A lower bound on each uplink's capacity.
        self.carried = [0.0] * (max(self.of, default=-1) + 1)
        for each, saturate in zip(samples.rounds, samples.saturates, strict=True):
            crossing = defaultdict(list)
            for first, second, bandwidth, _ in each:
                if self.of[first] != self.of[second]:
                    crossing[self.of[first]].append(bandwidth)
                    crossing[self.of[second]].append(bandwidth)
            for leaf, bandwidths in crossing.items():
                # Best transfers need not be simultaneous, so they do not add up.
                total = sum(bandwidths) if saturate else max(bandwidths)
                self.carried[leaf] = max(self.carried[leaf], total)

        #: The same, but a node that joined no group is taken to be behind an ordinary uplink.
        self.capacity = self.carried.copy()
        if self.unsure and samples.nics:
            ordinary = median(self.carried[self.of[nic]] for nic in samples.nics)
            for leaf in self.unsure & self.nics.keys():
                if all(len(nics) == 1 for nics in self.nics[leaf].values()):
                    self.capacity[leaf] = max(self.carried[leaf], ordinary)

    def has_room(self, leaf: int, rates: list[float]) -> bool:
        """Whether pairs of these rates can cross the uplink without contending for it."""
        return len(rates) <= 1 or sum(rates) < POLICY.sustained_bandwidth * self.capacity[leaf]
