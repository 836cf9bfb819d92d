"""Sorts the results of many runs by machine and by time, so that the latest run decides."""

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trainrate.results.fabric import is_fabric, node_results
from trainrate.results.place import DeviceId, Place, set_place
from trainrate.results.source import RunFacts, Source
from trainrate.results.work import work_name
from trainrate.v1.request_pb2 import Acceptance
from trainrate.v1.result_pb2 import Result

#: A node's devices by name, each with its UUID (or empty) and its model.
_Slots = dict[str, tuple[str, str]]


@dataclass
class Watched:
    """The results that tell of a node's health. A run that did not read it clears nothing."""

    #: Those of the latest run that read it or was an acceptance test, and of any run since.
    results: list[Result] = field(default_factory=list)
    #: Of that run.
    facts: RunFacts | None = None

    @property
    def acceptance(self) -> Acceptance | None:
        asked = self.facts.acceptance if self.facts else None
        return None if asked is None else Acceptance.FromString(asked)


class _Names(dict[str, str]):
    def __missing__(self, node: str) -> str:
        return node


@dataclass(frozen=True)
class FabricTest:
    #: When its run began.
    time: float
    result: Result
    #: The machine behind each of its node names.
    machines: Mapping[str, str]


@dataclass
class History:
    #: The latest reading of each workload on each device that is still there.
    results: list[Result] = field(default_factory=list)
    #: The first reading of each that has been measured again since, on devices present or gone.
    first: list[Result] = field(default_factory=list)
    #: Nodes whose runs all chose their devices, and so do not show how many there are.
    partly_seen: set[str] = field(default_factory=set)
    #: The machine behind each node name of the latest run.
    machines: dict[str, str] = field(default_factory=dict)
    #: By machine.
    watched: defaultdict[str, Watched] = field(default_factory=lambda: defaultdict(Watched))
    #: All of them, the latest first, since a later one may cover only some of the links.
    fabric_tests: list[FabricTest] = field(default_factory=list)


@dataclass(eq=False)
class _Machine:
    name: str
    #: When its latest run began.
    time: float
    slots: _Slots = field(default_factory=dict)
    #: When a run last took all its devices.
    counted: float | None = None

    def uuids(self) -> set[str]:
        return {uuid for uuid, _ in self.slots.values()} - {""}


def read_history(sources: Sequence[Source], repeats_within: float = 0) -> History:
    """Runs that began within so many seconds of the latest count as its repeats."""
    history, machines = History(), _Machines()
    latest: dict[Hashable, float] = {}
    first: dict[Hashable, Result] = {}
    for label, facts, results in sorted(_runs(sources), key=lambda run: -run[1].time):
        gone = set[tuple[str, str]]()
        own: dict[str, _Machine] = {}
        # A fabric test uses only as many GPUs as there are rails.
        whole = {node for r in results if not is_fabric(r) for node in r.place.nodes}
        for node, slots in _slots(results).items():
            own[node] = machine = machines.find(node, slots, label, facts.time)
            history.machines.setdefault(node, machine.name)
            if machine.counted is None or machine.counted - facts.time <= repeats_within:
                seen = facts if node in whole else facts._replace(chose_devices=True)
                gone |= {(node, name) for name in machines.add(machine, slots, seen)}
            else:
                gone |= {(node, name) for name in slots if not machines.holds(machine, name, slots)}
        # Readings from before a GPU was replaced are of another machine.
        read = _read_nodes(results, facts) - {node for node, _ in gone}
        read = {own[node].name for node in read}
        for result in results:
            place = Place.of(result)
            machine = own[place.nodes[0]]
            is_gone = not gone.isdisjoint(place.devices)
            if is_fabric(result):
                names = _Names({node: own[node].name for node in place.nodes})
                history.fabric_tests.append(FabricTest(facts.time, result, names))
            if any(own[node].name != node for node in place.nodes):
                result, place = _moved(result, {node: own[node].name for node in place.nodes})
            work: Hashable = work_name(result), place.nodes
            uuids = tuple(device.uuid for device in result.devices if device.uuid)
            if is_fabric(result):  # whichever devices drove it, and in any order
                work, uuids = (work_name(result), frozenset(place.nodes)), ()
                place = Place(place.nodes)
            key = work, uuids or place.devices
            # A job that failed early may not know its UUIDs, or even its devices.
            newest = latest.get(key if place.devices else work, facts.time)
            if result.failure.cause == "missing_device":  # only a run on all devices clears that
                newest = machine.counted or facts.time
            for each in (key, work, (work, place.devices)):
                latest.setdefault(each, facts.time)
            if is_kept := not is_gone and newest - facts.time <= repeats_within:
                history.results.append(result)
            elif result.HasField("rate"):
                first[key] = result
            parts = node_results(result) if is_fabric(result) else {}
            for node in (node for node in place.nodes if is_kept or node in read):
                watched = history.watched[node]
                if not watched.facts or watched.facts.time == facts.time:
                    watched.facts = watched.facts or (facts if node in read else None)
                    watched.results.append(parts.get(node, result))
    history.first = list(first.values())
    history.partly_seen = {machine.name for machine in machines.all if machine.counted is None}
    return history


