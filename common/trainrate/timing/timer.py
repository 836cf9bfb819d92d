"""The clock's one owner: cuts a run into windows, and says when it has been measured."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import takewhile
from typing import NamedTuple

from trainrate.timing.doubts import doubts
from trainrate.timing.estimate import Estimate
from trainrate.timing.limits import Limits
from trainrate.timing.step_times import StepTimes
from trainrate.timing.stopping import StoppingRule
from trainrate.timing.windows import append_bounded, steady_rate
from trainrate.v1.result_pb2 import Result, Times, Window

# With a count to reach, the warm-up may take this fraction of it at most.
WARMUP_FRACTION = 0.25
# Caps a distributed window's growth in steps, so that one quick step cannot plan a long window.
_MAX_WINDOW_GROWTH = 8


class Due(NamedTuple):
    """When the open window closes: by seconds or items, or in a process group by steps."""

    seconds: float = 0.0
    items: float = math.inf
    steps: float = 0.0


class Timer:
    """Call `add_step` after every step, and `close_window` whenever that returns True.

    Windows are contiguous, so no time falls between them. Each of the `first_steps` has its own
    window, and the minimum warm-up follows. `result` detects any further warm-up.

    Distributed ranks pass `merge`, which reduces their windows over the process group. Their
    windows close by a step count that follows from merged windows alone, so they always agree.

    With `when_due`, `add_step` calls that instead of returning True, and returns what it does.

    For a loop in another process, call `add_window` alone, and have the loop follow `due`.
    """

    def __init__(
        self,
        limits: Limits,
        *,
        first_steps: int = 1,
        clock: Callable[[], float] = time.perf_counter,
        synchronize: Callable[[], None] = lambda: None,
        merge: Callable[[Window], Window] | None = None,
        when_due: Callable[[], bool] | None = None,
    ) -> None:
        self.limits = limits
        self.clock = clock
        self.windows: list[Window] = []
        #: Whoever waits for a batch adds the seconds here.
        self.data_wait = 0.0
        #: Set to leave the open window out of the rate.
        self.disturbed = False
        #: It may be raised until the last of them has closed its window.
        self.first_steps = first_steps
        #: It may be set until the first window has closed.
        self.merge = merge
        self.due = Due()
        self._synchronize = synchronize
        self._when_due = when_due or (lambda: self.has_its_steps)
        self._rule = StoppingRule(limits)
        self._step_times = StepTimes()
        self._measured = False
        self._total_steps = 0
        self._total_items = self._warmup_seconds = self._later_seconds = 0.0
        self._items: float = 0
        self._items_due: float | None = None
        self._step_ends: list[float] = []
        self._time_due = -math.inf
        self._opened = clock()

    def add_step(self, items: float) -> bool:
        # Written for the interpreter's fast paths: whole numbers stay whole, and None is cheap.
        self._items += items
        clock = self.clock
        now = clock()
        self._step_ends.append(now)
        if now < self._time_due and (self._items_due is None or self._items < self._items_due):
            return False
        return self._when_due()

    def close_window(self) -> Window:
        self._synchronize()
        ends = self._step_ends
        ends[-1] = now = self.clock()  # the synchronization belongs to the last step
        opened, self._opened = self._opened, now
        window = Window(
            items=self._items,
            seconds=now - opened,
            steps=len(ends),
            data_wait=self.data_wait,
            warmup=self.disturbed,
        )
        self._items, self._step_ends, self.data_wait, self.disturbed = 0, [], 0.0, False
        window = self.add_window(self.merge(window) if self.merge else window, opened, ends)
        if not self.merge:
            self._items_due = self.due.items if self.due.items < math.inf else None
            self._time_due = now + self.due.seconds
        return window

    def add_window(self, window: Window, opened: float, ends: Sequence[float]) -> Window:
        """Takes a closed one, with `warmup` set if it was disturbed, and its steps' ends."""
        past_first, warming_up = self._total_steps >= self.first_steps, self._warming_up
        if not window.warmup:
            self._step_times.add(self._total_steps, opened, ends)
        window.warmup |= warming_up
        self._total_steps += window.steps
        self._total_items += window.items
        append_bounded(self.windows, window)
        if not window.warmup:
            self._later_seconds += window.seconds
            if not self._measured and self._later_seconds >= self._rule.due:
                later = [each for each in self.windows if not each.warmup]
                self._measured = self._rule.is_met(later, self._later_seconds)
        elif warming_up and past_first:
            self._warmup_seconds += window.seconds
        self._plan_next(window)
        return window

    def restart_window(self) -> None:
        """Forget the time so far, which was set-up. Only before a window's first step."""
        self._synchronize()
        now = self.clock()
        self._time_due += now - self._opened
        self._opened = now
        self.data_wait = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave what happens inside out of the measurement. Only just after `close_window`."""
        yield
        self.restart_window()

    @property
    def has_open_steps(self) -> bool:
        return bool(self._step_ends)

    @property
    def has_its_steps(self) -> bool:
        """Only a distributed window waits for a count of them."""
        return not self.merge or len(self._step_ends) >= self.due.steps

    @property
    def rate(self) -> float | None:
        """The rate so far; None during the minimum warm-up."""
        return self.result().rate.value if self._later_seconds else None

    @property
    def progress(self) -> float:
        """From 0 to 1, at which the run has been measured. An early stop jumps there."""
        if self._measured or self._total_items >= self.limits.max_count:
            return 1.0
        by_time = min(0.99, self._later_seconds / self._rule.longest)
        return max(by_time, self._total_items / self.limits.max_count)

    def result(self) -> Result:
        """What the closed windows say: the rate, the times, and any warnings."""
        windows = [copy(window) for window in self.windows]
        later = [window for window in windows if not window.warmup]
        ended_in_warmup = not later
        if ended_in_warmup:
            later = windows[self.first_steps :] or windows[-1:]
        found = Estimate(later, self.limits.tolerance)
        for number, window in enumerate(later):
            window.warmup = number < found.cut
        warmup = list(takewhile(lambda window: window.warmup, windows))
        steady = later[found.cut :]
        times = Times(
            warmup=sum(window.seconds for window in windows if window.warmup),
            measured=sum(window.seconds for window in steady),
            data_wait=sum(window.data_wait for window in steady),
        )
        times.compute = times.measured - times.data_wait
        result = Result(
            windows=windows,
            rate=found.rate(),
            times=times,
            step_time=self._step_times.since(sum(window.steps for window in warmup)),
        )
        result.rate.value = steady_rate(windows)
        if result.rate.HasField("drift"):
            result.rate.drift.at += sum(window.seconds for window in warmup)
        result.warnings.extend(doubts(result.rate, self.limits, ended_in_warmup=ended_in_warmup))
        return result

    @property
    def _warming_up(self) -> bool:
        return self._total_steps < self.first_steps or (
            self._warmup_seconds < self.limits.warmup
            and self._total_items < self.limits.max_count * WARMUP_FRACTION
        )

    def _plan_next(self, last: Window) -> None:
        limits = self.limits
        if self._total_steps < self.first_steps:
            return
        if self._warming_up:
            seconds = limits.warmup - self._warmup_seconds
            items = limits.max_count * WARMUP_FRACTION - self._total_items
        elif self.progress < 1:
            seconds = self._rule.longest - self._later_seconds
            items = limits.max_count - self._total_items
        else:  # a user's own loop may go on
            seconds = items = math.inf
        seconds = min(seconds, limits.sample_duration)
        growth = min(
            _MAX_WINDOW_GROWTH,
            seconds / last.seconds if last.seconds else math.inf,
            items / last.items if last.items else math.inf,
        )
        self.due = Due(seconds, items, last.steps * growth)
