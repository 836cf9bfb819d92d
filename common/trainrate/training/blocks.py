"""A model's blocks: the units of activation checkpointing and of FSDP."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.utils.checkpoint import checkpoint
from torch.utils.weak import WeakTensorKeyDictionary

_LISTS = (nn.ModuleList, nn.Sequential)


def find_blocks(model: nn.Module) -> list[nn.Module]:
    """The outermost members of a ModuleList or a Sequential that consist of several layers."""
    blocks: list[nn.Module] = []
    for child in model.children():
        inner = find_blocks(child)
        only_a_list = isinstance(child, nn.ModuleList) or (type(child) is nn.Sequential and inner)
        has_layers = any(list(layer.parameters()) for layer in child.children())
        blocks += [child] if isinstance(model, _LISTS) and has_layers and not only_a_list else inner
    return list(dict.fromkeys(blocks))


def running_statistics(model: nn.Module) -> list[Tensor]:
    norms = (part for part in model.modules() if isinstance(part, _NormBase))
    return [buffer for norm in norms for buffer in norm.buffers()]


def apply_activation_checkpointing(block: nn.Module) -> None:
    """In place. No wrapper is added, so its weights keep their names."""
    forward, statistics = block.forward, running_statistics(block)

    @functools.wraps(forward)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        options: dict[str, Any] = {}
        if not torch.compiler.is_compiling():
            options["context_fn"] = lambda: (nullcontext(), _Recomputation(statistics))
        return checkpoint(
            functools.partial(forward, **kwargs), *args, use_reentrant=False, **options
        )

    block.forward = recomputed


class _Recomputation:
    """Entered for each. It undoes the second update of batch norm's running statistics."""

    #: Not for each thread, as a GPU's backward pass has a thread of its own.
    active = False

    def __init__(self, statistics: list[Tensor]) -> None:
        self._statistics = [buffer.data for buffer in statistics]

    def __enter__(self) -> None:
        _Recomputation.active = True
        self._before = [buffer.clone() for buffer in self._statistics]

    def __exit__(self, *_: object) -> None:
        _Recomputation.active = False
        if self._statistics:
            torch._foreach_copy_(self._statistics, self._before)


def is_recomputing() -> bool:
    return _Recomputation.active


def apply_compile(model: nn.Module, regions: Sequence[nn.Module]) -> nn.Module:
    """Each region in place, with its hooks, such as FSDP2's, outside the graph. Else the whole."""
    if not regions:
        return cast(nn.Module, torch.compile(model))
    from torch._dynamo import config

    # Or a checkpointed block stays eager if it sets a variable, as transformers' attention does.
    config.skip_fwd_side_effects_in_bwd_under_checkpoint = True
    for region in regions:
        region.forward = torch.compile(region.forward)
    return model


def materialize(model: nn.Module, device: torch.device, then: Callable[[nn.Module], None]) -> None:
    """Give each module's own tensors memory on the device, children first, and call `then` on it.

    Tensors of the meta device come out uninitialized. Tied weights stay tied.
    """

    def placed(tensor: Tensor) -> Tensor:
        return torch.empty_like(tensor, device=device) if tensor.is_meta else tensor.to(device)

    # Weakly, so that nothing keeps a full weight once `then` has sharded it.
    successors: WeakTensorKeyDictionary = WeakTensorKeyDictionary()

    def visit(module: nn.Module) -> None:
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight not in successors:
                successors[weight] = nn.Parameter(placed(weight.detach()), weight.requires_grad)
            setattr(module, name, successors[weight])
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, placed(buffer))
        then(module)

    model.apply(visit)
