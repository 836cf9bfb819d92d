"""How often the interval covers the true rate, and how early real GPU traces stop.

Usage: TRAINRATE_SAMPLES=DIR python -m benchmarks.stopping [--trials N] [--traces FILE]

Everything goes through the real timer, with its default settings, on a fake clock. It is seeded.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from trainrate.timing.interval import Samples
from trainrate.timing.limits import Limits
from trainrate.timing.timer import Timer
from trainrate.v1.result_pb2 import Result

CORRELATIONS = (0, 0.5, 0.8, 0.9)
# Coverage is lowest between 1% and 2%, where a run may or may not stop at its first chance.
SPREADS = (0.003, 0.01, 0.014, 0.02, 0.05)
# So long that every step closes a window, as the noise is to be that of the samples.
STEP_SECONDS = Limits.sample_duration
LEAST_COVERAGE = 0.93


def replay(lengths: Iterable[float], *, step_a_window: bool = True) -> Result:
    """Steps of one item, until the timer stops them or they run out."""
    now = 0.0
    timer = Timer(Limits(), clock=lambda: now)
    for length in lengths:
        now += length
        if timer.add_step(1) or step_a_window:
            timer.close_window()
            if timer.progress >= 1:
                break
    return timer.result()


def autoregression(correlation: float, spread: float, trials: int) -> Iterator[list[float]]:
    random = np.random.default_rng([round(100 * correlation), round(1e4 * spread)])
    for _ in range(trials):
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.normal(size=300))
        yield (STEP_SECONDS * (1 + spread * noise[100:])).tolist()


def covers(result: Result) -> bool:
    """A run that gives no interval counts as a miss."""
    return result.rate.low <= 1 / STEP_SECONDS <= result.rate.high


def show_coverage(trials: int) -> bool:
    print(f"Coverage in {trials} trials, and the median seconds measured, by the steps' spread")
    print("phi " + "".join(f"{spread:>16.1%}" for spread in SPREADS))
    lowest = 1.0
    for correlation in CORRELATIONS:
        print(f"{correlation:<4}", end="")
        for spread in SPREADS:
            results = [replay(lengths) for lengths in autoregression(correlation, spread, trials)]
            coverage = statistics.fmean(map(covers, results))
            seconds = statistics.median(result.times.measured for result in results)
            print(f"{coverage:>10.1%} {seconds:3.0f} s", end="", flush=True)
            lowest = min(lowest, coverage)
        print()
    print(f"The lowest is {lowest:.1%}; the target is {LEAST_COVERAGE:.0%}.")
    return lowest >= LEAST_COVERAGE


def show_traces(title: str, traces: list[Samples], *, step_a_window: bool) -> None:
    """A trace's steady rate is that of its last three quarters, whatever the timer thinks."""
    used, right = [], []
    for lengths in traces:
        result = replay(lengths, step_a_window=step_a_window)
        steps = sum(window.steps for window in result.windows)
        interval = result.rate.high - result.rate.low
        sure = 0 < interval <= 2.000001 * Limits.tolerance * result.rate.value
        used.append(lengths[:steps].sum() / lengths.sum() if sure else 1)
        if sure and steps < len(lengths):
            right.append(abs(result.rate.value * lengths[len(lengths) // 4 :].mean() - 1) <= 0.01)
    print(
        f"{title}: {len(right) / len(traces):.1%} of {len(traces)} stop early (goal 80%), the "
        f"median uses {statistics.median(used):.1%} of its time (70%), and "
        f"{statistics.fmean(right):.1%} of early answers are within 1% (95%)."
    )


def main() -> int:
    samples = Path(os.environ.get("TRAINRATE_SAMPLES", "."))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--traces", type=Path, default=samples / "peer-results/gpu-traces.jsonl")
    arguments = parser.parse_args()
    if not arguments.traces.is_file():
        parser.error(f"{arguments.traces} is missing. Set TRAINRATE_SAMPLES, or give --traces.")
    lines = map(json.loads, arguments.traces.read_text().splitlines())
    traces = [line for line in lines if line["sample"] == "step"]
    shapes = [1 / np.array(trace["rates"]) for trace in traces]
    as_windows = [shape * STEP_SECONDS / np.median(shape) for shape in shapes]
    show_traces("Each step a window", as_windows, step_a_window=True)
    # The traces give no step's length. Their process's time, set-up included, bounds it.
    timed = [s * t["process_seconds"] / s.sum() for s, t in zip(shapes, traces, strict=True)]
    show_traces("At their own pace", timed, step_a_window=False)
    return int(not show_coverage(arguments.trials))


if __name__ == "__main__":
    sys.exit(main())
