from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trainrate.spec.training import FP8_PRECISIONS
from trainrate.training import BadData, Context, Step, Unsupported
from trainrate_services.datasets.subwords import learn_tokenizer, read_tokens, synthetic_tokens
from trainrate_services.datasets.text import Tokens
from trainrate_services.workloads._shared.pretrained import Pretrained, find_pretrained
from trainrate_services.workloads._shared.transformer_models import adamw, load_tokenizer

from .model import LanguageModel
from .shapes import Shape, check_split
from .spec import Params

SYNTHETIC_STEPS, SYNTHETIC_HELD_OUT = 64, 16


def train(params: Params, ctx: Context) -> Iterator[Step]:
    pretrained = find_pretrained(params.weights, params.hub_model)
    mesh = ctx.tensor_parallel(params.tensor_parallel) if params.tensor_parallel > 1 else None
    network = LanguageModel(params, pretrained, ctx.precision, mesh)
    check_shape(network.shape, params, ctx)
    tokens, held_out = load_tokens(params, ctx, pretrained, network.shape.vocab_size)
    regions = [*network.blocks, network.softmax]
    model = ctx.prepare(network, initialize=network.initialize, compile_regions=regions)
    optimizer = adamw(model, lr=params.lr, weight_decay=params.weight_decay)

    @ctx.evaluator
    def evaluate() -> dict[str, float]:
        loss = mean_loss(network, torch.from_numpy(held_out).to(ctx.device), params)
        return {"perplexity": loss.exp().item(), "test_loss": loss.item()}

    rows = sequences(torch.from_numpy(tokens), params.sequence_length)
    for (batch,) in ctx.batches(ctx.shuffled(rows, batch_size=params.batch_size)):
        with ctx.autocast():
            loss = model(batch)
        ctx.update(optimizer, loss)
        # The ranks of a tensor-parallel group have trained on the same tokens.
        items = len(batch) * params.sequence_length / params.tensor_parallel
        yield Step(items, {"loss": loss.detach()})


def check_shape(shape: Shape, params: Params, ctx: Context) -> None:
    """Planning has not seen a pretrained model's."""
    if params.sequence_length > (limit := shape.max_position_embeddings):
        raise Unsupported(f"This model needs a sequence_length of {limit} or less.")
    try:
        check_split(shape, params.tensor_parallel, ctx.precision)
    except ValueError as error:
        raise Unsupported(str(error)) from None
    if shape.num_experts and ctx.precision in FP8_PRECISIONS:
        ctx.warn("Only attention's projections run in fp8. The experts run in bf16.")


def load_tokens(
    params: Params, ctx: Context, pretrained: Pretrained | None, size: int
) -> tuple[Tokens, Tokens]:
    length = params.sequence_length
    if not ctx.data:
        # The held-out tokens come first, so they are the same whatever the batch.
        first = SYNTHETIC_HELD_OUT * length
        global_batch = params.batch_size * ctx.world_size // params.tensor_parallel
        count = first + SYNTHETIC_STEPS * global_batch * length + 1
        tokens = synthetic_tokens(count, size, np.random.default_rng(ctx.seed))
        return tokens[first:], tokens[:first]
    tokens, held_out = read_tokens(
        ctx.data,
        lambda lines: load_tokenizer(pretrained) if pretrained else learn_tokenizer(lines, size),
    )
    if len(tokens) <= length:
        raise BadData(
            ctx.data, f"has {len(tokens)} tokens. Use more text, or a smaller sequence_length."
        )
    return tokens, held_out


def sequences(tokens: Tensor, length: int) -> Tensor:
    """Rows of `length` tokens and one more, with which the next row begins."""
    return tokens.unfold(0, length + 1, length)


def mean_loss(network: nn.Module, tokens: Tensor, params: Params) -> Tensor:
    """Over every token but the first, a last short sequence included."""
    length = min(params.sequence_length, len(tokens) - 1)
    rows = sequences(tokens, length)
    batches = [*rows.split(params.batch_size), tokens[None, len(rows) * length :]]
    totals = [network(batch) * batch[:, 1:].numel() for batch in batches if batch.shape[1] > 1]
    return torch.stack(totals).sum() / (len(tokens) - 1)
