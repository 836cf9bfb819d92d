"""GPT-2's layers are `Conv1D`s, and torchao and tensor parallelism take only `nn.Linear`."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from trainrate.training.checkpoints import sharded_like, whole


def replace_conv1d(block: Any, *, split_qkv: bool) -> None:
    for parent in (block.attn, block.mlp):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, Conv1D):
                setattr(parent, name, Linears(layer, 3 if split_qkv and name == "c_attn" else 1))


class Linears(nn.ModuleList):
    """A `Conv1D` as linear layers side by side. Its state dict stays that of the `Conv1D`."""

    def __init__(self, layer: Conv1D, count: int) -> None:
        super().__init__()
        for weight, bias in zip(layer.weight.T.chunk(count), layer.bias.chunk(count), strict=True):
            linear = nn.Linear(weight.shape[1], len(weight), device="meta")
            linear.weight = nn.Parameter(weight.detach().contiguous())
            linear.bias = nn.Parameter(bias.detach().clone())
            self.append(linear)
        self.register_state_dict_post_hook(_join)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_split)  # type: ignore[no-untyped-call]

    def forward(self, hidden: Tensor) -> Tensor:
        outputs: list[Tensor] = [linear(hidden) for linear in self]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, -1)


def _join(layers: Linears, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in ("weight", "bias"):
        parts = [whole(state.pop(f"{prefix}{number}.{name}")) for number in range(len(layers))]
        state[prefix + name] = torch.cat(parts).t()


def _split(layers: Linears, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in ("weight", "bias"):
        if prefix + name in state:
            for number, part in enumerate(state.pop(prefix + name).t().chunk(len(layers))):
                own = layers[number].get_parameter(name)
                state[f"{prefix}{number}.{name}"] = sharded_like(part.contiguous(), own)
