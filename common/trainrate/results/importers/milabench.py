"""Turns milabench's jobs into results."""

import math
import statistics
from pathlib import PurePosixPath
from typing import Any

from trainrate.results.grouping import grouped
from trainrate.results.importers.imported import (
    failure_in,
    is_positive,
    parameters,
    succeed,
)
from trainrate.results.importers.milabench_events import Job, parse_events
from trainrate.results.importers.milabench_gpus import add_devices, add_energy
from trainrate.results.masking import mask
from trainrate.results.place import Place, set_place
from trainrate.results.run_json import check_objects
from trainrate.results.runs import fail
from trainrate.results.source import Recorded, Source
from trainrate.v1.result_pb2 import Failure, Result

ORIGIN = "milabench"
_UNITS = {"tflops": ("FLOP", 1e12), "tok/s": ("tokens", 1.0)}
_TRIMMED_FROM = 5
# How milabench skips a benchmark that needs more nodes, say.
_INAPPLICABLE = "capability is not satisfied"


def add_events(text: str, name: PurePosixPath, source: Source) -> None:
    check_objects(text, name)
    file = parse_events(text)
    if broken := file.broken_lines:
        more = f" and {len(broken) - 1} more" if broken[1:] else ""
        source.notes.append(f"{name}, line {broken[0]}{more}: cut off or damaged, and left out.")
    if not file.jobs:
        source.notes.append(f"{name} holds no job. {mask(' '.join(file.messages[:1]))}".strip())
        if not any(_INAPPLICABLE in message for message in file.messages):
            source.missing.append(name.name.removesuffix(".data"))
    elif all(job.is_setup for job in file.jobs):
        source.notes.append(f"{name} is a setup log, and was left out.")
    for job in file.jobs:
        if not job.is_setup:
            result = _result(job, name.parent.name or source.label)
            source.add_imported(result, _recorded(job))
            source.installed_gpus[result.node] = len(job.gpus)


def add_absent_jobs(source: Source) -> None:
    """Count a GPU's job as lost where its file is gone, though the GPU ran other benchmarks."""
    numbered = enumerate(source.run.results)
    jobs = [
        (source.runs[n], r) for n, r in numbered if r.origin == ORIGIN and r.placement == "each"
    ]
    for (run, _), own in grouped(jobs, lambda job: (job[0], job[1].node)).items():
        devices = {Place.of(result): result.devices for _, result in own}
        for name, peers in grouped((result for _, result in own), lambda r: r.name).items():
            for place in sorted(devices.keys() - map(Place.of, peers)):
                lost = Result(workload=name, name=name, origin=ORIGIN, devices=devices[place])
                lost.kind, lost.placement, lost.weight = peers[0].kind, "each", peers[0].weight
                set_place(lost, place)
                fail(
                    lost,
                    Failure(cause="lost", message="The other GPUs left a file; this one none."),
                )
                source.runs[len(source.run.results)] = run
                source.add_imported(lost, Recorded(jobs=0))


def _recorded(job: Job) -> Recorded:
    rates = sorted(filter(math.isfinite, job.rates))
    kept = rates[1:-1] if len(rates) >= _TRIMMED_FROM else rates
    mean = statistics.fmean(kept) if kept else 0.0
    return Recorded(failures=int(not job.passed), samples=int(mean > 0), mean=mean, nodes=job.nodes)


def _result(job: Job, folder: str) -> Result:
    config, meta = job.config, job.events.get("meta", {})
    unit, factor = _UNITS.get(job.units.lower(), (job.units.removesuffix("/s"), 1.0))
    result = Result(
        workload=config["name"],
        name=config["name"],
        kind="compute_probe" if job.units.lower() == "tflops" else "training",
        origin=ORIGIN,
        unit=unit if job.rates else "",
        placement="together" if config.get("device") is None else "each",
        weight=float(config.get("weight") or 0) if config.get("enabled", True) else 0,
    )
    result.params.update(parameters(_arguments(job.events.get("start", {}).get("command", []))))
    for event, stamp in (("start", result.started), ("end", result.finished)):
        if is_positive(time := job.events.get(event, {}).get("time")):
            stamp.FromMilliseconds(round(time * 1000))
    _add_software(result, meta)
    add_devices(result, job)
    names = [device.name for device in result.devices] or ["cpu"]
    set_place(result, Place.on(meta.get("os", {}).get("nodename") or folder, *names))
    _add_windows(result, job, factor)
    if job.passed and result.windows:
        succeed(result)
        if job.nodes == 1:
            add_energy(result)
        if job.diverged:
            result.warnings.append("Its loss became NaN, which milabench allows in a stopped job.")
    else:
        fail(result, failure_in([*job.output, *job.errors], _ending(job)))
    return result


def _arguments(command: list[str]) -> list[str]:
    """What follows the script. Launchers come before it, with ports and counts of their own."""
    scripts = [n for n, word in enumerate(command) if str(word).endswith(".py")]
    modules = [n + 1 for n, word in enumerate(command) if word == "-m"]
    return command[max(scripts or modules or [0]) + 1 :]


def _ending(job: Job) -> Failure:
    if job.passed:
        return Failure(cause="timeout", message="It was stopped before it gave a rate.")
    if "end" not in job.events:
        return Failure(cause="lost", message="Its file stops before the job's end.")
    if job.diverged:
        return Failure(cause="diverged", message="Its loss became NaN.")
    code = job.events["end"].get("return_code")
    if "ran for longer than" in str(job.events.get("message")):
        return Failure(cause="timeout", message="It ran for longer than its max_duration.")
    message = f"It ended with status {code}." if code else "It ended without giving a rate."
    return Failure(cause="crashed", message=message)


def _add_windows(result: Result, job: Job, factor: float) -> None:
    """The files hold rates without durations, so each window is made about a second long."""
    rates = [rate * factor for rate in job.rates if is_positive(rate)]
    if not rates:
        return
    median = statistics.median(rates)
    by_step = "meta" in job.events  # before 2024, a sample was a second
    losses = [loss for loss in job.losses if math.isfinite(loss)]
    for number, rate in enumerate(rates):
        items = median if by_step else rate
        window = result.windows.add(items=items, seconds=items / rate, steps=1)
        window.warmup = number == 0 and len(rates) > 1
        if losses:
            window.metrics["loss"] = losses[number * len(losses) // len(rates)]
    if losses:
        result.metrics["loss"] = losses[-1]


def _add_software(result: Result, meta: dict[str, Any]) -> None:
    torch, system = meta.get("pytorch") or {}, meta.get("os") or {}
    driver = ((meta.get("accelerators") or {}).get("system") or {}).get("DRIVER_VERSION")
    software = result.software
    software.torch = str(torch.get("torch") or "")
    software.cuda = str((torch.get("build_settings") or {}).get("CUDA_VERSION") or "")
    software.driver = str(driver or "")
    software.platform = f"{system.get('sysname', '')} {system.get('release', '')}".strip()
    if tag := (meta.get("milabench") or {}).get("tag"):
        software.environment["milabench"] = str(tag)
