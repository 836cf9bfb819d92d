"""Run as a module, it prints the accelerators that torch finds. With `compute` it tries each."""

import json
import re
import sys
from dataclasses import asdict

import torch

from trainrate.hardware.torch_trial import IMPORTED, TorchTrial, TriedDevice
from trainrate.training import devices


def try_device(name: str, *, compute: bool) -> TriedDevice:
    """torch lists a GPU even if the build has no code for it."""
    tried = TriedDevice(name)
    try:
        identity = devices.identify(name)
        tried.model, tried.uuid = identity.model, identity.uuid
        tried.pci_address, tried.memory_bytes = identity.pci_address, identity.memory_bytes
        tried.architecture = identity.architecture
        if torch.version.cuda and name.startswith("cuda"):
            major, minor = torch.cuda.get_device_capability(name)
            if not has_kernels_for(10 * major + minor, torch.cuda.get_arch_list()):
                tried.error = f"it has no kernel image for {tried.architecture}"
        if compute and not tried.error:
            ones = torch.ones(8, 8, device=name)
            if (total := (ones @ ones).sum().item()) != 8**3:
                tried.error = f"a matrix product gave {total} instead of {8**3}"
    except RuntimeError as error:
        tried.error = _first_line(error)
    return tried


def has_kernels_for(capability: int, architectures: list[str]) -> bool:
    """A binary runs on later GPUs of its major version, and PTX on all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(architectures))
    return not built or any(
        int(version) <= capability and (kind == "compute" or int(version) // 10 == capability // 10)
        for kind, version in built
    )


def try_torch(*, compute: bool) -> TorchTrial:
    trial = TorchTrial(torch.__version__, torch.version.cuda or "", torch.version.hip or "")
    try:
        if trial.cuda or trial.rocm:
            torch.cuda.init()  # it says why there is no device, which is_available() does not
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        trial.error = _first_line(error)
    else:
        trial.devices = [try_device(name, compute=compute) for name in devices.accelerator_names()]
    return trial


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


if __name__ == "__main__":
    print(IMPORTED)
    print(json.dumps(asdict(try_torch(compute="compute" in sys.argv))))
