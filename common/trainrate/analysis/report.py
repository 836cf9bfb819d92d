"""One source's workloads, its score, and whether that score is complete."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from trainrate.analysis.diagnose import Diagnosis, diagnose
from trainrate.analysis.findings import Outcome, outcome
from trainrate.analysis.machine import Machine, machine_of
from trainrate.analysis.rows import Row, summarize
from trainrate.analysis.score import Formula, success_ratio
from trainrate.analysis.weights import assign_weights
from trainrate.results.grouping import grouped
from trainrate.results.importers.figures import SMALLEST
from trainrate.results.source import Source


@dataclass(frozen=True, eq=False)
class Report:
    source: Source
    rows: list[Row]
    formula: Formula
    #: By name; also of workloads that have no row.
    weights: dict[str, float]
    #: Partial unless `complete`.
    score: float | None
    #: Of one machine, however many the source holds.
    price: float | None
    diagnosis: Diagnosis

    @property
    def n(self) -> int:
        return sum(row.n for row in self.rows)

    @property
    def failures(self) -> int:
        return sum(row.failures for row in self.rows)

    @property
    def unfinished(self) -> int:
        return sum(row.unfinished for row in self.rows)

    @property
    def missing(self) -> list[str]:
        """Work that has a weight or was planned, but left no result."""
        present = {row.name for row in self.rows}
        absent = [name for name in self.weights if name not in present]
        return list(dict.fromkeys([*absent, *self.source.missing]))

    @property
    def coverage(self) -> float:
        """The fraction of the weight that is on workloads with a rate."""
        measured = {row.name for row in self.rows if row.measured}
        covered = sum(weight for name, weight in self.weights.items() if name in measured)
        return covered / sum(self.weights.values())

    @property
    def complete(self) -> bool:
        return not (self.failures or self.unfinished or self.missing)

    @cached_property
    def by_name(self) -> dict[str, list[Row]]:
        return grouped(self.rows, lambda row: row.name)

    @cached_property
    def machine(self) -> Machine:
        return machine_of(self.source)

    @cached_property
    def machine_points(self) -> dict[str, float]:
        return self.formula.machine_points(self.rows, self.machine)

    @property
    def machine_score(self) -> float | None:
        """Of one machine, with all the devices that the run used."""
        return self.formula.mean(self.machine_points, self.weights)

    @cached_property
    def items_per_joule(self) -> dict[str, float]:
        """By name, where every job has its energy. Failed jobs count as they do in the score."""
        found = {}
        for name, rows in self.by_name.items():
            results = [result for row in rows for result in row.measured]
            if results and all(result.efficiency.joules_per_item > SMALLEST for result in results):
                watts = sum(r.rate.value * r.efficiency.joules_per_item for r in results)
                found[name] = sum(r.rate.value for r in results) / watts * success_ratio(rows)
        return found

    @property
    def usable_price(self) -> float | None:
        """A whole machine's price says nothing of what a part of it did."""
        return None if self.machine.is_partly_used else self.price

    @property
    def price_per_point(self) -> float | None:
        price, score = self.usable_price, self.machine_score
        return price / score if price and score else None

    @property
    def is_unfit(self) -> bool:
        rejected = any(node.verdict == "fail" for node in self.source.run.verdicts)
        return rejected or bool(self.diagnosis.faults)

    @property
    def outcome(self) -> Outcome:
        """Unlike a diagnosis, a report passes with too few devices to judge their speed."""
        doubted = not self.complete or self.diagnosis.doubts or self.diagnosis.links.absences
        return outcome(failed=self.failures or self.is_unfit, doubted=doubted)


def make_report(
    source: Source,
    formula: Formula,
    weights: Mapping[str, float] | None = None,
    price: float | None = None,
) -> Report:
    rows = summarize(source)
    assigned = assign_weights(rows, weights)
    score = formula.score(rows, assigned)
    return Report(source, rows, formula, assigned, score, price, diagnose([source]))
