"""Sums up each workload of a source over its devices and repeats."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from trainrate.analysis.findings import counted
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.results.repeats import across_repeats
from trainrate.results.runs import state_name
from trainrate.results.source import Recorded, Source
from trainrate.results.work import WorkKey, differences, work_name
from trainrate.v1.result_pb2 import Rate, Repeats, Result, State


class Size(NamedTuple):
    """What one job ran on."""

    world_size: int
    nodes: int
    #: Of each process on a CPU, where they are the device.
    cores: int

    @classmethod
    def of(cls, result: Result, record: Recorded) -> "Size":
        place = Place.of(result)
        cores = len(result.devices[0].cores) if result.devices and place.is_cpu else 0
        return cls(place.world_size * record.nodes, len(place.nodes) * record.nodes, cores)


@dataclass(eq=False)
class Row:
    """The results of one name that did the same work, on as many devices of one model."""

    name: str
    #: What sets it apart, if other rows have its name.
    variant: str = ""
    results: list[Result] = field(default_factory=list)
    #: One for each result.
    records: list[Recorded] = field(default_factory=list)
    repeats: dict[Place, Repeats] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name

    @cached_property
    def measured(self) -> list[Result]:
        return [result for result in self.results if result.state == State.STATE_SUCCEEDED]

    @property
    def example(self) -> Result:
        return (self.measured or self.results)[0]

    @cached_property
    def size(self) -> Size:
        """That of its first job, which has a rate if any has."""
        return Size.of(self.results[0], self.records[0])

    @property
    def world_size(self) -> int:
        return self.size.world_size

    @cached_property
    def causes(self) -> Counter[str]:
        """The jobs that gave no rate, by their failure's cause or else their state."""
        causes: Counter[str] = Counter()
        for result, record in zip(self.results, self.records, strict=True):
            if result.state != State.STATE_SUCCEEDED:
                causes[result.failure.cause or state_name(result.state)] += _jobs(record)
        return causes

    @property
    def n(self) -> int:
        return sum(map(_jobs, self.records))

    @property
    def failures(self) -> int:
        pairs = zip(self.results, self.records, strict=True)
        return sum(_jobs(record) for result, record in pairs if result.state == State.STATE_FAILED)

    @property
    def unfinished(self) -> int:
        return self.causes.total() - self.failures

    @cached_property
    def by_place(self) -> dict[Place, list[Result]]:
        return grouped(self.measured, Place.of)

    @cached_property
    def place_rates(self) -> dict[Place, float]:
        return {
            place: statistics.fmean(result.rate.value for result in results)
            for place, results in self.by_place.items()
        }

    @cached_property
    def rate(self) -> float | None:
        return self._mean(lambda result: result.rate.value)

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The mean of the devices' own intervals, and no narrower, as their noise is correlated."""
        rates = [rate for place in self.by_place for rate in self._rates_at(place)]
        bounded = [rate for rate in rates if rate.HasField("low") and rate.value > 0]
        if self.rate is None or 2 * len(bounded) <= len(rates):
            return None
        return (
            self.rate * statistics.fmean(rate.low / rate.value for rate in bounded),
            self.rate * statistics.fmean(rate.high / rate.value for rate in bounded),
        )

    def _rates_at(self, place: Place) -> list[Rate]:
        results, repeats = self.by_place[place], self.repeats.get(place)
        if repeats and repeats.count >= len(results):
            return [repeats.rate]
        return [result.rate for result in results]

    @property
    def spread(self) -> float | None:
        """The range of the devices' rates, as a fraction of their median."""
        rates = self.place_rates.values()
        return (max(rates) - min(rates)) / statistics.median(rates) if len(rates) > 1 else None

    @property
    def memory_bytes(self) -> float | None:
        """On the accelerator, or else on the host."""
        peaks = [r.peak_memory.device_bytes or r.peak_memory.host_bytes for r in self.measured]
        return max(peaks, default=0) or None

    @property
    def joules_per_item(self) -> float | None:
        """All the energy over all the items, of the jobs whose energy is known."""
        known = [result for result in self.measured if result.efficiency.joules_per_item > 0]
        joules = [result.efficiency.joules_per_item for result in known]
        return statistics.fmean(joules, [result.rate.value for result in known]) if known else None

    @property
    def peak_ratio(self) -> float | None:
        return self._mean(lambda result: result.efficiency.peak_ratio)

    @property
    def mfu(self) -> float | None:
        return self._mean(lambda result: result.efficiency.mfu)

    @property
    def hfu(self) -> float | None:
        return self._mean(lambda result: result.efficiency.hfu)

    @property
    def scaling_efficiency(self) -> float | None:
        return self._mean(lambda result: result.quality.get("scaling_efficiency", 0))

    @property
    def stability(self) -> str:
        """The worst among its results."""
        seen = {result.rate.stability for result in self.measured}
        return next((s for s in ("drifting", "unsettled", "too_short", "steady") if s in seen), "")

    @property
    def bottlenecks(self) -> dict[str, str]:
        """One message for each kind, the commonest first."""
        found = [bottleneck for result in self.measured for bottleneck in result.bottlenecks]
        messages = {bottleneck.kind: bottleneck.message for bottleneck in reversed(found)}
        kinds = Counter(bottleneck.kind for bottleneck in found)
        return {kind: messages[kind] for kind, _ in kinds.most_common()}

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(text for result in self.measured for text in result.warnings))

    def _mean(self, figure: Callable[[Result], float]) -> float | None:
        known = [value for value in map(figure, self.measured) if value and math.isfinite(value)]
        return statistics.fmean(known) if known else None


