"""The latest steps' metrics, which stay on the device until a window closes."""

from collections import deque
from collections.abc import Callable, Mapping
from itertools import islice

import torch
from torch import Tensor

KEPT_STEPS = 32


class RecentMetrics(deque[Mapping[str, Tensor | float]]):
    def __init__(self) -> None:
        super().__init__(maxlen=KEPT_STEPS)

    def queue_means(self, steps: int) -> Callable[[], dict[str, float]]:
        """Start averaging the last steps. Call what this returns after waiting for the device."""
        series: dict[str, list[Tensor | float]] = {}
        for metrics in islice(reversed(self), steps):
            for name, value in metrics.items():
                series.setdefault(name, []).append(value)
        means = {name: _queue_mean(values) for name, values in series.items()}
        return lambda: {name: float(mean) for name, mean in means.items()}


def _queue_mean(values: list[Tensor | float]) -> Tensor | float:
    tensors = [value for value in values if isinstance(value, Tensor)]
    total: Tensor | float = sum(value for value in values if not isinstance(value, Tensor))
    if not tensors:
        return total / len(values)
    total = total + torch.stack(tensors).detach().float().sum()
    return (total / len(values)).to("cpu", non_blocking=True)
