"""Runs and plans as tables."""

import time
from collections.abc import Iterable, Mapping, Sequence

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from trainrate.analysis.findings import counted
from trainrate.results.efficiency import utilization_name
from trainrate.results.fabric import is_fabric
from trainrate.results.place import Place
from trainrate.results.runs import state_name
from trainrate.timing.doubts import in_words, margin_of
from trainrate.v1.event_pb2 import Progress, RunSummary
from trainrate.v1.result_pb2 import Rate, Result, Run, State
from trainrate_services.cli.escaping import plain
from trainrate_services.cli.fabric import print_fabric
from trainrate_services.cli.interconnect import print_probe_tables
from trainrate_services.cli.profile import print_profiles
from trainrate_services.cli.terminal import make_console, make_table, number
from trainrate_services.coordinator.durations import busiest_node, longest_measuring

_STYLES = {
    State.STATE_SUCCEEDED: "green",
    State.STATE_FAILED: "red",
    State.STATE_CANCELLED: "yellow",
    State.STATE_QUEUED: "dim",
}
_LOG_LINES = 12


def numbered_name(result: Result) -> str:
    name = f"{result.name} #{result.repeat + 1}" if result.repeat else result.name
    return name + _retest_mark(result)


def _retest_mark(result: Result) -> str:
    return f" (retest {result.retest})" if result.retest else ""


def label(result: Result) -> str:
    where = _fabric_size(result) or Place.of(result)
    return plain(f"{numbered_name(result)} on {where}").replace("\n", " ")


def _fabric_size(result: Result) -> str:
    """A fabric test may have too many nodes to list. Empty for other work."""
    return counted(len(result.place.nodes), "node") if is_fabric(result) else ""


def interval(rate: Rate) -> str:
    """Or why there is none."""
    margin = margin_of(rate)
    return rate.stability.replace("_", " ") if margin is None else f"±{max(margin, 1e-4):.2%}"


def outcome(result: Result) -> str:
    if result.HasField("rate"):
        return f"{number(result.rate.value)} {result.unit}/s {interval(result.rate)}".rstrip()
    return f"failed: {result.failure.cause}" if result.failure.cause else state_name(result.state)


def results_table(
    results: Sequence[Result], progress: Sequence[Progress | None], *, bars: bool = False
) -> Table:
    several_nodes = len({result.node for result in results}) > 1
    rows = []
    for result, live in zip(results, progress, strict=True):
        rate = live.rate if live else result.rate.value
        metrics = live.metrics if live else result.metrics
        state: RenderableType = Text(
            plain(result.failure.cause or state_name(result.state)), _STYLES.get(result.state, "")
        )
        if live and live.warmup:
            state = "warming up"
        elif live:
            state = ProgressBar(1, live.ratio, width=12) if bars else f"running, {live.ratio:.0%}"
        rows.append(
            [
                numbered_name(result),
                _fabric_size(result)
                or (f"{result.node} {result.device}" if several_nodes else result.device),
                result.preset,
                number(rate) if live or result.HasField("rate") else "",
                f"{result.unit}/s" if result.unit else "",
                interval(result.rate),
                number(metrics["loss"]) if "loss" in metrics else "",
                state,
            ]
        )
    columns = ["workload", "device", "preset", "rate", "unit", "95%", "loss", "state"]
    return make_table(columns, rows)


def print_run(run: Run, progress: Mapping[int, Progress], *, verdicts: bool = True) -> None:
    console = make_console()
    console.print(results_table(run.results, [progress.get(i) for i in range(len(run.results))]))
    for result in run.results:
        print_probe_tables(console, result, label(result))
        if lines := list(_details(result)):
            console.print(f"\n{label(result)}", style="bold")
            console.print("\n".join(f"  {line}" for line in lines), soft_wrap=True)
    print_profiles(console, run)
    if run.repeats:
        units = {result.name: result.unit for result in run.results}
        rows = (
            [r.name, f"{r.node} {r.device}", str(r.count), *_rate_cells(r.rate, units[r.name])]
            for r in run.repeats
        )
        retests = " and retests" if any(result.retest for result in run.results) else ""
        console.print(f"\nAcross the repeats{retests}", style="bold")
        console.print(make_table(["workload", "device", "n", "rate", "unit", "95%"], rows))
    # A single device has no peer and is always inconclusive, and its failures are printed above.
    if verdicts and run.verdicts and len(set(map(Place.of, run.results))) > 1:
        rows = (
            [each.node, each.verdict, each.action, "\n".join(each.reasons)] for each in run.verdicts
        )
        console.print()
        console.print(make_table(["node", "verdict", "action", "why"], rows))
    for result in run.results:
        print_fabric(console, result)


