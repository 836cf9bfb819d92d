"""The answers to a buyer's three questions, in plain words."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from trainrate.analysis.answers import Answer, Upset, upset
from trainrate.analysis.comparison import Ratio
from trainrate.analysis.findings import counted, listing
from trainrate.analysis.ranking import Ranking
from trainrate.analysis.ratios import Criterion
from trainrate.analysis.report import Report

QUESTIONS: dict[Criterion, str] = {
    "speed": "Fastest",
    "money": "Most for the money",
    "energy": "Most for the energy",
}
_NO_WINNER = {
    "level": "Too close to call",
    "incomplete": "No winner yet",
    "not_compared": "Not compared",
}
_UNBEATEN = dict.fromkeys(("clear", "provisional"), "No other weights would change the winner.")
_MOST_NAMES = 3
_LARGEST_FACTOR = 100


class Told(NamedTuple):
    criterion: Criterion
    verdict: str
    #: The winner, or why there is none.
    headline: str
    sentences: list[str]
    #: What other weights would change.
    weights: str

    @property
    def question(self) -> str:
        return QUESTIONS[self.criterion]

    @property
    def text(self) -> str:
        opening = [] if self.verdict == "clear" else [f"{self.headline}."]
        return " ".join(filter(None, [*opening, *self.sentences, self.weights]))


def names(reports: Iterable[Report], most: int = _MOST_NAMES) -> str:
    return listing((report.source.label for report in reports), most)


def tell(ranking: Ranking) -> list[Told]:
    return [_tell(ranking, answer) for answer in ranking.answers.values()]


def _tell(ranking: Ranking, answer: Answer) -> Told:
    absent = _absent(ranking, answer)
    if answer.lead is None:
        return Told(answer.criterion, answer.verdict, _NO_WINNER[answer.verdict], absent, "")
    first = answer.order[0].source.label
    headline = _NO_WINNER.get(answer.verdict, first)
    sentences = [_lead(answer, answer.lead), _noise(ranking, answer, answer.lead)]
    if ranking.set_aside:
        absent.append(f"{names(ranking.set_aside)} could not be compared.")
    if lacks := listing(answer.lacks.get(answer.order[0], []), _MOST_NAMES):
        what = "energy reading" if answer.criterion == "energy" else "comparable result"
        sentences.append(f"But it has no {what} for {lacks}, where it may be far behind.")
        if answer.complete:
            sentences.append(f"Of those that lack nothing, {names(answer.complete[:1])} is first.")
    elif answer.ahead_on_more:
        rival = names(answer.ahead_on_more[:1])
        sentences.append(f"But {rival} is ahead on all the work that those two ran.")
    elif answer.verdict == "provisional":
        headline += ", provisionally"
        sentences.append(f"But {names(answer.understated)} may do more than was measured.")
    weights = _overtaking(answer.upset) if answer.upset else _UNBEATEN.get(answer.verdict, "")
    return Told(answer.criterion, answer.verdict, headline, sentences + absent, weights)


def _lead(answer: Answer, lead: Ratio) -> str:
    first, second = (report.source.label for report in answer.order[:2])
    shared, is_large = f"{counted(answer.workloads, 'workload')} compared", lead.value >= 2
    if answer.criterion == "speed":
        if is_large:
            return f"{first} is {lead.value:,.2f} times as fast as {second} on the {shared}."
        return f"{first} leads by {lead.value - 1:.1%} on the {shared}, with {second} second."
    more = f"{lead.value:,.2f} times as much" if is_large else f"{lead.value - 1:.1%} more"
    than = f"{'as' if is_large else 'than'} {second}"
    if answer.criterion == "energy":
        return f"{first} does {more} work for its GPUs' electricity {than}."
    if answer.best:
        return f"{first} has the lowest price for its work: it does {more} for the money {than}."
    return f"{first} does {more} work for the money {than}."


def _noise(ranking: Ranking, answer: Answer, lead: Ratio) -> str:
    if lead.value >= 2:
        span = f"{lead.low:,.2f} to {lead.high:,.2f} times"
    else:
        span = f"{lead.low - 1:+.1%} to {lead.high - 1:+.1%}"
    first, second = answer.order[:2]
    others = names(rival for rival in answer.level if rival != second)
    if lead.verdict == "faster":
        return f"That is beyond noise ({span})" + (
            f", but its lead over {others} is not." if others else "."
        )
    text = f"That is within noise ({span})" + (f", like its lead over {others}." if others else ".")
    if lead.within > lead.between:
        ratios = ranking.ratios.by_workload(first, second, answer.criterion)
        noisiest = max(ratios, key=lambda name: ratios[name].within * ranking.ratios.weights[name])
        text += f" The least steady is {noisiest}."
    return text


def _absent(ranking: Ranking, answer: Answer) -> list[str]:
    """Why machines take no part in it."""
    if not ranking.compared:
        return ["No ranking: they share no work that has a weight."]
    absent = [report for report in ranking.compared if report not in answer.order]
    if answer.criterion == "money":
        unpriced = [report for report in absent if not report.price]
        if unpriced == ranking.compared:
            return ["No prices were given. Add --price for each machine."]
        lines = [f"No price was given for {names(unpriced)}."] if unpriced else []
        if partly := [report for report in absent if report.price]:
            lines.append(f"Left out, as only some of the GPUs were measured: {names(partly)}.")
    elif absent == ranking.compared:
        return ["No run in this comparison recorded its GPUs' power."]
    else:
        lines = [f"No power was recorded for {names(absent)}."] if absent else []
    return lines or ([] if answer.lead else ["No workload has a figure on both machines."])


def _overtaking(found: Upset, most: int = _MOST_NAMES + 1, whom: str = "") -> str:
    rival, workloads = found.rival.source.label, listing(found.workloads, most)
    if math.isinf(found.factor):
        return f"{rival} could overtake{whom} only on work that is not counted: {workloads}."
    if found.factor > _LARGEST_FACTOR:
        return f"{rival} would overtake{whom} only if almost nothing counted but {workloads}."
    factor = math.ceil(found.factor * 10 + 1e-6) / 10  # up, so that it does overtake
    return f"{rival} would overtake{whom} if {workloads} counted {factor:g} times as much."


def other_weights(ranking: Ranking) -> dict[str, list[str]]:
    """For each question, what it takes to pass the first machine, and to move up one place."""
    found = {}
    for criterion, answer in ranking.answers.items():
        pairs = list(itertools.pairwise(answer.order if answer.lead else []))
        if answer.upset and answer.upset.rival != answer.order[1]:
            pairs.insert(0, (answer.order[0], answer.upset.rival))
        if pairs:
            found[QUESTIONS[criterion]] = [_swap(ranking, criterion, *pair) for pair in pairs]
    return found


def _swap(ranking: Ranking, criterion: Criterion, ahead: Report, rival: Report) -> str:
    lead = ranking.ratios.overall(ahead, rival, criterion)
    if not lead:
        return f"{names([ahead, rival])} share no work that counts."
    if lead.verdict != "faster":
        return f"{names([ahead, rival])} are level already."
    if change := upset(ahead, rival, criterion, ranking.ratios):
        return _overtaking(change, len(change.workloads), f" {ahead.source.label}")
    return f"{ahead.source.label} is ahead of {rival.source.label} in every workload compared."
