"""The sentences and tables that the terminal, Markdown and the page have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from trainrate.analysis.faults import failed_jobs
from trainrate.analysis.findings import counted, listing, shorten
from trainrate.analysis.report import Report
from trainrate.analysis.rows import Row, models
from trainrate.analysis.score import MILABENCH_VERSION
from trainrate.results.place import UNKNOWN_GPU, Place
from trainrate_services.cli.terminal import amount, number

_MOST_LINES = 12
_MOST_DOUBTS = 2
_UNSTABLE = {"drifting": "drifting", "unsettled": "unsettled", "too_short": "too short"}


class Column(NamedTuple):
    title: str
    cells: Sequence[str]
    numeric: bool = True
    #: The CSS class with which the page draws each cell as a badge.
    badges: Sequence[str] = ()


class Table:
    def __init__(self, *columns: Column) -> None:
        self.columns = [column for column in columns if any(column.cells)]
        self.titles = [column.title for column in self.columns]
        self.rows = list(zip(*(column.cells for column in self.columns), strict=True))


def points(score: float) -> str:
    return f"{score:.2f}" if score >= 1 else f"{score:.3g}"


def cells(values: Iterable[float | None], to_text: Callable[[float], str]) -> list[str]:
    return ["" if value is None else to_text(value) for value in values]


def margin(row: Row) -> str:
    if not row.interval or not row.rate:
        return ""
    fraction = (row.interval[1] - row.interval[0]) / 2 / row.rate
    if fraction > 1:  # only repeats that lie far apart give this, and not symmetrically
        return "too wide"
    return f"±{fraction:.1%}" if fraction >= 0.001 else f"±{fraction:.2%}"


def state(row: Row) -> str:
    return ", ".join(row.causes) or _UNSTABLE.get(row.stability, "")


def workload_table(report: Report) -> Table:
    rows = report.rows
    hfus = [row.hfu if row.hfu != row.mfu else None for row in rows]
    badges = ["broken" if row.failures else "" for row in rows]
    return Table(
        Column("workload", [row.title for row in rows], numeric=False),
        Column("rate", cells((row.rate for row in rows), amount)),
        Column("95%", [margin(row) for row in rows]),
        Column("unit", [f"{r.example.unit}/s" if r.measured else "" for r in rows], numeric=False),
        Column("n", [f"{row.n:,}" for row in rows]),
        Column("failed", [f"{row.failures:,}" for row in rows]),
        Column("spread", cells((row.spread for row in rows), "{:.1%}".format)),
        Column("scaling", cells((row.scaling_efficiency for row in rows), "{:.0%}".format)),
        Column("GiB", cells((row.memory_bytes for row in rows), lambda n: f"{n / 2**30:.1f}")),
        Column("J/item", cells((row.joules_per_item for row in rows), "{:.3g}".format)),
        Column("MFU", cells((row.mfu for row in rows), "{:.0%}".format)),
        Column("HFU", cells(hfus, "{:.0%}".format)),
        Column("weight", [f"{report.weights[row.name]:g}" for row in rows]),
        Column("state", [state(row) for row in rows], numeric=False, badges=badges),
    )


def scaling_table(steps: Sequence[Row]) -> Table:
    return Table(
        Column("devices", [str(row.world_size) for row in steps]),
        Column("rate", cells((row.rate for row in steps), amount)),
        Column("efficiency", cells((row.scaling_efficiency for row in steps), "{:.0%}".format)),
    )


def hardware(report: Report) -> str:
    """Such as "16 × NVIDIA L40S on 4 nodes"."""
    results = report.source.run.results
    nodes = {node for result in results for node in result.place.nodes}
    devices = {
        (device.node, device.name): device.model or "unknown GPU"
        for result in results
        for device in result.devices
        if device.name != UNKNOWN_GPU
    }
    if len(nodes) == 1 and nodes == report.source.summary_nodes:
        return f"{len(devices):,} × unknown GPU"
    models = [f"{count:,} × {model}" for model, count in Counter(devices.values()).most_common()]
    where = counted(len(nodes), "node") if len(nodes) > 1 else min(nodes)
    return " on ".join(filter(None, [listing(models), where]))


def one_machine(report: Report) -> str:
    """Such as "8 × NVIDIA L40S", however many nodes have them."""
    machine = report.machine
    if all(Place.of(row.example).is_cpu for row in report.rows):
        return models(report.source.run.results) or "CPU"  # its devices are only sets of cores
    is_named = not report.source.summary_nodes
    named = {d.model for result in report.source.run.results for d in result.devices if is_named}
    count = f"{machine.devices:.3g}" + f" of {machine.installed:.3g}" * machine.is_partly_used
    return f"{count} × {listing(sorted(named - {''}), 2) or 'unknown GPU'}"


def partly_used(report: Report) -> str:
    machine = report.machine
    return f"Only {machine.devices:.3g} of its {machine.installed:.3g} or more GPUs were measured."


def headline(report: Report) -> tuple[str, str]:
    """A label, which may be empty, and a sentence."""
    if report.complete and report.outcome != "pass":
        problem = "the hardware did not pass" if report.outcome == "fail" else "doubts remain"
        return "", f"No job failed, but {problem}."
    if report.complete:
        return "Complete", f"{counted(report.n, 'job')}, none failed."
    parts = [f"{report.failures:,} of {counted(report.n, 'job')} failed"] if report.failures else []
    parts += [f"{counted(report.unfinished, 'job')} did not finish"] if report.unfinished else []
    parts += [f"no result for {listing(report.missing)}"] if report.missing else []
    return "Incomplete", f"{'; '.join(parts)}."


def score_name(report: Report) -> str:
    return "Score" if report.complete else "Partial score"


def coverage(report: Report) -> str:
    """Rounded down, so that 100% means all of it."""
    return f"{int(report.coverage * 100 + 1e-9)}%"


def score_subject(report: Report) -> str:
    return "for one machine" if report.formula.name == "milabench" else "for one device"


def formula(report: Report) -> str:
    text = f"{report.formula.name}, {report.formula}"
    if report.formula.name == "milabench":
        text += f", as in milabench {MILABENCH_VERSION}. Its early versions have no + 1"
    return text


def price_basis(report: Report) -> str:
    """What its price for each point is made of."""
    score = "score" if report.complete else "partial score"
    price, total = number(report.price or 0), points(report.machine_score or 0)
    return f"{price} over one whole machine's {score} of {total}"


def price_notes(report: Report) -> list[str]:
    machine = report.machine
    if report.price and machine.is_partly_used:
        return [f"{partly_used(report)} The price is a whole machine's, so it is not used."]
    lines = []
    if report.price and machine.may_have_more:
        lines.append("The run picked its GPUs by name. The price must be for just those.")
    if report.price and machine.nodes > 1:
        lines.append(f"The price is taken to be that of one of its {machine.nodes:,} machines.")
    return lines


def score_lines(report: Report, *, priced: bool) -> Iterator[str]:
    """Within a ranking it is not `priced`, as only the shared work may decide."""
    if report.score is None:
        yield "No score: no workload that has a weight was measured."
    else:
        caveat = "" if report.complete else " (incomplete; not comparable with a complete score)"
        yield f"{score_name(report)}: {points(report.score)}{caveat}"
    yield f"Formula: {formula(report)}"
    total = sum(report.weights.values())
    yield f"Coverage: {coverage(report)} of the weight, which is {total:g} in all"
    yield f"Failure rate: {report.failures / report.n:.2%}"
    if priced and report.price_per_point:
        yield f"Price for each point: {points(report.price_per_point)} ({price_basis(report)})"
    yield from price_notes(report)


def findings(report: Report) -> list[str]:
    """What the diagnosis says of the hardware, and the verdicts that the run came with."""
    speed = report.diagnosis.speed
    # A node that dropped out of a fabric test has no failed job in the table.
    dropped = failed_jobs(report.diagnosis.links.absences)
    lines = at_most([found.message for found in (*report.diagnosis.faults, *dropped)])
    # Where a run is incomplete, its headline already names the missing work.
    unexplained = report.diagnosis.doubts if report.complete else []
    doubts = [doubt.message for doubt in (*unexplained, *speed.doubts, *speed.unproven)]
    lines += doubts[:_MOST_DOUBTS] or ([] if lines else ["No device lags behind its peers."])
    if more := doubts[_MOST_DOUBTS:]:
        lines.append(f"trainrate diagnose lists {counted(len(more), 'more doubt')}.")
    told = {*lines, *doubts, *(job.message for job in report.diagnosis.failures)}
    for verdict in ("fail", "inconclusive", "pass"):
        if nodes := [node for node in report.source.run.verdicts if node.verdict == verdict]:
            reasons = [text for node in nodes for text in node.reasons if text not in told]
            shown = reasons[:3] if verdict != "pass" else []
            names = listing(node.node for node in nodes)
            lines.append(" ".join([f"The run's own verdict on {names}: {verdict}.", *shown]))
    return lines


def cause_line(report: Report) -> list[str]:
    causes = sum((row.causes for row in report.rows), Counter[str]())
    counts = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
    return [f"Jobs without a rate: {counts}."] if causes else []


def remarks(row: Row) -> list[str]:
    """What a reader of its rate should know."""
    lines = list(row.bottlenecks.values())
    if row.repeats and not row.example.origin:
        counts = sorted({entry.count for entry in row.repeats.values()})
        lines.append(f"the interval comes from {listing(map(str, counts))} repeats")
    return lines + row.warnings[:3]


def failure_lines(report: Report) -> list[str]:
    messages = {
        (row.title, result.failure.cause): result.failure.message
        for row in report.rows
        for result in row.results
        if result.HasField("failure")
    }
    return [
        f"{title}: {cause}: {shorten(message, 160)}" for (title, cause), message in messages.items()
    ]


def origins(report: Report) -> list[str]:
    return sorted({row.example.origin for row in report.rows} - {""})


def notes(report: Report) -> list[str]:
    lines = [
        f"Imported: measured by {origin}'s loops, not trainrate's. Rates are in trainrate's "
        f"units; the score uses {origin}'s own figures."
        for origin in origins(report)
    ]
    return lines + at_most(report.source.notes)


def at_most(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[:_MOST_LINES], f"And {len(lines) - _MOST_LINES:,} more, which --json lists."]
