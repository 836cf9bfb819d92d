"""Holds measurements against a baseline: each workload, and all of them together."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trainrate.analysis.baseline import Baseline, Reference
from trainrate.analysis.comparison import Comparison, Ratio, Rules, WorkloadRow
from trainrate.analysis.findings import Finding, NotJudged, counted, listing
from trainrate.analysis.measurements import Measurement, by_node, is_disturbed, remedy_for
from trainrate.analysis.model import as_log, critical, noise_of
from trainrate.analysis.policy import POLICY
from trainrate.analysis.speed import Speed
from trainrate.analysis.stragglers import find_stragglers
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.timing.student import NORMAL_95


def gate(
    baseline: Baseline,
    measurements: Sequence[Measurement],
    rules: Rules,
    node: str = "",
    among: int = 1,
) -> Comparison:
    """For the whole run, or for one `node` among several."""
    comparison = Comparison(rules)
    groups = grouped(measurements, lambda m: (m.hardware.model, m.work)).values()
    comparison.workloads = [_row(baseline.reference(group[0]), group, rules) for group in groups]
    judge_rows(comparison, node, among)
    for model in dict.fromkeys(measured.hardware.model for measured in measurements):
        if not baseline.knows(model):
            message = f"The baseline has no {model or 'such device'}, so those are not judged."
            _Gate(comparison, node, among).doubt(message)
    return comparison


def judge_rows(comparison: Comparison, node: str = "", among: int = 1) -> None:
    """Adds the findings on the ratios of its workloads."""
    judge = _Gate(comparison, node, among)
    unlike = (row for row in comparison.workloads if row.problem == "different_work")
    for how, same in grouped(unlike, lambda row: ", ".join(map(str, row.differences))).items():
        judge.doubt(f"No ratio for {listing(r.name for r in same)}, whose work differs: {how}.")
    if rated := [(row, row.ratio) for row in comparison.workloads if row.ratio]:
        judge.workloads(rated)
        judge.whole(rated)
    else:
        judge.doubt("No workload could be compared.")


def gate_nodes(
    baseline: Baseline, measurements: Sequence[Measurement], rules: Rules
) -> dict[str, Comparison]:
    nodes = by_node(measurements)
    return {node: gate(baseline, own, rules, node, len(nodes)) for node, own in nodes.items()}


def against_history(
    baseline: Baseline, new: Sequence[Measurement], loss: float, peers: Speed, excused: float = 1
) -> Speed:
    """Devices that the baseline has are judged by their own change, and the others by `peers`.

    So a chip that has always lagged is no straggler, unless it lags by more than is `excused`.
    """
    known = ((m, baseline.reference(m)) for m in new if baseline.own(m))
    changes = [reference.change(m, paired=False) for m, reference in known if reference]
    speed = find_stragglers(changes, loss=loss, of_changes=True)
    for name in ("slow_devices", "slow_nodes", "failed_probes", "doubts", "borderline", "remarks"):
        places = {found.place for found in getattr(speed, name)}
        getattr(speed, name).extend(
            found
            for found in getattr(peers, name)
            if not _has_history(baseline, found.evidence) or getattr(found, "slowdown", 0) > excused
            if found.place not in places
        )
    listed = [entry for entry in (*speed.not_judged, *peers.not_judged) if entry.evidence]
    speed.with_peers = peers.with_peers
    return replace(speed, unproven=[], not_judged=listed, peerless_nodes=set())


def _has_history(baseline: Baseline, evidence: Sequence[Measurement]) -> bool:
    """The baseline need not have a burn-in."""
    return all(map(baseline.own, [m for m in evidence if not m.is_burn_in] or evidence))


def _row(reference: Reference | None, group: list[Measurement], rules: Rules) -> WorkloadRow:
    first, new = group[0], statistics.fmean(measured.log for measured in group)
    row = WorkloadRow(first.name, model=first.hardware.model, new_rate=math.exp(new))
    row.unit, row.weight = first.results[0].unit, first.results[0].weight
    if reference is None:
        row.problem = "new"
        return row
    row.base_rate, row.differences = math.exp(reference.log), reference.differences(first)
    if row.differences and not rules.allow_different_work:
        row.problem = "different_work"
        return row
    paired = len(group) < POLICY.fewest_for_scatter
    row.changes = [reference.change(measured, paired=paired) for measured in group]
    logs, errors = np.transpose([(change.log, change.error) for change in row.changes])
    # The devices of one run share a part of their noise, taken to be a quarter.
    within = math.sqrt(np.mean(noise_of(logs, errors) ** 2) * (1 + 3 / len(group)) / 4)
    repeats = (sum(not r.retest for r in side.results) or 1 for side in (reference.first, first))
    between = rules.noise * math.sqrt(statistics.fmean(1 / count for count in repeats))
    row.ratio = Ratio(float(logs.mean()), between, within)
    # What a minority of the devices lost is said of those devices.
    row.typical_loss = -max(row.ratio.log, statistics.median_high(logs))
    row.noise = "repeats" if reference.first.is_repeated or first.is_repeated else "floor"
    return row


class _Gate:
    def __init__(self, comparison: Comparison, node: str, among: int) -> None:
        self._comparison, self._among = comparison, among
        self._place, self._on = (Place.on(node), f" on {node}") if node else (Place(), "")
        self._is_gated = comparison.rules.fail_below is not None
        self._limit = as_log(comparison.rules.limit)
        self._ruled_out = POLICY.ruled_out * self._limit
        self._is_interleaved = comparison.rules.interleaved
        # Pairs settle a small limit for all workloads together, long before they do for each.
        self._each_limit = max(self._limit, as_log(POLICY.loss) * self._is_interleaved)

    def workloads(self, rated: list[tuple[WorkloadRow, Ratio]]) -> None:
        comparison, several_models = self._comparison, len({row.model for row, _ in rated}) > 1
        for row, ratio in rated:
            title = row.name + f" on {row.model}" * several_models + self._on
            lost, unsure = row.typical_loss, f"{title} {_uncertain(ratio)}"
            if lost > self._threshold(ratio, len(rated), len(row.changes)):
                self._accuse(title, ratio, row.changes)
                continue
            evidence = row.changes if lost > self._limit else []
            if lost > self._each_limit or lost + ratio.margin > POLICY.ruled_out * self._each_limit:
                comparison.not_judged.append(
                    NotJudged(self._place, unsure, evidence, workload=row.name)
                )
            if self._is_gated and lost > max(self._ruled_out, critical(1) * ratio.error):
                self.doubt(unsure, evidence)

    def whole(self, rated: list[tuple[WorkloadRow, Ratio]]) -> None:
        comparison, title = self._comparison, f"The run{self._on} as a whole"
        quiet = [pair for pair in rated if NORMAL_95 * pair[1].within <= self._ruled_out] or rated
        comparison.overall = overall = Ratio.mean([(ratio, row.weight) for row, ratio in quiet])
        comparison.counted = len(quiet)
        lost = Ratio.mean([(Ratio(row.typical_loss, 0, 0), row.weight) for row, _ in quiet]).log
        least = min(lost, self._limit, max(row.typical_loss for row, _ in quiet))
        worst = [change for row, _ in quiet if row.typical_loss >= least for change in row.changes]
        unsure = {entry.workload for entry in comparison.not_judged}
        if not (self._is_interleaved or any(c.log for row, _ in rated for c in row.changes)):
            return  # the very same readings, however noisy
        if lost > self._threshold(overall, 1, sum(len(row.changes) for row, _ in quiet)):
            comparison.is_slower = not self._is_excused(worst)
            if rated[1:]:
                self._accuse(title, overall, worst)
        elif self._is_open(overall, lost):
            self.doubt(f"{title} {_uncertain(overall)}", worst)
        elif self._is_gated and len(unsure) > POLICY.most_not_judged * len(rated):
            words = f"{len(unsure)} of {counted(len(rated), 'workload')}{self._on}"
            evidence = [change for row, _ in rated if row.name in unsure for change in row.changes]
            self.doubt(f"The change in {words} is too uncertain.", evidence)

    def _is_open(self, overall: Ratio, lost: float) -> bool:
        if not self._is_gated:
            return overall.verdict == "inconclusive"
        most = lost + critical(1, overall.df) * overall.error
        return lost > self._limit or (self._is_interleaved and most > self._ruled_out)

    def _is_excused(self, evidence: list[Measurement]) -> bool:
        """Interleaved sides meet the same load, which shows in the scatter of their pairs."""
        return not self._is_interleaved and is_disturbed(evidence)

    def _threshold(self, ratio: Ratio, tests: int, jobs: int) -> float:
        """The least loss that is beyond both the limit and the noise."""
        df = ratio.df or POLICY.tail_weight + jobs
        z, t = (critical(self._among * tests, each) for each in (None, df))
        return max(self._limit, math.hypot(z * ratio.between, t * ratio.within))

    def _accuse(self, title: str, ratio: Ratio, evidence: list[Measurement]) -> None:
        message = f"{title} is {1 - ratio.value:.1%} slower than in the baseline."
        if self._is_excused(evidence):
            self.doubt(message, evidence)
        else:
            self._comparison.regressions.append(Finding(self._place, message, evidence))

    def doubt(self, message: str, evidence: Sequence[Measurement] = ()) -> None:
        message += f" {remedy_for(evidence)}" if evidence and not self._is_interleaved else ""
        self._comparison.doubts.append(Finding(self._place, message, evidence))


def _uncertain(ratio: Ratio) -> str:
    return f"changed by {ratio.low - 1:+.1%} to {ratio.high - 1:+.1%}, which is too uncertain."
