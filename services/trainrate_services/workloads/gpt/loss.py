"""The output layer and the cross-entropy in one, a chunk of tokens at a time.

Each chunk's gradients are computed as soon as its logits are, so no logits are kept and none are
computed twice (Hsu et al. 2024, arXiv:2410.10989). Under tensor parallelism each rank has a part of
the vocabulary, as in Megatron-LM. torch's own chunked `linear_cross_entropy` is newer than the
oldest torch that trainrate supports, and does not compile.
"""

import math
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

#: Each chunk adds to the whole weight's gradient, so more would cost time.
MOST_CHUNKS = 8
FEWEST_LOGITS = 2**22
#: cuBLAS is several times slower on a half-precision matrix with rows such as GPT-2's 50,257.
_ALIGNMENT = 64
#: So a token's loss reads as 87 at most, where it would underflow. Its gradient is still exact.
_LEAST_LIKELIHOOD = torch.finfo(torch.float32).tiny


class Softmax(nn.Module):
    """The pass over a chunk's logits. It is a module so that `compile` can fuse it."""

    def forward(
        self, logits: Tensor, targets: Tensor, mesh: "DeviceMesh | None"
    ) -> tuple[Tensor, Tensor]:
        """All probabilities in the logits' type, and the targets' in fp32."""
        probabilities = logits.softmax(1, dtype=torch.float32)
        if mesh:  # this rank's share of the whole vocabulary's probability
            own = logits.float().logsumexp(1, keepdim=True)
            probabilities *= (own - _gather_columns(own, mesh).logsumexp(1, keepdim=True)).exp()
        return probabilities.to(logits.dtype), probabilities.gather(1, targets)


def linear_cross_entropy(hidden: Any, weight: Any, targets: Tensor, softmax: Softmax) -> Tensor:
    """`F.cross_entropy(F.linear(hidden, weight), targets)`, in autocast's type if that is on."""
    if mesh := getattr(weight, "device_mesh", None):
        from torch.distributed.tensor import Partial

        targets = targets - mesh.get_local_rank() * math.ceil(len(weight) / mesh.size())
        hidden, weight = hidden.to_local(grad_placements=[Partial()]), weight.to_local()
    if not torch.is_grad_enabled():
        weight = weight.detach()
    arguments = hidden.flatten(0, -2), weight, targets.reshape(-1, 1), softmax, mesh
    return cast(Tensor, _LinearCrossEntropy.apply(*arguments))


class _LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        softmax: Softmax,
        mesh: "DeviceMesh | None",
    ) -> Tensor:
        tokens, classes, device = len(hidden), len(weight), hidden.device.type
        ctx.tokens, ctx.classes, ctx.dtypes = tokens, classes, (hidden.dtype, weight.dtype)
        autocast = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocast else weight.dtype
        hidden, weight = hidden.to(dtype), weight.to(dtype)
        if dtype.itemsize == 2 and classes % _ALIGNMENT:
            weight = F.pad(weight, (0, 0, 0, -classes % _ALIGNMENT))
        grad_hidden = torch.empty_like(hidden) if ctx.needs_input_grad[0] else None
        grad_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        own_targets = targets.clamp(0, classes - 1)
        is_own = (own_targets == targets).float()  # the others are in other ranks' vocabularies
        likelihoods = []
        # Ranks with unequal parts of the vocabulary must still agree on the chunks.
        size = math.ceil(tokens / (MOST_CHUNKS if mesh else _chunks(tokens * classes)))
        for start in range(0, tokens, size):
            rows = slice(start, start + size)
            logits = hidden[rows] @ weight.T
            if len(weight) > classes:
                logits[:, classes:].fill_(-math.inf)
            grad, likelihood = softmax(logits, own_targets[rows], mesh)
            del logits
            likelihoods.append(likelihood)
            grad.scatter_(1, own_targets[rows], (likelihood - is_own[rows]).to(dtype))
            if grad_hidden is not None:
                torch.mm(grad, weight, out=grad_hidden[rows])
            if grad_weight is not None:
                grad_weight.addmm_(grad.T, hidden[rows], beta=int(start > 0))
            del grad
        ctx.save_for_backward(grad_hidden, grad_weight)
        losses = torch.cat(likelihoods).clamp_min_(_LEAST_LIKELIHOOD).log_().mul_(is_own)
        return (_gather_columns(losses, mesh) if mesh else losses).sum() / -tokens

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        """The mean's factor comes last and after widening, so that fp16 does not underflow."""
        grad_hidden, grad_weight = (
            None if grad is None else grad[:rows].to(dtype).mul_(grad_loss / ctx.tokens)
            for grad, rows, dtype in zip(
                ctx.saved_tensors, (ctx.tokens, ctx.classes), ctx.dtypes, strict=True
            )
        )
        return grad_hidden, grad_weight, None, None, None


def _chunks(logits: int) -> int:
    return max(1, min(MOST_CHUNKS, logits // FEWEST_LOGITS))


def _gather_columns(column: Tensor, mesh: "DeviceMesh") -> Tensor:
    from torch.distributed.tensor import DTensor, Shard

    return DTensor.from_local(column, mesh, [Shard(1)], run_check=False).full_tensor()
