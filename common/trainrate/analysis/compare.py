"""Compares a run with a baseline: its workloads, its nodes and its devices."""

import math
import statistics
from collections.abc import Sequence

from trainrate.analysis.baseline import Baseline
from trainrate.analysis.changes import changes
from trainrate.analysis.comparison import Comparison, DeviceRow, Ratio, Rules, WorkloadRow
from trainrate.analysis.faults import missing_files, missing_work, unfinished_work
from trainrate.analysis.findings import Finding, NotJudged, counted, listing
from trainrate.analysis.gate import against_history, gate, gate_nodes
from trainrate.analysis.history import History, read_history
from trainrate.analysis.inventory import HardwareFault, check_inventory
from trainrate.analysis.links import compare_links
from trainrate.analysis.measurements import Measurement, by_node, gather
from trainrate.analysis.policy import POLICY
from trainrate.analysis.stragglers import find_stragglers
from trainrate.analysis.trends import falls, unrepeated
from trainrate.results.failures import blames_node
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.results.source import Source
from trainrate.results.work import work_name
from trainrate.v1.result_pb2 import Result, State


def compare(base: Source, new: Source, rules: Rules) -> Comparison:
    before, history = (read_history([side], POLICY.repeats_within) for side in (base, new))
    results, measurements = history.results, gather(history.results)
    baseline = Baseline(before.results, measurements)
    comparison = gate(baseline, measurements, rules)
    _judge_parts(comparison, baseline, measurements)
    _judge_failures(comparison, baseline, results, {m.hardware.model for m in measurements})
    _judge_absences(comparison, baseline, before, history)
    broken, unsure = compare_links(before, history)
    comparison.failures += broken
    comparison.doubts += unsure
    comparison.devices = _device_rows(comparison)
    comparison.changes = changes(baseline.measurements, measurements)
    comparison.doubts += [*unfinished_work(results), *falls(measurements, baseline)]
    comparison.doubts += missing_files({base.label: base, new.label: new}.values())
    for source, kept in ((base, before), (new, history)):
        if count := len(source.run.results) - len(kept.results):
            message = f"Later runs replace {counted(count, 'result')} of {source.label}."
            comparison.remarks.append(Finding(Place(), message))
    return comparison


def _judge_parts(comparison: Comparison, baseline: Baseline, new: list[Measurement]) -> None:
    """A node or a device must not hide in the mean."""
    rules = comparison.rules
    if len(by_node(new)) > 1 and not comparison.regressions:
        for own in gate_nodes(baseline, new, rules).values():
            comparison.regressions += own.regressions
            comparison.doubts += [doubt for doubt in own.doubts if doubt.evidence]
            comparison.not_judged += [entry for entry in own.not_judged if entry.evidence]
    peers = find_stragglers(new, baseline.measurements, loss=rules.limit)
    speed = against_history(baseline, new, rules.limit, peers)
    comparison.regressions += speed.faults
    comparison.doubts += speed.doubts if rules.fail_below is not None else []
    comparison.not_judged += speed.not_judged
    comparison.remarks += [*unrepeated(new), *speed.remarks]


def _judge_absences(
    comparison: Comparison, baseline: Baseline, before: History, new: History
) -> None:
    """Work and hardware that are missing now, and were not then."""
    then, now = (
        [
            *check_inventory(side.results, before.results, side.partly_seen),
            *missing_work(baseline, side.results),
        ]
        for side in (before, new)
    )
    known = set(then)
    comparison.failures += (f for f in now if f not in known and isinstance(f, HardwareFault))
    comparison.doubts += (f for f in now if f not in known and not isinstance(f, HardwareFault))


def _judge_failures(
    comparison: Comparison, baseline: Baseline, results: Sequence[Result], models: set[str]
) -> None:
    by_name = grouped(results, work_name)
    shown = {row.name for row in comparison.workloads}
    for name in dict.fromkeys([*baseline.expected_names(models), *by_name]):
        own, before = by_name.get(name, []), baseline.planned.get(name, [])
        failed = [result for result in own if result.state == State.STATE_FAILED]
        if name not in shown:
            problem = "failed" if failed else "missing"
            comparison.workloads.append(WorkloadRow(name, problem, base_rate=baseline.rate(name)))
        if not failed:
            continue
        causes = listing(result.failure.cause for result in failed)
        message = f"{name} failed in {len(failed):,} of {counted(len(own), 'job')}: {causes}."
        failed_before = sum(result.state == State.STATE_FAILED for result in before)
        is_new = len(failed) / len(own) > failed_before / max(1, len(before))
        message += "" if is_new else " So it did in the baseline."
        # Another tool's suite holds benchmarks that do not fit every machine.
        if not is_new and all(result.origin for result in failed):
            comparison.not_judged.append(NotJudged(Place(), message, workload=name))
            continue
        is_blamed = any(blames_node(result.failure) for result in failed)
        found = Finding(Place(), message if is_blamed else f"{message} {failed[0].failure.message}")
        (comparison.failures if is_new and is_blamed else comparison.doubts).append(found)
        for row in comparison.workloads:
            row.absences += [found] * (row.name == name)


def _device_rows(comparison: Comparison) -> list[DeviceRow]:
    cells = [(c, row.ratio) for row in comparison.workloads if row.ratio for c in row.changes]
    singles = (cell for cell in cells if cell[0].place.world_size == 1)
    rows = []
    for hardware, own in grouped(singles, lambda cell: cell[0].hardware).items():
        figures = zip(*((c.log, ratio.between, c.error) for c, ratio in own), strict=True)
        log, between, error = map(statistics.median, figures)
        rows.append(DeviceRow(hardware, Ratio(log, between, error / math.sqrt(len(own))), len(own)))
    return rows
