"""Checks that the tests of several workloads make."""

from unittest import mock

from tests.support import train_steps
from trainrate.training import context

EVALUATE = {"evaluate": True}


def assert_loads_in_a_worker(name):
    with mock.patch.object(context, "DataLoader", wraps=context.DataLoader) as loader:
        trained = train_steps(name, 2, workers=1)
    assert loader.call_args.kwargs["num_workers"] == 1
    assert trained.items == train_steps(name, 2).items
