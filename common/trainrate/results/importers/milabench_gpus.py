"""The GPUs of a milabench job, with their memory, power and temperature while it trained."""

import statistics
from typing import Any

from trainrate.results.importers.imported import IDLE, MEBIBYTE, is_positive
from trainrate.results.importers.milabench_events import Job
from trainrate.v1.result_pb2 import Result

# Training lasts from the first reading to the last with this fraction of the highest utilization.
_ACTIVE = 0.5
# If the highest is below this, no reading caught the training.
_LEAST_PEAK = 0.2

_Reading = dict[str, Any]


def add_devices(result: Result, job: Job) -> None:
    own = job.config.get("device")
    indices = map(str, [own] if own is not None else job.config.get("devices", []))
    described = {str(gpu.get("device", key)): (key, gpu) for key, gpu in job.gpus.items()}
    arch = (job.events.get("meta", {}).get("accelerators") or {}).get("arch")
    for index in indices:
        key, gpu = described.get(index, ("", {}))
        readings = [data[index] for data in job.gpu_data if index in data]
        device = result.devices.add(
            name=f"{arch if arch in ('xpu', 'hpu') else 'cuda'}:{index}",
            model=gpu.get("product") or "",
            uuid=key if key.startswith(("GPU-", "MIG-")) else "",
            memory_bytes=(gpu.get("memory", {}).get("total") or _memory(readings)[1]) * MEBIBYTE,
        )
        # Some benchmarks write their readings only after all their rates.
        timed = job.gpu_data[: job.readings_before_last_rate] or job.gpu_data
        if training := _while_training([data[index] for data in timed if index in data]):
            _add_readings(result, device.uuid, training)


def add_energy(result: Result) -> None:
    """Only where every GPU has a figure, since a part would pass for the whole."""
    watts = [device.power_watts for device in result.telemetry.devices if device.power_watts]
    if watts and len(watts) == len(result.devices):
        result.efficiency.joules_per_item = sum(watts) / result.rate.value


def _while_training(readings: list[_Reading]) -> list[_Reading]:
    """The files do not say when the timed part began and ended, so utilization has to."""
    busy = [each for each in readings if is_positive(each.get("load")) and each["load"] >= IDLE]
    peak = max((each["load"] for each in busy), default=0)
    active = [number for number, each in enumerate(busy) if each["load"] >= _ACTIVE * peak]
    return busy[active[0] : active[-1] + 1] if peak >= _LEAST_PEAK else []


def _memory(readings: list[_Reading]) -> tuple[float, float]:
    """The most that was used, and the total, in MiB."""
    known = (each["memory"] for each in readings if all(each.get("memory") or [0]))
    used, total = max(known, default=(0, 0))
    return used, total


def _add_readings(result: Result, uuid: str, readings: list[_Reading]) -> None:
    if is_positive(used := _memory(readings)[0]):
        result.peak_memory.device_bytes = max(result.peak_memory.device_bytes, used * MEBIBYTE)
    telemetry = result.telemetry.devices.add(uuid=uuid, samples=len(readings))
    loads, power, temperatures = (
        [each[key] for each in readings if is_positive(each.get(key))]
        for key in ("load", "power", "temperature")
    )
    telemetry.utilization_ratio = statistics.fmean(loads)
    if power:
        telemetry.power_watts = statistics.fmean(power)
    if temperatures:
        telemetry.temperature_celsius = max(temperatures)
