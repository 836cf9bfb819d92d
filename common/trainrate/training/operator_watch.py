"""A TorchDispatchMode over ATen operators. It uses private APIs, so it may fail to load."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._C import _pop_torch_dispatch_stack
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from trainrate.training.blocks import is_recomputing
from trainrate.training.flops import operations


class OperatorWatch(TorchDispatchMode):
    """Counts FLOPs, and lets an operator that has no deterministic form run, under its name."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0
        #: Without those of activation checkpointing's recomputation.
        self.model_flops = 0
        self.nondeterministic: set[str] = set()
        #: Operators whose arguments are not as the FLOP counter knows them.
        self.uncounted: set[str] = set()
        #: The types in which the counted operators ran.
        self.dtypes: set[torch.dtype] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing compiles meanwhile, and importing the compiler takes seconds

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = func.__name__.partition(".")[0]
        output = self.run(func, args, kwargs or {})
        try:
            if flops := operations(name, args, output):
                self.flops += flops
                self.model_flops += 0 if is_recomputing() else flops
                self.dtypes.add(args[0].dtype)
        except (AttributeError, LookupError, TypeError, ValueError):
            self.uncounted.add(name)
        return output

    def run(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if "use_deterministic_algorithms" not in str(error):
                raise
        self.nondeterministic.add(func.__name__.partition(".")[0])
        torch.set_deterministic_debug_mode("default")
        output = func(*args, **kwargs)
        torch.set_deterministic_debug_mode("error")
        return output


def tested_watch() -> OperatorWatch:
    """Smoke-tested on a matmul, so that it cannot first break within a workload's step."""
    with OperatorWatch() as watch:
        torch.mm(torch.ones(1, 1), torch.ones(1, 1))  # under inference_mode, @ stays matmul
    if not (watch.flops or watch.uncounted):
        raise RuntimeError("a dispatch mode sees no operators")
    return OperatorWatch()


def _release_loader_worker() -> None:
    """It is forked during the first step, and would stay watched and slow for the whole run."""
    if isinstance(_get_current_dispatch_mode(), OperatorWatch):
        _pop_torch_dispatch_stack(None)
        torch.set_deterministic_debug_mode("default")


os.register_at_fork(after_in_child=_release_loader_worker)
