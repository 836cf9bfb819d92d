from torch import nn
from torchao.float8 import Float8LinearConfig, convert_to_float8_training


def apply_float8(block: nn.Module, *, emulate: bool) -> None:
    """Its linear layers' three products run in float8, with a dynamic scale for each tensor."""
    convert_to_float8_training(block, config=Float8LinearConfig(emulate=emulate))
