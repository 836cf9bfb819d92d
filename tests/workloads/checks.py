"""Checks that the tests of several workloads make."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils.data import DataLoader

from tests.support import train_steps
from trainrate.spec.spec import resolve
from trainrate.training import context
from trainrate.training.batching import move
from trainrate_services.workloads import builtin_workload

EVALUATE = {"evaluate": True}


def assert_loads_in_a_worker(name):
    with mock.patch.object(context, "DataLoader", wraps=context.DataLoader) as loader:
        trained = train_steps(name, 2, workers=1)
    assert loader.call_args.kwargs["num_workers"] == 1
    assert trained.items == train_steps(name, 2).items


def step_without_values(name, preset="tiny", **params):
    """One step on the meta device, where reading a value, as a device wait does, is an error."""
    workload, meta = builtin_workload(name), torch.device("meta")
    ctx = SimpleNamespace(
        data=None,
        device=meta,
        precision="fp32",
        seed=0,
        rank=0,
        team_size=1,
        prepare=lambda model: model.to(meta),
        autocast=nullcontext,
        update=lambda optimizer, loss: loss.backward(),
        evaluator=lambda function: function,
        loader=lambda data, batch_size, workers, collate=None: DataLoader(
            data, batch_size, collate_fn=collate
        ),
        batches=lambda source: (move(batch, meta) for batch in source),
    )
    return next(workload.import_train()(resolve(workload.spec, preset, params).params, ctx))


def assert_never_waits(name, **params):
    step = step_without_values(name, **params)
    assert step.items > 0
    assert {metric.device.type for metric in step.metrics.values()} == {"meta"}
