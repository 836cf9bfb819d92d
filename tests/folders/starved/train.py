import time

import torch
from torch import nn

from trainrate.training import Step


class SlowDisk(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.full((4,), index / len(self))


def train(params, ctx):
    model = ctx.prepare(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in ctx.batches(ctx.loader(SlowDisk(params.read_seconds), batch_size=4, workers=1)):
        loss = model(batch).square().mean()
        ctx.update(optimizer, loss)
        yield Step(len(batch), {"loss": loss.detach()})
