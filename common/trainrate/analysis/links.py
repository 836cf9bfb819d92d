"""Slow links: the parts that a fabric test names, and paths that other jobs cast doubt on."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainrate.analysis.faults import failed_jobs
from trainrate.analysis.findings import Finding, NotJudged, listing, whereabouts
from trainrate.analysis.history import FabricTest, History
from trainrate.analysis.measurements import Measurement
from trainrate.analysis.model import as_loss
from trainrate.analysis.policy import POLICY
from trainrate.results.fabric import absences, is_fabric, is_judged
from trainrate.results.place import Place, set_place
from trainrate.v1 import fabric_pb2
from trainrate.v1.result_pb2 import Result, State


@dataclass(frozen=True, kw_only=True)
class SlowLink(Finding):
    """A NIC, all the NICs of a node, a leaf's uplink, or a path between nodes."""

    #: Empty for an uplink, whose place is the nodes under it.
    node: str
    interface: str = ""
    #: Only of an uplink.
    switch: str = ""
    #: 0.1 is 10% below the healthy bandwidth, and 1 is cut.
    slowdown: float
    #: Other parts that would explain the same evidence.
    alternatives: tuple[str, ...] = ()
    #: By a fabric test. Otherwise it is only a doubt.
    confirmed: bool = True

    @property
    def part(self) -> Hashable:
        return self.switch or self.place.nodes, self.interface

    def document(self) -> dict[str, Any]:
        lists = {"alternatives": list(self.alternatives), "nodes": list(self.place.nodes)}
        return super().document() | lists


@dataclass
class Links:
    """What the fabric tests say. For each part, the latest that judged it decides."""

    slow: list[SlowLink] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)
    #: A failed job for each node that dropped out.
    absences: list[Result] = field(default_factory=list)
    #: Where noise hid small losses.
    not_judged: list[NotJudged] = field(default_factory=list)
    #: By node, how many of its NICs were cleared.
    cleared: Counter[str] = field(default_factory=Counter)

    def sift(self, measurements: list[Measurement]) -> tuple[list[Measurement], list[NotJudged]]:
        """Sets aside the jobs across nodes that ran over a slow link: they would blame them all."""
        blamed = {node for link in self.slow for node in link.place.nodes}
        kept, set_aside = [], []
        for measured in measurements:
            place, name = Place(measured.place.nodes), measured.name
            slow = [node for node in place.nodes if node in blamed]
            if slow and place.is_multi_node and not is_fabric(measured.results[0]):
                message = f"{name} on {whereabouts(place)} ran over a slow link of {listing(slow)}."
                set_aside.append(NotJudged(place, message, workload=name))
            else:
                kept.append(measured)
        return kept, set_aside


def blind_spot(fabric: fabric_pb2.Fabric) -> str:
    """Empty unless noise has widened the limit."""
    if fabric.tolerance <= POLICY.link_loss:
        return ""
    return f"The network was noisy, so a link up to {fabric.tolerance:.0%} slow would not show."


def examine_links(tests: Sequence[FabricTest], repeats_within: float = 0) -> Links:
    """The `tests` come latest first."""
    links, later = Links(), _Later(repeats_within)
    slow: dict[Hashable, SlowLink] = {}
    cleared = set[tuple[str, str]]()
    for test in tests:
        fabric, names = test.result.fabric, test.machines
        later.move_to(test)
        for link in (link for link in fabric.slow_links if not later.settles(link)):
            found = _finding(link, test)
            slow.setdefault(found.part, found)
        for nodes, message in _untested(test.result):
            if own := tuple(names[n] for n in nodes if not later.has(names[n])):
                links.doubts.append(Finding(Place(own), message))
        if limit := blind_spot(fabric):
            own = tuple(names[n] for n in test.result.place.nodes if not later.has(names[n]))
            links.not_judged += [NotJudged(Place(own), limit, workload=test.result.name)] * bool(
                own
            )
        for failed in absences(test.result):
            if not later.has(node := names[failed.node]):
                set_place(failed, Place.on(node))
                links.absences.append(failed)
        cleared |= {(names[n.node], n.interface) for n in fabric.nics if n.status == "cleared"}
    links.slow = sorted(slow.values(), key=lambda link: -link.slowdown)
    links.doubts = list(dict.fromkeys(links.doubts))
    links.cleared.update(node for node, _ in cleared)
    return links


