from torch import nn
from torchao import float8  # type: ignore[import-untyped]


def apply_float8(block: nn.Module, *, emulate: bool) -> None:
    """Its linear layers' three products run in float8, with a dynamic scale for each tensor."""
    float8.convert_to_float8_training(block, config=float8.Float8LinearConfig(emulate=emulate))
