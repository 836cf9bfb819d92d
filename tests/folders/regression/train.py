import torch
from torch import nn
from torch.nn import functional as F

from trainrate.training import Step


def train(params, ctx):
    inputs = torch.randn(256, 6)
    targets = inputs[:, :1] * inputs[:, 1:2] + inputs[:, 2:3]
    model = ctx.prepare(nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=params.lr)

    @ctx.evaluator
    def evaluate():
        return {"error": F.mse_loss(model(inputs.to(ctx.device)), targets.to(ctx.device))}

    for x, y in ctx.batches(ctx.shuffled(inputs, targets, batch_size=params.batch_size)):
        with ctx.autocast():
            loss = F.mse_loss(model(x).float(), y)
        ctx.update(optimizer, loss)
        yield Step(len(x), {"loss": loss.detach()})
