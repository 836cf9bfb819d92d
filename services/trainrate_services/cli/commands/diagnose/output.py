"""`trainrate diagnose`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from trainrate.analysis.diagnose import Diagnosis, diagnose
from trainrate.analysis.faults import FailedJob
from trainrate.analysis.findings import EXIT_STATUS, counted, listing, shorten, whereabouts
from trainrate.analysis.nodes import node_verdicts
from trainrate.analysis.speed import Straggler
from trainrate.results.grouping import grouped
from trainrate.results.runs import to_json
from trainrate_services.cli.expectation import read_expectation
from trainrate_services.cli.findings import (
    notes_of,
    print_document,
    print_nodes,
    print_section,
    print_verdict,
)
from trainrate_services.cli.sources import load_sources
from trainrate_services.cli.terminal import make_console

_DETAIL_LENGTH = 300


def show_diagnosis(paths: Sequence[str], *, target: str, expect: Path | None, as_json: bool) -> int:
    """Returns the exit status."""
    expected = read_expectation(expect) if expect else None
    sources = load_sources(list(dict.fromkeys(paths)), target, logs=True)
    diagnosis = diagnose(sources, expected)
    nodes = node_verdicts(diagnosis)
    if as_json:
        verdicts = [json.loads(to_json(node)) for node in nodes]
        print_document(diagnosis.document() | {"verdicts": verdicts}, sources)
    else:
        console = make_console()
        _print_findings(console, diagnosis)
        print_section(console, "Notes", notes_of(sources))
        print_nodes(console, nodes, reasons=False)
        print_verdict(console, diagnosis.verdict, diagnosis.summary)
    return EXIT_STATUS[diagnosis.verdict]


def _print_findings(console: Console, diagnosis: Diagnosis) -> None:
    speed = diagnosis.speed
    models = listing(f"{n:,} × {model or 'unnamed'}" for model, n in diagnosis.models.items())
    scope = f"{counted(diagnosis.jobs, 'job')} on {counted(len(diagnosis.nodes), 'node')}"
    print_section(console, "Examined", [f"{scope}: {models}" if models else scope])
    read = grouped((own for own in diagnosis.health.values() if own.basis), lambda own: own.basis)
    lines = (f"{listing(own.node for own in same)}: {basis}" for basis, same in read.items())
    print_section(console, "Health", lines)
    print_section(console, "Wrong results", diagnosis.wrong_devices)
    print_section(console, "Memory errors", diagnosis.memory_errors)
    print_section(console, "Hardware faults", diagnosis.hardware_faults)
    print_section(console, "Slow links", diagnosis.links.slow)
    print_section(console, "Slow nodes", map(_slow, speed.slow_nodes))
    alone = (lag for lag in speed.slow_devices if not lag.whole_node)
    print_section(console, "Slow devices", map(_slow, alone))
    print_section(console, "Failed probes", speed.failed_probes)
    print_section(console, "Below a published floor", diagnosis.floors.faults)
    print_section(console, "Declines", diagnosis.declines)
    by_cause = grouped(diagnosis.failures, lambda job: job.cause)
    for cause, count in diagnosis.causes.items():
        print_section(console, f"{cause}: {counted(count, 'job')}", _failures(by_cause[cause]))
    print_section(console, "Missing work or too little evidence", diagnosis.open_questions)
    print_section(console, "Not judged", diagnosis.not_judged)
    print_section(console, "Remarks", diagnosis.remarks)


def _slow(lag: Straggler) -> str:
    unknown = "" if lag.likely_cause else " Its telemetry shows no cause."
    return f"{lag.message}{unknown}\nSlower on {listing(lag.workloads, 12)}."


def _failures(jobs: list[FailedJob]) -> Iterator[str]:
    """Each workload once, with the log of its first failure."""
    for name, same in grouped(jobs, lambda job: job.name).items():
        places = listing((whereabouts(job.place) for job in same), 4)
        first = same[0]
        lines = [f"| {line}" for line in first.log]
        if not any(first.detail in line for line in lines):
            lines.insert(0, first.detail)
        yield "\n".join(
            [f"{name} on {places}", *(shorten(line, _DETAIL_LENGTH) for line in lines if line)]
        )
