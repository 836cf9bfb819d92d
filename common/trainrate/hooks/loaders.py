"""Watches every DataLoader: how long each call takes, and how many samples it gives."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from time import monotonic
from typing import Any

import torch
from torch.utils.data import dataloader

from .batches import Epoch, Fetch, Loader, Thread, threads
from .sizes import size_by_shape
from .steps import Steps

_MAP_STYLE = dataloader._DatasetKind.Map
_OWN_ITERATORS = (
    dataloader._SingleProcessDataLoaderIter,
    dataloader._MultiProcessingDataLoaderIter,
)


class _CountingCollate:
    """An IterableDataset has no indices to count, and each worker's last batch may be short."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, samples: list[Any]) -> tuple[int, Any]:
        return len(samples), self._collate(samples)


def watch_loaders(steps: Steps) -> None:
    base: Any = dataloader._BaseDataLoaderIter
    init, reset, next_index, next_batch = (
        base.__init__,
        base._reset,
        base._next_index,
        base.__next__,
    )
    make_iterator = dataloader.DataLoader.__iter__
    loaders: dict[int, Loader] = {}  # by id, as a subclass need not be hashable

    def begin_epoch(iterator: Any, loader: Any) -> None:
        if not (known := loaders.get(id(loader))):
            known = loaders[id(loader)] = Loader()
            weakref.finalize(loader, loaders.pop, id(loader))
        iterator._trainrate_epoch = Epoch(known, weakref.ref(iterator), steps.batches.backwards)

    def record(
        epoch: Epoch, thread: Thread, began: float, samples: int | None, by_shape: bool = False
    ) -> None:
        batches = steps.batches
        epoch.has_trained = batches.backwards > epoch.backwards
        seconds, with_grad = monotonic() - began, torch.is_grad_enabled()
        steps.add_fetch(
            Fetch(epoch, began, seconds, samples, by_shape, thread, with_grad, batches.in_eval_mode)
        )

    @wraps(init)
    def __init__(self: Any, loader: Any) -> None:
        init(self, loader)
        begin_epoch(self, loader)
        is_iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
        if is_iterable and self._auto_collation and type(self) in _OWN_ITERATORS:
            self._collate_fn = _CountingCollate(self._collate_fn)

    @wraps(reset)
    def _reset(self: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        reset(self, loader, *args, **kwargs)
        begin_epoch(self, loader)

    @wraps(next_index)
    def _next_index(self: Any) -> Any:
        index = next_index(self)
        if self._dataset_kind == _MAP_STYLE:
            count = len(index) if type(index) is list else _count(index, self._auto_collation)
            self._trainrate_epoch.drawn.append(count)
        return index

    @wraps(make_iterator)
    def __iter__(self: Any) -> Any:
        began, thread = monotonic(), threads.current
        with steps.profiler.fetching() if steps.profiler else nullcontext():
            iterator = make_iterator(self)
        if not thread.is_fetching and (epoch := getattr(iterator, "_trainrate_epoch", None)):
            record(epoch, thread, began, 0)
        return iterator

    @wraps(next_batch)
    def __next__(self: Any) -> Any:
        began, thread = monotonic(), threads.current
        is_nested, thread.is_fetching = thread.is_fetching, True
        try:
            batch = next_batch(self)
        except StopIteration:
            if not is_nested:
                self._trainrate_epoch.is_exhausted = True
                record(self._trainrate_epoch, thread, began, 0)
            raise
        finally:
            thread.is_fetching = is_nested
        epoch = self._trainrate_epoch
        samples = epoch.drawn.popleft() if epoch.drawn else 0
        if type(self._collate_fn) is _CountingCollate:
            samples, batch = batch
        if not is_nested:
            record(epoch, thread, began, samples or size_by_shape(batch), not samples)
        return batch

    base.__init__, base._reset, base._next_index = __init__, _reset, _next_index
    base.__next__ = __next__
    dataloader.DataLoader.__iter__ = __iter__  # type: ignore[method-assign]


def _count(index: Any, is_batched: bool) -> int:
    """0 if it does not tell. Without batching, a sampler may still give whole batches' indices."""
    if isinstance(index, list) or getattr(index, "ndim", 0) == 1:
        return len(index)
    return len(index) if is_batched and hasattr(index, "__len__") else 0
