"""Faults other than speed: failed jobs, missing work, silent data corruption and ECC errors."""

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from trainrate.analysis.actions import action_for
from trainrate.analysis.baseline import Baseline
from trainrate.analysis.findings import Finding, counted, listing, whereabouts
from trainrate.analysis.measurements import Hardware, Measurement, has_rate
from trainrate.hardware.outcome import Action
from trainrate.results.fabric import is_fabric
from trainrate.results.failures import OUT_OF_MEMORY, blames_node
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.results.runs import state_name
from trainrate.results.source import Source
from trainrate.results.work import work_name
from trainrate.v1.result_pb2 import Failure, Result, State

_EVIDENCE_LINES = 3
_ERROR = re.compile(r"(Error|Exception)\b|\b(error|fatal|killed|Xid)\b", re.I)
_SHOWS = {"out_of_memory": OUT_OF_MEMORY, "missing_dependency": re.compile("No module named")}


@dataclass(frozen=True, kw_only=True)
class FailedJob(Finding):
    workload: str
    name: str
    repeat: int
    cause: str
    #: The failure's own message.
    detail: str
    #: The lines of its log that show the cause.
    log: list[str]
    #: It is no evidence against the node.
    inconclusive: bool


@dataclass(frozen=True, kw_only=True)
class DeviceFault(Finding):
    index: int
    uuid: str
    workloads: list[str]


def failed_jobs(results: Iterable[Result]) -> Iterator[FailedJob]:
    for result in results:
        if result.state == State.STATE_FAILED:
            name, failure = work_name(result), result.failure
            cause, place = failure.cause or "crashed", Place.of(result)
            is_bug = cause == "crashed" and failure.inconclusive
            yield FailedJob(
                place=place,
                workload=result.workload,
                name=name,
                repeat=result.repeat,
                cause=cause,
                action="fix_software" if is_bug else action_for([cause]),
                detail=failure.message,
                log=_evidence(failure),
                inconclusive=not blames_node(failure),
                message=f"{name} failed on {whereabouts(place)}: {cause}.",
            )


def _evidence(failure: Failure) -> list[str]:
    """The last line that names the cause, or else an error, with those before it."""
    lines = [line.rstrip() for line in failure.log.splitlines() if line.strip()]
    for pattern in (_SHOWS.get(failure.cause, _ERROR), _ERROR):
        if shown := [number for number, line in enumerate(lines) if pattern.search(line)]:
            return lines[: shown[-1] + 1][-_EVIDENCE_LINES:]
    return lines[-_EVIDENCE_LINES:]


def unfinished_work(results: Iterable[Result]) -> Iterator[Finding]:
    unfinished = (r for r in results if r.state != State.STATE_FAILED and not has_rate(r))
    groups = grouped(unfinished, lambda result: (Place(tuple(result.place.nodes)), result.state))
    for (place, state), same in groups.items():
        why = "no rate" if state == State.STATE_SUCCEEDED else state_name(state)
        names = listing(map(work_name, same))
        reached = (r for r in same if r.HasField("partial_rate"))
        rates = listing(f"{r.partial_rate.value:,.4g} {r.unit}/s on {r.device}" for r in reached)
        so_far = rates and f" It had reached {rates}."
        yield Finding(place, f"{whereabouts(place)} did not finish {names}: {why}.{so_far}")


def _absent_work(results: Iterable[Result], expected: Container[str]) -> Iterator[Finding]:
    """Work that one of a node's devices has no result for, though most have or it is expected."""
    by_place = grouped((r for r in results if r.placement in ("each", "solo")), Place.of)
    # A milarun summary does not say on which device a job failed.
    known = (place for place in by_place if place.devices and place.is_identified)
    for places in grouped(known, lambda place: place.nodes).values():
        names = {place: set(map(work_name, by_place[place])) for place in places}
        counts = Counter(name for ran in names.values() for name in ran)
        usual = {
            name for name, count in counts.items() if count > len(names) / 2 or name in expected
        }
        for place, ran in names.items():
            if lacking := sorted(usual - ran):
                message = f"{place} has no result for {listing(lacking)}, as its peers do."
                yield Finding(place, message)


def missing_work(baseline: Baseline, results: Sequence[Result]) -> Iterator[Finding]:
    """Workloads that the baseline has, and a node or a device lacks."""
    by_node: dict[str, list[Result]] = {}
    for result in results if baseline.planned else ():
        for node in result.place.nodes:
            by_node.setdefault(node, []).append(result)
    # One node has no fabric to test.
    excused = [n for n, own in baseline.planned.items() if len(by_node) < 2 and is_fabric(own[0])]
    models = {id(r): {d.model for d in r.devices} for r in (results if by_node else ())}
    for node, own in by_node.items():
        ran = {*map(work_name, own), *excused}
        expected = baseline.expected_names(set().union(*(models[id(result)] for result in own)))
        if lacking := [name for name in expected if name not in ran]:
            message = f"{node} lacks {listing(lacking, 20)}, which the baseline has."
            yield Finding(Place.on(node), message)
    yield from _absent_work(results, baseline.planned)


