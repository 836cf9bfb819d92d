"""Devices by name: `cuda:N`, `xpu:N`, `mps`, `cpu`, or `cpu:N` for one of several sets of cores."""

import asyncio
import ctypes
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict

from trainrate.errors import JobError, UsageError, unknown_name
from trainrate.hardware.cpu import ROOT, cpu_model
from trainrate.job import inherited_environment
from trainrate.v1.result_pb2 import Device

_KINDS = ("cpu", "cuda", "mps", "xpu")
_PROBE_SECONDS = 180
MOST_DEVICES = 1024
# NVIDIA, Jetson, AMD, Intel, and any GPU under WSL.
_DRIVER_FILES = ("dev/nvidia*", "dev/nvgpu", "dev/kfd", "dev/dri", "dev/dxg")


def kind_of(name: str) -> str:
    return name.partition(":")[0]


def parse_devices(names: Sequence[str]) -> list[str]:
    """Check the spelling of names, each of which may be a comma-separated list."""
    parsed = [part.strip().lower() for name in names for part in name.split(",")]
    if len(parsed) > MOST_DEVICES:
        raise UsageError(f"{len(parsed):,} devices are named. Name {MOST_DEVICES:,} at most.")
    for name in parsed:
        if kind_of(name) in ("gpu", "rocm", "hip"):
            raise UsageError(f"{name!r} is not a device. Write cuda for NVIDIA's and AMD's GPUs.")
        if kind_of(name) not in _KINDS:
            raise unknown_name("kind of device", kind_of(name), _KINDS)
        if not re.fullmatch(r"mps|(cpu|cuda|xpu)(:(0|[1-9][0-9]{0,3}))?", name):
            raise UsageError(f"{name!r} is not a device. Write cuda, cuda:0, mps, cpu or cpu:0.")
    if len({kind_of(name) for name in parsed}) > 1:
        raise UsageError(f"One run takes devices of one kind, not {', '.join(parsed)}.")
    if len(set(parsed)) < len(parsed) or (len(parsed) > 1 and kind_of(parsed[0]) in parsed):
        raise UsageError(f"{', '.join(parsed)} names a device twice. Name each once.")
    return parsed


def only_cpus(names: Sequence[str]) -> bool:
    """Whether these devices can be used without asking what the machine has."""
    return bool(names) and kind_of(names[0]) == "cpu"


def cpu_set_count(names: Sequence[str]) -> int:
    return 1 + max((int(name[4:]) for name in names if name.startswith("cpu:")), default=0)


def choose_devices(names: Sequence[str], present: Sequence[Device], node: str) -> list[Device]:
    """The devices that parsed names stand for; all that are present if there are no names."""
    if only_cpus(names):
        return [Device(name=name) for name in names]
    if not names:
        return list(present)
    kind = kind_of(names[0])
    of_kind = {device.name: device for device in present if kind_of(device.name) == kind}
    if not of_kind:
        raise UsageError(
            f"{node} has no {kind} device that torch can use. Check the driver and what is "
            "visible to this process, or ask for the device cpu."
        )
    if list(names) == [kind]:
        return list(of_kind.values())
    if not set(names) <= set(of_kind):
        raise UsageError(
            f"Asked for {len(names)} ({', '.join(names)}), "
            f"but {node} has {len(of_kind)} ({', '.join(of_kind)})."
        )
    return [of_kind[name] for name in names]


class DeviceProbe:
    """Asks torch once, in a child process, so that only torch reads `CUDA_VISIBLE_DEVICES`."""

    def __init__(self, known: Sequence[Device] = ()) -> None:
        self._devices = list(known)
        self._lock = asyncio.Lock()

    def to_json(self) -> str:
        """What it knows so far, for another process on the same machine."""
        return devices_to_json(self._devices)

    @classmethod
    def from_json(cls, text: str) -> "DeviceProbe":
        return cls(_devices_from_json(text))

    async def devices(self) -> list[Device]:
        """The accelerators, or else the CPU."""
        async with self._lock:
            if not self._devices:
                accelerators = []
                if may_have_accelerator():
                    accelerators = _devices_from_json(await ask_torch("trainrate.training.devices"))
                self._devices = accelerators or [Device(name="cpu", model=cpu_model())]
        return self._devices


def may_have_accelerator(root: Path = ROOT) -> bool:
    """False only where no driver is present, which saves the seconds of importing torch."""
    if sys.platform != "linux" or any(any(root.glob(name)) for name in _DRIVER_FILES):
        return True
    try:  # NVIDIA's device files may appear only at first use
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


async def ask_torch(module: str) -> str:
    """The last line that a module prints, run in a process of its own."""
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-P", "-m", module)
    process = await asyncio.create_subprocess_exec(
        *command, stdout=pipe, stderr=pipe, env=inherited_environment()
    )
    try:
        output, log = await asyncio.wait_for(process.communicate(), _PROBE_SECONDS)
    except TimeoutError:
        raise JobError("torch hangs while it lists the devices. Check the driver.") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise JobError(f"torch cannot list the devices: {log.decode(errors='replace')[-600:]}")
    return output.decode().splitlines()[-1]


def devices_to_json(devices: Sequence[Device]) -> str:
    return json.dumps([MessageToDict(device) for device in devices])


def _devices_from_json(text: str) -> list[Device]:
    return [ParseDict(device, Device()) for device in json.loads(text)]
