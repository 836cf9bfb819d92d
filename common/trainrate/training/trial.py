"""Run as a module, it tries torch on each accelerator and prints what it found, for the doctor."""

import json
from dataclasses import asdict

import torch

from trainrate.hardware.gpu_checks import TorchTrial, TriedDevice
from trainrate.training import devices


def try_device(name: str) -> TriedDevice:
    """torch lists a GPU even if the build has no code for it. Only running a kernel shows that."""
    tried = TriedDevice(name)
    try:
        identity = devices.identify(name)
        tried.model, tried.uuid = identity.model, identity.uuid
        if torch.version.cuda and name.startswith("cuda"):
            tried.architecture = "sm_{}{}".format(*torch.cuda.get_device_capability(name))
        ones = torch.ones(8, 8, device=name)
        if (total := (ones @ ones).sum().item()) != 8**3:
            tried.error = f"a matrix product gave {total} instead of {8**3}"
    except RuntimeError as error:
        tried.error = _first_line(error)
    return tried


def try_torch() -> TorchTrial:
    trial = TorchTrial(torch.__version__, torch.version.cuda or "", torch.version.hip or "")
    trial.devices = [try_device(name) for name in devices.accelerator_names()]
    if trial.cuda and not trial.devices:
        try:
            torch.cuda.init()
        except RuntimeError as error:
            trial.error = _first_line(error)
    return trial


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


if __name__ == "__main__":
    print(json.dumps(asdict(try_torch())))
