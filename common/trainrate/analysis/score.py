"""The score: a weighted geometric mean of the workloads' rates."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from trainrate.analysis.machine import Machine
from trainrate.analysis.rows import Row
from trainrate.results.grouping import grouped
from trainrate.results.place import DeviceId, Place
from trainrate.results.source import Recorded
from trainrate.results.work import WorkKey
from trainrate.v1.result_pb2 import Result, State

#: The one whose formula is matched. Early versions have no `+ 1`.
MILABENCH_VERSION = "v1.1.0-19-g51a0993 (April 2025)"

_Job = tuple[Result, Recorded]


@dataclass(frozen=True)
class Formula:
    #: `trainrate` rates a typical device, and `milabench` adds up a machine's devices.
    name: Literal["trainrate", "milabench"] = "trainrate"
    penalize_variance: bool = False

    def __str__(self) -> str:
        if self.name == "milabench":
            total = "sum over a machine's devices" + " × (1 - std/mean)" * self.penalize_variance
            return f"exp(Σ w·ln(s + 1) / Σ w), where s = {total} × (1 - failures/n)"
        mean = "(mean - std)" if self.penalize_variance else "mean"
        return f"exp(Σ w·ln(s) / Σ w), where s = a device's {mean} × (1 - failures/n)"

    def points(self, *rows: Row) -> float | None:
        """The formula's `s` for rows of the same work; None where nothing was measured."""
        if not any(row.measured for row in rows):
            return None
        jobs = _jobs(rows)
        # milabench also counts the rates that a job gave before it failed.
        rated = [
            (result, _per_device(result, record))
            for result, record in jobs
            if record.samples and (self.name == "milabench" or result.rate.value)
        ]
        if not rated:
            return None
        mean, std = _pool([record for _, record in rated])
        kept = max(0.0, 1 - std / mean) if self.penalize_variance else 1
        if self.name == "trainrate":
            return mean * kept * success_ratio(rows)
        return _milabench_sum(rated, jobs) * kept

    def score(self, rows: Sequence[Row], weights: Mapping[str, float]) -> float | None:
        """Of a typical device, or with `milabench` of a typical machine."""
        parts = _same_work(rows) if self.name == "milabench" else [[row] for row in rows]
        return self.mean(self._by_name([(own, self.points(*own)) for own in parts]), weights)

    def machine_points(self, rows: Sequence[Row], machine: Machine) -> dict[str, float]:
        """By name, what one whole machine gets done."""
        figures = []
        for own in _same_work(rows):
            if (points := self.points(*own)) is not None:
                factor = _devices_at_work(own) if self.name == "trainrate" else 1 / _span(own)
                if own[0].example.placement == "progression" and not _is_shared(own[0].example):
                    factor *= machine.devices / own[0].world_size  # as many such jobs as fit
                figures.append((own, points * factor))
        return self._by_name(figures)

    def mean(self, points: Mapping[str, float], weights: Mapping[str, float]) -> float | None:
        """Over the names in `weights`. None if none that has a weight was measured.

        `trainrate` leaves out a workload that has no rate, and `milabench` counts it as 0.
        """
        own = {name: value for name, value in points.items() if weights.get(name)}
        if not own:
            return None
        if not all(own.values()):
            return 0.0
        counted = weights if self.name == "milabench" else own
        logs = sum(weights[name] * math.log(value) for name, value in own.items())
        return math.exp(logs / sum(weights[name] for name in counted))

    def _by_name(self, figures: Sequence[tuple[list[Row], float | None]]) -> dict[str, float]:
        """Different work under one name shares its weight."""
        by_name: dict[str, list[float]] = defaultdict(list)
        for rows, value in figures:
            if value is not None:
                by_name[rows[0].name].append(value + 1 if self.name == "milabench" else value)
        return {
            name: statistics.geometric_mean(values) if all(values) else 0.0
            for name, values in by_name.items()
        }


def success_ratio(rows: Sequence[Row]) -> float:
    """Among the jobs that ended."""
    return 1 - sum(row.failures for row in rows) / sum(row.n - row.unfinished for row in rows)


def _jobs(rows: Sequence[Row]) -> list[_Job]:
    return [job for row in rows for job in zip(row.results, row.records, strict=True)]


def _same_work(rows: Sequence[Row]) -> list[list[Row]]:
    """Whatever their model and world size. A row without a rate joins the first of its name."""
    works = {row: (WorkKey.of(row.example), row.size.cores) for row in rows if row.measured}
    first = {row.name: work for row, work in reversed(works.items())}
    return list(grouped(rows, lambda row: (row.name, works.get(row, first.get(row.name)))).values())


def _is_shared(result: Result) -> bool:
    """The bandwidth between devices is no sum of their parts."""
    return result.kind == "bandwidth_probe" and Place.of(result).world_size > 1


def _per_device(result: Result, record: Recorded) -> Recorded:
    ranks = Place.of(result).world_size * record.nodes
    if ranks == 1 or record.per_rank or _is_shared(result):
        return record
    return replace(record, mean=record.mean / ranks, std=record.std / ranks)


def _devices_at_work(rows: Sequence[Row]) -> float:
    """On the average node. A device whose job never ended adds nothing."""
    if _is_shared(rows[0].example):
        return 1
    ended = (State.STATE_SUCCEEDED, State.STATE_FAILED)
    places = {Place.of(result) for result, _ in _jobs(rows) if result.state in ended}
    devices = {device for place in places if place.is_identified for device in place.devices}
    return len(devices) / len({device.node for device in devices}) if devices else 1


def _span(rows: Sequence[Row]) -> int:
    """milabench credits a job across nodes to the first of them."""
    return max(record.nodes for row in rows for record in row.records)


def _milabench_sum(rated: Sequence[_Job], jobs: Sequence[_Job]) -> float:
    """The mean over machines of their devices' sum, times the share of their jobs that passed."""
    records: dict[DeviceId, list[Recorded]] = defaultdict(list)
    for result, record in rated:
        place = Place.of(result)
        if _is_shared(result) or not place.devices:
            place = Place.join(Place.on(node, "") for node in place.nodes)
        for device in place.devices:
            records[device].append(replace(record, mean=record.mean * record.nodes))
    totals: dict[str, float] = defaultdict(float)
    for device, own in records.items():
        totals[device.node] += _pool(own)[0]
    by_node = grouped(((n, record) for r, record in jobs for n in r.place.nodes), lambda j: j[0])
    return statistics.fmean(
        totals[node] * (1 - sum(record.failures for _, record in own) / count)
        for node, own in by_node.items()
        if (count := sum(record.jobs for _, record in own))
    )


def _pool(records: Sequence[Recorded]) -> tuple[float, float]:
    """The pooled mean and standard deviation of their samples."""
    counts = [record.samples for record in records]
    mean = statistics.fmean([record.mean for record in records], counts)
    squares = [record.std**2 + (record.mean - mean) ** 2 for record in records]
    return mean, math.sqrt(statistics.fmean(squares, counts))
