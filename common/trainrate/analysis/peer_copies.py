"""Finds the slow pair of GPUs in `peer_copy`'s table, or the GPU whose paths are slow.

Healthy pairs differ by their topology. So a pair is held only against the paths of its kind in its
node, and against the same pair on nodes that are built alike.
"""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from trainrate.analysis.findings import Finding, listing
from trainrate.analysis.inventory import HardwareFault
from trainrate.analysis.measurements import Measurement, is_disturbed, remedy_for
from trainrate.analysis.policy import POLICY
from trainrate.results.grouping import grouped
from trainrate.results.peer_paths import path_name
from trainrate.results.place import Place
from trainrate.v1.interconnect_pb2 import PeerCopy

Pair = tuple[int, int]
# With so many nodes built alike, a PCIe path that is slow on most of them is slow by design.
_FEWEST_FOR_DESIGN = 3


class _Node(NamedTuple):
    measured: Measurement
    #: Each pair's best, over repeats and retests.
    copies: dict[Pair, PeerCopy]
    #: NVSwitches connect all its GPUs alike, whatever links one of them has lost.
    is_switched: bool

    @classmethod
    def of(cls, measured: Measurement) -> "_Node":
        copies = [
            copy
            for result in (*measured.results, *measured.unrepeated)
            for copy in result.interconnect.peer_copies
            if max(_pair(copy)) < len(measured.place.devices) and 0 < copy.bandwidth < math.inf
        ]
        best = {_pair(copy): copy for copy in sorted(copies, key=lambda copy: copy.bandwidth)}
        return cls(measured, best, any(copy.path.nvswitch for copy in copies))

    def is_on_nvlink(self, copy: PeerCopy) -> bool:
        return self.is_switched or bool(copy.path.nvlinks)

    def limit(self, copy: PeerCopy) -> float:
        return POLICY.probe_lag if self.is_on_nvlink(copy) else POLICY.pcie_lag

    @property
    def design(self) -> Hashable:
        """Without the NVLinks, so that a node that has lost some keeps its peers."""
        pcie = tuple(copy.path.pcie for _, copy in sorted(self.copies.items()))
        return self.measured.work, self.measured.hardware.model, self.measured.place.device, pcie


class _Lag(NamedTuple):
    copy: PeerCopy
    #: The bandwidth that it should have, and whose that is.
    usual: float
    whose: str

    @property
    def loss(self) -> float:
        return 1 - self.copy.bandwidth / self.usual


def without_cpu_copies(measurements: Sequence[Measurement]) -> list[Measurement]:
    """CPU sets have no links between them, so their copies show only noise and caches."""
    return [
        measured
        for measured in measurements
        if not (measured.results[0].interconnect.peer_copies and measured.place.is_cpu)
    ]


def slow_peer_copies(measurements: Sequence[Measurement]) -> Iterator[Finding]:
    """Faults are `HardwareFault`s, and the others doubts."""
    nodes = map(_Node.of, measurements)
    for alike in grouped((node for node in nodes if node.copies), lambda n: n.design).values():
        same_pairs = grouped((c for node in alike for c in node.copies.values()), _pair)
        usual = {
            pair: statistics.median_high(copy.bandwidth for copy in copies)
            for pair, copies in same_pairs.items()
        }
        for node in alike:
            lags = _behind_like_paths(node)
            if len(alike) >= _FEWEST_FOR_DESIGN:
                lags = [lag for lag in lags if node.is_on_nvlink(lag.copy)]
            lags += (
                _Lag(copy, usual[pair], "the same pair on other nodes")
                for pair, copy in node.copies.items()
            )
            slow = [lag for lag in lags if lag.loss > node.limit(lag.copy)]
            yield from _name_parts(node, slow)


def _pair(copy: PeerCopy) -> Pair:
    return copy.source, copy.target


def _behind_like_paths(node: _Node) -> list[_Lag]:
    def kind(copy: PeerCopy) -> tuple[str, bool]:
        if node.is_switched:
            return "NVSwitch", False
        name = path_name(copy.path)
        # The link between sockets may be faster in one direction.
        return name, name.startswith("SYS") and copy.source < copy.target

    lags: list[_Lag] = []
    for (name, _), alike in grouped(node.copies.values(), kind).items():
        rates = sorted(copy.bandwidth for copy in alike)
        # NVLinks agree closely, so their upper quartile serves even if most pairs are slow.
        usual = rates[len(rates) * (3 if name.startswith("NV") else 2) // 4]
        lags += (_Lag(copy, usual, f"the node's other {name} paths") for copy in alike if name)
    return lags


def _name_parts(node: _Node, slow: list[_Lag]) -> Iterator[Finding]:
    """A GPU that is slow with most of its partners, and with two at least, explains those pairs."""
    measured, tested = node.measured, Counter(source for source, _ in node.copies)
    links = grouped(slow, lambda lag: tuple(sorted(_pair(lag.copy))))
    partners = Counter(gpu for link in links for gpu in link)
    suspects = {gpu for gpu, count in partners.items() if count >= 2 and 2 * count > tested[gpu]}
    # With several slow GPUs, every healthy one is slow with just those.
    most = max((partners[gpu] for gpu in suspects), default=0)
    blamed = sorted(gpu for gpu in suspects if partners[gpu] == most)
    for gpu in blamed:
        own = [lag for link, lags in links.items() if gpu in link for lag in lags]
        yield _finding(measured, (gpu,), own)
    for link, lags in sorted(links.items()):
        if set(link).isdisjoint(blamed):
            yield _finding(measured, link, lags)


def _finding(measured: Measurement, gpus: tuple[int, ...], lags: list[_Lag]) -> Finding:
    node, names = measured.place.node, [device.name for device in measured.place.devices]
    worst = max(lags, key=lambda lag: lag.loss)
    source, target = _pair(worst.copy)
    path = f", over {name}," if (name := path_name(worst.copy.path)) else ""
    figures = (
        f"From {names[source]} to {names[target]}{path} a copy reaches "
        f"{worst.copy.bandwidth / 1e9:.1f} GB/s, {worst.loss:.0%} below {worst.whose}."
    )
    known = {device.name: device for device in measured.results[0].devices}
    first = known.get(names[gpus[0]])
    if gpus[1:]:
        subject, address = f"The path between {listing(names[n] for n in gpus)} on {node}", ""
        message = f"{subject} is slow. {figures}"
    else:
        partners = sorted({gpu for lag in lags for gpu in _pair(lag.copy)} - set(gpus))
        address = first.pci_address if first else ""
        title = f"{names[gpus[0]]} ({first.uuid})" if first and first.uuid else names[gpus[0]]
        message = f"{node} {title} is slow with {listing(names[n] for n in partners)}. {figures}"
    place, evidence = Place.on(node, *(names[gpu] for gpu in gpus)), [measured]
    if is_disturbed(evidence):
        return Finding(place, f"{message} {remedy_for(evidence)}", evidence)
    return HardwareFault(
        place, message, evidence, action="check_link", kind="peer_copy", pci_address=address
    )
