"""Sets up the model's tables: devices against those of their node, and nodes against nodes."""

import math
from collections.abc import Sequence

import numpy as np

from trainrate.analysis.causes import PeerTelemetry
from trainrate.analysis.links import slow_paths
from trainrate.analysis.measurements import Hardware, Measurement, by_node
from trainrate.analysis.model import as_log, rank
from trainrate.analysis.policy import POLICY
from trainrate.analysis.speed import Reporter, Row, Speed
from trainrate.results.fabric import is_fabric
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.results.work import is_probe

_Group = dict[Hardware, list[Measurement]]


def find_stragglers(
    measurements: Sequence[Measurement],
    references: Sequence[Measurement] = (),
    *,
    loss: float | None = None,
    of_changes: bool = False,
) -> Speed:
    """The `references`, a baseline's, only show how much healthy devices differ.

    With `of_changes`, each `log` is a change from the device's own history. The limits scale with
    a `loss` other than the policy's.
    """
    speed, loss = Speed(), POLICY.loss if loss is None else loss
    own, others = (grouped(side, lambda m: m.hardware.kind) for side in (measurements, references))
    for kind, alike in own.items():
        _Peers(alike, loss, of_changes).judge(others.get(kind, []), speed)
    for lags in (speed.slow_devices, speed.slow_nodes, speed.failed_probes):
        lags.sort(key=lambda lag: -lag.slowdown)
    return speed


class _Peers:
    def __init__(self, own: list[Measurement], loss: float, of_changes: bool) -> None:
        self._own, self._of_changes = own, of_changes
        self._by_work = grouped(own, lambda measured: measured.work)
        first = [group[0].results[0] for group in self._by_work.values()]
        self._limit = as_log(POLICY.lag * loss / POLICY.loss)
        lags = (
            POLICY.probe_lag if of_changes or is_probe(r) else POLICY.workload_lag for r in first
        )
        self._limits = np.array([as_log(max(lag, loss)) for lag in lags])
        # A device with slow cores still has its full bandwidth, which must not clear it.
        self._counted = np.array([result.kind != "bandwidth_probe" for result in first])

    def judge(self, references: list[Measurement], speed: Speed) -> None:
        own, others = _nodes(self._own), _nodes([m for m in references if m.work in self._by_work])
        rows = self._rank(_devices(own), _devices(others), alike=self._of_changes)
        devices = grouped(rows, lambda row: row.hardware.place.nodes)
        verb = "has lost {:.1%} more speed" if self._of_changes else "is {:.1%} slower"
        reporter = Reporter(speed, PeerTelemetry(self._by_work), verb)
        for node in self._rank([own], [others], alike=False):
            reporter.add_node(node, devices.get(node.hardware.place.nodes, []))
        speed.doubts += slow_paths(self._by_work.values(), self._limits, speed.faults)

    def _rank(self, own: list[_Group], references: list[_Group], *, alike: bool) -> list[Row]:
        if not (judged := [hardware for group in own for hardware in group]):
            return []
        groups = list(filter(None, own + references))
        columns = {work: column for column, work in enumerate(self._by_work)}
        cells = [grouped(peer, lambda m: columns[m.work]) for g in groups for peer in g.values()]
        logs, errors = np.full((2, len(cells), len(columns)), np.nan)
        for row, by_column in enumerate(cells):
            for column, same in by_column.items():
                # A node is as fast as most of its devices, and as its best job with other nodes.
                middle = -1 if same[0].place.is_multi_node else len(same) // 2
                chosen = sorted(same, key=lambda measured: measured.log)[middle]
                if len(self._by_work[chosen.work]) > 1:  # one job's nodes are not peers
                    logs[row, column] = chosen.log
                    errors[row, column] = chosen.error / math.sqrt(len(same))
        tables = np.split(logs, np.cumsum([len(group) for group in groups])[:-1])
        standings = rank(tables, errors, self._limit, self._limits, self._counted, alike=alike)
        return list(map(Row, judged, cells, standings))


def _nodes(measurements: list[Measurement]) -> _Group:
    """A fabric test has already held its nodes against each other."""
    nodes = by_node(m for m in measurements if not is_fabric(m.results[0]))
    return {Hardware(Place.on(node)): own for node, own in nodes.items()}


def _devices(nodes: _Group) -> list[_Group]:
    singles = ((m for m in own if m.place.world_size == 1) for own in nodes.values())
    return [grouped(own, lambda measured: measured.hardware) for own in singles]
