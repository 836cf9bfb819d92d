"""Finds the leaves when there is no topology: the groups of nodes that are fast together.

A survey loads all NICs at once. A pair that then keeps its full bandwidth probably shares a leaf,
and one that does not, though both of its NICs can, crosses a full uplink. Greedy correlation
clustering turns those votes into groups.
"""

from collections import Counter
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from trainrate_services.coordinator.fabric.samples import Pairing, Samples

#: The share of the best result from which a pair has met no full uplink.
UNHINDERED = 0.85
#: A slow pair outweighs this many fast ones, as a pair is also fast across an uplink with room.
VETO = 3
#: Up to this many nodes, each meets every other.
ROUND_ROBIN = 10
#: Among more, the first rounds ignore the groups, until each node has met about this many.
BLIND_MEETINGS = 24
FEWEST_BLIND_ROUNDS, MOST_BLIND_ROUNDS = 3, 11
MOST_ROUNDS = 16
#: How often two groups must have met, since one slow result may be a dip.
MEETINGS = 2


class Survey:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        kinds = samples.saturates
        start = kinds.index(True) if True in kinds else len(kinds)
        end = start + len(list(takewhile(bool, kinds[start:])))
        self._is_over = end < len(kinds)
        self._opening, self._rounds = samples.rounds[:start], samples.rounds[start:end]

        self.length = len(self._rounds)
        self.is_small = len(samples.node_names) <= ROUND_ROBIN

        self._best = [0.0] * len(samples.node)
        for each in samples.rounds[:end]:
            for first, second, bandwidth, _ in each:
                self._best[first] = max(self._best[first], bandwidth)
                self._best[second] = max(self._best[second], bandwidth)
        self._met, fast, votes = self._count_votes()
        #: Each node's group.
        self.groups = self._join_islands(_cluster(votes))
        self._meetings = _sum_by_group(self._met, self.groups)
        self._fast_meetings = _sum_by_group(fast, self.groups)

    def find_unsure(self) -> set[int]:
        """The groups that may be only part of a leaf, or parts of several."""
        is_single = np.bincount(self.groups) == 1
        is_apart = (self._meetings >= MEETINGS) & (3 * self._fast_meetings <= self._meetings)
        np.fill_diagonal(is_apart, True)
        return set(np.flatnonzero(is_single | ~is_apart[:, ~is_single].all(axis=1)).tolist())

    def plan_opening(self) -> list[Pairing]:
        """One pair of each rail, no node in two: the rate that the survey compares with."""
        samples = self._samples
        if self._rounds:
            return []
        tried = {samples.rail[sample.first] for each in self._opening for sample in each}
        untried = [nics for rail, nics in samples.rails.items() if rail not in tried]
        pairs = []
        busy: set[int] = set()
        for nics in untried:
            free = [nic for nic in nics if samples.node[nic] not in busy]
            if len(free) > 1:
                pairs.append((free[0], free[1]))
                busy |= {samples.node[free[0]], samples.node[free[1]]}
        return pairs

    def plan(self) -> list[Pairing]:
        """The survey's next round. Empty when it is over."""
        samples, done = self._samples, len(self._rounds)
        count = len(samples.node_names)
        if self._is_over or done >= MOST_ROUNDS or not samples.rails:
            return []
        matchings = [_round_robin(count, done)] if self.is_small else self._match_groups()
        if not matchings:
            return []
        cut = self._find_cut()
        pairs = []
        for position, nics in enumerate(samples.rails.values()):
            nic_of = {samples.node[nic]: nic for nic in nics if nic not in cut}
            matching = matchings[position % len(matchings)]
            pairs += [(nic_of[a], nic_of[b]) for a, b in matching if a in nic_of and b in nic_of]
        return pairs

    def _count_votes(self) -> tuple[NDArray[np.float32], ...]:
        """For every two nodes: how often they met, how often they were fast, and the net vote."""
        samples, count = self._samples, len(self._samples.node_names)
        node, best = np.array(samples.node), np.array(self._best)
        limit = UNHINDERED * best.max()  # so a slower rail abstains
        met, fast, votes = np.zeros((3, count, count), np.float32)
        for each in filter(None, self._rounds):
            firsts, seconds, bandwidths, _ = map(np.array, zip(*each, strict=True))
            is_fast = bandwidths > limit
            is_hindered = ~is_fast & (np.minimum(best[firsts], best[seconds]) > limit)
            # Two nodes that meet on several rails have one vote, so that a dip is outvoted.
            meetings, which = np.unique(node[firsts] * count + node[seconds], return_inverse=True)
            ayes, noes = np.bincount(which, is_fast), np.bincount(which, is_hindered)
            is_for = (ayes > 0) & (ayes >= noes)
            met.flat[meetings] += 1
            fast.flat[meetings] += is_for
            # Being fast says the more, the more of the others were not.
            votes.flat[meetings] += is_for * (1.01 - is_for.mean()) - VETO * (noes > ayes)
        return met + met.T, fast + fast.T, votes + votes.T

    def _join_islands(self, groups: NDArray[np.int64]) -> NDArray[np.int64]:
        """Nodes that connect only with each other are one group, unless they are the majority."""
        node, count = np.array(self._samples.node), len(groups)
        connected = [sample[:2] for each in self._rounds for sample in each if sample.bandwidth]
        if connected and len(self._rounds) >= FEWEST_BLIND_ROUNDS:
            firsts, seconds = node[connected].T
            graph = coo_array((np.ones(len(connected)), (firsts, seconds)), shape=(count, count))
            islands = connected_components(graph, directed=False)[1]
            groups = np.where(2 * np.bincount(islands)[islands] <= count, count + islands, groups)
        return np.unique(groups, return_inverse=True)[1]

    def _match_groups(self) -> list[list[Pairing]]:
        """Pairs of nodes whose groups have met least; in a large fabric, others on each rail."""
        samples, done = self._samples, len(self._rounds)
        count = len(samples.node_names)
        per_round = min(len(samples.rails), count // ROUND_ROBIN)
        if done < np.clip(BLIND_MEETINGS / per_round, FEWEST_BLIND_ROUNDS, MOST_BLIND_ROUNDS):
            groups, meetings = np.arange(count), self._met.copy()
        else:
            groups, meetings = self.groups, self._meetings.copy()
        np.fill_diagonal(meetings, np.inf)
        present = np.unique([samples.node[nic] for nic in samples.nics])
        if meetings[np.ix_(*[np.unique(groups[present])] * 2)].min() >= MEETINGS:
            return []

        random = np.random.default_rng(done)
        sizes = np.bincount(groups)[groups]
        matchings = []
        for position in range(per_round):
            # Neighbours by name tend to share a leaf, but most rails must fill the uplinks.
            by_name = position % 4 == 3
            shuffled = random.permutation(present)
            order = present if by_name else shuffled[np.argsort(sizes[shuffled], kind="stable")]
            matchings.append(_match(order, groups, meetings))
        return matchings

    def _find_cut(self) -> set[int]:
        """NICs that only ever fail, in a node whose others work. Each would delay every round."""
        node = self._samples.node
        failures = Counter(
            nic for each in self._rounds for s in each if not s.bandwidth for nic in s[:2]
        )
        working = {node[nic] for nic, best in enumerate(self._best) if best}
        return {
            nic
            for nic, count in failures.items()
            if count >= MEETINGS and not self._best[nic] and node[nic] in working
        }


def _round_robin(count: int, turn: int) -> list[Pairing]:
    """The circle method. With an odd count, the node that is paired with `count` sits out."""
    last = count - 1 + count % 2
    if turn >= last:
        return []
    across = [((turn + step) % last, (turn - step) % last) for step in range(1, (last + 1) // 2)]
    return [(turn, last), *across]


def _match(
    order: NDArray[np.int64], groups: NDArray[np.int64], meetings: NDArray[np.float32]
) -> list[Pairing]:
    """Gives each node the next in `order` among those whose group its own has met least."""
    pairs = []
    group_at = groups[order]
    taken = np.zeros(len(order), np.float32)
    for position, group in enumerate(group_at):
        if taken[position]:
            continue
        taken[position] = np.inf
        costs = meetings[group, group_at] + taken
        choice = costs.argmin()
        if costs[choice] < np.inf:
            taken[choice] = np.inf
            meetings[group, group_at[choice]] += 1
            meetings[group_at[choice], group] += 1
            pairs.append((int(order[position]), int(order[choice])))
    return pairs


def _cluster(votes: NDArray[np.float32]) -> NDArray[np.int64]:
    """Merges neighbours by name first, wherever two groups' net vote is for it."""
    groups = np.arange(len(votes))
    firsts, seconds = np.nonzero(np.triu(votes) > 0)
    order = np.lexsort((-votes[firsts, seconds], seconds - firsts))
    between = votes.copy()
    for first, second in zip(firsts[order], seconds[order], strict=True):
        kept, merged = groups[first], groups[second]
        if kept != merged and between[kept, merged] > 0:
            between[kept] += between[merged]
            between[:, kept] += between[:, merged]
            groups[groups == merged] = kept
    return groups


def _sum_by_group(matrix: NDArray[np.float32], groups: NDArray[np.int64]) -> NDArray[np.float32]:
    sums = np.zeros([groups.max(initial=-1) + 1] * 2, np.float32)
    firsts, seconds = np.nonzero(matrix)
    np.add.at(sums, (groups[firsts], groups[seconds]), matrix[firsts, seconds])
    return sums
