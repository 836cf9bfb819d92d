"""Prints how a run ended whose nodes must all pass: an acceptance test, or one with a baseline."""

import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Console

from trainrate.analysis.findings import EXIT_STATUS, counted, listing, outcome, whereabouts
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.v1.result_pb2 import Run, State
from trainrate_services.cli.fabric import print_fabric
from trainrate_services.cli.findings import print_nodes, print_section, print_verdict
from trainrate_services.cli.terminal import amount, make_console, make_table

if TYPE_CHECKING:
    from trainrate_services.cli.commands.run.baseline import BaselineGate


def conclude(run: Run, gate: "BaselineGate | None", *, stderr: bool) -> int:
    """Prints the verdicts of a judged run, and returns the exit status."""
    console = make_console(stderr=stderr)
    outcomes = [node.verdict for node in run.verdicts]
    passed = f"{outcomes.count('pass'):,} of {counted(len(outcomes), 'node')} passed."
    if run.suite.HasField("acceptance"):
        _print_summary(console, run)
    elif gate:
        outcomes.append(gate.compare(console, run))
    print_nodes(console, run.verdicts)
    verdict = outcome(
        failed="fail" in outcomes,
        doubted="inconclusive" in outcomes
        or run.state != State.STATE_SUCCEEDED
        or not run.verdicts,
    )
    print_verdict(console, verdict, passed if run.verdicts else "The nodes were not judged.")
    return EXIT_STATUS[verdict]


def _print_summary(console: Console, run: Run) -> None:
    """As brief for a fleet as for one node."""
    if rows := list(_rows(run)):
        console.print(make_table(["workload", "n", "median", "lowest", "unit"], rows))
    failed = (result for result in run.results if result.HasField("failure"))
    alike = grouped(failed, lambda result: (result.name, result.failure.message))
    lines = (
        f"{name} on {listing(whereabouts(Place.of(result)) for result in results)}: {message}"
        for (name, message), results in alike.items()
    )
    print_section(console, "Failed jobs", lines)
    for result in run.results:
        print_fabric(console, result)


def _rows(run: Run) -> Iterator[list[str]]:
    rated = (result for result in run.results if result.HasField("rate"))
    for (name, unit), results in grouped(rated, lambda result: (result.name, result.unit)).items():
        rates = [result.rate.value for result in results]
        figures = map(amount, (statistics.median(rates), min(rates)))
        yield [name, f"{len(rates):,}", *figures, f"{unit}/s"]
