"""Prints what `--profile` found."""

from collections.abc import Iterator

from rich.console import Console, RenderableType

from trainrate.profiling.lines import where
from trainrate.profiling.summary import mean_step
from trainrate.results.place import Place
from trainrate.results.work import is_probe
from trainrate.v1.profile_pb2 import HostSync, Operator, Profile
from trainrate.v1.result_pb2 import Result, Run
from trainrate_services.cli.terminal import make_table

_OPERATORS, _SYNCS = 5, 10
_BAR_WIDTH = 30


def print_profiles(console: Console, run: Run) -> None:
    for result in run.results:
        if result.HasField("profile"):
            _print_profile(console, result)


def _print_profile(console: Console, result: Result) -> None:
    profile, place = result.profile, Place.of(result)
    repeat = f" #{result.repeat + 1}" if result.repeat else ""
    rank = ", rank 0" if place.world_size > 1 else ""
    console.print(f"\nProfile of {result.name}{repeat} on {place}{rank}", style="bold")
    for part in _parts(result):
        console.print(part, soft_wrap=isinstance(part, str))
    if profile.advice:
        console.print("\n" + "\n".join(each.message for each in profile.advice), soft_wrap=True)


def _parts(result: Result) -> Iterator[RenderableType]:
    profile = result.profile
    step, measured = _time(profile.step_seconds), _time(mean_step(result))
    count = f"{profile.steps} step{'s' * (profile.steps > 1)}"
    yield f"{count} of {step} under the profiler; a measured step took {measured}."
    yield ""
    yield make_table(["part", "time", "of a step", ""], _phases(result))
    if profile.operators:
        yield ""
        rows = (
            [each.name, *_share(each.seconds, profile), _count(each.calls), _where(each)]
            for each in profile.operators[:_OPERATORS]
        )
        yield make_table(["operator", "time", "of a step", "calls", "mostly at"], rows)
    yield ""
    if not profile.host_syncs:
        yield "No host sync." if profile.on_gpu else "Nothing that would be a host sync on a GPU."
        return
    title = "host sync" if profile.on_gpu else "would sync on a GPU"
    rows = (
        [_where(sync) or "line not found", sync.call, _count(sync.calls), _code(sync)]
        for sync in profile.host_syncs[:_SYNCS]
    )
    yield make_table([title, "through", "calls", "code"], rows)
    if (more := len(profile.host_syncs) - _SYNCS) > 0:
        yield f"and {more} more, in --json"


def _phases(result: Result) -> Iterator[list[str]]:
    profile = result.profile
    names = {"idle": "idle GPU" if profile.on_gpu else "idle (no operator)"}
    if is_probe(result):
        names["forward"] = "operators"
    for field, seconds in profile.phases.ListFields():
        bar = "#" * round(_BAR_WIDTH * seconds / profile.step_seconds)
        yield [names.get(field.name, field.name), *_share(seconds, profile), bar]


def _share(seconds: float, profile: Profile) -> list[str]:
    return [_time(seconds), f"{seconds / profile.step_seconds:4.0%}"]


def _time(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.{3 + (seconds / size >= 999.5)}g} {unit}"


def _count(calls: float) -> str:
    return f"{calls:,.0f}" if calls >= 10 else f"{calls:.2g}"


def _where(found: Operator | HostSync) -> str:
    return where(found.source) if found.HasField("source") else ""


def _code(sync: HostSync) -> str:
    return sync.source.library.code or sync.source.code
