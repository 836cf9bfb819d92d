"""What differs between the machines of two runs: hardware, driver, libraries and settings."""

from collections import defaultdict
from collections.abc import Sequence

from trainrate.analysis.findings import counted, listing
from trainrate.analysis.measurements import Measurement
from trainrate.results.work import Difference

_SOFTWARE = (
    *("driver", "cuda", "rocm", "torch", "python", "trainrate", "platform", "threads"),
    "command",
)
_HARDWARE = ("nodes", "device model", "device count", "device UUIDs", "power limit")


def changes(base: Sequence[Measurement], new: Sequence[Measurement]) -> list[Difference]:
    # Only shared work, since workloads may have libraries and settings of their own.
    shared = {m.name for m in base} & {m.name for m in new}
    before, after = (_facts([m for m in own if m.name in shared] or own) for own in (base, new))
    if before["nodes"] != after["nodes"] or before["device model"] != after["device model"]:
        before["device UUIDs"] = after["device UUIDs"]
    found = []
    for what in dict.fromkeys([*_HARDWARE, *_SOFTWARE, *sorted(before.keys() | after.keys())]):
        first, second = before[what], after[what]
        if first != second and base and new:
            if what == "device UUIDs":
                first, second = first - second, second - first
            listed = (listing(sorted(values), 4) or "none" for values in (first, second))
            found.append(Difference(what, *listed))
    return found


def _facts(measurements: Sequence[Measurement]) -> defaultdict[str, set[str]]:
    facts: defaultdict[str, set[str]] = defaultdict(set)
    for measured in measurements:
        hardware, result = measured.hardware, measured.results[0]
        own = {name: getattr(result.software, name) for name in _SOFTWARE}
        for what, value in {**result.software.environment, **own}.items():
            if value:
                facts[what].add(str(value))
        facts["nodes"].update(measured.place.nodes)
        facts["device model"].add(hardware.model or "unknown")
        facts["device UUIDs"].update(hardware.uuids)
        facts["power limit"].update(
            f"{device.power_limit_watts:.0f} W"
            for device in result.telemetry.devices
            if device.power_limit_watts
        )
    if singles := {m.place for m in measurements if m.place.world_size == 1}:
        facts["device count"].add(counted(len(singles), "device"))
    return facts
