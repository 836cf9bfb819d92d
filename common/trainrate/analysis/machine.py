"""The machine that a price is for: one node, or the average of a source's nodes."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from trainrate.results.place import UNKNOWN_GPU, Place
from trainrate.results.source import RunFacts, Source


@dataclass(frozen=True)
class Machine:
    nodes: int
    #: The devices that the run used on each node, and those that it is known to have.
    devices: float
    installed: float
    #: The run named its GPUs, and nothing in it tells whether there are more.
    may_have_more: bool
    #: Its nodes have different numbers or models of devices.
    is_mixed: bool

    @property
    def is_partly_used(self) -> bool:
        return self.devices < self.installed


def machine_of(source: Source) -> Machine:
    results = source.run.results
    places = {Place.of(result) for result in results}
    has_gpus = any(place.devices and not place.is_cpu for place in places)
    used: dict[str, set[str]] = defaultdict(set)
    highest: dict[str, int] = defaultdict(int)
    for place in (place for place in places if place.is_cpu != has_gpus):
        for node, name in place.devices:
            if name != UNKNOWN_GPU:
                used[node].add(name)
                highest[node] = max(highest[node], Place.on(node, name).device_index + 1)
    if not used:
        return Machine(len({node for place in places for node in place.nodes}), 1, 1, False, False)
    listed, models = defaultdict(int, source.installed_gpus), defaultdict[str, set[str]](set)
    for result in results:
        for reading in result.health:
            listed[reading.node] = max(listed[reading.node], len(reading.gpus))
        for device in result.devices:
            models[device.node].add(device.model)
    installed = [max(len(used[node]), highest[node], listed[node] * has_gpus) for node in used]
    runs = set(source.runs.values()) or {RunFacts.of(source.run)}
    chose = has_gpus and all(run.chose_devices for run in runs)
    return Machine(
        nodes=len(used),
        devices=statistics.fmean(map(len, used.values())),
        installed=statistics.fmean(installed),
        may_have_more=chose and not all(listed[node] for node in used),
        is_mixed=len({(len(used[node]), frozenset(models[node] - {""})) for node in used}) > 1,
    )
