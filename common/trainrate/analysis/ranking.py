"""Ranks whole machines by speed, by work for the money and by work for the energy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trainrate.analysis.answers import Answer, answer
from trainrate.analysis.findings import listing
from trainrate.analysis.ratios import CRITERIA, Criterion, Ratios
from trainrate.analysis.report import Report


@dataclass(frozen=True)
class Standing:
    report: Report
    #: By speed, from 1, among the machines that lack no work which another measured. Those that
    #: differ by noise alone share one.
    rank: int | None = None
    #: On the work that all of them share.
    score: float | None = None
    #: Of the whole machine, on the work that decides.
    machine_score: float | None = None

    @property
    def price_per_point(self) -> float | None:
        price = self.report.usable_price
        return price / self.machine_score if price and self.machine_score else None


@dataclass(frozen=True)
class Ranking:
    #: The fastest first.
    standings: list[Standing]
    #: The machine that shares most work with the others; among equals, the first.
    reference: Report
    #: The machines that share work with the reference, or none, in the order given.
    compared: list[Report]
    answers: dict[Criterion, Answer]
    ratios: Ratios
    #: Those of the workloads that all compared machines share.
    weights: dict[str, float]
    #: Why each of the other workloads is not shared.
    left_out: dict[str, str]

    @property
    def set_aside(self) -> list[Report]:
        return [each.report for each in self.standings if each.report not in self.compared]

    @property
    def is_like_for_like(self) -> bool:
        partly_used = any(report.machine.is_partly_used for report in self.compared)
        return not (self.left_out or self.set_aside or partly_used)


def rank(reports: Sequence[Report]) -> Ranking:
    reference, compared = _comparable(reports)
    ratios = Ratios(compared or reports)
    rivals = (report for report in compared if report != reference)
    ratios.count_only(_decisive([set(ratios.weighted(reference, r, "speed")) for r in rivals]))
    names = dict.fromkeys(name for report in reports for name in report.by_name)
    reasons = {name: _why_not_shared(name, compared or reports, ratios) for name in names}
    weights = {name: ratios.given[name] for name in names if not reasons[name]}
    answers = {criterion: answer(criterion, compared, reference, ratios) for criterion in CRITERIA}
    standings = _standings(answers["speed"], ratios, weights)
    standings += [Standing(report) for report in reports if report not in compared]
    left_out = {name: reason for name, reason in reasons.items() if reason}
    return Ranking(standings, reference, compared, answers, ratios, weights, left_out)


def _comparable(reports: Sequence[Report]) -> tuple[Report, list[Report]]:
    """The reference, and all the machines that share work with it."""
    ratios = Ratios(reports)

    def shared(one: Report) -> dict[Report, float]:
        pairs = ((other, ratios.weighted(one, other, "speed")) for other in reports if other != one)
        return {other: math.fsum(weights.values()) for other, weights in pairs if weights}

    found = {report: shared(report) for report in reports}
    measured = [report for report in reports if report.machine_points] or reports
    reference = max(measured, key=lambda one: (len(found[one]), math.fsum(found[one].values())))
    rivals = found[reference]
    return reference, [each for each in reports if each in rivals or (rivals and each == reference)]


def _decisive(shared: Sequence[set[str]]) -> set[str]:
    """From the work that each machine shares with the reference.

    Where one has all of it, what a third lacks must not change the order of those two. Otherwise
    all are held to the same work.
    """
    every = set[str]().union(*shared)
    return every if every in shared else every.intersection(*shared) or every


def _standings(speed: Answer, ratios: Ratios, shared: dict[str, float]) -> list[Standing]:
    ranks: dict[Report, int] = {}
    head = None
    for place, report in enumerate(speed.complete, 1):
        lead = ratios.overall(head, report, "speed") if head else None
        if not head or not lead or lead.verdict == "faster":
            head = report
        ranks[report] = ranks.get(head, place)
    if speed.ahead_on_more:
        ranks.clear()
    decisive = {name: weight for name, weight in ratios.weights.items() if weight}
    best = next((report for report, share in speed.shares.items() if share == 1), None)
    scale = best.formula.mean(best.machine_points, decisive) if best else None
    return [
        Standing(
            report,
            ranks.get(report),
            report.formula.score(report.rows, shared),
            scale * speed.shares[report] if scale and report in speed.shares else None,
        )
        for report in speed.order
    ]


def _why_not_shared(name: str, reports: Sequence[Report], ratios: Ratios) -> str:
    if lacking := [each.source.label for each in reports if name not in each.machine_points]:
        return f"not measured in {listing(lacking)}"
    for report in reports:
        if found := ratios.unlike(reports[0], report)[name]:
            return f"other work in {report.source.label}: {listing(map(str, found), 4)}"
    return ""
