"""A ranking's tables: the machines, and each workload's ratio to the reference machine."""

from typing import NamedTuple

from trainrate.analysis.answers import Answer
from trainrate.analysis.comparison import Ratio
from trainrate.analysis.ranking import Ranking
from trainrate.analysis.ratios import Criterion
from trainrate.analysis.report import Report
from trainrate_services.cli.commands.report import wording
from trainrate_services.cli.commands.report.caveats import why_no_rate
from trainrate_services.cli.commands.report.wording import Column, Table
from trainrate_services.cli.terminal import number

_SHARES: dict[Criterion, str] = {
    "speed": "speed",
    "money": "work for the money",
    "energy": "work for the energy",
}
_WIDEST_MARGIN = 0.5


class Line(NamedTuple):
    name: str
    #: Empty for the line of all workloads together.
    weight: str
    counts: bool
    #: For each machine but the reference: its ratio, or why there is none.
    cells: list[Ratio | str]


def machines_table(ranking: Ranking) -> Table:
    standings = ranking.standings
    reports = [standing.report for standing in standings]
    shares = (
        Column(title, _shares(ranking.answers[key], reports)) for key, title in _SHARES.items()
    )
    notes = [_note(ranking, report) for report in reports]
    return Table(
        Column("rank", [str(standing.rank or "-") for standing in standings], numeric=False),
        Column("machine", [report.source.label for report in reports], numeric=False),
        Column("hardware", [wording.one_machine(report) for report in reports], numeric=False),
        Column("price", wording.cells((report.price for report in reports), number)),
        *shares,
        Column("note", notes, numeric=False, badges=[""] * len(notes)),
    )


def _shares(answer: Answer, reports: list[Report]) -> list[str]:
    shares = answer.shares
    return [f"{shares[r]:.1%}" if r in shares else "unknown" * bool(shares) for r in reports]


def _note(ranking: Ranking, report: Report) -> str:
    if report not in ranking.compared:
        return "not comparable"
    if report.is_unfit:
        return "hardware failed"
    if report.machine.is_partly_used:
        return "some GPUs only"
    if report in ranking.answers["speed"].lacks or not report.complete:
        return "incomplete"
    return "" if report.outcome == "pass" else "doubts remain"


def rivals(ranking: Ranking) -> list[Report]:
    return [report for report in ranking.answers["speed"].order if report != ranking.reference]


def ratio_lines(ranking: Ranking) -> list[Line]:
    """All workloads together, then each that counts, then the others."""
    reference, ratios, others = ranking.reference, ranking.ratios, rivals(ranking)
    found = {report: ratios.by_workload(report, reference, "speed") for report in others}

    def cell(report: Report, name: str) -> Ratio | str:
        if name not in report.machine_points:
            return why_no_rate(ranking, report, name)
        if name not in reference.machine_points:
            return "no reference"
        return found[report].get(name) or "other settings"

    # Work that has a weight also shows where it has no ratio, with the reason.
    names = [
        name
        for name, weight in ratios.given.items()
        if any(name in (r.machine_points if weight else found.get(r, ())) for r in ranking.compared)
    ]
    names.sort(key=lambda name: (not ratios.weights[name], not ratios.given[name]))
    lines = []
    for name in names:
        weight = ratios.weights[name]
        shown = f"{weight:g}" if weight == ratios.given[name] else "left out"
        lines.append(Line(name, shown, weight > 0, [cell(report, name) for report in others]))
    overall = [ratios.overall(report, reference, "speed") or "" for report in others]
    return [Line("overall", "", True, overall), *lines] if others else []


def times(ratio: float) -> str:
    return f"{ratio:,.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def span(ratio: Ratio) -> str:
    return f"{times(ratio.low)} to {times(ratio.high)}"


def margin(ratio: Ratio) -> str:
    """A wide interval is too lopsided for a ±."""
    fraction = ratio.high / ratio.value - 1
    return f"±{fraction:.0%}" if fraction < _WIDEST_MARGIN else "wide"


def ratio_table(ranking: Ranking) -> Table:
    lines = ratio_lines(ranking)
    columns = (
        Column(
            report.source.label,
            [c if isinstance(c, str) else f"{times(c.value)} ({span(c)})" for c in cells],
        )
        for report, *cells in zip(rivals(ranking), *(line.cells for line in lines), strict=True)
    )
    return Table(
        Column("workload", [line.name for line in lines], numeric=False),
        Column("weight", [line.weight for line in lines]),
        *columns,
    )
