"""On a CPU, finds the operations for which an accelerator would have to be waited for."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import train_steps
from trainrate.training import Step
from trainrate_services.workloads import builtin_workload

WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "bincount", "equal"}


def waits_in_steps(name, train, **params):
    found = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            called = operation.overloadpacket.__name__
            masks = called == "index" and any(
                index is not None and index.dtype == torch.bool for index in arguments[1]
            )
            found.update([called] if masks or called in WAITING else [])
            return operation(*arguments, **(options or {}))

    def watched(params, ctx):
        steps = train(params, ctx)
        yield next(steps)  # with the set-up, which may wait
        while True:
            with Watch():
                step = next(steps)
            yield step

    train_steps(name, 2, train=watched, **params)
    return found


def test_the_watch_sees_waits():
    def train(params, ctx):
        while True:
            numbers = torch.arange(3)
            yield Step(numbers[numbers > 0].sum().item())

    assert waits_in_steps("calibrate", train) == {"index", "_local_scalar_dense"}


@pytest.mark.parametrize(
    ("name", "params"),
    [
        # Not `lstm`: packing reads its lengths, which stay on the host but look the same here.
        *(("text_classifier", {"model": m}) for m in ("char_lstm", "transformer", "mlp")),
        ("text_classifier", {"binary": True}),
        ("tagger", {"language_model_weight": 0.1}),
        ("moe", {}),
        ("protonet", {}),
        ("input_gradients", {"task": "adversarial"}),
        ("input_gradients", {"task": "saliency"}),
        ("matmul", {}),
        ("bandwidth", {}),
    ],
)
def test_no_step_waits_for_the_device(name, params):
    assert not waits_in_steps(name, builtin_workload(name).import_train(), **params)
