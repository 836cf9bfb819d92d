"""A model of a leaf-spine fabric, on which the fabric test's own code runs.

A pair runs at the speed of its slower NIC, and pairs that cross an uplink share it max-min fairly.
The spine never limits, and each leaf has one path to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainrate.v1.fabric_pb2 import Fabric, Nic, Round
from trainrate_services.coordinator.fabric.conclusion import conclude
from trainrate_services.coordinator.fabric.rounds import next_round

#: A healthy NIC, in bytes per second.
RATE = 50e9
LATENCY = 10e-6

#: A part as (node, interface, leaf): a NIC has the first two, a node the first, an uplink the last.
Part = tuple[str, str, str]


@dataclass(frozen=True)
class Noise:
    #: The standard deviation of a result.
    deviation: float = 0.01
    #: The share of results that dip, by 5 to 50%.
    dips: float = 0.02
    #: The share of pairs that fail for no reason.
    errors: float = 0
    #: A pair's mean in a saturating round, against its best transfer.
    sustained: float = 1
    #: The standard deviation of the logarithm of a pair's weight at a full uplink.
    unfairness: float = 0


class Network:
    """Node N is `nN`, and its NICs are `railR`. An uplink carries one rail of a full leaf."""

    def __init__(
        self,
        nodes: int,
        rails: int,
        per_leaf: int,
        *,
        seed: int = 0,
        noise: Noise = Noise(),
        rail_optimized: bool = False,
        shuffled: bool = False,
    ) -> None:
        self.random, self.noise = np.random.default_rng(seed), noise
        leaves = np.arange(nodes) // per_leaf
        if shuffled:
            self.random.shuffle(leaves)
        #: By node and rail: each NIC's leaf, and its rate as a multiple of RATE.
        self.leaf = np.repeat(leaves[:, None], rails, axis=1)
        if rail_optimized:
            self.leaf = self.leaf * rails + np.arange(rails)
        self.nics = np.ones((nodes, rails))
        #: By leaf.
        self.uplinks = np.full(self.leaf.max() + 1, float(per_leaf))

    def describe(self, *, topology: bool) -> Fabric:
        return Fabric(
            nics=[
                Nic(
                    node=f"n{node}",
                    interface=f"rail{rail}",
                    rail=rail,
                    switch=f"leaf{leaf}" if topology else "",
                )
                for (node, rail), leaf in np.ndenumerate(self.leaf)
            ]
        )

    def test(self, *, topology: bool) -> Fabric:
        fabric = self.describe(topology=topology)
        while planned := next_round(fabric):
            fabric.rounds.append(self.measure(planned))
        conclude(fabric)
        return fabric

    def measure(self, planned: Round) -> Round:
        random, noise, count = self.random, self.noise, len(planned.pairs)
        ends = np.array([(pair.first, pair.second) for pair in planned.pairs])
        leaves = self.leaf.ravel()[ends]
        demands = self.nics.ravel()[ends].min(axis=1) * (random.random(count) >= noise.errors)
        crosses = leaves[:, 0] != leaves[:, 1]
        weights = random.lognormal(0, noise.unfairness, crosses.sum())
        rates = demands.copy()
        rates[crosses] = share_fairly(demands[crosses], leaves[crosses], self.uplinks, weights)
        if planned.saturate:
            rates *= noise.sustained
        else:  # the best transfer may have had the uplink more to itself
            alone = np.where(
                crosses, np.minimum(demands, self.uplinks[leaves].min(axis=1)), demands
            )
            rates += (alone - rates) * random.random(count) ** 2
        rates *= random.normal(1, noise.deviation, count)
        rates *= np.where(random.random(count) < noise.dips, random.uniform(0.5, 0.95, count), 1)
        for pair, rate in zip(planned.pairs, rates.tolist(), strict=True):
            if rate:
                pair.bandwidth, pair.latency = rate * RATE, 0 if planned.saturate else LATENCY
            else:
                pair.error = "timed out"
        return planned

    def name_parts(self, fabric: Fabric) -> set[Part]:
        """What the test named. A group of nodes counts as a leaf only if it is exactly that."""
        groups = {
            frozenset(f"n{node}" for node in np.nonzero(self.leaf == leaf)[0]): f"leaf{leaf}"
            for leaf in range(len(self.uplinks))
        }

        def name_leaf(switch: str, nodes: Sequence[str]) -> str:
            return switch or groups.get(frozenset(nodes), " ".join(nodes))

        return {
            (link.node, link.interface, "" if link.node else name_leaf(link.switch, link.nodes))
            for link in fabric.slow_links
        }


def share_fairly(
    demands: NDArray[np.float64],
    leaves: NDArray[np.int64],
    capacities: NDArray[np.float64],
    weights: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Weighted max-min fair rates, by progressive filling. Each flow uses two leaves' uplinks."""
    rates = np.zeros(len(demands))
    rising = np.ones(len(demands), bool)

    def sum_by_leaf(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(leaves.ravel(), values.repeat(2), len(capacities)).astype(float)

    while rising.any():
        left = np.maximum(capacities - sum_by_leaf(rates), 0)
        levels = (left / np.maximum(sum_by_leaf(weights * rising), 1e-12))[leaves].min(axis=1)
        level = levels[rising].min()
        settled = rising & (demands <= level * weights)
        if not settled.any():
            settled = rising & (levels <= level)
        rates[settled] = np.minimum(demands, level * weights)[settled]
        rising &= ~settled
    return rates
