"""The floating-point operations in matrix products, convolutions, attention and recurrent layers.

A multiplication with its addition is two. torch's own counter is not used: it gives nothing for
fused recurrent layers or for attention on a CPU, and its hooks break gradient penalties.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "_scaled_mm": 0, "_int_mm": 0}
_PRODUCTS |= {"addmm": 1, "addmm_": 1, "_addmm_activation": 1, "baddbmm": 1, "addmv": 1}


def operations(name: str, arguments: Sequence[Any], output: Any) -> int:
    """For one call of the ATen operator `name`; 0 for one that is not counted."""
    if name in _PRODUCTS:
        return int(2 * output.numel() * arguments[_PRODUCTS[name]].shape[-1]) // _ranks(output)
    if name == "_grouped_mm":  # the groups divide a dimension of each operand that has only two
        left, right = arguments[:2]
        batch = len(left) if left.dim() == right.dim() == 3 else 1
        return int(2 * batch * left.shape[-2] * left.shape[-1] * right.shape[-1])
    if name in ("convolution", "_convolution"):
        image, weight, transposed = arguments[0], arguments[1], arguments[6]
        return _convolution(image if transposed else output, weight)
    if name == "convolution_backward":
        gradient, image, weight, transposed = *arguments[:3], arguments[7]
        wanted = sum(arguments[10][:2])
        return int(wanted * _convolution(image if transposed else gradient, weight))
    # A backward pass finds the gradients of both factors of each product.
    passes = 2 if "backward" in name else 1
    if name.startswith("_scaled_dot_product_"):
        query, key, value = arguments[1:4] if passes == 2 else arguments[:3]
        pairs = math.prod(query.shape[:-1]) * key.shape[-2]
        return int(passes * 2 * pairs * (query.shape[-1] + value.shape[-1]))
    if name.startswith("mkldnn_rnn_layer"):
        return passes * _recurrence(arguments[0], arguments[1:3])
    if name.startswith(("_cudnn_rnn", "miopen_rnn")) and "flatten" not in name:
        return passes * _recurrence(arguments[0], arguments[1])
    return 0


def _ranks(output: Any) -> int:
    """How many share the work of a DTensor, whose shape is that of the whole."""
    placements = enumerate(getattr(output, "placements", ()))
    return math.prod(output.device_mesh.size(at) for at, p in placements if not p.is_replicate())


def _convolution(narrow_side: Tensor, weight: Tensor) -> int:
    return 2 * narrow_side.numel() * math.prod(weight.shape[1:])


def _recurrence(inputs: Tensor, weights: Sequence[Tensor]) -> int:
    matrices = sum(weight.numel() for weight in weights if weight.dim() == 2)
    return 2 * math.prod(inputs.shape[:-1]) * matrices
