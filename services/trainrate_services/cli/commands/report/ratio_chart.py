"""Places each workload's ratio and its interval on one logarithmic axis, for the page to draw."""

import math
from dataclasses import dataclass

from trainrate.analysis.comparison import Ratio
from trainrate.analysis.ranking import Ranking
from trainrate.analysis.report import Report
from trainrate_services.cli.commands.report.standings import Line, ratio_lines, rivals

_MOST_COLUMNS = 5
# The roundest first. Each is taken if it keeps its distance from those before it.
_TICKS = (1, 2, 0.5, 10, 0.1, 5, 0.2, 100, 0.01, 3, 1.5, 0.3, 0.75, 1.2, 0.9, 1.1, 0.8, 1.05, 0.95)
# As a fraction of the axis, for each machine that shares the page's width.
_TICK_DISTANCE = 0.055
_LEAST_REACH, _WIDEST_DRAWN = math.log(1.05), math.log(2)
_PADDING = 0.06


@dataclass(frozen=True)
class RatioChart:
    #: Each with as many machines as fit side by side.
    blocks: list[tuple[list[Report], list[Line]]]
    #: The ends of the axis, as logarithms.
    left: float
    right: float

    def x(self, ratio: float) -> str:
        """An interval may reach beyond the axis, where the page cuts it off."""
        return f"{(math.log(ratio) - self.left) / (self.right - self.left):.2%}"

    @property
    def ticks(self) -> list[float]:
        least = (self.right - self.left) * _TICK_DISTANCE * len(self.blocks[0][0])
        ticks: list[float] = []
        for tick in _TICKS:
            is_free = all(abs(math.log(tick / other)) >= least for other in ticks)
            if is_free and self.left < math.log(tick) < self.right:
                ticks.append(tick)
        return ticks


def ratio_chart(ranking: Ranking) -> RatioChart | None:
    lines, machines = ratio_lines(ranking), rivals(ranking)
    ratios = [cell for line in lines for cell in line.cells if isinstance(cell, Ratio)]
    logs = [r.log + side * min(r.margin, _WIDEST_DRAWN) for r in ratios for side in (-1, 1)]
    if not logs:
        return None
    left, right = min(*logs, -_LEAST_REACH), max(*logs, _LEAST_REACH)
    width = math.ceil(len(machines) / math.ceil(len(machines) / _MOST_COLUMNS))
    parts = [slice(start, start + width) for start in range(0, len(machines), width)]
    blocks = [(machines[p], [line._replace(cells=line.cells[p]) for line in lines]) for p in parts]
    padding = _PADDING * (right - left)
    return RatioChart(blocks, left - padding, right + padding)
