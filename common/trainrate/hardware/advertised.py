"""What a scheduler's name for a node's GPUs says of them, before any job has run there."""

import re

from trainrate.v1.result_pb2 import Device

#: Each family's architecture, and the least GiB that torch finds on it. Variants come first.
_FAMILIES = {
    "t4": ("sm_75", 14),
    "v100": ("sm_70", 15),
    "a100 80gb": ("sm_80", 79),
    "a100": ("sm_80", 39),
    "a10": ("sm_86", 22),
    "a10g": ("sm_86", 22),
    "a40": ("sm_86", 44),
    "l4": ("sm_89", 21),
    "l40": ("sm_89", 44),
    "l40s": ("sm_89", 44),
    "h100": ("sm_90", 79),
    "h200": ("sm_90", 139),
    "gh200": ("sm_90", 94),
    "b200": ("sm_100", 178),
    "gb200": ("sm_100", 184),
    "mi300x": ("gfx942", 191),
}
# A MIG slice such as 3g.40gb, or a vGPU such as L40S-12Q, has less memory than its namesake.
_PART_OF_A_GPU = re.compile(r"mig|\d+[gcq]")


def advertised_gpus(kind: str, count: int, label: str) -> list[Device]:
    """`label` is a Gres type or a product label, such as `h100` or `NVIDIA-A100-SXM4-80GB`."""
    names = [f"{kind}:{index}" for index in range(count)]
    words = set(re.findall(r"[a-z0-9]+", label.lower()))
    family = next((name for name in _FAMILIES if set(name.split()) <= words), None)
    if not family or any(map(_PART_OF_A_GPU.fullmatch, words)):
        return [Device(name=name) for name in names]
    architecture, gibibytes = _FAMILIES[family]
    return [
        Device(name=name, model=label, architecture=architecture, memory_bytes=gibibytes * 2**30)
        for name in names
    ]
