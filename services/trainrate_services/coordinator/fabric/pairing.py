"""Chooses partners for the NICs that are not yet cleared or blamed, so that no pairs contend."""

from collections import defaultdict
from collections.abc import Iterable

from trainrate_services.coordinator.fabric.leaves import Leaves
from trainrate_services.coordinator.fabric.nics import Nics
from trainrate_services.coordinator.fabric.samples import Pairing, Samples

#: A NIC that finds no healthy partner is given up after this many results. An error counts twice.
MOST_DOUBTS = 6
#: How many NICs of other leaves are considered as one NIC's partner.
CANDIDATES = 32


class Pairer:
    def __init__(self, samples: Samples, leaves: Leaves, nics: Nics, slow_uplinks: set[int]):
        self._samples, self._leaves, self._nics = samples, leaves, nics
        self._records = nics.records
        self._slow_uplinks = slow_uplinks
        self._pairs: list[Pairing] = []
        self._busy: set[int] = set()
        self._waiting: set[int] = set()
        self._loads: dict[int, list[float]] = defaultdict(list)
        #: The NICs that another round could settle.
        self.open = [nic for nic in samples.nics if self._is_open(nic)]

    def plan(self) -> list[Pairing]:
        """The next round. Empty when there is nothing to learn."""
        records = self._records
        waiting = sorted(self._thin_out(self.open), key=self._urgency)
        self._waiting = set(waiting)
        # Suspects take the healthy NICs of their leaf, and the others pair up within it.
        for nic in waiting:
            if records[nic].partners and not records[nic].fast:
                self._pair(nic, (m for m in self._free_mates(nic) if self._nics.vouches(m, nic)))
        for nic in waiting:
            if records[nic].fast:
                self._pair(nic, (mate for mate in self._free_mates(nic) if records[mate].fast))
            elif not records[nic].partners:
                self._pair(nic, (m for m in self._free_mates(nic) if not records[m].is_blamed))
        # Those left over try another leaf, and then each other.
        for nic in waiting:
            if nic not in self._busy and self._may_cross(nic):
                self._pair(nic, self._free_strangers(nic))
        for nic in waiting:
            met = records[nic].partners.count
            mates = self._free_mates(nic)
            self._pair(nic, (mate for mate in mates if mate in self._waiting and met(mate) < 3))
        if waiting and not self._pairs:
            self._pair(waiting[0], self._free_mates(waiting[0]))
        return self._pairs

    def _is_open(self, nic: int) -> bool:
        record = self._records[nic]
        if record.is_cleared or record.is_blamed:
            return False
        if any(self._nics.vouches(mate, nic) for mate in self._mates(nic) if mate != nic):
            return True
        doubts = sum(1 if doubt.bandwidth else 2 for doubt in record.doubts)
        if doubts >= MOST_DOUBTS:
            return doubts < 2 * MOST_DOUBTS and self._has_partner_across(nic)
        return self._may_cross(nic) or any(
            mate != nic and not self._records[mate].is_blamed for mate in self._mates(nic)
        )

    def _has_partner_across(self, nic: int) -> bool:
        """Whether a cleared NIC of another leaf can be reached at full speed."""
        leaf_of = self._leaves.of
        return self._is_wide(nic) and any(
            self._records[other].is_cleared and self._is_wide(other)
            for other in self._samples.rails[self._samples.rail[nic]]
            if leaf_of[other] != leaf_of[nic]
        )

    def _thin_out(self, nics: list[int]) -> list[int]:
        """A group may hide an uplink, so suspects take their last test under a light load."""
        records = self._records
        if self._leaves.are_guessed:
            often_slow = [nic for nic in nics if records[nic].was_often_slow]
            return [min(often_slow, key=self._urgency)] if often_slow else nics
        if not self._leaves.survey:
            return nics
        # A third of each node's NICs, or with fewer rails a third of all.
        scope = self._samples.node if len(self._samples.rails) > 2 else [0] * len(records)
        turns = {scope[nic]: nic % 3 for nic in nics if records[nic].is_near_blame}
        return [nic for nic in nics if turns.get(scope[nic], nic % 3) == nic % 3]

    def _urgency(self, nic: int) -> tuple[bool, int, int]:
        """First those that one result would make a sure partner, but none before its first."""
        record = self._records[nic]
        is_early = not record.partners or len(record.fast) == 1
        return not is_early, len(record.slow) + len(record.fast), len(record.partners)

    def _mates(self, nic: int) -> list[int]:
        return self._leaves.nics[self._leaves.of[nic]][self._samples.rail[nic]]

    def _free_mates(self, nic: int) -> list[int]:
        """The free NICs of its leaf and rail, those after it first."""
        if nic in self._busy:
            return []
        mates = self._mates(nic)
        at = mates.index(nic)
        return self._first_free(mates[at + 1 :] + mates[:at])

    def _free_strangers(self, nic: int) -> list[int]:
        """The free NICs of other leaves whose uplinks have room: the healthy ones, if any."""
        leaf_of, records = self._leaves.of, self._records
        nics = self._samples.rails[self._samples.rail[nic]]
        at = nics.index(nic)
        free = self._first_free(
            other
            for other in nics[at + 1 :] + nics[:at]
            if leaf_of[other] != leaf_of[nic]
            and not records[other].is_blamed
            and self._may_cross(other)
        )
        wide = [other for other in free if self._is_wide(other)] or free
        return [other for other in wide if records[other].fast] or wide

    def _first_free(self, nics: Iterable[int]) -> list[int]:
        free = []
        for nic in nics:
            if nic not in self._busy:
                free.append(nic)
                if len(free) == CANDIDATES:
                    break
        return free

    def _is_wide(self, nic: int) -> bool:
        """Whether its uplink has carried as much as one healthy pair."""
        healthy = self._nics.healthy[self._samples.rail[nic]]
        return self._leaves.capacity[self._leaves.of[nic]] > self._nics.fast * healthy

    def _may_cross(self, nic: int) -> bool:
        leaf = self._leaves.of[nic]
        if leaf in self._slow_uplinks and not self._is_wide(nic):
            return False
        return self._leaves.has_room(leaf, [*self._loads[leaf], self._rate(nic)])

    def _rate(self, nic: int) -> float:
        """The most that its pair may take of an uplink."""
        return self._nics.peak[self._samples.rail[nic]] or float("inf")

    def _pair(self, nic: int, candidates: Iterable[int]) -> None:
        record = self._records[nic]

        def cost(other: int) -> tuple[bool, bool, int]:
            # A suspect needs a partner that is sure; any other NIC, one that needs a result too.
            is_suspect = bool(record.partners) and not record.fast
            suits = self._records[other].is_cleared if is_suspect else other in self._waiting
            meetings = record.partners.count(other)
            return meetings > 1 and not is_suspect, not suits, meetings

        partner = min(candidates, key=cost, default=None)
        if partner is None:
            return
        self._pairs.append((nic, partner))
        self._busy |= {nic, partner}
        if self._leaves.of[nic] != self._leaves.of[partner]:
            for end in (nic, partner):
                self._loads[self._leaves.of[end]].append(self._rate(end))
