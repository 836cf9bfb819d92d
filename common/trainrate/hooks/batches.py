"""Which of the batches that DataLoaders gave were trained on, and in which step."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from dataclasses import dataclass, field

from .channel import Report


class Thread:
    #: A dataset may itself read a DataLoader, whose batches are not the script's.
    is_fetching = False


class _Threads(threading.local):
    def __init__(self) -> None:
        self.current = Thread()


threads = _Threads()


@dataclass(eq=False)
class Loader:
    """What is known of one DataLoader."""

    #: The last step that it fed.
    fed_step: int | None = None
    #: Whether gradients were on when it gave those batches.
    fed_with_grad: bool = False


@dataclass(eq=False)
class Epoch:
    """One pass over a DataLoader."""

    loader: Loader
    iterator: weakref.ref[object]
    #: How many backward passes there had been when it began.
    backwards: int
    #: The sizes of the batches that its sampler has drawn, and its iterator not yet given.
    drawn: deque[int] = field(default_factory=deque)
    #: Whether a backward pass came between two of its calls.
    has_trained: bool = False
    is_exhausted: bool = False


@dataclass
class Fetch:
    """One call of a DataLoader: for a batch, for an iterator, or the one that finds its end."""

    epoch: Epoch
    began: float
    seconds: float
    #: 0 without a batch, and None if its size is not known.
    samples: int | None
    by_shape: bool
    thread: Thread
    with_grad: bool
    in_eval_mode: bool


class Batches:
    def __init__(self) -> None:
        #: Since the last step. Any thread may append. A process that never steps forgets.
        self.fetches: deque[Fetch] = deque(maxlen=2**16)
        self.backwards = 0
        #: Whether the last call of `train` or `eval`, on any module, was for evaluation.
        self.in_eval_mode = False
        self._steps = self._backwards_at_step = 0
        self._last_trained: Epoch | None = None

    def end_step(self, report: Report, thread: Thread) -> bool:
        """Adds the step's samples and waits to the report. Tells whether it had a batch."""
        self._steps += 1
        fetches, usual = [], self._last_trained
        while self.fetches:
            fetches.append(fetch := self.fetches.popleft())
            if fetch.epoch is not usual:
                usual = None
        if usual:  # the usual step is spared the sorting, which would cost 1% of 5 ms
            had_batch = self._count(usual, fetches, report, thread)
        else:
            had_batch = self._sort_out(fetches, report, thread)
        self.backwards += 1  # a step shows training too, where gradients come from autograd.grad
        self._backwards_at_step = self.backwards
        return had_batch

    def _sort_out(self, mixed: list[Fetch], report: Report, thread: Thread) -> bool:
        by_epoch: dict[Epoch, list[Fetch]] = {}
        for fetch in mixed:
            by_epoch.setdefault(fetch.epoch, []).append(fetch)
        signs = {
            epoch: self._signs_of_validation(epoch, given)
            for epoch, fetches in by_epoch.items()
            if (given := [fetch for fetch in fetches if fetch.samples != 0])
        }
        fewest = min((count for count in signs.values() if count is not None), default=0)
        had_batch = False
        for epoch, fetches in by_epoch.items():
            # One that only began or ended is training if its loader has been.
            if signs[epoch] == fewest if epoch in signs else epoch.loader.fed_step:
                had_batch |= self._count(epoch, fetches, report, thread)
            else:
                report.validation += fetches[-1].began + fetches[-1].seconds - fetches[0].began
        return had_batch

    def _signs_of_validation(self, epoch: Epoch, given: list[Fetch]) -> int | None:
        """None if it is surely no training data. Of the others, those with the fewest are."""
        loader, last = epoch.loader, given[-1]
        is_new = loader.fed_step is None
        without_grad = not last.with_grad
        in_eval_mode = last.in_eval_mode and not self.in_eval_mode and is_new
        is_dropped = epoch.iterator() is None and (
            len(given) > 1 or loader.fed_step != self._steps - 1
        )
        ended_untrained = not epoch.has_trained and (epoch.is_exhausted or is_dropped)
        outnumbers_backwards = len(given) > max(1, self.backwards - self._backwards_at_step)
        if ended_untrained and (without_grad or outnumbers_backwards):
            return None
        if without_grad and is_new and self._steps > 1:
            return None
        return without_grad + in_eval_mode + ended_untrained

    def _count(self, epoch: Epoch, fetches: list[Fetch], report: Report, thread: Thread) -> bool:
        loader, given = epoch.loader, []
        for fetch in fetches:
            # A script may also evaluate on its training iterator.
            if fetch.with_grad or not loader.fed_with_grad:
                if fetch.thread is thread:
                    report.data_wait += fetch.seconds
                if fetch.samples != 0:
                    given.append(fetch)
        if not given:
            return False
        # Accelerate and others fetch one batch ahead, which belongs to the next step.
        backwards = self.backwards - self._backwards_at_step
        if len(given) == backwards + 1 > 1 and not epoch.is_exhausted and epoch.iterator():
            ahead = given.pop()
            ahead.seconds = 0  # the wait was in this step
            self.fetches.appendleft(ahead)
        self._last_trained = epoch
        loader.fed_step, loader.fed_with_grad = self._steps, given[-1].with_grad
        for fetch in given:
            if fetch.samples is None:
                report.uncounted = "unknown_size"
            else:
                report.samples += fetch.samples
                report.by_shape |= fetch.by_shape
        return True
