"""Reads the results, writes what was asked for, and gives the exit status."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from trainrate.analysis.findings import EXIT_STATUS, counted, outcome
from trainrate.analysis.ranking import Ranking, rank
from trainrate.analysis.report import Report, make_report
from trainrate.analysis.score import Formula
from trainrate.analysis.weights import read_weights
from trainrate.errors import UsageError
from trainrate.results.importers.figures import LARGEST, SMALLEST
from trainrate_services.cli.commands.report.documents import to_csv, to_json
from trainrate_services.cli.commands.report.text import print_tables, to_markdown
from trainrate_services.cli.outputs import check_not_results, write_output
from trainrate_services.cli.sources import load_sources

_STDOUT = "-"


def report(
    paths: Sequence[str],
    target: str,
    formula: Formula,
    weights_file: Path | None,
    prices: Sequence[str],
    outputs: Mapping[str, str],
) -> int:
    amounts = _read_prices(prices, paths)
    _check_outputs(outputs)
    weights = read_weights(weights_file) if weights_file else None
    pairs = zip_longest(load_sources(paths, target, window_metrics=True), amounts)
    reports = [make_report(source, formula, weights, price) for source, price in pairs]
    ranking = rank(reports) if len(reports) > 1 else None
    if _STDOUT not in outputs.values():
        print_tables(reports, ranking)
    for kind, file in outputs.items():
        _write(file, _render(kind, reports, ranking))
    outcomes = {each.outcome for each in reports}
    doubted = "inconclusive" in outcomes or (ranking and not ranking.is_like_for_like)
    return EXIT_STATUS[outcome(failed="fail" in outcomes, doubted=doubted)]


def _read_prices(prices: Sequence[str], paths: Sequence[str]) -> list[float | None]:
    if prices and len(prices) != len(paths):
        raise UsageError(
            f"{counted(len(prices), 'price')} for {counted(len(paths), 'path')}. "
            "Give --price once for each path, in their order, and --price none for one without."
        )
    return [None if price.lower() == "none" else _read_price(price) for price in prices]


def _read_price(text: str) -> float:
    with suppress(ValueError):
        if SMALLEST < (price := float(text)) < LARGEST:
            return price
    raise UsageError(
        f"--price must be a number above 0, such as 45000, or none; not {text!r}. "
        "Leave out the currency and any separators of thousands."
    )


def _check_outputs(outputs: Mapping[str, str]) -> None:
    for kind, file in outputs.items():
        if others := [other for other in outputs if outputs[other] == file and other != kind]:
            where = "standard output" if file == _STDOUT else file
            raise UsageError(f"--{kind} and --{others[0]} would both write {where}. Name a file.")
        check_not_results(f"--{kind}", Path(file))


def _render(kind: str, reports: Sequence[Report], ranking: Ranking | None) -> str:
    if kind == "html":
        # matplotlib is slow to import.
        from trainrate_services.cli.commands.report.page import to_html

        return to_html(reports, ranking)
    if kind == "csv":
        return to_csv(reports)
    return (to_json if kind == "json" else to_markdown)(reports, ranking)


def _write(file: str, text: str) -> None:
    if file == _STDOUT:
        sys.stdout.write(text)
    else:
        write_output(Path(file), text)
