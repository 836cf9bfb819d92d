"""`trainrate compare`."""

from rich.console import Console
from rich.text import Text

from trainrate.analysis.compare import compare
from trainrate.analysis.comparison import Comparison, Rules
from trainrate_services.cli.commands.compare import summary
from trainrate_services.cli.findings import (
    MOST_LINES,
    STYLES,
    notes_of,
    print_document,
    print_section,
    print_verdict,
)
from trainrate_services.cli.sources import load_sources
from trainrate_services.cli.summary import Grid, SummaryFiles
from trainrate_services.cli.terminal import make_console, make_table


def show_comparison(
    base: str, new: str, rules: Rules, files: SummaryFiles, *, target: str, as_json: bool
) -> int:
    """Returns the exit status."""
    sources = load_sources([base, new], target)
    comparison = compare(sources[0], sources[1], rules)
    whole = summary.summarize(comparison, "compare", base, new)
    whole.details["Notes"] = notes = list(dict.fromkeys(notes_of(sources)))
    if as_json:
        print_document(comparison.document(), sources)
    else:
        console = make_console()
        print_comparison(console, comparison)
        print_section(console, "Notes", notes)
        print_verdict(console, comparison.outcome, whole.headline)
    return files.write(whole)


def print_comparison(console: Console, comparison: Comparison) -> None:
    _print_table(console, summary.workload_table(comparison))
    if comparison.overall:
        console.print(_basis(comparison), soft_wrap=True)
    if (count := len(comparison.devices)) > 1:
        devices = summary.device_table(comparison)
        console.print()
        _print_table(console, devices._replace(rows=devices.rows[:MOST_LINES]))
        if count > MOST_LINES:
            console.print(f"These are the slowest of {count:,}; --json lists all.")
    for part in (summary.differences, summary.findings, summary.remarks):
        for title, lines in part(comparison).items():
            print_section(console, title, lines)


def _print_table(console: Console, grid: Grid) -> None:
    rows: list[list[str | Text]] = [
        [*cells, Text(verdict, STYLES.get(verdict.replace(" ", "_"), ""))]
        for *cells, verdict in grid.rows
    ]
    table = make_table(grid.titles, rows)
    for title, column in zip(grid.titles, table.columns, strict=True):
        column.justify = "right" if title in grid.numeric else "left"
    console.print(table)


def _basis(comparison: Comparison) -> str:
    floor = f"a floor of {comparison.rules.noise * 100:g}%"
    if comparison.rules.interleaved:
        return f"The intervals come from the scatter of the pairs, with {floor} on it."
    floor += " on run-to-run noise"
    if {row.noise for row in comparison.workloads if row.ratio} == {"floor"}:
        return f"With no repeats, the intervals rest on {floor}, and on the noise within each job."
    return f"The intervals come from the spread of the repeats where there are any, with {floor}."
