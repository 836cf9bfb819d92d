"""From the recorder's trace to a result's `Profile`, without torch."""

from pathlib import Path

from trainrate.profiling.advice import advise
from trainrate.profiling.lines import Lines
from trainrate.profiling.operators import costliest
from trainrate.profiling.phases import HostPhases, divide
from trainrate.profiling.spans import Spans
from trainrate.profiling.syncs import find_syncs
from trainrate.profiling.trace import Trace, read_trace
from trainrate.v1.profile_pb2 import Profile, SourceLine
from trainrate.v1.result_pb2 import Result


def add_profile(result: Result, path: Path, failure: str = "") -> None:
    """Lists the trace among its files. What goes wrong is only a warning, so the rate stands."""
    if not failure:
        if path.is_file():
            result.files.append(str(path))
        try:
            result.profile.CopyFrom(summarize(read_trace(path), mean_step(result)))
        except Exception as error:
            failure = f"its trace cannot be read ({type(error).__name__}: {error})"
    if failure:
        result.warnings.append(no_profile(failure))
    elif not result.profile.on_gpu and any(not d.name.startswith("cpu") for d in result.devices):
        result.profile.ClearField("advice")
        result.warnings.append(
            "The profile shows only the host's time, as torch.profiler saw no kernel. It records "
            "none on mps, nor where CUPTI cannot start."
        )


def no_profile(why: str) -> str:
    return f"There is no profile: {why.rstrip('.')}. The rate is not affected."


def mean_step(result: Result) -> float:
    """The seconds of a measured step, which are the same on every rank."""
    windows = [window for window in result.windows if not window.warmup] or result.windows[-1:]
    steps = sum(window.steps for window in windows)
    return sum(window.seconds for window in windows) / steps if steps else 0.0


def summarize(trace: Trace, measured_step: float) -> Profile:
    host, lines = HostPhases(trace), Lines(trace)
    phases = divide(trace, host)
    profile = Profile(
        steps=trace.timed_steps,
        step_seconds=sum(seconds for _, seconds in phases.ListFields()),
        on_gpu=bool(trace.kernels),
        phases=phases,
        operators=costliest(trace, host, lines),
        host_syncs=find_syncs(trace, host, lines),
    )
    idle_line = _idle_line(trace, host, lines, phases.idle)
    profile.advice.extend(advise(profile, measured_step or profile.step_seconds, idle_line))
    return profile


def _idle_line(trace: Trace, host: HostPhases, lines: Lines, idle: float) -> SourceLine | None:
    """The line, if any, that spends most of the host's time outside torch, and of the idle time."""
    busy = Spans(event.span for event in (*trace.operators, *trace.runtime_calls))
    busy |= host.data | host.backward | host.optimizer_steps | Spans(trace.annotated("gloo:"))
    times = lines.time_outside(busy)
    line = max(times, key=times.__getitem__, default=None)
    return line.message() if line and times[line] > max(idle, sum(times.values())) / 2 else None
