"""The public API for a workload's train.py. Its submodules are private. It imports torch."""

from trainrate.errors import BadData, Unsupported, WrongResult
from trainrate.training.context import Context, Step

__all__ = ["BadData", "Context", "Step", "Unsupported", "WrongResult"]
