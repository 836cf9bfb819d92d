"""Endless shuffled batches, of which each rank takes its own part.

Two ranks with batches of N see together exactly what one rank sees with batches of 2N.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from trainrate.errors import BadData


@dataclass(frozen=True)
class Shuffle:
    count: int
    batch_size: int
    seed: int
    rank: int
    team_size: int

    def __post_init__(self) -> None:
        if self.count < self.team_size:
            raise BadData(
                "The training data", f"has {self.count} items, and each device needs one or more."
            )

    def indices(self, device: torch.device) -> Iterator[Tensor]:
        generator = torch.Generator(device).manual_seed(self.seed)
        team_batch = self.batch_size * self.team_size
        # Batch normalisation needs two items, so a last batch with fewer is left out.
        smallest = min(self.count, team_batch, 2 * self.team_size)
        while True:
            order = torch.randperm(self.count, generator=generator, device=device)
            for start in range(0, self.count - smallest + 1, team_batch):
                size = min(team_batch, self.count - start)
                first = start + size * self.rank // self.team_size
                yield order[first : start + size * (self.rank + 1) // self.team_size]

    def __iter__(self) -> Iterator[list[int]]:
        """As a DataLoader's batch sampler. It never ends, so no epoch restarts the workers."""
        return (batch.tolist() for batch in self.indices(torch.device("cpu")))


def move(batch: Any, device: torch.device) -> Any:
    """Copy the tensors in any nest of tuples, lists and dicts; anything else stays as it is."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)
