"""Reads the recorder's trace: Kineto's events in the Chrome trace format, and a legend."""

import gzip
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainrate.profiling.spans import Span

_LARGEST = 10**9
_KERNELS = ("kernel", "gpu_memcpy", "gpu_memset")
_RUNTIME_CALLS = ("cuda_runtime", "cuda_driver", "xpu_runtime")
# Their time is that of the operator around them, as on a DTensor.
_DISPATCH_WRAPPERS = ("PythonSubclass", "PythonDispatchMode")
_AUTOGRAD_NODE = "autograd::engine::evaluate_function"


@dataclass(slots=True, eq=False)
class Event:
    category: str
    name: str
    thread: object
    #: In microseconds.
    start: float
    end: float
    #: Equal for a kernel and the runtime call that launched it.
    correlation: int | None = None
    #: The innermost operator around it; for a kernel, its launch.
    parent: "Event | None" = None

    @property
    def span(self) -> Span:
        return self.start, self.end

    @property
    def is_autograd_node(self) -> bool:
        return self.name.startswith(_AUTOGRAD_NODE)

    def ancestors(self) -> Iterator["Event"]:
        event = self
        while event.parent:
            yield (event := event.parent)


class Trace:
    def __init__(self, events: Iterable[Event], legend: dict[str, Any]) -> None:
        self.legend = legend
        events = sorted(events, key=lambda event: (event.start, -event.end))
        self.annotations = [event for event in events if event.category == "user_annotation"]
        marks = [event for event in self.annotations if event.name == legend["step"]]
        if len(marks) < 2:
            raise ValueError("it holds no whole step")
        boundaries = [mark.start for mark in marks]
        #: The steps without marked lines, and then those with them.
        self.timed_steps: int = min(legend["timed_steps"], len(boundaries) - 1)
        self.timed = boundaries[0], boundaries[self.timed_steps]
        self.marked_steps = len(boundaries) - 1 - self.timed_steps
        self.marked = boundaries[self.timed_steps], boundaries[-1]

        # On a GPU the backward pass has a thread of its own.
        threads = {marks[0].thread} | {event.thread for event in events if event.is_autograd_node}
        host = [event for event in events if event.category in ("cpu_op", *_RUNTIME_CALLS)]
        _nest(host)
        training = [event for event in host if event.thread in threads]
        self.operators = [event for event in training if event.category == "cpu_op"]
        self.runtime_calls = [event for event in training if event.category != "cpu_op"]
        self.kernels = [event for event in events if event.category in _KERNELS]
        launches = {event.correlation: event for event in host if event.correlation}
        for kernel in self.kernels:
            kernel.parent = launches.get(kernel.correlation) if kernel.correlation else None

    def annotated(self, *prefixes: str) -> list[Span]:
        return [event.span for event in self.annotations if event.name.startswith(prefixes)]


def read_trace(path: Path) -> Trace:
    # Kineto copies users' names into the file as they are.
    with gzip.open(path, "rt", encoding="utf-8", errors="replace") as file:
        text = file.read(_LARGEST)
        if file.read(1):
            raise ValueError(f"it has over {_LARGEST / 1e9:g} GB, so only Perfetto can show it")
    document = json.loads(text, object_hook=_to_event, strict=False)
    events = (event for event in document["traceEvents"] if isinstance(event, Event))
    return Trace(events, document["trainrate"])


def _to_event(fields: dict[str, Any]) -> Event | dict[str, Any] | None:
    """As it is parsed, since a long step has millions."""
    if "ph" not in fields:
        return fields
    if fields["ph"] != "X" or fields["name"] in _DISPATCH_WRAPPERS:
        return None
    return Event(
        sys.intern(fields.get("cat", "")),
        sys.intern(fields["name"]),
        fields["tid"],
        fields["ts"],
        fields["ts"] + fields["dur"],
        fields.get("args", {}).get("correlation"),
    )


def _nest(events: Iterable[Event]) -> None:
    stacks: dict[object, list[Event]] = defaultdict(list)
    for event in events:
        stack = stacks[event.thread]
        # By its middle, since times are rounded and CUPTI has a clock of its own.
        while stack and stack[-1].end <= (event.start + event.end) / 2:
            stack.pop()
        event.parent = stack[-1] if stack else None
        if event.category == "cpu_op":
            stack.append(event)
