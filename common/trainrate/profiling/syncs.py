"""The lines at which the host waits for the GPU, or would."""

from collections import defaultdict
from collections.abc import Iterator

from trainrate.profiling.lines import Line, Lines
from trainrate.profiling.phases import HostPhases
from trainrate.profiling.trace import Event, Trace
from trainrate.v1.profile_pb2 import HostSync

_BLOCKING_COPIES = ("cudaMemcpy", "hipMemcpy", "hipMemcpyWithStream")
# Each returns a Python value, or a tensor whose shape depends on values.
_SYNCING = {
    f"aten::{name}"
    for name in (
        *("item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"),
        *("nonzero", "nonzero_numpy", "argwhere", "masked_select", "bincount"),
        *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
    )
}
# These call `nonzero` for a mask, on a GPU as well.
_INDEXING = {"aten::index", "aten::index_put", "aten::index_put_", "aten::where"}


def find_syncs(trace: Trace, host: HostPhases, lines: Lines) -> list[HostSync]:
    """The user's own before a library's, and the most frequent first."""
    found = _waits(trace) if trace.kernels else _would_wait(trace, host, lines)
    start, end = trace.marked if trace.marked_steps else trace.timed
    calls: dict[Line | None, list[str]] = defaultdict(list)
    latest: dict[str, Line | None] = {}
    for time, call in sorted(found):
        if start <= time < end:
            # In a very long step, only a line's first runs are marked.
            latest[call] = lines.at(time) or latest.get(call)
            calls[latest[call]].append(call)
    syncs = [
        HostSync(
            call=names[0],
            calls=len(names) / (trace.marked_steps or trace.timed_steps),
            source=line.message() if line else None,
        )
        for line, names in calls.items()
    ]
    return sorted(syncs, key=lambda sync: (sync.source.HasField("library"), -sync.calls))


def _waits(trace: Trace) -> Iterator[tuple[float, str]]:
    for call in trace.runtime_calls:
        if call.name.endswith("Synchronize") or call.name in _BLOCKING_COPIES:
            outermost = _outermost(call)
            # At its middle, as CUPTI's clock may be a little off the marks'.
            yield (outermost.start + outermost.end) / 2, outermost.name


def _would_wait(trace: Trace, host: HostPhases, lines: Lines) -> Iterator[tuple[float, str]]:
    found = [(mark.time, mark.call) for mark in lines.marks if mark.call]
    for operator in trace.operators:
        outermost = _outermost(operator)
        # Within other operators, only the CPU's implementation may read a value.
        if (operator is outermost and operator.name in _SYNCING) or (
            operator.name == "aten::nonzero" and outermost.name in _INDEXING
        ):
            found.append((operator.start, operator.name))
    # A loader's tensors and an optimizer's step counters stay on the host.
    on_host = host.data | host.optimizer_steps
    copied_at = None
    for time, call in sorted(found):
        is_copy, line = call == "Tensor.cpu", lines.at(time)
        # The read in `.cpu().numpy()` does not wait again.
        if time not in on_host and (is_copy or not line or line != copied_at):
            yield time, call
        copied_at = line if is_copy else None


def _outermost(event: Event) -> Event:
    """The operator that Python called."""
    return [event, *(each for each in event.ancestors() if each.name.startswith("aten::"))][-1]
