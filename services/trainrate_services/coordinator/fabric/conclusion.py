"""Names the parts that the fabric test's rounds show to be slow or cut."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from trainrate.v1.fabric_pb2 import Fabric, SlowLink
from trainrate_services.coordinator.fabric import messages
from trainrate_services.coordinator.fabric.leaves import Leaves
from trainrate_services.coordinator.fabric.nics import Doubt, Nics
from trainrate_services.coordinator.fabric.pairing import Pairer
from trainrate_services.coordinator.fabric.samples import Samples
from trainrate_services.coordinator.fabric.uplinks import Uplinks

#: The fewest slow results on which a NIC is named together with other parts.
FEWEST_DOUBTS = 3


@dataclass
class Fault:
    slowdown: float
    #: The NICs, and the leaves' uplinks, that would explain it as well.
    nics: set[int] = field(default_factory=set)
    uplinks: set[int] = field(default_factory=set)

    @property
    def status(self) -> str:
        return "cut" if self.slowdown == 1 else "slow"


def conclude(fabric: Fabric) -> None:
    """Fills in all that follows from the NICs, the rounds and the absent nodes."""
    for name in ("uplinks", "slow_links", "untested"):
        fabric.ClearField(name)
    if fabric.nics:
        Conclusion(fabric).write()


class Conclusion:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._samples = samples = Samples(fabric)
        self._leaves = leaves = Leaves(samples)
        self._nics = Nics(samples, leaves)
        self._uplinks = Uplinks(samples, leaves, self._nics)
        self._open = set(Pairer(samples, leaves, self._nics, self._uplinks.blamed).open)
        self._node_nics = defaultdict(list)
        for nic in samples.nics:
            self._node_nics[samples.node[nic]].append(nic)

        self._uplink_faults = {leaf: self._blame_uplink(leaf) for leaf in self._uplinks.blamed}
        faults = {nic: self._blame_nic(nic) for nic in samples.nics}
        self._nic_faults = {nic: fault for nic, fault in faults.items() if fault}
        for nic, fault in self._nic_faults.items():
            fault.nics &= self._nic_faults.keys()
            fault.uplinks = (fault.uplinks - leaves.unsure) & leaves.nics.keys()
            for leaf in fault.uplinks:
                twin = self._uplink_faults.setdefault(leaf, Fault(fault.slowdown))
                twin.nics.add(nic)
                twin.uplinks |= fault.uplinks - {leaf}

    def write(self) -> None:
        rates = [rate for rate in self._nics.healthy.values() if rate]
        self._fabric.bandwidth = median(rates) if rates else 0
        self._fabric.tolerance = self._nics.tolerance
        self._write_nics()
        self._write_uplinks()
        self._write_slow_links()
        self._write_untested()

    def _blame_uplink(self, leaf: int) -> Fault:
        verdict = self._uplinks.verdicts[leaf]
        slowdown = 1 - self._leaves.carried[leaf] / verdict.healthy
        return Fault(slowdown, uplinks=set(verdict.alternatives) & self._uplinks.blamed)

    def _blame_nic(self, nic: int) -> Fault | None:
        record = self._nics.records[nic]
        healthy = self._nics.healthy[self._samples.rail[nic]]
        if record.is_blamed:
            return Fault(1 - record.bandwidth / healthy)
        if record.is_cleared or nic in self._open or not healthy:
            return None
        doubts = [doubt for doubt in record.doubts if not self._is_explained(doubt)]
        if len(doubts) < FEWEST_DOUBTS or record.best > self._nics.fast * healthy:
            return None
        # Parts that every result involves are the alternatives; failing those, any that one does.
        nics, uplinks = [set(each.nics) for each in doubts], [set(each.uplinks) for each in doubts]
        fault = Fault(
            1 - record.best / healthy, set.intersection(*nics), set.intersection(*uplinks)
        )
        if not fault.nics and not fault.uplinks:
            fault.nics, fault.uplinks = set.union(*nics), set.union(*uplinks)
        return fault

    def _is_explained(self, doubt: Doubt) -> bool:
        partners = [self._nics.records[nic] for nic in doubt.nics]
        return not self._uplinks.blamed.isdisjoint(doubt.uplinks) or any(
            partner.is_blamed and self._nics.fast * partner.bandwidth <= doubt.bandwidth
            for partner in partners
        )

    def _write_nics(self) -> None:
        for index, nic in enumerate(self._fabric.nics):
            record, fault = self._nics.records[index], self._nic_faults.get(index)
            nic.status = fault.status if fault else "cleared" if record.is_cleared else "untested"
            nic.ClearField("bandwidth")
            nic.ClearField("latency")
            if record.is_cleared or (fault and record.is_blamed):
                nic.bandwidth = record.bandwidth
                if own := record.own:
                    nic.latency = median(sample.latency for sample in own)

    def _write_uplinks(self) -> None:
        leaves = self._leaves
        listed = sorted(leaves.nics.keys() - (leaves.unsure - self._uplinks.blamed))
        for leaf in listed if len(leaves.nics) > 1 else ():
            uplink = self._fabric.uplinks.add(switch=self._switch(leaf), nodes=self._nodes(leaf))
            verdict, fault = self._uplinks.verdicts.get(leaf), self._uplink_faults.get(leaf)
            is_cleared = verdict and verdict.is_cleared
            uplink.status = fault.status if fault else "cleared" if is_cleared else "untested"
            if fault or leaves.carried[leaf]:
                uplink.bandwidth = leaves.carried[leaf]

    def _write_slow_links(self) -> None:
        faults = self._nic_faults
        for node, nics in self._node_nics.items():
            name = self._samples.node_names[node]
            if self._is_whole_node(nics[0]):
                whole = Fault(
                    median(faults[nic].slowdown for nic in nics),
                    set().union(*(faults[nic].nics for nic in nics)),
                    set().union(*(faults[nic].uplinks for nic in nics)),
                )
                self._add(SlowLink(node=name, nodes=[name]), whole)
                continue
            for nic in filter(faults.__contains__, nics):
                interface = self._fabric.nics[nic].interface
                self._add(SlowLink(node=name, interface=interface, nodes=[name]), faults[nic])
        for leaf, fault in sorted(self._uplink_faults.items()):
            self._add(SlowLink(switch=self._switch(leaf), nodes=self._nodes(leaf)), fault)

    def _add(self, link: SlowLink, fault: Fault) -> None:
        others = [self._name_nic(nic) for nic in sorted(fault.nics)]
        for leaf in sorted(fault.uplinks):
            others.append(messages.name_uplink(self._switch(leaf), self._nodes(leaf)))
        link.slowdown = fault.slowdown
        link.alternatives.extend(dict.fromkeys(others))
        has_no_peers = not link.node and not fault.nics and bool(fault.uplinks)
        link.message = messages.describe(link, has_no_peers=has_no_peers)
        self._fabric.slow_links.append(link)

    def _write_untested(self) -> None:
        samples, add = self._samples, self._fabric.untested.add
        excused = {nic for nic, lost in enumerate(samples.is_lost) if lost} | set(self._nic_faults)
        on_rail = defaultdict(list)
        for nic, rail in enumerate(samples.rail):
            on_rail[rail].append(nic)
        for rail, all_nics in on_rail.items():
            nics = [nic for nic in all_nics if nic not in excused]
            name = self._fabric.nics[all_nics[0]].interface
            if len(all_nics) == 1:  # a matter only if its node has no NIC that can be tested
                nics = [nic for nic in nics if samples.node[nic] not in self._node_nics]
            elif nics and not self._nics.healthy[rail] and (error := self._find_error(rail)):
                add(nodes=self._names(nics), message=messages.dead_rail(name, error))
                continue
            elif nics and (faster := self._nics.find_faster_rail(rail)):
                slowdown = 1 - self._nics.healthy[rail] / faster
                add(nodes=self._names(nics), message=messages.slow_rail(name, slowdown))
            for nic in nics:
                if not self._nics.records[nic].is_cleared and (
                    self._leaves.of[nic] not in self._uplinks.blamed
                ):
                    message = messages.unsettled(self._name_nic(nic), nic in self._open)
                    add(nodes=self._names([nic]), message=message)

        for leaf, verdict in self._uplinks.verdicts.items():
            if verdict.is_suspect and leaf not in self._uplink_faults:
                name = messages.name_uplink(self._switch(leaf), self._nodes(leaf))
                add(nodes=self._nodes(leaf), message=messages.unsettled(name, True))
        for plane in self._uplinks.disconnected if self._fabric.bandwidth else ():
            nodes = dict.fromkeys(node for leaf in plane for node in self._nodes(leaf))
            add(nodes=nodes, message=messages.DISCONNECTED)

    def _find_error(self, rail: int) -> str:
        pairs = (pair for each in self._fabric.rounds for pair in each.pairs if pair.error)
        lost = self._samples.is_lost
        for pair in pairs:
            if self._samples.rail[pair.first] == rail and not lost[pair.first] | lost[pair.second]:
                return pair.error
        return ""

    def _is_whole_node(self, nic: int) -> bool:
        nics = self._node_nics.get(self._samples.node[nic], [])
        return len(nics) > 1 and all(each in self._nic_faults for each in nics)

    def _name_nic(self, index: int) -> str:
        nic = self._fabric.nics[index]
        return messages.name_nic(nic.node, "" if self._is_whole_node(index) else nic.interface)

    def _names(self, nics: list[int]) -> list[str]:
        return list(dict.fromkeys(self._fabric.nics[nic].node for nic in sorted(nics)))

    def _nodes(self, leaf: int) -> list[str]:
        return self._names([nic for nics in self._leaves.nics[leaf].values() for nic in nics])

    def _switch(self, leaf: int) -> str:
        return self._samples.switch[self._leaves.of.index(leaf)]
