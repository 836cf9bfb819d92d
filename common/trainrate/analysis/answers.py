"""Which machine is best by one criterion, how surely, and under which weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from trainrate.analysis.comparison import Ratio
from trainrate.analysis.measurements import gather, is_disturbed
from trainrate.analysis.ratios import Criterion, Ratios, figures
from trainrate.analysis.report import Report

Verdict = Literal["clear", "level", "provisional", "incomplete", "not_compared"]


class Upset(NamedTuple):
    """Weights under which a rival would overtake."""

    rival: Report
    #: Those in which it is ahead, its best first.
    workloads: list[str]
    #: By how much their weights must be multiplied. Infinite if they are all 0.
    factor: float


@dataclass
class Answer:
    criterion: Criterion
    #: The machines that have figures for it, the best first.
    order: list[Report] = field(default_factory=list)
    #: That of the first over the second, and on how many workloads.
    lead: Ratio | None = None
    workloads: int = 0
    #: Those over which the first has no lead beyond noise.
    level: list[Report] = field(default_factory=list)
    #: Each one's figure over that of the best among those that have most of the work.
    shares: dict[Report, float] = field(default_factory=dict)
    #: For a machine, the work that it lacks and another has.
    lacks: dict[Report, list[str]] = field(default_factory=dict)
    #: Those that are ahead of the first, once work counts that a third machine lacks.
    ahead_on_more: list[Report] = field(default_factory=list)
    #: Those behind the first whose runs may not show all that they can do.
    understated: list[Report] = field(default_factory=list)
    #: The one that takes the least change.
    upset: Upset | None = None

    @property
    def verdict(self) -> Verdict:
        if self.lead is None:
            return "not_compared"
        if self.order[0] in self.lacks or self.ahead_on_more:
            return "incomplete"
        return "level" if self.level else "provisional" if self.understated else "clear"

    @property
    def complete(self) -> list[Report]:
        return [report for report in self.order if report not in self.lacks]

    @property
    def best(self) -> Report | None:
        return self.order[0] if self.verdict == "clear" else None


def answer(
    criterion: Criterion, reports: Sequence[Report], reference: Report, ratios: Ratios
) -> Answer:
    # To run a workload that counts with other settings is to have no result for it.
    counted = [name for name, weight in ratios.weights.items() if weight]
    unlike = {r: list(filter(ratios.unlike(reference, r).get, counted)) for r in reports}
    weights = {
        report: math.fsum(ratios.weights[n] for n in figures(report, criterion) if n not in names)
        for report, names in unlike.items()
    }
    entered = [report for report in reports if weights[report]]
    if len(entered) < 2:
        return Answer(criterion, entered)
    fullest = [report for report in entered if weights[report] == max(weights.values())]
    best = max(fullest, key=lambda report: ratios.log(report, fullest[0], criterion) or 0)
    logs = {report: ratios.log(report, best, criterion) for report in entered}
    shares = {report: math.exp(log) for report, log in logs.items() if log is not None}
    found = Answer(criterion, sorted(entered, key=lambda report: -shares.get(report, 0)))
    found.shares = shares
    first, *rivals = found.order
    leads = {rival: ratios.overall(first, rival, criterion) for rival in rivals}
    found.lead = leads[rivals[0]]
    found.workloads = len(ratios.weighted(first, rivals[0], criterion))
    found.level = [rival for rival, lead in leads.items() if not lead or lead.verdict != "faster"]
    for report in entered:
        absent = (name for each in entered for name in ratios.lacking(report, each, criterion))
        if names := [*absent, *unlike[report]]:
            found.lacks[report] = list(dict.fromkeys(names))
    for rival in (rival for rival in rivals if rival not in found.level):
        by_workload = ratios.logs(first, rival, criterion)
        if sum(ratios.given[name] * log for name, log in by_workload.items()) < 0:
            found.ahead_on_more.append(rival)
    found.understated = [rival for rival in rivals if _is_understated(rival, criterion)]
    upsets = filter(None, (upset(first, rival, criterion, ratios) for rival in rivals))
    found.upset = min(upsets, key=lambda each: each.factor, default=None)
    return found


def upset(ahead: Report, rival: Report, criterion: Criterion, ratios: Ratios) -> Upset | None:
    """None if the rival is ahead in no workload. Probes that have no weight are not offered."""
    logs, weights = ratios.logs(ahead, rival, criterion), ratios.weights
    lost = sorted((name for name, log in logs.items() if log < 0), key=logs.__getitem__)
    if weighted := [name for name in lost if weights[name]]:
        won = sum(weights[name] * log for name, log in logs.items() if log > 0)
        return Upset(rival, weighted, won / -sum(weights[name] * logs[name] for name in weighted))
    training = [name for name in lost if rival.by_name[name][0].example.kind == "training"]
    return Upset(rival, training, math.inf) if training else None


def shared_its_machine(report: Report) -> bool:
    return is_disturbed(gather(report.source.run.results))


def _is_understated(report: Report, criterion: Criterion) -> bool:
    """Energy for each item does not depend on how many GPUs took part."""
    may_be_larger = report.machine.is_partly_used or report.machine.may_have_more
    return (may_be_larger and criterion != "energy") or shared_its_machine(report)
