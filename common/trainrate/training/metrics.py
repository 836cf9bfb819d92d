"""The latest steps' metrics, which stay on the device until a window closes."""

from collections import deque
from collections.abc import Callable, Mapping
from itertools import islice

import torch
from torch import Tensor

KEPT_STEPS = 32


class RecentMetrics:
    def __init__(self, *, on_cpu: bool) -> None:
        self._steps: deque[Mapping[str, Tensor | float]] = deque(maxlen=KEPT_STEPS)
        self._on_cpu = on_cpu

    def append(self, metrics: Mapping[str, Tensor | float]) -> None:
        # On a CPU there is nothing to wait for, and small tensors that stay would pin the gaps
        # that a step's large ones leave, so that the heap grew by a page-faulting block each step.
        if self._on_cpu:
            metrics = {name: float(value) for name, value in metrics.items()}
        self._steps.append(metrics)

    def queue_means(self, steps: int) -> Callable[[], dict[str, float]]:
        """Start averaging the last steps. Call what this returns after waiting for the device."""
        series: dict[str, list[Tensor | float]] = {}
        for metrics in islice(reversed(self._steps), steps):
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
