"""What a training process knows of itself. It neither imports torch nor starts a device."""

from __future__ import annotations

import os
import platform
import resource
import socket
import sys
from collections.abc import Sequence
from typing import Any

from .channel import Hello


def introduce(torch: Any, devices: Sequence[Any]) -> Hello:
    """`torch` is None in a process that has not imported it."""
    software = {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "prefix": sys.prefix,
        "environment": dict(os.environ),
    }
    identities = [identify(torch, device) for device in devices] or [{"name": "cpu"}]
    if hasattr(os, "sched_getaffinity"):
        identities = [{**each, "cores": sorted(os.sched_getaffinity(0))} for each in identities]
    hello = Hello(os.getpid(), socket.gethostname(), 0, 1, identities, software)
    if torch is None:
        return hello
    software["torch"], software["threads"] = str(torch.__version__), torch.get_num_threads()
    software["cuda"], software["rocm"] = torch.version.cuda or "", torch.version.hip or ""
    if is_distributed(torch):
        dist = torch.distributed
        hello.rank, hello.world_size = dist.get_rank(), dist.get_world_size()
        hello.backend = str(dist.get_backend())
    elif "TORCHELASTIC_RUN_ID" in os.environ:  # ranks of torchrun that exchange nothing
        hello.rank, hello.world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return hello


def is_distributed(torch: Any) -> bool:
    return bool(torch and torch.distributed.is_available() and torch.distributed.is_initialized())


def identify(torch: Any, device: Any) -> dict[str, Any]:
    """An accelerator's fields of `Device`."""
    if device.type not in ("cuda", "xpu"):
        return {"name": device.type}
    properties = getattr(torch, device.type).get_device_properties(device)
    found = {"name": str(device), "model": properties.name, "memory_bytes": properties.total_memory}
    if uuid := str(getattr(properties, "uuid", "")):
        found["uuid"] = f"GPU-{uuid}" if torch.version.cuda else uuid
    if hasattr(properties, "pci_bus_id"):
        found["pci_address"] = (
            f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:"
            f"{properties.pci_device_id:02x}.0"
        )
    return found


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def peak_memory(torch: Any, devices: Sequence[Any]) -> dict[str, float]:
    """A script's torch may be too old for `torch.accelerator`."""
    peak: dict[str, float] = {"host_bytes": peak_resident_bytes()}
    counted = [device for device in devices if device.type in ("cuda", "xpu")]
    if counted:
        peak["device_bytes"] = max(getattr(torch, d.type).max_memory_allocated(d) for d in counted)
    return peak
