"""A comparison in words and tables, for the terminal and for CI."""

from collections.abc import Sequence

from trainrate.analysis.comparison import Comparison, Ratio, WorkloadRow
from trainrate.analysis.findings import Finding, counted
from trainrate_services.cli.summary import Case, Grid, Summary
from trainrate_services.cli.terminal import number

_PROBLEMS = {"different_work": "different work", "new": "not in the baseline"}


def summarize(comparison: Comparison, command: str, base: str, new: str) -> Summary:
    limit = f"{comparison.rules.limit * 100:g}%"
    is_gated = comparison.rules.fail_below is not None
    devices = [device_table(comparison)] if comparison.devices[1:] else []
    return Summary(
        command,
        "Interleaved comparison" if comparison.rules.interleaved else f"{new} against {base}",
        comparison.outcome,
        headline(comparison),
        facts={"Base": base, "New": new, "Limit": limit if is_gated else "none"},
        tables=[workload_table(comparison), *devices],
        findings=findings(comparison),
        details=differences(comparison) | remarks(comparison),
        cases=[_case(comparison, row) for row in comparison.workloads],
    )


def headline(comparison: Comparison) -> str:
    parts = []
    if overall := comparison.overall:
        parts.append(f"{_overall(comparison)} {overall.value - 1:+.1%}, {overall.verdict}")
    if comparison.regressions:
        ungated = "" if comparison.rules.fail_below is not None else " (only --fail-below fails it)"
        parts.append(counted(len(comparison.regressions), "regression") + ungated)
    if comparison.failures:
        parts.append(counted(len(comparison.failures), "new failure"))
    if comparison.doubts:
        parts.append(counted(len(comparison.doubts), "open question"))
    if comparison.not_judged:
        parts.append(f"{len(comparison.not_judged):,} not judged")
    return "; ".join(parts) + "."


def workload_table(comparison: Comparison) -> Grid:
    rows = [
        [
            _name(comparison, row),
            *("" if rate is None else number(rate) for rate in (row.base_rate, row.new_rate)),
            f"{row.unit}/s" if row.unit else "",
            *(_ratio_cells(row.ratio) if row.ratio else ("", "", _problem(row))),
        ]
        for row in comparison.workloads
    ]
    if comparison.overall:
        rows.append([_overall(comparison), "", "", "", *_ratio_cells(comparison.overall)])
    titles = ["workload", "base", "new", "unit", "ratio", "95% interval", ""]
    return Grid(titles, rows, numeric=("base", "new"))


def device_table(comparison: Comparison) -> Grid:
    """The slowest first."""
    rows = [
        [str(row.hardware.place), str(row.workloads), *_ratio_cells(row.ratio)]
        for row in sorted(comparison.devices, key=lambda row: row.ratio.log)
    ]
    return Grid(["device", "workloads", "median ratio", "95% interval", ""], rows)


def differences(comparison: Comparison) -> dict[str, list[str]]:
    compared, refused = list[str](), list[str]()
    for row in (row for row in comparison.workloads if row.differences):
        line = f"{row.name}: {', '.join(map(str, row.differences))}"
        (compared if row.ratio else refused).append(line)
    return {
        "What changed": list(map(str, comparison.changes)),
        "Different work, compared as asked": compared,
        "Different work (--allow-different-work gives it a ratio)": refused,
    }


def findings(comparison: Comparison) -> dict[str, list[str]]:
    limit = f"{comparison.rules.limit * 100:g}%"
    return {
        f"Regressions, at a limit of {limit}": _messages(comparison.regressions),
        "New failures": _messages(comparison.failures),
        "Missing work or too little evidence": _messages(comparison.doubts),
    }


def remarks(comparison: Comparison) -> dict[str, list[str]]:
    return {
        "Not judged": _messages(comparison.not_judged),
        "Remarks": _messages(comparison.remarks),
    }


def _case(comparison: Comparison, row: WorkloadRow) -> Case:
    def own(found: Sequence[Finding]) -> list[str]:
        return [
            each.message
            for each in found
            if each in row.absences or any(m.name == row.name for m in each.evidence)
        ]

    name, regressions = _name(comparison, row), own(comparison.regressions)
    figure = "ratio {} ({}), {}".format(*_ratio_cells(row.ratio)) if row.ratio else _problem(row)
    failures = own(comparison.failures) + regressions * (comparison.rules.fail_below is not None)
    if failures:
        return Case(name, "fail", [*failures, figure])
    doubts = own(comparison.doubts) + regressions
    doubts += [entry.message for entry in comparison.not_judged if entry.workload == row.name]
    if doubts or not row.ratio or row.verdict == "inconclusive":
        # What vetoed nothing must not fail a build that reads the cases.
        lines = [*dict.fromkeys(doubts), figure]
        return Case(name, "skipped" if comparison.outcome == "pass" else "inconclusive", lines)
    return Case(name, "pass", [figure])


def _name(comparison: Comparison, row: WorkloadRow) -> str:
    several_models = len({row.model for row in comparison.workloads} - {""}) > 1
    return f"{row.name} ({row.model})" if several_models and row.model else row.name


def _overall(comparison: Comparison) -> str:
    rated, total = comparison.counted, len(comparison.workloads)
    return "overall" if rated == total else f"overall ({rated} of {total})"


def _problem(row: WorkloadRow) -> str:
    return _PROBLEMS.get(row.problem, row.problem)


def _ratio_cells(ratio: Ratio) -> list[str]:
    return [f"{ratio.value:.3f}", f"{ratio.low:.3f} to {ratio.high:.3f}", ratio.verdict]


def _messages(found: Sequence[Finding]) -> list[str]:
    return [each.message for each in found]
