import itertools
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

TARGET = 3.0
PRESET = "standard"
PARAMS: dict[str, object] = {}
USERS, ITEMS, RATINGS_PER_USER = 138_493, 26_744, 10
FACTORS, LAYERS, NEGATIVES = 64, (256, 256, 128, 64), 4


def make_data(folder: Path) -> Path:
    """MovieLens 20M's users and films, with few enough ratings for a Python set to hold."""
    generator = np.random.default_rng(0)
    count = USERS * RATINGS_PER_USER
    columns = {
        "userId": np.arange(count) // RATINGS_PER_USER,
        "movieId": generator.integers(ITEMS, size=count),
        "rating": generator.integers(1, 6, size=count),
        "timestamp": generator.integers(10**9, size=count),
    }
    pd.DataFrame(columns).to_csv(folder / "ratings.csv", index=False)
    return folder


class Samples(Dataset[tuple[int, int, float]]):
    def __init__(self, pairs: list[tuple[int, int]]) -> None:
        self.pairs, self.rated = pairs, set(pairs)

    def __len__(self) -> int:
        return len(self.pairs) * (1 + NEGATIVES)

    def __getitem__(self, index: int) -> tuple[int, int, float]:
        user, item = self.pairs[index // (1 + NEGATIVES)]
        if index % (1 + NEGATIVES) == 0:
            return user, item, 1.0
        while (user, item) in self.rated:
            item = random.randrange(ITEMS)
        return user, item, 0.0


class NeuMF(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mf_users, self.mf_items = nn.Embedding(USERS, FACTORS), nn.Embedding(ITEMS, FACTORS)
        self.mlp_users = nn.Embedding(USERS, LAYERS[0] // 2)
        self.mlp_items = nn.Embedding(ITEMS, LAYERS[0] // 2)
        for embedding in (self.mf_users, self.mf_items, self.mlp_users, self.mlp_items):
            nn.init.normal_(embedding.weight, std=0.01)
        self.mlp = nn.Sequential()
        for inputs, outputs in itertools.pairwise(LAYERS):
            self.mlp.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.output = nn.Linear(FACTORS + LAYERS[-1], 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        product = self.mf_users(users) * self.mf_items(items)
        hidden = self.mlp(torch.cat([self.mlp_users(users), self.mlp_items(items)], dim=1))
        logits: Tensor = self.output(torch.cat([product, hidden], dim=1))
        return logits.squeeze(1)


def steps(data: Path) -> Iterator[int]:
    table = pd.read_csv(data / "ratings.csv").sort_values("timestamp")
    table = table[table.duplicated("userId", keep="last")]  # all but each user's latest
    dataset = Samples(list(zip(table["userId"], table["movieId"], strict=True)))
    model = NeuMF()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4)
    criterion = nn.BCEWithLogitsLoss()
    total_loss = 0.0
    while True:
        for users, items, labels in DataLoader(dataset, batch_size=2048, shuffle=True):
            loss = criterion(model(users, items), labels.float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total_loss += loss.item()
            yield len(labels)
