"""The precisions, and which devices have them."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from trainrate.errors import Unsupported
from trainrate.hardware.precisions import fp8_refusal, has_precision
from trainrate.spec.training import FP8_PRECISIONS
from trainrate.training.devices import identify

#: Autocast's type. With fp8, that is the type of all but the linear layers' products.
HALF_TYPES = {"fp16": torch.float16} | dict.fromkeys(("bf16", *FP8_PRECISIONS), torch.bfloat16)
_EMULATED_FP8 = (
    "fp8 is emulated: values are rounded to float8, and multiplied in a wider type. The rate says "
    "nothing about the speed of fp8."
)


def set_precision(precision: str, device: torch.device) -> list[str]:
    """Set torch's backend flags, and return any warnings."""
    if precision == "fp8" and not has_precision(identity := identify(str(device)), "fp8"):
        raise Unsupported(fp8_refusal(identity))
    if precision in FP8_PRECISIONS:
        return [_EMULATED_FP8] * (precision == "fp8_emulated") + set_precision("bf16", device)
    if not _is_supported(precision, device):
        raise Unsupported(f"{device} has no {precision} arithmetic. Choose another precision.")
    if precision == "tf32" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        raise Unsupported("NVIDIA_TF32_OVERRIDE=0 turns tf32 into fp32. Unset it, or choose fp32.")
    # These older flags are the ones that Inductor reads. cuDNN's is on by default.
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    emulated = device.type == "cpu" and precision in HALF_TYPES and not _onednn_has(precision)
    # oneDNN's recurrent layers crash on a type that the CPU lacks.
    torch.backends.mkldnn.enabled = not emulated  # type: ignore[assignment]
    if emulated:
        return [
            f"This CPU has no {precision} instructions, so it converts every value in software."
        ]
    return []


def autocaster(precision: str, device: torch.device) -> Callable[[], AbstractContextManager[Any]]:
    if precision not in HALF_TYPES:
        return nullcontext
    return functools.partial(torch.autocast, device.type, HALF_TYPES[precision])


def require_float8_layers(model: torch.nn.Module) -> None:
    """Or the result would call bf16 fp8."""
    if not any(type(layer).__module__.startswith("torchao.") for layer in model.modules()):
        raise Unsupported("This workload has no fp8 layers, as gpt has. Choose the precision bf16.")


def _is_supported(precision: str, device: torch.device) -> bool:
    match precision, device.type:
        case "tf32", "cuda":
            return torch.cuda.is_tf32_supported()
        case "tf32", _:
            return False
        case "bf16", "cuda" | "xpu":
            module = torch.get_device_module(device)
            return bool(module.is_bf16_supported(including_emulation=False))
    return True


def _onednn_has(precision: str) -> bool:
    return torch.backends.mkldnn.is_available() and bool(
        getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported")()
    )