def missing_files(sources: Iterable[Source]) -> Iterator[Finding]:
    for source in sources:
        if source.missing:
            yield Finding(Place(), f"{source.label} has no result for {listing(source.missing)}.")


def unreplayed_steps(results: Iterable[Result]) -> Iterator[Finding]:
    """A burn-in's workload replays its other steps, so these may have been corrupted."""
    for result in results:
        if result.options.burn_in and (count := result.proof.unreplayed_steps):
            place = Place.of(result)
            yield Finding(
                place,
                f"{counted(count, 'step')} of {work_name(result)} on {whereabouts(place)} did not "
                "replay to the same bits, which may be corruption. See the job's warning, and "
                "repeat the burn-in.",
            )


def memory_errors(results: Iterable[Result]) -> Iterator[DeviceFault]:
    """Uncorrected ECC errors, also in failed jobs, which they may have caused."""
    errors = [
        (_locate(result, device.uuid), work_name(result), device.ecc_uncorrected)
        for result in results
        for device in result.telemetry.devices
        if device.ecc_uncorrected
    ]
    for hardware, own in grouped(errors, lambda error: error[0]).items():
        total = counted(sum(count for *_, count in own), "uncorrected ECC error")
        yield _fault(
            hardware, [name for _, name, _ in own], f"had {total} during {{}}.", "reset_gpu"
        )


def _locate(result: Result, uuid: str) -> Hardware:
    places = (Place.on(d.node, d.name) for d in result.devices if d.uuid == uuid)
    return Hardware(next(places, Place.of(result)), (uuid,))


def check_fingerprints(
    measurements: Sequence[Measurement], references: Sequence[Measurement]
) -> tuple[list[DeviceFault], list[DeviceFault]]:
    """Silent data corruption, by majority vote: the outvoted devices, and those with no majority.

    The `references`, a baseline's, vote but are not judged.
    """
    ballots: dict[tuple[str, Hashable], set[tuple[Hardware, str, bool]]] = {}
    for judged, group in ((True, measurements), (False, references)):
        for measured in group:
            for result in measured.results:
                if result.proof.fingerprint and not result.proof.nondeterministic:
                    ballot = (measured.hardware, result.proof.fingerprint, judged)
                    key = measured.name, _conditions(measured, result)
                    ballots.setdefault(key, set()).add(ballot)
    wrong: list[tuple[Hardware, str]] = []
    disputed: list[tuple[Hardware, str]] = []
    for (name, _), cast in ballots.items():
        ((usual, votes),) = Counter(digest for _, digest, _ in cast).most_common(1)
        if votes > len(cast) / 2:
            wrong += [(who, name) for who, digest, judged in cast if judged and digest != usual]
        else:
            disputed += [(who, name) for who, _, judged in cast if judged]
    return (
        _faults(
            wrong,
            "has another fingerprint than most devices of its model, in {}. "
            "Suspect silent data corruption.",
            "replace",
        ),
        _faults(
            disputed,
            "has a fingerprint of {} that others contradict, and no majority shows which is right. "
            "Add the results of another device of its model.",
            "retest",
        ),
    )


def _conditions(measured: Measurement, result: Result) -> Hashable:
    """Healthy devices give the same fingerprint only where all of these are equal."""
    software = result.software.SerializeToString(deterministic=True)
    model, seed = measured.hardware.model, result.options.seed
    return measured.work, model, seed, result.proof.steps, result.data.fingerprint, software


def _faults(pairs: list[tuple[Hardware, str]], words: str, action: Action) -> list[DeviceFault]:
    by_device = grouped(sorted(set(pairs)), lambda pair: pair[0])
    return [_fault(who, [name for _, name in own], words, action) for who, own in by_device.items()]


def _fault(hardware: Hardware, names: list[str], words: str, action: Action) -> DeviceFault:
    place, uuid = hardware.place, hardware.uuid
    title = whereabouts(place) + (f" ({uuid})" if uuid and place.world_size == 1 else "")
    return DeviceFault(
        place=place,
        index=place.device_index,
        uuid=uuid,
        action=action,
        workloads=list(dict.fromkeys(names)),
        message=f"{title} {words.format(listing(names))}",
    )
