"""What models of sentences share: batches of uneven lengths, and position codes."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainrate.errors import BadData
from trainrate.training.context import Context


def sentence_batches(
    lengths: NDArray[np.int64], batch_size: int, ctx: Context, *, pool: int = 1
) -> Iterator[tuple[NDArray[np.int64], float]]:
    """Endless shuffled batches: this rank's rows, and the weight of their mean loss.

    The weight makes each token count alike, however the tokens fall among the ranks. Sentences
    are sorted by length within each `pool` batches, which leaves less to pad.
    """
    count, team_batch = len(lengths), batch_size * ctx.team_size
    if count < ctx.team_size:
        raise BadData(
            ctx.data or "The training data",
            f"has {count} sentences, and each device needs one or more.",
        )
    if count < team_batch:
        ctx.warn(f"The data has {count} sentences, so every batch is smaller than {batch_size}.")
    random = np.random.default_rng(ctx.seed)
    while True:
        order = random.permutation(count)
        for start in range(0, count, pool * team_batch):
            pooled = order[start : start + pool * team_batch]
            pooled = pooled[np.argsort(lengths[pooled], kind="stable")]
            for first in random.permutation(range(0, len(pooled) - ctx.team_size + 1, team_batch)):
                team_rows = pooled[first : first + team_batch]
                rows = team_rows[ctx.rank :: ctx.team_size]
                yield rows, float(ctx.team_size * lengths[rows].sum() / lengths[team_rows].sum())


def position_codes(length: int, width: int) -> Tensor:
    """The Transformer's sines and cosines, length × width."""
    frequencies = torch.exp(torch.arange(0, width, 2) * (-math.log(10_000) / width))
    angles = torch.arange(length)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]
