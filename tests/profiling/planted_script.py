"""An ordinary script. With the argument `planted`, it has three things for a profile to find."""

import sys
import time

import torch
from torch import nn

PLANTED = "planted" in sys.argv
WIDTH = 8 if PLANTED else 1024
pause = 0.0


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        time.sleep(pause)
        return x.clone()


class Rows(torch.utils.data.IterableDataset):
    def __iter__(self):
        rows = torch.randn(WIDTH, WIDTH)
        while True:
            if PLANTED:
                time.sleep(pause)
            yield rows


model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))
optimizer = torch.optim.Adam(model.parameters())
for batch in torch.utils.data.DataLoader(Rows(), batch_size=None):
    inputs = Slow.apply(batch) if PLANTED else batch
    began = time.perf_counter()
    loss = model(inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if PLANTED:
        loss.item()
    # So that the plants outweigh the model on a machine of any speed.
    pause = min(0.1, 0.01 + 2 * (time.perf_counter() - began))
