"""Why a device may be slow: what its telemetry and software show that its peers' do not."""

import statistics
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from trainrate.analysis.measurements import Measured
from trainrate.v1.result_pb2 import Result

_PEERS_SAMPLED = 32
_THROTTLES = {
    "thermal": "held back by heat",
    "power_cap": "held at its power cap",
    "power_brake": "held back by the power supply's brake",
    "hardware": "held back by a hardware slowdown",
    "application_clocks": "held back by its clock settings",
}
# Readings in the order in which they are told: causes first, then mere signs. Each has its words,
# and how far above its peers' it must be, or, if negative, by what share below.
_READINGS = {
    "power_limit_watts": ("its power limit is {:.0f} W (peers: {:.0f} W)", -0.01),
    **{
        kind: (f"it is {words} {{:.0%}} of the time (peers: {{:.0%}})", 0.1)
        for kind, words in _THROTTLES.items()
    },
    "other_processes": ("other processes use it: {:.0f} (peers: {:.0f})", 0.5),
    "other_cores": ("other programs take {:.1f} of its CPU cores (peers: {:.1f})", 0.2),
    "quota_throttled_ratio": ("its CPU quota runs out {:.0%} of the time (peers: {:.0%})", 0.1),
    "steal_ratio": ("the hypervisor takes {:.0%} of its CPU time (peers: {:.0%})", 0.02),
    "data_wait": ("it waits for data {:.0%} of the time (peers: {:.0%})", 0.03),
    "ecc_corrected": ("it corrects {:.0f} memory errors in a job (peers: {:.0f})", 0.5),
    "memory_clock_hertz": ("its memory runs at {:,.0f} MHz (peers: {:,.0f} MHz)", -0.02),
    "clock_hertz": ("its cores run at {:,.0f} MHz (peers: {:,.0f} MHz)", -0.02),
    "temperature_celsius": ("it reaches {:.0f} °C (peers: {:.0f} °C)", 10),
    "utilization_ratio": ("it is busy only {:.0%} of the time (peers: {:.0%})", -0.1),
}
_SOFTWARE = ("driver", "torch", "cuda", "rocm", "threads")


class Witnesses:
    """The results of one kind of device, by work, against which a suspect's are read."""

    def __init__(self, by_work: Mapping[Hashable, Sequence[Measured]]) -> None:
        self._by_work = by_work
        self._samples: dict[Hashable, list[tuple[Measured, dict[str, float]]]] = {}

    def likely_cause(self, suspect: Sequence[Measured]) -> str:
        """Empty if nothing sets the suspect apart."""
        places = {measured.place for measured in suspect}
        pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in _READINGS}
        others: list[Result] = []
        for measured in suspect:
            peers = [peer for peer in self._sample(measured.work) if peer[0].place not in places]
            others += [peer.results[0] for peer, _ in peers]
            for name, own in _readings(measured.results[0]).items():
                if values := [readings[name] for _, readings in peers if name in readings]:
                    pairs[name].append((own, statistics.median(values)))
        return "; ".join([*_signs(pairs), *_odd_software(suspect[0].results[0], others)])

    def _sample(self, work: Hashable) -> list[tuple[Measured, dict[str, float]]]:
        if work not in self._samples:
            everyone = self._by_work[work]
            # An odd stride, or it would meet the same slot of every node.
            some = everyone[:: len(everyone) // _PEERS_SAMPLED | 1]
            self._samples[work] = [(peer, _readings(peer.results[0])) for peer in some]
        return self._samples[work]


def _readings(result: Result) -> dict[str, float]:
    """Of devices that train together, the worst."""
    found: list[tuple[str, float]] = []
    for device in result.telemetry.devices:
        if throttled := device.throttled_ratio:
            found += [(kind, throttled.get(kind, 0.0)) for kind in _THROTTLES]
    for part in (*result.telemetry.devices, *result.telemetry.hosts):
        found += [
            (field.name, value / 1e6 if field.name.endswith("hertz") else value)
            for field, value in part.ListFields()
            if field.name in _READINGS
        ]
    if result.times.measured > 0:
        found.append(("data_wait", result.times.data_wait / result.times.measured))
    return dict(sorted(found, key=lambda reading: reading[1] * _READINGS[reading[0]][1]))


def _signs(pairs: dict[str, list[tuple[float, float]]]) -> Iterator[str]:
    for name, (words, least) in _READINGS.items():
        if pairs[name]:
            own, usual = map(statistics.median, zip(*pairs[name], strict=True))
            if own - usual > least if least > 0 else own < usual * (1 + least):
                yield words.format(own, usual)


def _odd_software(result: Result, others: Sequence[Result]) -> Iterator[str]:
    for name in _SOFTWARE if others else ():
        ((usual, _),) = Counter(getattr(other.software, name) for other in others).most_common(1)
        if (own := getattr(result.software, name)) and usual and own != usual:
            yield f"it has {name} {own} (peers: {usual})"
