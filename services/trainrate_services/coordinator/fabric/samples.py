"""A `Fabric`'s NICs and rounds as plain lists, without what lost nodes spoiled."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from trainrate.v1.fabric_pb2 import Fabric

#: Two indices into `Fabric.nics`.
Pairing = tuple[int, int]


class Sample(NamedTuple):
    first: int
    second: int
    #: 0 if the pair failed.
    bandwidth: float
    latency: float


class Samples:
    """A NIC is its index in `Fabric.nics`, and a node its index in `node_names`."""

    def __init__(self, fabric: Fabric) -> None:
        numbers: dict[str, int] = {}
        self.node = [numbers.setdefault(nic.node, len(numbers)) for nic in fabric.nics]
        self.node_names = list(numbers)
        self.rail = [nic.rail for nic in fabric.nics]
        self.switch = [nic.switch for nic in fabric.nics]
        absent = {each.node for each in fabric.absent}
        self.is_lost = lost = [nic.node in absent for nic in fabric.nics]

        present = defaultdict(list)
        for nic, rail in enumerate(self.rail):
            if not lost[nic]:
                present[rail].append(nic)
        #: The NICs that can still be paired, by rail.
        self.rails = {rail: nics for rail, nics in sorted(present.items()) if len(nics) > 1}
        self.nics = sorted(nic for nics in self.rails.values() for nic in nics)

        self.saturates = [each.saturate for each in fabric.rounds]
        self.rounds = [
            [
                Sample(pair.first, pair.second, pair.bandwidth, pair.latency)
                for pair in each.pairs
                if pair.bandwidth or not (lost[pair.first] or lost[pair.second])
            ]
            for each in fabric.rounds
        ]

    def select(self, *, saturate: bool) -> list[list[Sample]]:
        kinds = zip(self.rounds, self.saturates, strict=True)
        return [samples for samples, kind in kinds if kind == saturate]


def top_cluster(values: Sequence[float], share: float, outliers: int = 0) -> float:
    """The median of the values that reach `share` of the highest but `outliers`."""
    if not values:
        return 0
    anchor = sorted(values, reverse=True)[min(outliers, len(values) - 1)]
    return median(value for value in values if value >= share * anchor)