def _rate_cells(rate: Rate, unit: str) -> list[str]:
    return [number(rate.value), f"{unit}/s", interval(rate)]


def _details(result: Result) -> Iterable[str]:
    yield from (bottleneck.message for bottleneck in result.bottlenecks)
    if result.efficiency.peak_source:
        cost = result.efficiency
        flops = number(result.rate.value * cost.flops_per_item / 1e12)
        ratio = f"{utilization_name(result)} {cost.peak_ratio:.0%}"
        if 0 < cost.mfu < cost.hfu:
            ratio = f"HFU {cost.hfu:.0%} (MFU {cost.mfu:.0%} without recomputation)"
        yield f"{flops} TFLOP/s, {ratio} of the {cost.peak_source} peak"
    if result.HasField("partial_rate"):
        seconds = in_words(sum(window.seconds for window in result.windows if not window.warmup))
        yield f"unfinished: {number(result.partial_rate.value)} {result.unit}/s over {seconds}"
    if result.auto_batch_size and result.HasField("rate"):
        yield f"batch_size auto found {result.params['batch_size']:.0f}"
    if result.times.compile:
        yield f"compiled in {result.times.compile:.1f} s, outside the rate"
    if result.quality:
        yield ", ".join(f"{name} {number(value)}" for name, value in sorted(result.quality.items()))
    yield from (f"wrote {file}" for file in result.files)
    if result.rate.stability == "too_short" and not result.warnings:
        yield "too few windows for an interval: measure for longer, or lower --sample-duration"
    yield from (f"warning: {warning}" for warning in result.warnings)
    if result.HasField("failure"):
        yield f"{result.failure.cause}: {result.failure.message}"
        if result.failure.cause in ("crashed", "timeout"):
            yield from (f"| {line}" for line in result.failure.log.splitlines()[-_LOG_LINES:])


def print_summaries(runs: Iterable[RunSummary]) -> None:
    rows = (
        [
            run.run_id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created.seconds)),
            state_name(run.state),
            run.verdict,
            f"{run.succeeded}/{run.planned}",
            " ".join(run.workloads),
        ]
        for run in runs
    )
    columns = ["run", "created", "state", "verdict", "measured", "workloads"]
    make_console().print(make_table(columns, rows))


def print_plan(plan: Run) -> None:
    rows = (
        [
            result.name + _retest_mark(result),
            _fabric_size(result) or result.node,
            "" if is_fabric(result) else result.device,
            str(result.repeat + 1),
            result.placement,
            result.preset,
            result.options.data or "synthetic",
            _ending(result),
            f"{result.options.timeout:g} s" if result.options.timeout else "",
        ]
        for result in plan.results
    )
    columns = ["workload", "node", "device", "repeat", "placement", "preset", "data", "ends"]
    console = make_console()
    console.print(make_table([*columns, "timeout"], rows))
    if plan.submissions:
        console.print("\nIt would submit", style="bold")
        console.print(Text(plain("\n".join(plan.submissions))), soft_wrap=True)
    queued = [result for result in plan.results if result.state == State.STATE_QUEUED]
    if not (longest := busiest_node(queued, lambda options: options.timeout)):
        return
    timed = [result for result in queued if not is_fabric(result)]
    measuring = busiest_node(timed, longest_measuring)
    # A set duration grows by any warm-up that is found in its samples.
    bound = "about" if any(result.options.duration for result in plan.results) else "at most"
    console.print()
    if timed:
        console.print(f"Measuring takes {bound} {measuring:g} s ({in_words(measuring)}) a node.")
    if len(timed) < len(queued):
        console.print("The fabric test takes rounds of some seconds until every part is judged.")
    console.print(f"With set-up, the time limits add up to {longest:g} s ({in_words(longest)}).")


def _ending(result: Result) -> str:
    if result.state == State.STATE_SUCCEEDED:
        return "kept from before"
    if result.HasField("failure"):
        return f"{result.failure.cause}: {result.failure.message}"
    if is_fabric(result):
        return "once every part is judged"
    options = result.options
    if options.max_duration:
        span = f"{options.min_duration:g} to {options.max_duration:g} s"
        return f"at ±{100 * options.tolerance:g}%, after {span}"
    limits = [f"{options.duration:g} s"] if options.duration else []
    limits += [f"{options.max_count:,.0f} {result.unit}"] if options.max_count else []
    return f"after {' or '.join(limits)}"
