"""Compares two sides that took turns on one device. A pair is the two results of one `repeat`."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainrate.analysis.changes import changes
from trainrate.analysis.comparison import Comparison, Ratio, Rules, WorkloadRow
from trainrate.analysis.findings import Finding, counted
from trainrate.analysis.gate import judge_rows
from trainrate.analysis.measurements import Measurement, gather
from trainrate.analysis.model import as_log, paired_effects
from trainrate.analysis.policy import POLICY
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.results.work import Difference, differences, work_name
from trainrate.v1.result_pb2 import Result, State

# Other differences are the settings that the sides were given. These change what an item is.
_OTHER_ITEMS = ("workload", "revision", "unit")


@dataclass
class PairedComparison:
    comparison: Comparison
    #: The most that any workload has.
    pairs: int
    #: Whether more pairs could change the outcome.
    is_open: bool


def compare_pairs(base: Sequence[Result], new: Sequence[Result], rules: Rules) -> PairedComparison:
    """A workload that has failed on either side gets no ratio."""
    comparison = Comparison(replace(rules, interleaved=True, noise=POLICY.least_noise))
    before, after = grouped(base, work_name), grouped(new, work_name)
    rows = [_row(name, before.get(name, []), after.get(name, []), rules) for name in before | after]
    comparison.workloads, rated = rows, [row for row in rows if not row.problem]
    logs = [np.array([pair.log for pair in row.changes]) for row in rated]
    errors = [np.array([pair.error for pair in row.changes]) for row in rated]
    ruled_out = POLICY.ruled_out * as_log(rules.limit)
    for row, effect in zip(rated, paired_effects(logs, errors), strict=True):
        row.ratio = Ratio(effect.log, 0, effect.error, effect.df, ruled_out)
        row.typical_loss = -effect.log
    judge_rows(comparison)
    pairs = max(map(len, logs), default=0)
    if rated:
        _await_enough(comparison, min(map(len, logs)))
    is_open = not comparison.regressions and any(doubt.evidence for doubt in comparison.doubts)
    for row in rows:
        _judge_absence(comparison, row, before.get(row.name, []), after.get(row.name, []))
    comparison.changes = changes(gather(base), gather(new))
    return PairedComparison(comparison, pairs, is_open and not comparison.failures)


def _row(name: str, base: list[Result], new: list[Result], rules: Rules) -> WorkloadRow:
    row, pairs = WorkloadRow(name, noise="pairs"), list(_pairs(base, new))
    if any(result.state == State.STATE_FAILED for result in (*base, *new)):
        row.problem = "failed"
    elif not pairs:
        row.problem = "missing"
    if row.problem:
        return row
    first, second = (side.results[0] for side in pairs[0])
    row.model, row.unit, row.weight = pairs[0][1].hardware.model, second.unit, second.weight
    row.base_rate, row.new_rate = (
        math.exp(statistics.fmean(measured.log for measured in side))
        for side in zip(*pairs, strict=True)
    )
    row.differences = differences(first, second)
    if len(sizes := dict.fromkeys(side.place.world_size for side in pairs[0])) > 1:
        row.differences.append(Difference("devices", *map(str, sizes)))
    if not rules.allow_different_work and any(d.what in _OTHER_ITEMS for d in row.differences):
        row.problem = "different_work"
    row.changes = [
        replace(b, log=b.log - a.log, error=math.hypot(a.error, b.error)) for a, b in pairs
    ]
    return row


def _pairs(base: list[Result], new: list[Result]) -> Iterator[tuple[Measurement, Measurement]]:
    before, after = (grouped(side, lambda result: result.repeat) for side in (base, new))
    for repeat, results in before.items():
        first, second = gather(results), gather(after.get(repeat, []))
        if len(first) == len(results) and second and len(second) == len(after[repeat]):
            yield _mean(first), _mean(second)


def _mean(devices: list[Measurement]) -> Measurement:
    log = statistics.fmean(measured.log for measured in devices)
    return replace(devices[0], log=log, error=statistics.fmean(m.error for m in devices))


def _await_enough(comparison: Comparison, pairs: int) -> None:
    evidence = [pair for row in comparison.workloads for pair in row.changes]
    if comparison.regressions and pairs < POLICY.pairs_to_fail:
        needed = counted(math.ceil(POLICY.pairs_to_fail), "pair")
        comparison.doubts += [
            replace(found, message=f"{found.message} It takes {needed} to fail.")
            for found in comparison.regressions
        ]
        comparison.regressions, comparison.is_slower = [], False
    elif pairs < POLICY.pairs_to_pass:
        needed = counted(math.ceil(POLICY.pairs_to_pass), "pair")
        comparison.doubts.append(Finding(Place(), f"It takes {needed} to pass.", evidence))


def _judge_absence(
    comparison: Comparison, row: WorkloadRow, base: list[Result], new: list[Result]
) -> None:
    """Only what the base can do and the new side cannot is that side's fault."""
    if row.problem == "missing":
        row.absences.append(Finding(Place(), f"{row.name} was not measured on both sides."))
        comparison.doubts += row.absences
    base_works = bool(gather(base)) and not any(r.state == State.STATE_FAILED for r in base)
    for side, results in (("base", base), ("new", new)):
        if failure := next((r.failure for r in results if r.state == State.STATE_FAILED), None):
            message = f"{row.name} failed on the {side} side ({failure.cause}). {failure.message}"
            is_new = base_works and failure.cause != "terminated"
            row.absences.append(found := Finding(Place(), message))
            (comparison.failures if is_new else comparison.doubts).append(found)
