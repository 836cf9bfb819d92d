"""The costliest operators: by their kernels' time on a GPU, and by self time on a CPU."""

from collections import defaultdict
from collections.abc import Iterator

from trainrate.profiling.lines import Lines, add_up
from trainrate.profiling.phases import HostPhases, is_collective
from trainrate.profiling.trace import Event, Trace
from trainrate.v1.profile_pb2 import Operator

_LISTED = 10
_LONGEST_NAME = 80
_INDUCTOR_GRAPH = "## Call CompiledFxGraph "


def costliest(trace: Trace, host: HostPhases, lines: Lines) -> list[Operator]:
    # For each name, the microseconds of each call.
    calls: dict[str, dict[Event, float]] = defaultdict(lambda: defaultdict(float))
    for name, call, time in _kernel_times(trace) if trace.kernels else _self_times(trace):
        calls[_shorten(name)][call] += time
    operators = []
    for name, times in calls.items():
        timed = [t for call, t in times.items() if trace.timed[0] <= call.start < trace.timed[1]]
        if sum(timed) > 0:
            steps = trace.timed_steps
            operators.append(
                Operator(name=name, seconds=sum(timed) / steps / 1e6, calls=len(timed) / steps)
            )
    operators = sorted(operators, key=lambda operator: -operator.seconds)[:_LISTED]
    for operator in operators:
        by_line = add_up(
            (None if call.start in host.backward else lines.at(call.start), time)
            for call, time in calls[operator.name].items()
            if call.start >= trace.marked[0]
        )
        if line := max(by_line, key=by_line.__getitem__, default=None):
            operator.source.CopyFrom(line.message())
    return operators


def _shorten(name: str) -> str:
    if name.startswith(_INDUCTOR_GRAPH):  # whose long hash follows
        return f"CompiledFxGraph {name.removeprefix(_INDUCTOR_GRAPH)[:8]}"
    return name[:_LONGEST_NAME]


def _kernel_times(trace: Trace) -> Iterator[tuple[str, Event, float]]:
    for kernel in trace.kernels:
        if not (launch := kernel.parent):
            continue
        # One operator launches a whole CUDA graph, and every collective has the same wrapper.
        if launch.parent and "Graph" not in launch.name and not is_collective(kernel):
            yield launch.parent.name, launch.parent, kernel.end - kernel.start
        else:
            yield kernel.name, launch, kernel.end - kernel.start


def _self_times(trace: Trace) -> Iterator[tuple[str, Event, float]]:
    for operator in trace.operators:
        time = operator.end - operator.start
        if not operator.is_autograd_node:
            yield operator.name, operator, time
        if operator.parent and not operator.parent.is_autograd_node:
            yield operator.parent.name, operator.parent, -time
