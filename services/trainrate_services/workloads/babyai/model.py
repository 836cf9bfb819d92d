import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .levels import CELL_CODES, PADDING, VOCABULARY
from .spec import Params

HEAD_WIDTH = 64


def normalized_convolution(inputs: int, width: int, size: int = 3) -> nn.Module:
    # Batch statistics would differ between a rollout and its updates, and so skew PPO's ratios.
    return nn.Sequential(nn.Conv2d(inputs, width, size, padding=1), nn.GroupNorm(1, width))


def head(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HEAD_WIDTH), nn.Tanh(), nn.Linear(HEAD_WIDTH, outputs))


class MissionReader(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, words: Tensor) -> Tensor:
        """The state after each mission's last word. Packing would need a wait for the lengths."""
        states: Tensor = self.gru(self.embedding(words))[0]
        last = ((words != PADDING).sum(1) - 1).clamp(min=0)
        return states.take_along_dim(last[:, None, None], dim=1).squeeze(1)


class FiLMBlock(nn.Module):
    """A residual block in which the mission, if there is one, scales and shifts each channel."""

    def __init__(self, width: int, *, instructions: bool) -> None:
        super().__init__()
        self.first = normalized_convolution(width, width)
        self.second = normalized_convolution(width, width)
        self.modulation = nn.Linear(width, 2 * width) if instructions else None

    def forward(self, maps: Tensor, mission: Tensor | None) -> Tensor:
        change = self.second(self.first(maps).relu())
        if self.modulation:
            scale, shift = self.modulation(mission)[:, :, None, None].chunk(2, dim=1)
            change = change * (1 + scale) + shift
        return maps + F.relu(change)


class Agent(nn.Module):
    def __init__(self, actions: int, params: Params) -> None:
        super().__init__()
        width = params.hidden_size
        self.eyes = nn.Sequential(
            normalized_convolution(sum(CELL_CODES), width, size=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            normalized_convolution(width, width),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.reader = MissionReader(width) if params.instructions else None
        self.blocks = nn.ModuleList(
            FiLMBlock(width, instructions=params.instructions) for _ in range(2)
        )
        self.cell = nn.LSTMCell(width, width) if params.memory else None
        self.memory_size = 2 * width if params.memory else 0
        self.actor, self.critic = head(width, actions), head(width, 1)

    def forward(
        self, views: Tensor, words: Tensor, memory: Tensor, starts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Only the memory goes step by step; all else takes steps × envs as one batch."""
        codes = views.flatten(0, 1).long().unbind(-1)
        cells = torch.cat([F.one_hot(*pair) for pair in zip(codes, CELL_CODES, strict=True)], -1)
        maps = self.eyes(cells.permute(0, 3, 1, 2).float())
        mission = self.reader(words.flatten(0, 1).long()) if self.reader else None
        for block in self.blocks:
            maps = block(maps, mission)
        features = maps.amax((2, 3)).unflatten(0, starts.shape)
        if self.cell:
            states = []
            for seen, start in zip(features, starts, strict=True):
                state = self.cell(seen, memory.masked_fill(start[:, None], 0).chunk(2, dim=1))
                memory = torch.cat(state, dim=1).float()
                states.append(state[0])
            features = torch.stack(states)
        return self.actor(features), self.critic(features).squeeze(-1).float(), memory