class _Machines:
    """Known by the UUIDs that they hold, since containers make host names up or share one."""

    def __init__(self) -> None:
        self.all: list[_Machine] = []
        self._by_uuid: dict[str, _Machine] = {}
        self._by_name: dict[str, list[_Machine]] = {}

    def find(self, node: str, slots: _Slots, label: str, time: float) -> _Machine:
        uuids = {uuid for uuid, _ in slots.values()} - {""}
        for machine in dict.fromkeys(filter(None, map(self._by_uuid.get, sorted(uuids)))):
            # Most of them, since a single GPU may have moved.
            if len(uuids & machine.uuids()) > min(len(uuids), len(machine.uuids())) / 2:
                return machine
        namesakes = self._by_name.setdefault(node, [])
        for machine in namesakes:
            others = [name for name, held in slots.items() if machine.slots.get(name, held) != held]
            if len(others) <= max(len(slots), len(machine.slots)) / 2:
                return machine
        name = f"{node} ({label})".strip() if label and (namesakes or not node) else node
        taken = sum(machine.name.startswith(name) for machine in namesakes)
        namesakes.append(machine := _Machine(f"{name} {taken + 1}" if taken else name, time))
        self.all.append(machine)
        return machine

    def holds(self, machine: _Machine, name: str, slots: _Slots) -> bool:
        uuid = slots[name][0]
        return self._by_uuid.get(uuid) is machine if uuid else name in machine.slots

    def add(self, machine: _Machine, slots: _Slots, facts: RunFacts) -> Iterator[str]:
        """Takes in the devices that no later run has replaced or moved, and yields the others."""
        uuids = {uuid for uuid, _ in slots.values()}
        for name, (uuid, model) in slots.items():
            later = machine.slots.get(name, ("", ""))[0]
            replaced = later and uuid and later not in uuids and uuid not in self._by_uuid
            holder = self._by_uuid.get(uuid, machine)
            if (replaced or holder is not machine) and holder.time > facts.time:
                yield name
                continue
            if uuid:
                self._by_uuid.setdefault(uuid, machine)
            if not later:
                machine.slots[name] = uuid, model
        if slots and not facts.chose_devices and machine.counted is None:
            machine.counted = facts.time


def _runs(sources: Sequence[Source]) -> Iterator[tuple[str, RunFacts, list[Result]]]:
    for source in sources:
        whole = RunFacts.of(source.run)
        by_run: dict[RunFacts, list[Result]] = {}
        for index, result in enumerate(source.run.results):
            by_run.setdefault(source.runs.get(index, whole), []).append(result)
        for facts, results in by_run.items():
            starts = (result.started.ToNanoseconds() / 1e9 for result in results)
            time = facts.time or min(filter(None, starts), default=0)
            label = facts.name or (source.label if sources[1:] else "")
            yield label, facts._replace(time=time), _without_false_uuids(results)


def _read_nodes(results: list[Result], facts: RunFacts) -> set[str]:
    is_acceptance = facts.acceptance is not None
    return {node for r in results if is_acceptance or r.health for node in r.place.nodes}


def _without_false_uuids(results: list[Result]) -> list[Result]:
    """Some drivers give every GPU the same placeholder."""
    seen = {(d.node, d.name, d.uuid) for result in results for d in result.devices if d.uuid}
    counts = Counter((node, uuid) for node, _, uuid in seen)
    if false := {uuid for (_, uuid), count in counts.items() if count > 1}:
        results = copy.deepcopy(results)
        for device in (d for result in results for d in result.devices if d.uuid in false):
            device.uuid = ""
    return results


def _slots(results: list[Result]) -> dict[str, _Slots]:
    nodes: dict[str, _Slots] = {}
    for result in results:
        for node in result.place.nodes:
            nodes.setdefault(node, {})
        for device in result.devices:
            if device.node in nodes and not nodes[device.node].get(device.name, ("",))[0]:
                nodes[device.node][device.name] = device.uuid, device.model
    return nodes


def _moved(result: Result, names: dict[str, str]) -> tuple[Result, Place]:
    result, old = copy.deepcopy(result), Place.of(result)
    for device in result.devices:
        device.node = names.get(device.node, device.node)
    for reading in result.health:
        reading.node = names.get(reading.node, reading.node)
    devices = tuple(DeviceId(names.get(node, node), name) for node, name in old.devices)
    set_place(result, place := Place(tuple(dict.fromkeys(names.values())), devices))
    return result, place
