"""The successful results of a run, as one mean log rate for each `WorkKey` on each device."""

import math
import statistics
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainrate.analysis.model import Table, as_log
from trainrate.analysis.policy import POLICY
from trainrate.results.fabric import is_fabric, world_size_of
from trainrate.results.grouping import grouped
from trainrate.results.importers.figures import SMALLEST
from trainrate.results.place import Place
from trainrate.results.work import WorkKey
from trainrate.timing.student import NORMAL_95, student_95
from trainrate.v1.result_pb2 import Result, State

# For batch means, as neighbouring windows are autocorrelated.
_SPANS = 6
_ERROR_OF_ONE_WINDOW = 0.03
_OTHER_LOAD = ("other_load", "other_process", "steal")


class Hardware(NamedTuple):
    """The physical devices at a place. They change when a GPU is replaced."""

    place: Place
    uuids: tuple[str, ...] = ()
    model: str = ""
    #: Of a CPU, whose peers must have the same model and core count.
    cores: int = 0

    @classmethod
    def of(cls, result: Result) -> "Hardware":
        place, devices = Place.of(result), result.devices
        return cls(
            place,
            tuple(device.uuid for device in devices if device.uuid),
            " and ".join(sorted({device.model for device in devices})),
            len(devices[0].cores) if devices and place.is_cpu else 0,
        )

    @property
    def kind(self) -> tuple[str, int]:
        return self.model, self.cores

    @property
    def identity(self) -> Hashable:
        return self.uuids or self.place

    @property
    def uuid(self) -> str:
        """For display."""
        return ",".join(self.uuids)


@dataclass(eq=False)
class Measurement:
    hardware: Hardware
    place: Place
    name: str
    #: With the world size. Rates are comparable where this is equal.
    work: tuple[WorkKey, int]
    #: Its repeats and retests, their mean log rate, and the standard error of that.
    results: list[Result]
    log: float
    error: float
    #: Slow readings that a retest contradicts. They are reported, and left out of the mean.
    unrepeated: list[Result]

    @property
    def is_repeated(self) -> bool:
        """A milarun summary has no windows, and its interval comes from its repeats."""
        first = self.results[0]
        summary = bool(first.origin) and not first.windows and first.rate.HasField("low")
        return len(self.results) > 1 or summary

    @property
    def is_burn_in(self) -> bool:
        return self.results[0].options.burn_in


def _other_load(measurements: Iterable[Measurement]) -> list[str]:
    """What else used the machine during each result, or empty."""
    results = (result for measured in measurements for result in measured.results)
    return [next((b.message for b in r.bottlenecks if b.kind in _OTHER_LOAD), "") for r in results]


def is_disturbed(evidence: Iterable[Measurement]) -> bool:
    """Whether other load may explain a loss, which is then no fault of the node."""
    loads = _other_load(evidence)
    return loads.count("") < len(loads) / 2


def remedy_for(evidence: Iterable[Measurement]) -> str:
    if load := next(filter(None, _other_load(evidence)), ""):
        return f"It shared the machine: {load}. Stop that, and measure again."
    return "Measure for longer, or with --retests 2, on a quiet machine."


def has_rate(result: Result) -> bool:
    return result.state == State.STATE_SUCCEEDED and 0 < result.rate.value < math.inf


def gather(results: Iterable[Result]) -> list[Measurement]:
    known: dict[Hashable, Hardware] = {}

    def key(result: Result) -> tuple[Hardware, WorkKey]:
        hardware = Hardware.of(result)
        return known.setdefault((hardware.identity, hardware.model), hardware), WorkKey.of(result)

    repeats = grouped(filter(has_rate, results), key)
    return [_measurement(hardware, work, same) for (hardware, work), same in repeats.items()]


def by_node(measurements: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    """A job across nodes counts for each."""
    nodes: dict[str, list[Measurement]] = {}
    for measured in measurements:
        for node in measured.place.nodes:
            nodes.setdefault(node, []).append(measured)
    return nodes


def _measurement(hardware: Hardware, key: WorkKey, results: list[Result]) -> Measurement:
    unrepeated = []
    if results[1:] and any(result.retest for result in results):
        usual = sorted(results, key=lambda result: result.rate.value)[len(results) // 2]
        least = usual.rate.value / math.exp(max(as_log(POLICY.loss), NORMAL_95 * _error(usual)))
        unrepeated = [result for result in results if result.rate.value < least]
        results = [result for result in results if result.rate.value >= least]
    logs, count = [math.log(result.rate.value) for result in results], len(results)
    error = math.hypot(*map(_error, results)) / count
    if count > 1:
        # Both sides of a ratio add to the degrees of freedom.
        spread = statistics.stdev(logs) * student_95(2 * (count - 1)) / NORMAL_95
        error = max(error * POLICY.stated_noise, spread / math.sqrt(count))
    place, log = hardware.place, sum(logs) / count
    work = key, world_size_of(results[0])
    return Measurement(hardware, place, key.name, work, results, log, error, unrepeated)


def _error(result: Result) -> float:
    """The relative standard error of its rate."""
    rate = result.rate
    if 0 < rate.high - rate.low < math.inf:
        return (rate.high - rate.low) / rate.value / (2 * NORMAL_95)
    if is_fabric(result):
        return _error_of_fabric(result)
    count = sum(not window.warmup for window in result.windows)
    if count < 2:
        return _ERROR_OF_ONE_WINDOW * count
    return _standard_error(_span_logs(result, _measured_steps(result), min(count, _SPANS)))


def _error_of_fabric(result: Result) -> float:
    """From the scatter of the NICs that were cleared, each against the median of its rail."""
    cleared = (n for n in result.fabric.nics if n.status == "cleared" and n.bandwidth > 0)
    rails = grouped(cleared, lambda nic: nic.rail).values()
    logs = [np.log([nic.bandwidth for nic in nics]) for nics in rails]
    gaps = np.array([gap for own in logs for gap in own - np.median(own)])
    return _standard_error(gaps) if len(gaps) > 2 else _ERROR_OF_ONE_WINDOW


def paired_error(first: Result, second: Result) -> float | None:
    """The standard error of their log ratio, from spans of the same steps in both.

    A pattern that recurs in every job then cancels. None if they share too few windows.
    """
    if min(sum(not window.warmup for window in r.windows) for r in (first, second)) < 2 * _SPANS:
        return None
    starts, ends = zip(*map(_measured_steps, (first, second)), strict=True)
    if min(ends) - max(starts) < 2 * _SPANS:
        return None
    before, after = (_span_logs(r, (max(starts), min(ends)), _SPANS) for r in (first, second))
    return _standard_error(after - before)


def _measured_steps(result: Result) -> tuple[int, int]:
    steps = [window.steps or 1 for window in result.windows]
    first = next(n for n, window in enumerate(result.windows) if not window.warmup)
    return sum(steps[:first]), sum(steps)


def _span_logs(result: Result, steps: tuple[int, int], spans: int) -> Table:
    windows = [(0, 0, 0), *((w.steps or 1, w.items, w.seconds) for w in result.windows)]
    ends, *totals = np.cumsum(windows, 0).T
    edges = np.linspace(*steps, spans + 1)
    items, seconds = (np.diff(np.interp(edges, ends, total)) for total in totals)
    logs: Table = np.log(np.maximum(items, SMALLEST) / np.maximum(seconds, SMALLEST))
    return logs


def _standard_error(logs: Table) -> float:
    """Of their mean, widened by Student's t."""
    error = logs.std(ddof=1) / math.sqrt(len(logs)) * student_95(len(logs) - 1) / NORMAL_95
    return float(np.nan_to_num(error, nan=1))
