"""Finds slow devices, slow nodes and failed probes, each model against its own kind."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trainrate.analysis.causes import Witnesses
from trainrate.analysis.findings import Finding, counted, listing
from trainrate.analysis.measurements import Measured, Place, grouped
from trainrate.analysis.peers import FEWEST_WORKLOADS, Standing, peer_gaps, rank

#: How far healthy hardware may lag behind its peers on most workloads. Nodes differ by more than
#: the devices of one node do, as their hosts, cooling and days differ.
DEVICE_LIMIT, NODE_LIMIT = 0.02, 0.03
# A single peer may be a lucky one.
_ONE_PEER_ALLOWANCE = 1.5


@dataclass(frozen=True, kw_only=True)
class Lag(Finding):
    #: Absent for a whole node.
    index: int | None
    uuid: str
    model: str
    #: 0.05 is 5% slower than its peers.
    slowdown: float
    #: Those that show it, and on how many it was compared.
    workloads: list[str]
    compared: int
    #: What sets it apart from its peers, or empty.
    likely_cause: str
    whole_node: bool


@dataclass
class Speed:
    #: Those of a slow node too.
    slow_devices: list[Lag] = field(default_factory=list)
    slow_nodes: list[Lag] = field(default_factory=list)
    failed_probes: list[Lag] = field(default_factory=list)
    #: Neither shown to be slow nor shown not to be.
    doubts: list[Finding] = field(default_factory=list)
    #: With too few peers or workloads to be judged. A baseline makes up for that.
    unjudged: list[Finding] = field(default_factory=list)
    #: Worth knowing, but no fault.
    remarks: list[Finding] = field(default_factory=list)
    #: These could be slow as a whole, unseen.
    peerless_nodes: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Row:
    """A device or a node: its measurements in each column, and how it stands."""

    node: str
    #: Absent for a node.
    place: Place | None
    cells: dict[int, list[Measured]]
    gaps: Sequence[float]
    standing: Standing

    @property
    def device(self) -> str:
        return self.place.device if self.place else ""

    @property
    def title(self) -> str:
        return f"{self.node} {self.device}".strip()

    def finding(self, message: str) -> Finding:
        return Finding(node=self.node, device=self.device, message=f"{self.title} {message}")


def judge_speed(measurements: Iterable[Measured]) -> Speed:
    speed = Speed()
    # A job across nodes has no peers.
    on_one_node = (measured for measured in measurements if "," not in measured.place.node)
    for alike in grouped(on_one_node, lambda m: (m.place.model, m.place.cores)).values():
        _Kind(alike, speed).judge()
    for lags in (speed.slow_devices, speed.slow_nodes, speed.failed_probes):
        lags.sort(key=lambda lag: -lag.slowdown)
    return speed


class _Kind:
    def __init__(self, measurements: list[Measured], speed: Speed) -> None:
        by_work = grouped(measurements, lambda measured: measured.work)
        self._measurements = measurements
        self._speed = speed
        self._model = measurements[0].place.model
        self._columns = {work: column for column, work in enumerate(by_work)}
        self._names = [group[0].name for group in by_work.values()]
        self._probes = np.array([group[0].is_probe for group in by_work.values()])
        self._copies = np.array([group[0].is_copying for group in by_work.values()])
        self._witnesses = Witnesses(by_work)

    def judge(self) -> None:
        by_node = grouped(self._measurements, lambda measured: measured.place.node)
        nodes = self._rank([list(by_node.values())], NODE_LIMIT, of_nodes=True)
        singles = (
            grouped((m for m in own if m.place.size == 1), lambda measured: measured.place)
            for own in by_node.values()
        )
        teams = [list(places.values()) for places in singles if places]
        devices = grouped(self._rank(teams, DEVICE_LIMIT, of_nodes=False), lambda row: row.node)
        self._doubt_the_majority(nodes)
        for node in nodes:
            own = devices.get(node.node, [])
            self._doubt_the_majority(own)
            self._judge_node(node, own)

    def _rank(
        self, groups: list[list[list[Measured]]], limit: float, *, of_nodes: bool
    ) -> list[_Row]:
        """Each group holds peers, and each peer its measurements."""
        peers = [peer for group in groups for peer in group]
        if not peers:
            return []
        cells = [grouped(peer, lambda measured: self._columns[measured.work]) for peer in peers]
        levels, errors = np.full((2, len(peers), len(self._columns)), np.nan)
        for row, own in enumerate(cells):
            for column, same in own.items():
                # The upper median, so that slow devices make a slow node only if most are.
                middle = sorted(same, key=lambda measured: measured.log)[len(same) // 2]
                levels[row, column] = middle.log
                errors[row, column] = middle.error / math.sqrt(len(same))
        sizes = np.array([len(group) for group in groups])
        gaps = np.concatenate(list(map(peer_gaps, np.split(levels, sizes.cumsum()[:-1]))))
        limits = np.repeat(limit * np.where(sizes == 2, _ONE_PEER_ALLOWANCE, 1), sizes)
        standings = rank(gaps, errors, self._probes, self._copies, limits)
        names = (peer[0].place.node for peer in peers)
        places = (None if of_nodes else peer[0].place for peer in peers)
        return list(map(_Row, names, places, cells, gaps.tolist(), standings))

    def _judge_node(self, node: _Row, devices: list[_Row]) -> None:
        speed = self._speed
        if node.standing.compared < FEWEST_WORKLOADS:
            speed.peerless_nodes.add(node.node)
        if node.standing.slow:
            lag = self._slow(node)
            speed.slow_nodes.append(lag)
            speed.slow_devices += [self._on_slow_node(device, node, lag) for device in devices]
            return
        if len(devices) > 1:
            for device in devices:
                if device.standing.slow:
                    speed.slow_devices.append(self._slow(device))
                else:
                    self._weigh(device, needed=True)
        self._weigh(node, needed=len(devices) < 2)

    def _weigh(self, row: _Row, *, needed: bool) -> None:
        """Of a row that is not slow. A node's is not `needed` if its devices have peers."""
        standing, speed = row.standing, self._speed
        odd = [column for column in standing.columns if not self._probes[column]]
        speed.failed_probes += [self._probe(row, c) for c in standing.columns if c not in odd]
        lags = listing(f"{_loss(row.gaps[c]):.0%} slower on {self._names[c]}" for c in odd)
        if standing.cleared:
            if odd:
                words = f"is {lags} alone, as healthy hardware can be: no fault."
                speed.remarks.append(row.finding(words))
        elif odd:
            words = "That is too little to call it slow, and too much to pass it."
            speed.doubts.append(row.finding(f"is {lags} than its peers. {words}"))
        elif standing.compared >= FEWEST_WORKLOADS:
            words = "Measure for longer, or with --repeat 3, on a quiet machine."
            speed.doubts.append(row.finding(f"has rates too noisy to judge. {words}"))
        elif needed:
            speed.unjudged.append(row.finding(self._shortfall(standing)))

    def _shortfall(self, standing: Standing) -> str:
        if not standing.compared:
            return (
                f"has no other {self._model or 'device'} that did the same work to be judged "
                "against. Add the results of more devices, or compare it with a baseline."
            )
        return (
            f"shares only {counted(standing.compared, 'workload')} with its peers, and a verdict "
            f"on speed needs {FEWEST_WORKLOADS}. Run more workloads."
        )

    def _doubt_the_majority(self, rows: list[_Row]) -> None:
        ahead = [row for row in rows if row.standing.ahead]
        if not ahead or len(ahead) < len(rows) / 8:
            return
        lead = min(row.standing.gap for row in ahead)
        words = f"is about {_loss(-lead):.0%} slower than {listing(row.title for row in ahead)}"
        self._speed.doubts += [
            row.finding(f"{words}, but so are most of its peers. Compare it with a baseline.")
            for row in rows
            if row.standing.cleared and row.standing.gap < lead / 2
        ]

    def _slow(self, row: _Row) -> Lag:
        standing = row.standing
        peers = "the other devices of its node" if row.place else "the other nodes of its kind"
        words = (
            f"is {_loss(standing.gap):.1%} slower than {peers}, on {len(standing.columns)} of "
            f"{counted(standing.compared, 'workload')}"
        )
        return self._lag(row, standing.gap, standing.columns, words)

    def _probe(self, row: _Row, column: int) -> Lag:
        gap = row.gaps[column]
        words = f"fails the probe {self._names[column]}: it is {_loss(gap):.0%} below its peers"
        return self._lag(row, gap, [column], words)

    def _lag(self, row: _Row, gap: float, columns: list[int], words: str) -> Lag:
        cause = self._witnesses.likely_cause([m for column in columns for m in row.cells[column]])
        uuid = row.place.uuid if row.place else ""
        title = f"{row.title} ({uuid})" if uuid else row.title
        return Lag(
            node=row.node,
            device=row.device,
            index=row.place.number if row.place else None,
            uuid=uuid,
            model=self._model,
            slowdown=_loss(gap),
            workloads=[self._names[column] for column in columns],
            compared=row.standing.compared,
            likely_cause=cause,
            whole_node=row.place is None,
            message=f"{title} {words}." + (f" Likely cause: {cause}." if cause else ""),
        )

    def _on_slow_node(self, device: _Row, node: _Row, lag: Lag) -> Lag:
        assert device.place
        slowdown = _loss(node.standing.gap + (device.standing.gap if device.standing.slow else 0))
        return replace(
            lag,
            device=device.device,
            index=device.place.number,
            uuid=device.place.uuid,
            slowdown=slowdown,
            message=f"{device.title} is {slowdown:.1%} slower than the devices of other nodes.",
        )


def _loss(gap: float) -> float:
    return -math.expm1(gap)
