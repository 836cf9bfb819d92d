"""What a workload's train.py uses. Only a job's child process imports this, and torch."""

from trainrate.errors import BadData, Unsupported, WrongResult
from trainrate.training.context import Context, Step

__all__ = ["BadData", "Context", "Step", "Unsupported", "WrongResult"]
