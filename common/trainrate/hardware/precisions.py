"""Which GPU architectures have bf16 and fp8 arithmetic, for planning, which imports no torch."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `trainrate list` loads specs, and must not wait for protobuf
    from trainrate.v1.result_pb2 import Device

#: NVIDIA's first compute capability with each, and a pattern for AMD's architectures.
_ARCHITECTURES = {
    "bf16": (80, r"gfx(908|90a|9[45].|1[12]..)"),
    "fp8": (89, r"gfx(9[45].|12..)"),
}
GPU_PRECISIONS = tuple(_ARCHITECTURES)
FP8_DEVICES = "NVIDIA's Ada (L4, L40S), Hopper or later, or AMD's MI300 or later"


def has_precision(device: "Device", precision: str) -> bool | None:
    """None for a GPU whose model is not known, as may be with Slurm and Kubernetes."""
    if not device.name.startswith("cuda"):
        return precision != "fp8"
    if not device.architecture:
        return None
    first, pattern = _ARCHITECTURES[precision]
    if nvidia := re.fullmatch(r"sm_(\d+)", device.architecture):
        return int(nvidia[1]) >= first
    return bool(re.fullmatch(pattern, device.architecture))


def fp8_refusal(device: "Device") -> str:
    name = f"{device.name} ({device.model})" if device.model else device.name
    return f"{name} has no fp8 arithmetic. Choose the precision bf16, or a GPU of {FP8_DEVICES}."
