from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

TARGET = 1.3
PRESET = "standard"
PARAMS: dict[str, object] = {}
DEGREE, BATCH_SIZE = 4, 256


def steps() -> Iterator[int]:
    weights, bias = 5 * torch.randn(DEGREE, 1), 5 * torch.randn(1)
    model = nn.Linear(DEGREE, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    total_loss = 0.0
    while True:
        x = torch.randn(BATCH_SIZE, 1)
        powers = torch.cat([x**power for power in range(1, DEGREE + 1)], dim=1)
        targets = powers @ weights + bias
        optimizer.zero_grad()
        loss = F.smooth_l1_loss(model(powers), targets)
        loss.backward()
        optimizer.step()
        total_loss += loss.item()
        yield BATCH_SIZE
