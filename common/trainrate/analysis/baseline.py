"""A baseline run: what each new measurement is held against."""

import math
import statistics
from collections.abc import Hashable, Sequence
from dataclasses import replace

from trainrate.analysis.measurements import Measurement, gather, paired_error
from trainrate.analysis.policy import POLICY
from trainrate.results.grouping import grouped
from trainrate.results.work import Difference, differences, work_name
from trainrate.v1.result_pb2 import Result


class Reference:
    """The baseline's measurements of one `WorkKey` on one device model."""

    def __init__(self, group: Sequence[Measurement]) -> None:
        self.first = group[0]
        self.log = statistics.fmean(measured.log for measured in group)
        self._error = math.hypot(*(measured.error for measured in group)) / len(group)
        self._own = {measured.hardware.identity: measured for measured in group}
        self._differences: dict[Hashable, list[Difference]] = {}

    def differences(self, new: Measurement) -> list[Difference]:
        if new.work not in self._differences:
            found = differences(self.first.results[0], new.results[0])
            if (before := self.first.work[1]) != (now := new.work[1]):
                found.append(Difference("devices", str(before), str(now)))
            self._differences[new.work] = found
        return self._differences[new.work]

    def own(self, new: Measurement) -> Measurement | None:
        """That of the same device."""
        return self._own.get(new.hardware.identity)

    def change(self, new: Measurement, *, paired: bool) -> Measurement:
        """The log ratio to the same device, or else to the mean, with its standard error."""
        base = self.own(new) or (self.first if len(self._own) == 1 else None)
        log, error = (base.log, base.error) if base else (self.log, self._error)
        error = math.hypot(error, new.error)
        if paired and base and len(base.results) == len(new.results) == 1:
            scatter = paired_error(base.results[0], new.results[0])
            error = error if scatter is None else max(scatter, error * POLICY.stated_noise)
        return replace(new, log=new.log - log, error=error)


class Baseline:
    def __init__(self, results: Sequence[Result], new: Sequence[Measurement]) -> None:
        # A burn-in is optional, and its rate compares only with that of one as long.
        lengths = {measured.name: _burn_in_seconds(measured.results[0]) for measured in new}
        results = [r for r in results if _burn_in_seconds(r) == lengths.get(work_name(r))]
        self.measurements = gather(results)
        groups = grouped(self.measurements, lambda m: (m.hardware.model, m.work))
        self._references = grouped(map(Reference, groups.values()), lambda r: r.first.name)
        self.planned = grouped(results, work_name)
        by_model = grouped(self.measurements, lambda measured: measured.hardware.model)
        # Two device models are compared only if there is nothing else to compare.
        self._across_models = len(by_model) == 1 and not by_model.keys() & {
            measured.hardware.model for measured in new
        }
        self._names = {model: {m.name for m in own} for model, own in by_model.items()}

    def knows(self, model: str) -> bool:
        return self._across_models or model in self._names

    def reference(self, new: Measurement) -> Reference | None:
        """The one whose work differs least."""
        candidates = [
            reference
            for reference in self._references.get(new.name, ())
            if self._across_models or reference.first.hardware.model == new.hardware.model
        ]
        return min(candidates, key=lambda r: len(r.differences(new)), default=None)

    def own(self, new: Measurement) -> Measurement | None:
        """The same work on the same device."""
        reference = self.reference(new)
        return reference.own(new) if reference and not reference.differences(new) else None

    def expected_names(self, models: set[str]) -> list[str]:
        """The workloads that a node with these models should have run."""
        own = [names for model, names in self._names.items() if model in models]
        expected = (self.planned.keys() - self._references).union(*(own or self._names.values()))
        return [name for name in self.planned if name in expected]

    def rate(self, name: str) -> float | None:
        references = self._references.get(name)
        return math.exp(references[0].log) if references else None


def _burn_in_seconds(result: Result) -> float | None:
    return result.options.duration if result.options.burn_in else None
