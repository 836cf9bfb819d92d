"""Reads the results of Mila's 2020 suite: a file for each job, or a summary of many."""

import itertools
import math
import re
import statistics
from pathlib import PurePosixPath
from typing import Any

from trainrate.results.grouping import grouped
from trainrate.results.importers.figures import LARGEST
from trainrate.results.importers.imported import (
    IDLE,
    MEBIBYTE,
    failure_in,
    is_positive,
    parameters,
    succeed,
)
from trainrate.results.old_names import OLD_ITEMS, OLD_NAMES
from trainrate.results.place import Place, set_place
from trainrate.results.runs import fail
from trainrate.results.source import Recorded, Source
from trainrate.timing.student import student_95
from trainrate.v1.result_pb2 import Failure, Result, State

ORIGIN = "milarun"
# The samples that the suite's own summary averages.
_COUNTED = slice(-20, -2)
_HELD_OUT_WAVES = 3
# As in its weights/standard.json; the other tests weigh 8.
_WEIGHTS = {"toy_reg": 4, "toy_lstm": 4, "cart": 4, "scaling": 2}
_UNITS = {
    **dict.fromkeys(("toy_reg", "recom"), "samples"),
    **dict.fromkeys(("cart", "minigrid"), "env steps"),
    "toy_lstm": "sequences",
    "translator": "sentences",  # their tokens were not recorded
}
_OLD_FLAGS = {"rollout_steps": "num_steps"}


def is_job(document: dict[str, Any]) -> bool:
    return {"name", "success", "timings"} <= document.keys()


def is_summary(document: dict[str, Any]) -> bool:
    return bool(document) and all(
        isinstance(test, dict) and {"n", "failures", "train"} <= test.keys()
        for test in document.values()
    )


def without_suite(name: str) -> str:
    """`standard.scaling.4` is `scaling.4`."""
    return re.sub(r"^[^.]+\.(?!\d+$)", "", name)


def add_job(job: dict[str, Any], source: Source) -> None:
    if job.get("sub_job"):  # one rank of `scaling`, whose parent holds the same samples
        return
    ranks = [timing for key, timing in job["timings"].items() if key.startswith("train")]
    visible = str((job.get("environ") or {}).get("CUDA_VISIBLE_DEVICES") or "0").split(",")
    result = _new_result(job["name"], job.get("hostname") or source.label, visible, job.get("gpu"))
    result.params.update(parameters(_arguments(job)))
    monitor = job.get("gpu_monitor") or {}
    _add_monitor(result, monitor, visible)
    source.installed_gpus[result.node] = len(monitor)
    metrics = {k: v for k, v in (job.get("metrics") or {}).items() if isinstance(v, int | float)}
    result.metrics.update({name: value for name, value in metrics.items() if math.isfinite(value)})
    factor = _conversion(result)
    samples = list(zip(*(rank.get("rates", []) for rank in ranks), strict=False))
    counted = range(len(samples))[_COUNTED] or range(len(samples))
    for number, rates in enumerate(samples):
        seconds = ranks[0].get("sample_duration") or 1
        items = sum(rates) * seconds * factor
        result.windows.add(items=items, seconds=seconds, warmup=number not in counted)
    means = [
        statistics.fmean(rank["rates"][_COUNTED] or rank["rates"]) for rank in ranks if samples
    ]
    if not job["success"]:
        failure = failure_in([str(job.get("error") or "")], _crash("It failed with no message."))
    elif any(map(math.isnan, metrics.values())):
        failure = Failure(cause="diverged", message="One of its metrics became NaN.")
    elif not means or not all(map(is_positive, means)):
        failure = _crash("It ended without giving a rate.")
    else:
        succeed(result)
        mean, std = statistics.fmean(means), statistics.pstdev(means)
        source.add_imported(result, Recorded(samples=len(means), mean=mean, std=std, per_rank=True))
        return
    fail(result, failure)
    source.add_imported(result, Recorded(failures=1))


