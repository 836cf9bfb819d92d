"""Everything that a fleet's results say of it, with or without a baseline."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trainrate.analysis.baseline import Baseline
from trainrate.analysis.burn_in import burn_in_falls
from trainrate.analysis.comparison import Comparison, Rules
from trainrate.analysis.faults import (
    DeviceFault,
    FailedJob,
    check_fingerprints,
    failed_jobs,
    memory_errors,
    missing_files,
    missing_work,
    unfinished_work,
    unreplayed_steps,
)
from trainrate.analysis.findings import Finding, NotJudged, Outcome, counted, outcome
from trainrate.analysis.floors import Floors, check_floors
from trainrate.analysis.gate import against_history, gate_nodes
from trainrate.analysis.health import NodeHealth, examine_health, logged_gpus
from trainrate.analysis.history import History, read_history
from trainrate.analysis.inventory import HardwareFault, check_inventory, without_echoes
from trainrate.analysis.links import Links, SlowLink, examine_links
from trainrate.analysis.log_nodes import assign
from trainrate.analysis.measurements import Measurement, by_node, gather
from trainrate.analysis.peer_copies import slow_peer_copies, without_cpu_copies
from trainrate.analysis.policy import POLICY
from trainrate.analysis.speed import Speed
from trainrate.analysis.stragglers import find_stragglers
from trainrate.analysis.trends import declines, falls, unrepeated
from trainrate.results.fabric import is_fabric
from trainrate.results.source import Log, Source
from trainrate.v1.request_pb2 import Expectation


@dataclass
class Diagnosis:
    nodes: list[str]
    jobs: int
    measurements: list[Measurement]
    speed: Speed
    floors: Floors
    #: Their fingerprints disagree with the majority's.
    wrong_devices: list[DeviceFault]
    memory_errors: list[DeviceFault]
    failures: list[FailedJob]
    hardware_faults: list[Finding]
    links: Links
    #: Losses against a node's or a device's own first run.
    declines: list[Finding]
    #: Missing work, rates that fell, and fingerprints without a majority.
    doubts: list[Finding]
    #: By node, against the baseline.
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    #: By node, for those that have logs or readings.
    health: dict[str, NodeHealth] = field(default_factory=dict)
    #: By node, the steps that gave the same bits again: in an acceptance test, also if none did.
    replayed: dict[str, int] = field(default_factory=dict)

    @cached_property
    def models(self) -> dict[str, int]:
        """How many devices of each model were measured on their own."""
        hardware = dict.fromkeys(measured.hardware for measured in self.measurements)
        return dict(Counter(each.model for each in hardware if each.place.world_size == 1))

    @property
    def slow_links(self) -> list[SlowLink]:
        """Those that are only suspected are among the open questions too."""
        return [*self.links.slow, *(d for d in self.speed.doubts if isinstance(d, SlowLink))]

    @cached_property
    def is_fabric_only(self) -> bool:
        return {is_fabric(measured.results[0]) for measured in self.measurements} == {True}

    @property
    def faults(self) -> list[Finding]:
        """Apart from failed jobs."""
        regressions = (found for each in self.comparisons.values() for found in each.regressions)
        hardware = *self.wrong_devices, *self.memory_errors, *self.hardware_faults, *self.links.slow
        return [*hardware, *self.speed.faults, *self.floors.faults, *self.declines, *regressions]

    @property
    def open_questions(self) -> list[Finding]:
        compared = (found for each in self.comparisons.values() for found in each.doubts)
        return [
            *self.doubts,
            *self.speed.doubts,
            *self.floors.doubts,
            *self.speed.unproven,
            *compared,
        ]

    @property
    def borderline(self) -> list[Finding]:
        return [*self.speed.borderline, *self.floors.borderline]

    @property
    def not_judged(self) -> list[NotJudged]:
        compared = (found for each in self.comparisons.values() for found in each.not_judged)
        return [*self.speed.not_judged, *compared]

    @property
    def remarks(self) -> list[Finding]:
        statuses = "pass", "warn", "not_checked"
        logged = (found for own in self.health.values() for found in own.findings(*statuses))
        return [
            *logged,
            *unrepeated(self.measurements),
            *self.borderline,
            *self.speed.remarks,
        ]

    @property
    def verdict(self) -> Outcome:
        blamed = [job for job in self.failures if not job.inconclusive]
        return outcome(failed=self.faults or blamed, doubted=self.open_questions or self.failures)

    @property
    def causes(self) -> dict[str, int]:
        return dict(Counter(job.cause for job in self.failures).most_common())

    @property
    def summary(self) -> str:
        """The reasons for the verdict, in one line."""
        speed = self.speed
        counts = {
            "wrong device": len(self.wrong_devices),
            "memory fault": len(self.memory_errors),
            "hardware fault": len(self.hardware_faults),
            "slow link": len(self.links.slow),
            "slow node": len(speed.slow_nodes),
            "slow device": len(speed.slow_devices),
            "failed probe": len(speed.failed_probes),
            "missed floor": len(self.floors.faults),
            "decline": len(self.declines),
            "failed job": len(self.failures),
            "open question": len(self.open_questions),
        }
        parts = [counted(count, noun) for noun, count in counts.items() if count]
        if not self.jobs and self.health:
            unchecked = (name for own in self.health.values() for name in own.names("not_checked"))
            return (
                f"{'; '.join(parts) or 'no fault in the logs'}. This rests on logs alone. "
                f"Not checked: {', '.join(dict.fromkeys(['speed', *unchecked]))}."
            )
        unclear = speed.doubts or speed.unproven or self.floors.faults or self.floors.doubts
        if not (speed.slow_devices or speed.slow_nodes or unclear or self.is_fabric_only):
            parts.append("no slow device")
        if self.links.cleared and not (self.slow_links or self.links.doubts):
            parts.append(f"no slow link among {counted(self.links.cleared.total(), 'NIC')}")
        logged = {node for node, own in self.health.items() if own.files}
        if unmeasured := len(logged - by_node(self.measurements).keys()):
            parts.append(f"{counted(unmeasured, 'node')} with logs and no rate")
        unseen = " A wholly slow node shows only against other nodes or a baseline."
        if speed.peerless_nodes <= self.floors.covered:
            unseen = " A wholly slow node shows only against floors, from a loss of 15 to 20%."
        if self.is_fabric_only:
            return f"{'; '.join(parts)}. Only the network was measured."
        return "; ".join(parts) + "." + unseen * bool(speed.peerless_nodes and not speed.unproven)

    def document(self) -> dict[str, Any]:
        findings: dict[str, Sequence[Finding]] = {
            "slow_devices": self.speed.slow_devices,
            "slow_nodes": self.speed.slow_nodes,
            "slow_links": self.slow_links,
            "failed_probes": self.speed.failed_probes,
            "below_floor": self.floors.faults,
            "wrong_devices": self.wrong_devices,
            "memory_errors": self.memory_errors,
            "hardware_faults": self.hardware_faults,
            "declines": self.declines,
            "failures": self.failures,
            "doubts": self.open_questions,
            "not_judged": self.not_judged,
            "remarks": self.remarks,
        }
        head = {"verdict": self.verdict, "summary": self.summary, "nodes": len(self.nodes)}
        head |= {"models": self.models, "jobs": self.jobs, "causes": self.causes}
        head |= {"logs": [own.document() for own in self.health.values() if own.files]}
        return head | {key: [each.document() for each in found] for key, found in findings.items()}


def diagnose(sources: Sequence[Source], expect: Expectation | None = None) -> Diagnosis:
    history = read_history(sources)
    diagnosis = examine(history, logs=assign(sources, history.results), expect=expect)
    diagnosis.doubts += missing_files(sources)
    return diagnosis


def examine(
    history: History,
    base: History | None = None,
    fail_below: float | None = None,
    logs: Mapping[str, list[Log]] | None = None,
    expect: Expectation | None = None,
) -> Diagnosis:
    results, everything = history.results, gather(history.results)
    links = examine_links(history.fabric_tests)
    measurements, over_slow_links = links.sift(without_cpu_copies(everything))
    baseline = Baseline(base.results if base else [], everything)
    wrong, disputed = check_fingerprints(everything, baseline.measurements)
    earlier = base.results if base else history.first
    nodes = dict.fromkeys(node for result in results for node in result.place.nodes)
    nodes |= dict.fromkeys(node for test in history.fabric_tests for node in test.machines.values())
    health = examine_health(history.watched, logs or {}, expect)
    logged = logged_gpus(own for node, own in health.items() if node not in nodes)
    inventory = list(check_inventory(results, earlier, history.partly_seen, logged))
    inventory += (found for own in health.values() for found in own.findings("fail", "unknown"))
    inventory += slow_peer_copies(measurements)
    fallen = list(burn_in_falls(measurements))
    inventory = without_echoes(inventory + [f for f in fallen if not isinstance(f, NotJudged)])
    diagnosis = Diagnosis(
        nodes=list(dict.fromkeys([*nodes, *health])),
        health=health,
        jobs=len(results),
        measurements=everything,
        speed=find_stragglers(measurements, baseline.measurements),
        floors=check_floors([m for m in measurements if not is_fabric(m.results[0])]),
        replayed=_replayed(history),
        wrong_devices=wrong,
        memory_errors=_untold(memory_errors(results), health),
        failures=list(failed_jobs([*results, *links.absences])),
        links=links,
        hardware_faults=[found for found in inventory if isinstance(found, HardwareFault)],
        declines=list(declines(history.first, measurements)),
        doubts=[*unfinished_work(results), *unreplayed_steps(results), *disputed, *links.doubts],
    )
    diagnosis.doubts += [found for found in inventory if not isinstance(found, HardwareFault)]
    told = {(measured.name, measured.place) for found in fallen for measured in found.evidence}
    diagnosis.doubts += [
        *missing_work(baseline, results),
        *falls([m for m in measurements if (m.name, m.place) not in told], baseline),
    ]
    diagnosis.speed.unproven = diagnosis.floors.still_unproven(diagnosis.speed.unproven)
    if base:
        rules = Rules(POLICY.loss if fail_below is None else fail_below)
        peers, excused = diagnosis.speed, POLICY.widest_lag
        diagnosis.speed = against_history(baseline, measurements, rules.limit, peers, excused)
        diagnosis.comparisons = gate_nodes(baseline, measurements, rules)
    diagnosis.speed.not_judged += [*over_slow_links, *links.not_judged]
    diagnosis.speed.not_judged += (found for found in fallen if isinstance(found, NotJudged))
    return diagnosis


def _untold(errors: Iterable[DeviceFault], health: Mapping[str, NodeHealth]) -> list[DeviceFault]:
    """The telemetry's ECC errors, but for those that the readings show too."""
    told = {
        gpu.uuid
        for own in health.values()
        for check in own.checks
        if (check.name, check.status) == ("ecc", "fail")
        for gpu in own.reading.gpus
        if gpu.uuid and gpu.pci_address == check.pci_address
    }
    return [error for error in errors if error.uuid not in told]


def _replayed(history: History) -> dict[str, int]:
    steps = {
        node: sum(result.proof.replayed_steps for result in own.results)
        for node, own in history.watched.items()
    }
    return {n: count for n, count in steps.items() if count or history.watched[n].acceptance}
