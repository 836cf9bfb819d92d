"""Accelerators of every vendor, through `torch.accelerator`."""

import os
import platform
import sys
from importlib.metadata import version

import psutil
import torch

from trainrate.hardware.cpu import allowed_cores, available_memory, cpu_model
from trainrate.hardware.environment import speed_variables
from trainrate.hardware.nvidia import driver_version
from trainrate.hooks import facts
from trainrate.results.masking import mask_variable
from trainrate.v1.result_pb2 import Device, PeakMemory, Software


def accelerator_names() -> list[str]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return []
    if accelerator.type == "mps":
        return ["mps"]
    return [f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())]


def torch_device(name: str) -> torch.device:
    """`cpu:N` names a set of cores, which torch knows nothing of."""
    return torch.device("cpu" if name.startswith("cpu") else name)


def select(device: torch.device) -> None:
    if device.index is not None:
        torch.accelerator.set_device_index(device.index)


def synchronize(devices: list[torch.device]) -> None:
    for device in devices:
        if device.type != "cpu":
            torch.accelerator.synchronize(device.index)


def reset_peak_memory(devices: list[torch.device]) -> None:
    for device in devices:
        if device.index is not None:
            torch.accelerator.reset_peak_memory_stats(device.index)


def peak_memory(devices: list[torch.device]) -> PeakMemory:
    indices = [device.index for device in devices if device.index is not None]
    return PeakMemory(
        host_bytes=facts.peak_resident_bytes(),
        device_bytes=max(map(torch.accelerator.max_memory_allocated, indices), default=None),
    )


def spare_memory(device: torch.device) -> int:
    """Bytes to spare beside the peak so far, with a margin for fragmentation and other jobs."""
    if device.index is None:
        return available_memory() // 8
    memory, index = torch.accelerator, device.index
    free, _ = memory.get_memory_info(index)
    return max(0, free + memory.memory_reserved(index) - memory.max_memory_allocated(index)) // 2


def identify(name: str) -> Device:
    device = torch_device(name)
    identity = Device(name=name, cores=allowed_cores())
    if device.type in ("cpu", "mps"):
        identity.model = cpu_model()
        identity.memory_bytes = psutil.virtual_memory().total
        return identity
    identity.MergeFrom(Device(**facts.identify(torch, device)))
    properties = torch.get_device_module(device).get_device_properties(device)
    if torch.version.hip:
        identity.architecture = properties.gcnArchName.partition(":")[0]
    elif device.type == "cuda":
        identity.architecture = f"sm_{properties.major}{properties.minor}"
    return identity


def software() -> Software:
    return Software(
        trainrate=version("trainrate"),
        driver=driver_version(),
        cuda=torch.version.cuda or "",
        rocm=torch.version.hip or "",
        torch=torch.__version__,
        python=platform.python_version(),
        prefix=sys.prefix,
        platform=platform.platform(),
        threads=torch.get_num_threads(),
        environment={
            name: mask_variable(name, value) for name, value in speed_variables(os.environ).items()
        },
    )
