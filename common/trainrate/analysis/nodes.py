"""The verdict on each node, with its reasons."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from trainrate.analysis.actions import action_for_bottlenecks
from trainrate.analysis.diagnose import Diagnosis, examine
from trainrate.analysis.faults import FailedJob
from trainrate.analysis.findings import Finding, NotJudged, counted, listing, outcome
from trainrate.analysis.history import read_history
from trainrate.analysis.inventory import HardwareFault
from trainrate.analysis.measurements import by_node
from trainrate.hardware.outcome import Action, most_serious
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.results.source import Source
from trainrate.v1.health_pb2 import HealthCheck
from trainrate.v1.result_pb2 import NodeVerdict, Run

_MOST_REASONS = 12


class _Reasons(defaultdict[str, list[str]]):
    """By node."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        super().__init__(list)
        self._actions: dict[str, Action] = {}
        self.add(findings)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            action = most_serious([finding.action, action_for_bottlenecks(finding.evidence)])
            for node in finding.place.nodes:
                # The reason for its action comes first.
                is_worst = most_serious([action, self.action(node)]) != self.action(node)
                self[node].insert(0 if is_worst else len(self[node]), finding.message)
                if is_worst:
                    self._actions[node] = action

    def action(self, node: str) -> Action:
        return self._actions.get(node, "none")


def examine_run(
    run: Run, baseline: Run | None, fail_below: float | None
) -> tuple[Diagnosis, dict[str, str]]:
    """With the machine behind each of its nodes."""
    history = read_history([Source("", run)])
    base = None if baseline is None else read_history([Source("", baseline)])
    return examine(history, base, fail_below), history.machines


def judge_nodes(
    run: Run, baseline: Run | None = None, fail_below: float | None = None
) -> list[NodeVerdict]:
    diagnosis, machines = examine_run(run, baseline, fail_below)
    verdicts = {verdict.node: verdict for verdict in node_verdicts(diagnosis)}
    judged = [copy.copy(verdicts[name]) for name in machines.values()]
    for verdict, node in zip(judged, machines, strict=True):
        verdict.node = node
    return judged


def node_verdicts(diagnosis: Diagnosis) -> list[NodeVerdict]:
    faults, doubts = _Reasons(_folded(diagnosis.faults)), _Reasons(())
    _blame(diagnosis.failures, faults, doubts)
    doubts.add(diagnosis.open_questions)
    notes = _Reasons([*diagnosis.remarks, *_in_brief(diagnosis.not_judged)])
    measured, verdicts = by_node(diagnosis.measurements), []
    for node in diagnosis.nodes:
        count = len({each.name for each in measured.get(node, ())})
        basis, health = dict(_basis(diagnosis, node)), diagnosis.health.get(node)
        passes = [f"Every job of its {counted(count, 'workload')} succeeded.", *basis.values()]
        if nics := diagnosis.links.cleared[node]:
            passes.append(f"The fabric test cleared its {counted(nics, 'NIC')}.")
        elif not count:
            passes = ["Its speed was not checked: this rests on logs alone."]
        scope = list(filter(None, [health.basis if health else "", _replays(diagnosis, node)]))
        reasons = (faults[node] + doubts[node] or passes) + notes[node]
        verdict = NodeVerdict(
            node=node,
            verdict=outcome(failed=faults[node], doubted=doubts[node]),
            reasons=_shortened(reasons, _MOST_REASONS - len(scope)) + scope,
            action=most_serious([faults.action(node), doubts.action(node)]),
            basis=basis,
            checks=[HealthCheck(**asdict(check)) for check in (health.checks if health else ())],
        )
        verdicts.append(verdict)
    return verdicts


def _basis(diagnosis: Diagnosis, node: str) -> Iterator[tuple[str, str]]:
    """What its speed was held against, with the words for a pass."""
    speed, floors = diagnosis.speed, diagnosis.floors
    comparison = diagnosis.comparisons.get(node)
    overall = comparison.overall if comparison else None
    if names := floors.checked.get(node):
        reach = "A floor finds only a loss of 15 to 20%."
        yield "floor", f"It is above the published floors for {listing(names, 4)}. {reach}"
    if node in speed.with_peers:
        words = "No device lags behind its peers."
        if overall:
            words = "No device has fallen behind its peers."
        elif node in speed.peerless_nodes:
            shows = "shows only against the floors" if node in floors.covered else "would not show"
            words += f" With no other node or baseline, a wholly slow node {shows}."
        yield "peers", words
    if overall:
        yield "baseline", f"It reaches {overall.value:.1%} of the baseline's speed."


def _replays(diagnosis: Diagnosis, node: str) -> str:
    if (steps := diagnosis.replayed.get(node)) is None:
        return ""
    if steps:
        return f"It replayed {counted(steps, 'step')} to the same bits."
    return "It replayed no step to the same bits, so silent corruption may not show."


def _folded(faults: Sequence[Finding]) -> Iterator[Finding]:
    """One reason for a check that fails on many GPUs of a node."""

    def key(fault: Finding) -> object:
        if isinstance(fault, HardwareFault) and fault.pci_address:
            return fault.place.nodes, fault.kind, fault.action
        return id(fault)

    for first, *others in grouped(faults, key).values():
        addresses = list(dict.fromkeys(getattr(f, "pci_address", "") for f in (first, *others)))
        if len(addresses) > 2:
            more = f"This check also fails on {listing(addresses[1:], 8)}."
            yield replace(first, message=f"{first.message} {more}")
        else:
            yield from (first, *others)


def _in_brief(not_judged: Sequence[NotJudged]) -> Iterator[Finding]:
    """Many would crowd out a node's other reasons."""
    for nodes, own in grouped(not_judged, lambda found: found.place.nodes).items():
        if own[2:]:
            names = listing((found.workload for found in own), 12)
            yield Finding(Place(nodes), f"Not judged, for noise or for lack of a peer: {names}.")
        else:
            yield from own


def _blame(failures: Sequence[FailedJob], faults: _Reasons, doubts: _Reasons) -> None:
    """A failed multi-node job fails all its nodes, unless faults on some of them explain it."""

    def key(job: FailedJob) -> object:
        # Each wrong result has its own device and time.
        return (
            id(job)
            if job.cause == "wrong_result"
            else (job.place.nodes, job.cause, job.inconclusive)
        )

    for jobs in sorted(
        grouped(failures, key).values(), key=lambda jobs: jobs[0].place.is_multi_node
    ):
        nodes, cause, inconclusive = jobs[0].place.nodes, jobs[0].cause, jobs[0].inconclusive
        message = jobs[0].message
        if len(jobs) > 1:
            names = listing(job.name for job in jobs)
            message = f"{counted(len(jobs), 'job')} failed ({cause}): {names}."
        if inconclusive or cause in ("missing_device", "wrong_result"):
            message += f" {jobs[0].detail}"  # for its remedy, or its time
        explained = len(nodes) > 1 and any(faults[node] for node in nodes)
        reasons = doubts if explained or inconclusive else faults
        action = "retest" if explained else jobs[0].action
        reasons.add([Finding(Place(nodes), message, action=action)])


def _shortened(reasons: list[str], most: int) -> list[str]:
    reasons = list(dict.fromkeys(reasons))
    if len(reasons) > most:
        kept = most - 1
        reasons[kept:] = [f"There are {len(reasons) - kept} more reasons."]
    return reasons
