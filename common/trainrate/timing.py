"""The clock's one owner: cuts a run into windows, and says when it has been measured."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from trainrate.v1.result_pb2 import Window

# With a count to reach, the warm-up may take this share of it at most.
WARMUP_SHARE = 0.25
# How fast a team's windows may grow in steps, so that one quick step cannot plan a long window.
_TEAM_WINDOW_GROWTH = 8


@dataclass(frozen=True, kw_only=True)
class Limits:
    """As in the `Options` message. Whichever of `duration` and `max_count` comes first stops."""

    duration: float = math.inf
    max_count: float = math.inf
    sample_duration: float = 0.5
    warmup: float = 1.0


def steady_rate(windows: Sequence[Window]) -> float:
    """Total items over total time, outside the warm-up: a stall weighs as long as it lasts."""
    steady = [window for window in windows if not window.warmup]
    return sum(window.items for window in steady) / sum(window.seconds for window in steady)


class Timer:
    """Call `add_step` after every step, and `close_window` whenever that returns True.

    Windows touch, so no time falls between them. The first step has a window of its own.

    Ranks that train together pass `merge`, which turns each rank's window into the team's. Their
    windows close by a step count that follows from merged windows alone, so they always agree.
    """

    def __init__(
        self,
        limits: Limits,
        *,
        clock: Callable[[], float] = time.perf_counter,
        wait_for_device: Callable[[], None] = lambda: None,
        merge: Callable[[Window], Window] | None = None,
    ) -> None:
        self.limits = limits
        self.clock = clock
        self.windows: list[Window] = []
        #: Whoever waits for a batch adds the seconds here.
        self.data_wait = 0.0
        #: Set to leave the open window out of the rate.
        self.disturbed = False
        self._wait_for_device = wait_for_device
        self._merge = merge
        self._total_items = self._warmup_seconds = self._measured_seconds = 0.0
        self._items, self._steps = 0.0, 0
        self._steps_due, self._items_due, self._seconds_due = 1.0, math.inf, math.inf
        self._opened = clock()

    def add_step(self, items: float) -> bool:
        self._items += items
        self._steps += 1
        return (
            self.clock() - self._opened >= self._seconds_due
            or self._steps >= self._steps_due
            or self._items >= self._items_due
        )

    def close_window(self) -> Window:
        self._wait_for_device()
        now = self.clock()
        warming_up = self._warming_up
        window = Window(
            items=self._items,
            seconds=now - self._opened,
            steps=self._steps,
            data_wait=self.data_wait,
            warmup=warming_up or self.disturbed,
        )
        self._opened = now
        self._items, self._steps, self.data_wait, self.disturbed = 0.0, 0, 0.0, False
        if self._merge:
            window = self._merge(window)
        self._total_items += window.items
        if not window.warmup:
            self._measured_seconds += window.seconds
        elif warming_up and self.windows:
            self._warmup_seconds += window.seconds
        self.windows.append(window)
        self._plan_next(window)
        return window

    def restart_window(self) -> None:
        """Forget the time so far, which was set-up. Only before a window's first step."""
        self._wait_for_device()
        self._opened = self.clock()
        self.data_wait = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave what happens inside out of the measurement. Only just after `close_window`."""
        yield
        self.restart_window()

    @property
    def rate(self) -> float | None:
        return None if all(window.warmup for window in self.windows) else steady_rate(self.windows)

    @property
    def progress(self) -> float:
        """From 0 to 1, at which the run has been measured."""
        by_time = self._measured_seconds / self.limits.duration
        return min(1.0, max(by_time, self._total_items / self.limits.max_count))

    def settle(self) -> str | None:
        """Make sure that some window counts. Returns a warning if warm-up had to be used."""
        if any(not window.warmup for window in self.windows):
            return None
        for window in self.windows[1:] or self.windows:
            window.warmup = False
        return "The run ended during its warm-up, so the rate includes warm-up. Run it for longer."

    @property
    def _warming_up(self) -> bool:
        return not self.windows or (
            self._warmup_seconds < self.limits.warmup
            and self._total_items < self.limits.max_count * WARMUP_SHARE
        )

    def _plan_next(self, last: Window) -> None:
        limits = self.limits
        if self._warming_up:
            seconds = limits.warmup - self._warmup_seconds
            items = limits.max_count * WARMUP_SHARE - self._total_items
        else:
            seconds = limits.duration - self._measured_seconds
            items = limits.max_count - self._total_items
        seconds = min(seconds, limits.sample_duration)
        if not self._merge:
            self._steps_due, self._items_due, self._seconds_due = math.inf, items, seconds
            return
        self._steps_due = last.steps * min(
            _TEAM_WINDOW_GROWTH,
            seconds / last.seconds if last.seconds else math.inf,
            items / last.items if last.items else math.inf,
        )
