"""The forward pass of transformers' mixture-of-experts layers, as grouped matrix products.

transformers' own multiplies fp32 weights in fp32 even under autocast, and collects the routers'
outputs in a way that activation checkpointing and compiled blocks cannot follow.
"""

from types import MethodType
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F


def apply_grouped_experts(layer: Any, balance_losses: list[Tensor]) -> None:
    """Each forward pass of the layer then adds its load-balancing loss to the list."""

    def keep_loss(_: object, __: object, outputs: tuple[Tensor, Tensor]) -> Tensor:
        balance_losses.append(outputs[1])
        return outputs[0]

    layer.forward = MethodType(_layer_forward, layer)
    layer.register_forward_hook(keep_loss)


def _layer_forward(layer: Any, hidden: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    hidden = hidden + layer.self_attn(layer.input_layernorm(hidden), **options)[0]
    normed = layer.post_attention_layernorm(hidden)
    scores, chosen, balance_loss = _route(layer.mlp.gate, normed)
    mixed = _mix(layer.mlp.experts, normed.flatten(0, 1), scores.flatten(), chosen.flatten(0, 1))
    return hidden + mixed.view_as(hidden).to(hidden.dtype), balance_loss


def _route(router: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's top experts, and the Switch Transformer's loss within each sequence."""
    probabilities = F.linear(hidden, router.weight).softmax(-1, dtype=torch.float32)
    scores, chosen = probabilities.topk(router.top_k)
    if getattr(router, "norm_topk_prob", True):  # Mixtral always does
        scores = scores / scores.sum(-1, keepdim=True)
    load = torch.zeros_like(probabilities).scatter(-1, chosen, 1).mean(1)
    return scores, chosen, len(router.weight) * (load * probabilities.mean(1)).sum(-1).mean()


def _mix(experts: Any, tokens: Tensor, scores: Tensor, chosen: Tensor) -> Tensor:
    """No token is dropped. Every shape is fixed and the counts stay on the device."""
    device, top_k = tokens.device, chosen.shape[1]
    if torch.is_autocast_enabled(device.type):
        tokens = tokens.to(torch.get_autocast_dtype(device.type))
    sorted_experts, order = chosen.flatten().sort(stable=True)
    numbers = torch.arange(len(experts.down_proj), device=device)
    ends = torch.searchsorted(sorted_experts, numbers, right=True, out_int32=True)
    routed = tokens.index_select(0, order // top_k)
    gate, up = _grouped_linear(routed, experts.gate_up_proj, ends).chunk(2, -1)
    weighted = experts.act_fn(gate) * up * scores.index_select(0, order)[:, None].to(up.dtype)
    outputs = _grouped_linear(weighted, experts.down_proj, ends)
    return outputs.index_select(0, order.argsort()).view(len(tokens), top_k, -1).sum(1)


def _grouped_linear(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    # The compiler can trace it only in bf16.
    multiply = F.grouped_mm if rows.dtype == torch.bfloat16 else _eager_grouped_mm
    return cast(Tensor, multiply(rows, weights.to(rows.dtype).mT, offs=ends))


_eager_grouped_mm = torch.compiler.disable(F.grouped_mm)
