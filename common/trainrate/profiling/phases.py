"""Divides the timed steps among data, forward, backward, optimizer, communication and idle."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from trainrate.profiling.spans import Span, Spans
from trainrate.profiling.trace import Event, Trace
from trainrate.v1.profile_pb2 import Phases

_COLLECTIVES = ("c10d::", "_c10d_functional::", "record_param_comms", "nccl", "rccl")
_COMPUTING = ("optimizer", "backward", "forward", "data")


class HostPhases:
    """Which phase the training loop is in at each time."""

    def __init__(self, trace: Trace) -> None:
        self.data = Spans(trace.annotated(trace.legend["fetch"], "enumerate(DataLoader)"))
        self.backward = Spans(_backward_passes(trace))
        ends = [end for _, end in self.backward]
        steps, updates = [], []
        previous = trace.timed[0]
        for start, end in trace.annotated("Optimizer.step#"):
            # A closure runs the forward and backward passes within the step, as Lightning's does.
            passes = bisect_right(ends, end)
            backward_end = ends[passes - 1] if passes and ends[passes - 1] > previous else start
            steps.append((max(start, backward_end), end))
            updates.append((backward_end, end))
            previous = end
        #: The optimizers' own code, without clipping and the like.
        self.optimizer_steps = Spans(steps)
        self.optimizer = Spans(updates + trace.annotated("Optimizer.zero_grad#"))

    def at(self, time: float) -> str:
        if time in self.data:
            return "data"
        if time in self.backward:
            return "backward"
        return "optimizer" if time in self.optimizer else "forward"


def divide(trace: Trace, host: HostPhases) -> Phases:
    """Each instant counts once, for the first activity that covers it."""
    start, end = _device_window(trace)
    activities = _gpu_activities(trace, host) if trace.kernels else _cpu_activities(trace, host)
    times: defaultdict[str, float] = defaultdict(float)
    covered, total = Spans(), 0.0
    for phase, spans in (*activities, ("idle", Spans([(start, end)]))):
        covered |= spans
        before, total = total, covered.within(start, end)
        times[phase] += max(0, round(total - before, 3)) / trace.timed_steps / 1e6
    return Phases(**times)


def is_collective(event: Event) -> bool:
    return any(each.name.startswith(_COLLECTIVES) for each in (event, *event.ancestors()))


def _backward_passes(trace: Trace) -> Iterator[Span]:
    """Each is a run of autograd nodes with no other operator between them."""
    outermost = (operator for operator in trace.operators if not operator.parent)
    for is_backward, run in groupby(outermost, lambda operator: operator.is_autograd_node):
        if is_backward:
            nodes = list(run)
            yield nodes[0].start, max(node.end for node in nodes)


def _device_window(trace: Trace) -> Span:
    """The host runs ahead, so a step ends when all that it launched has."""
    launched = [(kernel.parent.start, kernel.end) for kernel in trace.kernels if kernel.parent]
    start, end = (
        max([boundary, *(end for launch, end in launched if launch < boundary)])
        for boundary in trace.timed
    )
    return start, end


def _gpu_activities(trace: Trace, host: HostPhases) -> Iterator[tuple[str, Spans]]:
    kernels = defaultdict(list)
    for kernel in trace.kernels:
        if is_collective(kernel):
            kernels["communication"].append(kernel.span)
        elif "HtoD" in kernel.name:
            kernels["data"].append(kernel.span)
        else:
            kernels[host.at((kernel.parent or kernel).start)].append(kernel.span)
    yield from ((phase, Spans(kernels[phase])) for phase in (*_COMPUTING, "communication"))
    yield "data", host.data
    yield "communication", Spans(trace.annotated("gloo:"))


def _cpu_activities(trace: Trace, host: HostPhases) -> Iterator[tuple[str, Spans]]:
    def by_phase(operators: Iterable[Event]) -> Iterator[tuple[str, Spans]]:
        spans = defaultdict(list)
        for operator in operators:
            spans[host.at(operator.start)].append(operator.span)
        return ((phase, Spans(spans[phase])) for phase in _COMPUTING)

    yield "data", host.data
    yield "communication", Spans(op.span for op in trace.operators if is_collective(op))
    yield from by_phase(op for op in trace.operators if op.name.startswith("aten::"))
    # gloo works on its own threads. Waiting for it is no operator, but may lie in an autograd node.
    yield "communication", Spans(trace.annotated("gloo:"))
    yield from by_phase(op for op in trace.operators if not op.parent)
    yield "backward", host.backward
    yield "optimizer", host.optimizer_steps
