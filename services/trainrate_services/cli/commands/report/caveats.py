"""What was missing from a ranking or not comparable, and so what its figures stand for."""

from collections.abc import Iterator

from trainrate.analysis.answers import shared_its_machine
from trainrate.analysis.findings import counted, listing, shorten
from trainrate.analysis.ranking import Ranking
from trainrate.analysis.ratios import is_too_large
from trainrate.analysis.report import Report
from trainrate.results.grouping import grouped
from trainrate_services.cli.commands.report.answers import names
from trainrate_services.cli.commands.report.wording import origins, partly_used

_MOST_WORKLOADS = 4
_LONGEST_DIFFERENCE = 60


def caveats(ranking: Ranking) -> list[str]:
    return [
        *_set_aside(ranking),
        *_missing(ranking),
        *_other_work(ranking),
        *_basis(ranking),
        *_machines(ranking.compared),
        *_runs(ranking),
    ]


def why_no_rate(ranking: Ranking, report: Report, name: str) -> str:
    """For a workload that has none."""
    if causes := [cause for row in report.by_name.get(name, []) for cause in row.causes]:
        return causes[0].replace("_", " ")
    elsewhere = (row for other in ranking.compared for row in other.by_name.get(name, []))
    return "needs more GPUs" if any(is_too_large(row, report) for row in elsewhere) else "not run"


def _set_aside(ranking: Ranking) -> Iterator[str]:
    reference = ranking.reference
    aside = (report for report in ranking.set_aside if report != reference)
    for why, reports in grouped(aside, lambda report: _why_aside(ranking, report)).items():
        yield f"Not comparable with {reference.source.label}: {names(reports)}. {why}"


def _why_aside(ranking: Ranking, report: Report) -> str:
    if not any(row.measured for row in report.rows):
        return "No job gave a result."
    own, theirs = (listing(origins(each)) or "trainrate" for each in (report, ranking.reference))
    if own != theirs:
        return f"The tools differ: {own} and {theirs}. Run the same one on each machine."
    unlike = ranking.ratios.unlike(ranking.reference, report)
    how = next((f" ({name}: {found[0]})" for name, found in unlike.items() if found), "")
    return f"They share no work that has a weight{how}. Run the same suite on each machine."


def _missing(ranking: Ranking) -> Iterator[str]:
    weighted = [name for name, weight in ranking.ratios.given.items() if weight]
    reports = ranking.compared
    nowhere = [n for n in weighted if not any(n in each.machine_points for each in reports)]

    def lacks(report: Report) -> str:
        absent = (n for n in weighted if n not in nowhere and n not in report.machine_points)
        causes = grouped(absent, lambda name: why_no_rate(ranking, report, name))
        return "; ".join(f"{listing(own, _MOST_WORKLOADS)} ({why})" for why, own in causes.items())

    for what, same in grouped(filter(lacks, reports), lacks).items():
        yield f"No result on {names(same)} for {what}."
    if reports and nowhere:
        yield f"No machine has a result for {listing(nowhere, _MOST_WORKLOADS)}."


def _other_work(ranking: Ranking) -> Iterator[str]:
    def differs(report: Report) -> str:
        unlike = ranking.ratios.unlike(ranking.reference, report)
        texts = (
            f"{name} ({shorten(str(found[0]), _LONGEST_DIFFERENCE)})"
            for name, found in unlike.items()
            if found and ranking.ratios.given[name]
        )
        return listing(texts, _MOST_WORKLOADS)

    reference = ranking.reference.source.label
    others = (report for report in ranking.compared if report != ranking.reference)
    for what, same in grouped(filter(differs, others), differs).items():
        yield f"Not compared, as {names(same)} ran other settings than {reference}: {what}."


def _basis(ranking: Ranking) -> Iterator[str]:
    ratios = ranking.ratios
    used, given = (sum(map(bool, own.values())) for own in (ratios.weights, ratios.given))
    if ranking.answers["speed"].lacks:
        basis = f"So only {used} of {given} workloads count here. " if used < given else ""
        yield f"{basis}Run what is missing, or name the work that matters to you with --weights."
    own = (pair for report in ranking.compared for pair in report.weights.items())
    if others := [name for name, weight in own if weight != ratios.given[name]]:
        yield f"The runs disagree on the weight of {listing(others, 3)}. The first run's is used."


def _machines(reports: list[Report]) -> Iterator[str]:
    for report in reports:
        if report.machine.is_partly_used:
            yield f"{report.source.label}: {partly_used(report)} Measure it with all of them."
    if chose := [report for report in reports if report.machine.may_have_more]:
        yield (
            f"The GPUs of {names(chose)} were picked by name, so there may be more that were not "
            "measured. Check the number in the table against what the price buys."
        )
    if fleets := [report for report in reports if report.machine.nodes > 1]:
        sizes = (f"{each.source.label} ({each.machine.nodes:,})" for each in fleets)
        yield (
            f"Several machines were measured in {listing(sizes, 3)}. The speed is that of the "
            "average one, and a price is taken to be for one."
        )
    if mixed := [report for report in reports if report.machine.is_mixed]:
        yield f"The machines of {names(mixed)} are not alike. To rank them, give each its own path."


def _runs(ranking: Ranking) -> Iterator[str]:
    for report in ranking.compared:
        rows = [row for row in report.rows if row.measured and ranking.ratios.weights[row.name]]
        if lost := [row for row in rows if row.causes]:
            jobs = counted(sum(row.causes.total() for row in lost), "job")
            where = listing((row.name for row in lost), _MOST_WORKLOADS)
            yield f"{names([report])} has {jobs} without a result in {where}, counted against it."
    if unfit := [report for report in ranking.compared if report.is_unfit]:
        yield f"The hardware of {names(unfit)} did not pass its checks. Its own section says why."
    if busy := list(filter(shared_its_machine, ranking.compared)):
        yield f"Other programs were running on {names(busy)}. Measure again without them."
