"""Results made from the real GPU traces, and fleets whose noise is resampled from them."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import linear_regression
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainrate.results.grouping import grouped
from trainrate.results.upgrade import upgrade_result
from trainrate.timing.estimate import Estimate
from trainrate.v1.result_pb2 import Rate, Result, State, Window

Numbers = NDArray[np.float64]
_TOLERANCE = 0.01
_MATRIX_PRODUCTS = ("fp32", "tf32", "fp16", "bf16")
_BLOCK, _RESAMPLES = 8, 40
# As once on four healthy A100s of a node: 13 to 15% low on one workload.
_ODD_NODES, _ODD_LOSS = 1 / 8, (0.13, 0.15)


def peer_results() -> Path:
    folder = Path(os.environ.get("TRAINRATE_SAMPLES", "."), "peer-results")
    if not folder.is_dir():
        sys.exit(f"{folder} is missing. Set TRAINRATE_SAMPLES to the folder of real samples.")
    return folder


def read_traces(gpu: str) -> list[dict[str, Any]]:
    """Of single GPUs only: the others do not say how many took part."""
    traces = map(json.loads, (peer_results() / "gpu-traces.jsonl").read_text().splitlines())
    return [
        trace
        for trace in traces
        if gpu in trace["gpu"] and len(trace["rates"]) > 1
        if trace["device"] is not None or trace["workload"].endswith("-single")
    ]


def new_result(name: str, node: str, index: int) -> Result:
    result = Result(workload=name, name=name, node=node, device=f"cuda:{index}", weight=1)
    if name in _MATRIX_PRODUCTS:
        result.workload = "matmul"
    result.state, result.placement = State.STATE_SUCCEEDED, "each"
    result.devices.add(name=result.device, model="GPU", uuid=f"GPU-{node}-{index}")
    return upgrade_result(result)


def measure(rates: Iterable[float]) -> Result:
    """The windows and the rate that trainrate would have made of these steps."""
    result = Result(windows=[Window(items=1, seconds=1 / rate, steps=1) for rate in rates])
    found = Estimate(result.windows[1:], _TOLERANCE)
    for window in result.windows[: 1 + found.cut]:
        window.warmup = True
    result.rate.CopyFrom(found.rate())
    return result


def trace_result(trace: dict[str, Any]) -> Result:
    result = new_result(trace["workload"], "node", trace["device"] or 0)
    result.MergeFrom(measure(trace["rates"]))
    result.params["batch_size"] = trace.get("batch_size", 0)
    return result


def scale(rate: Rate, factor: float) -> None:
    rate.value *= factor
    if rate.HasField("low"):
        rate.low, rate.high = rate.low * factor, rate.high * factor


def _split(groups: dict[str, list[tuple[str, float]]]) -> tuple[Numbers, Numbers, dict[str, float]]:
    """Takes each workload's log rates by owner.

    Returns the owners' effects, what is left beside them, and how much each workload feels them.
    """
    gaps: dict[str, dict[str, float]] = defaultdict(dict)
    for name, group in groups.items():
        mean, count = np.mean([log for _, log in group]), len(group)
        for owner, log in group if count >= 4 else ():
            # Gaps from their own mean are smaller than those from the true one.
            gaps[owner][name] = float((log - mean) * np.sqrt(count / (count - 1)))
    effects = {owner: np.median(list(own.values())) for owner, own in gaps.items()}
    rest = [gap - effects[owner] for owner, own in gaps.items() for gap in own.values()]
    pairs = {name: [(effects[o], g[name]) for o, g in gaps.items() if name in g] for name in groups}
    slopes = {
        name: linear_regression(*zip(*own, strict=True)).slope for name, own in pairs.items() if own
    }
    return np.array(list(effects.values())), np.array(rest), slopes


def _logs(traces: list[dict[str, Any]], owner: str) -> dict[str, list[tuple[str, float]]]:
    groups = grouped(traces, lambda trace: (trace["workload"], trace.get("batch_size")))
    return {
        name: [(str(t[owner]), np.log(measure(t["rates"]).rate.value)) for t in same]
        for (name, _), same in sorted(groups.items(), key=lambda group: len(group[1]))
    }


class Noise:
    """Every reading is its chip's rate, times four kinds of real noise.

    - The run's: how an A100 run differed from those of other days, over all its workloads.
    - The job's: how one workload of such a run differed beyond that.
    - The device's: how an L40S differed on one workload from the others of its node.
    - The steps': blocks of an L40S trace of the workload, drawn again.

    Runs are few, so their figures take a random sign and are smoothed with a normal kernel. That
    gives them tails, and makes them a little wider than they are.
    """

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator
        self._runs, self._jobs, slopes = _split(_logs(read_traces("A100"), "run"))
        traces = read_traces("L40S")
        _, self._cells, _ = _split(_logs(traces, "device"))
        by_name = grouped(traces, lambda trace: trace["workload"])
        self._steps = {name: list(self._resample(same)) for name, same in by_name.items()}
        #: How much of a chip's lead each workload shows. A power-capped matmul shows all of it.
        usual, most = np.median(list(slopes.values())), max(slopes.values())
        self.sensitivity = {name: max(slopes.get(name, usual), 0) / most for name in by_name}

    def _resample(self, traces: list[dict[str, Any]]) -> Iterable[Result]:
        """Results whose true rate is 1."""
        for trace in traces:
            steady = np.array([w.seconds for w in measure(trace["rates"]).windows if not w.warmup])
            for _ in range(_RESAMPLES // len(traces)):
                starts = self.generator.integers(len(steady), size=len(steady) // _BLOCK + 1)
                seconds = steady.take((starts[:, None] + np.arange(_BLOCK)).ravel(), mode="wrap")
                result = measure(steady.mean() / seconds[:64])
                if result.rate.HasField("low"):
                    del result.windows[:]  # to keep a fleet small
                yield result

    def workloads(self, count: int) -> list[str]:
        return list(self.generator.choice(list(self._steps), count, replace=False).tolist())

    def run_effect(self) -> float:
        bandwidth = 1.06 * np.sqrt(np.mean(self._runs**2)) * (2 * len(self._runs)) ** -0.2
        return float(
            self.generator.normal(self.generator.choice([*self._runs, *-self._runs]), bandwidth)
        )

    def job_effect(self) -> float:
        return float(self.generator.choice(self._jobs))

    def job(self, name: str, node: str, logs: Numbers) -> list[Result]:
        """One workload on devices with these true log rates."""
        draw, steps, results = self.generator, self._steps[name], []
        logs = logs + draw.choice(self._jobs, len(logs)) + draw.choice(self._cells, len(logs))
        for index, factor in enumerate(np.exp(logs).tolist()):
            results.append(result := new_result(name, node, index))
            result.MergeFrom(steps[draw.integers(len(steps))])
            scale(result.rate, factor)
        return results

    def repeat(self, name: str, log: float) -> Result:
        """A job with the noise of its steps alone."""
        draw, steps, result = self.generator, self._steps[name], new_result(name, "node", 0)
        result.MergeFrom(steps[draw.integers(len(steps))])
        scale(result.rate, np.exp(log))
        return result


def healthy_node(
    noise: Noise, workloads: Sequence[str], spread: float, *, on_all: bool = False
) -> dict[str, Numbers]:
    """The true log rates of 8 GPUs, whose chips have this standard deviation.

    That is on the workload that feels it most, or `on_all`.
    """
    draw = noise.generator
    chips = draw.normal(0, spread, 8)
    logs = {name: chips * (1 if on_all else noise.sensitivity[name]) for name in workloads}
    if draw.random() < _ODD_NODES:
        odd = draw.choice([name for name in workloads if name not in _MATRIX_PRODUCTS])
        logs[odd][:4] += np.log(1 - draw.uniform(*_ODD_LOSS, 4))
    return logs
