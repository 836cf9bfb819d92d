"""The heat map of a fabric test: a tile for each leaf, with a column a node and a row a rail."""

import bisect
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from trainrate.analysis.findings import listing
from trainrate.results.grouping import grouped
from trainrate.v1.fabric_pb2 import Fabric, Nic, SlowLink, Uplink
from trainrate.v1.result_pb2 import Result
from trainrate_services.cli import fabric as wording

MOST_MAPS = 3


class Scale(NamedTuple):
    name: str
    #: Of a cell, in pixels.
    width: int
    height: int
    #: In a tile.
    most_columns: int


#: By the most nodes that each suits. Cells have figures, or only names, or neither.
_SCALES = {16: Scale("large", 92, 26, 8), 128: Scale("medium", 13, 13, 32)}
_DENSE = Scale("dense", 7, 7, 32)


class Cell(NamedTuple):
    column: int
    row: int
    #: `slow`, `cut`, `untested`, or for one that was cleared `shade0` to `shade2`.
    kind: str
    text: str
    hint: str
    #: An uplink spans the rails of its leaf.
    rows: int = 1


@dataclass
class Tile:
    title: str
    nodes: list[str]
    cells: list[Cell] = field(default_factory=list)
    uplinks: list[Cell] = field(default_factory=list)

    @cached_property
    def faults(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.kind in ("slow", "cut")]

    def faults_in(self, column: int) -> int:
        return sum(cell.column == column for cell in self.faults)

    def hint(self, column: int) -> str:
        figures = (cell.text for cell in self.cells if cell.column == column)
        return f"{self.nodes[column]}: {', '.join(figures)}"


class FabricMap:
    #: Where the shade of a cleared NIC changes, as a loss against the median of its rail.
    shades = (0.01, 0.03)

    def __init__(self, result: Result) -> None:
        self.result, fabric = result, result.fabric
        self.scope = wording.scope(fabric)
        self.columns, self.rows = wording.RAIL_COLUMNS, wording.rail_rows(fabric)
        self.uplinks = wording.uplinks_in_words(fabric)
        rails = dict(sorted(grouped(fabric.nics, lambda nic: nic.rail).items()))
        self.rails = [wording.rail_name(nics) for nics in rails.values()]
        self._row = {rail: row for row, rail in enumerate(rails)}
        self._usual = _usual_bandwidths(fabric)
        self._nics = grouped(fabric.nics, lambda nic: nic.node)
        self.scale = next((s for most, s in _SCALES.items() if len(self._nics) <= most), _DENSE)
        self._named = {uplink.switch: uplink for uplink in fabric.uplinks if uplink.switch}
        self._unnamed = {node: u for u in fabric.uplinks if not u.switch for node in u.nodes}
        self.tiles = list(self._tiles())
        links = sorted(fabric.slow_links, key=lambda s: (bool(s.interface), _natural(s.node)))
        self.slow_links = [(_part_name(link), link) for link in links]
        self.gaps = [("Not tested", part.message) for part in fabric.untested]
        self.gaps += (("Absent", line) for line in wording.absent_nodes(fabric))

    def _tiles(self) -> Iterator[Tile]:
        """In a rail-optimized fabric, the leaves of the same nodes share a tile."""

        def leaves(node: str) -> tuple[str, ...]:
            if group := self._unnamed.get(node):
                return (f"leaf of {group.nodes[0]}",)
            return tuple(sorted({nic.switch for nic in self._nics[node]} - {""}, key=_natural))

        groups = grouped(sorted(self._nics, key=_natural), leaves)
        for names, nodes in groups.items():
            title = " … ".join([names[0], names[-1]]) if names[2:] else ", ".join(names)
            for start in range(0, len(nodes), self.scale.most_columns):
                tile = Tile(title, nodes[start : start + self.scale.most_columns])
                for column, node in enumerate(tile.nodes):
                    tile.cells += (self._cell(column, nic) for nic in self._nics[node])
                tile.uplinks += self._uplinks(tile.nodes[0])
                yield tile

    def _cell(self, column: int, nic: Nic) -> Cell:
        kind, usual = _kind(nic), self._usual.get(nic.rail)
        change = nic.bandwidth / usual - 1 if usual and nic.bandwidth > 0 else None
        if nic.status == "cleared":
            kind = f"shade{bisect.bisect(self.shades, -(change or 0))}"
        text = nic.status if change is None or kind in ("cut", "untested") else f"{change:+.1%}"
        return Cell(column, self._row[nic.rail], kind, text, f"{nic.node} {nic.interface}: {text}")

    def _uplinks(self, node: str) -> Iterator[Cell]:
        leaves = {self._row[nic.rail]: nic.switch for nic in self._nics[node]}
        for leaf, run in itertools.groupby(range(len(self.rails)), leaves.get):
            rows = list(run)
            if uplink := self._named.get(leaf or "") or self._unnamed.get(node):
                load = f", {wording.bit_rate(uplink.bandwidth)}" * (uplink.bandwidth > 0)
                hint = f"{_uplink_name(uplink)}: {uplink.status}{load}"
                yield Cell(0, rows[0], _kind(uplink), uplink.status, hint, len(rows))


def fabric_maps(results: Iterable[Result]) -> list[FabricMap]:
    """Of the latest tests."""
    tests = [result for result in results if result.fabric.nics]
    tests.sort(key=lambda result: -result.started.seconds)
    return [FabricMap(result) for result in tests[:MOST_MAPS]]


def _usual_bandwidths(fabric: Fabric) -> dict[int, float]:
    """By rail, the median of the NICs that were cleared."""
    cleared = (nic for nic in fabric.nics if nic.status == "cleared" and nic.bandwidth > 0)
    rails = grouped(cleared, lambda nic: nic.rail)
    return {rail: statistics.median(nic.bandwidth for nic in nics) for rail, nics in rails.items()}


def _part_name(link: SlowLink) -> str:
    return f"{link.node} {link.interface or '(all NICs)'}" if link.node else _uplink_name(link)


def _uplink_name(part: Uplink | SlowLink) -> str:
    return f"{part.switch} uplink" if part.switch else f"uplink of {listing(part.nodes, 3)}"


def _kind(part: Nic | Uplink) -> str:
    return {"cleared": "shade0", "slow": "slow", "cut": "cut"}.get(part.status, "untested")


def _natural(name: str) -> str:
    """So that n9 comes before n10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)
