"""Weights in safetensors files, which hold no code. A key is `<model's number>.<name>`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from trainrate.errors import BadData


def save(models: Sequence[nn.Module], path: Path | None) -> None:
    """Every rank of a sharded model must call this. Those with no `path` only send their shard."""
    tensors = {}
    for number, model in enumerate(models):
        for name, tensor in model.state_dict().items():
            full = whole(tensor)
            if path:
                # A copy, because safetensors refuses tied weights and channels_last.
                tensors[f"{number}.{name}"] = full.to("cpu", copy=True).contiguous()
    if not path:
        return
    partial = path.with_suffix(".partial")
    save_file(tensors, partial)
    partial.chmod(0o644)
    partial.replace(path)


def load(model: nn.Module, number: int, path: Path) -> None:
    try:
        tensors = load_file(path)
    except (SafetensorError, OSError) as error:
        raise BadData(
            path, f"is not a safetensors file ({error}). Use one that --save-checkpoints wrote."
        ) from None
    prefix = f"{number}."
    own = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
    for name, target in model.state_dict().items():
        if name in own:
            own[name] = sharded_like(own[name], target)
    try:
        model.load_state_dict(own)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:300]
        raise BadData(
            path, f"does not fit this model. Use the parameters that it was saved with. ({detail})"
        ) from None


def whole(tensor: Any) -> Tensor:
    """Every rank that holds a shard of it must call this."""
    return cast(Tensor, tensor.full_tensor() if _is_sharded(tensor) else tensor)


def sharded_like(full: Tensor, like: Any) -> Tensor:
    """A tensor of another shape stays as it is, for `load_state_dict` to refuse."""
    if not _is_sharded(like) or full.shape != like.shape:
        return full
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(full, like.device_mesh, like.placements, src_data_rank=None)


def _is_sharded(tensor: Tensor) -> bool:
    """Whether it is a DTensor, whose module is too slow to import for every job."""
    return hasattr(tensor, "full_tensor")