def add_summary(summary: dict[str, Any], name: PurePosixPath, source: Source) -> None:
    """A result for each test and GPU, which stands for all of its runs."""
    # A summary names neither machine nor GPU, and two summaries must not count as one model.
    node, model = name.stem, f"unknown GPU of {name.stem}"
    source.summary_nodes.add(node)
    for test, figures in summary.items():
        count = int(match[1]) if (match := re.search(r"\.(\d{1,3})$", test)) else 1
        by_gpu, train = figures.get("pergpu") or {}, figures["train"] or {}
        parts = [([index], by_gpu[index]) for index in sorted(by_gpu, key=int)]
        if not parts or sum(part["n"] for _, part in parts) != train.get("n"):
            parts = [([str(index) for index in range(count)], train)]
        failures = int(figures["failures"])
        for indices, part in parts:
            jobs = int(part["n"] if len(parts) > 1 else figures["n"] - figures["failures"])
            if not is_positive(part.get("mean")):
                failures += jobs
                continue
            result = _new_result(test, node, indices, model)
            result.state = State.STATE_SUCCEEDED
            result.rate.value = part["mean"] * len(indices) * _conversion(result)
            if is_positive(figures.get("peak_memory")):
                result.peak_memory.device_bytes = figures["peak_memory"] * MEBIBYTE
            if not 0 <= part["std"] < LARGEST:
                raise ValueError(f"{test} has a std of {part['std']}")
            _add_repeats(source, result, jobs, part["std"] / part["mean"])
            samples, mean, std = int(part["n"]), part["mean"], part["std"]
            record = Recorded(jobs=jobs, samples=samples, mean=mean, std=std, per_rank=True)
            source.add_imported(result, record)
        if failures:
            result = _new_result(test, node, ["?"] * count, model)
            fail(result, _crash(f"{failures} of its jobs failed. A summary does not say why."))
            source.add_imported(result, Recorded(jobs=failures, failures=failures))


def add_scaling_efficiency(source: Source) -> None:
    rated = (r for r in source.run.results if r.origin == ORIGIN and r.rate.value)
    steps = (result for result in rated if result.placement == "progression")
    for results in grouped(steps, lambda result: (result.node, result.name)).values():
        if alone := [result.rate.value for result in results if len(result.devices) == 1]:
            for result in results:
                ideal = statistics.fmean(alone) * len(result.devices)
                result.quality["scaling_efficiency"] = result.rate.value / ideal


def _crash(message: str) -> Failure:
    return Failure(cause="crashed", message=message)


def _new_result(test: str, node: str, indices: list[str], model: str | None) -> Result:
    name = re.sub(r"\.\d+$", "", without_suite(test))
    known = OLD_NAMES.get(name)
    unit = OLD_ITEMS[name][2] if name in OLD_ITEMS else _UNITS.get(name, "images")
    several = "together" if indices[1:] else "each"
    result = Result(
        workload=known.workload if known else name,
        name=name,
        kind="training",
        unit=unit if known else "items",
        placement="progression" if name == "scaling" else several,
        weight=_WEIGHTS.get(name, 8),
        origin=ORIGIN,
    )
    set_place(result, Place.on(node, *(f"cuda:{index}" for index in indices)))
    for device in result.place.devices:
        result.devices.add(node=node, name=device.name, model=model or "")
    return result


def _arguments(job: dict[str, Any]) -> list[object]:
    if argv := (job.get("call") or {}).get("argv"):
        return list(argv)
    arguments = (job.get("job") or {}).get("arguments") or {}
    pairs = ([flag] if value is True else [flag, value] for flag, value in arguments.items())
    return list(itertools.chain.from_iterable(pairs))


def _conversion(result: Result) -> float:
    """How many of today's items one 2020 item was."""

    def setting(flag: str, default: float) -> float:
        value = result.params.fields.get(flag)
        return value.number_value if value and value.number_value > 0 else default

    if result.name in OLD_ITEMS:
        parameter, default, _ = OLD_ITEMS[result.name]
        return setting(_OLD_FLAGS.get(parameter, parameter), default)
    if result.name == "toy_lstm":
        return 1 - _HELD_OUT_WAVES / setting("samples", 100)
    return 1.0


def _add_repeats(source: Source, result: Result, count: int, relative_std: float) -> None:
    if count < 2:
        return
    # The summary has the population standard deviation, hence n - 1.
    margin = student_95(count - 1) * relative_std / math.sqrt(count - 1)
    rate = result.rate
    rate.low, rate.high = rate.value * math.exp(-margin), rate.value * math.exp(margin)
    source.run.repeats.add(
        name=result.name, node=result.node, device=result.device, count=count, rate=rate
    )


def _add_monitor(result: Result, monitor: dict[str, Any], indices: list[str]) -> None:
    """The monitor watched every GPU of the machine, and wrote -1 where it read nothing.

    Its means include the set-up, so only its peaks are taken, and only of a GPU that worked.
    """
    for gpu in (monitor[index] for index in indices if index in monitor):
        memory, load, temperature = (gpu.get(k) or {} for k in ("memory", "load", "temperature"))
        if 0 <= load.get("max", 1) < IDLE:
            continue
        if is_positive(memory.get("max")):
            peak = max(result.peak_memory.device_bytes, memory["max"] * MEBIBYTE)
            result.peak_memory.device_bytes = peak
        if is_positive(temperature.get("max")):
            result.telemetry.devices.add(temperature_celsius=temperature["max"])
