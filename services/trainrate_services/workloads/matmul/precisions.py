"""Checks products in every precision, on integers so small that no result is rounded."""

import re
from typing import NamedTuple

import torch
from torch import Tensor

from trainrate.training import Unsupported, WrongResult
from trainrate.training.precision import set_precision

#: The length of each dot product.
DEPTH = 256
#: The operands' rows repeat after this prime, so that a host can compute the whole product.
PERIOD = 127
#: The product's rows, and how often it is taken. 4096 gives each SM of any GPU several tiles.
ON_ACCELERATOR, ON_CPU = (4096, 16), (128, 1)


class Format(NamedTuple):
    operand: torch.dtype
    result: torch.dtype
    #: The largest operand. DEPTH × its square must be exact in the accumulator and in the result.
    limit: int


FORMATS = {
    "fp64": Format(torch.float64, torch.float64, 2**22),
    "fp32": Format(torch.float32, torch.float32, 255),
    "tf32": Format(torch.float32, torch.float32, 255),
    "bf16": Format(torch.bfloat16, torch.bfloat16, 1),
    "fp16": Format(torch.float16, torch.float16, 2),
    "int8": Format(torch.int8, torch.int32, 63),  # AVX2 sums pairs in 16 bits
    "fp8": Format(torch.float8_e4m3fn, torch.float32, 4),  # Hopper accumulates in 14 bits
}
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# How torch and the vendors' libraries refuse a dtype. They have no way to be asked.
_REFUSAL = re.compile(r"support|implemented|could not run|undefined type|valid hipblaslt", re.I)


def check_precisions(device: torch.device, seed: int) -> dict[str, float]:
    """How many elements were checked in each precision that the device has."""
    generator, checked = torch.Generator().manual_seed(seed), {}
    for precision in FORMATS:
        try:
            # The harness's fp8 is for training, which needs more than one product does.
            set_precision("fp32" if precision == "fp8" else precision, device)
            checked[f"checked_{precision}"] = _check(precision, device, generator)
        except Unsupported:
            continue
        except (RuntimeError, TypeError) as error:
            if not _REFUSAL.search(str(error).partition("\n")[0]):
                raise
    return checked


def _check(precision: str, device: torch.device, generator: torch.Generator) -> float:
    operand, result, limit = FORMATS[precision]
    if precision == "fp8" and _is_mi300(device):
        operand = torch.float8_e4m3fnuz
    size, rounds = ON_CPU if device.type == "cpu" else ON_ACCELERATOR
    repeated = torch.arange(size) % PERIOD
    numbers = torch.randint(-limit, limit + 1, (2, PERIOD, DEPTH), generator=generator)
    left, right = (each[repeated].to(operand).to(device) for each in numbers)
    # The reference is the host's, in int64. The device only copies it, and compares bits.
    exact = (numbers[0] @ numbers[1].T).to(result)
    bits, indices = _INTEGERS[result.itemsize], repeated.to(device)
    expected = exact.view(bits).to(device)[indices][:, indices]
    for _ in range(rounds):
        product = _multiply(left, right.T)  # cuBLAS has 8-bit kernels for this layout only
        if torch.equal(product.view(bits), expected):
            continue
        found, wanted = product.cpu(), exact[repeated][:, repeated]
        if len(wrong := (found != wanted).nonzero()):  # by value, as -0 is right too
            row, column = wrong[0].tolist()
            raise WrongResult(
                f"{len(wrong):,} of {size**2:,} elements of an exact product in {precision} on "
                f"{device} are wrong. The first, at ({row}, {column}), is "
                f"{found[row, column].item()} instead of {wanted[row, column].item()}. "
                "Take the device out of use."
            )
    return rounds * size**2


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype == torch.int8:
        return torch._int_mm(left, right)
    if left.dtype.itemsize == 1:
        one = torch.ones((), device=left.device)
        return torch._scaled_mm(left, right, one, one, out_dtype=torch.float32)
    return torch.mm(left, right)


def _is_mi300(device: torch.device) -> bool:
    on_rocm = device.type == "cuda" and bool(torch.version.hip)
    return on_rocm and "gfx94" in torch.cuda.get_device_properties(device).gcnArchName
