"""One whole machine over another, on the work that both measured."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from trainrate.analysis.baseline import Baseline
from trainrate.analysis.comparison import Ratio, Rules
from trainrate.analysis.gate import gate
from trainrate.analysis.measurements import gather
from trainrate.analysis.report import Report
from trainrate.analysis.rows import Row
from trainrate.results.work import Difference, differences

#: Work for each second, for each unit of money, or for each joule.
Criterion = Literal["speed", "money", "energy"]
CRITERIA: tuple[Criterion, ...] = ("speed", "money", "energy")


def figures(report: Report, criterion: Criterion) -> dict[str, float]:
    """By workload; more is better."""
    if criterion == "energy":
        return report.items_per_joule
    price = report.usable_price if criterion == "money" else 1
    points = report.machine_points.items()
    return {name: value / price for name, value in points if value} if price else {}


class Ratios:
    def __init__(self, reports: Sequence[Report]) -> None:
        #: Each workload's weight in the first report that has it.
        self.given: dict[str, float] = {}
        for report in reports:
            self.given |= {n: w for n, w in report.weights.items() if n not in self.given}
        #: Those that decide: `count_only` sets some to 0.
        self.weights = self.given
        self._order = {report: number for number, report in enumerate(reports)}
        self._unlike: dict[tuple[Report, Report], dict[str, list[Difference]]] = {}
        self._noise: dict[tuple[Row, Row], Ratio] = {}

    def count_only(self, names: Collection[str]) -> None:
        self.weights = {name: weight * (name in names) for name, weight in self.given.items()}

    def unlike(self, one: Report, other: Report) -> Mapping[str, list[Difference]]:
        """How the work differs, for each name that both measured."""
        if (one, other) not in self._unlike:
            self._unlike[one, other] = {
                name: next(filter(None, found), [])
                for name, rows in one.by_name.items()
                if (found := _differences(rows, other.by_name.get(name, [])))
            }
        return self._unlike[one, other]

    def logs(self, one: Report, other: Report, criterion: Criterion) -> dict[str, float]:
        """By workload, also where its weight is 0."""
        own, theirs = figures(one, criterion), figures(other, criterion)
        return {
            name: math.log(own[name]) - math.log(theirs[name])
            for name, found in self.unlike(one, other).items()
            if not found and name in own and name in theirs
        }

    def weighted(self, one: Report, other: Report, criterion: Criterion) -> dict[str, float]:
        """The weights of the workloads that decide between them."""
        names = self.logs(one, other, criterion)
        return {name: self.weights[name] for name in names if self.weights[name]}

    def log(self, one: Report, other: Report, criterion: Criterion) -> float | None:
        """That of `overall`, without the cost of its interval."""
        logs, weights = self.logs(one, other, criterion), self.weighted(one, other, criterion)
        total = sum(weights.values())
        return sum(logs[name] * w for name, w in weights.items()) / total if total else None

    def by_workload(self, one: Report, other: Report, criterion: Criterion) -> dict[str, Ratio]:
        # In a fixed order, so that an interval does not depend on which is held against which.
        pair = sorted((one, other), key=self._order.__getitem__)
        ratios = {}
        for name, log in self.logs(one, other, criterion).items():
            base, new = (max(each.by_name[name], key=lambda r: len(r.measured)) for each in pair)
            if (base, new) not in self._noise:
                self._noise[base, new] = _as_compare_finds(base, new)
            ratios[name] = replace(self._noise[base, new], log=log)
        return ratios

    def overall(self, one: Report, other: Report, criterion: Criterion) -> Ratio | None:
        ratios = self.by_workload(one, other, criterion)
        parts = [(ratio, self.weights[n]) for n, ratio in ratios.items() if self.weights[n]]
        return Ratio.mean(parts) if parts else None

    def lacking(self, one: Report, other: Report, criterion: Criterion) -> list[str]:
        """Work with a weight that `other` has a figure for, and `one` should have too."""
        own = figures(one, criterion)
        return [
            name
            for name in figures(other, criterion)
            if self.given[name] and name not in own
            if name in one.by_name or not is_too_large(other.by_name[name][0], one)
        ]


def _differences(rows: Sequence[Row], others: Sequence[Row]) -> list[list[Difference]]:
    """World sizes may differ, since each machine is taken whole."""
    return [
        differences(row.example, other.example)
        for row in rows
        for other in others
        if row.measured and other.measured
    ]


def is_too_large(row: Row, report: Report) -> bool:
    """A suite leaves out the jobs that need more devices or nodes than there are."""
    machine = report.machine
    if row.example.placement == "progression":
        return row.world_size > machine.installed
    if row.size.nodes > 1:
        return machine.nodes == 1
    return row.world_size > 1 and machine.installed == 1


def _as_compare_finds(base: Row, new: Row) -> Ratio:
    """For its errors, which hold the floor on the noise from run to run."""
    rules, measurements = Rules(allow_different_work=True), gather(new.measured)
    rows = gate(Baseline(base.measured, measurements), measurements, rules).workloads
    # It holds a burn-in only against one of the same length.
    return rows[0].ratio or Ratio(0, rules.noise, rules.noise)
