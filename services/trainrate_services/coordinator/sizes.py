"""Fits a suite's entry to the devices of one job: its size, or why it is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from trainrate.errors import unknown_name
from trainrate.hardware.devices import only_cpus
from trainrate.hardware.precisions import GPU_PRECISIONS, has_precision
from trainrate.results.runs import struct_values
from trainrate.v1.request_pb2 import SuiteEntry
from trainrate.v1.result_pb2 import Device

_UNKNOWN = "neither a Gres type nor a product label names a known model of GPU"


@dataclass(frozen=True)
class Fit:
    #: Changes to the preset, below the entry's own `params`.
    params: dict[str, Any] = field(default_factory=dict)
    #: Why the entry cannot run there, if so.
    lack: str = ""
    #: Why it has its smallest size, if that is for want of knowledge.
    doubt: str = ""


def fit(entry: SuiteEntry, devices: Sequence[Device], world_size: int) -> Fit:
    if lack := _lack(entry, devices, world_size):
        return Fit(lack=lack)
    on_cpu = only_cpus([device.name for device in devices])
    if entry.preset == "tiny" or (on_cpu and not entry.preset):
        return Fit(struct_values(entry.tiny_params))
    params = {} if entry.preset else struct_values(entry.gpu_params)
    if not entry.sizes:
        return Fit(params)
    if on_cpu:
        return Fit(lack=f"its sizes are for accelerators, and the preset is {entry.preset}")
    sizes = [size for size in entry.sizes if size.min_devices <= world_size]
    if not sizes:
        return Fit(lack=_too_few(min(size.min_devices for size in entry.sizes), world_size))
    if not (memory := min(device.memory_bytes for device in devices) / 2**30):
        return Fit(params | struct_values(sizes[-1].params), doubt=_UNKNOWN)
    for size in sizes:
        if size.min_memory_gib <= memory:
            return Fit(params | struct_values(size.params))
    least = min(size.min_memory_gib for size in sizes)
    return Fit(lack=f"it needs {least} GiB on each device, and has {memory:.1f}")


def _lack(entry: SuiteEntry, devices: Sequence[Device], world_size: int) -> str:
    if world_size < entry.min_devices:
        return _too_few(entry.min_devices, world_size)
    if world_size % (entry.device_multiple or 1):
        return f"it needs a multiple of {entry.device_multiple} devices, and has {world_size}"
    if not (precision := entry.needs_precision):
        return ""
    if precision not in GPU_PRECISIONS:
        raise unknown_name("needs_precision", precision, GPU_PRECISIONS)
    for device in devices:
        has = has_precision(device, precision)
        if has is False:
            return f"it needs {precision}, which {device.model or 'the CPU'} does not have"
        if has is None and precision == "fp8":  # nearly every GPU in use has bf16
            return f"it needs fp8, and {_UNKNOWN}"
    return ""


def _too_few(needed: int, world_size: int) -> str:
    return f"it needs {needed} devices that work together, and has {world_size}"
