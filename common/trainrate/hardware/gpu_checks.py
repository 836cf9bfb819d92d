"""The doctor's checks of the GPUs: the driver, this build of torch, and other users."""

import asyncio
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import pynvml

from trainrate.errors import JobError
from trainrate.hardware.checks import Check
from trainrate.hardware.cpu import ROOT, read_text
from trainrate.hardware.devices import ask_torch
from trainrate.hardware.nvidia import Driver, ask_nvml, processes_on, read_driver

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_OTHER_BUILD = "pytorch.org/get-started lists the builds."


@dataclass
class TriedDevice:
    name: str
    model: str = ""
    uuid: str = ""
    architecture: str = ""
    error: str = ""


@dataclass
class TorchTrial:
    version: str
    cuda: str = ""
    rocm: str = ""
    devices: list[TriedDevice] = field(default_factory=list)
    #: Why a CUDA build found no device.
    error: str = ""


def check_gpus(root: Path = ROOT) -> list[Check]:
    driver_check, driver = check_driver(root)
    try:
        found = json.loads(asyncio.run(ask_torch("trainrate.training.trial")))
    except JobError as error:
        remedy = "Mend the driver if it failed too; otherwise reinstall torch."
        return [driver_check, Check("torch", "fail", str(error).strip(), remedy)]
    trial = TorchTrial(**found | {"devices": [TriedDevice(**each) for each in found["devices"]]})
    checks = [driver_check, check_torch(trial, driver, root)]
    if driver and trial.devices:
        checks.append(check_gpu_load(trial.devices))
    return checks


def check_driver(root: Path = ROOT) -> tuple[Check, Driver | None]:
    try:
        driver = ask_nvml(read_driver)
    except TimeoutError:
        finding, remedy = "The NVIDIA driver hangs.", "Look for Xid errors in dmesg, and reboot."
    except pynvml.NVMLError as error:
        if error.value not in _NO_DRIVER:
            finding = f"The NVIDIA driver does not work: {error}."
            remedy = "Reboot if it was just upgraded; otherwise see what nvidia-smi says."
        elif _has_nvidia_gpu(root):
            finding = "There is an NVIDIA GPU, but no driver for it."
            remedy = "Install NVIDIA's driver. In a container, start it with --gpus all."
        else:
            return Check("driver", "pass", "There is no NVIDIA GPU, so no driver is needed."), None
    else:
        finding = f"NVIDIA {driver.version}, for CUDA {driver.cuda}. GPUs: {driver.gpus}."
        if driver.gpus:
            return Check("driver", "pass", finding), driver
        remedy = "Give the container a GPU; on a host, look for Xid errors in dmesg."
    return Check("driver", "fail", finding, remedy), None


def check_torch(trial: TorchTrial, driver: Driver | None, root: Path = ROOT) -> Check:
    build = f"torch {trial.version}"
    if broken := [device for device in trial.devices if device.error]:
        first = broken[0]
        names = ", ".join(device.name for device in broken)
        remedy = "Stop whatever else uses it; if nothing does, suspect the device."
        if "kernel image" in first.error or "ARCH_MISMATCH" in first.error:
            remedy = f"Install a torch built for {first.architecture}; {_OTHER_BUILD}"
        finding = f"{build} cannot compute on {names} ({first.model}): {first.error}"
        return Check("torch", "fail", finding, remedy)
    if trial.devices:
        names = ", ".join(f"{device.name} ({device.model})" for device in trial.devices)
        return Check("torch", "pass", f"{build} computes on {names}.")
    if driver:
        return Check("torch", "fail", *_why_no_gpu(trial, driver))
    if (root / "dev/kfd").exists() and not trial.rocm:
        finding = f"There is an AMD GPU, but {build} is not built for ROCm."
        return Check("torch", "warn", finding, f"Install a ROCm build; {_OTHER_BUILD}")
    return Check("torch", "pass", f"{build} finds no accelerator, so the CPU is measured.")


def check_gpu_load(devices: list[TriedDevice]) -> Check:
    try:
        pids = ask_nvml(lambda: {device.name: processes_on(device.uuid) for device in devices})
    except (pynvml.NVMLError, TimeoutError) as error:
        finding = f"NVML does not list the GPUs' processes: {error}."
        return Check("gpu_load", "unknown", finding, "Look for them with nvidia-smi on the host.")
    if used := [
        f"{name} (process {', '.join(map(str, ids))})" for name, ids in pids.items() if ids
    ]:
        remedy = "Stop them, or choose free GPUs with --device. The process ids are the host's."
        return Check("gpu_load", "fail", f"Other processes use {', '.join(used)}.", remedy)
    return Check("gpu_load", "pass", "No other process uses the GPUs.")


def _why_no_gpu(trial: TorchTrial, driver: Driver) -> tuple[str, str]:
    build = f"torch {trial.version}"
    if not trial.cuda:
        return f"{build} is not built for CUDA.", f"Install a CUDA build; {_OTHER_BUILD}"
    # Within one major version, any driver serves.
    if int(trial.cuda.partition(".")[0]) > int(driver.cuda.partition(".")[0]):
        return (
            f"{build} needs CUDA {trial.cuda}, and the driver has {driver.cuda}.",
            f"Upgrade the driver, or install a torch built for CUDA {driver.cuda} or older.",
        )
    finding = f"{build} finds no GPU: {trial.error}"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return finding, f"CUDA_VISIBLE_DEVICES is {visible!r}. Unset it, or name a GPU that exists."
    return finding, "See what nvidia-smi says. With NVSwitch, nvidia-fabricmanager must be running."


def _has_nvidia_gpu(root: Path) -> bool:
    """By its PCI vendor, and its class: a display controller."""
    return any(
        read_text(slot / "vendor") == "0x10de" and read_text(slot / "class").startswith("0x03")
        for slot in root.glob("sys/bus/pci/devices/*")
    )