def compare_links(base: History, new: History) -> tuple[list[Finding], list[Finding]]:
    """Failures and doubts. As with a failed job, a fault that the baseline had too is a doubt."""
    before, now = (examine_links(s.fabric_tests, POLICY.repeats_within) for s in (base, new))
    known = {link.part for link in before.slow}
    absent = {result.node for result in before.absences}
    failures: list[Finding] = [link for link in now.slow if link.part not in known]
    doubts = [*(link for link in now.slow if link.part in known), *now.doubts]
    for job in failed_jobs(now.absences):
        found = Finding(job.place, f"{job.message} {job.detail}")
        (doubts if job.inconclusive or job.place.node in absent else failures).append(found)
    return failures, doubts


class _Later:
    """What has been tested again since one test."""

    def __init__(self, repeats_within: float) -> None:
        self._within = repeats_within
        #: When a node was last planned, and when a NIC or a leaf's uplink was last judged.
        self._times: dict[Hashable, float] = {}
        self._judged_nodes: list[tuple[float, set[str]]] = []

    def move_to(self, test: FabricTest) -> None:
        self._test, fabric, names = test, test.result.fabric, test.machines
        nics = [(names[nic.node], nic.interface) for nic in fabric.nics if is_judged(nic)]
        leaves = [(up.switch,) for up in fabric.uplinks if up.switch and is_judged(up)]
        for part in (*(names[node] for node in test.result.place.nodes), *nics, *leaves):
            self._times.setdefault(part, test.time)
        self._judged_nodes.append((test.time, {node for node, _ in nics}))

    def has(self, part: Hashable) -> bool:
        return self._is_later(self._times.get(part, -math.inf))

    def settles(self, link: fabric_pb2.SlowLink) -> bool:
        names, nics = self._test.machines, self._test.result.fabric.nics
        if link.node:
            own = [link.interface] if link.interface else _interfaces(nics, link.node)
            return all(self.has((names[link.node], interface)) for interface in own)
        # An uplink shows only under the load of many nodes, and may have no name.
        nodes = self._judged_nodes[-1][1] | {names[node] for node in link.nodes}
        again = (self._is_later(time) and judged >= nodes for time, judged in self._judged_nodes)
        return self.has((link.switch,)) or any(again)

    def _is_later(self, time: float) -> bool:
        return time - self._test.time > self._within


def _interfaces(nics: Iterable[fabric_pb2.Nic], node: str) -> list[str]:
    return [nic.interface for nic in nics if nic.node == node] or [""]


def _finding(link: fabric_pb2.SlowLink, test: FabricTest) -> SlowLink:
    nodes = tuple(test.machines[node] for node in link.nodes or filter(None, [link.node]))
    return SlowLink(
        Place(nodes),
        link.message,
        action="check_link",
        node=link.node and test.machines[link.node],
        interface=link.interface,
        switch=link.switch,
        slowdown=link.slowdown,
        alternatives=tuple(link.alternatives),
    )


def _untested(result: Result) -> Iterator[tuple[Sequence[str], str]]:
    """With the nodes of which a job that succeeded says too little: they must not pass either."""
    fabric = result.fabric
    yield from ((part.nodes, part.message) for part in fabric.untested)
    told = {
        node for parts in (fabric.slow_links, fabric.untested) for p in parts for node in p.nodes
    }
    told |= {part.node for parts in (fabric.slow_links, fabric.absent) for part in parts}
    on_rail = Counter(nic.rail for nic in fabric.nics)
    paired = [nic for nic in fabric.nics if on_rail[nic.rail] > 1]
    cleared = {nic.node for nic in paired} - {n.node for n in paired if n.status != "cleared"}
    left = [node for node in result.place.nodes if node not in told and node not in cleared]
    if left and result.state == State.STATE_SUCCEEDED:
        yield left, f"{result.name} did not clear every NIC of {listing(left)}. Run it again."


def slow_paths(
    by_work: Iterable[Sequence[Measurement]], limits: Iterable[float], faults: Iterable[Finding]
) -> Iterator[SlowLink]:
    """Multi-node jobs that lag beyond their work's limit, and that no node's fault explains."""
    blamed = {node for fault in faults for node in fault.place.nodes}
    for jobs, limit in zip(by_work, limits, strict=True):
        usual = statistics.median_high(job.log for job in jobs)
        for job in jobs:
            place, loss = Place(job.place.nodes), as_loss(usual - job.log)
            if place.is_multi_node and usual - job.log > limit and blamed.isdisjoint(place.nodes):
                yield SlowLink(
                    place,
                    f"{job.name} on {whereabouts(place)} is {loss:.0%} slower than on other nodes, "
                    "and no one node explains it. To name the part, run fabric on all of them.",
                    [job],
                    action="check_link",
                    node=place.node,
                    slowdown=loss,
                    confirmed=False,
                )
