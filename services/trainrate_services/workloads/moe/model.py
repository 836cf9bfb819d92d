"""The gate and the experts, in tensors whose shapes do not depend on the routing."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .spec import Params

LEAST_NOISE = 0.01


class Mixed(NamedTuple):
    logits: Tensor
    imbalance: Tensor
    dropped: Tensor


class Mixture(nn.Module):
    def __init__(self, params: Params, inputs: int, classes: int) -> None:
        super().__init__()
        self.gate = Gate(params, inputs)
        self.experts = nn.Sequential(
            StackedLinear(params.experts, inputs, params.hidden_size),
            nn.ReLU(),
            StackedLinear(params.experts, params.hidden_size, classes),
        )
        self.share = min(1, params.capacity_factor * params.top_k / params.experts)

    def forward(self, inputs: Tensor) -> Mixed:
        gates, load = self.gate(inputs)
        places = math.ceil(self.share * len(inputs)) if self.training else len(inputs)
        # A place that no image chose gets some image with a gate of 0.
        weights, rows = gates.T.topk(places, sorted=False)
        answers = (self.experts(inputs[rows]) * weights[..., None]).flatten(0, 1)
        logits = answers.new_zeros(len(inputs), answers.shape[1])
        return Mixed(
            logits.index_add(0, rows.flatten(), answers),
            imbalance=squared_variation(gates.sum(0)) + squared_variation(load),
            dropped=1 - (weights > 0).sum() / (gates > 0).sum(),
        )


class Gate(nn.Module):
    def __init__(self, params: Params, inputs: int) -> None:
        super().__init__()
        self.top_k, self.noisy = params.top_k, params.noisy_gating
        self.scores = nn.Linear(inputs, params.experts, bias=False)
        if self.noisy:
            self.noise = nn.Linear(inputs, params.experts, bias=False)
            # At first the noise alone decides, so the load starts even.
            nn.init.zeros_(self.scores.weight)
            nn.init.zeros_(self.noise.weight)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's weight for each expert, and how many images each expert can expect."""
        scores = clean = self.scores(inputs).float()
        if noisy := self.noisy and self.training:
            deviation = F.softplus(self.noise(inputs).float()) + LEAST_NOISE
            scores = clean + deviation * torch.randn_like(clean)
        best, chosen = scores.topk(self.top_k + 1)
        gates = torch.zeros_like(scores).scatter(1, chosen[:, :-1], best[:, :-1].softmax(1))
        if not noisy:
            return gates, (gates > 0).float().sum(0)
        # The chance of being chosen if only this expert's noise were drawn again.
        last_in, first_out = best[:, -2:-1], best[:, -1:]
        to_beat = torch.where(scores > first_out, first_out, last_in)
        return gates, torch.special.ndtr((clean - to_beat) / deviation).sum(0)


class StackedLinear(nn.Module):
    """A linear layer for each expert, on experts × places × inputs."""

    def __init__(self, experts: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(experts, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(experts, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


def squared_variation(amounts: Tensor) -> Tensor:
    return amounts.var() / amounts.mean().square()
