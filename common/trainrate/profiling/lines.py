"""Finds the source line that was running at a time in the trace."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import PurePath
from typing import Any, NamedTuple

from trainrate.profiling.spans import Spans
from trainrate.profiling.trace import Trace
from trainrate.v1.profile_pb2 import SourceLine

_LONGEST_CODE = 200


class Line(NamedTuple):
    """A `SourceLine` that can be a key."""

    file: str
    line: int
    code: str
    library: "Line | None"

    def message(self) -> SourceLine:
        library = self.library.message() if self.library else None
        return SourceLine(file=self.file, line=self.line, code=self.code, library=library)


class Mark(NamedTuple):
    time: float
    line: Line | None
    #: A read by the host that runs no operator on a CPU, such as `Tensor.cpu`.
    call: str


class Lines:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        meanings = {
            name: (_to_line(mark["lines"]), mark["call"])
            for name, mark in trace.legend["marks"].items()
        }
        self.marks = [
            Mark(event.start, *meanings[event.name])
            for event in trace.annotations
            if event.name in meanings
        ]

    def at(self, time: float) -> Line | None:
        index = bisect_right(self.marks, time, key=lambda mark: mark.time)
        return self.marks[index - 1].line if index else None

    def time_outside(self, busy: Spans) -> dict[Line | None, float]:
        """For each line, the seconds of a step that `busy` leaves free.

        Each run counts its longest gap only: many short ones are torch's time, not the line's.
        """
        steps = max(1, self._trace.marked_steps)
        return add_up(
            (mark.line, max(busy.gaps(mark.time, after.time)) / steps / 1e6)
            for mark, after in pairwise(self.marks)
        )


def add_up(times: Iterable[tuple[Line | None, float]]) -> dict[Line | None, float]:
    totals: dict[Line | None, float] = defaultdict(float)
    for line, seconds in times:
        totals[line] += seconds
    return totals


def where(source: SourceLine) -> str:
    """Such as `train.py:40, in transformers/trainer.py:2565`."""
    text = f"{PurePath(source.file).name}:{source.line}"
    if source.HasField("library"):
        parts = PurePath(source.library.file).parts
        root = max((i for i, part in enumerate(parts) if part.endswith("-packages")), default=-1)
        text += f", in {'/'.join(parts[root + 1 :])}:{source.library.line}"
    return text


def _to_line(lines: list[dict[str, Any]]) -> Line | None:
    if not lines:
        return None
    file, code = (lines[0][key].encode(errors="replace").decode() for key in ("file", "code"))
    return Line(file, lines[0]["line"], code[:_LONGEST_CODE], _to_line(lines[1:]))
