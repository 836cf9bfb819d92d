"""Devices by name: `cuda:N`, `xpu:N`, `mps`, `cpu`, or `cpu:N` for one of several sets of cores."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict

from trainrate.errors import JobError, UsageError, unknown_name
from trainrate.hardware.cpu import ROOT, allowed_cores, cpu_model
from trainrate.hardware.gpu_checks import usable_accelerators
from trainrate.v1.result_pb2 import Device

_KINDS = ("cpu", "cuda", "mps", "xpu")
# Long enough to plan a suite, and short enough that a repaired driver needs no restart.
_REFUSAL_SECONDS = 60
MOST_DEVICES = 1024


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
    """Asks torch once, in a child process, and refuses a machine whose GPUs torch cannot use."""

    def __init__(self, known: Sequence[Device] = (), root: Path = ROOT) -> None:
        self._devices = list(known)
        self._root = root
        self._lock = asyncio.Lock()
        self._refusal: JobError | None = None
        self._refused_at = 0.0

    def to_json(self) -> str:
        """What it knows so far, for another process on the same machine."""
        return json.dumps([MessageToDict(device) for device in self._devices])

    @classmethod
    def from_json(cls, text: str) -> "DeviceProbe":
        return cls([ParseDict(device, Device()) for device in json.loads(text)])

    async def devices(self) -> list[Device]:
        """The accelerators, or the CPU on a machine that has none."""
        async with self._lock:
            if self._refusal and time.monotonic() - self._refused_at < _REFUSAL_SECONDS:
                raise self._refusal
            try:
                self._devices = self._devices or await self._find()
            except JobError as error:
                self._refusal, self._refused_at = error, time.monotonic()
                raise
        return self._devices

    async def _find(self) -> list[Device]:
        found = [
            Device(
                name=tried.name,
                model=tried.model,
                uuid=tried.uuid,
                pci_address=tried.pci_address,
                memory_bytes=tried.memory_bytes,
                architecture=tried.architecture or None,
                cores=allowed_cores(),
            )
            for tried in await usable_accelerators(self._root)
        ]
        return found or [Device(name="cpu", model=cpu_model())]
