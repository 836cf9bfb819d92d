import os
import time
from contextlib import contextmanager

import torch
from torch import nn

from trainrate.errors import WrongResult
from trainrate.training import Step


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, seconds):
        time.sleep(seconds)
        return x.clone()


class Pace:
    """A plant takes as long as the model's last update, and more, on a machine of any speed."""

    seconds = 0.01

    @contextmanager
    def following(self):
        began = time.perf_counter()
        yield
        self.seconds = 0.01 + 2 * (time.perf_counter() - began)


def source(params, pace):
    while True:
        if "loader" in params.plant:
            time.sleep(pace.seconds)
        yield torch.ones(8, 4)


def fail(plant):
    if "raise" in plant:
        raise RuntimeError("planted")
    if "wrong" in plant:
        raise WrongResult("A product was wrong.")
    if "die" in plant:
        os.abort()


def train(params, ctx):
    model = ctx.prepare(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)))
    optimizer = torch.optim.Adam(model.parameters())
    pace = Pace()
    for batch in ctx.batches(source(params, pace)):
        if "operator" in params.plant:
            batch = Slow.apply(batch, pace.seconds)
        with pace.following():
            loss = model(batch).square().mean()
            ctx.update(optimizer, loss)
        if "item" in params.plant:
            loss.item()
        if "sleep" in params.plant:
            time.sleep(pace.seconds)  # as an environment's step might
        if torch.autograd._profiler_enabled():
            fail(params.plant)
        yield Step(len(batch), {"loss": loss.detach()})
