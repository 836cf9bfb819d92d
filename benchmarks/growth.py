"""Judges how a task's time and memory grow with its size."""

import resource
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def peak_gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a task may take up to `size`, and in proportion beyond it."""

    size: int
    unit: str
    seconds: float
    gigabytes: float
    #: How much more each unit may cost at the largest size than at the smallest.
    growth: float

    def misses(self, costs: Mapping[int, Cost]) -> Iterator[str]:
        for size, cost in costs.items():
            allowance = max(1, size / self.size)
            if cost.seconds >= self.seconds * allowance:
                yield f"{size:,} {self.unit} took {self.seconds * allowance:g} s or more"
            if cost.gigabytes >= self.gigabytes * allowance:
                yield f"{size:,} {self.unit} took {self.gigabytes * allowance:g} GB or more"
        small, large = min(costs), max(costs)
        for name in ("cpu_seconds", "gigabytes"):
            growth = getattr(costs[large], name) / getattr(costs[small], name)
            if growth > self.growth * large / small:
                yield f"{name} grew {growth:.1f}× for {large / small:g}× the {self.unit}"
