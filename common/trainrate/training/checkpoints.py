"""Weights in safetensors files, which hold no code. A key is `<model's number>.<name>`."""

from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from trainrate.errors import BadData


def save(models: Sequence[nn.Module], path: Path) -> None:
    # Copies, because safetensors refuses tied weights and channels_last.
    tensors = {
        f"{number}.{name}": tensor.to("cpu", copy=True).contiguous()
        for number, model in enumerate(models)
        for name, tensor in model.state_dict().items()
    }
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
    try:
        model.load_state_dict(own)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:300]
        raise BadData(
            path, f"does not fit this model. Use the parameters that it was saved with. ({detail})"
        ) from None
