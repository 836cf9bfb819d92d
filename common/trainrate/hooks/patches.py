"""Attaches to torch, once it has been imported."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling
from torch.multiprocessing.spawn import ProcessContext
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import FOLDER, STOPPED
from .loaders import watch_loaders
from .steps import Steps


def install() -> Steps:
    steps = Steps()
    os.register_at_fork(after_in_child=steps.reset)
    atexit.register(steps.finish)
    _watch_optimizers(steps)
    _watch_training(steps)
    watch_loaders(steps)
    _stop_with_children()
    return steps


def _eager(steps: Steps, function: Callable[[Any], None]) -> Callable[..., None]:
    """torch.compile must not trace it. That guard costs time, so it waits for a compilation."""
    # Unlike torch.compiler.disable, it imports lazily. It takes no bound method.
    guarded = _disable_dynamo(lambda subject: function(subject))

    def hook(subject: Any, args: Any = None, kwargs: Any = None) -> None:
        """With an optimizer hook's parameters, as packing them into *args costs time."""
        if steps.has_compiled or is_dynamo_compiling():
            guarded(subject)
        else:
            function(subject)

    return hook


def _watch_optimizers(steps: Steps) -> None:
    enter, leave = _eager(steps, steps.enter_optimizer), _eager(steps, steps.leave_optimizer)
    register_optimizer_step_pre_hook(enter)
    register_optimizer_step_post_hook(leave)

    scaler: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    scaler_step, optimizer_init = scaler.step, torch.optim.Optimizer.__init__

    @wraps(scaler_step)
    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """A step that the scaler skips has still done its forward and backward passes."""
        enter(optimizer)
        result = scaler_step(self, optimizer, *args, **kwargs)
        leave(optimizer)
        return result

    @wraps(optimizer_init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        """Making an optimizer imports the compiler anyway."""
        optimizer_init(self, *args, **kwargs)
        from torch._dynamo.callback import callback_handler

        if steps.begin_compile not in callback_handler.start_callbacks:
            callback_handler.register_start_callback(steps.begin_compile)
            callback_handler.register_end_callback(steps.end_compile)

    scaler.step = step
    torch.optim.Optimizer.__init__ = __init__  # type: ignore[method-assign]


def _watch_training(steps: Steps) -> None:
    """Backward passes and eval mode tell training from validation."""
    run_backward, set_mode = torch.autograd.backward, torch.nn.Module.train
    add_backward = _eager(steps, steps.add_backward)

    @wraps(run_backward)
    def backward(*args: Any, **kwargs: Any) -> None:
        add_backward(None)
        run_backward(*args, **kwargs)

    @wraps(set_mode)
    def train(self: Any, mode: bool = True) -> Any:
        steps.batches.in_eval_mode = not mode
        return set_mode(self, mode)

    torch.autograd.backward = backward
    torch.nn.Module.train = train  # type: ignore[method-assign]


def _stop_with_children() -> None:
    """After `torch.multiprocessing.spawn`, a parent would take the training for finished."""
    join_children = ProcessContext.join

    @wraps(join_children)
    def join(self: Any, *args: Any, **kwargs: Any) -> bool:
        have_ended = bool(join_children(self, *args, **kwargs))
        if have_ended and (FOLDER.parent / STOPPED).exists():
            raise SystemExit(0)
        return have_ended

    ProcessContext.join = join  # type: ignore[method-assign]