def _jobs(record: Recorded) -> int:
    """Its own tool does not count a job that left no file, but trainrate does."""
    return max(1, record.jobs)


def summarize(source: Source) -> list[Row]:
    results = source.run.results
    pairs = ((result, source.recorded.get(n) or _own(result)) for n, result in enumerate(results))
    by_name = grouped(pairs, lambda pair: work_name(pair[0]))
    rows = [row for name, same in by_name.items() for row in _split(name, same)]
    repeats = {(entry.name, entry.node, entry.device): entry for entry in source.run.repeats}
    shared = Counter((row.name, place) for row in rows for place in row.by_place)
    for row in rows:
        for place, own in row.by_place.items():
            # The run counts all of a name's results at a place as repeats, whatever their work.
            if shared[row.name, place] > 1:
                entry = next(across_repeats(own), None)
            else:
                entry = repeats.get((row.example.name, place.node, place.device))
            if entry is not None:
                row.repeats[place] = entry
    return rows


def _own(result: Result) -> Recorded:
    failed, rate = result.state == State.STATE_FAILED, result.rate.value
    return Recorded(
        jobs=int(failed or rate > 0), failures=int(failed), samples=int(rate > 0), mean=rate
    )


def models(results: Iterable[Result]) -> str:
    return ", ".join(sorted({d.model for result in results for d in result.devices if d.model}))


def _split(name: str, pairs: list[tuple[Result, Recorded]]) -> list[Row]:
    """A mean over different work, models or world sizes would describe none of them."""
    kinds: dict[Hashable, Row] = {}
    by_node: dict[Hashable, Row] = {}
    for result, record in sorted(pairs, key=lambda pair: not pair[0].rate.value):
        size = Size.of(result, record)
        if result.rate.value:
            row = kinds.setdefault((WorkKey.of(result), models([result]), size), Row(name))
            by_node.setdefault((result.node, size.world_size), row)
        else:  # a job that failed may not have got as far as knowing its work, or its devices
            alike = (
                other
                for other in kinds.values()
                if other.world_size == size.world_size or not result.place.devices
            )
            found = by_node.get((result.node, size.world_size)) or next(alike, None)
            row = found or kinds.setdefault(size, Row(name))
        row.results.append(result)
        row.records.append(record)
    rows = list(kinds.values())
    for row in rows if len(rows) > 1 else ():
        row.variant = ", ".join(sorted({what for other in rows for what in _apart(row, other)}))
    return rows


def _apart(row: Row, other: Row) -> Iterator[str]:
    if row.measured and other.measured:
        for difference in differences(row.example, other.example):
            yield f"{difference.what} {difference.first}"
        if models([other.example]) != models([row.example]):
            yield models([row.example]) or "unknown model"
    for noun, own, theirs in zip(("device", "node", "core"), row.size, other.size, strict=True):
        if own and theirs and own != theirs:
            yield counted(own, noun)
