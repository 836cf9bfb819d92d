"""Sets of intervals on a trace's clock."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

Span = tuple[float, float]


class Spans:
    """The union of the intervals that it is given."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []
        for start, end in sorted(spans):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            elif start < end:
                self._starts.append(start)
                self._ends.append(end)

    def __iter__(self) -> Iterator[Span]:
        return zip(self._starts, self._ends, strict=True)

    def __contains__(self, time: float) -> bool:
        index = bisect_right(self._starts, time)
        return index > 0 and time < self._ends[index - 1]

    def __or__(self, other: "Spans") -> "Spans":
        return Spans([*self, *other])

    def within(self, start: float, end: float) -> float:
        """How much of that interval they cover."""
        return end - start - sum(self.gaps(start, end))

    def gaps(self, start: float, end: float) -> Iterator[float]:
        """The length of each part of that interval that they leave free."""
        for index in range(bisect_right(self._ends, start), bisect_right(self._starts, end)):
            yield max(0, self._starts[index] - start)
            start = self._ends[index]
        yield max(0, end - start)
