"""What the saturating rounds say of each uplink, and which ones to load next.

Uplinks are taken to be built alike. One falls short if it carries less than its peers have, though
its NICs offered more and the uplinks at the other ends had room for it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median_high

from trainrate.analysis.policy import POLICY
from trainrate_services.coordinator.fabric.leaves import Leaves
from trainrate_services.coordinator.fabric.loading import load_uplinks
from trainrate_services.coordinator.fabric.nics import Nics
from trainrate_services.coordinator.fabric.samples import (
    Pairing,
    Sample,
    Samples,
    top_cluster,
)

MOST_ROUNDS = 12
#: Below this share of a rail, an uplink looks oversubscribed 2:1 or more.
TWO_TO_ONE = 0.6


@dataclass
class Flow:
    """The traffic between two leaves in one round."""

    carried: float = 0
    #: What the NICs of the pairs that connected, and of those that failed, could have sent.
    offered: float = 0
    failed: float = 0


#: A round's flows, by both of their leaves.
Traffic = dict[int, dict[int, Flow]]


@dataclass
class Verdict:
    #: What a healthy one would carry in its place. 0 if nothing shows that.
    healthy: float = 0
    #: The same, less what its pairs may lose by not pausing.
    expected: float = 0
    is_cleared: bool = False
    shortfalls: int = 0
    #: The leaves that would explain its shortfalls as well.
    alternatives: list[int] = field(default_factory=list)

    @property
    def is_suspect(self) -> bool:
        return self.expected > 0 and not self.is_cleared

    @property
    def is_blamed(self) -> bool:
        return self.is_suspect and self.shortfalls >= POLICY.uplink_failures


class Uplinks:
    def __init__(self, samples: Samples, leaves: Leaves, nics: Nics) -> None:
        self._samples, self._leaves, self._fast = samples, leaves, nics.fast
        self._rate = [record.bandwidth for record in nics.records]
        rounds = samples.select(saturate=True)
        if leaves.survey:  # whose rounds also load the nodes that it could not place
            rounds = rounds[leaves.survey.length :]
        self._rounds = [self._sum_flows(each) for each in rounds]
        #: The rounds in which a leaf had all its partners to itself.
        self._turns = Counter(
            leaf
            for traffic in self._rounds
            for leaf, flows in traffic.items()
            if all(len(traffic[other]) == 1 for other in flows)
        )
        groups_are_noise = leaves.survey and nics.tolerance > 2 * POLICY.link_loss
        self._planes = [] if groups_are_noise else self._find_planes()
        self.verdicts = {leaf: Verdict() for plane in self._planes for leaf in plane}
        #: Sets of three or more leaves between which nothing connects.
        self.disconnected: list[list[int]] = []
        for plane in self._planes:
            self._judge(plane)
        self._find_isolated_groups()
        self.blamed = {leaf for leaf, verdict in self.verdicts.items() if verdict.is_blamed}

    def plan(self) -> list[Pairing]:
        """The next round. The first loads all uplinks, and later ones the suspects."""
        if len(self._rounds) >= MOST_ROUNDS:
            return []
        pairs = []
        for plane in self._planes:
            targets = self._choose_targets(plane) if self._rounds else plane
            if targets:
                pairs += load_uplinks(self._leaves, plane, targets, self._rate)
        return pairs

    def _find_planes(self) -> list[list[int]]:
        """The sets of leaves that share rails. In a rail-optimized fabric each rail is one."""
        on_rail = defaultdict(set)
        for leaf, rails in self._leaves.nics.items():
            for rail in rails if leaf not in self._leaves.unsure else ():
                on_rail[rail].add(leaf)
        planes: list[set[int]] = []
        for joined in on_rail.values():
            apart = [plane for plane in planes if plane.isdisjoint(joined)]
            planes = [*apart, joined.union(*(plane for plane in planes if plane not in apart))]
        return [sorted(plane) for plane in planes if len(plane) > 1]

    def _sum_flows(self, samples: list[Sample]) -> Traffic:
        leaf_of, rate = self._leaves.of, self._rate
        traffic: Traffic = defaultdict(dict)
        for first, second, bandwidth, _ in samples:
            here, there = leaf_of[first], leaf_of[second]
            if there not in traffic[here]:
                traffic[here][there] = traffic[there][here] = Flow()
            flow = traffic[here][there]
            flow.carried += bandwidth
            if bandwidth:
                flow.offered += min(rate[first], rate[second])
            else:
                flow.failed += min(rate[first], rate[second])
        return traffic

    def _find_offers(self, plane: list[int]) -> dict[int, list[float]]:
        """The most that each leaf can exchange with all the others, on each of its rails."""
        offers = defaultdict(list)
        leaf_of, rate, members = self._leaves.of, self._rate, set(plane)
        for nics in self._samples.rails.values():
            ranked = sorted((nic for nic in nics if leaf_of[nic] in members), key=rate.__getitem__)
            own = defaultdict(list)
            for nic in reversed(ranked):
                own[leaf_of[nic]].append(rate[nic])
            for leaf, rates in own.items():
                others = (rate[nic] for nic in reversed(ranked) if leaf_of[nic] != leaf)
                offers[leaf].append(sum(map(min, rates, others)))
        return offers

    def _judge(self, plane: list[int]) -> None:
        carried = self._leaves.carried
        working = [leaf for leaf in plane if carried[leaf]]
        if not working and len(plane) > 2:
            self.disconnected += [plane] if self._rounds else []
            return
        sustained = self._learn_sustained_share(plane)
        offers = self._find_offers(plane) | self._find_offers(working)
        for leaf in plane:
            verdict, offer = self.verdicts[leaf], sustained * sum(offers[leaf])
            if len(working) > 2 or (working and leaf not in working):
                capacity = self._find_peer_capacity(leaf, working)
                verdict.healthy = min(capacity, sum(offers[leaf]))
                verdict.expected = min(capacity, offer)
            else:
                verdict.alternatives = [other for other in working or plane if other != leaf]
                verdict.healthy = min(self._find_one_rail(plane), sum(offers[leaf]))
                verdict.expected = self._expect_without_peers(leaf, sustained * verdict.healthy)
            verdict.is_cleared = carried[leaf] > self._fast * verdict.expected > 0
            if verdict.is_suspect:
                verdict.shortfalls = sum(
                    self._falls_short(leaf, t, sustained) for t in self._rounds
                )
                if not verdict.shortfalls and self._turns[leaf] >= POLICY.uplink_failures:
                    self.verdicts[leaf] = Verdict()  # the others cannot take enough from it
            elif verdict.alternatives and carried[leaf] < self._fast * offer:
                self.verdicts[leaf] = Verdict()  # it is full, and no peer shows if rightly so

    def _find_isolated_groups(self) -> None:
        """A group that the survey never got out of is cut off, whatever the other groups are."""
        leaves = self._leaves
        groups = [leaf for leaf in leaves.nics if leaves.survey and not leaves.is_one_node(leaf)]
        for leaf in groups if len(groups) > 1 else ():
            if not leaves.capacity[leaf] and leaf not in self.verdicts:
                self.verdicts[leaf] = Verdict(1, 1, shortfalls=int(POLICY.uplink_failures))

    def _learn_sustained_share(self, plane: list[int]) -> float:
        """A pair's mean against its best transfer, as seen at uplinks that were not full."""
        shares = [
            sum(flow.carried for flow in traffic[leaf].values()) / offered
            for traffic in self._rounds
            for leaf in plane
            if (offered := sum(flow.offered for flow in traffic[leaf].values()))
        ]
        return min(max(top_cluster(shares, self._fast), POLICY.sustained_bandwidth), 1)

    def _find_peer_capacity(self, leaf: int, working: list[int]) -> float:
        carried = self._leaves.carried
        if not self._leaves.survey:
            return top_cluster([carried[peer] for peer in working], self._fast, len(working) // 8)
        # A group may have nodes of several leaves, so half of them must agree.
        capacities = [carried[p] * min(1, self._size(leaf) / self._size(p)) for p in working]
        typical = median_high(capacities)
        agree = sum(self._fast * typical < each < typical / self._fast for each in capacities)
        return typical if 2 * agree >= len(working) else 0

    def _find_one_rail(self, plane: list[int]) -> float:
        """What the NICs of one rail of the largest leaf can send."""
        rails = (nics for leaf in plane for nics in self._leaves.nics[leaf].values())
        return max(sum(self._rate[nic] for nic in nics) for nics in rails)

    def _expect_without_peers(self, leaf: int, one_rail: float) -> float:
        """Two leaves are held to one rail of their nodes, and doubtful groups to one pair."""
        leaves = self._leaves
        one_pair = one_rail / max(map(len, leaves.nics[leaf].values()))
        may_be_by_design = self._fast * one_pair < leaves.carried[leaf] < one_rail * TWO_TO_ONE
        return one_pair if leaves.survey and (leaves.unsure or may_be_by_design) else one_rail

    def _size(self, leaf: int) -> int:
        return sum(map(len, self._leaves.nics[leaf].values()))

    def _falls_short(self, leaf: int, traffic: Traffic, sustained: float) -> bool:
        verdict = self.verdicts[leaf]
        carried = sum(flow.carried for flow in traffic[leaf].values())
        attainable = 0.0
        for other, flow in traffic[leaf].items():
            # Stray errors lower the load, but if every pair fails the uplink is cut.
            offered = sustained * (flow.offered if carried else flow.failed)
            known = self._leaves.carried[other] * (1 - POLICY.link_loss / 2)
            room = max(0, known - sum(each.carried for each in traffic[other].values()))
            attainable += offered if verdict.alternatives else min(offered, flow.carried + room)
        return carried < self._fast * min(verdict.expected, attainable)

    def _choose_targets(self, plane: list[int]) -> list[int]:
        verdicts, turns = self.verdicts, self._turns
        targets = [leaf for leaf in plane if verdicts[leaf].is_suspect and leaf not in self.blamed]
        working = [leaf for leaf in plane if self._leaves.carried[leaf]]
        if len(working) == 3:
            # Loaded all at once, two slow uplinks would hold the third to their own rate.
            targets += [leaf for leaf in working if not turns[leaf] and leaf not in targets]
        targets.sort(key=lambda leaf: (turns[leaf], verdicts[leaf].shortfalls))
        return targets[: len(plane) // 2 if len(plane) > 5 else 1]
