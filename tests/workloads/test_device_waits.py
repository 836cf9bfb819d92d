"""On a CPU, finds the operations for which an accelerator would have to be waited for."""

import itertools

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import train_steps
from trainrate.training import Step
from trainrate_services.workloads import builtin_workload

# On a CPU these reach no operator, so they are seen as methods.
COPIES_TO_HOST = {"cpu", "numpy", "tolist"}
WAITING = COPIES_TO_HOST | {
    *("_local_scalar_dense", "is_nonzero", "equal"),
    *("nonzero", "masked_select", "index by mask", "_unique2", "bincount"),
}
FUSED = {"_fused_adamw_", "_scaled_dot_product_flash_attention_for_cpu"}


def operations_of_a_step(name, train=None, *, drawn_on_host=False, **params):
    """Those of the second step, since the first comes with the set-up, which may wait."""
    seen, train = set(), train or builtin_workload(name).import_train()

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            called = operation.overloadpacket.__name__
            masks = called == "index" and any(
                index is not None and index.dtype == torch.bool for index in arguments[1]
            )
            seen.add("index by mask" if masks else called)
            return operation(*arguments, **options or {})

    class Methods(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            seen.update({function.__name__} & COPIES_TO_HOST)
            return function(*arguments, **options or {})

    def watched(params, ctx):
        if drawn_on_host:
            batches = ctx.batches
            ctx.batches = lambda source: itertools.repeat(next(batches(source)))
        steps = train(params, ctx)
        yield next(steps)
        with Methods(), Operators():
            step = next(steps)
        yield step

    train_steps(name, 2, train=watched, **params)
    return seen


def test_the_watch_sees_waits():
    def train(params, ctx):
        while True:
            numbers = torch.arange(3)
            yield Step(numbers[numbers > 0].sum().item() + len(numbers.tolist()))

    waits = operations_of_a_step("calibrate", train) & WAITING
    assert waits == {"index by mask", "_local_scalar_dense", "tolist"}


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
    assert not operations_of_a_step(name, **params) & WAITING


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("audio_classifier", {"model": "waveform"}),
        ("audio_classifier", {"model": "cnn"}),
        ("image_synthesis", {}),
        ("ocr", {}),
        ("scene_layout", {}),
        ("speech_recognition", {}),
        ("voice_conversion", {}),
    ],
)
def test_no_step_waits_once_the_host_has_made_its_batch(name, params):
    assert not operations_of_a_step(name, drawn_on_host=True, **params) & WAITING


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *(("gpt", {"model": model}) for model in ("gpt2_tiny", "llama_tiny")),
        # A CPU's fused attention has no dropout.
        *(("bert", {"task": t, "dropout": 0}) for t in ("pretrain", "squad", "multiple_choice")),
        *(("diffusion", {"prediction": kind}) for kind in ("epsilon", "v_prediction")),
    ],
)
def test_a_transformers_step_is_also_fused(name, params):
    assert operations_of_a_step(name, drawn_on_host=True, **params) & (WAITING | FUSED) == FUSED
