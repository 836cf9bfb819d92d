"""gpt on several ranks, against one process."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.training.ranks import outcome, start_ranks
from tests.workloads.test_gpt import saved_model, wikitext

pytestmark = pytest.mark.e2e
STEPS, GLOBAL_BATCH = 4, 4
SMALL = {"sequence_length": 16, "proof_steps": 2}
#: The world size and the parameters of each.
TP = 2, {"tensor_parallel": 2}
FSDP = 2, {"fsdp": True}
BOTH = 4, {"tensor_parallel": 2, "fsdp": True}


@pytest.fixture(scope="module")
def ranks():
    with start_ranks(4) as run:
        yield run


def losses(rank):
    return [window.metrics["loss"] for window in rank.result.windows]


def assert_same_as_one_process(ranks, layout, rtol=2e-6, **params):
    world_size, parallel = layout
    batch_size = GLOBAL_BATCH * parallel.get("tensor_parallel", 1) // world_size
    group = ranks("gpt", STEPS, world_size, batch_size=batch_size, **SMALL | parallel | params)
    alone = outcome("gpt", STEPS, batch_size=GLOBAL_BATCH, **SMALL | params)
    np.testing.assert_allclose(np.mean([*map(losses, group)], axis=0), losses(alone), rtol=rtol)
    first = group[0]
    assert first.items == alone.items
    assert first.quality["test_loss"] == pytest.approx(alone.quality["test_loss"], rel=rtol)
    for count in ("flops_per_item", "model_flops_per_item"):
        ours, theirs = (getattr(each.result.efficiency, count) for each in (first, alone))
        assert ours == pytest.approx(theirs, rel=0.002)
    assert first.weights.keys() == alone.weights.keys()
    return first, alone


@pytest.mark.parametrize(
    ("model", "layout"),
    [("llama_tiny", TP), ("llama_tiny", FSDP), ("llama_tiny", BOTH), ("moe_tiny", FSDP)],
    ids=["tp", "fsdp", "both", "moe-fsdp"],
)
def test_ranks_have_the_losses_and_weights_of_one_process(ranks, model, layout):
    first, alone = assert_same_as_one_process(
        ranks, layout, model=model, activation_checkpointing=layout is not TP
    )
    for name, weight in alone.weights.items():
        np.testing.assert_allclose(first.weights[name], weight, atol=5e-4, err_msg=name)


def test_gpt2_with_an_odd_vocabulary_is_split_and_loads_a_whole_checkpoint(ranks, tmp_path):
    folder = saved_model(tmp_path / "model", vocab_size=509)
    settings = {"weights": str(folder), "data": wikitext(tmp_path / "text", 4), "lr": 1e-3}
    save_file(outcome("gpt", 2, **SMALL | settings).weights, path := tmp_path / "w.safetensors")
    first, alone = assert_same_as_one_process(ranks, BOTH, checkpoint=str(path), **settings)
    for name, weight in alone.weights.items():
        np.testing.assert_allclose(first.weights[name], weight, atol=2e-3, err_msg=name)


def test_emulated_fp8_is_split_too(ranks):
    assert_same_as_one_process(ranks, TP, rtol=2e-3, model="llama_tiny", precision="fp8_emulated")


def test_a_groups_ranks_drop_out_alike_and_say_that_they_are_not_replayed(ranks):
    params = SMALL | TP[1] | {"dropout": 0.3, "precision": "fp16"}
    first, second = ranks("gpt", STEPS, 2, job={"replay": True}, **params)
    assert losses(first) == losses(second)
    assert first.result.proof.fingerprint and "tensor parallelism" in first.result.warnings[-1]
